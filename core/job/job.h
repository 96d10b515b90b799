/* Work on a thread of its own, which owns the engine and a copy of the options. Commands go in and
 * events come out; nothing else is shared, and no call here waits for the worker but the last. */
#pragma once

#include "train/trainer.h"

typedef struct GraftJob GraftJob;

/* graft_train(), graft_fetch() or graft_sample(). */
typedef GraftEvent *(*GraftJobWork)(const GraftOptions *options, const GraftChannel *channel,
                                    GError **error);

GraftJob *graft_job_start(GraftJobWork work, const GraftOptions *options, gboolean wants_previews);

/* The next event, or NULL if none comes within @timeout microseconds. */
GraftEvent *graft_job_next_event(GraftJob *job, guint64 timeout);

/* @prompts is for GRAFT_COMMAND_SET_PROMPTS. */
void graft_job_command(GraftJob *job, GraftCommandKind kind, const char *prompts);
void graft_job_send(GraftJob *job, GraftCommand *taken);

/* Abandons the step in hand, and saves a checkpoint of the one before. */
void graft_job_stop(GraftJob *job);

/* Stops the job and waits for it, which takes no time after its last event. */
void graft_job_free(GraftJob *job);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftJob, graft_job_free)

/* Any other thread that runs a network must be started with this too. */
GThread *graft_compute_thread_new(GThreadFunc function, gpointer data);
