#include "io/video/animated-image.h"

#include "base/file.h"
#include "io/image/raster.h"

#include <webp/demux.h>

#define MAX_WEBP_FRAMES 20000 /* a frame is reached only through all before it */

/* Browsers show a frame that asks for less time than the first for the second. */
#define SHORTEST_DELAY 11
#define DEFAULT_DELAY 100

G_DEFINE_AUTOPTR_CLEANUP_FUNC(WebPDemuxer, WebPDemuxDelete)

static gsize
palette_bytes(guint8 flags)
{
  return flags & 0x80 ? 6 << (flags & 7) : 0;
}

int
graft_gif_count_frames(const guint8 *data, gsize size, int most)
{
  gsize at = size > 13 ? 13 + palette_bytes(data[10]) : size;
  int count = 0;

  while (at + 10 < size && data[at] != ';' && count < most) {
    gboolean frame = data[at] == ',';

    at += frame ? 11 + palette_bytes(data[at + 9]) : 2;
    while (at < size && data[at] != 0)
      at += data[at] + 1;
    count += at++ < size && frame;
  }
  return count;
}

/* The chunk that announces an animation comes before the pixels. */
static guint32
count_png_frames(const guint8 *data, gsize size)
{
  for (guint64 at = 8; at + 12 <= size && memcmp(data + at + 4, "IDAT", 4) != 0;
       at += 12 + (guint64) graft_read_number(data + at, 4, TRUE))
    if (memcmp(data + at + 4, "acTL", 4) == 0)
      return graft_read_number(data + at + 8, 4, TRUE);
  return 1;
}

GraftAnimationKind
graft_animation_kind(const guint8 *data, gsize size)
{
  if (size < 12)
    return GRAFT_ANIMATION_NONE;
  if ((memcmp(data, "GIF8", 4) == 0 && graft_gif_count_frames(data, size, 2) > 1) ||
      (memcmp(data, "\x89PNG", 4) == 0 && count_png_frames(data, size) > 1))
    return GRAFT_ANIMATION_FOR_FFMPEG;
  if (memcmp(data + 4, "ftypavis", 8) == 0)
    return GRAFT_ANIMATION_AVIF;

  g_autoptr(WebPDemuxer) file =
    memcmp(data + 8, "WEBP", 4) == 0 ? WebPDemux(&(WebPData){data, size}) : NULL;
  return WebPDemuxGetI(file, WEBP_FF_FRAME_COUNT) > 1 ? GRAFT_ANIMATION_WEBP : GRAFT_ANIMATION_NONE;
}

gboolean
graft_webp_list_frames(const char *path, GraftSize *size, GArray *stamps, GError **error)
{
  g_autoptr(GBytes) content = graft_file_read(path, GRAFT_MAX_IMAGE_BYTES, error);

  if (content == NULL)
    return FALSE;

  WebPData data = {g_bytes_get_data(content, NULL), g_bytes_get_size(content)};
  g_autoptr(WebPDemuxer) file = WebPDemux(&data);
  GraftRaster canvas = {0};
  WebPIterator frame;
  gint64 time = 0;

  if (!graft_raster_set_size(&canvas, WebPDemuxGetI(file, WEBP_FF_CANVAS_WIDTH),
                             WebPDemuxGetI(file, WEBP_FF_CANVAS_HEIGHT), error))
    return FALSE;
  if (WebPDemuxGetI(file, WEBP_FF_FRAME_COUNT) > MAX_WEBP_FRAMES)
    return graft_refuse(error, _("It has more than %d frames. Convert it to MP4"), MAX_WEBP_FRAMES);
  for (int more = WebPDemuxGetFrame(file, 1, &frame); more; more = WebPDemuxNextFrame(&frame)) {
    g_array_append_val(stamps, time);
    time += frame.duration >= SHORTEST_DELAY ? frame.duration : DEFAULT_DELAY;
  }
  WebPDemuxReleaseIterator(&frame);
  *size = canvas.size;
  return TRUE;
}
