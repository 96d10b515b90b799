/* Decoding chosen frames. They are selected by their exact time stamps, so a seek that lands in the
 * wrong place can only make frames go missing, and is then tried again from further back. */
#include "base/file.h"
#include "base/format.h"
#include "io/image/raster.h"
#include "io/video/ffmpeg.h"
#include "io/video/video.h"

#include <glib/gstdio.h>
#include <math.h>
#include <webp/demux.h>

#define TO_LINEAR_REC709 "zscale=t=linear:npl=203,format=gbrpf32le,zscale=p=bt709,"
#define ON_WHITE "format=gbrap,negate,premultiply=inplace=1,negate,"
#define FROM_LINEAR "zscale=t=bt709,format=gbrp,"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(WebPAnimDecoder, WebPAnimDecoderDelete)

/* As a balanced tree, since FFmpeg limits the depth of expressions. */
static void
append_choice(GString *filter, const gint64 *stamps, guint count)
{
  if (count == 1) {
    g_string_append_printf(filter, "eq(pts,%" G_GINT64_FORMAT ")", *stamps);
    return;
  }
  g_string_append_c(filter, '(');
  append_choice(filter, stamps, count / 2);
  g_string_append_c(filter, '+');
  append_choice(filter, stamps + count / 2, count - count / 2);
  g_string_append_c(filter, ')');
}

/* FFmpeg turns the frames upright by itself, and its scaler heeds their range and matrix. */
static char *
write_filter(const GraftVideo *video, const GraftVideoRequest *request, GraftSize size)
{
  g_autofree gint64 *stamps = g_new(gint64, request->count);
  GString *filter = g_string_new(NULL);
  guint count = 0;

  for (int i = 0; i < request->count; i++)
    if (i == 0 || request->frames[i] != request->frames[i - 1])
      stamps[count++] = video->stamps[request->frames[i]];
  g_string_printf(filter, "trim=end_pts=%" G_GINT64_FORMAT ",select='",
                  video->stamps[request->frames[request->count - 1]] + 1);
  append_choice(filter, stamps, count);
  g_string_append(filter, "*not(eq(pts,prev_selected_pts))',");
  if (video->animation != GRAFT_ANIMATION_NONE)
    g_string_append(filter, ON_WHITE);
  if (video->is_interlaced)
    g_string_append(filter, "estdif=mode=frame,");
  if (video->colours == GRAFT_VIDEO_HDR)
    g_string_append(filter, TO_LINEAR_REC709 "tonemap=mobius:desat=0:peak=4.9," FROM_LINEAR);
  else if (video->colours == GRAFT_VIDEO_WIDE)
    g_string_append(filter, TO_LINEAR_REC709 FROM_LINEAR);
  g_string_append_printf(
    filter, "scale=%d:%d:flags=bicubic+accurate_rnd+full_chroma_int+bitexact,format=rgb24",
    size.width, size.height);
  return g_string_free(filter, FALSE);
}

static GraftSize
shrink(GraftSize size, int min_side)
{
  double scale = min_side > 0 ? MIN((double) min_side / MIN(size.width, size.height), 1) : 1;
  return (GraftSize){.width = (int) lround(size.width * scale),
                     .height = (int) lround(size.height * scale)};
}

/* From @margin seconds before the first frame that is wanted. */
static gboolean
read_from(const GraftVideo *video, const GraftVideoRequest *request, double margin, GError **error)
{
  g_autoptr(GraftImage) frame = graft_image_new(shrink(video->size, request->min_side));
  g_autofree char *filter = write_filter(video, request, frame->size);
  gsize bytes = 3UL * frame->size.width * frame->size.height;
  char start[G_ASCII_DTOSTR_BUF_SIZE];
  const char *seeking[] = {"-seek_timestamp", "1", "-noaccurate_seek", "-ss", start, "-nostdin",
                           "-copyts",         NULL};
  const char *output[] = {"-map",        "0:V:0", "-vf",      filter,   "-fps_mode",
                          "passthrough", "-f",    "rawvideo", "pipe:1", NULL};
  gboolean seeks = graft_video_time(video, request->frames[0]) > margin;
  int index = 0;

  g_ascii_formatd(start, sizeof start, "%.6f",
                  (double) video->stamps[request->frames[0]] * video->tick - margin);

  g_autoptr(GraftProgram) program = graft_ffmpeg_start(
    "ffmpeg", seeks ? seeking : seeking + 5, video->path, output, request->cancellable, error);
  if (program == NULL)
    return FALSE;
  for (; index < request->count; index++) {
    gboolean repeats = index > 0 && request->frames[index] == request->frames[index - 1];

    if (!repeats && graft_program_read(program, frame->pixels, bytes) < bytes)
      break;
    request->take(frame, index, request->data);
  }
  return graft_ffmpeg_finish(program, request->cancellable, error) &&
         (index == request->count ||
          graft_refuse(error, _("The video is damaged: frames are missing near %s s"),
                       graft_format_float(
                         roundf((float) graft_video_time(video, request->frames[0]) * 10) / 10)
                         .text));
}

static GraftImage *
make_frame(guint8 *pixels, GraftSize stored, GraftSize size)
{
  GraftRaster raster = {
    .size = stored, .format = GRAFT_PIXELS_RGBA, .channels = 4, .pixels = pixels};
  g_autoptr(GraftImage) image = graft_raster_flatten(&raster, GRAFT_AS_COLOURS);

  if (size.width == stored.width && size.height == stored.height)
    return g_steal_pointer(&image);

  g_autofree float *values = g_new(float, 3 * graft_size_pixels(size));
  graft_image_crop(image, (GraftCrop){size, size, .left = 0}, values);
  return graft_image_from_floats(values, size);
}

static gboolean
read_webp(const GraftVideo *video, const GraftVideoRequest *request, GraftSize size, GError **error)
{
  g_autoptr(GBytes) content = graft_file_read(video->path, GRAFT_MAX_IMAGE_BYTES, error);

  if (content == NULL)
    return FALSE;

  WebPData data = {g_bytes_get_data(content, NULL), g_bytes_get_size(content)};
  g_autoptr(WebPAnimDecoder) decoder = WebPAnimDecoderNew(&data, NULL);
  WebPAnimInfo canvas;
  guint8 *pixels = NULL;
  int time = 0;

  if (decoder == NULL || !WebPAnimDecoderGetInfo(decoder, &canvas) ||
      canvas.canvas_width != (guint) video->size.width ||
      canvas.canvas_height != (guint) video->size.height)
    return graft_refuse_damaged(error, NULL);
  for (int index = 0, decoded = 0; index < request->count; index++) {
    for (; decoded <= request->frames[index]; decoded++) {
      if (g_cancellable_set_error_if_cancelled(request->cancellable, error))
        return FALSE;
      if (!WebPAnimDecoderGetNext(decoder, &pixels, &time))
        return graft_refuse_damaged(error, NULL);
    }

    g_autoptr(GraftImage) frame = make_frame(pixels, video->size, size);
    request->take(frame, index, request->data);
  }
  return TRUE;
}

gboolean
graft_video_read(const GraftVideo *video, GraftVideoRequest request, GError **error)
{
  static const double margins[] = {0, 2, 30, INFINITY};
  g_autoptr(GError) cause = NULL;
  GStatBuf status;

  if (g_stat(video->path, &status) != 0 || status.st_size != video->bytes ||
      status.st_mtime != video->modified)
    return graft_refuse(error, _("It changed during the run. Resume to train on it as it is now."));
  if (video->animation == GRAFT_ANIMATION_WEBP)
    return read_webp(video, &request, shrink(video->size, request.min_side), error);
  if (video->animation != GRAFT_ANIMATION_NONE) /* each frame is drawn over those before */
    return read_from(video, &request, INFINITY, error);
  for (const double *margin = margins;; margin++) {
    if (read_from(video, &request, *margin, &cause))
      return TRUE;
    if (graft_error_is_cancelled(cause) || graft_video_time(video, request.frames[0]) <= *margin)
      break;
    g_clear_error(&cause);
  }
  g_propagate_error(error, g_steal_pointer(&cause));
  return FALSE;
}

static void
keep_frame(const GraftImage *frame, int index, gpointer kept)
{
  memcpy(((GraftImage *) kept)->pixels, frame->pixels,
         3UL * frame->size.width * frame->size.height);
}

GraftImage *
graft_video_read_frame(const GraftVideo *video, int frame, int min_side, GError **error)
{
  g_autoptr(GraftImage) image = graft_image_new(shrink(video->size, min_side));

  return graft_video_read(
           video, (GraftVideoRequest){&frame, 1, min_side, keep_frame, .data = image}, error)
           ? g_steal_pointer(&image)
           : NULL;
}
