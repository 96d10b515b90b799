#include "dataset/picture.h"

#include "base/background.h"
#include "thumbnail-loader.h"

#include <math.h>

/* A texture is kept while it has from so much of the wanted detail to the second factor. */
#define LEAST_DETAIL 0.95
#define MOST_DETAIL 1.5

/* In the layout that Cairo draws without converting it. Takes @pixels. */
static GdkTexture *
new_texture(guint32 *pixels, GraftSize size)
{
  g_autoptr(GBytes) bytes = g_bytes_new_take(pixels, 4 * graft_size_pixels(size));

  return gdk_memory_texture_new(size.width, size.height, GDK_MEMORY_DEFAULT, bytes,
                                4UL * size.width);
}

GdkTexture *
graft_mask_overlay_new(const GraftMask *mask, GraftRect part, GraftSize size)
{
  guint32 *pixels = g_new(guint32, graft_size_pixels(size)), tints[256];

  for (guint32 level = 0; level < 256; level++) {
    guint32 alpha = (255 - level) * 2 / 3;

    tints[level] = alpha << 24 | alpha / 8 << 16 | alpha * 3 / 16 << 8 | alpha * 9 / 16;
  }
  for (gsize y = 0; y < (gsize) size.height; y++) {
    const guint8 *row =
      mask->levels + (part.top + y * part.height / size.height) * mask->size.width + part.left;

    for (int x = 0; x < size.width; x++)
      pixels[y * size.width + x] = tints[row[x * part.width / size.width]];
  }
  return new_texture(pixels, size);
}

static gpointer
load_texture(gconstpointer data)
{
  const GraftPictureSource *source = data;

  if (source->mask != NULL) {
    GraftSize size = graft_size_fit(source->size, source->detail);
    g_autoptr(GraftMask) mask = graft_mask_version_load(source->mask, size, NULL);

    return mask != NULL
             ? graft_mask_overlay_new(mask, graft_rect_or_whole((GraftRect){0}, size), size)
             : NULL;
  }

  g_autoptr(GraftImage) image =
    source->frame > 0 ? graft_thumbnail_frame_load(source->video, source->frame, source->detail)
                      : graft_thumbnail_data_load(source->path, source->detail, FALSE).image;
  if (image == NULL)
    return NULL;

  guint32 *pixels = g_new(guint32, graft_size_pixels(image->size));
  const guint8 *rgb = image->pixels;

  for (gsize i = 0; i < graft_size_pixels(image->size); i++, rgb += 3)
    pixels[i] = 0xffU << 24 | rgb[0] << 16 | rgb[1] << 8 | rgb[2];
  return new_texture(pixels, image->size);
}

static GraftPictureSource
source_copy(GraftPictureSource source)
{
  source.path = g_strdup(source.path);
  source.video = source.video != NULL ? graft_video_ref(source.video) : NULL;
  source.mask = graft_mask_version_ref(source.mask);
  return source;
}

static void
source_clear(GraftPictureSource *source)
{
  g_free((char *) source->path);
  g_clear_pointer(&source->video, graft_video_unref);
  graft_mask_version_unref(source->mask);
}

static void
source_free(gpointer source)
{
  source_clear(source);
  g_free(source);
}

static void
free_texture(gpointer texture)
{
  g_clear_object(&texture);
}

static void
on_loaded(gpointer owner, gpointer texture)
{
  GraftPicture *picture = owner;

  g_clear_object(&picture->texture);
  picture->texture = texture;
  picture->is_broken = texture == NULL;
  gtk_widget_queue_draw(picture->widget);
}

void
graft_picture_load(GraftPicture *picture, GtkWidget *widget, GraftPictureSource source)
{
  static const GraftBackground kind = {NULL,         on_loaded,    source_free,
                                       load_texture, free_texture, .is_queued = TRUE};
  const GraftPictureSource *last = &picture->source;

  /* A load is left to finish, or a slider that is dragged would never show a frame. */
  gboolean is_settled = picture->loading != NULL || (source.frame == last->frame &&
                                                     last->detail >= LEAST_DETAIL * source.detail &&
                                                     last->detail <= MOST_DETAIL * source.detail);

  if (g_strcmp0(source.path, last->path) != 0)
    graft_picture_clear(picture);
  else if (source.mask == last->mask && is_settled)
    return;

  GraftPictureSource request = source_copy(source);
  source_clear(&picture->source);
  picture->source = source_copy(source);
  picture->widget = widget;
  graft_background_start(picture, &picture->loading, &kind, g_memdup2(&request, sizeof request));
}

void
graft_picture_clear(GraftPicture *picture)
{
  graft_background_cancel(&picture->loading);
  source_clear(&picture->source);
  g_clear_object(&picture->texture);
  *picture = (GraftPicture){0};
}

GraftPictureSource
graft_picture_of_item(const GraftDatasetItem *item, int detail)
{
  return (GraftPictureSource){
    item->path, item->video, item->video != NULL ? item->curation.trim.first : 0, .detail = detail};
}

GraftPictureSource
graft_picture_of_mask(const GraftDatasetItem *item, int detail)
{
  return (GraftPictureSource){item->path, .mask = item->mask, item->size,
                              MIN(detail, GRAFT_MASK_DETAIL)};
}

graphene_rect_t
graft_fit_within(graphene_rect_t room, double aspect)
{
  float width = MAX(roundf(MIN(room.size.width, room.size.height * (float) aspect)), 1),
        height = MAX(roundf(MIN(room.size.height, room.size.width / (float) aspect)), 1);

  return GRAPHENE_RECT_INIT(roundf(room.origin.x + (room.size.width - width) / 2),
                            roundf(room.origin.y + (room.size.height - height) / 2), width, height);
}

graphene_rect_t
graft_place_within(graphene_rect_t frame, GraftSize size, GraftRect part)
{
  part =
    graft_rect_scale(part, size, (GraftSize){(int) frame.size.width, (int) frame.size.height, 0});
  return GRAPHENE_RECT_INIT(frame.origin.x + (float) part.left, frame.origin.y + (float) part.top,
                            part.width, part.height);
}

void
graft_dim_around(GtkSnapshot *snapshot, graphene_rect_t frame, graphene_rect_t kept)
{
  float left = kept.origin.x - frame.origin.x, top = kept.origin.y - frame.origin.y;
  float widths[] = {top, frame.size.width - kept.size.width - left,
                    frame.size.height - kept.size.height - top, left};
  GdkRGBA shade = {0, 0, 0, 0.6F};

  if (!graphene_rect_equal(&frame, &kept))
    gtk_snapshot_append_border(snapshot, &(GskRoundedRect){.bounds = frame}, widths,
                               (GdkRGBA[]){shade, shade, shade, shade});
}

void
graft_dim_cropped(GtkSnapshot *snapshot, graphene_rect_t frame, const GraftDatasetItem *item)
{
  if (item->bucket.width == 0)
    return;

  GraftCrop crop = graft_bucket_crop_within(item->size, graft_dataset_item_region(item),
                                            (GraftRect){0}, item->bucket, NULL);
  GraftRect window = {crop.left, crop.top, crop.size.width, crop.size.height};

  graft_dim_around(snapshot, frame, graft_place_within(frame, crop.scaled, window));
}
