#include "setup/option-row.h"

/* The last stands for any other text. */
static const struct {
  const char *value, *title;
} choices[] = {
  {"auto", N_("Automatic")},
  {"attention", N_("Attention")},
  {"attention-mlp", N_("Attention and MLP")},
  {"linear", N_("All linear layers of the blocks")},
  {"all", N_("All layers, with convolutions")},
  {NULL, N_("Regular expression")},
};

static guint
find_choice(const GraftDraft *draft)
{
  guint i = 0;

  while (choices[i].value != NULL &&
         g_ascii_strcasecmp(choices[i].value, draft->options->layers) != 0)
    i++;
  return i;
}

/* It stays on the expression while that is typed, even if it spells a choice on the way. */
static void
refresh(GtkDropDown *menu, GraftDraft *draft)
{
  GtkWidget *entry = g_object_get_data(G_OBJECT(menu), "entry");
  const char *shown = g_object_get_data(G_OBJECT(menu), "shown");
  gboolean is_typing = gtk_widget_get_visible(entry) && gtk_widget_get_focus_child(entry) != NULL;

  if (g_strcmp0(shown, draft->options->layers) == 0)
    return;
  g_object_set_data_full(G_OBJECT(menu), "shown", g_strdup(draft->options->layers), g_free);
  if (!is_typing)
    gtk_drop_down_set_selected(menu, find_choice(draft));
}

static void
on_chosen(GtkDropDown *menu, GParamSpec *property, GraftDraft *draft)
{
  guint chosen = gtk_drop_down_get_selected(menu);
  gboolean is_other = choices[chosen].value == NULL;

  gtk_widget_set_visible(g_object_get_data(G_OBJECT(menu), "entry"), is_other);
  gtk_widget_set_hexpand(GTK_WIDGET(menu), !is_other);
  if (!is_other && chosen != find_choice(draft))
    graft_draft_set(draft, "layers", choices[chosen].value);
}

GtkWidget *
graft_layer_menu_new(GraftDraft *draft, GtkWidget *entry)
{
  GtkStringList *titles = gtk_string_list_new(NULL);

  for (gsize i = 0; i < G_N_ELEMENTS(choices); i++)
    gtk_string_list_append(titles, _(choices[i].title));

  GtkDropDown *menu = GTK_DROP_DOWN(gtk_drop_down_new(G_LIST_MODEL(titles), NULL));
  gtk_widget_set_name(GTK_WIDGET(menu), "layer-menu");
  g_object_set_data_full(G_OBJECT(menu), "entry", g_object_ref(entry), g_object_unref);
  refresh(menu, graft_on(draft, "changed", refresh, menu));
  on_chosen(menu, NULL, draft);
  g_signal_connect_object(menu, "notify::selected", G_CALLBACK(on_chosen), draft, 0);
  return graft_named(GTK_WIDGET(menu), _("Target layers"));
}
