#include "thumbnail-loader.h"

#include "io/image/animation.h"

/* Of the start of a video. */
#define PREVIEW_RATE 12.0
#define PREVIEW_FRAMES 60

static GraftImage *
shrink(GraftImage *image, int longest)
{
  GraftSize size = graft_size_fit(image->size, longest);

  if (graft_size_pixels(size) == graft_size_pixels(image->size))
    return graft_image_ref(image);

  g_autofree float *values = g_new(float, 3 * graft_size_pixels(size));
  graft_image_crop(image, (GraftCrop){.scaled = size, .size = size}, values);
  return graft_image_from_floats(values, size);
}

typedef struct {
  GraftImage *image;
  int count;
} Strip;

static void
add_frame(const GraftImage *frame, int place, gpointer data)
{
  Strip *strip = data;
  gsize bytes = 3 * graft_size_pixels(frame->size);

  if (strip->image == NULL)
    strip->image = graft_image_new(
      (GraftSize){frame->size.width, frame->size.height, strip->count > 1 ? strip->count : 0});
  memcpy(strip->image->pixels + place * bytes, frame->pixels, bytes);
}

static GraftThumbnailData
load_video(const char *path, int enough, gboolean moves)
{
  g_autoptr(GraftVideo) video = graft_video_open(path, GRAFT_VIDEO_QUICKLY, NULL, NULL);
  int frames[PREVIEW_FRAMES];

  if (video == NULL)
    return (GraftThumbnailData){0};

  double length = moves ? graft_video_duration(video) * PREVIEW_RATE : 1;
  Strip strip = {NULL, (int) CLAMP(length, 1, PREVIEW_FRAMES)};

  for (int i = 0; i < strip.count; i++)
    frames[i] = graft_video_frame_at(video, i / PREVIEW_RATE);
  if (!graft_video_read(
        video,
        (GraftVideoRequest){frames, strip.count, enough, add_frame, &strip, .cancellable = NULL},
        NULL))
    g_clear_pointer(&strip.image, graft_image_unref);
  return (GraftThumbnailData){strip.image, PREVIEW_RATE};
}

/* What moves is kept at half the detail: it has many frames, and motion hides the difference. */
GraftThumbnailData
graft_thumbnail_data_load(const char *path, int detail, gboolean moves)
{
  GraftThumbnailData loaded = {0};

  if (graft_is_video_name(path))
    return load_video(path, moves ? detail / 2 : detail, moves);
  if (moves && g_str_has_suffix(path, ".webp")) {
    loaded.image = graft_animation_load(path, detail / 2, &loaded.rate, NULL);
    return loaded;
  }

  g_autoptr(GraftImage) image = graft_image_load(path, detail, NULL, NULL);
  loaded.image = image != NULL ? shrink(image, detail) : NULL;
  return loaded;
}

GraftImage *
graft_thumbnail_frame_load(const GraftVideo *video, int frame, int detail)
{
  g_autoptr(GraftImage) image = graft_video_read_frame(video, frame, detail, NULL);
  return image != NULL ? shrink(image, detail) : NULL;
}
