#include "run/image-table.h"

#include "base/array.h"

#define LEAST_SIDE 112
#define WRAPPED_COLUMNS 4 /* where there is room for them */
#define FRAME 6           /* what a cell's button adds to its image */
#define HEADING 24
#define ROW_TITLE 112
#define TITLE_GAP 6

typedef enum { CELLS, COLUMN_TITLES, ROW_TITLES, N_PARTS } Part;

/* A widget, and the column and row that it now shows. */
typedef struct {
  GtkWidget *widget;
  int column, row;
  gboolean is_used, is_current;
} Slot;

typedef struct {
  int first[2], end[2]; /* by GtkOrientation */
} Range;

struct _GraftImageTable {
  GtkWidget parent;
  const GraftImageSource *source;
  gpointer owner;
  GStrv titles[2]; /* of the columns and of the rows; NULL if it wraps */
  int count;
  gboolean grows, follows;

  GtkAdjustment *scroll[2];
  int lines[2], pitch, origin[2]; /* as it was last allocated */
  GArray *slots[N_PARTS];
  Range shown;
  guint idle;
};

enum { PROP_HADJUSTMENT = 1, PROP_VADJUSTMENT, PROP_HSCROLL_POLICY, PROP_VSCROLL_POLICY };

G_DEFINE_FINAL_TYPE_WITH_CODE(GraftImageTable, graft_image_table, GTK_TYPE_WIDGET,
                              G_IMPLEMENT_INTERFACE(GTK_TYPE_SCROLLABLE, NULL))

static int
offset_of(const GraftImageTable *self, int axis)
{
  return self->scroll[axis] != NULL ? (int) gtk_adjustment_get_value(self->scroll[axis]) : 0;
}

/* With one more line at either end, for the focus to move to. */
static Range
range_in_view(GraftImageTable *self)
{
  Range range = {0};

  for (int axis = 0; self->pitch > 0 && axis < 2; axis++) {
    int offset = offset_of(self, axis), room = gtk_widget_get_size(GTK_WIDGET(self), axis);

    range.first[axis] = MAX(offset / self->pitch - 1, 0);
    range.end[axis] =
      MIN((offset + room - self->origin[axis]) / self->pitch + 2, self->lines[axis]);
  }
  return range;
}

static const Slot *
find_slot(const GraftImageTable *self, const GtkWidget *button)
{
  GRAFT_FOR_ELEMENTS (const Slot, slot, self->slots[CELLS])
    if (slot->widget == button && slot->is_used)
      return slot;
  return NULL;
}

static void
on_clicked(GraftImageTable *self, GtkWidget *button)
{
  const Slot *slot = find_slot(self, button);

  if (slot != NULL)
    self->source->activate(self->owner, slot->row * self->lines[0] + slot->column);
}

/* Titles come after the cells, and so cover those that have scrolled under them. */
static GtkWidget *
add_widget(GraftImageTable *self, Part part)
{
  if (part == CELLS) {
    const GArray *cells = self->slots[CELLS];
    GtkWidget *button = g_object_new(GTK_TYPE_BUTTON, "name", self->source->cell_name, "child",
                                     graft_thumbnail_new(LEAST_SIDE / 2, FALSE), NULL);

    graft_on(graft_styled(button, "flat sample"), "clicked", on_clicked, self);
    gtk_widget_insert_after(button, GTK_WIDGET(self),
                            cells->len > 0 ? g_array_index(cells, Slot, cells->len - 1).widget
                                           : NULL);
    return button;
  }

  GtkWidget *label = part == ROW_TITLES
                       ? graft_label("", "caption")
                       : graft_styled(gtk_label_new(""), "caption-heading numeric");
  g_object_set(label, "lines", 5, "ellipsize",
               part == ROW_TITLES ? PANGO_ELLIPSIZE_END : PANGO_ELLIPSIZE_MIDDLE, NULL);
  gtk_widget_set_parent(label, GTK_WIDGET(self));
  return label;
}

static Slot *
take_slot(GraftImageTable *self, Part part, int column, int row)
{
  GArray *slots = self->slots[part];
  Slot *spare = NULL;

  GRAFT_FOR_ELEMENTS (Slot, slot, slots) {
    if (slot->is_used && slot->column == column && slot->row == row)
      return slot;
    spare = slot->is_used ? spare : slot;
  }
  if (spare == NULL) {
    g_array_append_vals(slots, &(Slot){.widget = add_widget(self, part)}, 1);
    spare = &g_array_index(slots, Slot, slots->len - 1);
  }
  if (part == CELLS)
    graft_thumbnail_set_path(gtk_button_get_child(GTK_BUTTON(spare->widget)), NULL);
  *spare = (Slot){spare->widget, column, row, TRUE, FALSE};
  return spare;
}

static void
show_slot(GraftImageTable *self, Part part, int column, int row)
{
  Slot *slot = take_slot(self, part, column, row);
  int cell = row * self->lines[0] + column;
  g_autofree char *text = NULL;

  if (slot->is_current)
    return;
  slot->is_current = TRUE;
  if (part != CELLS) {
    text =
      g_utf8_make_valid(part == ROW_TITLES ? self->titles[1][row] : self->titles[0][column], -1);
    gtk_label_set_text(GTK_LABEL(slot->widget), text);
  } else if (cell < self->count) {
    text = self->source->show(self->owner, cell, gtk_button_get_child(GTK_BUTTON(slot->widget)));
    graft_named(slot->widget, text != NULL ? text : "");
  }
  g_object_set(slot->widget, "tooltip-text", text, NULL);
  gtk_widget_set_child_visible(slot->widget, text != NULL);
}

static gboolean
is_within(const Range *range, int axis, int line)
{
  return line >= range->first[axis] && line < range->end[axis];
}

static gboolean
has_titles(const GraftImageTable *self, int axis)
{
  return self->titles[axis] != NULL && self->titles[axis][0] != NULL &&
         *self->titles[axis][0] != '\0';
}

static void
update_slots(GraftImageTable *self)
{
  Range range = self->shown = range_in_view(self);

  g_clear_handle_id(&self->idle, g_source_remove);
  for (Part part = 0; part < N_PARTS; part++)
    GRAFT_FOR_ELEMENTS (Slot, slot, self->slots[part])
      slot->is_used &= (part == ROW_TITLES || is_within(&range, 0, slot->column)) &&
                       (part == COLUMN_TITLES || is_within(&range, 1, slot->row)) &&
                       (part == CELLS || has_titles(self, part == ROW_TITLES));
  for (int row = range.first[1]; row < range.end[1]; row++) {
    for (int column = range.first[0]; column < range.end[0]; column++)
      show_slot(self, CELLS, column, row);
    if (has_titles(self, 1))
      show_slot(self, ROW_TITLES, 0, row);
  }
  for (int column = range.first[0]; has_titles(self, 0) && column < range.end[0]; column++)
    show_slot(self, COLUMN_TITLES, column, 0);
  for (Part part = 0; part < N_PARTS; part++)
    GRAFT_FOR_ELEMENTS (const Slot, slot, self->slots[part])
      if (!slot->is_used)
        gtk_widget_set_child_visible(slot->widget, FALSE);
  gtk_widget_queue_allocate(GTK_WIDGET(self));
}

static gboolean
update_later(gpointer data)
{
  GRAFT_IMAGE_TABLE(data)->idle = 0;
  update_slots(data);
  return G_SOURCE_REMOVE;
}

static void
outdate_slots(GraftImageTable *self)
{
  for (Part part = 0; part < N_PARTS; part++)
    GRAFT_FOR_ELEMENTS (Slot, slot, self->slots[part])
      slot->is_current = FALSE;
  self->shown = (Range){0};
}

/* Chooses the size of a cell, and for a table that wraps its columns. */
static void
fit(GraftImageTable *self, int width, int height)
{
  int least = LEAST_SIDE + FRAME, columns = self->lines[0];

  self->origin[0] = has_titles(self, 1) ? MIN(ROW_TITLE, width / 4) + TITLE_GAP : 0;
  self->origin[1] = has_titles(self, 0) ? HEADING : 0;
  width -= self->origin[0];
  height -= self->origin[1];
  if (self->titles[0] == NULL) {
    self->lines[0] = CLAMP(width / least, 1, WRAPPED_COLUMNS);
    self->lines[1] = (self->count + self->lines[0] - 1) / self->lines[0];
    self->pitch = MAX(width / self->lines[0], least);
    if (columns != self->lines[0])
      outdate_slots(self);
  } else {
    int across = width / (self->grows ? 2 : MAX(columns, 1)),
        down = height / MAX(self->lines[1], 1);

    if (down < least && self->grows) /* it has to scroll down anyway */
      down = height * 2 / 7;
    self->pitch = MAX(MIN(MIN(across, down), height), least);
  }
}

static void
configure_scrolling(GraftImageTable *self, int axis, int room, double zoom)
{
  GtkAdjustment *scroll = self->scroll[axis];

  if (scroll == NULL)
    return;

  double page = MAX(room - self->origin[axis], 1),
         upper = MAX(self->lines[axis] * self->pitch, page);
  double value = gtk_adjustment_get_value(scroll);
  gboolean at_end =
    value >= gtk_adjustment_get_upper(scroll) - gtk_adjustment_get_page_size(scroll) - 1;

  g_signal_handlers_block_by_func(scroll, update_slots, self);
  gtk_adjustment_configure(scroll, axis == 0 && self->follows && at_end ? upper : value * zoom, 0,
                           upper, page / 10, page * 0.9, page);
  g_signal_handlers_unblock_by_func(scroll, update_slots, self);
}

static void
allocate_slot(const GraftImageTable *self, Part part, const Slot *slot)
{
  GtkAllocation place = {self->origin[0] + slot->column * self->pitch - offset_of(self, 0),
                         self->origin[1] + slot->row * self->pitch - offset_of(self, 1),
                         self->pitch, self->pitch};
  int least = 0;

  if (part == COLUMN_TITLES)
    place = (GtkAllocation){place.x, 0, self->pitch, HEADING};
  if (part == ROW_TITLES)
    place = (GtkAllocation){0, place.y, self->origin[0] - TITLE_GAP, self->pitch};
  gtk_widget_measure(slot->widget, GTK_ORIENTATION_HORIZONTAL, -1, &least, NULL, NULL, NULL);
  place.width = MAX(place.width, least);
  gtk_widget_measure(slot->widget, GTK_ORIENTATION_VERTICAL, place.width, &least, NULL, NULL, NULL);
  place.height = MAX(place.height, least);
  gtk_widget_size_allocate(slot->widget, &place, -1);
}

/* Widgets may not change here, so those that a new size brings into view come just afterwards. */
static void
graft_image_table_size_allocate(GtkWidget *widget, int width, int height, int baseline)
{
  GraftImageTable *self = GRAFT_IMAGE_TABLE(widget);
  int before = self->pitch;

  fit(self, width, height);
  for (int axis = 0; axis < 2; axis++)
    configure_scrolling(self, axis, axis == 0 ? width : height,
                        before > 0 ? (double) self->pitch / before : 1);
  for (Part part = 0; part < N_PARTS; part++)
    GRAFT_FOR_ELEMENTS (const Slot, slot, self->slots[part])
      if (gtk_widget_get_child_visible(slot->widget))
        allocate_slot(self, part, slot);

  Range range = range_in_view(self);
  if (memcmp(&range, &self->shown, sizeof range) != 0 && self->idle == 0)
    self->idle = g_idle_add_full(G_PRIORITY_HIGH_IDLE, update_later, self, NULL);
}

static void
graft_image_table_snapshot(GtkWidget *widget, GtkSnapshot *snapshot)
{
  GraftImageTable *self = GRAFT_IMAGE_TABLE(widget);
  float left = (float) self->origin[0], top = (float) self->origin[1],
        width = (float) gtk_widget_get_width(widget) - left,
        height = (float) gtk_widget_get_height(widget) - top;
  const graphene_rect_t clips[N_PARTS] = {
    [CELLS] = GRAPHENE_RECT_INIT(left, top, width, height),
    [COLUMN_TITLES] = GRAPHENE_RECT_INIT(left, 0, width, top),
    [ROW_TITLES] = GRAPHENE_RECT_INIT(0, top, left, height),
  };

  for (Part part = 0; part < N_PARTS; part++) {
    gtk_snapshot_push_clip(snapshot, &clips[part]);
    GRAFT_FOR_ELEMENTS (const Slot, slot, self->slots[part])
      if (gtk_widget_get_child_visible(slot->widget))
        gtk_widget_snapshot_child(widget, slot->widget, snapshot);
    gtk_snapshot_pop(snapshot);
  }
}

static void
graft_image_table_set_focus_child(GtkWidget *widget, GtkWidget *child)
{
  GraftImageTable *self = GRAFT_IMAGE_TABLE(widget);
  const Slot *slot = child != NULL ? find_slot(self, child) : NULL;
  int lines[2] = {slot != NULL ? slot->column : -1, slot != NULL ? slot->row : -1};

  GTK_WIDGET_CLASS(graft_image_table_parent_class)->set_focus_child(widget, child);
  for (int axis = 0; axis < 2; axis++)
    if (lines[axis] >= 0 && self->scroll[axis] != NULL)
      gtk_adjustment_clamp_page(self->scroll[axis], lines[axis] * self->pitch,
                                (lines[axis] + 1) * self->pitch);
}

static void
set_adjustment(GraftImageTable *self, int axis, GtkAdjustment *adjustment)
{
  if (self->scroll[axis] != NULL)
    g_signal_handlers_disconnect_by_data(self->scroll[axis], self);
  g_set_object(&self->scroll[axis], adjustment);
  if (adjustment != NULL)
    g_signal_connect_swapped(adjustment, "value-changed", G_CALLBACK(update_slots), self);
}

static void
graft_image_table_set_property(GObject *object, guint id, const GValue *value, GParamSpec *spec)
{
  if (id <= PROP_VADJUSTMENT)
    set_adjustment(GRAFT_IMAGE_TABLE(object), id == PROP_VADJUSTMENT, g_value_get_object(value));
}

static void
graft_image_table_get_property(GObject *object, guint id, GValue *value, GParamSpec *spec)
{
  if (id <= PROP_VADJUSTMENT)
    g_value_set_object(value, GRAFT_IMAGE_TABLE(object)->scroll[id == PROP_VADJUSTMENT]);
  else
    g_value_set_enum(value, GTK_SCROLL_MINIMUM);
}

static void
graft_image_table_dispose(GObject *object)
{
  GraftImageTable *self = GRAFT_IMAGE_TABLE(object);

  g_clear_handle_id(&self->idle, g_source_remove);
  for (int axis = 0; axis < 2; axis++) {
    set_adjustment(self, axis, NULL);
    g_clear_pointer(&self->titles[axis], g_strfreev);
  }
  for (GtkWidget *child; (child = gtk_widget_get_first_child(GTK_WIDGET(self))) != NULL;)
    gtk_widget_unparent(child);
  for (Part part = 0; part < N_PARTS; part++)
    g_clear_pointer(&self->slots[part], g_array_unref);
  G_OBJECT_CLASS(graft_image_table_parent_class)->dispose(object);
}

static void
graft_image_table_class_init(GraftImageTableClass *class)
{
  GObjectClass *object_class = G_OBJECT_CLASS(class);

  object_class->set_property = graft_image_table_set_property;
  object_class->get_property = graft_image_table_get_property;
  object_class->dispose = graft_image_table_dispose;
  GTK_WIDGET_CLASS(class)->size_allocate = graft_image_table_size_allocate;
  GTK_WIDGET_CLASS(class)->snapshot = graft_image_table_snapshot;
  GTK_WIDGET_CLASS(class)->set_focus_child = graft_image_table_set_focus_child;
  g_object_class_override_property(object_class, PROP_HADJUSTMENT, "hadjustment");
  g_object_class_override_property(object_class, PROP_VADJUSTMENT, "vadjustment");
  g_object_class_override_property(object_class, PROP_HSCROLL_POLICY, "hscroll-policy");
  g_object_class_override_property(object_class, PROP_VSCROLL_POLICY, "vscroll-policy");
}

static void
graft_image_table_init(GraftImageTable *self)
{
  for (Part part = 0; part < N_PARTS; part++)
    self->slots[part] = g_array_new(FALSE, FALSE, sizeof(Slot));
  gtk_widget_set_overflow(GTK_WIDGET(self), GTK_OVERFLOW_HIDDEN);
}

GraftImageTable *
graft_image_table_new(GtkWidget *scrolled, const GraftImageSource *source, gpointer owner)
{
  GraftImageTable *self = g_object_new(GRAFT_TYPE_IMAGE_TABLE, NULL);

  self->source = source;
  self->owner = owner;
  gtk_scrolled_window_set_child(GTK_SCROLLED_WINDOW(scrolled), GTK_WIDGET(self));
  return self;
}

void
graft_image_table_set_titles(GraftImageTable *self, GStrv columns, GStrv rows)
{
  for (int axis = 0; axis < 2; axis++) {
    g_strfreev(self->titles[axis]);
    self->titles[axis] = g_strdupv(axis == 0 ? columns : rows);
    self->lines[axis] = (int) g_strv_length(self->titles[axis]);
  }
  gtk_widget_queue_resize(GTK_WIDGET(self));
  graft_image_table_set_count(self, self->lines[0] * self->lines[1]);
}

void
graft_image_table_set_count(GraftImageTable *self, int count)
{
  if (count != self->count) /* which may bring scrollbars */
    gtk_widget_queue_resize(GTK_WIDGET(self));
  self->count = count;
  outdate_slots(self);
  update_slots(self);
}

void
graft_image_table_set_growing(GraftImageTable *self, gboolean follows)
{
  self->grows = TRUE;
  self->follows = follows;
}
