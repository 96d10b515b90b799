/* Divides a device's memory among all the plans of a run:
 *
 *   | parameter buffer | persistent weights | the current stage's weights →    ← the plan's arena |
 *
 * A stage's weights arrive when one of its plans runs, and are simply overwritten by another's, or
 * by an arena that reaches that far. Those that are not resident are fetched by the plans
 * themselves. */
#pragma once

#include "plan/plan.h"

/* A stage is the plans that share their weights. Whoever admits the plans numbers the stages. The
 * main one has the first claim to the device, since it runs in every step. */
#define GRAFT_MAIN_STAGE 0
#define GRAFT_MAX_STAGES 16

typedef struct {
  const GraftPlan *plan;
  int stage;
  gboolean repeats; /* it is worth capturing, where the device can */
} GraftEntry;

typedef enum { GRAFT_OFFLOAD_NONE, GRAFT_OFFLOAD_AS_NEEDED, GRAFT_OFFLOAD_ALL } GraftWeightOffload;

typedef struct {
  GraftWeightOffload main;
  gboolean swaps_stages; /* the other stages come and go, rather than persist */
  struct {
    gboolean is_streamed; /* it runs in every step, so it must not push the main stage out */
    gboolean is_of_main;  /* it does not persist if all of the main stage's weights are offloaded */
    gboolean is_peer;     /* it takes turns with the main stage, and is arranged like that */
  } stages[GRAFT_MAX_STAGES];
  gsize budget; /* of the device, for all of this */
  gsize
    host_budget; /* for the stash, pinned weights, and the system's cache of the other weights */
} GraftOffload;

typedef struct {
  GraftWeightSet resident;
  gsize ring, unpacked, arena; /* the last is without the other two */
  gsize streamed;              /* bytes of weights that are not resident */
  gsize pageable, cold;        /* of those: what is not pinned, and what RAM cannot even cache */
  gboolean ring_is_small;      /* the ring is too small to keep the copies ahead */
  gboolean alternates; /* unpacked is two areas, so that one is filled while the other is read */
} GraftStageMemory;

typedef struct {
  const GraftBackend *backend;
  gsize slot_sizes[GRAFT_N_SLOTS]; /* 0 for one that no plan uses */
  gsize parameters;
  GraftWeightSet persistent;
  GraftStageMemory stages[GRAFT_MAX_STAGES];
  gsize total; /* above the budget if nothing less is possible */

  /* On the host, in chunks. */
  GraftWeightSet pinned;
  gsize stash;
} GraftArrangement;

GraftArrangement *graft_arrangement_new(const GraftBackend *backend, gint64 n_parameters,
                                        const GraftEntry *entries, guint n_entries,
                                        GraftOffload offload);
void graft_arrangement_free(GraftArrangement *arrangement);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftArrangement, graft_arrangement_free)

/* @entry's plan, with the copies that bring its weights. It must not outlive @arrangement. */
GraftPlan *graft_arrangement_bind(const GraftArrangement *arrangement, const GraftEntry *entry);

/* What one stage takes of the device, without the parameter buffer and the persistent weights. */
static inline gsize
graft_stage_size(const GraftStageMemory *stage)
{
  return stage->resident.size + stage->ring + stage->unpacked + stage->arena;
}
