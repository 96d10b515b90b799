#include "cuda/matmul.h"

#include "base/file.h"
#include "base/host.h"
#include "build-config.h"
#include "cuda/attention/attention.h"
#include "graph/int8.h"

#define ROUTINE(id, kernel, ...) [GRAFT_OP_##id] = graft_cuda_##kernel,
static GraftCudaRoutine *const routines[] = {GRAFT_OPS(ROUTINE) GRAFT_OPTIMIZERS(ROUTINE)
                                               GRAFT_OPTIONAL_OPS(ROUTINE)};

static GraftCudaRoutine *
routine_of(const GraftNode *node)
{
  return graft_is_int8(node) ? graft_cuda_int8_matmul : routines[node->op];
}

GraftCuStream
graft_cuda_backend_stream(GraftBackend *backend)
{
  return graft_gpu_stream(graft_gpu_of(backend));
}

/* Runs @node's routine without a GPU, on the @forced path or else the usual one. */
static GraftLaunchContext
measure(const GraftBackend *backend, const GraftNode *node, guint forced)
{
  const GraftCudaBackend *self = (const GraftCudaBackend *) backend;
  GraftLaunchContext ctx = {NULL, self, self->settings, &(GraftCall){.node = node}, .node = node};

  ctx.settings.forced = forced;
  routine_of(node)(&ctx);
  ctx.call = NULL;
  return ctx;
}

guint
graft_cuda_candidates(const GraftBackend *backend, const GraftNode *node, GraftCudaPath *usual)
{
  GraftLaunchContext ctx = measure(backend, node, 0);

  *usual = ctx.usual;
  return ctx.candidates;
}

static gsize
cuda_scratch_size(const GraftBackend *backend, const GraftNode *node)
{
  GraftLaunchContext ctx = measure(backend, node, 0);

  for (guint rest = ctx.candidates & ~ctx.usual; rest != 0; rest &= rest - 1) {
    gsize other = measure(backend, node, rest & -rest).scratch_used;
    ctx.scratch_used = MAX(ctx.scratch_used, other);
  }
  return ctx.scratch_used;
}

/* Addresses only have to tell the addend from the result. */
static GraftExtraPasses
cuda_count_passes(const GraftBackend *backend, const GraftNode *node, gboolean in_place)
{
  const GraftCudaBackend *self = (const GraftCudaBackend *) backend;
  GraftLaunchContext ctx = {NULL, self, self->settings,
                            &(GraftCall){node, .result.value = in_place ? 0 : GRAFT_ALIGNMENT},
                            .node = node};

  routine_of(node)(&ctx);
  return ctx.extra;
}

static void
cuda_compute(GraftBackend *backend, const GraftCall *call)
{
  GraftCudaBackend *self = (GraftCudaBackend *) backend;

  routine_of(call->node)(
    &(GraftLaunchContext){self->gpu, self, self->settings, call, .node = call->node});
}

static gint64
taps_of(const GraftTensor *weight)
{
  return weight->shape.rank == 4 ? weight->shape.dims[2] * weight->shape.dims[3] : 1;
}

static gboolean
cuda_must_unpack(const GraftTensor *weight)
{
  return taps_of(weight) > 1 || graft_working_type(weight) != weight->type ||
         graft_is_quantised(weight);
}

/* For @count elements of @weight. A convolution's become [out, taps, in], so that its matmuls take
 * whole packs. */
static void
unpack_some(GraftCudaBackend *self, GraftStream stream, guint64 to, guint64 from,
            const GraftTensor *weight, gint64 count)
{
  GraftLaunchContext ctx = {self->gpu, self, .settings = self->settings, .stream = stream};
  GraftView stored = view_of(&ctx, from, weight->type, count),
            ready = view_of(&ctx, to, graft_working_type(weight), count);
  GraftUnpackArguments packed = graft_cuda_describe_packed(weight, from);

  packed.to = ready;
  packed.count = count;
  packed.channels = weight->shape.dims[1];
  packed.taps = taps_of(weight);
  if (weight->type == GRAFT_INT8_ROWS)
    graft_cuda_dequantise(&ctx, reshaped(&ctx, ready, graft_channels(weight)), from,
                          count / graft_channels(weight));
  else if (graft_is_quantised(weight))
    launch_unpack(&ctx, grid_of_threads(graft_divide_up(count, GRAFT_CUDA_PACK)), &packed);
  else if (taps_of(weight) == 1)
    copy(&ctx, ready, stored, 1, count);
  else
    launch_put_taps_first(
      &ctx, grid_of_threads(count),
      &(GraftTapsArguments){stored, ready, count, weight->shape.dims[1], taps_of(weight)});
}

static void
cuda_unpack(GraftBackend *backend, GraftStream stream, GraftDeviceAddress to,
            GraftDeviceAddress from, const GraftTensor *weight)
{
  unpack_some((GraftCudaBackend *) backend, stream, to.value, from.value, weight,
              graft_elements(weight));
}

static void
cuda_place(GraftBackend *backend, GraftDeviceAddress to, const GraftTensor *weight)
{
  guint64 staging = graft_gpu_staging(graft_gpu_of(backend));
  gint64 count = graft_elements(weight);
  gint64 unit = taps_of(weight) > 1 ? count / weight->shape.dims[0] : GRAFT_CUDA_PACK;

  while (unit % graft_type_block(weight->type) != 0)
    unit *= 2;

  gint64 most = (gint64) (GRAFT_GPU_STAGING / graft_type_bytes(weight->type, unit)) * unit;

  if (!cuda_must_unpack(weight)) {
    backend->upload(backend, to, weight->stored, graft_bytes(weight));
    return;
  }

  for (gint64 first = 0; first < count; first += most) {
    gint64 part = MIN(most, count - first);

    backend->upload(backend, (GraftDeviceAddress){staging},
                    (const char *) weight->stored + graft_type_bytes(weight->type, first),
                    graft_type_bytes(weight->type, part));
    unpack_some((GraftCudaBackend *) backend, GRAFT_STREAM_COMPUTE,
                to.value + first * graft_type_size(graft_working_type(weight)), staging, weight,
                part);
  }
}

static GraftSpeeds
cuda_speeds(const GraftBackend *backend, GraftDataType precision)
{
  const GraftCudaBackend *self = (const GraftCudaBackend *) backend;
  const double *measured = self->rates[precision];
  GraftSpeeds speeds = graft_gpu_speeds(&self->info, precision);

  for (GraftRate kind = 0; kind < GRAFT_N_RATES; kind++)
    speeds.rates[kind] = measured[kind] > 0 ? measured[kind] : speeds.rates[kind];
  speeds.memory = measured[GRAFT_N_RATES] > 0 ? measured[GRAFT_N_RATES] : speeds.memory;
  return speeds;
}

void
graft_cuda_backend_set_rates(GraftBackend *backend, GraftDataType precision, const double *rates)
{
  memcpy(((GraftCudaBackend *) backend)->rates[precision], rates,
         sizeof((GraftCudaBackend *) backend)->rates[precision]);
}

gboolean
graft_cuda_backend_has_rate(const GraftBackend *backend, GraftDataType precision, GraftRate kind)
{
  return ((const GraftCudaBackend *) backend)->rates[precision][kind] > 0;
}

static void
cuda_free(GraftBackend *backend)
{
  GraftCudaBackend *self = (GraftCudaBackend *) backend;

  graft_cuda_attention_unload(self);
  g_clear_pointer(&self->gpu, graft_gpu_free);
  json_decref(self->choices);
  g_free(self->hardware);
  g_free(self);
}

/* cuBLAS and cuDNN promise equal bits only in one release, and with as many multiprocessors. */
char *
graft_cuda_identify(const GraftCudaSystem *system, int gpu)
{
  gsize version = graft_cudnn_version(&system->gpus[gpu]);
  g_autofree char *cudnn = g_strdup_printf(", cuDNN %" G_GSIZE_FORMAT, version);

  return g_strdup_printf(
    "Graft %s, kernels %.8s, %s, sm_%d, %d SMs, driver %s for CUDA %d, cuBLAS %d.%d%s",
    GRAFT_VERSION, graft_digest_hex(graft_gpu_digest_kernels()).text, system->gpus[gpu].name,
    system->gpus[gpu].generation, system->gpus[gpu].multiprocessors,
    system->driver_release != NULL ? system->driver_release : "unnamed", system->driver_version,
    system->cublas_version, system->cublas_patch, version > 0 ? cudnn : "");
}

void
graft_cuda_backend_configure(GraftBackend *backend, GraftCudaSettings settings)
{
  GraftCudaBackend *self = (GraftCudaBackend *) backend;
  GString *identity = g_string_new(self->hardware);

  if (self->gpu != NULL && self->cudnn == NULL) /* it has not started */
    settings.paths &= ~GRAFT_PATH_CUDNN_ATTENTION;

  /* The other paths round as their fallbacks do, or only serve options that the device names. */
  for (guint path = 1; path < GRAFT_PATH_PLAIN; path *= 2)
    if (path & ~settings.paths & graft_cuda_built_paths(&self->info) &
        ~(GRAFT_PATH_WIDE_ACCESS | GRAFT_PATH_GRAPH_REPLAY | GRAFT_PATH_SHORT_CONV |
          GRAFT_PATH_INT8 | GRAFT_PATH_INT8_SQUARE | GRAFT_PATH_INT8_ATTENTION))
      g_string_append_printf(identity, ", without %s", graft_cuda_path_name(path));
  settings.paths &= graft_cuda_built_paths(&self->info);
  backend->capabilities = (GraftCapabilities){
    .lora_linear = (settings.paths & GRAFT_PATH_FUSED_LORA) != 0,
    .activation_epilogue = (settings.paths & (GRAFT_PATH_FUSED_MATMUL | GRAFT_PATH_CUBLASLT)) != 0,
    .early_quantising = TRUE,
    .mask_bits = TRUE,
  };
  self->settings = settings;
  g_clear_pointer(&backend->capture_error, g_free);
  g_free(backend->identity);
  backend->identity = g_string_free(identity, FALSE);
}

/* WSL2 has no call that tells its limit. Users report limits from 500 MB up, and that allocations
 * on the GPU fail too once it is reached. */
#define WSL_PIN_LIMIT (384 * GRAFT_MIB)

static GraftBackend *
new_backend(const GraftCudaSystem *system, int gpu, GraftCudaSettings settings, GError **error)
{
  GraftCudaBackend *self = g_new0(GraftCudaBackend, 1);
  g_autoptr(GraftBackend) backend = &self->parent;

  self->parent = (GraftBackend){
    .gpu = g_strdup(system != NULL ? system->gpus[gpu].name : _("a GPU like the RTX 4090")),
    .overhead = GRAFT_GPU_WORKSPACE + GRAFT_GPU_STAGING,
    .pin_limit = graft_host_is_wsl() ? WSL_PIN_LIMIT : G_MAXSIZE,
    .free = cuda_free,
    .scratch_size = cuda_scratch_size,
    .count_passes = cuda_count_passes,
    .place = cuda_place,
    .compute = cuda_compute,
    .must_unpack = cuda_must_unpack,
    .unpack = cuda_unpack,
    .speeds = cuda_speeds,
  };
  graft_gpu_implement(backend);
  self->info = system != NULL ? system->gpus[gpu] : graft_modelled_gpus[1];
  self->choices = json_object();
  self->hardware = system != NULL ? graft_cuda_identify(system, gpu) : g_strdup("cuda");
  graft_cuda_backend_configure(backend, settings);
  if (system == NULL)
    backend->free_memory = G_MAXUINT64;
  else if ((self->gpu = graft_gpu_open(system, gpu, error)) == NULL ||
           !graft_gpu_measure_memory(self->gpu, &backend->free_memory, error))
    return NULL;
  return g_steal_pointer(&backend);
}

static void
load_kernels(GraftBackend *backend)
{
#define NAME(name, Kind) #name,
  static const char *const names[] = {GRAFT_CUDA_KERNELS(NAME) GRAFT_TILE_KERNELS(NAME)};
  GraftCudaBackend *self = (GraftCudaBackend *) backend;

  for (gsize i = 0; i < G_N_ELEMENTS(names); i++)
    graft_gpu_load_kernel(self->gpu, GRAFT_MODULE_GENERAL, names[i], GRAFT_CUDA_BLOCK, 0);
  graft_cuda_matmul_load(self);
  graft_cuda_attention_load(self);
}

GraftBackend *
graft_cuda_backend_new(const GraftCudaSystem *system, int gpu, GraftCudaSettings settings,
                       GError **error)
{
  g_autoptr(GraftBackend) backend = new_backend(system, gpu, settings, error);
  return backend != NULL && graft_gpu_prepare(graft_gpu_of(backend), load_kernels, backend, error)
           ? g_steal_pointer(&backend)
           : NULL;
}

GraftBackend *
graft_cuda_planner_new(const GraftCudaSystem *system, int gpu, GraftCudaSettings settings,
                       GError **error)
{
  GraftBackend *backend = new_backend(system, gpu, settings, error);

  if (backend != NULL)
    g_clear_pointer(&((GraftCudaBackend *) backend)->gpu, graft_gpu_free);
  return backend;
}
