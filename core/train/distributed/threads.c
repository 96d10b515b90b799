#include "train/distributed/threads.h"

typedef struct {
  GMutex lock;
  GCond changed;
  gboolean is_complete; /* every rank has its thread */
  int arrived;
  guint64 generation; /* counts the barriers that all have passed */
  char *reason;       /* why a rank has left for good */
  void **buffers;     /* each rank's memory, from one barrier to the next */
  GraftRankWork *work;
  gpointer data;
} Shared;

typedef struct {
  GraftProcessGroup parent;
  Shared *shared;
  GThread *thread;
} Rank;

static gboolean
barrier(const Rank *self, GError **error)
{
  Shared *shared = self->shared;

  g_mutex_lock(&shared->lock);

  guint64 generation = shared->generation;
  if (shared->reason == NULL && ++shared->arrived == self->parent.size) {
    shared->arrived = 0;
    shared->generation++;
    g_cond_broadcast(&shared->changed);
  }
  while (shared->generation == generation && shared->reason == NULL)
    g_cond_wait(&shared->changed, &shared->lock);

  gboolean has_passed = shared->generation != generation || graft_fail(error, "%s", shared->reason);
  g_mutex_unlock(&shared->lock);
  return has_passed;
}

static gboolean
gather(GraftProcessGroup *group, const void *mine, void *all, gsize size, GError **error)
{
  const Rank *self = (Rank *) group;

  self->shared->buffers[group->process_rank.index] = (void *) mine;
  if (!barrier(self, error))
    return FALSE;
  for (int rank = 0; rank < group->size; rank++)
    memcpy((char *) all + rank * size, self->shared->buffers[rank], size);
  return barrier(self, error);
}

/* Each rank adds up a part for all, in the order of the ranks. */
static gboolean
sum(GraftProcessGroup *group, float *values, gsize count, GError **error)
{
  const Rank *self = (Rank *) group;
  void **buffers = self->shared->buffers;
  gsize first = count * group->process_rank.index / group->size,
        end = count * (group->process_rank.index + 1) / group->size;

  buffers[group->process_rank.index] = values;
  if (!barrier(self, error))
    return FALSE;

  float *total = buffers[0];
  for (int rank = 1; rank < group->size; rank++)
    for (gsize i = first; i < end; i++)
      total[i] += ((const float *) buffers[rank])[i];
  for (int rank = 1; rank < group->size; rank++)
    memcpy((float *) buffers[rank] + first, total + first, (end - first) * sizeof(float));
  return barrier(self, error);
}

static void
abandon(GraftProcessGroup *group, const char *reason)
{
  Shared *shared = ((Rank *) group)->shared;

  g_mutex_lock(&shared->lock);
  if (shared->reason == NULL)
    shared->reason = g_strdup_printf(_("Rank %d: %s"), group->process_rank.index, reason);
  g_cond_broadcast(&shared->changed);
  g_mutex_unlock(&shared->lock);
}

static gpointer
run_rank(gpointer data)
{
  Rank *self = data;

  g_mutex_lock(&self->shared->lock); /* which is held while the threads are started */
  gboolean is_complete = self->shared->is_complete;
  g_mutex_unlock(&self->shared->lock);

  if (is_complete)
    self->shared->work(&self->parent, self->shared->data);
  g_clear_error(&self->parent.failure);
  return NULL;
}

gboolean
graft_process_group_run_threads(int size, GraftRankWork *work, gpointer data, GError **error)
{
  g_autofree Rank *ranks = g_new0(Rank, size);
  g_autofree void **buffers = g_new0(void *, size);
  g_autoptr(GCancellable) broken = g_cancellable_new();
  Shared shared = {.buffers = buffers, .work = work, .data = data};
  int started = 1;

  g_assert(size > 0);
  g_mutex_init(&shared.lock);
  g_cond_init(&shared.changed);
  for (int rank = 0; rank < size; rank++)
    ranks[rank] =
      (Rank){{{rank, rank, size}, size, broken, NULL, gather, sum, abandon}, .shared = &shared};

  g_mutex_lock(&shared.lock);
  while (started < size && (ranks[started].thread = g_thread_try_new(
                              "graft-rank", run_rank, &ranks[started], NULL)) != NULL)
    started++;
  shared.is_complete = started == size;
  g_mutex_unlock(&shared.lock);

  run_rank(ranks);
  for (int rank = 1; rank < started; rank++)
    g_thread_join(ranks[rank].thread);
  g_free(shared.reason);
  g_cond_clear(&shared.changed);
  g_mutex_clear(&shared.lock);
  return shared.is_complete ||
         graft_refuse_option(
           error, "replicas",
           _("The system allows threads for only %d of %d replicas. Lower --replicas."), started,
           size);
}
