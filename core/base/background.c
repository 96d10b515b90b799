#include "base/background.h"

#define QUEUE_THREADS 2

typedef struct {
  gpointer owner;
  GCancellable **pending;
  const GraftBackground *kind;
  gpointer data;
  guint64 serial;
} Request;

static void
run(GTask *task, gpointer source, gpointer task_data, GCancellable *cancellable)
{
  const Request *request = task_data;
  const GraftBackground *kind = request->kind;

  if (g_task_return_error_if_cancelled(task))
    return;
  if (kind->work != NULL)
    kind->work(request->data, cancellable);
  g_task_return_pointer(task, kind->load != NULL ? kind->load(request->data) : request->data,
                        kind->free_result);
}

static void
finish(GObject *source, GAsyncResult *result, gpointer user_data)
{
  g_autofree Request *request = user_data;
  g_autoptr(GError) cancelled = NULL;
  gpointer outcome = g_task_propagate_pointer(G_TASK(result), &cancelled);

  if (cancelled == NULL) {
    g_clear_object(request->pending);
    request->kind->done(request->owner, outcome);
  }
  request->kind->free(request->data);
}

static void
run_queued(gpointer data, gpointer unused)
{
  g_autoptr(GTask) task = data;
  run(task, NULL, g_task_get_task_data(task), g_task_get_cancellable(task));
}

static int
newest_first(const void *a, const void *b, gpointer unused)
{
  const Request *first = g_task_get_task_data((GTask *) a),
                *second = g_task_get_task_data((GTask *) b);
  return first->serial > second->serial ? -1 : 1;
}

static void
enqueue(GTask *task)
{
  static GThreadPool *pool;
  static guint64 serial;

  if (pool == NULL) {
    pool = g_thread_pool_new(run_queued, NULL, QUEUE_THREADS, FALSE, NULL);
    g_thread_pool_set_sort_function(pool, newest_first, NULL);
  }
  ((Request *) g_task_get_task_data(task))->serial = serial++;
  g_thread_pool_push(pool, g_object_ref(task), NULL);
}

void
graft_background_start(gpointer owner, GCancellable **pending, const GraftBackground *kind,
                       gpointer data)
{
  Request *request = g_memdup2(&(Request){owner, pending, kind, data, 0}, sizeof(Request));

  graft_background_cancel(pending);
  *pending = g_cancellable_new();

  g_autoptr(GTask) task = g_task_new(NULL, *pending, finish, request);
  g_task_set_task_data(task, request, NULL);
  if (kind->is_queued)
    enqueue(task);
  else
    g_task_run_in_thread(task, run);
}

void
graft_background_cancel(GCancellable **pending)
{
  g_cancellable_cancel(*pending);
  g_clear_object(pending);
}
