/* The models that suit the draft's goal, and whether each fits its device. */
#include "setup/steps.h"

#include "base/host.h"
#include "models/catalogue.h"

#define GRAFT_TYPE_MODEL_LIST (graft_model_list_get_type())
G_DECLARE_FINAL_TYPE(GraftModelList, graft_model_list, GRAFT, MODEL_LIST, AdwBin)

/* Entry i shows listing i. */
typedef struct {
  GtkWidget *row, *radio, *verdict, *memory; /* the last two only for an offer */
} Entry;

struct _GraftModelList {
  AdwBin parent;
  GraftDraft *draft;
  GPtrArray *listings;
  GArray *entries;
  GtkWidget *yardstick, *offered, *found, *more;
};

G_DEFINE_FINAL_TYPE(GraftModelList, graft_model_list, ADW_TYPE_BIN)

static gboolean
is_set_apart(const GraftOffer *offer)
{
  return offer != NULL && !(offer->flags & GRAFT_OFFER_ACTS) &&
         offer->flags & (GRAFT_OFFER_MINOR | GRAFT_OFFER_DISTILLED);
}

static void
show_fit(const Entry *entry, const GraftOffer *offer, gboolean on_card, guint64 spare)
{
  guint64 whole = graft_offer_memory(offer, on_card);
  guint64 least = on_card ? graft_offer_least_vram(offer) : whole;
  g_autofree char *size =
    g_format_size_full(whole <= spare ? whole : least, G_FORMAT_SIZE_IEC_UNITS);

  graft_label_printf(entry->memory, whole > spare && on_card ? _("at least %s") : "%s", size);
  graft_label_show(entry->verdict, whole <= spare   ? _("Fits")
                                   : least <= spare ? _("Fits by offloading")
                                                    : _("Memory is short"));
  gtk_widget_remove_css_class(entry->verdict, least <= spare ? "warning" : "success");
  gtk_widget_add_css_class(entry->verdict, least <= spare ? "success" : "warning");
}

/* What was only found is listed for any goal but an edit, since its files may not have been read.
 */
static gboolean
suits(const GraftListing *listing, const GraftDraft *draft)
{
  GraftOfferFlags skill = graft_draft_skill(draft);

  if (skill == GRAFT_OFFER_EDITS || listing->offer == NULL)
    return skill != GRAFT_OFFER_EDITS || listing->may_edit;
  if (listing->offer->flags & GRAFT_OFFER_ACTS)
    return skill == GRAFT_OFFER_ACTS;
  return (listing->offer->flags & skill) == skill;
}

static void
refresh(GraftModelList *self)
{
  const GraftDraft *draft = self->draft;
  const char *card = draft->device.card;
  guint64 spare = card != NULL ? draft->device.budget : graft_host_free_memory();
  g_autofree char *size = g_format_size_full(spare, G_FORMAT_SIZE_IEC_UNITS);

  if (card != NULL)
    graft_label_printf(self->yardstick, _("The %s has %s of graphics memory to spare."), card,
                       size);
  else
    graft_label_printf(self->yardstick,
                       _("The processor has %s of memory to spare. Without a graphics card, large "
                         "models take days."),
                       size);

  if (self->more != NULL)
    gtk_widget_set_visible(self->more, graft_draft_skill(draft) != GRAFT_OFFER_ACTS);
  for (guint i = 0; i < self->entries->len; i++) {
    const Entry *entry = &g_array_index(self->entries, Entry, i);
    const GraftListing *listing = self->listings->pdata[i];
    gboolean chosen = g_strcmp0(listing->source, draft->options->model) == 0;

    if (chosen && is_set_apart(listing->offer) &&
        !gtk_check_button_get_active(GTK_CHECK_BUTTON(entry->radio)))
      adw_expander_row_set_expanded(ADW_EXPANDER_ROW(self->more), TRUE);
    gtk_check_button_set_active(GTK_CHECK_BUTTON(entry->radio), chosen);
    gtk_widget_set_visible(entry->row,
                           suits(listing, draft) || (chosen && !graft_draft_is_edit(draft)));
    if (listing->offer != NULL)
      show_fit(entry, listing->offer, card != NULL, spare);
  }
}

static void
on_radio_toggled(GraftModelList *self, GtkCheckButton *radio)
{
  g_autofree char *source = g_strdup(gtk_widget_get_name(GTK_WIDGET(radio)));

  if (!gtk_check_button_get_active(radio) || g_strcmp0(source, self->draft->options->model) == 0)
    return;

  /* A folder has all of its parts, and those of the model before would not fit it. */
  graft_draft_set(self->draft, "model", source);
  if (!g_file_test(source, G_FILE_TEST_IS_REGULAR)) {
    graft_draft_set(self->draft, "text-encoder", "");
    graft_draft_set(self->draft, "vae", "");
  }
}

static char *
describe(const GraftListing *listing)
{
  const GraftOffer *offer = listing->offer;

  if (offer == NULL)
    return g_path_is_absolute(listing->source) ? graft_short_path(listing->source)
                                               : g_strdup(_("In the Hugging Face cache"));

  g_autofree char *size = g_format_size((guint64) (offer->download_gb * 1e9));
  g_autofree char *download = listing->on_disk ? g_strdup(_("On this computer"))
                                               : g_strdup_printf(_("Download of about %s"), size);
  gboolean gated = offer->flags & GRAFT_OFFER_GATED && !listing->on_disk;

  return g_strdup_printf("%s\n%s · %s%s%s", _(offer->summary), download, offer->licence,
                         gated ? " · " : "", gated ? _("Gated") : "");
}

static void
add_listing(GraftModelList *self, const GraftListing *listing)
{
  g_autofree char *subtitle = describe(listing);
  GtkWidget *first = self->entries->len > 0 ? g_array_index(self->entries, Entry, 0).radio : NULL;
  Entry entry = {
    graft_row(listing->title, subtitle),
    .radio = g_object_new(GTK_TYPE_CHECK_BUTTON, "name", listing->source, "group", first, NULL)};
  AdwActionRow *row = ADW_ACTION_ROW(entry.row);

  adw_action_row_add_prefix(row, graft_named(graft_centred(entry.radio), listing->title));
  adw_action_row_set_activatable_widget(row, entry.radio);
  if (listing->offer != NULL) {
    entry.verdict = graft_styled(g_object_new(GTK_TYPE_LABEL, "xalign", 1.0, NULL), "caption");
    entry.memory =
      graft_styled(g_object_new(GTK_TYPE_LABEL, "xalign", 1.0, NULL), "caption dim-label numeric");
    adw_action_row_add_suffix(row, graft_centred(graft_vbox(2, entry.verdict, entry.memory, NULL)));
  }
  if (is_set_apart(listing->offer))
    adw_expander_row_add_row(ADW_EXPANDER_ROW(self->more), entry.row);
  else
    gtk_list_box_append(GTK_LIST_BOX(listing->offer != NULL ? self->offered : self->found),
                        entry.row);
  graft_on(entry.radio, "toggled", on_radio_toggled, self);
  g_array_append_val(self->entries, entry);
}

void
graft_model_list_show(GtkWidget *list, GPtrArray *listings)
{
  GraftModelList *self = GRAFT_MODEL_LIST(list);
  GtkWidget *look = graft_row(_("Look in a ComfyUI or Web UI Folder…"), NULL);

  g_array_set_size(self->entries, 0);
  g_clear_pointer(&self->listings, g_ptr_array_unref);
  self->listings = g_ptr_array_ref(listings);
  graft_remove_children(self->offered);
  graft_remove_children(self->found);
  self->more = g_object_new(ADW_TYPE_EXPANDER_ROW, "name", "more-models", "title",
                            _("Distilled and Less Common Models"), NULL);
  for (guint i = 0; i < listings->len; i++)
    add_listing(self, listings->pdata[i]);
  gtk_list_box_append(GTK_LIST_BOX(self->offered), self->more);

  g_object_set(look, "activatable", TRUE, "action-name", "model.add-folder", NULL);
  adw_action_row_add_prefix(ADW_ACTION_ROW(look),
                            gtk_image_new_from_icon_name("folder-open-symbolic"));
  gtk_list_box_append(GTK_LIST_BOX(self->found), look);
  refresh(self);
}

GtkWidget *
graft_model_list_new(GraftDraft *draft, GtkWidget *between)
{
  GraftModelList *self = g_object_new(GRAFT_TYPE_MODEL_LIST, NULL);

  self->draft = draft;
  self->yardstick = graft_label("", "caption dim-label");
  self->offered = graft_list();
  self->found = graft_list();
  adw_bin_set_child(ADW_BIN(self),
                    graft_vbox(18, graft_vbox(6, self->yardstick, self->offered, NULL), between,
                               graft_section(_("Found on this computer"), self->found), NULL));
  graft_on(draft, "changed", refresh, self);
  refresh(self);
  return GTK_WIDGET(self);
}

static void
graft_model_list_finalize(GObject *object)
{
  g_clear_pointer(&GRAFT_MODEL_LIST(object)->listings, g_ptr_array_unref);
  g_array_unref(GRAFT_MODEL_LIST(object)->entries);
  G_OBJECT_CLASS(graft_model_list_parent_class)->finalize(object);
}

static void
graft_model_list_class_init(GraftModelListClass *class)
{
  G_OBJECT_CLASS(class)->finalize = graft_model_list_finalize;
}

static void
graft_model_list_init(GraftModelList *self)
{
  self->entries = g_array_new(FALSE, FALSE, sizeof(Entry));
}
