/* One prompt's images, large, with a slider over the steps, alone or side by side. */
#include "run/views.h"
#include "thumbnail.h"

#define GRAFT_TYPE_VIEWER (graft_viewer_get_type())
G_DECLARE_FINAL_TYPE(GraftViewer, graft_viewer, GRAFT, VIEWER, AdwBin)

typedef struct {
  GtkWidget *box, *image, *actions, *title;
  GtkAdjustment *position; /* among the prompt's images */
} Pane;

struct _GraftViewer {
  AdwBin parent;
  GraftRun *run;
  char *prompt;
  GtkWidget *pause;
  Pane panes[2];
};

G_DEFINE_FINAL_TYPE(GraftViewer, graft_viewer, ADW_TYPE_BIN)

static GPtrArray *
finished_samples(const GraftViewer *self)
{
  const GPtrArray *all = self->run->history->samples;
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
      graft_series_nearest(&self->run->history->validation, sample->step);
    g_autofree char *step = graft_step_title(sample->step);

    gtk_adjustment_set_upper(pane->position, samples->len - 1);
    graft_thumbnail_set_path(graft_named(pane->image, step), sample->path);
    if (paused)
      graft_thumbnail_hold_like(pane->image, self->panes[1].image);
    else
      graft_thumbnail_set_playback(pane->image, GRAFT_PLAYING);
    graft_action_chart_show(pane->actions, sample->path);
    gtk_widget_set_visible(self->pause, g_str_has_suffix(sample->path, ".webp"));
    if (measured != NULL && measured->step == sample->step)
      graft_label_printf(pane->title, _("%s · validation loss %#.3g"), step, measured->value);
    else
      graft_label_show(pane->title, step);
  }
}

static GtkWidget *
build_pane(GraftViewer *self, Pane *pane, guint position, guint count)
{
  pane->position = gtk_adjustment_new(position, 0, count - 1, 1, 1, 0);
  pane->image = graft_vexpanded(graft_thumbnail_new(160, TRUE));
  pane->actions = graft_action_chart_new(pane->image);
  pane->title = graft_styled(gtk_label_new(""), "numeric");
  graft_on(pane->position, "value-changed", refresh, self);

  GtkWidget *slider = g_object_new(GTK_TYPE_SCALE, "name", "step", "adjustment", pane->position,
                                   "round-digits", 0, NULL);
  pane->box =
    graft_vbox(6, pane->image, pane->actions, pane->title, graft_named(slider, _("Step")), NULL);
  return pane->box;
}

static GtkWidget *
build_sources(const GraftRun *run)
{
  g_auto(GStrv) paths = graft_run_list_sources(run);
  GtkWidget *images = graft_vbox(6, NULL);
  GtkWidget *title = g_object_new(GTK_TYPE_LABEL, "label", _("Source"), "margin-bottom", 40, NULL);
  GtkWidget *box = graft_vbox(6, images, title, NULL);

  graft_thumbnail_show_sources(images, paths, 32, TRUE);
  gtk_widget_set_visible(box, paths[0] != NULL);
  return box;
}

void
graft_viewer_show(GtkWidget *parent, GraftRun *run, const char *prompt, int step)
{
  g_autoptr(GraftViewer) self =
    g_object_ref_sink(g_object_new(GRAFT_TYPE_VIEWER, "vexpand", TRUE, NULL));
  guint position = 0;

  self->run = g_object_ref(run);
  self->prompt = g_strdup(prompt);

  g_autoptr(GPtrArray) samples = finished_samples(self);
  if (samples->len == 0)
    return;
  while (position + 1 < samples->len &&
         ((const GraftSample *) samples->pdata[position])->step < step)
    position++;

  GtkWidget *header = adw_header_bar_new();
  GtkWidget *compare = g_object_new(GTK_TYPE_TOGGLE_BUTTON, "name", "compare", "label",
                                    _("_Compare"), "use-underline", TRUE, NULL);
  GtkWidget *panes =
    graft_hbox(12, build_sources(run),
               build_pane(self, &self->panes[0], position > 0 ? 0 : samples->len - 1, samples->len),
               build_pane(self, &self->panes[1], position, samples->len), NULL);

  self->pause =
    g_object_new(GTK_TYPE_TOGGLE_BUTTON, "name", "pause-clip", "icon-name",
                 "media-playback-pause-symbolic", "tooltip-text", _("Pause the Clip"), NULL);
  graft_named(graft_on(self->pause, "toggled", refresh, self), _("Pause the Clip"));
  adw_header_bar_pack_end(ADW_HEADER_BAR(header), self->pause);
  gtk_box_set_homogeneous(GTK_BOX(panes), TRUE);
  adw_bin_set_child(ADW_BIN(self), graft_styled(panes, "padded"));
  adw_header_bar_pack_start(ADW_HEADER_BAR(header), compare);
  g_object_bind_property(compare, "active", self->panes[0].box, "visible", G_BINDING_SYNC_CREATE);
  graft_on(run, "changed", refresh, self);
  refresh(self);
  graft_sheet(parent, prompt, header, GTK_WIDGET(self), 1200, 800);
  gtk_widget_grab_focus(gtk_widget_get_last_child(self->panes[1].box));
}

static void
graft_viewer_finalize(GObject *object)
{
  g_object_unref(GRAFT_VIEWER(object)->run);
  g_free(GRAFT_VIEWER(object)->prompt);
  G_OBJECT_CLASS(graft_viewer_parent_class)->finalize(object);
}

static void
graft_viewer_class_init(GraftViewerClass *class)
{
  G_OBJECT_CLASS(class)->finalize = graft_viewer_finalize;
}

static void
graft_viewer_init(GraftViewer *self)
{
}
