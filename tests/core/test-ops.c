/* Every operation against plain loops, and every gradient against finite differences of those. */
#include "support.h"

#include <math.h>

#define TOLERANCE 2e-5

typedef struct {
  GraftGraph *graph;
  GraftDataType storage; /* of frozen tensors */
  gint64 banked;
  GPtrArray *memory;
} Bench;

static GraftTensor *
trained(Bench *bench, GraftShape shape)
{
  GraftTensor *tensor = graft_graph_banked(bench->graph, GRAFT_PLANE_MASTERS, bench->banked, shape);

  bench->banked += graft_round_up(graft_elements(tensor), GRAFT_ALIGNMENT);
  return tensor;
}

/* In the stored type, at an odd address, with nothing after it for a kernel to read by mistake. */
static GraftTensor *
frozen(Bench *bench, GraftShape shape)
{
  gsize size = graft_type_size(bench->storage), count = graft_shape_elements(shape);
  gsize skew = g_test_rand_bit() ? 1 : 0;
  char *stored = g_malloc(skew + count * size);

  for (gsize i = 0; i < count; i++) {
    float value = 0;
    guint16 half = (g_test_rand_int() & 0x83ff) | g_test_rand_int_range(11, 15) << 10;

    test_fill(&value, 1, 0, 0.5);
    memcpy(stored + skew + i * size,
           bench->storage == GRAFT_F16 ? (char *) &half : (char *) &value + 4 - size, size);
  }
  g_ptr_array_add(bench->memory, stored);
  return graft_graph_frozen(bench->graph, bench->storage, shape, stored + skew);
}

#define TRAINED(...) trained(bench, GRAFT_SHAPE(__VA_ARGS__))
#define FROZEN(...) frozen(bench, GRAFT_SHAPE(__VA_ARGS__))

/* A case records an operation from the sizes @n. */

static GraftTensor *
linear(Bench *bench, const int *n)
{
  GraftTensor *weight = n[3] ? TRAINED(n[2], n[1]) : FROZEN(n[2], n[1]);
  return graft_op_linear(TRAINED(2, n[0], n[1]), weight,
                         (GraftEpilogue){FROZEN(n[2]), TRAINED(2, n[0], n[2]), 0.75F});
}

static GraftTensor *
conv(Bench *bench, const int *n)
{
  GraftShape shape = GRAFT_SHAPE(n[3], n[2], 3, 3);
  GraftTensor *x = TRAINED(2, n[0], n[1], n[2]),
              *weight = n[6] ? trained(bench, shape) : frozen(bench, shape);
  GraftSlide slide = {n[4], n[5], 1};
  GraftTensor *once = graft_op_conv(x, weight, slide, (GraftEpilogue){.scale = 1});

  return graft_op_conv(x, weight, slide, (GraftEpilogue){FROZEN(n[3]), once, 0.5F});
}

static GraftTensor *
attention(Bench *bench, const int *n)
{
  gint64 channels = (gint64) n[2] * n[3];
  return graft_op_attention(TRAINED(n[5], n[0], channels), TRAINED(n[5], n[1], channels),
                            TRAINED(n[5], n[1], channels), n[2], n[4]);
}

/* Using x twice makes the gradient's kernel take an addend. */
static GraftTensor *
group_norm(Bench *bench, const int *n)
{
  GraftTensor *x = TRAINED(2, n[0], n[1]);
  return graft_op_add(graft_op_group_norm(x, FROZEN(n[1]), FROZEN(n[1]), n[2], 1e-3F, n[3]),
                      graft_op_activate(x, GRAFT_SILU));
}

static GraftTensor *
layer_norm(Bench *bench, const int *n)
{
  GraftTensor *x = graft_op_activate(TRAINED(2, n[0], n[1]), GRAFT_SILU);
  return graft_op_add(graft_op_layer_norm(x, FROZEN(n[1]), FROZEN(n[1]), 1e-3F), x);
}

/* The product spreads the values far into both tails. */
static GraftTensor *
wide_values(Bench *bench, const int *n, gint64 channels)
{
  return graft_op_linear(TRAINED(2, n[0], 3), FROZEN(channels, 3),
                         (GraftEpilogue){.scale = (float) n[3]});
}

static GraftTensor *
activate(Bench *bench, const int *n)
{
  return graft_op_activate(wide_values(bench, n, n[1]), n[2]);
}

static GraftTensor *
gate(Bench *bench, const int *n)
{
  return graft_op_gate(wide_values(bench, n, 2L * n[1]), n[2]);
}

static GraftTensor *
add_per_sample(Bench *bench, const int *n)
{
  return graft_op_add_per_sample(TRAINED(3, n[0], n[1]), TRAINED(3, n[1]));
}

static GraftTensor *
concat(Bench *bench, const int *n)
{
  return graft_op_concat(TRAINED(2, n[0], n[1]), TRAINED(2, n[0], n[2]));
}

static GraftTensor *
upsample(Bench *bench, const int *n)
{
  return graft_op_upsample(TRAINED(2, (n[0] + 1) / 2, (n[1] + 1) / 2, n[2]), n[0], n[1]);
}

static GraftTensor *
embed(Bench *bench, const int *n)
{
  GraftTensor *ids = graft_graph_input(bench->graph, "ids", GRAFT_I32, GRAFT_SHAPE(2, n[0]));
  return graft_op_add(graft_op_embed(ids, FROZEN(10, n[1]), FROZEN(n[0] + 1, n[1])),
                      TRAINED(2, n[0], n[1]));
}

static GraftTensor *
sinusoid(Bench *bench, const int *n)
{
  GraftTensor *times = graft_graph_input(bench->graph, "times", GRAFT_F32, GRAFT_SHAPE(3));
  return graft_op_add(graft_op_sinusoid(times, n[0]), TRAINED(3, n[0]));
}

typedef struct {
  const char *name;
  GraftTensor *(*record)(Bench *bench, const int *n);
  int sizes[7];
} Case;

static const Case cases[] = {
  {"linear/small", linear, {3, 5, 7, 0}},
  {"linear/panels", linear, {5, 530, 521, 0}},
  {"linear/tall", linear, {301, 45, 33, 0}},
  {"linear/trained-weight", linear, {150, 70, 37, 1}},
  {"conv/one-pixel", conv, {1, 1, 3, 2, 1, 1, 0}},
  {"conv/ragged-tiles", conv, {7, 10, 5, 19, 1, 1, 0}},
  {"conv/many-channels", conv, {5, 4, 70, 83, 1, 1, 0}},
  {"conv/many-tiles", conv, {37, 34, 3, 4, 1, 1, 0}},
  {"conv/trained-weight", conv, {9, 11, 35, 4, 1, 1, 1}},
  {"conv/halving", conv, {19, 16, 37, 9, 2, 1, 0}},
  {"conv/halving-padded-after", conv, {8, 7, 6, 5, 2, 0, 0}},
  {"conv/halving-trained-weight", conv, {6, 7, 6, 5, 2, 1, 1}},
  {"attention/one-query", attention, {1, 5, 2, 3, FALSE, 2}},
  {"attention/head-40", attention, {53, 77, 2, 40, FALSE, 2}},
  {"attention/head-160", attention, {20, 101, 1, 160, FALSE, 1}},
  {"attention/spans", attention, {801, 197, 1, 6, FALSE, 1}},
  {"attention/causal", attention, {110, 110, 3, 7, TRUE, 1}},
  {"group-norm/plain", group_norm, {5, 6, 2, GRAFT_IDENTITY}},
  {"group-norm/silu", group_norm, {301, 50, 5, GRAFT_SILU}},
  {"layer-norm/narrow", layer_norm, {3, 3}},
  {"layer-norm/wide", layer_norm, {150, 67}},
  {"activate/silu", activate, {120, 37, GRAFT_SILU, 4}},
  {"activate/silu-saturated", activate, {9, 37, GRAFT_SILU, 300}},
  {"activate/gelu", activate, {9, 37, GRAFT_GELU, 4}},
  {"activate/quick-gelu", activate, {9, 37, GRAFT_QUICK_GELU, 4}},
  {"gate/gelu", gate, {120, 37, GRAFT_GELU, 3}},
  {"add-per-sample", add_per_sample, {170, 21}},
  {"concat", concat, {150, 13, 22}},
  {"upsample/even", upsample, {14, 20, 19}},
  {"upsample/odd", upsample, {5, 7, 3}},
  {"embed", embed, {7, 21}},
  {"sinusoid", sinusoid, {22}},
};

/* Random values for every tensor that is not computed: in double, and where the engine reads them.
 */
static GPtrArray *
make_values(Bench *bench, float *bank, GArray *ports)
{
  GPtrArray *values = g_ptr_array_new_with_free_func(g_free);

  for (guint id = 0; id < bench->graph->tensors->len; id++) {
    const GraftTensor *tensor = bench->graph->tensors->pdata[id];
    gint64 count = graft_elements(tensor);
    float *single = g_new0(float, count);
    double *exact = g_new(double, count);

    test_fill(single, count, 0.3, 1);
    if (tensor->role == GRAFT_ROLE_FROZEN)
      graft_type_widen(tensor->type, tensor->stored, single, count);
    if (tensor->needs_gradient && tensor->role == GRAFT_ROLE_BANKED)
      memcpy(bank + tensor->offset, single, count * sizeof(float));
    for (gint64 i = 0; i < count; i++) {
      gint32 token = g_test_rand_int_range(0, 10);

      exact[i] = tensor->type == GRAFT_I32 ? token : (double) single[i];
      if (tensor->type == GRAFT_I32)
        memcpy(single + i, &token, sizeof token);
    }
    if (tensor->port != NULL)
      g_array_append_vals(ports, &(GraftPort){tensor->port, single, single}, 1);
    g_ptr_array_add(bench->memory, single);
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

static void
check_case(const Case *test, GraftDataType storage, int threads)
{
  g_autoptr(GPtrArray) memory = g_ptr_array_new_with_free_func(g_free);
  g_autoptr(GraftBackend) backend = test_strict_backend_new(threads);
  g_autoptr(GArray) ports = g_array_new(TRUE, TRUE, sizeof(GraftPort));
  g_autoptr(GError) error = NULL;
  Bench bench = {graft_graph_new(), storage, 0, memory};
  GraftGraph *graph = bench.graph;
  GraftTensor *y = test->record(&bench, test->sizes);
  GraftShape each = GRAFT_SHAPE(graft_batch(y));
  GraftTensor *losses = graft_op_loss(y, graft_graph_input(graph, "target", GRAFT_F32, y->shape),
                                      graft_graph_input(graph, "weights", GRAFT_F32, each));

  graft_graph_output(y, "y");
  graft_graph_output(losses, "losses");
  graft_graph_derive(losses, graft_graph_input(graph, "shares", GRAFT_F32, each));

  g_autoptr(GraftPlan) plan = graft_plan_new(graph, backend, (GraftPlanSettings){0}, &error);
  g_assert_no_error(error);

  g_autoptr(GraftEngine) engine =
    graft_engine_new(backend, plan->arena_size, bench.banked, 2, NULL);
  g_autofree float *bank = g_new0(float, bench.banked);
  g_autoptr(GPtrArray) owned = make_values(&bench, bank, ports);
  double *const *values = (double *const *) owned->pdata;

  graft_engine_write_plane(engine, GRAFT_PLANE_MASTERS, bank);
  g_assert_true(graft_engine_run(engine, plan, &g_array_index(ports, GraftPort, 0), NULL, NULL));
  graft_engine_read_plane(engine, GRAFT_PLANE_GRADIENTS, bank);

  reference_run(graph, values);
  for (const GraftPort *port = &g_array_index(ports, GraftPort, 0); port->name != NULL; port++) {
    const GraftTensor *output = graft_graph_find_port(graph, port->name);

    if (output->role == GRAFT_ROLE_COMPUTED)
      g_assert_cmpfloat(
        test_relative_error(port->output, values[output->id], graft_elements(output)), <,
        TOLERANCE);
  }
  for (guint id = 0; id < graph->tensors->len; id++) {
    const GraftTensor *tensor = graph->tensors->pdata[id];

    if (tensor->role == GRAFT_ROLE_BANKED && tensor->needs_gradient)
      check_gradient(graph, values, tensor, bank + tensor->offset);
  }
}

static void
test_case(const void *test)
{
  check_case(test, GRAFT_F32, 1);
  check_case(test, GRAFT_F16, 2);
  check_case(test, GRAFT_BF16, 5);
}

static void
test_halves_widen_exactly(void)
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
  for (gsize i = 0; i < G_N_ELEMENTS(cases); i++) {
    g_autofree char *path = g_strconcat("/ops/", cases[i].name, NULL);
    g_test_add_data_func(path, &cases[i], test_case);
  }
  g_test_add_func("/ops/halves-widen-exactly", test_halves_widen_exactly);
  return g_test_run();
}
