#include "dataset/crop-edit.h"

#include <math.h>

#define LEAST_SIDE 16

/* A crop along one axis. */
typedef struct {
  int start, length, whole;
  int side; /* of the handle */
} Axis;

/* The most that it can grow to. */
static double
room_of(Axis axis)
{
  return axis.side == 0  ? axis.whole
         : axis.side > 0 ? axis.whole - axis.start
                         : axis.start + axis.length;
}

static double
drag_length(Axis axis, double by)
{
  return MIN(MAX(axis.length + axis.side * by, LEAST_SIDE), room_of(axis));
}

/* Without a handle on this axis, it keeps its middle. */
static void
resize(Axis *axis, double length)
{
  int whole = (int) CLAMP(round(length), 1, axis->whole);

  axis->start += (axis->length - whole) * (1 - axis->side) / 2;
  axis->start = CLAMP(axis->start, 0, axis->whole - whole);
  axis->length = whole;
}

GraftRect
graft_crop_drag(GraftRect start, GraftHandle handle, double dx, double dy, GraftCropRules rules)
{
  Axis x = {start.left, start.width, rules.image.width, handle.x},
       y = {start.top, start.height, rules.image.height, handle.y};
  double width = drag_length(x, dx), height = drag_length(y, dy);

  if (handle.x == 0 && handle.y == 0)
    return (GraftRect){(int) CLAMP(round(x.start + dx), 0, x.whole - x.length),
                       (int) CLAMP(round(y.start + dy), 0, y.whole - y.length), x.length, y.length};
  if (rules.snap != GRAFT_SNAP_TO_NOTHING) {
    GraftSize wanted = {MAX((int) width, 1), MAX((int) height, 1), 0};
    GraftSize bucket = rules.snap == GRAFT_SNAP_TO_BUCKETS
                         ? graft_bucket_for(wanted, rules.resolution)
                         : (GraftSize){1, 1, 0};
    double aspect = (double) bucket.width / bucket.height;

    /* A corner keeps the area. An edge jumps from bucket to bucket, or else takes the square along.
     */
    if (handle.x != 0 && handle.y != 0)
      width = sqrt(width * height * aspect);
    else if ((handle.x != 0) == (rules.snap == GRAFT_SNAP_TO_BUCKETS))
      width = height * aspect;
    width = MIN(MIN(width, room_of(x)), room_of(y) * aspect);
    height = width / aspect;
  }
  resize(&x, width);
  resize(&y, height);
  return (GraftRect){x.start, y.start, x.length, y.length};
}
