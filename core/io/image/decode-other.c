/* BMP, GIF and whatever else gdk-pixbuf has a loader for. */
#include "io/image/raster.h"
#include "io/video/animated-image.h"

#include <gdk-pixbuf/gdk-pixbuf.h>

typedef struct {
  GraftRaster *raster;
  GError *refusal;
} Decoder;

static void
on_size_known(GdkPixbufLoader *loader, int width, int height, Decoder *decoder)
{
  if (decoder->refusal == NULL &&
      !graft_raster_set_size(decoder->raster, width, height, &decoder->refusal))
    gdk_pixbuf_loader_set_size(loader, 0, 0); /* ends the decoding */
}

/* These two loaders fill in what is missing. */
static gboolean
is_cut_short(const guint8 *data, gsize size, const char *type)
{
  if (g_strcmp0(type, "bmp") == 0)
    return size < 6 || graft_read_number(data + 2, 4, FALSE) > size;
  return g_strcmp0(type, "gif") == 0 && graft_gif_count_frames(data, size, 1) == 0;
}

static gboolean
copy_pixels(GdkPixbuf *pixbuf, GraftRaster *raster, GError **error)
{
  const char *orientation = gdk_pixbuf_get_option(pixbuf, "orientation");

  if (!graft_raster_set_size(raster, gdk_pixbuf_get_width(pixbuf), gdk_pixbuf_get_height(pixbuf),
                             error) ||
      !graft_raster_allocate(
        raster, gdk_pixbuf_get_has_alpha(pixbuf) ? GRAFT_PIXELS_RGBA : GRAFT_PIXELS_RGB, error))
    return FALSE;
  for (gsize row = 0; row < (gsize) raster->size.height; row++)
    memcpy(graft_raster_row(raster, row),
           gdk_pixbuf_read_pixels(pixbuf) + row * gdk_pixbuf_get_rowstride(pixbuf),
           (gsize) raster->size.width * raster->channels);
  raster->orientation = orientation != NULL ? g_ascii_digit_value(orientation[0]) : 0;
  return TRUE;
}

gboolean
graft_decode_other(const guint8 *data, gsize size, const char *type, GraftRaster *raster,
                   GError **error)
{
  if (is_cut_short(data, size, type))
    return graft_refuse_cut_short(error);

  /* Left to guess, gdk-pixbuf needs the desktop's MIME database, which a server may lack. */
  g_autoptr(GdkPixbufLoader) loader =
    type != NULL ? gdk_pixbuf_loader_new_with_type(type, NULL) : gdk_pixbuf_loader_new();
  g_autoptr(GError) cause = NULL;
  Decoder decoder = {raster, NULL};

  if (loader == NULL && g_strcmp0(type, "jxl") == 0)
    return graft_refuse(error,
                        _("JPEG XL needs a loader for gdk-pixbuf. Install libjxl-gdk-pixbuf, "
                          "or convert the image."));
  if (loader == NULL)
    return graft_refuse(error, _("gdk-pixbuf has no loader for “%s”. Convert the image to PNG."),
                        type);
  g_signal_connect(loader, "size-prepared", G_CALLBACK(on_size_known), &decoder);

  gboolean ok =
    gdk_pixbuf_loader_write(loader, data, size, &cause) && gdk_pixbuf_loader_close(loader, &cause);
  GdkPixbuf *pixbuf = ok ? gdk_pixbuf_loader_get_pixbuf(loader) : NULL;

  if (decoder.refusal != NULL) {
    g_propagate_error(error, decoder.refusal);
    return FALSE;
  }
  if (g_error_matches(cause, GDK_PIXBUF_ERROR, GDK_PIXBUF_ERROR_UNKNOWN_TYPE))
    return graft_refuse(error, _("Whatever its name says, it is not an image of a known kind"));
  return pixbuf != NULL ? copy_pixels(pixbuf, raster, error)
                        : graft_refuse_damaged(error, cause != NULL ? cause->message : NULL);
}
