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
} Args;

static void
activate_rows(const void *data, gint64 begin, gint64 end, int thread)
{
  const Args args = *(const Args *) data;

  for (gint64 row = begin; row < end; row++) {
    const float *x = row_at(args.x, row), *factors = row_at(args.factor, row),
                *dy = row_at(args.dy, row);
    float *y = result_at(args.y, row), *dfactor = result_at(args.dfactor, row);

    FOR_LANES (c, n, args.channels) {
      Vec factor =
        factors != NULL ? load_n(factors + c, n) + load_or_zero(args.factor_bias, c, n) : splat(1);
      Activated gate = activate(load_n(x + c, n) + load_or_zero(args.bias, c, n), args.activation);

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
run_rows(const Call *call, const Args *args)
{
  const GraftTensor *y = call->node->result;
  graft_thread_pool_run(call->pool, graft_rows(y), rows_per_run(y), activate_rows, args);
}

static void
run_activate(const Call *call)
{
  run_rows(call,
           &(Args){rows_of(call, ACTIVATE_X), rows_of(call, ACTIVATE_FACTOR),
                   .y = results_of(call, RESULT),
                   .bias = pack_vector(call->scratch, call, ACTIVATE_BIAS),
                   .channels = graft_channels(call->node->result), call->node->params.activation});
}

static void
run_activate_grad(const Call *call)
{
  run_rows(call, &(Args){rows_of(call, ACTIVATE_GRAD_X), rows_of(call, ACTIVATE_GRAD_FACTOR),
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
  Args args = {rows_of(call, x), rows_of(call, x), .y = results_of(call, RESULT), .channels = half,
               .activation = call->node->params.gate.activation};

  args.x.first += gate;
  args.factor.first += half - gate;
  if (bias != NULL) {
    args.bias = bias + gate;
    args.factor_bias = bias + half - gate;
  }
  if (backward) {
    args.dy = rows_of(call, GATE_GRAD_DY);
    args.dfactor = args.y;
    args.y.first += gate;
    args.dfactor.first += half - gate;
  }
  run_rows(call, &args);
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
