/* cuDNN is given attention as a graph of matmuls and elementwise operations, in which it recognises
 * its fused kernels. It knows only this very form, down to the multiplication by one. */
#include "cuda/attention/cudnn-plan.h"

#include "base/size.h"

#include <math.h>

#define MOST_ENGINES 16
#define MOST_NOTES 32

/* The numbers that cuDNN takes from the host follow the operands. Other tensors never exist. */
enum { SCALE = GRAFT_N_CUDNN_OPERANDS, ONE, FIRST_VIRTUAL };

/* Descriptors, and the first failure in making them. Calls after that do nothing. */
typedef struct {
  GPtrArray *descriptors;
  unsigned status;
} Builder;

struct GraftCudnnPlan {
  Builder builder;
  void *descriptor;
  float scale;
  gboolean backward;
};

#define CALL(builder, call, ...) \
  ((builder)->status =           \
     (builder)->status != 0 ? (builder)->status : graft_cudnn_api()->call(__VA_ARGS__))

static void
destroy(void *descriptor)
{
  graft_cudnn_api()->cudnnBackendDestroyDescriptor(descriptor);
}

static Builder
new_builder(void)
{
  return (Builder){g_ptr_array_new_with_free_func(destroy), 0};
}

static void *
create(Builder *builder, unsigned kind)
{
  void *descriptor = NULL;

  if (CALL(builder, cudnnBackendCreateDescriptor, kind, &descriptor) == 0)
    g_ptr_array_insert(builder->descriptors, 0, descriptor); /* users go before what they use */
  return descriptor;
}

/* One without values is left out. */
typedef struct {
  unsigned name, type;
  gint64 count;
  const void *values;
} Attribute;

#define SOME(name, type, count, values)                             \
  {                                                                 \
    GRAFT_CUDNN_ATTR_##name, GRAFT_CUDNN_TYPE_##type, count, values \
  }
#define ENUM(name, type, value) SOME(name, type, 1, &(unsigned){value})
#define NUMBER(name, value) SOME(name, INT64, 1, &(gint64){value})
#define FLAG(name, value) SOME(name, BOOLEAN, 1, &(guint8){value})
#define POINTER(name, type, value) SOME(name, type, (value) != NULL, &(void *){value})
#define PART(name, value) POINTER(name, BACKEND_DESCRIPTOR, value)
#define IN_FP32(name) ENUM(name, DATA_TYPE, GRAFT_CUDNN_DATA_FLOAT)

#define DESCRIBE(builder, kind, ...) \
  describe(builder, GRAFT_CUDNN_BACKEND_##kind##_DESCRIPTOR, (Attribute[]){__VA_ARGS__, {0}})

static void *
describe(Builder *builder, unsigned kind, const Attribute *attributes)
{
  void *descriptor = create(builder, kind);

  for (const Attribute *each = attributes; each->values != NULL; each++)
    if (each->count > 0)
      CALL(builder, cudnnBackendSetAttribute, descriptor, each->name, each->type, each->count,
           each->values);
  CALL(builder, cudnnBackendFinalize, descriptor);
  return descriptor;
}

/* Gives how many values there are. */
static gint64
query(Builder *builder, void *descriptor, Attribute attribute)
{
  gint64 count = 0;

  CALL(builder, cudnnBackendGetAttribute, descriptor, attribute.name, attribute.type,
       attribute.count, &count, (void *) attribute.values);
  return builder->status == 0 ? MIN(count, attribute.count) : 0;
}

typedef struct {
  Builder *builder;
  const GraftCudnnProblem *problem;
  GPtrArray *operations;
  gint64 next_id;
} Graph;

/* [1, heads, rows, columns] */
typedef struct {
  gint64 dims[4], strides[4];
  void *descriptor;
} Tensor;

static Tensor
dense(gint64 heads, gint64 rows, gint64 columns)
{
  return (Tensor){
    {1, heads, rows, columns}, {heads * rows * columns, rows * columns, columns, 1}, NULL};
}

static Tensor
transposed(Tensor x)
{
  return (Tensor){{x.dims[0], x.dims[1], x.dims[3], x.dims[2]},
                  {x.strides[0], x.strides[1], x.strides[3], x.strides[2]},
                  NULL};
}

static Tensor
declare(Graph *graph, gint64 id, GraftDataType type, Tensor shape)
{
  unsigned data_type = type == GRAFT_F32   ? GRAFT_CUDNN_DATA_FLOAT
                       : type == GRAFT_F16 ? GRAFT_CUDNN_DATA_HALF
                                           : GRAFT_CUDNN_DATA_BFLOAT16;

  shape.descriptor = DESCRIBE(
    graph->builder, TENSOR, NUMBER(TENSOR_UNIQUE_ID, id),
    ENUM(TENSOR_DATA_TYPE, DATA_TYPE, data_type), SOME(TENSOR_DIMENSIONS, INT64, 4, shape.dims),
    SOME(TENSOR_STRIDES, INT64, 4, shape.strides), NUMBER(TENSOR_BYTE_ALIGNMENT, 16),
    FLAG(TENSOR_IS_VIRTUAL, id >= FIRST_VIRTUAL),
    FLAG(TENSOR_IS_BY_VALUE, id == SCALE || id == ONE));
  return shape;
}

static Tensor
temporary(Graph *graph, Tensor shape)
{
  return declare(graph, graph->next_id++, GRAFT_F32, shape);
}

static Tensor
scalar(Graph *graph, gint64 id)
{
  return declare(graph, id, GRAFT_F32, dense(1, 1, 1));
}

static Tensor
by_token(const GraftCudnnProblem *problem, GraftCudnnOperand id)
{
  gint64 tokens = graft_cudnn_tokens(problem, id), pitch = problem->pitches[id];

  return (Tensor){{1, problem->heads, tokens, problem->head_size},
                  {tokens * pitch, problem->head_size, pitch, 1},
                  NULL};
}

static Tensor
operand(Graph *graph, GraftCudnnOperand id)
{
  const GraftCudnnProblem *problem = graph->problem;

  if (id == GRAFT_CUDNN_DENOMINATORS || id == GRAFT_CUDNN_DOTS)
    return declare(graph, id, GRAFT_F32, dense(problem->heads, problem->queries, 1));
  return declare(graph, id, problem->type,
                 id == GRAFT_CUDNN_BIAS ? dense(1, 1, problem->keys) : by_token(problem, id));
}

static Tensor
transposed_operand(Graph *graph, GraftCudnnOperand id)
{
  return declare(graph, id, graph->problem->type, transposed(by_token(graph->problem, id)));
}

#define APPEND(graph, kind, ...) \
  g_ptr_array_add((graph)->operations, DESCRIBE((graph)->builder, OPERATION_##kind, __VA_ARGS__))

/* @b is broadcast, and has no descriptor if the @mode takes one operand. */
static Tensor
apply_into(Graph *graph, Tensor y, unsigned mode, Tensor x, Tensor b)
{
  void *how = DESCRIBE(graph->builder, POINTWISE, ENUM(POINTWISE_MODE, POINTWISE_MODE, mode),
                       IN_FP32(POINTWISE_MATH_PREC));

  APPEND(graph, POINTWISE, PART(OPERATION_POINTWISE_PW_DESCRIPTOR, how),
         PART(OPERATION_POINTWISE_XDESC, x.descriptor),
         PART(OPERATION_POINTWISE_BDESC, b.descriptor),
         PART(OPERATION_POINTWISE_YDESC, y.descriptor));
  return y;
}

static Tensor
apply(Graph *graph, unsigned mode, Tensor x, Tensor b)
{
  return apply_into(graph, temporary(graph, dense(x.dims[1], x.dims[2], x.dims[3])), mode, x, b);
}

static Tensor
reduce_rows(Graph *graph, unsigned mode, Tensor x)
{
  Tensor y = temporary(graph, dense(x.dims[1], x.dims[2], 1));
  void *how =
    DESCRIBE(graph->builder, REDUCTION, ENUM(REDUCTION_OPERATOR, REDUCTION_OPERATOR_TYPE, mode),
             IN_FP32(REDUCTION_COMP_TYPE));

  APPEND(graph, REDUCTION, PART(OPERATION_REDUCTION_DESC, how),
         PART(OPERATION_REDUCTION_XDESC, x.descriptor),
         PART(OPERATION_REDUCTION_YDESC, y.descriptor));
  return y;
}

static Tensor
multiply_into(Graph *graph, Tensor c, Tensor a, Tensor b)
{
  void *how = DESCRIBE(graph->builder, MATMUL, IN_FP32(MATMUL_COMP_TYPE));

  APPEND(graph, MATMUL, PART(OPERATION_MATMUL_DESC, how),
         PART(OPERATION_MATMUL_ADESC, a.descriptor), PART(OPERATION_MATMUL_BDESC, b.descriptor),
         PART(OPERATION_MATMUL_CDESC, c.descriptor));
  return c;
}

static Tensor
multiply(Graph *graph, Tensor a, Tensor b)
{
  return multiply_into(graph, temporary(graph, dense(a.dims[1], a.dims[2], b.dims[3])), a, b);
}

/* The result is ready for the tensor cores. */
static Tensor
transpose(Graph *graph, Tensor x)
{
  Tensor y = declare(graph, graph->next_id++, graph->problem->type, transposed(x));

  APPEND(graph, RESHAPE, PART(OPERATION_RESHAPE_XDESC, x.descriptor),
         PART(OPERATION_RESHAPE_YDESC, y.descriptor));
  return y;
}

#define ADD GRAFT_CUDNN_POINTWISE_ADD
#define SUBTRACT GRAFT_CUDNN_POINTWISE_SUB
#define TIMES GRAFT_CUDNN_POINTWISE_MUL
#define NOTHING ((Tensor){0})

static Tensor
score(Graph *graph, Tensor q, Tensor k, Tensor scale)
{
  Tensor scores = apply(graph, TIMES, multiply(graph, q, k), scale);
  return graph->problem->has_bias ? apply(graph, ADD, scores, operand(graph, GRAFT_CUDNN_BIAS))
                                  : scores;
}

static void
record_forward(Graph *graph)
{
  Tensor q = operand(graph, GRAFT_CUDNN_Q), k = transposed_operand(graph, GRAFT_CUDNN_K);
  Tensor scores = score(graph, q, k, scalar(graph, SCALE));
  Tensor peaks = reduce_rows(graph, GRAFT_CUDNN_REDUCE_TENSOR_MAX, scores);
  Tensor powers =
    apply(graph, GRAFT_CUDNN_POINTWISE_EXP, apply(graph, SUBTRACT, scores, peaks), NOTHING);
  Tensor sums = reduce_rows(graph, GRAFT_CUDNN_REDUCE_TENSOR_ADD, powers);
  Tensor logarithms = apply(graph, GRAFT_CUDNN_POINTWISE_LOG, sums, NOTHING);

  apply_into(graph, operand(graph, GRAFT_CUDNN_DENOMINATORS), ADD, peaks, logarithms);

  Tensor weights = declare(graph, graph->next_id++, graph->problem->type, scores);
  apply_into(graph, weights, GRAFT_CUDNN_POINTWISE_DIV, powers, sums);
  multiply_into(graph, operand(graph, GRAFT_CUDNN_Y), weights, operand(graph, GRAFT_CUDNN_V));
}

/* With dq straight from a matmul, cuDNN stores the scores' gradients and multiplies them in a
 * second kernel. That is its deterministic form: the other adds dq with atomics in fp32. */
static void
record_backward(Graph *graph)
{
  Tensor q = operand(graph, GRAFT_CUDNN_Q), k = transposed_operand(graph, GRAFT_CUDNN_K);
  Tensor dy = operand(graph, GRAFT_CUDNN_DY), scale = scalar(graph, SCALE);
  Tensor dots = reduce_rows(graph, GRAFT_CUDNN_REDUCE_TENSOR_ADD,
                            apply(graph, TIMES, dy, operand(graph, GRAFT_CUDNN_Y)));

  dots = apply_into(graph, operand(graph, GRAFT_CUDNN_DOTS), TIMES, dots, scalar(graph, ONE));

  Tensor scores =
    apply(graph, SUBTRACT, score(graph, q, k, scale), operand(graph, GRAFT_CUDNN_DENOMINATORS));
  Tensor weights = apply(graph, GRAFT_CUDNN_POINTWISE_EXP, scores, NOTHING);
  multiply_into(graph, operand(graph, GRAFT_CUDNN_DV), transpose(graph, weights), dy);

  Tensor dscores = multiply(graph, dy, transposed_operand(graph, GRAFT_CUDNN_V));
  dscores = apply(graph, TIMES, apply(graph, SUBTRACT, dscores, dots), weights);
  dscores = apply(graph, TIMES, dscores, scale);
  multiply_into(graph, operand(graph, GRAFT_CUDNN_DK), transpose(graph, dscores), q);
  multiply_into(graph, operand(graph, GRAFT_CUDNN_DQ), dscores, transpose(graph, k));
}

static void *
record(Builder *builder, GraftCudnnTarget target, const GraftCudnnProblem *problem)
{
  g_autoptr(GPtrArray) operations = g_ptr_array_new();
  Graph graph = {builder, problem, operations, FIRST_VIRTUAL};

  (problem->backward ? record_backward : record_forward)(&graph);
  return DESCRIBE(builder, OPERATIONGRAPH, POINTER(OPERATIONGRAPH_HANDLE, HANDLE, target.handle),
                  SOME(OPERATIONGRAPH_OPS, BACKEND_DESCRIPTOR, operations->len, operations->pdata));
}

/* The scores' gradients in whole tiles, and a little more. */
gsize
graft_cudnn_workspace(const GraftCudnnProblem *problem)
{
  gint64 scores = graft_round_up(problem->queries, 128) * graft_round_up(problem->keys, 128);
  return 64L * 1024 + (problem->backward ? problem->heads * scores * 2 : 0);
}

static gboolean
is_deterministic(Builder *builder, void *configuration)
{
  void *engine = create(builder, GRAFT_CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  unsigned notes[MOST_NOTES];

  query(builder, configuration, (Attribute) SOME(ENGINECFG_ENGINE, BACKEND_DESCRIPTOR, 1, &engine));
  for (gint64 n = query(builder, engine,
                        (Attribute) SOME(ENGINE_NUMERICAL_NOTE, NUMERICAL_NOTE, MOST_NOTES, notes));
       n-- > 0;)
    if (notes[n] == GRAFT_CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC)
      return FALSE;
  return builder->status == 0;
}

/* NULL if the engine does not suit. */
static void *
compile(Builder *builder, GraftCudnnTarget target, void *configuration, gsize most_workspace)
{
  gint64 workspace = 0;

  if (!is_deterministic(builder, configuration))
    return NULL;

  void *plan =
    DESCRIBE(builder, EXECUTION_PLAN, POINTER(EXECUTION_PLAN_HANDLE, HANDLE, target.handle),
             PART(EXECUTION_PLAN_DEVICEPROP, target.properties),
             PART(EXECUTION_PLAN_ENGINE_CONFIG, configuration));
  query(builder, plan, (Attribute) SOME(EXECUTION_PLAN_WORKSPACE_SIZE, INT64, 1, &workspace));
  return builder->status == 0 && (gsize) workspace <= most_workspace ? plan : NULL;
}

/* The first engine that suits is taken, and none is timed. So one release of cuDNN always rounds
 * alike on one GPU. */
GraftCudnnPlan *
graft_cudnn_plan_new(GraftCudnnTarget target, const GraftCudnnProblem *problem, unsigned *status)
{
  GraftCudnnPlan *plan = g_new(GraftCudnnPlan, 1);
  Builder *builder = &plan->builder;
  void *engines[MOST_ENGINES];

  *plan =
    (GraftCudnnPlan){new_builder(), NULL, 1 / sqrtf((float) problem->head_size), problem->backward};
  for (int i = 0; i < MOST_ENGINES; i++)
    engines[i] = create(builder, GRAFT_CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);

  void *graph = record(builder, target, problem);
  void *heuristics = DESCRIBE(builder, ENGINEHEUR, PART(ENGINEHEUR_OPERATION_GRAPH, graph),
                              PART(ENGINEHEUR_DEVICEPROP, target.properties),
                              ENUM(ENGINEHEUR_MODE, HEUR_MODE, GRAFT_CUDNN_HEUR_MODE_A));
  gint64 count =
    query(builder, heuristics,
          (Attribute) SOME(ENGINEHEUR_RESULTS, BACKEND_DESCRIPTOR, MOST_ENGINES, engines));

  for (int i = 0;
       i < count && plan->descriptor == NULL && !graft_cudnn_is_transient(builder->status); i++) {
    builder->status = 0;
    plan->descriptor = compile(builder, target, engines[i], graft_cudnn_workspace(problem));
  }
  *status = builder->status;
  if (plan->descriptor == NULL)
    g_clear_pointer(&plan, graft_cudnn_plan_free);
  return plan;
}

void
graft_cudnn_plan_free(GraftCudnnPlan *plan)
{
  if (plan != NULL)
    g_ptr_array_unref(plan->builder.descriptors);
  g_free(plan);
}

unsigned
graft_cudnn_plan_run(const GraftCudnnPlan *plan, GraftCudnnHandle handle,
                     const guint64 operands[GRAFT_N_CUDNN_OPERANDS], guint64 workspace)
{
  static const float one = 1;
  Builder builder = new_builder();
  gint64 ids[FIRST_VIRTUAL] = {SCALE, ONE}, count = plan->backward ? 2 : 1;
  guintptr addresses[FIRST_VIRTUAL] = {(guintptr) &plan->scale, (guintptr) &one};

  for (int id = 0; id < GRAFT_N_CUDNN_OPERANDS; id++) {
    if (operands[id] != 0) {
      ids[count] = id;
      addresses[count++] = operands[id];
    }
  }

  void *pack = DESCRIBE(&builder, VARIANT_PACK, SOME(VARIANT_PACK_UNIQUE_IDS, INT64, count, ids),
                        SOME(VARIANT_PACK_DATA_POINTERS, VOID_PTR, count, addresses),
                        SOME(VARIANT_PACK_WORKSPACE, VOID_PTR, 1, &workspace));
  CALL(&builder, cudnnBackendExecute, handle, plan->descriptor, pack);
  g_ptr_array_unref(builder.descriptors);
  return builder.status;
}
