/* Activations and their gradients. Whether a factor is a tensor of its own or the other half of the
 * channels is only a matter of where its rows start. */
#include "cpu/kernels/activation.h"
#include "cpu/kernels/kernels.h"

/* Any of the pointers may be NULL, but those to x and to its result. */
typedef struct {
  Rows x, factor, dy;
  Results y, dfactor; /* with dy, y is dx */
  const float *bias, *factor_bias;
  gint64 channels;
  GraftActivation activation;
} Job;

static void
activate_rows(const void *data, gint64 begin, gint64 end, int thread)
{
  const Job job = *(const Job *) data;

  for (gint64 row = begin; row < end; row++) {
    const float *x = row_at(job.x, row), *factors = row_at(job.factor, row),
                *dy = row_at(job.dy, row);
    float *y = result_at(job.y, row), *dfactor = result_at(job.dfactor, row);

    FOR_LANES (c, n, job.channels) {
      Vec factor =
        factors != NULL ? load_n(factors + c, n) + load_or_zero(job.factor_bias, c, n) : splat(1);
      Activated gate = activate(load_n(x + c, n) + load_or_zero(job.bias, c, n), job.activation);

      if (dy == NULL) {
        store_n(y + c, n, factor * gate.value);
        continue;
      }

      Vec outer = load_n(dy + c, n);
      store_n(y + c, n, outer * factor * gate.slope);
      if (dfactor != NULL)
        store_n(dfactor + c, n, outer * gate.value);
    }
  }
}

static void
run_job(const Call *call, const Job *job)
{
  const GraftTensor *y = call->node->result;
  graft_thread_pool_run(call->pool, graft_rows(y), rows_per_run(y), activate_rows, job);
}

static void
run_activate(const Call *call)
{
  run_job(call,
          &(Job){rows_of(call, ACTIVATE_X), rows_of(call, ACTIVATE_FACTOR),
                 .y = results_of(call, RESULT),
                 .bias = pack_vector(call->scratch, call, ACTIVATE_BIAS),
                 .channels = graft_channels(call->node->result), call->node->params.activation});
}

static void
run_activate_grad(const Call *call)
{
  run_job(call, &(Job){rows_of(call, ACTIVATE_GRAD_X), rows_of(call, ACTIVATE_GRAD_FACTOR),
                       rows_of(call, ACTIVATE_GRAD_DY), results_of(call, ACTIVATE_GRAD_DX),
                       results_of(call, ACTIVATE_GRAD_DFACTOR),
                       pack_vector(call->scratch, call, ACTIVATE_GRAD_BIAS), NULL,
                       graft_channels(call->node->result), call->node->params.activation});
}

static void
run_gate(const Call *call)
{
  gboolean backward = call->node->op == GRAFT_OP_GATE_GRAD;
  int x = backward ? (int) GATE_GRAD_X : (int) GATE_X;
  gint64 half = graft_channels(call->node->in[x]) / 2, gate = call->node->params.gate.half * half;
  const float *bias =
    pack_vector(call->scratch, call, backward ? (int) GATE_GRAD_BIAS : (int) GATE_BIAS);
  Job job = {rows_of(call, x), rows_of(call, x), .y = results_of(call, RESULT), .channels = half,
             .activation = call->node->params.gate.activation};

  job.x.first += gate;
  job.factor.first += half - gate;
  if (bias != NULL) {
    job.bias = bias + gate;
    job.factor_bias = bias + half - gate;
  }
  if (backward) {
    job.dy = rows_of(call, GATE_GRAD_DY);
    job.dfactor = job.y;
    job.y.first += gate;
    job.dfactor.first += half - gate;
  }
  run_job(call, &job);
}

/* For the bias, which is at most twice as wide as the result. */
static gint64
bias_scratch(const GraftNode *node, int threads)
{
  return 2 * graft_channels(node->result);
}

const GraftCpuKernel ISA(activate) = {run_activate, bias_scratch};
const GraftCpuKernel ISA(gate) = {run_gate, bias_scratch};
const GraftCpuKernel ISA(activate_grad) = {run_activate_grad, bias_scratch};
const GraftCpuKernel ISA(gate_grad) = {run_gate, bias_scratch};
