/* Videos as people see them: upright, with square pixels, in 8-bit RGB. Errors give a reason, and
 * leave naming the file to the caller. */
#pragma once

#include "io/video/animated-image.h"

typedef enum {
  GRAFT_VIDEO_PLAIN,
  GRAFT_VIDEO_WIDE, /* Display P3 or Rec. 2020 */
  GRAFT_VIDEO_HDR,
} GraftVideoColours;

/* Immutable, and safe to share between threads. */
typedef struct {
  char *path, *codec;
  GraftSize size;
  int n_frames;
  gint64 *stamps; /* of the frames, rising, in ticks */
  double tick;    /* in seconds */
  double period;  /* the usual time between frames */
  GraftVideoColours colours;
  GraftAnimationKind animation;
  gboolean is_interlaced;
  gint64 bytes, modified; /* of the file, when it was opened */
} GraftVideo;

/* By the extension. The second holds for images too. */
gboolean graft_is_video_name(const char *name);
gboolean graft_is_media_name(const char *name);

typedef enum {
  GRAFT_VIDEO_QUICKLY,    /* from the container alone, where that lists the frames reliably */
  GRAFT_VIDEO_THOROUGHLY, /* also decodes it: all of a short video, and both ends of a long one */
} GraftVideoCheck;

GraftVideo *graft_video_open(const char *path, GraftVideoCheck check, GCancellable *cancellable,
                             GError **error);
GraftVideo *graft_video_ref(GraftVideo *video);
void graft_video_unref(GraftVideo *video);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftVideo, graft_video_unref)

/* Times are seconds since the first frame. */
double graft_video_time(const GraftVideo *video, int frame);
double graft_video_duration(const GraftVideo *video);
/* The frame that is shown at @time, or that is less than half a period away. */
int graft_video_frame_at(const GraftVideo *video, double time);

/* Gets the @index-th of the frames that were asked for, valid during the call. It may be called
 * again for a place, and then the last call counts. */
typedef void (*GraftFrameFunc)(const GraftImage *frame, int index, gpointer data);

typedef struct {
  const int *frames; /* never falling */
  int count;
  int min_side; /* above 0, they come shrunk to that shorter side */
  GraftFrameFunc take;
  gpointer data;
  GCancellable *cancellable;
} GraftVideoRequest;

/* Gives exactly those frames, or fails. Refuses a file that has changed since it was opened. */
gboolean graft_video_read(const GraftVideo *video, GraftVideoRequest request, GError **error);
GraftImage *graft_video_read_frame(const GraftVideo *video, int frame, int min_side,
                                   GError **error);
