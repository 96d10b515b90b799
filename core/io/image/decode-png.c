/* PNG, through libpng. Like Pillow, this goes by an ICC profile but not by gAMA or cHRM. */
#include "io/image/raster.h"

#include <png.h>

typedef struct {
  png_structp png;
  png_infop info;
  const guint8 *data;
  gsize left;
  GError **error;
} Decoder;

static void
give_up(png_structp png, const char *message)
{
  graft_refuse_damaged(((Decoder *) png_get_error_ptr(png))->error, message);
  png_longjmp(png, 1);
}

/* These are about the chunks beside the pixels. */
static void
ignore_warning(png_structp png, const char *message)
{
}

static void
read_bytes(png_structp png, png_bytep to, size_t count)
{
  Decoder *decoder = png_get_io_ptr(png);

  if (count > decoder->left) {
    graft_refuse_cut_short(decoder->error);
    png_longjmp(png, 1);
  }
  memcpy(to, decoder->data, count);
  decoder->data += count;
  decoder->left -= count;
}

static void
read_chunks(const Decoder *decoder, GraftRaster *raster)
{
  png_charp name = NULL;
  png_bytep data = NULL;
  png_uint_32 size = 0;
  int compression = 0;

  if (png_get_eXIf_1(decoder->png, decoder->info, &size, &data) != 0)
    graft_raster_read_exif(raster, data, size);
  if (png_get_iCCP(decoder->png, decoder->info, &name, &compression, &data, &size) != 0)
    raster->profile = g_bytes_new(data, size);
}

static gboolean
decode(Decoder *decoder, GraftRaster *raster)
{
  png_structp png = decoder->png;
  png_infop info = decoder->info;

  png_set_read_fn(png, decoder, read_bytes);
  png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX); /* ours have better messages */
  png_read_info(png, info);
  if (!graft_raster_set_size(raster, png_get_image_width(png, info),
                             png_get_image_height(png, info), decoder->error))
    return FALSE;
  png_set_expand(png);
  png_set_strip_16(png);
  png_set_gray_to_rgb(png);

  int passes = png_set_interlace_handling(png);
  png_read_update_info(png, info);
  if (!graft_raster_allocate(
        raster, png_get_channels(png, info) == 4 ? GRAFT_PIXELS_RGBA : GRAFT_PIXELS_RGB,
        decoder->error))
    return FALSE;
  for (int pass = 0; pass < passes; pass++)
    for (int row = 0; row < raster->size.height; row++)
      png_read_row(png, graft_raster_row(raster, row), NULL);
  png_read_end(png, info);
  read_chunks(decoder, raster);
  return TRUE;
}

static gboolean
decode_or_escape(Decoder *decoder, GraftRaster *raster)
{
  if (setjmp(png_jmpbuf(decoder->png)) != 0)
    return FALSE;
  return decode(decoder, raster);
}

gboolean
graft_decode_png(const guint8 *data, gsize size, GraftRaster *raster, GError **error)
{
  Decoder decoder = {.data = data, .left = size, .error = error};

  decoder.png = png_create_read_struct(PNG_LIBPNG_VER_STRING, &decoder, give_up, ignore_warning);
  decoder.info = png_create_info_struct(decoder.png);

  gboolean ok =
    decoder.info != NULL ? decode_or_escape(&decoder, raster) : graft_refuse_damaged(error, NULL);
  png_destroy_read_struct(&decoder.png, &decoder.info, NULL);
  return ok;
}
