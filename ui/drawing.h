/* What widgets draw over their images. */
#pragma once

#include <gtk/gtk.h>

#define GRAFT_WARNING_YELLOW \
  {                          \
    0.96F, 0.76F, 0.07F, 1   \
  }

void graft_draw_icon(GtkWidget *widget, GtkSnapshot *snapshot, const char *name,
                     graphene_rect_t place, GdkRGBA colour);
void graft_draw_rounded(GtkSnapshot *snapshot, graphene_rect_t place, float radius, GdkRGBA colour);

PangoLayout *graft_small_layout_new(GtkWidget *widget, const char *text);
void graft_draw_layout(GtkSnapshot *snapshot, PangoLayout *layout, float x, float y,
                       GdkRGBA colour);

/* A word or two, in the lower left corner of @room. */
void graft_draw_tag(GtkWidget *widget, GtkSnapshot *snapshot, const char *tag,
                    graphene_rect_t room);

/* An icon on a disc at the top, left of *@right if there is room. That moves on to its left edge.
 */
void graft_draw_badge(GtkWidget *widget, GtkSnapshot *snapshot, const char *icon, GdkRGBA colour,
                      float *right);
