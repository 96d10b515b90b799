/* What a thumbnail shows of a file: an image, or the frames of a video or an animation. Loading
 * takes a while, so it is for threads. */
#pragma once

#include "io/video/video.h"

typedef struct {
  GraftImage *image; /* NULL if the file cannot be read */
  double rate;       /* of its frames, if it has any */
} GraftThumbnailData;

/* An image comes with at most @detail pixels a side. Unless it @moves, a file gives only its first
 * frame. */
GraftThumbnailData graft_thumbnail_data_load(const char *path, int detail, gboolean moves);
GraftImage *graft_thumbnail_frame_load(const GraftVideo *video, int frame, int detail);
