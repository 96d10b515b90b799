/* One prompt's samples, large, with a slider over the steps, alone or side by side. */
#include "robot/robot-views.h"
#include "run/views.h"
#include "thumbnail.h"

typedef struct {
  GtkWidget *box, *image, *actions, *title, *buttons;
  GtkAdjustment *position; /* among the prompt's samples */
} Pane;

typedef struct {
  GraftView view;
  char *prompt;
  GtkWidget *compare, *pause, *columns, *references;
  Pane panes[2];
} GraftViewer;

static GPtrArray *
finished_samples(const GraftViewer *self)
{
  const GPtrArray *all = self->view.run->history->samples;
  GPtrArray *samples = g_ptr_array_new();

  for (guint i = 0; i < all->len; i++) {
    GraftSample *sample = all->pdata[i];

    if (sample->path != NULL && g_str_equal(sample->prompt, self->prompt))
      g_ptr_array_add(samples, sample);
  }
  return samples;
}

static void
refresh(GraftViewer *self)
{
  g_autoptr(GPtrArray) samples = finished_samples(self);
  gboolean paused = gtk_toggle_button_get_active(GTK_TOGGLE_BUTTON(self->pause));

  for (gsize i = 0; samples->len > 0 && i < G_N_ELEMENTS(self->panes); i++) {
    const Pane *pane = &self->panes[i];
    const GraftSample *sample =
      samples->pdata[MIN((guint) gtk_adjustment_get_value(pane->position), samples->len - 1)];
    const GraftPoint *measured =
      graft_series_nearest(&self->view.run->history->validation, sample->step);
    g_autofree char *step = graft_step_title(sample->step);

    gtk_adjustment_set_upper(pane->position, samples->len - 1);
    graft_thumbnail_set_path(graft_named(pane->image, step), sample->path);
    if (paused)
      graft_thumbnail_hold_like(pane->image, self->panes[1].image);
    else
      graft_thumbnail_set_playback(pane->image, GRAFT_PLAYING);
    graft_image_actions_set_path(pane->buttons, sample->path);
    graft_action_chart_show(pane->actions, sample->path);
    gtk_widget_set_visible(self->pause, g_str_has_suffix(sample->path, ".webp"));
    if (measured != NULL && measured->step == sample->step)
      graft_label_printf(pane->title, _("%s · validation loss %#.3g"), step, measured->value);
    else
      graft_label_show(pane->title, step);
  }
}

static void
add_pane(GraftViewer *self, Pane *pane, guint position, guint count)
{
  pane->position = gtk_adjustment_new(position, 0, count - 1, 1, 1, 0);
  pane->image = graft_thumbnail_new(160, TRUE);
  pane->actions = graft_action_chart_new(pane->image);
  pane->title = graft_hexpanded(graft_line("", "numeric"));
  pane->buttons = graft_view_new("GraftImageActions", NULL, self->view.run);
  graft_on(pane->position, "value-changed", refresh, self);

  GtkWidget *slider = g_object_new(GTK_TYPE_SCALE, "name", "step", "adjustment", pane->position,
                                   "round-digits", 0, NULL);
  pane->box =
    graft_vbox(6, pane->image, pane->actions, graft_hbox(6, pane->title, pane->buttons, NULL),
               graft_named(slider, _("Step")), NULL);
  gtk_box_append(GTK_BOX(self->columns), pane->box);
}

void
graft_viewer_show(GtkWidget *parent, GraftRun *run, const char *prompt, int step)
{
  GraftViewer *self = graft_view_new("GraftViewer", NULL, run);
  G_GNUC_UNUSED g_autoptr(GObject) kept = g_object_ref_sink(G_OBJECT(self));
  guint position = 0;

  self->prompt = g_strdup(prompt);

  g_autoptr(GPtrArray) samples = finished_samples(self);
  if (samples->len == 0)
    return;
  while (position + 1 < samples->len &&
         ((const GraftSample *) samples->pdata[position])->step < step)
    position++;

  g_auto(GStrv) references = graft_run_list_references(run);

  graft_thumbnail_show_references(self->references, references, 32, TRUE);
  add_pane(self, &self->panes[0], position > 0 ? 0 : samples->len - 1, samples->len);
  add_pane(self, &self->panes[1], position, samples->len);
  g_object_bind_property(self->compare, "active", self->panes[0].box, "visible",
                         G_BINDING_SYNC_CREATE);
  graft_on(run, "changed", refresh, self);
  refresh(self);
  graft_sheet(parent, prompt, GTK_WIDGET(self), 1200, 800);
  gtk_widget_grab_focus(gtk_widget_get_last_child(self->panes[1].box));
}

GRAFT_DEFINE_VIEW(GraftViewer, "run/viewer.ui", NULL, NULL, NULL)
{
  GRAFT_BIND_CHILDREN(GraftViewer, compare, pause, columns, references);
  GRAFT_BIND_CALLBACKS(refresh);
  GRAFT_OWN(GraftViewer, prompt, g_free);
}
