/* A column for each run: its sample of one prompt at one step, and the settings that differ. */
#include "run/views.h"

#include "setup/option-row.h"
#include "thumbnail.h"

#define LEAST_SIDE 160

enum { TITLE_ROW, SAMPLE_ROW, STEP_ROW, SETTINGS_ROW };

typedef struct {
  GraftView view;
  GtkWidget *grid, *bar, *prompt, *step;
  GPtrArray *runs;
  GPtrArray *prompts; /* in the menu's order */
  GArray *steps;      /* at which any run has a sample, rising */
  gboolean syncing;
} GraftComparison;

/* The newest that is not after @step, or NULL. */
static const GraftSample *
find_sample(const GraftRun *run, const char *prompt, int step)
{
  const GraftSample *best = NULL;

  GRAFT_FOR_EACH (const GraftSample, sample, run->history->samples)
    if (sample->path != NULL && sample->step <= step && g_str_equal(sample->prompt, prompt) &&
        (best == NULL || sample->step > best->step))
      best = sample;
  return best;
}

static void
show_samples(GraftComparison *self)
{
  if (self->syncing || self->steps->len == 0)
    return;

  const char *prompt =
    self->prompts->pdata[gtk_drop_down_get_selected(GTK_DROP_DOWN(self->prompt))];
  int step = g_array_index(self->steps, int, (guint) gtk_range_get_value(GTK_RANGE(self->step)));

  for (int i = 0; i < (int) self->runs->len; i++) {
    const GraftSample *sample = find_sample(self->runs->pdata[i], prompt, step);
    g_autofree char *title = sample != NULL ? graft_step_title(sample->step) : NULL;

    graft_thumbnail_set_path(gtk_grid_get_child_at(GTK_GRID(self->grid), i + 1, SAMPLE_ROW),
                             sample != NULL ? sample->path : NULL);
    graft_label_show(gtk_grid_get_child_at(GTK_GRID(self->grid), i + 1, STEP_ROW),
                     title != NULL ? title : _("No sample"));
  }
}

static void
note_sample(GraftComparison *self, const GraftSample *sample)
{
  guint place = 0;

  if (!g_ptr_array_find_with_equal_func(self->prompts, sample->prompt, g_str_equal, NULL)) {
    g_autofree char *start =
      g_utf8_substring(sample->prompt, 0, MIN(g_utf8_strlen(sample->prompt, -1), 30));
    g_autofree char *title =
      g_strconcat(start, sample->prompt[strlen(start)] != '\0' ? "…" : "", NULL);

    g_ptr_array_add(self->prompts, g_strdup(sample->prompt));
    gtk_string_list_append(GTK_STRING_LIST(gtk_drop_down_get_model(GTK_DROP_DOWN(self->prompt))),
                           title);
  }
  while (place < self->steps->len && g_array_index(self->steps, int, place) < sample->step)
    place++;
  if (place == self->steps->len || g_array_index(self->steps, int, place) != sample->step)
    g_array_insert_val(self->steps, place, sample->step);
}

/* Histories are read in the background, and a run may be training. A slider at its end stays there.
 */
static void
follow_runs(GraftComparison *self)
{
  GtkRange *slider = GTK_RANGE(self->step);
  gboolean is_at_end = gtk_range_get_value(slider) + 1 >= self->steps->len;

  self->syncing = TRUE;
  GRAFT_FOR_EACH (const GraftRun, run, self->runs) {
    GRAFT_FOR_EACH (const GraftSample, sample, run->history->samples)
      if (sample->path != NULL)
        note_sample(self, sample);
  }
  gtk_range_set_range(slider, 0, MAX(self->steps->len, 1) - 1);
  if (is_at_end)
    gtk_range_set_value(slider, self->steps->len);
  self->syncing = FALSE;
  gtk_widget_set_visible(self->bar, self->steps->len > 0);
  show_samples(self);
}

static gboolean
differs(const GPtrArray *settings, const GraftOption *option)
{
  gboolean any = FALSE;

  GRAFT_FOR_EACH (const GraftOptions, options, settings)
    any |= graft_options_differ(options, settings->pdata[0], option);
  return any && !g_str_equal(option->key, "output") && !g_str_equal(option->key, "name");
}

static void
add_text(GraftComparison *self, const char *text, const char *classes, int column, int row)
{
  GtkWidget *label = graft_label(text, classes);

  g_object_set(label, "width-chars", 14, "max-width-chars", 14, "yalign", 0.0F, NULL);
  gtk_grid_attach(GTK_GRID(self->grid), label, column, row, 1, 1);
}

static void
list_differences(GraftComparison *self)
{
  g_autoptr(GPtrArray) settings =
    g_ptr_array_new_with_free_func((GDestroyNotify) graft_options_free);
  int row = SETTINGS_ROW;

  GRAFT_FOR_EACH (const GraftRun, run, self->runs)
    g_ptr_array_add(settings, graft_run_read_settings(run));
  for (const GraftOption *option = graft_option_table; option->group != GRAFT_GROUP_CALL;
       option++) {
    if (!differs(settings, option))
      continue;
    add_text(self, _(option->label), "dim-label", 0, row);
    for (int i = 0; i < (int) settings->len; i++) {
      g_autofree char *text = graft_option_display(settings->pdata[i], option);
      add_text(self, text, "numeric", i + 1, row);
    }
    row++;
  }
  if (row == SETTINGS_ROW)
    gtk_grid_attach(GTK_GRID(self->grid),
                    graft_label(_("Their settings are the same."), "dim-label"), 1, row,
                    (int) settings->len, 1);
}

void
graft_comparison_show(GtkWidget *parent, GraftQueue *queue, GPtrArray *runs)
{
  GraftComparison *self = graft_view_new("GraftComparison", queue, queue);
  g_autoptr(GtkStringList) titles = gtk_string_list_new(NULL);

  self->runs = g_ptr_array_ref(runs);
  self->prompts = g_ptr_array_new_with_free_func(g_free);
  self->steps = g_array_new(FALSE, FALSE, sizeof(int));
  gtk_drop_down_set_model(GTK_DROP_DOWN(self->prompt), G_LIST_MODEL(titles));
  gtk_range_set_increments(GTK_RANGE(self->step), 1, 1);
  for (int i = 0; i < (int) runs->len; i++) {
    g_autofree char *title = graft_run_title(runs->pdata[i]);
    GtkWidget *thumbnail = graft_named(graft_thumbnail_new(LEAST_SIDE, TRUE), title);

    g_object_set(thumbnail, "name", "compared-sample", "hexpand", TRUE, "vexpand", TRUE, NULL);
    add_text(self, title, "heading", i + 1, TITLE_ROW);
    gtk_grid_attach(GTK_GRID(self->grid), thumbnail, i + 1, SAMPLE_ROW, 1, 1);
    add_text(self, "", "caption dim-label", i + 1, STEP_ROW);
    graft_run_read_history(graft_on(runs->pdata[i], "changed", follow_runs, self));
  }
  list_differences(self);
  follow_runs(self);
  graft_on(self->prompt, "notify::selected", show_samples, self);
  graft_on(self->step, "value-changed", show_samples, self);
  graft_sheet(parent, _("Compare Runs"), GTK_WIDGET(self), 1400, 600);
}

GRAFT_DEFINE_VIEW(GraftComparison, "run/comparison.ui", NULL, NULL, NULL)
{
  GRAFT_BIND_CHILDREN(GraftComparison, grid, bar, prompt, step);
  GRAFT_OWN(GraftComparison, runs, g_ptr_array_unref);
  GRAFT_OWN(GraftComparison, prompts, g_ptr_array_unref);
  GRAFT_OWN(GraftComparison, steps, g_array_unref);
}
