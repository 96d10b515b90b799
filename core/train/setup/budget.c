#include "train/setup/budget.h"

#include "plan/timing.h"
#include "runtime/pipeline-shapes.h"

#include <math.h>

/* Estimates: for a solid-state disk, and for the driver's staging of memory that is not pinned. */
#define DISK_BYTES_PER_SECOND 2e9
#define PAGEABLE_BYTES_PER_SECOND 8e9

/* A layout comes within this of the least that is possible, as a rule. Where it does not, the
 * search goes on. */
#define LAYOUT_LOSS 1.02

typedef struct {
  GraftPipeline *pipeline;
  const GraftOptions *options;
  GraftBudget budget;
  GraftGraph *graph; /* of the largest training step */
  guint n_shapes;    /* each with a plan of about that one's length */
  gsize margin;      /* what the estimates have turned out to miss */
} Search;

typedef struct {
  GraftPlanSettings settings;
  GraftBudget budget; /* what the plans themselves leave */
  gsize excess;       /* over that */
  gboolean overflows; /* the device */
  gboolean streams, ring_is_small;
  double seconds;
} Candidate;

GraftSpeeds
graft_budget_speeds(const GraftStageMemory *stage, GraftSpeeds speeds)
{
  double seconds = (double) (stage->streamed - stage->pageable) / speeds.link +
                   (double) (stage->pageable - stage->cold) / PAGEABLE_BYTES_PER_SECOND +
                   (double) stage->cold / DISK_BYTES_PER_SECOND;

  if (stage->streamed > 0)
    speeds.link = (double) stage->streamed / seconds;
  return speeds;
}

/* On the CPU the weights are mapped and the host is the device, so auto offloads nothing. */
static gboolean
may_offload(const GraftPipeline *pipeline, GraftToggle toggle)
{
  return toggle == GRAFT_TOGGLE_ON || (toggle == GRAFT_TOGGLE_AUTO && pipeline->device->gpu >= 0);
}

/* Encoders stay only if that leaves room for everything else at its fastest. */
void
graft_budget_arrange(GraftPipeline *pipeline, const GraftEntry *training,
                     const GraftOptions *options, GraftBudget budget)
{
  GraftOffload *offload = &pipeline->offload;

  *offload = (GraftOffload){
    .swaps_stages = options->offload_encoders == GRAFT_TOGGLE_ON,
    .stages[GRAFT_STAGE_TEXT].is_streamed = options->cache_text == GRAFT_TOGGLE_OFF,
    .stages[GRAFT_STAGE_IMAGES].is_streamed = TRUE, /* a VAE is small, and has much to compute */
    .stages[GRAFT_STAGE_MODULATION_CACHE] = {.is_streamed = TRUE, .is_of_main = TRUE},
    .stages[GRAFT_STAGE_OTHER_EXPERT].is_peer = TRUE,
    .main = options->offload_weights == GRAFT_TOGGLE_ON ? GRAFT_OFFLOAD_ALL : GRAFT_OFFLOAD_NONE,
    .budget = budget.device,
    .host_budget = budget.host,
  };

  g_autoptr(GraftArrangement) plain = graft_engine_arrange(pipeline->engine, training, *offload);
  if (plain->total > budget.device)
    offload->swaps_stages = may_offload(pipeline, options->offload_encoders);
  if (options->offload_weights == GRAFT_TOGGLE_AUTO &&
      may_offload(pipeline, options->offload_weights))
    offload->main = GRAFT_OFFLOAD_AS_NEEDED;
}

static GraftPlan *
estimate_plan(const Search *self, GraftPlanSettings settings)
{
  GraftPlan *plan =
    graft_plan_estimate(graft_graph_ref(self->graph), self->pipeline->device->backend, settings);

  plan->arena_size = graft_align((gsize) (LAYOUT_LOSS * (double) plan->arena_size) + self->margin);
  return plan;
}

static gsize
excess_of(const GraftArrangement *arrangement, GraftBudget budget)
{
  return arrangement->total - MIN(arrangement->total, budget.device) + arrangement->stash -
         MIN(arrangement->stash, budget.host);
}

static GraftBudget
budget_beside(const Search *self, const GraftPlan *plan)
{
  guint64 taken = MIN(self->n_shapes * graft_plan_bookkeeping_bytes(plan), self->budget.host);

  return (GraftBudget){self->budget.device - (self->pipeline->device->gpu < 0 ? taken : 0),
                       self->budget.host - taken};
}

static Candidate
evaluate(const Search *self, GraftPlanSettings settings, gboolean timed)
{
  const GraftDevice *device = self->pipeline->device;
  g_autoptr(GraftPlan) plan = estimate_plan(self, settings);
  GraftEntry entry = {.plan = plan};
  g_autoptr(GraftArrangement) arrangement =
    graft_engine_arrange(self->pipeline->engine, &entry, self->pipeline->offload);
  GraftStageMemory *stage = &arrangement->stages[GRAFT_STAGE_DENOISER];
  GraftBudget budget = budget_beside(self, plan);
  Candidate candidate = {settings,
                         budget,
                         excess_of(arrangement, budget),
                         arrangement->total > budget.device,
                         stage->streamed > 0,
                         stage->ring_is_small,
                         INFINITY};

  stage->alternates = FALSE; /* what a second area gains is unmeasured, so it decides nothing */
  /* The link is never measured, and many computers have half the PCIe lanes. */
  if (timed && candidate.excess == 0) {
    g_autoptr(GraftPlan) bound = graft_arrangement_bind(arrangement, &entry);
    GraftSpeeds speeds = device->backend->speeds(device->backend, device->precision);

    candidate.seconds = graft_plan_time(bound, graft_budget_speeds(stage, speeds)).seconds;
    speeds.link /= 2;
    candidate.seconds += graft_plan_time(bound, graft_budget_speeds(stage, speeds)).seconds;
  }
  return candidate;
}

typedef enum { KEEP_ALL_WEIGHTS, KEEP_A_FULL_RING, JUST_FIT, N_AIMS } Aim;

static gboolean
achieves(Candidate candidate, Aim aim)
{
  return candidate.excess == 0 && !(aim == KEEP_ALL_WEIGHTS && candidate.streams) &&
         !(aim == KEEP_A_FULL_RING && candidate.ring_is_small);
}

/* Sets one count of a plan's settings. */
typedef void Dial(const Search *self, GraftPlanSettings *settings, guint count);

static void
keep_attentions(const Search *self, GraftPlanSettings *settings, guint count)
{
  settings->kept_attentions = count;
}

/* Up to the number of blocks, so many repeat their elementwise work. Only then, up to twice that
 * number, do blocks repeat their matmuls too, which takes far longer for each byte. */
static void
repeat_more(const Search *self, GraftPlanSettings *settings, guint count)
{
  settings->elementwise_blocks = MIN(count, self->graph->n_blocks);
  settings->recomputed_blocks = count - settings->elementwise_blocks;
}

/* How far @dial can be turned from @safe toward @bold, and still achieve @aim. */
static guint
bisect(const Search *self, GraftPlanSettings settings, Dial *dial, guint safe, guint bold, Aim aim)
{
  while (safe != bold) {
    guint count = (safe + bold + (bold > safe ? 1 : 0)) / 2;

    dial(self, &settings, count);
    if (achieves(evaluate(self, settings, FALSE), aim))
      safe = count;
    else
      bold = bold > safe ? count - 1 : count + 1;
  }
  return safe;
}

static Candidate
time_at(const Search *self, GraftPlanSettings settings, Dial *dial, guint count)
{
  dial(self, &settings, count);
  return evaluate(self, settings, TRUE);
}

/* Recomputing more than the @least leaves room for more weights, which pays where their copies
 * cannot be hidden. The time falls and then rises, so ever smaller strides find its minimum. */
static Candidate
balance_with_copies(const Search *self, GraftPlanSettings settings, guint least, guint most)
{
  Candidate best = time_at(self, settings, repeat_more, least);
  guint at = least;

  for (guint stride = (most - least + 1) / 2; stride > 0;
       stride = stride > 1 ? (stride + 1) / 2 : 0) {
    guint counts[] = {at - MIN(stride, at - least), MIN(at + stride, most)}, before = at;

    for (int i = 0; i < 2 && at == before; i++) {
      Candidate other = counts[i] != at ? time_at(self, settings, repeat_more, counts[i]) : best;

      if (other.seconds < best.seconds) {
        best = other;
        at = counts[i];
      }
    }
  }
  return best;
}

/* A simpler plan, which comes earlier, gives way only to one that is clearly faster. Where none
 * fits, one that suits the device shows that it is the host which is short. */
static void
keep_better(Candidate *best, Candidate other)
{
  gboolean closer =
    other.overflows != best->overflows ? best->overflows : other.excess < best->excess;

  if (closer || (other.excess == 0 && other.seconds < 0.99 * best->seconds))
    *best = other;
}

/* Each aim is easier than the one before, so it takes no more recomputation. */
static void
try_recomputing(const Search *self, GraftPlanSettings settings, Candidate *best)
{
  guint most = 2 * self->graph->n_blocks;
  Candidate leanest = time_at(self, settings, repeat_more, most);

  for (Aim aim = 0; aim < N_AIMS; aim++) {
    if (!achieves(leanest, aim) || (aim == JUST_FIT && achieves(leanest, KEEP_A_FULL_RING)))
      continue;

    guint least = bisect(self, settings, repeat_more, most, 0, aim);
    keep_better(best, aim == KEEP_A_FULL_RING ? balance_with_copies(self, settings, least, most)
                                              : time_at(self, settings, repeat_more, least));
    most = least;
  }
  keep_better(best, leanest);
}

/* With @settings, which keep no attention, spends what room is left on that: nothing else saves as
 * much time for its memory. */
static void
try_keeping_attention(const Search *self, GraftPlanSettings settings, Candidate *best)
{
  Candidate leanest = evaluate(self, settings, TRUE);
  Aim aim = 0;

  keep_better(best, leanest);
  while (aim < N_AIMS && !achieves(leanest, aim))
    aim++;
  if (aim < N_AIMS && settings.recomputed_blocks > 0)
    keep_better(best,
                time_at(self, settings, keep_attentions,
                        bisect(self, settings, keep_attentions, 0, self->graph->n_blocks, aim)));
}

/* Where attention's result shares a base with a gate's, it can be kept with that or copied out. */
static void
try_recomputing_all(const Search *self, gboolean offload_activations, Candidate *best)
{
  guint blocks = self->options->recompute == GRAFT_TOGGLE_OFF ? 0 : GRAFT_ALL_BLOCKS;

  try_keeping_attention(self, (GraftPlanSettings){blocks, offload_activations, 0, 0}, best);
  if (blocks > 0)
    try_keeping_attention(self, (GraftPlanSettings){blocks, offload_activations, 0, blocks}, best);
}

static GraftPlanSettings
choose_settings(const Search *self)
{
  const GraftOptions *options = self->options;
  GraftPlanSettings plain = {options->recompute == GRAFT_TOGGLE_ON ? GRAFT_ALL_BLOCKS : 0,
                             options->offload_activations == GRAFT_TOGGLE_ON,
                             .kept_attentions = GRAFT_ALL_BLOCKS};
  g_autoptr(GraftPlan) plan = estimate_plan(self, plain);

  graft_budget_arrange(self->pipeline, &(GraftEntry){.plan = plan}, options, self->budget);

  Candidate best = evaluate(self, plain, TRUE);
  if (best.excess == 0 && !best.streams)
    return plain;
  if (options->recompute == GRAFT_TOGGLE_AUTO)
    try_recomputing(self, plain, &best);
  if (best.excess > 0 || best.streams)
    try_recomputing_all(self, plain.offload_activations, &best);

  /* Offloading all that a block keeps takes more RAM and more of the link than it is worth. */
  if (!plain.offload_activations && may_offload(self->pipeline, options->offload_activations) &&
      (best.excess > 0 || best.streams))
    try_recomputing_all(self, TRUE, &best);
  return best.settings;
}

gboolean
graft_budget_plan(GraftPipeline *pipeline, const GArray *training, const GraftOptions *options,
                  GraftBudget budget, GCancellable *cancellable, GError **error)
{
  g_autoptr(GraftGraph) graph =
    graft_pipeline_record(pipeline, g_array_index(training, GraftWork, 0));
  Search search = {pipeline, options, budget, graph, training->len, 0};

  for (int round = 0; graft_graph_check(graph, error); round++) {
    GraftPlanSettings before = pipeline->settings;

    pipeline->settings = choose_settings(&search);
    if (round > 0 && memcmp(&before, &pipeline->settings, sizeof before) != 0)
      graft_pipeline_drop(pipeline, GRAFT_WORK_TRAIN);
    if (!graft_pipeline_plan_all(pipeline, training, cancellable, error))
      return FALSE;

    g_autoptr(GraftArrangement) arrangement =
      graft_engine_arrange(pipeline->engine, NULL, pipeline->offload);
    Candidate expected = evaluate(&search, pipeline->settings, FALSE);
    gsize excess = excess_of(arrangement, expected.budget);
    if (excess == 0 || expected.excess > 0)
      return TRUE;
    search.margin = 2 * search.margin + excess;
  }
  return FALSE;
}
