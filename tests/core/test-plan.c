/* The planner and the verifier, on random graphs and on the practice model. */
#include "support.h"

#include "models/loader.h"
#include "models/target-layers.h"
#include "plan/occupancy.h"
#include "runtime/pipeline.h"

#define WIDTH 24L
#define TOKENS 9L
#define MAX_MATRICES 64L
#define PARAMETERS (MAX_MATRICES * WIDTH * WIDTH)
#define ROUNDS 40
#define N_PARALLEL_BLOCKS 4

static GraftTensor *
project(GraftTensor *x, gint64 width, GraftTensor *addend, gint64 *n_parameters)
{
  GraftShape shape = GRAFT_SHAPE(width, graft_channels(x));

  *n_parameters += graft_shape_elements(shape);
  return graft_op_linear(
    x, graft_graph_trained(x->graph, *n_parameters - graft_shape_elements(shape), shape),
    (GraftEpilogue){.addend = addend, .scale = 0.5F});
}

/* Works on the tokens of @x and some of @other together, and keeps those of @x. */
static GraftTensor *
random_joint_work(GRand *rng, GraftTensor *x, GraftTensor *other, gint64 *n_parameters)
{
  gint64 batch = graft_batch(x), more = g_rand_int_range(rng, 1, TOKENS);
  GraftTensor *extra = graft_op_tokens(other, 0, GRAFT_SHAPE(batch, more, WIDTH));
  GraftTensor *vectors = graft_op_tokens(other, 1, GRAFT_SHAPE(batch, WIDTH));
  gboolean leads = g_rand_boolean(rng);
  GraftTensor *both = leads ? graft_op_join(x, extra) : graft_op_join(extra, x), *h = both;

  for (int i = g_rand_int_range(rng, 1, 4); i > 0; i--) {
    switch (g_rand_int_range(rng, 0, 6)) {
    case 0:
      h = graft_op_channels(project(h, WIDTH + 8, NULL, n_parameters), 8, WIDTH);
      break;
    case 1:
      h = graft_op_modulate(graft_op_layer_norm(h, NULL, NULL, 1),
                            (GraftModulation){1, vectors, .addend = both});
      break;
    case 2:
      h = graft_op_attention(h, both, h, 2, (GraftAttentionMask){.causal = g_rand_boolean(rng)});
      break;
    case 3:
      h = graft_op_attention(h, x, other, 2, (GraftAttentionMask){0});
      break;
    case 4: /* with its seam elsewhere, as a rule */
      h = graft_op_add(h, graft_op_join(x, extra));
      break;
    default:
      h = graft_op_activate(h, GRAFT_SILU);
    }
  }
  return graft_op_tokens(h, leads ? 0 : more, x->shape);
}

static GraftTensor *
random_operation(GRand *rng, GPtrArray *pool, gint64 *n_parameters)
{
  GraftTensor *x = pool->pdata[pool->len - 1];
  GraftTensor *other = pool->pdata[g_rand_int_range(rng, 0, (gint32) pool->len)];

  switch (pool->len == 1 ? 0 : g_rand_int_range(rng, 0, 13)) {
  case 0:
    return project(x, WIDTH, other, n_parameters);
  case 1:
    return graft_op_activate(x, GRAFT_SILU);
  case 2:
    return graft_op_add(x, other);
  case 3:
    return graft_op_gate(
      graft_op_concat(x, graft_op_attention(other, x, x, 2, (GraftAttentionMask){0})), GRAFT_GELU,
      1);
  case 4:
    x = project(x, 2 * WIDTH, NULL, n_parameters);
    g_ptr_array_add(pool, graft_op_channels(x, g_rand_int_range(rng, 0, 2) * 8L, WIDTH));
    return project(other, WIDTH, graft_op_channels(x, WIDTH, WIDTH), n_parameters);
  case 5:
    return graft_op_channels(graft_op_concat(other, x), 16, WIDTH);
  case 6:
    x = graft_op_activate(project(graft_op_join(other, x), WIDTH, NULL, n_parameters), GRAFT_SILU);
    return graft_op_tokens(x, g_rand_int_range(rng, 1, TOKENS + 1), other->shape);
  case 7:
    return graft_op_tokens(graft_op_join(x, other), 2, x->shape);
  case 8:
    return graft_op_attention(x, other, x, 3, (GraftAttentionMask){0});
  case 9:
    other = graft_op_attention(x, other, x, 2, (GraftAttentionMask){0});
    return project(graft_op_concat(other, graft_op_activate(x, GRAFT_GELU)), WIDTH, NULL,
                   n_parameters);
  default:
    return random_joint_work(rng, x, other, n_parameters);
  }
}

/* Blocks of a few operations, whose operands reach back at random. */
static GraftGraph *
random_graph(guint32 seed, gboolean trims, gboolean has_parts)
{
  g_autoptr(GRand) rng = g_rand_new_with_seed(seed);
  g_autoptr(GPtrArray) pool = g_ptr_array_new();
  gint64 batch = 1 + seed / 2 % 2;
  GraftGraph *graph = graft_graph_new(GRAFT_F32);
  GraftTensor *x = graft_graph_input(graph, "x", GRAFT_F32, GRAFT_SHAPE(batch, TOKENS, WIDTH));
  GraftTensor *weights = graft_graph_input(graph, "weights", GRAFT_F32, GRAFT_SHAPE(batch));
  gint64 n_parameters = 0;

  g_ptr_array_add(pool, x);
  for (int block = g_rand_int_range(rng, 1, 4); block > 0; block--) {
    graft_graph_begin_block(graph);
    for (int i = g_rand_int_range(rng, 1, 5); i > 0; i--)
      g_ptr_array_add(pool, random_operation(rng, pool, &n_parameters));
    graft_graph_end_block(graph);
  }

  GraftTensor *losses = graft_op_loss(pool->pdata[pool->len - 1], x, weights);
  graft_graph_output(losses, "losses");
  if (trims)
    graft_graph_simplify(graph);
  graft_graph_derive(losses, weights);
  if (!has_parts)
    graph->bases = g_ptr_array_new();
  return graph;
}

static GraftPlan *
plan_graph(GraftGraph *graph, GraftBackend *backend, GraftPlanSettings settings)
{
  g_autoptr(GError) error = NULL;
  GraftPlan *plan = graft_plan_new(graph, backend, settings, &error);

  g_assert_no_error(error);
  return plan;
}

static GraftPlan *
random_plan(guint32 seed, GraftBackend *backend, gboolean recompute)
{
  return plan_graph(random_graph(seed, TRUE, TRUE), backend,
                    (GraftPlanSettings){.recomputed_blocks = recompute ? GRAFT_ALL_BLOCKS : 0});
}

typedef struct {
  float losses[2], gradients[PARAMETERS];
} Outcome;

static void
run_plan(const GraftPlan *plan, GraftBackend *backend, const float *x, const float *parameters,
         Outcome *outcome)
{
  g_autoptr(GraftEngine) engine = graft_engine_new(backend, PARAMETERS);
  GraftPort ports[] = {
    {"x", .input = x}, {"weights", .input = x}, {"losses", .output = outcome->losses}, {0}};

  *outcome = (Outcome){0};
  graft_engine_admit(engine, (GraftEntry){.plan = plan});
  g_assert_true(graft_engine_start(engine, (GraftOffload){0}, NULL, NULL));
  graft_engine_write_slot(engine, GRAFT_SLOT_MASTERS, parameters);
  g_assert_true(graft_engine_submit(engine, plan, ports, NULL, NULL));
  g_assert_true(graft_engine_read_slot(engine, GRAFT_SLOT_GRADIENTS, outcome->gradients, NULL));
}

static gboolean
has_gradients(const Outcome *outcome)
{
  for (gint64 i = 0; i < PARAMETERS; i++)
    if (outcome->gradients[i] != 0)
      return TRUE;
  return FALSE;
}

static void
give_every_buffer_its_own_place(GraftPlan *plan)
{
  plan->arena_size = 0;
  for (int i = 0; i < (int) plan->buffers->len; i++) {
    graft_plan_buffer(plan, i)->offset = plan->arena_size;
    plan->arena_size += graft_align(graft_plan_buffer(plan, i)->size);
  }
}

static void
assert_needs_every_instruction(GraftPlan *plan, const GraftBackend *backend)
{
  for (guint i = 0; i < plan->instructions->len; i++) {
    GraftInstruction removed = *graft_plan_instruction(plan, i);

    g_array_remove_index(plan->instructions, i);
    g_assert_false(graft_plan_verify(plan, backend, NULL));
    g_array_insert_val(plan->instructions, i, removed);
  }
  g_assert_true(graft_plan_verify(plan, backend, NULL));
}

TEST(reuse_and_recomputation_change_no_bit)
{
  g_autoptr(GraftBackend) backend = test_strict_backend_new(2);
  static float x[2 * TOKENS * WIDTH], parameters[PARAMETERS];
  static Outcome expected, actual;
  int set_aside = 0;

  for (guint32 seed = 0; seed < 5 * ROUNDS; seed++) {
    g_autoptr(GraftPlan) spacious =
      plan_graph(random_graph(seed, TRUE, FALSE), backend, (GraftPlanSettings){0});

    test_fill(x, G_N_ELEMENTS(x), 0, 0.5);
    test_fill(parameters, PARAMETERS, 0, 0.2);
    give_every_buffer_its_own_place(spacious);
    run_plan(spacious, backend, x, parameters, &expected);
    g_assert_true(has_gradients(&expected));

    for (guint bits = 0; bits < 24; bits++) {
      if (!g_test_thorough() && bits % 3 != seed % 3)
        continue;

      g_autoptr(GraftPlan) plan =
        plan_graph(random_graph(seed, TRUE, TRUE), backend,
                   (GraftPlanSettings){(guint[]){0, 1, GRAFT_ALL_BLOCKS}[bits / 8], bits & 1,
                                       bits & 2, bits & 4 ? GRAFT_ALL_BLOCKS : 0});

      run_plan(plan, backend, x, parameters, &actual);
      g_assert_cmpmem(&actual, sizeof actual, &expected, sizeof expected);
      set_aside += plan->asides->len > 0;
    }
  }
  g_assert_cmpint(set_aside, >, ROUNDS / 2);
}

/* Blocks like FLUX.2's single ones: attention's result and a gate's lie side by side. */
static GraftGraph *
parallel_blocks(void)
{
  GraftGraph *graph = graft_graph_new(GRAFT_F32);
  GraftTensor *input = graft_graph_input(graph, "x", GRAFT_F32, GRAFT_SHAPE(2, TOKENS, WIDTH));
  GraftTensor *weights = graft_graph_input(graph, "weights", GRAFT_F32, GRAFT_SHAPE(2));
  gint64 n_parameters = 0;
  GraftTensor *x = project(input, WIDTH, NULL, &n_parameters);

  for (int block = 0; block < N_PARALLEL_BLOCKS; block++) {
    graft_graph_begin_block(graph);

    GraftTensor *h = project(graft_op_layer_norm(x, NULL, NULL, 1), 5 * WIDTH, NULL, &n_parameters);
    GraftTensor *v = graft_op_channels(h, 0, WIDTH), *q = graft_op_layer_norm(v, NULL, NULL, 1);
    GraftTensor *attended = graft_op_attention(q, q, v, 2, (GraftAttentionMask){0});

    h = graft_op_gate(graft_op_channels(h, WIDTH, 4 * WIDTH), GRAFT_SILU, 0);
    h = project(graft_op_concat(attended, h), WIDTH, NULL, &n_parameters);
    x = graft_op_add(x, project(graft_op_add(x, h), WIDTH, NULL, &n_parameters));
    graft_graph_end_block(graph);
  }

  GraftTensor *losses = graft_op_loss(x, input, weights);
  graft_graph_output(losses, "losses");
  graft_graph_derive(losses, weights);
  return graph;
}

static int
count_runs(const GraftPlan *plan, GraftOp op)
{
  int count = 0;

  for (guint time = 0; time < plan->instructions->len; time++) {
    const GraftNode *node = graft_plan_instruction(plan, time)->node;
    count += node != NULL && node->op == op;
  }
  return count;
}

TEST(elementwise_recomputation_repeats_no_matmul)
{
  g_autoptr(GraftBackend) backend = test_strict_backend_new(1);
  g_autoptr(GraftPlan) keeping = plan_graph(parallel_blocks(), backend, (GraftPlanSettings){0});
  static float x[2 * TOKENS * WIDTH], parameters[PARAMETERS];
  static Outcome expected, actual;
  gsize before = keeping->arena_size;

  test_fill(x, G_N_ELEMENTS(x), 0, 0.5);
  test_fill(parameters, PARAMETERS, 0, 0.2);
  run_plan(keeping, backend, x, parameters, &expected);
  for (int blocks = 1; blocks < N_PARALLEL_BLOCKS; blocks++) {
    g_autoptr(GraftPlan) plan =
      plan_graph(parallel_blocks(), backend, (GraftPlanSettings){.elementwise_blocks = blocks});
    /* The residual sums would only keep their operands instead. The slices are the two copies. */
    const struct {
      GraftOp op;
      int more;
    } repeats[] = {{GRAFT_OP_MATMUL, 0},     {GRAFT_OP_ATTENTION, 0}, {GRAFT_OP_ADD, 0},
                   {GRAFT_OP_LAYER_NORM, 2}, {GRAFT_OP_GATE, 1},      {GRAFT_OP_SLICE, 2}};

    for (gsize i = 0; i < G_N_ELEMENTS(repeats); i++)
      g_assert_cmpint(count_runs(plan, repeats[i].op), ==,
                      count_runs(keeping, repeats[i].op) + blocks * repeats[i].more);
    g_assert_cmpuint(plan->arena_size, <, before);
    before = plan->arena_size;
    run_plan(plan, backend, x, parameters, &actual);
    g_assert_cmpmem(&actual, sizeof actual, &expected, sizeof expected);
  }
}

TEST(verifier_checks_parts_that_are_set_aside)
{
  g_autoptr(GraftBackend) backend = graft_cpu_backend_new(1);
  g_autoptr(GraftPlan) plan = plan_graph(
    parallel_blocks(), backend, (GraftPlanSettings){.elementwise_blocks = GRAFT_ALL_BLOCKS});
  int copies = 0;

  assert_needs_every_instruction(plan, backend);
  for (guint time = 0; time < plan->instructions->len; time++) {
    GraftNode *node = (GraftNode *) graft_plan_instruction(plan, time)->node;

    if (node == NULL || node->result->producer == node)
      continue;
    node->params.slice.first += 8;
    g_assert_false(graft_plan_verify(plan, backend, NULL));
    node->params.slice.first -= 8;
    copies++;
  }
  g_assert_cmpint(copies, ==, 2L * N_PARALLEL_BLOCKS);
}

/* Against a table of every byte at every time. */
TEST(the_lowest_gap_is_found)
{
  enum { DURATION = 37, SIZE = 4000 };

  for (int round = 0; round < ROUNDS; round++) {
    int duration = g_test_rand_int_range(1, DURATION + 1);
    g_autoptr(GraftOccupancy) arena = graft_occupancy_new(duration);
    guint64 busy[SIZE] = {0}; /* a bit for each time */

    for (int i = 0; i < SIZE / 20; i++) {
      int first = g_test_rand_int_range(0, duration), last = g_test_rand_int_range(first, duration);
      gsize size = g_test_rand_int_range(1, 20), offset = 0;
      guint64 times = ((guint64) 2 << last) - ((guint64) 1 << first);

      for (gsize at = 0; at < offset + size; at++)
        offset = busy[at] & times ? at + 1 : offset;
      g_assert_cmpuint(graft_occupancy_take(arena, (GraftLifetime){first, last}, size), ==, offset);
      for (gsize at = offset; at < offset + size; at++)
        busy[at] |= times;
    }
  }
}

static gboolean
has_seams(const GraftGraph *graph)
{
  for (guint id = 0; id < graph->tensors->len; id++)
    if (((const GraftTensor *) graph->tensors->pdata[id])->shape.seam.rows > 0)
      return TRUE;
  return FALSE;
}

TEST(dropping_and_reordering_tokens_changes_only_rounding)
{
  g_autoptr(GraftBackend) backend = test_strict_backend_new(1);
  static float x[2 * TOKENS * WIDTH], parameters[PARAMETERS];
  static double exact[PARAMETERS];
  static Outcome expected, actual;
  int lighter[2] = {0}, seamed = 0; /* the first by batch size */

  test_fill(x, G_N_ELEMENTS(x), 0, 0.5);
  test_fill(parameters, PARAMETERS, 0, 0.2);
  for (guint32 seed = 0; seed < 5 * ROUNDS; seed++) {
    g_autoptr(GraftPlan) trimmed = random_plan(seed, backend, FALSE);
    g_autoptr(GraftPlan) plain =
      plan_graph(random_graph(seed, FALSE, FALSE), backend, (GraftPlanSettings){0});

    run_plan(plain, backend, x, parameters, &expected);
    run_plan(trimmed, backend, x, parameters, &actual);
    for (gint64 i = 0; i < PARAMETERS; i++)
      exact[i] = expected.gradients[i];
    g_assert_cmpfloat(test_relative_error(actual.gradients, exact, PARAMETERS), <, 1e-5);
    lighter[graft_batch(graft_graph_find_port(plain->graph, "x")) - 1] +=
      graft_graph_flops(trimmed->graph) < graft_graph_flops(plain->graph);
    seamed += has_seams(trimmed->graph);
  }
  g_assert_cmpint(MIN(lighter[0], lighter[1]), >, ROUNDS / 2);
  g_assert_cmpint(seamed, >, ROUNDS / 2);
}

/* The second result is put on top of the first, which is still needed. */
TEST(verifier_sees_parts_overwritten)
{
  g_autoptr(GraftBackend) backend = graft_cpu_backend_new(1);
  GraftGraph *graph = graft_graph_new(GRAFT_F32);
  GraftTensor *x = graft_graph_input(graph, "x", GRAFT_F32, GRAFT_SHAPE(1, TOKENS, WIDTH));
  GraftTensor *a = graft_op_activate(x, GRAFT_SILU), *b = graft_op_activate(x, GRAFT_GELU);
  g_autoptr(GError) error = NULL;

  graft_graph_output(graft_op_add(a, x), "sum");
  graft_graph_output(graft_op_gate(graft_op_concat(a, b), GRAFT_SILU, 0), "product");

  g_autoptr(GraftPlan) plan = plan_graph(graph, backend, (GraftPlanSettings){0});
  b->corner.channel -= 8;
  g_assert_false(graft_plan_verify(plan, backend, &error));
  g_assert_nonnull(strstr(error->message, "a part has not been written, or has been overwritten"));
}

TEST(verifier_misses_no_instruction)
{
  g_autoptr(GraftBackend) backend = graft_cpu_backend_new(1);

  for (guint32 seed = 0; seed < ROUNDS; seed++) {
    g_autoptr(GraftPlan) plan = random_plan(seed, backend, FALSE);

    assert_needs_every_instruction(plan, backend);
  }
}

/* Moves buffers onto each other. Whatever the verifier lets through must still be right. */
TEST(verifier_passes_only_sound_layouts)
{
  g_autoptr(GraftBackend) backend = test_strict_backend_new(1);
  static float x[2 * TOKENS * WIDTH], parameters[PARAMETERS];
  static Outcome expected, actual;
  int refused = 0, passed = 0;

  test_fill(x, G_N_ELEMENTS(x), 0, 0.5);
  test_fill(parameters, PARAMETERS, 0, 0.2);
  for (guint32 seed = 0; seed < ROUNDS; seed++) {
    g_autoptr(GraftPlan) plan = random_plan(seed, backend, seed % 2 == 0);

    give_every_buffer_its_own_place(plan);
    run_plan(plan, backend, x, parameters, &expected);
    for (int move = 0; move < 20; move++) {
      GraftBuffer *moved =
        graft_plan_buffer(plan, g_test_rand_int_range(0, (gint32) plan->buffers->len));
      gsize before = moved->offset;

      moved->offset =
        graft_plan_buffer(plan, g_test_rand_int_range(0, (gint32) plan->buffers->len))->offset +
        (move % 2 == 0 ? 0 : GRAFT_ALIGNMENT);
      if (!graft_plan_verify(plan, backend, NULL)) {
        moved->offset = before;
        refused++;
        continue;
      }
      run_plan(plan, backend, x, parameters, &actual);
      g_assert_cmpmem(&actual, sizeof actual, &expected, sizeof expected);
      passed++;
    }
  }
  g_assert_cmpint(MIN(refused, passed), >, ROUNDS);
}

TEST(arena_is_sized_as_it_is_filled)
{
  g_autoptr(GraftBackend) backend = graft_cpu_backend_new(1);

  for (guint32 seed = 0; seed < ROUNDS; seed++) {
    g_autoptr(GraftPlan) plan = random_plan(seed, backend, TRUE);

    plan->arena_size -= GRAFT_ALIGNMENT;
    g_assert_false(graft_plan_verify(plan, backend, NULL));

    plan->arena_size += 2UL * GRAFT_ALIGNMENT;
    for (int i = 0; i < (int) plan->buffers->len; i++)
      graft_plan_buffer(plan, i)->offset += 4;
    g_assert_false(graft_plan_verify(plan, backend, NULL));
  }
}

static gsize
no_scratch(const GraftBackend *backend, const GraftNode *node)
{
  return 0;
}

TEST(only_the_optimizer_writes_masters)
{
  g_autoptr(GraftBackend) backend = graft_cpu_backend_new(1);
  g_autoptr(GraftPlan) plan = random_plan(1, backend, FALSE);
  GraftNode *last = plan->graph->nodes->pdata[plan->graph->nodes->len - 1];

  g_assert_cmpint(last->result->slot, ==, GRAFT_SLOT_GRADIENTS);
  last->result->slot = GRAFT_SLOT_MASTERS;
  backend->scratch_size = no_scratch; /* the CPU has no kernel for a fused LoRA */
  for (int i = 0; i < 2; i++, last->op = GRAFT_OP_LORA_DOWN_GRAD) {
    g_autoptr(GError) error = NULL;

    g_assert_false(graft_plan_verify(plan, backend, &error));
    g_assert_nonnull(strstr(error->message, "optimizer"));
  }
}

TEST(masters_are_rounded_before_use)
{
  g_autoptr(GraftBackend) backend = graft_cpu_backend_new(1);

  for (gint64 rounded = 0; rounded <= 2 * WIDTH; rounded += WIDTH) {
    GraftGraph *graph = graft_graph_new(GRAFT_F16);

    graft_op_round_masters(graph, rounded);
    graft_graph_output(
      graft_op_activate(graft_graph_trained(graph, WIDTH, GRAFT_SHAPE(WIDTH)), GRAFT_SILU), "y");

    g_autoptr(GraftPlan) plan = graft_plan_new(graph, backend, (GraftPlanSettings){0}, NULL);
    g_assert_cmpint(plan != NULL, ==, rounded == 2 * WIDTH);
  }
}

TEST(sizes_past_32_bits)
{
  g_autoptr(GraftBackend) backend = graft_cpu_backend_new(1);
  g_autoptr(GError) error = NULL;
  GraftGraph *large = graft_graph_new(GRAFT_F32), *absurd = graft_graph_new(GRAFT_F32);
  GraftTensor *x = graft_graph_input(large, "x", GRAFT_F32, GRAFT_SHAPE(1, 1 << 21, 1 << 12));

  graft_graph_output(graft_op_concat(x, x), "y");

  g_autoptr(GraftPlan) plan = graft_plan_new(large, backend, (GraftPlanSettings){0}, NULL);
  g_assert_cmpuint(plan->arena_size, ==, (gsize) 3 << 35);

  graft_graph_input(absurd, "x", GRAFT_F32, GRAFT_SHAPE(1 << 30, 1 << 30, 1 << 30));
  g_assert_null(graft_plan_new(absurd, backend, (GraftPlanSettings){0}, &error));
  g_assert_error(error, GRAFT_ERROR, GRAFT_ERROR_INPUT);
}

/* The loss of the practice model, with a LoRA whose B is not zero. */
static float
model_loss(GraftWorkKind kind, gboolean recompute, gsize *arena_size)
{
  g_autoptr(GraftModel) model =
    graft_model_open((GraftModelSource){.model = "practice"}, GRAFT_LOAD_ALL, NULL, NULL);
  g_autoptr(GraftBackend) backend = test_strict_backend_new(2);
  g_autoptr(GraftLora) lora =
    graft_model_new_lora(model, (GraftLayerChoice){.layers = "all"}, 2, 2, NULL);
  GraftDevice device = {backend, .gpu = -1};
  g_autoptr(GraftPipeline) pipeline =
    graft_pipeline_new(model, &device, lora,
                       (GraftPlanSettings){.recomputed_blocks = recompute ? GRAFT_ALL_BLOCKS : 0});
  g_autofree float *data = g_new(float, lora->elements);
  GraftWork work = {kind, {1, {64, 96, 0}, .text_capacity = model->text.capacity}};
  GraftConditions conditions = {work.shape, .info = &(GraftSampleInfo){.timestep = 500}};
  float one = 1, loss = 0;

  for (gint64 i = 0; i < lora->elements; i++)
    data[i] = (float) (i * 7919 % 101 - 50) / 500;

  GraftPort ports[] = {{"latents", .input = data},
                       {"text", .input = data + 1},
                       {"target", .input = data + 2},
                       {"weights", .input = &one},
                       {"shares", .input = &one},
                       {"losses", .output = &loss},
                       {0}};
  *arena_size = graft_pipeline_plan(pipeline, work, NULL)->arena_size;
  g_assert_true(graft_pipeline_start(pipeline, NULL, NULL));
  graft_engine_write_slot(pipeline->engine, GRAFT_SLOT_MASTERS, data);
  g_assert_true(graft_pipeline_run(pipeline, kind, &conditions, ports, NULL, NULL));
  return loss;
}

TEST(a_block_has_one_forward)
{
  gsize keeping, recomputing, evaluating;
  float loss = model_loss(GRAFT_WORK_TRAIN, FALSE, &keeping);

  g_assert_cmpfloat(loss, >, 0);
  g_assert_cmpfloat(model_loss(GRAFT_WORK_TRAIN, TRUE, &recomputing), ==, loss);
  g_assert_cmpfloat(model_loss(GRAFT_WORK_EVALUATE, FALSE, &evaluating), ==, loss);
  g_assert_cmpuint(recomputing, <, keeping);
  g_assert_cmpuint(evaluating, <, recomputing);
}
