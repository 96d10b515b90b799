/* Linear attention by the gated delta rule; see graph/ops.h. */
#include "cpu/kernels/kernels.h"
#include "graph/ops.h"

#define EPSILON 1e-6F
#define COLUMNS 32 /* of a head's state, which one task takes through all tokens */

INLINE float
dot(const float *a, const float *b, gint64 count)
{
  Vec sum = splat(0);

  FOR_LANES (i, n, count)
    sum += load_n(a + i, n) * load_n(b + i, n);
  return total(sum);
}

INLINE gint64
runs_per_head(const GraftNode *node)
{
  return graft_divide_up(graft_channels(node->result) / graft_channels(node->in[DELTA_RULE_A]),
                         COLUMNS);
}

/* Channel c of a head's values meets only column c of its state, so the columns are independent. */
static void
run_columns(const Call *call, gint64 sample, gint64 head, gint64 first)
{
  const GraftNode *node = call->node;
  const float *const *in = (const float *const *) call->in;
  gint64 heads = graft_channels(node->in[DELTA_RULE_A]), key_heads = node->params.attention.heads;
  gint64 size = graft_channels(node->in[DELTA_RULE_K]) / key_heads,
         value_size = graft_channels(node->result) / heads, tokens = graft_tokens(node->result);
  float state[COLUMNS][GRAFT_MAX_DELTA_KEY_SIZE] = {0}, *y = call->result;

  for (gint64 row = sample * tokens; row < (sample + 1) * tokens; row++) {
    gint64 key = (row * key_heads + head / (heads / key_heads)) * size, gate = row * heads + head;
    const float *q = in[DELTA_RULE_Q] + key, *k = in[DELTA_RULE_K] + key;
    float a = in[DELTA_RULE_A][gate] + in[DELTA_RULE_DT_BIAS][head];
    float decay = expf(-expf(in[DELTA_RULE_A_LOG][head]) * (fmaxf(a, 0) + log1pf(expf(-fabsf(a)))));
    float beta = 1 / (1 + expf(-in[DELTA_RULE_B][gate]));
    float k_scale = 1 / sqrtf(dot(k, k, size) + EPSILON);
    float q_scale = 1 / sqrtf((dot(q, q, size) + EPSILON) * (float) size);

    for (gint64 c = 0; c < MIN(COLUMNS, value_size - first); c++) {
      gint64 at = gate * value_size + first + c;
      float *column = state[c];
      float step = beta * k_scale * (in[DELTA_RULE_V][at] - decay * k_scale * dot(column, k, size));

      FOR_LANES (i, n, size)
        store_n(column + i, n, decay * load_n(column + i, n) + step * load_n(k + i, n));
      y[at] = q_scale * dot(column, q, size);
    }
  }
}

static void
task(const void *data, gint64 begin, gint64 end, int thread)
{
  const Call *call = data;
  gint64 heads = graft_channels(call->node->in[DELTA_RULE_A]), runs = runs_per_head(call->node);

  for (gint64 i = begin; i < end; i++)
    run_columns(call, i / runs / heads, i / runs % heads, i % runs * COLUMNS);
}

static void
run(const Call *call)
{
  const GraftTensor *a = call->node->in[DELTA_RULE_A];

  graft_thread_pool_run(call->pool, graft_batch(a) * graft_channels(a) * runs_per_head(call->node),
                        1, task, call);
}

const GraftCpuKernel ISA(delta_rule) = {run, NULL};
