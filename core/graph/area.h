/* Rectangles of rows and channels, which say where parts lie in their base. */
#pragma once

#include "graph/tensor.h"

/* @bottom and @right are just outside it. */
typedef struct {
  gint64 top, left, bottom, right;
} GraftArea;

static inline GraftCorner
graft_corner_plus(GraftCorner a, GraftCorner b)
{
  return (GraftCorner){a.row + b.row, a.channel + b.channel};
}

static inline GraftArea
graft_area(const GraftTensor *tensor)
{
  GraftCorner at = tensor->corner;
  return (GraftArea){at.row, at.channel, at.row + graft_rows(tensor),
                     at.channel + graft_channels(tensor)};
}

static inline GraftArea
graft_area_around(GraftArea a, GraftArea b)
{
  return (GraftArea){MIN(a.top, b.top), MIN(a.left, b.left), MAX(a.bottom, b.bottom),
                     MAX(a.right, b.right)};
}

static inline GraftArea
graft_area_within(GraftArea a, GraftArea b)
{
  return (GraftArea){MAX(a.top, b.top), MAX(a.left, b.left), MIN(a.bottom, b.bottom),
                     MIN(a.right, b.right)};
}

static inline gboolean
graft_area_is_empty(GraftArea area)
{
  return area.top >= area.bottom || area.left >= area.right;
}

static inline gboolean
graft_areas_meet(GraftArea a, GraftArea b)
{
  return !graft_area_is_empty(graft_area_within(a, b));
}

static inline gboolean
graft_area_equal(GraftArea a, GraftArea b)
{
  return a.top == b.top && a.left == b.left && a.bottom == b.bottom && a.right == b.right;
}
