/* The handles of a crop on the canvas, and their bar. */
#include "dataset/canvas.h"
#include "dataset/crop-edit.h"
#include "dataset/parts.h"
#include "dataset/picture.h"

#include <math.h>

#define REACH 12 /* of a handle, on the screen */
#define KEY_STEP 0.02

typedef struct {
  GraftView view;
  GraftCanvas *canvas;
  GtkWidget *snap, *sizes, *reset;

  /* While the pointer is down. */
  GraftDatasetItem *item;
  GraftHandle handle;
  gboolean is_new; /* it is drawn from the pressed point */
  GraftPosition pressed;
  GraftRect start, crop;
} GraftCropTool;

static GraftRect
crop_of(const GraftCropTool *self)
{
  return self->item != NULL ? self->crop : graft_dataset_item_region(self->view.browser->current);
}

static GraftCropRules
rules_of(const GraftCropTool *self, const GraftDatasetItem *item)
{
  return (GraftCropRules){item->size, gtk_drop_down_get_selected(GTK_DROP_DOWN(self->snap)),
                          item->resolution > 0 ? item->resolution
                                               : self->view.browser->dataset->resolution};
}

static void
refresh(GraftCropTool *self)
{
  const GraftDatasetItem *item = self->view.browser->current;
  gboolean is_usable = item != NULL && graft_dataset_item_is_usable(item);

  gtk_widget_set_sensitive(self->reset, is_usable && item->curation.crop.width > 0);
  gtk_label_set_text(GTK_LABEL(self->sizes), "");
  if (!is_usable)
    return;

  GraftRect crop = crop_of(self);
  GraftSize bucket = graft_bucket_for(graft_rect_size(crop), rules_of(self, item).resolution);

  graft_label_printf(self->sizes, _("%d × %d, trained at %d × %d"), crop.width, crop.height,
                     bucket.width, bucket.height);
}

static void
set_crop(GraftCropTool *self, GraftDatasetItem *item, GraftRect crop)
{
  GraftDatasetStore *dataset = self->view.browser->dataset;
  GraftCuration curation = item->curation;

  curation.crop = crop;
  graft_dataset_store_set_curation(dataset, graft_dataset_store_new_edit(dataset), item, curation);
}

static void
fill(GtkSnapshot *snapshot, float x, float y, float width, float height, GdkRGBA colour)
{
  gtk_snapshot_append_color(snapshot, &colour,
                            &GRAPHENE_RECT_INIT(roundf(x), roundf(y), width, height));
}

static void
draw(gpointer tool, GtkSnapshot *snapshot, graphene_rect_t frame)
{
  const GraftCropTool *self = tool;
  graphene_rect_t kept =
    graft_place_within(frame, self->view.browser->current->size, crop_of(self));
  float width = kept.size.width, height = kept.size.height;

  graft_dim_around(snapshot, frame, kept);
  for (int third = 0; third <= 3; third++) {
    GdkRGBA line = {1, 1, 1, third % 3 == 0 ? 0.9F : 0.35F};

    fill(snapshot, kept.origin.x + (width - 1) * (float) third / 3, kept.origin.y, 1, height, line);
    fill(snapshot, kept.origin.x, kept.origin.y + (height - 1) * (float) third / 3, width, 1, line);
  }
  for (int row = 0; row < 3; row++) {
    for (int column = 0; column < 3; column += row == 1 ? 2 : 1) {
      float x = kept.origin.x + width * (float) column / 2,
            y = kept.origin.y + height * (float) row / 2;

      fill(snapshot, x - 6, y - 6, 12, 12, (GdkRGBA){0, 0, 0, 0.7F});
      fill(snapshot, x - 5, y - 5, 10, 10, (GdkRGBA){1, 1, 1, 1});
    }
  }
}

static int
side_at(double at, int start, int length, double reach)
{
  if (MIN(fabs(at - start), fabs(at - start - length)) > reach)
    return 0;
  return at < start + length / 2.0 ? -1 : 1;
}

/* FALSE where a drag starts a new crop: outside the old one, or within a whole image. */
static gboolean
find_handle(const GraftCropTool *self, GraftPosition at, GraftHandle *handle)
{
  GraftRect crop = crop_of(self);
  double reach = REACH / graft_canvas_scale(self->canvas);

  *handle = (GraftHandle){side_at(at.x, crop.left, crop.width, reach),
                          side_at(at.y, crop.top, crop.height, reach)};
  return at.x > crop.left - reach && at.x < crop.left + crop.width + reach &&
         at.y > crop.top - reach && at.y < crop.top + crop.height + reach &&
         (handle->x != 0 || handle->y != 0 || self->view.browser->current->curation.crop.width > 0);
}

static void
hover(gpointer tool, const GraftPosition *point)
{
  static const char *const cursors[3][3] = {{"nw-resize", "n-resize", "ne-resize"},
                                            {"w-resize", "move", "e-resize"},
                                            {"sw-resize", "s-resize", "se-resize"}};
  const GraftCropTool *self = tool;
  GraftHandle handle;

  if (point != NULL && self->item == NULL)
    gtk_widget_set_cursor_from_name(
      GTK_WIDGET(self->canvas),
      find_handle(self, *point, &handle) ? cursors[handle.y + 1][handle.x + 1] : "crosshair");
}

static void
press(gpointer tool, GraftPosition point, gboolean is_secondary)
{
  GraftCropTool *self = tool;
  GraftDatasetItem *item = self->view.browser->current;

  self->is_new = !find_handle(self, point, &self->handle);
  self->start = self->crop = crop_of(self);
  self->pressed = point;
  self->item = g_object_ref(item);
  if (self->is_new)
    self->start = (GraftRect){(int) CLAMP(round(point.x), 0, item->size.width),
                              (int) CLAMP(round(point.y), 0, item->size.height), 0, 0};
}

static void
drag(gpointer tool, GraftPosition point)
{
  GraftCropTool *self = tool;
  double dx = point.x - self->pressed.x, dy = point.y - self->pressed.y;
  double least = REACH / graft_canvas_scale(self->canvas);
  GraftHandle handle =
    self->is_new ? (GraftHandle){dx < 0 ? -1 : 1, dy < 0 ? -1 : 1} : self->handle;
  GraftRect crop = graft_crop_drag(self->start, handle, dx, dy, rules_of(self, self->item));

  /* A click that slips is no crop. */
  if (self->is_new ? MIN(fabs(dx), fabs(dy)) > least && MIN(crop.width, crop.height) > 1
                   : dx != 0 || dy != 0)
    self->crop = crop;
  refresh(self);
}

static void
release(gpointer tool)
{
  GraftCropTool *self = tool;
  g_autoptr(GraftDatasetItem) item = g_steal_pointer(&self->item);

  set_crop(self, item, self->crop);
}

/* With Shift, the arrow keys move the crop. With Control, they move its lower right corner. */
static gboolean
on_key(GraftCropTool *self, guint key, guint code, GdkModifierType state)
{
  GraftDatasetItem *item = self->view.browser->current;
  int dx = (key == GDK_KEY_Right) - (key == GDK_KEY_Left),
      dy = (key == GDK_KEY_Down) - (key == GDK_KEY_Up), resizes = (state & GDK_CONTROL_MASK) != 0;

  if (self->view.browser->mode != GRAFT_MODE_CROP || item == NULL ||
      !graft_dataset_item_is_usable(item) || (dx == 0 && dy == 0) ||
      (state & (GDK_SHIFT_MASK | GDK_CONTROL_MASK)) == 0)
    return FALSE;

  GraftRect crop = crop_of(self);
  double across = MAX(KEY_STEP * item->size.width, 1);

  set_crop(
    self, item,
    resizes
      ? graft_crop_drag(crop, (GraftHandle){1, 1}, (dx + dy) * across,
                        (dx + dy) * across * crop.height / crop.width, rules_of(self, item))
      : graft_crop_drag(crop, (GraftHandle){0, 0}, dx * across, dy * across, rules_of(self, item)));
  return TRUE;
}

static void
reset(GraftCropTool *self)
{
  set_crop(self, self->view.browser->current, (GraftRect){0});
}

void
graft_crop_tool_attach(GtkWidget *tool, GraftCanvas *canvas)
{
  static const GraftCanvasTool class = {draw, hover, press, drag, release};
  GraftCropTool *self = GRAFT_CAST(GraftCropTool, tool);

  self->canvas = canvas;
  graft_canvas_add_tool(canvas, GRAFT_MODE_CROP, &class, self);
  gtk_widget_add_controller(GTK_WIDGET(canvas),
                            graft_on(gtk_event_controller_key_new(), "key-pressed", on_key, self));
}

GRAFT_DEFINE_VIEW(GraftCropTool, "dataset/crop-tool.ui", NULL, refresh, NULL)
{
  GRAFT_BIND_CHILDREN(GraftCropTool, snap, sizes, reset);
  GRAFT_BIND_CALLBACKS(reset);
  GRAFT_OWN(GraftCropTool, item, g_object_unref);
}
