/* The models that suit the draft's goal and the search, and whether each fits the device. Those on
 * this computer come first, and the others follow by family. */
#include "setup/steps.h"

#include "base/background.h"
#include "base/host.h"
#include "models/catalogue.h"
#include "preferences.h"

/* Of the models that were only found, those that are shown without unfolding. */
#define MAX_FOUND 6

typedef enum { FITS, FITS_WITH_SWAP, TOO_LARGE, N_FITS } Fit;

/* Rows that fold away together. */
typedef struct {
  const char *family; /* NULL for models that were only found */
  GtkWidget *row, *fits[N_FITS];
} Group;

/* Entry i shows choice i. */
typedef struct {
  GtkWidget *row, *radio;
  GtkWidget *fit, *memory; /* only for a model of the catalogue */
  GtkWidget *group;        /* the row of its group, or NULL */
} Entry;

typedef struct {
  GraftView view;
  GPtrArray *choices;
  GArray *entries, *groups;
  GtkWidget *search, *spare, *local, *published_section, *published, *nothing;
  guint64 spare_bytes;
} GraftModelList;

static Fit
find_fit(const GraftModelList *self, const GraftCatalogueEntry *entry)
{
  gboolean on_gpu = self->view.draft->check->device.gpu != NULL;

  if (graft_catalogue_memory(entry, on_gpu) <= self->spare_bytes)
    return FITS;
  return on_gpu && graft_catalogue_least_vram(entry) <= self->spare_bytes ? FITS_WITH_SWAP
                                                                          : TOO_LARGE;
}

/* A @count above 0 says for how many models that holds. */
static void
show_fit(GtkWidget *label, Fit fit, guint count)
{
  const char *text = fit == FITS             ? _("Fits")
                     : fit == FITS_WITH_SWAP ? _("Fits with block swap")
                                             : _("Does not fit");

  if (count > 0)
    graft_label_printf(label, "%s (%u)", text, count);
  else
    graft_label_show(label, text);
  graft_set_style(label, "success", fit != TOO_LARGE);
  graft_set_style(label, "warning", fit == TOO_LARGE);
}

static void
show_memory(const GraftModelList *self, const Entry *entry, const GraftCatalogueEntry *model)
{
  gboolean on_gpu = self->view.draft->check->device.gpu != NULL;
  gboolean swaps = on_gpu && find_fit(self, model) != FITS;
  g_autofree char *size = graft_format_size(swaps ? graft_catalogue_least_vram(model)
                                                  : graft_catalogue_memory(model, on_gpu));

  graft_label_printf(entry->memory, swaps ? _("at least %s") : "%s", size);
  show_fit(entry->fit, find_fit(self, model), 0);
}

/* What was only found is listed for any goal but an edit, since its files may not have been read.
 */
static gboolean
suits(const GraftModelChoice *choice, const GraftDraft *draft)
{
  if (graft_draft_is_edit(draft) || choice->entry == NULL)
    return !graft_draft_is_edit(draft) || choice->may_edit;
  return graft_goal_suits(graft_draft_goal(draft), choice->entry);
}

static gboolean
has_words(const GraftModelChoice *choice, char **words)
{
  const GraftCatalogueEntry *entry = choice->entry;
  g_autofree char *text =
    entry == NULL ? g_strdup(choice->title)
                  : g_strjoin(" ", choice->title, entry->id, entry->licence, _(entry->summary),
                              choice->family != NULL ? choice->family->name : NULL, NULL);
  g_autofree char *folded = g_utf8_casefold(text, -1);

  while (*words != NULL && strstr(folded, *words) != NULL)
    words++;
  return *words == NULL;
}

static void
append_once(GPtrArray *texts, const char *text)
{
  if (!g_ptr_array_find_with_equal_func(texts, text, g_str_equal, NULL))
    g_ptr_array_add(texts, (gpointer) text);
}

/* A folded family still tells its models, their licences and how many of them fit. */
static void
show_group(const GraftModelList *self, const Group *group)
{
  g_autoptr(GPtrArray) titles = g_ptr_array_new_null_terminated(1, NULL, TRUE),
                       licences = g_ptr_array_new_null_terminated(1, NULL, TRUE);
  guint counts[N_FITS] = {0};

  for (guint i = 0; i < self->entries->len; i++) {
    const Entry *entry = &g_array_index(self->entries, Entry, i);
    const GraftModelChoice *choice = self->choices->pdata[i];

    if (entry->group != group->row || !gtk_widget_get_visible(entry->row))
      continue;
    g_ptr_array_add(titles, choice->title);
    if (choice->entry != NULL) {
      append_once(licences, choice->entry->licence);
      counts[find_fit(self, choice->entry)]++;
    }
  }
  gtk_widget_set_visible(group->row, titles->len > 0);
  if (group->family == NULL || titles->len == 0)
    return;

  g_autofree char *models = g_strjoinv(", ", (char **) titles->pdata),
                  *terms = g_strjoinv(" · ", (char **) licences->pdata),
                  *subtitle = g_strconcat(models, "\n", terms, NULL);

  adw_expander_row_set_subtitle(ADW_EXPANDER_ROW(group->row), subtitle);
  for (Fit fit = 0; fit < N_FITS; fit++) {
    show_fit(group->fits[fit], fit, counts[fit] < titles->len ? counts[fit] : 0);
    gtk_widget_set_visible(group->fits[fit], counts[fit] > 0);
  }
}

static void
show_spare(GraftModelList *self)
{
  const GraftDeviceFacts *device = &self->view.draft->check->device;

  self->spare_bytes = device->gpu != NULL ? device->budget : graft_host_free_memory();

  g_autofree char *size = graft_format_size(self->spare_bytes);
  if (device->gpu != NULL)
    graft_label_printf(self->spare, _("The %s has %s of VRAM to spare."), device->gpu, size);
  else
    graft_label_printf(self->spare,
                       _("The CPU has %s of RAM to spare. Without a GPU, large "
                         "models take days."),
                       size);
}

static void
refresh(GraftModelList *self)
{
  const GraftDraft *draft = self->view.draft;
  g_autofree char *query = g_utf8_casefold(gtk_editable_get_text(GTK_EDITABLE(self->search)), -1);
  g_auto(GStrv) words = g_strsplit(query, " ", -1);
  guint shown = 0, published = 0;

  show_spare(self);
  for (guint i = 0; i < self->entries->len; i++) {
    const Entry *entry = &g_array_index(self->entries, Entry, i);
    const GraftModelChoice *choice = self->choices->pdata[i];
    gboolean chosen = g_strcmp0(choice->source, draft->options->model) == 0;
    gboolean visible =
      has_words(choice, words) && (suits(choice, draft) || (chosen && !graft_draft_is_edit(draft)));

    if (chosen && entry->group != NULL &&
        !gtk_check_button_get_active(GTK_CHECK_BUTTON(entry->radio)))
      adw_expander_row_set_expanded(ADW_EXPANDER_ROW(entry->group), TRUE);
    gtk_check_button_set_active(GTK_CHECK_BUTTON(entry->radio), chosen);
    gtk_widget_set_visible(entry->row, visible);
    shown += visible;
    published += visible && !choice->on_disk;
    if (choice->entry != NULL)
      show_memory(self, entry, choice->entry);
  }
  for (guint i = 0; i < self->groups->len; i++)
    show_group(self, &g_array_index(self->groups, Group, i));
  gtk_widget_set_visible(self->published_section, published > 0);
  gtk_widget_set_visible(self->nothing, shown == 0 && *query != '\0');
}

/* A search unfolds all that it finds. Afterwards only the chosen model's group stays open. */
static void
on_search_changed(GraftModelList *self)
{
  gboolean is_searching = *gtk_editable_get_text(GTK_EDITABLE(self->search)) != '\0';

  for (guint i = 0; i < self->groups->len; i++)
    adw_expander_row_set_expanded(ADW_EXPANDER_ROW(g_array_index(self->groups, Group, i).row),
                                  is_searching);
  for (guint i = 0; i < self->entries->len; i++) {
    const Entry *entry = &g_array_index(self->entries, Entry, i);

    if (entry->group != NULL && gtk_check_button_get_active(GTK_CHECK_BUTTON(entry->radio)))
      adw_expander_row_set_expanded(ADW_EXPANDER_ROW(entry->group), TRUE);
  }
  refresh(self);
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
  if (g_file_test(source, G_FILE_TEST_IS_REGULAR))
    return;
  for (const char *const *key = GRAFT_STRINGS("text-encoder", "text-encoder-2", "vae", "tokenizer");
       *key != NULL; key++)
    graft_draft_set(self->view.draft, *key, "");
}

static char *
describe(const GraftModelChoice *choice)
{
  const GraftCatalogueEntry *entry = choice->entry;

  if (entry == NULL)
    return g_path_is_absolute(choice->source) ? graft_short_path(choice->source)
                                              : g_strdup(_("In the Hugging Face cache"));

  if (choice->on_disk)
    return g_strdup_printf("%s\n%s", _(entry->summary), entry->licence);

  g_autofree char *size = g_format_size((guint64) (entry->download_gb * 1e9));
  g_autofree char *download = g_strdup_printf(_("Download of about %s"), size);
  gboolean gated = (entry->flags & GRAFT_MODEL_GATED) != 0;

  return g_strdup_printf("%s\n%s · %s%s%s", _(entry->summary), download, entry->licence,
                         gated ? " · " : "", gated ? _("Gated") : "");
}

static GtkWidget *
new_caption(const char *classes)
{
  return graft_styled(g_object_new(GTK_TYPE_LABEL, "xalign", 1.0, NULL), classes);
}

/* Adds the group of @family, or of the found models for NULL, unless it is there. Returns its row.
 */
static GtkWidget *
ensure_group(GraftModelList *self, const GraftFamily *family)
{
  Group group = {.family = family != NULL ? family->name : NULL};

  for (guint i = 0; i < self->groups->len; i++)
    if (g_strcmp0(g_array_index(self->groups, Group, i).family, group.family) == 0)
      return g_array_index(self->groups, Group, i).row;

  g_autofree char *title =
    family != NULL ? graft_catalogue_family_title(family) : g_strdup(_("More Models"));
  g_autofree char *name = g_strconcat("group-", family != NULL ? family->name : "found", NULL);

  group.row =
    g_object_new(ADW_TYPE_EXPANDER_ROW, "name", name, "use-markup", FALSE, "title", title, NULL);
  for (Fit fit = 0; fit < N_FITS; fit++)
    group.fits[fit] = new_caption("caption");
  adw_expander_row_add_action(
    ADW_EXPANDER_ROW(group.row),
    graft_centred(
      graft_vbox(2, group.fits[FITS], group.fits[FITS_WITH_SWAP], group.fits[TOO_LARGE], NULL)));
  gtk_list_box_append(GTK_LIST_BOX(family != NULL ? self->published : self->local), group.row);
  g_array_append_val(self->groups, group);
  return group.row;
}

/* A model that is the only one to download in its family needs no group, and nor do the first few
 * that were found. */
static GtkWidget *
choose_group(GraftModelList *self, guint index)
{
  const GraftModelChoice *choice = self->choices->pdata[index];
  guint found_before = 0, relatives = 0;

  for (guint i = 0; i < self->choices->len; i++) {
    const GraftModelChoice *other = self->choices->pdata[i];

    found_before += i < index && other->entry == NULL;
    relatives +=
      !choice->on_disk && !other->on_disk && g_str_equal(other->family->name, choice->family->name);
  }
  return relatives > 1 || (choice->entry == NULL && found_before >= MAX_FOUND)
           ? ensure_group(self, choice->family)
           : NULL;
}

static void
add_choice(GraftModelList *self, guint index)
{
  const GraftModelChoice *choice = self->choices->pdata[index];
  g_autofree char *subtitle = describe(choice);
  GtkWidget *first = index > 0 ? g_array_index(self->entries, Entry, 0).radio : NULL;
  Entry entry = {
    graft_row(choice->title, subtitle),
    .radio = g_object_new(GTK_TYPE_CHECK_BUTTON, "name", choice->source, "group", first, NULL),
    .group = choose_group(self, index)};
  AdwActionRow *row = ADW_ACTION_ROW(entry.row);

  adw_action_row_add_prefix(row, graft_named(graft_centred(entry.radio), choice->title));
  adw_action_row_set_activatable_widget(row, entry.radio);
  if (choice->entry != NULL) {
    entry.fit = new_caption("caption");
    entry.memory = new_caption("caption dim-label numeric");
    adw_action_row_add_suffix(row, graft_centred(graft_vbox(2, entry.fit, entry.memory, NULL)));
  }
  if (entry.group != NULL)
    adw_expander_row_add_row(ADW_EXPANDER_ROW(entry.group), entry.row);
  else
    gtk_list_box_append(GTK_LIST_BOX(choice->on_disk ? self->local : self->published), entry.row);
  graft_on(entry.radio, "toggled", on_radio_toggled, self);
  g_array_append_val(self->entries, entry);
}

static void
list_choices(gpointer owner, gpointer choices)
{
  GraftModelList *self = owner;
  GtkWidget *look = graft_row(_("Look in a ComfyUI or Web UI Folder…"), NULL);

  g_array_set_size(self->entries, 0);
  g_array_set_size(self->groups, 0);
  g_clear_pointer(&self->choices, g_ptr_array_unref);
  self->choices = choices;
  graft_remove_children(self->local);
  graft_remove_children(self->published);
  for (guint i = 0; i < self->choices->len; i++)
    add_choice(self, i);

  g_object_set(look, "activatable", TRUE, "action-name", "model.add-folder", NULL);
  adw_action_row_add_prefix(ADW_ACTION_ROW(look),
                            gtk_image_new_from_icon_name("folder-open-symbolic"));
  gtk_list_box_append(GTK_LIST_BOX(self->local), look);
  on_search_changed(self);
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
                                       .free_result = (GDestroyNotify) g_ptr_array_unref};
  GStrv folders = g_settings_get_strv(graft_settings(), "model-folders");

  graft_cublas_set_installations((const char *const *) folders);
  graft_background_start(self, &self->view.pending, &kind, folders);
}

void
graft_model_list_reload(GtkWidget *list)
{
  list_models(GRAFT_CAST(GraftModelList, list));
}

static void
on_folder_chosen(gpointer owner, const char *path)
{
  graft_add_model_folder(owner, path);
  list_models(owner);
  graft_draft_recheck(GRAFT_CAST(GraftModelList, owner)->view.draft); /* it may have a cuBLAS */
}

static void
add_folder(GraftModelList *self)
{
  graft_choose(self, GRAFT_CHOOSE_FOLDER, _("ComfyUI or Web UI Folder"), NULL, on_folder_chosen);
}

static void
set_up(GraftModelList *self)
{
  self->entries = g_array_new(FALSE, FALSE, sizeof(Entry));
  self->groups = g_array_new(FALSE, FALSE, sizeof(Group));
  list_models(self);
}

GRAFT_DEFINE_VIEW(GraftModelList, "setup/model-list.ui", set_up, refresh, NULL)
{
  GRAFT_BIND_CHILDREN(GraftModelList, search, spare, local, published_section, published);
  GRAFT_BIND_CHILDREN(GraftModelList, nothing);
  GRAFT_BIND_CALLBACKS(on_search_changed);
  GRAFT_ADD_ACTION("model.add-folder", add_folder, NULL);
  GRAFT_OWN(GraftModelList, choices, g_ptr_array_unref);
  GRAFT_OWN(GraftModelList, entries, g_array_unref);
  GRAFT_OWN(GraftModelList, groups, g_array_unref);
}
