/* Offers to download cuBLAS, where the GPU needs it and no copy is found. */
#include "setup/steps.h"

#include "base/format.h"
#include "tools/install-cublas.h"

#define GRAFT_TYPE_CUBLAS_PANEL (graft_cublas_panel_get_type())
G_DECLARE_FINAL_TYPE(GraftCublasPanel, graft_cublas_panel, GRAFT, CUBLAS_PANEL, AdwBin)

struct _GraftCublasPanel {
  AdwBin parent;
  GraftDraft *draft;
  GtkWidget *status, *bar, *button;
  GraftWatch *installing;
};

G_DEFINE_FINAL_TYPE(GraftCublasPanel, graft_cublas_panel, ADW_TYPE_BIN)

static void
refresh(GraftCublasPanel *self)
{
  gtk_widget_set_visible(GTK_WIDGET(self),
                         self->draft->device.lacks_cublas || self->installing != NULL);
  gtk_widget_set_visible(self->bar, self->installing != NULL);
  gtk_button_set_label(GTK_BUTTON(self->button),
                       self->installing != NULL ? _("_Pause") : _("_Install cuBLAS"));
}

static gboolean
on_event(gpointer owner, const GraftEvent *event)
{
  GraftCublasPanel *self = owner;

  if (event == NULL)
    return TRUE;
  if (event->kind == GRAFT_EVENT_PROGRESS && event->phase == GRAFT_PHASE_DOWNLOADING) {
    g_autofree char *text = graft_describe_download(event->done, event->total, event->text);

    graft_label_show(self->status, text);
    gtk_progress_bar_set_fraction(GTK_PROGRESS_BAR(self->bar),
                                  (double) event->done / (double) MAX(event->total, 1));
  } else if (event->kind == GRAFT_EVENT_PROGRESS) {
    graft_label_show(self->status, _("Unpacking takes about a minute."));
  } else if (graft_event_is_last(event)) {
    g_clear_pointer(&self->installing, graft_watch_free);
    graft_label_show(self->status, event->kind == GRAFT_EVENT_FINISHED ? _("cuBLAS is installed.")
                                   : event->kind == GRAFT_EVENT_FAILED
                                     ? event->text
                                     : _("Paused. The download continues where it stopped."));
    graft_draft_recheck(self->draft);
  }
  return TRUE;
}

static void
toggle(GraftCublasPanel *self)
{
  if (self->installing != NULL) {
    graft_job_stop(graft_watch_job(self->installing));
  } else {
    graft_draft_set(self->draft, "cuda-libraries", "");
    self->installing =
      graft_watch_start(graft_install_cublas, self->draft->options, on_event, self);
  }
  refresh(self);
}

GtkWidget *
graft_cublas_panel_new(GraftDraft *draft)
{
  GraftCublasPanel *self = g_object_new(GRAFT_TYPE_CUBLAS_PANEL, NULL);

  self->draft = draft;
  self->status =
    graft_label(_("It is a download of about 0.9 GB from NVIDIA, under NVIDIA’s licence. "
                  "No password is needed."),
                "dim-label");
  self->bar = graft_named(gtk_progress_bar_new(), _("Downloading"));
  self->button = graft_on(graft_button("", NULL, "suggested-action"), "clicked", toggle, self);

  GtkWidget *words =
    graft_vbox(6, graft_label(_("The GPU needs NVIDIA’s cuBLAS library"), "heading"), self->status,
               self->bar, NULL);
  adw_bin_set_child(ADW_BIN(self),
                    graft_hbox(12, graft_hexpanded(words), graft_centred(self->button), NULL));
  graft_on(draft, "changed", refresh, self);
  refresh(self);
  return graft_styled(GTK_WIDGET(self), "card padded");
}

static void
graft_cublas_panel_dispose(GObject *object)
{
  g_clear_pointer(&GRAFT_CUBLAS_PANEL(object)->installing, graft_watch_free);
  G_OBJECT_CLASS(graft_cublas_panel_parent_class)->dispose(object);
}

static void
graft_cublas_panel_class_init(GraftCublasPanelClass *class)
{
  G_OBJECT_CLASS(class)->dispose = graft_cublas_panel_dispose;
}

static void
graft_cublas_panel_init(GraftCublasPanel *self)
{
}
