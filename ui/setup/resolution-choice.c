/* A quick and a full resolution, with the time that the run takes at each. */
#include "setup/steps.h"

#include "base/format.h"

typedef struct {
  GraftView view;
  GtkWidget *quick_row, *quick, *quick_time, *full_row, *full, *full_time;
  gboolean syncing;
} GraftResolutionChoice;

/* Epochs have no length until the images are counted. */
static void
show_time(GtkWidget *label, const GraftCheck *check, GraftResolutionOffer offer)
{
  g_autofree char *run = graft_format_duration(offer.run_seconds);

  if (offer.step_seconds == 0)
    graft_label_show(label, _("Does not fit"));
  else if (check->options->epochs > 0 && !check->counted)
    graft_label_printf(label, _("About %.1f s a step"), offer.step_seconds);
  else
    graft_label_printf(label, _("About %s"), run);
  graft_set_style(label, "warning", offer.step_seconds == 0);
}

static void
refresh(GraftResolutionChoice *self)
{
  const GraftCheck *check = self->view.draft->check;
  int side = self->view.draft->options->resolution;
  g_autofree char *quick = g_strdup_printf(_("Quick, at %d px"), check->quick.side),
                  *full = g_strdup_printf(_("Full, at %d px"), check->full.side);

  gtk_widget_set_visible(GTK_WIDGET(self), check->quick.side > 0);
  adw_preferences_row_set_title(ADW_PREFERENCES_ROW(self->quick_row), quick);
  adw_preferences_row_set_title(ADW_PREFERENCES_ROW(self->full_row), full);
  show_time(self->quick_time, check, check->quick);
  show_time(self->full_time, check, check->full);
  self->syncing = TRUE;
  gtk_check_button_set_active(GTK_CHECK_BUTTON(graft_named(self->quick, quick)),
                              side == check->quick.side);
  gtk_check_button_set_active(GTK_CHECK_BUTTON(graft_named(self->full, full)),
                              side == GRAFT_AUTO || side == check->full.side);
  self->syncing = FALSE;
}

static void
on_toggled(GraftResolutionChoice *self, GtkWidget *radio)
{
  g_autofree char *quick = g_strdup_printf("%d", self->view.draft->check->quick.side);

  if (!self->syncing && gtk_check_button_get_active(GTK_CHECK_BUTTON(radio)))
    graft_draft_set(self->view.draft, "resolution", radio == self->quick ? quick : "auto");
}

GRAFT_DEFINE_VIEW(GraftResolutionChoice, "setup/resolution-choice.ui", NULL, refresh, NULL)
{
  GRAFT_BIND_CHILDREN(GraftResolutionChoice, quick_row, quick, quick_time, full_row, full,
                      full_time);
  GRAFT_BIND_CALLBACKS(on_toggled);
}
