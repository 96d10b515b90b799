/* JPEG, through libjpeg. It only warns of damage and paints over it, so its warnings count. */
#include "io/image/raster.h"

#include <setjmp.h>
#include <stdio.h>

/* These need stdio.h first, and in this order. */
#include <jpeglib.h>

#include <jerror.h>

#define HARMLESS_LEFTOVER 16 /* bytes that some cameras leave after the last block */

typedef struct {
  struct jpeg_decompress_struct jpeg;
  struct jpeg_error_mgr errors;
  jmp_buf escape;
  GError **error;
} Decoder;

static void
give_up(j_common_ptr jpeg)
{
  Decoder *decoder = jpeg->client_data;
  char message[JMSG_LENGTH_MAX];

  jpeg->err->format_message(jpeg, message);
  if (jpeg->err->msg_code == JWRN_JPEG_EOF)
    graft_refuse_cut_short(decoder->error);
  else
    graft_refuse_damaged(decoder->error, message);
  longjmp(decoder->escape, 1);
}

/* Damage throws the decoder out of step, so it may have all its blocks before the data ends.
 * Padding looks the same, except that it repeats one byte. */
static gboolean
has_data_left_over(const struct jpeg_decompress_struct *jpeg)
{
  if (jpeg->input_scan_number == 0 || jpeg->err->msg_parm.i[0] <= HARMLESS_LEFTOVER)
    return FALSE;

  const guint8 *last = jpeg->src->next_input_byte - HARMLESS_LEFTOVER / 2;
  return memcmp(last, last + 1, HARMLESS_LEFTOVER / 2 - 1) != 0;
}

static void
weigh_warning(j_common_ptr jpeg, int level)
{
  int code = jpeg->err->msg_code;

  if (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE ||
      code == JWRN_MUST_RESYNC || code == JWRN_BOGUS_PROGRESSION ||
      (code == JWRN_EXTRANEOUS_DATA && has_data_left_over((j_decompress_ptr) jpeg)))
    give_up(jpeg);
}

static void
read_markers(struct jpeg_decompress_struct *jpeg, GraftRaster *raster)
{
  JOCTET *icc = NULL;
  unsigned length = 0;

  for (jpeg_saved_marker_ptr marker = jpeg->marker_list; marker != NULL && raster->orientation == 0;
       marker = marker->next)
    if (marker->marker == JPEG_APP0 + 1 && marker->data_length > 4 &&
        memcmp(marker->data, "Exif", 4) == 0)
      graft_raster_read_exif(raster, marker->data, marker->data_length);
  if (jpeg_read_icc_profile(jpeg, &icc, &length))
    raster->profile = g_bytes_new_with_free_func(icc, length, free, icc);
}

static gboolean
decode(Decoder *decoder, const guint8 *data, gsize size, GraftRaster *raster)
{
  struct jpeg_decompress_struct *jpeg = &decoder->jpeg;

  jpeg_create_decompress(jpeg);
  jpeg_mem_src(jpeg, data, size);
  jpeg_save_markers(jpeg, JPEG_APP0 + 1, 0xffff);
  jpeg_save_markers(jpeg, JPEG_APP0 + 2, 0xffff);
  jpeg_read_header(jpeg, TRUE);
  read_markers(jpeg, raster);
  if (!graft_raster_set_size(raster, jpeg->image_width, jpeg->image_height, decoder->error))
    return FALSE;

  gboolean cmyk = jpeg->num_components == 4;
  int shorter = MIN(raster->stored.width, raster->stored.height), divisor = 1;

  while (raster->min_side > 0 && divisor < 8 && shorter / (2 * divisor) >= raster->min_side)
    divisor *= 2;
  jpeg->scale_num = 1;
  jpeg->scale_denom = divisor;
  jpeg->out_color_space = cmyk ? JCS_CMYK : JCS_RGB;
  jpeg_start_decompress(jpeg);
  raster->size = (GraftSize){(int) jpeg->output_width, (int) jpeg->output_height, 0};
  if (!graft_raster_allocate(raster, cmyk ? GRAFT_PIXELS_CMYK : GRAFT_PIXELS_RGB, decoder->error))
    return FALSE;

  while (jpeg->output_scanline < jpeg->output_height) {
    guint8 *row = graft_raster_row(raster, jpeg->output_scanline);

    jpeg_read_scanlines(jpeg, &row, 1);
    for (int i = 0; cmyk && i < 4 * raster->size.width; i++)
      row[i] = 255 - row[i]; /* as Photoshop began, and all others followed */
  }
  return jpeg_finish_decompress(jpeg);
}

static gboolean
decode_or_escape(Decoder *decoder, const guint8 *data, gsize size, GraftRaster *raster)
{
  if (setjmp(decoder->escape) != 0)
    return FALSE;
  return decode(decoder, data, size, raster);
}

gboolean
graft_decode_jpeg(const guint8 *data, gsize size, GraftRaster *raster, GError **error)
{
  Decoder decoder = {.error = error};

  decoder.jpeg.err = jpeg_std_error(&decoder.errors);
  decoder.jpeg.client_data = &decoder;
  decoder.errors.error_exit = give_up;
  decoder.errors.emit_message = weigh_warning;

  gboolean ok = decode_or_escape(&decoder, data, size, raster);
  jpeg_destroy_decompress(&decoder.jpeg);
  return ok;
}
