#include "cuda/gpu-private.h"

#include "base/size.h"
#include "build-config.h"

/* Pinned host memory, which all copies pass through. It is reused from the start after a wait. */
#define STAGING (32 * GRAFT_MIB)

/* fatbin.S defines those that the build has. */
extern const char graft_fatbin_general[], graft_fatbin_general_end[], graft_fatbin_attention[],
  graft_fatbin_attention_end[], graft_fatbin_matmul[], graft_fatbin_matmul_end[];

static const struct {
  const char *start, *end;
} fatbins[GRAFT_N_MODULES] = {
#if GRAFT_CUDA_VERSION > 0
  {graft_fatbin_general, graft_fatbin_general_end},
  {graft_fatbin_attention, graft_fatbin_attention_end},
#endif
#if GRAFT_HAS_CUTLASS
  {graft_fatbin_matmul, graft_fatbin_matmul_end},
#endif
};

typedef struct {
  GraftCuFunction function;
  int threads, dynamic_shared;
} Kernel;

typedef struct {
  void *to;
  gsize offset, size;
} Download;

static gboolean
note_failure(GraftGpu *gpu, const char *call, const char *result, gboolean out_of_memory)
{
  gpu->meter.reading.ran_short |= out_of_memory;
  if (out_of_memory)
    return graft_fail(&gpu->error,
                      _("The %s has run out of VRAM (%s). Close other programs that use it, or "
                        "set a lower --vram."),
                      gpu->info.name, call);
  return graft_fail(&gpu->error,
                    _("The %s failed (%s in %s). If that happens again, restart the computer or "
                      "update NVIDIA’s driver."),
                    gpu->info.name, result, call);
}

gboolean
graft_gpu_check_driver(GraftGpu *gpu, const char *call, unsigned result)
{
  if (result == GRAFT_CUDA_ERROR_DEVICE_UNAVAILABLE)
    return graft_fail(&gpu->error,
                      _("NVIDIA’s driver gives the %s to one program at a time, or to none. Close "
                        "the program that has it, or change its compute mode with nvidia-smi."),
                      gpu->info.name);
  if (result == GRAFT_CUDA_ERROR_LAUNCH_TIMEOUT)
    return graft_fail(&gpu->error,
                      _("NVIDIA’s driver stopped work that kept the %s from the screen for too "
                        "long. Lower --resolution or --batch-size."),
                      gpu->info.name);
  if (result == GRAFT_CUDA_ERROR_NO_BINARY_FOR_GPU || result == GRAFT_CUDA_ERROR_INVALID_PTX ||
      result == GRAFT_CUDA_ERROR_JIT_COMPILER_NOT_FOUND ||
      result == GRAFT_CUDA_ERROR_UNSUPPORTED_PTX_VERSION)
    return graft_fail(&gpu->error,
                      _("NVIDIA’s driver cannot load Graft’s kernels for the %s. Install a driver "
                        "for CUDA %d.%d or newer."),
                      gpu->info.name, GRAFT_CUDA_VERSION / 1000, GRAFT_CUDA_VERSION % 1000 / 10);
  return result == 0 || note_failure(gpu, call, graft_cuda_describe_result(&gpu->api, result),
                                     result == GRAFT_CUDA_ERROR_OUT_OF_MEMORY);
}

gboolean
graft_gpu_check_blas(GraftGpu *gpu, const char *call, unsigned status)
{
  return status == 0 || note_failure(gpu, call, gpu->api.cublasGetStatusString(status),
                                     status == GRAFT_CUBLAS_STATUS_ALLOC_FAILED);
}

/* For giving things back, which is tried after a failure too. Nothing is left to do if it fails. */
#define RELEASE(gpu, call, thing)                    \
  G_STMT_START                                       \
  {                                                  \
    if ((thing) != 0 && (gpu)->api.call(thing) != 0) \
      g_debug("%s failed", #call);                   \
  }                                                  \
  G_STMT_END

gboolean
graft_gpu_check(const GraftGpu *gpu, GError **error)
{
  if (gpu->error != NULL)
    g_propagate_error(error, g_error_copy(gpu->error));
  return gpu->error == NULL;
}

void
graft_gpu_fail(GraftGpu *gpu, const char *call, const char *result)
{
  if (gpu->error == NULL)
    note_failure(gpu, call, result, FALSE);
}

void
graft_gpu_begin_reading(GraftGpu *gpu)
{
  if (gpu->meter.path != NULL)
    graft_gpu_measure_memory(gpu, &gpu->meter.before, NULL);
}

void
graft_gpu_end_reading(GraftGpu *gpu, guint64 own)
{
  guint64 after = 0;

  if (gpu->meter.path != NULL && graft_gpu_measure_memory(gpu, &after, NULL))
    graft_driver_meter_add(&gpu->meter, after, own);
}

GraftGpu *
graft_gpu_open(const GraftCudaSystem *system, int index, GError **error)
{
  g_autoptr(GraftGpu) gpu = g_new0(GraftGpu, 1);

  gpu->api = system->api;
  gpu->info = system->gpus[index];
  gpu->index = index;
  gpu->meter = graft_driver_meter_new(system, index);
  gpu->kernels = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
  gpu->events = g_ptr_array_new();
  gpu->downloads = g_array_new(FALSE, FALSE, sizeof(Download));
  if (DRIVER(gpu, cuDevicePrimaryCtxRetain, &gpu->context, gpu->info.handle))
    (void) DRIVER(gpu, cuCtxSetCurrent, gpu->context);
  return graft_gpu_check(gpu, error) ? g_steal_pointer(&gpu) : NULL;
}

gboolean
graft_gpu_has_module(GraftModule module)
{
  return fatbins[module].start != NULL;
}

void
graft_gpu_load_kernel(GraftGpu *gpu, GraftModule module, const char *name, int threads,
                      int dynamic_shared)
{
  Kernel kernel = {NULL, threads, dynamic_shared};

  if (gpu->modules[module] == NULL)
    (void) DRIVER(gpu, cuModuleLoadData, &gpu->modules[module], fatbins[module].start);
  if (DRIVER(gpu, cuModuleGetFunction, &kernel.function, gpu->modules[module], name) &&
      (dynamic_shared == 0 ||
       DRIVER(gpu, cuFuncSetAttribute, kernel.function,
              GRAFT_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, dynamic_shared)))
    g_hash_table_insert(gpu->kernels, g_strdup(name), g_memdup2(&kernel, sizeof kernel));
}

gboolean
graft_gpu_prepare(GraftGpu *gpu, void (*load)(GraftBackend *), GraftBackend *backend,
                  GError **error)
{
  graft_driver_meter_claim(&gpu->meter, gpu->index);
  graft_gpu_begin_reading(gpu);
  gpu->meter.reading.context = gpu->info.memory - MIN(gpu->info.memory, gpu->meter.before);
  for (GraftStream stream = 0; stream < GRAFT_N_STREAMS; stream++)
    (void) DRIVER(gpu, cuStreamCreate, &gpu->streams[stream], GRAFT_CU_STREAM_NON_BLOCKING);
  load(backend);

  /* With a workspace of our own, cuBLAS allocates nothing and always rounds alike. Setting the
   * stream resets the workspace, so that comes first. The default mode uses no TF32. */
  if (DRIVER(gpu, cuMemHostAlloc, (void **) &gpu->staging, STAGING, 0) &&
      DRIVER(gpu, cuMemAlloc_v2, &gpu->workspace, GRAFT_GPU_WORKSPACE + GRAFT_GPU_STAGING) &&
      BLAS(gpu, cublasCreate_v2, &gpu->blas) &&
      BLAS(gpu, cublasSetStream_v2, gpu->blas, gpu->streams[GRAFT_STREAM_COMPUTE]) &&
      BLAS(gpu, cublasSetWorkspace_v2, gpu->blas, as_pointer(gpu->workspace),
           GRAFT_GPU_WORKSPACE) &&
      BLAS(gpu, cublasSetMathMode, gpu->blas,
           GRAFT_CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION))
    graft_gpu_end_reading(gpu, GRAFT_GPU_WORKSPACE + GRAFT_GPU_STAGING);
  return graft_gpu_check(gpu, error);
}

static void
drain(GraftGpu *gpu)
{
  for (GraftStream stream = 0; stream < GRAFT_N_STREAMS; stream++)
    RELEASE(gpu, cuStreamSynchronize, gpu->streams[stream]);
}

void
graft_gpu_free(GraftGpu *gpu)
{
  RELEASE(gpu, cuCtxSetCurrent, gpu->context);
  drain(gpu);
  RELEASE(gpu, cublasDestroy_v2, gpu->blas);
  RELEASE(gpu, cuMemFree_v2, gpu->workspace);
  RELEASE(gpu, cuMemFreeHost, gpu->staging);
  for (GraftModule module = 0; module < GRAFT_N_MODULES; module++)
    RELEASE(gpu, cuModuleUnload, gpu->modules[module]);
  RELEASE(gpu, cuEventDestroy_v2, gpu->started);
  RELEASE(gpu, cuEventDestroy_v2, gpu->stopped);
  for (guint i = 0; i < gpu->events->len; i++)
    RELEASE(gpu, cuEventDestroy_v2, gpu->events->pdata[i]);
  for (GraftStream stream = 0; stream < GRAFT_N_STREAMS; stream++)
    RELEASE(gpu, cuStreamDestroy_v2, gpu->streams[stream]);
  g_ptr_array_unref(gpu->events);
  if (gpu->context != NULL && gpu->api.cuDevicePrimaryCtxRelease_v2(gpu->info.handle) != 0)
    g_debug("cuDevicePrimaryCtxRelease failed");
  graft_driver_meter_clear(&gpu->meter);
  g_hash_table_unref(gpu->kernels);
  g_array_unref(gpu->downloads);
  g_clear_error(&gpu->error);
  g_free(gpu);
}

static gboolean
synchronise(GraftGpu *gpu, GError **error)
{
  if (DRIVER(gpu, cuStreamSynchronize, gpu->streams[GRAFT_STREAM_COMPUTE])) {
    for (guint i = 0; i < gpu->downloads->len; i++) {
      Download download = g_array_index(gpu->downloads, Download, i);
      memcpy(download.to, gpu->staging + download.offset, download.size);
    }
  }
  g_array_set_size(gpu->downloads, 0);
  gpu->staged = 0;
  return graft_gpu_check(gpu, error);
}

gboolean
graft_gpu_measure_memory(GraftGpu *gpu, guint64 *free_bytes, GError **error)
{
  size_t spare = 0, total = 0;

  *free_bytes = DRIVER(gpu, cuMemGetInfo_v2, &spare, &total) ? spare : 0;
  return graft_gpu_check(gpu, error);
}

GraftCuStream
graft_gpu_stream(const GraftGpu *gpu)
{
  return gpu->streams[GRAFT_STREAM_COMPUTE];
}

guint64
graft_gpu_staging(const GraftGpu *gpu)
{
  return gpu->workspace + GRAFT_GPU_WORKSPACE;
}

void
graft_gpu_start_clock(GraftGpu *gpu)
{
  if (gpu->started == NULL && DRIVER(gpu, cuEventCreate, &gpu->started, 0))
    (void) DRIVER(gpu, cuEventCreate, &gpu->stopped, 0);
  (void) DRIVER(gpu, cuEventRecord, gpu->started, gpu->streams[GRAFT_STREAM_COMPUTE]);
}

gboolean
graft_gpu_read_clock(GraftGpu *gpu, double *seconds, GError **error)
{
  float milliseconds = 0;

  if (DRIVER(gpu, cuEventRecord, gpu->stopped, gpu->streams[GRAFT_STREAM_COMPUTE]) &&
      synchronise(gpu, NULL))
    (void) DRIVER(gpu, cuEventElapsedTime, &milliseconds, gpu->started, gpu->stopped);
  *seconds = milliseconds / 1e3;
  return graft_gpu_check(gpu, error);
}

gboolean
graft_gpu_check_size(GraftGpu *gpu, gint64 size)
{
  if (size > G_MAXINT && gpu->error == NULL)
    return graft_refuse(&gpu->error, _("A tensor is too large for the GPU. Lower "
                                       "--resolution or --batch-size."));
  return gpu->error == NULL;
}

void
graft_gpu_launch(GraftGpu *gpu, GraftStream stream, const char *name, GraftGrid grid,
                 const void *arguments)
{
  const Kernel *kernel = g_hash_table_lookup(gpu->kernels, name);

  if (graft_gpu_check_size(gpu, grid.x))
    graft_gpu_check_driver(gpu, name,
                           gpu->api.cuLaunchKernel(kernel->function, grid.x, grid.y, grid.z,
                                                   kernel->threads, 1, 1, kernel->dynamic_shared,
                                                   gpu->streams[stream],
                                                   (void *[]){(void *) arguments}, NULL));
}

static gboolean
cuda_wait(GraftBackend *backend, GError **error)
{
  return synchronise(graft_gpu_of(backend), error);
}

static gboolean
cuda_allocate(GraftBackend *backend, gsize size, GraftDeviceAddress *address, GError **error)
{
  GraftGpu *gpu = graft_gpu_of(backend);
  GraftCuAddress memory = 0;

  g_return_val_if_fail(gpu != NULL, FALSE);
  graft_driver_meter_note_allocation(&gpu->meter, size);
  if (DRIVER(gpu, cuMemAlloc_v2, &memory, MAX(size, 1)))
    address->value = memory;
  return graft_gpu_check(gpu, error);
}

/* Downloads that were never waited for are dropped: their places may be gone. */
static void
cuda_release(GraftBackend *backend, GraftDeviceAddress address, gsize size)
{
  GraftGpu *gpu = graft_gpu_of(backend);

  g_array_set_size(gpu->downloads, 0);
  drain(gpu);
  RELEASE(gpu, cuMemFree_v2, address.value);
}

/* The offset of @size free bytes of the staging memory. */
static gsize
stage(GraftGpu *gpu, gsize size)
{
  if (gpu->staged + size > STAGING)
    synchronise(gpu, NULL);
  gpu->staged += graft_align(size);
  return gpu->staged - graft_align(size);
}

/* The driver stages what is not pinned, and holds up the host meanwhile. */
static void
cuda_send(GraftBackend *backend, GraftStream stream, GraftDeviceAddress to, const void *from,
          gsize size)
{
  GraftGpu *gpu = graft_gpu_of(backend);
  (void) DRIVER(gpu, cuMemcpyHtoDAsync_v2, to.value, from, size, gpu->streams[stream]);
}

static void
cuda_receive(GraftBackend *backend, GraftStream stream, void *to, GraftDeviceAddress from,
             gsize size)
{
  GraftGpu *gpu = graft_gpu_of(backend);
  (void) DRIVER(gpu, cuMemcpyDtoHAsync_v2, to, from.value, size, gpu->streams[stream]);
}

static void
cuda_upload(GraftBackend *backend, GraftDeviceAddress to, const void *from, gsize size)
{
  GraftGpu *gpu = graft_gpu_of(backend);

  for (gsize done = 0; done < size && gpu->error == NULL; done += STAGING) {
    gsize part = MIN(STAGING, size - done);
    char *staged = gpu->staging + stage(gpu, part);

    memcpy(staged, (const char *) from + done, part);
    cuda_send(backend, GRAFT_STREAM_COMPUTE, graft_address_plus(to, done), staged, part);
  }
}

static void
cuda_download(GraftBackend *backend, void *to, GraftDeviceAddress from, gsize size)
{
  GraftGpu *gpu = graft_gpu_of(backend);

  for (gsize done = 0; done < size; done += STAGING) {
    gsize part = MIN(STAGING, size - done);
    Download download = {(char *) to + done, stage(gpu, part), part};

    if (DRIVER(gpu, cuMemcpyDtoHAsync_v2, gpu->staging + download.offset, from.value + done, part,
               gpu->streams[GRAFT_STREAM_COMPUTE]))
      g_array_append_val(gpu->downloads, download);
  }
}

static void
cuda_clear(GraftBackend *backend, GraftDeviceAddress address, gsize size)
{
  GraftGpu *gpu = graft_gpu_of(backend);

  if (size > 0)
    (void) DRIVER(gpu, cuMemsetD8Async, address.value, 0, size, graft_gpu_stream(gpu));
}

static void
cuda_reserve_events(GraftBackend *backend, int count)
{
  GraftGpu *gpu = graft_gpu_of(backend);
  GraftCuEvent event = NULL;

  while ((int) gpu->events->len < count &&
         DRIVER(gpu, cuEventCreate, &event, GRAFT_CU_EVENT_DISABLE_TIMING))
    g_ptr_array_add(gpu->events, event);
}

static void
cuda_record_event(GraftBackend *backend, GraftStream stream, int event)
{
  GraftGpu *gpu = graft_gpu_of(backend);
  (void) DRIVER(gpu, cuEventRecord, gpu->events->pdata[event], gpu->streams[stream]);
}

static void
cuda_wait_event(GraftBackend *backend, GraftStream stream, int event)
{
  GraftGpu *gpu = graft_gpu_of(backend);
  (void) DRIVER(gpu, cuStreamWaitEvent, gpu->streams[stream], gpu->events->pdata[event], 0);
}

static void *
cuda_pin(GraftBackend *backend, gsize size)
{
  GraftGpu *gpu = graft_gpu_of(backend);
  void *memory = NULL;

  graft_gpu_begin_reading(gpu);
  if (gpu->api.cuMemHostAlloc(&memory, size, 0) != 0)
    return NULL;
  graft_gpu_end_reading(gpu, 0);
  return memory;
}

static void
cuda_unpin(GraftBackend *backend, void *memory)
{
  RELEASE(graft_gpu_of(backend), cuMemFreeHost, memory);
}

static void
note_capture_error(GraftBackend *backend)
{
  const GError *error = graft_gpu_of(backend)->error;

  if (error != NULL && backend->capture_error == NULL)
    backend->capture_error = g_strdup(error->message);
}

/* The relaxed mode lets cuBLAS load its kernels meanwhile. */
static gboolean
begin_capture(GraftGpu *gpu)
{
  gpu->meter.capture = DRIVER(gpu, cuStreamBeginCapture_v2, gpu->streams[GRAFT_STREAM_COMPUTE],
                              GRAFT_CU_STREAM_CAPTURE_MODE_RELAXED);
  return gpu->meter.capture;
}

static GraftCuGraphExec
end_capture(GraftGpu *gpu)
{
  GraftCuGraph graph = NULL;
  GraftCuGraphExec capture = NULL;
  unsigned ended = gpu->api.cuStreamEndCapture(gpu->streams[GRAFT_STREAM_COMPUTE], &graph);

  if (gpu->error == NULL && graft_gpu_check_driver(gpu, "cuStreamEndCapture", ended) &&
      DRIVER(gpu, cuGraphInstantiateWithFlags, &capture, graph, 0) &&
      !DRIVER(gpu, cuGraphUpload, capture, gpu->streams[GRAFT_STREAM_COMPUTE])) {
    RELEASE(gpu, cuGraphExecDestroy, capture);
    capture = NULL;
  }
  RELEASE(gpu, cuGraphDestroy, graph);
  gpu->meter.capture = FALSE;
  return capture;
}

GraftCapture *
graft_gpu_capture_briefly(GraftGpu *gpu, void (*queue)(gpointer), gpointer data)
{
  GraftCuGraphExec capture = NULL;

  if (gpu->error != NULL)
    return NULL;
  if (begin_capture(gpu)) {
    queue(data);
    capture = end_capture(gpu);
  }
  g_clear_error(&gpu->error);
  return (GraftCapture *) capture;
}

/* A failure to capture is forgotten: if the capture did not cause it, it recurs without one. */
static gboolean
cuda_begin_capture(GraftBackend *backend)
{
  GraftGpu *gpu = graft_gpu_of(backend);

  if (!(((GraftCudaBackend *) backend)->settings.paths & GRAFT_PATH_GRAPH_REPLAY))
    return FALSE;
  if (!graft_gpu_measure_memory(gpu, &gpu->meter.before, NULL)) {
    note_capture_error(backend);
    return FALSE;
  }
  if (gpu->meter.before < GRAFT_CAPTURE_MARGIN)
    note_failure(gpu, "cuStreamBeginCapture", NULL, TRUE);
  begin_capture(gpu);
  note_capture_error(backend);
  g_clear_error(&gpu->error);
  return gpu->meter.capture;
}

static void
cuda_free_capture(GraftBackend *backend, GraftCapture *capture)
{
  RELEASE(graft_gpu_of(backend), cuGraphExecDestroy, (GraftCuGraphExec) capture);
}

static GraftCapture *
cuda_end_capture(GraftBackend *backend)
{
  GraftGpu *gpu = graft_gpu_of(backend);
  GraftCuGraphExec capture = end_capture(gpu);

  note_capture_error(backend);
  g_clear_error(&gpu->error);
  graft_gpu_end_reading(gpu, 0);
  return (GraftCapture *) capture;
}

static void
cuda_replay(GraftBackend *backend, GraftCapture *capture)
{
  GraftGpu *gpu = graft_gpu_of(backend);
  (void) DRIVER(gpu, cuGraphLaunch, (GraftCuGraphExec) capture, gpu->streams[GRAFT_STREAM_COMPUTE]);
}

void
graft_gpu_implement(GraftBackend *backend)
{
  backend->allocate = cuda_allocate;
  backend->release = cuda_release;
  backend->send = cuda_send;
  backend->receive = cuda_receive;
  backend->reserve_events = cuda_reserve_events;
  backend->record_event = cuda_record_event;
  backend->wait_event = cuda_wait_event;
  backend->pin = cuda_pin;
  backend->unpin = cuda_unpin;
  backend->upload = cuda_upload;
  backend->download = cuda_download;
  backend->clear = cuda_clear;
  backend->wait = cuda_wait;
  backend->begin_capture = cuda_begin_capture;
  backend->end_capture = cuda_end_capture;
  backend->replay = cuda_replay;
  backend->free_capture = cuda_free_capture;
}

GraftDigest
graft_gpu_digest_kernels(void)
{
  GraftDigest digest = {0};

  for (GraftModule module = 0; module < GRAFT_N_MODULES; module++)
    if (fatbins[module].start != NULL)
      digest = graft_digest_add(digest, fatbins[module].start,
                                fatbins[module].end - fatbins[module].start);
  return digest;
}
