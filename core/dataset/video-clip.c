#include "dataset/video-clip.h"

#include "base/limits.h"
#include "base/size.h"

#include <math.h>

static gboolean
read_buckets(const char *listed, int most, int step, GraftFrameBuckets *buckets, GError **error)
{
  g_auto(GStrv) words = g_strsplit_set(listed, ",;[] \t", -1);

  for (char **word = words; *word != NULL; word++) {
    guint64 frames = 0;

    if (**word == '\0')
      continue;
    if (!g_ascii_string_to_unsigned(*word, 10, 1, GRAFT_MAX_FRAMES, &frames, NULL) ||
        (frames - 1) % step != 0 || buckets->count == GRAFT_MAX_FRAME_BUCKETS - 1)
      return graft_refuse_option(
        error, "frame-buckets",
        _("--frame-buckets takes up to %d numbers that are one more than a "
          "multiple of %d, such as “%d, %d”, not “%.100s”."),
        GRAFT_MAX_FRAME_BUCKETS - 1, step, 4 * step + 1, 8 * step + 1, listed);
    if ((int) frames > most)
      return graft_refuse_option(
        error, "frame-buckets",
        _("--frame-buckets has %d, which is above --frames %d. Raise that."), (int) frames, most);
    buckets->frames[buckets->count++] = (int) frames;
  }
  return TRUE;
}

gboolean
graft_frame_buckets_make(const char *listed, int most, int step, GraftFrameBuckets *buckets,
                         GError **error)
{
  *buckets = (GraftFrameBuckets){0};
  if (listed != NULL && !read_buckets(listed, most, step, buckets, error))
    return FALSE;
  /* 1, 2, 3, 4, 6, 8, 12, 16 and so on */
  for (int n = 1; listed == NULL && n * step + 1 < most; n += MAX((1 << g_bit_storage(n)) / 4, 1))
    buckets->frames[buckets->count++] = n * step + 1;
  buckets->frames[buckets->count++] = most;
  qsort(buckets->frames, buckets->count, sizeof(int), graft_compare_ints);
  return TRUE;
}

int
graft_frame_buckets_fit(const GraftFrameBuckets *buckets, int length)
{
  for (int i = buckets->count - 1; i >= 0; i--)
    if (buckets->frames[i] <= length && buckets->frames[i] > 1)
      return buckets->frames[i];
  return 0;
}

double
graft_trim_duration(const GraftVideo *video, GraftTrim trim)
{
  int last = trim.count > 0 ? trim.first + trim.count - 1 : video->n_frames - 1;

  return graft_video_time(video, last) + video->period - graft_video_time(video, trim.first);
}

/* graft_video_frame_at() gives a frame from 0.48 periods before its time. */
GraftTrim
graft_video_clip_span(const GraftVideo *video, GraftTrim trim, float rate)
{
  int end = trim.count > 0 ? trim.first + trim.count : video->n_frames;

  if (rate <= 0)
    return (GraftTrim){trim.first, end - trim.first};

  double from = MAX(graft_video_time(video, trim.first) - 0.47 * video->period, 0);
  double to = end < video->n_frames ? graft_video_time(video, end) - 0.49 * video->period
                                    : graft_video_duration(video) - 0.48 * video->period;
  int first = (int) MIN(ceil(from * rate), 1e9);

  return (GraftTrim){first, MAX((int) MIN(floor(to * rate) + 1, 1e9) - first, 0)};
}

int
graft_video_clip_start(int spare, int variant, int count, GraftRandom rng)
{
  return (int) ((variant + graft_random_uniform(rng, 2)) / count * (spare + 1));
}

typedef struct {
  GraftCrop crop;
  float *pixels;
} CropJob;

static void
crop_frame(const GraftImage *frame, int index, gpointer data)
{
  const CropJob *job = data;
  GraftSize size = job->crop.size;

  graft_image_crop(frame, job->crop, job->pixels + 3UL * size.width * size.height * index);
}

gboolean
graft_video_clip_load(const GraftVideo *video, GraftCrop crop, float *pixels, GError **error)
{
  int count = graft_size_frames(crop.size);
  g_autofree int *frames = g_new(int, count);

  for (int i = 0; i < count; i++)
    frames[i] = crop.rate > 0 ? graft_video_frame_at(video, (crop.start + i) / (double) crop.rate)
                              : MIN(crop.start + i, video->n_frames - 1);
  return graft_video_read(
    video, (GraftVideoRequest){frames, count, .take = crop_frame, .data = &(CropJob){crop, pixels}},
    error);
}
