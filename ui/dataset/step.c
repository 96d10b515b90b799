/* The wizard's dataset step: the choice of folders, above the editor of their images. */
#include "dataset/parts.h"
#include "io/video/ffmpeg.h"
#include "setup/steps.h"

typedef struct {
  GraftView view;
  GtkStack *stack;
  GtkWidget *empty, *pairs, *images, *empty_concepts, *pair_concepts, *concepts;
  GtkWidget *references, *trigger, *search, *filters;
  GraftBrowser *browser;
} GraftDatasetStep;

static void
on_search_edited(GraftDatasetStep *self)
{
  const char *text = gtk_editable_get_text(GTK_EDITABLE(self->search));

  if (!g_str_equal(text, self->browser->search))
    graft_browser_set(self->browser, "search", text);
}

static void
show_search(GraftDatasetStep *self)
{
  if (!g_str_equal(gtk_editable_get_text(GTK_EDITABLE(self->search)), self->browser->search))
    gtk_editable_set_text(GTK_EDITABLE(self->search), self->browser->search);
}

static void
focus_search(GraftDatasetStep *self)
{
  gtk_widget_grab_focus(self->search);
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
           filled = graft_dataset_store_count(dataset) > 0 || dataset->scanning != NULL ||
                    dataset->needs_listing;

  if (pages->dataset_page != NULL)
    gtk_stack_set_visible_child(
      self->stack, dataset->folder != NULL ? own_page(self, pages->dataset_page) : self->empty);
  else if (edit && (!filled || dataset->reference_folder == NULL))
    gtk_stack_set_visible_child(self->stack, self->pairs);
  else
    gtk_stack_set_visible_child(self->stack, filled ? self->images : self->empty);
  gtk_widget_set_visible(self->references, edit);
  gtk_widget_set_visible(self->empty_concepts, self->view.draft->modality->has_files);
  invite(self, pages);
  if (gtk_widget_get_focus_child(self->trigger) == NULL &&
      g_strcmp0(gtk_editable_get_text(GTK_EDITABLE(self->trigger)),
                trigger != NULL ? trigger : "") != 0)
    gtk_editable_set_text(GTK_EDITABLE(self->trigger), trigger != NULL ? trigger : "");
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
reload(GraftDatasetStep *self)
{
  graft_dataset_store_reload(self->view.draft->dataset);
}

static void
set_up(GraftDatasetStep *self)
{
  GraftDraft *draft = self->view.draft;

  self->browser = graft_on(graft_browser_new(draft), "changed", show_search, self);
  gtk_box_append(GTK_BOX(self->images),
                 graft_view_new("GraftDatasetEditor", self->view.queue, self->browser));
  graft_filter_menu_bind(self->filters, self->browser);
  gtk_widget_set_tooltip_text(self->trigger, _(graft_option_find("trigger", NULL)->help));
  graft_concept_button_bind(self->empty_concepts, draft);
  graft_concept_button_bind(self->pair_concepts, draft);
  graft_concept_button_bind(self->concepts, draft);
}

static void
clear(GraftDatasetStep *self)
{
  g_signal_handlers_disconnect_by_data(self->browser, self);
}

GRAFT_DEFINE_VIEW(GraftDatasetStep, "dataset/step.ui", set_up, refresh, clear)
{
  GRAFT_BIND_CHILDREN(GraftDatasetStep, stack, empty, empty_concepts, pairs, pair_concepts);
  GRAFT_BIND_CHILDREN(GraftDatasetStep, images, references, concepts, trigger, search, filters);
  GRAFT_BIND_CALLBACKS(choose_folder, on_trigger_edited, on_search_edited);
  GRAFT_OWN(GraftDatasetStep, browser, g_object_unref);
  GRAFT_ADD_ACTION("dataset.reload", reload, "F5");
  GRAFT_ADD_ACTION("dataset.search", focus_search, "<Control>f");
}
