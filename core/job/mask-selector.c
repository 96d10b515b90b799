#include "job/mask-selector.h"

#include "job/dataset-work.h"
#include "job/job.h"
#include "vision/segment.h"

struct GraftMaskSelector {
  GAsyncQueue *tasks; /* and at last the selector itself */

  /* The thread's own. */
  GraftOptions *options;
  GraftEmbedder *embedder;
  GraftPatches *patches;
  GraftDigest digest; /* of their image */
};

typedef struct {
  GraftImageFile *file;
  GraftPosition point;
  GraftSize size; /* none if nobody waits for the answer */
} Request;

static void
request_free(gpointer request)
{
  graft_image_file_free(((Request *) request)->file);
  g_free(request);
}

static gboolean
look_at(GraftMaskSelector *self, const GraftImageFile *file, GError **error)
{
  if (self->embedder == NULL &&
      (self->embedder = graft_embedder_open(NULL, self->options, NULL, error)) == NULL)
    return FALSE;
  if (self->patches == NULL || !graft_digest_equal(self->digest, file->digest)) {
    g_clear_pointer(&self->patches, graft_patches_free);
    self->patches = graft_patches_load(self->embedder, file, error);
    self->digest = file->digest;
  }
  return self->patches != NULL;
}

static void
answer(GraftMaskSelector *self, GTask *task)
{
  const Request *request = g_task_get_task_data(task);
  GraftSize image = request->file->size;
  GError *error = NULL;

  if (g_task_return_error_if_cancelled(task))
    return;
  if (!look_at(self, request->file, &error))
    g_task_return_error(task, error);
  else
    g_task_return_pointer(task,
                          request->size.width > 0
                            ? graft_select_at(self->patches, request->point.x / image.width,
                                              request->point.y / image.height, request->size)
                            : NULL,
                          g_free);
}

static gpointer
run(gpointer data)
{
  GraftMaskSelector *self = data;

  for (gpointer task; (task = g_async_queue_pop(self->tasks)) != self; g_object_unref(task))
    answer(self, task);
  g_clear_pointer(&self->patches, graft_patches_free);
  g_clear_pointer(&self->embedder, graft_embedder_free);
  graft_options_free(self->options);
  g_async_queue_unref(self->tasks);
  g_free(self);
  return NULL;
}

GraftMaskSelector *
graft_mask_selector_new(const GraftOptions *options)
{
  GraftMaskSelector *self = g_new0(GraftMaskSelector, 1);

  self->tasks = g_async_queue_new();
  self->options = graft_options_copy(options);
  g_thread_unref(graft_compute_thread_new(run, self));
  return self;
}

void
graft_mask_selector_close(GraftMaskSelector *self)
{
  g_autoptr(GAsyncQueue) tasks = g_async_queue_ref(self->tasks);
  g_async_queue_push(tasks, self);
}

void
graft_mask_selector_request(GraftMaskSelector *self, const GraftDatasetItem *item,
                            GraftPosition point, GraftSize size, GCancellable *cancellable,
                            GAsyncReadyCallback callback, gpointer data)
{
  Request request = {graft_dataset_item_to_file(item), point,
                     callback != NULL ? size : (GraftSize){0}};
  GTask *task = g_task_new(NULL, cancellable, callback, data);

  g_task_set_task_data(task, g_memdup2(&request, sizeof request), request_free);
  g_async_queue_push(self->tasks, task);
}

guint8 *
graft_mask_selector_finish(GAsyncResult *result, GError **error)
{
  return g_task_propagate_pointer(G_TASK(result), error);
}
