/* The user's saved recipes, which are chosen as goals are. */
#include "setup/steps.h"

#include "base/file.h"
#include "options/preset.h"
#include "options/saved-recipes.h"

#include <glib/gstdio.h>

typedef struct {
  GraftView view;
  GtkWidget *list, *group;
  GPtrArray *recipes; /* Recipe, one for each row */
  char *doomed;       /* the path that a question is about */
} GraftRecipeList;

typedef struct {
  const GraftGoal *goal;
  char *name, *path;
  GtkWidget *radio;
} Recipe;

static void
recipe_free(gpointer data)
{
  Recipe *recipe = data;

  g_free(recipe->name);
  g_free(recipe->path);
  g_free(recipe);
}

static GPtrArray *
list_recipes(void)
{
  GPtrArray *recipes = g_ptr_array_new_with_free_func(recipe_free);

  for (const GraftGoal *goal = graft_goals; goal->name != NULL; goal++) {
    g_auto(GStrv) names = graft_saved_recipe_list(goal->name);

    for (char **name = names; *name != NULL; name++) {
      Recipe recipe = {goal, g_strdup(*name), graft_saved_recipe_path(goal->name, *name), NULL};
      g_ptr_array_add(recipes, g_memdup2(&recipe, sizeof recipe));
    }
  }
  return recipes;
}

static const Recipe *
recipe_at(GraftRecipeList *self, GtkWidget *control)
{
  GtkWidget *row = gtk_widget_get_ancestor(control, GTK_TYPE_LIST_BOX_ROW);
  return self->recipes->pdata[gtk_list_box_row_get_index(GTK_LIST_BOX_ROW(row))];
}

static void
on_toggled(GraftRecipeList *self, GtkWidget *radio)
{
  GraftDraft *draft = self->view.draft;
  g_autoptr(GraftOptions) options = graft_options_new();
  g_autoptr(GError) error = NULL;

  if (!gtk_check_button_get_active(GTK_CHECK_BUTTON(radio)))
    return;

  const Recipe *recipe = recipe_at(self, radio);
  if (g_strcmp0(recipe->path, draft->recipe) == 0)
    return;
  if (graft_preset_load(options, recipe->path, &error)) {
    graft_draft_set_recipe(draft, recipe->goal->name, recipe->path, options);
  } else {
    gtk_check_button_set_active(GTK_CHECK_BUTTON(radio), FALSE);
    graft_draft_recheck(draft); /* which brings the earlier choice back */
    graft_show_error(GTK_WIDGET(self), _("That Cannot Be Opened"), error);
  }
}

static void reload(GraftRecipeList *self);

static void
on_delete_confirmed(gpointer owner, GtkWidget *extra)
{
  GraftRecipeList *self = owner;
  g_autoptr(GError) error = NULL;

  if (g_unlink(self->doomed) != 0 && !graft_fail_writing(self->doomed, &error))
    graft_show_error(owner, _("The Recipe Was Not Deleted"), error);
  reload(self);
}

static void
ask_to_delete(GraftRecipeList *self, GtkWidget *button)
{
  const Recipe *recipe = recipe_at(self, button);
  g_autofree char *body =
    g_strdup_printf(_("Runs that were made from “%s” keep their settings."), recipe->name);

  g_free(self->doomed);
  self->doomed = g_strdup(recipe->path);
  graft_ask_to_destroy(self, _("Delete This Recipe?"), body, _("_Delete"), on_delete_confirmed);
}

static char *
describe(const Recipe *recipe)
{
  g_autoptr(GraftOptions) options = graft_options_new();

  if (!graft_preset_load(options, recipe->path, NULL))
    return g_strdup(_("This recipe cannot be read."));

  g_autofree char *model =
    g_filename_display_basename(options->model != NULL ? options->model : "–");
  g_autofree char *rank = graft_options_get(options, graft_option_find("rank", NULL));
  return g_strdup_printf(_("%s · %s · network dim %s"), _(recipe->goal->title), model, rank);
}

static GtkWidget *
new_row(GraftRecipeList *self, Recipe *recipe)
{
  g_autofree char *subtitle = describe(recipe);
  AdwActionRow *row = ADW_ACTION_ROW(graft_row(recipe->name, subtitle));
  GtkWidget *delete = graft_icon_button("user-trash-symbolic", _("Delete the Recipe"), NULL);

  recipe->radio = g_object_new(GTK_TYPE_CHECK_BUTTON, "group", self->group, NULL);
  graft_on(recipe->radio, "toggled", on_toggled, self);
  adw_action_row_add_prefix(row, gtk_image_new_from_icon_name(recipe->goal->icon));
  adw_action_row_add_suffix(row,
                            graft_on(graft_styled(delete, "flat"), "clicked", ask_to_delete, self));
  adw_action_row_add_suffix(row, graft_named(graft_centred(recipe->radio), recipe->name));
  adw_action_row_set_activatable_widget(row, recipe->radio);
  return GTK_WIDGET(row);
}

static void
refresh(GraftRecipeList *self)
{
  for (guint i = 0; self->recipes != NULL && i < self->recipes->len; i++) {
    const Recipe *recipe = self->recipes->pdata[i];

    if (g_strcmp0(recipe->path, self->view.draft->recipe) == 0)
      gtk_check_button_set_active(GTK_CHECK_BUTTON(recipe->radio), TRUE);
  }
}

static void
reload(GraftRecipeList *self)
{
  graft_remove_children(self->list);
  g_clear_pointer(&self->recipes, g_ptr_array_unref);
  self->recipes = list_recipes();
  GRAFT_FOR_EACH (Recipe, recipe, self->recipes)
    gtk_list_box_append(GTK_LIST_BOX(self->list), new_row(self, recipe));
  gtk_widget_set_visible(GTK_WIDGET(self), self->recipes->len > 0);
  refresh(self);
}

void
graft_recipe_list_join(GtkWidget *list, GtkWidget *group)
{
  GraftRecipeList *self = GRAFT_CAST(GraftRecipeList, list);

  self->group = group;
  self->list = graft_list();
  gtk_box_append(GTK_BOX(self), graft_section(_("Your recipes"), self->list));
  graft_on(self->view.draft, "recipe-saved", reload, self);
  reload(self);
}

static void
save(gpointer owner, GtkWidget *entry)
{
  GraftDraft *draft = ((GraftView *) owner)->draft;
  g_autofree char *name = g_strstrip(g_strdup(gtk_editable_get_text(GTK_EDITABLE(entry))));
  g_autoptr(GError) error = NULL;

  if (!graft_saved_recipe_write(draft->options, graft_draft_goal(draft)->name, name, &error)) {
    graft_show_error(owner, _("The Recipe Was Not Saved"), error);
    return;
  }
  g_signal_emit_by_name(draft, "recipe-saved");
  graft_toast(owner, _("“%s” is now on the Goal page"), name);
}

void
graft_recipe_ask_to_save(GraftView *view)
{
  GtkWidget *entry =
    g_object_new(GTK_TYPE_ENTRY, "name", "recipe-name", "activates-default", TRUE, NULL);

  graft_ask(view, _("Save as a Recipe"),
            _("A recipe has the model and the training settings, but no dataset, prompts or "
              "device. It replaces one of the same name."),
            graft_named(entry, _("Name")), _("_Save"), save);
}

GRAFT_DEFINE_VIEW(GraftRecipeList, NULL, NULL, refresh, NULL)
{
  GRAFT_OWN(GraftRecipeList, recipes, g_ptr_array_unref);
  GRAFT_OWN(GraftRecipeList, doomed, g_free);
}
