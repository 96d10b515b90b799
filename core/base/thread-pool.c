#include "base/thread-pool.h"

#include "base/size.h"

#include <stdatomic.h>

/* Loops follow each other within microseconds, and waking a sleeper takes tens of them. */
#define POLL_MICROSECONDS 300

struct GraftThreadPool {
  /* The current loop. It cannot change while anyone holds one of its chunks. */
  GraftLoopBody body;
  const void *data;
  gint64 count, grain;

  atomic_long unclaimed, unfinished;
  atomic_int started, sleepers;
  atomic_bool closing;
  GMutex lock;
  GCond wake;
  GPtrArray *threads;
};

static void
work(GraftThreadPool *pool, int thread)
{
  long left = pool->unclaimed;

  while (left > 0) {
    if (!atomic_compare_exchange_weak(&pool->unclaimed, &left, left - 1))
      continue;

    gint64 begin = (graft_divide_up(pool->count, pool->grain) - left) * pool->grain;
    pool->body(pool->data, begin, MIN(begin + pool->grain, pool->count), thread);
    pool->unfinished--;
    left = pool->unclaimed;
  }
}

static void
wait_for_work(GraftThreadPool *pool)
{
  gint64 deadline = g_get_monotonic_time() + POLL_MICROSECONDS;

  while (g_get_monotonic_time() < deadline) {
    if (pool->unclaimed > 0)
      return;
    g_thread_yield();
  }
  g_mutex_lock(&pool->lock);
  pool->sleepers++;
  while (pool->unclaimed == 0 && !pool->closing)
    g_cond_wait(&pool->wake, &pool->lock);
  pool->sleepers--;
  g_mutex_unlock(&pool->lock);
}

static gpointer
run_worker(gpointer data)
{
  GraftThreadPool *pool = data;
  int thread = ++pool->started;

  while (!pool->closing) {
    work(pool, thread);
    wait_for_work(pool);
  }
  return NULL;
}

static void
wake_all(GraftThreadPool *pool)
{
  g_mutex_lock(&pool->lock);
  g_cond_broadcast(&pool->wake);
  g_mutex_unlock(&pool->lock);
}

GraftThreadPool *
graft_thread_pool_new(int threads)
{
  GraftThreadPool *pool = g_new0(GraftThreadPool, 1);

  g_mutex_init(&pool->lock);
  g_cond_init(&pool->wake);
  pool->threads = g_ptr_array_new();
  for (int i = 1; i < threads; i++) {
    GThread *thread = g_thread_try_new("graft-cpu", run_worker, pool, NULL);

    if (thread != NULL) /* fewer threads take longer to give the same results */
      g_ptr_array_add(pool->threads, thread);
  }
  return pool;
}

void
graft_thread_pool_free(GraftThreadPool *pool)
{
  pool->closing = TRUE;
  wake_all(pool);
  for (guint i = 0; i < pool->threads->len; i++)
    g_thread_join(pool->threads->pdata[i]);
  g_ptr_array_unref(pool->threads);
  g_mutex_clear(&pool->lock);
  g_cond_clear(&pool->wake);
  g_free(pool);
}

void
graft_thread_pool_run(GraftThreadPool *pool, gint64 count, gint64 grain, GraftLoopBody body,
                      const void *data)
{
  if (count <= grain) {
    body(data, 0, count, 0);
    return;
  }

  pool->body = body;
  pool->data = data;
  pool->count = count;
  pool->grain = grain;
  pool->unfinished = graft_divide_up(count, grain);
  pool->unclaimed = graft_divide_up(count, grain);
  if (pool->sleepers > 0)
    wake_all(pool);

  work(pool, 0);
  for (guint polls = 0; pool->unfinished > 0; polls++)
    if (polls > 20000)
      g_thread_yield();
}
