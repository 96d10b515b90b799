#include "job/series.h"

#include <math.h>

#define BLOCK 64

void
graft_series_init(GraftSeries *series)
{
  series->points = g_array_new(FALSE, FALSE, sizeof(GraftPoint));
  series->spans = g_array_new(FALSE, FALSE, sizeof(GraftSpan));
}

void
graft_series_clear(GraftSeries *series)
{
  g_clear_pointer(&series->points, g_array_unref);
  g_clear_pointer(&series->spans, g_array_unref);
}

void
graft_series_append(GraftSeries *series, int step, float value)
{
  guint count = series->points->len;
  GraftSpan span = {value, value};

  if (!isfinite(value) || (count > 0 && graft_series_point(series, count - 1).step >= step))
    return;
  g_array_append_vals(series->points, &(GraftPoint){step, value}, 1);
  if (count % BLOCK == 0)
    g_array_append_val(series->spans, span);

  GraftSpan *last = &g_array_index(series->spans, GraftSpan, count / BLOCK);
  *last = graft_span_join(*last, span);
}

guint
graft_series_find(const GraftSeries *series, double step)
{
  guint first = 0, end = series->points->len;

  while (first < end) {
    guint middle = first + (end - first) / 2;

    if (graft_series_point(series, middle).step < step)
      first = middle + 1;
    else
      end = middle;
  }
  return first;
}

GraftSpan
graft_series_span(const GraftSeries *series, guint first, guint end)
{
  GraftSpan span = {INFINITY, -INFINITY};

  while (first < end) {
    gboolean whole_block = first % BLOCK == 0 && end - first >= BLOCK;
    float value = graft_series_point(series, first).value;

    span =
      graft_span_join(span, whole_block ? g_array_index(series->spans, GraftSpan, first / BLOCK)
                                        : (GraftSpan){value, value});
    first += whole_block ? BLOCK : 1;
  }
  return span;
}

const GraftPoint *
graft_series_nearest(const GraftSeries *series, double step)
{
  guint index = graft_series_find(series, step), count = series->points->len;

  if (count == 0)
    return NULL;
  if (index == count || (index > 0 && step - graft_series_point(series, index - 1).step <
                                        graft_series_point(series, index).step - step))
    index--;
  return &g_array_index(series->points, GraftPoint, index);
}
