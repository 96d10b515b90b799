#include "home.h"

#include "build-config.h"
#include "run/views.h"
#include "thumbnail.h"

#define GRAFT_TYPE_HOME (graft_home_get_type())
G_DECLARE_FINAL_TYPE(GraftHome, graft_home, GRAFT, HOME, AdwBin)

struct _GraftHome {
  AdwBin parent;
  GraftQueue *queue; /* the window keeps it alive */
  GtkWidget *stack, *draft, *held, *projects;
  gboolean has_draft;
};

G_DEFINE_FINAL_TYPE(GraftHome, graft_home, ADW_TYPE_BIN)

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
  (run->state == GRAFT_RUN_FAILED || run->save_error != NULL
     ? gtk_widget_add_css_class
     : gtk_widget_remove_css_class)(row, "error");
}

static GtkWidget *
new_row(gpointer item, gpointer data)
{
  GraftRun *run = item;
  g_autofree char *name = graft_run_title(run);
  GtkWidget *row = graft_row(name, NULL),
            *thumbnail = graft_named(graft_thumbnail_new(56, FALSE), name);
  GtkWidget *resume = graft_button(_("Resume"), NULL, NULL);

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
  gboolean any = g_list_model_get_n_items(graft_queue_runs(self->queue)) > 0;

  gtk_stack_set_visible_child_name(GTK_STACK(self->stack),
                                   any || self->has_draft ? "projects" : "welcome");
  gtk_widget_set_visible(self->projects, any);
  gtk_widget_set_visible(self->draft, self->has_draft);
  gtk_widget_set_visible(self->held, graft_queue_is_held(self->queue));
}

void
graft_home_set_has_draft(GtkWidget *home, gboolean has_draft)
{
  GRAFT_HOME(home)->has_draft = has_draft;
  refresh(GRAFT_HOME(home));
}

static GtkWidget *
new_beginnings(GtkOrientation orientation)
{
  GtkWidget *box =
    graft_hbox(12, graft_button(_("_New Project"), "win.new", "pill suggested-action"),
               graft_button(_("Try the _Example"), "win.example", "pill"),
               graft_button(_("_Open…"), "win.open", "pill"), NULL);

  g_object_set(box, "orientation", orientation, "homogeneous", TRUE, NULL);
  gtk_widget_set_tooltip_text(
    gtk_widget_get_next_sibling(gtk_widget_get_first_child(box)),
    _("Practice: a tiny model learns a cartoon mushroom in under a minute"));
  return box;
}

static GtkWidget *
new_reminder(const char *text, GtkWidget *button)
{
  return graft_styled(graft_hbox(12, graft_hexpanded(graft_label(text, NULL)), button, NULL),
                      "card padded");
}

GtkWidget *
graft_home_new(GraftQueue *queue)
{
  GraftHome *self = g_object_new(GRAFT_TYPE_HOME, "name", "home", NULL);
  GtkWidget *header = adw_header_bar_new(), *list = graft_list();
  GMenu *menu =
    graft_menu(_("Open a Run _Folder…"), "win.open-folder", _("_Import a Command Line…"),
               "win.paste", "", _("_Caches"), "win.caches", _("_Keyboard Shortcuts"),
               "win.shortcuts", _("_About Graft"), "win.about", NULL);
  GtkWidget *release = graft_on(graft_button(_("Continue the _Queue"), NULL, NULL), "clicked",
                                graft_queue_release, queue);
  GtkWidget *welcome = graft_status_page(GRAFT_APP_ID, _("Teach a Model Something New"),
                                         _("Graft turns a folder of images into a LoRA. Drop "
                                           "images, a preset, a LoRA or another trainer’s "
                                           "settings here to begin."),
                                         new_beginnings(GTK_ORIENTATION_VERTICAL));

  self->queue = queue;
  self->draft = new_reminder(_("You were setting up a project."),
                             graft_button(_("_Continue"), "win.continue", NULL));
  self->held = new_reminder(_("The queue is paused."), release);
  self->projects = graft_section(_("Projects"), list);
  self->stack = g_object_new(GTK_TYPE_STACK, "vexpand", TRUE, "hhomogeneous", FALSE, NULL);
  gtk_list_box_bind_model(GTK_LIST_BOX(list), graft_queue_runs(queue), new_row, NULL, NULL);
  gtk_stack_add_named(GTK_STACK(self->stack), welcome, "welcome");
  gtk_stack_add_named(GTK_STACK(self->stack),
                      graft_column(graft_vbox(18, new_beginnings(GTK_ORIENTATION_HORIZONTAL),
                                              self->draft, self->held, self->projects, NULL)),
                      "projects");
  adw_header_bar_pack_end(ADW_HEADER_BAR(header),
                          graft_menu_button("open-menu-symbolic", _("Menu"), menu));
  adw_bin_set_child(ADW_BIN(self), graft_vbox(0, header, self->stack, NULL));
  graft_on(queue, "changed", refresh, self);
  refresh(self);
  return GTK_WIDGET(self);
}

static void
graft_home_class_init(GraftHomeClass *class)
{
}

static void
graft_home_init(GraftHome *self)
{
}
