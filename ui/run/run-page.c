#include "run/views.h"

#include <math.h>

#define GRAFT_TYPE_RUN_PAGE (graft_run_page_get_type())
G_DECLARE_FINAL_TYPE(GraftRunPage, graft_run_page, GRAFT, RUN_PAGE, AdwBin)

struct _GraftRunPage {
  AdwBin parent;
  GraftQueue *queue;
  GraftRun *run;
  GtkWidget *chart, *others, *views, *result, *title;
};

G_DEFINE_FINAL_TYPE(GraftRunPage, graft_run_page, ADW_TYPE_BIN)

static void
refresh(GraftRunPage *self)
{
  GtkWidget *widget = GTK_WIDGET(self);
  const GraftRun *run = self->run;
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
  graft_run_halt(GRAFT_RUN_PAGE(widget)->run,
                 g_str_equal(action, "run.pause") ? GRAFT_RUN_PAUSED : GRAFT_RUN_STOPPED);
}

static void
resume(GtkWidget *widget, const char *action, GVariant *parameter)
{
  GraftRunPage *self = GRAFT_RUN_PAGE(widget);

  if (self->run->state == GRAFT_RUN_QUEUED)
    graft_queue_release(self->queue);
  else
    graft_queue_resume(self->queue, self->run, 0);
}

static void
command(GtkWidget *widget, const char *action, GVariant *parameter)
{
  gboolean save = g_str_equal(action, "run.save");

  graft_run_command(GRAFT_RUN_PAGE(widget)->run, save ? GRAFT_COMMAND_SAVE : GRAFT_COMMAND_SAMPLE);
  graft_toast(widget, "%s",
              save ? _("Saving after this step") : _("Generating samples after this step"));
}

static void
on_further_confirmed(gpointer owner, GtkWidget *spin)
{
  GraftRunPage *self = owner;

  gtk_spin_button_update(GTK_SPIN_BUTTON(spin));
  graft_queue_resume(self->queue, self->run,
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
                            ceil(GRAFT_RUN_PAGE(widget)->run->options->steps / 2.0));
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

  if (!graft_run_set_prompts(GRAFT_RUN_PAGE(owner)->run, prompts, &error))
    graft_show_error(owner, _("The Prompts Were Not Changed"), error);
}

static void
edit_prompts(GtkWidget *widget, const char *action, GVariant *parameter)
{
  g_autofree char *prompts = g_strjoinv("\n", GRAFT_RUN_PAGE(widget)->run->options->sample_prompts);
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
  graft_show_folder(widget, GRAFT_RUN_PAGE(widget)->run->options->output);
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
                             GRAFT_RUN_PAGE(widget)->run->options->output);
}

static void
on_new_run_confirmed(gpointer owner, GtkWidget *extra)
{
  ask_window(owner, "run.duplicate", NULL);
}

static void
edit_settings(GtkWidget *widget, const char *action, GVariant *parameter)
{
  if (GRAFT_RUN_PAGE(widget)->run->begun)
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
  GListModel *runs = graft_queue_runs(self->queue);

  graft_remove_children(self->others);
  for (guint i = 0; i < g_list_model_get_n_items(runs); i++) {
    g_autoptr(GraftRun) other = g_list_model_get_item(runs, i);
    g_autofree char *name = graft_run_title(other);

    if (other == self->run || !other->begun)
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

static GtkWidget *
new_progress_view(GraftRunPage *self)
{
  self->chart = graft_chart_new(self->run);
  self->others = graft_vbox(0, NULL);

  GtkWidget *scrolled = graft_scrolled(self->others),
            *popover = g_object_new(GTK_TYPE_POPOVER, "child", scrolled, NULL);
  GtkWidget *compare =
    g_object_new(GTK_TYPE_MENU_BUTTON, "name", "compare-runs", "label", _("Compare Runs"),
                 "popover", graft_on(popover, "show", list_other_runs, self), NULL);
  GtkWidget *tools =
    graft_hbox(0,
               graft_hexpanded(graft_hbox(0, graft_button(_("_Sample Now"), "run.sample", "flat"),
                                          graft_button(_("Edit Pro_mpts…"), "run.prompts", "flat"),
                                          graft_button(_("Save _Now"), "run.save", "flat"), NULL)),
               graft_styled(compare, "flat"), NULL);

  g_object_set(scrolled, "propagate-natural-height", TRUE, "max-content-height", 300,
               "width-request", 220, NULL);
  g_object_set(tools, "margin-start", 4, "margin-end", 4, "margin-top", 2, "margin-bottom", 2,
               NULL);

  GtkWidget *images = graft_vbox(0, tools, graft_gallery_new(self->run), NULL);
  gtk_widget_set_size_request(images, -1, 185);
  return g_object_new(GTK_TYPE_PANED, "orientation", GTK_ORIENTATION_VERTICAL, "start-child",
                      self->chart, "end-child", images, "shrink-start-child", FALSE,
                      "shrink-end-child", FALSE, NULL);
}

static GtkWidget *
new_header(GraftRunPage *self, GtkWidget *views)
{
  AdwHeaderBar *header = ADW_HEADER_BAR(adw_header_bar_new());
  GtkWidget *title = graft_line("", "heading");
  GMenu *menu = graft_menu(_("Show _Folder"), "run.folder", _("_Duplicate Settings"),
                           "run.duplicate", _("_Remove From the List"), "run.forget", "",
                           _("_Keyboard Shortcuts"), "win.shortcuts", NULL);

  self->title = title;
  gtk_label_set_max_width_chars(GTK_LABEL(title), 18);
  adw_header_bar_pack_start(header,
                            graft_icon_button("go-home-symbolic", _("Projects"), "win.home"));
  adw_header_bar_pack_start(header, title);
  adw_header_bar_set_title_widget(header,
                                  g_object_new(ADW_TYPE_VIEW_SWITCHER, "stack", views, "policy",
                                               ADW_VIEW_SWITCHER_POLICY_WIDE, NULL));
  adw_header_bar_pack_end(header, graft_menu_button("open-menu-symbolic", _("Menu"), menu));
  return GTK_WIDGET(header);
}

GtkWidget *
graft_run_page_new(GraftQueue *queue, GraftRun *run)
{
  GraftRunPage *self = g_object_new(GRAFT_TYPE_RUN_PAGE, "name", "run", NULL);
  GtkWidget *views = g_object_new(ADW_TYPE_VIEW_STACK, "name", "views", "vexpand", TRUE, NULL);

  self->queue = g_object_ref(queue);
  self->run = g_object_ref(run);
  self->views = views;
  self->result = graft_result_view_new(queue, run);
  adw_view_stack_add_titled_with_icon(ADW_VIEW_STACK(views), new_progress_view(self), "progress",
                                      _("Progress"), "media-playback-start-symbolic");
  adw_view_stack_add_titled_with_icon(
    ADW_VIEW_STACK(views), graft_image_losses_view_new(run), "images",
    run->modality->has_rollouts ? _("Episodes") : _("Images"), "image-x-generic-symbolic");
  adw_view_stack_add_titled_with_icon(ADW_VIEW_STACK(views), self->result, "result", _("Result"),
                                      "starred-symbolic");
  adw_bin_set_child(ADW_BIN(self),
                    graft_vbox(0, new_header(self, views), graft_run_status_new(queue, run),
                               gtk_separator_new(GTK_ORIENTATION_HORIZONTAL), views, NULL));

  graft_add_shortcut(GTK_WIDGET(self), "<Control>p", "run.pause");
  graft_add_shortcut(GTK_WIDGET(self), "<Control>r", "run.resume");
  graft_add_shortcut(GTK_WIDGET(self), "<Control>period", "run.stop");
  graft_add_shortcut(GTK_WIDGET(self), "<Control>s", "run.save");
  graft_add_shortcut(GTK_WIDGET(self), "<Control>d", "run.sample");
  graft_on(self, "map", gtk_widget_grab_focus, self->chart);
  graft_on(run, "changed", refresh, self);
  graft_run_read_history(run);
  refresh(self);
  return GTK_WIDGET(self);
}

static void
graft_run_page_finalize(GObject *object)
{
  g_object_unref(GRAFT_RUN_PAGE(object)->run);
  g_object_unref(GRAFT_RUN_PAGE(object)->queue);
  G_OBJECT_CLASS(graft_run_page_parent_class)->finalize(object);
}

static void
graft_run_page_class_init(GraftRunPageClass *class)
{
  GtkWidgetClass *widget = GTK_WIDGET_CLASS(class);

  G_OBJECT_CLASS(class)->finalize = graft_run_page_finalize;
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

static void
graft_run_page_init(GraftRunPage *self)
{
}
