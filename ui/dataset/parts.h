/* The parts of the dataset page. All of its views but the step itself show a GraftBrowser. */
#pragma once

#include "dataset/browser.h"
#include "view.h"
#include "vision/offer.h"

#define DOT " · "

/* warnings.c */
typedef struct {
  GraftWarning warning;
  const char *icon; /* of its badge; NULL for none */
  GdkRGBA colour;
} GraftBadge;

extern const GraftBadge graft_badges[]; /* ends with {0} */

/* A sentence on each line, or "". */
char *graft_describe_warnings(const GraftDatasetItem *item);
char *graft_summarise_dataset(const GraftBrowser *browser);
const char *graft_why_masks_are_ignored(const GraftBrowser *browser); /* or NULL */

/* filter-menu.c: gives a menu button the filters and orders. */
void graft_filter_menu_bind(GtkWidget *button, GraftBrowser *browser);

/* grid.c: scrolls to the current image, and gives that the focus. */
void graft_image_grid_focus(GtkWidget *grid);

/* pane.c: saves what has been typed, at once. */
void graft_image_pane_commit(GtkWidget *pane);

/* tile.c: one image in the grid. @item may be NULL. */
GtkWidget *graft_tile_new(GraftBrowser *browser);
void graft_tile_show(GtkWidget *tile, GraftDatasetItem *item);
GraftDatasetItem *graft_tile_item(GtkWidget *widget); /* NULL also if it is no tile */

/* scope.c: asks whether to do @action to the current image, the selected ones or all that are
 * shown. @owner is a view of the browser, and @fields is NULL or a widget to show. */
typedef void (*GraftScopeChosen)(gpointer owner, const GPtrArray *items, GtkWidget *fields);

typedef struct {
  const char *heading, *body, *action;
  GraftScopeChosen chosen;
  gboolean prefers_current;
} GraftScopeQuestion;

void graft_ask_for_scope(gpointer owner, GraftScopeQuestion question, GtkWidget *fields);

/* caption-tools.c and captioner-form.c: ask how to caption images automatically, and do so. */
void graft_caption_tools_ask(GtkWidget *tools, gboolean prefers_current);
void graft_captioner_form_ask(GtkWidget *form, gpointer owner, gboolean prefers_current);

/* vision-tools.c: a sentence with its size and licence, and whether it is yet to be downloaded. */
char *graft_describe_offer(const GraftOffer *offer);
