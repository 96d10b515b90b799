/* One image's file: checked by the scan, and loaded for training. */
#include "base/file.h"
#include "dataset/cache.h"
#include "dataset/dataset.h"
#include "io/image/mask.h"

#include <glib/gstdio.h>
#include <math.h>

#define WORTH_REMEMBERING (GRAFT_MIB / 4) /* a smaller file is decoded in a few milliseconds */

GraftImageFile *
graft_image_file_new(const char *path)
{
  return g_memdup2(&(GraftImageFile){.path = g_strdup(path), .repeats = 1}, sizeof(GraftImageFile));
}

void
graft_image_file_free(GraftImageFile *image)
{
  for (int r = 0; r < image->n_references; r++)
    graft_image_file_free(image->references[r]);
  g_clear_pointer(&image->mask, graft_image_file_free);
  g_clear_pointer(&image->video, graft_video_unref);
  g_free(image->data);
  g_free(image->path);
  g_free(image->own_caption);
  g_free(image->caption_file);
  g_free(image->folder_caption);
  g_free(image->curation_origin);
  g_free(image->mask_file);
  g_free(image);
}

/* Caches go by it, so it also covers how the file is read. */
static GraftDigest
digest_of(const GraftImageFile *image, GBytes *content)
{
  GraftDigest digest = graft_digest(g_bytes_get_data(content, NULL), g_bytes_get_size(content));
  return image->is_in_alpha ? graft_digest_add_text(digest, "alpha") : digest;
}

/* Of the pixels whose red is @level or more. */
static GraftRect
find_bounds(const GraftImage *mask, int level)
{
  int left = mask->size.width, top = mask->size.height, right = 0, bottom = 0;
  const guint8 *red = mask->pixels;

  for (int y = 0; y < mask->size.height; y++) {
    for (int x = 0; x < mask->size.width; x++, red += 3) {
      if (*red < level)
        continue;
      left = MIN(left, x);
      top = MIN(top, y);
      right = MAX(right, x + 1);
      bottom = y + 1;
    }
  }
  return right > 0 ? (GraftRect){left, top, right - left, bottom - top} : (GraftRect){0};
}

static void
inspect_mask(GraftImageFile *mask, GBytes *content)
{
  g_autoptr(GraftImage) weights = graft_mask_decode_weights(content, &mask->is_in_alpha, NULL);

  if (weights == NULL)
    return;
  mask->subject = find_bounds(weights, 128);
  mask->is_blank = mask->subject.width == 0 && find_bounds(weights, 1).width == 0;
}

static GraftDigest
stamp_of(const char *path)
{
  GStatBuf status = {0};

  g_stat(path, &status);
  return graft_digest((gint64[]){(gint64) status.st_ino, status.st_size, status.st_mtim.tv_sec,
                                 status.st_mtim.tv_nsec, status.st_ctim.tv_sec,
                                 status.st_ctim.tv_nsec},
                      6 * sizeof(gint64));
}

/* A piece at a time, since it may be larger than the memory. */
static gboolean
digest_video(GraftImageFile *image, GCancellable *cancellable, GError **error)
{
  g_autoptr(GFile) file = g_file_new_for_path(image->path);
  g_autoptr(GFileInputStream) stream = g_file_read(file, cancellable, error);
  g_autofree char *piece = g_malloc(GRAFT_MIB);
  gsize size = 0;

  while (stream != NULL && g_input_stream_read_all(G_INPUT_STREAM(stream), piece, GRAFT_MIB, &size,
                                                   cancellable, error)) {
    if (size == 0)
      return TRUE;
    image->digest = graft_digest_add(image->digest, piece, size);
  }
  return FALSE;
}

static gboolean
inspect_video(GraftImageFile *image, GCancellable *cancellable, GError **error)
{
  image->video = graft_video_open(image->path, GRAFT_VIDEO_THOROUGHLY, cancellable, error);
  if (image->video == NULL)
    return FALSE;
  image->size = image->video->size;
  image->digest = (GraftDigest){0};
  return digest_video(image, cancellable, error);
}

/* Decoding a photograph takes twenty times as long as reading it, and every start of a run scans.
 */
static gboolean
check_once(GraftImageFile *image, GBytes *content, GError **error)
{
  if (g_bytes_get_size(content) < WORTH_REMEMBERING)
    return graft_image_check(content, &image->size, error);

  GraftDigest key = graft_digest_add_text(image->digest, "upright size");
  float sides[2];

  if (graft_cache_read(key, sides, 2)) {
    image->size = (GraftSize){(int) sides[0], (int) sides[1], 0};
    return TRUE;
  }
  if (!graft_image_check(content, &image->size, error))
    return FALSE;
  graft_cache_write(key, (float[]){(float) image->size.width, (float) image->size.height}, 2, NULL);
  return TRUE;
}

gboolean
graft_image_file_inspect(GraftImageFile *image, gboolean as_clip, GCancellable *cancellable,
                         GError **error)
{
  image->stamp = stamp_of(image->path);
  if (graft_is_video_name(image->path)) {
    gboolean ok = inspect_video(image, cancellable, error);

    image->id = image->digest;
    return ok;
  }

  g_autoptr(GBytes) content = graft_file_read(image->path, GRAFT_MAX_IMAGE_BYTES, error);

  if (content == NULL)
    return FALSE;
  image->id = image->digest = digest_of(image, content);
  if (!check_once(image, content, error))
    return FALSE;
  image->is_animation = graft_animation_kind(g_bytes_get_data(content, NULL),
                                             g_bytes_get_size(content)) != GRAFT_ANIMATION_NONE;
  if (image->is_animation && as_clip)
    return inspect_video(image, cancellable, error);
  if (image->is_mask)
    inspect_mask(image, content);
  if (image->is_in_alpha)
    image->digest = digest_of(image, content);
  return TRUE;
}

gboolean
graft_image_file_recall(GraftImageFile *image, const GraftImageFile *earlier)
{
  if (earlier == NULL || !g_str_equal(image->path, earlier->path) ||
      !graft_digest_equal(stamp_of(image->path), earlier->stamp))
    return FALSE;
  image->stamp = earlier->stamp;
  image->id = earlier->id;
  image->digest = earlier->digest;
  image->size = earlier->size;
  image->video = earlier->video != NULL ? graft_video_ref(earlier->video) : NULL;
  image->is_animation = earlier->is_animation;
  image->is_in_alpha = earlier->is_in_alpha;
  image->is_blank = earlier->is_blank;
  image->subject = earlier->subject;
  return TRUE;
}

static GraftImage *
load_first_frame(const GraftImageFile *image_file, GraftReading reading, GError **error)
{
  GraftImage *image = graft_video_read_frame(image_file->video, 0, 0, error);

  if (image == NULL)
    g_prefix_error(error, "%s: ", image_file->path);
  else if (reading == GRAFT_AS_OPACITY)
    memset(image->pixels, 255, 3 * graft_size_pixels(image->size));
  return image;
}

static GraftImage *
load_with_format(const GraftImageFile *image, GError **error)
{
  g_autofree float *pixels = g_new(float, 3 * graft_size_pixels(image->size));

  return image->format->load(image, (GraftCrop){image->size, image->size, .left = 0}, pixels, error)
           ? graft_image_from_floats(pixels, image->size)
           : NULL;
}

static GraftImage *
load(const GraftImageFile *image_file, GraftReading reading, int min_side, GError **error)
{
  if (image_file->format != NULL)
    return load_with_format(image_file, error);
  if (image_file->video != NULL)
    return load_first_frame(image_file, reading, error);

  g_autoptr(GBytes) content = graft_file_read(image_file->path, GRAFT_MAX_IMAGE_BYTES, error);

  if (content == NULL)
    return NULL;
  if (!graft_digest_equal(digest_of(image_file, content), image_file->digest))
    return graft_refuse_null(error,
                             _("“%s” changed during the run. Resume to train on it as it is now."),
                             image_file->path);

  GraftImage *image = graft_image_decode(content, reading, min_side, NULL, error);
  if (image == NULL)
    g_prefix_error(error, "%s: ", image_file->path);
  return image;
}

GraftImage *
graft_image_file_load(const GraftImageFile *image, GError **error)
{
  if (image->is_in_alpha)
    return load(image, GRAFT_AS_OPACITY, 0, error);
  return load(image, image->is_mask ? GRAFT_AS_WEIGHTS : GRAFT_AS_COLOURS, 0, error);
}

GraftImage *
graft_image_file_load_small(const GraftImageFile *image_file, int side, GError **error)
{
  g_autoptr(GraftImage) image = load(image_file, GRAFT_AS_COLOURS, side, error);
  double shrink = image != NULL ? (double) MIN(image->size.width, image->size.height) / side : 0;

  if (image == NULL || shrink <= 1)
    return g_steal_pointer(&image);
  return graft_image_scale(image, (GraftSize){(int) lround(image->size.width / shrink),
                                              (int) lround(image->size.height / shrink), 0});
}

GraftImage *
graft_image_file_load_alpha(const GraftImageFile *image, GError **error)
{
  return load(image, GRAFT_AS_OPACITY, 0, error);
}

gboolean
graft_image_file_load_crop(const GraftImageFile *image_file, GraftCrop crop, int channels,
                           float *pixels, GError **error)
{
  if (channels == 4) {
    g_autoptr(GraftImage) image = graft_image_file_load(image_file, error);
    g_autoptr(GraftImage) opacity =
      image != NULL ? graft_image_file_load_alpha(image_file, error) : NULL;

    if (opacity != NULL)
      graft_image_crop_with_alpha(image, opacity, crop, pixels);
    return opacity != NULL;
  }
  if (image_file->format != NULL)
    return image_file->format->load(image_file, crop, pixels, error);
  if (image_file->video != NULL) {
    gboolean ok = graft_video_clip_load(image_file->video, crop, pixels, error);

    if (!ok)
      g_prefix_error(error, "%s: ", image_file->path);
    return ok;
  }

  g_autoptr(GraftImage) image = graft_image_file_load(image_file, error);
  if (image != NULL)
    graft_image_crop(image, crop, pixels);
  return image != NULL;
}
