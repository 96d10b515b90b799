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

/* One sample's tokens lie in order on both sides of a seam. In fp16, cuDNN scales the scores'
 * gradients down before it rounds them, and over thousands of keys they underflow. */
gboolean
graft_cudnn_takes(const GraftLaunchContext *ctx, const Attention *self)
{
  gboolean has_seam = self->batch > 1 && (self->query_seam.tokens > 0 || self->key_seam.tokens > 0);

  return self->y.type == GRAFT_BF16 && !has_seam && !self->visible.causal &&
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
  GraftView views[GRAFT_CUDNN_DV + 1];  /* of the sample at hand, */
  GraftView copies[GRAFT_CUDNN_DV + 1]; /* and what cuDNN gets instead, if there is a mask */
  GraftCudnnProblem problem;
  const GraftCudnnPlan *plan;
  guint64 operands[GRAFT_N_CUDNN_OPERANDS], workspace, places;
} Call;

static gboolean
is_copied(const Call *call, GraftCudnnOperand id)
{
  return call->problem.has_padding_mask && graft_cudnn_is_by_key(id) &&
         (call->problem.backward || id < GRAFT_CUDNN_DK);
}

static GraftView
given_view(const Call *call, GraftCudnnOperand id)
{
  return is_copied(call, id) ? call->copies[id] : call->views[id];
}

static void
run_group(Call *call, gint64 sample, gint64 head)
{
  const Attention *self = call->attention;
  gint64 count = call->problem.heads * self->queries;
  guint64 ours = self->denominators + (sample * self->heads + head) * self->queries * sizeof(float);
  guint64 theirs = call->operands[GRAFT_CUDNN_DENOMINATORS];

  for (GraftCudnnOperand id = 0; id <= GRAFT_CUDNN_DV; id++)
    call->operands[id] =
      some_channels(given_view(call, id), head * self->head_size, self->head_size).address;
  if (call->problem.backward)
    change_base(call->ctx, theirs, ours, count, G_LN2);

  unsigned status = graft_cudnn_plan_run(call->plan, call->ctx->backend->cudnn->handle,
                                         call->operands, call->workspace);
  if (status != 0)
    fail(call->ctx, "cudnnBackendExecute", status);
  if (!call->problem.backward)
    change_base(call->ctx, ours, theirs, count, 1 / G_LN2);
}

/* Makes the copies of k and v, or takes dk and dv from theirs. */
static void
compact(const Call *call, gint64 sample, GraftCudnnOperand first)
{
  const Attention *self = call->attention;
  GraftCompactArguments a = {{call->views[first], call->views[first + 1]},
                             {call->copies[first], call->copies[first + 1]},
                             self->visible.mask + sample * self->keys * sizeof(gint32),
                             call->places,
                             call->operands[GRAFT_CUDNN_QUERY_COUNT],
                             call->operands[GRAFT_CUDNN_KEY_COUNT],
                             self->queries,
                             self->keys,
                             width_of(self),
                             .backward = first == GRAFT_CUDNN_DK};

  if (!a.backward)
    launch_attention_place_keys(call->ctx, (GraftGrid){1, 1, 1}, &a);
  launch_attention_compact(call->ctx, grid_of_packs((GraftExtent){a.keys, a.channels, 0}), &a);
}

static void
run_sample(Call *call, gint64 sample)
{
  if (is_copied(call, GRAFT_CUDNN_K))
    compact(call, sample, GRAFT_CUDNN_K);
  for (gint64 head = 0; head < call->attention->heads && graft_gpu_check(call->ctx->gpu, NULL);
       head += call->problem.heads)
    run_group(call, sample, head);
  if (is_copied(call, GRAFT_CUDNN_DK))
    compact(call, sample, GRAFT_CUDNN_DK);
  for (GraftCudnnOperand id = 0; id <= GRAFT_CUDNN_DV; id++)
    call->views[id] = from_row(call->views[id], graft_cudnn_tokens(&call->problem, id));
}

static void
take_room(Call *call)
{
  GraftLaunchContext *ctx = call->ctx;
  const Attention *self = call->attention;
  gsize by_query = call->problem.heads * self->queries * sizeof(float);

  call->workspace = take_scratch(ctx, graft_cudnn_workspace(&call->problem));
  call->operands[GRAFT_CUDNN_DENOMINATORS] = take_scratch(ctx, by_query);
  if (call->problem.backward)
    call->operands[GRAFT_CUDNN_DOTS] = take_scratch(ctx, by_query);
  if (call->problem.has_padding_mask) {
    call->operands[GRAFT_CUDNN_QUERY_COUNT] = take_scratch(ctx, sizeof(gint32));
    call->operands[GRAFT_CUDNN_KEY_COUNT] = take_scratch(ctx, sizeof(gint32));
    call->places = take_scratch(ctx, self->keys * sizeof(gint32));
  }
  for (GraftCudnnOperand id = 0; id <= GRAFT_CUDNN_DV; id++)
    if (is_copied(call, id))
      call->copies[id] = scratch_view(ctx, GRAFT_BF16, self->keys, width_of(self));
}

gboolean
graft_cudnn_attention(GraftLaunchContext *ctx, const Attention *self)
{
  Call call = {
    ctx,
    self,
    {self->in.q, self->in.k, self->in.v, self->y, self->in.dy, self->dq, self->dk, self->dv},
    .problem = {heads_at_once(ctx, self), self->queries, self->keys, self->head_size,
                .has_padding_mask = ctx->node->in[graft_attention_inputs(ctx->node).mask] != NULL,
                .backward = ctx->node->op == GRAFT_OP_ATTENTION_GRAD},
  };

  for (GraftCudnnOperand id = 0; id <= GRAFT_CUDNN_DV; id++)
    call.problem.pitches[id] = is_copied(&call, id) ? width_of(self) : call.views[id].pitch;
  if (ctx->gpu != NULL && (call.plan = find_plan(ctx, &call.problem)) == NULL)
    return FALSE;

  take_room(&call);
  for (gint64 sample = 0; ctx->gpu != NULL && sample < self->batch; sample++)
    run_sample(&call, sample);
  return TRUE;
}
