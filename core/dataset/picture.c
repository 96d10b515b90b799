/* One picture's file: checked by the scan, and loaded for training. */
#include "base/file.h"
#include "dataset/survey.h"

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
  g_free(picture->path);
  g_free(picture->own_caption);
  g_free(picture->folder_caption);
  g_free(picture);
}

static GraftDigest
digest_of(GBytes *content)
{
  return graft_digest(g_bytes_get_data(content, NULL), g_bytes_get_size(content));
}

gboolean
graft_picture_inspect(GraftPicture *picture, GError **error)
{
  g_autoptr(GBytes) content = graft_file_read(picture->path, GRAFT_MAX_IMAGE_BYTES, error);

  if (content == NULL || !graft_image_check(content, &picture->size, error))
    return FALSE;
  picture->digest = digest_of(content);
  return TRUE;
}

static GraftImage *
load(const GraftPicture *picture, GraftReading reading, GError **error)
{
  g_autoptr(GBytes) content = graft_file_read(picture->path, GRAFT_MAX_IMAGE_BYTES, error);

  if (content == NULL)
    return NULL;
  if (!graft_digest_equal(digest_of(content), picture->digest))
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
  return load(picture, picture->is_mask ? GRAFT_AS_WEIGHTS : GRAFT_AS_COLOURS, error);
}

GraftImage *
graft_picture_load_alpha(const GraftPicture *picture, GError **error)
{
  return load(picture, GRAFT_AS_OPACITY, error);
}
