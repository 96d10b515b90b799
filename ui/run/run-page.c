#include "run/views.h"

#include <math.h>

typedef struct {
  GraftView view;
  GtkWidget *title, *views, *progress, *chart, *compare, *others, *result;
  AdwViewStackPage *losses;
} GraftRunPage;

static void
refresh(GraftRunPage *self)
{
  GtkWidget *widget = GTK_WIDGET(self);
  const GraftRun *run = self->view.run;
  gboolean running = run->state == GRAFT_RUN_RUNNING && run->ending == GRAFT_RUN_RUNNING;
  g_autofree char *title = graft_run_title(run); /* its folder may be renamed */

  graft_label_show(self->title, title);
  gtk_widget_action_set_enabled(widget, "run.pause", running);
  gtk_widget_action_set_enabled(widget, "run.stop", running || run->state == GRAFT_RUN_QUEUED);
  gtk_widget_action_set_enabled(
    widget, "run.resume", run->state != GRAFT_RUN_RUNNING && run->state != GRAFT_RUN_FINISHED);
  gtk_widget_action_set_enabled(widget, "run.save", running);
  gtk_widget_action_set_enabled(widget, "run.sample", running && graft_run_can_sample(run));
  gtk_widget_action_set_enabled(widget, "run.prompts",
                                run->state != GRAFT_RUN_FINISHED && !run->modality->has_rollouts);
  gtk_widget_action_set_enabled(
    widget, "run.further",
    run->state == GRAFT_RUN_FINISHED ||
      (run->state == GRAFT_RUN_FAILED && run->step > 0 && run->options->epochs > 0));
  gtk_widget_action_set_enabled(widget, "run.edit", graft_run_can_edit(run));
  gtk_widget_action_set_enabled(widget, "run.folder", run->begun);
  gtk_widget_action_set_enabled(widget, "run.forget", run->state != GRAFT_RUN_RUNNING);
}

static void
halt(GraftRunPage *self, const char *action)
{
  graft_run_halt(self->view.run,
                 g_str_equal(action, "run.pause") ? GRAFT_RUN_PAUSED : GRAFT_RUN_STOPPED);
}

static void
resume(GraftRunPage *self)
{
  if (self->view.run->state == GRAFT_RUN_QUEUED)
    graft_queue_release(self->view.queue);
  else
    graft_queue_resume(self->view.queue, self->view.run, 0);
}

static void
command(GraftRunPage *self, const char *action)
{
  gboolean save = g_str_equal(action, "run.save");

  graft_run_command(self->view.run, save ? GRAFT_COMMAND_SAVE : GRAFT_COMMAND_SAMPLE);
  graft_toast(GTK_WIDGET(self), "%s",
              save ? _("Saving after this step") : _("Generating samples after this step"));
}

static void
on_further_confirmed(gpointer owner, GtkWidget *spin)
{
  GraftRunPage *self = owner;

  gtk_spin_button_update(GTK_SPIN_BUTTON(spin));
  graft_queue_resume(self->view.queue, self->view.run,
                     gtk_spin_button_get_value_as_int(GTK_SPIN_BUTTON(spin)));
}

static void
ask_how_much_further(GraftRunPage *self)
{
  GtkWidget *spin = gtk_spin_button_new_with_range(1, 1e7, 1);

  gtk_widget_set_name(spin, "more-steps");
  g_object_set(gtk_editable_get_delegate(GTK_EDITABLE(spin)), "activates-default", TRUE, NULL);
  gtk_spin_button_set_increments(GTK_SPIN_BUTTON(spin), 100, 1000);
  gtk_spin_button_set_value(GTK_SPIN_BUTTON(spin), ceil(self->view.run->options->steps / 2.0));
  graft_ask(self, _("Train Further"),
            _("How many more steps? The LoRA as it is now stays among the checkpoints."),
            graft_named(spin, _("Steps")), _("_Train"), on_further_confirmed);
}

static void
on_prompts_confirmed(gpointer owner, GtkWidget *field)
{
  GtkTextView *view = GTK_TEXT_VIEW(gtk_scrolled_window_get_child(GTK_SCROLLED_WINDOW(field)));
  g_autofree char *prompts = graft_buffer_text(gtk_text_view_get_buffer(view));
  g_autoptr(GError) error = NULL;

  if (!graft_run_set_prompts(GRAFT_CAST(GraftRunPage, owner)->view.run, prompts, &error))
    graft_show_error(owner, _("The Prompts Were Not Changed"), error);
}

static void
edit_prompts(GraftRunPage *self)
{
  g_autofree char *prompts = g_strjoinv("\n", self->view.run->options->sample_prompts);
  g_autoptr(GtkTextBuffer) buffer = g_object_new(GTK_TYPE_TEXT_BUFFER, "text", prompts, NULL);
  GtkWidget *field = graft_text_field(buffer, _("Prompts"), 140);

  gtk_widget_set_name(field, "prompts");
  gtk_widget_set_size_request(field, 380, 140);
  graft_ask(self, _("Prompts"),
            _("One on each line. Changing them does not change what is learned. Each may end in a "
              "seed, steps, a CFG scale and a negative prompt of its own: “--d”, “--s”, “--l” and "
              "“--n”, each before its value."),
            field, _("_Apply"), on_prompts_confirmed);
}

static void
dismiss(GraftRunPage *self, const char *action)
{
  if (g_str_equal(action, "run.dismiss-notices"))
    graft_run_dismiss_notices(self->view.run);
  else
    graft_run_dismiss_overtraining(self->view.run);
}

static void
show_folder(GraftRunPage *self)
{
  graft_show_folder(GTK_WIDGET(self), self->view.run->options->output);
}

static void
show_best(GraftRunPage *self)
{
  adw_view_stack_set_visible_child(ADW_VIEW_STACK(self->views), self->result);
  graft_result_view_select_best(self->result);
}

static void
ask_window(GraftRunPage *self, const char *action)
{
  g_autofree char *window_action = g_strconcat("win", strchr(action, '.'), NULL);
  gtk_widget_activate_action(GTK_WIDGET(self), window_action, "^ay",
                             self->view.run->options->output);
}

/* This run and those that its chart overlays, oldest first. */
static GPtrArray *
list_compared(GraftRunPage *self)
{
  GListModel *runs = graft_queue_runs(self->view.queue);
  GPtrArray *compared = g_ptr_array_new_with_free_func(g_object_unref);

  for (guint i = g_list_model_get_n_items(runs); i-- > 0;) {
    g_autoptr(GraftRun) run = g_list_model_get_item(runs, i);

    if (run == self->view.run || graft_chart_overlays(self->chart, run))
      g_ptr_array_add(compared, g_steal_pointer(&run));
  }
  return compared;
}

static void
compare(GraftRunPage *self)
{
  g_autoptr(GPtrArray) runs = list_compared(self);

  gtk_menu_button_popdown(GTK_MENU_BUTTON(self->compare));
  graft_comparison_show(GTK_WIDGET(self), self->view.queue, runs);
}

static void
refresh_compare(GraftRunPage *self)
{
  g_autoptr(GPtrArray) runs = list_compared(self);
  gtk_widget_action_set_enabled(GTK_WIDGET(self), "run.compare", runs->len > 1);
}

static void
on_other_toggled(GraftRunPage *self, GtkCheckButton *check)
{
  graft_chart_overlay(self->chart, g_object_get_data(G_OBJECT(check), "run"),
                      gtk_check_button_get_active(check));
  refresh_compare(self);
}

static void
list_other_runs(GraftRunPage *self)
{
  GListModel *runs = graft_queue_runs(self->view.queue);

  graft_remove_children(self->others);
  for (guint i = 0; i < g_list_model_get_n_items(runs); i++) {
    g_autoptr(GraftRun) other = g_list_model_get_item(runs, i);
    g_autofree char *name = graft_run_title(other);

    if (other == self->view.run || !other->begun)
      continue;

    GtkWidget *check = g_object_new(GTK_TYPE_CHECK_BUTTON, "name", "other-run", "label", name,
                                    "active", graft_chart_overlays(self->chart, other), NULL);
    g_object_set_data_full(G_OBJECT(check), "run", g_steal_pointer(&other), g_object_unref);
    gtk_box_append(GTK_BOX(self->others), graft_on(check, "toggled", on_other_toggled, self));
  }
  if (gtk_widget_get_first_child(self->others) == NULL)
    gtk_box_append(GTK_BOX(self->others),
                   graft_label(_("There is no other run yet."), "dim-label padded"));
  else
    gtk_box_prepend(GTK_BOX(self->others),
                    g_object_new(GTK_TYPE_BUTTON, "label", _("Show Side by Side"), "action-name",
                                 "run.compare", "margin-bottom", 6, NULL));
  refresh_compare(self);
}

static void
set_up(GraftRunPage *self)
{
  GraftRun *run = self->view.run;

  self->chart = graft_chart_new(run);
  self->others = graft_vbox(0, NULL);
  gtk_paned_set_start_child(GTK_PANED(self->progress), self->chart);
  graft_menu_button_set_list(self->compare, self->others, G_CALLBACK(list_other_runs), self);
  adw_view_stack_page_set_title(self->losses, _(graft_modality_pages(run->modality)->losses_title));
  graft_on(self, "map", gtk_widget_grab_focus, self->chart);
  graft_run_read_history(run);
}

GRAFT_DEFINE_VIEW(GraftRunPage, "run/run-page.ui", set_up, refresh, NULL)
{
  GRAFT_BIND_CHILDREN(GraftRunPage, title, views, progress, compare, losses, result);
  GRAFT_ADD_ACTION("run.pause", halt, "<Control>p");
  GRAFT_ADD_ACTION("run.stop", halt, "<Control>period");
  GRAFT_ADD_ACTION("run.resume", resume, "<Control>r");
  GRAFT_ADD_ACTION("run.save", command, "<Control>s");
  GRAFT_ADD_ACTION("run.sample", command, "<Control>d");
  GRAFT_ADD_ACTION("run.further", ask_how_much_further, NULL);
  GRAFT_ADD_ACTION("run.prompts", edit_prompts, NULL);
  GRAFT_ADD_ACTION("run.best", show_best, NULL);
  GRAFT_ADD_ACTION("run.folder", show_folder, NULL);
  GRAFT_ADD_ACTION("run.compare", compare, NULL);
  GRAFT_ADD_ACTION("run.settings", ask_window, "<Control>i");
  GRAFT_ADD_ACTION("run.rename", ask_window, "F2");
  GRAFT_ADD_ACTION("run.edit", ask_window, NULL);
  GRAFT_ADD_ACTION("run.dismiss-notices", dismiss, NULL);
  GRAFT_ADD_ACTION("run.dismiss-overtraining", dismiss, NULL);
  GRAFT_ADD_ACTION("run.duplicate", ask_window, NULL);
  GRAFT_ADD_ACTION("run.forget", ask_window, NULL);
}
