/* The fast paths: their names, which of them there are, and the choice among them. */
#include "cuda/attention/attention.h"
#include "cuda/autotune.h"
#include "cuda/launch.h"

#define KEY(id, name) {name, GRAFT_PATH_##id},
static const GDebugKey names[] = {GRAFT_CUDA_PATHS(KEY) KEY(PLAIN, "plain")};

const char *
graft_cuda_path_name(GraftCudaPath path)
{
  return names[g_bit_nth_lsf(path, -1)].key;
}

GraftCudaPath
graft_cuda_path_named(const char *name)
{
  for (gsize i = 0; i < G_N_ELEMENTS(names); i++)
    if (g_strcmp0(name, names[i].key) == 0)
      return names[i].value;
  return 0;
}

guint
graft_cuda_built_paths(const GraftGpuInfo *gpu)
{
  guint later =
    GRAFT_PATH_CUBLASLT | GRAFT_PATH_SQUARE_MATMUL | GRAFT_PATH_WIDE_MATMUL | GRAFT_PATH_FUSED_LORA;
  return (GRAFT_ALL_PATHS & ~GRAFT_ATTENTION_PATHS & ~later) | graft_cuda_attention_paths(gpu);
}

guint
graft_cuda_allowed_paths(const GraftGpuInfo *gpu)
{
  return graft_cuda_built_paths(gpu) &
         ~g_parse_debug_string(g_getenv("GRAFT_CUDA_WITHOUT"), names, GRAFT_N_PATHS);
}

GraftCudaPath
graft_cuda_choose_path(GraftLaunchContext *ctx, const guint *paths, int count)
{
  GraftCudaPath forced = 0;

  for (int i = count; i-- > 0;) {
    if (!(paths[i] & (ctx->settings.paths | GRAFT_PATH_PLAIN)))
      continue;
    ctx->candidates |= paths[i];
    ctx->usual = paths[i];
    forced = paths[i] & ctx->settings.forced ? paths[i] : forced;
  }
  if (forced != 0)
    return forced;

  GraftCudaPath tuned = ctx->gpu != NULL && ctx->candidates != ctx->usual
                          ? graft_autotune_look_up(ctx->backend->choices, ctx->node)
                          : 0;
  return tuned & ctx->candidates ? tuned : ctx->usual;
}
