#include "setup/steps.h"

typedef struct {
  GraftView view;
  GtkWidget *list, *recipes;
} GraftGoalStep;

static void
on_goal_toggled(GtkCheckButton *button, GraftDraft *draft)
{
  const char *goal = g_intern_string(gtk_widget_get_name(GTK_WIDGET(button)));

  if (gtk_check_button_get_active(button) &&
      (g_strcmp0(goal, draft->goal) != 0 || draft->recipe != NULL))
    graft_draft_set_goal(draft, goal);
}

static void
refresh_goal(GtkWidget *radio, GraftDraft *draft)
{
  if (g_strcmp0(gtk_widget_get_name(radio), draft->goal) == 0 && draft->recipe == NULL)
    gtk_check_button_set_active(GTK_CHECK_BUTTON(radio), TRUE);
}

static void
set_up(GraftGoalStep *self)
{
  GraftDraft *draft = self->view.draft;
  GtkWidget *first = NULL;

  for (const GraftGoal *goal = graft_goals; goal->name != NULL; goal++) {
    AdwActionRow *row = ADW_ACTION_ROW(graft_row(_(goal->title), _(goal->advice)));
    GtkWidget *radio =
      g_object_new(GTK_TYPE_CHECK_BUTTON, "name", goal->name, "group", first, NULL);

    first = first != NULL ? first : radio;
    adw_action_row_add_prefix(row, g_object_new(GTK_TYPE_IMAGE, "icon-name", goal->icon,
                                                "pixel-size", 32, "margin-top", 14, "margin-bottom",
                                                14, "margin-end", 6, NULL));
    adw_action_row_add_suffix(row, graft_named(graft_centred(radio), _(goal->title)));
    adw_action_row_set_activatable_widget(row, radio);
    refresh_goal(radio, graft_on(draft, "changed", refresh_goal, radio));
    g_signal_connect_object(radio, "toggled", G_CALLBACK(on_goal_toggled), draft, 0);
    gtk_list_box_append(GTK_LIST_BOX(self->list), GTK_WIDGET(row));
  }
  graft_recipe_list_join(self->recipes, first);
}

GRAFT_DEFINE_VIEW(GraftGoalStep, "setup/goal-step.ui", set_up, NULL, NULL)
{
  GRAFT_BIND_CHILDREN(GraftGoalStep, list, recipes);
}
