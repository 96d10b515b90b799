#include "plan/arrangement.h"

#include "graph/int8.h"

static GraftWeightSet
new_residence(void)
{
  return (GraftWeightSet){g_ptr_array_new_with_free_func(g_free), g_hash_table_new(NULL, NULL), 0};
}

static void
clear_residence(GraftWeightSet *resident)
{
  g_ptr_array_unref(resident->homes);
  g_hash_table_unref(resident->by_identity);
}

static void
add_home(GraftWeightSet *resident, GraftBuffer home)
{
  if (graft_weight_set_find(resident, home.tensor) != NULL)
    return;
  home.offset = resident->size;
  resident->size += graft_align(home.size);
  g_ptr_array_add(resident->homes, g_memdup2(&home, sizeof home));
  g_hash_table_insert(resident->by_identity, (gpointer) graft_home_key(home.tensor),
                      resident->homes->pdata[resident->homes->len - 1]);
}

/* A quantised weight stays so at its home. One that is mapped needs no room there. */
static GraftBuffer
describe_home(const GraftBackend *backend, const GraftTensor *weight)
{
  if (backend->map != NULL)
    return (GraftBuffer){.tensor = weight};
  if (graft_is_quantised(weight) && weight->shape.rank > 1)
    return (GraftBuffer){weight, .size = graft_bytes(weight), .packed = TRUE};
  return (GraftBuffer){weight, .size = graft_working_bytes(weight)};
}

/* Gains and biases are too small to be worth moving. */
static void
take_stock(GraftArrangement *self, GraftWeightSet *weights, const GraftEntry *entry,
           gint64 n_parameters, gboolean stays)
{
  const GraftGraph *graph = entry->plan->graph;

  for (guint id = 0; id < graph->tensors->len; id++) {
    const GraftTensor *tensor = graph->tensors->pdata[id];

    if (tensor->role == GRAFT_ROLE_PARAMETER && tensor->slot == GRAFT_SLOT_STATE)
      self->slot_sizes[tensor->slot] = graft_bytes(tensor);
    else if (tensor->role == GRAFT_ROLE_PARAMETER)
      self->slot_sizes[tensor->slot] = n_parameters * graft_type_size(tensor->type);
    else if (tensor->role == GRAFT_ROLE_FROZEN &&
             graft_weight_set_find(&self->persistent, tensor) == NULL)
      add_home(stays || tensor->shape.rank == 1 ? &self->persistent : weights,
               describe_home(self->backend, tensor));
  }
  self->stages[entry->stage].arena = MAX(self->stages[entry->stage].arena, entry->plan->arena_size);
  self->stash = MAX(self->stash, entry->plan->stash_size);
}

/* The most that one operation fetches, that one block fetches, and that one operation unpacks. */
typedef struct {
  gsize operation, block, unpacked;
  gboolean unpacks_from_home;
} Traffic;

static Traffic
measure_traffic(const GraftArrangement *self, const GraftEntry *entries, guint n_entries, int stage,
                const GraftWeightSet *resident)
{
  Traffic most = {0};

  for (const GraftEntry *entry = entries; entry < entries + n_entries; entry++) {
    const GPtrArray *nodes = entry->plan->graph->nodes;
    gsize block = 0;

    for (guint n = 0; entry->stage == stage && n < nodes->len; n++) {
      const GraftNode *node = nodes->pdata[n];
      gsize fetched = 0, unpacked = 0;

      for (int i = 0; i < GRAFT_MAX_INPUTS && !node->backward; i++) {
        const GraftTensor *weight = node->in[i];

        if (!graft_is_frozen(weight))
          continue;

        const GraftBuffer *home = graft_weight_set_find(&self->persistent, weight);
        home = home != NULL ? home : graft_weight_set_find(resident, weight);
        fetched += home == NULL ? graft_align(graft_bytes(weight)) : 0;
        if (!graft_reads_packed(node, i) &&
            (home != NULL ? home->packed : graft_must_unpack(self->backend, weight))) {
          unpacked += graft_align(graft_working_bytes(weight));
          most.unpacks_from_home |= home != NULL;
        }
      }
      block = fetched + (n > 0 && node->block != 0 &&
                             node->block == ((GraftNode *) nodes->pdata[n - 1])->block
                           ? block
                           : 0);
      most = (Traffic){MAX(most.operation, fetched), MAX(most.block, block),
                       MAX(most.unpacked, unpacked), most.unpacks_from_home};
    }
  }
  return most;
}

static gsize
spare(gsize room, gsize taken)
{
  return (room - MIN(room, taken)) / GRAFT_ALIGNMENT * GRAFT_ALIGNMENT;
}

/* Spreads @room evenly along the network, so that all the way there is work to hide a copy behind.
 */
static void
house_some(GraftStageMemory *stage, const GraftWeightSet *weights, gsize room)
{
  double share = room >= weights->size ? 1 : (double) room / (double) weights->size;

  for (guint i = 0; i < weights->homes->len; i++) {
    const GraftBuffer *home = weights->homes->pdata[i];
    gsize size = graft_align(home->size);

    if (room > 0 &&
        (double) (stage->resident.size + size) <= share * (double) (home->offset + size))
      add_home(&stage->resident, *home);
    else
      stage->streamed += graft_bytes(home->tensor);
  }
}

/* With two blocks in the ring, one arrives while the other is recomputed and then derived. */
static void
arrange_stage(GraftArrangement *self, const GraftEntry *entries, guint n_entries, int index,
              const GraftWeightSet *weights, GraftWeightOffload streaming, gsize room)
{
  GraftStageMemory *stage = &self->stages[index];
  Traffic traffic = measure_traffic(self, entries, n_entries, index, weights);

  if (streaming == GRAFT_OFFLOAD_NONE ||
      (streaming == GRAFT_OFFLOAD_AS_NEEDED &&
       weights->size + traffic.unpacked + stage->arena <= room)) {
    house_some(stage, weights, G_MAXSIZE);
  } else {
    traffic = measure_traffic(self, entries, n_entries, index, &stage->resident);
    room = spare(room, traffic.unpacked + stage->arena);
    stage->ring = CLAMP(room, traffic.operation, 2 * traffic.block);
    stage->ring_is_small = stage->ring < 2 * traffic.block;
    house_some(stage, weights, streaming == GRAFT_OFFLOAD_ALL ? 0 : spare(room, stage->ring));
  }
  stage->unpacked = traffic.unpacked;
  stage->pageable = self->backend->pin != NULL ? stage->streamed : 0;
}

/* A second area for unpacking comes last, out of the @room that nothing else wants. Only the
 * denoiser gets one: another stage's would reach further into the denoiser's weights. */
static void
add_second_area(GraftArrangement *self, const GraftEntry *entries, guint n_entries, gsize room)
{
  GraftStageMemory *stage = &self->stages[GRAFT_MAIN_STAGE];

  stage->alternates =
    stage->unpacked > 0 && graft_stage_size(stage) + stage->unpacked <= room &&
    measure_traffic(self, entries, n_entries, GRAFT_MAIN_STAGE, &stage->resident).unpacks_from_home;
  if (stage->alternates)
    stage->unpacked *= 2;
}

/* Evenly, as homes are given. Pinned pages cannot be taken back, so an eighth of the @room is left
 * for the desktop and for reading files. */
static void
pin_some(GraftArrangement *self, const GraftWeightSet *weights, gsize room, gsize limit)
{
  GraftStageMemory *stage = &self->stages[GRAFT_MAIN_STAGE];
  gsize budget = MIN(room - room / 8, limit), passed = 0;

  for (guint i = 0; i < weights->homes->len; i++) {
    const GraftTensor *weight = ((const GraftBuffer *) weights->homes->pdata[i])->tensor;
    gsize size = graft_bytes(weight), offset = self->pinned.size;

    if (graft_weight_set_find(&stage->resident, weight) != NULL ||
        graft_weight_set_find(&self->persistent, weight) != NULL)
      continue;
    passed += size;
    if (offset / GRAFT_PIN_PIECE != (offset + size - 1) / GRAFT_PIN_PIECE)
      offset = graft_round_up((gint64) offset, GRAFT_PIN_PIECE);
    if (size > GRAFT_PIN_PIECE || offset + size > budget ||
        (double) (offset + size) > (double) budget * (double) passed / (double) stage->streamed)
      continue;
    self->pinned.size = offset;
    stage->pageable -= size;
    add_home(&self->pinned, (GraftBuffer){weight, .size = size});
  }
}

/* Weights are read in a cycle, so a cache that cannot hold all of a stage's holds none in time. */
static void
find_cold(GraftArrangement *self, gsize room)
{
  for (GraftStageMemory *stage = self->stages; stage < self->stages + GRAFT_MAX_STAGES; stage++) {
    stage->cold = stage->pageable > room ? stage->pageable : 0;
    room -= stage->pageable - stage->cold;
  }
}

static gboolean
stage_stays(int stage, GraftOffload offload)
{
  if (offload.stages[stage].is_of_main && offload.main == GRAFT_OFFLOAD_ALL)
    return FALSE;
  return stage != GRAFT_MAIN_STAGE && !offload.swaps_stages;
}

GraftArrangement *
graft_arrangement_new(const GraftBackend *backend, gint64 n_parameters, const GraftEntry *entries,
                      guint n_entries, GraftOffload offload)
{
  GraftArrangement *self = g_new0(GraftArrangement, 1);
  GraftWeightSet weights[GRAFT_MAX_STAGES]; /* as they would lie if all had homes */
  gsize others = 0;

  self->backend = backend;
  self->slot_sizes[GRAFT_SLOT_MASTERS] = n_parameters * sizeof(float);
  self->persistent = new_residence();
  self->pinned = new_residence();
  for (int stage = 0; stage < GRAFT_MAX_STAGES; stage++) {
    self->stages[stage].resident = new_residence();
    weights[stage] = new_residence();
  }
  /* What stays comes first, so that a stage that shares it makes no copy of its own. */
  for (int stays = TRUE; stays >= FALSE; stays--)
    for (const GraftEntry *entry = entries; entry < entries + n_entries; entry++)
      if (stage_stays(entry->stage, offload) == stays)
        take_stock(self, &weights[entry->stage], entry, n_parameters, stays);
  for (GraftSlot slot = 0; slot < GRAFT_N_SLOTS; slot++)
    self->parameters += graft_align(self->slot_sizes[slot]);

  gsize fixed = self->parameters + self->persistent.size, room = spare(offload.budget, fixed);
  for (int stage = GRAFT_MAX_STAGES; stage-- > 0;) {
    GraftWeightOffload streaming =
      offload.stages[stage].is_streamed ? GRAFT_OFFLOAD_ALL : GRAFT_OFFLOAD_AS_NEEDED;

    /* Unless the encoders come and go, their arenas must keep clear of the denoiser's weights. */
    if (stage == GRAFT_MAIN_STAGE && !offload.swaps_stages)
      self->stages[stage].arena = MAX(self->stages[stage].arena, others);
    arrange_stage(self, entries, n_entries, stage, &weights[stage],
                  stage == GRAFT_MAIN_STAGE ? offload.main : streaming, room);
    others = MAX(others, graft_stage_size(&self->stages[stage]));
  }
  add_second_area(self, entries, n_entries, room);
  self->total = fixed + MAX(others, graft_stage_size(&self->stages[GRAFT_MAIN_STAGE]));
  if (backend->pin != NULL)
    pin_some(self, &weights[GRAFT_MAIN_STAGE], spare(offload.host_budget, self->stash),
             spare(backend->pin_limit, self->stash));
  find_cold(self, spare(offload.host_budget, self->stash + self->pinned.size));
  for (int stage = 0; stage < GRAFT_MAX_STAGES; stage++)
    clear_residence(&weights[stage]);
  return self;
}

void
graft_arrangement_free(GraftArrangement *arrangement)
{
  for (int stage = 0; stage < GRAFT_MAX_STAGES; stage++)
    clear_residence(&arrangement->stages[stage].resident);
  clear_residence(&arrangement->persistent);
  clear_residence(&arrangement->pinned);
  g_free(arrangement);
}

static gboolean
has_weights(const GraftGraph *graph)
{
  for (guint id = 0; id < graph->tensors->len; id++)
    if (graft_is_frozen(graph->tensors->pdata[id]))
      return TRUE;
  return FALSE;
}

GraftPlan *
graft_arrangement_bind(const GraftArrangement *arrangement, const GraftEntry *entry)
{
  const GraftStageMemory *stage = &arrangement->stages[entry->stage];
  gboolean needed = has_weights(entry->plan->graph);

  return graft_plan_offload_weights(entry->plan, arrangement->backend, &arrangement->persistent,
                                    &stage->resident, needed ? stage->ring : 0,
                                    needed && stage->alternates ? stage->unpacked / 2 : 0);
}
