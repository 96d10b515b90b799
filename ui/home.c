#include "home.h"

#include "run/views.h"
#include "thumbnail.h"

typedef struct {
  GraftView view;
  GtkWidget *welcome, *overview, *draft, *held, *projects, *list;
  gboolean has_draft;
} GraftHome;

/* A run is known by its folder, which may move. */
static void
point_at(GtkWidget *row, GtkWidget *resume, const GraftRun *run)
{
  GVariant *folder = gtk_actionable_get_action_target_value(GTK_ACTIONABLE(row));

  if (folder != NULL && g_str_equal(g_variant_get_bytestring(folder), run->options->output))
    return;

  g_autofree char *name = graft_run_title(run), *path = graft_short_path(run->options->output);
  g_object_set(row, "title", name, "tooltip-text", path, NULL);
  gtk_actionable_set_action_target(GTK_ACTIONABLE(row), "^ay", run->options->output);
  gtk_actionable_set_action_target(GTK_ACTIONABLE(resume), "^ay", run->options->output);
}

static void
refresh_row(GtkWidget *row, GraftRun *run)
{
  g_autofree char *state = graft_run_describe(run);
  GtkWidget *resume = g_object_get_data(G_OBJECT(row), "resume");
  g_autofree char *subtitle =
    g_strjoin(" · ", state, run->save_error != NULL ? _("The last save failed") : NULL, NULL);

  point_at(row, resume, run);
  adw_action_row_set_subtitle(ADW_ACTION_ROW(row), subtitle);
  graft_thumbnail_set_path(g_object_get_data(G_OBJECT(row), "thumbnail"), run->thumbnail);
  gtk_widget_set_visible(resume,
                         run->state == GRAFT_RUN_PAUSED || run->state == GRAFT_RUN_INTERRUPTED);
  graft_set_style(row, "error", run->state == GRAFT_RUN_FAILED || run->save_error != NULL);
}

static GtkWidget *
new_row(gpointer item, gpointer data)
{
  GraftRun *run = item;
  g_autofree char *name = graft_run_title(run);
  GtkWidget *row = graft_row(name, NULL),
            *thumbnail = graft_named(graft_thumbnail_new(56, FALSE), name);
  GtkWidget *resume = graft_centred(gtk_button_new_with_label(_("Resume")));

  g_object_set(thumbnail, "margin-top", 8, "margin-bottom", 8, NULL);
  g_object_set(row, "name", "project", "activatable", TRUE, "title-lines", 1, NULL);
  gtk_widget_set_name(resume, "resume");
  point_at(row, resume, run);
  gtk_actionable_set_action_name(GTK_ACTIONABLE(row), "win.show");
  gtk_actionable_set_action_name(GTK_ACTIONABLE(resume), "win.resume");
  adw_action_row_add_prefix(ADW_ACTION_ROW(row), thumbnail);
  adw_action_row_add_suffix(ADW_ACTION_ROW(row), resume);
  adw_action_row_add_suffix(ADW_ACTION_ROW(row), gtk_image_new_from_icon_name("go-next-symbolic"));
  g_object_set_data(G_OBJECT(row), "thumbnail", thumbnail);
  g_object_set_data(G_OBJECT(row), "resume", resume);
  graft_on(run, "changed", refresh_row, row);
  refresh_row(row, run);
  return row;
}

static void
refresh(GraftHome *self)
{
  gboolean any = g_list_model_get_n_items(graft_queue_runs(self->view.queue)) > 0;

  gtk_widget_set_visible(self->welcome, !any && !self->has_draft);
  gtk_widget_set_visible(self->overview, any || self->has_draft);
  gtk_widget_set_visible(self->projects, any);
  gtk_widget_set_visible(self->draft, self->has_draft);
  gtk_widget_set_visible(self->held, graft_queue_is_held(self->view.queue));
}

void
graft_home_set_has_draft(GtkWidget *home, gboolean has_draft)
{
  GRAFT_CAST(GraftHome, home)->has_draft = has_draft;
  refresh(GRAFT_CAST(GraftHome, home));
}

static void
release_queue(GraftHome *self)
{
  graft_queue_release(self->view.queue);
}

static void
set_up(GraftHome *self)
{
  gtk_list_box_bind_model(GTK_LIST_BOX(self->list), graft_queue_runs(self->view.queue), new_row,
                          NULL, NULL);
}

GRAFT_DEFINE_VIEW(GraftHome, "home.ui", set_up, refresh, NULL)
{
  GRAFT_BIND_CHILDREN(GraftHome, welcome, overview, draft, held, projects, list);
  GRAFT_BIND_CALLBACKS(release_queue);
}

typedef struct {
  GraftView view;
} GraftStartButtons;

GRAFT_DEFINE_VIEW(GraftStartButtons, "start-buttons.ui", NULL, NULL, NULL)
{
}
