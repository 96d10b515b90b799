/* The large view: a canvas, with the bar of its tool below. */
#include "dataset/canvas.h"
#include "dataset/parts.h"

typedef struct {
  GraftView view;
  GtkWidget *overlay, *previous, *next, *excluded, *crop, *mask, *trim;
  GraftCanvas *canvas;
} GraftImageViewer;

static void
refresh(GraftImageViewer *self)
{
  GraftBrowser *browser = self->view.browser;

  if (browser->mode == GRAFT_MODE_GRID)
    return;

  guint position = graft_browser_position(browser);
  gboolean is_shown = position != GTK_INVALID_LIST_POSITION;

  /* They would be in the way of a brush or a handle. */
  gtk_widget_set_visible(self->previous,
                         browser->mode == GRAFT_MODE_VIEW && is_shown && position > 0);
  gtk_widget_set_visible(self->next, browser->mode == GRAFT_MODE_VIEW && is_shown &&
                                       position + 1 < graft_browser_count_shown(browser));
  gtk_widget_set_visible(self->excluded, is_shown && browser->current->curation.is_excluded);
  gtk_widget_set_visible(self->crop, browser->mode == GRAFT_MODE_CROP);
  gtk_widget_set_visible(self->mask, browser->mode == GRAFT_MODE_MASK);
}

GraftCanvas *
graft_image_viewer_canvas(GtkWidget *viewer)
{
  return GRAFT_CAST(GraftImageViewer, viewer)->canvas;
}

static void
set_up(GraftImageViewer *self)
{
  self->canvas = graft_canvas_new(self->view.browser);
  gtk_overlay_set_child(GTK_OVERLAY(self->overlay), GTK_WIDGET(self->canvas));
  graft_crop_tool_attach(self->crop, self->canvas);
  graft_mask_tool_attach(self->mask, self->canvas);
  graft_trim_bar_attach(self->trim, self->canvas);
}

GRAFT_DEFINE_VIEW(GraftImageViewer, "dataset/viewer.ui", set_up, refresh, NULL)
{
  GRAFT_BIND_CHILDREN(GraftImageViewer, overlay, previous, next, excluded);
  GRAFT_BIND_CHILDREN(GraftImageViewer, crop, mask, trim);
}
