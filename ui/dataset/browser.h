/* What the views of the dataset page share: which images are shown and selected, and how. It emits
 * "changed", also when its draft does. */
#pragma once

#include "setup/draft.h"

#include <gtk/gtk.h>

typedef enum { GRAFT_MODE_GRID, GRAFT_MODE_VIEW, GRAFT_MODE_CROP, GRAFT_MODE_MASK } GraftMode;

#define GRAFT_TYPE_BROWSER (graft_browser_get_type())
G_DECLARE_FINAL_TYPE(GraftBrowser, graft_browser, GRAFT, BROWSER, GObject)

/* Others may read these, and only the browser writes them. */
struct _GraftBrowser {
  GObject parent;
  GraftDraft *draft;
  GraftDatasetStore *dataset; /* the draft's */
  GtkFilterListModel *shown;
  GtkSelectionModel *selection;
  GraftDatasetItem *current; /* among the selected; NULL only if nothing is shown */
  GraftMode mode;
  gboolean shows_masks;

  /* As graft_browser_set() names them. Each is "" for its default. */
  char *search, *filter, *concept, *size, *order;

  char *folded_search;
  const struct GraftFilter *chosen_filter;
  GtkSortListModel *sorted;
  guint position;                 /* where the current one last was */
  GraftDatasetItem *last_current; /* which stays while nothing is shown */
  guint idle;
  gboolean awaits_findings; /* which may change what is shown */
  gboolean lacks_losses;
};

typedef struct GraftFilter {
  const char *name, *title; /* untranslated */
  guint warnings;           /* it shows the images with any of these, */
  gboolean (*holds)(const GraftBrowser *browser, const GraftDatasetItem *item); /* or these */
} GraftFilter;

typedef struct {
  const char *name, *title;
  double (*key)(const GraftDatasetItem *item); /* lowest first; NULL keeps the order of names */
} GraftOrder;

/* filters.c: each ends with {0}. The sizes also take the name of a bucket. */
extern const GraftFilter graft_filters[], graft_size_filters[];
extern const GraftOrder graft_orders[];
gboolean graft_filter_holds(const GraftFilter *filter, const GraftBrowser *browser,
                            const GraftDatasetItem *item);
gboolean graft_browser_shows(const GraftBrowser *browser, const GraftDatasetItem *item);
int graft_browser_compare(const GraftBrowser *browser, const GraftDatasetItem *a,
                          const GraftDatasetItem *b);

GraftBrowser *graft_browser_new(GraftDraft *draft);

/* @key is "search", "filter", "concept" (its folder), "size" or "order". */
void graft_browser_set(GraftBrowser *browser, const char *key, const char *value);
const char *graft_browser_get(GraftBrowser *browser, const char *key);
void graft_browser_show_only(GraftBrowser *browser, const char *filter); /* and clears the others */
gboolean graft_browser_is_filtered(const GraftBrowser *browser);

void graft_browser_set_mode(GraftBrowser *browser, GraftMode mode);
void graft_browser_show_masks(GraftBrowser *browser, gboolean shows);

guint graft_browser_count_shown(const GraftBrowser *browser);
guint graft_browser_count_selected(const GraftBrowser *browser);
GraftDatasetItem *graft_browser_item(const GraftBrowser *browser, guint position); /* or NULL */
guint graft_browser_position(GraftBrowser *browser); /* of the current one */

/* Each selects one image alone, if that is shown. */
void graft_browser_step(GraftBrowser *browser, int by);
void graft_browser_select(GraftBrowser *browser, GraftDatasetItem *item);

/* Copies, since an edit may change which are shown. */
GPtrArray *graft_browser_list_shown(GraftBrowser *browser);
GPtrArray *graft_browser_list_selected(const GraftBrowser *browser);

/* Whether all of the selection is excluded, so that toggling includes it again. */
gboolean graft_browser_selects_excluded(const GraftBrowser *browser);
