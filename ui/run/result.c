#include "run/views.h"
#include "runs/run-folder.h"
#include "thumbnail.h"

typedef struct {
  GraftView view;
  GtkWidget *stack, *empty, *content, *list, *comfyui, *sample_panel, *explanation;
  GtkStringList *steps; /* newest first */
  GtkSingleSelection *selection;
  gboolean has_opened; /* on the checkpoint that was starred last, if any */
  gboolean listing;    /* the steps are being replaced */
  int best;            /* the step with the lowest validation loss */
  guint64 shown;       /* tells the data that is shown from any other */
} GraftResultView;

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

  if (step == self->view.run->options->steps && self->view.run->state == GRAFT_RUN_FINISHED)
    return graft_run_lora_path(self->view.run->options);
  if (step == self->view.run->history->best_step &&
      !has_step(self->view.run->history->checkpoints, step))
    return g_build_filename(self->view.run->options->output, GRAFT_RUN_BEST, NULL);
  return step > 0 ? graft_run_checkpoint_path(self->view.run->options, step) : NULL;
}

static void
on_selected(GraftResultView *self)
{
  int step = step_of(gtk_single_selection_get_selected_item(self->selection));

  if (self->listing)
    return;
  gtk_widget_action_set_enabled(GTK_WIDGET(self), "result.export", step > 0);
  gtk_widget_action_set_enabled(GTK_WIDGET(self), "result.comfyui", step > 0);
  if (gtk_widget_get_visible(self->sample_panel))
    graft_sample_panel_set_step(self->sample_panel, step);
}

static void
on_star_clicked(GraftResultView *self, GtkWidget *button)
{
  int step = step_of(gtk_list_item_get_item(g_object_get_data(G_OBJECT(button), "item")));
  g_autoptr(GError) error = NULL;

  if (!graft_run_star_checkpoint(
        self->view.run, step, !graft_stars_have_step(self->view.run->history->stars, step), &error))
    graft_show_error(GTK_WIDGET(self), _("The Star Was Not Saved"), error);
}

static GtkWidget *
star_button_new(GraftResultView *self, GtkListItem *item)
{
  GtkWidget *button =
    g_object_new(GTK_TYPE_BUTTON, "name", "star-checkpoint", "halign", GTK_ALIGN_END, NULL);

  g_object_set_data(G_OBJECT(button), "item", item);
  return graft_on(graft_styled(graft_centred(button), "flat circular"), "clicked", on_star_clicked,
                  self);
}

static void
show_star(GraftResultView *self, GtkWidget *button, int step)
{
  gboolean is_on = graft_stars_have_step(self->view.run->history->stars, step);

  graft_star_button_show(button, is_on,
                         is_on ? _("Unstar the Checkpoint") : _("Star the Checkpoint"));
  gtk_widget_set_visible(button, step > 0);
}

static void
set_up_row(GraftResultView *self, GtkListItem *item)
{
  GtkWidget *text = graft_centred(
    graft_vbox(2, graft_line("", "heading numeric"), graft_label("", "caption numeric"), NULL));
  GtkWidget *row = graft_hbox(12, graft_thumbnail_new(72, FALSE), graft_hexpanded(text),
                              star_button_new(self, item), NULL);

  g_object_set(row, "margin-top", 6, "margin-bottom", 6, NULL);
  gtk_box_insert_child_after(GTK_BOX(text), graft_label("", NULL),
                             gtk_widget_get_first_child(text));
  gtk_list_item_set_child(item, row);
}

static void
bind_row(GraftResultView *self, GtkListItem *item)
{
  GtkWidget *thumbnail = gtk_widget_get_first_child(gtk_list_item_get_child(item)),
            *text = gtk_widget_get_next_sibling(thumbnail);
  GtkWidget *detail = gtk_widget_get_last_child(text);
  int step = step_of(gtk_list_item_get_item(item));
  const GraftSample *sample =
    (step > 0 ? graft_history_sample_near : graft_history_sample_at)(self->view.run->history, step);
  const GraftPoint *measured = validation_at(self->view.run, step);
  g_autofree char *title = graft_step_title(step);
  g_autofree char *other =
    sample != NULL && sample->step != step ? graft_step_title(sample->step) : NULL;

  graft_thumbnail_set_path(graft_named(thumbnail, title), sample != NULL ? sample->path : NULL);
  graft_thumbnail_show_tag(thumbnail, other);
  show_star(self, gtk_widget_get_next_sibling(text), step);
  graft_label_show(gtk_widget_get_first_child(text), title);
  graft_label_show(detail, NULL);
  if (measured != NULL)
    graft_label_printf(detail,
                       step == self->best ? _("Lowest validation loss, %#.3g")
                       : self->view.run->history->trend.no_hold_out
                         ? _("Loss on training images %#.3g")
                         : _("Validation loss %#.3g"),
                       measured->value);
  graft_label_show_likeness(gtk_widget_get_prev_sibling(detail), self->view.run, step);
  gtk_widget_set_css_classes(
    detail,
    (const char *[]){"caption", "numeric", step == self->best ? "success" : "dim-label", NULL});
}

static void
list_steps(GraftResultView *self)
{
  const GraftRun *run = self->view.run;
  g_autoptr(GArray) steps = g_array_copy(run->history->checkpoints);
  g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
  guint position = gtk_single_selection_get_selected(self->selection), count = 0;
  int chosen = position > 0 ? step_of(gtk_single_selection_get_selected_item(self->selection)) : -1;
  const GraftPoint *best = NULL;

  if (!self->has_opened) /* a star comes before it */
    chosen = graft_recommended_step(run);
  if (run->state == GRAFT_RUN_FINISHED && !has_step(steps, run->step))
    g_array_append_vals(steps, &run->step, 1);
  if (run->history->best_step > 0 && !has_step(steps, run->history->best_step))
    g_array_append_vals(steps, &run->history->best_step, 1);
  GRAFT_FOR_ELEMENTS (const int, starred, run->history->stars->steps) {
    g_autofree char *lora = graft_run_find_lora(run->options, *starred);

    if (lora != NULL && !has_step(steps, *starred))
      g_array_append_vals(steps, starred, 1);
    if (lora != NULL && !self->has_opened)
      chosen = *starred;
  }
  self->has_opened = run->history_serial > 0;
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
  if (count == 0 && run->history_serial > 0 && gtk_widget_get_visible(self->sample_panel)) {
    g_strv_builder_add(builder, "0"); /* there is the base model to try meanwhile */
    count++;
  }

  g_auto(GStrv) texts = g_strv_builder_end(builder);
  self->best = best != NULL && count > 1 && graft_trend_knows_best(&run->history->trend) &&
                   best->step == run->history->trend.best_step
                 ? best->step
                 : -1;
  self->listing = TRUE;
  gtk_string_list_splice(self->steps, 0, g_list_model_get_n_items(G_LIST_MODEL(self->steps)),
                         (const char *const *) texts);
  gtk_single_selection_set_selected(self->selection, position);
  self->listing = FALSE;
  gtk_stack_set_visible_child(GTK_STACK(self->stack), count > 0 ? self->content : self->empty);
  on_selected(self);
}

static void
refresh(GraftResultView *self)
{
  const GraftRun *run = self->view.run;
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
  GraftResultView *self = GRAFT_CAST(GraftResultView, view);
  int recommended = graft_recommended_step(self->view.run);

  list_steps(self);
  for (guint i = 0; i < g_list_model_get_n_items(G_LIST_MODEL(self->steps)); i++) {
    g_autoptr(GObject) item = g_list_model_get_item(G_LIST_MODEL(self->steps), i);

    if (step_of(item) == (recommended > 0 ? recommended : self->best)) {
      gtk_single_selection_set_selected(self->selection, i);
      gtk_widget_activate_action(self->list, "list.scroll-to-item", "u", i);
    }
  }
}

static void
export_lora(GraftResultView *self, const char *action)
{
  GtkWidget *lasting =
    gtk_widget_get_ancestor(GTK_WIDGET(self), ADW_TYPE_TOAST_OVERLAY); /* outlives the page */
  int step = step_of(gtk_single_selection_get_selected_item(self->selection));
  g_autofree char *lora = selected_lora(self);

  if (lora == NULL)
    return;
  if (g_str_equal(action, "result.export"))
    graft_export(lasting, self->view.run, step, lora);
  else
    graft_export_to_comfyui(lasting, self->view.run, step, lora);
}

static void
set_up(GraftResultView *self)
{
  const GraftModalityPages *pages = graft_modality_pages(self->view.run->modality);
  gboolean takes_prompts = pages->result_title == NULL;

  gtk_widget_set_visible(self->sample_panel, takes_prompts);
  gtk_widget_set_visible(self->comfyui, takes_prompts);
  gtk_widget_set_visible(self->explanation, !takes_prompts);
  if (!takes_prompts)
    g_object_set(self->explanation, "icon-name", pages->result_icon, "title",
                 _(pages->result_title), "description", _(pages->result_text), NULL);
}

GRAFT_DEFINE_VIEW(GraftResultView, "run/result.ui", set_up, refresh, NULL)
{
  GRAFT_BIND_CHILDREN(GraftResultView, stack, empty, content, list, comfyui, sample_panel);
  GRAFT_BIND_CHILDREN(GraftResultView, explanation, selection, steps);
  GRAFT_BIND_CALLBACKS(refresh, set_up_row, bind_row, on_selected);
  GRAFT_ADD_ACTION("result.export", export_lora, "<Control>e");
  GRAFT_ADD_ACTION("result.comfyui", export_lora, NULL);
}
