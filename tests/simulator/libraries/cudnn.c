/* The stand-in for cuDNN's graph interface. It computes what a graph says, one operation after
 * another, and so cannot tell whether the real library would recognise the graph. */
#include "libraries/context.h"

#include "device/floats.h"
#include "device/memory.h"

#include <cudnn.h>
#include <math.h>

#define MOST_TENSORS 64
#define WORKSPACE 256 /* bytes that every plan asks for */

#define ENTER()                  \
  SIM_LOCK();                    \
  if (sim_should_fail(__func__)) \
  return CUDNN_STATUS_EXECUTION_FAILED

#define REQUIRE(condition) \
  if (!(condition))        \
  return sim_refuse(CUDNN_STATUS_BAD_PARAM, "cuDNN needs %s", #condition)

/* Its id is its index. */
typedef struct {
  gint64 dims[4], strides[4], alignment;
  cudnnDataType_t type;
  gboolean is_used, is_virtual, is_by_value, is_written;
} Tensor;

typedef struct {
  cudnnBackendDescriptorType_t kind;
  unsigned mode;
  int y, x;
  int b, condition, m, n, k; /* each -1 if there is none; the last three override sizes */
  gint64 axis;
} Operation;

/* A graph's copy of its descriptors. It lasts for ever, since queued work may outlive them. */
typedef struct {
  Tensor tensors[MOST_TENSORS];
  GArray *operations;
} Program;

typedef struct {
  cudnnBackendDescriptorType_t kind;
  GHashTable *attributes; /* the bytes of each, by name */
  gboolean is_final;
  const Program *program; /* from the graph on */
} Descriptor;

size_t
cudnnGetVersion(void)
{
  return CUDNN_VERSION;
}

const char *
cudnnGetErrorString(cudnnStatus_t status)
{
  return status == CUDNN_STATUS_BAD_PARAM ? "CUDNN_STATUS_BAD_PARAM"
                                          : "CUDNN_STATUS_EXECUTION_FAILED";
}

cudnnStatus_t
cudnnCreate(cudnnHandle_t *handle)
{
  ENTER();
  REQUIRE(sim_current_gpu() >= 0);
  sim_forbid_capture(__func__);
  sim_count_allocation();
  *handle = sim_handle_new("cuDNN handle", g_new0(CUstream, 1), g_free);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t
cudnnDestroy(cudnnHandle_t handle)
{
  ENTER();
  sim_run_everything();
  sim_handle_destroy("cuDNN handle", handle);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t
cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream)
{
  ENTER();
  sim_stream_get(stream);
  *(CUstream *) sim_handle_get("cuDNN handle", handle) = stream;
  return CUDNN_STATUS_SUCCESS;
}

/* Descriptors. */

cudnnStatus_t
cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t kind,
                             cudnnBackendDescriptor_t *descriptor)
{
  ENTER();
  *descriptor = g_memdup2(
    &(Descriptor){kind, .attributes = g_hash_table_new_full(g_int_hash, g_int_equal, g_free,
                                                            (GDestroyNotify) g_bytes_unref)},
    sizeof(Descriptor));
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t
cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor)
{
  g_hash_table_unref(((Descriptor *) descriptor)->attributes);
  g_free(descriptor);
  return CUDNN_STATUS_SUCCESS;
}

static gsize
size_of(cudnnBackendAttributeType_t type)
{
  switch (type) {
  case CUDNN_TYPE_BOOLEAN:
    return 1;
  case CUDNN_TYPE_HANDLE:
  case CUDNN_TYPE_INT64:
  case CUDNN_TYPE_VOID_PTR:
  case CUDNN_TYPE_BACKEND_DESCRIPTOR:
    return 8;
  default:
    return sizeof(unsigned);
  }
}

cudnnStatus_t
cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor, cudnnBackendAttributeName_t name,
                         cudnnBackendAttributeType_t type, int64_t count, const void *values)
{
  Descriptor *self = descriptor;

  ENTER();
  REQUIRE(!self->is_final && count > 0);
  for (gint64 i = 0; type == CUDNN_TYPE_BACKEND_DESCRIPTOR && i < count; i++)
    REQUIRE(((Descriptor *const *) values)[i]->is_final);
  g_hash_table_insert(self->attributes, g_memdup2(&name, sizeof name),
                      g_bytes_new(values, count * size_of(type)));
  return CUDNN_STATUS_SUCCESS;
}

static gsize
bytes_of(const Descriptor *descriptor, cudnnBackendAttributeName_t name)
{
  GBytes *bytes = g_hash_table_lookup(descriptor->attributes, &name);
  return bytes != NULL ? g_bytes_get_size(bytes) : 0;
}

static const void *
values_of(const Descriptor *descriptor, cudnnBackendAttributeName_t name, gsize least_bytes)
{
  if (bytes_of(descriptor, name) < least_bytes)
    sim_fault("cuDNN", "a descriptor lacks attribute %u", name);
  return g_bytes_get_data(g_hash_table_lookup(descriptor->attributes, &name), NULL);
}

#define VALUES(type, count, descriptor, name) \
  ((type const *) values_of(descriptor, CUDNN_ATTR_##name, (count) * sizeof(type)))
#define VALUE(type, descriptor, name) (*VALUES(type, 1, descriptor, name))
#define PART(descriptor, name) VALUE(Descriptor *, descriptor, name)

static int
add_tensor(Program *program, const Descriptor *from, gboolean is_result)
{
  gint64 id = VALUE(gint64, from, TENSOR_UNIQUE_ID);

  if (id < 0 || id >= MOST_TENSORS)
    sim_fault("cuDNN", "the stand-in has no tensor %" G_GINT64_FORMAT, id);

  Tensor *tensor = &program->tensors[id];
  memcpy(tensor->dims, VALUES(gint64, 4, from, TENSOR_DIMENSIONS), sizeof tensor->dims);
  memcpy(tensor->strides, VALUES(gint64, 4, from, TENSOR_STRIDES), sizeof tensor->strides);
  tensor->alignment = VALUE(gint64, from, TENSOR_BYTE_ALIGNMENT);
  tensor->type = VALUE(cudnnDataType_t, from, TENSOR_DATA_TYPE);
  tensor->is_virtual = VALUE(guint8, from, TENSOR_IS_VIRTUAL);
  tensor->is_by_value = VALUE(guint8, from, TENSOR_IS_BY_VALUE);
  tensor->is_used = TRUE;
  tensor->is_written |= is_result;
  return (int) id;
}

static int
add_input(Program *program, const Descriptor *from, cudnnBackendAttributeName_t name)
{
  return bytes_of(from, name) > 0
           ? add_tensor(program, *(Descriptor *const *) values_of(from, name, 1), FALSE)
           : -1;
}

static Operation
read_operation(Program *program, const Descriptor *from)
{
#define INPUT(name) add_tensor(program, PART(from, OPERATION_##name), FALSE)
#define OPTIONAL(name) add_input(program, from, CUDNN_ATTR_OPERATION_##name)
#define RESULT(name) add_tensor(program, PART(from, OPERATION_##name), TRUE)
  const Descriptor *how = NULL;

  switch (from->kind) {
  case CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR:
    how = PART(from, OPERATION_POINTWISE_PW_DESCRIPTOR);
    return (Operation){from->kind,
                       VALUE(unsigned, how, POINTWISE_MODE),
                       RESULT(POINTWISE_YDESC),
                       INPUT(POINTWISE_XDESC),
                       OPTIONAL(POINTWISE_BDESC),
                       OPTIONAL(POINTWISE_TDESC),
                       .axis = bytes_of(how, CUDNN_ATTR_POINTWISE_AXIS) > 0
                                 ? VALUE(gint64, how, POINTWISE_AXIS)
                                 : 0};
  case CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR:
    return (Operation){from->kind,
                       VALUE(unsigned, PART(from, OPERATION_REDUCTION_DESC), REDUCTION_OPERATOR),
                       RESULT(REDUCTION_YDESC), INPUT(REDUCTION_XDESC), .b = -1};
  case CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR:
    return (Operation){from->kind,
                       0,
                       RESULT(MATMUL_CDESC),
                       INPUT(MATMUL_ADESC),
                       INPUT(MATMUL_BDESC),
                       .m = OPTIONAL(MATMUL_GEMM_M_OVERRIDE_DESC),
                       .n = OPTIONAL(MATMUL_GEMM_N_OVERRIDE_DESC),
                       .k = OPTIONAL(MATMUL_GEMM_K_OVERRIDE_DESC)};
  case CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR:
    return (Operation){from->kind, 0, RESULT(RESHAPE_YDESC), INPUT(RESHAPE_XDESC), .b = -1};
  default:
    sim_fault("cuDNN", "the stand-in has no operation %u", from->kind);
  }
}

static const Program *
read_program(const Descriptor *graph)
{
  static GSList *programs;
  gsize count = bytes_of(graph, CUDNN_ATTR_OPERATIONGRAPH_OPS) / sizeof(Descriptor *);
  Program *program = g_new0(Program, 1);

  program->operations = g_array_new(FALSE, FALSE, sizeof(Operation));
  for (gsize i = 0; i < count; i++) {
    Operation operation =
      read_operation(program, VALUES(Descriptor *, count, graph, OPERATIONGRAPH_OPS)[i]);
    g_array_append_val(program->operations, operation);
  }
  programs = g_slist_prepend(programs, program);
  return program;
}

cudnnStatus_t
cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor)
{
  Descriptor *self = descriptor;

  ENTER();
  if (self->kind == CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
    self->program = read_program(self);
  else if (self->kind == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
    self->program = PART(self, ENGINEHEUR_OPERATION_GRAPH)->program;
  else if (self->kind == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
    self->program = PART(self, EXECUTION_PLAN_ENGINE_CONFIG)->program;
  self->is_final = TRUE;
  return CUDNN_STATUS_SUCCESS;
}

/* There is one engine, which has no numerical notes, or under sabotage none. */
cudnnStatus_t
cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor, cudnnBackendAttributeName_t name,
                         cudnnBackendAttributeType_t type, int64_t room, int64_t *count,
                         void *values)
{
  const Descriptor *self = descriptor;

  ENTER();
  REQUIRE(self->is_final && room > 0);
  *count = name != CUDNN_ATTR_ENGINE_NUMERICAL_NOTE;
  if (name == CUDNN_ATTR_ENGINEHEUR_RESULTS && sim_is_sabotaged("cudnn-plans")) {
    *count = 0;
  } else if (name == CUDNN_ATTR_ENGINEHEUR_RESULTS || name == CUDNN_ATTR_ENGINECFG_ENGINE) {
    Descriptor *result = *(Descriptor **) values;

    result->program = self->program;
    result->is_final = TRUE;
  } else if (name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE) {
    *(gint64 *) values = WORKSPACE;
  } else {
    REQUIRE(name == CUDNN_ATTR_ENGINE_NUMERICAL_NOTE);
  }
  return CUDNN_STATUS_SUCCESS;
}

/* Running. Each tensor is held as floats, in the order of its dimensions. */

typedef struct {
  SimWork work;
  const Program *program;
  guint64 addresses[MOST_TENSORS], workspace;
  float scalars[MOST_TENSORS];
} Execution;

static gint64
count_elements(const Tensor *tensor)
{
  return tensor->dims[0] * tensor->dims[1] * tensor->dims[2] * tensor->dims[3];
}

/* Where element @index of @shape lies in a tensor with these @strides. */
static gint64
locate(const Tensor *shape, gint64 index, const gint64 *strides)
{
  gint64 offset = 0;

  for (int d = 3; d >= 0; index /= shape->dims[d--])
    offset += index % shape->dims[d] * strides[d];
  return offset;
}

/* The strides of the floats, which are 0 along a dimension that can be broadcast. */
static void
find_steps(const Tensor *tensor, gint64 steps[4])
{
  for (gint64 d = 3, step = 1; d >= 0; step *= tensor->dims[d--])
    steps[d] = tensor->dims[d] > 1 ? step : 0;
}

/* Virtual integers and booleans stay floats. */
static guint32
narrow(cudnnDataType_t type, float value)
{
  return type == CUDNN_DATA_BFLOAT16 ? sim_to_bf16(value) : sim_bits(value);
}

static float
widen(cudnnDataType_t type, guint32 bits)
{
  return type == CUDNN_DATA_BFLOAT16 ? sim_from_bf16(bits) : sim_float(bits);
}

static gsize
element_size(const Tensor *tensor)
{
  return tensor->type == CUDNN_DATA_BFLOAT16 ? 2 : 4;
}

static guint8 *
resolve(const Tensor *tensor, guint64 address)
{
  gint64 last = locate(tensor, count_elements(tensor) - 1, tensor->strides);

  if (address % tensor->alignment != 0)
    sim_fault("misaligned", "cuDNN's operand at %#" G_GINT64_MODIFIER "x", address);
  return sim_memory_resolve(SIM_DEVICE, address, (last + 1) * element_size(tensor),
                            "cuDNN's operand");
}

/* Between an operand's @values and the device's memory, in the direction that it is used. */
static void
transfer(const Tensor *tensor, guint64 address, float *values, SimFootprint *footprint)
{
  guint8 *data = resolve(tensor, address);
  gsize size = element_size(tensor);
  float spoil = sim_is_sabotaged("cudnn-values") ? 0.75F : 1;
  static guint32 results; /* each has the last bit of another element flipped */
  gint64 unsteady =
    sim_is_sabotaged("cudnn-order") && tensor->is_written ? (gint64) (results++ % 61) : -1;

  for (gint64 i = 0; i < count_elements(tensor); i++) {
    gsize at = locate(tensor, i, tensor->strides) * size;
    guint32 bits =
      tensor->is_written ? narrow(tensor->type, spoil * values[i]) ^ (i == unsteady) : 0;

    if (tensor->is_written) {
      memcpy(data + at, &bits, size);
    } else {
      memcpy(&bits, data + at, size);
      values[i] = tensor->type == CUDNN_DATA_INT32 ? (float) bits : widen(tensor->type, bits);
    }
    if (footprint)
      sim_ranges_add(tensor->is_written ? footprint->written : footprint->read, address + at, size);
  }
}

static float
apply(cudnnPointwiseMode_t mode, float x, float b)
{
  switch (mode) {
  case CUDNN_POINTWISE_ADD:
    return x + b;
  case CUDNN_POINTWISE_SUB:
    return x - b;
  case CUDNN_POINTWISE_MUL:
    return x * b;
  case CUDNN_POINTWISE_DIV:
    return x / b;
  case CUDNN_POINTWISE_EXP:
    return expf(x);
  case CUDNN_POINTWISE_LOG:
    return logf(x);
  case CUDNN_POINTWISE_CMP_LT:
    return x < b ? 1 : 0;
  case CUDNN_POINTWISE_LOGICAL_AND:
    return x * b;
  default:
    sim_fault("cuDNN", "the stand-in has no pointwise mode %u", mode);
  }
}

/* Along the last dimension. */
static float
reduce(cudnnReduceTensorOp_t mode, const float *row, gint64 count)
{
  float result = row[0];

  for (gint64 i = 1; i < count; i++)
    result = mode == CUDNN_REDUCE_TENSOR_MAX ? fmaxf(result, row[i]) : result + row[i];
  return result;
}

/* Where an overridden size leaves a part of the result out, the real library promises nothing. */
static float
multiply(const Operation *operation, const Tensor *tensors, float *const *values, gint64 i)
{
#define SIZE(id, whole) (operation->id >= 0 ? (gint64) *values[operation->id] : (whole))
  const gint64 *dims = tensors[operation->y].dims, depth = tensors[operation->x].dims[3];
  const float *row = values[operation->x] + i / dims[3] * depth;
  const float *column =
    values[operation->b] + i / dims[3] / dims[2] * depth * dims[3] + i % dims[3];
  float sum = 0;

  if (i / dims[3] % dims[2] >= SIZE(m, dims[2]) || i % dims[3] >= SIZE(n, dims[3]))
    return NAN;
  for (gint64 k = 0, end = SIZE(k, depth); k < end; k++)
    sum += row[k] * column[k * dims[3]];
  return sum;
}

static float
apply_at(const Operation *operation, const Tensor *tensors, float *const *values, gint64 i)
{
  const Tensor *y = &tensors[operation->y];
  gint64 steps[4] = {0};
  float x = values[operation->x][i], b = 0;

  if (operation->mode == CUDNN_POINTWISE_GEN_INDEX) {
    steps[operation->axis] = 1;
    return (float) locate(y, i, steps);
  }
  if (operation->b >= 0) {
    find_steps(&tensors[operation->b], steps);
    b = values[operation->b][locate(y, i, steps)];
  }
  if (operation->mode == CUDNN_POINTWISE_BINARY_SELECT)
    return values[operation->condition][i] != 0 ? x : b;
  return apply(operation->mode, x, b);
}

/* Element @i of an operation's result. */
static float
compute(const Operation *operation, const Tensor *tensors, float *const *values, gint64 i)
{
  const Tensor *y = &tensors[operation->y], *x = &tensors[operation->x];
  const float *from = values[operation->x];
  gint64 steps[4];

  switch (operation->kind) {
  case CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR:
    return reduce(operation->mode, from + i * x->dims[3], x->dims[3]);
  case CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR:
    find_steps(x, steps);
    return from[locate(y, i, (gint64[]){steps[0], steps[1], steps[3], steps[2]})];
  case CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR:
    return multiply(operation, tensors, values, i);
  default:
    return apply_at(operation, tensors, values, i);
  }
}

static void
run_operation(const Operation *operation, const Tensor *tensors, float *const *values)
{
  const Tensor *y = &tensors[operation->y], *x = &tensors[operation->x];

  if (operation->kind == CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR &&
      (y->strides[2] != x->strides[3] || y->strides[3] != x->strides[2]))
    sim_fault("cuDNN", "the stand-in's only reshape is a transpose");
  for (gint64 i = 0; i < count_elements(y); i++)
    values[operation->y][i] =
      widen(y->type, narrow(y->type, compute(operation, tensors, values, i)));
}

static gboolean
is_on_device(const Tensor *tensor)
{
  return tensor->is_used && !tensor->is_virtual && !tensor->is_by_value;
}

static void
run(SimWork *work, SimFootprint *footprint)
{
  const Execution *execution = (Execution *) work;
  const Tensor *tensors = execution->program->tensors;
  const GArray *operations = execution->program->operations;
  guint8 *workspace =
    sim_memory_resolve(SIM_DEVICE, execution->workspace, WORKSPACE, "cuDNN's workspace");
  float *values[MOST_TENSORS];

  if (workspace == NULL) /* when counting */
    return;
  memset(workspace, SIM_POISON, WORKSPACE);
  for (int id = 0; id < MOST_TENSORS; id++) {
    values[id] = g_new0(float, count_elements(&tensors[id]) + 1);
    values[id][0] = execution->scalars[id];
    if (is_on_device(&tensors[id]) && !tensors[id].is_written)
      transfer(&tensors[id], execution->addresses[id], values[id], footprint);
  }
  for (guint i = 0; i < operations->len; i++)
    run_operation(&g_array_index(operations, Operation, i), tensors, values);
  for (int id = 0; id < MOST_TENSORS; id++) {
    if (is_on_device(&tensors[id]) && tensors[id].is_written)
      transfer(&tensors[id], execution->addresses[id], values[id], footprint);
    g_free(values[id]);
  }
}

static void
count_launch(SimWork *work)
{
  sim_counters.launches++;
  sim_kernel_counters("cudnn")->launches++;
}

cudnnStatus_t
cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan,
                    cudnnBackendDescriptor_t pack)
{
  ENTER();
  REQUIRE(((Descriptor *) plan)->is_final && ((Descriptor *) pack)->is_final);

  gsize count = bytes_of(pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS) / sizeof(gint64);
  const gint64 *ids = VALUES(gint64, count, pack, VARIANT_PACK_UNIQUE_IDS);
  void *const *pointers = VALUES(void *, count, pack, VARIANT_PACK_DATA_POINTERS);
  Execution execution = {{sizeof execution, "cudnn", .queued = count_launch, .run = run},
                         ((Descriptor *) plan)->program,
                         .workspace = VALUE(guint64, pack, VARIANT_PACK_WORKSPACE)};
  const Tensor *tensors = execution.program->tensors;

  for (gsize i = 0; i < count; i++) {
    REQUIRE(ids[i] >= 0 && ids[i] < MOST_TENSORS && tensors[ids[i]].is_used &&
            !tensors[ids[i]].is_virtual);
    execution.addresses[ids[i]] = (guintptr) pointers[i];
    if (tensors[ids[i]].is_by_value)
      execution.scalars[ids[i]] = *(const float *) pointers[i];
  }
  for (int id = 0; id < MOST_TENSORS; id++) {
    REQUIRE(!tensors[id].is_used || tensors[id].is_virtual || execution.addresses[id] != 0);
    if (is_on_device(&tensors[id]))
      resolve(&tensors[id], execution.addresses[id]);
  }
  sim_stream_submit(sim_stream_get(*(CUstream *) sim_handle_get("cuDNN handle", handle)),
                    g_memdup2(&execution, sizeof execution));
  return CUDNN_STATUS_SUCCESS;
}
