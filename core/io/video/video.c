/* What a video is, and when its frames are shown, according to ffprobe. */
#include "io/video/video.h"

#include "base/file.h"
#include "io/video/ffmpeg.h"

#include <glib/gstdio.h>
#include <math.h>

#define IMAGE_EXTENSIONS "jpg jpeg jpe jfif png webp avif heic heif hif tif tiff bmp gif jxl"
#define VIDEO_EXTENSIONS "mp4 m4v mov mkv webm avi mts m2ts ts mpg mpeg 3gp wmv flv ogv mxf"
#define MAX_DECODED_BYTES (16 * GRAFT_MIB) /* of a video that is checked as a whole */
#define MAX_LISTING_BYTES (256 * GRAFT_MIB)
#define MAX_VIDEO_SIDE 16384

#define FIELDS                                                                                   \
  "format=format_name:stream=codec_name,width,height,sample_aspect_ratio,time_base,field_order," \
  "color_transfer,color_primaries:stream_side_data=rotation"

typedef struct {
  GHashTable *fields;
  GArray *stamps;
  gboolean has_gaps; /* a packet has no time */
} Listing;

static void
listing_clear(Listing *listing)
{
  g_clear_pointer(&listing->fields, g_hash_table_unref);
  g_clear_pointer(&listing->stamps, g_array_unref);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Listing, listing_clear)

gboolean
graft_is_video_name(const char *name)
{
  return graft_has_extension(name, VIDEO_EXTENSIONS);
}

gboolean
graft_is_media_name(const char *name)
{
  return graft_has_extension(name, IMAGE_EXTENSIONS " " VIDEO_EXTENSIONS);
}

static const char *
field(const Listing *listing, const char *key)
{
  const char *value = g_hash_table_lookup(listing->fields, key);
  return value != NULL ? value : "";
}

static gboolean
field_is(const Listing *listing, const char *key, const char *pattern)
{
  return g_regex_match_simple(pattern, field(listing, key), G_REGEX_RAW | G_REGEX_ANCHORED, 0);
}

/* "4:3" or "1/25"; 0 if it is unknown. */
static double
field_ratio(const Listing *listing, const char *key)
{
  char *rest = NULL;
  double above = g_ascii_strtod(field(listing, key), &rest);
  double below = *rest != '\0' ? g_ascii_strtod(rest + 1, NULL) : 0;

  return above > 0 && below > 0 ? above / below : 0;
}

/* Lines of KEY=VALUE. A packet's flags follow its time. Nobody sees the packets that an edit list
 * discards (D), or those that belong before the first key frame (K). */
static void
parse_listing(char *text, Listing *listing)
{
  gint64 stamp = 0, earliest = G_MAXINT64;

  for (char *line; (line = strsep(&text, "\n")) != NULL;) {
    const char *key = strsep(&line, "="), *value = line;

    if (value == NULL)
      continue;
    if (g_str_equal(key, "pts")) {
      listing->has_gaps |= g_str_equal(value, "N/A");
      stamp = g_ascii_strtoll(value, NULL, 10);
    } else if (g_str_equal(key, "flags")) {
      if (earliest == G_MAXINT64 && *value == 'K')
        earliest = stamp;
      if (stamp >= earliest && strchr(value, 'D') == NULL)
        g_array_append_val(listing->stamps, stamp);
    } else if (!g_str_equal(key, "best_effort_timestamp")) {
      g_hash_table_insert(listing->fields, g_strdup(key), g_strdup(value));
    } else if (!g_str_equal(value, "N/A")) {
      stamp = g_ascii_strtoll(value, NULL, 10);
      g_array_append_val(listing->stamps, stamp);
    }
  }
}

static gboolean
list(const char *path, gboolean decodes, Listing *listing, GCancellable *cancellable,
     GError **error)
{
  const char *entries =
    decodes ? FIELDS ":frame=best_effort_timestamp" : FIELDS ":packet=pts,flags";
  const char *options[] = {
    "-select_streams", "V:0", "-show_entries", entries, "-of", "default=noprint_wrappers=1", NULL};
  g_autoptr(GraftProgram) program =
    graft_ffmpeg_start("ffprobe", options, path, (const char *[]){NULL}, cancellable, error);

  if (program == NULL)
    return FALSE;

  g_autofree char *text = graft_program_read_text(program, MAX_LISTING_BYTES);
  if (text == NULL)
    return graft_refuse(error, _("The video has too many frames. Cut it into parts"));
  if (!graft_ffmpeg_finish(program, cancellable, error))
    return FALSE;
  listing_clear(listing);
  *listing = (Listing){g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free),
                       g_array_new(FALSE, FALSE, sizeof(gint64)), FALSE};
  parse_listing(text, listing);
  return TRUE;
}

static gboolean
is_interlaced(const Listing *listing)
{
  return field_is(listing, "field_order", "tt|bb|tb|bt");
}

/* Elsewhere a packet may be half a frame, or a hidden one, or lack its time. */
static gboolean
has_a_packet_for_each_frame(const Listing *listing)
{
  return !listing->has_gaps && !is_interlaced(listing) &&
         field_is(listing, "format_name", "mov|matroska") &&
         field_is(listing, "codec_name", "h264|hevc|av1|vp9|mpeg4|mjpeg|prores|ffv1");
}

static int
compare_stamps(const void *a, const void *b)
{
  gint64 first = *(const gint64 *) a, second = *(const gint64 *) b;
  return (first > second) - (first < second);
}

/* The mean of the gaps that are near the median, since containers round times. */
static double
typical_gap(const gint64 *stamps, int count)
{
  g_autofree gint64 *gaps = g_new(gint64, count);
  double sum = 0, near = 0;

  for (int i = 1; i < count; i++)
    gaps[i - 1] = stamps[i] - stamps[i - 1];
  qsort(gaps, count - 1, sizeof *gaps, compare_stamps);

  gint64 median = gaps[(count - 2) / 2];
  for (int i = 0; i < count - 1; i++) {
    if (ABS(gaps[i] - median) <= median / 4) {
      sum += (double) gaps[i];
      near++;
    }
  }
  return sum / near;
}

static gboolean
read_times(GraftVideo *video, GArray *stamps, double tick, GError **error)
{
  gsize count = 0;

  g_array_sort(stamps, compare_stamps);
  video->stamps = g_array_steal(stamps, &count);
  for (gsize i = 0; i < count; i++)
    if (fabs((double) video->stamps[i]) < 0x1p52 && /* filters compare them as reals */
        (video->n_frames == 0 || video->stamps[i] != video->stamps[video->n_frames - 1]))
      video->stamps[video->n_frames++] = video->stamps[i];
  video->tick = tick;
  if (video->n_frames == 0 || video->tick == 0)
    return graft_refuse(error, _("The video is cut short or damaged: no frame can be decoded"));
  video->period =
    video->n_frames > 1 ? typical_gap(video->stamps, video->n_frames) * video->tick : 1.0 / 25;
  return TRUE;
}

static gboolean
read_appearance(GraftVideo *video, const Listing *listing, GError **error)
{
  double stretch = field_ratio(listing, "sample_aspect_ratio");
  double width = round(g_ascii_strtod(field(listing, "width"), NULL) * (stretch > 0 ? stretch : 1));
  double height = g_ascii_strtod(field(listing, "height"), NULL);
  gboolean turned = field_is(listing, "rotation", "-?(90|270)$");

  if (!(MIN(width, height) >= 1 && MAX(width, height) <= MAX_VIDEO_SIDE))
    return graft_refuse(error, _("Its frames are %.0f×%.0f, and a side must be from 1 to %d"),
                        width, height, MAX_VIDEO_SIDE);
  video->size = (GraftSize){.width = (int) (turned ? height : width),
                            .height = (int) (turned ? width : height)};
  video->codec = g_strdup(field(listing, "codec_name"));
  video->is_interlaced = is_interlaced(listing);
  if (field_is(listing, "color_transfer", "smpte2084|arib-std-b67"))
    video->colours = GRAFT_VIDEO_HDR;
  else if (field_is(listing, "color_primaries", "bt2020|smpte432") &&
           field_is(listing, "color_transfer", "bt709|bt2020|iec61966-2-1"))
    video->colours = GRAFT_VIDEO_WIDE;
  return TRUE;
}

static gboolean
inspect_file(GraftVideo *video, GError **error)
{
  g_autoptr(GMappedFile) readable = graft_file_map(video->path, error);
  GStatBuf status = {0};

  if (readable == NULL || !graft_check_not_pointer(g_mapped_file_get_contents(readable),
                                                   g_mapped_file_get_length(readable), error))
    return FALSE;
  video->animation = graft_animation_kind((const guint8 *) g_mapped_file_get_contents(readable),
                                          g_mapped_file_get_length(readable));
  g_stat(video->path, &status);
  video->bytes = status.st_size;
  video->modified = status.st_mtime;
  return video->bytes > 0 || graft_refuse(error, _("The file is empty"));
}

static void
ignore_frame(const GraftImage *frame, int index, gpointer data)
{
}

static gboolean
check_frame(const GraftVideo *video, int frame, GCancellable *cancellable, GError **error)
{
  return graft_video_read(
    video, (GraftVideoRequest){&frame, 1, 16, ignore_frame, .cancellable = cancellable}, error);
}

static gboolean
open_webp(GraftVideo *video, gboolean thorough, GCancellable *cancellable, GError **error)
{
  g_autoptr(GArray) stamps = g_array_new(FALSE, FALSE, sizeof(gint64));

  video->codec = g_strdup("webp");
  return graft_webp_list_frames(video->path, &video->size, stamps, error) &&
         read_times(video, stamps, 0.001, error) &&
         (!thorough || check_frame(video, video->n_frames - 1, cancellable, error));
}

GraftVideo *
graft_video_open(const char *path, GraftVideoCheck check, GCancellable *cancellable, GError **error)
{
  g_autoptr(GraftVideo) video = g_atomic_rc_box_new0(GraftVideo);
  g_auto(Listing) listing = {0};

  video->path = g_strdup(path);
  if (!inspect_file(video, error))
    return NULL;

  gboolean thorough = check == GRAFT_VIDEO_THOROUGHLY;
  if (video->animation == GRAFT_ANIMATION_WEBP)
    return open_webp(video, thorough, cancellable, error) ? g_steal_pointer(&video) : NULL;
  if (video->animation == GRAFT_ANIMATION_AVIF)
    return graft_refuse_null(error,
                             _("An animated AVIF cannot be read as a clip. Convert it to MP4"));

  gboolean decodes = thorough && (gsize) video->bytes <= MAX_DECODED_BYTES;
  if (!list(path, decodes, &listing, cancellable, error))
    return NULL;
  if (*field(&listing, "time_base") == '\0')
    return graft_refuse_null(error, _("It has no video track"));
  if (!decodes && !has_a_packet_for_each_frame(&listing)) {
    decodes = TRUE;
    if (!list(path, decodes, &listing, cancellable, error))
      return NULL;
  }
  if (!read_times(video, listing.stamps, field_ratio(&listing, "time_base"), error) ||
      !read_appearance(video, &listing, error))
    return NULL;
  /* Converting colours needs a filter that not every FFmpeg has. */
  if (thorough && (!decodes || video->colours != GRAFT_VIDEO_PLAIN) &&
      (!check_frame(video, 0, cancellable, error) ||
       !check_frame(video, video->n_frames - 1, cancellable, error)))
    return NULL;
  return g_steal_pointer(&video);
}

static void
video_clear(gpointer data)
{
  GraftVideo *video = data;

  g_free(video->path);
  g_free(video->codec);
  g_free(video->stamps);
}

GraftVideo *
graft_video_ref(GraftVideo *video)
{
  return g_atomic_rc_box_acquire(video);
}

void
graft_video_unref(GraftVideo *video)
{
  g_atomic_rc_box_release_full(video, video_clear);
}

double
graft_video_time(const GraftVideo *video, int frame)
{
  return (double) (video->stamps[frame] - video->stamps[0]) * video->tick;
}

double
graft_video_duration(const GraftVideo *video)
{
  return graft_video_time(video, video->n_frames - 1) + video->period;
}

int
graft_video_frame_at(const GraftVideo *video, double time)
{
  double latest = time + 0.48 * video->period; /* not a half, where rounded times would decide */
  int low = 0, high = video->n_frames - 1;

  while (low < high) {
    int middle = low + (high - low + 1) / 2;

    if (graft_video_time(video, middle) <= latest)
      low = middle;
    else
      high = middle - 1;
  }
  return low;
}
