#include "base/background.h"

typedef struct {
  gpointer owner;
  GCancellable **pending;
  const GraftBackground *kind;
  gpointer data;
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

void
graft_background_start(gpointer owner, GCancellable **pending, const GraftBackground *kind,
                       gpointer data)
{
  Request *request = g_memdup2(&(Request){owner, pending, kind, data}, sizeof(Request));

  graft_background_cancel(pending);
  *pending = g_cancellable_new();

  g_autoptr(GTask) task = g_task_new(NULL, *pending, finish, request);
  g_task_set_task_data(task, request, NULL);
  g_task_run_in_thread(task, run);
}

void
graft_background_cancel(GCancellable **pending)
{
  g_cancellable_cancel(*pending);
  g_clear_object(pending);
}
