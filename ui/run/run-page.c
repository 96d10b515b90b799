#include "run/views.h"

#include <math.h>

struct _GraftRunPage {
  GraftView view;
  GtkWidget *title, *views, *progress, *chart, *compare, *others, *result;
  AdwViewStackPage *losses;
};

GRAFT_DEFINE_VIEW(GraftRunPage, graft_run_page, RUN_PAGE)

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
  gtk_widget_action_set_enabled(widget, "run.further", run->state == GRAFT_RUN_FINISHED);
  gtk_widget_action_set_enabled(widget, "run.folder", run->begun);
  gtk_widget_action_set_enabled(widget, "run.forget", run->state != GRAFT_RUN_RUNNING);
}

static void
halt(GtkWidget *widget, const char *action, GVariant *parameter)
{
  graft_run_halt(GRAFT_RUN_PAGE(widget)->view.run,
                 g_str_equal(action, "run.pause") ? GRAFT_RUN_PAUSED : GRAFT_RUN_STOPPED);
}

static void
resume(GtkWidget *widget, const char *action, GVariant *parameter)
{
  GraftRunPage *self = GRAFT_RUN_PAGE(widget);

  if (self->view.run->state == GRAFT_RUN_QUEUED)
    graft_queue_release(self->view.queue);
  else
    graft_queue_resume(self->view.queue, self->view.run, 0);
}

static void
command(GtkWidget *widget, const char *action, GVariant *parameter)
{
  gboolean save = g_str_equal(action, "run.save");

  graft_run_command(GRAFT_RUN_PAGE(widget)->view.run,
                    save ? GRAFT_COMMAND_SAVE : GRAFT_COMMAND_SAMPLE);
  graft_toast(widget, "%s",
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
ask_how_much_further(GtkWidget *widget, const char *action, GVariant *parameter)
{
  GtkWidget *spin = gtk_spin_button_new_with_range(1, 1e7, 1);

  gtk_widget_set_name(spin, "more-steps");
  g_object_set(gtk_editable_get_delegate(GTK_EDITABLE(spin)), "activates-default", TRUE, NULL);
  gtk_spin_button_set_increments(GTK_SPIN_BUTTON(spin), 100, 1000);
  gtk_spin_button_set_value(GTK_SPIN_BUTTON(spin),
                            ceil(GRAFT_RUN_PAGE(widget)->view.run->options->steps / 2.0));
  graft_ask(widget, _("Train Further"),
            _("How many more steps? The LoRA as it is now stays among the checkpoints."),
            graft_named(spin, _("Steps")), _("_Train"), on_further_confirmed);
}

static void
on_prompts_confirmed(gpointer owner, GtkWidget *field)
{
  GtkTextView *view = GTK_TEXT_VIEW(gtk_scrolled_window_get_child(GTK_SCROLLED_WINDOW(field)));
  g_autofree char *prompts = graft_buffer_text(gtk_text_view_get_buffer(view));
  g_autoptr(GError) error = NULL;

  if (!graft_run_set_prompts(GRAFT_RUN_PAGE(owner)->view.run, prompts, &error))
    graft_show_error(owner, _("The Prompts Were Not Changed"), error);
}

static void
edit_prompts(GtkWidget *widget, const char *action, GVariant *parameter)
{
  g_autofree char *prompts =
    g_strjoinv("\n", GRAFT_RUN_PAGE(widget)->view.run->options->sample_prompts);
  g_autoptr(GtkTextBuffer) buffer = g_object_new(GTK_TYPE_TEXT_BUFFER, "text", prompts, NULL);
  GtkWidget *field = graft_text_field(buffer, _("Prompts"), 140);

  gtk_widget_set_name(field, "prompts");
  gtk_widget_set_size_request(field, 380, 140);
  graft_ask(widget, _("Prompts"),
            _("One on each line. Changing them does not change what is learned."), field,
            _("_Apply"), on_prompts_confirmed);
}

static void
show_folder(GtkWidget *widget, const char *action, GVariant *parameter)
{
  graft_show_folder(widget, GRAFT_RUN_PAGE(widget)->view.run->options->output);
}

static void
show_best(GtkWidget *widget, const char *action, GVariant *parameter)
{
  GraftRunPage *self = GRAFT_RUN_PAGE(widget);

  adw_view_stack_set_visible_child(ADW_VIEW_STACK(self->views), self->result);
  graft_result_view_select_best(self->result);
}

static void
ask_window(GtkWidget *widget, const char *action, GVariant *parameter)
{
  g_autofree char *window_action = g_strconcat("win", strchr(action, '.'), NULL);
  gtk_widget_activate_action(widget, window_action, "^ay",
                             GRAFT_RUN_PAGE(widget)->view.run->options->output);
}

static void
on_new_run_confirmed(gpointer owner, GtkWidget *extra)
{
  ask_window(owner, "run.duplicate", NULL);
}

static void
edit_settings(GtkWidget *widget, const char *action, GVariant *parameter)
{
  if (GRAFT_RUN_PAGE(widget)->view.run->begun)
    graft_ask(widget, _("Start a New Run?"),
              _("Other settings make a new run, which starts from the first step in a folder of "
                "its own. This run keeps its checkpoints, and can still be resumed."),
              NULL, _("_New Run"), on_new_run_confirmed);
  else
    ask_window(widget, action, NULL);
}

static void
on_other_toggled(GraftRunPage *self, GtkCheckButton *check)
{
  graft_chart_overlay(self->chart, g_object_get_data(G_OBJECT(check), "run"),
                      gtk_check_button_get_active(check));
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
  graft_add_shortcut(GTK_WIDGET(self), "<Control>p", "run.pause");
  graft_add_shortcut(GTK_WIDGET(self), "<Control>r", "run.resume");
  graft_add_shortcut(GTK_WIDGET(self), "<Control>period", "run.stop");
  graft_add_shortcut(GTK_WIDGET(self), "<Control>s", "run.save");
  graft_add_shortcut(GTK_WIDGET(self), "<Control>d", "run.sample");
  graft_on(self, "map", gtk_widget_grab_focus, self->chart);
  graft_run_read_history(run);
}

static void
graft_run_page_class_init(GraftRunPageClass *class)
{
  GtkWidgetClass *widget = GTK_WIDGET_CLASS(class);

  GRAFT_SET_TEMPLATE("run/run-page.ui", set_up, refresh, NULL);
  GRAFT_BIND_CHILDREN(GraftRunPage, title, views, progress, compare, losses, result);
  gtk_widget_class_install_action(widget, "run.pause", NULL, halt);
  gtk_widget_class_install_action(widget, "run.stop", NULL, halt);
  gtk_widget_class_install_action(widget, "run.resume", NULL, resume);
  gtk_widget_class_install_action(widget, "run.save", NULL, command);
  gtk_widget_class_install_action(widget, "run.sample", NULL, command);
  gtk_widget_class_install_action(widget, "run.further", NULL, ask_how_much_further);
  gtk_widget_class_install_action(widget, "run.prompts", NULL, edit_prompts);
  gtk_widget_class_install_action(widget, "run.best", NULL, show_best);
  gtk_widget_class_install_action(widget, "run.folder", NULL, show_folder);
  gtk_widget_class_install_action(widget, "run.edit", NULL, edit_settings);
  gtk_widget_class_install_action(widget, "run.duplicate", NULL, ask_window);
  gtk_widget_class_install_action(widget, "run.forget", NULL, ask_window);
}
