/* TIFF, through libtiff. Its own conversion to RGBA loses the inks of CMYK and some kinds of alpha,
 * so that is left with the rarer kinds: palettes, single bits, YCbCr and Lab. */
#include "io/image/raster.h"

#include <tiffio.h>

#define MAX_PIECE_BYTES ((tmsize_t) 1 << 31) /* a whole 16-bit image may be one strip */

G_DEFINE_AUTOPTR_CLEANUP_FUNC(TIFF, TIFFClose)

typedef struct {
  const guint8 *data;
  guint64 size, at;
  gboolean cut_short;
  char message[1024]; /* the first; TIFFRGBAImageBegin() wants this much room */
} Source;

static tmsize_t
source_read(thandle_t handle, void *to, tmsize_t wanted)
{
  Source *source = handle;
  guint64 start = MIN(source->at, source->size),
          count = MIN((guint64) wanted, source->size - start);

  memcpy(to, source->data + start, count);
  source->at += count;
  source->cut_short |= count < (guint64) wanted;
  return (tmsize_t) count;
}

static tmsize_t
source_write(thandle_t handle, void *from, tmsize_t count)
{
  return -1;
}

static toff_t
source_seek(thandle_t handle, toff_t offset, int whence)
{
  Source *source = handle;

  source->at = offset + (whence == SEEK_CUR ? source->at : whence == SEEK_END ? source->size : 0);
  return source->at;
}

static int
source_close(thandle_t handle)
{
  return 0;
}

static toff_t
source_size(thandle_t handle)
{
  return ((Source *) handle)->size;
}

/* Warnings come without @handle, and are dropped. */
static int G_GNUC_PRINTF(4, 0)
  note(TIFF *tiff, void *handle, const char *module, const char *format, va_list arguments)
{
  Source *source = handle;

  if (source != NULL && source->message[0] == '\0')
    g_vsnprintf(source->message, sizeof source->message, format, arguments);
  return 1;
}

static gboolean
refuse(const Source *source, GError **error)
{
  return source->cut_short ? graft_refuse_cut_short(error)
                           : graft_refuse_damaged(error, source->message);
}

typedef struct {
  int colours; /* 1, 3 or 4; 0 for a rarer kind */
  guint16 samples, bits;
  gboolean planar, alpha, premultiplied;
} Format;

static Format
read_format(TIFF *tiff)
{
  guint16 photometric = 0, planar = 0, kind = 0, n_extras = 0, *extras = NULL;
  Format format = {0};

  TIFFGetField(tiff, TIFFTAG_PHOTOMETRIC, &photometric);
  TIFFGetFieldDefaulted(tiff, TIFFTAG_SAMPLESPERPIXEL, &format.samples);
  TIFFGetFieldDefaulted(tiff, TIFFTAG_BITSPERSAMPLE, &format.bits);
  TIFFGetFieldDefaulted(tiff, TIFFTAG_SAMPLEFORMAT, &kind);
  TIFFGetFieldDefaulted(tiff, TIFFTAG_PLANARCONFIG, &planar);
  TIFFGetFieldDefaulted(tiff, TIFFTAG_EXTRASAMPLES, &n_extras, &extras);

  format.colours = photometric == PHOTOMETRIC_MINISBLACK  ? 1
                   : photometric == PHOTOMETRIC_RGB       ? 3
                   : photometric == PHOTOMETRIC_SEPARATED ? 4
                                                          : 0;
  if (kind != SAMPLEFORMAT_UINT || (format.bits != 8 && format.bits != 16) ||
      format.samples < format.colours)
    format.colours = 0;
  format.planar = planar == PLANARCONFIG_SEPARATE;
  format.alpha = n_extras > 0 && extras[0] != EXTRASAMPLE_UNSPECIFIED && format.colours < 4 &&
                 format.samples > format.colours;
  format.premultiplied = format.alpha && extras[0] == EXTRASAMPLE_ASSOCALPHA;
  return format;
}

/* A strip or a tile: of all samples, or in a planar file of one. */
typedef struct {
  guint32 width, height, left, top;
  int plane;
  guint8 *data;
} Piece;

static void
place_piece(const Piece *piece, Format format, GraftRaster *raster)
{
  gsize step = format.planar ? 1 : format.samples;
  gsize width = MIN(piece->width, raster->size.width - piece->left);
  gsize height = MIN(piece->height, raster->size.height - piece->top);

  for (gsize y = 0; y < height; y++) {
    guint8 *row = graft_raster_row(raster, piece->top + y) + (gsize) piece->left * raster->channels;

    for (int c = 0; c < raster->channels; c++) {
      int sample = format.colours > 1 ? c : c / 3; /* grey, grey, grey, alpha */

      if (format.planar && sample != piece->plane)
        continue;
      for (gsize x = 0, at = y * piece->width * step + (format.planar ? 0 : sample); x < width;
           x++, at += step)
        row[x * raster->channels + c] =
          format.bits == 8 ? piece->data[at] : ((const guint16 *) piece->data)[at] >> 8;
    }
  }
}

static gboolean
read_pieces(TIFF *tiff, Format format, GraftRaster *raster)
{
  gboolean tiled = TIFFIsTiled(tiff);
  tmsize_t room = tiled ? TIFFTileSize(tiff) : TIFFStripSize(tiff);
  g_autofree guint8 *data = room > 0 && room <= MAX_PIECE_BYTES ? g_try_malloc0(room) : NULL;
  guint32 width = raster->size.width, height = raster->size.height;
  Piece piece = {.width = width, .data = data};

  if (tiled)
    TIFFGetField(tiff, TIFFTAG_TILEWIDTH, &piece.width);
  TIFFGetFieldDefaulted(tiff, tiled ? TIFFTAG_TILELENGTH : TIFFTAG_ROWSPERSTRIP, &piece.height);
  piece.height = MIN(piece.height, height);
  if (data == NULL || piece.width == 0 || piece.height == 0)
    return FALSE;

  for (; piece.plane < (format.planar ? format.colours + format.alpha : 1); piece.plane++)
    for (piece.top = 0; piece.top < height; piece.top += piece.height)
      for (piece.left = 0; piece.left < width; piece.left += piece.width) {
        if ((tiled ? TIFFReadTile(tiff, data, piece.left, piece.top, 0, piece.plane)
                   : TIFFReadEncodedStrip(tiff, TIFFComputeStrip(tiff, piece.top, piece.plane),
                                          data, room)) <= 0)
          return FALSE;
        place_piece(&piece, format, raster);
      }
  return TRUE;
}

static gboolean
read_converted(TIFF *tiff, Source *source, GraftRaster *raster)
{
  guint32 *pixels = (guint32 *) raster->pixels;
  TIFFRGBAImage image;

  if (!TIFFRGBAImageOK(tiff, source->message) ||
      !TIFFRGBAImageBegin(&image, tiff, TRUE, source->message))
    return FALSE;
  image.req_orientation = image.orientation; /* it could mirror, but not turn */

  gboolean ok = TIFFRGBAImageGet(&image, pixels, raster->size.width, raster->size.height);
  TIFFRGBAImageEnd(&image);
  for (gsize i = 0; i < (gsize) raster->size.width * raster->size.height; i++)
    pixels[i] = GUINT32_TO_LE(pixels[i]);
  return ok;
}

static TIFF *
open_tiff(Source *source)
{
  TIFFOpenOptions *options = TIFFOpenOptionsAlloc();

  TIFFOpenOptionsSetMaxSingleMemAlloc(options, MAX_PIECE_BYTES);
  TIFFOpenOptionsSetErrorHandlerExtR(options, note, source);
  TIFFOpenOptionsSetWarningHandlerExtR(options, note, NULL);

  TIFF *tiff = TIFFClientOpenExt("TIFF", "rm", source, source_read, source_write, source_seek,
                                 source_close, source_size, NULL, NULL, options);
  TIFFOpenOptionsFree(options);
  return tiff;
}

gboolean
graft_decode_tiff(const guint8 *data, gsize size, GraftRaster *raster, GError **error)
{
  Source source = {.data = data, .size = size};
  g_autoptr(TIFF) tiff = open_tiff(&source);
  guint32 width = 0, height = 0, icc_size = 0;
  guint16 orientation = 0;
  void *icc = NULL;

  if (tiff == NULL || source.cut_short) /* of which a tag at the end would only cause a warning */
    return refuse(&source, error);
  TIFFGetField(tiff, TIFFTAG_IMAGEWIDTH, &width);
  TIFFGetField(tiff, TIFFTAG_IMAGELENGTH, &height);
  TIFFGetField(tiff, TIFFTAG_ORIENTATION, &orientation);
  raster->orientation = orientation;
  if (TIFFGetField(tiff, TIFFTAG_ICCPROFILE, &icc_size, &icc))
    raster->profile = g_bytes_new(icc, icc_size);

  Format format = read_format(tiff);
  GraftPixelFormat samples = format.colours == 4                   ? GRAFT_PIXELS_CMYK
                             : format.colours == 0 || format.alpha ? GRAFT_PIXELS_RGBA
                                                                   : GRAFT_PIXELS_RGB;

  if (!graft_raster_set_size(raster, width, height, error) ||
      !graft_raster_allocate(raster, samples, error))
    return FALSE;
  source.message[0] = '\0';
  if (format.colours > 0 ? !read_pieces(tiff, format, raster)
                         : !read_converted(tiff, &source, raster))
    return refuse(&source, error);
  if (format.premultiplied || format.colours == 0)
    graft_raster_unpremultiply(raster);
  return TRUE;
}
