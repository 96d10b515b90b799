/* Every frame is stored whole and by itself. libwebp's animation encoder would merge those that are
 * alike, and so lose their number. */
#include "io/image/animation.h"

#include "base/file.h"
#include "io/image/raster.h"

#include <math.h>
#include <webp/demux.h>
#include <webp/encode.h>
#include <webp/mux.h>

#define MAX_LOSSLESS_PIXELS (256 * 256)
#define QUALITY 92

G_DEFINE_AUTOPTR_CLEANUP_FUNC(WebPMux, WebPMuxDelete)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(WebPDemuxer, WebPDemuxDelete)

static gboolean
add_frame(WebPMux *file, const GraftImage *image, int index, double rate)
{
  int width = image->size.width, height = image->size.height;
  const guint8 *pixels = image->pixels + 3UL * width * height * index;
  guint8 *encoded = NULL;
  gsize size = width * height <= MAX_LOSSLESS_PIXELS
                 ? WebPEncodeLosslessRGB(pixels, width, height, 3 * width, &encoded)
                 : WebPEncodeRGB(pixels, width, height, 3 * width, QUALITY, &encoded);
  WebPMuxFrameInfo frame = {
    .bitstream = {encoded, size},
    .duration = (int) (lround(1000 * (index + 1) / rate) - lround(1000 * index / rate)),
    .id = WEBP_CHUNK_ANMF,
    .blend_method = WEBP_MUX_NO_BLEND,
  };
  gboolean ok = size > 0 && WebPMuxPushFrame(file, &frame, TRUE) == WEBP_MUX_OK;

  WebPFree(encoded);
  return ok;
}

gboolean
graft_animation_save(const GraftImage *image, double rate, const char *path, GError **error)
{
  g_autoptr(WebPMux) file = WebPMuxNew();
  WebPData content = {0};
  gboolean ok =
    WebPMuxSetAnimationParams(file, &(WebPMuxAnimParams){.bgcolor = ~0U}) == WEBP_MUX_OK;

  for (int i = 0; ok && i < graft_size_frames(image->size); i++)
    ok = add_frame(file, image, i, rate);
  if (ok && WebPMuxAssemble(file, &content) == WEBP_MUX_OK)
    ok = graft_file_write(path, content.bytes, content.size, error);
  else
    ok = graft_fail(error, _("“%s” could not be encoded as WebP. Try a lower resolution."), path);
  WebPDataClear(&content);
  return ok;
}

static gboolean
decode_frame(const WebPDemuxer *file, GraftImage *image, int index, double *milliseconds)
{
  gsize bytes = 3UL * image->size.width * image->size.height;
  WebPDecoderConfig decoder;
  WebPIterator frame;

  if (!WebPInitDecoderConfig(&decoder) || !WebPDemuxGetFrame(file, index + 1, &frame))
    return FALSE;
  decoder.options.use_scaling =
    frame.width != image->size.width || frame.height != image->size.height;
  decoder.options.scaled_width = image->size.width;
  decoder.options.scaled_height = image->size.height;
  decoder.output.colorspace = MODE_RGB;
  decoder.output.is_external_memory = TRUE;
  decoder.output.u.RGBA =
    (WebPRGBABuffer){image->pixels + index * bytes, 3 * image->size.width, bytes};
  *milliseconds += frame.duration;

  gboolean ok = WebPDecode(frame.fragment.bytes, frame.fragment.size, &decoder) == VP8_STATUS_OK;
  WebPDemuxReleaseIterator(&frame);
  return ok;
}

GraftImage *
graft_animation_load(const char *path, int min_side, double *rate, GError **error)
{
  g_autoptr(GBytes) content = graft_file_read(path, GRAFT_MAX_IMAGE_BYTES, error);
  double milliseconds = 0;

  if (content == NULL)
    return NULL;

  g_autoptr(WebPDemuxer) file =
    WebPDemux(&(WebPData){g_bytes_get_data(content, NULL), g_bytes_get_size(content)});
  double width = WebPDemuxGetI(file, WEBP_FF_CANVAS_WIDTH);
  double height = WebPDemuxGetI(file, WEBP_FF_CANVAS_HEIGHT);
  int frames = (int) WebPDemuxGetI(file, WEBP_FF_FRAME_COUNT);
  double scale = min_side > 0 ? MIN(min_side / MAX(MIN(width, height), 1), 1) : 1;
  gboolean ok = frames > 0 && 3 * width * height * frames <= 4.0 * GRAFT_MAX_IMAGE_BYTES;
  g_autoptr(GraftImage) image =
    ok ? graft_image_new((GraftSize){(int) lround(width * scale), (int) lround(height * scale),
                                     frames > 1 ? frames : 0})
       : NULL;

  for (int i = 0; ok && i < frames; i++)
    ok = decode_frame(file, image, i, &milliseconds);
  if (!ok) {
    graft_refuse_damaged(error, NULL);
    return NULL;
  }
  *rate = milliseconds > 0 ? 1000 * frames / milliseconds : 1;
  return g_steal_pointer(&image);
}
