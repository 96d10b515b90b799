/* Runs plans. It owns all of a run's device memory, and what is pinned for it on the host. All
 * plans are admitted first, then arranged, and then the memory is allocated once: a step allocates
 * nothing. */
#pragma once

#include "base/progress.h"
#include "plan/arrangement.h"
#include "plan/profile.h"

typedef struct GraftEngine GraftEngine;

/* The caller's memory for one input or output of a graph. A list of them ends with {0}. */
typedef struct {
  const char *name;
  const void *input;
  void *output;
} GraftPort;

/* @backend must outlive the engine, and so must each plan. */
GraftEngine *graft_engine_new(GraftBackend *backend, gint64 n_parameters);
void graft_engine_free(GraftEngine *engine);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftEngine, graft_engine_free)

void graft_engine_admit(GraftEngine *engine, GraftEntry entry);
void graft_engine_dismiss(GraftEngine *engine, const GraftPlan *plan);

/* How the memory would be divided, with one @more entry if that is not NULL. */
GraftArrangement *graft_engine_arrange(const GraftEngine *engine, const GraftEntry *more,
                                       GraftOffload offload);

/* Verifies every plan with its copies, and allocates. The parameter buffer starts as zeros. */
gboolean graft_engine_start(GraftEngine *engine, GraftOffload offload,
                            const GraftProgress *progress, GError **error);

/* Copies the denoiser's streamed weights to pinned memory; until then they come from their files.
 * Call it once the encoders are done, whose files need that RAM first. @unpinned gets the bytes for
 * which the system refused. */
gboolean graft_engine_pin(GraftEngine *engine, gsize *unpinned, const GraftProgress *progress,
                          GError **error);

/* While it has a @profile, the engine waits for every operation, and adds its time to that. */
void graft_engine_set_profile(GraftEngine *engine, GraftProfile *profile);

/* Queues @plan. Its inputs are free at once, and its outputs are there after the next wait. */
gboolean graft_engine_submit(GraftEngine *engine, const GraftPlan *plan, const GraftPort *ports,
                             GCancellable *cancellable, GError **error);
gboolean graft_engine_wait(GraftEngine *engine, GError **error);

/* For work on a slot that no plan can do, such as a sum between GPUs. */
GraftDeviceAddress graft_engine_locate_slot(const GraftEngine *engine, GraftSlot slot);

/* For the slots in fp32. Only reading waits. */
void graft_engine_write_slot(GraftEngine *engine, GraftSlot slot, const float *values);
void graft_engine_clear_slot(GraftEngine *engine, GraftSlot slot);
gboolean graft_engine_read_slot(GraftEngine *engine, GraftSlot slot, float *values, GError **error);
