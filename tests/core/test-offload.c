/* Plans with copies on other lanes: the verifier misses none that is removed, and no race. */
#include "support.h"

#include "plan/arrangement.h"

#define ROUNDS 12
#define WIDTH 13L /* so that no buffer's size is a multiple of the alignment */
#define TOKENS 21L

typedef struct {
  GraftBackend *backend;
  GraftPlan *plan, *routed;
  GraftArrangement *arrangement;
} Offloaded;

static void
offloaded_clear(Offloaded *self)
{
  graft_plan_free(self->routed);
  graft_arrangement_free(self->arrangement);
  graft_plan_free(self->plan);
  graft_backend_free(self->backend);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Offloaded, offloaded_clear)

static gboolean
is_not_fp32(const GraftTensor *weight)
{
  return weight->type != GRAFT_F32;
}

static GraftGraph *
random_graph(GRand *chance)
{
  static const char identities[64];
  GraftGraph *graph = graft_graph_new(GRAFT_F32);
  GraftTensor *input = graft_graph_input(graph, "x", GRAFT_F32, GRAFT_SHAPE(1, TOKENS, WIDTH));
  GraftTensor *weights = graft_graph_input(graph, "weights", GRAFT_F32, GRAFT_SHAPE(1)), *x = input;
  GraftShape square = GRAFT_SHAPE(WIDTH, WIDTH);
  gint64 used = 0;

  for (int block = g_rand_int_range(chance, 4, 7); block > 0; block--) {
    graft_graph_begin_block(graph);
    x = graft_op_linear(x, graft_graph_trained(graph, used * WIDTH * WIDTH, square),
                        (GraftEpilogue){.scale = 1});
    for (int layer = g_rand_int_range(chance, 1, 4); layer > 0; layer--) {
      GraftDataType type = g_rand_boolean(chance) ? GRAFT_F32 : GRAFT_BF16;
      GraftTensor *weight = graft_graph_frozen(graph, type, square, &identities[used++]);

      x = graft_op_activate(graft_op_linear(x, weight, (GraftEpilogue){.scale = 1}), GRAFT_SILU);
    }
    graft_graph_end_block(graph);
  }

  GraftTensor *losses = graft_op_loss(x, input, weights);
  graft_graph_output(losses, "losses");
  graft_graph_derive(losses, weights);
  return graph;
}

/* Every weight is fetched, through a ring of a random size, and every activation is spilled. */
static Offloaded
random_offloaded(guint32 seed)
{
  g_autoptr(GRand) chance = g_rand_new_with_seed(seed);
  GraftPlanSettings settings = {seed % 2 == 0 ? 0 : GRAFT_ALL_BLOCKS, TRUE, seed % 3};
  Offloaded self = {.backend = graft_cpu_backend_new(1)};

  self.backend->must_unpack = is_not_fp32;
  self.plan = graft_plan_new(random_graph(chance), self.backend, settings, NULL);

  GraftEntry entry = {.plan = self.plan};
  GraftOffload offload = {.denoiser = GRAFT_STREAM_ALL,
                          .budget = self.plan->arena_size + g_rand_int_range(chance, 0, 6000)};
  self.arrangement = graft_arrangement_new(self.backend, 0, &entry, 1, offload);
  self.routed = graft_arrangement_route(self.arrangement, &entry);
  g_assert_true(graft_plan_verify(self.routed, self.backend, NULL));
  return self;
}

static gboolean
overlap(const GraftPlan *plan, int one, int other)
{
  if (one == GRAFT_NO_BUFFER || other == GRAFT_NO_BUFFER)
    return FALSE;

  const GraftBuffer *a = graft_plan_buffer(plan, one), *b = graft_plan_buffer(plan, other);
  return a->offset < b->offset + b->size && b->offset < a->offset + a->size;
}

static gboolean
writes_into(const GraftPlan *plan, const GraftInstruction *writer, int buffer)
{
  gboolean found = overlap(plan, writer->scratch, buffer);

  for (int i = 0; i < GRAFT_MAX_OUTPUTS; i++)
    found |= overlap(plan, writer->out[i], buffer);
  return found;
}

static gboolean
disturbs(const GraftPlan *plan, const GraftInstruction *writer, const GraftInstruction *other)
{
  gboolean found = writes_into(plan, writer, other->scratch);

  for (int i = 0; i < GRAFT_MAX_INPUTS && other->action != GRAFT_WAIT; i++)
    found |= writes_into(plan, writer, other->in[i]);
  for (int i = 0; i < GRAFT_MAX_OUTPUTS; i++)
    found |= writes_into(plan, writer, other->out[i]);
  return found;
}

/* By brute force: whether two instructions clash, and no chain of waits puts one first. */
static gboolean
has_race(const GraftPlan *plan)
{
  gsize count = plan->instructions->len;
  g_autofree guint8 *follows = g_new0(guint8, count * count); /* [later, earlier] */

  for (gsize later = 0; later < count; later++) {
    const GraftInstruction *a = graft_plan_instruction(plan, later);
    guint8 *row = follows + later * count;

    row[later] = TRUE;
    for (gsize earlier = later; earlier-- > 0;) {
      const GraftInstruction *b = graft_plan_instruction(plan, earlier);
      gboolean awaited = a->action == GRAFT_WAIT && b->action == GRAFT_MARK && a->index == b->index;

      if (row[earlier])
        continue;
      if (a->lane == b->lane || awaited)
        for (gsize i = 0; i <= earlier; i++)
          row[i] |= follows[earlier * count + i];
      else if (a->action != GRAFT_WAIT && (disturbs(plan, a, b) || disturbs(plan, b, a)))
        return TRUE;
    }
  }
  return FALSE;
}

/* Whether the copy at @time brings what already lies there, as one may where the pass turns. */
static gboolean
is_needless(const GraftPlan *plan, guint time)
{
  int index = graft_plan_instruction(plan, time)->out[0];

  while (index != GRAFT_NO_BUFFER && time-- > 0) {
    const GraftInstruction *earlier = graft_plan_instruction(plan, time);

    if (writes_into(plan, earlier, index))
      return earlier->out[0] != GRAFT_NO_BUFFER &&
             graft_plan_buffer(plan, earlier->out[0])->tensor ==
               graft_plan_buffer(plan, index)->tensor &&
             graft_plan_buffer(plan, earlier->out[0])->offset ==
               graft_plan_buffer(plan, index)->offset;
  }
  return FALSE;
}

static void
test_verifier_misses_no_copy_and_no_wait(void)
{
  int copies[GRAFT_WAIT] = {0}, waits[GRAFT_N_LANES] = {0};

  for (guint32 seed = 0; seed < ROUNDS; seed++) {
    g_auto(Offloaded) self = random_offloaded(seed);
    GraftPlan *plan = self.routed;

    g_assert_false(has_race(plan));
    for (guint i = 0; i < plan->instructions->len; i++) {
      GraftInstruction removed = *graft_plan_instruction(plan, i);

      if (removed.action == GRAFT_MARK || removed.action == GRAFT_COMPUTE || is_needless(plan, i))
        continue;
      g_array_remove_index(plan->instructions, i);
      /* Some waits say again what another has said. */
      if (removed.action != GRAFT_WAIT || has_race(plan)) {
        g_assert_false(graft_plan_verify(plan, self.backend, NULL));
        ++*(removed.action == GRAFT_WAIT ? &waits[removed.lane] : &copies[removed.action]);
      }
      g_array_insert_val(plan->instructions, i, removed);
    }
  }
  for (GraftAction action = GRAFT_FETCH; action <= GRAFT_RESTORE; action++)
    g_assert_cmpint(copies[action], >=, ROUNDS);
  for (GraftLane lane = 0; lane < GRAFT_N_LANES; lane++)
    g_assert_cmpint(waits[lane], >=, ROUNDS);
}

static void
test_activation_stash_is_sized_as_it_is_filled(void)
{
  for (guint32 seed = 0; seed < ROUNDS; seed++) {
    g_auto(Offloaded) self = random_offloaded(seed);
    GraftPlan *plan = self.routed;
    gsize size = plan->stash_size, unpadded = 0;

    g_assert_cmpuint(plan->stashes->len, >, 1);
    for (guint i = 0; i < plan->stashes->len; i++)
      unpadded += g_array_index(plan->stashes, GraftBuffer, i).size;

    /* Sized without padding and filled with it, and then the other way round. */
    plan->stash_size = unpadded;
    g_assert_false(graft_plan_verify(plan, self.backend, NULL));
    plan->stash_size = size;
    for (guint i = 1; i < plan->stashes->len; i++) {
      GraftBuffer *stash = &g_array_index(plan->stashes, GraftBuffer, i);
      stash->offset = stash[-1].offset + stash[-1].size;
    }
    g_assert_false(graft_plan_verify(plan, self.backend, NULL));
  }
}

int
main(int argc, char **argv)
{
  test_init(&argc, &argv);
  g_test_add_func("/offload/verifier-misses-no-copy-and-no-wait",
                  test_verifier_misses_no_copy_and_no_wait);
  g_test_add_func("/offload/activation-stash-is-sized-as-it-is-filled",
                  test_activation_stash_is_sized_as_it_is_filled);
  return g_test_run();
}
