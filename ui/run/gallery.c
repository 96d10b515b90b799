#include "run/views.h"
#include "thumbnail.h"

#define SIDE 112
#define CELLS_AT_ONCE 30

/* Cell i shows sample i of the history. */
typedef struct {
  GtkWidget *button;
  guint revision;
} Cell;

typedef struct {
  GraftView view;
  guint serial; /* of the history that is shown */
  GtkWidget *hint, *table, *prompts, *reference_column, *references, *grid;
  GtkSizeGroup *headings;
  GArray *cells;
  GHashTable *rows;    /* prompt → its row */
  GHashTable *columns; /* step → its column */
  double end;          /* where scrolling ended before the last column came */
  guint idle;
} GraftGallery;

char *
graft_step_title(int step)
{
  return step == 0 ? g_strdup(_("Base model")) : g_strdup_printf(_("Step %d"), step);
}

static int
column_of(GraftGallery *self, int step)
{
  const int *known = g_hash_table_lookup(self->columns, &step);
  int column = (int) g_hash_table_size(self->columns);
  g_autofree char *title = graft_step_title(step);

  if (known != NULL)
    return *known;

  GtkWidget *heading = graft_styled(gtk_label_new(title), "caption-heading numeric");
  gtk_grid_attach(GTK_GRID(self->grid), heading, column, 0, 1, 1);
  if (column == 0)
    gtk_size_group_add_widget(self->headings, heading);
  g_hash_table_insert(self->columns, g_memdup2(&step, sizeof step),
                      g_memdup2(&column, sizeof column));
  return column;
}

/* The viewer has room for all of an edit's references, and a row for the first. */
static void
add_reference(GraftGallery *self)
{
  g_auto(GStrv) paths = graft_run_list_references(self->view.run);
  GtkWidget *cell = g_object_new(GTK_TYPE_BOX, "margin-top", 3, "margin-bottom", 3, NULL);

  graft_thumbnail_show_references(cell, (char *[]){paths[0], NULL}, SIDE, FALSE);
  gtk_box_append(GTK_BOX(self->references), cell);
  gtk_widget_set_visible(self->reference_column, paths[0] != NULL);
}

static int
row_of(GraftGallery *self, const char *prompt)
{
  const int *known = g_hash_table_lookup(self->rows, prompt);
  int row = (int) g_hash_table_size(self->rows) + 1;

  if (known != NULL)
    return *known;

  GtkWidget *label = graft_label(prompt, "caption");
  g_object_set(label, "lines", 5, "ellipsize", PANGO_ELLIPSIZE_END, "height-request", SIDE + 6,
               "max-width-chars", 1, "tooltip-text", prompt, NULL);
  gtk_box_append(GTK_BOX(self->prompts), label);
  add_reference(self);
  g_hash_table_insert(self->rows, g_strdup(prompt), g_memdup2(&row, sizeof row));
  return row;
}

static void
on_clicked(GraftGallery *self, GtkWidget *button)
{
  for (guint i = 0; self->serial == self->view.run->history_serial && i < self->cells->len; i++) {
    const GraftSample *sample = self->view.run->history->samples->pdata[i];

    if (g_array_index(self->cells, Cell, i).button == button)
      graft_viewer_show(GTK_WIDGET(self), self->view.run, sample->prompt, sample->step);
  }
}

static void
show_sample(GraftGallery *self, Cell *cell, const GraftSample *sample)
{
  int column = column_of(self, sample->step), row = row_of(self, sample->prompt);
  g_autofree char *step = graft_step_title(sample->step),
                  *name = g_strdup_printf("%s: %s", step, sample->prompt);

  if (cell->button == NULL) {
    cell->button = graft_styled(g_object_new(GTK_TYPE_BUTTON, "name", "sample", "child",
                                             graft_thumbnail_new(SIDE, FALSE), NULL),
                                "flat sample");
    gtk_grid_attach(GTK_GRID(self->grid), graft_on(cell->button, "clicked", on_clicked, self),
                    column, row, 1, 1);
  }
  /* A sample that is generated again may have another prompt. */
  g_object_set(
    gtk_layout_manager_get_layout_child(gtk_widget_get_layout_manager(self->grid), cell->button),
    "row", row, NULL);

  GtkWidget *thumbnail = gtk_button_get_child(GTK_BUTTON(graft_named(cell->button, name)));

  graft_thumbnail_set_playback(thumbnail, graft_usual_playback());
  if (sample->path != NULL)
    graft_thumbnail_set_path(thumbnail, sample->path);
  else
    graft_thumbnail_set_image(thumbnail, sample->image, 0);
  cell->revision = sample->revision;
}

static void
start_over(GraftGallery *self)
{
  graft_remove_children(self->grid);
  graft_remove_children(self->prompts);
  graft_remove_children(self->references);
  g_array_set_size(self->cells, 0);
  g_hash_table_remove_all(self->rows);
  g_hash_table_remove_all(self->columns);
  self->serial = self->view.run->history_serial;
}

static void refresh(GraftGallery *self);

static void
refresh_later(gpointer data)
{
  GRAFT_CAST(GraftGallery, data)->idle = 0;
  refresh(data);
}

/* A long run has thousands of samples, so they are added a few at a time. */
static void
refresh(GraftGallery *self)
{
  const GPtrArray *samples = self->view.run->history->samples;

  if (self->serial != self->view.run->history_serial)
    start_over(self);
  g_array_set_size(self->cells, MIN(samples->len, self->cells->len + CELLS_AT_ONCE));
  for (guint i = 0; i < self->cells->len; i++)
    if (g_array_index(self->cells, Cell, i).revision !=
        ((const GraftSample *) samples->pdata[i])->revision)
      show_sample(self, &g_array_index(self->cells, Cell, i), samples->pdata[i]);
  if (self->cells->len < samples->len && self->idle == 0)
    self->idle = g_idle_add_once(refresh_later, self);

  gboolean coming =
    graft_run_can_sample(self->view.run) && self->view.run->state <= GRAFT_RUN_RUNNING;
  gtk_widget_set_visible(self->table, samples->len > 0);
  graft_label_show(self->hint, samples->len > 0 ? NULL
                               : coming         ? _("Samples appear here as they are generated.")
                                                : _("This run has no samples."));
}

static void
scroll_to_end(gpointer data)
{
  g_autoptr(GtkAdjustment) across = data;
  gtk_adjustment_set_value(across, gtk_adjustment_get_upper(across));
}

/* Keeps the newest column in view, unless the person has scrolled back. */
static void
follow_end(GraftGallery *self, GtkAdjustment *across)
{
  if (gtk_adjustment_get_value(across) >= self->end - 1 &&
      self->view.run->state == GRAFT_RUN_RUNNING)
    g_idle_add_once(scroll_to_end, g_object_ref(across));
  self->end = gtk_adjustment_get_upper(across) - gtk_adjustment_get_page_size(across);
}

static void
clear(GraftGallery *self)
{
  g_clear_handle_id(&self->idle, g_source_remove);
  g_array_unref(self->cells);
  g_hash_table_unref(self->rows);
  g_hash_table_unref(self->columns);
}

static void
set_up(GraftGallery *self)
{
  self->cells = g_array_new(FALSE, TRUE, sizeof(Cell));
  self->rows = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
  self->columns = g_hash_table_new_full(g_int_hash, g_int_equal, g_free, g_free);
}

GRAFT_DEFINE_VIEW(GraftGallery, "run/gallery.ui", set_up, refresh, clear)
{
  GRAFT_BIND_CHILDREN(GraftGallery, hint, table, prompts, reference_column, references, grid);
  GRAFT_BIND_CHILDREN(GraftGallery, headings);
  GRAFT_BIND_CALLBACKS(follow_end);
}
