/* What dragging does to a crop. */
#pragma once

#include "dataset/bucket.h"

/* Along each axis: −1 for the near edge, 1 for the far one, and 0 for neither. With neither along
 * both, the whole crop moves. */
typedef struct {
  int x, y;
} GraftHandle;

typedef enum { GRAFT_SNAP_TO_BUCKETS, GRAFT_SNAP_TO_SQUARE, GRAFT_SNAP_TO_NOTHING } GraftSnap;

typedef struct {
  GraftSize image;
  GraftSnap snap;
  int resolution; /* of the buckets */
} GraftCropRules;

/* @start after its @handle has moved by @dx and @dy pixels. The opposite edges stay in place, the
 * crop stays within the image, and it takes the proportions that the rules ask for. */
GraftRect graft_crop_drag(GraftRect start, GraftHandle handle, double dx, double dy,
                          GraftCropRules rules);
