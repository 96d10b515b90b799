/* Choosing a model: from the catalogue, from this computer, or by name. The choice stays in
 * sight, however long the list is. */
#include "setup/steps.h"

#include "io/hub/hub.h"
#include "models/catalogue.h"

typedef struct {
  GraftView view;
  GtkWidget *list, *title, *download, *parts, *variant, *variant_row;
  GtkDropDown *variant_menu;
  const GraftVariant *listed; /* in that, after "Automatic" */
  char *with_two_encoders;    /* the last model that was found to have a second text encoder */
  gboolean syncing;
} GraftModelStep;

/* Which model a single file is, where its shapes cannot tell. */
static void
show_variants(GraftModelStep *self, const GraftDraft *draft)
{
  const char *name = draft->options->variant;
  const GraftVariant *chosen =
    name != NULL ? graft_variant_find(draft->check->variants, name, "", NULL) : NULL;

  self->syncing = TRUE;
  if (self->listed != draft->check->variants) {
    g_autoptr(GtkStringList) titles = gtk_string_list_new(GRAFT_STRINGS(_("Automatic")));

    self->listed = draft->check->variants;
    for (const GraftVariant *variant = self->listed; variant->name != NULL; variant++)
      gtk_string_list_append(titles, variant->title);
    gtk_drop_down_set_model(self->variant_menu, G_LIST_MODEL(titles));
  }
  gtk_drop_down_set_selected(self->variant_menu, chosen != NULL ? 1 + chosen - self->listed : 0);
  self->syncing = FALSE;
  adw_action_row_set_subtitle(ADW_ACTION_ROW(self->variant_row),
                              chosen != NULL ? "" : draft->check->variant_reason);
}

static void
on_variant_selected(GraftModelStep *self)
{
  guint selected = gtk_drop_down_get_selected(self->variant_menu);

  if (!self->syncing && selected != GTK_INVALID_LIST_POSITION)
    graft_draft_set(self->view.draft, "variant",
                    selected > 0 ? self->listed[selected - 1].name : "");
}

#define PARTS "text-encoder", "text-encoder-2", "vae", "tokenizer"

gboolean
graft_model_step_has_row(const char *key)
{
  return g_strv_contains(GRAFT_STRINGS("model", PARTS), key);
}

static gboolean
has_problem_with_parts(const GraftDraft *draft)
{
  for (const char *const *key = GRAFT_STRINGS(PARTS); *key != NULL; key++)
    if (graft_draft_problem(draft, *key) != NULL)
      return TRUE;
  return FALSE;
}

/* A single file may lack these. They stay while they are being emptied. The second text encoder
 * also stays while another part keeps the model from being opened. */
static void
show_parts(GraftModelStep *self, const GraftDraft *draft)
{
  const GraftOptions *options = draft->options;
  GtkListBox *list = GTK_LIST_BOX(gtk_widget_get_first_child(self->parts));

  if (draft->check->family != NULL && graft_family_has_second_encoder(draft->check->family)) {
    g_free(self->with_two_encoders);
    self->with_two_encoders = g_strdup(draft->check->options->model);
  }
  gtk_widget_set_visible(
    self->parts, options->text_encoder != NULL || options->text_encoder_2 != NULL ||
                   options->vae != NULL || options->tokenizer != NULL ||
                   has_problem_with_parts(draft) ||
                   gtk_widget_get_focus_child(self->parts) != NULL ||
                   (options->model != NULL && graft_catalogue_is_weights_file(options->model)));
  if (list != NULL)
    gtk_widget_set_visible(GTK_WIDGET(gtk_list_box_get_row_at_index(list, 1)),
                           options->text_encoder_2 != NULL ||
                             graft_draft_problem(draft, "text-encoder-2") != NULL ||
                             g_strcmp0(options->model, self->with_two_encoders) == 0);
}

static void
refresh(GraftModelStep *self)
{
  const GraftOptions *options = self->view.draft->options;
  const GraftCatalogueEntry *entry = graft_catalogue_find(options->model);
  const char *title = entry != NULL ? entry->title : self->view.draft->model_title;

  graft_label_printf(self->title, title != NULL ? _("Chosen: %s") : "%s",
                     title != NULL ? title : _("Chosen model"));

  show_parts(self, self->view.draft);
  gtk_widget_set_visible(self->variant, self->view.draft->check->variants != NULL);
  if (self->view.draft->check->variants != NULL)
    show_variants(self, self->view.draft);
}

static void
on_token_confirmed(gpointer owner, GtkWidget *entry)
{
  g_autoptr(GError) error = NULL;

  if (!graft_hub_save_token(gtk_editable_get_text(GTK_EDITABLE(entry)), &error))
    graft_show_error(owner, _("The Token Was Not Saved"), error);
  graft_draft_recheck(GRAFT_CAST(GraftModelStep, owner)->view.draft);
}

static void
ask_for_token(GtkWidget *widget)
{
  /* Not a GtkPasswordEntry: in GTK 4.8 that is still called after its dialog has gone. */
  GtkWidget *entry = g_object_new(GTK_TYPE_ENTRY, "name", "token", "visibility", FALSE,
                                  "input-purpose", GTK_INPUT_PURPOSE_PASSWORD, "activates-default",
                                  TRUE, "placeholder-text", "hf_…", NULL);

  graft_ask(widget, _("Gated and Private Models"),
            _("Sign in at huggingface.co and accept the terms on the model’s page. Then make a "
              "read token under Settings, Access Tokens, and paste it here. It is kept where other "
              "Hugging Face programs look for it."),
            graft_named(entry, _("Access token")), _("_Save"), on_token_confirmed);
}

static gboolean
is_missing(const GraftDraft *draft)
{
  return draft->model_title != NULL && !draft->model_on_disk;
}

static const GraftDownload download = {graft_fetch,
                                       is_missing,
                                       N_("This model is not on this computer yet"),
                                       N_("Download it now, or when training starts."),
                                       N_("_Download"),
                                       .subject_key = "model"};

static void
set_up(GraftModelStep *self)
{
  graft_download_panel_offer(self->download, &download);
  graft_on(self->download, "ended", graft_model_list_reload, self->list);
  graft_lay_out_side_panel(GTK_WIDGET(self));
}

GRAFT_DEFINE_VIEW(GraftModelStep, "setup/model-step.ui", set_up, refresh, NULL)
{
  GRAFT_BIND_CHILDREN(GraftModelStep, list, title, download, parts);
  GRAFT_BIND_CHILDREN(GraftModelStep, variant, variant_row, variant_menu);
  GRAFT_BIND_CALLBACKS(on_variant_selected, ask_for_token);
  GRAFT_OWN(GraftModelStep, with_two_encoders, g_free);
}
