/* One picture's file: checked by the scan, and loaded for training. */
#include "base/file.h"
#include "dataset/listing.h"
#include "io/video/animated-image.h"

GraftPicture *
graft_picture_new(const char *path)
{
  return g_memdup2(&(GraftPicture){.path = g_strdup(path), .repeats = 1}, sizeof(GraftPicture));
}

void
graft_picture_free(GraftPicture *picture)
{
  for (int r = 0; r < picture->n_references; r++)
    graft_picture_free(picture->references[r]);
  g_clear_pointer(&picture->mask, graft_picture_free);
  g_clear_pointer(&picture->video, graft_video_unref);
  g_free(picture->stretch);
  g_free(picture->path);
  g_free(picture->own_caption);
  g_free(picture->caption_file);
  g_free(picture->folder_caption);
  g_free(picture);
}

/* Caches go by it, so it also covers how the file is read. */
static GraftDigest
digest_of(const GraftPicture *picture, GBytes *content)
{
  GraftDigest digest = graft_digest(g_bytes_get_data(content, NULL), g_bytes_get_size(content));
  return picture->is_in_alpha ? graft_digest_add_text(digest, "alpha") : digest;
}

/* Whether the red channel is @level throughout, or with −1 any one level. */
static gboolean
is_flat(GBytes *content, GraftReading reading, int level)
{
  g_autoptr(GraftImage) image = graft_image_decode(content, reading, 0, NULL, NULL);

  for (gsize i = 0; image != NULL && i < graft_size_pixels(image->size); i++)
    if (image->pixels[3 * i] != (level >= 0 ? level : image->pixels[0]))
      return FALSE;
  return image != NULL;
}

/* A piece at a time, since it may be larger than the memory. */
static gboolean
digest_video(GraftPicture *picture, GCancellable *cancellable, GError **error)
{
  g_autoptr(GFile) file = g_file_new_for_path(picture->path);
  g_autoptr(GFileInputStream) stream = g_file_read(file, cancellable, error);
  g_autofree char *piece = g_malloc(GRAFT_MIB);
  gsize size = 0;

  while (stream != NULL && g_input_stream_read_all(G_INPUT_STREAM(stream), piece, GRAFT_MIB, &size,
                                                   cancellable, error)) {
    if (size == 0)
      return TRUE;
    picture->digest = graft_digest_add(picture->digest, piece, size);
  }
  return FALSE;
}

static gboolean
inspect_video(GraftPicture *picture, GCancellable *cancellable, GError **error)
{
  picture->video = graft_video_open(picture->path, GRAFT_VIDEO_THOROUGHLY, cancellable, error);
  if (picture->video == NULL)
    return FALSE;
  picture->size = picture->video->size;
  return digest_video(picture, cancellable, error);
}

gboolean
graft_picture_inspect(GraftPicture *picture, gboolean as_clip, GCancellable *cancellable,
                      GError **error)
{
  if (graft_is_video_name(picture->path))
    return inspect_video(picture, cancellable, error);

  g_autoptr(GBytes) content = graft_file_read(picture->path, GRAFT_MAX_IMAGE_BYTES, error);

  if (content == NULL || !graft_image_check(content, &picture->size, error))
    return FALSE;
  picture->is_animation = graft_animation_kind(g_bytes_get_data(content, NULL),
                                               g_bytes_get_size(content)) != GRAFT_ANIMATION_NONE;
  if (picture->is_animation && as_clip)
    return inspect_video(picture, cancellable, error);
  if (picture->is_mask && is_flat(content, GRAFT_AS_WEIGHTS, 0)) {
    picture->is_blank = is_flat(content, GRAFT_AS_OPACITY, -1);
    picture->is_in_alpha = !picture->is_blank;
  }
  picture->digest = digest_of(picture, content);
  return TRUE;
}

static GraftImage *
load_first_frame(const GraftPicture *picture, GraftReading reading, GError **error)
{
  GraftImage *image = graft_video_read_frame(picture->video, 0, 0, error);

  if (image == NULL)
    g_prefix_error(error, "%s: ", picture->path);
  else if (reading == GRAFT_AS_OPACITY)
    memset(image->pixels, 255, 3 * graft_size_pixels(image->size));
  return image;
}

static GraftImage *
load_first_canvas(const GraftPicture *picture, GError **error)
{
  g_autofree float *pixels = g_new(float, 3 * graft_size_pixels(picture->size));

  return graft_stretch_load(picture->stretch, (GraftCrop){picture->size, picture->size, .left = 0},
                            pixels, error)
           ? graft_image_from_floats(pixels, picture->size)
           : NULL;
}

static GraftImage *
load(const GraftPicture *picture, GraftReading reading, GError **error)
{
  if (picture->stretch != NULL)
    return load_first_canvas(picture, error);
  if (picture->video != NULL)
    return load_first_frame(picture, reading, error);

  g_autoptr(GBytes) content = graft_file_read(picture->path, GRAFT_MAX_IMAGE_BYTES, error);

  if (content == NULL)
    return NULL;
  if (!graft_digest_equal(digest_of(picture, content), picture->digest))
    return graft_refuse_null(
      error, _("“%s” changed during the run. Resume to train on it as it is now."), picture->path);

  GraftImage *image = graft_image_decode(content, reading, 0, NULL, error);
  if (image == NULL)
    g_prefix_error(error, "%s: ", picture->path);
  return image;
}

GraftImage *
graft_picture_load(const GraftPicture *picture, GError **error)
{
  if (picture->is_in_alpha)
    return load(picture, GRAFT_AS_OPACITY, error);
  return load(picture, picture->is_mask ? GRAFT_AS_WEIGHTS : GRAFT_AS_COLOURS, error);
}

GraftImage *
graft_picture_load_alpha(const GraftPicture *picture, GError **error)
{
  return load(picture, GRAFT_AS_OPACITY, error);
}

gboolean
graft_picture_load_crop(const GraftPicture *picture, GraftCrop crop, float *pixels, GError **error)
{
  if (picture->stretch != NULL)
    return graft_stretch_load(picture->stretch, crop, pixels, error);
  if (picture->video != NULL) {
    gboolean ok = graft_clip_load(picture->video, crop, pixels, error);

    if (!ok)
      g_prefix_error(error, "%s: ", picture->path);
    return ok;
  }

  g_autoptr(GraftImage) image = graft_picture_load(picture, error);
  if (image != NULL)
    graft_image_crop(image, crop, pixels);
  return image != NULL;
}
