#include "job/dataset-work.h"

#include "job/job.h"

#define TICK_MS 100

typedef struct {
  enum { REPORT, RESULT, NOTE } kind;
  GraftPhase phase;
  gint64 done, total; /* a result's index is the first */
  gpointer result;    /* or the sentence */
} Message;

static void
send_message(GraftDatasetWork *work, Message message)
{
  g_async_queue_push(work->messages, g_memdup2(&message, sizeof message));
}

static void
report(gpointer work, GraftPhase phase, gint64 done, gint64 total, const char *detail)
{
  send_message(work, (Message){REPORT, phase, done, total, NULL});
}

static void
notify(gpointer work, const char *text)
{
  send_message(work, (Message){NOTE, .result = g_strdup(text)});
}

void
graft_dataset_work_post(GraftDatasetWork *work, guint index, gpointer result)
{
  send_message(work, (Message){RESULT, .done = index, .result = result});
}

void
graft_dataset_work_note(GraftDatasetWork *work, const char *format, ...)
{
  va_list arguments;

  va_start(arguments, format);
  send_message(work, (Message){NOTE, .result = g_strdup_vprintf(format, arguments)});
  va_end(arguments);
}

void
graft_dataset_work_skip(GraftDatasetWork *work, const char *path, const char *reason)
{
  graft_dataset_work_note(work, _("“%s” is skipped: %s"), path, reason);
}

gboolean
graft_dataset_work_for_each(GraftDatasetWork *work, GraftPhase phase, GraftMakeResult make,
                            gpointer tool, GError **error)
{
  for (guint i = 0; i < work->files->len; i++) {
    const GraftImageFile *file = work->files->pdata[i];
    g_autoptr(GError) cause = NULL;

    if (!graft_progress_report(&work->progress, phase, i, work->files->len, NULL, error))
      return FALSE;

    gpointer result = make(work, i, tool, &cause);
    if (result != NULL)
      graft_dataset_work_post(work, i, result);
    else if (g_error_matches(cause, GRAFT_ERROR, GRAFT_ERROR_INPUT))
      graft_dataset_work_skip(work, file->path, cause->message);
    else
      return graft_propagate(error, cause);
  }
  return TRUE;
}

static void
receive(GraftDatasetWork *work, const Message *message)
{
  switch (message->kind) {
  case REPORT:
    work->phase = message->phase;
    work->done = message->done;
    work->total = message->total;
    break;
  case RESULT:
    if (work->dataset != NULL && work->kind->apply(work, message->done, message->result)) {
      GRAFT_DATASET_ITEM(work->items->pdata[message->done])->worked_on = work->edit;
      work->applied++;
    }
    work->kind->free_result(message->result);
    break;
  case NOTE:
    g_ptr_array_add(work->notes, message->result);
    break;
  }
}

static gboolean
drain(GraftDatasetWork *work)
{
  gboolean has_news = FALSE;

  for (Message *message; (message = g_async_queue_try_pop(work->messages)) != NULL;) {
    receive(work, message);
    g_free(message);
    has_news = TRUE;
  }
  return has_news;
}

static gboolean
tick(gpointer data)
{
  GraftDatasetWork *work = data;

  if (drain(work))
    graft_dataset_store_changed(work->dataset);
  return G_SOURCE_CONTINUE;
}

static void
work_free(GraftDatasetWork *work)
{
  if (work->kind->free_data != NULL)
    work->kind->free_data(work->data);
  graft_options_free(work->options);
  g_ptr_array_unref(work->files);
  g_ptr_array_unref(work->concepts);
  g_object_unref(work->progress.cancellable);
  g_ptr_array_unref(work->items);
  g_ptr_array_unref(work->notes);
  g_clear_error(&work->error);
  g_async_queue_unref(work->messages);
  g_free(work);
}

static gpointer
run_in_thread(gpointer data)
{
  g_autoptr(GTask) task = data;
  GraftDatasetWork *work = g_task_get_task_data(task);
  GError *error = NULL;

  if (work->kind->run(work, &error))
    g_task_return_boolean(task, TRUE);
  else
    g_task_return_error(task, error);
  return NULL;
}

static void
on_ended(GObject *source, GAsyncResult *result, gpointer data)
{
  GraftDatasetWork *work = data;

  g_task_propagate_boolean(G_TASK(result), &work->error);
  g_clear_handle_id(&work->ticker, g_source_remove);
  drain(work);
  work->has_ended = TRUE;
  if (work->dataset == NULL) {
    work_free(work);
    return;
  }
  graft_dataset_store_recount(work->dataset);
  graft_dataset_store_catch_up(work->dataset);
}

char *
graft_dataset_item_concept(const GraftDatasetItem *item)
{
  return g_strconcat(item->folder, "//", item->folder_caption, NULL);
}

GraftImageFile *
graft_dataset_item_to_file(const GraftDatasetItem *item)
{
  GraftImageFile *file = graft_image_file_new(item->path);

  file->own_caption = g_strdup(item->caption.text);
  file->folder_caption = g_strdup(item->folder_caption);
  file->size = item->size;
  file->id = item->id;
  file->digest = item->digest;
  file->video = item->video != NULL ? graft_video_ref(item->video) : NULL;
  file->curation = item->curation;
  return file;
}

void
graft_dataset_work_start(GraftDatasetStore *dataset, const GraftDatasetWorkKind *kind,
                         const GPtrArray *items, const GraftOptions *options, gpointer data)
{
  GraftDatasetWork *work = g_new(GraftDatasetWork, 1);
  GTask *task = g_task_new(NULL, NULL, on_ended, work);

  graft_dataset_store_drop_work(dataset);
  *work = (GraftDatasetWork){
    kind,
    data,
    graft_options_copy(options),
    g_ptr_array_new_with_free_func((GDestroyNotify) graft_image_file_free),
    g_ptr_array_new_with_free_func(g_free),
    {g_cancellable_new(), report, work, notify},
    dataset,
    g_ptr_array_new_with_free_func(g_object_unref),
    graft_dataset_store_new_edit(dataset),
    .notes = g_ptr_array_new_with_free_func(g_free),
    .phase = GRAFT_PHASE_LOADING,
    .messages = g_async_queue_new(),
    .ticker = g_timeout_add(TICK_MS, tick, work),
  };
  GRAFT_FOR_EACH (GraftDatasetItem, item, items) {
    if (!graft_dataset_item_is_included(item))
      continue;
    g_ptr_array_add(work->items, g_object_ref(item));
    g_ptr_array_add(work->files, graft_dataset_item_to_file(item));
    g_ptr_array_add(work->concepts, graft_dataset_item_concept(item));
  }
  dataset->work = work;
  g_task_set_task_data(task, work, NULL);
  g_thread_unref(kind->computes ? graft_compute_thread_new(run_in_thread, task)
                                : g_thread_new("graft-work", run_in_thread, task));
  graft_dataset_store_changed(dataset);
}

void
graft_dataset_work_stop(GraftDatasetWork *work)
{
  g_cancellable_cancel(work->progress.cancellable);
}

gboolean
graft_dataset_store_is_working(const GraftDatasetStore *dataset)
{
  return dataset->work != NULL && !dataset->work->has_ended;
}

gboolean
graft_dataset_store_can_work(const GraftDatasetStore *dataset)
{
  return dataset->scanning == NULL && !graft_dataset_store_is_working(dataset);
}

void
graft_dataset_store_drop_work(GraftDatasetStore *dataset)
{
  GraftDatasetWork *work = g_steal_pointer(&dataset->work);

  if (work == NULL)
    return;
  if (work->has_ended) {
    work_free(work);
    return;
  }
  graft_dataset_work_stop(work);
  g_clear_handle_id(&work->ticker, g_source_remove);
  drain(work);
  work->dataset = NULL;
}
