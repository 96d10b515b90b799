#include "project-row.h"

#include "base/format.h"
#include "models/catalogue.h"
#include "run/views.h"
#include "thumbnail.h"

typedef struct {
  GraftQueue *queue;
  GraftRun *run;
  GtkWidget *handle, *place, *thumbnail, *bar, *resume;
} Project;

static Project *
project_of(gpointer row)
{
  return g_object_get_data(row, "project");
}

static void
project_free(gpointer data)
{
  Project *project = data;

  g_object_unref(project->run);
  g_object_unref(project->queue);
  g_free(project);
}

static char *
name_model(const GraftRun *run)
{
  const char *model = run->options->model;
  const GraftCatalogueEntry *entry = graft_catalogue_find(model);

  if (entry != NULL)
    return g_strdup(entry->title);
  if (g_strcmp0(model, GRAFT_PRACTICE_MODEL) == 0)
    return g_strdup(_("Practice model"));
  return model != NULL ? g_filename_display_basename(model) : g_strdup(_("No model"));
}

gboolean
graft_project_matches(const GraftRun *run, const char *query)
{
  g_autofree char *title = graft_run_title(run), *model = name_model(run),
                  *folder = g_filename_display_basename(run->options->output);
  g_autofree char *text = g_strjoin(" ", title, model, folder, graft_run_state_title(run->state),
                                    run->options->trigger, NULL);
  g_autofree char *known = g_utf8_casefold(text, -1), *wanted = g_utf8_casefold(query, -1);
  g_auto(GStrv) words = g_strsplit(wanted, " ", -1);

  for (char **word = words; *word != NULL; word++)
    if (strstr(known, *word) == NULL)
      return FALSE;
  return TRUE;
}

/* Today's has no date. NULL for a time that the calendar lacks. */
static char *
format_time(gint64 unix_time)
{
  g_autoptr(GDateTime) time = g_date_time_new_from_unix_local(unix_time),
                       now = g_date_time_new_now_local();

  if (time == NULL)
    return NULL;

  gboolean is_today = g_date_time_get_year(time) == g_date_time_get_year(now) &&
                      g_date_time_get_day_of_year(time) == g_date_time_get_day_of_year(now);
  return g_date_time_format(time, is_today ? "%R" : "%x %R");
}

/* When it ended, or will. NULL if that is not known. */
static char *
describe_time(const Project *project)
{
  const GraftRun *run = project->run;

  if (run->state > GRAFT_RUN_RUNNING)
    return run->date > 0 ? format_time(run->date) : NULL;

  double seconds =
    graft_queue_is_held(project->queue) ? -1 : graft_queue_seconds_until_end(project->queue, run);
  g_autofree char *end =
    seconds >= 0 ? format_time(g_get_real_time() / G_USEC_PER_SEC + (gint64) seconds) : NULL;
  g_autofree char *length = run->estimate > 0 ? graft_format_duration(MAX(run->estimate, 1)) : NULL;

  if (end != NULL)
    return g_strdup_printf(_("ends at about %s"), end);
  return length != NULL ? g_strdup_printf(_("takes about %s"), length) : NULL;
}

/* A run is known by its folder, which may move. */
static void
point_at(GtkWidget *row, const Project *project)
{
  const char *output = project->run->options->output;
  GVariant *folder = gtk_actionable_get_action_target_value(GTK_ACTIONABLE(row));

  if (folder != NULL && g_str_equal(g_variant_get_bytestring(folder), output))
    return;

  g_autofree char *path = graft_short_path(output);
  gtk_widget_set_tooltip_text(row, path);
  gtk_actionable_set_action_target(GTK_ACTIONABLE(row), "^ay", output);
  gtk_actionable_set_action_target(GTK_ACTIONABLE(project->resume), "^ay", output);
}

void
graft_project_row_refresh(GtkWidget *row)
{
  const Project *project = project_of(row);
  const GraftRun *run = project->run;
  g_autoptr(GPtrArray) pending =
    run->state <= GRAFT_RUN_RUNNING ? graft_queue_list_pending(project->queue) : NULL;
  g_autofree char *title = graft_run_title(run), *state = graft_run_describe(run),
                  *model = name_model(run), *time = describe_time(project);
  g_autofree char *first =
    g_strjoin(" · ", state, run->save_error != NULL ? _("The last save failed") : NULL, NULL);
  g_autofree char *second = g_strjoin(" · ", model, time, NULL),
                  *subtitle = g_strjoin("\n", first, second, NULL);
  guint place = 0;

  point_at(row, project);
  adw_preferences_row_set_title(ADW_PREFERENCES_ROW(row), title);
  adw_action_row_set_subtitle(ADW_ACTION_ROW(row), subtitle);
  graft_thumbnail_set_path(project->thumbnail, run->thumbnail);
  if (pending != NULL && g_ptr_array_find(pending, run, &place))
    graft_label_printf(project->place, "%u", place + 1);
  gtk_widget_set_visible(gtk_widget_get_parent(project->place), pending != NULL);
  gtk_widget_set_opacity(project->handle, run->state == GRAFT_RUN_QUEUED);
  gtk_progress_bar_set_fraction(GTK_PROGRESS_BAR(project->bar),
                                (double) run->step / run->options->steps);
  gtk_widget_set_visible(project->bar, run->begun && run->state != GRAFT_RUN_FINISHED);
  gtk_widget_set_visible(project->resume,
                         run->state == GRAFT_RUN_PAUSED || run->state == GRAFT_RUN_INTERRUPTED);
  graft_set_style(row, "error", run->state == GRAFT_RUN_FAILED || run->save_error != NULL);
}

static void
add_item(GMenu *menu, const char *label, const char *action, const GraftRun *run)
{
  g_autoptr(GMenuItem) item = g_menu_item_new(label, NULL);

  g_menu_item_set_action_and_target(item, action, "^ay", run->options->output);
  g_menu_append_item(menu, item);
}

static void
fill_menu(GtkMenuButton *button, gpointer data)
{
  const GraftRun *run = ((const Project *) data)->run;
  g_autoptr(GMenu) menu = g_menu_new();

  if (run->state == GRAFT_RUN_QUEUED) {
    add_item(menu, _("Move _Up"), "win.move-up", run);
    add_item(menu, _("Move Do_wn"), "win.move-down", run);
  }
  add_item(menu, _("Re_name…"), "win.rename", run);
  add_item(menu, _("Show _Settings"), "win.settings", run);
  if (graft_run_can_edit(run))
    add_item(menu, _("_Edit Settings"), "win.edit", run);
  add_item(menu, _("_Duplicate Settings"), "win.duplicate", run);
  if (run->state != GRAFT_RUN_RUNNING)
    add_item(menu, _("_Remove From the List"), "win.forget", run);
  gtk_menu_button_set_menu_model(button, G_MENU_MODEL(menu));
}

static GdkContentProvider *
on_drag(GtkWidget *row, double x, double y, GtkDragSource *source)
{
  GraftRun *run = project_of(row)->run;
  g_autoptr(GdkPaintable) icon = gtk_widget_paintable_new(row);

  if (run->state != GRAFT_RUN_QUEUED)
    return NULL;
  gtk_drag_source_set_icon(source, icon, (int) x, (int) y);
  return gdk_content_provider_new_typed(GRAFT_TYPE_RUN, run);
}

static gboolean
on_drop(GtkWidget *row, const GValue *value)
{
  const Project *project = project_of(row);

  graft_queue_move(project->queue, g_value_get_object(value), project->run);
  return TRUE;
}

static void
make_movable(GtkWidget *row)
{
  GtkDragSource *source = gtk_drag_source_new();

  gtk_drag_source_set_actions(source, GDK_ACTION_MOVE);
  gtk_widget_add_controller(row, graft_on(source, "prepare", on_drag, row));
  gtk_widget_add_controller(
    row, graft_on(gtk_drop_target_new(GRAFT_TYPE_RUN, GDK_ACTION_MOVE), "drop", on_drop, row));
}

GtkWidget *
graft_project_row_new(gpointer run, gpointer queue)
{
  g_autofree char *name = graft_run_title(run);
  GtkWidget *row = graft_row(name, NULL);
  GtkWidget *menu = g_object_new(GTK_TYPE_MENU_BUTTON, "name", "project-menu", "icon-name",
                                 "view-more-symbolic", "tooltip-text", _("Actions"), NULL);
  Project *project = g_new(Project, 1);

  *project = (Project){
    g_object_ref(queue),
    g_object_ref(run),
    graft_styled(gtk_image_new_from_icon_name("list-drag-handle-symbolic"), "dim-label"),
    graft_styled(gtk_label_new(""), "heading numeric"),
    graft_named(graft_thumbnail_new(56, FALSE), name),
    graft_named(graft_styled(gtk_progress_bar_new(), "short"), _("Progress")),
    gtk_button_new_with_label(_("Resume")),
  };
  g_object_set_data_full(G_OBJECT(row), "project", project, project_free);
  g_object_set(project->thumbnail, "margin-top", 8, "margin-bottom", 8, NULL);
  g_object_set(row, "name", "project", "activatable", TRUE, "title-lines", 1, NULL);
  gtk_widget_set_name(project->resume, "resume");
  point_at(row, project);
  gtk_actionable_set_action_name(GTK_ACTIONABLE(row), "win.show");
  gtk_actionable_set_action_name(GTK_ACTIONABLE(project->resume), "win.resume");
  gtk_menu_button_set_create_popup_func(GTK_MENU_BUTTON(menu), fill_menu, project, NULL);
  adw_action_row_add_prefix(
    ADW_ACTION_ROW(row),
    graft_hbox(12, graft_hbox(6, project->handle, project->place, NULL), project->thumbnail, NULL));
  adw_action_row_add_suffix(ADW_ACTION_ROW(row), graft_centred(project->bar));
  adw_action_row_add_suffix(ADW_ACTION_ROW(row), graft_centred(project->resume));
  adw_action_row_add_suffix(ADW_ACTION_ROW(row),
                            graft_named(graft_styled(graft_centred(menu), "flat"), _("Actions")));
  if (project->run->state <= GRAFT_RUN_RUNNING)
    make_movable(row);
  graft_on(run, "changed", graft_project_row_refresh, row);
  graft_project_row_refresh(row);
  return row;
}
