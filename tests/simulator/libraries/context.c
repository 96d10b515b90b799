/* The driver's calls for devices and contexts. */
#include "libraries/context.h"

#include "device/memory.h"

struct CUctx_st {
  int references;
};

typedef struct {
  const char *kind;
  int gpu;
  gpointer object;
  GDestroyNotify destroy;
} Handle;

#define RESULT(name, text)           \
  {                                  \
    CUDA_##name, "CUDA_" #name, text \
  }

static const struct {
  CUresult code;
  const char *name, *text;
} results[] = {
  RESULT(SUCCESS, "no error"),
  RESULT(ERROR_INVALID_VALUE, "invalid argument"),
  RESULT(ERROR_OUT_OF_MEMORY, "out of memory"),
  RESULT(ERROR_NOT_INITIALIZED, "initialization error"),
  RESULT(ERROR_NO_DEVICE, "no CUDA-capable device is detected"),
  RESULT(ERROR_INVALID_DEVICE, "invalid device ordinal"),
  RESULT(ERROR_INVALID_IMAGE, "device kernel image is invalid"),
  RESULT(ERROR_INVALID_CONTEXT, "invalid device context"),
  RESULT(ERROR_NO_BINARY_FOR_GPU, "no kernel image is available for execution on the device"),
  RESULT(ERROR_UNSUPPORTED_PTX_VERSION, "the PTX was compiled with an unsupported toolchain"),
  RESULT(ERROR_ILLEGAL_STATE, "the operation cannot be performed in the present state"),
  RESULT(ERROR_NOT_FOUND, "named symbol not found"),
  RESULT(ERROR_LAUNCH_OUT_OF_RESOURCES, "too many resources requested for launch"),
  RESULT(ERROR_LAUNCH_FAILED, "unspecified launch failure"),
  RESULT(ERROR_SYSTEM_DRIVER_MISMATCH, "system has unsupported display driver"),
  RESULT(ERROR_STREAM_CAPTURE_INVALIDATED, "operation failed due to an error during capture"),
  RESULT(ERROR_STREAM_CAPTURE_UNJOINED, "capturing stream has unjoined work"),
  RESULT(ERROR_UNKNOWN, "unknown error"),
};

/* What --fail makes a call return, by a part of its name. */
static const struct {
  const char *part;
  CUresult code;
} failures[] = {
  {"cuInit", CUDA_ERROR_SYSTEM_DRIVER_MISMATCH},
  {"Alloc", CUDA_ERROR_OUT_OF_MEMORY},
  {"Create", CUDA_ERROR_OUT_OF_MEMORY},
  {"Retain", CUDA_ERROR_OUT_OF_MEMORY},
  {"Instantiate", CUDA_ERROR_OUT_OF_MEMORY},
  {"ModuleLoad", CUDA_ERROR_NO_BINARY_FOR_GPU},
  {"GetFunction", CUDA_ERROR_NOT_FOUND},
  {"Launch", CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES},
  {"Synchronize", CUDA_ERROR_LAUNCH_FAILED},
  {"EndCapture", CUDA_ERROR_STREAM_CAPTURE_INVALIDATED},
};

static gboolean initialised;
static struct CUctx_st contexts[SIM_MAX_GPUS];
static _Thread_local CUcontext current;
static GHashTable *handles;

int
sim_current_gpu(void)
{
  return current && current->references > 0 ? (int) (current - contexts) : -1;
}

static CUresult
fail(const char *function)
{
  /* A wait that fails leaves nothing running, and a capture that fails is over. */
  if (strstr(function, "Synchronize"))
    sim_run_everything();
  for (int i = 0; strstr(function, "EndCapture") && i < SIM_MAX_STREAMS; i++)
    if (sim_streams[i].capture && sim_streams[i].capture->thread == g_thread_self())
      sim_capture_end(sim_streams[i].capture);

  for (gsize i = 0; i < G_N_ELEMENTS(failures); i++)
    if (strstr(function, failures[i].part))
      return failures[i].code;
  return CUDA_ERROR_UNKNOWN;
}

void
sim_forbid_capture(const char *function)
{
  for (const SimStream *stream = sim_streams; stream < sim_streams + SIM_MAX_STREAMS; stream++)
    if (stream->capture && stream->capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
        (stream->capture->thread == g_thread_self() ||
         stream->capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL))
      sim_fault("illegal during capture", "%s", function);
}

CUresult
sim_admit(const char *function, SimNeeds needs)
{
  if (needs >= SIM_NEEDS_INIT && !initialised)
    return sim_refuse(CUDA_ERROR_NOT_INITIALIZED, "%s before cuInit", function);
  if (needs >= SIM_NEEDS_CONTEXT && sim_current_gpu() < 0)
    return sim_refuse(CUDA_ERROR_INVALID_CONTEXT, "%s on a thread with no context", function);
  if (needs == SIM_NEEDS_NO_CAPTURE)
    sim_forbid_capture(function);
  return sim_should_fail(function) ? fail(function) : CUDA_SUCCESS;
}

static void
free_handle(gpointer data)
{
  g_autofree Handle *handle = data;

  if (handle->destroy)
    handle->destroy(handle->object);
}

gpointer
sim_handle_new(const char *kind, gpointer object, GDestroyNotify destroy)
{
  /* Small numbers name the default streams. */
  static guint last = 0x100;
  Handle handle = {kind, sim_current_gpu(), object, destroy};
  gpointer key = GUINT_TO_POINTER(++last); // NOLINT(performance-no-int-to-ptr)

  g_hash_table_insert(handles, key, g_memdup2(&handle, sizeof handle));
  return key;
}

gpointer
sim_handle_get(const char *kind, gconstpointer handle)
{
  const Handle *found = g_hash_table_lookup(handles, handle);

  if (!found || !g_str_equal(found->kind, kind))
    sim_fault("invalid handle", "%p is not a live %s", handle, kind);
  if (found->gpu != sim_current_gpu())
    sim_fault("invalid handle", "%s %p is not of the current context", kind, handle);
  return found->object;
}

gboolean
sim_handle_is_live(gconstpointer handle)
{
  return g_hash_table_contains(handles, handle);
}

void
sim_handle_destroy(const char *kind, gconstpointer handle)
{
  sim_handle_get(kind, handle);
  g_hash_table_remove(handles, handle);
}

static CUresult
describe(CUresult error, const char **description, gboolean by_name)
{
  *description = NULL;
  for (gsize i = 0; i < G_N_ELEMENTS(results); i++)
    if (results[i].code == error)
      *description = by_name ? results[i].name : results[i].text;
  return *description ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult
cuGetErrorName(CUresult error, const char **name)
{
  SIM_ENTER(SIM_NEEDS_NOTHING);
  return describe(error, name, TRUE);
}

CUresult
cuGetErrorString(CUresult error, const char **text)
{
  SIM_ENTER(SIM_NEEDS_NOTHING);
  return describe(error, text, FALSE);
}

CUresult
cuInit(unsigned int flags)
{
  SIM_ENTER(SIM_NEEDS_NOTHING);
  SIM_REQUIRE(flags == 0);
  if (sim_settings.gpus == 0)
    return CUDA_ERROR_NO_DEVICE;
  if (!handles)
    handles = g_hash_table_new_full(NULL, NULL, NULL, free_handle);
  initialised = TRUE;
  return CUDA_SUCCESS;
}

CUresult
cuDriverGetVersion(int *version)
{
  SIM_ENTER(SIM_NEEDS_NOTHING);
  *version = sim_settings.driver;
  return CUDA_SUCCESS;
}

CUresult
cuDeviceGetCount(int *count)
{
  SIM_ENTER(SIM_NEEDS_INIT);
  *count = sim_settings.gpus;
  return CUDA_SUCCESS;
}

#define ENTER_DEVICE(device)                         \
  SIM_ENTER(SIM_NEEDS_INIT);                         \
  if ((device) < 0 || (device) >= sim_settings.gpus) \
  return CUDA_ERROR_INVALID_DEVICE

CUresult
cuDeviceGet(CUdevice *device, int ordinal)
{
  ENTER_DEVICE(ordinal);
  *device = ordinal;
  return CUDA_SUCCESS;
}

CUresult
cuDeviceGetName(char *name, int length, CUdevice device)
{
  ENTER_DEVICE(device);
  SIM_REQUIRE(length > 0);
  g_snprintf(name, length, "Simulated %s", sim_settings.model->name);
  return CUDA_SUCCESS;
}

CUresult
cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
  const SimGpuModel *model = sim_settings.model;
  const int values[CU_DEVICE_ATTRIBUTE_MAX][2] = {
    [CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR] = {TRUE, model->capability / 10},
    [CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR] = {TRUE, model->capability % 10},
    [CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT] = {TRUE, model->multiprocessors},
    [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN] = {TRUE, (int) model->shared_opt_in},
  };

  ENTER_DEVICE(device);
  SIM_REQUIRE(attribute < CU_DEVICE_ATTRIBUTE_MAX);
  if (!values[attribute][0])
    sim_fault("not simulated", "device attribute %d", attribute);
  *value = values[attribute][1];
  return CUDA_SUCCESS;
}

CUresult
cuDeviceTotalMem(size_t *bytes, CUdevice device)
{
  ENTER_DEVICE(device);
  *bytes = sim_settings.vram;
  return CUDA_SUCCESS;
}

CUresult
cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
  ENTER_DEVICE(device);
  *context = &contexts[device];
  contexts[device].references++;
  return CUDA_SUCCESS;
}

static gboolean
is_on_gpu(gpointer key, gpointer handle, gpointer gpu)
{
  return ((Handle *) handle)->gpu == *(CUdevice *) gpu;
}

CUresult
cuDevicePrimaryCtxRelease(CUdevice device)
{
  ENTER_DEVICE(device);
  if (contexts[device].references == 0)
    return sim_refuse(CUDA_ERROR_INVALID_CONTEXT, "%s without a retain", __func__);
  if (--contexts[device].references == 0) {
    sim_run_everything();
    g_hash_table_foreach_remove(handles, is_on_gpu, &device);
    sim_memory_reset(device);
  }
  return CUDA_SUCCESS;
}

CUresult
cuCtxSetCurrent(CUcontext context)
{
  SIM_ENTER(SIM_NEEDS_INIT);
  if (context && (guintptr) context - (guintptr) contexts >= sizeof contexts)
    return sim_refuse(CUDA_ERROR_INVALID_CONTEXT, "%p is not a context", (void *) context);
  current = context;
  return CUDA_SUCCESS;
}
