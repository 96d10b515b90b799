/* For the layout: which ranges of an arena are taken at which times. */
#pragma once

#include <glib.h>

typedef struct {
  guint first, last;
} GraftLifetime;

typedef struct GraftOccupancy GraftOccupancy;

/* An empty arena, for the times below @duration. */
GraftOccupancy *graft_occupancy_new(guint duration);
void graft_occupancy_free(GraftOccupancy *self);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftOccupancy, graft_occupancy_free)

/* Takes the lowest @size bytes that are free for all of @life, and returns their offset. */
gsize graft_occupancy_take(GraftOccupancy *self, GraftLifetime life, gsize size);
