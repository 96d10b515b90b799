/* Between the decoders and decode.c: an image as its file stores it. */
#pragma once

#include "io/image/image.h"

typedef enum {
  GRAFT_PIXELS_RGB,
  GRAFT_PIXELS_RGBA, /* not premultiplied */
  GRAFT_PIXELS_CMYK, /* 255 is full ink */
} GraftPixelFormat;

typedef struct {
  int min_side;     /* as for graft_image_decode() */
  GraftSize stored; /* in the file */
  GraftSize size;   /* of the pixels */
  GraftPixelFormat format;
  int channels;
  guint8 *pixels;  /* [height, width, channels]; grey comes as RGB */
  GBytes *profile; /* ICC; or NULL */
  int orientation; /* EXIF's, still to be applied if it is from 2 to 8 */
} GraftRaster;

void graft_raster_clear(GraftRaster *raster);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(GraftRaster, graft_raster_clear)

/* Sets both sizes, or refuses an image that is too large. Comes before the pixels are decoded. */
gboolean graft_raster_set_size(GraftRaster *raster, gint64 width, gint64 height, GError **error);
gboolean graft_raster_allocate(GraftRaster *raster, GraftPixelFormat format, GError **error);

static inline guint8 *
graft_raster_row(const GraftRaster *raster, gsize row)
{
  return raster->pixels + row * raster->size.width * raster->channels;
}

static inline GraftSize
graft_upright_size(GraftSize stored, int orientation)
{
  return orientation >= 5 && orientation <= 8 ? (GraftSize){stored.height, stored.width, 0}
                                              : stored;
}

/* Takes the orientation from an EXIF block, with or without its "Exif" heading. */
void graft_raster_read_exif(GraftRaster *raster, const guint8 *exif, gsize size);
void graft_raster_unpremultiply(GraftRaster *raster);

/* Leaves RGB or RGBA. If @managed, in sRGB by way of the profile. */
void graft_raster_convert(GraftRaster *raster, gboolean managed);
/* Upright, and without alpha. */
GraftImage *graft_raster_flatten(const GraftRaster *raster, GraftReading reading);
/* A profile with sRGB's curve. @xy has the white point, then red, green and blue. */
GBytes *graft_profile_from_primaries(const double xy[4][2]);

/* The reasons that all decoders share. Both are FALSE. */
gboolean graft_refuse_cut_short(GError **error);
gboolean graft_refuse_damaged(GError **error, const char *detail);

/* Each decodes the whole of the first image, or fails. */
gboolean graft_decode_jpeg(const guint8 *data, gsize size, GraftRaster *raster, GError **error);
gboolean graft_decode_png(const guint8 *data, gsize size, GraftRaster *raster, GError **error);
gboolean graft_decode_webp(const guint8 *data, gsize size, GraftRaster *raster, GError **error);
gboolean graft_decode_tiff(const guint8 *data, gsize size, GraftRaster *raster, GError **error);
gboolean graft_decode_heif(const guint8 *data, gsize size, GraftRaster *raster, GError **error);
/* @type is gdk-pixbuf's name for the format; or NULL. */
gboolean graft_decode_other(const guint8 *data, gsize size, const char *type, GraftRaster *raster,
                            GError **error);

guint32 graft_read_number(const guint8 *data, int bytes, gboolean big_endian);
