/* The loss, and the gradients' norm. */
#include "cpu/kernels/kernels.h"

/* Σ (a − b)², where @b may be NULL. Short runs are summed in fp32, and their sums in double. */
static double
squared_distance(const float *a, const float *b, gint64 count)
{
  double sum = 0;

  for (gint64 first = 0; first < count; first += 1024) {
    Vec squares = splat(0);

    FOR_LANES (i, n, MIN(1024, count - first)) {
      Vec difference = load_n(a + first + i, n) - load_or_zero(b, first + i, n);
      squares += difference * difference;
    }
    sum += total(squares);
  }
  return sum;
}

static void
run_loss(const Call *call)
{
  const float *prediction = call->in[LOSS_PREDICTION], *target = call->in[LOSS_TARGET],
              *weights = call->in[LOSS_WEIGHTS];
  gint64 batch = graft_batch(call->node->in[LOSS_PREDICTION]),
         size = graft_elements(call->node->in[LOSS_PREDICTION]) / batch;

  for (gint64 sample = 0; sample < batch; sample++) {
    double squares = squared_distance(prediction + sample * size, target + sample * size, size);
    call->result[sample] = (float) (weights[sample] * squares / (double) size);
  }
}

static void
run_loss_grad(const Call *call)
{
  const float *dy = call->in[LOSS_GRAD_DY], *prediction = call->in[LOSS_GRAD_PREDICTION],
              *target = call->in[LOSS_GRAD_TARGET], *weights = call->in[LOSS_GRAD_WEIGHTS];
  gint64 batch = graft_batch(call->node->result), size = graft_elements(call->node->result) / batch;

  for (gint64 sample = 0; sample < batch; sample++) {
    float factor = 2 * dy[sample] * weights[sample] / (float) size;
    gint64 at = sample * size;

    FOR_LANES (i, n, size)
      store_n(call->result + at + i, n,
              factor * (load_n(prediction + at + i, n) - load_n(target + at + i, n)));
  }
}

static void
run_norm(const Call *call)
{
  *call->result =
    (float) sqrt(squared_distance(call->in[NORM_X], NULL, graft_elements(call->node->in[NORM_X])));
}

const GraftCpuKernel ISA(loss) = {run_loss, NULL};
const GraftCpuKernel ISA(loss_grad) = {run_loss_grad, NULL};
const GraftCpuKernel ISA(norm) = {run_norm, NULL};
