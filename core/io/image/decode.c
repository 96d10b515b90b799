/* Chooses the decoder for a file. */
#include "base/file.h"
#include "io/image/raster.h"

#define HAS_AT(offset, magic) \
  (size >= (offset) + sizeof(magic) - 1 && memcmp(data + (offset), magic, sizeof(magic) - 1) == 0)

/* By the content, because extensions are often wrong. */
static gboolean
decode(const guint8 *data, gsize size, GraftRaster *raster, GError **error)
{
  if (size == 0)
    return graft_refuse(error, _("The file is empty"));
  if (HAS_AT(0, "\xff\xd8"))
    return graft_decode_jpeg(data, size, raster, error);
  if (HAS_AT(0, "\x89PNG"))
    return graft_decode_png(data, size, raster, error);
  if (HAS_AT(0, "RIFF") && HAS_AT(8, "WEBP"))
    return graft_decode_webp(data, size, raster, error);
  if (HAS_AT(0, "II*\0") || HAS_AT(0, "MM\0*") || HAS_AT(0, "II+\0") || HAS_AT(0, "MM\0+"))
    return graft_decode_tiff(data, size, raster, error);
  if (HAS_AT(4, "ftyp"))
    return graft_decode_heif(data, size, raster, error);
  return graft_decode_other(data, size,
                            HAS_AT(0, "BM")                              ? "bmp"
                            : HAS_AT(0, "GIF8")                          ? "gif"
                            : HAS_AT(0, "\xff\x0a") || HAS_AT(4, "JXL ") ? "jxl"
                                                                         : NULL,
                            raster, error);
}

GraftImage *
graft_image_decode(GBytes *content, GraftReading reading, int min_side, GraftSize *full,
                   GError **error)
{
  g_auto(GraftRaster) raster = {.min_side = min_side};

  if (!decode(g_bytes_get_data(content, NULL), g_bytes_get_size(content), &raster, error))
    return NULL;
  graft_raster_convert(&raster, reading == GRAFT_AS_COLOURS);
  if (full != NULL)
    *full = graft_upright_size(raster.stored, raster.orientation);
  return graft_raster_flatten(&raster, reading);
}

gboolean
graft_image_check(GBytes *content, GraftSize *size, GError **error)
{
  g_auto(GraftRaster) raster = {.min_side = 1};

  if (!decode(g_bytes_get_data(content, NULL), g_bytes_get_size(content), &raster, error))
    return FALSE;
  *size = graft_upright_size(raster.stored, raster.orientation);
  return TRUE;
}

GraftImage *
graft_image_load(const char *path, int min_side, GraftSize *full, GError **error)
{
  g_autoptr(GBytes) content = graft_file_read(path, GRAFT_MAX_IMAGE_BYTES, error);
  return content != NULL ? graft_image_decode(content, GRAFT_AS_COLOURS, min_side, full, error)
                         : NULL;
}
