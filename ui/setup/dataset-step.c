/* The grid of images, with the crop that training will see. */
#include "io/video/ffmpeg.h"
#include "setup/dataset-widgets.h"
#include "thumbnail.h"

#define DOT " · "

#define GRAFT_TYPE_DATASET_STEP (graft_dataset_step_get_type())
G_DECLARE_FINAL_TYPE(GraftDatasetStep, graft_dataset_step, GRAFT, DATASET_STEP, AdwBin)

struct _GraftDatasetStep {
  AdwBin parent;
  GraftDraft *draft;
  GtkWidget *stack, *empty, *concepts, *grid, *sources, *trigger, *search, *only_warned, *summary;
  gboolean paired; /* the grid's cells have a source beside their image */
  GtkFilter *filter;
  char *query;       /* case-folded */
  GHashTable *cells; /* a set of the GtkListItems that are bound */
};

G_DEFINE_FINAL_TYPE(GraftDatasetStep, graft_dataset_step, ADW_TYPE_BIN)

/* A cell is a thumbnail, or for an edit a box with the first source, an arrow and the thumbnail. */
static GtkWidget *
thumbnail_of(GtkListItem *cell)
{
  GtkWidget *child = gtk_list_item_get_child(cell);
  return GTK_IS_BOX(child) ? gtk_widget_get_last_child(child) : child;
}

static void
refresh_source(GtkListItem *cell, const GraftDatasetItem *item)
{
  GtkWidget *child = gtk_list_item_get_child(cell);
  GtkWidget *source = GTK_IS_BOX(child) ? gtk_widget_get_first_child(child) : NULL;
  guint count = item != NULL && item->sources != NULL ? g_strv_length(item->sources) : 0;

  if (source == NULL)
    return;
  graft_thumbnail_set_path(source, count > 0 ? item->sources[0] : NULL);
  graft_label_printf(gtk_widget_get_next_sibling(source), count > 1 ? "+%u\n→" : "→", count - 1);
}

/* A folder with no captions at all is ordinary, and a tag on every image would say nothing. */
static gboolean
stands_out_uncaptioned(const GraftDatasetStore *dataset, const GraftDatasetItem *item)
{
  return (item->warnings & GRAFT_WARNING_NO_CAPTION) != 0 &&
         dataset->warned[g_bit_nth_lsf(GRAFT_WARNING_NO_CAPTION, -1)] < dataset->usable;
}

static char *
describe_traits(const GraftDraft *draft, const GraftDatasetItem *item)
{
  g_autoptr(GString) text = g_string_new(NULL);

  if (g_hash_table_contains(draft->usage.held_out, item->path))
    return g_strdup(_("Held out"));
  if (item->video != NULL)
    g_string_append_printf(g_string_append(text, DOT), _("%.1f s"),
                           graft_video_duration(item->video));
  if (item->repeats > 1 && item->fault == NULL)
    g_string_append_printf(text, DOT "×%d", item->repeats);
  if (item->mask != NULL)
    g_string_append(g_string_append(text, DOT), _("Mask"));
  if (text->len == 0 && stands_out_uncaptioned(draft->dataset, item)) /* there is room for few */
    return g_strdup(_("No caption"));
  return text->len > 0 ? g_strdup(text->str + strlen(DOT)) : NULL;
}

static void
refresh_cell(GraftDatasetStep *self, GtkListItem *cell)
{
  const GraftDatasetItem *item = gtk_list_item_get_item(cell);
  GtkWidget *thumbnail = thumbnail_of(cell);
  g_autofree char *tag = describe_traits(self->draft, item);

  refresh_source(cell, item);
  graft_thumbnail_show_crop(thumbnail, item->resolution);
  graft_thumbnail_show_tag(thumbnail, tag);
  graft_thumbnail_show_warning(thumbnail, (item->warnings & GRAFT_WARNING_FAULTS) != 0);
}

static void
set_up_cell(GraftDatasetStep *self, GtkListItem *cell)
{
  GtkWidget *child = graft_thumbnail_new(self->paired ? 96 : 112, FALSE);

  if (self->paired) {
    GtkWidget *source = graft_named(graft_thumbnail_new(96, FALSE), _("Source image"));

    child = graft_hbox(4, source, graft_styled(gtk_label_new(""), "dim-label"), child, NULL);
    g_object_set(child, "name", "pair", "halign", GTK_ALIGN_CENTER, "margin-start", 6, "margin-end",
                 6, NULL);
  }
  gtk_list_item_set_child(cell, child);
}

static void
bind_cell(GraftDatasetStep *self, GtkListItem *cell)
{
  const GraftDatasetItem *item = gtk_list_item_get_item(cell);
  GtkWidget *thumbnail = thumbnail_of(cell);
  g_autofree char *name = g_filename_display_basename(item->path);

  graft_thumbnail_set_path(graft_named(thumbnail, name), item->path);
  g_hash_table_add(self->cells, cell);
  refresh_cell(self, cell);
}

static void
unbind_cell(GraftDatasetStep *self, GtkListItem *cell)
{
  graft_thumbnail_set_path(thumbnail_of(cell), NULL);
  refresh_source(cell, NULL);
  g_hash_table_remove(self->cells, cell);
}

static void
lay_out_cells(GraftDatasetStep *self)
{
  g_autoptr(GtkListItemFactory) factory = gtk_signal_list_item_factory_new();

  self->paired = graft_draft_is_edit(self->draft);
  graft_on(factory, "setup", set_up_cell, self);
  graft_on(factory, "bind", bind_cell, self);
  graft_on(factory, "unbind", unbind_cell, self);
  g_object_set(self->grid, "factory", factory, "max-columns", self->paired ? 4 : 7, NULL);
}

static gboolean
is_shown(gpointer object, gpointer data)
{
  GraftDatasetStep *self = data;
  const GraftDatasetItem *item = object;

  if ((item->warnings & GRAFT_WARNING_FAULTS) == 0 &&
      gtk_toggle_button_get_active(GTK_TOGGLE_BUTTON(self->only_warned)))
    return FALSE;
  if (self->query == NULL || *self->query == '\0')
    return TRUE;

  g_autofree char *tag = g_utf8_casefold(_("No caption"), -1);
  if (g_str_equal(self->query, tag))
    return (item->warnings & GRAFT_WARNING_NO_CAPTION) != 0;

  g_autofree char *held_out = g_utf8_casefold(_("Held out"), -1);
  if (g_str_equal(self->query, held_out))
    return g_hash_table_contains(self->draft->usage.held_out, item->path);

  g_autofree char *name = g_filename_display_basename(item->path);
  g_autofree char *text = g_strconcat(
                    name, "\n", item->caption.text != NULL ? item->caption.text : "", "\n",
                    item->whole != NULL ? item->whole : "", "\n", item->folder_caption, NULL),
                  *folded = g_utf8_casefold(text, -1);
  return strstr(folded, self->query) != NULL;
}

static void
refilter(GraftDatasetStep *self)
{
  g_free(self->query);
  self->query = g_utf8_casefold(gtk_editable_get_text(GTK_EDITABLE(self->search)), -1);
  gtk_filter_changed(self->filter, GTK_FILTER_CHANGE_DIFFERENT);
}

static char *
summarise(const GraftDraft *draft)
{
  const GraftDatasetStore *dataset = draft->dataset;
  guint held_out = g_hash_table_size(draft->usage.held_out);
  const char *const warnings[GRAFT_N_WARNINGS] = {_("%u unreadable"),
                                                  _("%u tiny"),
                                                  _("%u duplicated"),
                                                  _("%u without a caption"),
                                                  _("%u with a caption that is too long"),
                                                  _("%u without a source")};
  guint count = graft_dataset_store_count(dataset), stills = count - dataset->videos;
  GString *text = g_string_new(NULL);

  if (dataset->scanning != NULL) {
    g_string_printf(text, _("Checking image %d of %u…"), dataset->checked, count);
    return g_string_free(text, FALSE);
  }
  if (dataset->videos > 0)
    g_string_printf(text, ngettext("%u clip", "%u clips", dataset->videos), dataset->videos);
  if (dataset->videos == 0 || stills > 0)
    g_string_append_printf(g_string_append(text, text->len > 0 ? DOT : ""),
                           ngettext("%u image", "%u images", stills), stills);
  if (held_out > 0)
    g_string_append_printf(g_string_append(text, DOT), _("%u held out"), held_out);
  if (dataset->skipped_videos > 0)
    g_string_append_printf(g_string_append(text, DOT),
                           ngettext("%u video that this model cannot use",
                                    "%u videos that this model cannot use",
                                    dataset->skipped_videos),
                           dataset->skipped_videos);
  for (int bit = 0; bit < GRAFT_N_WARNINGS; bit++)
    if (dataset->warned[bit] > 0)
      g_string_append_printf(g_string_append(text, DOT), warnings[bit], dataset->warned[bit]);
  return g_string_free(text, FALSE);
}

static void
invite(GraftDatasetStep *self)
{
  GraftVideoSpec spec = self->draft->spec;
  const char *problem = self->draft->dataset_problem;
  g_autoptr(GError) lacking = NULL;
  const char *title = spec.step > 0 ? _("Add Your Video Clips") : _("Add Your Dataset");
  const char *text = _("Drop a folder here, or choose one. Graft never changes your images.");

  if (spec.chunk_actions > 0) {
    title = _("Add Your Robot’s Dataset");
    text = _("Drop a LeRobot dataset here, or choose its folder: the one with “meta” and “data”.");
  }
  if (problem == NULL && spec.step > 0 && !graft_ffmpeg_check(&lacking))
    problem = lacking->message;

  g_autofree char *valid = g_utf8_make_valid(problem != NULL ? problem : text, -1);
  g_autofree char *description = g_markup_escape_text(valid, -1);
  g_object_set(self->empty, "title", title, "description", description, NULL);
}

static void
refresh(GraftDatasetStep *self)
{
  const GraftDatasetStore *dataset = self->draft->dataset;
  const char *trigger = self->draft->options->trigger;
  gboolean edit = graft_draft_is_edit(self->draft),
           filled = graft_dataset_store_count(dataset) > 0 || dataset->scanning != NULL;
  g_autofree char *summary = summarise(self->draft);
  GHashTableIter iter;
  gpointer cell;

  if (self->paired != edit)
    lay_out_cells(self);
  if (self->draft->spec.chunk_actions > 0)
    gtk_stack_set_visible_child_name(GTK_STACK(self->stack),
                                     dataset->folder != NULL ? "robot" : "empty");
  else if (edit && (!filled || dataset->source_folder == NULL))
    gtk_stack_set_visible_child_name(GTK_STACK(self->stack), "folders");
  else
    gtk_stack_set_visible_child_name(GTK_STACK(self->stack), filled ? "grid" : "empty");
  gtk_widget_set_visible(self->sources, edit);
  gtk_widget_set_visible(self->concepts, self->draft->spec.chunk_actions == 0);
  invite(self);
  graft_label_show(self->summary, summary);
  if (gtk_widget_get_focus_child(self->trigger) == NULL &&
      g_strcmp0(gtk_editable_get_text(GTK_EDITABLE(self->trigger)),
                trigger != NULL ? trigger : "") != 0)
    gtk_editable_set_text(GTK_EDITABLE(self->trigger), trigger != NULL ? trigger : "");

  g_hash_table_iter_init(&iter, self->cells);
  while (g_hash_table_iter_next(&iter, &cell, NULL))
    refresh_cell(self, cell);
}

static void
on_trigger_edited(GraftDatasetStep *self)
{
  const char *text = gtk_editable_get_text(GTK_EDITABLE(self->trigger));

  if (gtk_widget_get_focus_child(self->trigger) != NULL) /* otherwise refresh() has set it */
    graft_draft_set(self->draft, "trigger", text);
}

static void
on_folder_chosen(gpointer owner, const char *path)
{
  GraftDraft *draft = GRAFT_DATASET_STEP(owner)->draft;

  if (g_strcmp0(path, draft->dataset->folder) == 0)
    graft_dataset_store_reload(draft->dataset);
  graft_draft_set(draft, "images", path);
}

static void
choose_folder(GtkWidget *widget, const char *action, GVariant *parameter)
{
  graft_choose(widget, GRAFT_CHOOSE_FOLDER, _("Dataset Folder"), NULL, on_folder_chosen);
}

static void
reload(GtkWidget *widget, const char *action, GVariant *parameter)
{
  graft_dataset_store_reload(GRAFT_DATASET_STEP(widget)->draft->dataset);
}

static GtkWidget *
new_grid(GraftDatasetStep *self, GtkSingleSelection *selection)
{
  self->grid = gtk_grid_view_new(GTK_SELECTION_MODEL(selection), NULL);
  gtk_widget_set_name(self->grid, "image-grid");
  lay_out_cells(self);
  return graft_hexpanded(
    graft_scrolled(graft_named(graft_styled(self->grid, "images"), _("Images"))));
}

static GtkWidget *
new_top_bar(GraftDatasetStep *self)
{
  GtkWidget *choose = graft_folder_button_new(self->draft, "images", _("Choose Another Folder"));
  GtkWidget *label = gtk_label_new_with_mnemonic(_("_Trigger word"));

  self->sources = graft_hbox(
    6,
    graft_folder_button_new(self->draft, "reference-images", _("Choose Another Folder of Sources")),
    graft_styled(gtk_label_new("→"), "dim-label"), NULL);
  self->trigger =
    g_object_new(GTK_TYPE_ENTRY, "name", "trigger", "width-chars", 8, "max-width-chars", 14,
                 "tooltip-text", _(graft_option_find("trigger", NULL)->help), NULL);
  gtk_label_set_mnemonic_widget(GTK_LABEL(label),
                                graft_on(self->trigger, "changed", on_trigger_edited, self));
  gtk_widget_set_margin_start(label, 6);
  return graft_styled(graft_hbox(6, self->sources, choose, graft_concept_button_new(self->draft),
                                 graft_icon_button("view-refresh-symbolic",
                                                   _("Read the Folder Again"), "dataset.reload"),
                                 label, self->trigger, graft_hexpanded(self->search),
                                 self->only_warned, NULL),
                      "bar");
}

GtkWidget *
graft_dataset_step_new(GraftDraft *draft)
{
  GraftDatasetStep *self = g_object_new(GRAFT_TYPE_DATASET_STEP, NULL);
  GraftDatasetStore *dataset = draft->dataset;

  self->draft = draft;
  self->search = g_object_new(GTK_TYPE_SEARCH_ENTRY, "name", "search-images", "placeholder-text",
                              _("Search captions"), "width-chars", 6, NULL);
  self->only_warned = g_object_new(GTK_TYPE_TOGGLE_BUTTON, "icon-name", "dialog-warning-symbolic",
                                   "tooltip-text", _("Only Images With Warnings"), NULL);
  graft_named(graft_on(self->search, "search-changed", refilter, self), _("Search captions"));
  graft_named(graft_on(self->only_warned, "toggled", refilter, self),
              _("Only Images With Warnings"));
  self->filter = GTK_FILTER(gtk_custom_filter_new(is_shown, self, NULL));
  self->summary = graft_hexpanded(graft_line("", "caption dim-label numeric"));
  g_object_bind_property(self->summary, "label", self->summary, "tooltip-text", G_BINDING_DEFAULT);

  GtkFilterListModel *shown =
    gtk_filter_list_model_new(g_object_ref(G_LIST_MODEL(dataset->items)), self->filter);
  GtkSingleSelection *selection = gtk_single_selection_new(G_LIST_MODEL(shown));
  GtkWidget *pane = graft_caption_pane_new(dataset, selection);
  GtkWidget *tools = graft_styled(
    graft_hbox(6, self->summary,
               graft_caption_tools_new(dataset, shown, GTK_EDITABLE(self->search)), NULL),
    "bar");
  GtkWidget *left = graft_vbox(0, graft_encoding_bar_new(draft), new_grid(self, selection),
                               gtk_separator_new(GTK_ORIENTATION_HORIZONTAL), tools, NULL);

  gtk_filter_list_model_set_incremental(shown, TRUE);
  self->concepts = graft_concept_button_new(draft);
  self->empty = graft_status_page(
    "folder-pictures-symbolic", _("Add Your Dataset"), "",
    graft_vbox(12, graft_button(_("_Choose a Folder…"), "dataset.choose", "pill suggested-action"),
               graft_styled(self->concepts, "pill"), NULL));
  self->stack = gtk_stack_new();
  gtk_stack_add_named(GTK_STACK(self->stack), self->empty, "empty");
  gtk_stack_add_named(GTK_STACK(self->stack), graft_pair_of_folders_new(draft), "folders");
  gtk_stack_add_named(GTK_STACK(self->stack), graft_robot_page_new(draft), "robot");
  gtk_stack_add_named(
    GTK_STACK(self->stack),
    graft_vbox(0, new_top_bar(self), gtk_separator_new(GTK_ORIENTATION_HORIZONTAL),
               graft_hbox(0, left, gtk_separator_new(GTK_ORIENTATION_VERTICAL), pane, NULL), NULL),
    "grid");
  adw_bin_set_child(ADW_BIN(self), self->stack);
  graft_add_shortcut(GTK_WIDGET(self), "F5", "dataset.reload");
  graft_on(draft, "changed", refresh, self);
  refresh(self);
  return GTK_WIDGET(self);
}

static void
graft_dataset_step_finalize(GObject *object)
{
  g_hash_table_unref(GRAFT_DATASET_STEP(object)->cells);
  g_free(GRAFT_DATASET_STEP(object)->query);
  G_OBJECT_CLASS(graft_dataset_step_parent_class)->finalize(object);
}

static void
graft_dataset_step_class_init(GraftDatasetStepClass *class)
{
  G_OBJECT_CLASS(class)->finalize = graft_dataset_step_finalize;
  gtk_widget_class_install_action(GTK_WIDGET_CLASS(class), "dataset.choose", NULL, choose_folder);
  gtk_widget_class_install_action(GTK_WIDGET_CLASS(class), "dataset.reload", NULL, reload);
}

static void
graft_dataset_step_init(GraftDatasetStep *self)
{
  self->cells = g_hash_table_new(NULL, NULL);
}
