#include "driver.h"

static GApplication *application;

void
turn(void)
{
  if (!g_main_context_iteration(NULL, FALSE))
    g_usleep(1000);
}

void
linger(int milliseconds)
{
  for (gint64 end = g_get_monotonic_time() + milliseconds * G_TIME_SPAN_MILLISECOND;
       g_get_monotonic_time() < end;)
    turn();
}

GtkWidget *
window(void)
{
  return GTK_WIDGET(gtk_application_get_active_window(GTK_APPLICATION(application)));
}

GraftQueue *
queue(void)
{
  return graft_application_queue(GRAFT_APPLICATION(application));
}

GraftRun *
newest_run(void)
{
  g_autoptr(GraftRun) run = g_list_model_get_item(graft_queue_runs(queue()), 0);
  return run;
}

/* Warnings are fatal, but for one about Debian 12's Sway, which says nothing of Graft. */
static GLogWriterOutput
write_log(GLogLevelFlags level, const GLogField *fields, gsize count, gpointer data)
{
  for (gsize i = 0; i < count; i++)
    if (g_str_equal(fields[i].key, "MESSAGE") &&
        g_str_has_prefix(fields[i].value, "Compositor doesn't support moving popups"))
      return G_LOG_WRITER_HANDLED;
  return g_log_writer_default(level, fields, count, data);
}

__attribute__((constructor)) static void
set_log_writer(void)
{
  g_log_set_writer_func(write_log, NULL, NULL);
}

void
launch(void)
{
  desktop_start();
  application = graft_application_new();
  g_application_set_flags(application,
                          g_application_get_flags(application) | G_APPLICATION_NON_UNIQUE);
  g_application_set_default(application);
  g_assert_true(g_application_register(application, NULL, NULL));
  g_object_set(gtk_settings_get_default(), "gtk-enable-animations", FALSE, "gtk-cursor-blink",
               FALSE, "gtk-font-name", "Cantarell 11", NULL);
  g_application_activate(application);
  see("home");
}

static int
exit_at_once(void)
{
  return EXIT_SUCCESS;
}

void
quit(void)
{
  if (window() != NULL)
    gtk_window_close(GTK_WINDOW(window()));
  if (window() != NULL)
    answer("_Discard");
  AWAIT(window() == NULL);
  linger(50);
  /* Only g_application_run() shuts an application down, so it is run with nothing to do. */
  g_signal_connect(application, "handle-local-options", G_CALLBACK(exit_at_once), NULL);
  g_application_run(application, 1, (char *[]){"graft", NULL});
  g_clear_object(&application);
}

typedef gboolean (*Match)(GtkWidget *widget, const char *text);

static void
collect_within(GtkWidget *widget, Match match, const char *text, GPtrArray *found)
{
  if (!gtk_widget_get_mapped(widget))
    return;
  if (match(widget, text))
    g_ptr_array_add(found, widget);
  for (GtkWidget *child = gtk_widget_get_first_child(widget); child != NULL;
       child = gtk_widget_get_next_sibling(child))
    collect_within(child, match, text, found);
}

static GPtrArray *
collect(Match match, const char *text)
{
  GListModel *windows = gtk_window_get_toplevels();
  GPtrArray *found = g_ptr_array_new();

  for (guint i = g_list_model_get_n_items(windows); i-- > 0;) {
    g_autoptr(GtkWidget) toplevel = g_list_model_get_item(windows, i);
    collect_within(toplevel, match, text, found);
  }
  return found;
}

static gboolean
is_called(GtkWidget *widget, const char *text)
{
  return g_str_equal(gtk_widget_get_name(widget), text) ||
         g_strcmp0(gtk_widget_get_tooltip_text(widget), text) == 0 ||
         (GTK_IS_LABEL(widget) && (g_str_equal(gtk_label_get_text(GTK_LABEL(widget)), text) ||
                                   g_str_equal(gtk_label_get_label(GTK_LABEL(widget)), text)));
}

static gboolean
mentions(GtkWidget *widget, const char *text)
{
  return GTK_IS_LABEL(widget) && strstr(gtk_label_get_text(GTK_LABEL(widget)), text) != NULL;
}

GtkWidget *
find(const char *name_or_text)
{
  g_autoptr(GPtrArray) found = collect(is_called, _(name_or_text));
  return found->len > 0 ? found->pdata[0] : NULL;
}

GtkWidget *
see(const char *name_or_text)
{
  for (gint64 deadline = g_get_monotonic_time() + PATIENCE; find(name_or_text) == NULL; turn())
    if (g_get_monotonic_time() > deadline)
      g_error("“%s” never appeared", name_or_text);
  return find(name_or_text);
}

gboolean
screen_says(const char *part)
{
  g_autoptr(GPtrArray) found = collect(mentions, part);
  return found->len > 0;
}

int
count_named(const char *name)
{
  g_autoptr(GPtrArray) found = collect(is_called, name);
  return (int) found->len;
}

void
press(const char *name_or_text)
{
  AWAIT(gtk_widget_is_sensitive(see(name_or_text)));

  GtkWidget *widget = see(name_or_text);
  while (!GTK_IS_BUTTON(widget) && !GTK_IS_CHECK_BUTTON(widget) && !GTK_IS_LIST_BOX_ROW(widget) &&
         !GTK_IS_MENU_BUTTON(widget) && !GTK_IS_ACTIONABLE(widget))
    widget = gtk_widget_get_parent(widget);
  if (GTK_IS_BUTTON(widget))
    g_signal_emit_by_name(widget, "clicked");
  else if (GTK_IS_MENU_BUTTON(widget))
    gtk_menu_button_popup(GTK_MENU_BUTTON(widget));
  else
    g_assert_true(gtk_widget_activate(widget));
  linger(30);
}

void
type(const char *name, const char *text)
{
  GtkWidget *widget = see(name);

  if (GTK_IS_SCROLLED_WINDOW(widget))
    widget = gtk_scrolled_window_get_child(GTK_SCROLLED_WINDOW(widget));
  g_assert_true(gtk_widget_grab_focus(widget));
  if (GTK_IS_TEXT_VIEW(widget))
    gtk_text_buffer_set_text(gtk_text_view_get_buffer(GTK_TEXT_VIEW(widget)), text, -1);
  else
    gtk_editable_set_text(GTK_EDITABLE(widget), text);
}

void
choose(const char *name, guint position)
{
  gtk_drop_down_set_selected(GTK_DROP_DOWN(see(name)), position);
}

void
act(const char *name, const char *action)
{
  g_assert_true(gtk_widget_activate_action(see(name), action, NULL));
}

static GObject *
controller_of(GtkWidget *widget, GType type)
{
  g_autoptr(GListModel) controllers = gtk_widget_observe_controllers(widget);

  for (guint i = 0;; i++) {
    g_autoptr(GObject) controller = g_list_model_get_item(controllers, i);

    g_assert_nonnull(controller);
    if (G_OBJECT_TYPE(controller) == type)
      return controller; /* the widget keeps it alive */
  }
}

void
drop(const char *path)
{
  drop_on(window(), path);
}

void
drop_on(GtkWidget *widget, const char *path)
{
  drop_all_on(widget, (const char *[]){path, NULL});
}

void
drop_all_on(GtkWidget *widget, const char *const *paths)
{
  g_autoptr(GPtrArray) all = g_ptr_array_new_with_free_func(g_object_unref);
  g_auto(GValue) files = G_VALUE_INIT;
  gboolean taken = FALSE;

  while (*paths != NULL)
    g_ptr_array_add(all, g_file_new_for_path(*paths++));
  g_value_take_boxed(g_value_init(&files, GDK_TYPE_FILE_LIST),
                     gdk_file_list_new_from_array((GFile **) all->pdata, all->len));
  g_signal_emit_by_name(controller_of(widget, GTK_TYPE_DROP_TARGET), "drop", &files, 0.0, 0.0,
                        &taken);
  g_assert_true(taken);
}

void
press_key(const char *name, guint key)
{
  gboolean taken = FALSE;

  g_signal_emit_by_name(controller_of(see(name), GTK_TYPE_EVENT_CONTROLLER_KEY), "key-pressed", key,
                        0, 0, &taken);
  g_assert_true(taken);
  linger(50);
}

/* The window gets a frame's time at each point. */
void
drag_on(GtkWidget *widget, const graphene_point_t *points, int count)
{
  GObject *gesture = controller_of(widget, GTK_TYPE_GESTURE_DRAG);
  double dx = 0, dy = 0;

  g_signal_emit_by_name(gesture, "drag-begin", (double) points->x, (double) points->y);
  for (int i = 1; i < count; i++) {
    dx = points[i].x - points->x;
    dy = points[i].y - points->y;
    g_signal_emit_by_name(gesture, "drag-update", dx, dy);
    linger(16);
  }
  g_signal_emit_by_name(gesture, "drag-end", dx, dy);
}

void
answer(const char *response)
{
  see("question");
  press(response);
  AWAIT(find(response) == NULL || find("question") == NULL);
}

/* GtkFileDialog has replaced this interface, but still shows such a dialog without a portal. */
G_GNUC_BEGIN_IGNORE_DEPRECATIONS
void
save_as(const char *path)
{
  GtkWidget *dialog = see("GtkFileChooserDialog");
  GtkWidget *button = gtk_dialog_get_widget_for_response(GTK_DIALOG(dialog), GTK_RESPONSE_ACCEPT);

  gtk_file_chooser_set_current_name(GTK_FILE_CHOOSER(dialog), path);
  AWAIT(gtk_widget_is_sensitive(button));
  g_signal_emit_by_name(button, "clicked");
  AWAIT(find("GtkFileChooserDialog") == NULL);
}
G_GNUC_END_IGNORE_DEPRECATIONS

/* A command is quoted whole, and may have flags. */
static gboolean
shows_a_flag(GtkWidget *widget, const char *unused)
{
  const char *text = GTK_IS_LABEL(widget) ? gtk_label_get_text(GTK_LABEL(widget)) : "";

  return strstr(text, "--") != NULL &&
         g_regex_match_simple("graft-cli [a-z -]*(*SKIP)(*FAIL)|(^|\\s)--[a-z]", text, 0, 0);
}

void
assert_no_flags(GtkWidget *page)
{
  g_autoptr(GPtrArray) found = g_ptr_array_new();

  collect_within(page, shows_a_flag, NULL, found);
  if (found->len > 0)
    g_error("The window names a flag: %s", gtk_label_get_text(found->pdata[0]));
}

GraftDraft *
settled_draft(void)
{
  GraftDraft *draft = graft_wizard_draft(GRAFT_WIZARD(see("wizard")));

  AWAIT(graft_draft_is_settled(draft));
  assert_no_flags(see("wizard"));
  return draft;
}

void
save_screenshot(GtkWidget *widget, const char *path)
{
  GtkWidget *root = GTK_WIDGET(gtk_widget_get_root(widget));
  g_autoptr(GdkPaintable) paintable = gtk_widget_paintable_new(root);
  g_autoptr(GskRenderNode) node = NULL;
  graphene_rect_t bounds;

  linger(400);
  while (node == NULL) { /* it is empty between a change and the next frame */
    GtkSnapshot *snapshot = gtk_snapshot_new();

    turn();
    g_assert_true(gtk_widget_compute_bounds(root, root, &bounds));
    gdk_paintable_snapshot(paintable, snapshot, bounds.size.width, bounds.size.height);
    node = gtk_snapshot_free_to_node(snapshot);
  }
  bounds.origin = (graphene_point_t){0, 0};

  g_autoptr(GdkTexture) texture =
    gsk_renderer_render_texture(gtk_native_get_renderer(GTK_NATIVE(root)), node, &bounds);
  g_assert_true(gdk_texture_save_to_png(texture, path));
}
