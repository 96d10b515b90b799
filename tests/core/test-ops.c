/* Every operation against plain loops, and every gradient against finite differences of those. */
#include "support.h"

#include "cpu/kernel.h"
#include "graph/int8-rows.h"

#include <math.h>

#define TOLERANCE 2e-5

/* What went into @check, in double, and room for what is computed. */
static GPtrArray *
widen_values(const GraftOpCheck *check)
{
  const GPtrArray *tensors = check->plan->graph->tensors;
  GPtrArray *values = g_ptr_array_new_with_free_func(g_free);

  for (guint id = 0; id < tensors->len; id++) {
    const GraftTensor *tensor = tensors->pdata[id];
    const void *given = tensor->producer == NULL ? check->values->pdata[id] : NULL;
    double *exact = g_new0(double, graft_elements(tensor));

    for (gint64 i = 0; given != NULL && i < graft_elements(tensor); i++) {
      float single = tensor->stored == NULL ? ((const float *) given)[i] : 0;

      if (tensor->stored != NULL)
        graft_weight_expand(tensor, i, 1, &single);
      exact[i] = tensor->type == GRAFT_I32 ? ((const gint32 *) given)[i] : (double) single;
    }
    g_ptr_array_add(values, exact);
  }
  return values;
}

static double
reference_objective(const GraftGraph *graph, double *const *values)
{
  const GraftTensor *losses = graft_graph_find_port(graph, "losses");
  double sum = 0;

  reference_run(graph, values);
  for (gint64 i = 0; i < graft_elements(losses); i++)
    sum += values[losses->id][i] * values[graft_graph_find_port(graph, "shares")->id][i];
  return sum;
}

/* Compares the slope along a random direction, which any one wrong element changes. The bound is
 * what an error of TOLERANCE in the gradient would typically give, with room for chance. */
static void
check_gradient(const GraftGraph *graph, double *const *values, const GraftTensor *tensor,
               const float *gradient)
{
  gint64 count = graft_elements(tensor);
  g_autofree float *direction = g_new(float, count);
  double *x = values[tensor->id], step = 1e-6, slope = 0, norm = 0, ends[2];

  test_fill(direction, count, 0, 1);
  for (int side = 0; side < 3; side++) { /* forward, back past the start, and home */
    for (gint64 i = 0; i < count; i++)
      x[i] += (side == 1 ? -2 : 1) * step * direction[i];
    if (side < 2)
      ends[side] = reference_objective(graph, values);
  }
  for (gint64 i = 0; i < count; i++) {
    slope += (double) gradient[i] * direction[i];
    norm += (double) gradient[i] * gradient[i];
  }
  g_assert_cmpfloat(norm, >, 0);
  g_assert_cmpfloat_with_epsilon(slope, (ends[0] - ends[1]) / (2 * step),
                                 4 * TOLERANCE * sqrt(norm));
}

static GraftOpCheck *
run_op_check(const GraftOpCheckCase *test, GraftDataType precision, GraftDataType storage,
             guint64 seed, int threads)
{
  g_autoptr(GraftBackend) backend = test_strict_backend_new(threads);
  g_autoptr(GError) error = NULL;
  GraftOpCheck *check = graft_op_check_run(test, precision, storage, seed, backend, &error);

  g_assert_no_error(error);
  return check;
}

static void
check_against_reference(const GraftOpCheck *check)
{
  g_autoptr(GPtrArray) owned = widen_values(check);
  double *const *values = (double *const *) owned->pdata;
  const GraftGraph *graph = check->plan->graph;

  reference_run(graph, values);
  for (guint id = 0; id < graph->tensors->len; id++) {
    const GraftTensor *tensor = graph->tensors->pdata[id];

    if (tensor->role == GRAFT_ROLE_COMPUTED && tensor->port != NULL)
      g_assert_cmpfloat(
        test_relative_error(check->values->pdata[id], values[id], graft_elements(tensor)), <,
        TOLERANCE);
  }
  for (guint id = 0; id < graph->tensors->len; id++) {
    const GraftTensor *tensor = graph->tensors->pdata[id];

    if (tensor->role == GRAFT_ROLE_PARAMETER && tensor->needs_gradient)
      check_gradient(graph, values, tensor, check->slots[GRAFT_SLOT_GRADIENTS] + tensor->offset);
  }
}

static void
check_case(const GraftOpCheckCase *test, GraftDataType storage, int threads)
{
  g_autoptr(GraftOpCheck) check =
    run_op_check(test, GRAFT_F32, storage, g_test_rand_int(), threads);
  check_against_reference(check);
}

/* In 16 bits, results are numbers of that type, and threads change no more than their rounding. */
static void
check_rounded_case(const GraftOpCheckCase *test, GraftDataType precision)
{
  g_autoptr(GraftOpCheck) one = run_op_check(test, precision, GRAFT_F32, 1, 1);
  g_autoptr(GraftOpCheck) other = run_op_check(test, precision, GRAFT_F32, 1, 3);
  const GraftTensor *y = graft_graph_find_port(one->plan->graph, "y");
  g_autofree float *rounded = g_memdup2(one->values->pdata[y->id], graft_bytes(y));

  g_assert_cmpfloat(graft_op_check_distance(one, other), <, graft_op_check_tolerance(precision));
  graft_type_round(precision, rounded, graft_elements(y));
  g_assert_cmpmem(rounded, graft_bytes(y), one->values->pdata[y->id], graft_bytes(y));
}

static void
test_case(const void *test)
{
  check_case(test, GRAFT_F32, 1);
  check_case(test, GRAFT_F16, 2);
  check_case(test, GRAFT_BF16, 5);
  check_rounded_case(test, g_test_rand_bit() ? GRAFT_F16 : GRAFT_BF16);
}

static GraftBackend ordinary;
static GraftThreadPool *native_thread_pool;

static gsize
native_scratch_size(const GraftBackend *backend, const GraftNode *node)
{
  return node->op == GRAFT_OP_MATMUL ? graft_cpu_onednn_matmul.scratch(node, 2) * sizeof(float)
                                     : ordinary.scratch_size(backend, node);
}

static void
native_compute(GraftBackend *backend, const GraftCall *call)
{
  GraftCpuCall local = {call->node, .pool = native_thread_pool, .threads = 2};

  G_STATIC_ASSERT(sizeof local.in == sizeof call->in);
  memcpy(local.in, call->in, sizeof local.in);
  memcpy(local.out, call->out, sizeof local.out);
  memcpy(&local.scratch, &call->scratch, sizeof local.scratch);
  if (call->node->op == GRAFT_OP_MATMUL)
    graft_cpu_onednn_matmul.run(&local);
  else
    ordinary.compute(backend, call);
}

/* The code for AMX takes fp32 too, so all of it but oneDNN's own kernel runs anywhere. */
TEST(onednn_matmuls)
{
  g_autoptr(GraftBackend) plain = graft_cpu_backend_new(1), native = graft_cpu_backend_new(1);

  ordinary = *native;
  native->scratch_size = native_scratch_size;
  native->compute = native_compute;
  native_thread_pool = graft_thread_pool_new(2);
  for (const GraftOpCheckCase *test = test_cases; test->name != NULL; test++) {
    if (!g_str_has_prefix(test->name, "linear/") && !g_str_has_prefix(test->name, "parts/"))
      continue;

    g_autoptr(GraftOpCheck) expected =
                              graft_op_check_run(test, GRAFT_F32, GRAFT_F32, 1, plain, NULL),
                            actual =
                              graft_op_check_run(test, GRAFT_F32, GRAFT_F32, 1, native, NULL);
    g_assert_cmpfloat(graft_op_check_distance(actual, expected), <, TOLERANCE);
  }
  graft_thread_pool_free(native_thread_pool);
}

/* Neither a transformer's block nor a UNet's skip moves anything for its own sake. */
TEST(parts_need_no_copies)
{
  for (const GraftOpCheckCase *test = test_cases; test->name != NULL; test++) {
    if (!g_str_has_prefix(test->name, "parts/"))
      continue;

    g_autoptr(GraftOpCheck) check = run_op_check(test, GRAFT_F32, GRAFT_F32, 1, 1);
    int joins = 0;

    for (guint n = 0; n < check->plan->graph->nodes->len; n++) {
      const GraftNode *node = check->plan->graph->nodes->pdata[n];

      joins += node->op == GRAFT_OP_CONCAT;
      if ((node->op == GRAFT_OP_CONCAT || node->op == GRAFT_OP_SLICE) && node->result->port == NULL)
        g_assert_true(graft_node_is_free(node));
    }
    g_assert_cmpint(joins, >, 0);
  }
}

/* Otherwise they would pass without trying anything. */
TEST(seam_cases_have_seams)
{
  for (const GraftOpCheckCase *test = test_cases; test->name != NULL; test++) {
    if (!g_str_equal(test->kind, "seam"))
      continue;

    g_autoptr(GraftOpCheck) check = run_op_check(test, GRAFT_F32, GRAFT_F32, 1, 1);
    const GraftGraph *graph = check->plan->graph;

    for (guint n = 0; n < graph->nodes->len; n++) {
      const GraftNode *node = graph->nodes->pdata[n];

      if (node->op == GRAFT_OP_ATTENTION) {
        g_assert_cmpint(node->in[ATTENTION_Q]->shape.seam.tokens, ==, test->sizes[0]);
        g_assert_cmpint(node->in[ATTENTION_K]->shape.seam.tokens, ==, test->sizes[1]);
      }
    }
  }
}

static int
count_biased_matmuls(const GraftGraph *graph)
{
  int count = 0;

  for (guint n = 0; n < graph->nodes->len; n++) {
    const GraftNode *node = graph->nodes->pdata[n];
    count += node->op == GRAFT_OP_MATMUL && node->in[MATMUL_BIAS] != NULL;
  }
  return count;
}

/* An activation or a gate adds the bias for free, which a matmul may not. */
TEST(a_bias_moves_out_of_the_matmul)
{
  for (const GraftOpCheckCase *test = test_cases; test->name != NULL; test++) {
    if (g_str_equal(test->kind, "activate") || g_str_equal(test->kind, "gate")) {
      g_autoptr(GraftBackend) backend = test_strict_backend_new(1);
      g_autoptr(GraftOpCheck) check =
        graft_op_check_run(test, GRAFT_F32, GRAFT_F32, 1, backend, NULL);

      g_assert_cmpint(count_biased_matmuls(check->plan->graph), ==, 0);
      check_against_reference(check);
    }
  }
}

/* Every 16-bit number survives the round trip, and what lies between two goes to the nearer one, or
 * to the even one from the very middle. */
/* A type whose values were far smaller than the others' could be decoded wrongly unnoticed. */
TEST(the_basic_checks_weigh_every_packed_type_alike)
{
  g_autoptr(GraftBackend) cpu = graft_cpu_backend_new(1);
  const GraftOpCheckCase *test = graft_basic_op_checks;
  float largest[GRAFT_INT8_ROWS] = {0};

  while (!g_str_equal(test->kind, "packed"))
    test++;

  g_autoptr(GraftOpCheck) check = graft_op_check_run(test, GRAFT_F32, GRAFT_F32, 0, cpu, NULL);
  for (guint id = 0; id < check->plan->graph->tensors->len; id++) {
    const GraftTensor *weight = check->plan->graph->tensors->pdata[id];

    if (weight->role != GRAFT_ROLE_FROZEN)
      continue;

    g_autofree float *values = g_new(float, graft_elements(weight));
    graft_weight_expand(weight, 0, graft_elements(weight), values);
    largest[weight->type] = graft_largest_magnitude(values, graft_elements(weight));
  }
  for (GraftDataType type = GRAFT_E4M3; type < GRAFT_INT8_ROWS; type++)
    g_assert_true(largest[type] >= 0.25F && largest[type] <= 2);
}

TEST(narrowing_rounds_to_nearest_even)
{
  for (GraftDataType type = GRAFT_F16; type <= GRAFT_BF16; type++) {
    guint16 infinity = type == GRAFT_F16 ? 0x7c00 : 0x7f80;

    for (guint16 bits = 0; bits < infinity; bits++) {
      guint16 around[] = {bits, bits + 1, bits > 0 ? bits - 1 : 0}, narrowed[4];
      float at[3];

      graft_type_widen(type, around, at, 3);

      float middle = at[0] + (isinf(at[1]) ? at[0] - at[2] : at[1] - at[0]) / 2;
      float values[] = {-at[0], nextafterf(middle, 0), middle, nextafterf(middle, INFINITY)};
      guint16 expected[] = {bits | 0x8000, bits, bits + bits % 2, bits + 1};

      graft_type_narrow(type, values, narrowed, 4);
      g_assert_cmpmem(narrowed, sizeof narrowed, expected, sizeof expected);
    }
  }
}

TEST(halves_widen_exactly)
{
  static const guint16 bits[] = {0x3c00, 0xc000, 0x7bff, 0x0001, 0x03ff, 0x8000, 0xfc00, 0x7e00};
  static const float expected[] = {1, -2, 65504, 0x1p-24F, 0x3ffp-24F, -0.0F, -INFINITY};
  float values[G_N_ELEMENTS(bits)];

  graft_type_widen(GRAFT_F16, bits, values, G_N_ELEMENTS(bits));
  g_assert_cmpmem(values, sizeof expected, expected, sizeof expected);
  g_assert_true(isnan(values[7]));
}

int
main(int argc, char **argv)
{
  test_init(&argc, &argv);
  for (const GraftOpCheckCase *test = test_cases; test->name != NULL; test++) {
    g_autofree char *path = g_strconcat("/ops/", test->name, NULL);

    if (!g_str_equal(test->kind, "optimizer")) /* their references are in test_optimizers.py */
      g_test_add_data_func(path, test, test_case);
  }
  return g_test_run();
}
