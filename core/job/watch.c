#include "job/watch.h"

/* A timeout rather than the frame clock, which stops while the window is hidden. */
#define INTERVAL_MS 100
#define MAX_EVENTS_AT_ONCE 2000

struct GraftWatch {
  GraftJob *job;
  GraftWatcher watcher; /* NULL once its owner has let go */
  gpointer owner;
  gboolean ended;
};

static gboolean
deliver(gpointer data)
{
  GraftWatch *watch = data;
  gboolean ready = watch->watcher == NULL || watch->watcher(watch->owner, NULL);

  for (int i = 0; ready && i < MAX_EVENTS_AT_ONCE; i++) {
    g_autoptr(GraftEvent) event = graft_job_next_event(watch->job, 0);

    if (event == NULL)
      break;
    watch->ended |= graft_event_is_last(event);
    ready = watch->watcher == NULL || watch->watcher(watch->owner, event);
  }
  if (watch->watcher != NULL || !watch->ended)
    return G_SOURCE_CONTINUE;

  graft_job_free(watch->job);
  g_free(watch);
  return G_SOURCE_REMOVE;
}

GraftWatch *
graft_watch_start(GraftJobWork work, const GraftOptions *options, GraftWatcher watcher,
                  gpointer owner)
{
  GraftWatch *watch = g_memdup2(
    &(GraftWatch){graft_job_start(work, options, TRUE), watcher, owner, FALSE}, sizeof *watch);

  g_timeout_add(INTERVAL_MS, deliver, watch);
  return watch;
}

GraftJob *
graft_watch_job(const GraftWatch *watch)
{
  return watch->job;
}

void
graft_watch_free(GraftWatch *watch)
{
  graft_job_stop(watch->job);
  watch->watcher = NULL;
}
