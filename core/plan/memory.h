/* The memory behind an arrangement: where everything is, and which weights are there now. */
#pragma once

#include "base/progress.h"
#include "plan/arrangement.h"

typedef struct GraftMemory GraftMemory;

/* Allocates, and brings the persistent weights. It borrows @arrangement. */
GraftMemory *graft_memory_new(GraftBackend *backend, const GraftArrangement *arrangement,
                              const GraftProgress *progress, GError **error);
void graft_memory_free(GraftMemory *memory);

/* See graft_engine_pin(). */
gboolean graft_memory_pin(GraftMemory *memory, gsize *unpinned, const GraftProgress *progress,
                          GError **error);

/* Brings what is missing of the weights that @plan expects to be resident, and notes which others
 * its arena will overwrite. */
gboolean graft_memory_prepare(GraftMemory *memory, const GraftPlan *plan, GCancellable *cancellable,
                              GError **error);

GraftDeviceAddress graft_memory_slot(const GraftMemory *memory, GraftSlot slot);

/* Of @buffer of a bound @plan, or of @tensor if that has none. */
GraftDeviceAddress graft_memory_locate(const GraftMemory *memory, const GraftPlan *plan,
                                       const GraftTensor *tensor, int buffer);

/* Sends a weight as it is stored, from its pinned copy or else from its file. */
void graft_memory_fetch(const GraftMemory *memory, GraftStream stream, GraftDeviceAddress to,
                        const GraftTensor *weight);

/* On the host. */
void *graft_memory_stash(const GraftMemory *memory, const GraftBuffer *stash);
