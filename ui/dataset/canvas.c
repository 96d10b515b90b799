#include "dataset/canvas.h"

#include "dataset/picture.h"
#include "widgets.h"

#include <math.h>

#define MARGIN 12 /* which leaves room for a crop's handles */
#define MAX_ZOOM 16
#define MAX_DETAIL 4096
#define N_PICTURES 3 /* the image and its neighbours, so that the arrow keys answer at once */

struct _GraftCanvas {
  GtkWidget parent;
  GraftBrowser *browser;
  GraftDatasetItem *item;
  GraftPicture pictures[N_PICTURES], mask;
  int frame; /* −1 for the first of its trim */

  double zoom;
  GraftPosition shift; /* of the image's middle from the widget's */
  GraftPosition pointer, pressed, shift_when_pressed;

  struct {
    const GraftCanvasTool *class;
    gpointer data;
  } tools[GRAFT_MODE_MASK + 1], dragging;
  gboolean is_panning;
};

G_DEFINE_FINAL_TYPE(GraftCanvas, graft_canvas, GTK_TYPE_WIDGET)

static const GraftCanvasTool *
tool_of(const GraftCanvas *self)
{
  return self->item != NULL && graft_dataset_item_is_usable(self->item)
           ? self->tools[self->browser->mode].class
           : NULL;
}

static GraftPicture *
find_picture(GraftCanvas *self, const GraftDatasetItem *item)
{
  for (int i = 0; item != NULL && i < N_PICTURES; i++)
    if (g_strcmp0(self->pictures[i].source.path, item->path) == 0)
      return &self->pictures[i];
  return NULL;
}

/* Until the image has been checked, only its texture knows its shape. */
static double
aspect_of(GraftCanvas *self)
{
  const GraftPicture *picture = find_picture(self, self->item);

  if (self->item != NULL && graft_dataset_item_is_usable(self->item))
    return (double) self->item->size.width / self->item->size.height;
  return picture != NULL && picture->texture != NULL
           ? gdk_paintable_get_intrinsic_aspect_ratio(GDK_PAINTABLE(picture->texture))
           : 1;
}

static graphene_rect_t
room_of(GraftCanvas *self)
{
  return GRAPHENE_RECT_INIT(MARGIN, MARGIN,
                            MAX(gtk_widget_get_width(GTK_WIDGET(self)) - 2 * MARGIN, 1),
                            MAX(gtk_widget_get_height(GTK_WIDGET(self)) - 2 * MARGIN, 1));
}

/* A zoomed image is moved no further than to its edges. */
graphene_rect_t
graft_canvas_frame(GraftCanvas *canvas)
{
  graphene_rect_t room = room_of(canvas), frame = graft_fit_within(room, aspect_of(canvas));
  double width = round(frame.size.width * canvas->zoom),
         height = round(frame.size.height * canvas->zoom);
  double spare_x = MAX(width - room.size.width, 0) / 2,
         spare_y = MAX(height - room.size.height, 0) / 2;

  canvas->shift = (GraftPosition){CLAMP(canvas->shift.x, -spare_x, spare_x),
                                  CLAMP(canvas->shift.y, -spare_y, spare_y)};
  return GRAPHENE_RECT_INIT(round(MARGIN + (room.size.width - width) / 2 + canvas->shift.x),
                            round(MARGIN + (room.size.height - height) / 2 + canvas->shift.y),
                            width, height);
}

double
graft_canvas_scale(GraftCanvas *canvas)
{
  return graft_canvas_frame(canvas).size.width / (double) canvas->item->size.width;
}

static GraftPosition
to_image(GraftCanvas *self, GraftPosition point)
{
  graphene_rect_t frame = graft_canvas_frame(self);

  return (GraftPosition){(point.x - frame.origin.x) * self->item->size.width / frame.size.width,
                         (point.y - frame.origin.y) * self->item->size.height / frame.size.height};
}

static int
detail_of(GraftCanvas *self, graphene_rect_t frame)
{
  return (int) MIN(MAX(frame.size.width, frame.size.height) *
                     (float) gtk_widget_get_scale_factor(GTK_WIDGET(self)),
                   MAX_DETAIL);
}

/* Returns the current one's. That is asked for last, and so loaded first. */
static GraftPicture *
load_pictures(GraftCanvas *self)
{
  guint position = graft_browser_position(self->browser);
  GraftDatasetItem *items[N_PICTURES] = {graft_browser_item(self->browser, position - 1),
                                         graft_browser_item(self->browser, position + 1),
                                         self->item};
  GraftPicture *pictures[N_PICTURES];

  for (int i = 0; i < N_PICTURES; i++)
    pictures[i] = find_picture(self, items[i]);
  for (int i = 0; i < N_PICTURES; i++) {
    GraftPicture *spare = self->pictures;
    gboolean is_current = items[i] == self->item;

    if (items[i] == NULL || (!is_current && !graft_dataset_item_is_usable(items[i])))
      continue;
    while (pictures[i] == NULL &&
           (spare == pictures[0] || spare == pictures[1] || spare == pictures[2]))
      spare++;
    pictures[i] = pictures[i] != NULL ? pictures[i] : spare;

    graphene_rect_t frame =
      is_current
        ? graft_canvas_frame(self)
        : graft_fit_within(room_of(self), (double) items[i]->size.width / items[i]->size.height);
    GraftPictureSource source = graft_picture_of_item(items[i], detail_of(self, frame));

    source.frame = is_current && self->frame >= 0 ? self->frame : source.frame;
    graft_picture_load(pictures[i], GTK_WIDGET(self), source);
  }
  return pictures[N_PICTURES - 1];
}

static void
draw_overlays(GraftCanvas *self, GtkSnapshot *snapshot, graphene_rect_t frame)
{
  GraftMode mode = self->browser->mode;

  if (mode != GRAFT_MODE_MASK && self->browser->shows_masks && self->item->mask != NULL)
    graft_picture_load(&self->mask, GTK_WIDGET(self),
                       graft_picture_of_mask(self->item, detail_of(self, frame)));
  else
    graft_picture_clear(&self->mask);
  if (self->mask.texture != NULL)
    gtk_snapshot_append_texture(snapshot, self->mask.texture, &frame);
  if (mode != GRAFT_MODE_CROP)
    graft_dim_cropped(snapshot, frame, self->item);
  if (tool_of(self) != NULL)
    tool_of(self)->draw(self->tools[mode].data, snapshot, frame);
}

static void
graft_canvas_snapshot(GtkWidget *widget, GtkSnapshot *snapshot)
{
  GraftCanvas *self = GRAFT_CANVAS(widget);
  const GraftPicture *picture = self->item != NULL ? load_pictures(self) : NULL;
  graphene_rect_t frame = graft_canvas_frame(self);

  if (picture != NULL && picture->texture != NULL) {
    gtk_snapshot_append_texture(snapshot, picture->texture, &frame);
    draw_overlays(self, snapshot, frame);
  } else if (picture != NULL && picture->is_broken) {
    graft_draw_icon(widget, snapshot, "image-missing-symbolic",
                    GRAPHENE_RECT_INIT(gtk_widget_get_width(widget) / 2.F - 32,
                                       gtk_widget_get_height(widget) / 2.F - 32, 64, 64),
                    graft_text_colour(widget));
  }
}

/* What lies at @fixed, from the widget's middle, stays there. */
static void
zoom_around(GraftCanvas *self, double factor, GraftPosition fixed)
{
  factor = CLAMP(self->zoom * factor, 1, MAX_ZOOM) / self->zoom;
  self->zoom *= factor;
  self->shift = (GraftPosition){fixed.x + (self->shift.x - fixed.x) * factor,
                                fixed.y + (self->shift.y - fixed.y) * factor};
  gtk_widget_queue_draw(GTK_WIDGET(self));
}

void
graft_canvas_zoom(GraftCanvas *canvas, double factor)
{
  zoom_around(canvas, factor, (GraftPosition){0, 0});
}

static void
on_moved(GraftCanvas *self, double x, double y)
{
  self->pointer = (GraftPosition){x, y};
  if (tool_of(self) != NULL) {
    GraftPosition point = to_image(self, self->pointer);

    tool_of(self)->hover(self->tools[self->browser->mode].data, &point);
  }
}

static void
on_left(GraftCanvas *self)
{
  if (tool_of(self) != NULL)
    tool_of(self)->hover(self->tools[self->browser->mode].data, NULL);
}

static gboolean
on_scrolled(GraftCanvas *self, double dx, double dy)
{
  zoom_around(self, pow(1.25, -CLAMP(dy, -1, 1)),
              (GraftPosition){self->pointer.x - gtk_widget_get_width(GTK_WIDGET(self)) / 2.0,
                              self->pointer.y - gtk_widget_get_height(GTK_WIDGET(self)) / 2.0});
  on_moved(self, self->pointer.x, self->pointer.y);
  return TRUE;
}

static void
on_pressed(GraftCanvas *self, double x, double y, GtkGestureSingle *gesture)
{
  guint button = gtk_gesture_single_get_current_button(gesture);

  gtk_widget_grab_focus(GTK_WIDGET(self));
  self->pressed = (GraftPosition){x, y};
  self->shift_when_pressed = self->shift;
  self->is_panning = button == GDK_BUTTON_MIDDLE || tool_of(self) == NULL;
  if (self->is_panning)
    return;
  self->dragging = self->tools[self->browser->mode];
  self->dragging.class->press(self->dragging.data, to_image(self, self->pressed),
                              button == GDK_BUTTON_SECONDARY);
  gtk_widget_queue_draw(GTK_WIDGET(self));
}

static void
on_dragged(GraftCanvas *self, double dx, double dy)
{
  if (self->is_panning)
    self->shift = (GraftPosition){self->shift_when_pressed.x + dx, self->shift_when_pressed.y + dy};
  else if (self->dragging.class != NULL)
    self->dragging.class->drag(
      self->dragging.data,
      to_image(self, (GraftPosition){self->pressed.x + dx, self->pressed.y + dy}));
  gtk_widget_queue_draw(GTK_WIDGET(self));
}

static void
on_released(GraftCanvas *self)
{
  const GraftCanvasTool *class = g_steal_pointer(&self->dragging.class);

  if (class != NULL)
    class->release(self->dragging.data);
}

void
graft_canvas_show_frame(GraftCanvas *canvas, int frame)
{
  canvas->frame = frame;
  gtk_widget_queue_draw(GTK_WIDGET(canvas));
}

static void
refresh(GraftCanvas *self)
{
  GraftDatasetItem *item = self->browser->current;

  if (item != self->item || tool_of(self) != self->dragging.class)
    on_released(self);
  if (g_set_object(&self->item, item)) {
    g_autofree char *name = item != NULL ? g_filename_display_basename(item->path) : g_strdup("");

    graft_named(GTK_WIDGET(self), name);
    self->zoom = 1;
    self->frame = -1;
  }
  if (tool_of(self) == NULL)
    gtk_widget_set_cursor(GTK_WIDGET(self), NULL);
  gtk_widget_queue_draw(GTK_WIDGET(self));
}

void
graft_canvas_add_tool(GraftCanvas *canvas, GraftMode mode, const GraftCanvasTool *class,
                      gpointer tool)
{
  canvas->tools[mode].class = class;
  canvas->tools[mode].data = tool;
}

static void
clear_pictures(GraftCanvas *self)
{
  for (int i = 0; i < N_PICTURES; i++)
    graft_picture_clear(&self->pictures[i]);
  graft_picture_clear(&self->mask);
}

static void
graft_canvas_dispose(GObject *object)
{
  GraftCanvas *self = GRAFT_CANVAS(object);

  clear_pictures(self);
  g_clear_object(&self->item);
  if (self->browser != NULL)
    g_signal_handlers_disconnect_by_data(self->browser, self);
  g_clear_object(&self->browser);
  G_OBJECT_CLASS(graft_canvas_parent_class)->dispose(object);
}

static void
graft_canvas_class_init(GraftCanvasClass *class)
{
  G_OBJECT_CLASS(class)->dispose = graft_canvas_dispose;
  GTK_WIDGET_CLASS(class)->snapshot = graft_canvas_snapshot;
  gtk_widget_class_set_css_name(GTK_WIDGET_CLASS(class), "canvas");
  gtk_widget_class_set_accessible_role(GTK_WIDGET_CLASS(class), GTK_ACCESSIBLE_ROLE_IMG);
}

static void
graft_canvas_init(GraftCanvas *self)
{
  GtkEventController *drag = g_object_new(GTK_TYPE_GESTURE_DRAG, "button", 0, NULL),
                     *motion = gtk_event_controller_motion_new(),
                     *scroll =
                       gtk_event_controller_scroll_new(GTK_EVENT_CONTROLLER_SCROLL_VERTICAL);

  self->zoom = 1;
  graft_on(drag, "drag-begin", on_pressed, self);
  graft_on(drag, "drag-update", on_dragged, self);
  gtk_widget_add_controller(GTK_WIDGET(self), graft_on(drag, "drag-end", on_released, self));
  graft_on(motion, "leave", on_left, self);
  gtk_widget_add_controller(GTK_WIDGET(self), graft_on(motion, "motion", on_moved, self));
  gtk_widget_add_controller(GTK_WIDGET(self), graft_on(scroll, "scroll", on_scrolled, self));
}

GraftCanvas *
graft_canvas_new(GraftBrowser *browser)
{
  GraftCanvas *self = g_object_new(GRAFT_TYPE_CANVAS, "name", "canvas", "focusable", TRUE,
                                   "vexpand", TRUE, "overflow", GTK_OVERFLOW_HIDDEN, NULL);

  self->browser = g_object_ref(graft_on(browser, "changed", refresh, self));
  graft_on(browser->dataset->items, "items-changed", clear_pictures, self);
  refresh(self);
  return self;
}
