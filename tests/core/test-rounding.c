/* The CPU in 16 bits: each way of computing a node against the same node in fp32. */
#include "support.h"

#include "cpu/kernel.h"

#include <math.h>

static const char *const instruction_sets[] = {"widest", "avx512", "avx2", "portable"};

static GraftBackend *
backend_new(const char *instruction_set, int threads)
{
  g_setenv("GRAFT_CPU_KERNELS", instruction_set, TRUE);
  return test_strict_backend_new(threads);
}

static void *
pointer(GraftDeviceAddress address)
{
  return (void *) (guintptr) address.value; // NOLINT(performance-no-int-to-ptr)
}

static GraftDeviceAddress
address_of(const void *data)
{
  return (GraftDeviceAddress){(guintptr) data};
}

static void
compute_with_scratch(GraftBackend *backend, void (*compute)(GraftBackend *, const GraftCall *),
                     GraftCall call)
{
  g_autofree void *scratch = g_malloc0(graft_align(backend->scratch_size(backend, call.node) + 1));

  call.scratch = address_of(scratch);
  compute(backend, &call);
}

/* The values that an operand at @address stands for, with no gaps between the rows. */
static float *
read_values(const GraftTensor *tensor, GraftDeviceAddress address)
{
  gint64 channels = graft_channels(tensor);
  float *values = g_malloc0(graft_align(graft_elements(tensor) * sizeof(float)));

  if (tensor->role == GRAFT_ROLE_FROZEN) {
    graft_weight_expand(tensor, 0, graft_elements(tensor), values);
    graft_type_round(graft_working_type(tensor), values, graft_elements(tensor));
    return values;
  }
  for (gint64 row = 0; row < graft_rows(tensor); row++)
    graft_type_expand(tensor->type, 1, pointer(address), row * graft_pitch(tensor), channels,
                      values + row * channels);
  return values;
}

/* Sums in another order may round the other way, and attention in bf16 also rounds its weights.
 * All else is exact. */
static void
check_result(const GraftNode *node, const GraftTensor *result, GraftDeviceAddress address,
             float *expected)
{
  gint64 count = graft_elements(result);
  g_autofree float *actual = read_values(result, address);
  g_autofree double *exact = g_new(double, count);
  double bound = graft_op_check_tolerance(result->type);

  if (graft_node_flops(node) == 0) {
    graft_type_round(result->type, expected, count);
    g_assert_cmpmem(actual, count * sizeof(float), expected, count * sizeof(float));
    return;
  }
  for (gint64 i = 0; i < count; i++)
    exact[i] = expected[i];
  if (node->op != GRAFT_OP_ATTENTION && node->op != GRAFT_OP_ATTENTION_GRAD)
    bound /= 2;
  g_assert_cmpfloat(test_relative_error(actual, exact, count), <, bound);
}

static void (*strict_compute)(GraftBackend *backend, const GraftCall *call);

/* Computes each node twice: on dense copies in fp32, and as it is. */
static void
compute_and_compare(GraftBackend *backend, const GraftCall *call)
{
  g_autoptr(GraftGraph) in_fp32 = graft_graph_new(GRAFT_F32);
  g_autoptr(GPtrArray) owned = g_ptr_array_new_with_free_func(g_free);
  GraftTensor copies[GRAFT_N_OPERANDS];
  GraftNode node = *call->node;
  GraftCall wide = *call;

  wide.node = &node;
  for (int i = 0; i < GRAFT_N_OPERANDS; i++) {
    GraftTensor **operand = i < GRAFT_MAX_INPUTS ? &node.in[i] : &node.out[i - GRAFT_MAX_INPUTS];
    GraftDeviceAddress *address =
      i < GRAFT_MAX_INPUTS ? &wide.in[i] : &wide.out[i - GRAFT_MAX_INPUTS];

    if (*operand == NULL || (*operand)->type == GRAFT_I32)
      continue;

    float *values = read_values(*operand, *address);
    g_ptr_array_add(owned, values);
    copies[i] = (GraftTensor){in_fp32, .role = GRAFT_ROLE_PARAMETER, GRAFT_F32, (*operand)->shape};
    *operand = &copies[i];
    *address = address_of(values);
  }
  compute_with_scratch(backend, strict_compute, wide);
  strict_compute(backend, call);
  for (int i = 0; i < GRAFT_MAX_OUTPUTS; i++)
    if (node.out[i] != NULL)
      check_result(call->node, call->node->out[i], call->out[i], pointer(wide.out[i]));
}

static void
check_nodes(const GraftOpCheckCase *test, const char *instruction_set, GraftDataType precision,
            GraftDataType storage, int threads)
{
  g_autoptr(GraftBackend) backend = backend_new(instruction_set, threads);

  strict_compute = backend->compute;
  backend->compute = compute_and_compare;

  g_autoptr(GraftOpCheck) check = graft_op_check_run(test, precision, storage, 1, backend, NULL);
  g_assert_nonnull(check);
}

static void
test_nodes(const void *data)
{
  const GraftOpCheckCase *test = data;
  guint choice = g_str_hash(test->name) / 4;

  check_nodes(test, "widest", GRAFT_BF16, choice % 3, 1);
  check_nodes(test, "widest", GRAFT_BF16, (choice + 1) % 3, 3);
  check_nodes(test, instruction_sets[g_str_hash(test->name) % 4], GRAFT_F16 + choice % 2,
              (choice + 2) % 3, 2);
}

/* What the common cases lack: several bands of rows that straddle samples and seams, words that
 * straddle a seam, and convolutions of several panels. */
static const GraftOpCheckCase more_cases[] = {
  {"bands/seam", "seam", {45, 131, 3, 40, 0, 3}},
  {"bands/segments", "fused-norm", {93, 3, 128, 3}},
  {"bands/modulate", "modulate", {37, 1001}},
  {"bands/parts", "streams", {75, 41, 4, 40, 1}},
  {"bands/wide-rows", "gate", {3, 8200, GRAFT_GELU, 1, 1}},
  {"words/odd-seam", "seam", {97, 50, 1, 7, 0, 2}},
  {"words/odd-keys", "attention", {401, 193, 2, 40, 0, 1}},
  {"conv/halving-panels", "conv", {19, 17, 71, 530, 2, 1, 0}},
  {"conv/halving-trained-panels", "conv", {19, 17, 37, 70, 2, 1, 1}},
  {0},
};

/* A matmul or a convolution in bf16 on whole numbers, whose sums are exact in any order. */

typedef struct {
  GraftGraph *graph;
  GPtrArray *owned;
  GraftNode node;
  GraftCall call;
} Fixture;

static void
fixture_clear(Fixture *fixture)
{
  graft_graph_unref(fixture->graph);
  g_ptr_array_unref(fixture->owned);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Fixture, fixture_clear)

static Fixture
fixture_new(GraftNode node)
{
  return (Fixture){graft_graph_new(GRAFT_BF16), g_ptr_array_new_with_free_func(g_free),
                   .node = node};
}

static void *
allocate(Fixture *fixture, gsize size)
{
  void *memory = memset(g_malloc(size), 0xff, size); /* NaNs */

  g_ptr_array_add(fixture->owned, memory);
  return memory;
}

static float
number(int operand, gint64 index)
{
  return (float) ((guint32) (index * 2654435761U + operand) / 4099 % 15) - 7;
}

/* A matrix of number()s whose rows lie apart, with NaNs between them. */
static GraftTensor *
pitched(Fixture *fixture, int operand, GraftDataType type, GraftShape shape,
        GraftDeviceAddress *address)
{
  GraftTensor *part = graft_graph_result(fixture->graph, type, shape);
  gint64 channels = graft_channels(part);

  part->base =
    graft_graph_result(fixture->graph, type, graft_shape_with_channels(shape, channels + 3));

  char *data = allocate(fixture, graft_bytes(part->base));
  for (gint64 i = 0; i < graft_elements(part); i++)
    graft_type_narrow(type, &(float){number(operand, i)},
                      data + graft_type_bytes(type, i + i / channels * 3), 1);
  *address = address_of(data);
  return part;
}

/* Its pieces lie apart at odd addresses. Its values are number()s only once rounded to bf16. */
static void
give_weight(Fixture *fixture, GraftDataType storage, GraftShape shape, int count)
{
  GraftTensor *pieces[GRAFT_MAX_PIECES];

  shape.dims[0] /= count;
  for (gint64 p = 0, each = graft_shape_elements(shape); p < count; p++) {
    char *stored = (char *) allocate(fixture, graft_type_bytes(storage, each) + 1) + 1;

    for (gint64 i = 0; i < each; i++)
      graft_type_narrow(storage,
                        &(float){number(MATMUL_B, p * each + i) * (i % 2 ? 1.001F : 0.999F)},
                        stored + graft_type_bytes(storage, i), 1);
    pieces[p] = graft_graph_frozen(fixture->graph, storage, shape, stored);
  }
  fixture->node.in[MATMUL_B] = graft_graph_stack(pieces, count);
  fixture->call.in[MATMUL_B] = address_of(fixture->node.in[MATMUL_B]->stored);
}

typedef struct {
  gint64 m, n, k;
  gboolean transpose_a, transpose_b;
  int pieces; /* of a frozen b; with none it is computed */
  GraftDataType result;
} MatmulCase;

static void
give_matmul(Fixture *fixture, MatmulCase test, GraftDataType storage)
{
  GraftShape a = test.transpose_a ? GRAFT_SHAPE(test.k, test.m) : GRAFT_SHAPE(test.m, test.k),
             b = test.transpose_b ? GRAFT_SHAPE(test.n, test.k) : GRAFT_SHAPE(test.k, test.n),
             c = GRAFT_SHAPE(test.m, test.n);
  GraftNode *node = &fixture->node;
  GraftCall *call = &fixture->call;

  *node = (GraftNode){GRAFT_OP_MATMUL, .params.matmul = {test.m, test.n, test.k, test.transpose_a,
                                                         test.transpose_b, .scale = 0.5F}};
  call->node = node;
  node->in[MATMUL_A] = pitched(fixture, MATMUL_A, GRAFT_BF16, a, &call->in[MATMUL_A]);
  if (test.pieces > 0)
    give_weight(fixture, storage, b, test.pieces);
  else
    node->in[MATMUL_B] = pitched(fixture, MATMUL_B, GRAFT_BF16, b, &call->in[MATMUL_B]);
  node->in[MATMUL_BIAS] =
    pitched(fixture, MATMUL_BIAS, GRAFT_F32, GRAFT_SHAPE(test.n), &call->in[MATMUL_BIAS]);
  node->in[MATMUL_ADDEND] = node->result =
    pitched(fixture, MATMUL_ADDEND, test.result, c, &call->result);
  call->in[MATMUL_ADDEND] = call->result;
}

static float *
multiply_plainly(MatmulCase test)
{
  float *c = g_new(float, test.m *test.n);

  for (gint64 row = 0; row < test.m; row++) {
    for (gint64 column = 0; column < test.n; column++) {
      float sum = 0;

      for (gint64 i = 0; i < test.k; i++)
        sum += number(MATMUL_A, test.transpose_a ? i * test.m + row : row * test.k + i) *
               number(MATMUL_B, test.transpose_b ? column * test.k + i : i * test.n + column);
      c[row * test.n + column] =
        sum / 2 + number(MATMUL_ADDEND, row * test.n + column) + number(MATMUL_BIAS, column);
    }
  }
  graft_type_round(test.result, c, test.m * test.n);
  return c;
}

static void
assert_result(const Fixture *fixture, const float *expected)
{
  g_autofree float *actual = read_values(fixture->node.result, fixture->call.result);

  for (gint64 i = 0; i < graft_elements(fixture->node.result); i++)
    g_assert_cmpfloat(actual[i], ==, expected[i]);
}

static const MatmulCase matmuls[] = {
  {1, 1, 1, FALSE, TRUE, 1, GRAFT_BF16},           {7, 3 * 37L, 33, FALSE, TRUE, 3, GRAFT_BF16},
  {53, 3 * 201L, 531, FALSE, TRUE, 3, GRAFT_BF16}, {53, 401, 3 * 347L, FALSE, FALSE, 3, GRAFT_BF16},
  {13, 80, 2 * 7L, FALSE, FALSE, 2, GRAFT_BF16},   {1601, 16, 515, FALSE, TRUE, 0, GRAFT_BF16},
  {1543, 70, 16, FALSE, TRUE, 1, GRAFT_BF16},      {101, 17, 1027, TRUE, FALSE, 0, GRAFT_F32},
  {16, 530, 77, TRUE, FALSE, 0, GRAFT_F32},
};

TEST(matmuls_are_exact)
{
  for (gsize i = 0; i < G_N_ELEMENTS(matmuls); i++) {
    g_autofree float *expected = multiply_plainly(matmuls[i]);

    for (int run = 0; run < 6; run++) {
      g_autoptr(GraftBackend) backend = backend_new(instruction_sets[MAX(run - 2, 0)], 1 + run);
      g_auto(Fixture) fixture = fixture_new((GraftNode){0});

      give_matmul(&fixture, matmuls[i], run % 3);
      compute_with_scratch(backend, backend->compute, fixture.call);
      assert_result(&fixture, expected);
    }
  }
}

#ifdef __x86_64__
/* The back end takes this way only with AMX, but oneDNN also serves AVX-512 BF16. */
TEST(onednn_matmuls_are_exact)
{
  const GraftCpuMethod method = {&graft_cpu_onednn_matmul, graft_cpu_convert_bf16,
                                 .is_native = TRUE};

  if (!__builtin_cpu_supports("avx512bf16")) {
    g_test_skip("This CPU has no instructions for bf16.");
    return;
  }
  for (gsize i = 0; i < G_N_ELEMENTS(matmuls); i++) {
    g_autofree float *expected = multiply_plainly(matmuls[i]);
    g_auto(Fixture) fixture = fixture_new((GraftNode){0});
    GraftCpuCall call = {&fixture.node, .pool = graft_thread_pool_new(2), .threads = 2};

    give_matmul(&fixture, matmuls[i], i % 3);
    for (int input = 0; input < GRAFT_MAX_INPUTS; input++)
      call.in[input] = pointer(fixture.call.in[input]);
    call.result = pointer(fixture.call.result);
    call.scratch = allocate(&fixture, graft_cpu_scratch(method, call.node, 2) * sizeof(float));
    graft_cpu_run(method, &call);
    assert_result(&fixture, expected);
    graft_thread_pool_free(call.pool);
  }
}
#endif

static float *
convolve(GraftBackend *backend, GraftOp op, int stride, GraftDataType storage)
{
  g_auto(Fixture) fixture = fixture_new((GraftNode){op, .params.conv = {stride, 1, 1}});
  GraftShape x = GRAFT_SHAPE(1, 10, 6, 75), y = GRAFT_SHAPE(1, 10 / stride, 6 / stride, 83);
  GraftNode *node = &fixture.node;

  fixture.call.node = node;
  node->in[CONV_X] =
    pitched(&fixture, CONV_X, GRAFT_BF16, op == GRAFT_OP_CONV ? x : y, &fixture.call.in[CONV_X]);
  give_weight(&fixture, storage, GRAFT_SHAPE(83, 75, 3, 3), 1);
  node->result =
    pitched(&fixture, CONV_ADDEND, GRAFT_BF16, op == GRAFT_OP_CONV ? y : x, &fixture.call.result);
  compute_with_scratch(backend, backend->compute, fixture.call);
  return read_values(node->result, fixture.call.result);
}

TEST(storage_changes_no_convolution)
{
  for (gsize i = 0; i < 4 * G_N_ELEMENTS(instruction_sets); i++) {
    g_autoptr(GraftBackend) backend = backend_new(instruction_sets[i / 4], 2);
    GraftOp op = i % 2 ? GRAFT_OP_CONV_INPUT_GRAD : GRAFT_OP_CONV;
    int stride = 1 + (int) (i / 2 % 2);
    gsize size = sizeof(float) * (op == GRAFT_OP_CONV ? 60 / (stride * stride) * 83 : 60 * 75);
    g_autofree float *expected = convolve(backend, op, stride, GRAFT_BF16);

    for (GraftDataType storage = GRAFT_F32; storage < GRAFT_BF16; storage++) {
      g_autofree float *actual = convolve(backend, op, stride, storage);
      g_assert_cmpmem(actual, size, expected, size);
    }
  }
}

/* Around every tie, for the infinities and for NaNs. Subnormals in bf16 may become zeros. */
TEST(casts_round_as_tensors_do)
{
  enum { COUNT = 3 * 0x80000 - 5 };
  g_autofree float *values = g_new(float, COUNT), *expected = g_new(float, COUNT);

  for (guint32 i = 0; i < COUNT; i++)
    memcpy(&values[i],
           &(guint32){(i / 3 << 13) + (i % 3 == 2   ? 0x1fff
                                       : i % 3 == 1 ? 0x1000
                                                    : 0)},
           sizeof(float));
  for (gsize i = 0; i < 2 * G_N_ELEMENTS(instruction_sets); i++) {
    g_autoptr(GraftBackend) backend = backend_new(instruction_sets[i / 2], 1);
    g_auto(Fixture) fixture = fixture_new((GraftNode){GRAFT_OP_SLICE, .params.slice.rows = 1});
    GraftNode *node = &fixture.node;

    node->in[SLICE_X] = graft_graph_result(fixture.graph, GRAFT_F32, GRAFT_SHAPE(1, COUNT));
    node->result = graft_graph_result(fixture.graph, GRAFT_F16 + i % 2, GRAFT_SHAPE(1, COUNT));
    fixture.call =
      (GraftCall){node,
                  {address_of(values)},
                  .result = address_of(allocate(&fixture, graft_align(graft_bytes(node->result))))};
    compute_with_scratch(backend, backend->compute, fixture.call);
    graft_type_round(node->result->type, memcpy(expected, values, COUNT * sizeof(float)), COUNT);

    g_autofree float *actual = read_values(node->result, fixture.call.result);
    for (gint64 j = 0; j < COUNT; j++)
      g_assert_true(isnan(expected[j])
                      ? isnan(actual[j])
                      : actual[j] == expected[j] || (actual[j] == 0 && !isnormal(values[j])));
  }
}

/* They round differently, so a checkpoint must be able to tell them apart. */
TEST(bf16_products_show_in_identity_and_speed)
{
  g_autoptr(GraftBackend) widest = backend_new("widest", 1), reference = graft_cpu_reference_new(1);
  double gain = widest->speeds(widest, GRAFT_BF16).rates[GRAFT_RATE_MATMUL] /
                reference->speeds(reference, GRAFT_BF16).rates[GRAFT_RATE_MATMUL];
  gboolean has_bf16 = FALSE;

#ifdef __x86_64__
  has_bf16 = __builtin_cpu_supports("avx512bf16") != 0;
#endif
  g_assert_cmpint(g_str_equal(widest->identity, reference->identity), ==, !has_bf16);
  g_assert_cmpint(gain > 1, ==, has_bf16);
}

int
main(int argc, char **argv)
{
  const GraftOpCheckCase *const lists[] = {test_cases, more_cases};

  test_init(&argc, &argv);
  for (gsize i = 0; i < G_N_ELEMENTS(lists); i++) {
    for (const GraftOpCheckCase *test = lists[i]; test->name != NULL; test++) {
      g_autofree char *path = g_strconcat("/rounding/nodes/", test->name, NULL);

      if (!g_str_equal(test->kind, "optimizer"))
        g_test_add_data_func(path, test, test_nodes);
    }
  }
  return g_test_run();
}
