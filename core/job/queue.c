#include "job/queue.h"

#include "base/background.h"
#include "base/file.h"
#include "train/setup/prepare.h"

#include <glib/gstdio.h>

#define LIST_VERSION 1

struct _GraftQueue {
  GObject parent;
  GListStore *runs;
  GHashTable *saved; /* run → Summary */
  gboolean held;
  GraftRun *paused; /* the run that holds the queue and goes first, until any starts; or NULL */
  char *path;
  GThreadPool *writer; /* one thread, so saves keep their order and never hold up the window */
  GAsyncQueue *errors;
  GCancellable *estimating;
};

G_DEFINE_FINAL_TYPE(GraftQueue, graft_queue, G_TYPE_OBJECT)

static guint changed_signal, ended_signal;

static guint
count_runs(GraftQueue *queue)
{
  return g_list_model_get_n_items(G_LIST_MODEL(queue->runs));
}

static GraftRun *
run_at(GraftQueue *queue, guint index)
{
  g_autoptr(GraftRun) run = g_list_model_get_item(G_LIST_MODEL(queue->runs), index);
  return run; /* the store keeps it alive */
}

static GraftRun *
oldest_in_state(GraftQueue *queue, GraftRunState state)
{
  for (guint i = count_runs(queue); i-- > 0;)
    if (run_at(queue, i)->state == state)
      return run_at(queue, i);
  return NULL;
}

GListModel *
graft_queue_runs(GraftQueue *queue)
{
  return G_LIST_MODEL(queue->runs);
}

GraftRun *
graft_queue_running(GraftQueue *queue)
{
  return oldest_in_state(queue, GRAFT_RUN_RUNNING);
}

GraftRun *
graft_queue_find(GraftQueue *queue, const char *folder)
{
  for (guint i = 0; i < count_runs(queue); i++)
    if (g_strcmp0(run_at(queue, i)->options->output, folder) == 0)
      return run_at(queue, i);
  return NULL;
}

static GPtrArray *
list_waiting(GraftQueue *queue)
{
  GPtrArray *runs = g_ptr_array_new();

  for (guint i = count_runs(queue); i-- > 0;)
    if (run_at(queue, i)->state == GRAFT_RUN_QUEUED)
      g_ptr_array_insert(runs, run_at(queue, i) == queue->paused ? 0 : -1, run_at(queue, i));
  return runs;
}

GPtrArray *
graft_queue_list_pending(GraftQueue *queue)
{
  GPtrArray *runs = list_waiting(queue);

  if (graft_queue_running(queue) != NULL)
    g_ptr_array_insert(runs, 0, graft_queue_running(queue));
  return runs;
}

/* How much longer than forecast the steps of @active take. That holds for others of its model. */
static double
slowdown(const GraftRun *active, const GraftRun *run)
{
  if (active == NULL || active->history->step_seconds <= 0 ||
      active->forecast.times[0].seconds <= 0 ||
      g_strcmp0(active->options->model, run->options->model) != 0)
    return 1;
  return active->history->step_seconds / active->forecast.times[0].seconds;
}

double
graft_queue_seconds_until_end(GraftQueue *queue, const GraftRun *run)
{
  g_autoptr(GPtrArray) pending = graft_queue_list_pending(queue);
  const GraftRun *active = graft_queue_running(queue);
  double seconds = 0;

  GRAFT_FOR_EACH (const GraftRun, other, pending) {
    if (other == active ? other->forecast.ram.total == 0 : other->estimate <= 0)
      return -1;
    seconds += slowdown(active, other) *
               (other == active
                  ? graft_forecast_seconds(&other->forecast, other->step, other->options->steps)
                  : other->estimate);
    if (other == run)
      return seconds;
  }
  return -1;
}

/* Waiting runs are planned one at a time, since a sweep may have dozens. */
typedef struct {
  gconstpointer run; /* only to know it again, as it may be gone by then */
  guint revision;
  GraftOptions *options;
  int step;
  double seconds;
} Estimate;

static void estimate_next(GraftQueue *queue);

static void
estimate_in_thread(gpointer data, GCancellable *cancellable)
{
  Estimate *estimate = data;
  GraftProgress progress = {.cancellable = cancellable};
  g_autoptr(GraftSetup) setup =
    graft_setup_new(estimate->options, GRAFT_LOAD_SHAPES, &progress, NULL);

  if (setup != NULL)
    estimate->seconds =
      graft_forecast_seconds(&setup->forecast, estimate->step, setup->options->steps);
}

static void
adopt_estimate(gpointer owner, gpointer data)
{
  const Estimate *estimate = data;
  GraftRun *run = graft_queue_find(owner, estimate->options->output);

  if (run != NULL && run == estimate->run && run->revision == estimate->revision)
    run->estimate = estimate->seconds > 0 ? estimate->seconds : -1;
  estimate_next(owner);
  g_signal_emit(owner, changed_signal, 0);
}

static void
estimate_free(gpointer data)
{
  graft_options_free(((Estimate *) data)->options);
  g_free(data);
}

static void
estimate_next(GraftQueue *queue)
{
  static const GraftBackground kind = {estimate_in_thread, adopt_estimate, .free = estimate_free};
  g_autoptr(GPtrArray) waiting = list_waiting(queue);

  GRAFT_FOR_EACH (const GraftRun, run, waiting) {
    if (queue->estimating != NULL || run->estimate != 0)
      continue;

    Estimate estimate = {run, run->revision, graft_options_copy(run->options), run->step, 0};
    estimate.options->resume = run->begun;
    graft_background_start(queue, &queue->estimating, &kind, g_memdup2(&estimate, sizeof estimate));
  }
}

char *
graft_queue_unused_folder(GraftQueue *queue, const char *folder)
{
  char *path = g_strdup(folder);

  for (int number = 2;
       g_file_test(path, G_FILE_TEST_EXISTS) || graft_queue_find(queue, path) != NULL; number++) {
    g_free(path);
    path = g_strdup_printf("%s-%d", folder, number);
  }
  return path;
}

/* @text is a folder or a LoRA's name. */
static gboolean
is_taken(GraftQueue *queue, const char *text)
{
  for (guint i = 0; i < count_runs(queue); i++)
    if (g_strcmp0(run_at(queue, i)->options->name, text) == 0)
      return TRUE;
  return g_path_is_absolute(text) &&
         (g_file_test(text, G_FILE_TEST_EXISTS) || graft_queue_find(queue, text) != NULL);
}

/* A larger number may be a year or a rank, so it counts only if the one before it is taken. */
static char *
without_copy_number(GraftQueue *queue, const char *text)
{
  char *stem = g_strdup(text);
  guint64 number = 0;

  for (char *dash;
       (dash = strrchr(stem, '-')) != NULL && dash > stem && dash[-1] != '/' && dash[1] != '0' &&
       g_ascii_string_to_unsigned(dash + 1, 10, 2, G_MAXINT, &number, NULL);
       *dash = '\0') {
    g_autofree char *before =
      g_strdup_printf("%.*s-%d", (int) (dash - stem), stem, (int) number - 1);

    if (number > 9 && !is_taken(queue, before))
      break;
  }
  return stem;
}

void
graft_queue_number_copy(GraftQueue *queue, GraftOptions *options)
{
  g_autofree char *folder = without_copy_number(queue, options->output),
                  *name = without_copy_number(queue, options->name);

  for (int number = 2;; number++) {
    g_free(options->output);
    g_free(options->name);
    options->output = g_strdup_printf("%s-%d", folder, number);
    options->name = g_strdup_printf("%s-%d", name, number);
    if (!is_taken(queue, options->output) && !is_taken(queue, options->name))
      return;
  }
}

GError *
graft_queue_take_error(GraftQueue *queue)
{
  return g_async_queue_try_pop(queue->errors);
}

static void
write_list(gpointer data, gpointer user_data)
{
  const GraftQueue *queue = user_data;
  g_autoptr(json_t) list = data;
  g_autofree char *text = graft_json_to_text(list), *folder = g_path_get_dirname(queue->path);
  GError *error = NULL;

  if (!graft_folder_make(folder, &error) ||
      !graft_file_write(queue->path, text, strlen(text), &error))
    g_async_queue_push(queue->errors, error);
}

/* What the list on disk says of a run. It is saved again when this changes. */
typedef struct {
  GraftRunState state;
  gboolean begun, has_thumbnail;
  guint folder; /* a hash of its path */
  guint revision;
} Summary;

static Summary
summarise(const GraftRun *run)
{
  return (Summary){run->state, run->begun, run->thumbnail != NULL, g_str_hash(run->options->output),
                   run->revision};
}

/* Saves the list, and starts the next run if it is time. */
static void
advance(GraftQueue *queue)
{
  g_autoptr(GPtrArray) waiting = list_waiting(queue);

  if (!queue->held && graft_queue_running(queue) == NULL && waiting->len > 0) {
    queue->paused = NULL;
    graft_run_start(waiting->pdata[0]); /* which changes its state, and so comes back here */
    return;
  }

  json_t *records = json_array();
  for (guint i = 0; i < count_runs(queue); i++) {
    json_t *record = graft_run_to_json(run_at(queue, i));

    json_object_set_new(record, "holds", json_boolean(run_at(queue, i) == queue->paused));
    json_array_append_new(records, record);
  }
  g_thread_pool_push(
    queue->writer,
    json_pack("{s:i, s:b, s:o}", "version", LIST_VERSION, "held", queue->held, "runs", records),
    NULL);
  estimate_next(queue);
  g_signal_emit(queue, changed_signal, 0);
}

/* Whoever starts a run on an idle machine means that one, whatever else waits. */
static void
release_for(GraftQueue *queue, GraftRun *run)
{
  queue->held = FALSE;
  if (graft_queue_running(queue) == NULL)
    queue->paused = run;
}

static void
on_run_changed(GraftQueue *queue, GraftRun *run)
{
  Summary *saved = g_hash_table_lookup(queue->saved, run), before = *saved;
  gboolean was_running = before.state == GRAFT_RUN_RUNNING;

  *saved = summarise(run);
  if (memcmp(saved, &before, sizeof before) == 0)
    return;
  if (run->state == GRAFT_RUN_QUEUED && before.state != GRAFT_RUN_QUEUED)
    release_for(queue, run);
  if (was_running && run->state != GRAFT_RUN_RUNNING && run->ending == GRAFT_RUN_PAUSED) {
    queue->held = TRUE;
    queue->paused = run;
  }
  if (was_running && run->state >= GRAFT_RUN_FINISHED)
    g_signal_emit(queue, ended_signal, 0, run);
  advance(queue);
}

static void
insert(GraftQueue *queue, GraftRun *run, guint position)
{
  Summary summary = summarise(run);

  g_hash_table_insert(queue->saved, run, g_memdup2(&summary, sizeof summary));
  g_signal_connect_object(run, "changed", G_CALLBACK(on_run_changed), queue, G_CONNECT_SWAPPED);
  g_list_store_insert(queue->runs, position, run);
}

static void
remove_run(GraftQueue *queue, GraftRun *run)
{
  guint position = 0;

  if (run != NULL && g_list_store_find(queue->runs, run, &position)) {
    if (run == queue->paused)
      queue->paused = NULL;
    g_signal_handlers_disconnect_by_data(run, queue);
    g_hash_table_remove(queue->saved, run);
    g_list_store_remove(queue->runs, position);
  }
}

static void
insert_as_newest(GraftQueue *queue, GraftRun *run)
{
  g_object_ref(run);
  remove_run(queue, graft_queue_find(queue, run->options->output));
  insert(queue, run, 0);
  g_object_unref(run);
}

void
graft_queue_add(GraftQueue *queue, GraftRun *run)
{
  insert_as_newest(queue, run);
  if (run->state == GRAFT_RUN_QUEUED)
    release_for(queue, run);
  advance(queue);
}

void
graft_queue_add_for_later(GraftQueue *queue, GraftRun *run)
{
  insert_as_newest(queue, run);
  queue->held |= graft_queue_running(queue) == NULL;
  advance(queue);
}

/* The waiting runs trade places in the list, whose order is theirs. */
void
graft_queue_move(GraftQueue *queue, GraftRun *run, GraftRun *other)
{
  g_autoptr(GPtrArray) waiting = list_waiting(queue);
  g_autoptr(GPtrArray) all = g_ptr_array_new_with_free_func(g_object_unref);
  guint place = 0;

  if (!g_ptr_array_find(waiting, other, &place) || !g_ptr_array_remove(waiting, run))
    return;
  g_ptr_array_insert(waiting, (int) place, run);
  for (guint i = 0, left = waiting->len; i < count_runs(queue); i++) {
    GraftRun *listed = run_at(queue, i);

    g_ptr_array_add(
      all, g_object_ref(listed->state == GRAFT_RUN_QUEUED ? waiting->pdata[--left] : listed));
  }
  if (queue->paused != NULL && queue->paused->state == GRAFT_RUN_QUEUED)
    queue->paused = NULL;
  g_list_store_splice(queue->runs, 0, all->len, all->pdata, all->len);
  advance(queue);
}

void
graft_queue_resume(GraftQueue *queue, GraftRun *run, int more_steps)
{
  g_autoptr(GraftRun) kept = g_object_ref(run);

  /* What was paused goes on before what waited behind it. */
  if (run->state != GRAFT_RUN_PAUSED)
    remove_run(queue, run);
  graft_run_requeue(run, more_steps);
  if (graft_queue_find(queue, run->options->output) == NULL)
    graft_queue_add(queue, kept);
}

void
graft_queue_flush(GraftQueue *queue)
{
  g_thread_pool_free(queue->writer, FALSE, TRUE);
  queue->writer = g_thread_pool_new(write_list, queue, 1, FALSE, NULL);
}

void
graft_queue_forget(GraftQueue *queue, GraftRun *run)
{
  g_return_if_fail(run->state != GRAFT_RUN_RUNNING);
  remove_run(queue, run);
  advance(queue);
}

gboolean
graft_queue_is_held(GraftQueue *queue)
{
  return queue->held && oldest_in_state(queue, GRAFT_RUN_QUEUED) != NULL;
}

void
graft_queue_release(GraftQueue *queue)
{
  queue->held = FALSE;
  if (queue->paused != NULL && queue->paused->state == GRAFT_RUN_PAUSED)
    graft_run_requeue(queue->paused, 0);
  advance(queue);
}

static void
read_list(GraftQueue *queue)
{
  g_autoptr(json_t) list = graft_json_read(queue->path, NULL);
  json_t *record;
  gsize index;

  if (json_integer_value(json_object_get(list, "version")) != LIST_VERSION) {
    g_autofree char *wanted = g_strconcat(queue->path, ".unread", NULL),
                    *aside = graft_queue_unused_folder(queue, wanted);

    g_rename(queue->path, aside);
    g_async_queue_push(queue->errors,
                       g_error_new(GRAFT_ERROR, GRAFT_ERROR_INPUT,
                                   _("The list of projects is damaged or from a newer Graft, and "
                                     "was moved to “%s”. Open a run folder to list it again."),
                                   aside));
    return;
  }
  queue->held = json_is_true(json_object_get(list, "held"));
  json_array_foreach (json_object_get(list, "runs"), index, record) {
    g_autoptr(GraftRun) run = graft_run_from_json(record);

    if (run == NULL)
      continue;
    insert(queue, run, count_runs(queue));
    /* Graft 0.1 did not note which run holds the queue. */
    if (queue->held && queue->paused == NULL && run->state == GRAFT_RUN_PAUSED &&
        !json_is_false(json_object_get(record, "holds")))
      queue->paused = run;
  }
}

GraftQueue *
graft_queue_new(void)
{
  GraftQueue *queue = g_object_new(GRAFT_TYPE_QUEUE, NULL);

  if (g_file_test(queue->path, G_FILE_TEST_EXISTS))
    read_list(queue);
  if (oldest_in_state(queue, GRAFT_RUN_QUEUED) != NULL)
    advance(queue);
  return queue;
}

static void
graft_queue_finalize(GObject *object)
{
  GraftQueue *queue = GRAFT_QUEUE(object);

  graft_background_cancel(&queue->estimating);
  g_thread_pool_free(queue->writer, FALSE, TRUE);
  g_object_unref(queue->runs);
  g_hash_table_unref(queue->saved);
  g_async_queue_unref(queue->errors);
  g_free(queue->path);
  G_OBJECT_CLASS(graft_queue_parent_class)->finalize(object);
}

static void
graft_queue_class_init(GraftQueueClass *class)
{
  G_OBJECT_CLASS(class)->finalize = graft_queue_finalize;
  changed_signal = g_signal_new("changed", GRAFT_TYPE_QUEUE, G_SIGNAL_RUN_LAST, 0, NULL, NULL, NULL,
                                G_TYPE_NONE, 0);
  ended_signal = g_signal_new("ended", GRAFT_TYPE_QUEUE, G_SIGNAL_RUN_LAST, 0, NULL, NULL, NULL,
                              G_TYPE_NONE, 1, GRAFT_TYPE_RUN);
}

static void
graft_queue_init(GraftQueue *queue)
{
  queue->runs = g_list_store_new(GRAFT_TYPE_RUN);
  queue->saved = g_hash_table_new_full(NULL, NULL, NULL, g_free);
  queue->path = g_build_filename(g_get_user_data_dir(), "graft", "projects.json", NULL);
  queue->writer = g_thread_pool_new(write_list, queue, 1, FALSE, NULL);
  queue->errors = g_async_queue_new_full((GDestroyNotify) g_error_free);
}
