/* Animated GIF, PNG and WebP files as videos. FFmpeg reads the first two, but not the third. */
#pragma once

#include "io/image/image.h"

typedef enum {
  GRAFT_ANIMATION_NONE,
  GRAFT_ANIMATION_FOR_FFMPEG, /* GIF or PNG */
  GRAFT_ANIMATION_WEBP,
  GRAFT_ANIMATION_AVIF, /* which cannot be read */
} GraftAnimationKind;

/* NONE also for a file of such a format with one frame. */
GraftAnimationKind graft_animation_kind(const guint8 *data, gsize size);

/* The frames that are whole, up to @most. */
int graft_gif_count_frames(const guint8 *data, gsize size, int most);

/* Gives its @size, and appends to @stamps the time of each frame in milliseconds. */
gboolean graft_webp_list_frames(const char *path, GraftSize *size, GArray *stamps, GError **error);
