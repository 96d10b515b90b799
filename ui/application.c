#include "application.h"

#include "build-config.h"
#include "help.h"
#include "lora/parts.h"
#include "preferences.h"
#include "window.h"

#include <glib-unix.h>
#include <stdio.h>

struct _GraftApplication {
  AdwApplication parent;
  GraftQueue *queue;
  guint inhibitor;
  guint signals[3];
  gboolean leaving; /* once the run has saved itself */
};

G_DEFINE_FINAL_TYPE(GraftApplication, graft_application, ADW_TYPE_APPLICATION)

GraftQueue *
graft_application_queue(GraftApplication *application)
{
  return application->queue;
}

static gboolean
save_window_state(GtkWindow *window)
{
  int width = 0, height = 0;

  gtk_window_get_default_size(window, &width, &height);
  g_settings_set(graft_settings(), "window-size", "(ii)", width, height);
  g_settings_set_boolean(graft_settings(), "window-maximized", gtk_window_is_maximized(window));
  return GDK_EVENT_PROPAGATE;
}

static GtkWindow *
open_window(GraftApplication *self)
{
  GtkWindow *window = GTK_WINDOW(graft_window_new(GTK_APPLICATION(self), self->queue));
  int width = 0, height = 0;

  g_settings_get(graft_settings(), "window-size", "(ii)", &width, &height);
  gtk_window_set_default_size(window, width, height);
  if (g_settings_get_boolean(graft_settings(), "window-maximized"))
    gtk_window_maximize(window);
  return graft_on(window, "close-request", save_window_state, window);
}

static GraftWindow *
present_window(GraftApplication *self)
{
  GtkWindow *window = gtk_application_get_active_window(GTK_APPLICATION(self));

  if (window == NULL)
    window = open_window(self);
  gtk_window_present(window);
  return GRAFT_WINDOW(window);
}

static void
on_queue_changed(GraftApplication *self)
{
  GtkApplication *application = GTK_APPLICATION(self);
  gboolean training = graft_queue_running(self->queue) != NULL;

  if (training && self->inhibitor == 0) {
    self->inhibitor = gtk_application_inhibit(
      application, gtk_application_get_active_window(application),
      GTK_APPLICATION_INHIBIT_SUSPEND | GTK_APPLICATION_INHIBIT_LOGOUT, _("Training a LoRA"));
  } else if (!training && self->inhibitor != 0) {
    gtk_application_uninhibit(application, self->inhibitor);
    self->inhibitor = 0;
  }
  if (!training && self->leaving)
    g_application_quit(G_APPLICATION(self));
}

static void
on_run_ended(GraftApplication *self, GraftRun *run)
{
  g_autofree char *title = g_strdup_printf(
    run->state == GRAFT_RUN_FINISHED ? _("“%s” is ready") : _("“%s” failed"), run->options->name);
  g_autofree char *folder = graft_short_path(run->options->output);
  g_autoptr(GNotification) notification = g_notification_new(title);

  g_autofree char *reason = graft_name_fields(run->error);

  g_notification_set_body(notification, reason != NULL ? reason : folder);
  g_notification_set_default_action_and_target(notification, "app.show", "^ay",
                                               run->options->output);
  g_application_send_notification(G_APPLICATION(self), NULL, notification);
}

/* Logging out, or Ctrl+C where it was started, pauses the run rather than cutting it off. */
static gboolean
on_signal(gpointer data)
{
  GraftApplication *self = data;

  self->leaving = TRUE;
  if (graft_queue_running(self->queue) != NULL)
    graft_run_halt(graft_queue_running(self->queue), GRAFT_RUN_PAUSED);
  on_queue_changed(self);
  return G_SOURCE_CONTINUE;
}

static void
show_run(GSimpleAction *action, GVariant *folder, gpointer data)
{
  g_action_group_activate_action(G_ACTION_GROUP(present_window(data)), "show", folder);
}

static void
show_sheet(GSimpleAction *action, GVariant *parameter, gpointer data)
{
  GtkWidget *window = GTK_WIDGET(present_window(data));
  const char *name = g_action_get_name(G_ACTION(action));

  if (g_str_equal(name, "lora-tools"))
    graft_show_lora_tools(window);
  else if (g_str_equal(name, "preferences"))
    graft_show_preferences(window);
  else
    graft_show_help(window);
}

static void
quit(GSimpleAction *action, GVariant *parameter, gpointer data)
{
  gtk_window_close(GTK_WINDOW(present_window(data)));
}

static void
graft_application_startup(GApplication *application)
{
  static const GActionEntry actions[] = {{"quit", .activate = quit},
                                         {"lora-tools", .activate = show_sheet},
                                         {"preferences", .activate = show_sheet},
                                         {"help", .activate = show_sheet},
                                         {"show", show_run, .parameter_type = "ay"}};
  static const char *const accelerators[][3] = {
    {"app.quit", "<Control>q"}, {"window.close", "<Control>w"},
    {"win.new", "<Control>n"},  {"win.open", "<Control>o"},
    {"win.home", "<Alt>Home"},  {"win.shortcuts", "<Control>question"},
    {"app.help", "F1"},         {"app.lora-tools", "<Control>t"},
  };
  static const int signals[] = {SIGINT, SIGTERM, SIGHUP};
  GraftApplication *self = GRAFT_APPLICATION(application);

  G_APPLICATION_CLASS(graft_application_parent_class)->startup(application);
  gtk_window_set_default_icon_name(GRAFT_APP_ID);
  g_action_map_add_action_entries(G_ACTION_MAP(self), actions, G_N_ELEMENTS(actions), self);
  for (gsize i = 0; i < G_N_ELEMENTS(accelerators); i++)
    gtk_application_set_accels_for_action(GTK_APPLICATION(self), accelerators[i][0],
                                          accelerators[i] + 1);
  for (gsize i = 0; i < G_N_ELEMENTS(signals); i++)
    self->signals[i] = g_unix_signal_add(signals[i], on_signal, self);

  self->queue = graft_on(graft_on(graft_queue_new(), "changed", on_queue_changed, self), "ended",
                         on_run_ended, self);
  on_queue_changed(self);
}

static void
graft_application_shutdown(GApplication *application)
{
  GraftApplication *self = GRAFT_APPLICATION(application);

  for (gsize i = 0; i < G_N_ELEMENTS(self->signals); i++)
    g_clear_handle_id(&self->signals[i], g_source_remove);
  for (GList *link = gtk_application_get_windows(GTK_APPLICATION(self)); link != NULL;
       link = link->next)
    save_window_state(link->data); /* after a signal, nothing has closed it */
  g_settings_sync();
  graft_queue_flush(self->queue);
  g_clear_object(&self->queue);
  G_APPLICATION_CLASS(graft_application_parent_class)->shutdown(application);
}

static void
graft_application_activate(GApplication *application)
{
  present_window(GRAFT_APPLICATION(application));
}

static int
graft_application_handle_local_options(GApplication *application, GVariantDict *options)
{
  if (!g_variant_dict_contains(options, "version"))
    return -1;
  puts("graft " GRAFT_VERSION);
  return EXIT_SUCCESS;
}

static int
graft_application_command_line(GApplication *application, GApplicationCommandLine *line)
{
  GraftWindow *window = present_window(GRAFT_APPLICATION(application));
  g_auto(GStrv) words = g_application_command_line_get_arguments(line, NULL);

  if (g_variant_dict_contains(g_application_command_line_get_options_dict(line), "example"))
    g_action_group_activate_action(G_ACTION_GROUP(window), "example", NULL);
  if (words[0] != NULL && words[1] != NULL) {
    g_autoptr(GFile) file = g_application_command_line_create_file_for_arg(line, words[1]);
    g_autofree char *path = g_file_get_path(file);

    graft_window_open(window, path != NULL ? path : words[1]);
  }
  return EXIT_SUCCESS;
}

static void
graft_application_class_init(GraftApplicationClass *class)
{
  GApplicationClass *application = G_APPLICATION_CLASS(class);

  application->startup = graft_application_startup;
  application->shutdown = graft_application_shutdown;
  application->activate = graft_application_activate;
  application->handle_local_options = graft_application_handle_local_options;
  application->command_line = graft_application_command_line;
}

static void
graft_application_init(GraftApplication *self)
{
  GApplication *application = G_APPLICATION(self);

  g_application_set_option_context_parameter_string(application, _("[SETTINGS, LORA OR FOLDER]"));
  g_application_add_main_option(application, "example", 0, 0, G_OPTION_ARG_NONE,
                                _("Train the practice example at once"), NULL);
  g_application_add_main_option(application, "version", 0, 0, G_OPTION_ARG_NONE,
                                _("Print the version"), NULL);
}

GApplication *
graft_application_new(void)
{
  return g_object_new(GRAFT_TYPE_APPLICATION, "application-id", GRAFT_APP_ID, "flags",
                      G_APPLICATION_HANDLES_COMMAND_LINE, NULL);
}
