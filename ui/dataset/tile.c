/* One image in the grid, with its crop, mask, badges and caption. A grid keeps hundreds of tiles
 * ready, so a tile has no children, and loads its files only when it is drawn. */
#include "dataset/parts.h"
#include "dataset/picture.h"

#include <math.h>

#define LEAST_WIDTH 24
#define CAPTIONED_WIDTH 110 /* narrower tiles have no caption */
#define CAPTION_LINES 2
#define CAPTION_BYTES 400
#define GAP 4

G_DECLARE_FINAL_TYPE(GraftTile, graft_tile, GRAFT, IMAGE_TILE, GtkWidget)

struct _GraftTile {
  GtkWidget parent;
  GraftBrowser *browser;
  GraftDatasetItem *item;
  GraftPicture image, mask, reference;
  PangoLayout *caption;
};

G_DEFINE_FINAL_TYPE(GraftTile, graft_tile, GTK_TYPE_WIDGET)

/* All tiles have one font, and measuring it for each would be slow. */
static int
caption_height(GtkWidget *widget, int width)
{
  static int font_size, height;
  int size = pango_font_description_get_size(
    pango_context_get_font_description(gtk_widget_get_pango_context(widget)));

  if (size != font_size) {
    g_autoptr(PangoLayout) layout = graft_small_layout_new(widget, "X");

    pango_layout_get_pixel_size(layout, NULL, &height);
    font_size = size;
  }
  return width >= CAPTIONED_WIDTH ? GAP + CAPTION_LINES * height : 0;
}

static gboolean
is_pair(const GraftTile *self)
{
  return graft_draft_is_edit(self->browser->draft);
}

static void
graft_tile_measure(GtkWidget *widget, GtkOrientation orientation, int for_size, int *minimum,
                   int *natural, int *minimum_baseline, int *natural_baseline)
{
  int width = MAX(for_size, LEAST_WIDTH);

  *minimum = *natural =
    orientation == GTK_ORIENTATION_HORIZONTAL
      ? LEAST_WIDTH
      : width / (is_pair(GRAFT_IMAGE_TILE(widget)) ? 2 : 1) + caption_height(widget, width);
}

static GtkSizeRequestMode
graft_tile_get_request_mode(GtkWidget *widget)
{
  return GTK_SIZE_REQUEST_HEIGHT_FOR_WIDTH;
}

static GdkRGBA
faint(GtkWidget *widget, float opacity)
{
  GdkRGBA colour = graft_text_colour(widget);

  colour.alpha *= opacity;
  return colour;
}

/* Returns where it is, which is empty while there is nothing to draw. */
static graphene_rect_t
draw_picture(GtkWidget *widget, GtkSnapshot *snapshot, const GraftPicture *picture,
             graphene_rect_t room)
{
  graphene_rect_t frame = {0};

  graft_draw_rounded(snapshot, room, 6, faint(widget, 0.07F));
  if (picture->texture != NULL) {
    frame = graft_fit_within(
      room, gdk_paintable_get_intrinsic_aspect_ratio(GDK_PAINTABLE(picture->texture)));
    gtk_snapshot_append_texture(snapshot, picture->texture, &frame);
  } else if (picture->is_broken) {
    graft_draw_icon(widget, snapshot, "image-missing-symbolic",
                    GRAPHENE_RECT_INIT(room.origin.x + floorf(room.size.width / 2) - 12,
                                       floorf(room.size.height / 2) - 12, 24, 24),
                    faint(widget, 0.3F));
  }
  return frame;
}

static void
draw_image(GraftTile *self, GtkSnapshot *snapshot, graphene_rect_t room, int detail)
{
  GtkWidget *widget = GTK_WIDGET(self);
  const GraftDatasetItem *item = self->item;

  graft_picture_load(&self->image, widget, graft_picture_of_item(item, detail));

  graphene_rect_t frame = draw_picture(widget, snapshot, &self->image, room);
  if (self->image.texture == NULL)
    return;
  if (self->browser->shows_masks && item->mask != NULL)
    graft_picture_load(&self->mask, widget, graft_picture_of_mask(item, detail));
  else
    graft_picture_clear(&self->mask);
  if (self->mask.texture != NULL)
    gtk_snapshot_append_texture(snapshot, self->mask.texture, &frame);
  graft_dim_cropped(snapshot, frame, item);
}

G_GNUC_PRINTF(2, 3) static void add_trait(GString *text, const char *format, ...)
{
  va_list arguments;

  va_start(arguments, format);
  g_string_append_vprintf(g_string_append(text, text->len > 0 ? DOT : ""), format, arguments);
  va_end(arguments);
}

static char *
describe_traits(const GraftBrowser *browser, const GraftDatasetItem *item)
{
  GString *text = g_string_new(NULL);

  if (item->curation.is_excluded)
    return g_string_free(g_string_append(text, _("Excluded")), FALSE);
  if (g_hash_table_contains(browser->draft->check->usage.held_out, item->path))
    add_trait(text, "%s", _("Held out"));
  if (item->is_regularisation)
    add_trait(text, "%s", _("Regularisation"));
  if (item->loss > 0 && g_str_equal(browser->order, "loss"))
    add_trait(text, _("Loss %.2f×"), item->loss);
  if (item->video != NULL)
    add_trait(text, _("%.1f s"), graft_trim_duration(item->video, item->curation.trim));
  if (item->repeats > 1 && item->fault == NULL)
    add_trait(text, "×%d", item->repeats);
  if (item->mask != NULL && !browser->shows_masks)
    add_trait(text, "%s", _("Mask"));
  return g_string_free(text, FALSE);
}

static void
draw_badges(GraftTile *self, GtkSnapshot *snapshot, float right)
{
  if (self->item->n_surplus > 0)
    graft_draw_badge(GTK_WIDGET(self), snapshot, "starred-symbolic",
                     (GdkRGBA){0.56F, 0.94F, 0.64F, 1}, &right);
  for (const GraftBadge *badge = graft_badges; badge->icon != NULL; badge++)
    if (self->item->warnings & badge->warning)
      graft_draw_badge(GTK_WIDGET(self), snapshot, badge->icon, badge->colour, &right);
}

/* An image without a caption has its file's name there, dimmed. */
static void
draw_caption(GraftTile *self, GtkSnapshot *snapshot, int width, float top)
{
  const char *own = self->item->caption.text;
  gboolean has_own = own != NULL && *own != '\0';
  g_autofree char *text = has_own ? g_utf8_make_valid(own, (gssize) MIN(strlen(own), CAPTION_BYTES))
                                  : g_filename_display_basename(self->item->path);

  g_strdelimit(text, "\n", ' ');
  if (self->caption == NULL || !g_str_equal(text, pango_layout_get_text(self->caption))) {
    g_clear_object(&self->caption);
    self->caption = graft_small_layout_new(GTK_WIDGET(self), text);
    pango_layout_set_wrap(self->caption, PANGO_WRAP_WORD_CHAR);
    pango_layout_set_height(self->caption, -CAPTION_LINES);
  }
  pango_layout_set_width(self->caption, (width - GAP) * PANGO_SCALE);
  graft_draw_layout(
    snapshot, self->caption, GAP / 2.F, top,
    faint(GTK_WIDGET(self), has_own && !self->item->curation.is_excluded ? 1 : 0.55F));
}

static void
draw_reference(GraftTile *self, GtkSnapshot *snapshot, graphene_rect_t room, int detail)
{
  GStrv references = self->item->references;
  guint count = references != NULL ? g_strv_length(references) : 0;
  g_autofree char *tag = count > 1 ? g_strdup_printf("+%u →", count - 1) : g_strdup("→");

  if (count > 0)
    graft_picture_load(&self->reference, GTK_WIDGET(self),
                       (GraftPictureSource){references[0], .detail = detail});
  draw_picture(GTK_WIDGET(self), snapshot, &self->reference, room);
  graft_draw_tag(GTK_WIDGET(self), snapshot, tag, room);
}

static void
graft_tile_snapshot(GtkWidget *widget, GtkSnapshot *snapshot)
{
  GraftTile *self = GRAFT_IMAGE_TILE(widget);
  int width = gtk_widget_get_width(widget), side = is_pair(self) ? width / 2 - 1 : width;
  int detail = side * gtk_widget_get_scale_factor(widget);
  graphene_rect_t room = GRAPHENE_RECT_INIT(width - side, 0, side, side);

  if (self->item == NULL)
    return;

  g_autofree char *traits = describe_traits(self->browser, self->item);
  gtk_snapshot_push_opacity(snapshot, self->item->curation.is_excluded ? 0.3 : 1);
  if (is_pair(self))
    draw_reference(self, snapshot, GRAPHENE_RECT_INIT(0, 0, side, side), detail);
  draw_image(self, snapshot, room, detail);
  gtk_snapshot_pop(snapshot);
  if (*traits != '\0')
    graft_draw_tag(widget, snapshot, traits, room);
  draw_badges(self, snapshot, (float) width);
  if (width >= CAPTIONED_WIDTH)
    draw_caption(self, snapshot, width, (float) side + GAP);
}

static char *
describe(const GraftTile *self)
{
  g_autofree char *name = g_filename_display_basename(self->item->path),
                  *traits = describe_traits(self->browser, self->item),
                  *warnings = graft_describe_warnings(self->item);
  g_autofree char *text =
    g_strconcat(name, *traits != '\0' ? DOT : "", traits, "\n", warnings, NULL);

  return g_strchomp(g_utf8_make_valid(text, -1));
}

static gboolean
graft_tile_query_tooltip(GtkWidget *widget, int x, int y, gboolean by_key, GtkTooltip *tooltip)
{
  GraftTile *self = GRAFT_IMAGE_TILE(widget);
  g_autofree char *text = self->item != NULL ? describe(self) : NULL;

  gtk_tooltip_set_text(tooltip, text);
  return text != NULL;
}

static void
refresh(GraftTile *self)
{
  if (self->item == NULL || !gtk_widget_get_mapped(GTK_WIDGET(self)))
    return;

  g_autofree char *text = describe(self);
  gtk_widget_queue_draw(graft_named(GTK_WIDGET(self), text));
}

static void
graft_tile_map(GtkWidget *widget)
{
  GTK_WIDGET_CLASS(graft_tile_parent_class)->map(widget);
  refresh(GRAFT_IMAGE_TILE(widget));
}

void
graft_tile_show(GtkWidget *tile, GraftDatasetItem *item)
{
  GraftTile *self = GRAFT_IMAGE_TILE(tile);

  graft_picture_clear(&self->image);
  graft_picture_clear(&self->mask);
  graft_picture_clear(&self->reference);
  g_clear_object(&self->caption);
  g_set_object(&self->item, item);
  refresh(self);
}

GraftDatasetItem *
graft_tile_item(GtkWidget *widget)
{
  return GRAFT_IS_IMAGE_TILE(widget) ? GRAFT_IMAGE_TILE(widget)->item : NULL;
}

static void
graft_tile_dispose(GObject *object)
{
  graft_tile_show(GTK_WIDGET(object), NULL);
  g_clear_object(&GRAFT_IMAGE_TILE(object)->browser);
  G_OBJECT_CLASS(graft_tile_parent_class)->dispose(object);
}

static void
graft_tile_class_init(GraftTileClass *class)
{
  GtkWidgetClass *widget = GTK_WIDGET_CLASS(class);

  G_OBJECT_CLASS(class)->dispose = graft_tile_dispose;
  widget->measure = graft_tile_measure;
  widget->get_request_mode = graft_tile_get_request_mode;
  widget->snapshot = graft_tile_snapshot;
  widget->query_tooltip = graft_tile_query_tooltip;
  widget->map = graft_tile_map;
  gtk_widget_class_set_accessible_role(widget, GTK_ACCESSIBLE_ROLE_IMG);
}

static void
graft_tile_init(GraftTile *self)
{
  gtk_widget_set_has_tooltip(GTK_WIDGET(self), TRUE);
}

GtkWidget *
graft_tile_new(GraftBrowser *browser)
{
  GraftTile *self = g_object_new(graft_tile_get_type(), NULL);

  self->browser = g_object_ref(graft_on(browser, "changed", refresh, self));
  return GTK_WIDGET(self);
}
