#include "cuda/gpu.h"

#include "base/size.h"
#include "build-config.h"
#include "cuda/driver-memory-meter.h"
#include "cuda/tile-arguments.h"

/* Pinned host memory, which all copies pass through. It is reused from the start after a wait. */
#define STAGING (32 * GRAFT_MIB)

#if GRAFT_CUDA_VERSION > 0
extern const char graft_cuda_fatbin[]; /* fatbin.S */
extern const guint64 graft_cuda_fatbin_size;
#else
static const char graft_cuda_fatbin[1];
static const guint64 graft_cuda_fatbin_size;
#endif

typedef struct {
  void *to;
  gsize offset, size;
} Delivery;

struct GraftCard {
  GraftCudaApi api;
  GraftCardInfo info;
  int index;
  GraftCuContext context;
  GraftCuStream streams[GRAFT_N_LANES];
  GPtrArray *events; /* by mark */
  GraftCuEvent started, stopped;
  GraftCuModule module;
  GHashTable *kernels; /* by name */
  GraftCuBlas blas;
  GraftCuAddress workspace; /* and the landing after it */
  char *staging;
  gsize staged;
  GArray *deliveries; /* downloads that are still in the staging memory */
  GraftMeter meter;
  GError *error;
};

static gboolean
note_failure(GraftCard *card, const char *call, const char *result, gboolean out_of_memory)
{
  card->meter.reading.ran_short |= out_of_memory;
  if (out_of_memory)
    return graft_fail(&card->error,
                      _("The %s has run out of memory (%s). Close other programs that use it, or "
                        "set a lower --vram."),
                      card->info.name, call);
  return graft_fail(&card->error,
                    _("The %s failed (%s in %s). If that happens again, restart the computer or "
                      "update NVIDIA’s driver."),
                    card->info.name, result, call);
}

static gboolean
check_driver(GraftCard *card, const char *call, unsigned result)
{
  if (result == GRAFT_CUDA_ERROR_DEVICE_UNAVAILABLE)
    return graft_fail(&card->error,
                      _("NVIDIA’s driver gives the %s to one program at a time, or to none. Close "
                        "the program that has it, or change its compute mode with nvidia-smi."),
                      card->info.name);
  if (result == GRAFT_CUDA_ERROR_LAUNCH_TIMEOUT)
    return graft_fail(&card->error,
                      _("NVIDIA’s driver stopped work that kept the %s from the screen for too "
                        "long. Lower --resolution or --batch-size."),
                      card->info.name);
  if (result == GRAFT_CUDA_ERROR_NO_BINARY_FOR_GPU || result == GRAFT_CUDA_ERROR_INVALID_PTX ||
      result == GRAFT_CUDA_ERROR_JIT_COMPILER_NOT_FOUND ||
      result == GRAFT_CUDA_ERROR_UNSUPPORTED_PTX_VERSION)
    return graft_fail(&card->error,
                      _("NVIDIA’s driver cannot load Graft’s kernels for the %s. Install a driver "
                        "for CUDA %d.%d or newer."),
                      card->info.name, GRAFT_CUDA_VERSION / 1000, GRAFT_CUDA_VERSION % 1000 / 10);
  return result == 0 || note_failure(card, call, graft_cuda_describe_result(&card->api, result),
                                     result == GRAFT_CUDA_ERROR_OUT_OF_MEMORY);
}

static gboolean
check_blas(GraftCard *card, const char *call, unsigned status)
{
  return status == 0 || note_failure(card, call, card->api.cublasGetStatusString(status),
                                     status == GRAFT_CUBLAS_STATUS_ALLOC_FAILED);
}

/* Each makes its call unless an earlier one has failed, and is whether all is well. */
#define DRIVER(card, call, ...) \
  ((card)->error == NULL && check_driver(card, #call, (card)->api.call(__VA_ARGS__)))
#define BLAS(card, call, ...) \
  ((card)->error == NULL && check_blas(card, #call, (card)->api.call(__VA_ARGS__)))

/* For giving things back, which is tried after a failure too. Nothing is left to do if it fails. */
#define RELEASE(card, call, thing)                    \
  G_STMT_START                                        \
  {                                                   \
    if ((thing) != 0 && (card)->api.call(thing) != 0) \
      g_debug("%s failed", #call);                    \
  }                                                   \
  G_STMT_END

static gboolean
report(const GraftCard *card, GError **error)
{
  if (card->error != NULL)
    g_propagate_error(error, g_error_copy(card->error));
  return card->error == NULL;
}

static void
begin_reading(GraftCard *card)
{
  if (card->meter.path != NULL)
    graft_card_measure_memory(card, &card->meter.before, NULL);
}

/* Graft itself has allocated @own bytes meanwhile. */
static void
end_reading(GraftCard *card, guint64 own)
{
  guint64 after = 0;

  if (card->meter.path != NULL && graft_card_measure_memory(card, &after, NULL))
    graft_meter_add(&card->meter, after, own);
}

GraftCard *
graft_card_open(const GraftCudaSystem *system, int index, GError **error)
{
  g_autoptr(GraftCard) card = g_new0(GraftCard, 1);

  card->api = system->api;
  card->info = system->cards[index];
  card->index = index;
  card->meter = graft_meter_new(system, index);
  card->kernels = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
  card->events = g_ptr_array_new();
  card->deliveries = g_array_new(FALSE, FALSE, sizeof(Delivery));
  if (DRIVER(card, cuDevicePrimaryCtxRetain, &card->context, card->info.handle))
    (void) DRIVER(card, cuCtxSetCurrent, card->context);
  return report(card, error) ? g_steal_pointer(&card) : NULL;
}

static gboolean
load_kernel(GraftCard *card, const char *name)
{
  GraftCuFunction kernel = NULL;

  if (!DRIVER(card, cuModuleGetFunction, &kernel, card->module, name))
    return FALSE;
  return g_hash_table_insert(card->kernels, g_strdup(name), kernel);
}

/* All of them now: the driver would otherwise load each in the middle of a step. */
static gboolean
load_kernels(GraftCard *card)
{
#define NAME(name, Kind) #name,
#define FLASH_NAMES(size) #size "_forward", #size "_queries", #size "_keys",
  static const char *const plain[] = {GRAFT_CUDA_KERNELS(NAME) GRAFT_TILE_KERNELS(NAME)};
  static const char *const flash[] = {GRAFT_FLASH_SIZES(FLASH_NAMES)};

  for (gsize i = 0; i < G_N_ELEMENTS(plain); i++)
    load_kernel(card, plain[i]);
  for (gsize i = 0; i < G_N_ELEMENTS(flash); i++) {
    g_autofree char *fp16 = g_strconcat("flash_fp16_", flash[i], NULL);
    g_autofree char *bf16 = g_strconcat("flash_bf16_", flash[i], NULL);

    if (load_kernel(card, fp16) && graft_card_has_bf16(&card->info))
      load_kernel(card, bf16);
  }
  return card->error == NULL;
}

static void *
as_pointer(guint64 address)
{
  return (void *) (guintptr) address; // NOLINT(performance-no-int-to-ptr)
}

gboolean
graft_card_prepare(GraftCard *card, GError **error)
{
  graft_meter_claim(&card->meter, card->index);
  begin_reading(card);
  card->meter.reading.context = card->info.memory - MIN(card->info.memory, card->meter.before);
  for (GraftLane lane = 0; lane < GRAFT_N_LANES; lane++)
    (void) DRIVER(card, cuStreamCreate, &card->streams[lane], GRAFT_CU_STREAM_NON_BLOCKING);

  /* With a workspace of our own, cuBLAS allocates nothing and always rounds alike. Setting the
   * stream resets the workspace, so that comes first. The default mode uses no TF32. */
  if (DRIVER(card, cuModuleLoadData, &card->module, graft_cuda_fatbin) && load_kernels(card) &&
      DRIVER(card, cuMemHostAlloc, (void **) &card->staging, STAGING, 0) &&
      DRIVER(card, cuMemAlloc_v2, &card->workspace, GRAFT_CARD_WORKSPACE + GRAFT_CARD_LANDING) &&
      BLAS(card, cublasCreate_v2, &card->blas) &&
      BLAS(card, cublasSetStream_v2, card->blas, card->streams[GRAFT_LANE_COMPUTE]) &&
      BLAS(card, cublasSetWorkspace_v2, card->blas, as_pointer(card->workspace),
           GRAFT_CARD_WORKSPACE) &&
      BLAS(card, cublasSetMathMode, card->blas,
           GRAFT_CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION))
    end_reading(card, GRAFT_CARD_WORKSPACE + GRAFT_CARD_LANDING);
  return report(card, error);
}

static void
drain(GraftCard *card)
{
  for (GraftLane lane = 0; lane < GRAFT_N_LANES; lane++)
    RELEASE(card, cuStreamSynchronize, card->streams[lane]);
}

void
graft_card_free(GraftCard *card)
{
  RELEASE(card, cuCtxSetCurrent, card->context);
  drain(card);
  RELEASE(card, cublasDestroy_v2, card->blas);
  RELEASE(card, cuMemFree_v2, card->workspace);
  RELEASE(card, cuMemFreeHost, card->staging);
  RELEASE(card, cuModuleUnload, card->module);
  RELEASE(card, cuEventDestroy_v2, card->started);
  RELEASE(card, cuEventDestroy_v2, card->stopped);
  for (guint i = 0; i < card->events->len; i++)
    RELEASE(card, cuEventDestroy_v2, card->events->pdata[i]);
  for (GraftLane lane = 0; lane < GRAFT_N_LANES; lane++)
    RELEASE(card, cuStreamDestroy_v2, card->streams[lane]);
  g_ptr_array_unref(card->events);
  if (card->context != NULL && card->api.cuDevicePrimaryCtxRelease_v2(card->info.handle) != 0)
    g_debug("cuDevicePrimaryCtxRelease failed");
  graft_meter_clear(&card->meter);
  g_hash_table_unref(card->kernels);
  g_array_unref(card->deliveries);
  g_clear_error(&card->error);
  g_free(card);
}

gboolean
graft_card_wait(GraftCard *card, GError **error)
{
  if (DRIVER(card, cuStreamSynchronize, card->streams[GRAFT_LANE_COMPUTE])) {
    for (guint i = 0; i < card->deliveries->len; i++) {
      Delivery delivery = g_array_index(card->deliveries, Delivery, i);
      memcpy(delivery.to, card->staging + delivery.offset, delivery.size);
    }
  }
  g_array_set_size(card->deliveries, 0);
  card->staged = 0;
  return report(card, error);
}

gboolean
graft_card_measure_memory(GraftCard *card, guint64 *free_bytes, GError **error)
{
  size_t spare = 0, total = 0;

  *free_bytes = DRIVER(card, cuMemGetInfo_v2, &spare, &total) ? spare : 0;
  return report(card, error);
}

GraftCuStream
graft_card_stream(const GraftCard *card)
{
  return card->streams[GRAFT_LANE_COMPUTE];
}

guint64
graft_card_landing(const GraftCard *card)
{
  return card->workspace + GRAFT_CARD_WORKSPACE;
}

gboolean
graft_card_allocate(GraftCard *card, gsize size, guint64 *address, GError **error)
{
  GraftCuAddress memory = 0;

  graft_meter_note_allocation(&card->meter, size);
  if (DRIVER(card, cuMemAlloc_v2, &memory, MAX(size, 1)))
    *address = memory;
  return report(card, error);
}

/* Downloads that were never waited for are dropped: their places may be gone. */
void
graft_card_release(GraftCard *card, guint64 address)
{
  g_array_set_size(card->deliveries, 0);
  drain(card);
  RELEASE(card, cuMemFree_v2, address);
}

/* The offset of @size free bytes of the staging memory. */
static gsize
stage(GraftCard *card, gsize size)
{
  if (card->staged + size > STAGING)
    graft_card_wait(card, NULL);
  card->staged += graft_align(size);
  return card->staged - graft_align(size);
}

void
graft_card_upload(GraftCard *card, guint64 to, const void *from, gsize size)
{
  for (gsize done = 0; done < size && card->error == NULL; done += STAGING) {
    gsize part = MIN(STAGING, size - done);
    char *staged = card->staging + stage(card, part);

    memcpy(staged, (const char *) from + done, part);
    (void) DRIVER(card, cuMemcpyHtoDAsync_v2, to + done, staged, part,
                  card->streams[GRAFT_LANE_COMPUTE]);
  }
}

void
graft_card_download(GraftCard *card, void *to, guint64 from, gsize size)
{
  for (gsize done = 0; done < size; done += STAGING) {
    gsize part = MIN(STAGING, size - done);
    Delivery delivery = {(char *) to + done, stage(card, part), part};

    if (DRIVER(card, cuMemcpyDtoHAsync_v2, card->staging + delivery.offset, from + done, part,
               card->streams[GRAFT_LANE_COMPUTE]))
      g_array_append_val(card->deliveries, delivery);
  }
}

void
graft_card_clear(GraftCard *card, guint64 address, gsize size)
{
  if (size > 0)
    (void) DRIVER(card, cuMemsetD8Async, address, 0, size, card->streams[GRAFT_LANE_COMPUTE]);
}

void
graft_card_send(GraftCard *card, GraftLane lane, guint64 to, const void *from, gsize size)
{
  (void) DRIVER(card, cuMemcpyHtoDAsync_v2, to, from, size, card->streams[lane]);
}

void
graft_card_receive(GraftCard *card, GraftLane lane, void *to, guint64 from, gsize size)
{
  (void) DRIVER(card, cuMemcpyDtoHAsync_v2, to, from, size, card->streams[lane]);
}

void
graft_card_reserve_marks(GraftCard *card, int count)
{
  GraftCuEvent event = NULL;

  while ((int) card->events->len < count &&
         DRIVER(card, cuEventCreate, &event, GRAFT_CU_EVENT_DISABLE_TIMING))
    g_ptr_array_add(card->events, event);
}

void
graft_card_mark(GraftCard *card, GraftLane lane, int mark)
{
  (void) DRIVER(card, cuEventRecord, card->events->pdata[mark], card->streams[lane]);
}

void
graft_card_await(GraftCard *card, GraftLane lane, int mark)
{
  (void) DRIVER(card, cuStreamWaitEvent, card->streams[lane], card->events->pdata[mark], 0);
}

void
graft_card_start_clock(GraftCard *card)
{
  if (card->started == NULL && DRIVER(card, cuEventCreate, &card->started, 0))
    (void) DRIVER(card, cuEventCreate, &card->stopped, 0);
  (void) DRIVER(card, cuEventRecord, card->started, card->streams[GRAFT_LANE_COMPUTE]);
}

gboolean
graft_card_read_clock(GraftCard *card, double *seconds, GError **error)
{
  float milliseconds = 0;

  if (DRIVER(card, cuEventRecord, card->stopped, card->streams[GRAFT_LANE_COMPUTE]) &&
      graft_card_wait(card, NULL))
    (void) DRIVER(card, cuEventElapsedTime, &milliseconds, card->started, card->stopped);
  *seconds = milliseconds / 1e3;
  return report(card, error);
}

void *
graft_card_pin(GraftCard *card, gsize size)
{
  void *memory = NULL;

  begin_reading(card);
  if (card->api.cuMemHostAlloc(&memory, size, 0) != 0)
    return NULL;
  end_reading(card, 0);
  return memory;
}

void
graft_card_unpin(GraftCard *card, void *memory)
{
  RELEASE(card, cuMemFreeHost, memory);
}

/* The driver and cuBLAS count in 32 bits. */
static gboolean
check_size(GraftCard *card, gint64 size)
{
  if (size > G_MAXINT && card->error == NULL)
    return graft_refuse(&card->error, _("A tensor is too large for the graphics card. Lower "
                                        "--resolution or --batch-size."));
  return card->error == NULL;
}

void
graft_card_launch(GraftCard *card, GraftLane lane, const char *kernel, GraftGrid grid, int threads,
                  const void *arguments)
{
  if (check_size(card, grid.x))
    check_driver(card, kernel,
                 card->api.cuLaunchKernel(g_hash_table_lookup(card->kernels, kernel), grid.x,
                                          grid.y, grid.z, threads, 1, 1, 0, card->streams[lane],
                                          (void *[]){(void *) arguments}, NULL));
}

static unsigned
blas_type(GraftOperand operand)
{
  static const unsigned types[] = {[GRAFT_F32] = GRAFT_CUDA_R_32F,
                                   [GRAFT_F16] = GRAFT_CUDA_R_16F,
                                   [GRAFT_BF16] = GRAFT_CUDA_R_16BF};
  return types[operand.matrix.type];
}

/* cuBLAS is column-major, and so sees each matrix transposed: it is asked for cᵀ = bᵀ·aᵀ. */
void
graft_card_multiply(GraftCard *card, const GraftProduct *p)
{
#define OP(operand) ((operand).transposed ? GRAFT_CUBLAS_OP_T : GRAFT_CUBLAS_OP_N)
#define MATRIX(operand) \
  as_pointer((operand).matrix.address), blas_type(operand), (operand).matrix.pitch
  float beta = p->accumulate ? 1 : 0;
  gboolean metered = graft_meter_note_product(&card->meter, p);

  if (!check_size(card, MAX(p->m, MAX(p->n, p->k))))
    return;
  if (metered)
    begin_reading(card);
  if (p->count <= 1)
    (void) BLAS(card, cublasGemmEx, card->blas, OP(p->b), OP(p->a), p->n, p->m, p->k, &p->scale,
                MATRIX(p->b), MATRIX(p->a), &beta, MATRIX(p->c), GRAFT_CUBLAS_COMPUTE_32F,
                GRAFT_CUBLAS_GEMM_DEFAULT);
  else
    (void) BLAS(card, cublasGemmStridedBatchedEx, card->blas, OP(p->b), OP(p->a), p->n, p->m, p->k,
                &p->scale, MATRIX(p->b), p->b.stride, MATRIX(p->a), p->a.stride, &beta,
                MATRIX(p->c), p->c.stride, p->count, GRAFT_CUBLAS_COMPUTE_32F,
                GRAFT_CUBLAS_GEMM_DEFAULT);
  if (metered)
    end_reading(card, 0);
}

/* A failure to record is forgotten: if it was not of the recording's making, it recurs without one.
 */
static gboolean
forgive(GraftCard *card, GError **error)
{
  gboolean sound = report(card, error);

  g_clear_error(&card->error);
  return sound;
}

/* The relaxed mode lets cuBLAS load its kernels meanwhile. */
gboolean
graft_card_begin_recording(GraftCard *card, GError **error)
{
  if (!graft_card_measure_memory(card, &card->meter.before, error))
    return FALSE;
  if (card->meter.before < GRAFT_RECORDING_MARGIN)
    note_failure(card, "cuStreamBeginCapture", NULL, TRUE);
  card->meter.recording = DRIVER(card, cuStreamBeginCapture_v2, card->streams[GRAFT_LANE_COMPUTE],
                                 GRAFT_CU_STREAM_CAPTURE_MODE_RELAXED);
  return forgive(card, error);
}

GraftCuGraphExec
graft_card_end_recording(GraftCard *card, GError **error)
{
  GraftCuGraph graph = NULL;
  GraftCuGraphExec recording = NULL;
  unsigned ended = card->api.cuStreamEndCapture(card->streams[GRAFT_LANE_COMPUTE], &graph);

  if (card->error == NULL && check_driver(card, "cuStreamEndCapture", ended) &&
      DRIVER(card, cuGraphInstantiateWithFlags, &recording, graph, 0) &&
      !DRIVER(card, cuGraphUpload, recording, card->streams[GRAFT_LANE_COMPUTE]))
    graft_card_forget(card, g_steal_pointer(&recording));
  RELEASE(card, cuGraphDestroy, graph);
  forgive(card, error);
  card->meter.recording = FALSE;
  end_reading(card, 0);
  return recording;
}

void
graft_card_replay(GraftCard *card, GraftCuGraphExec recording)
{
  (void) DRIVER(card, cuGraphLaunch, recording, card->streams[GRAFT_LANE_COMPUTE]);
}

void
graft_card_forget(GraftCard *card, GraftCuGraphExec recording)
{
  RELEASE(card, cuGraphExecDestroy, recording);
}

GraftDigest
graft_card_digest_kernels(void)
{
  return graft_digest(graft_cuda_fatbin, graft_cuda_fatbin_size);
}
