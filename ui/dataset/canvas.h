/* The browser's current image, large. Scrolling zooms it, and the middle button moves it. */
#pragma once

#include "dataset/browser.h"

#define GRAFT_TYPE_CANVAS (graft_canvas_get_type())
G_DECLARE_FINAL_TYPE(GraftCanvas, graft_canvas, GRAFT, CANVAS, GtkWidget)

/* What the other buttons do. Points are in the image's pixels, and may lie outside it. */
typedef struct {
  void (*draw)(gpointer tool, GtkSnapshot *snapshot, graphene_rect_t frame);
  void (*hover)(gpointer tool, const GraftPosition *point); /* NULL when the pointer has left */
  void (*press)(gpointer tool, GraftPosition point, gboolean is_secondary);
  void (*drag)(gpointer tool, GraftPosition point);
  void (*release)(gpointer tool);
} GraftCanvasTool;

GraftCanvas *graft_canvas_new(GraftBrowser *browser);

/* @tool has the canvas while the browser is in @mode and its image is usable. */
void graft_canvas_add_tool(GraftCanvas *canvas, GraftMode mode, const GraftCanvasTool *class,
                           gpointer tool);

/* Where the whole image is drawn, and the screen's pixels for one of its own. */
graphene_rect_t graft_canvas_frame(GraftCanvas *canvas);
double graft_canvas_scale(GraftCanvas *canvas);

void graft_canvas_zoom(GraftCanvas *canvas, double factor);
void graft_canvas_show_frame(GraftCanvas *canvas, int frame); /* of a video */

/* The views that go with a canvas. */
void graft_crop_tool_attach(GtkWidget *tool, GraftCanvas *canvas);
void graft_mask_tool_attach(GtkWidget *tool, GraftCanvas *canvas);
void graft_trim_bar_attach(GtkWidget *bar, GraftCanvas *canvas);
GraftCanvas *graft_image_viewer_canvas(GtkWidget *viewer);
