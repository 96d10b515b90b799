#include "io/image/raster.h"

#define ORIENTATION_TAG 0x0112

void
graft_raster_clear(GraftRaster *raster)
{
  g_free(raster->pixels);
  g_clear_pointer(&raster->profile, g_bytes_unref);
}

gboolean
graft_refuse_cut_short(GError **error)
{
  return graft_refuse(error, _("The file is cut short"));
}

gboolean
graft_refuse_damaged(GError **error, const char *detail)
{
  g_autofree char *valid = detail != NULL ? g_strstrip(g_utf8_make_valid(detail, -1)) : NULL;

  return valid != NULL && *valid != '\0'
           ? graft_refuse(error, _("It cannot be decoded (%s)"), valid)
           : graft_refuse(error, _("It cannot be decoded"));
}

gboolean
graft_raster_set_size(GraftRaster *raster, gint64 width, gint64 height, GError **error)
{
  if (MIN(width, height) < 1)
    return graft_refuse_damaged(error, NULL);
  if ((double) width * (double) height > GRAFT_MAX_MEGAPIXELS * 1e6)
    return graft_refuse(error, _("It has more than %d megapixels"), GRAFT_MAX_MEGAPIXELS);
  if (MAX(width, height) > GRAFT_MAX_SIDE)
    return graft_refuse(error, _("It is more than %d pixels long"), GRAFT_MAX_SIDE);
  raster->stored = raster->size = (GraftSize){(int) width, (int) height, 0};
  return TRUE;
}

gboolean
graft_raster_allocate(GraftRaster *raster, GraftPixelFormat format, GError **error)
{
  raster->format = format;
  raster->channels = format == GRAFT_PIXELS_RGB ? 3 : 4;
  raster->pixels =
    g_try_malloc0((gsize) raster->size.width * raster->size.height * raster->channels);
  return raster->pixels != NULL || graft_fail(error, _("There is not enough RAM to decode it"));
}

guint32
graft_read_number(const guint8 *data, int bytes, gboolean big_endian)
{
  guint32 value = 0;

  for (int i = 0; i < bytes; i++)
    value = value << 8 | data[big_endian ? i : bytes - 1 - i];
  return value;
}

/* EXIF is a TIFF structure, and its first directory has the tag. */
void
graft_raster_read_exif(GraftRaster *raster, const guint8 *exif, gsize size)
{
  gsize skip = size >= 6 && memcmp(exif, "Exif", 4) == 0 ? 6 : 0;
  const guint8 *tiff = exif + skip;

  size -= skip;
  if (size < 8)
    return;

  gboolean big = tiff[0] == 'M';
  gsize at = graft_read_number(tiff + 4, 4, big);
  for (gsize left = at + 2 <= size ? graft_read_number(tiff + at, 2, big) : 0;
       left > 0 && at + 14 <= size; left--, at += 12) {
    const guint8 *entry = tiff + at + 2;
    int bytes = graft_read_number(entry + 2, 2, big) == 4 ? 4 : 2; /* some write it as a long */

    if (graft_read_number(entry, 2, big) == ORIENTATION_TAG)
      raster->orientation = (int) MIN(graft_read_number(entry + 8, bytes, big), 9);
  }
}

void
graft_raster_unpremultiply(GraftRaster *raster)
{
  const guint8 *end = graft_raster_row(raster, raster->size.height);

  for (guint8 *pixel = raster->pixels; raster->format == GRAFT_PIXELS_RGBA && pixel < end;
       pixel += 4)
    for (int c = 0; c < 3 && pixel[3] != 0 && pixel[3] != 255; c++)
      pixel[c] = MIN((pixel[c] * 255 + pixel[3] / 2) / pixel[3], 255);
}

static void
flatten_row(const guint8 *from, gssize step, int count, gboolean has_alpha, GraftReading reading,
            guint8 *to)
{
  int behind = reading == GRAFT_AS_COLOURS ? 255 : 0;

  for (gssize i = 0; i < count; i++, to += 3) {
    const guint8 *pixel = from + i * step;
    int alpha = has_alpha ? pixel[3] : 255;

    if (reading == GRAFT_AS_OPACITY)
      memset(to, alpha, 3);
    else if (alpha == 255)
      memcpy(to, pixel, 3);
    else
      for (int c = 0; c < 3; c++)
        to[c] = graft_blend(pixel[c], alpha, behind);
  }
}

/* EXIF's orientations say at which corner of the stored pixels the upright image starts, and from
 * 5 on, that its rows are their columns. */
GraftImage *
graft_raster_flatten(const GraftRaster *raster, GraftReading reading)
{
  int way = raster->orientation;
  gboolean from_right = way == 2 || way == 3 || way == 7 || way == 8;
  gboolean from_bottom = way == 3 || way == 4 || way == 6 || way == 7;
  gboolean turned = way >= 5 && way <= 8;
  gssize pixel = raster->channels, line = pixel * raster->size.width;
  gssize across = from_right ? -pixel : pixel, down = from_bottom ? -line : line;
  const guint8 *corner = graft_raster_row(raster, from_bottom ? raster->size.height - 1 : 0) +
                         (from_right ? line - pixel : 0);
  GraftImage *image = graft_image_new(graft_upright_size(raster->size, way));

  for (gssize row = 0; row < image->size.height; row++)
    flatten_row(corner + row * (turned ? across : down), turned ? down : across, image->size.width,
                raster->format == GRAFT_PIXELS_RGBA, reading,
                image->pixels + row * image->size.width * 3);
  return image;
}
