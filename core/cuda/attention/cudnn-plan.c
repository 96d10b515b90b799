/* cuDNN is given attention as a graph of matmuls and elementwise operations, in which it recognises
 * its fused kernels. It knows only this very form, down to the multiplication by one. */
#include "cuda/attention/cudnn-plan.h"

#include "base/size.h"

#include <math.h>

#define MOST_ENGINES 16
#define MOST_NOTES 32

/* The numbers that cuDNN takes from the host follow the operands. Other tensors never exist. */
enum { SCALE = GRAFT_N_CUDNN_OPERANDS, ONE, MINUS_INFINITY, FIRST_VIRTUAL };

/* Descriptors, and the first failure in making them. Calls after that do nothing. */
typedef struct {
  GPtrArray *descriptors;
  unsigned status;
} Builder;

struct GraftCudnnPlan {
  Builder builder;
  void *descriptor;
  GraftCudnnProblem problem;
  float scale;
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

/* [1, heads, rows, columns] */
typedef struct {
  gint64 dims[4], strides[4];
  void *descriptor;
} Tensor;

#define NOTHING ((Tensor){0})

typedef struct {
  Builder *builder;
  const GraftCudnnProblem *problem;
  GPtrArray *operations;
  gint64 next_id;
  Tensor queries, keys; /* their counts, or nothing without a padding mask */
} Graph;

#define FP32 GRAFT_CUDNN_DATA_FLOAT
#define BF16 GRAFT_CUDNN_DATA_BFLOAT16
#define INT32 GRAFT_CUDNN_DATA_INT32
#define BOOL GRAFT_CUDNN_DATA_BOOLEAN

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
declare(Graph *graph, gint64 id, unsigned type, Tensor shape)
{
  shape.descriptor = DESCRIBE(
    graph->builder, TENSOR, NUMBER(TENSOR_UNIQUE_ID, id), ENUM(TENSOR_DATA_TYPE, DATA_TYPE, type),
    SOME(TENSOR_DIMENSIONS, INT64, 4, shape.dims), SOME(TENSOR_STRIDES, INT64, 4, shape.strides),
    NUMBER(TENSOR_BYTE_ALIGNMENT, 16), FLAG(TENSOR_IS_VIRTUAL, id >= FIRST_VIRTUAL),
    FLAG(TENSOR_IS_BY_VALUE, id >= SCALE && id < FIRST_VIRTUAL));
  return shape;
}

static Tensor
temporary(Graph *graph, unsigned type, Tensor shape)
{
  return declare(graph, graph->next_id++, type, dense(shape.dims[1], shape.dims[2], shape.dims[3]));
}

static Tensor
scalar(Graph *graph, gint64 id)
{
  return declare(graph, id, FP32, dense(1, 1, 1));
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
    return declare(graph, id, FP32, dense(problem->heads, problem->queries, 1));
  if (id == GRAFT_CUDNN_QUERY_COUNT || id == GRAFT_CUDNN_KEY_COUNT)
    return problem->has_padding_mask ? declare(graph, id, INT32, dense(1, 1, 1)) : NOTHING;
  return declare(graph, id, BF16, by_token(problem, id));
}

static Tensor
transposed_operand(Graph *graph, GraftCudnnOperand id)
{
  return declare(graph, id, BF16, transposed(by_token(graph->problem, id)));
}

#define APPEND(graph, kind, ...) \
  g_ptr_array_add((graph)->operations, DESCRIBE((graph)->builder, OPERATION_##kind, __VA_ARGS__))

/* y = mode(x, [b], [condition]), where b is broadcast. */
typedef struct {
  unsigned mode, precision;
  Tensor x, b, condition;
  gint64 axis; /* whose index is generated */
} Pointwise;

static Tensor
append_pointwise(Graph *graph, Tensor y, Pointwise p)
{
  void *how = DESCRIBE(graph->builder, POINTWISE, ENUM(POINTWISE_MODE, POINTWISE_MODE, p.mode),
                       ENUM(POINTWISE_MATH_PREC, DATA_TYPE, p.precision),
                       SOME(POINTWISE_AXIS, INT64, p.axis > 0, &p.axis));

  APPEND(graph, POINTWISE, PART(OPERATION_POINTWISE_PW_DESCRIPTOR, how),
         PART(OPERATION_POINTWISE_XDESC, p.x.descriptor),
         PART(OPERATION_POINTWISE_BDESC, p.b.descriptor),
         PART(OPERATION_POINTWISE_TDESC, p.condition.descriptor),
         PART(OPERATION_POINTWISE_YDESC, y.descriptor));
  return y;
}

static Tensor
apply_into(Graph *graph, Tensor y, unsigned mode, Tensor x, Tensor b)
{
  return append_pointwise(graph, y, (Pointwise){mode, FP32, .x = x, .b = b});
}

static Tensor
apply(Graph *graph, unsigned mode, Tensor x, Tensor b)
{
  return apply_into(graph, temporary(graph, FP32, x), mode, x, b);
}

static Tensor
reduce_rows(Graph *graph, unsigned mode, Tensor x)
{
  Tensor y = temporary(graph, FP32, dense(x.dims[1], x.dims[2], 1));
  void *how =
    DESCRIBE(graph->builder, REDUCTION, ENUM(REDUCTION_OPERATOR, REDUCTION_OPERATOR_TYPE, mode),
             IN_FP32(REDUCTION_COMP_TYPE));

  APPEND(graph, REDUCTION, PART(OPERATION_REDUCTION_DESC, how),
         PART(OPERATION_REDUCTION_XDESC, x.descriptor),
         PART(OPERATION_REDUCTION_YDESC, y.descriptor));
  return y;
}

/* The counts that a padding mask puts in place of a matmul's sizes. */
typedef struct {
  Tensor m, n, k;
} Counts;

#define FOR_SCORES(graph) ((Counts){.m = (graph)->queries, .n = (graph)->keys})
#define OVER_KEYS(graph) ((Counts){.m = (graph)->queries, .k = (graph)->keys})
#define OVER_QUERIES(graph) ((Counts){.m = (graph)->keys, .k = (graph)->queries})

static Tensor
multiply_into(Graph *graph, Tensor c, Tensor a, Tensor b, Counts counts)
{
  void *how = DESCRIBE(graph->builder, MATMUL, IN_FP32(MATMUL_COMP_TYPE));

  APPEND(graph, MATMUL, PART(OPERATION_MATMUL_DESC, how),
         PART(OPERATION_MATMUL_ADESC, a.descriptor), PART(OPERATION_MATMUL_BDESC, b.descriptor),
         PART(OPERATION_MATMUL_CDESC, c.descriptor),
         PART(OPERATION_MATMUL_GEMM_M_OVERRIDE_DESC, counts.m.descriptor),
         PART(OPERATION_MATMUL_GEMM_N_OVERRIDE_DESC, counts.n.descriptor),
         PART(OPERATION_MATMUL_GEMM_K_OVERRIDE_DESC, counts.k.descriptor));
  return c;
}

/* [queries, keys] */
static Tensor
multiply(Graph *graph, Tensor a, Tensor b)
{
  return multiply_into(graph, temporary(graph, FP32, dense(a.dims[1], a.dims[2], b.dims[3])), a, b,
                       FOR_SCORES(graph));
}

/* The result is ready for the tensor cores. */
static Tensor
transpose(Graph *graph, Tensor x)
{
  Tensor y = declare(graph, graph->next_id++, BF16, transposed(x));

  APPEND(graph, RESHAPE, PART(OPERATION_RESHAPE_XDESC, x.descriptor),
         PART(OPERATION_RESHAPE_YDESC, y.descriptor));
  return y;
}

#define ADD GRAFT_CUDNN_POINTWISE_ADD
#define SUBTRACT GRAFT_CUDNN_POINTWISE_SUB
#define TIMES GRAFT_CUDNN_POINTWISE_MUL

/* Whether the index of each of the @scores along an @axis is below @count. */
static Tensor
is_below(Graph *graph, Tensor scores, gint64 axis, Tensor count)
{
  Tensor index =
    append_pointwise(graph, temporary(graph, INT32, scores),
                     (Pointwise){GRAFT_CUDNN_POINTWISE_GEN_INDEX, INT32, scores, .axis = axis});

  return append_pointwise(graph, temporary(graph, BOOL, scores),
                          (Pointwise){GRAFT_CUDNN_POINTWISE_CMP_LT, BOOL, .x = index, .b = count});
}

static Tensor
mask_padding(Graph *graph, Tensor scores)
{
  Tensor by_query = is_below(graph, scores, 2, graph->queries);
  Tensor by_key = is_below(graph, scores, 3, graph->keys);
  Tensor seen = append_pointwise(
    graph, temporary(graph, BOOL, scores),
    (Pointwise){GRAFT_CUDNN_POINTWISE_LOGICAL_AND, BOOL, .x = by_query, .b = by_key});

  return append_pointwise(graph, temporary(graph, FP32, scores),
                          (Pointwise){GRAFT_CUDNN_POINTWISE_BINARY_SELECT, FP32, scores,
                                      scalar(graph, MINUS_INFINITY), .condition = seen});
}

static Tensor
score(Graph *graph, Tensor q, Tensor k, Tensor scale)
{
  Tensor scores = apply(graph, TIMES, multiply(graph, q, k), scale);
  return graph->problem->has_padding_mask ? mask_padding(graph, scores) : scores;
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

  Tensor weights = temporary(graph, BF16, scores);
  apply_into(graph, weights, GRAFT_CUDNN_POINTWISE_DIV, powers, sums);
  multiply_into(graph, operand(graph, GRAFT_CUDNN_Y), weights, operand(graph, GRAFT_CUDNN_V),
                OVER_KEYS(graph));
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
  multiply_into(graph, operand(graph, GRAFT_CUDNN_DV), transpose(graph, weights), dy,
                OVER_QUERIES(graph));

  Tensor dscores = multiply(graph, dy, transposed_operand(graph, GRAFT_CUDNN_V));
  dscores = apply(graph, TIMES, apply(graph, SUBTRACT, dscores, dots), weights);
  dscores = apply(graph, TIMES, dscores, scale);
  multiply_into(graph, operand(graph, GRAFT_CUDNN_DK), transpose(graph, dscores), q,
                OVER_QUERIES(graph));
  multiply_into(graph, operand(graph, GRAFT_CUDNN_DQ), dscores, transpose(graph, k),
                OVER_KEYS(graph));
}

static void *
record(Builder *builder, GraftCudnnTarget target, const GraftCudnnProblem *problem)
{
  g_autoptr(GPtrArray) operations = g_ptr_array_new();
  Graph graph = {builder, problem, operations, .next_id = FIRST_VIRTUAL};

  graph.queries = operand(&graph, GRAFT_CUDNN_QUERY_COUNT);
  graph.keys = operand(&graph, GRAFT_CUDNN_KEY_COUNT);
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

  *plan = (GraftCudnnPlan){new_builder(), NULL, *problem, 1 / sqrtf((float) problem->head_size)};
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
  static const float one = 1, minus_infinity = -INFINITY;
  Builder builder = new_builder();
  guintptr all[FIRST_VIRTUAL] = {
    [SCALE] = (guintptr) &plan->scale,
    [ONE] = plan->problem.backward ? (guintptr) &one : 0,
    [MINUS_INFINITY] = plan->problem.has_padding_mask ? (guintptr) &minus_infinity : 0,
  };
  guintptr addresses[FIRST_VIRTUAL];
  gint64 ids[FIRST_VIRTUAL], count = 0;

  memcpy(all, operands, GRAFT_N_CUDNN_OPERANDS * sizeof *operands);
  for (int id = 0; id < FIRST_VIRTUAL; id++) {
    if (all[id] != 0) {
      ids[count] = id;
      addresses[count++] = all[id];
    }
  }

  void *pack = DESCRIBE(&builder, VARIANT_PACK, SOME(VARIANT_PACK_UNIQUE_IDS, INT64, count, ids),
                        SOME(VARIANT_PACK_DATA_POINTERS, VOID_PTR, count, addresses),
                        SOME(VARIANT_PACK_WORKSPACE, VOID_PTR, 1, &workspace));
  CALL(&builder, cudnnBackendExecute, handle, plan->descriptor, pack);
  g_ptr_array_unref(builder.descriptors);
  return builder.status;
}
