#include "setup/steps.h"

#include "base/format.h"

typedef struct {
  GraftView view;
  const GraftDownload *download;
  GtkWidget *heading, *status, *bar, *button;
  GraftWatch *job;
  char *subject; /* that the status is about */
} GraftDownloadPanel;

static void
refresh(GraftDownloadPanel *self)
{
  const GraftDownload *download = self->download;
  g_autofree char *subject =
    download->subject_key != NULL
      ? graft_options_get(self->view.draft->options, graft_option_find(download->subject_key, NULL))
      : g_strdup("");

  if (g_strcmp0(subject, self->subject) != 0) {
    g_clear_pointer(&self->job, graft_watch_free);
    g_free(self->subject);
    self->subject = g_steal_pointer(&subject);
    graft_label_show(self->status, _(download->hint));
  }
  gtk_widget_set_visible(GTK_WIDGET(self),
                         download->is_needed(self->view.draft) || self->job != NULL);
  gtk_widget_set_visible(self->bar, self->job != NULL);
  gtk_button_set_label(GTK_BUTTON(self->button),
                       self->job != NULL ? _("_Pause") : _(download->action));
}

static gboolean
on_event(gpointer owner, const GraftEvent *event)
{
  GraftDownloadPanel *self = owner;

  if (event == NULL)
    return TRUE;
  if (event->kind == GRAFT_EVENT_PROGRESS && event->phase == GRAFT_PHASE_DOWNLOADING) {
    g_autofree char *text = graft_describe_download(event->done, event->total, event->text);

    graft_label_show(self->status, text);
    gtk_progress_bar_set_fraction(GTK_PROGRESS_BAR(self->bar),
                                  (double) event->done / (double) MAX(event->total, 1));
  } else if (event->kind == GRAFT_EVENT_PROGRESS && self->download->afterwards != NULL) {
    graft_label_show(self->status, _(self->download->afterwards));
  } else if (graft_event_is_last(event)) {
    g_clear_pointer(&self->job, graft_watch_free);
    graft_label_show(self->status, event->kind == GRAFT_EVENT_FINISHED
                                     ? _("The download is complete.")
                                   : event->kind == GRAFT_EVENT_FAILED
                                     ? event->text
                                     : _("Paused. The download continues where it stopped."));
    graft_draft_recheck(self->view.draft);
    g_signal_emit_by_name(self, "ended");
  }
  return TRUE;
}

static void
toggle(GraftDownloadPanel *self)
{
  if (self->job != NULL) {
    graft_job_stop(graft_watch_job(self->job));
    return;
  }
  if (self->download->cleared_key != NULL)
    graft_draft_set(self->view.draft, self->download->cleared_key, "");
  self->job = graft_watch_start(self->download->work, self->view.draft->options, on_event, self);
  refresh(self);
}

void
graft_download_panel_offer(GtkWidget *panel, const GraftDownload *download)
{
  GraftDownloadPanel *self = GRAFT_CAST(GraftDownloadPanel, panel);

  self->download = download;
  graft_label_show(self->heading, _(download->heading));
  graft_on(self->view.draft, "changed", refresh, self);
  refresh(self);
}

GRAFT_DEFINE_VIEW(GraftDownloadPanel, "setup/download-panel.ui", NULL, NULL, NULL)
{
  GRAFT_BIND_CHILDREN(GraftDownloadPanel, heading, status, bar, button);
  GRAFT_BIND_CALLBACKS(toggle);
  g_signal_new("ended", G_TYPE_FROM_CLASS(class), G_SIGNAL_RUN_LAST, 0, NULL, NULL, NULL,
               G_TYPE_NONE, 0);
  GRAFT_OWN(GraftDownloadPanel, job, graft_watch_free);
  GRAFT_OWN(GraftDownloadPanel, subject, g_free);
}
