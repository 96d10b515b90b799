/* The result's large pane. It keeps all samples, and shows those of the selected strength. */
#include "run/views.h"
#include "thumbnail.h"

#include <math.h>

#define KEPT_RESULTS 24 /* each may be a whole clip */

typedef struct {
  GraftSampleSetting setting;
  GraftImage *image;
  char *caption;
  gboolean is_preview;
} Result;

struct GraftSampleView {
  GraftView view;
  GraftSampleSetting setting;
  GPtrArray *results; /* oldest first */
  gboolean hides_samples;
  GraftImage *shown; /* in the image, or NULL */
  guint64 laid_out;  /* tells the samples in the grid from any others */
  GtkWidget *image, *samples, *caption;
};

static void
result_free(gpointer data)
{
  Result *result = data;

  graft_image_unref(result->image);
  g_free(result->caption);
  g_free(result);
}

/* The slider shows two decimals. */
static gboolean
is_same_strength(double a, double b)
{
  return fabs(a - b) < 0.005;
}

static const Result *
find_result(const GraftSampleView *self)
{
  for (guint i = self->results->len; i-- > 0;) {
    const Result *result = self->results->pdata[i];

    if (result->setting.step == self->setting.step &&
        is_same_strength(result->setting.strength, self->setting.strength))
      return result;
  }
  return NULL;
}

static void
show_image(GraftSampleView *self, GraftImage *image)
{
  double rate = self->view.run->options->frame_rate;

  if (image == self->shown) /* or a clip would start again */
    return;
  g_clear_pointer(&self->shown, graft_image_unref);
  self->shown = image != NULL ? graft_image_ref(image) : NULL;
  graft_thumbnail_set_image(self->image, image, rate > 0 ? rate : GRAFT_DEFAULT_VIDEO_SPEC.rate);
}

static void
show_samples(GraftSampleView *self, int step)
{
  const GPtrArray *all = self->view.run->history->samples;
  g_autoptr(GPtrArray) samples = g_ptr_array_new();
  guint64 data = self->view.run->history_serial;

  for (guint i = 0; i < all->len; i++) {
    GraftSample *sample = all->pdata[i];

    if (sample->step == step && sample->path != NULL) {
      g_ptr_array_add(samples, sample);
      data = 31 * data + g_str_hash(sample->path) + sample->revision;
    }
  }
  if (data == self->laid_out)
    return;
  self->laid_out = data;
  graft_remove_children(self->samples);
  for (int i = 0, columns = (int) ceil(sqrt(samples->len)); i < (int) samples->len; i++) {
    const GraftSample *sample = samples->pdata[i];
    GtkWidget *cell = graft_named(graft_thumbnail_new(32, TRUE), sample->prompt);

    g_object_set(cell, "name", "result-sample", "tooltip-text", sample->prompt, NULL);
    graft_thumbnail_set_playback(cell, graft_usual_playback());
    graft_thumbnail_set_path(cell, sample->path);
    gtk_grid_attach(GTK_GRID(self->samples), cell, i % columns, i / columns, 1, 1);
  }
}

static void
refresh(GraftSampleView *self)
{
  if (!gtk_widget_get_mapped(GTK_WIDGET(self)))
    return;

  int step = self->setting.step;
  const Result *result = find_result(self);
  const GraftSample *sample =
    result == NULL && !self->hides_samples && is_same_strength(self->setting.strength, 1)
      ? graft_history_sample_near(self->view.run->history, step)
      : NULL;

  show_image(self, result != NULL ? result->image : NULL);
  show_samples(self, sample != NULL ? sample->step : -1);
  gtk_widget_set_visible(self->image, sample == NULL);
  gtk_widget_set_visible(self->samples, sample != NULL);
  if (result != NULL)
    graft_label_show(self->caption, result->caption);
  else if (sample == NULL)
    graft_label_printf(self->caption, _("Step %d has no sample at strength %.2f."), step,
                       self->setting.strength);
  else if (sample->step == step)
    graft_label_printf(self->caption, _("Samples of step %d"), step);
  else
    graft_label_printf(self->caption, _("Step %d has no samples. These are of step %d."), step,
                       sample->step);
}

void
graft_sample_view_select(GraftSampleView *self, GraftSampleSetting setting)
{
  self->setting = setting;
  refresh(self);
}

void
graft_sample_view_add(GraftSampleView *self, GraftSampleSetting setting, GraftImage *image,
                      const char *caption, gboolean is_preview)
{
  GPtrArray *results = self->results;

  if (results->len > 0 && ((const Result *) results->pdata[results->len - 1])->is_preview)
    g_ptr_array_remove_index(results, results->len - 1);
  if (image != NULL) {
    Result result = {setting, graft_image_ref(image), g_strdup(caption), is_preview};

    g_ptr_array_add(results, g_memdup2(&result, sizeof result));
  }
  if (results->len > KEPT_RESULTS)
    g_ptr_array_remove_index(results, 0);
  refresh(self);
}

void
graft_sample_view_clear(GraftSampleView *self)
{
  g_ptr_array_set_size(self->results, 0);
  self->hides_samples = TRUE;
  refresh(self);
}

static void
set_up(GraftSampleView *self)
{
  self->results = g_ptr_array_new_with_free_func(result_free);
  graft_thumbnail_set_playback(self->image, GRAFT_PLAYING);
}

GRAFT_DEFINE_VIEW(GraftSampleView, "run/sample-view.ui", set_up, refresh, NULL)
{
  GRAFT_BIND_CHILDREN(GraftSampleView, image, samples, caption);
  GRAFT_BIND_CALLBACKS(refresh);
  GRAFT_OWN(GraftSampleView, results, g_ptr_array_unref);
  GRAFT_OWN(GraftSampleView, shown, graft_image_unref);
}
