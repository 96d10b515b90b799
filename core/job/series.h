/* A curve over steps, which can say quickly how low and how high it goes over any stretch. */
#pragma once

#include <glib.h>

typedef struct {
  int step;
  float value;
} GraftPoint;

typedef struct {
  float low, high;
} GraftSpan;

typedef struct {
  GArray *points; /* GraftPoint, by rising step */
  GArray *spans;  /* GraftSpan of each block of points */
} GraftSeries;

void graft_series_init(GraftSeries *series);
void graft_series_clear(GraftSeries *series);

/* Ignores a value that is not finite, and a step that is not past the last. */
void graft_series_append(GraftSeries *series, int step, float value);

/* The index of the first point at or after @step, or the length if there is none. */
guint graft_series_find(const GraftSeries *series, double step);

/* Of points @first up to @end. With none, low is above high. */
GraftSpan graft_series_span(const GraftSeries *series, guint first, guint end);

/* The point nearest to @step, or NULL if there are none. */
const GraftPoint *graft_series_nearest(const GraftSeries *series, double step);

static inline GraftPoint
graft_series_point(const GraftSeries *series, guint index)
{
  return g_array_index(series->points, GraftPoint, index);
}

static inline GraftSpan
graft_span_join(GraftSpan a, GraftSpan b)
{
  return (GraftSpan){MIN(a.low, b.low), MAX(a.high, b.high)};
}
