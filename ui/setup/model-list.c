/* The models that suit the draft's goal, and whether each fits its device. */
#include "setup/steps.h"

#include "base/background.h"
#include "base/host.h"
#include "models/catalogue.h"

/* Entry i shows choice i. */
typedef struct {
  GtkWidget *row, *radio, *result, *memory; /* the last two only for a model of the catalogue */
} Entry;

typedef struct {
  GraftView view;
  GPtrArray *choices;
  GArray *entries;
  GtkWidget *spare, *recommended, *download, *found, *more;
} GraftModelList;

static gboolean
is_set_apart(const GraftCatalogueEntry *entry)
{
  return entry != NULL && !graft_modality_of_flags(entry->flags)->is_exclusive &&
         entry->flags & (GRAFT_MODEL_MINOR | GRAFT_MODEL_DISTILLED);
}

static void
show_fit(const Entry *entry, const GraftCatalogueEntry *recommended, gboolean on_gpu, guint64 spare)
{
  guint64 whole = graft_catalogue_memory(recommended, on_gpu);
  guint64 least = on_gpu ? graft_catalogue_least_vram(recommended) : whole;
  g_autofree char *size = graft_format_size(whole <= spare ? whole : least);

  graft_label_printf(entry->memory, whole > spare && on_gpu ? _("at least %s") : "%s", size);
  graft_label_show(entry->result, whole <= spare   ? _("Fits")
                                  : least <= spare ? _("Fits with block swap")
                                                   : _("Does not fit"));
  graft_set_style(entry->result, "success", least <= spare);
  graft_set_style(entry->result, "warning", least > spare);
}

/* What was only found is listed for any goal but an edit, since its files may not have been read.
 */
static gboolean
suits(const GraftModelChoice *choice, const GraftDraft *draft)
{
  const GraftGoal *goal = graft_draft_goal(draft);

  if (graft_draft_is_edit(draft) || choice->entry == NULL)
    return !graft_draft_is_edit(draft) || choice->may_edit;

  const GraftModality *own = graft_modality_of_flags(choice->entry->flags);
  return own == goal->modality || (!own->is_exclusive && goal->modality->capability == 0);
}

static void
refresh(GraftModelList *self)
{
  const GraftDraft *draft = self->view.draft;
  const char *gpu = draft->check->device.gpu;
  guint64 spare = gpu != NULL ? draft->check->device.budget : graft_host_free_memory();
  g_autofree char *size = graft_format_size(spare);

  if (gpu != NULL)
    graft_label_printf(self->spare, _("The %s has %s of VRAM to spare."), gpu, size);
  else
    graft_label_printf(self->spare,
                       _("The CPU has %s of RAM to spare. Without a GPU, large "
                         "models take days."),
                       size);

  if (self->more != NULL)
    gtk_widget_set_visible(self->more, !graft_draft_goal(draft)->modality->is_exclusive);
  for (guint i = 0; i < self->entries->len; i++) {
    const Entry *entry = &g_array_index(self->entries, Entry, i);
    const GraftModelChoice *choice = self->choices->pdata[i];
    gboolean chosen = g_strcmp0(choice->source, draft->options->model) == 0;

    if (chosen && is_set_apart(choice->entry) &&
        !gtk_check_button_get_active(GTK_CHECK_BUTTON(entry->radio)))
      adw_expander_row_set_expanded(ADW_EXPANDER_ROW(self->more), TRUE);
    gtk_check_button_set_active(GTK_CHECK_BUTTON(entry->radio), chosen);
    gtk_widget_set_visible(entry->row,
                           suits(choice, draft) || (chosen && !graft_draft_is_edit(draft)));
    if (choice->entry != NULL)
      show_fit(entry, choice->entry, gpu != NULL, spare);
  }
}

static void
on_radio_toggled(GraftModelList *self, GtkCheckButton *radio)
{
  g_autofree char *source = g_strdup(gtk_widget_get_name(GTK_WIDGET(radio)));

  if (!gtk_check_button_get_active(radio) ||
      g_strcmp0(source, self->view.draft->options->model) == 0)
    return;

  /* A folder has all of its parts, and those of the model before would not fit it. */
  graft_draft_set(self->view.draft, "model", source);
  if (!g_file_test(source, G_FILE_TEST_IS_REGULAR)) {
    graft_draft_set(self->view.draft, "text-encoder", "");
    graft_draft_set(self->view.draft, "vae", "");
  }
}

static char *
describe(const GraftModelChoice *choice)
{
  const GraftCatalogueEntry *entry = choice->entry;

  if (entry == NULL)
    return g_path_is_absolute(choice->source) ? graft_short_path(choice->source)
                                              : g_strdup(_("In the Hugging Face cache"));

  g_autofree char *size = g_format_size((guint64) (entry->download_gb * 1e9));
  g_autofree char *download = choice->on_disk ? g_strdup(_("On this computer"))
                                              : g_strdup_printf(_("Download of about %s"), size);
  gboolean gated = entry->flags & GRAFT_MODEL_GATED && !choice->on_disk;

  return g_strdup_printf("%s\n%s · %s%s%s", _(entry->summary), download, entry->licence,
                         gated ? " · " : "", gated ? _("Gated") : "");
}

static void
add_choice(GraftModelList *self, const GraftModelChoice *choice)
{
  g_autofree char *subtitle = describe(choice);
  GtkWidget *first = self->entries->len > 0 ? g_array_index(self->entries, Entry, 0).radio : NULL;
  Entry entry = {
    graft_row(choice->title, subtitle),
    .radio = g_object_new(GTK_TYPE_CHECK_BUTTON, "name", choice->source, "group", first, NULL)};
  AdwActionRow *row = ADW_ACTION_ROW(entry.row);

  adw_action_row_add_prefix(row, graft_named(graft_centred(entry.radio), choice->title));
  adw_action_row_set_activatable_widget(row, entry.radio);
  if (choice->entry != NULL) {
    entry.result = graft_styled(g_object_new(GTK_TYPE_LABEL, "xalign", 1.0, NULL), "caption");
    entry.memory =
      graft_styled(g_object_new(GTK_TYPE_LABEL, "xalign", 1.0, NULL), "caption dim-label numeric");
    adw_action_row_add_suffix(row, graft_centred(graft_vbox(2, entry.result, entry.memory, NULL)));
  }
  if (is_set_apart(choice->entry))
    adw_expander_row_add_row(ADW_EXPANDER_ROW(self->more), entry.row);
  else
    gtk_list_box_append(GTK_LIST_BOX(choice->entry != NULL ? self->recommended : self->found),
                        entry.row);
  graft_on(entry.radio, "toggled", on_radio_toggled, self);
  g_array_append_val(self->entries, entry);
}

static void
list_choices(gpointer owner, gpointer choices)
{
  GraftModelList *self = owner;
  GtkWidget *look = graft_row(_("Look in a ComfyUI or Web UI Folder…"), NULL);

  g_array_set_size(self->entries, 0);
  g_clear_pointer(&self->choices, g_ptr_array_unref);
  self->choices = choices;
  graft_remove_children(self->recommended);
  graft_remove_children(self->found);
  self->more = g_object_new(ADW_TYPE_EXPANDER_ROW, "name", "more-models", "title",
                            _("Distilled and Less Common Models"), NULL);
  for (guint i = 0; i < self->choices->len; i++)
    add_choice(self, self->choices->pdata[i]);
  gtk_list_box_append(GTK_LIST_BOX(self->recommended), self->more);

  g_object_set(look, "activatable", TRUE, "action-name", "model.add-folder", NULL);
  adw_action_row_add_prefix(ADW_ACTION_ROW(look),
                            gtk_image_new_from_icon_name("folder-open-symbolic"));
  gtk_list_box_append(GTK_LIST_BOX(self->found), look);
  refresh(self);
}

static gpointer
find_models(gconstpointer folders)
{
  return graft_catalogue_list(folders);
}

static void
list_models(GraftModelList *self)
{
  static const GraftBackground kind = {NULL, list_choices, (GDestroyNotify) g_strfreev, find_models,
                                       (GDestroyNotify) g_ptr_array_unref};
  GStrv folders = g_settings_get_strv(graft_settings(), "model-folders");

  graft_cublas_set_installations((const char *const *) folders);
  graft_background_start(self, &self->view.pending, &kind, folders);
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
  graft_draft_recheck(GRAFT_CAST(GraftModelList, owner)->view.draft); /* it may have a cuBLAS */
}

static void
add_folder(GraftModelList *self)
{
  graft_choose(self, GRAFT_CHOOSE_FOLDER, _("ComfyUI or Web UI Folder"), NULL, on_folder_chosen);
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
set_up(GraftModelList *self)
{
  self->entries = g_array_new(FALSE, FALSE, sizeof(Entry));
  graft_download_panel_offer(self->download, &download);
  list_models(self);
}

GRAFT_DEFINE_VIEW(GraftModelList, "setup/model-list.ui", set_up, refresh, NULL)
{
  GRAFT_BIND_CHILDREN(GraftModelList, spare, recommended, download, found);
  GRAFT_BIND_CALLBACKS(list_models);
  GRAFT_ADD_ACTION("model.add-folder", add_folder, NULL);
  GRAFT_OWN(GraftModelList, choices, g_ptr_array_unref);
  GRAFT_OWN(GraftModelList, entries, g_array_unref);
}
