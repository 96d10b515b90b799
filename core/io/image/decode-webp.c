/* WebP, through libwebp, to which a still image is an animation of one frame. */
#include "io/image/raster.h"

#include <webp/demux.h>

G_DEFINE_AUTOPTR_CLEANUP_FUNC(WebPAnimDecoder, WebPAnimDecoderDelete)

static void
read_chunks(const WebPDemuxer *file, GraftRaster *raster)
{
  WebPChunkIterator found;

  if (WebPDemuxGetChunk(file, "EXIF", 1, &found))
    graft_raster_read_exif(raster, found.chunk.bytes, found.chunk.size);
  WebPDemuxReleaseChunkIterator(&found);
  if (WebPDemuxGetChunk(file, "ICCP", 1, &found))
    raster->profile = g_bytes_new(found.chunk.bytes, found.chunk.size);
  WebPDemuxReleaseChunkIterator(&found);
}

gboolean
graft_decode_webp(const guint8 *data, gsize size, GraftRaster *raster, GError **error)
{
  int width = 0, height = 0, time = 0;
  guint8 *frame = NULL;

  if (graft_read_number(data + 4, 4, FALSE) > size - 8)
    return graft_refuse_cut_short(error);
  if (!WebPGetInfo(data, size, &width, &height))
    return graft_refuse_damaged(error, NULL);
  if (!graft_raster_set_size(raster, width, height, error))
    return FALSE;

  g_autoptr(WebPAnimDecoder) decoder = WebPAnimDecoderNew(&(WebPData){data, size}, NULL);
  WebPAnimInfo canvas;

  if (decoder == NULL || !WebPAnimDecoderGetInfo(decoder, &canvas) ||
      canvas.canvas_width != (guint) width || canvas.canvas_height != (guint) height ||
      !WebPAnimDecoderGetNext(decoder, &frame, &time))
    return graft_refuse_damaged(error, NULL);
  if (!graft_raster_allocate(raster, GRAFT_PIXELS_RGBA, error))
    return FALSE;
  memcpy(raster->pixels, frame, (gsize) width * height * 4);
  read_chunks(WebPAnimDecoderGetDemuxer(decoder), raster);
  return TRUE;
}
