#include "io/image/image.h"

#include "base/file.h"
#include "io/image/raster.h"

#include <gdk-pixbuf/gdk-pixbuf.h>
#include <math.h>

GraftImage *
graft_image_new(GraftSize size)
{
  GraftImage *image = g_atomic_rc_box_alloc(sizeof *image + graft_size_pixels(size) * 3);

  image->size = size;
  return image;
}

GraftImage *
graft_image_ref(GraftImage *image)
{
  return g_atomic_rc_box_acquire(image);
}

void
graft_image_unref(GraftImage *image)
{
  g_atomic_rc_box_release(image);
}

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

static GraftSize
upright_size(GraftSize stored, int orientation)
{
  return orientation >= 5 && orientation <= 8 ? (GraftSize){stored.height, stored.width, 0}
                                              : stored;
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
        to[c] = (pixel[c] * alpha + behind * (255 - alpha) + 127) / 255;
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
  GraftImage *image = graft_image_new(upright_size(raster->size, way));

  for (gssize row = 0; row < image->size.height; row++)
    flatten_row(corner + row * (turned ? across : down), turned ? down : across, image->size.width,
                raster->samples == GRAFT_PIXELS_RGBA, reading,
                image->pixels + row * image->size.width * 3);
  return image;
}

GraftImage *
graft_image_decode(GBytes *content, GraftReading reading, int enough, GraftSize *full,
                   GError **error)
{
  g_auto(GraftRaster) raster = {.enough = enough};

  if (!decode(g_bytes_get_data(content, NULL), g_bytes_get_size(content), &raster, error))
    return NULL;
  graft_raster_convert(&raster, reading == GRAFT_AS_COLOURS);
  if (full != NULL)
    *full = upright_size(raster.stored, raster.orientation);
  return graft_raster_flatten(&raster, reading);
}

gboolean
graft_image_check(GBytes *content, GraftSize *size, GError **error)
{
  g_auto(GraftRaster) raster = {.enough = 1};

  if (!decode(g_bytes_get_data(content, NULL), g_bytes_get_size(content), &raster, error))
    return FALSE;
  *size = upright_size(raster.stored, raster.orientation);
  return TRUE;
}

GraftImage *
graft_image_load(const char *path, int enough, GraftSize *full, GError **error)
{
  g_autoptr(GBytes) content = graft_file_read(path, GRAFT_MAX_IMAGE_BYTES, error);
  return content != NULL ? graft_image_decode(content, GRAFT_AS_COLOURS, enough, full, error)
                         : NULL;
}

gboolean
graft_image_save_png(const GraftImage *image, const char *path, GError **error)
{
  g_autoptr(GdkPixbuf) pixbuf =
    gdk_pixbuf_new_from_data(image->pixels, GDK_COLORSPACE_RGB, FALSE, 8, image->size.width,
                             image->size.height, image->size.width * 3, NULL, NULL);
  g_autofree char *png = NULL;
  gsize size = 0;

  return gdk_pixbuf_save_to_buffer(pixbuf, &png, &size, "png", error, NULL) &&
         graft_file_write(path, png, size, error);
}

GraftImage *
graft_image_from_floats(const float *values, GraftSize size)
{
  GraftImage *image = graft_image_new(size);

  for (gsize i = 0; i < graft_size_pixels(size) * 3; i++)
    image->pixels[i] = (guint8) lrintf(fminf(fmaxf((values[i] + 1) * 127.5F, 0), 255));
  return image;
}
