/* One image of the test bench: its words, its thumbnail, and a window that shows it large. */
#include "options/prompt.h"
#include "run/views.h"
#include "thumbnail.h"

typedef struct {
  GraftView view;
  char *folder; /* of the run whose LoRA it shows, or NULL */
  int step;
  GtkWidget *image, *caption, *actions, *star;
} GraftBenchViewer;

char *
graft_bench_caption(const GraftRun *run, const GraftBenchRecord *record)
{
  g_autoptr(GraftPrompt) prompt = graft_prompt_parse(record->prompt, NULL);

  if (prompt == NULL)
    return g_strdup(record->prompt);
  prompt->has_seed = FALSE;

  unsigned long long seed = prompt->seed;
  g_autofree char *line = graft_prompt_format(prompt);
  if (record->folder == NULL || record->strength == 0)
    return g_strdup_printf(_("Base model, seed %llu: %s"), seed, line);

  g_autofree char *name = g_filename_display_basename(record->folder);
  g_autofree char *text = g_strdup_printf(_("Step %d, strength %.2f, seed %llu: %s"), record->step,
                                          record->strength, seed, line);
  return g_str_equal(record->folder, run->options->output) ? g_steal_pointer(&text)
                                                           : g_strdup_printf("%s · %s", name, text);
}

void
graft_bench_show_image(GtkWidget *thumbnail, const GraftRun *run, const GraftBenchImage *image)
{
  const char *path = image != NULL && image->state == GRAFT_BENCH_DONE ? image->record.path : NULL;

  if (path != NULL)
    graft_thumbnail_set_path(thumbnail, path);
  else
    graft_thumbnail_set_image(thumbnail, image != NULL ? image->preview : NULL, 0);
  graft_show_star(thumbnail, run, path);
}

static GraftRun *
run_of_lora(const GraftBenchViewer *self)
{
  return self->folder != NULL ? graft_queue_find(self->view.queue, self->folder) : NULL;
}

/* Another run's history may not have been read, so its file is asked. */
static gboolean
has_star(const GraftBenchViewer *self)
{
  g_autoptr(GraftStars) stars = graft_stars_read(self->folder, NULL);
  return stars != NULL && graft_stars_have_step(stars, self->step);
}

static void
show_star(GraftBenchViewer *self)
{
  gtk_widget_set_visible(self->star, run_of_lora(self) != NULL);
  if (run_of_lora(self) != NULL)
    gtk_button_set_label(GTK_BUTTON(self->star),
                         has_star(self) ? _("Unstar the _Checkpoint") : _("Star the _Checkpoint"));
}

static void
star_checkpoint(GraftBenchViewer *self)
{
  g_autoptr(GError) error = NULL;

  if (run_of_lora(self) != NULL &&
      !graft_run_star_checkpoint(run_of_lora(self), self->step, !has_star(self), &error))
    graft_show_error(GTK_WIDGET(self), _("The Star Was Not Saved"), error);
  show_star(self);
}

void
graft_bench_viewer_show(GraftView *parent, const GraftBenchRecord *record, const char *caption)
{
  GraftBenchViewer *self = graft_view_new("GraftBenchViewer", parent->queue, parent->run);

  self->folder = record->strength != 0 && record->step > 0 ? g_strdup(record->folder) : NULL;
  self->step = record->step;
  graft_thumbnail_set_playback(self->image, GRAFT_PLAYING);
  graft_thumbnail_set_path(graft_named(self->image, caption), record->path);
  graft_image_actions_set_path(self->actions, record->path);
  graft_label_show(self->caption, caption);
  show_star(self);
  graft_sheet(GTK_WIDGET(parent), _("Sample"), GTK_WIDGET(self), 1100, 1100);
}

GRAFT_DEFINE_VIEW(GraftBenchViewer, "run/bench-viewer.ui", NULL, NULL, NULL)
{
  GRAFT_BIND_CHILDREN(GraftBenchViewer, image, caption, actions, star);
  GRAFT_BIND_CALLBACKS(star_checkpoint);
  GRAFT_OWN(GraftBenchViewer, folder, g_free);
}
