#include "plan/arrangement.h"

#include "graph/int8.h"

static GraftWeightSet
weight_set_new(void)
{
  return (GraftWeightSet){g_ptr_array_new_with_free_func(g_free), g_hash_table_new(NULL, NULL), 0};
}

static void
weight_set_clear(GraftWeightSet *set)
{
  g_ptr_array_unref(set->buffers);
  g_hash_table_unref(set->by_identity);
}

static void
add_weight(GraftWeightSet *set, GraftBuffer resident)
{
  if (graft_weight_set_find(set, resident.tensor) != NULL)
    return;
  resident.offset = set->size;
  set->size += graft_align(resident.size);
  g_ptr_array_add(set->buffers, g_memdup2(&resident, sizeof resident));
  g_hash_table_insert(set->by_identity, (gpointer) graft_weight_key(resident.tensor),
                      set->buffers->pdata[set->buffers->len - 1]);
}

/* A quantised weight stays quantised while it is resident. One that is mapped needs no room. */
static GraftBuffer
describe_resident(const GraftBackend *backend, const GraftTensor *weight)
{
  if (backend->map != NULL)
    return (GraftBuffer){.tensor = weight};
  if (graft_is_quantised(weight) && weight->shape.rank > 1)
    return (GraftBuffer){weight, .size = graft_bytes(weight), .packed = TRUE};
  return (GraftBuffer){weight, .size = graft_working_bytes(weight)};
}

/* Gains and biases are too small to be worth moving. */
static void
collect_weights(GraftArrangement *self, GraftWeightSet *weights, const GraftEntry *entry,
                gint64 n_parameters, gboolean persistent)
{
  const GraftGraph *graph = entry->plan->graph;

  for (guint id = 0; id < graph->tensors->len; id++) {
    const GraftTensor *tensor = graph->tensors->pdata[id];

    if (tensor->role == GRAFT_ROLE_PARAMETER && graft_slot_has_own_layout(tensor->slot))
      self->slot_sizes[tensor->slot] =
        MAX(self->slot_sizes[tensor->slot],
            graft_type_bytes(tensor->type, tensor->offset + graft_elements(tensor)));
    else if (tensor->role == GRAFT_ROLE_PARAMETER)
      self->slot_sizes[tensor->slot] = n_parameters * graft_type_size(tensor->type);
    else if (tensor->role == GRAFT_ROLE_FROZEN &&
             graft_weight_set_find(&self->persistent, tensor) == NULL)
      add_weight(persistent || tensor->shape.rank == 1 ? &self->persistent : weights,
                 describe_resident(self->backend, tensor));
  }
  self->stages[entry->stage].arena = MAX(self->stages[entry->stage].arena, entry->plan->arena_size);
  self->stash = MAX(self->stash, entry->plan->stash_size);
}

/* The most that one operation fetches, that one block fetches, and that one operation unpacks. */
typedef struct {
  gsize operation, block, unpacked;
  gboolean unpacks_resident;
} Traffic;

static Traffic
measure_traffic(const GraftArrangement *self, const GraftEntry *entries, guint n_entries, int stage,
                const GraftWeightSet *set)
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

        const GraftBuffer *resident = graft_weight_set_find(&self->persistent, weight);
        resident = resident != NULL ? resident : graft_weight_set_find(set, weight);
        fetched += resident == NULL ? graft_align(graft_bytes(weight)) : 0;
        if (!graft_reads_packed(node, i) &&
            (resident != NULL ? resident->packed : graft_must_unpack(self->backend, weight))) {
          unpacked += graft_align(graft_working_bytes(weight));
          most.unpacks_resident |= resident != NULL;
        }
      }
      block = fetched + (n > 0 && node->block != 0 &&
                             node->block == ((GraftNode *) nodes->pdata[n - 1])->block
                           ? block
                           : 0);
      most = (Traffic){MAX(most.operation, fetched), MAX(most.block, block),
                       MAX(most.unpacked, unpacked), most.unpacks_resident};
    }
  }
  return most;
}

static gsize
spare(gsize room, gsize taken)
{
  return (room - MIN(room, taken)) / GRAFT_ALIGNMENT * GRAFT_ALIGNMENT;
}

/* Spreads @room evenly along the network, so that all the way there is work to hide a copy
 * behind. */
static void
keep_some_resident(GraftStageMemory *stage, const GraftWeightSet *weights, gsize room)
{
  double share = room >= weights->size ? 1 : (double) room / (double) weights->size;

  for (guint i = 0; i < weights->buffers->len; i++) {
    const GraftBuffer *resident = weights->buffers->pdata[i];
    gsize size = graft_align(resident->size);

    if (room > 0 &&
        (double) (stage->resident.size + size) <= share * (double) (resident->offset + size))
      add_weight(&stage->resident, *resident);
    else
      stage->streamed += graft_bytes(resident->tensor);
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
    keep_some_resident(stage, weights, G_MAXSIZE);
  } else {
    traffic = measure_traffic(self, entries, n_entries, index, &stage->resident);
    room = spare(room, traffic.unpacked + stage->arena);
    stage->ring = CLAMP(room, traffic.operation, 2 * traffic.block);
    stage->ring_is_small = stage->ring < 2 * traffic.block;
    keep_some_resident(stage, weights,
                       streaming == GRAFT_OFFLOAD_ALL ? 0 : spare(room, stage->ring));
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
    measure_traffic(self, entries, n_entries, GRAFT_MAIN_STAGE, &stage->resident).unpacks_resident;
  if (stage->alternates)
    stage->unpacked *= 2;
}

/* Spread evenly, as the resident ones are. */
static void
pin_some(GraftArrangement *self, GraftStageMemory *stage, const GraftWeightSet *weights,
         gsize budget)
{
  gsize first = self->pinned.size, passed = 0;

  for (guint i = 0; i < weights->buffers->len; i++) {
    const GraftTensor *weight = ((const GraftBuffer *) weights->buffers->pdata[i])->tensor;
    gsize size = graft_bytes(weight), offset = self->pinned.size;

    if (graft_weight_set_find(&stage->resident, weight) != NULL ||
        graft_weight_set_find(&self->persistent, weight) != NULL)
      continue;
    passed += size;
    if (offset / GRAFT_PIN_CHUNK != (offset + size - 1) / GRAFT_PIN_CHUNK)
      offset = graft_round_up((gint64) offset, GRAFT_PIN_CHUNK);
    if (size > GRAFT_PIN_CHUNK || offset - first + size > budget ||
        (double) (offset - first + size) >
          (double) budget * (double) passed / (double) stage->streamed)
      continue;
    self->pinned.size = offset;
    stage->pageable -= size;
    add_weight(&self->pinned, (GraftBuffer){weight, .size = size});
  }
}

static gboolean
is_like_main(int stage, GraftOffload offload)
{
  return stage == GRAFT_MAIN_STAGE || offload.stages[stage].is_peer;
}

/* Pinned pages cannot be taken back, so an eighth of the room is left for the desktop and for
 * reading files. */
static void
pin_streamed(GraftArrangement *self, const GraftWeightSet *weights, GraftOffload offload)
{
  gsize room = spare(offload.host_budget, self->stash), count = 0;
  gsize budget = MIN(room - room / 8, spare(self->backend->pin_limit, self->stash));

  for (int stage = 0; stage < GRAFT_MAX_STAGES; stage++)
    count += is_like_main(stage, offload) && self->stages[stage].streamed > 0;
  for (int stage = 0; stage < GRAFT_MAX_STAGES; stage++)
    if (is_like_main(stage, offload))
      pin_some(self, &self->stages[stage], &weights[stage], budget / MAX(count, 1));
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
is_persistent_stage(int stage, GraftOffload offload)
{
  if (offload.stages[stage].is_of_main && offload.main == GRAFT_OFFLOAD_ALL)
    return FALSE;
  return !is_like_main(stage, offload) && !offload.swaps_stages;
}

GraftArrangement *
graft_arrangement_new(const GraftBackend *backend, gint64 n_parameters, const GraftEntry *entries,
                      guint n_entries, GraftOffload offload)
{
  GraftArrangement *self = g_new0(GraftArrangement, 1);
  GraftWeightSet weights[GRAFT_MAX_STAGES]; /* as they would lie if all were resident */
  gsize others = 0;

  self->backend = backend;
  self->slot_sizes[GRAFT_SLOT_MASTERS] = n_parameters * sizeof(float);
  self->persistent = weight_set_new();
  self->pinned = weight_set_new();
  for (int stage = 0; stage < GRAFT_MAX_STAGES; stage++) {
    self->stages[stage].resident = weight_set_new();
    weights[stage] = weight_set_new();
  }
  /* Persistent weights come first, so that a stage that shares it makes no copy of its own. */
  for (int persistent = TRUE; persistent >= FALSE; persistent--)
    for (const GraftEntry *entry = entries; entry < entries + n_entries; entry++)
      if (is_persistent_stage(entry->stage, offload) == persistent)
        collect_weights(self, &weights[entry->stage], entry, n_parameters, persistent);
  for (GraftSlot slot = 0; slot < GRAFT_N_SLOTS; slot++)
    self->parameters += graft_align(self->slot_sizes[slot]);

  gsize fixed = self->parameters + self->persistent.size, room = spare(offload.budget, fixed);
  for (int stage = 0; stage < GRAFT_MAX_STAGES; stage++) {
    if (is_like_main(stage, offload))
      continue;
    arrange_stage(self, entries, n_entries, stage, &weights[stage],
                  offload.stages[stage].is_streamed ? GRAFT_OFFLOAD_ALL : GRAFT_OFFLOAD_AS_NEEDED,
                  room);
    others = MAX(others, graft_stage_size(&self->stages[stage]));
  }
  for (int stage = 0; stage < GRAFT_MAX_STAGES; stage++) {
    if (!is_like_main(stage, offload) ||
        (stage != GRAFT_MAIN_STAGE && self->stages[stage].arena == 0))
      continue;
    /* Unless the encoders come and go, their arenas must keep clear of the denoiser's weights. */
    if (!offload.swaps_stages)
      self->stages[stage].arena = MAX(self->stages[stage].arena, others);
    arrange_stage(self, entries, n_entries, stage, &weights[stage], offload.main, room);
  }
  add_second_area(self, entries, n_entries, room);
  for (int stage = 0; stage < GRAFT_MAX_STAGES; stage++)
    self->total = MAX(self->total, fixed + graft_stage_size(&self->stages[stage]));
  if (backend->pin != NULL)
    pin_streamed(self, weights, offload);
  find_cold(self, spare(offload.host_budget, self->stash + self->pinned.size));
  for (int stage = 0; stage < GRAFT_MAX_STAGES; stage++)
    weight_set_clear(&weights[stage]);
  return self;
}

void
graft_arrangement_free(GraftArrangement *arrangement)
{
  for (int stage = 0; stage < GRAFT_MAX_STAGES; stage++)
    weight_set_clear(&arrangement->stages[stage].resident);
  weight_set_clear(&arrangement->persistent);
  weight_set_clear(&arrangement->pinned);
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
