#include "plan/op-check-timing.h"

#include "plan/timing.h"

#define MOST_REPEATS 20
#define ROUND_SECONDS 0.05
#define MOST_ROUNDS 5
#define CALL_SECONDS 0.5 /* after which no further round is begun */

/* Of other kinds, every operation with a matmul counts. */
static const struct Timed {
  const char *kind;
  GraftOp ops[2]; /* forward and backward; the first of each counts */
} timed[] = {
  {"linear", {GRAFT_OP_MATMUL, GRAFT_OP_MATMUL}},
  {"int8", {GRAFT_OP_MATMUL, GRAFT_OP_MATMUL}},
  {"conv", {GRAFT_OP_CONV, GRAFT_OP_CONV_INPUT_GRAD}},
  {"attention", {GRAFT_OP_ATTENTION, GRAFT_OP_ATTENTION_GRAD}},
  {"int8-attention", {GRAFT_OP_ATTENTION, GRAFT_OP_ATTENTION_GRAD}},
  {"group-norm", {GRAFT_OP_GROUP_NORM, GRAFT_OP_GROUP_NORM_GRAD}},
  {"layer-norm", {GRAFT_OP_LAYER_NORM, GRAFT_OP_LAYER_NORM_GRAD}},
  {0},
};

/* The check runs as usual, but for a compute() that stops to time what it is given. */
static struct {
  GraftBackend untimed; /* the back end's own functions */
  const struct Timed *timed;
  GraftCost *timings;
} timer;

static double
seconds_since(gint64 start)
{
  return (double) MAX(g_get_monotonic_time() - start, 1) / G_USEC_PER_SEC;
}

/* A failure stays with the back end, and the check reports it. */
static double
time_round(GraftBackend *backend, const GraftCall *call, int repeats, GraftCapture *capture)
{
  backend->wait(backend, NULL);

  gint64 start = g_get_monotonic_time();
  if (capture != NULL)
    backend->replay(backend, capture);
  for (int i = 0; capture == NULL && i < repeats; i++)
    timer.untimed.compute(backend, call);
  backend->wait(backend, NULL);
  return seconds_since(start) / repeats;
}

/* The best round counts. A capture keeps the cost of launching out of the time. */
static double
time_call(GraftBackend *backend, const GraftCall *call)
{
  gint64 start = g_get_monotonic_time();
  double first = time_round(backend, call, 1, NULL), best = first;
  int repeats =
    backend->gpu != NULL ? MOST_REPEATS : (int) CLAMP(ROUND_SECONDS / first, 1, MOST_REPEATS);
  GraftCapture *capture = NULL;

  if (timer.untimed.begin_capture != NULL && timer.untimed.begin_capture(backend)) {
    for (int i = 0; i < repeats; i++)
      timer.untimed.compute(backend, call);
    capture = backend->end_capture(backend);
  }
  for (int round = 0; round < MOST_ROUNDS && (round == 0 || seconds_since(start) < CALL_SECONDS);
       round++) {
    double seconds = time_round(backend, call, repeats, capture);
    best = MIN(best, seconds);
  }
  if (capture != NULL)
    backend->free_capture(backend, capture);
  return best;
}

static void
compute_and_time(GraftBackend *backend, const GraftCall *call)
{
  int pass = call->node->backward ? 1 : 0;
  GraftCost *timing = &timer.timings[pass];

  if (timer.timed->kind != NULL ? call->node->op != timer.timed->ops[pass] || timing->calls > 0
                                : graft_node_flops(call->node) == 0) {
    timer.untimed.compute(backend, call);
    return;
  }
  timing->seconds += time_call(backend, call);
  timing->calls++;
  timing->flops += graft_node_flops(call->node);
  timing->bytes += graft_node_bytes(call->node);
}

gboolean
graft_op_check_time(const GraftOpCheckCase *test, GraftDataType precision, GraftBackend *backend,
                    GraftCost timings[2], GError **error)
{
  timer.untimed = *backend;
  timer.timed = timed;
  while (timer.timed->kind != NULL && !g_str_equal(timer.timed->kind, test->kind))
    timer.timed++;
  timer.timings = timings;
  timings[0] = timings[1] = (GraftCost){0};
  backend->compute = compute_and_time;
  backend->begin_capture = NULL;

  g_autoptr(GraftOpCheck) check =
    graft_op_check_run(test, precision, precision, GRAFT_QUICK_SEED, backend, error);
  backend->compute = timer.untimed.compute;
  backend->begin_capture = timer.untimed.begin_capture;
  return check != NULL &&
         ((timings[0].calls > 0 && timings[1].calls > 0) ||
          graft_fail(error, "%s did not run the operation to be timed", test->name));
}
