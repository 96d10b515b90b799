#include "plan/timing.h"

#include "graph/int8.h"

#define LAUNCH_SECONDS 3e-6

double
graft_node_bytes(const GraftNode *node)
{
  double bytes = 0;

  if (node->op == GRAFT_OP_SLICE || node->op == GRAFT_OP_EMBED) /* they read only what they take */
    return 2 * (double) graft_bytes(node->result);
  if (node->op == GRAFT_OP_SLICE_GRAD) /* it adds to a part of its addend, in place, or of zeros */
    return 3 * (double) graft_bytes(node->in[SLICE_GRAD_DY]) +
           (node->in[SLICE_GRAD_ADDEND] == NULL ? (double) graft_bytes(node->result) : 0);
  for (int i = 0; i < GRAFT_MAX_INPUTS; i++)
    bytes += node->in[i] != NULL ? (double) graft_working_bytes(node->in[i]) : 0;
  for (int i = 0; i < GRAFT_MAX_OUTPUTS; i++)
    bytes += node->out[i] != NULL ? (double) graft_bytes(node->out[i]) : 0;
  return bytes;
}

static GraftRate
rate_of(const GraftNode *node)
{
  gboolean int8_attention = node->result->graph->int8_attention;

  switch (node->op) {
  case GRAFT_OP_ATTENTION:
    return int8_attention ? GRAFT_RATE_INT8_ATTENTION : GRAFT_RATE_ATTENTION;
  case GRAFT_OP_ATTENTION_GRAD:
    return int8_attention ? GRAFT_RATE_INT8_ATTENTION_GRAD : GRAFT_RATE_ATTENTION_GRAD;
  case GRAFT_OP_CONV:
  case GRAFT_OP_CONV_INPUT_GRAD:
    return GRAFT_RATE_CONV;
  default:
    return graft_is_int8(node) ? GRAFT_RATE_INT8_MATMUL : GRAFT_RATE_MATMUL;
  }
}

static double
time_arithmetic(const GraftNode *node, const GraftSpeeds *speeds)
{
  double rate = speeds->rates[rate_of(node)];
  return graft_node_flops(node) / (rate > 0 ? rate : speeds->flops);
}

/* Each operand is read and its codes written, before the matmul itself. */
static double
time_int8(const GraftNode *node, GraftSpeeds speeds)
{
  double bytes = (double) (graft_bytes(node->in[MATMUL_A]) + graft_elements(node->in[MATMUL_A]) +
                           graft_bytes(node->in[MATMUL_B]) + graft_elements(node->in[MATMUL_B]));

  return 3 * LAUNCH_SECONDS + bytes / speeds.memory +
         MAX(time_arithmetic(node, &speeds), (double) graft_bytes(node->result) / speeds.memory);
}

/* An operation takes as long as its arithmetic or its passes over memory, whichever is slower. */
static double
time_operation(const GraftNode *node, GraftSpeeds speeds)
{
  if (graft_is_int8(node))
    return time_int8(node, speeds);
  return LAUNCH_SECONDS +
         MAX(time_arithmetic(node, &speeds), graft_node_bytes(node) / speeds.memory);
}

/* How long an operation leaves the memory unused, because its arithmetic is slower. */
static double
time_unused(const GraftNode *node, GraftSpeeds speeds)
{
  return graft_is_int8(node)
           ? 0
           : MAX(0, time_arithmetic(node, &speeds) - graft_node_bytes(node) / speeds.memory);
}

/* Streams share the memory. So unpacking on another hides only in the time that the operations
 * beside it leave @unused, and the rest of it holds up the compute stream. */
static double
time_unpacking(const GraftBuffer *buffer, GraftSpeeds speeds, double unused)
{
  double bytes = (double) (graft_bytes(buffer->tensor) + buffer->size);

  return LAUNCH_SECONDS + MAX(0, bytes / speeds.memory - unused);
}

GraftTiming
graft_plan_time(const GraftPlan *plan, GraftSpeeds speeds)
{
  g_autofree double *events = g_new(double, plan->n_events + 1);
  double streams[GRAFT_N_STREAMS] = {0};
  double unused = 0; /* since the last unpacking */
  GraftTiming timing = {0};

  for (guint time = 0; time < plan->instructions->len; time++) {
    const GraftInstruction *instruction = graft_plan_instruction(plan, time);
    int moved = instruction->target != GRAFT_NO_BUFFER ? instruction->target : instruction->source;
    const GraftBuffer *buffer = moved != GRAFT_NO_BUFFER ? graft_plan_buffer(plan, moved) : NULL;
    double *now = &streams[instruction->stream];

    if (instruction->action == GRAFT_COMPUTE) {
      *now += time_operation(instruction->node, speeds);
      unused += time_unused(instruction->node, speeds);
    } else if (instruction->action == GRAFT_RECORD_EVENT) {
      events[instruction->index] = *now;
    } else if (instruction->action == GRAFT_WAIT_EVENT) {
      timing.waiting +=
        instruction->stream == GRAFT_STREAM_COMPUTE ? MAX(0, events[instruction->index] - *now) : 0;
      *now = MAX(*now, events[instruction->index]);
    } else if (buffer != NULL && instruction->action == GRAFT_UNPACK) {
      streams[GRAFT_STREAM_COMPUTE] +=
        time_unpacking(buffer, speeds, instruction->stream == GRAFT_STREAM_COMPUTE ? 0 : unused);
      unused = 0;
    } else if (buffer != NULL) {
      *now += (double) buffer->size / speeds.link;
      timing.uploaded += instruction->target != GRAFT_NO_BUFFER ? buffer->size : 0;
      timing.fetched += instruction->action == GRAFT_FETCH ? buffer->size : 0;
    }
  }
  timing.seconds = streams[GRAFT_STREAM_COMPUTE];
  return timing;
}
