#include "run/views.h"
#include "runs/run-folder.h"
#include "thumbnail.h"

#define GRAFT_TYPE_RESULT_VIEW (graft_result_view_get_type())
G_DECLARE_FINAL_TYPE(GraftResultView, graft_result_view, GRAFT, RESULT_VIEW, AdwBin)

struct _GraftResultView {
  AdwBin parent;
  GraftRun *run; /* the page keeps it alive */
  GtkWidget *stack, *list;
  GtkWidget *sample_panel; /* NULL for a robot, which takes more than a prompt */
  GtkStringList *steps;    /* newest first */
  GtkSingleSelection *selection;
  int best;      /* the step with the lowest validation loss */
  guint64 shown; /* tells the data that is shown from any other */
};

G_DEFINE_FINAL_TYPE(GraftResultView, graft_result_view, ADW_TYPE_BIN)

static int
step_of(gpointer item)
{
  return item != NULL ? (int) g_ascii_strtoll(gtk_string_object_get_string(item), NULL, 10) : -1;
}

static const GraftPoint *
validation_at(const GraftRun *run, int step)
{
  const GraftPoint *point = graft_series_nearest(&run->history->validation, step);
  return point != NULL && point->step == step ? point : NULL;
}

static gboolean
has_step(const GArray *steps, int step)
{
  for (guint i = 0; i < steps->len; i++)
    if (g_array_index(steps, int, i) == step)
      return TRUE;
  return FALSE;
}

static int
compare_steps(const void *a, const void *b)
{
  return *(const int *) a - *(const int *) b;
}

static char *
selected_lora(GraftResultView *self)
{
  int step = step_of(gtk_single_selection_get_selected_item(self->selection));

  if (step == self->run->options->steps && self->run->state == GRAFT_RUN_FINISHED)
    return graft_run_lora_path(self->run->options);
  if (step == self->run->history->best_step && !has_step(self->run->history->checkpoints, step))
    return graft_run_best_path(self->run->options);
  return step >= 0 ? graft_run_checkpoint_path(self->run->options, step) : NULL;
}

static void
on_selected(GraftResultView *self)
{
  g_autofree char *lora = selected_lora(self);
  int step = step_of(gtk_single_selection_get_selected_item(self->selection));

  if (self->sample_panel != NULL)
    graft_sample_panel_set_lora(self->sample_panel, lora, step);
}

static void
set_up_row(GraftResultView *self, GtkListItem *item)
{
  GtkWidget *text = graft_centred(
    graft_vbox(2, graft_line("", "heading numeric"), graft_line("", "caption numeric"), NULL));
  GtkWidget *row = graft_hbox(12, graft_thumbnail_new(72, FALSE), text, NULL);

  g_object_set(row, "margin-top", 6, "margin-bottom", 6, NULL);
  gtk_list_item_set_child(item, row);
}

static void
bind_row(GraftResultView *self, GtkListItem *item)
{
  GtkWidget *thumbnail = gtk_widget_get_first_child(gtk_list_item_get_child(item)),
            *text = gtk_widget_get_next_sibling(thumbnail);
  GtkWidget *detail = gtk_widget_get_last_child(text);
  int step = step_of(gtk_list_item_get_item(item));
  const GraftSample *sample = graft_history_sample_near(self->run->history, step);
  const GraftPoint *measured = validation_at(self->run, step);
  g_autofree char *title = graft_step_title(step);
  g_autofree char *other =
    sample != NULL && sample->step != step ? graft_step_title(sample->step) : NULL;

  graft_thumbnail_set_path(graft_named(thumbnail, title), sample != NULL ? sample->path : NULL);
  graft_thumbnail_show_tag(thumbnail, other);
  graft_label_show(gtk_widget_get_first_child(text), title);
  graft_label_show(detail, NULL);
  if (measured != NULL)
    graft_label_printf(detail,
                       step == self->best ? _("Lowest validation loss, %#.3g")
                       : self->run->history->trend.is_of_trained
                         ? _("Loss on training images %#.3g")
                         : _("Validation loss %#.3g"),
                       measured->value);
  gtk_widget_set_css_classes(
    detail,
    (const char *[]){"caption", "numeric", step == self->best ? "success" : "dim-label", NULL});
}

static void
list_steps(GraftResultView *self)
{
  const GraftRun *run = self->run;
  g_autoptr(GArray) steps = g_array_copy(run->history->checkpoints);
  g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
  guint position = gtk_single_selection_get_selected(self->selection), count = 0;
  int chosen = position > 0 ? step_of(gtk_single_selection_get_selected_item(self->selection)) : -1;
  const GraftPoint *best = NULL;

  if (run->state == GRAFT_RUN_FINISHED && !has_step(steps, run->step))
    g_array_append_vals(steps, &run->step, 1);
  if (run->history->best_step > 0 && !has_step(steps, run->history->best_step))
    g_array_append_vals(steps, &run->history->best_step, 1);
  g_array_sort(steps, compare_steps);
  position = 0;
  for (guint i = steps->len; i-- > 0 && g_array_index(steps, int, i) > 0; count++) {
    int step = g_array_index(steps, int, i);
    const GraftPoint *measured = validation_at(run, step);
    g_autofree char *text = g_strdup_printf("%d", step);

    g_strv_builder_add(builder, text);
    position = step == chosen ? count : position;
    best = measured != NULL && (best == NULL || measured->value < best->value) ? measured : best;
  }

  g_auto(GStrv) texts = g_strv_builder_end(builder);
  self->best = best != NULL && count > 1 && graft_trend_knows_best(&run->history->trend) &&
                   best->step == run->history->trend.best_step
                 ? best->step
                 : -1;
  g_signal_handlers_block_by_func(self->selection, on_selected, self);
  gtk_string_list_splice(self->steps, 0, g_list_model_get_n_items(G_LIST_MODEL(self->steps)),
                         (const char *const *) texts);
  gtk_single_selection_set_selected(self->selection, position);
  g_signal_handlers_unblock_by_func(self->selection, on_selected, self);
  gtk_stack_set_visible_child_name(GTK_STACK(self->stack), count > 0 ? "result" : "empty");
  on_selected(self);
}

static void
refresh(GraftResultView *self)
{
  const GraftRun *run = self->run;
  const GraftSample *newest = graft_history_sample_at(run->history, G_MAXINT);
  guint64 data = ((guint64) run->history_serial << 40) + ((guint64) run->state << 36) +
                 run->history->saves + (newest != NULL ? newest->step : 0) + 1;

  if (data != self->shown && gtk_widget_get_mapped(GTK_WIDGET(self))) {
    self->shown = data;
    list_steps(self);
  }
}

void
graft_result_view_select_best(GtkWidget *view)
{
  GraftResultView *self = GRAFT_RESULT_VIEW(view);

  list_steps(self);
  for (guint i = 0; i < g_list_model_get_n_items(G_LIST_MODEL(self->steps)); i++) {
    g_autoptr(GObject) item = g_list_model_get_item(G_LIST_MODEL(self->steps), i);

    if (step_of(item) == self->best) {
      gtk_single_selection_set_selected(self->selection, i);
      gtk_widget_activate_action(self->list, "list.scroll-to-item", "u", i);
    }
  }
}

static void export(GtkWidget *widget, const char *action, GVariant *parameter)
{
  GraftResultView *self = GRAFT_RESULT_VIEW(widget);
  const GraftOptions *options = self->run->options;
  GtkWidget *lasting =
    gtk_widget_get_ancestor(widget, ADW_TYPE_TOAST_OVERLAY); /* outlives the page */
  int step = step_of(gtk_single_selection_get_selected_item(self->selection));
  g_autofree char *lora = selected_lora(self);
  const char *ending = self->run->modality->has_rollouts ? "-policy" : ".safetensors";
  g_autofree char *name = step == options->steps
                            ? g_strconcat(options->name, ending, NULL)
                            : g_strdup_printf("%s-%d%s", options->name, step, ending);

  if (lora == NULL)
    return;
  if (self->run->modality->has_rollouts)
    graft_export_policy(lasting, lora, name);
  else if (g_str_equal(action, "result.export"))
    graft_export(lasting, lora, name);
  else
    graft_export_to_comfyui(lasting, lora, name);
}

static GtkWidget *
new_policy_page(void)
{
  return graft_status_page(
    "applications-engineering-symbolic", _("A Robot’s Policy"),
    _("Export makes a folder of the selected checkpoint, with the statistics and settings that the "
      "robot’s server needs. Its rollouts are under Progress."),
    NULL);
}

GtkWidget *
graft_result_view_new(GraftQueue *queue, GraftRun *run)
{
  GraftResultView *self = g_object_new(GRAFT_TYPE_RESULT_VIEW, "name", "result", NULL);
  GtkListItemFactory *factory =
    graft_on(graft_on(gtk_signal_list_item_factory_new(), "setup", set_up_row, self), "bind",
             bind_row, self);

  self->run = run;
  self->sample_panel = run->modality->has_rollouts ? NULL : graft_sample_panel_new(queue, run);
  self->steps = gtk_string_list_new(NULL);
  self->selection = graft_on(gtk_single_selection_new(G_LIST_MODEL(self->steps)),
                             "notify::selected-item", on_selected, self);

  GtkWidget *list =
    graft_named(graft_styled(gtk_list_view_new(GTK_SELECTION_MODEL(self->selection), factory),
                             "navigation-sidebar"),
                _("Checkpoints"));
  GtkWidget *buttons =
    graft_hbox(6, graft_hexpanded(graft_button(_("_Export…"), "result.export", "suggested-action")),
               run->modality->has_rollouts
                 ? NULL
                 : graft_hexpanded(graft_button(_("Copy to Comfy_UI"), "result.comfyui", NULL)),
               NULL);
  GtkWidget *sidebar = graft_vbox(0, graft_scrolled(list), graft_styled(buttons, "padded"), NULL);

  self->list = list;
  gtk_widget_set_name(list, "checkpoints");
  g_object_set(sidebar, "width-request", 310, "hexpand", FALSE, NULL);
  self->stack = gtk_stack_new();
  gtk_stack_add_named(
    GTK_STACK(self->stack),
    graft_status_page("document-save-symbolic", _("No Checkpoint Yet"),
                      _("Checkpoints appear here as they are saved, to try and to export."), NULL),
    "empty");
  gtk_stack_add_named(GTK_STACK(self->stack),
                      graft_hbox(0, sidebar, gtk_separator_new(GTK_ORIENTATION_VERTICAL),
                                 graft_hexpanded(run->modality->has_rollouts ? new_policy_page()
                                                                             : self->sample_panel),
                                 NULL),
                      "result");
  adw_bin_set_child(ADW_BIN(self), self->stack);
  graft_add_shortcut(GTK_WIDGET(self), "<Control>e", "result.export");
  graft_on(run, "changed", refresh, self);
  graft_on(self, "map", refresh, self);
  return GTK_WIDGET(self);
}

static void
graft_result_view_class_init(GraftResultViewClass *class)
{
  gtk_widget_class_install_action(GTK_WIDGET_CLASS(class), "result.export", NULL, export);
  gtk_widget_class_install_action(GTK_WIDGET_CLASS(class), "result.comfyui", NULL, export);
}

static void
graft_result_view_init(GraftResultView *self)
{
}
