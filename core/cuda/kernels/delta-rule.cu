/* Linear attention by the gated delta rule; see graph/ops.h. */
#include "cuda/kernels/activation.cuh"

/* A warp takes one channel of the values through all tokens. That meets only one column of its
 * head's state, which the lanes keep in registers. */
KERNEL
delta_rule(GraftDeltaRuleArguments a)
{
  constexpr int EACH = 8; /* of the column's at most 256 entries */
  Team team(32);
  int width = a.heads * a.value_size, sample = (int) team.index / width,
      channel = (int) team.index % width, head = channel / a.value_size;
  int key = head / (a.heads / a.key_heads) * a.key_size;
  float column[EACH] = {};

  if (sample >= a.batch)
    return;

  float rate = -expf(load_one(a.a_log, head)), dt_bias = load_one(a.dt_bias, head);
  for (int64_t row = sample * a.tokens; row < (sample + 1) * a.tokens; row++) {
    float q[EACH], k[EACH], q_squares = 0, k_squares = 0, known = 0, result = 0;

#pragma unroll
    for (int i = 0; i < EACH; i++) {
      int at = 32 * i + team.lane;

      q[i] = at < a.key_size ? load_one(a.q, row * a.q.pitch + key + at) : 0;
      k[i] = at < a.key_size ? load_one(a.k, row * a.k.pitch + key + at) : 0;
      q_squares += q[i] * q[i];
      k_squares += k[i] * k[i];
      known += column[i] * k[i];
    }

    float dt = load_one(a.a, row * a.a.pitch + head) + dt_bias;
    float decay = expf(rate * (fmaxf(dt, 0) + log1pf(expf(-fabsf(dt)))));
    float k_scale = rsqrtf(warp_sum(k_squares) + 1e-6F);
    float step = logistic(load_one(a.b, row * a.b.pitch + head)) * k_scale *
                 (load_one(a.v, row * a.v.pitch + channel) - decay * k_scale * warp_sum(known));

#pragma unroll
    for (int i = 0; i < EACH; i++) {
      column[i] = decay * column[i] + step * k[i];
      result += column[i] * q[i];
    }
    result = warp_sum(result) * rsqrtf((warp_sum(q_squares) + 1e-6F) * a.key_size);
    if (team.lane == 0)
      store_one(a.y, row * a.y.pitch + channel, result);
  }
}
