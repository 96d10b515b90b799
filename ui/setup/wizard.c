#include "setup/wizard.h"

#include "options/preset.h"
#include "setup/steps.h"

enum { GOAL, MODEL, DATASET, TRAINING, DEVICE, REVIEW, N_STEPS };

static const struct {
  const char *title, *type;
} steps[N_STEPS] = {
  {N_("Goal"), "GraftGoalStep"},       {N_("Model"), "GraftModelStep"},
  {N_("Dataset"), "GraftDatasetStep"}, {N_("Training"), "GraftTrainingStep"},
  {N_("Device"), "GraftDeviceStep"},   {N_("Review"), "GraftReviewStep"},
};

struct GraftWizard {
  GraftView view;
  char *preset;
  int step;
  GtkWidget *tabs[N_STEPS], *pages[N_STEPS]; /* a page is built when it is first shown */
  GtkWidget *tab_bar, *stack, *status, *fix, *next, *start, *more;
};

static guint started_signal;

/* The step that has the option's row, or N_STEPS if only the editor has. */
static int
step_of(const GraftOption *option)
{
  static const int by_group[GRAFT_N_GROUPS] = {
    [GRAFT_GROUP_MODEL] = MODEL,       [GRAFT_GROUP_IMAGES] = TRAINING,
    [GRAFT_GROUP_PRIOR] = TRAINING,    [GRAFT_GROUP_OUTPUT] = REVIEW,
    [GRAFT_GROUP_ADAPTER] = TRAINING,  [GRAFT_GROUP_TRAINING] = TRAINING,
    [GRAFT_GROUP_OPTIMIZER] = N_STEPS, [GRAFT_GROUP_NOISE] = N_STEPS,
    [GRAFT_GROUP_DEVICE] = DEVICE,     [GRAFT_GROUP_VALIDATION] = REVIEW,
    [GRAFT_GROUP_CALL] = N_STEPS,      [GRAFT_GROUP_CLIPS] = TRAINING,
    [GRAFT_GROUP_ROBOT] = DATASET,
  };

  if (g_strv_contains(GRAFT_STRINGS("images", "reference-images", "trigger", "concept"),
                      option->key))
    return DATASET;
  if (option->group == GRAFT_GROUP_PRIOR ||
      g_strv_contains(
        GRAFT_STRINGS("optimizer", "alpha", "adapter", "schedule", "warmup", "train-text-encoder"),
        option->key))
    return TRAINING;
  if (g_strv_contains(GRAFT_STRINGS("text-encoder", "text-encoder-2", "vae", "variant"),
                      option->key))
    return MODEL;
  if (g_strv_contains(GRAFT_STRINGS("vram", "ram", "weights"), option->key))
    return DEVICE;
  return option->flags & GRAFT_ADVANCED ? N_STEPS : by_group[option->group];
}

/* The first problem of this step. The last step answers for all. */
static const GraftOption *
problem_here(GraftWizard *self)
{
  for (const GraftOption *option = graft_option_table; option->key != NULL; option++)
    if ((self->step == REVIEW || step_of(option) == self->step) &&
        graft_draft_problem(self->view.draft, option->key) != NULL)
      return option;
  return NULL;
}

/* Nobody has made a mistake who has only just come to a step. */
static gboolean
is_still_to_choose(const GraftDraft *draft, const char *key)
{
  return !g_hash_table_contains(draft->refused, key) &&
         ((g_str_equal(key, "model") && draft->options->model == NULL) ||
          (g_str_equal(key, "images") && !graft_options_has_dataset(draft->options)) ||
          (g_str_equal(key, "reference-images") && !draft->has_references));
}

static void
refresh(GraftWizard *self)
{
  const GraftOption *problem = problem_here(self);
  gboolean last = self->step == REVIEW, settled = graft_draft_is_settled(self->view.draft);
  gboolean is_ready = last && settled && problem == NULL, is_new = self->view.draft->run == NULL,
           is_idle = graft_queue_running(self->view.queue) == NULL;
  const char *message =
    problem != NULL ? graft_draft_problem(self->view.draft, problem->key) : NULL;

  /* The model's side panel is in sight however far the page has scrolled. */
  if (self->step == MODEL && problem != NULL && graft_model_step_has_row(problem->key))
    graft_label_printf(self->status, _("Check “%s”."), _(problem->label));
  else
    graft_label_show(self->status, message == NULL && last && !settled ? _("Checking…") : message);
  gtk_widget_set_visible(self->status, TRUE);
  graft_set_style(self->status, "error",
                  message != NULL && (last || !is_still_to_choose(self->view.draft, problem->key)));
  gtk_widget_set_visible(self->fix, problem != NULL && step_of(problem) != self->step);
  gtk_widget_set_visible(self->next, !last);
  gtk_widget_set_visible(self->start, last);
  gtk_widget_set_visible(self->more, last && is_new);
  gtk_button_set_label(GTK_BUTTON(self->start), !is_new   ? _("_Save Changes")
                                                : is_idle ? _("_Start Training")
                                                          : _("_Add to Queue"));
  gtk_widget_action_set_enabled(GTK_WIDGET(self), "wizard.back", self->step > 0);
  gtk_widget_action_set_enabled(GTK_WIDGET(self), "wizard.next", !last);
  gtk_widget_action_set_enabled(GTK_WIDGET(self), "wizard.start", is_ready);
  gtk_widget_action_set_enabled(GTK_WIDGET(self), "wizard.later", is_ready && is_new && is_idle);
  gtk_widget_action_set_enabled(GTK_WIDGET(self), "wizard.sweep", is_ready && is_new);
}

static void
go_to(GraftWizard *self, int step)
{
  if (self->pages[step] == NULL) {
    self->pages[step] = graft_view_new(steps[step].type, self->view.queue, self->view.draft);
    gtk_stack_add_child(GTK_STACK(self->stack), self->pages[step]);
  }
  self->step = step;
  gtk_stack_set_visible_child(GTK_STACK(self->stack), self->pages[step]);
  gtk_toggle_button_set_active(GTK_TOGGLE_BUTTON(self->tabs[step]), TRUE);
  refresh(self);
}

static void
on_tab_toggled(GraftWizard *self)
{
  for (int step = 0; step < N_STEPS; step++)
    if (step != self->step && gtk_toggle_button_get_active(GTK_TOGGLE_BUTTON(self->tabs[step])))
      go_to(self, step);
}

static void
move(GraftWizard *self, const char *action)
{
  go_to(self, self->step + (g_str_equal(action, "wizard.next") ? 1 : -1));
}

static void
show_problem(GraftWizard *self)
{
  const GraftOption *problem = problem_here(self);

  if (problem != NULL && step_of(problem) == N_STEPS)
    graft_option_editor_show(GTK_WIDGET(self), self->view.draft, problem->key);
  else if (problem != NULL)
    go_to(self, step_of(problem));
}

static void
start(GraftWizard *self, const char *action)
{
  const GraftDraft *draft = self->view.draft;
  GraftQueue *queue = self->view.queue;
  gboolean is_later = g_str_equal(action, "wizard.later");
  g_autoptr(GraftRun) run =
    draft->run != NULL ? g_object_ref(draft->run) : graft_run_new(draft->options);

  if (draft->run == NULL) {
    (is_later ? graft_queue_add_for_later : graft_queue_add)(queue, run);
  } else {
    graft_run_edit(run, draft->options);
    if (graft_queue_find(queue, run->options->output) != run) /* it was removed meanwhile */
      graft_queue_add_for_later(queue, run);
  }
  g_signal_emit(self, started_signal, 0, is_later ? NULL : run);
}

static void
show_sweep(GraftWizard *self)
{
  graft_sweep_show(GTK_WIDGET(self), self->view.draft);
}

static void
show_all_options(GraftWizard *self)
{
  graft_option_editor_show(GTK_WIDGET(self), self->view.draft, NULL);
}

/* While a field holds text that its option refuses, the option has an older value. */
static gboolean
check_fields(const GraftWizard *self, GError **error)
{
  GHashTableIter iter;
  gpointer message = NULL;

  g_hash_table_iter_init(&iter, self->view.draft->refused);
  return !g_hash_table_iter_next(&iter, NULL, &message) ||
         graft_refuse(error, "%s", (char *) message);
}

void
graft_wizard_save_as(GraftWizard *wizard, const char *path)
{
  g_autofree char *name = g_filename_display_basename(path), *kept = g_strdup(path);
  g_autoptr(GError) error = NULL;

  if (!check_fields(wizard, &error) ||
      !graft_preset_save(wizard->view.draft->options, path, &error)) {
    graft_show_error(GTK_WIDGET(wizard), _("The Preset Was Not Saved"), error);
    return;
  }
  g_free(wizard->preset);
  wizard->preset = g_steal_pointer(&kept);
  wizard->view.draft->unsaved = FALSE;
  graft_toast(GTK_WIDGET(wizard), _("Saved %s"), name);
}

static void
save(GraftWizard *self, const char *action)
{
  g_autofree char *name = g_strconcat(self->view.draft->options->name, ".graft", NULL);

  if (self->preset != NULL && g_str_equal(action, "wizard.save"))
    graft_wizard_save_as(self, self->preset);
  else
    graft_choose(self, GRAFT_CHOOSE_NEW_FILE, _("Save Preset"), name,
                 (GraftChosen) graft_wizard_save_as);
}

static void
save_recipe(GraftWizard *self)
{
  g_autoptr(GError) error = NULL;

  if (check_fields(self, &error))
    graft_recipe_ask_to_save(&self->view);
  else
    graft_show_error(GTK_WIDGET(self), _("The Recipe Was Not Saved"), error);
}

static void
copy_command(GraftWizard *self)
{
  g_autofree char *command = graft_preset_to_command(self->view.draft->options),
                  *valid = g_utf8_make_valid(command, -1);
  g_autoptr(GError) error = NULL;

  if (!check_fields(self, &error)) {
    graft_toast(GTK_WIDGET(self), "%s", error->message);
    return;
  }
  gdk_clipboard_set_text(gtk_widget_get_clipboard(GTK_WIDGET(self)), valid);
  graft_toast(GTK_WIDGET(self), _("Command line copied"));
}

static void
focus_content(GraftWizard *self)
{
  if (!gtk_widget_child_focus(self->stack, GTK_DIR_TAB_FORWARD))
    gtk_widget_grab_focus(self->next);
}

GtkWidget *
graft_wizard_new(GraftDraft *draft, const char *preset)
{
  GraftWizard *self = graft_view_new("GraftWizard", draft->queue, draft);

  self->preset = g_strdup(preset);
  for (int step = 0; step < N_STEPS; step++) {
    self->tabs[step] =
      g_object_new(GTK_TYPE_TOGGLE_BUTTON, "label", _(steps[step].title), "has-frame", FALSE,
                   "group", step > 0 ? self->tabs[0] : NULL, NULL);
    gtk_box_append(GTK_BOX(self->tab_bar),
                   graft_on(self->tabs[step], "clicked", on_tab_toggled, self));
  }
  graft_on(draft->queue, "changed", refresh, self);
  go_to(self, draft->goal == NULL ? REVIEW : GOAL);
  return GTK_WIDGET(self);
}

GraftDraft *
graft_wizard_draft(GraftWizard *wizard)
{
  return wizard->view.draft;
}

void
graft_wizard_use_model(GraftWizard *wizard, const char *folder)
{
  graft_draft_set(wizard->view.draft, "model", folder);
  go_to(wizard, MODEL);
}

void
graft_wizard_use_images(GraftWizard *wizard, const char *folder)
{
  /* An edit asks for its references first. */
  gboolean references = graft_draft_is_edit(wizard->view.draft) &&
                        wizard->view.draft->options->reference_images == NULL;

  graft_draft_set(wizard->view.draft, references ? "reference-images" : "images", folder);
  if (wizard->step != GOAL)
    go_to(wizard, DATASET);
  else
    graft_toast(GTK_WIDGET(wizard), _("The images are added"));
}

GRAFT_DEFINE_VIEW(GraftWizard, "setup/wizard.ui", NULL, refresh, NULL)
{
  GRAFT_BIND_CHILDREN(GraftWizard, tab_bar, stack, status, fix, next, start);
  GRAFT_BIND_CHILDREN(GraftWizard, more);
  GRAFT_BIND_CALLBACKS(focus_content);
  started_signal = g_signal_new("started", G_TYPE_FROM_CLASS(class), G_SIGNAL_RUN_LAST, 0, NULL,
                                NULL, NULL, G_TYPE_NONE, 1, GRAFT_TYPE_RUN);
  GRAFT_ADD_ACTION("wizard.back", move, "<Alt>Left");
  GRAFT_ADD_ACTION("wizard.next", move, "<Alt>Right");
  GRAFT_ADD_ACTION("wizard.show-problem", show_problem, NULL);
  GRAFT_ADD_ACTION("wizard.start", start, "<Control>Return");
  GRAFT_ADD_ACTION("wizard.later", start, NULL);
  GRAFT_ADD_ACTION("wizard.sweep", show_sweep, NULL);
  GRAFT_ADD_ACTION("wizard.all-options", show_all_options, "<Control>comma");
  GRAFT_ADD_ACTION("wizard.save", save, "<Control>s");
  GRAFT_ADD_ACTION("wizard.save-as", save, "<Control><Shift>s");
  GRAFT_ADD_ACTION("wizard.save-recipe", save_recipe, NULL);
  GRAFT_ADD_ACTION("wizard.copy-command", copy_command, NULL);
  GRAFT_OWN(GraftWizard, preset, g_free);
}
