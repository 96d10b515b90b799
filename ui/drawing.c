#include "drawing.h"

#define GAP 4
#define BADGE 22

void
graft_draw_icon(GtkWidget *widget, GtkSnapshot *snapshot, const char *name, graphene_rect_t place,
                GdkRGBA colour)
{
  GtkIconTheme *theme = gtk_icon_theme_get_for_display(gtk_widget_get_display(widget));
  g_autoptr(GtkIconPaintable) icon =
    gtk_icon_theme_lookup_icon(theme, name, NULL, (int) place.size.width,
                               gtk_widget_get_scale_factor(widget), GTK_TEXT_DIR_NONE, 0);

  gtk_snapshot_save(snapshot);
  gtk_snapshot_translate(snapshot, &place.origin);
  gtk_symbolic_paintable_snapshot_symbolic(GTK_SYMBOLIC_PAINTABLE(icon), snapshot, place.size.width,
                                           place.size.height,
                                           (GdkRGBA[]){colour, colour, colour, colour}, 4);
  gtk_snapshot_restore(snapshot);
}

PangoLayout *
graft_small_layout_new(GtkWidget *widget, const char *text)
{
  PangoLayout *layout = gtk_widget_create_pango_layout(widget, text);
  g_autoptr(PangoAttrList) attributes = pango_attr_list_new();

  pango_attr_list_insert(attributes, pango_attr_scale_new(PANGO_SCALE_SMALL));
  pango_layout_set_attributes(layout, attributes);
  pango_layout_set_ellipsize(layout, PANGO_ELLIPSIZE_END);
  return layout;
}

void
graft_draw_rounded(GtkSnapshot *snapshot, graphene_rect_t place, float radius, GdkRGBA colour)
{
  GskRoundedRect shape;

  gtk_snapshot_push_rounded_clip(snapshot, gsk_rounded_rect_init_from_rect(&shape, &place, radius));
  gtk_snapshot_append_color(snapshot, &colour, &place);
  gtk_snapshot_pop(snapshot);
}

void
graft_draw_layout(GtkSnapshot *snapshot, PangoLayout *layout, float x, float y, GdkRGBA colour)
{
  gtk_snapshot_save(snapshot);
  gtk_snapshot_translate(snapshot, &GRAPHENE_POINT_INIT(x, y));
  gtk_snapshot_append_layout(snapshot, layout, &colour);
  gtk_snapshot_restore(snapshot);
}

void
graft_draw_tag(GtkWidget *widget, GtkSnapshot *snapshot, const char *tag, graphene_rect_t room)
{
  g_autoptr(PangoLayout) layout = graft_small_layout_new(widget, tag);
  int width = 0, height = 0;

  pango_layout_set_width(layout, (int) MAX(room.size.width - 20, 1) * PANGO_SCALE);
  pango_layout_get_pixel_size(layout, &width, &height);

  float left = room.origin.x + GAP, top = room.size.height - GAP - (float) height - 2;
  graft_draw_rounded(snapshot, GRAPHENE_RECT_INIT(left, top, width + 12, height + 2), 8,
                     (GdkRGBA){0, 0, 0, 0.7F});
  graft_draw_layout(snapshot, layout, left + 6, top + 1, (GdkRGBA){1, 1, 1, 1});
}

void
graft_draw_badge(GtkWidget *widget, GtkSnapshot *snapshot, const char *icon, GdkRGBA colour,
                 float *right)
{
  if (*right < BADGE + GAP)
    return;
  *right -= BADGE + GAP;
  graft_draw_rounded(snapshot, GRAPHENE_RECT_INIT(*right, GAP, BADGE, BADGE), BADGE / 2.F, colour);
  graft_draw_icon(widget, snapshot, icon, GRAPHENE_RECT_INIT(*right + 3, GAP + 3, 16, 16),
                  (GdkRGBA){0, 0, 0, 0.85F});
}
