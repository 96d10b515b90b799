/* The test bench's grid: its axes and their values, its cells as they fill in, and its sheet. */
#include "base/background.h"
#include "base/file.h"
#include "run/image-table.h"
#include "run/views.h"
#include "runs/run-folder.h"
#include "thumbnail-loader.h"

#define USUAL_RUNS 6
#define SHEET_DETAIL 8192

typedef struct {
  GraftView view;
  GraftBench *bench;
  GraftGrid *grid;     /* NULL while its values are wrong */
  GPtrArray *images;   /* of its cells: GraftBenchImage, or NULL */
  GHashTable *choices; /* folder → the check button of each run that has had one */
  GtkWidget *columns, *rows, *checkpoints, *strengths, *seeds, *prompts;
  GtkWidget *runs, *base, *scrolled, *caption;
  guint saves; /* of the run, when the cells were last shown */
  GraftImageTable *table;
} GraftGridView;

static GraftAxis
axis_of(GtkWidget *drop_down)
{
  return gtk_drop_down_get_selected(GTK_DROP_DOWN(drop_down));
}

gboolean
graft_grid_view_varies(GtkWidget *view, GraftAxis axis)
{
  const GraftGridView *self = GRAFT_CAST(GraftGridView, view);
  return axis_of(self->columns) == axis || axis_of(self->rows) == axis;
}

static void
on_edited(GraftGridView *self)
{
  GtkWidget *const fields[] = {[GRAFT_AXIS_STRENGTH] = self->strengths,
                               [GRAFT_AXIS_PROMPT] = self->prompts,
                               [GRAFT_AXIS_SEED] = self->seeds,
                               [GRAFT_AXIS_RUN] = self->runs};
  GtkWidget *view = GTK_WIDGET(self);

  gtk_widget_set_visible(gtk_widget_get_parent(self->checkpoints),
                         graft_grid_view_varies(view, GRAFT_AXIS_CHECKPOINT) ||
                           graft_grid_view_varies(view, GRAFT_AXIS_RUN));
  for (GraftAxis axis = GRAFT_AXIS_STRENGTH; axis <= GRAFT_AXIS_RUN; axis++)
    gtk_widget_set_visible(gtk_widget_get_parent(fields[axis]), graft_grid_view_varies(view, axis));
  gtk_widget_activate_action(view, "sample.plan", NULL);
}

/* The two never vary the same thing. */
static void
on_axis_chosen(GraftGridView *self, GParamSpec *spec, GtkWidget *chosen)
{
  GtkWidget *other = chosen == self->columns ? self->rows : self->columns;

  if (self->table == NULL)
    return;
  if (axis_of(other) == axis_of(chosen))
    gtk_drop_down_set_selected(GTK_DROP_DOWN(other), axis_of(chosen) == GRAFT_AXIS_PROMPT
                                                       ? GRAFT_AXIS_CHECKPOINT
                                                       : GRAFT_AXIS_PROMPT);
  on_edited(self);
}

static gboolean
is_akin(const GraftOptions *a, const GraftOptions *b)
{
  return g_strcmp0(a->model, b->model) == 0 && g_strcmp0(a->images, b->images) == 0;
}

/* Oldest first. At first, those are chosen that have this run's model and dataset. */
static GStrv
list_runs(GraftGridView *self)
{
  GListModel *runs = graft_queue_runs(self->view.queue);
  g_autoptr(GStrvBuilder) chosen = g_strv_builder_new();
  int akin = 0;

  for (guint i = 0; i < g_list_model_get_n_items(runs); i++) {
    g_autoptr(GraftRun) run = g_list_model_get_item(runs, i);
    g_autofree char *title = graft_run_title(run);
    gboolean is_usual = run == self->view.run ||
                        (is_akin(run->options, self->view.run->options) && ++akin <= USUAL_RUNS);

    if (!run->begun || run->modality != self->view.run->modality ||
        g_hash_table_contains(self->choices, run->options->output))
      continue;

    GtkWidget *check = g_object_new(GTK_TYPE_CHECK_BUTTON, "name", "grid-run", "label", title,
                                    "active", is_usual, NULL);
    g_hash_table_insert(self->choices, g_strdup(run->options->output), check);
    gtk_box_prepend(GTK_BOX(self->runs), graft_on(check, "toggled", on_edited, self));
  }
  for (guint i = g_list_model_get_n_items(runs); i-- > 0;) {
    g_autoptr(GraftRun) run = g_list_model_get_item(runs, i);
    GtkCheckButton *check = g_hash_table_lookup(self->choices, run->options->output);

    if (check != NULL && gtk_check_button_get_active(check) &&
        graft_path_exists(run->options->output, GRAFT_RUN_PRESET))
      g_strv_builder_add(chosen, run->options->output);
  }
  return g_strv_builder_end(chosen);
}

static GtkTextBuffer *
prompts_of(const GraftGridView *self)
{
  return gtk_text_view_get_buffer(
    GTK_TEXT_VIEW(gtk_scrolled_window_get_child(GTK_SCROLLED_WINDOW(self->prompts))));
}

static gboolean
read_list(GtkWidget *entry, GraftOptions *options, const char *key, GError **error)
{
  return !gtk_widget_get_visible(gtk_widget_get_parent(entry)) ||
         graft_options_set_key(options, key, gtk_editable_get_text(GTK_EDITABLE(entry)), error);
}

gboolean
graft_grid_view_read(GtkWidget *view, GraftOptions *options, GError **error)
{
  GraftGridView *self = GRAFT_CAST(GraftGridView, view);
  g_autofree char *prompts = graft_buffer_text(prompts_of(self));

  options->grid_columns = axis_of(self->columns);
  options->grid_rows = axis_of(self->rows);
  options->grid_base = gtk_check_button_get_active(GTK_CHECK_BUTTON(self->base));
  if (graft_grid_view_varies(view, GRAFT_AXIS_RUN)) {
    g_strfreev(options->files);
    options->files = list_runs(self);
  }
  return read_list(self->checkpoints, options, "checkpoints", error) &&
         read_list(self->strengths, options, "strengths", error) &&
         read_list(self->seeds, options, "seeds", error) &&
         (!graft_grid_view_varies(view, GRAFT_AXIS_PROMPT) || *g_strstrip(prompts) == '\0' ||
          graft_options_set_key(options, "sample-prompt", prompts, error));
}

static const char *
path_of(const GraftBenchImage *image)
{
  return image != NULL && image->state == GRAFT_BENCH_DONE ? image->record.path : NULL;
}

static char *
show_cell(gpointer owner, int cell, GtkWidget *thumbnail)
{
  GraftGridView *self = owner;
  const GraftBenchImage *image = self->images->pdata[cell];
  gboolean waits = image != NULL && image->state <= GRAFT_BENCH_DECLINED && image->preview == NULL;

  graft_thumbnail_set_playback(thumbnail, graft_usual_playback());
  graft_bench_show_image(thumbnail, self->view.run, image);
  graft_thumbnail_show_tag(thumbnail, image == NULL                        ? _("No checkpoint")
                                      : image->state == GRAFT_BENCH_FAILED ? _("Failed")
                                      : waits                              ? _("Waiting")
                                                                           : NULL);
  return image != NULL ? graft_bench_caption(self->view.run, &image->record)
                       : g_strdup(_("No checkpoint"));
}

static void
open_cell(gpointer owner, int cell)
{
  GraftGridView *self = owner;
  const GraftBenchImage *image = self->images->pdata[cell];

  if (path_of(image) != NULL) {
    g_autofree char *caption = graft_bench_caption(self->view.run, &image->record);

    graft_bench_viewer_show(owner, &image->record, caption);
  }
}

static void
show_cells(GraftGridView *self)
{
  gboolean has_any = FALSE;

  GRAFT_FOR_EACH (const GraftBenchImage, image, self->images)
    has_any |= path_of(image) != NULL;
  graft_image_table_set_count(self->table, (int) self->images->len);
  gtk_widget_action_set_enabled(GTK_WIDGET(self), "grid.save", has_any);
}

void
graft_grid_view_show(GtkWidget *view, GraftGrid *taken)
{
  GraftGridView *self = GRAFT_CAST(GraftGridView, view);
  char *none[] = {NULL};

  g_clear_pointer(&self->grid, graft_grid_free);
  g_ptr_array_unref(self->images);
  self->grid = taken;
  self->images = taken != NULL ? graft_bench_look_up(self->bench, taken) : g_ptr_array_new();
  graft_image_table_set_titles(self->table, taken != NULL ? taken->column_titles : none,
                               taken != NULL ? taken->row_titles : none);
  gtk_label_set_text(GTK_LABEL(self->caption), taken != NULL ? taken->title : "");
  show_cells(self);
}

typedef struct {
  GraftSheet *sheet;
  GPtrArray *paths; /* of its cells, or NULL */
  char *path;
  GError *error;
} Saving;

static void
saving_free(gpointer data)
{
  Saving *saving = data;

  graft_sheet_free(saving->sheet);
  g_ptr_array_unref(saving->paths);
  g_free(saving->path);
  g_clear_error(&saving->error);
  g_free(saving);
}

static void
save_in_thread(gpointer data, GCancellable *cancellable)
{
  Saving *saving = data;

  GRAFT_FOR_EACH (const char, path, saving->paths) {
    g_autoptr(GraftImage) image =
      path != NULL ? graft_thumbnail_data_load(path, SHEET_DETAIL, TRUE).image : NULL;

    if (image != NULL)
      graft_sheet_put(saving->sheet, (int) path_index, image);
  }
  graft_sheet_save(saving->sheet, saving->path, &saving->error);
}

static void
on_saved(gpointer owner, gpointer data)
{
  const Saving *saving = data;
  g_autofree char *name = graft_short_path(saving->path);

  if (saving->error != NULL)
    graft_show_error(owner, _("The Image Was Not Saved"), saving->error);
  else
    graft_toast(owner, _("Saved %s"), name);
}

static void
save_to(gpointer owner, const char *path)
{
  static const GraftBackground kind = {save_in_thread, on_saved, .free = saving_free};
  GraftGridView *self = owner;

  if (self->grid == NULL)
    return;

  Saving saving = {graft_sheet_new(self->grid), g_ptr_array_new_with_free_func(g_free),
                   g_strdup(path), NULL};
  GRAFT_FOR_EACH (const GraftBenchImage, image, self->images)
    g_ptr_array_add(saving.paths, g_strdup(path_of(image)));
  graft_background_start(self, &self->view.pending, &kind, g_memdup2(&saving, sizeof saving));
}

static void
save(GraftGridView *self)
{
  g_autofree char *name = g_strconcat(self->view.run->options->name, "-grid.png", NULL);

  graft_choose(self, GRAFT_CHOOSE_NEW_FILE, _("Save the Sheet"), name, save_to);
}

void
graft_grid_view_set_bench(GtkWidget *view, GraftBench *bench)
{
  GRAFT_CAST(GraftGridView, view)->bench = g_object_ref(bench);
  graft_on(bench, "changed", show_cells, view);
}

/* Its images may have been starred. */
static void
refresh(GraftGridView *self)
{
  if (self->saves != self->view.run->history->saves)
    show_cells(self);
  self->saves = self->view.run->history->saves;
}

static void
set_up(GraftGridView *self)
{
  static const GraftImageSource source = {"grid-cell", show_cell, open_cell};
  g_autofree char *prompts = g_strjoinv("\n", self->view.run->options->sample_prompts);

  self->images = g_ptr_array_new();
  self->choices = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
  gtk_text_buffer_set_text(prompts_of(self), prompts, -1);
  graft_on(prompts_of(self), "changed", on_edited, self);
  gtk_drop_down_set_selected(GTK_DROP_DOWN(self->rows), GRAFT_AXIS_PROMPT);
  self->table = graft_image_table_new(self->scrolled, &source, self);
  on_edited(self);
}

GRAFT_DEFINE_VIEW(GraftGridView, "run/grid-view.ui", set_up, refresh, NULL)
{
  GRAFT_BIND_CHILDREN(GraftGridView, columns, rows, checkpoints, strengths, seeds, prompts);
  GRAFT_BIND_CHILDREN(GraftGridView, runs, base, scrolled, caption);
  GRAFT_BIND_CALLBACKS(on_axis_chosen, on_edited);
  GRAFT_ADD_ACTION("grid.save", save, NULL);
  GRAFT_OWN(GraftGridView, grid, graft_grid_free);
  GRAFT_OWN(GraftGridView, images, g_ptr_array_unref);
  GRAFT_OWN(GraftGridView, choices, g_hash_table_unref);
  GRAFT_OWN(GraftGridView, bench, g_object_unref);
}
