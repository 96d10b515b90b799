/* The grid of images. Its tiles always fill the width, so zooming changes their number. */
#include "dataset/parts.h"

#include <math.h>

#define MAX_COLUMNS 16 /* GTK keeps thirty rows ready, so more would stall it */

typedef struct {
  GraftView view;
  GtkWidget *grid, *empty, *menu;
  GtkAdjustment *across;
  GraftDatasetItem *revealed; /* only compared */
  gboolean is_paired;
  guint idle;
} GraftImageGrid;

static void
fit_columns(gpointer data)
{
  GraftImageGrid *self = data;
  int side = g_settings_get_int(graft_settings(), "tile-size") * (self->is_paired ? 2 : 1);
  long columns = lround(gtk_adjustment_get_page_size(self->across) / side);

  self->idle = 0;
  gtk_grid_view_set_max_columns(GTK_GRID_VIEW(self->grid), CLAMP(columns, 1, MAX_COLUMNS));
}

/* The width is only known while the grid is being laid out, when it must not change. */
static void
fit_columns_soon(GraftImageGrid *self)
{
  if (self->idle == 0)
    self->idle = g_timeout_add_once(0, fit_columns, self);
}

static void
set_up_cell(GraftImageGrid *self, GtkListItem *cell)
{
  gtk_list_item_set_child(cell, graft_tile_new(self->view.browser));
  gtk_widget_set_name(gtk_list_item_get_child(cell), self->is_paired ? "pair" : "tile");
}

static void
bind_cell(GtkListItemFactory *factory, GtkListItem *cell)
{
  graft_tile_show(gtk_list_item_get_child(cell), gtk_list_item_get_item(cell));
}

static void
unbind_cell(GtkListItemFactory *factory, GtkListItem *cell)
{
  graft_tile_show(gtk_list_item_get_child(cell), NULL);
}

static void
lay_out_cells(GraftImageGrid *self)
{
  g_autoptr(GtkListItemFactory) factory = gtk_signal_list_item_factory_new();

  self->is_paired = graft_draft_is_edit(self->view.browser->draft);
  graft_on(factory, "setup", set_up_cell, self);
  g_signal_connect(factory, "bind", G_CALLBACK(bind_cell), NULL);
  g_signal_connect(factory, "unbind", G_CALLBACK(unbind_cell), NULL);
  gtk_grid_view_set_factory(GTK_GRID_VIEW(self->grid), factory);
  fit_columns_soon(self);
}

static void
reveal_current(GraftImageGrid *self)
{
  guint position = graft_browser_position(self->view.browser);

  self->revealed = self->view.browser->current;
  if (position != GTK_INVALID_LIST_POSITION)
    gtk_widget_activate_action(self->grid, "list.scroll-to-item", "u", position);
}

/* The arrow keys go on from the tile that has the focus. */
void
graft_image_grid_focus(GtkWidget *widget)
{
  GraftImageGrid *self = GRAFT_CAST(GraftImageGrid, widget);

  reveal_current(self);
  for (GtkWidget *cell = gtk_widget_get_first_child(self->grid); cell != NULL;
       cell = gtk_widget_get_next_sibling(cell))
    if (self->revealed != NULL &&
        graft_tile_item(gtk_widget_get_first_child(cell)) == self->revealed)
      gtk_widget_grab_focus(cell);
}

static void
refresh(GraftImageGrid *self)
{
  const GraftBrowser *browser = self->view.browser;

  if (self->is_paired != graft_draft_is_edit(browser->draft))
    lay_out_cells(self);
  if (self->revealed != browser->current && browser->mode == GRAFT_MODE_GRID)
    reveal_current(self);
  gtk_widget_set_visible(self->empty, graft_browser_count_shown(browser) == 0 &&
                                        graft_dataset_store_count(browser->dataset) > 0 &&
                                        gtk_filter_list_model_get_pending(browser->shown) == 0);
}

static void
open_image(GraftImageGrid *self, guint position)
{
  gtk_selection_model_select_item(self->view.browser->selection, position, TRUE);
  graft_browser_set_mode(self->view.browser, GRAFT_MODE_VIEW);
}

static void
show_all(GraftImageGrid *self)
{
  graft_browser_show_only(self->view.browser, "");
}

static void
show_menu(GraftImageGrid *self, int presses, double x, double y)
{
  GraftBrowser *browser = self->view.browser;
  GraftDatasetItem *item =
    graft_tile_item(gtk_widget_pick(GTK_WIDGET(self), x, y, GTK_PICK_DEFAULT));
  g_autoptr(GPtrArray) selected = graft_browser_list_selected(browser);

  if (item == NULL)
    return;
  if (!g_ptr_array_find(selected, item, NULL))
    graft_browser_select(browser, item);
  gtk_popover_set_pointing_to(GTK_POPOVER(self->menu), &(GdkRectangle){(int) x, (int) y, 1, 1});
  gtk_popover_popup(GTK_POPOVER(self->menu));
}

/* A selection that is dragged from beside the tiles must get the keys too. */
static void
take_focus(GraftImageGrid *self)
{
  if (!(gtk_widget_get_state_flags(self->grid) & GTK_STATE_FLAG_FOCUS_WITHIN))
    gtk_widget_grab_focus(self->grid);
}

static gboolean
on_scrolled(GraftImageGrid *self, double dx, double dy, GtkEventController *controller)
{
  return gtk_event_controller_get_current_event_state(controller) & GDK_CONTROL_MASK &&
         gtk_widget_activate_action(self->grid, dy < 0 ? "dataset.zoom-in" : "dataset.zoom-out",
                                    NULL);
}

static void
set_up(GraftImageGrid *self)
{
  lay_out_cells(self);
  gtk_grid_view_set_model(GTK_GRID_VIEW(self->grid), self->view.browser->selection);
  graft_on(self->across, "notify::page-size", fit_columns_soon, self);
  graft_on(graft_settings(), "changed::tile-size", fit_columns_soon, self);
}

static void
clear(GraftImageGrid *self)
{
  g_signal_handlers_disconnect_by_data(self->across, self);
  g_clear_handle_id(&self->idle, g_source_remove);
}

GRAFT_DEFINE_VIEW(GraftImageGrid, "dataset/grid.ui", set_up, refresh, clear)
{
  GRAFT_BIND_CHILDREN(GraftImageGrid, grid, empty, menu, across);
  GRAFT_BIND_CALLBACKS(open_image, show_all, show_menu, take_focus, on_scrolled);
}
