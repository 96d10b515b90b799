/* The dataset page below its folders: the grid or the large view, the tools and the pane. */
#include "dataset/canvas.h"
#include "dataset/parts.h"

#define ZOOM_STEP 1.25

typedef struct {
  GraftView view;
  GtkWidget *modes, *stack, *grid, *viewer, *pane, *summary, *zoom, *position, *captions, *tags;
  GtkAdjustment *tile_size;
  GraftMode mode; /* that is shown */
} GraftDatasetEditor;

static const char *const mode_actions[] = {"dataset.grid", "dataset.view", "dataset.crop",
                                           "dataset.mask"};

static void
show_mode(GraftDatasetEditor *self, GraftMode mode)
{
  gboolean is_typing = gtk_widget_get_state_flags(self->pane) & GTK_STATE_FLAG_FOCUS_WITHIN;

  self->mode = mode;
  gtk_stack_set_visible_child(GTK_STACK(self->stack),
                              mode == GRAFT_MODE_GRID ? self->grid : self->viewer);
  if (!is_typing || mode != GRAFT_MODE_VIEW)
    gtk_widget_activate_action(GTK_WIDGET(self), "dataset.focus-images", NULL);
}

static void
refresh(GraftDatasetEditor *self)
{
  GraftBrowser *browser = self->view.browser;
  const GraftDatasetStore *dataset = browser->dataset;
  GtkWidget *widget = GTK_WIDGET(self), *button = gtk_widget_get_first_child(self->modes);
  g_autofree char *summary = graft_summarise_dataset(browser);

  if (browser->mode != GRAFT_MODE_GRID && browser->current == NULL && dataset->scanning == NULL &&
      graft_browser_count_shown(browser) == 0) {
    graft_browser_set_mode(browser, GRAFT_MODE_GRID);
    return;
  }
  if (self->mode != browser->mode)
    show_mode(self, browser->mode);
  for (GraftMode mode = 0; button != NULL; mode++, button = gtk_widget_get_next_sibling(button)) {
    gtk_toggle_button_set_active(GTK_TOGGLE_BUTTON(button), mode == browser->mode);
    gtk_widget_action_set_enabled(widget, mode_actions[mode],
                                  mode == GRAFT_MODE_GRID || browser->current != NULL);
  }
  gtk_widget_action_set_enabled(widget, "dataset.undo",
                                dataset->done->len > 0 && dataset->scanning == NULL);
  gtk_widget_action_set_enabled(widget, "dataset.redo",
                                dataset->undone->len > 0 && dataset->scanning == NULL);
  gtk_widget_action_set_enabled(widget, "dataset.exclude", dataset->scanning == NULL);
  gtk_widget_action_set_enabled(widget, "dataset.caption",
                                dataset->undecoded == 0 && graft_dataset_store_can_work(dataset));
  gtk_widget_set_visible(self->tags, browser->mode == GRAFT_MODE_GRID);
  gtk_widget_set_visible(self->zoom, browser->mode == GRAFT_MODE_GRID);
  graft_label_show(self->summary, summary);
  if (browser->mode != GRAFT_MODE_GRID && browser->current != NULL)
    graft_label_printf(self->position, _("%u of %u"), graft_browser_position(browser) + 1,
                       graft_browser_count_shown(browser));
  else
    graft_label_show(self->position, NULL);
}

static void
set_mode(GraftDatasetEditor *self, const char *action)
{
  for (GraftMode mode = 0; mode < G_N_ELEMENTS(mode_actions); mode++)
    if (g_str_equal(action, mode_actions[mode]))
      graft_browser_set_mode(self->view.browser, mode);
}

static void
focus_images(GraftDatasetEditor *self)
{
  if (self->mode == GRAFT_MODE_GRID)
    graft_image_grid_focus(self->grid);
  else
    gtk_widget_grab_focus(GTK_WIDGET(graft_image_viewer_canvas(self->viewer)));
}

static void
step(GraftDatasetEditor *self, const char *action)
{
  graft_browser_step(self->view.browser, g_str_equal(action, "dataset.next") ? 1 : -1);
}

static void
exclude(GraftDatasetEditor *self)
{
  const GraftBrowser *browser = self->view.browser;
  g_autoptr(GPtrArray) items = graft_browser_list_selected(browser);

  graft_dataset_store_exclude(browser->dataset, items, !graft_browser_selects_excluded(browser));
}

static void
caption(GraftDatasetEditor *self)
{
  graft_caption_tools_ask(self->captions, TRUE);
}

/* The large view goes to what has changed, since that could not be seen otherwise. */
static void
undo(GraftDatasetEditor *self, const char *action)
{
  GraftBrowser *browser = self->view.browser;

  graft_image_pane_commit(self->pane);

  GraftDatasetItem *item = g_str_equal(action, "dataset.undo")
                             ? graft_dataset_store_undo(browser->dataset)
                             : graft_dataset_store_redo(browser->dataset);
  if (item != NULL && browser->mode != GRAFT_MODE_GRID)
    graft_browser_select(browser, item);
}

static void
zoom(GraftDatasetEditor *self, const char *action)
{
  double factor = g_str_equal(action, "dataset.zoom-in") ? ZOOM_STEP : 1 / ZOOM_STEP;

  if (self->mode == GRAFT_MODE_GRID)
    gtk_adjustment_set_value(self->tile_size, gtk_adjustment_get_value(self->tile_size) * factor);
  else
    graft_canvas_zoom(graft_image_viewer_canvas(self->viewer), factor);
}

static void
on_save_failed(GraftDatasetEditor *self, const GError *error)
{
  graft_show_error(GTK_WIDGET(self), _("A Change Was Not Saved"), error);
}

static void
set_up(GraftDatasetEditor *self)
{
  g_settings_bind(graft_settings(), "tile-size", self->tile_size, "value", G_SETTINGS_BIND_DEFAULT);
  graft_on(self->view.browser->dataset, "save-failed", on_save_failed, self);
}

GRAFT_DEFINE_VIEW(GraftDatasetEditor, "dataset/editor.ui", set_up, refresh, NULL)
{
  GRAFT_BIND_CHILDREN(GraftDatasetEditor, modes, stack, grid, viewer, pane);
  GRAFT_BIND_CHILDREN(GraftDatasetEditor, summary, position, zoom, tile_size, captions, tags);
  GRAFT_ADD_ACTION("dataset.grid", set_mode, "<Control>1");
  GRAFT_ADD_ACTION("dataset.view", set_mode, "<Control>2");
  GRAFT_ADD_ACTION("dataset.crop", set_mode, "<Control>3");
  GRAFT_ADD_ACTION("dataset.mask", set_mode, "<Control>4");
  GRAFT_ADD_ACTION("dataset.focus-images", focus_images, NULL);
  GRAFT_ADD_ACTION("dataset.previous", step, NULL);
  GRAFT_ADD_ACTION("dataset.next", step, NULL);
  GRAFT_ADD_ACTION("dataset.exclude", exclude, NULL);
  GRAFT_ADD_ACTION("dataset.caption", caption, NULL);
  GRAFT_ADD_ACTION("dataset.undo", undo, "<Control>z");
  GRAFT_ADD_ACTION("dataset.redo", undo, "<Control><Shift>z|<Control>y");
  GRAFT_ADD_ACTION("dataset.zoom-in", zoom, "<Control>plus|<Control>equal|<Control>KP_Add");
  GRAFT_ADD_ACTION("dataset.zoom-out", zoom, "<Control>minus|<Control>KP_Subtract");
}
