#include "window.h"

#include "base/file.h"
#include "home.h"
#include "importing.h"
#include "options/preset.h"
#include "run/views.h"
#include "runs/run-folder.h"
#include "setup/wizard.h"
#include "shortcuts.h"
#include "tools/example.h"

struct _GraftWindow {
  AdwApplicationWindow parent;
  GraftQueue *queue;
  GtkWidget *stack, *home;
  GtkWidget *wizard, *run_page; /* or NULL */
  GtkWidget *next_wizard;       /* while asking whether it may replace the other */
  gboolean closing;             /* once the run has saved itself */
};

G_DEFINE_FINAL_TYPE(GraftWindow, graft_window, ADW_TYPE_APPLICATION_WINDOW)

/* Shows @page, or else the projects, in place of what is in *@slot. */
static void
show_page(GraftWindow *self, GtkWidget **slot, GtkWidget *page)
{
  GtkWidget *old = *slot;

  graft_close_sheets();
  *slot = page;
  if (page != NULL)
    gtk_stack_add_child(GTK_STACK(self->stack), page);
  gtk_stack_set_visible_child(GTK_STACK(self->stack), page != NULL ? page : self->home);
  if (old != NULL)
    gtk_stack_remove(GTK_STACK(self->stack), old);
  graft_home_set_has_draft(self->home, self->wizard != NULL);
}

static void
show_run(GraftWindow *self, GraftRun *run)
{
  if (run != NULL)
    show_page(self, &self->run_page, graft_view_new("GraftRunPage", self->queue, run));
}

static void
on_started(GraftWindow *self, GraftRun *run)
{
  show_page(self, &self->wizard, NULL);
  show_run(self, run);
}

static gboolean
has_unsaved_draft(const GraftWindow *self)
{
  const GraftDraft *draft =
    self->wizard != NULL ? graft_wizard_draft(GRAFT_WIZARD(self->wizard)) : NULL;
  return draft != NULL && (draft->unsaved || graft_dataset_store_is_working(draft->dataset));
}

static void
ask_to_discard(GraftWindow *self, void (*confirmed)(gpointer owner, GtkWidget *extra))
{
  graft_ask_to_destroy(
    self, _("Discard This Project?"),
    _("Its settings are not saved as a preset. Your edits to the dataset are saved."),
    _("_Discard"), confirmed);
}

static void
replace_wizard(gpointer owner, GtkWidget *extra)
{
  GraftWindow *self = owner;
  g_autoptr(GtkWidget) wizard = g_steal_pointer(&self->next_wizard);

  if (wizard != NULL)
    show_page(self, &self->wizard, graft_on(wizard, "started", on_started, self));
}

/* Takes @draft. */
static void
show_draft(GraftWindow *self, GraftDraft *draft, const char *preset)
{
  g_clear_object(&self->next_wizard);
  self->next_wizard = g_object_ref_sink(graft_wizard_new(draft, preset));
  g_object_unref(draft);
  if (has_unsaved_draft(self))
    ask_to_discard(self, replace_wizard);
  else
    replace_wizard(self, NULL);
}

static void
show_wizard(GraftWindow *self, const GraftOptions *options, const char *preset)
{
  show_draft(self, graft_draft_new(self->queue, options), preset);
}

/* Settings that no preset holds would be lost with the wizard. */
static void
on_imported(gpointer owner, const GraftOptions *options, const char *preset)
{
  GraftWindow *self = owner;

  show_wizard(self, options, preset);

  GtkWidget *wizard = self->next_wizard != NULL ? self->next_wizard : self->wizard;
  graft_wizard_draft(GRAFT_WIZARD(wizard))->unsaved = preset == NULL;
}

static gboolean
open_run(GraftWindow *self, const char *folder, GError **error)
{
  const GraftRun *known = graft_queue_find(self->queue, folder);

  if (known == NULL || (known->state > GRAFT_RUN_RUNNING && !known->edited)) {
    g_autoptr(GraftRun) run = graft_run_open(folder, error);

    if (run == NULL)
      return FALSE;
    if (known != NULL && known->title != NULL)
      graft_run_rename(run, known->title);
    graft_queue_add(self->queue, run);
  }
  show_run(self, graft_queue_find(self->queue, folder));
  return TRUE;
}

static gboolean
is_image(const char *path)
{
  g_autofree char *type = g_content_type_guess(path, NULL, 0, NULL);
  return g_str_has_prefix(type, "image/");
}

static gboolean
open_path(GraftWindow *self, const char *path, GError **error)
{
  g_autofree char *folder = graft_folder_of(path);
  g_autoptr(GraftOptions) options = graft_options_new();
  gboolean is_lora = g_str_has_suffix(path, ".safetensors");

  if (g_str_equal(folder, path) && graft_path_exists(folder, GRAFT_RUN_PRESET))
    return open_run(self, folder, error);

  if (g_str_equal(folder, path) || is_image(path)) {
    gboolean is_model = graft_is_model_folder(folder);

    if (self->wizard == NULL)
      show_wizard(self, NULL, NULL);
    gtk_stack_set_visible_child(GTK_STACK(self->stack), self->wizard);
    (is_model ? graft_wizard_use_model : graft_wizard_use_images)(GRAFT_WIZARD(self->wizard),
                                                                  folder);
    return TRUE;
  }

  if (graft_describe_container(path) != NULL && g_file_test(path, G_FILE_TEST_EXISTS))
    return graft_check_image_folder(path, NULL, error);
  if (!is_lora && !g_str_has_suffix(path, ".graft")) {
    graft_importing_open(self, path, on_imported);
    return TRUE;
  }
  if (!(is_lora ? graft_run_load_from_lora : graft_preset_load)(options, path, error))
    return FALSE;
  /* A run's own preset is its record, so Save must ask for another name. */
  show_wizard(self, options, is_lora || g_str_has_suffix(path, "/" GRAFT_RUN_PRESET) ? NULL : path);
  return TRUE;
}

void
graft_window_open(GraftWindow *window, const char *path)
{
  g_autoptr(GError) error = NULL;

  if (!open_path(window, path, &error))
    graft_show_error(GTK_WIDGET(window), _("That Cannot Be Opened"), error);
}

static void
run_example(GraftWindow *self)
{
  g_autofree char *folder = g_build_filename(g_get_user_data_dir(), "graft", "example", NULL);
  g_autofree char *wanted = g_build_filename(folder, "practice", NULL),
                  *output = graft_queue_unused_folder(self->queue, wanted);
  g_autoptr(GraftOptions) options = graft_options_new();
  g_autoptr(GError) error = NULL;
  g_autofree char *preset = graft_example_write(folder, &error);

  if (preset == NULL || !graft_preset_load(options, preset, &error) ||
      !graft_options_set_key(options, "output", output, &error)) {
    graft_show_error(GTK_WIDGET(self), _("The Example Cannot Start"), error);
    return;
  }

  g_autoptr(GraftRun) run = graft_run_new(options);
  graft_queue_add(self->queue, run);
  show_run(self, run);
}

/* Actions without a parameter. */
static void
navigate(GSimpleAction *action, GVariant *parameter, gpointer data)
{
  GraftWindow *self = data;
  const char *name = g_action_get_name(G_ACTION(action));

  if (g_str_equal(name, "home"))
    show_page(self, &self->run_page, NULL);
  else if (g_str_equal(name, "new"))
    show_wizard(self, NULL, NULL);
  else if (g_str_equal(name, "continue") && self->wizard != NULL)
    gtk_stack_set_visible_child(GTK_STACK(self->stack), self->wizard);
  else if (g_str_equal(name, "example"))
    run_example(self);
  else if (g_str_has_prefix(name, "open"))
    graft_choose(self, g_str_equal(name, "open") ? GRAFT_CHOOSE_SETTINGS : GRAFT_CHOOSE_FOLDER,
                 _("Open"), NULL, (GraftChosen) graft_window_open);
  else if (g_str_equal(name, "paste"))
    graft_importing_paste(self, on_imported);
  else if (g_str_equal(name, "shortcuts"))
    graft_show_shortcuts(GTK_WIDGET(self));
  else if (g_str_equal(name, "about"))
    graft_show_about(GTK_WINDOW(self));
}

static void
import_file(GSimpleAction *action, GVariant *path, gpointer data)
{
  graft_importing_open(data, g_variant_get_bytestring(path), on_imported);
}

/* The run may be gone by the time of the answer, so the field keeps it. */
static void
on_renamed(gpointer owner, GtkWidget *entry)
{
  graft_run_rename(g_object_get_data(G_OBJECT(entry), "run"),
                   gtk_editable_get_text(GTK_EDITABLE(entry)));
}

static void
ask_for_title(GraftWindow *self, GraftRun *run)
{
  g_autofree char *title = graft_run_title(run);
  GtkWidget *entry = g_object_new(GTK_TYPE_ENTRY, "name", "project-title", "max-length", 200,
                                  "text", title, "activates-default", TRUE, NULL);

  g_object_set_data_full(G_OBJECT(entry), "run", g_object_ref(run), g_object_unref);
  graft_ask(self, _("Rename the Project"), _("Its folder and its files keep their names."),
            graft_named(entry, _("Name")), _("_Rename"), on_renamed);
}

static void
move_by(GraftWindow *self, GraftRun *run, int offset)
{
  g_autoptr(GPtrArray) pending = graft_queue_list_pending(self->queue);
  guint place = 0;

  if (g_ptr_array_find(pending, run, &place) && place + offset < pending->len)
    graft_queue_move(self->queue, run, pending->pdata[place + offset]);
}

/* Actions on the run whose folder is the parameter. */
static void
act_on_run(GSimpleAction *action, GVariant *parameter, gpointer data)
{
  GraftWindow *self = data;
  GraftRun *run = graft_queue_find(self->queue, g_variant_get_bytestring(parameter));
  const char *name = g_action_get_name(G_ACTION(action));

  if (run == NULL)
    return;
  if (g_str_equal(name, "edit") && run->state == GRAFT_RUN_FAILED && !run->begun) {
    show_wizard(self, run->options, NULL); /* to try again */
  } else if (g_str_equal(name, "edit")) {
    show_draft(self, graft_draft_new_for_run(self->queue, run), NULL);
  } else if (g_str_equal(name, "duplicate")) {
    g_autoptr(GraftOptions) options = graft_options_copy(run->options);

    graft_queue_number_copy(self->queue, options);
    show_wizard(self, options, NULL);
  } else if (g_str_equal(name, "settings")) {
    graft_run_settings_show(GTK_WIDGET(self), self->queue, run);
  } else if (g_str_equal(name, "rename")) {
    ask_for_title(self, run);
  } else if (g_str_has_prefix(name, "move-")) {
    move_by(self, run, g_str_equal(name, "move-up") ? -1 : 1);
  } else if (g_str_equal(name, "forget")) {
    if (run->state == GRAFT_RUN_RUNNING) /* it has started while the menu was open */
      return;
    graft_queue_forget(self->queue, run);
    show_page(self, &self->run_page, NULL);
    graft_toast(self->stack, _("Removed from the list. Its files are still there."));
  } else {
    g_autofree char *missing = graft_run_find_missing(run); /* which its page asks for */

    if (g_str_equal(name, "resume") && run->state > GRAFT_RUN_RUNNING && missing == NULL)
      graft_queue_resume(self->queue, run, 0);
    show_run(self, run);
  }
}

static void
on_queue_changed(GraftWindow *self)
{
  g_autoptr(GError) error = graft_queue_take_error(self->queue);

  if (self->closing && graft_queue_running(self->queue) == NULL)
    gtk_window_close(GTK_WINDOW(self));
  else if (error != NULL)
    graft_show_error(GTK_WIDGET(self), _("Projects"), error);
}

static gboolean
close_now(gpointer window)
{
  gtk_window_close(window);
  return G_SOURCE_REMOVE;
}

/* The dialog that asked must go before its parent does. */
static void
close_soon(GraftWindow *self)
{
  g_idle_add_full(G_PRIORITY_DEFAULT_IDLE, close_now, g_object_ref(self), g_object_unref);
}

static void
on_quit_confirmed(gpointer owner, GtkWidget *extra)
{
  GraftWindow *self = owner;
  GraftRun *run = graft_queue_running(self->queue);

  self->closing = TRUE;
  if (run != NULL)
    graft_run_halt(run, GRAFT_RUN_PAUSED);
  else
    close_soon(self);
}

static void
discard_and_close(gpointer owner, GtkWidget *extra)
{
  GraftWindow *self = owner;

  show_page(self, &self->wizard, NULL);
  close_soon(self);
}

static gboolean
on_close_request(GraftWindow *self)
{
  if (has_unsaved_draft(self) && !self->closing) {
    ask_to_discard(self, discard_and_close);
    return GDK_EVENT_STOP;
  }
  if (graft_queue_running(self->queue) != NULL) {
    if (!self->closing)
      graft_ask(self, _("Pause Training and Quit?"),
                _("The run is saved, and can be resumed from exactly this point."), NULL,
                _("_Pause and Quit"), on_quit_confirmed);
    return GDK_EVENT_STOP;
  }
  return GDK_EVENT_PROPAGATE;
}

static void
add_actions(GraftWindow *self, const char *const *names, GActionEntry entry)
{
  while ((entry.name = *names++) != NULL)
    g_action_map_add_action_entries(G_ACTION_MAP(self), &entry, 1, self);
}

GraftWindow *
graft_window_new(GtkApplication *application, GraftQueue *queue)
{
  GraftWindow *self =
    g_object_new(GRAFT_TYPE_WINDOW, "application", application, "title", "Graft", NULL);

  add_actions(self,
              GRAFT_STRINGS("home", "new", "continue", "example", "open", "open-folder", "paste",
                            "shortcuts", "about"),
              (GActionEntry){.activate = navigate});
  add_actions(self,
              GRAFT_STRINGS("show", "resume", "edit", "duplicate", "forget", "settings", "rename",
                            "move-up", "move-down"),
              (GActionEntry){.activate = act_on_run, .parameter_type = "ay"});
  add_actions(self, GRAFT_STRINGS("import"),
              (GActionEntry){.activate = import_file, .parameter_type = "ay"});
  self->queue = g_object_ref(queue);
  self->home = graft_view_new("GraftHome", queue, queue);
  self->stack = g_object_new(GTK_TYPE_STACK, "hhomogeneous", FALSE, "vhomogeneous", FALSE, NULL);
  gtk_stack_add_child(GTK_STACK(self->stack), self->home);
  adw_application_window_set_content(
    ADW_APPLICATION_WINDOW(self), g_object_new(ADW_TYPE_TOAST_OVERLAY, "child", self->stack, NULL));
  graft_on_drop(GTK_WIDGET(self), FALSE, (GraftChosen) graft_window_open, self);

  graft_on(self, "close-request", on_close_request, self);
  graft_on(self, "map", on_queue_changed, self);
  graft_on(queue, "changed", on_queue_changed, self);
  return self;
}

static void
graft_window_finalize(GObject *object)
{
  g_clear_object(&GRAFT_WINDOW(object)->next_wizard);
  g_object_unref(GRAFT_WINDOW(object)->queue);
  G_OBJECT_CLASS(graft_window_parent_class)->finalize(object);
}

static void
graft_window_class_init(GraftWindowClass *class)
{
  G_OBJECT_CLASS(class)->finalize = graft_window_finalize;
}

static void
graft_window_init(GraftWindow *self)
{
}
