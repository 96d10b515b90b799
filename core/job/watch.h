/* Delivers a job's events in the main loop, which never waits for the worker. */
#pragma once

#include "job/job.h"

typedef struct GraftWatch GraftWatch;

/* Called ten times a second with NULL, and then with each new event. Returning FALSE leaves the
 * rest for later. It may free the watch. */
typedef gboolean (*GraftWatcher)(gpointer owner, const GraftEvent *event);

GraftWatch *graft_watch_start(GraftJobWork work, const GraftOptions *options, GraftWatcher watcher,
                              gpointer owner);
GraftJob *graft_watch_job(const GraftWatch *watch);

/* Stops the job, and drops its remaining events. */
void graft_watch_free(GraftWatch *watch);
