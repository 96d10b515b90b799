/* The buttons that review and mask a dataset with DINOv2. */
#include "dataset/parts.h"
#include "job/dataset-work.h"
#include "vision/embedder.h"

typedef struct {
  GraftView view;
  GtkWidget *overlay;
} GraftVisionTools;

char *
graft_describe_offer(const GraftOffer *offer)
{
  g_autofree char *model = graft_offer_describe(offer);

  return g_strdup_printf(graft_offer_is_on_disk(offer)
                           ? _("%s is on this computer.")
                           : _("%s is downloaded from Hugging Face first."),
                         model);
}

static void
refresh(GraftVisionTools *self)
{
  const GraftBrowser *browser = self->view.browser;
  gboolean can_work = graft_dataset_store_can_work(browser->dataset);

  gtk_widget_action_set_enabled(GTK_WIDGET(self), "vision.review", can_work);
  gtk_widget_action_set_enabled(GTK_WIDGET(self), "vision.mask", can_work);
  gtk_widget_action_set_enabled(GTK_WIDGET(self), "vision.remove-masks", can_work);
  gtk_toggle_button_set_active(GTK_TOGGLE_BUTTON(self->overlay), browser->shows_masks);
}

static gboolean
is_checked(GtkWidget *fields)
{
  return gtk_check_button_get_active(GTK_CHECK_BUTTON(gtk_widget_get_first_child(fields)));
}

static GtkWidget *
new_fields(const char *label, gboolean is_active)
{
  g_autofree char *offer = graft_describe_offer(&graft_embedder_offer);

  return graft_vbox(6, graft_question_check_button(label, is_active),
                    graft_label(offer, "caption dim-label"), NULL);
}

static void
on_review_confirmed(gpointer owner, GtkWidget *fields)
{
  const GraftBrowser *browser = GRAFT_CAST(GraftVisionTools, owner)->view.browser;

  graft_dataset_review(browser->dataset, is_checked(fields), browser->draft->options);
}

static void
ask_to_review(GraftVisionTools *self)
{
  graft_ask(
    self, _("Review the Images"),
    _("Near-duplicates and blurred images get a badge. Nothing is excluded until you say so."),
    new_fields(_("Look for _outliers and cropped copies too"), TRUE), _("_Review"),
    on_review_confirmed);
}

static void
on_mask_confirmed(gpointer owner, const GPtrArray *items, GtkWidget *fields)
{
  GraftBrowser *browser = GRAFT_CAST(GraftVisionTools, owner)->view.browser;

  graft_dataset_mask(browser->dataset, items, is_checked(fields), browser->draft->options);
  graft_browser_show_masks(browser, TRUE);
}

static void
ask_to_mask(GraftVisionTools *self)
{
  const GraftBrowser *browser = self->view.browser;
  const char *obstacle = graft_why_masks_are_ignored(browser);

  if (obstacle != NULL) {
    graft_ask(self, _("Mask the Subject"), obstacle, NULL, NULL, NULL);
    return;
  }
  graft_ask_for_scope(
    self,
    (GraftScopeQuestion){_("Mask the Subject"),
                         _("The subject is what a concept’s images have in common. Training then "
                           "learns it, and ignores the background."),
                         _("Ma_ke Masks"), on_mask_confirmed, browser->mode == GRAFT_MODE_MASK},
    new_fields(_("Replace _existing masks"), FALSE));
}

static void
on_removal_confirmed(gpointer owner, const GPtrArray *items, GtkWidget *fields)
{
  GraftDatasetStore *dataset = GRAFT_CAST(GraftVisionTools, owner)->view.browser->dataset;
  guint edit = graft_dataset_store_new_edit(dataset), count = 0;

  GRAFT_FOR_EACH (GraftDatasetItem, item, items)
    count += graft_dataset_store_set_mask(dataset, edit, item, NULL);
  graft_toast(owner, ngettext("%u mask removed", "%u masks removed", count), count);
}

static void
ask_to_remove(GraftVisionTools *self)
{
  graft_ask_for_scope(
    self,
    (GraftScopeQuestion){_("Remove Masks"),
                         _("Their files are deleted. You can undo that while this "
                           "project is open."),
                         _("_Remove"), on_removal_confirmed, TRUE},
    NULL);
}

static void
toggle_overlay(GraftVisionTools *self)
{
  graft_browser_show_masks(self->view.browser, !self->view.browser->shows_masks);
}

GRAFT_DEFINE_VIEW(GraftVisionTools, "dataset/vision-tools.ui", NULL, refresh, NULL)
{
  GRAFT_BIND_CHILDREN(GraftVisionTools, overlay);
  GRAFT_ADD_ACTION("vision.review", ask_to_review, NULL);
  GRAFT_ADD_ACTION("vision.mask", ask_to_mask, NULL);
  GRAFT_ADD_ACTION("vision.remove-masks", ask_to_remove, NULL);
  GRAFT_ADD_ACTION("vision.show-masks", toggle_overlay, "<Control>m");
}
