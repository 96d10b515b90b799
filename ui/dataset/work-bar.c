/* Above the images: how far the dataset's work is, what came of it, and the offer to exclude
 * duplicates. */
#include "base/format.h"
#include "dataset/parts.h"
#include "job/dataset-work.h"

#define MAX_NAMED 3

typedef struct {
  GraftView view;
  GtkWidget *work, *status, *details, *bar, *stop, *review, *undo, *close;
  GtkWidget *offer, *surplus;
  guint closed;   /* the edit of the work that was last closed */
  guint declined; /* the number of duplicates when the offer was */
} GraftWorkBar;

static char *
describe_progress(const GraftDatasetWork *work)
{
  if (g_cancellable_is_cancelled(work->progress.cancellable))
    return g_strdup(_("Stopping…"));
  if (work->phase == GRAFT_PHASE_DOWNLOADING)
    return graft_describe_download(work->done, work->total, NULL);
  if (work->phase == GRAFT_PHASE_LOADING || work->total == 0)
    return g_strdup(graft_phase_title(work->phase));
  return g_strdup_printf(_("%s: %u of %u"), graft_phase_title(work->phase),
                         (guint) MIN(work->done + 1, work->total), (guint) work->total);
}

static char *
describe_troubles(const GraftDatasetWork *work)
{
  const GPtrArray *notes = work->notes;
  GString *text = g_string_new(NULL);

  if (work->error != NULL && !graft_error_is_cancelled(work->error))
    g_string_append_printf(text, "%s\n", work->error->message);
  for (guint i = 0; i < MIN(notes->len, MAX_NAMED); i++)
    g_string_append_printf(text, "%s\n", (const char *) notes->pdata[i]);
  if (notes->len > MAX_NAMED)
    g_string_append_printf(text, _(" and %u more"), notes->len - MAX_NAMED);
  return g_strchomp(g_string_free(text, FALSE));
}

static void
show_work(GraftWorkBar *self, const GraftDatasetWork *work)
{
  gboolean has_failed = work->error != NULL && !graft_error_is_cancelled(work->error);
  g_autofree char *troubles = describe_troubles(work);
  g_autofree char *status = !work->has_ended ? describe_progress(work)
                            : work->error != NULL && work->applied == 0
                              ? g_strdup(has_failed ? _("It did not work.") : _("It was stopped."))
                              : work->kind->summarise(work->applied);

  graft_label_show(self->status, status);
  graft_label_show_message(self->details, troubles);
  graft_set_style(self->work, "failure", has_failed);
  gtk_progress_bar_set_fraction(GTK_PROGRESS_BAR(self->bar),
                                (double) work->done / (double) MAX(work->total, 1));
  gtk_widget_set_visible(self->bar, !work->has_ended);
  gtk_widget_set_visible(self->stop, !work->has_ended);
  gtk_widget_set_visible(self->close, work->has_ended);
  gtk_widget_set_visible(self->review, work->has_ended && work->applied > 0);
  gtk_widget_set_visible(
    self->undo, work->has_ended && graft_dataset_store_can_undo_edit(work->dataset, work->edit));
}

static guint
count_surplus(const GraftDatasetStore *dataset)
{
  return dataset->warned[g_bit_nth_lsf(GRAFT_WARNING_DUPLICATE, -1)] +
         dataset->warned[g_bit_nth_lsf(GRAFT_WARNING_NEAR_DUPLICATE, -1)];
}

static void
refresh(GraftWorkBar *self)
{
  const GraftDatasetStore *dataset = self->view.browser->dataset;
  gboolean shows_work = dataset->work != NULL && dataset->work->edit != self->closed;
  guint surplus = count_surplus(dataset);

  gtk_widget_set_visible(self->work, shows_work);
  if (shows_work)
    show_work(self, dataset->work);
  /* The pairs of an edit may well share their target. */
  gtk_widget_set_visible(self->offer, surplus > self->declined &&
                                        dataset->reference_folder == NULL &&
                                        self->view.browser->mode == GRAFT_MODE_GRID);
  graft_label_printf(self->surplus,
                     ngettext("%u image repeats another.", "%u images repeat others.", surplus),
                     surplus);
}

static void
stop(GraftWorkBar *self)
{
  graft_dataset_work_stop(self->view.browser->dataset->work);
  refresh(self);
}

static void
review(GraftWorkBar *self)
{
  graft_browser_show_only(self->view.browser, "worked-on");
}

static void
close_work(GraftWorkBar *self)
{
  self->closed = self->view.browser->dataset->work->edit;
  refresh(self);
}

static void
undo(GraftWorkBar *self)
{
  close_work(self);
  graft_dataset_store_undo_edit(self->view.browser->dataset, self->closed);
}

static void
compare(GraftWorkBar *self)
{
  graft_browser_set_mode(self->view.browser, GRAFT_MODE_GRID);
  graft_browser_show_only(self->view.browser, "duplicates");
}

static void
keep_the_best(GraftWorkBar *self)
{
  GraftDatasetStore *dataset = self->view.browser->dataset;
  g_autoptr(GPtrArray) surplus = g_ptr_array_new();

  for (guint i = 0; i < graft_dataset_store_count(dataset); i++) {
    GraftDatasetItem *item = graft_dataset_store_item(dataset, i);

    if (item->original != NULL && graft_dataset_item_is_included(item->original))
      g_ptr_array_add(surplus, item);
  }
  graft_dataset_store_exclude(dataset, surplus, TRUE);
}

static void
decline(GraftWorkBar *self)
{
  self->declined = count_surplus(self->view.browser->dataset);
  refresh(self);
}

GRAFT_DEFINE_VIEW(GraftWorkBar, "dataset/work-bar.ui", NULL, refresh, NULL)
{
  GRAFT_BIND_CHILDREN(GraftWorkBar, work, status, details, bar);
  GRAFT_BIND_CHILDREN(GraftWorkBar, stop, review, undo, close, offer, surplus);
  GRAFT_BIND_CALLBACKS(stop, review, undo, close_work);
  GRAFT_BIND_CALLBACKS(compare, keep_the_best, decline);
}
