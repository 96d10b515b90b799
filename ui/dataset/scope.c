/* A question that ends with the choice of the images that its action is for. */
#include "dataset/parts.h"

/* Each choice holds its items as they were when it was offered. Takes both @label and @items. */
static void
add_choice(GtkWidget *choices, char *label, GPtrArray *items, gboolean is_chosen)
{
  GtkWidget *button = graft_question_check_button(label, FALSE);

  gtk_check_button_set_group(GTK_CHECK_BUTTON(button),
                             GTK_CHECK_BUTTON(gtk_widget_get_first_child(choices)));
  g_object_set_data_full(G_OBJECT(button), "items", items, (GDestroyNotify) g_ptr_array_unref);
  gtk_box_append(GTK_BOX(choices), button);
  if (is_chosen)
    gtk_check_button_set_active(GTK_CHECK_BUTTON(button), TRUE);
  g_free(label);
}

static GtkWidget *
new_choices(GraftBrowser *browser, gboolean prefers_current)
{
  GtkWidget *choices = graft_vbox(0, NULL);
  GPtrArray *shown = graft_browser_list_shown(browser);
  guint all = graft_dataset_store_count(browser->dataset),
        selected = graft_browser_count_selected(browser);

  add_choice(choices,
             shown->len == all
               ? g_strdup(_("All images"))
               : g_strdup_printf(ngettext("The %u image that is shown, out of %u",
                                          "The %u images that are shown, out of %u", shown->len),
                                 shown->len, all),
             shown, TRUE);
  if (selected > 0)
    add_choice(choices,
               selected == 1 ? g_strdup(_("The selected image"))
                             : g_strdup_printf(_("The %u selected images"), selected),
               graft_browser_list_selected(browser), selected > 1 || prefers_current);
  return choices;
}

static void
on_confirmed(gpointer owner, GtkWidget *content)
{
  GtkWidget *choices = gtk_widget_get_last_child(content),
            *button = gtk_widget_get_first_child(choices);
  GraftScopeChosen chosen = g_object_get_data(G_OBJECT(content), "chosen");

  while (!gtk_check_button_get_active(GTK_CHECK_BUTTON(button)))
    button = gtk_widget_get_next_sibling(button);
  chosen(owner, g_object_get_data(G_OBJECT(button), "items"), gtk_widget_get_prev_sibling(choices));
}

void
graft_ask_for_scope(gpointer owner, GraftScopeQuestion question, GtkWidget *fields)
{
  GtkWidget *content = graft_vbox(12, fields, NULL);

  gtk_box_append(GTK_BOX(content),
                 new_choices(((GraftView *) owner)->browser, question.prefers_current));
  g_object_set_data(G_OBJECT(content), "chosen", question.chosen);
  graft_ask(owner, question.heading, question.body, content, question.action, on_confirmed);
}
