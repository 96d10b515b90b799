#include "run/plot.h"

#include "job/run-scoring.h"

#include <math.h>

#define LEGEND_HEIGHT 26
#define AXIS_HEIGHT 22
#define GAP 14

enum { LOSS, VALIDATION, RATE, VIDEO, ACTION, OTHER };
enum { LIKENESS = VIDEO, SIMILARITY = ACTION }; /* no run has both pairs */

/* From the GNOME palette: for a light ground, and for a dark one. */
static const char *const colours[][2] = {
  {"#1c71d8", "#62a0ea"}, {"#e66100", "#ffa348"}, {"#26a269", "#57e389"}, {"#2190a4", "#5bc8dc"},
  {"#d56199", "#f08cc0"}, {"#813d9c", "#dc8add"}, {"#c01c28", "#f66151"}, {"#865e3c", "#cdab8f"},
};

/* One band of the chart, with its own scale. */
typedef struct {
  const GraftPlot *plot;
  cairo_t *cr;
  PangoLayout *layout;
  double left, right, top, bottom;
  double low, high;
} Band;

static void
use_ink(const Band *band, double alpha)
{
  const GdkRGBA *ink = &band->plot->ink;
  cairo_set_source_rgba(band->cr, ink->red, ink->green, ink->blue, ink->alpha * alpha);
}

static void
use_colour(const Band *band, guint index, float alpha)
{
  GdkRGBA colour;

  gdk_rgba_parse(&colour,
                 colours[index < OTHER ? index : OTHER + (index - OTHER) % 3][band->plot->dark]);
  colour.alpha = alpha;
  gdk_cairo_set_source_rgba(band->cr, &colour);
}

GdkRGBA
graft_plot_action_colour(gboolean dark)
{
  GdkRGBA colour;

  gdk_rgba_parse(&colour, colours[ACTION][dark]);
  return colour;
}

static double
x_of(const Band *band, double step)
{
  return band->left + (step - band->plot->first) / (band->plot->last - band->plot->first) *
                        (band->right - band->left);
}

static double
y_of(const Band *band, double value)
{
  return CLAMP(band->bottom -
                 (value - band->low) / (band->high - band->low) * (band->bottom - band->top),
               -1e4, 1e4);
}

/* @align is 0 to start at @x, and 1 to end there. Returns the width. */
static double
draw_text(const Band *band, double x, double middle, double align, const char *text)
{
  int width = 0, height = 0;

  pango_layout_set_text(band->layout, text, -1);
  pango_layout_get_pixel_size(band->layout, &width, &height);
  cairo_move_to(band->cr, round(x - align * width), round(middle - height / 2.0));
  pango_cairo_show_layout(band->cr, band->layout);
  cairo_new_path(band->cr);
  return width;
}

static GraftSpan
span_in_view(const GraftPlot *plot, const GraftSeries *series)
{
  return graft_series_span(series, graft_series_find(series, plot->first),
                           graft_series_find(series, floor(plot->last) + 1));
}

/* 1, 2 or 5 times a power of ten, so that at most @count intervals cover @range. */
static double
round_interval(double range, double count)
{
  double rough = range / MAX(count, 1), power = pow(10, floor(log10(rough)));
  return power * (rough <= power ? 1 : rough <= 2 * power ? 2 : rough <= 5 * power ? 5 : 10);
}

static void
draw_value_axis(const Band *band)
{
  double interval = round_interval(band->high - band->low, (band->bottom - band->top) / 26);

  for (gint64 i = (gint64) ceil(band->low / interval); (double) i * interval <= band->high; i++) {
    double value = (double) i * interval, y = round(y_of(band, value));
    g_autofree char *text = g_strdup_printf("%.4g", value);

    use_ink(band, 0.1);
    cairo_rectangle(band->cr, band->left, y, band->right - band->left, 1);
    cairo_fill(band->cr);
    use_ink(band, 0.65);
    draw_text(band, band->left - 6, y, 1, text);
  }
}

static void
draw_step_axis(const Band *band)
{
  const GraftPlot *plot = band->plot;
  const GArray *checkpoints = plot->run->history->checkpoints;
  gint64 interval =
    (gint64) MAX(round_interval(plot->last - plot->first, (band->right - band->left) / 80), 1);
  double previous = -INFINITY;

  use_ink(band, 0.65);
  for (gint64 step = graft_round_up((gint64) ceil(plot->first), interval);
       (double) step <= plot->last; step += interval) {
    g_autofree char *text = g_strdup_printf("%d", (int) step);
    draw_text(band, x_of(band, (double) step), band->bottom + AXIS_HEIGHT / 2.0 + 3, 0.5, text);
  }
  for (guint i = 0; i < checkpoints->len; i++) {
    double x = x_of(band, g_array_index(checkpoints, int, i));

    if (x < band->left || x > band->right || x < previous + 3)
      continue;
    cairo_move_to(band->cr, x, band->bottom - 2);
    cairo_rel_line_to(band->cr, 4, 6);
    cairo_rel_line_to(band->cr, -8, 0);
    cairo_fill(band->cr);
    previous = x;
  }
}

/* Where points crowd, each column of pixels shows their lowest and highest. */
static void
draw_crowded(const Band *band, const GraftSeries *series, double thickness)
{
  double per_column = (band->plot->last - band->plot->first) / (band->right - band->left);
  guint first = graft_series_find(series, band->plot->first);

  for (int column = 0; column < band->right - band->left; column++) {
    guint end = graft_series_find(series, band->plot->first + (column + 1) * per_column);
    GraftSpan span = graft_series_span(series, first - (first > 0 && first < end), end);

    if (span.low <= span.high)
      cairo_rectangle(band->cr, band->left + column, round(y_of(band, span.high) - thickness / 2),
                      1, round(y_of(band, span.low) - y_of(band, span.high) + thickness));
    first = end;
  }
  cairo_fill(band->cr);
}

static void
draw_series(const Band *band, const GraftSeries *series, double thickness, gboolean dotted)
{
  guint first = graft_series_find(series, band->plot->first),
        end = graft_series_find(series, band->plot->last);
  cairo_t *cr = band->cr;

  first -= first > 0;
  end += end < series->points->len;
  cairo_save(cr);
  cairo_rectangle(cr, band->left - 3, band->top - 3, band->right - band->left + 6,
                  band->bottom - band->top + 6);
  cairo_clip(cr);
  if (end - first > band->right - band->left) {
    draw_crowded(band, series, thickness);
  } else {
    for (guint i = first; i < end; i++)
      cairo_line_to(cr, x_of(band, graft_series_point(series, i).step),
                    y_of(band, graft_series_point(series, i).value));
    cairo_set_line_width(cr, thickness);
    cairo_set_line_join(cr, CAIRO_LINE_JOIN_BEVEL);
    cairo_stroke(cr);
    for (guint i = first; dotted && end - first < (band->right - band->left) / 8 && i < end; i++) {
      cairo_arc(cr, x_of(band, graft_series_point(series, i).step),
                y_of(band, graft_series_point(series, i).value), 2.5, 0, 2 * G_PI);
      cairo_fill(cr);
    }
  }
  cairo_restore(cr);
}

/* The scale follows the curves that mean something, and lets the raw loss's spikes run off it. */
static void
scale_to_losses(Band *band)
{
  const GraftPlot *plot = band->plot;
  GraftSpan raw = span_in_view(plot, &plot->run->history->loss), span = {INFINITY, -INFINITY};

  for (guint i = 0; i <= plot->others->len; i++) {
    const GraftHistory *history =
      (i < plot->others->len ? GRAFT_RUN(plot->others->pdata[i]) : plot->run)->history;
    span = graft_span_join(span, graft_span_join(span_in_view(plot, &history->smoothed),
                                                 span_in_view(plot, &history->validation)));
  }
  if (span.low > span.high)
    span = (GraftSpan){0.1F, 0.9F};

  if (span.low == span.high) /* one point has no scale of its own */
    span = graft_span_join(span, (GraftSpan){0, 1.2F * span.high});

  double margin = MAX(span.high - span.low, MAX(fabsf(span.high) * 0.1, 1e-6));
  band->low =
    MAX(CLAMP(raw.low, span.low - margin / 2, span.low) - margin * 0.05, MIN(span.low, 0));
  band->high = CLAMP(raw.high, span.high, span.high + margin / 2) + margin * 0.05;
}

static void
draw_ring(const Band *band, guint colour, GraftPoint point, const char *text)
{
  double x = x_of(band, point.step), y = y_of(band, point.value);
  gboolean to_the_left = x > (band->left + band->right) / 2;

  if (point.step < band->plot->first || point.step > band->plot->last)
    return;
  use_colour(band, colour, 1);
  cairo_arc(band->cr, x, y, 7, 0, 2 * G_PI);
  cairo_set_line_width(band->cr, 2);
  cairo_stroke(band->cr);
  use_ink(band, 1);
  draw_text(band, x + (to_the_left ? -8 : 8), y + 13, to_the_left, text);
}

/* A ring around the lowest validation loss, once there is another to be lower than. */
static void
draw_best(const Band *band)
{
  const GraftHistory *history = band->plot->run->history;
  int step = history->trend.best_step;

  if (!graft_trend_knows_best(&history->trend) || history->validation.points->len < 2)
    return;

  g_autofree char *text = g_strdup_printf(_("Lowest, step %d"), step);
  draw_ring(band, VALIDATION, (GraftPoint){step, history->trend.lowest}, text);
}

static void
draw_losses(Band *band)
{
  const GraftPlot *plot = band->plot;

  scale_to_losses(band);
  draw_value_axis(band);
  use_colour(band, LOSS, 0.25F);
  draw_series(band, &plot->run->history->loss, 1, FALSE);
  for (guint i = 0; i < plot->others->len; i++) {
    use_colour(band, OTHER + i, 0.9F);
    draw_series(band, &GRAFT_RUN(plot->others->pdata[i])->history->smoothed, 1, FALSE);
    draw_series(band, &GRAFT_RUN(plot->others->pdata[i])->history->validation, 1, TRUE);
  }
  use_colour(band, LOSS, 1);
  draw_series(band, &plot->run->history->smoothed, 2, FALSE);
  use_colour(band, VALIDATION, 1);
  draw_series(band, &plot->run->history->validation, 2, TRUE);
  draw_best(band);
}

static void
draw_rate(Band *band)
{
  const GraftSeries *rate = &band->plot->run->history->rate;
  GraftSpan span = span_in_view(band->plot, rate);
  g_autofree char *highest = g_strdup_printf("%.1e", span.high);

  band->low = 0;
  band->high = span.high > 0 ? span.high : 1;
  use_colour(band, RATE, 0.1F); /* which sets its scale apart from the loss's */
  cairo_rectangle(band->cr, band->left, band->top - 3, band->right - band->left,
                  band->bottom - band->top + 4);
  cairo_fill(band->cr);
  use_ink(band, 0.65);
  draw_text(band, band->left - 6, band->bottom, 1, "0");
  if (span.high > 0)
    draw_text(band, band->left - 6, band->top + 2, 1, highest);
  if (band->bottom - band->top >= 30)
    draw_text(band, band->left - 6, (band->top + band->bottom) / 2 + 1, 1, _("LR"));
  use_colour(band, RATE, 1);
  draw_series(band, rate, 1.5, FALSE);
}

/* Above the band, after the dot that the caller has chosen the colour of. Gives the next @x. */
static double
draw_legend_text(const Band *band, double x, const char *text)
{
  double middle = band->top - 6 - LEGEND_HEIGHT / 2.0;

  cairo_arc(band->cr, x + 4, middle, 4, 0, 2 * G_PI);
  cairo_fill(band->cr);
  use_ink(band, 1);
  return x + 26 + draw_text(band, x + 12, middle, 0, text);
}

/* The legend doubles as the read-out: each entry has its value at @step. */
static double
draw_legend_entry(const Band *band, double x, guint colour, const char *title,
                  const GraftSeries *series, double step)
{
  const GraftPoint *point = graft_series_nearest(series, step);
  g_autofree char *text =
    point != NULL ? g_strdup_printf("%s %#.3g", title, point->value) : g_strdup(title);

  use_colour(band, colour, series == &band->plot->run->history->loss ? 0.35F : 1);
  return draw_legend_text(band, x, text);
}

static void
draw_legend(const Band *band)
{
  const GraftPlot *plot = band->plot;
  const GraftHistory *history = plot->run->history;
  double step = isnan(plot->pointer) ? G_MAXINT : plot->pointer, x = band->left;

  x = draw_legend_entry(band, x, LOSS, _("Loss"), &history->loss, step);
  x = draw_legend_entry(band, x, LOSS, _("Smoothed"), &history->smoothed, step);
  x = draw_legend_entry(band, x, VALIDATION,
                        history->trend.no_hold_out ? _("Training images") : _("Validation"),
                        &history->validation, step);
  x = draw_legend_entry(band, x, RATE, _("LR"), &history->rate, step);
  for (guint i = 0; i < plot->others->len; i++) {
    const GraftRun *other = plot->others->pdata[i];
    g_autofree char *name = graft_run_title(other);

    x = draw_legend_entry(band, x, OTHER + i, name, &other->history->validation, step);
  }
}

/* A part of the validation loss. The action's is far smaller than the video's, so each has its own
 * band and scale. */
static void
draw_part(Band *band, guint colour, const char *title, const GraftSeries *series)
{
  const GraftPlot *plot = band->plot;
  GraftSpan span = span_in_view(plot, series);
  const GraftPoint *point =
    graft_series_nearest(series, isnan(plot->pointer) ? G_MAXINT : plot->pointer);
  g_autofree char *text = g_strdup_printf("%s %#.3g", title, point != NULL ? point->value : NAN);

  use_ink(band, 1);
  draw_text(band, band->left + 12, band->top + 4, 0, text);
  use_colour(band, colour, 1);
  cairo_arc(band->cr, band->left + 4, band->top + 4, 4, 0, 2 * G_PI);
  cairo_fill(band->cr);
  band->top += GAP + 2;
  use_ink(band, 0.05);
  cairo_rectangle(band->cr, band->left, band->top, band->right - band->left,
                  band->bottom - band->top);
  cairo_fill(band->cr);
  if (span.low > span.high)
    return;
  band->low = span.low < span.high ? span.low : 0;
  band->high = MAX(span.high, band->low + 1e-9);

  /* Enough digits to tell the ends apart, if there is room for them. */
  int digits = (int) CLAMP(ceil(log10(band->high / (band->high - band->low))) + 1, 4, 6);
  g_autofree char *low = g_strdup_printf("%.*g", digits, band->low),
                  *high = g_strdup_printf("%.*g", digits, band->high);
  use_ink(band, 0.65);
  draw_text(band, band->left - 6, band->bottom - 4, 1, low);
  draw_text(band, band->left - 6, band->top + 2, 1, high);
  use_colour(band, colour, 1);
  draw_series(band, series, 2, TRUE);
}

/* They take the lower two thirds of @losses. */
static void
draw_parts(Band *losses)
{
  const GraftHistory *history = losses->plot->run->history;
  double each = round((losses->bottom - losses->top + GAP) / 3);
  Band video = *losses, action = *losses;

  action.top = action.bottom - each + GAP;
  video.bottom = action.top - GAP;
  video.top = video.bottom - each + GAP;
  losses->bottom = video.top - GAP;
  draw_part(&video, VIDEO, _("Video validation"), &history->video);
  draw_part(&action, ACTION, _("Action validation"), &history->action);
}

static double
draw_score_entry(const Band *band, double x, const char *title, const GraftSeries *series)
{
  const GraftPoint *point =
    graft_series_nearest(series, isnan(band->plot->pointer) ? G_MAXINT : band->plot->pointer);
  g_autofree char *text = point != NULL ? g_strdup_printf("%s %.2f", title, point->value) : NULL;

  return text != NULL ? draw_legend_text(band, x, text) : x;
}

/* A warning triangle, in the place of a point. */
static void
draw_warning(const Band *band, int step, float value)
{
  if (step < band->plot->first || step > band->plot->last)
    return;
  use_colour(band, VALIDATION, 1);
  cairo_move_to(band->cr, x_of(band, step), y_of(band, value) - 6);
  cairo_rel_line_to(band->cr, 5.5, 10);
  cairo_rel_line_to(band->cr, -11, 0);
  cairo_fill(band->cr);
}

/* Where the likenesses of the dataset's own images lie. */
static double
draw_dataset_band(const Band *band, double x, const GraftDatasetScore *dataset)
{
  g_autofree char *text = g_strdup_printf(_("Dataset %.2f–%.2f"), dataset->low, dataset->high);

  use_colour(band, LIKENESS, 0.25F);
  cairo_rectangle(band->cr, band->left, y_of(band, dataset->high) - 1, band->right - band->left,
                  y_of(band, dataset->low) - y_of(band, dataset->high) + 2);
  cairo_fill(band->cr);
  return draw_legend_text(band, x, text);
}

/* All three figures lie between 0 and 1, so they share a scale. */
static void
draw_scores(Band *band)
{
  const GraftPlot *plot = band->plot;
  const GraftHistory *history = plot->run->history;
  const GraftScores *scores = history->scores;
  g_auto(GraftRecommendation) best = graft_run_recommend(plot->run);
  double x = band->left;

  band->low = MIN(span_in_view(plot, &history->likeness).low, 0);
  band->high = 1;
  draw_value_axis(band);
  use_colour(band, LIKENESS, 1);
  x = draw_score_entry(band, x, _("Likeness"), &history->likeness);
  if (!isnan(scores->dataset.low))
    x = draw_dataset_band(band, x, &scores->dataset);
  use_colour(band, SIMILARITY, 1);
  draw_series(band, &history->similarity, 1, FALSE);
  x = draw_score_entry(band, x, _("Nearest image"), &history->similarity);
  use_ink(band, 0.55);
  draw_series(band, &history->variety, 1, FALSE);
  draw_score_entry(band, x, _("Variety"), &history->variety);

  for (guint i = 0; i < plot->others->len; i++) {
    use_colour(band, OTHER + i, 0.9F);
    draw_series(band, &GRAFT_RUN(plot->others->pdata[i])->history->likeness, 1, TRUE);
  }
  use_colour(band, LIKENESS, 1);
  draw_series(band, &history->likeness, 2, TRUE);
  GRAFT_FOR_EACH (const GraftStepScore, step, scores->steps) {
    if (graft_step_count_copies(scores, step) > 0)
      draw_warning(band, step->step, graft_step_most_similar(step)->similarity);
    if (graft_step_lacks_variety(scores, step))
      draw_warning(band, step->step, step->variety);
  }
  if (best.step > 0)
    draw_ring(band, LIKENESS,
              (GraftPoint){best.step, graft_step_likeness(graft_scores_find(scores, best.step))},
              _("Recommended"));
}

static void
draw_pointer(const Band *band)
{
  const GraftPoint *point =
    graft_series_nearest(&band->plot->run->history->loss, band->plot->pointer);

  if (point == NULL || point->step < band->plot->first || point->step > band->plot->last)
    return;

  g_autofree char *text = g_strdup_printf(_("Step %d"), point->step);
  double x = round(x_of(band, point->step));
  gboolean to_the_left = x > (band->left + band->right) / 2;

  use_ink(band, 0.5);
  cairo_rectangle(band->cr, x, LEGEND_HEIGHT, 1, band->bottom - LEGEND_HEIGHT);
  cairo_fill(band->cr);
  use_ink(band, 1);
  draw_text(band, x + (to_the_left ? -6 : 6), LEGEND_HEIGHT + 10, to_the_left, text);
}

void
graft_plot_draw(const GraftPlot *plot, cairo_t *cr, PangoLayout *layout, int width, int height)
{
  double floor = height - AXIS_HEIGHT, divide = floor - CLAMP(height / 7, 22, 60);
  Band losses = {
    plot,         cr, layout, GRAFT_PLOT_LEFT, GRAFT_PLOT_RIGHT(width), LEGEND_HEIGHT + 6,
    divide - GAP, 0,  1};
  Band rate = {plot, cr, layout, GRAFT_PLOT_LEFT, GRAFT_PLOT_RIGHT(width), divide, floor, 0, 1};

  if (plot->run->history->action.points->len > 0)
    draw_parts(&losses);
  if (plot->run->history->likeness.points->len > 0) {
    Band scores = losses;

    scores.bottom = round((losses.top + losses.bottom - LEGEND_HEIGHT) / 2);
    losses.top = scores.bottom + LEGEND_HEIGHT + 12;
    draw_scores(&scores);
  }
  draw_losses(&losses);
  draw_rate(&rate);
  draw_step_axis(&rate);
  draw_legend(&losses);
  if (!isnan(plot->pointer))
    draw_pointer(&rate);
}
