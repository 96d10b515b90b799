/* For the verifier: what each range of a memory holds, and when each stream last touched it. */
#pragma once

#include "plan/plan.h"

/* How many accesses of each stream are known to be over. */
typedef struct {
  guint of[GRAFT_N_STREAMS];
} GraftClock;

typedef struct {
  GArray *entries; /* by offset, and covering all of it */
  gsize size;
} GraftShadowMemory;

/* It holds nothing, and whatever ran on the compute stream before may still be using it. */
GraftShadowMemory graft_shadow_new(gsize size);
void graft_shadow_clear(GraftShadowMemory *shadow);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(GraftShadowMemory, graft_shadow_clear)

/* An access by @stream, whose own entry in @now counts it. Each returns what is wrong, or NULL. */
const char *graft_shadow_read(GraftShadowMemory *shadow, const GraftBuffer *buffer,
                              GraftStream stream, const GraftClock *now);
const char *graft_shadow_write(GraftShadowMemory *shadow, const GraftBuffer *buffer,
                               GraftStream stream, const GraftClock *now);
