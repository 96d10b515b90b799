/* Choosing a model: from the catalogue, from this computer, or by name. */
#include "setup/steps.h"

#include "base/background.h"
#include "base/format.h"
#include "io/hub/hub.h"
#include "models/catalogue.h"

#define GRAFT_TYPE_MODEL_STEP (graft_model_step_get_type())
G_DECLARE_FINAL_TYPE(GraftModelStep, graft_model_step, GRAFT, MODEL_STEP, AdwBin)

struct _GraftModelStep {
  AdwBin parent;
  GraftDraft *draft;
  GtkWidget *list, *parts;
  GtkWidget *download, *download_status, *download_bar, *download_button;
  GraftWatch *downloading;
  char *downloaded; /* the source that the download card is about */
  GCancellable *listing;
};

G_DEFINE_FINAL_TYPE(GraftModelStep, graft_model_step, ADW_TYPE_BIN)

static void
refresh(GraftModelStep *self)
{
  const GraftDraft *draft = self->draft;
  gboolean missing = draft->model_title != NULL && !draft->model_on_disk;
  const GraftOptions *options = draft->options;

  /* A single file may lack these. They stay while they are being emptied. */
  gtk_widget_set_visible(
    self->parts, options->text_encoder != NULL || options->vae != NULL ||
                   gtk_widget_get_focus_child(self->parts) != NULL ||
                   (options->model != NULL && graft_catalogue_is_weights_file(options->model)));
  if (g_strcmp0(self->downloaded, draft->options->model) != 0) {
    g_clear_pointer(&self->downloading, graft_watch_free);
    g_free(self->downloaded);
    self->downloaded = g_strdup(draft->options->model);
    graft_label_show(
      self->download_status,
      _("This model is not on this computer yet. Download it now, or when training starts."));
  }
  gtk_widget_set_visible(self->download, missing || self->downloading != NULL);
  gtk_widget_set_visible(self->download_bar, self->downloading != NULL);
  gtk_button_set_label(GTK_BUTTON(self->download_button),
                       self->downloading != NULL ? _("_Pause") : _("_Download"));
}

typedef struct {
  GStrv folders;
  GPtrArray *choices;
} Search;

static void
search_in_thread(gpointer data, GCancellable *cancellable)
{
  Search *search = data;
  search->choices = graft_catalogue_list((const char *const *) search->folders);
}

static void
show_choices(gpointer owner, gpointer data)
{
  graft_model_list_show(GRAFT_MODEL_STEP(owner)->list, ((Search *) data)->choices);
}

static void
search_free(gpointer data)
{
  Search *search = data;

  g_strfreev(search->folders);
  g_clear_pointer(&search->choices, g_ptr_array_unref);
  g_free(search);
}

static void
list_models(GraftModelStep *self)
{
  static const GraftBackground kind = {search_in_thread, show_choices, search_free};
  Search search = {g_settings_get_strv(graft_settings(), "model-folders"), NULL};

  graft_cublas_set_installations((const char *const *) search.folders);
  graft_background_start(self, &self->listing, &kind, g_memdup2(&search, sizeof search));
}

static void
on_folder_chosen(gpointer owner, const char *path)
{
  g_auto(GStrv) known = g_settings_get_strv(graft_settings(), "model-folders");
  g_autoptr(GStrvBuilder) builder = g_strv_builder_new();

  g_strv_builder_addv(builder, (const char **) known);
  if (g_utf8_validate(path, -1, NULL) && !g_strv_contains((const char *const *) known, path))
    g_strv_builder_add(builder, path);

  g_auto(GStrv) folders = g_strv_builder_end(builder);
  g_settings_set_strv(graft_settings(), "model-folders", (const char *const *) folders);
  list_models(owner);
  graft_draft_recheck(GRAFT_MODEL_STEP(owner)->draft); /* it may have a cuBLAS */
}

static void
add_folder(GtkWidget *widget, const char *action, GVariant *parameter)
{
  graft_choose(widget, GRAFT_CHOOSE_FOLDER, _("ComfyUI or Web UI Folder"), NULL, on_folder_chosen);
}

static gboolean
on_download_event(gpointer owner, const GraftEvent *event)
{
  GraftModelStep *self = owner;

  if (event != NULL && event->kind == GRAFT_EVENT_PROGRESS &&
      event->phase == GRAFT_PHASE_DOWNLOADING) {
    g_autofree char *text = graft_describe_download(event->done, event->total, event->text);

    graft_label_show(self->download_status, text);
    gtk_progress_bar_set_fraction(GTK_PROGRESS_BAR(self->download_bar),
                                  (double) event->done / (double) MAX(event->total, 1));
  } else if (event != NULL && graft_event_is_last(event)) {
    g_clear_pointer(&self->downloading, graft_watch_free);
    if (event->kind != GRAFT_EVENT_FINISHED)
      graft_label_show(self->download_status,
                       event->kind == GRAFT_EVENT_FAILED
                         ? event->text
                         : _("Paused. The download continues where it stopped."));
    graft_draft_recheck(self->draft);
    list_models(self);
  }
  return TRUE;
}

static void
toggle_download(GtkWidget *widget, const char *action, GVariant *parameter)
{
  GraftModelStep *self = GRAFT_MODEL_STEP(widget);

  if (self->downloading != NULL)
    graft_job_stop(graft_watch_job(self->downloading));
  else
    self->downloading =
      graft_watch_start(graft_fetch, self->draft->options, on_download_event, self);
  refresh(self);
}

static void
on_token_confirmed(gpointer owner, GtkWidget *entry)
{
  g_autoptr(GError) error = NULL;

  if (!graft_hub_save_token(gtk_editable_get_text(GTK_EDITABLE(entry)), &error))
    graft_show_error(owner, _("The Token Was Not Saved"), error);
  graft_draft_recheck(GRAFT_MODEL_STEP(owner)->draft);
}

static void
ask_for_token(GtkWidget *widget, const char *action, GVariant *parameter)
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

GtkWidget *
graft_model_step_new(GraftDraft *draft)
{
  GraftModelStep *self = g_object_new(GRAFT_TYPE_MODEL_STEP, NULL);
  GtkWidget *token = graft_button(_("_Gated or Private Model…"), "model.token", "flat");

  self->draft = draft;
  self->parts = graft_option_list(draft, "text-encoder", "vae", NULL);
  self->download_status = graft_label("", NULL);
  self->download_bar = graft_named(gtk_progress_bar_new(), _("Downloading"));
  self->download_button = graft_button("", "model.download", NULL);
  self->download = graft_styled(graft_hbox(12,
                                           graft_hexpanded(graft_centred(graft_vbox(
                                             6, self->download_status, self->download_bar, NULL))),
                                           self->download_button, NULL),
                                "card padded");
  self->list = graft_model_list_new(draft, self->download);
  gtk_widget_set_halign(token, GTK_ALIGN_CENTER);
  adw_bin_set_child(
    ADW_BIN(self),
    graft_step_page(
      _("Which model?"),
      _("A LoRA works with the model that it was trained on, and with others of its family."),
      self->list, graft_option_list(draft, "model", NULL), graft_variant_menu_new(draft),
      self->parts, token, NULL));
  graft_on(draft, "changed", refresh, self);
  list_models(self);
  refresh(self);
  return GTK_WIDGET(self);
}

static void
graft_model_step_dispose(GObject *object)
{
  GraftModelStep *self = GRAFT_MODEL_STEP(object);

  graft_background_cancel(&self->listing);
  g_clear_pointer(&self->downloading, graft_watch_free);
  g_clear_pointer(&self->downloaded, g_free);
  G_OBJECT_CLASS(graft_model_step_parent_class)->dispose(object);
}

static void
graft_model_step_class_init(GraftModelStepClass *class)
{
  G_OBJECT_CLASS(class)->dispose = graft_model_step_dispose;
  gtk_widget_class_install_action(GTK_WIDGET_CLASS(class), "model.add-folder", NULL, add_folder);
  gtk_widget_class_install_action(GTK_WIDGET_CLASS(class), "model.download", NULL, toggle_download);
  gtk_widget_class_install_action(GTK_WIDGET_CLASS(class), "model.token", NULL, ask_for_token);
}

static void
graft_model_step_init(GraftModelStep *self)
{
}
