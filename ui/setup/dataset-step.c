/* The grid of images, with the crop that training will see. */
#include "io/video/ffmpeg.h"
#include "setup/steps.h"
#include "thumbnail.h"

#define DOT " · "

typedef struct {
  GraftView view;
  GtkStack *stack;
  GtkWidget *empty, *pairs, *browser, *empty_concepts, *pair_concepts, *concepts;
  GtkWidget *grid, *references, *trigger, *search, *only_warned, *summary, *tools, *pane;
  GtkSingleSelection *selection;
  GtkFilterListModel *shown;
  gboolean paired;   /* the grid's cells have a reference beside their image */
  char *query;       /* case-folded */
  GHashTable *cells; /* a set of the GtkListItems that are bound */
} GraftDatasetStep;

/* A cell is a thumbnail, or for an edit a box with the first reference, an arrow and the thumbnail.
 */
static GtkWidget *
thumbnail_of(GtkListItem *cell)
{
  GtkWidget *child = gtk_list_item_get_child(cell);
  return GTK_IS_BOX(child) ? gtk_widget_get_last_child(child) : child;
}

static void
refresh_reference(GtkListItem *cell, const GraftDatasetItem *item)
{
  GtkWidget *child = gtk_list_item_get_child(cell);
  GtkWidget *reference = GTK_IS_BOX(child) ? gtk_widget_get_first_child(child) : NULL;
  guint count = item != NULL && item->references != NULL ? g_strv_length(item->references) : 0;

  if (reference == NULL)
    return;
  graft_thumbnail_set_path(reference, count > 0 ? item->references[0] : NULL);
  graft_label_printf(gtk_widget_get_next_sibling(reference), count > 1 ? "+%u\n→" : "→", count - 1);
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

  if (g_hash_table_contains(draft->check->usage.held_out, item->path))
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
  g_autofree char *tag = describe_traits(self->view.draft, item);

  refresh_reference(cell, item);
  graft_thumbnail_show_crop(thumbnail, item->resolution);
  graft_thumbnail_show_tag(thumbnail, tag);
  graft_thumbnail_show_warning(thumbnail, (item->warnings & GRAFT_WARNING_FAULTS) != 0);
}

static void
set_up_cell(GraftDatasetStep *self, GtkListItem *cell)
{
  GtkWidget *child = graft_thumbnail_new(self->paired ? 96 : 112, FALSE);

  if (self->paired) {
    GtkWidget *reference = graft_named(graft_thumbnail_new(96, FALSE), _("Reference image"));

    child = graft_hbox(4, reference, graft_styled(gtk_label_new(""), "dim-label"), child, NULL);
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
  refresh_reference(cell, NULL);
  g_hash_table_remove(self->cells, cell);
}

static void
lay_out_cells(GraftDatasetStep *self)
{
  g_autoptr(GtkListItemFactory) factory = gtk_signal_list_item_factory_new();

  self->paired = graft_draft_is_edit(self->view.draft);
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
    return g_hash_table_contains(self->view.draft->check->usage.held_out, item->path);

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
  gtk_filter_changed(gtk_filter_list_model_get_filter(self->shown), GTK_FILTER_CHANGE_DIFFERENT);
}

static char *
summarise(const GraftDraft *draft)
{
  const GraftDatasetStore *dataset = draft->dataset;
  guint held_out = g_hash_table_size(draft->check->usage.held_out);
  const char *const warnings[GRAFT_N_WARNINGS] = {_("%u unreadable"),
                                                  _("%u tiny"),
                                                  _("%u duplicated"),
                                                  _("%u without a caption"),
                                                  _("%u with a caption that is too long"),
                                                  _("%u without a reference image")};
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
invite(GraftDatasetStep *self, const GraftModalityPages *pages)
{
  const char *problem = self->view.draft->dataset_problem;
  g_autoptr(GError) lacking = NULL;

  if (problem == NULL && self->view.draft->spec.step > 0 && !graft_ffmpeg_check(&lacking))
    problem = lacking->message;

  g_autofree char *valid = g_utf8_make_valid(problem != NULL ? problem : _(pages->add_text), -1);
  g_autofree char *description = g_markup_escape_text(valid, -1);
  g_object_set(self->empty, "title", _(pages->add_title), "description", description, NULL);
}

/* It is built when it is first needed. */
static GtkWidget *
own_page(GraftDatasetStep *self, const char *type)
{
  if (gtk_stack_get_child_by_name(self->stack, type) == NULL)
    gtk_stack_add_named(self->stack, graft_view_new(type, self->view.queue, self->view.draft),
                        type);
  return gtk_stack_get_child_by_name(self->stack, type);
}

static void
refresh(GraftDatasetStep *self)
{
  const GraftDatasetStore *dataset = self->view.draft->dataset;
  const GraftModalityPages *pages = graft_modality_pages(self->view.draft->modality);
  const char *trigger = self->view.draft->options->trigger;
  gboolean edit = graft_draft_is_edit(self->view.draft),
           filled = graft_dataset_store_count(dataset) > 0 || dataset->scanning != NULL;
  g_autofree char *summary = summarise(self->view.draft);
  GHashTableIter iter;
  gpointer cell;

  if (self->paired != edit)
    lay_out_cells(self);
  if (pages->dataset_page != NULL)
    gtk_stack_set_visible_child(
      self->stack, dataset->folder != NULL ? own_page(self, pages->dataset_page) : self->empty);
  else if (edit && (!filled || dataset->reference_folder == NULL))
    gtk_stack_set_visible_child(self->stack, self->pairs);
  else
    gtk_stack_set_visible_child(self->stack, filled ? self->browser : self->empty);
  gtk_widget_set_visible(self->references, edit);
  gtk_widget_set_visible(self->empty_concepts, self->view.draft->modality->has_files);
  invite(self, pages);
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
    graft_draft_set(self->view.draft, "trigger", text);
}

static void
on_folder_chosen(gpointer owner, const char *path)
{
  GraftDraft *draft = GRAFT_CAST(GraftDatasetStep, owner)->view.draft;

  if (g_strcmp0(path, draft->dataset->folder) == 0)
    graft_dataset_store_reload(draft->dataset);
  graft_draft_set(draft, "images", path);
}

static void
choose_folder(GtkWidget *widget)
{
  graft_choose(widget, GRAFT_CHOOSE_FOLDER, _("Dataset Folder"), NULL, on_folder_chosen);
}

static void
on_selected(GraftDatasetStep *self)
{
  graft_caption_pane_show(self->pane, gtk_single_selection_get_selected_item(self->selection));
}

static void
reload(GraftDatasetStep *self)
{
  graft_dataset_store_reload(self->view.draft->dataset);
}

static void
set_up(GraftDatasetStep *self)
{
  GraftDraft *draft = self->view.draft;
  g_autoptr(GtkFilter) filter = GTK_FILTER(gtk_custom_filter_new(is_shown, self, NULL));

  self->cells = g_hash_table_new(NULL, NULL);
  lay_out_cells(self);
  g_object_set(self->shown, "filter", filter, "model", draft->dataset->items, NULL);
  gtk_widget_set_tooltip_text(self->trigger, _(graft_option_find("trigger", NULL)->help));
  graft_caption_tools_connect(self->tools, self->shown, GTK_EDITABLE(self->search));
  graft_concept_button_bind(self->empty_concepts, draft);
  graft_concept_button_bind(self->pair_concepts, draft);
  graft_concept_button_bind(self->concepts, draft);
}

GRAFT_DEFINE_VIEW(GraftDatasetStep, "setup/dataset-step.ui", set_up, refresh, NULL)
{
  GRAFT_BIND_CHILDREN(GraftDatasetStep, stack, empty, empty_concepts, pairs, pair_concepts);
  GRAFT_BIND_CHILDREN(GraftDatasetStep, browser, references, concepts, trigger, search,
                      only_warned);
  GRAFT_BIND_CHILDREN(GraftDatasetStep, grid, summary, tools, pane, selection, shown);
  GRAFT_BIND_CALLBACKS(choose_folder, on_trigger_edited, refilter, on_selected);
  GRAFT_OWN(GraftDatasetStep, cells, g_hash_table_unref);
  GRAFT_OWN(GraftDatasetStep, query, g_free);
  GRAFT_ADD_ACTION("dataset.reload", reload, "F5");
}
