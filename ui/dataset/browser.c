#include "dataset/browser.h"

#include "widgets.h"

G_DEFINE_FINAL_TYPE(GraftBrowser, graft_browser, G_TYPE_OBJECT)

static guint changed_signal;

static void
changed(GraftBrowser *self)
{
  g_signal_emit(self, changed_signal, 0);
}

guint
graft_browser_count_shown(const GraftBrowser *browser)
{
  return g_list_model_get_n_items(G_LIST_MODEL(browser->selection));
}

guint
graft_browser_count_selected(const GraftBrowser *browser)
{
  g_autoptr(GtkBitset) selected = gtk_selection_model_get_selection(browser->selection);
  return (guint) gtk_bitset_get_size(selected);
}

/* The dataset store keeps it alive. */
GraftDatasetItem *
graft_browser_item(const GraftBrowser *browser, guint position)
{
  g_autoptr(GraftDatasetItem) item =
    g_list_model_get_item(G_LIST_MODEL(browser->selection), position);
  return item;
}

static guint
find(const GraftBrowser *self, const GraftDatasetItem *item)
{
  if (item == NULL || graft_browser_item(self, self->position) == item)
    return item != NULL ? self->position : GTK_INVALID_LIST_POSITION;
  for (guint i = 0; i < graft_browser_count_shown(self); i++)
    if (graft_browser_item(self, i) == item)
      return i;
  return GTK_INVALID_LIST_POSITION;
}

guint
graft_browser_position(GraftBrowser *browser)
{
  return browser->position = find(browser, browser->current);
}

static void
make_current(GraftBrowser *self, guint position)
{
  self->position = position;
  g_set_object(&self->current, graft_browser_item(self, position));
  if (self->current != NULL)
    g_set_object(&self->last_current, self->current);
  changed(self);
}

static void
select_alone(GraftBrowser *self, guint position)
{
  if (position < graft_browser_count_shown(self))
    gtk_selection_model_select_item(self->selection, position, TRUE);
}

void
graft_browser_step(GraftBrowser *browser, int by)
{
  if (graft_browser_position(browser) != GTK_INVALID_LIST_POSITION)
    select_alone(browser, browser->position + by);
}

void
graft_browser_select(GraftBrowser *browser, GraftDatasetItem *item)
{
  select_alone(browser, find(browser, item));
}

/* Reading the folder again replaces the items. */
static guint
find_last_current(const GraftBrowser *self)
{
  for (guint i = 0; self->last_current != NULL && i < graft_browser_count_shown(self); i++)
    if (g_str_equal(graft_browser_item(self, i)->path, self->last_current->path))
      return i;
  return 0;
}

/* Some image is selected whenever there is one: the same as before, if that is still shown. */
static void
restore_selection(gpointer data)
{
  GraftBrowser *self = data;
  guint position = graft_browser_position(self);

  self->idle = 0;
  if (position == GTK_INVALID_LIST_POSITION && gtk_filter_list_model_get_pending(self->shown) > 0 &&
      self->current != NULL)
    return;
  if (position == GTK_INVALID_LIST_POSITION)
    position = find_last_current(self);
  if (graft_browser_count_selected(self) == 0)
    select_alone(self, position);
  if (!gtk_selection_model_is_selected(self->selection, position)) {
    g_autoptr(GtkBitset) selected = gtk_selection_model_get_selection(self->selection);
    position = gtk_bitset_get_minimum(selected);
  }
  make_current(self, position);
}

static void
restore_selection_soon(GraftBrowser *self)
{
  if (self->idle == 0)
    self->idle = g_timeout_add_once(0, restore_selection, self);
}

/* One image that joins the selection becomes the current one. */
static void
on_selection_changed(GraftBrowser *self, guint first, guint count)
{
  g_autoptr(GtkBitset) selected = gtk_selection_model_get_selection(self->selection);

  if (gtk_bitset_is_empty(selected))
    restore_selection_soon(self);
  else if (count == 1 && gtk_bitset_contains(selected, first))
    make_current(self, first);
  else if (gtk_bitset_contains(selected, graft_browser_position(self)))
    changed(self);
  else
    make_current(self, gtk_bitset_get_minimum(selected));
}

GPtrArray *
graft_browser_list_shown(GraftBrowser *browser)
{
  GPtrArray *items = g_ptr_array_new_with_free_func(g_object_unref);

  if (gtk_filter_list_model_get_pending(browser->shown) > 0) { /* finishes a search */
    gtk_filter_list_model_set_incremental(browser->shown, FALSE);
    gtk_filter_list_model_set_incremental(browser->shown, TRUE);
  }
  for (guint i = 0; i < graft_browser_count_shown(browser); i++)
    g_ptr_array_add(items, g_object_ref(graft_browser_item(browser, i)));
  return items;
}

GPtrArray *
graft_browser_list_selected(const GraftBrowser *browser)
{
  g_autoptr(GtkBitset) selected = gtk_selection_model_get_selection(browser->selection);
  GPtrArray *items = g_ptr_array_new_with_free_func(g_object_unref);
  GtkBitsetIter iter;
  guint position = 0;

  for (gboolean is_valid = gtk_bitset_iter_init_first(&iter, selected, &position); is_valid;
       is_valid = gtk_bitset_iter_next(&iter, &position))
    g_ptr_array_add(items, g_object_ref(graft_browser_item(browser, position)));
  return items;
}

gboolean
graft_browser_selects_excluded(const GraftBrowser *browser)
{
  g_autoptr(GPtrArray) items = graft_browser_list_selected(browser);
  gboolean has_any = FALSE;

  GRAFT_FOR_EACH (const GraftDatasetItem, item, items) {
    if (graft_dataset_item_is_included(item))
      return FALSE;
    has_any |= item->curation.is_excluded;
  }
  return has_any;
}

gboolean
graft_browser_is_filtered(const GraftBrowser *browser)
{
  return *browser->filter != '\0' || *browser->concept != '\0' || *browser->size != '\0';
}

static gboolean
match(gpointer item, gpointer browser)
{
  return graft_browser_shows(browser, item);
}

static int
compare(const void *a, const void *b, gpointer browser)
{
  return graft_browser_compare(browser, a, b);
}

/* An edit does not call this, so that an image stays in view while it is worked on. */
static void
arrange(GraftBrowser *self)
{
  gboolean sorts = *self->order != '\0' || g_str_equal(self->filter, "duplicates"),
           filters = graft_browser_is_filtered(self) || *self->search != '\0';
  g_autoptr(GtkCustomSorter) sorter = sorts ? gtk_custom_sorter_new(compare, self, NULL) : NULL;
  g_autoptr(GtkCustomFilter) filter = filters ? gtk_custom_filter_new(match, self, NULL) : NULL;

  g_free(self->folded_search);
  self->folded_search = g_utf8_casefold(self->search, -1);
  for (self->chosen_filter = graft_filters; !g_str_equal(self->chosen_filter->name, self->filter);)
    self->chosen_filter++;
  if (sorts || gtk_sort_list_model_get_sorter(self->sorted) != NULL)
    gtk_sort_list_model_set_sorter(self->sorted, GTK_SORTER(sorter));
  if (filters || gtk_filter_list_model_get_filter(self->shown) != NULL)
    gtk_filter_list_model_set_filter(self->shown, GTK_FILTER(filter));
}

static char **
setting_of(GraftBrowser *self, const char *key)
{
  static const char *const keys[] = {"search", "filter", "concept", "size", "order"};
  char **settings[] = {&self->search, &self->filter, &self->concept, &self->size, &self->order};
  gsize i = 0;

  while (i < G_N_ELEMENTS(keys) - 1 && !g_str_equal(keys[i], key))
    i++;
  return settings[i];
}

static void
set(GraftBrowser *self, const char *key, const char *value)
{
  char *copy = g_strdup(value);

  g_free(*setting_of(self, key));
  *setting_of(self, key) = copy;
}

const char *
graft_browser_get(GraftBrowser *browser, const char *key)
{
  return *setting_of(browser, key);
}

void
graft_browser_set(GraftBrowser *browser, const char *key, const char *value)
{
  set(browser, key, value);
  arrange(browser);
  changed(browser);
}

void
graft_browser_show_only(GraftBrowser *browser, const char *filter)
{
  set(browser, "search", "");
  set(browser, "concept", "");
  set(browser, "size", "");
  graft_browser_set(browser, "filter", filter);
}

void
graft_browser_set_mode(GraftBrowser *browser, GraftMode mode)
{
  browser->mode = mode;
  if (mode != GRAFT_MODE_GRID) /* what is excluded there must be what is seen */
    graft_browser_select(browser, browser->current);
  changed(browser);
}

void
graft_browser_show_masks(GraftBrowser *browser, gboolean shows)
{
  browser->shows_masks = shows;
  changed(browser);
}

static gboolean
has_folder(const GraftDatasetStore *dataset, const char *folder)
{
  GRAFT_FOR_EACH (const GraftFolderScan, scan, dataset->wanted)
    if (g_str_equal(scan->folders.images, folder))
      return TRUE;
  return FALSE;
}

/* Those of the newest run that has trained on one of the folders. */
static void
read_losses(GraftBrowser *self)
{
  GListModel *runs = graft_queue_runs(self->draft->queue);

  for (guint i = 0; i < g_list_model_get_n_items(runs); i++) {
    g_autoptr(GraftRun) run = g_list_model_get_item(runs, i);
    g_autoptr(GPtrArray) concepts = graft_list_concepts(run->options);

    GRAFT_FOR_EACH (const GraftConcept, concept, concepts) {
      if (run->step > 0 && has_folder(self->dataset, concept->images)) {
        graft_dataset_store_read_losses(self->dataset, run->options->output);
        return;
      }
    }
  }
}

static void
on_draft_changed(GraftBrowser *self)
{
  const GraftDatasetStore *dataset = self->dataset;

  if (dataset->scanning != NULL) {
    self->lacks_losses = TRUE;
  } else if (self->lacks_losses) {
    self->lacks_losses = FALSE;
    read_losses(self);
  }
  if (*self->concept != '\0' && !has_folder(dataset, self->concept))
    graft_browser_set(self, "concept", "");
  if (dataset->scanning != NULL || dataset->reading_losses != NULL ||
      graft_dataset_store_is_working(dataset)) {
    self->awaits_findings = TRUE;
  } else if (self->awaits_findings && dataset->counting == NULL) {
    self->awaits_findings = FALSE;
    arrange(self);
  }
  changed(self);
}

GraftBrowser *
graft_browser_new(GraftDraft *draft)
{
  GraftBrowser *self = g_object_new(GRAFT_TYPE_BROWSER, NULL);

  self->draft = g_object_ref(graft_on(draft, "changed", on_draft_changed, self));
  self->dataset = draft->dataset;
  gtk_sort_list_model_set_model(self->sorted, G_LIST_MODEL(self->dataset->items));
  on_draft_changed(self);
  return self;
}

/* A grid may outlive the browser, and keep its models. */
static void
graft_browser_finalize(GObject *object)
{
  GraftBrowser *self = GRAFT_BROWSER(object);

  gtk_sort_list_model_set_model(self->sorted, NULL);
  g_clear_handle_id(&self->idle, g_source_remove);
  g_object_unref(self->selection);
  g_clear_object(&self->current);
  g_clear_object(&self->last_current);
  g_object_unref(self->draft);
  g_free(self->search);
  g_free(self->folded_search);
  g_free(self->filter);
  g_free(self->concept);
  g_free(self->size);
  g_free(self->order);
  G_OBJECT_CLASS(graft_browser_parent_class)->finalize(object);
}

static void
graft_browser_class_init(GraftBrowserClass *class)
{
  G_OBJECT_CLASS(class)->finalize = graft_browser_finalize;
  changed_signal = g_signal_new("changed", GRAFT_TYPE_BROWSER, G_SIGNAL_RUN_LAST, 0, NULL, NULL,
                                NULL, G_TYPE_NONE, 0);
}

static void
graft_browser_init(GraftBrowser *self)
{
  self->sorted = gtk_sort_list_model_new(NULL, NULL);
  self->shown = gtk_filter_list_model_new(G_LIST_MODEL(self->sorted), NULL);
  self->selection = GTK_SELECTION_MODEL(gtk_multi_selection_new(G_LIST_MODEL(self->shown)));
  self->lacks_losses = TRUE;
  gtk_filter_list_model_set_incremental(self->shown, TRUE);
  graft_on(self->shown, "notify::pending", restore_selection_soon, self);
  graft_on(self->selection, "items-changed", restore_selection_soon, self);
  graft_on(self->selection, "selection-changed", on_selection_changed, self);
  set(self, "order", "");
  graft_browser_show_only(self, "");
}
