#include "run/image-table.h"
#include "run/views.h"

#define REFERENCE_SIDE 112

typedef struct {
  GraftView view;
  guint64 shown; /* tells the samples that are shown from any others */
  guint serial;  /* of the history that they belong to */
  GtkWidget *hint, *content, *reference_column, *references, *scrolled;
  GraftImageTable *table;
  GPtrArray *cells; /* GraftSample or NULL, row by row */
} GraftGallery;

char *
graft_step_title(int step)
{
  return step == 0 ? g_strdup(_("Base model")) : g_strdup_printf(_("Step %d"), step);
}

static const GraftSample *
sample_in(const GraftGallery *self, int cell)
{
  return self->serial == self->view.run->history_serial ? self->cells->pdata[cell] : NULL;
}

static char *
show_cell(gpointer owner, int cell, GtkWidget *thumbnail)
{
  const GraftRun *run = ((GraftGallery *) owner)->view.run;
  const GraftSample *sample = sample_in(owner, cell);

  if (sample == NULL)
    return NULL;
  graft_thumbnail_set_playback(thumbnail, graft_usual_playback());
  graft_show_star(thumbnail, run, sample->path);
  if (sample->path != NULL)
    graft_thumbnail_set_path(thumbnail, sample->path);
  else
    graft_thumbnail_set_image(thumbnail, sample->image, 0);

  g_autofree char *step = graft_step_title(sample->step);
  return g_strdup_printf("%s: %s", step, sample->prompt);
}

static void
open_cell(gpointer owner, int cell)
{
  const GraftSample *sample = sample_in(owner, cell);

  if (sample != NULL)
    graft_viewer_show(owner, ((GraftGallery *) owner)->view.run, sample->prompt, sample->step);
}

/* The place of @key among the @lines so far, which it is added to if it is new. */
static guint
line_of(GHashTable *lines, gconstpointer key)
{
  guint *known = g_hash_table_lookup(lines, key), line = g_hash_table_size(lines);

  if (known == NULL)
    g_hash_table_insert(lines, (gpointer) key, g_memdup2(&line, sizeof line));
  return known != NULL ? *known : line;
}

/* A column for each step and a row for each prompt, in the order in which they came. */
static void
lay_out(GraftGallery *self)
{
  const GPtrArray *samples = self->view.run->history->samples;
  g_autoptr(GHashTable) columns = g_hash_table_new_full(g_int_hash, g_int_equal, NULL, g_free),
                        rows = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free);
  g_auto(GStrv) steps = g_new0(char *, samples->len + 1);
  g_autofree char **prompts = g_new0(char *, samples->len + 1);

  GRAFT_FOR_EACH (const GraftSample, sample, samples) {
    guint column = line_of(columns, &sample->step);

    if (steps[column] == NULL)
      steps[column] = graft_step_title(sample->step);
    prompts[line_of(rows, sample->prompt)] = sample->prompt;
  }

  guint width = g_hash_table_size(columns);
  g_ptr_array_set_size(self->cells, 0);
  g_ptr_array_set_size(self->cells, (int) (width * g_hash_table_size(rows)));
  GRAFT_FOR_EACH (GraftSample, sample, samples)
    self->cells->pdata[line_of(rows, sample->prompt) * width + line_of(columns, &sample->step)] =
      sample;
  self->serial = self->view.run->history_serial;
  graft_image_table_set_titles(self->table, steps, prompts);

  /* The viewer has room for all of an edit's references, and this for the first. */
  g_auto(GStrv) paths = graft_run_list_references(self->view.run);
  graft_thumbnail_show_references(self->references, (char *[]){paths[0], NULL}, REFERENCE_SIDE,
                                  FALSE);
  gtk_widget_set_visible(self->reference_column, paths[0] != NULL);
}

guint64
graft_samples_revision(const GraftRun *run)
{
  guint64 revision = ((guint64) run->history_serial << 40) + run->history->saves;

  GRAFT_FOR_EACH (const GraftSample, sample, run->history->samples)
    revision += sample->revision;
  return revision;
}

static void
refresh(GraftGallery *self)
{
  const GraftRun *run = self->view.run;
  gboolean has_any = run->history->samples->len > 0,
           coming = graft_run_can_sample(run) && run->state <= GRAFT_RUN_RUNNING;
  guint64 revision = graft_samples_revision(run);

  graft_image_table_set_growing(self->table, run->state == GRAFT_RUN_RUNNING);
  if (revision != self->shown)
    lay_out(self);
  self->shown = revision;
  gtk_widget_set_visible(self->content, has_any);
  graft_label_show(self->hint, has_any  ? NULL
                               : coming ? _("Samples appear here as they are generated.")
                                        : _("This run has no samples."));
}

static void
set_up(GraftGallery *self)
{
  static const GraftImageSource source = {"sample", show_cell, open_cell};

  self->cells = g_ptr_array_new();
  self->table = graft_image_table_new(self->scrolled, &source, self);
}

GRAFT_DEFINE_VIEW(GraftGallery, "run/gallery.ui", set_up, refresh, NULL)
{
  GRAFT_BIND_CHILDREN(GraftGallery, hint, content, reference_column, references, scrolled);
  GRAFT_OWN(GraftGallery, cells, g_ptr_array_unref);
}
