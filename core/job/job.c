#include "job/job.h"

#include <signal.h>

/* Progress within one phase is passed on no more often than this. */
#define PROGRESS_INTERVAL (100 * G_TIME_SPAN_MILLISECOND)

struct GraftJob {
  GraftJobWork work;
  GraftOptions *options;
  GraftChannel channel;
  GThread *thread;

  /* The worker's own. */
  GraftPhase phase;
  gint64 reported_at;
};

static void
report_progress(gpointer data, GraftPhase phase, gint64 done, gint64 total, const char *detail)
{
  GraftJob *job = data;
  gint64 now = g_get_monotonic_time();

  if (phase == job->phase && done != total && now < job->reported_at + PROGRESS_INTERVAL)
    return;
  job->phase = phase;
  job->reported_at = now;
  graft_channel_send(&job->channel,
                     (GraftEvent){GRAFT_EVENT_PROGRESS, phase, done, total, .text = detail});
}

static void
send_notice(gpointer data, const char *text)
{
  GraftJob *job = data;

  graft_channel_notice(&job->channel, "%s", text);
}

static gpointer
run(gpointer data)
{
  GraftJob *job = data;
  g_autoptr(GError) error = NULL;
  g_autoptr(GraftEvent) last = job->work(job->options, &job->channel, &error);

  /* The work has let go of its memory and its folder by now, so the next job can have them. */
  if (last != NULL)
    graft_channel_send(&job->channel, *last);
  else if (graft_error_is_cancelled(error))
    graft_channel_send(&job->channel, (GraftEvent){.kind = GRAFT_EVENT_STOPPED});
  else
    graft_channel_send(&job->channel, (GraftEvent){GRAFT_EVENT_FAILED, .text = error->message,
                                                   .bad_input = g_error_matches(
                                                     error, GRAFT_ERROR, GRAFT_ERROR_INPUT)});
  return NULL;
}

/* oneDNN's sgemm points the stack at a buffer on the heap, which a signal handler's frame then
 * overruns. So the signals that the program survives are left to its other threads. The job's
 * threads inherit the mask. */
GThread *
graft_compute_thread_new(GThreadFunc function, gpointer data)
{
  static const int survived[] = {SIGINT, SIGTERM, SIGHUP, SIGCHLD};
  sigset_t blocked, before;

  sigemptyset(&blocked);
  for (gsize i = 0; i < G_N_ELEMENTS(survived); i++)
    sigaddset(&blocked, survived[i]);
  pthread_sigmask(SIG_BLOCK, &blocked, &before);

  GThread *thread = g_thread_new("graft-job", function, data);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  return thread;
}

GraftJob *
graft_job_start(GraftJobWork work, const GraftOptions *options, gboolean wants_previews)
{
  GraftJob *job = g_new0(GraftJob, 1);

  job->work = work;
  job->options = graft_options_copy(options);
  job->channel = (GraftChannel){
    .progress = {g_cancellable_new(), report_progress, job, send_notice},
    .events = g_async_queue_new_full((GDestroyNotify) graft_event_free),
    .commands = g_async_queue_new_full((GDestroyNotify) graft_command_free),
    .wants_previews = wants_previews,
  };
  job->thread = graft_compute_thread_new(run, job);
  return job;
}

GraftEvent *
graft_job_next_event(GraftJob *job, guint64 timeout)
{
  return timeout > 0 ? g_async_queue_timeout_pop(job->channel.events, timeout)
                     : g_async_queue_try_pop(job->channel.events);
}

void
graft_job_send(GraftJob *job, GraftCommand *taken)
{
  g_async_queue_push(job->channel.commands, taken);
}

void
graft_job_command(GraftJob *job, GraftCommandKind kind, const char *prompts)
{
  graft_job_send(
    job, g_memdup2(&(GraftCommand){kind, .prompts = g_strdup(prompts)}, sizeof(GraftCommand)));
}

void
graft_job_stop(GraftJob *job)
{
  g_cancellable_cancel(job->channel.progress.cancellable);
}

void
graft_job_free(GraftJob *job)
{
  graft_job_stop(job);
  g_thread_join(job->thread);
  g_object_unref(job->channel.progress.cancellable);
  g_async_queue_unref(job->channel.events);
  g_async_queue_unref(job->channel.commands);
  graft_options_free(job->options);
  g_free(job);
}
