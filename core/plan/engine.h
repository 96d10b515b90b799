/* Runs plans. It owns all of a run's device memory: one arena that every plan shares, and the bank
 * of trained tensors. Both are allocated once, so a step allocates nothing. */
#pragma once

#include "plan/plan.h"

typedef struct GraftEngine GraftEngine;

/* The caller's memory for one input or output of a graph. A list of them ends with {0}. */
typedef struct {
  const char *name;
  const void *input;
  void *output;
} GraftPort;

/* The bank has the first @n_planes planes, of @bank_elements each, and starts as zeros.
 * @backend must outlive the engine. */
GraftEngine *graft_engine_new(GraftBackend *backend, gsize arena_size, gint64 bank_elements,
                              int n_planes, GError **error);
void graft_engine_free(GraftEngine *engine);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftEngine, graft_engine_free)

gboolean graft_engine_run(GraftEngine *engine, const GraftPlan *plan, const GraftPort *ports,
                          GCancellable *cancellable, GError **error);

void graft_engine_write_plane(GraftEngine *engine, GraftPlane plane, const float *values);
void graft_engine_read_plane(GraftEngine *engine, GraftPlane plane, float *values);
void graft_engine_clear_plane(GraftEngine *engine, GraftPlane plane);
