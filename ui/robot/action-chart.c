/* A rollout's predicted actions against the recorded ones: a small chart for each dimension, with a
 * line at the moment that its video shows. */
#include "base/background.h"
#include "robot/robot-views.h"
#include "run/plot.h"
#include "runs/rollout-file.h"
#include "thumbnail.h"

#include <math.h>

#define LEGEND_HEIGHT 24
#define TITLE_HEIGHT 16
#define GAP 8

G_DECLARE_FINAL_TYPE(GraftActionChart, graft_action_chart, GRAFT, ACTION_CHART, GtkWidget)

struct _GraftActionChart {
  GtkWidget parent;
  char *sample;
  GraftRollout *rollout;
  double moment; /* from 0 to 1 */
  GCancellable *reading;
};

G_DEFINE_FINAL_TYPE(GraftActionChart, graft_action_chart, GTK_TYPE_WIDGET)

static gpointer
read_rollout(gconstpointer sample)
{
  return graft_rollout_read(sample);
}

static char *
summarise(const GraftRollout *rollout)
{
  return g_strdup_printf(_("Mean squared error %#.3g over %.1f s"),
                         graft_rollout_error(rollout, -1), rollout->steps / rollout->rate);
}

static void
adopt_rollout(gpointer owner, gpointer rollout)
{
  GraftActionChart *self = owner;

  g_clear_pointer(&self->rollout, graft_rollout_free);
  self->rollout = rollout;

  g_autofree char *summary = self->rollout != NULL ? summarise(self->rollout) : NULL;
  g_object_set(self, "visible", self->rollout != NULL, "tooltip-text", summary, NULL);
  gtk_widget_queue_draw(owner);
}

void
graft_action_chart_show(GtkWidget *chart, const char *sample)
{
  static const GraftBackground kind = {NULL, adopt_rollout, g_free, read_rollout,
                                       .free_result = (GDestroyNotify) graft_rollout_free};
  GraftActionChart *self = GRAFT_ACTION_CHART(chart);

  if (g_strcmp0(sample, self->sample) == 0)
    return;
  g_free(self->sample);
  self->sample = g_strdup(sample);
  graft_background_start(self, &self->reading, &kind, g_strdup(sample));
}

typedef struct {
  const GraftActionChart *chart;
  cairo_t *cr;
  PangoLayout *layout;
  GdkRGBA ink, accent;
} Pen;

static void
use(const Pen *pen, GdkRGBA colour, float alpha)
{
  colour.alpha *= alpha;
  gdk_cairo_set_source_rgba(pen->cr, &colour);
}

/* Within @room. Returns its width. */
static int
draw_text(const Pen *pen, double x, double y, double room, const char *text)
{
  int width = 0;

  pango_layout_set_text(pen->layout, text, -1);
  pango_layout_set_width(pen->layout, (int) MAX(room, 1) * PANGO_SCALE);
  pango_layout_get_pixel_size(pen->layout, &width, NULL);
  use(pen, pen->ink, 0.8F);
  cairo_move_to(pen->cr, round(x), round(y));
  pango_cairo_show_layout(pen->cr, pen->layout);
  cairo_new_path(pen->cr);
  return width;
}

/* The recorded line is dashed, so that colour is not all that tells them apart. */
static void
stroke(const Pen *pen, gboolean is_predicted)
{
  use(pen, is_predicted ? pen->accent : pen->ink, is_predicted ? 1 : 0.75F);
  cairo_set_dash(pen->cr, (double[]){4, 2}, is_predicted ? 0 : 2, 0);
  cairo_set_line_width(pen->cr, 1.5);
  cairo_set_line_join(pen->cr, CAIRO_LINE_JOIN_BEVEL);
  cairo_stroke(pen->cr);
}

static void
draw_dimension(const Pen *pen, gint64 dimension, cairo_rectangle_t place)
{
  const GraftRollout *rollout = pen->chart->rollout;
  const float *curves[] = {rollout->recorded + dimension, rollout->predicted + dimension};
  double low = INFINITY, high = -INFINITY, top = place.y + TITLE_HEIGHT;
  double height = MAX(place.height - TITLE_HEIGHT, 8);

  for (gint64 i = 0; i < 2L * rollout->steps; i++) {
    float value = curves[i % 2][i / 2 * rollout->width];

    low = isfinite(value) ? MIN(low, value) : low;
    high = isfinite(value) ? MAX(high, value) : high;
  }

  g_autofree char *title = g_strdup_printf("%s  %.3g…%.3g", rollout->names[dimension], low, high);
  draw_text(pen, place.x, place.y, place.width, title);
  use(pen, pen->ink, 0.06F);
  cairo_rectangle(pen->cr, place.x, top, place.width, height);
  cairo_fill(pen->cr);
  use(pen, pen->ink, 0.35F);
  cairo_rectangle(pen->cr, round(place.x + pen->chart->moment * (place.width - 1)), top, 1, height);
  cairo_fill(pen->cr);
  for (int curve = 0; curve < 2; curve++) {
    for (gint64 step = 0; step < rollout->steps; step++) {
      double value = curves[curve][step * rollout->width];

      if (isfinite(value))
        cairo_line_to(pen->cr, place.x + place.width * (double) step / MAX(rollout->steps - 1, 1),
                      top + 2 + (height - 4) * (high > low ? (high - value) / (high - low) : 0.5));
    }
    stroke(pen, curve == 1);
  }
}

static void
draw_legend(const Pen *pen, double width)
{
  g_autofree char *summary = summarise(pen->chart->rollout);
  double x = 0;

  for (int curve = 1; curve >= 0; curve--) {
    cairo_move_to(pen->cr, x, 8);
    cairo_line_to(pen->cr, x + 16, 8);
    stroke(pen, curve == 1);
    x += 36 + draw_text(pen, x + 22, 0, width, curve == 1 ? _("Predicted") : _("Recorded"));
  }
  draw_text(pen, x, 0, width - x, summary);
}

static void
graft_action_chart_snapshot(GtkWidget *widget, GtkSnapshot *snapshot)
{
  const GraftActionChart *self = GRAFT_ACTION_CHART(widget);
  double width = gtk_widget_get_width(widget), height = gtk_widget_get_height(widget);

  if (self->rollout == NULL)
    return;

  g_autoptr(PangoLayout) layout = gtk_widget_create_pango_layout(widget, NULL);
  Pen pen = {self, gtk_snapshot_append_cairo(snapshot, &GRAPHENE_RECT_INIT(0, 0, width, height)),
             layout, graft_text_colour(widget),
             graft_plot_action_colour(adw_style_manager_get_dark(adw_style_manager_get_default()))};
  int count = self->rollout->width; /* in cells about 2.5 times as wide as high */
  int rows = (int) CLAMP(round(sqrt(2.5 * count * height / MAX(width, 1))), 1, count);
  int columns = (count + rows - 1) / rows;

  rows = (count + columns - 1) / columns;

  double across = (width + GAP) / columns, down = (height - LEGEND_HEIGHT + GAP / 2.0) / rows;
  pango_layout_set_ellipsize(layout, PANGO_ELLIPSIZE_END);
  draw_legend(&pen, width);
  for (int i = 0; i < count; i++) {
    div_t cell = div(i, columns);

    draw_dimension(&pen, i,
                   (cairo_rectangle_t){cell.rem * across, LEGEND_HEIGHT + cell.quot * down,
                                       across - GAP, down - GAP / 2.0});
  }
  cairo_destroy(pen.cr);
}

static void
follow_video(GraftActionChart *self, GtkWidget *video)
{
  self->moment = graft_thumbnail_moment(video);
  gtk_widget_queue_draw(GTK_WIDGET(self));
}

GtkWidget *
graft_action_chart_new(GtkWidget *video)
{
  GtkWidget *chart = g_object_new(graft_action_chart_get_type(), "name", "actions", "visible",
                                  FALSE, "height-request", 160, "vexpand", TRUE, NULL);

  graft_on(video, "advanced", follow_video, chart);
  return graft_named(graft_styled(chart, "caption numeric"),
                     _("Chart of predicted against recorded actions"));
}

static void
graft_action_chart_dispose(GObject *object)
{
  GraftActionChart *self = GRAFT_ACTION_CHART(object);

  graft_background_cancel(&self->reading);
  g_clear_pointer(&self->sample, g_free);
  g_clear_pointer(&self->rollout, graft_rollout_free);
  G_OBJECT_CLASS(graft_action_chart_parent_class)->dispose(object);
}

static void
graft_action_chart_class_init(GraftActionChartClass *class)
{
  G_OBJECT_CLASS(class)->dispose = graft_action_chart_dispose;
  GTK_WIDGET_CLASS(class)->snapshot = graft_action_chart_snapshot;
  gtk_widget_class_set_accessible_role(GTK_WIDGET_CLASS(class), GTK_ACCESSIBLE_ROLE_IMG);
}

static void
graft_action_chart_init(GraftActionChart *self)
{
}
