#include "thumbnail.h"

#include "base/background.h"
#include "drawing.h"
#include "thumbnail-loader.h"

#include <math.h>

#define LARGEST 2048
#define DETAIL_STEP 64
#define GLANCE_MS 200 /* between looks at whether it has come into view */

struct _GraftThumbnail {
  GtkWidget parent;
  char *path, *tag;
  GdkTexture *texture;
  gboolean broken, warned, starred;
  int detail; /* that its file was asked for in, or 0 */
  GCancellable *loading;

  GraftImage *clip; /* NULL unless what is shown has frames */
  double rate;
  int frame;
  GraftPlayback playback;
  guint timeout;
};

G_DEFINE_FINAL_TYPE(GraftThumbnail, graft_thumbnail, GTK_TYPE_WIDGET)

static guint advanced_signal;

typedef struct {
  char *path;
  int detail;
  gboolean moves;
  GraftThumbnailData loaded;
} Load;

static int
side_of(GtkWidget *thumbnail)
{
  int side = 0;

  gtk_widget_get_size_request(thumbnail, NULL, &side);
  return side;
}

static void
load_free(gpointer data)
{
  g_free(((Load *) data)->path);
  g_clear_pointer(&((Load *) data)->loaded.image, graft_image_unref);
  g_free(data);
}

static void
load_in_thread(gpointer data, GCancellable *cancellable)
{
  Load *load = data;
  load->loaded = graft_thumbnail_data_load(load->path, load->detail, load->moves);
}

static void
show_frame(GraftThumbnail *self, GraftImage *image, int frame)
{
  gsize stride = (gsize) image->size.width * 3, size = stride * image->size.height;
  g_autoptr(GBytes) bytes = g_bytes_new_with_free_func(
    image->pixels + frame * size, size, (GDestroyNotify) graft_image_unref, graft_image_ref(image));

  g_clear_object(&self->texture);
  self->texture =
    gdk_memory_texture_new(image->size.width, image->size.height, GDK_MEMORY_R8G8B8, bytes, stride);
  self->frame = frame;
}

static void
show_image(GraftThumbnail *self, GraftImage *image, double rate)
{
  g_clear_object(&self->texture);
  g_clear_pointer(&self->clip, graft_image_unref);
  if (image != NULL && image->size.frames > 0 && rate > 0)
    self->clip = graft_image_ref(image);
  if (image != NULL) /* a paused one stays at its moment */
    show_frame(self, image, MIN(self->frame, graft_size_frames(image->size) - 1));
  self->rate = rate;
  gtk_widget_queue_draw(GTK_WIDGET(self));
  if (self->clip != NULL)
    g_signal_emit(self, advanced_signal, 0);
}

static gboolean
is_in_view(GtkWidget *widget)
{
  GtkWidget *frame = gtk_widget_get_ancestor(widget, GTK_TYPE_SCROLLED_WINDOW);
  graphene_rect_t place;

  return frame == NULL ||
         (gtk_widget_compute_bounds(widget, frame, &place) &&
          graphene_rect_intersection(
            &place,
            &GRAPHENE_RECT_INIT(0, 0, gtk_widget_get_width(frame), gtk_widget_get_height(frame)),
            NULL));
}

/* All go by one clock, so clips that are compared stay in step. Drawing sets the next timeout, and
 * so nothing runs for one that is hidden. */
static void
advance(gpointer data)
{
  GraftThumbnail *self = data;

  self->timeout = 0;
  if (self->clip == NULL || self->playback != GRAFT_PLAYING || !gtk_widget_get_mapped(data))
    return;
  if (!is_in_view(data)) {
    self->timeout = g_timeout_add_once(GLANCE_MS, advance, self);
    return;
  }
  show_frame(
    self, self->clip,
    (int) fmod((double) g_get_monotonic_time() / 1e6 * self->rate, self->clip->size.frames));
  gtk_widget_queue_draw(data);
  g_signal_emit(self, advanced_signal, 0);
}

static void
await_next_frame(GraftThumbnail *self)
{
  double period = 1000 / self->rate, spent = fmod((double) g_get_monotonic_time() / 1000, period);

  self->timeout = g_timeout_add_once((guint) MAX(period - spent + 1, 10), advance, self);
}

void
graft_thumbnail_set_playback(GtkWidget *thumbnail, GraftPlayback playback)
{
  GRAFT_THUMBNAIL(thumbnail)->playback = playback;
  gtk_widget_queue_draw(thumbnail);
}

void
graft_thumbnail_hold_like(GtkWidget *thumbnail, GtkWidget *other)
{
  GraftThumbnail *self = GRAFT_THUMBNAIL(thumbnail);

  self->frame = GRAFT_THUMBNAIL(other)->frame;
  graft_thumbnail_set_playback(thumbnail, GRAFT_PAUSED);
  if (self->clip == NULL)
    return;
  show_frame(self, self->clip, MIN(self->frame, self->clip->size.frames - 1));
  g_signal_emit(self, advanced_signal, 0);
}

GraftPlayback
graft_usual_playback(void)
{
  gboolean animates = TRUE;

  g_object_get(gtk_settings_get_default(), "gtk-enable-animations", &animates, NULL);
  return animates ? GRAFT_PLAYING : GRAFT_FIRST_FRAME;
}

double
graft_thumbnail_moment(GtkWidget *thumbnail)
{
  const GraftThumbnail *self = GRAFT_THUMBNAIL(thumbnail);
  return self->clip != NULL ? self->frame / (self->clip->size.frames - 1.0) : -1;
}

static void
on_loaded(gpointer owner, gpointer data)
{
  GraftThumbnail *self = owner;
  const GraftThumbnailData *loaded = &((const Load *) data)->loaded;

  self->broken = loaded->image == NULL;
  show_image(self, loaded->image, loaded->rate);
}

/* In steps, so that it is not loaded again for every pixel that it grows. */
static int
wanted_detail(GtkWidget *widget)
{
  int shown = gtk_widget_get_height(widget) * gtk_widget_get_scale_factor(widget);

  if (gtk_widget_get_vexpand(widget))
    return LARGEST;
  return shown <= 2 * side_of(widget) ? 2 * side_of(widget)
                                      : (shown / DETAIL_STEP + 1) * DETAIL_STEP;
}

/* A list keeps hundreds of rows ready that nobody sees. Only one that is drawn loads its file. */
static void
start_loading(GraftThumbnail *self)
{
  static const GraftBackground kind = {load_in_thread, on_loaded, load_free, .is_queued = TRUE};
  int detail = wanted_detail(GTK_WIDGET(self));
  Load load = {g_strdup(self->path), detail, self->playback != GRAFT_FIRST_FRAME, .loaded = {0}};

  self->detail = detail;
  graft_background_start(self, &self->loading, &kind, g_memdup2(&load, sizeof load));
}

static void
forget_path(GraftThumbnail *self)
{
  graft_background_cancel(&self->loading);
  g_clear_pointer(&self->path, g_free);
  self->broken = FALSE;
  self->detail = 0;
}

void
graft_thumbnail_set_path(GtkWidget *thumbnail, const char *path)
{
  GraftThumbnail *self = GRAFT_THUMBNAIL(thumbnail);

  if (path != NULL && g_strcmp0(path, self->path) == 0)
    return;
  forget_path(self);
  self->path = g_strdup(path);
  if (path == NULL)
    show_image(self, NULL, 0);
  gtk_widget_queue_draw(thumbnail);
}

void
graft_thumbnail_set_image(GtkWidget *thumbnail, GraftImage *image, double rate)
{
  forget_path(GRAFT_THUMBNAIL(thumbnail));
  show_image(GRAFT_THUMBNAIL(thumbnail), image, rate);
}

void
graft_thumbnail_show_references(GtkWidget *box, GStrv paths, int side, gboolean large)
{
  GtkWidget *child = gtk_widget_get_first_child(box);

  for (char **path = paths; path != NULL && *path != NULL; path++) {
    if (child == NULL) {
      child = graft_named(graft_thumbnail_new(side, large), _("Reference image"));
      g_object_set(child, "name", "reference-image", "hexpand", large, NULL);
      gtk_box_append(GTK_BOX(box), child);
    }
    graft_thumbnail_set_path(child, *path);
    child = gtk_widget_get_next_sibling(child);
  }
  for (GtkWidget *next; child != NULL; child = next) {
    next = gtk_widget_get_next_sibling(child);
    gtk_box_remove(GTK_BOX(box), child);
  }
  gtk_widget_set_visible(box, gtk_widget_get_first_child(box) != NULL);
}

static void
describe(GraftThumbnail *self)
{
  g_autofree char *text = g_strjoin(" ", self->warned ? _("Has a warning") : "",
                                    self->starred ? _("Starred") : "", self->tag, NULL);

  gtk_accessible_update_property(GTK_ACCESSIBLE(self), GTK_ACCESSIBLE_PROPERTY_DESCRIPTION,
                                 g_strstrip(text), -1);
  gtk_widget_queue_draw(GTK_WIDGET(self));
}

void
graft_thumbnail_show_tag(GtkWidget *thumbnail, const char *tag)
{
  GraftThumbnail *self = GRAFT_THUMBNAIL(thumbnail);

  if (g_strcmp0(tag, self->tag) == 0)
    return;
  g_free(self->tag);
  self->tag = g_strdup(tag);
  describe(self);
}

void
graft_thumbnail_show_warning(GtkWidget *thumbnail, gboolean warned)
{
  if (GRAFT_THUMBNAIL(thumbnail)->warned == warned)
    return;
  GRAFT_THUMBNAIL(thumbnail)->warned = warned;
  describe(GRAFT_THUMBNAIL(thumbnail));
}

void
graft_thumbnail_show_star(GtkWidget *thumbnail, gboolean starred)
{
  if (GRAFT_THUMBNAIL(thumbnail)->starred == starred)
    return;
  GRAFT_THUMBNAIL(thumbnail)->starred = starred;
  describe(GRAFT_THUMBNAIL(thumbnail));
}

static void
draw_image(GraftThumbnail *self, GtkSnapshot *snapshot, float width, float height)
{
  float aspect = (float) gdk_paintable_get_intrinsic_aspect_ratio(GDK_PAINTABLE(self->texture));
  float shown = MIN(width, height * aspect);
  graphene_rect_t frame =
    GRAPHENE_RECT_INIT(roundf((width - shown) / 2), roundf((height - shown / aspect) / 2),
                       ceilf(shown), ceilf(shown / aspect));

  gtk_snapshot_append_texture(snapshot, self->texture, &frame);
}

static void
graft_thumbnail_snapshot(GtkWidget *widget, GtkSnapshot *snapshot)
{
  GraftThumbnail *self = GRAFT_THUMBNAIL(widget);
  float width = (float) gtk_widget_get_width(widget),
        height = (float) gtk_widget_get_height(widget);

  if (self->path != NULL && self->detail < wanted_detail(widget))
    start_loading(self);
  if (self->clip != NULL && self->playback == GRAFT_PLAYING && self->timeout == 0)
    await_next_frame(self);
  if (self->texture != NULL) {
    draw_image(self, snapshot, width, height);
  } else if (self->path == NULL || self->broken) {
    GdkRGBA faint = graft_text_colour(widget);

    faint.alpha *= 0.3F;
    graft_draw_icon(
      widget, snapshot, self->broken ? "image-missing-symbolic" : "image-x-generic-symbolic",
      GRAPHENE_RECT_INIT(floorf(width / 2) - 12, floorf(height / 2) - 12, 24, 24), faint);
  }
  if (self->tag != NULL)
    graft_draw_tag(widget, snapshot, self->tag, GRAPHENE_RECT_INIT(0, 0, width, height));
  if (self->starred)
    graft_draw_badge(widget, snapshot, "starred-symbolic", (GdkRGBA){1, 1, 1, 1}, &width);
  if (self->warned)
    graft_draw_badge(widget, snapshot, "dialog-warning-symbolic", (GdkRGBA) GRAFT_WARNING_YELLOW,
                     &width);
}

static void
graft_thumbnail_measure(GtkWidget *widget, GtkOrientation orientation, int for_size, int *minimum,
                        int *natural, int *minimum_baseline, int *natural_baseline)
{
  *minimum = *natural = side_of(widget);
}

static void
graft_thumbnail_dispose(GObject *object)
{
  forget_path(GRAFT_THUMBNAIL(object));
  g_clear_pointer(&GRAFT_THUMBNAIL(object)->tag, g_free);
  g_clear_object(&GRAFT_THUMBNAIL(object)->texture);
  g_clear_pointer(&GRAFT_THUMBNAIL(object)->clip, graft_image_unref);
  g_clear_handle_id(&GRAFT_THUMBNAIL(object)->timeout, g_source_remove);
  G_OBJECT_CLASS(graft_thumbnail_parent_class)->dispose(object);
}

static void
graft_thumbnail_class_init(GraftThumbnailClass *class)
{
  G_OBJECT_CLASS(class)->dispose = graft_thumbnail_dispose;
  GTK_WIDGET_CLASS(class)->snapshot = graft_thumbnail_snapshot;
  GTK_WIDGET_CLASS(class)->measure = graft_thumbnail_measure;
  advanced_signal = g_signal_new("advanced", GRAFT_TYPE_THUMBNAIL, G_SIGNAL_RUN_LAST, 0, NULL, NULL,
                                 NULL, G_TYPE_NONE, 0);
  gtk_widget_class_set_css_name(GTK_WIDGET_CLASS(class), "thumbnail");
  gtk_widget_class_set_accessible_role(GTK_WIDGET_CLASS(class), GTK_ACCESSIBLE_ROLE_IMG);
}

static void
graft_thumbnail_init(GraftThumbnail *self)
{
  gtk_widget_set_overflow(GTK_WIDGET(self), GTK_OVERFLOW_HIDDEN);
}

GtkWidget *
graft_thumbnail_new(int side, gboolean large)
{
  return g_object_new(GRAFT_TYPE_THUMBNAIL, "height-request", side, "vexpand", large, NULL);
}
