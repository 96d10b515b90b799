/* Plans with copies on other streams: the verifier misses none that is removed, and no race. */
#include "support.h"

#include "plan/arrangement.h"
#include "plan/timing.h"

#define ROUNDS 12
#define ROOMY G_MAXINT /* bytes, for all that these plans could want */
#define WIDTH 13L      /* so that no buffer's size is a multiple of the alignment */
#define TOKENS 21L

typedef struct {
  GraftBackend *backend;
  GraftPlan *plan, *bound;
  GraftArrangement *arrangement;
} Offloaded;

static void
offloaded_clear(Offloaded *self)
{
  graft_plan_free(self->bound);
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
random_graph(GRand *rng, GraftDataType narrow)
{
  static const char identities[64];
  GraftGraph *graph = graft_graph_new(GRAFT_F32);
  GraftTensor *input = graft_graph_input(graph, "x", GRAFT_F32, GRAFT_SHAPE(1, TOKENS, WIDTH));
  GraftTensor *weights = graft_graph_input(graph, "weights", GRAFT_F32, GRAFT_SHAPE(1)), *x = input;
  GraftShape square = GRAFT_SHAPE(WIDTH, WIDTH);
  gint64 used = 0;

  for (int block = g_rand_int_range(rng, 4, 7); block > 0; block--) {
    graft_graph_begin_block(graph);
    x = graft_op_linear(x, graft_graph_trained(graph, used * WIDTH * WIDTH, square),
                        (GraftEpilogue){.scale = 1});
    for (int layer = g_rand_int_range(rng, 1, 4); layer > 0; layer--) {
      GraftDataType type = g_rand_boolean(rng) ? GRAFT_F32 : narrow;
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

/* Every weight is fetched, through a ring of a random size, and every activation is offloaded. */
static Offloaded
random_offloaded(guint32 seed)
{
  g_autoptr(GRand) rng = g_rand_new_with_seed(seed);
  GraftPlanSettings settings = {seed % 2 == 0 ? 0 : GRAFT_ALL_BLOCKS, TRUE, seed % 3, seed % 5};
  Offloaded self = {.backend = graft_cpu_backend_new(1)};

  self.backend->must_unpack = is_not_fp32;
  self.plan = graft_plan_new(random_graph(rng, GRAFT_BF16), self.backend, settings, NULL);

  GraftEntry entry = {.plan = self.plan};
  GraftOffload offload = {.main = GRAFT_OFFLOAD_ALL,
                          .budget = self.plan->arena_size + g_rand_int_range(rng, 0, 6000)};
  self.arrangement = graft_arrangement_new(self.backend, 0, &entry, 1, offload);
  self.bound = graft_arrangement_bind(self.arrangement, &entry);
  g_assert_true(graft_plan_verify(self.bound, self.backend, NULL));
  return self;
}

/* A GPU with @budget, which keeps what weights it can. Half of them are quantised. */
static Offloaded
random_quantised(guint32 seed, gsize budget)
{
  g_autoptr(GRand) rng = g_rand_new_with_seed(seed);
  GraftPlanSettings settings = {.recomputed_blocks = seed % 2 == 0 ? 0 : GRAFT_ALL_BLOCKS};
  Offloaded self = {.backend = graft_cpu_backend_new(1)};

  self.backend->map = NULL;
  self.backend->must_unpack = is_not_fp32;
  self.plan = graft_plan_new(random_graph(rng, GRAFT_E4M3), self.backend, settings, NULL);

  GraftEntry entry = {.plan = self.plan};
  GraftOffload offload = {.main = GRAFT_OFFLOAD_AS_NEEDED, .budget = budget};
  self.arrangement = graft_arrangement_new(self.backend, 0, &entry, 1, offload);
  self.bound = graft_arrangement_bind(self.arrangement, &entry);
  g_assert_true(graft_plan_verify(self.bound, self.backend, NULL));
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

  for (int i = 0; i < GRAFT_MAX_INPUTS && other->action != GRAFT_WAIT_EVENT; i++)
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
      gboolean awaited =
        a->action == GRAFT_WAIT_EVENT && b->action == GRAFT_RECORD_EVENT && a->index == b->index;

      if (row[earlier])
        continue;
      if (a->stream == b->stream || awaited)
        for (gsize i = 0; i <= earlier; i++)
          row[i] |= follows[earlier * count + i];
      else if (a->action != GRAFT_WAIT_EVENT && (disturbs(plan, a, b) || disturbs(plan, b, a)))
        return TRUE;
    }
  }
  return FALSE;
}

/* Whether the copy at @time brings what already lies there, as one may where the pass turns. */
static gboolean
is_needless(const GraftPlan *plan, guint time)
{
  int index = graft_plan_instruction(plan, time)->target;

  while (index != GRAFT_NO_BUFFER && time-- > 0) {
    const GraftInstruction *earlier = graft_plan_instruction(plan, time);

    if (writes_into(plan, earlier, index))
      return earlier->target != GRAFT_NO_BUFFER &&
             graft_plan_buffer(plan, earlier->target)->tensor ==
               graft_plan_buffer(plan, index)->tensor &&
             graft_plan_buffer(plan, earlier->target)->offset ==
               graft_plan_buffer(plan, index)->offset;
  }
  return FALSE;
}

TEST(verifier_misses_no_copy_and_no_wait)
{
  int copies[GRAFT_WAIT_EVENT] = {0}, waits[GRAFT_N_STREAMS] = {0};

  for (guint32 seed = 0; seed < ROUNDS + ROUNDS / 2; seed++) {
    g_auto(Offloaded) self = seed < ROUNDS ? random_offloaded(seed) : random_quantised(seed, ROOMY);
    GraftPlan *plan = self.bound;

    g_assert_false(has_race(plan));
    for (guint i = 0; i < plan->instructions->len; i++) {
      GraftInstruction removed = *graft_plan_instruction(plan, i);

      if (removed.action == GRAFT_RECORD_EVENT || removed.action == GRAFT_COMPUTE ||
          is_needless(plan, i))
        continue;
      g_array_remove_index(plan->instructions, i);
      /* Some waits say again what another has said. */
      if (removed.action != GRAFT_WAIT_EVENT || has_race(plan)) {
        g_assert_false(graft_plan_verify(plan, self.backend, NULL));
        ++*(removed.action == GRAFT_WAIT_EVENT ? &waits[removed.stream] : &copies[removed.action]);
      }
      g_array_insert_val(plan->instructions, i, removed);
    }
  }
  for (GraftAction action = GRAFT_FETCH; action <= GRAFT_RESTORE; action++)
    g_assert_cmpint(copies[action], >=, ROUNDS);
  for (GraftStream stream = 0; stream < GRAFT_N_STREAMS; stream++)
    g_assert_cmpint(waits[stream], >=, ROUNDS);
}

TEST(activation_stash_is_sized_as_it_is_filled)
{
  for (guint32 seed = 0; seed < ROUNDS; seed++) {
    g_auto(Offloaded) self = random_offloaded(seed);
    GraftPlan *plan = self.bound;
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

/* How many weights are unpacked beside the operation that reads the one before. */
static int
count_overlaps(const GraftPlan *plan, int *unpacked)
{
  g_autofree int *begun = g_new0(int, plan->n_events + 1); /* such operations, by event */
  int operations = 0, awaited = 0, overlaps = 0;

  *unpacked = 0;
  for (guint time = 0; time < plan->instructions->len; time++) {
    const GraftInstruction *instruction = graft_plan_instruction(plan, time);
    gboolean aside = instruction->stream == GRAFT_STREAM_UNPACKING;

    if (instruction->action == GRAFT_COMPUTE)
      operations = *unpacked;
    else if (instruction->action == GRAFT_RECORD_EVENT)
      begun[instruction->index] = operations;
    else if (instruction->action == GRAFT_WAIT_EVENT && aside)
      awaited = begun[instruction->index];
    *unpacked += instruction->action == GRAFT_UNPACK;
    overlaps += instruction->action == GRAFT_UNPACK && aside && awaited < operations;
  }
  return overlaps;
}

TEST(unpacking_overlaps_where_there_is_room)
{
  GraftSpeeds slow_memory = {1e15, 1e6, 1e6, {0}}, slow_arithmetic = {1e3, 1e6, 1e6, {0}};
  gsize area = graft_align(WIDTH * WIDTH * sizeof(float));

  for (guint32 seed = 0; seed < ROUNDS; seed++) {
    g_auto(Offloaded) roomy = random_quantised(seed, ROOMY);
    gsize total = roomy.arrangement->total;
    g_auto(Offloaded) exact = random_quantised(seed, total),
                      tight = random_quantised(seed, total - 1);
    int unpacked, overlaps = count_overlaps(exact.bound, &unpacked);

    g_assert_cmpint(overlaps, >, 0);
    g_assert_cmpint(overlaps, ==, unpacked - 1);
    g_assert_cmpuint(exact.bound->arena_size, ==, exact.plan->arena_size + 2 * area);

    /* The second area is the first thing to go. */
    g_assert_cmpint(count_overlaps(tight.bound, &unpacked), ==, 0);
    g_assert_cmpuint(tight.arrangement->total, ==, total - area);
    g_assert_cmpuint(tight.arrangement->stages[GRAFT_MAIN_STAGE].streamed, ==, 0);

    g_assert_cmpfloat(graft_plan_time(exact.bound, slow_memory).seconds, ==,
                      graft_plan_time(tight.bound, slow_memory).seconds);
    g_assert_cmpfloat(graft_plan_time(exact.bound, slow_arithmetic).seconds, <,
                      graft_plan_time(tight.bound, slow_arithmetic).seconds);
  }
}

/* With two areas whatever the budget, for some resident weights and some streamed ones. */
TEST(unpacking_aside_leaves_the_ring_alone)
{
  GraftSpeeds slow_link = {1e15, 1e15, 1e3, {0}};
  int mixed = 0;

  for (guint32 seed = 0; seed < ROUNDS; seed++) {
    g_auto(Offloaded) roomy = random_quantised(seed, ROOMY);
    const GraftWeightSet *all = &roomy.arrangement->stages[GRAFT_MAIN_STAGE].resident;
    gsize area = graft_align(WIDTH * WIDTH * sizeof(float));
    int unpacked;

    /* The first weight stays resident, and every second one after it. */
    for (guint i = 1; i < all->buffers->len; i += 2)
      g_hash_table_remove(all->by_identity,
                          graft_weight_key(((GraftBuffer *) all->buffers->pdata[i])->tensor));

    g_autoptr(GraftPlan) one = graft_plan_offload_weights(
      roomy.plan, roomy.backend, &roomy.arrangement->persistent, all, 2 * area, 0);
    g_autoptr(GraftPlan) two = graft_plan_offload_weights(
      roomy.plan, roomy.backend, &roomy.arrangement->persistent, all, 2 * area, area);
    GraftTiming before = graft_plan_time(one, slow_link), after = graft_plan_time(two, slow_link);
    int overlaps = count_overlaps(two, &unpacked);

    g_assert_true(graft_plan_verify(two, roomy.backend, NULL));
    g_assert_false(has_race(two));
    g_assert_cmpuint(after.fetched, ==, before.fetched);
    g_assert_cmpfloat_with_epsilon(after.waiting, before.waiting, 1e-9);
    mixed += overlaps > 0 && overlaps < unpacked - 1;
  }
  g_assert_cmpint(mixed, >, 0);
}
