/* Attention by cuDNN, whose kernels use the instructions that only Hopper has. It takes a sample's
 * heads a group at a time, because its deterministic backward pass stores the scores' gradients. */
#include "cuda/attention/attention.h"
#include "cuda/attention/cudnn-plan.h"
#include "cuda/attention/ways.h"

/* Both in chunks of the settings. With fewer scores in a head, compiling a plan for each bucket
 * would take longer than it saves. The most scores at a time take 1 GiB. */
#define LEAST_SCORES(chunk) ((chunk) / 16)
#define MOST_SCORES(chunk) ((chunk) *32)

struct GraftCudnn {
  GraftCudnnHandle handle;
  GHashTable *plans; /* by the bytes of their problem; NULL for one that cuDNN declines */
  gboolean is_on_trial, has_fallen_short;
};

gsize
graft_cudnn_version(const GraftGpuInfo *gpu)
{
  return gpu->generation / 10 == 9 && graft_cudnn_api() != NULL
           ? graft_cudnn_api()->cudnnGetVersion()
           : 0;
}

GraftCudnn *
graft_cudnn_new(GraftGpu *gpu)
{
  const GraftCudnnApi *api = graft_cudnn_api();
  GraftCudnn *self = g_new0(GraftCudnn, 1);

  self->plans = g_hash_table_new_full(g_bytes_hash, g_bytes_equal, (GDestroyNotify) g_bytes_unref,
                                      (GDestroyNotify) graft_cudnn_plan_free);
  if (api->cudnnCreate(&self->handle) != 0 ||
      api->cudnnSetStream(self->handle, graft_gpu_stream(gpu)) != 0)
    g_clear_pointer(&self, graft_cudnn_free);
  return self;
}

void
graft_cudnn_free(GraftCudnn *self)
{
  g_hash_table_unref(self->plans);
  if (self->handle != NULL)
    graft_cudnn_api()->cudnnDestroy(self->handle);
  g_free(self);
}

void
graft_cudnn_begin_trial(GraftCudnn *self)
{
  if (self == NULL)
    return;
  self->is_on_trial = TRUE;
  self->has_fallen_short = FALSE;
}

gboolean
graft_cudnn_end_trial(GraftCudnn *self)
{
  if (self == NULL)
    return FALSE;
  self->is_on_trial = FALSE;
  return !self->has_fallen_short;
}

/* The largest group that divides the heads, or 0 if even one has too many scores. */
static gint64
heads_at_once(const GraftLaunchContext *ctx, const Attention *self)
{
  gint64 heads = MIN(self->heads, MOST_SCORES(ctx->settings.chunk) / self->queries / self->keys);

  while (heads > 0 && self->heads % heads != 0)
    heads--;
  return heads;
}

/* One sample's tokens lie in order on both sides of a seam. */
gboolean
graft_cudnn_takes(const GraftLaunchContext *ctx, const Attention *self)
{
  gboolean has_seam = self->batch > 1 && (self->query_seam.tokens > 0 || self->key_seam.tokens > 0);

  return !has_seam && !self->visible.causal &&
         ctx->node->in[graft_attention_inputs(ctx->node).ranges] == NULL &&
         self->head_size <= 128 &&
         (gint64) self->queries * self->keys >= LEAST_SCORES(ctx->settings.chunk) &&
         heads_at_once(ctx, self) > 0;
}

static void
fail(const GraftLaunchContext *ctx, const char *call, unsigned status)
{
  ctx->backend->cudnn->has_fallen_short = TRUE;
  if (!ctx->backend->cudnn->is_on_trial)
    graft_gpu_fail(ctx->gpu, call, graft_cudnn_api()->cudnnGetErrorString(status));
}

/* A transient failure is an error, and is not remembered: it must not decide how a run rounds. */
static const GraftCudnnPlan *
find_plan(const GraftLaunchContext *ctx, const GraftCudnnProblem *problem)
{
  GraftCudnn *self = ctx->backend->cudnn;
  g_autoptr(GBytes) key = g_bytes_new(problem, sizeof *problem);
  void *plan = NULL;
  unsigned status = 0;

  if (self == NULL || !graft_gpu_check(ctx->gpu, NULL))
    return NULL;
  if (!g_hash_table_lookup_extended(self->plans, key, NULL, &plan)) {
    plan = graft_cudnn_plan_new((GraftCudnnTarget){self->handle, NULL}, problem, &status);
    if (graft_cudnn_is_transient(status))
      fail(ctx, "cudnnBackendFinalize", status);
    else
      g_hash_table_insert(self->plans, g_bytes_ref(key), plan);
  }
  self->has_fallen_short |= plan == NULL;
  return plan;
}

/* Our denominators are logarithms in base 2, and cuDNN's are natural. */
static void
change_base(const GraftLaunchContext *ctx, guint64 to, guint64 from, gint64 count, double factor)
{
  combine(ctx, (GraftCombineArguments){{1, count, 1},
                                       .y = view_of(ctx, to, GRAFT_F32, count),
                                       .x = view_of(ctx, from, GRAFT_F32, count),
                                       .offset = (float) factor});
}

typedef struct {
  GraftLaunchContext *ctx;
  const Attention *attention;
  GraftView views[GRAFT_CUDNN_DV + 1];
  GraftCudnnProblem problem;
  const GraftCudnnPlan *plan;
  guint64 operands[GRAFT_N_CUDNN_OPERANDS], workspace;
} Call;

static void
run_group(Call *call, gint64 sample, gint64 head)
{
  const Attention *self = call->attention;
  gint64 count = call->problem.heads * self->queries;
  guint64 ours = self->denominators + (sample * self->heads + head) * self->queries * sizeof(float);
  guint64 theirs = call->operands[GRAFT_CUDNN_DENOMINATORS];

  for (GraftCudnnOperand id = 0; id <= GRAFT_CUDNN_DV; id++)
    call->operands[id] =
      some_channels(from_row(call->views[id], sample * graft_cudnn_tokens(&call->problem, id)),
                    head * self->head_size, self->head_size)
        .address;
  if (call->problem.backward)
    change_base(call->ctx, theirs, ours, count, G_LN2);

  unsigned status = graft_cudnn_plan_run(call->plan, call->ctx->backend->cudnn->handle,
                                         call->operands, call->workspace);
  if (status != 0)
    fail(call->ctx, "cudnnBackendExecute", status);
  if (!call->problem.backward)
    change_base(call->ctx, ours, theirs, count, 1 / G_LN2);
}

static void
run_sample(Call *call, gint64 sample)
{
  const Attention *self = call->attention;

  if (call->problem.has_bias)
    launch_attention_bias(
      call->ctx, grid_of_threads(self->keys),
      &(GraftBiasArguments){
        view_of(call->ctx, call->operands[GRAFT_CUDNN_BIAS], self->y.type, self->keys),
        self->visible.mask + sample * self->keys * sizeof(gint32), self->keys});
  for (gint64 head = 0; head < self->heads && graft_gpu_check(call->ctx->gpu, NULL);
       head += call->problem.heads)
    run_group(call, sample, head);
}

gboolean
graft_cudnn_attention(GraftLaunchContext *ctx, const Attention *self)
{
  Call call = {
    ctx,
    self,
    {self->in.q, self->in.k, self->in.v, self->y, self->in.dy, self->dq, self->dk, self->dv},
    .problem = {heads_at_once(ctx, self), self->queries, self->keys, self->head_size,
                .type = self->y.type,
                .has_bias = ctx->node->in[graft_attention_inputs(ctx->node).mask] != NULL,
                .backward = ctx->node->op == GRAFT_OP_ATTENTION_GRAD},
  };
  gsize by_query = call.problem.heads * self->queries * sizeof(float);

  for (GraftCudnnOperand id = 0; id <= GRAFT_CUDNN_DV; id++)
    call.problem.pitches[id] = call.views[id].pitch;
  if (ctx->gpu != NULL && (call.plan = find_plan(ctx, &call.problem)) == NULL)
    return FALSE;

  call.workspace = take_scratch(ctx, graft_cudnn_workspace(&call.problem));
  call.operands[GRAFT_CUDNN_DENOMINATORS] = take_scratch(ctx, by_query);
  if (call.problem.backward)
    call.operands[GRAFT_CUDNN_DOTS] = take_scratch(ctx, by_query);
  if (call.problem.has_bias)
    call.operands[GRAFT_CUDNN_BIAS] = take_scratch(ctx, self->keys * graft_type_size(self->y.type));
  for (gint64 sample = 0; ctx->gpu != NULL && sample < self->batch; sample++)
    run_sample(&call, sample);
  return TRUE;
}
