/* The result's large pane. It shows what there is of the selected checkpoint and strength. */
#include "run/views.h"
#include "thumbnail.h"

#include <math.h>

struct GraftSampleView {
  GraftView view;
  GraftBench *bench;
  GraftSampleSetting setting;
  GPtrArray *asked; /* the GraftBenchImage that were asked for here, oldest first */
  gboolean hides_earlier;
  guint64 laid_out; /* tells the samples in the grid from any others */
  GtkWidget *image, *samples, *caption, *actions;
};

/* The slider shows two decimals. */
static gboolean
is_same_strength(double a, double b)
{
  return fabs(a - b) < 0.005;
}

static gboolean
is_selected(const GraftSampleView *self, const GraftBenchRecord *record)
{
  if (self->setting.step == 0 || self->setting.strength == 0)
    return record->strength == 0;
  return record->step == self->setting.step &&
         is_same_strength(record->strength, self->setting.strength) &&
         g_strcmp0(record->folder, self->view.run->options->output) == 0;
}

static const GraftBenchImage *
find_newest(const GraftSampleView *self, const GPtrArray *images)
{
  for (guint i = images->len; i-- > 0;) {
    const GraftBenchImage *image = images->pdata[i];

    if ((image->state == GRAFT_BENCH_DONE || image->preview != NULL) &&
        is_selected(self, &image->record))
      return image;
  }
  return NULL;
}

static GPtrArray *
list_samples(const GraftSampleView *self, int step)
{
  GPtrArray *samples = g_ptr_array_new();

  GRAFT_FOR_EACH (GraftSample, sample, self->view.run->history->samples)
    if (sample->step == step && sample->path != NULL)
      g_ptr_array_add(samples, sample);
  return samples;
}

/* The step whose samples stand for the selection, or −1. */
static int
find_sampled_step(const GraftSampleView *self)
{
  const GraftHistory *history = self->view.run->history;
  const GraftSample *sample = NULL;

  if (self->setting.step == 0 || self->setting.strength == 0)
    sample = graft_history_sample_at(history, 0);
  else if (is_same_strength(self->setting.strength, 1))
    sample = graft_history_sample_near(history, self->setting.step);
  return sample != NULL && !self->hides_earlier ? sample->step : -1;
}

static void
open_sample(GraftSampleView *self, GtkWidget *button)
{
  const int *step = g_object_get_data(G_OBJECT(self->samples), "step");

  graft_viewer_show(GTK_WIDGET(self), self->view.run, gtk_widget_get_tooltip_text(button), *step);
}

static void
show_samples(GraftSampleView *self, const GPtrArray *samples)
{
  guint64 data = self->view.run->history_serial + ((guint64) self->view.run->history->saves << 32);

  GRAFT_FOR_EACH (const GraftSample, sample, samples)
    data = 31 * data + g_str_hash(sample->path) + sample->revision;
  if (data == self->laid_out)
    return;
  self->laid_out = data;
  graft_remove_children(self->samples);
  for (int i = 0, columns = (int) ceil(sqrt(samples->len)); i < (int) samples->len; i++) {
    const GraftSample *sample = samples->pdata[i];
    GtkWidget *image = graft_thumbnail_new(32, TRUE);
    GtkWidget *cell = g_object_new(GTK_TYPE_BUTTON, "name", "result-sample", "tooltip-text",
                                   sample->prompt, "child", image, NULL);

    graft_thumbnail_set_playback(image, graft_usual_playback());
    graft_thumbnail_set_path(image, sample->path);
    graft_show_star(image, self->view.run, sample->path);
    graft_on(graft_named(graft_styled(cell, "flat sample"), sample->prompt), "clicked", open_sample,
             self);
    gtk_grid_attach(GTK_GRID(self->samples), cell, i % columns, i / columns, 1, 1);
    g_object_set_data_full(G_OBJECT(self->samples), "step", g_memdup2(&sample->step, sizeof(int)),
                           g_free);
  }
}

static void
describe(GraftSampleView *self, const GraftBenchImage *image, int sampled)
{
  int step = self->setting.step;
  g_autofree char *caption =
    image != NULL ? graft_bench_caption(self->view.run, &image->record) : NULL;

  if (image != NULL)
    graft_label_show(self->caption, caption);
  else if (sampled == 0)
    graft_label_show(self->caption, _("Samples of the base model"));
  else if (step == 0)
    graft_label_show(self->caption, _("The base model has no sample yet."));
  else if (sampled < 0)
    graft_label_printf(self->caption, _("Step %d has no sample at strength %.2f."), step,
                       self->setting.strength);
  else if (sampled == step)
    graft_label_printf(self->caption, _("Samples of step %d"), step);
  else
    graft_label_printf(self->caption, _("Step %d has no samples. These are of step %d."), step,
                       sampled);
}

/* What was asked for here comes first, then the step's own samples, the bench's earlier images, and
 * the samples of another step. */
static void
refresh(GraftSampleView *self)
{
  if (self->bench == NULL || !gtk_widget_get_mapped(GTK_WIDGET(self)))
    return;

  const GraftBenchImage *image = find_newest(self, self->asked);
  int sampled = find_sampled_step(self);

  if (image == NULL && sampled != self->setting.step && !self->hides_earlier)
    image = find_newest(self, self->bench->history);

  g_autoptr(GPtrArray) samples = list_samples(self, image == NULL ? sampled : -1);
  const char *path = image != NULL && image->state == GRAFT_BENCH_DONE ? image->record.path
                     : samples->len == 1 ? ((const GraftSample *) samples->pdata[0])->path
                                         : NULL;

  graft_bench_show_image(self->image, self->view.run, image);
  show_samples(self, samples);
  gtk_widget_set_visible(self->image, samples->len == 0);
  gtk_widget_set_visible(self->samples, samples->len > 0);
  gtk_widget_set_visible(self->actions, samples->len <= 1);
  graft_image_actions_set_path(self->actions, path);
  describe(self, image, sampled);
}

void
graft_sample_view_set_bench(GraftSampleView *self, GraftBench *bench)
{
  self->bench = g_object_ref(bench);
  graft_on(bench, "changed", refresh, self);
}

void
graft_sample_view_select(GraftSampleView *self, GraftSampleSetting setting)
{
  self->setting = setting;
  refresh(self);
}

gboolean
graft_sample_view_is_empty(const GraftSampleView *self)
{
  return find_sampled_step(self) < 0 && find_newest(self, self->bench->history) == NULL;
}

void
graft_sample_view_add(GraftSampleView *self, GraftBenchImage *image)
{
  g_ptr_array_add(self->asked, image);
  refresh(self);
}

void
graft_sample_view_clear(GraftSampleView *self)
{
  g_ptr_array_set_size(self->asked, 0);
  self->hides_earlier = TRUE;
  refresh(self);
}

static void
set_up(GraftSampleView *self)
{
  self->asked = g_ptr_array_new();
  graft_thumbnail_set_playback(self->image, GRAFT_PLAYING);
}

GRAFT_DEFINE_VIEW(GraftSampleView, "run/sample-view.ui", set_up, refresh, NULL)
{
  GRAFT_BIND_CHILDREN(GraftSampleView, image, samples, caption, actions);
  GRAFT_BIND_CALLBACKS(refresh);
  GRAFT_OWN(GraftSampleView, asked, g_ptr_array_unref);
  GRAFT_OWN(GraftSampleView, bench, g_object_unref);
}
