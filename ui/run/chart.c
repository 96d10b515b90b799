/* The loss chart's widget: what is in view, and how the pointer and keys change that. */
#include "run/plot.h"
#include "run/views.h"

#include <math.h>

#define FEWEST_STEPS 8.0

G_DECLARE_FINAL_TYPE(GraftChart, graft_chart, GRAFT, CHART, GtkWidget)

struct _GraftChart {
  GtkWidget parent;
  GraftPlot plot;
  gboolean zoomed;
  double drag_first; /* the first step in view when a drag began */
  guint64 shown;     /* tells the data that is shown from any other */
};

G_DEFINE_FINAL_TYPE(GraftChart, graft_chart, GTK_TYPE_WIDGET)

static double
count_steps(const GraftChart *self)
{
  double steps = self->plot.run->options->steps;

  for (guint i = 0; i < self->plot.others->len; i++)
    steps = MAX(steps, GRAFT_RUN(self->plot.others->pdata[i])->step);
  return steps;
}

static double
steps_per_pixel(GraftChart *self)
{
  return (self->plot.last - self->plot.first) /
         (GRAFT_PLOT_RIGHT(gtk_widget_get_width(GTK_WIDGET(self))) - GRAFT_PLOT_LEFT);
}

static void
show_steps(GraftChart *self, double first, double count)
{
  double all = count_steps(self);

  count = MIN(MAX(count, FEWEST_STEPS), all);
  self->plot.first = CLAMP(first, 0, all - count);
  self->plot.last = self->plot.first + count;
  self->zoomed = count < all;
  gtk_widget_queue_draw(GTK_WIDGET(self));
}

/* About the pointer, or else the newest step. */
static void
zoom(GraftChart *self, double factor)
{
  const GraftPlot *plot = &self->plot;
  double anchor =
    CLAMP(isnan(plot->pointer) ? plot->run->step : plot->pointer, plot->first, plot->last);

  factor = MAX(factor, FEWEST_STEPS / (plot->last - plot->first));
  show_steps(self, anchor - (anchor - plot->first) * factor, (plot->last - plot->first) * factor);
}

static void
point_at(GraftChart *self, double step)
{
  self->plot.pointer = step;
  gtk_widget_queue_draw(GTK_WIDGET(self));
}

static void
on_motion(GraftChart *self, double x)
{
  point_at(self, self->plot.first + (x - GRAFT_PLOT_LEFT) * steps_per_pixel(self));
}

static void
on_leave(GraftChart *self)
{
  point_at(self, NAN);
}

static gboolean
on_scroll(GraftChart *self, double across, double down)
{
  zoom(self, pow(1.25, CLAMP(down, -3, 3)));
  return GDK_EVENT_STOP;
}

static void
on_pressed(GraftChart *self, int presses)
{
  gtk_widget_grab_focus(GTK_WIDGET(self));
  if (presses == 2)
    show_steps(self, 0, INFINITY);
  self->drag_first = self->plot.first;
}

static void
on_dragged(GraftChart *self, double across)
{
  show_steps(self, self->drag_first - across * steps_per_pixel(self),
             self->plot.last - self->plot.first);
}

static gboolean
on_key(GraftChart *self, guint key, guint code, GdkModifierType modifiers)
{
  const GraftPlot *plot = &self->plot;
  double count = plot->last - plot->first,
         from = isnan(plot->pointer) ? plot->run->step : plot->pointer;

  if (modifiers & GDK_ALT_MASK)
    return GDK_EVENT_PROPAGATE;
  if (key == GDK_KEY_plus || key == GDK_KEY_equal || key == GDK_KEY_minus) {
    zoom(self, key == GDK_KEY_minus ? 2 : 0.5);
  } else if (key == GDK_KEY_0) {
    show_steps(self, 0, INFINITY);
  } else if (key == GDK_KEY_Left || key == GDK_KEY_Right) {
    point_at(self,
             CLAMP(from + (key == GDK_KEY_Left ? -1 : 1) * MAX(count / 50, 1), 0, plot->run->step));
    show_steps(self, CLAMP(plot->first, plot->pointer - count, plot->pointer), count);
  } else {
    return GDK_EVENT_PROPAGATE;
  }
  return GDK_EVENT_STOP;
}

static guint64
count_data(const GraftRun *run)
{
  const GraftHistory *history = run->history;
  return ((guint64) run->history_serial << 40) + history->loss.points->len +
         history->validation.points->len + history->saves + run->options->steps;
}

static void
refresh(GraftChart *self)
{
  guint64 data = count_data(self->plot.run);
  const GraftHistory *history = self->plot.run->history;
  int height = history->action.points->len > 0     ? 290
               : history->likeness.points->len > 0 ? 250
                                                   : 150;

  gtk_widget_set_size_request(GTK_WIDGET(self), 300, height);
  for (guint i = 0; i < self->plot.others->len; i++)
    data += count_data(self->plot.others->pdata[i]);
  if (data != self->shown)
    show_steps(self, self->plot.first,
               self->zoomed ? self->plot.last - self->plot.first : INFINITY);
  self->shown = data;
}

void
graft_chart_overlay(GtkWidget *chart, GraftRun *other, gboolean shown)
{
  GraftChart *self = GRAFT_CHART(chart);

  g_signal_handlers_disconnect_by_data(other, self);
  g_ptr_array_remove(self->plot.others, other);
  if (shown) {
    g_ptr_array_add(self->plot.others, g_object_ref(graft_on(other, "changed", refresh, self)));
    graft_run_read_history(other);
  }
  refresh(self);
}

gboolean
graft_chart_overlays(GtkWidget *chart, GraftRun *other)
{
  return g_ptr_array_find(GRAFT_CHART(chart)->plot.others, other, NULL);
}

static void
graft_chart_snapshot(GtkWidget *widget, GtkSnapshot *snapshot)
{
  GraftChart *self = GRAFT_CHART(widget);
  int width = gtk_widget_get_width(widget), height = gtk_widget_get_height(widget);
  g_autoptr(PangoLayout) layout = gtk_widget_create_pango_layout(widget, NULL);
  cairo_t *cr = gtk_snapshot_append_cairo(snapshot, &GRAPHENE_RECT_INIT(0, 0, width, height));

  self->plot.ink = graft_text_colour(widget);
  self->plot.dark = adw_style_manager_get_dark(adw_style_manager_get_default());
  graft_plot_draw(&self->plot, cr, layout, width, height);
  cairo_destroy(cr);
}

GtkWidget *
graft_chart_new(GraftRun *run)
{
  GtkWidget *widget =
    g_object_new(graft_chart_get_type(), "name", "chart", "focusable", TRUE, "vexpand", TRUE, NULL);
  GraftChart *self = GRAFT_CHART(widget);
  GtkEventController *motion = gtk_event_controller_motion_new();

  self->plot =
    (GraftPlot){g_object_ref(run), g_ptr_array_new_with_free_func(g_object_unref), .pointer = NAN};
  gtk_widget_add_controller(
    widget, graft_on(graft_on(motion, "motion", on_motion, self), "leave", on_leave, self));
  gtk_widget_add_controller(
    widget, graft_on(gtk_event_controller_scroll_new(GTK_EVENT_CONTROLLER_SCROLL_VERTICAL),
                     "scroll", on_scroll, self));
  gtk_widget_add_controller(widget, graft_on(gtk_gesture_click_new(), "pressed", on_pressed, self));
  gtk_widget_add_controller(widget,
                            graft_on(gtk_gesture_drag_new(), "drag-update", on_dragged, self));
  gtk_widget_add_controller(widget,
                            graft_on(gtk_event_controller_key_new(), "key-pressed", on_key, self));
  graft_on(run, "changed", refresh, self);
  refresh(self);
  return graft_named(graft_styled(widget, "caption numeric"),
                     _("Chart of the likeness, the loss and the learning rate"));
}

static void
graft_chart_finalize(GObject *object)
{
  g_object_unref(GRAFT_CHART(object)->plot.run);
  g_ptr_array_unref(GRAFT_CHART(object)->plot.others);
  G_OBJECT_CLASS(graft_chart_parent_class)->finalize(object);
}

static void
graft_chart_class_init(GraftChartClass *class)
{
  G_OBJECT_CLASS(class)->finalize = graft_chart_finalize;
  GTK_WIDGET_CLASS(class)->snapshot = graft_chart_snapshot;
  gtk_widget_class_set_css_name(GTK_WIDGET_CLASS(class), "chart");
  gtk_widget_class_set_accessible_role(GTK_WIDGET_CLASS(class), GTK_ACCESSIBLE_ROLE_IMG);
}

static void
graft_chart_init(GraftChart *self)
{
}
