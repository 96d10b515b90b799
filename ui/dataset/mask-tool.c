/* Painting a mask on the canvas, and the bar of its tools. The overlay is in tiles, so that a
 * stroke renews only the textures that it touches. */
#include "base/background.h"
#include "dataset/canvas.h"
#include "dataset/parts.h"
#include "dataset/picture.h"
#include "job/dataset-work.h"
#include "job/mask-selector.h"
#include "vision/embedder.h"

#include <math.h>

#define TILE 128
#define TILES (GRAFT_MASK_DETAIL / TILE)
#define BRUSH_STEP 1.25

typedef struct {
  GraftView view;
  GraftCanvas *canvas;
  GtkWidget *tools, *note, *brush, *eraser, *wand, *slider, *hint;
  GtkAdjustment *size; /* of the brush, on the screen */

  GraftDatasetItem *item;    /* NULL in the other modes */
  GraftMaskVersion *version; /* that @mask is, or will be once it is loaded */
  GraftMask *mask;           /* NULL meanwhile, and if the image has none */
  GdkTexture *tiles[TILES][TILES];

  GraftPosition pointer; /* in the image */
  gboolean has_pointer, is_painting, erases;

  GraftMaskSelector *selector; /* while the wand is in use */
  GCancellable *selecting;     /* what it has been asked about this image */
  gboolean awaits_click;       /* whose answer has yet to come */
} GraftMaskTool;

static GraftSize
size_of(const GraftMaskTool *self)
{
  return graft_size_fit(self->item->size, GRAFT_MASK_DETAIL);
}

static gboolean
is_ready(const GraftMaskTool *self)
{
  return self->item != NULL && graft_dataset_item_takes_mask(self->item) &&
         (self->mask != NULL || self->version == NULL);
}

static void
invalidate(GraftMaskTool *self, GraftRect part)
{
  for (int row = part.top / TILE; row * TILE < part.top + part.height; row++)
    for (int column = part.left / TILE; column * TILE < part.left + part.width; column++)
      g_clear_object(&self->tiles[row][column]);
  if (self->canvas != NULL)
    gtk_widget_queue_draw(GTK_WIDGET(self->canvas));
}

/* Takes @mask. */
static void
show_mask(gpointer owner, gpointer mask)
{
  GraftMaskTool *self = owner;

  g_free(self->mask);
  self->mask = mask;
  invalidate(self, (GraftRect){0, 0, GRAFT_MASK_DETAIL, GRAFT_MASK_DETAIL});
}

typedef struct {
  GraftMaskVersion *version;
  GraftSize size;
} Load;

static gpointer
load_mask(gconstpointer data)
{
  const Load *load = data;
  return graft_mask_version_load(load->version, load->size, NULL);
}

static void
load_free(gpointer load)
{
  graft_mask_version_unref(((Load *) load)->version);
  g_free(load);
}

static const char *
find_obstacle(const GraftMaskTool *self)
{
  const char *ignored = graft_why_masks_are_ignored(self->view.browser);

  if (self->item == NULL || !graft_dataset_item_is_usable(self->item) ||
      graft_dataset_item_takes_mask(self->item))
    return NULL;
  return ignored != NULL ? ignored : graft_dataset_item_why_no_mask(self->item);
}

static gboolean
is_active(GtkWidget *button)
{
  return gtk_toggle_button_get_active(GTK_TOGGLE_BUTTON(button));
}

static void
forget_clicks(GraftMaskTool *self)
{
  graft_background_cancel(&self->selecting);
  self->awaits_click = FALSE;
}

/* The model is let go as soon as it is not needed, since training wants the memory. */
static void
prepare_wand(GraftMaskTool *self)
{
  gboolean is_wanted =
    is_active(self->wand) && self->item != NULL && gtk_widget_get_mapped(GTK_WIDGET(self));

  if (!is_wanted) {
    forget_clicks(self);
    g_clear_pointer(&self->selector, graft_mask_selector_close);
    return;
  }
  if (self->selector == NULL && graft_offer_is_on_disk(&graft_embedder_offer))
    self->selector = graft_mask_selector_new(self->view.browser->draft->options);
  if (self->selector != NULL && self->selecting == NULL &&
      graft_dataset_item_takes_mask(self->item)) {
    self->selecting = g_cancellable_new();
    graft_mask_selector_request(self->selector, self->item, (GraftPosition){0}, size_of(self),
                                self->selecting, NULL, NULL);
  }
}

static void
refresh(GraftMaskTool *self)
{
  static const GraftBackground kind = {NULL, show_mask, load_free, load_mask,
                                       .free_result = g_free};
  const GraftBrowser *browser = self->view.browser;
  GraftDatasetItem *item = browser->mode == GRAFT_MODE_MASK ? browser->current : NULL;
  GraftMaskVersion *version = item != NULL ? item->mask : NULL;

  /* A stroke is kept when the canvas ends it, which it is about to if the image has changed. */
  if (self->is_painting)
    return;
  if (g_set_object(&self->item, item) || version != self->version) {
    forget_clicks(self);
    graft_mask_version_unref(self->version);
    self->version = graft_mask_version_ref(version);
    graft_background_cancel(&self->view.pending);
    show_mask(self, NULL);
    if (version != NULL)
      graft_background_start(
        self, &self->view.pending, &kind,
        g_memdup2(&(Load){graft_mask_version_ref(version), size_of(self)}, sizeof(Load)));
  }
  prepare_wand(self);
  gtk_widget_set_visible(self->slider, !is_active(self->wand));
  graft_label_show(self->hint, self->awaits_click ? _("Selecting…")
                               : is_active(self->wand)
                                 ? _("Click to add a thing, right-click to remove it.")
                                 : _("What is tinted is ignored."));
  graft_label_show(self->note, find_obstacle(self));
  gtk_widget_set_sensitive(self->tools, item != NULL && graft_dataset_item_takes_mask(item));
  gtk_widget_action_set_enabled(GTK_WIDGET(self), "mask.remove", version != NULL);
}

static void
commit(GraftMaskTool *self)
{
  GraftDatasetStore *dataset = self->view.browser->dataset;

  graft_mask_version_unref(self->version);
  self->version = self->mask != NULL ? graft_mask_version_new(self->mask) : NULL;
  graft_dataset_store_set_mask(dataset, graft_dataset_store_new_edit(dataset), self->item,
                               self->version);
}

/* An image without a mask counts everywhere, but whoever adds to it means only that part. */
static GraftMask *
edit_mask(GraftMaskTool *self, gboolean erases)
{
  if (self->mask == NULL)
    show_mask(self, graft_mask_new(size_of(self), erases ? 255 : 0));
  return self->mask;
}

static void
draw_ring(GtkSnapshot *snapshot, graphene_point_t centre, float radius, GdkRGBA colour)
{
  GskRoundedRect ring;

  gsk_rounded_rect_init_from_rect(
    &ring, &GRAPHENE_RECT_INIT(centre.x - radius, centre.y - radius, 2 * radius, 2 * radius),
    radius);
  gtk_snapshot_append_border(snapshot, &ring, (float[]){1, 1, 1, 1},
                             (GdkRGBA[]){colour, colour, colour, colour});
}

/* Their textures have no more pixels than the screen shows, since shrinking them would be slow. */
static void
draw_tiles(GraftMaskTool *self, GtkSnapshot *snapshot, graphene_rect_t frame)
{
  GraftSize size = self->mask->size;
  int scale = gtk_widget_get_scale_factor(GTK_WIDGET(self->canvas));

  for (int top = 0; top < size.height; top += TILE) {
    for (int left = 0; left < size.width; left += TILE) {
      GraftRect part = {left, top, MIN(TILE, size.width - left), MIN(TILE, size.height - top)};
      graphene_rect_t place = graft_place_within(frame, size, part);
      GraftSize shown = {MIN((int) place.size.width * scale, part.width),
                         MIN((int) place.size.height * scale, part.height), 0};
      GdkTexture **tile = &self->tiles[top / TILE][left / TILE];

      if (shown.width == 0 || shown.height == 0)
        continue;
      if (*tile != NULL && gdk_texture_get_width(*tile) != shown.width)
        g_clear_object(tile);
      if (*tile == NULL)
        *tile = graft_mask_overlay_new(self->mask, part, shown);
      gtk_snapshot_append_texture(snapshot, *tile, &place);
    }
  }
}

static void
draw(gpointer tool, GtkSnapshot *snapshot, graphene_rect_t frame)
{
  GraftMaskTool *self = tool;
  float scale = (float) graft_canvas_scale(self->canvas),
        radius = (float) gtk_adjustment_get_value(self->size) / 2;
  graphene_point_t centre = {frame.origin.x + scale * (float) self->pointer.x,
                             frame.origin.y + scale * (float) self->pointer.y};

  if (self->mask != NULL)
    draw_tiles(self, snapshot, frame);
  if (self->has_pointer && is_ready(self) && !is_active(self->wand)) {
    draw_ring(snapshot, centre, radius + 1, (GdkRGBA){0, 0, 0, 0.8F});
    draw_ring(snapshot, centre, radius, (GdkRGBA){1, 1, 1, 1});
  }
}

static void
hover(gpointer tool, const GraftPosition *point)
{
  GraftMaskTool *self = tool;

  self->has_pointer = point != NULL;
  if (point != NULL && !self->is_painting)
    self->pointer = *point;
  gtk_widget_set_cursor_from_name(GTK_WIDGET(self->canvas), is_ready(self) ? "crosshair" : NULL);
  gtk_widget_queue_draw(GTK_WIDGET(self->canvas));
}

static void
drag(gpointer tool, GraftPosition point)
{
  GraftMaskTool *self = tool;

  if (!self->is_painting)
    return;

  double x = (double) self->mask->size.width / self->item->size.width,
         y = (double) self->mask->size.height / self->item->size.height;
  double radius = gtk_adjustment_get_value(self->size) / 2 / graft_canvas_scale(self->canvas) * x;

  invalidate(
    self, graft_mask_stroke(self->mask, (GraftPosition){self->pointer.x * x, self->pointer.y * y},
                            (GraftPosition){point.x * x, point.y * y}, radius, self->erases));
  self->pointer = point;
}

static void
on_selected(GObject *source, GAsyncResult *result, gpointer data)
{
  g_autoptr(GError) error = NULL;
  g_autofree guint8 *levels = graft_mask_selector_finish(result, &error);
  GraftMaskTool *self = data;

  if (graft_error_is_cancelled(error)) /* and the view may be gone */
    return;
  self->awaits_click = FALSE;
  if (levels == NULL) {
    graft_show_error(GTK_WIDGET(self), _("Nothing Was Selected"), error);
  } else {
    graft_mask_paint(edit_mask(self, self->erases), levels, self->erases);
    show_mask(self, g_steal_pointer(&self->mask));
    commit(self);
  }
  refresh(self);
}

static void
download(gpointer owner, GtkWidget *extra)
{
  const GraftBrowser *browser = GRAFT_CAST(GraftMaskTool, owner)->view.browser;

  graft_dataset_download_embedder(browser->dataset, browser->draft->options);
}

static void
offer_download(GraftMaskTool *self)
{
  g_autofree char *offer = graft_describe_offer(&graft_embedder_offer);

  if (graft_dataset_store_can_work(self->view.browser->dataset))
    graft_ask(self, _("Download a Model for Selecting?"), offer, NULL, _("_Download"), download);
}

static void
on_wand_toggled(GraftMaskTool *self)
{
  refresh(self);
  if (is_active(self->wand) && self->selector == NULL)
    offer_download(self);
}

static void
select_at(GraftMaskTool *self, GraftPosition point, gboolean erases)
{
  if (self->selector == NULL) {
    offer_download(self);
  } else if (!self->awaits_click) {
    self->awaits_click = TRUE;
    self->erases = erases;
    graft_mask_selector_request(self->selector, self->item, point, size_of(self), self->selecting,
                                on_selected, self);
    refresh(self);
  }
}

/* The secondary button does the opposite. */
static void
press(gpointer tool, GraftPosition point, gboolean is_secondary)
{
  GraftMaskTool *self = tool;
  GraftSize size = self->item->size;
  double beside = MAX(MAX(-point.x, point.x - size.width), MAX(-point.y, point.y - size.height));
  double reach = gtk_adjustment_get_value(self->size) / 2 / graft_canvas_scale(self->canvas);

  if (is_ready(self) && is_active(self->wand) && beside <= 0)
    select_at(self, point, is_secondary);
  /* A click beside an image must not give it a mask that is black all over. */
  if (!is_ready(self) || is_active(self->wand) || (self->mask == NULL && beside > reach))
    return;
  self->erases = is_active(self->eraser) != is_secondary;
  self->pointer = point;
  self->is_painting = TRUE;
  edit_mask(self, self->erases);
  drag(self, point);
}

static void
release(gpointer tool)
{
  GraftMaskTool *self = tool;

  if (!self->is_painting)
    return;
  self->is_painting = FALSE;
  commit(self);
  refresh(self);
}

static void
invert(GraftMaskTool *self)
{
  if (!is_ready(self) || self->is_painting)
    return;
  graft_mask_invert(edit_mask(self, TRUE));
  show_mask(self, g_steal_pointer(&self->mask));
  commit(self);
}

static void
remove_mask(GraftMaskTool *self)
{
  if (!is_ready(self) || self->is_painting)
    return;
  show_mask(self, NULL);
  commit(self);
}

static gboolean
on_key(GraftMaskTool *self, guint key, guint code, GdkModifierType state)
{
  double size = gtk_adjustment_get_value(self->size);
  GtkWidget *button = key == GDK_KEY_b   ? self->brush
                      : key == GDK_KEY_e ? self->eraser
                      : key == GDK_KEY_w ? self->wand
                                         : NULL;

  if (self->item == NULL || state & (GDK_CONTROL_MASK | GDK_ALT_MASK))
    return FALSE;
  if (button != NULL)
    gtk_toggle_button_set_active(GTK_TOGGLE_BUTTON(button), TRUE);
  else if (key == GDK_KEY_bracketleft || key == GDK_KEY_bracketright)
    gtk_adjustment_set_value(self->size,
                             key == GDK_KEY_bracketleft ? size / BRUSH_STEP : size * BRUSH_STEP);
  else if (key == GDK_KEY_i)
    invert(self);
  else
    return FALSE;
  gtk_widget_queue_draw(GTK_WIDGET(self->canvas));
  return TRUE;
}

void
graft_mask_tool_attach(GtkWidget *tool, GraftCanvas *canvas)
{
  static const GraftCanvasTool class = {draw, hover, press, drag, release};
  GraftMaskTool *self = GRAFT_CAST(GraftMaskTool, tool);

  self->canvas = canvas;
  graft_canvas_add_tool(canvas, GRAFT_MODE_MASK, &class, self);
  gtk_widget_add_controller(GTK_WIDGET(canvas),
                            graft_on(gtk_event_controller_key_new(), "key-pressed", on_key, self));
}

static void
clear(GraftMaskTool *self)
{
  self->canvas = NULL;
  forget_clicks(self);
  show_mask(self, NULL);
}

GRAFT_DEFINE_VIEW(GraftMaskTool, "dataset/mask-tool.ui", NULL, refresh, clear)
{
  GRAFT_BIND_CHILDREN(GraftMaskTool, tools, note, brush, eraser, size);
  GRAFT_BIND_CHILDREN(GraftMaskTool, wand, slider, hint);
  GRAFT_BIND_CALLBACKS(on_wand_toggled, prepare_wand);
  GRAFT_OWN(GraftMaskTool, selector, graft_mask_selector_close);
  GRAFT_ADD_ACTION("mask.invert", invert, NULL);
  GRAFT_ADD_ACTION("mask.remove", remove_mask, NULL);
  GRAFT_OWN(GraftMaskTool, item, g_object_unref);
  GRAFT_OWN(GraftMaskTool, version, graft_mask_version_unref);
}
