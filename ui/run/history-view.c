/* Every image of a run, newest first: those of the test bench, and then its own samples. */
#include "run/image-table.h"
#include "run/views.h"

typedef struct {
  GraftView view;
  GraftBench *bench;
  GArray *records; /* GraftBenchRecord, with strings of their own */
  int from_bench;  /* the first so many of those */
  guint64 shown;   /* tells them from any others */
  GtkWidget *scrolled, *empty, *count, *starred;
  GraftImageTable *table;
} GraftHistoryView;

static char *
caption_of(const GraftHistoryView *self, int cell)
{
  const GraftBenchRecord *record = &g_array_index(self->records, GraftBenchRecord, cell);
  g_autofree char *step = graft_step_title(record->step);

  return cell < self->from_bench ? graft_bench_caption(self->view.run, record)
                                 : g_strdup_printf("%s: %s", step, record->prompt);
}

static char *
show_cell(gpointer owner, int cell, GtkWidget *thumbnail)
{
  GraftHistoryView *self = owner;
  const GraftBenchRecord *record = &g_array_index(self->records, GraftBenchRecord, cell);
  g_autofree char *step = graft_step_title(record->strength != 0 ? record->step : 0);

  graft_thumbnail_set_path(thumbnail, record->path);
  graft_thumbnail_show_tag(thumbnail, step);
  graft_show_star(thumbnail, self->view.run, record->path);
  return caption_of(self, cell);
}

static void
open_cell(gpointer owner, int cell)
{
  GraftHistoryView *self = owner;
  const GraftBenchRecord *record = &g_array_index(self->records, GraftBenchRecord, cell);
  g_autofree char *caption = caption_of(self, cell);

  graft_bench_viewer_show(owner, record, caption);
}

static void
add_record(GraftHistoryView *self, GraftBenchRecord record)
{
  const GraftRun *run = self->view.run;

  if (record.path == NULL ||
      (gtk_toggle_button_get_active(GTK_TOGGLE_BUTTON(self->starred)) &&
       !graft_stars_have_image(run->history->stars, run->options->output, record.path)))
    return;
  record.path = g_strdup(record.path);
  record.folder = g_strdup(record.folder);
  record.prompt = g_strdup(record.prompt);
  g_array_append_val(self->records, record);
}

static void
list_images(GraftHistoryView *self)
{
  const GraftRun *run = self->view.run;

  g_array_set_size(self->records, 0);
  for (guint i = self->bench->history->len; i-- > 0;)
    add_record(self, ((const GraftBenchImage *) self->bench->history->pdata[i])->record);
  self->from_bench = (int) self->records->len;
  for (guint i = run->history->samples->len; i-- > 0;) {
    const GraftSample *sample = run->history->samples->pdata[i];

    add_record(self, (GraftBenchRecord){sample->path, run->options->output, sample->prompt,
                                        sample->step, 1});
  }

  guint count = self->records->len;
  graft_image_table_set_count(self->table, (int) count);
  gtk_widget_set_visible(self->scrolled, count > 0);
  gtk_widget_set_visible(self->empty, count == 0);
  graft_label_printf(self->count, _("Images: %u"), count);
}

static void
refresh(GraftHistoryView *self)
{
  if (self->bench == NULL || !gtk_widget_get_mapped(GTK_WIDGET(self)))
    return;

  guint64 revision =
    graft_samples_revision(self->view.run) + ((guint64) self->bench->history->len << 24) + 1;
  if (revision != self->shown)
    list_images(self);
  self->shown = revision;
}

void
graft_history_view_set_bench(GtkWidget *view, GraftBench *bench)
{
  GRAFT_CAST(GraftHistoryView, view)->bench = g_object_ref(bench);
  graft_on(bench, "changed", refresh, view);
}

static void
set_up(GraftHistoryView *self)
{
  static const GraftImageSource source = {"history-image", show_cell, open_cell};

  self->records = g_array_new(FALSE, FALSE, sizeof(GraftBenchRecord));
  g_array_set_clear_func(self->records, (GDestroyNotify) graft_bench_record_clear);
  self->table = graft_image_table_new(self->scrolled, &source, self);
}

GRAFT_DEFINE_VIEW(GraftHistoryView, "run/history-view.ui", set_up, refresh, NULL)
{
  GRAFT_BIND_CHILDREN(GraftHistoryView, scrolled, empty, count, starred);
  GRAFT_BIND_CALLBACKS(refresh, list_images);
  GRAFT_OWN(GraftHistoryView, records, g_array_unref);
  GRAFT_OWN(GraftHistoryView, bench, g_object_unref);
}
