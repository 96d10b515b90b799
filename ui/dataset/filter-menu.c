/* The menu of filters and orders, which is built with fresh counts each time that it opens. */
#include "dataset/parts.h"

#define MAX_BUCKETS 12

static const char *const keys[] = {"filter", "concept", "size", "order", NULL};

/* A folder's name need not be UTF-8, so values are byte strings. */
static void
add_choice(GMenu *menu, const char *key, const char *value, const char *title, guint count)
{
  g_autoptr(GString) label = g_string_new(title);
  g_autofree char *action = g_strconcat("show.", key, NULL);

  g_string_replace(label, "_", "__", 0);
  if (count > 0)
    g_string_append_printf(label, " (%u)", count);

  g_autoptr(GMenuItem) item = g_menu_item_new(label->str, NULL);
  g_menu_item_set_action_and_target(item, action, "^ay", value);
  g_menu_append_item(menu, item);
}

/* One that would show nothing is left out, unless it is the chosen one. */
static GMenu *
list_filters(GraftBrowser *browser, const char *key, const GraftFilter *filters)
{
  GMenu *menu = g_menu_new();
  guint total = graft_dataset_store_count(browser->dataset);
  g_autofree const GraftDatasetItem **items = g_new(const GraftDatasetItem *, total);

  for (guint i = 0; i < total; i++)
    items[i] = graft_dataset_store_item(browser->dataset, i);
  for (const GraftFilter *filter = filters; filter->name != NULL; filter++) {
    guint count = 0;

    for (guint i = 0; i < total; i++)
      count += graft_filter_holds(filter, browser, items[i]);
    if (count > 0 || g_str_equal(filter->name, graft_browser_get(browser, key)))
      add_choice(menu, key, filter->name, _(filter->title), filter > filters ? count : 0);
  }
  return menu;
}

static GMenu *
list_sizes(GraftBrowser *browser)
{
  const GArray *tallies = browser->dataset->buckets;
  g_autoptr(GMenu) buckets = g_menu_new();
  GMenu *menu = list_filters(browser, "size", graft_size_filters);

  for (guint i = 0; i < MIN(tallies->len, MAX_BUCKETS); i++) {
    const GraftTally *tally = &g_array_index(tallies, GraftTally, i);

    add_choice(buckets, "size", tally->name, tally->name, tally->count);
  }
  g_menu_append_section(menu, _("Buckets"), G_MENU_MODEL(buckets));
  return menu;
}

static GMenu *
list_concepts(const GraftBrowser *browser)
{
  GMenu *menu = g_menu_new();

  add_choice(menu, "concept", "", _("All Concepts"), 0);
  GRAFT_FOR_EACH (const GraftFolderScan, scan, browser->dataset->scans) {
    g_autofree char *name = g_filename_display_basename(scan->folders.images);

    if (scan->dataset != NULL && !graft_folder_scan_is_for_class(scan))
      add_choice(menu, "concept", scan->folders.images, name,
                 graft_dataset_count_all(scan->dataset));
  }
  return menu;
}

static void
build_menu(GtkMenuButton *button, gpointer browser)
{
  g_autoptr(GMenu) menu = g_menu_new(), more = g_menu_new(), orders = g_menu_new();
  g_autoptr(GMenu) filters = list_filters(browser, "filter", graft_filters),
                   sizes = list_sizes(browser), concepts = list_concepts(browser);

  for (const GraftOrder *order = graft_orders; order->name != NULL; order++)
    add_choice(orders, "order", order->name, _(order->title), 0);
  if (g_menu_model_get_n_items(G_MENU_MODEL(concepts)) > 2)
    g_menu_append_submenu(more, _("_Concept"), G_MENU_MODEL(concepts));
  g_menu_append_submenu(more, _("Si_ze"), G_MENU_MODEL(sizes));
  g_menu_append_submenu(more, _("_Sort"), G_MENU_MODEL(orders));
  g_menu_append_section(menu, NULL, G_MENU_MODEL(filters));
  g_menu_append_section(menu, NULL, G_MENU_MODEL(more));
  gtk_menu_button_set_menu_model(button, G_MENU_MODEL(menu));
}

static void
on_chosen(GraftBrowser *browser, GVariant *value, GAction *action)
{
  graft_browser_set(browser, g_action_get_name(action), g_variant_get_bytestring(value));
}

static void
update_state(GSimpleAction *action, GraftBrowser *browser)
{
  const char *value = graft_browser_get(browser, g_action_get_name(G_ACTION(action)));

  g_simple_action_set_state(action, g_variant_new_bytestring(value));
}

static void
update_style(GtkWidget *button, GraftBrowser *browser)
{
  graft_set_style(button, "suggested-action", graft_browser_is_filtered(browser));
}

void
graft_filter_menu_bind(GtkWidget *button, GraftBrowser *browser)
{
  g_autoptr(GSimpleActionGroup) actions = g_simple_action_group_new();

  for (const char *const *key = keys; *key != NULL; key++) {
    g_autoptr(GSimpleAction) action =
      g_simple_action_new_stateful(*key, G_VARIANT_TYPE_BYTESTRING, g_variant_new_bytestring(""));

    graft_on(browser, "changed", update_state, action);
    g_action_map_add_action(G_ACTION_MAP(actions),
                            graft_on(action, "activate", on_chosen, browser));
  }
  gtk_widget_insert_action_group(button, "show", G_ACTION_GROUP(actions));
  gtk_menu_button_set_create_popup_func(GTK_MENU_BUTTON(button), build_menu, browser, NULL);
  graft_on(browser, "changed", update_style, button);
}
