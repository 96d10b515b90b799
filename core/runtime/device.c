#include "runtime/device.h"

#include "base/file.h"
#include "base/host.h"
#include "cpu/cpu.h"
#include "cuda/autotune.h"
#include "cuda/nccl.h"
#include "cuda/self-test.h"
#include "plan/plan.h"

#define LEAST_BUDGET (256 * GRAFT_MIB)

static GraftDataType
choose_precision(const GraftOptions *options, GraftDataType automatic)
{
  static const GraftDataType types[] = {[GRAFT_PRECISION_FP32] = GRAFT_F32,
                                        [GRAFT_PRECISION_BF16] = GRAFT_BF16,
                                        [GRAFT_PRECISION_FP16] = GRAFT_F16};
  return options->precision == GRAFT_PRECISION_AUTO ? automatic : types[options->precision];
}

guint
graft_device_paths(const GraftDevice *device)
{
  return device->allowed_paths & ~device->failed_paths;
}

static void
configure_gpu(const GraftDevice *device)
{
  GraftCudaSettings settings = {graft_device_paths(device), GRAFT_CUDA_CHUNK, 0};
  graft_cuda_backend_configure(device->backend, settings);
}

static void
identify(GraftDevice *device)
{
  g_free(device->identity);
  device->identity = g_strconcat(
    device->backend->identity, ", ", graft_type_name(device->precision),
    device->int8 ? ", int8 products" : "", device->int8_attention ? ", int8 attention" : "", NULL);
}

/* Each precision that the run will use is tested, unless that was done before. */
static gboolean
find_failed_paths(GraftDevice *device, const GraftCudaSystem *system, GraftDeviceUse use,
                  GError **error)
{
  GraftDataType precisions[] = {device->precision, graft_safe_precision(device->precision)};
  guint paths = device->allowed_paths;
  GraftSelfTestResult result;

  for (int i = 0; i < (precisions[0] == precisions[1] ? 1 : 2); i++) {
    if (!graft_self_test_recall(system, device->gpu, precisions[i], paths, &result) &&
        use == GRAFT_USE_RUNNING &&
        !graft_self_test(device->backend, system, device->gpu, precisions[i], paths, &result,
                         error))
      return FALSE;
    device->failed_paths |= result.failed;
    graft_cuda_backend_set_rates(device->backend, precisions[i], result.rates);
  }
  configure_gpu(device);
  return TRUE;
}

static const GraftCudaSettings fastest = {GRAFT_ALL_PATHS, GRAFT_CUDA_CHUNK, 0};

static gboolean
open_gpu(GraftDevice *device, const GraftOptions *options, const GraftCudaSystem *system,
         GraftDeviceUse use, GError **error)
{
  const GraftGpuInfo *gpu = &system->gpus[device->gpu];

  device->usual_precision = graft_gpu_has_bf16(gpu) ? GRAFT_BF16 : GRAFT_F16;
  device->precision = choose_precision(options, device->usual_precision);
  if (device->precision == GRAFT_BF16 && !graft_gpu_has_bf16(gpu))
    return graft_refuse_option(
      error, "precision", _("The %s has no bf16. Set --precision to auto or fp16."), gpu->name);

  g_clear_pointer(&device->backend, graft_backend_free);
  device->built_paths = graft_cuda_built_paths(gpu);
  device->allowed_paths = graft_cuda_allowed_paths(gpu);
  device->failed_paths = 0;
  device->driver = graft_driver_memory_recall(system, device->gpu);
  device->backend = (use == GRAFT_USE_RUNNING ? graft_cuda_backend_new : graft_cuda_planner_new)(
    system, device->gpu, fastest, error);
  return device->backend != NULL && find_failed_paths(device, system, use, error);
}

/* Replicas must round alike, so none goes to the CPU alone. */
static gboolean
may_fall_back(const GraftOptions *options)
{
  return options->cpu_fallback && options->device == GRAFT_DEVICE_AUTO &&
         options->process_rank.local_count <= 1;
}

/* With a budget, a plan can be made for a GPU that is not there, or cannot be used yet. */
static gboolean
do_without_gpu(GraftDevice *device, const GraftOptions *options, const GraftCudaSystem *system,
               GraftDeviceUse use, const GError *problem, GError **error)
{
  if (may_fall_back(options)) {
    g_propagate_error(error, g_error_copy(problem));
    return FALSE;
  }
  if (use == GRAFT_USE_RUNNING || options->vram == GRAFT_AUTO ||
      options->device == GRAFT_DEVICE_AUTO) {
    g_set_error(error, problem->domain, problem->code,
                _("%s With --device cpu, Graft uses the CPU, which is far slower."),
                problem->message);
    return FALSE;
  }
  device->gpu = 0;
  device->built_paths = graft_cuda_built_paths(&graft_modelled_gpus[1]);
  device->allowed_paths = graft_cuda_allowed_paths(&graft_modelled_gpus[1]);
  device->driver = graft_driver_memory_recall(NULL, 0);
  device->caveat = system->present ? g_strdup(problem->message) : NULL;
  device->precision = choose_precision(options, device->usual_precision = GRAFT_BF16);
  device->backend = graft_cuda_planner_new(NULL, 0, fastest, error);
  configure_gpu(device);
  return TRUE;
}

/* Replicas must round alike. So theirs are the GPU that is asked for, or the first that can be
 * used, and those of its kind after it. Returns how many there are. */
static int
list_matching_gpus(const GraftOptions *options, const GraftCudaSystem *system, int *gpus)
{
  int count = 0;

  for (int i = MAX(options->device - GRAFT_DEVICE_FIRST_GPU, 0); i < system->n_gpus; i++)
    if (count == 0 ? graft_cuda_system_check_gpu(system, i, NULL)
                   : g_str_equal(system->gpus[i].name, system->gpus[gpus[0]].name))
      gpus[count++] = i;
  return count;
}

int
graft_device_count_replicas(const GraftOptions *options)
{
  if (options->replicas != GRAFT_AUTO || options->device != GRAFT_DEVICE_ALL_GPUS)
    return graft_options_replicas(options);

  g_autoptr(GraftCudaSystem) system = graft_cuda_system_new(options->cuda_libraries);
  int gpus[GRAFT_MAX_GPUS], count = list_matching_gpus(options, system, gpus);
  return MAX(count, 1);
}

/* A plan takes every computer to be like this one, and as full as can be. */
static void
resolve_replicas(GraftDevice *device, const GraftOptions *options, const GraftCudaSystem *system,
                 GraftDeviceUse use)
{
  int gpus[GRAFT_MAX_GPUS],
    available = system != NULL ? list_matching_gpus(options, system, gpus) : G_MAXINT;
  gboolean is_launched = options->process_rank.local_count > 0;

  device->replicas =
    use == GRAFT_USE_PLANNING || is_launched ? graft_device_count_replicas(options) : 1;
  device->local_replicas =
    is_launched ? options->process_rank.local_count : CLAMP(available, 1, device->replicas);
}

/* Slurm shows each rank only the GPU that is meant for it. */
static gboolean
take_own_gpu(GraftDevice *device, const GraftOptions *options, const GraftCudaSystem *system,
             GError **error)
{
  int gpus[GRAFT_MAX_GPUS], count = list_matching_gpus(options, system, gpus);
  gboolean is_handed_one = system->n_gpus == 1 && g_getenv("CUDA_VISIBLE_DEVICES") != NULL;

  if (count == 0) {
    graft_cuda_system_check_gpu(system, MAX(options->device - GRAFT_DEVICE_FIRST_GPU, 0), error);
    return FALSE;
  }
  if (count < options->process_rank.local_count && !is_handed_one)
    return graft_refuse_option(
      error, "replicas",
      _("%d replicas need a GPU each, and this computer has only %d like the "
        "%s. Lower --replicas, or start fewer ranks on it."),
      options->process_rank.local_count, count, system->gpus[gpus[0]].name);
  device->gpu = gpus[options->process_rank.local_index % count];
  return open_gpu(device, options, system, GRAFT_USE_RUNNING, error);
}

/* The one asked for, or the first that works: CUDA lists the fastest first. */
static gboolean
choose_gpu(GraftDevice *device, const GraftOptions *options, const GraftCudaSystem *system,
           GraftDeviceUse use, GError **error)
{
  gboolean named = options->device >= GRAFT_DEVICE_FIRST_GPU;
  int first = named ? options->device - GRAFT_DEVICE_FIRST_GPU : 0,
      last = named ? first : MAX(system->n_gpus - 1, 0);
  g_autoptr(GError) unusable = NULL, failed = NULL;

  if (options->process_rank.local_count > 1)
    return take_own_gpu(device, options, system, error);
  for (device->gpu = first; device->gpu <= last; device->gpu++)
    if (graft_cuda_system_check_gpu(system, device->gpu, unusable == NULL ? &unusable : NULL) &&
        open_gpu(device, options, system, use, failed == NULL ? &failed : NULL))
      return TRUE;
  if (failed == NULL)
    return do_without_gpu(device, options, system, use, unusable, error);
  g_propagate_error(error, g_steal_pointer(&failed));
  return FALSE;
}

static void
find_budget(GraftDevice *device, const GraftOptions *options)
{
  guint64 spare = device->backend->free_memory;
  guint64 allowed =
    options->vram != GRAFT_AUTO ? (guint64) (options->vram * (1 << 30)) : G_MAXUINT64;

  spare -= MIN(spare, device->driver.of_free);
  allowed -= MIN(allowed, device->driver.of_budget);
  device->budget = MIN(spare, allowed);
  device->driver_bytes = allowed < spare ? device->driver.of_budget : device->driver.of_free;
  if (device->gpu >= 0 && device->replicas > 1) {
    device->budget -= MIN(device->budget, GRAFT_NCCL_BYTES);
    device->driver_bytes += GRAFT_NCCL_BYTES;
  }
}

static int
count_threads(const GraftDevice *device, const GraftOptions *options)
{
  int sharing = options->threads == GRAFT_AUTO ? device->local_replicas : 1;
  return MAX(graft_options_threads(options) / sharing, 1);
}

static void
open_cpu(GraftDevice *device, const GraftOptions *options, GraftDeviceUse use)
{
  g_clear_pointer(&device->backend, graft_backend_free);
  *device = (GraftDevice){
    .gpu = -1, .precision = choose_precision(options, GRAFT_F32), .usual_precision = GRAFT_F32};
  resolve_replicas(device, options, NULL, use);
  device->backend = graft_cpu_backend_new(count_threads(device, options));
}

/* Another program may have taken nearly all of the GPU's memory. */
static gboolean
check_free_vram(GraftDevice *device, const GraftOptions *options, GError **error)
{
  g_autofree char *spare =
    g_format_size_full(device->backend->free_memory, G_FORMAT_SIZE_IEC_UNITS);

  find_budget(device, options);
  return device->budget >= LEAST_BUDGET || options->vram != GRAFT_AUTO ||
         graft_fail(error, _("The %s has only %s of VRAM free."), device->backend->gpu, spare);
}

/* The CPU has int8 matmuls only so that a GPU can be compared with it. */
static void
choose_arithmetic(GraftDevice *device, const GraftOptions *options)
{
  guint paths = device->gpu >= 0 ? graft_device_paths(device) : GRAFT_PATH_INT8;

  device->wants_int8 = options->int8_matmul;
  device->wants_int8_attention = options->int8_attention;
  device->int8 = options->int8_matmul && paths & GRAFT_PATH_INT8;
  device->int8_attention =
    options->int8_attention && paths & GRAFT_PATH_INT8_ATTENTION && device->precision != GRAFT_F32;
}

GraftDevice *
graft_device_open(const GraftOptions *options, GraftDeviceUse use, GError **error)
{
  g_autoptr(GraftDevice) device = g_new0(GraftDevice, 1);
  g_autoptr(GraftCudaSystem) system =
    options->device != GRAFT_DEVICE_CPU ? graft_cuda_system_new(options->cuda_libraries) : NULL;
  g_autoptr(GError) problem = NULL;

  if (system == NULL || (options->device == GRAFT_DEVICE_AUTO && !system->present)) {
    open_cpu(device, options, use);
  } else {
    resolve_replicas(device, options, system, use);
    if (!may_fall_back(options)) {
      if (!choose_gpu(device, options, system, use, error))
        return NULL;
    } else if (!choose_gpu(device, options, system, use, &problem) ||
               !check_free_vram(device, options, &problem)) {
      open_cpu(device, options, use);
      device->gpu_problem = g_strdup(problem->message);
    }
  }
  find_budget(device, options);
  device->host_budget =
    options->ram != GRAFT_AUTO ? (guint64) (options->ram * (1 << 30)) : G_MAXUINT64;
  /* A plan may be for another computer. */
  if (use == GRAFT_USE_RUNNING || options->ram == GRAFT_AUTO)
    device->host_budget = MIN(device->host_budget, graft_host_free_memory());
  device->host_budget /= device->local_replicas;
  choose_arithmetic(device, options);
  identify(device);
  return g_steal_pointer(&device);
}

GraftDevice *
graft_device_new_like(const GraftDevice *device, const GraftOptions *options)
{
  GraftDevice like = *device;

  like.precision = choose_precision(options, device->usual_precision);
  choose_arithmetic(&like, options);
  like.identity = like.caveat = like.gpu_problem = NULL;
  like.borrowed = TRUE;
  return g_memdup2(&like, sizeof like);
}

void
graft_device_free(GraftDevice *device)
{
  g_free(device->caveat);
  g_free(device->gpu_problem);
  if (!device->borrowed)
    g_clear_pointer(&device->backend, graft_backend_free);
  g_free(device->identity);
  g_free(device);
}

gboolean
graft_device_autotune(const GraftDevice *device, const GPtrArray *plans,
                      const GraftProgress *progress, GError **error)
{
  g_autoptr(GPtrArray) graphs = g_ptr_array_new();

  for (guint i = 0; i < plans->len; i++)
    g_ptr_array_add(graphs, ((const GraftPlan *) plans->pdata[i])->graph);
  return device->gpu < 0 || graft_autotune(device->backend, graphs, progress, error);
}

/* The self-test has covered fp32, since the encoders run in it. */
void
graft_device_avoid_fp16(GraftDevice *device, const GraftOptions *options)
{
  device->precision = choose_precision(options, graft_safe_precision(device->usual_precision));
  choose_arithmetic(device, options);
  identify(device);
}

void
graft_device_resolve(const GraftDevice *device, GraftOptions *options)
{
  if (options->device == GRAFT_DEVICE_AUTO)
    options->device = device->gpu < 0 ? GRAFT_DEVICE_CPU : GRAFT_DEVICE_CUDA;
  graft_options_set_key(options, "precision", graft_type_name(device->precision), NULL);
  options->threads = count_threads(device, options);
  options->replicas = device->replicas;
}

void
graft_device_add_warnings(const GraftDevice *device, GPtrArray *warnings)
{
  GraftSpeeds speeds = device->backend->speeds(device->backend, device->precision);

  if (device->gpu_problem != NULL)
    graft_add_message(warnings, _("This runs on the CPU, because the GPU cannot be used. %s"),
                      device->gpu_problem);
  if (device->backend->capture_error != NULL)
    graft_add_message(warnings,
                      _("Steps could not be captured as CUDA graphs, and so are slower. %s"),
                      device->backend->capture_error);
  if (device->wants_int8 && !device->int8 && !(device->allowed_paths & GRAFT_PATH_INT8))
    graft_add_message(
      warnings, "%s",
      device->built_paths & GRAFT_PATH_INT8
        ? _("GRAFT_CUDA_WITHOUT turns int8 matmul off, so --int8-products has no effect.")
        : _("This build has no int8 matmul, so --int8-products has no effect. "
            "Build Graft with CUTLASS, as build-aux/run does."));
  if (device->wants_int8_attention && !device->int8_attention)
    graft_add_message(warnings, _("--int8-attention has no effect here. It needs a GPU that has "
                                  "passed its self-test, and a --precision of bf16 or fp16."));
  if (device->int8_attention &&
      speeds.rates[GRAFT_RATE_INT8_ATTENTION_GRAD] < speeds.rates[GRAFT_RATE_ATTENTION_GRAD])
    graft_add_message(warnings,
                      _("On the %s, 8-bit attention is slower than 16-bit attention. Leave out "
                        "--int8-attention."),
                      device->backend->gpu);
  for (guint path = 1; path <= device->failed_paths; path *= 2)
    if (device->failed_paths & path)
      graft_add_message(warnings,
                        _("On the %s, %s failed its self-test and is switched off. "
                          "Results are correct, but training is slower."),
                        device->backend->gpu, graft_cuda_path_name(path));
}
