/* For a draft that edits a run: what has changed, and what that means for resuming. */
#include "setup/steps.h"

typedef struct {
  GraftView view;
  GtkWidget *hint, *list;
} GraftRunChanges;

static const char *
explain(const GraftRun *run, const GraftOptions *options, const GraftOption *option)
{
  if (!graft_run_can_change(run, option))
    return _("The run cannot resume with this change.");
  if (g_str_equal(option->key, "steps") || g_str_equal(option->key, "epochs"))
    return options->schedule == GRAFT_LR_CONSTANT
             ? _("The run only ends at another step.")
             : _("The rest of the LR schedule is fitted to the new length.");
  if (g_str_equal(option->key, "model"))
    return _("Only a model with the same layers can take over the checkpoint.");
  if (option->flags & GRAFT_SHAPES_RESULT || option->group == GRAFT_GROUP_IMAGES ||
      option->group == GRAFT_GROUP_PRIOR)
    return _("This changes what the remaining steps learn. The steps so far stay as they are.");
  if (g_strv_contains(
        GRAFT_STRINGS("device", "precision", "int8-products", "int8-attention", "threads"),
        option->key))
    return _("The remaining steps may round differently.");
  return _("This does not change what is learned.");
}

static void
refresh(GraftRunChanges *self)
{
  const GraftRun *run = self->view.draft->run;
  const GraftOptions *options = self->view.draft->options;

  gtk_widget_set_visible(GTK_WIDGET(self), run != NULL);
  if (run == NULL)
    return;

  g_autofree char *name = graft_run_title(run);
  if (run->begun)
    graft_label_printf(self->hint,
                       _("You are editing “%s”, which resumes from step %d. Its folder, its name, "
                         "its optimizer and the LoRA’s shape are fixed."),
                       name, run->step);
  else
    graft_label_printf(
      self->hint, _("You are editing “%s”. It has not begun, so everything can change."), name);
  graft_remove_children(self->list);
  for (const GraftOption *option = graft_option_table; option->group != GRAFT_GROUP_CALL;
       option++) {
    if (!graft_options_differ(run->options, options, option))
      continue;

    g_autofree char *before = graft_option_display(run->options, option),
                    *now = graft_option_display(options, option);
    g_autofree char *title = g_strdup_printf("%s: %s → %s", _(option->label), before, now);
    gtk_list_box_append(GTK_LIST_BOX(self->list),
                        graft_row(title, run->begun ? explain(run, options, option) : NULL));
  }
  gtk_widget_set_visible(self->list, gtk_widget_get_first_child(self->list) != NULL);
}

static void
set_up(GraftRunChanges *self)
{
  self->hint = graft_label("", "heading");
  self->list = graft_list();
  gtk_box_set_spacing(GTK_BOX(self), 9);
  gtk_box_append(GTK_BOX(self), self->hint);
  gtk_box_append(GTK_BOX(self), self->list);
}

GRAFT_DEFINE_VIEW(GraftRunChanges, NULL, set_up, refresh, NULL)
{
}
