/* Makes the tensors of an operation's check, and gives them random values. */
#pragma once

#include "base/random.h"
#include "graph/ops.h"
#include "plan/op-check-values.h"

#define QUICK_PERIOD 100003 /* a prime, so that no two rows are alike */

typedef struct {
  GraftOpCheck *check;
  GraftGraph *graph;
  GraftDataType storage;
  guint64 seed;
} Builder;

static inline void *
give_values(Builder *builder, const GraftTensor *tensor, gsize size)
{
  GPtrArray *values = builder->check->values;

  g_ptr_array_set_size(values, (int) MAX(values->len, tensor->id + 1));
  return values->pdata[tensor->id] = g_malloc0(size);
}

static inline float *
give_normals(Builder *builder, const GraftTensor *tensor, float mean, float deviation)
{
  gint64 count = graft_elements(tensor);
  gint64 period = builder->seed == GRAFT_QUICK_SEED ? MIN(count, QUICK_PERIOD) : count;
  float *values = give_values(builder, tensor, count * sizeof(float));

  graft_random_normals(graft_random(builder->seed, GRAFT_RANDOM_OP_CHECK, 0, tensor->id), values,
                       period);
  for (gint64 i = 0; i < count; i++)
    values[i] = i < period ? mean + deviation * values[i] : values[i - period];
  return values;
}

static inline GraftTensor *
add_parameter(Builder *builder, GraftTensor *tensor)
{
  give_normals(builder, tensor, 0.3F, 1);
  builder->check->n_parameters += graft_round_up(graft_elements(tensor), GRAFT_ALIGNMENT);
  return tensor;
}

static inline GraftTensor *
trained(Builder *builder, GraftShape shape)
{
  return add_parameter(builder,
                       graft_graph_trained(builder->graph, builder->check->n_parameters, shape));
}

static inline GraftTensor *
master(Builder *builder, GraftShape shape)
{
  return add_parameter(builder,
                       graft_graph_master(builder->graph, builder->check->n_parameters, shape));
}

/* Every other one lies at an odd address, and has nothing after it to be read by mistake. */
static inline GraftTensor *
frozen(Builder *builder, GraftShape shape)
{
  GraftTensor *tensor = graft_graph_frozen(builder->graph, builder->storage, shape, NULL);
  gsize skew = (builder->seed + tensor->id) % 2;
  g_autofree float *values = give_normals(builder, tensor, 0, 0.5F);
  char *stored = (char *) give_values(builder, tensor, skew + graft_bytes(tensor)) + skew;

  graft_type_narrow(tensor->type, values, stored, graft_elements(tensor));
  tensor->stored = tensor->identity = stored;
  return tensor;
}

static inline GraftTensor *
numbers(Builder *builder, const char *port, GraftShape shape, float mean, float deviation)
{
  GraftTensor *tensor = graft_graph_input(builder->graph, port, GRAFT_F32, shape);

  give_normals(builder, tensor, mean, deviation);
  return tensor;
}

static inline GraftTensor *
integers(Builder *builder, const char *port, GraftShape shape, guint limit)
{
  GraftTensor *tensor = graft_graph_input(builder->graph, port, GRAFT_I32, shape);
  gint32 *values = give_values(builder, tensor, graft_bytes(tensor));

  for (gint64 i = 0; i < graft_elements(tensor); i++)
    values[i] = graft_random_below(
      graft_random(builder->seed, GRAFT_RANDOM_OP_CHECK, 0, tensor->id), i, limit);
  return tensor;
}

#define TRAINED(...) trained(builder, GRAFT_SHAPE(__VA_ARGS__))
#define FROZEN(...) frozen(builder, GRAFT_SHAPE(__VA_ARGS__))

/* A kind of check. @record gives its result from the sizes @n of one case. */
typedef struct {
  const char *kind;
  GraftTensor *(*record)(Builder *builder, const int *n);
} GraftOpRecorder;

/* Both end with {0}. */
extern const GraftOpRecorder graft_matmul_recorders[], graft_layer_recorders[];
