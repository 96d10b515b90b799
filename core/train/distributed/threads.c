#include "train/distributed/threads.h"

typedef struct {
  GMutex lock;
  GCond changed;
  gboolean is_complete; /* every rank has its thread */
  int arrived;
  guint64 meetings; /* that all have come to */
  char *reason;     /* why a rank will come to no more */
  void **offers;    /* each rank's memory, from one meeting to the next */
  GraftRankWork *work;
  gpointer data;
} Table;

typedef struct {
  GraftProcessGroup parent;
  Table *table;
  GThread *thread;
} Member;

static gboolean
meet(const Member *self, GError **error)
{
  Table *table = self->table;

  g_mutex_lock(&table->lock);

  guint64 meeting = table->meetings;
  if (table->reason == NULL && ++table->arrived == self->parent.size) {
    table->arrived = 0;
    table->meetings++;
    g_cond_broadcast(&table->changed);
  }
  while (table->meetings == meeting && table->reason == NULL)
    g_cond_wait(&table->changed, &table->lock);

  gboolean has_met = table->meetings != meeting || graft_fail(error, "%s", table->reason);
  g_mutex_unlock(&table->lock);
  return has_met;
}

static gboolean
gather(GraftProcessGroup *group, const void *mine, void *all, gsize size, GError **error)
{
  const Member *self = (Member *) group;

  self->table->offers[group->process_rank.index] = (void *) mine;
  if (!meet(self, error))
    return FALSE;
  for (int rank = 0; rank < group->size; rank++)
    memcpy((char *) all + rank * size, self->table->offers[rank], size);
  return meet(self, error);
}

/* Each rank adds up a part for all, in the order of the ranks. */
static gboolean
sum(GraftProcessGroup *group, float *values, gsize count, GError **error)
{
  const Member *self = (Member *) group;
  void **offers = self->table->offers;
  gsize first = count * group->process_rank.index / group->size,
        end = count * (group->process_rank.index + 1) / group->size;

  offers[group->process_rank.index] = values;
  if (!meet(self, error))
    return FALSE;

  float *total = offers[0];
  for (int rank = 1; rank < group->size; rank++)
    for (gsize i = first; i < end; i++)
      total[i] += ((const float *) offers[rank])[i];
  for (int rank = 1; rank < group->size; rank++)
    memcpy((float *) offers[rank] + first, total + first, (end - first) * sizeof(float));
  return meet(self, error);
}

static void
abandon(GraftProcessGroup *group, const char *reason)
{
  Table *table = ((Member *) group)->table;

  g_mutex_lock(&table->lock);
  if (table->reason == NULL)
    table->reason = g_strdup_printf(_("Rank %d: %s"), group->process_rank.index, reason);
  g_cond_broadcast(&table->changed);
  g_mutex_unlock(&table->lock);
}

static gpointer
take_part(gpointer data)
{
  Member *self = data;

  g_mutex_lock(&self->table->lock); /* which is held while the threads are started */
  gboolean is_complete = self->table->is_complete;
  g_mutex_unlock(&self->table->lock);

  if (is_complete)
    self->table->work(&self->parent, self->table->data);
  g_clear_error(&self->parent.failure);
  return NULL;
}

gboolean
graft_process_group_run_threads(int size, GraftRankWork *work, gpointer data, GError **error)
{
  g_autofree Member *members = g_new0(Member, size);
  g_autofree void **offers = g_new0(void *, size);
  g_autoptr(GCancellable) broken = g_cancellable_new();
  Table table = {.offers = offers, .work = work, .data = data};
  int started = 1;

  g_assert(size > 0);
  g_mutex_init(&table.lock);
  g_cond_init(&table.changed);
  for (int rank = 0; rank < size; rank++)
    members[rank] =
      (Member){{{rank, rank, size}, size, broken, NULL, gather, sum, abandon}, .table = &table};

  g_mutex_lock(&table.lock);
  while (started < size && (members[started].thread = g_thread_try_new(
                              "graft-rank", take_part, &members[started], NULL)) != NULL)
    started++;
  table.is_complete = started == size;
  g_mutex_unlock(&table.lock);

  take_part(members);
  for (int rank = 1; rank < started; rank++)
    g_thread_join(members[rank].thread);
  g_free(table.reason);
  g_cond_clear(&table.changed);
  g_mutex_clear(&table.lock);
  return table.is_complete ||
         graft_refuse(error,
                      _("The system allows threads for only %d of %d replicas. Lower --replicas."),
                      started, size);
}
