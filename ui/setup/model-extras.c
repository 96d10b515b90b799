/* Offers what is published for the draft's model: its training adapter, and its distilled twin or
 * few-step LoRA for samples. */
#include "setup/steps.h"

#include "models/catalogue.h"
#include "models/experts.h"

typedef struct {
  GraftView view;
  GtkWidget *adapter_row, *adapter, *preview_row, *preview, *lora_row, *lora, *problem;
  gboolean syncing;
} GraftModelExtras;

static void
refresh(GraftModelExtras *self)
{
  const GraftDraft *draft = self->view.draft;
  const GraftCatalogueEntry *entry = draft->entry;
  const char *adapter = graft_catalogue_extras(entry)->training_adapter;
  const GraftCatalogueEntry *twin =
    graft_catalogue_find(graft_catalogue_extras(entry)->preview_model);
  GraftFewStepLora lora = graft_catalogue_extras(entry)->preview_lora;
  const char *problem = NULL;

  for (const char *const *key = GRAFT_STRINGS("training-adapter", "preview-model", "preview-lora");
       problem == NULL && *key != NULL; key++)
    problem = graft_draft_problem(draft, *key);
  gtk_widget_set_visible(GTK_WIDGET(self), adapter != NULL || twin != NULL || lora.file != NULL);
  gtk_widget_set_visible(self->adapter_row, adapter != NULL);
  gtk_widget_set_visible(self->preview_row, twin != NULL);
  gtk_widget_set_visible(self->lora_row, lora.file != NULL);
  graft_label_show(self->problem, problem);
  if (adapter != NULL) {
    g_autofree char *text = g_strdup_printf(
      _("%s trains poorly without one. It is downloaded at once, and is no part of your LoRA.\n%s"),
      entry->title,
      draft->options->training_adapter != NULL ? draft->options->training_adapter : adapter);

    adw_action_row_set_subtitle(ADW_ACTION_ROW(self->adapter_row), text);
  }
  if (twin != NULL) {
    g_autofree char *title = g_strdup_printf(_("Generate samples with %s"), twin->title);

    adw_preferences_row_set_title(ADW_PREFERENCES_ROW(self->preview_row), title);
    graft_named(self->preview, title);
  }
  if (lora.file != NULL) {
    g_autofree char *partner = graft_expert_partner_path(strrchr(lora.file, '/') + 1, &(int){0});
    g_autofree char *files = g_strjoin("\n", lora.file, partner, NULL);
    g_autofree char *text = g_strdup_printf(
      _("It samples in %d steps, is downloaded at once, and is no part of your LoRA.\n%s"),
      lora.steps, files);

    adw_action_row_set_subtitle(ADW_ACTION_ROW(self->lora_row), text);
  }
  self->syncing = TRUE;
  gtk_switch_set_active(GTK_SWITCH(self->lora),
                        lora.file != NULL &&
                          g_strcmp0(draft->options->preview_lora, lora.file) == 0);
  gtk_switch_set_active(GTK_SWITCH(self->adapter), draft->options->training_adapter != NULL);
  gtk_switch_set_active(GTK_SWITCH(self->preview),
                        twin != NULL && g_strcmp0(draft->options->preview_model, twin->id) == 0);
  self->syncing = FALSE;
}

static void
on_switched(GraftModelExtras *self, GParamSpec *property, GtkWidget *toggle)
{
  GraftDraft *draft = self->view.draft;
  const GraftCatalogueExtras *extras = graft_catalogue_extras(draft->entry);
  const struct {
    GtkWidget *toggle;
    const char *key, *value;
  } offers[] = {{self->adapter, "training-adapter", extras->training_adapter},
                {self->preview, "preview-model", extras->preview_model},
                {self->lora, "preview-lora", extras->preview_lora.file}};

  for (gsize i = 0; !self->syncing && i < G_N_ELEMENTS(offers); i++)
    if (toggle == offers[i].toggle && offers[i].value != NULL)
      graft_draft_set(draft, offers[i].key,
                      gtk_switch_get_active(GTK_SWITCH(toggle)) ? offers[i].value : "");
}

GRAFT_DEFINE_VIEW(GraftModelExtras, "setup/model-extras.ui", NULL, refresh, NULL)
{
  GRAFT_BIND_CHILDREN(GraftModelExtras, adapter_row, adapter, preview_row, preview, problem);
  GRAFT_BIND_CHILDREN(GraftModelExtras, lora_row, lora);
  GRAFT_BIND_CALLBACKS(on_switched);
}
