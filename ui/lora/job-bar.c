#include "lora/parts.h"

#define REFRESH_MILLISECONDS 100

typedef struct {
  GraftView view;
  GtkWidget *work, *status, *bar, *message;
  GraftLoraJob *job; /* while it runs */
  gpointer owner;
  GraftLoraJobDone done;
  guint timer;
} GraftJobBar;

/* Only a job that takes a while is shown, so that a quick preview does not flicker. */
static gboolean
show_progress(gpointer data)
{
  GraftJobBar *self = data;
  int permille = g_atomic_int_get(&self->job->permille);

  gtk_widget_set_visible(self->work, TRUE);
  graft_label_show(self->status, g_cancellable_is_cancelled(self->job->progress.cancellable)
                                   ? _("Stopping…")
                                   : graft_phase_title(g_atomic_int_get(&self->job->phase)));
  if (permille < 0)
    gtk_progress_bar_pulse(GTK_PROGRESS_BAR(self->bar));
  else
    gtk_progress_bar_set_fraction(GTK_PROGRESS_BAR(self->bar), permille / 1000.0);
  return G_SOURCE_CONTINUE;
}

static void
clear(GraftJobBar *self)
{
  g_clear_pointer(&self->job, graft_lora_job_abandon);
  g_clear_handle_id(&self->timer, g_source_remove);
  gtk_widget_set_visible(self->work, FALSE);
}

static void
on_done(gpointer owner, GraftLoraJob *job)
{
  GraftJobBar *self = owner;
  gboolean is_cancelled = job->error != NULL && graft_error_is_cancelled(job->error);

  clear(self);
  graft_label_show_message(self->message, is_cancelled
                                            ? _("It was stopped, and nothing was written.")
                                          : job->error != NULL ? job->error->message
                                                               : job->notices->str);
  graft_set_style(self->message, "failure", job->error != NULL && !is_cancelled);
  self->done(self->owner, job);
}

void
graft_job_bar_start(GtkWidget *bar, GraftLoraJob *job, gpointer owner, GraftLoraJobDone done)
{
  GraftJobBar *self = GRAFT_CAST(GraftJobBar, bar);

  clear(self);
  graft_label_show(self->message, NULL);
  if (job == NULL)
    return;
  self->job = job;
  self->owner = owner;
  self->done = done;
  self->timer = g_timeout_add(REFRESH_MILLISECONDS, show_progress, self);
  graft_lora_job_start(job, self, on_done);
}

static void
stop(GraftJobBar *self)
{
  g_cancellable_cancel(self->job->progress.cancellable);
}

GRAFT_DEFINE_VIEW(GraftJobBar, "lora/job-bar.ui", NULL, NULL, clear)
{
  GRAFT_BIND_CHILDREN(GraftJobBar, work, status, bar, message);
  GRAFT_BIND_CALLBACKS(stop);
}
