/* Where a run stands: phase, progress, speed, time left, memory, and whatever it had to say. */
#include "run/views.h"

#include "base/format.h"
#include "base/host.h"
#include "page.h"

#include <math.h>

typedef struct {
  GraftView view;
  GtkWidget *headline, *device, *details, *bar, *notice, *all_notices, *failure, *overtraining;
  GtkWidget *pause, *stop, *resume, *edit, *locator;
  gint64 measured_at;
  guint64 memory;
} GraftRunStatus;

char *
graft_run_describe(const GraftRun *run)
{
  const char *state = graft_run_state_title(run->state);

  if (run->state == GRAFT_RUN_FINISHED)
    return g_strdup_printf(ngettext("%s, %d step", "%s, %d steps", run->step), state, run->step);
  return run->begun ? g_strdup_printf(_("%s, step %d of %d"), state, run->step, run->options->steps)
                    : g_strdup(state);
}

static void
add_detail(GString *details, char *text)
{
  g_string_append_printf(details, "%s%s", details->len > 0 ? " · " : "", text);
  g_free(text);
}

/* Those that have begun by @step. */
static double
count_epochs(const GraftRun *run, int step)
{
  return ceil(step / run->forecast.epoch_steps - 1e-9);
}

static char *
describe_work(GraftRunStatus *self)
{
  GString *details = g_string_new(NULL);
  const GraftRun *run = self->view.run;
  const GraftEvent *progress = run->progress;
  double seconds = run->history->step_seconds;

  if (progress != NULL && progress->phase == GRAFT_PHASE_DOWNLOADING) {
    add_detail(details, graft_describe_download(progress->done, progress->total, progress->text));
  } else if (progress != NULL && progress->phase < GRAFT_PHASE_TRAINING && progress->total > 0) {
    add_detail(details,
               g_strdup_printf(_("%d of %d"), (int) progress->done, (int) progress->total));
  } else if (run->forecast.ram.total > 0) {
    add_detail(details, g_strdup_printf(_("Step %d of %d"), run->step, run->options->steps));
    add_detail(details,
               g_strdup_printf(_("epoch %.0f of %.0f"), count_epochs(run, MAX(run->step, 1)),
                               count_epochs(run, run->options->steps)));
  }
  if (run->forecast.ram.total > 0 && seconds > 0) {
    g_autofree char *left = graft_format_duration(seconds * (run->options->steps - run->step));
    g_autofree char *spent = graft_format_duration(run->history->seconds);

    add_detail(details, seconds < 1 ? g_strdup_printf(_("%.1f steps/s"), 1 / seconds)
                                    : g_strdup_printf(_("%.1f s/step"), seconds));
    add_detail(details, g_strdup_printf(_("%s so far, about %s left"), spent, left));
  } else if (run->forecast.ram.total > 0) {
    g_autofree char *left =
      graft_format_duration(graft_forecast_seconds(&run->forecast, run->step, run->options->steps));

    add_detail(details, g_strdup_printf(_("%s left by estimate"), left));
  }
  if (g_get_monotonic_time() > self->measured_at + G_TIME_SPAN_SECOND) {
    self->measured_at = g_get_monotonic_time();
    self->memory = graft_host_resident_memory();
  }

  g_autofree char *memory = graft_format_size(self->memory);
  g_autofree char *vram = graft_format_size(run->forecast.vram.total);
  if (run->forecast.gpu != NULL)
    add_detail(details, g_strdup_printf(_("%s of VRAM"), vram));
  add_detail(details, g_strdup_printf(_("%s of RAM"), memory));
  return g_string_free(details, FALSE);
}

static char *
describe_rest(GraftRunStatus *self)
{
  const GraftRun *run = self->view.run;

  if (run->state == GRAFT_RUN_QUEUED)
    return g_strdup(graft_queue_is_held(self->view.queue)
                      ? _("The queue is paused.")
                      : _("It starts when the runs before it have ended."));
  if (run->state == GRAFT_RUN_INTERRUPTED)
    return g_strdup(
      _("Graft ended while this was training. Resume continues from the last checkpoint."));
  if (run->state == GRAFT_RUN_PAUSED)
    return g_strdup(_("It is saved, and its memory is free."));
  return graft_short_path(run->options->output);
}

/* Newest first. */
static char *
join_notices(const GraftRun *run)
{
  GString *text = g_string_new(NULL);

  for (guint i = run->notices->len; i-- > 0;)
    g_string_append_printf(text, "%s%s", (const char *) run->notices->pdata[i],
                           i > 0 ? "\n\n" : "");
  return g_string_free(text, FALSE);
}

static void
show_all_notices(GraftRunStatus *self)
{
  g_autofree char *text = join_notices(self->view.run);
  GtkWidget *label = graft_label("", NULL);

  graft_label_show_message(label, text);
  graft_sheet(GTK_WIDGET(self), _("Notices"),
              graft_vbox(0, adw_header_bar_new(), graft_page_new(label), NULL), 640, 480);
  gtk_label_set_selectable(GTK_LABEL(label), TRUE);
}

static void
show_messages(GraftRunStatus *self)
{
  const GraftRun *run = self->view.run;
  const GraftLossTrend *trend = &run->history->trend;
  const char *failure = run->error != NULL ? run->error : run->save_error;
  guint count = run->notices->len;

  graft_label_show_message(self->failure,
                           graft_locator_explains(self->locator, failure) ? NULL : failure);
  graft_label_show_message(self->notice, count > 0 ? run->notices->pdata[count - 1] : NULL);
  gtk_widget_set_visible(self->all_notices, count > 1);
  if (count > 1) {
    g_autofree char *label = g_strdup_printf(_("All %u N_otices"), count);
    gtk_button_set_label(GTK_BUTTON(self->all_notices), label);
  }
  graft_label_printf(self->overtraining,
                     _("The validation loss has been rising since step %d, which suggests "
                       "overtraining."),
                     trend->best_step);
  gtk_widget_set_visible(gtk_widget_get_parent(self->overtraining),
                         graft_trend_is_overtrained(trend) && !run->hides_overtraining);
  gtk_widget_set_visible(gtk_widget_get_next_sibling(self->overtraining),
                         graft_trend_knows_best(trend));
}

static void
refresh(GraftRunStatus *self)
{
  const GraftRun *run = self->view.run;
  const GraftEvent *progress = run->progress;
  gboolean running = run->state == GRAFT_RUN_RUNNING,
           preparing = progress != NULL && progress->phase < GRAFT_PHASE_TRAINING;
  GraftPhase phase = run->ending != GRAFT_RUN_RUNNING ? GRAFT_PHASE_SAVING
                     : progress != NULL               ? progress->phase
                                                      : GRAFT_PHASE_LOADING;
  g_autofree char *state = graft_run_describe(run);
  g_autofree char *details = running ? describe_work(self) : describe_rest(self);

  graft_label_show(self->headline, running ? graft_phase_title(phase) : state);
  if (run->forecast.gpu != NULL && run->forecast.replicas > 1)
    graft_label_printf(self->device, _("on %d × %s"), run->forecast.replicas, run->forecast.gpu);
  else if (run->forecast.gpu != NULL)
    graft_label_printf(self->device, _("on the %s"), run->forecast.gpu);
  else
    graft_label_show(self->device, run->forecast.ram.total > 0 ? _("on the CPU") : NULL);
  graft_label_show(self->details, details);
  gtk_progress_bar_set_fraction(GTK_PROGRESS_BAR(self->bar),
                                preparing
                                  ? (double) progress->done / (double) MAX(progress->total, 1)
                                  : (double) run->step / run->options->steps);

  show_messages(self);
  gtk_widget_set_visible(self->pause, running);
  gtk_widget_set_visible(self->stop, running || run->state == GRAFT_RUN_QUEUED);
  gtk_button_set_label(GTK_BUTTON(self->resume),
                       run->state == GRAFT_RUN_QUEUED ? _("Continue the _Queue") : _("_Resume"));
  gtk_widget_set_visible(
    self->resume, !running && run->state != GRAFT_RUN_FINISHED &&
                    (run->state != GRAFT_RUN_QUEUED || graft_queue_is_held(self->view.queue)));
  gtk_widget_set_visible(self->edit, graft_run_can_edit(run));
}

static void
set_up(GraftRunStatus *self)
{
  graft_on(self->view.queue, "changed", refresh, self);
}

GRAFT_DEFINE_VIEW(GraftRunStatus, "run/status.ui", set_up, refresh, NULL)
{
  GRAFT_BIND_CHILDREN(GraftRunStatus, headline, device, details, pause, stop, edit);
  GRAFT_BIND_CHILDREN(GraftRunStatus, resume, bar, failure, locator, overtraining);
  GRAFT_BIND_CHILDREN(GraftRunStatus, notice, all_notices);
  GRAFT_BIND_CALLBACKS(show_all_notices);
}
