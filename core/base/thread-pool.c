#include "base/thread-pool.h"

#include "base/size.h"

#include <stdatomic.h>

/* Loops follow each other within microseconds, and waking a sleeper takes tens of them. */
#define POLL_MICROSECONDS 300

struct GraftTeam {
  /* The current loop. It cannot change while anyone holds one of its runs. */
  GraftTask task;
  const void *data;
  gint64 count, grain;

  atomic_long unclaimed, unfinished;
  atomic_int members, sleepers;
  atomic_bool closing;
  GMutex lock;
  GCond wake;
  GPtrArray *threads;
};

static void
work(GraftTeam *team, int thread)
{
  long left = team->unclaimed;

  while (left > 0) {
    if (!atomic_compare_exchange_weak(&team->unclaimed, &left, left - 1))
      continue;

    gint64 begin = (graft_divide_up(team->count, team->grain) - left) * team->grain;
    team->task(team->data, begin, MIN(begin + team->grain, team->count), thread);
    team->unfinished--;
    left = team->unclaimed;
  }
}

static void
wait_for_work(GraftTeam *team)
{
  gint64 deadline = g_get_monotonic_time() + POLL_MICROSECONDS;

  while (g_get_monotonic_time() < deadline) {
    if (team->unclaimed > 0)
      return;
    g_thread_yield();
  }
  g_mutex_lock(&team->lock);
  team->sleepers++;
  while (team->unclaimed == 0 && !team->closing)
    g_cond_wait(&team->wake, &team->lock);
  team->sleepers--;
  g_mutex_unlock(&team->lock);
}

static gpointer
serve(gpointer data)
{
  GraftTeam *team = data;
  int thread = ++team->members;

  while (!team->closing) {
    work(team, thread);
    wait_for_work(team);
  }
  return NULL;
}

static void
wake_all(GraftTeam *team)
{
  g_mutex_lock(&team->lock);
  g_cond_broadcast(&team->wake);
  g_mutex_unlock(&team->lock);
}

GraftTeam *
graft_team_new(int threads)
{
  GraftTeam *team = g_new0(GraftTeam, 1);

  g_mutex_init(&team->lock);
  g_cond_init(&team->wake);
  team->threads = g_ptr_array_new();
  for (int i = 1; i < threads; i++) {
    GThread *thread = g_thread_try_new("graft-cpu", serve, team, NULL);

    if (thread != NULL) /* fewer threads take longer to give the same results */
      g_ptr_array_add(team->threads, thread);
  }
  return team;
}

void
graft_team_free(GraftTeam *team)
{
  team->closing = TRUE;
  wake_all(team);
  for (guint i = 0; i < team->threads->len; i++)
    g_thread_join(team->threads->pdata[i]);
  g_ptr_array_unref(team->threads);
  g_mutex_clear(&team->lock);
  g_cond_clear(&team->wake);
  g_free(team);
}

void
graft_team_run(GraftTeam *team, gint64 count, gint64 grain, GraftTask task, const void *data)
{
  if (count <= grain) {
    task(data, 0, count, 0);
    return;
  }

  team->task = task;
  team->data = data;
  team->count = count;
  team->grain = grain;
  team->unfinished = graft_divide_up(count, grain);
  team->unclaimed = graft_divide_up(count, grain);
  if (team->sleepers > 0)
    wake_all(team);

  work(team, 0);
  for (guint polls = 0; team->unfinished > 0; polls++)
    if (polls > 20000)
      g_thread_yield();
}
