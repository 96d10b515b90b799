/* Animated GIF, PNG and WebP files as videos. FFmpeg reads the first two, but not the third. */
#pragma once

#include "io/video/video.h"

/* NONE also for a file of such a format with one frame. */
GraftAnimationKind graft_animation_kind(const guint8 *data, gsize size);

/* The frames that are whole, up to @most. */
int graft_gif_count_frames(const guint8 *data, gsize size, int most);

/* Gives @video its size, and @stamps the time of each frame in milliseconds. */
gboolean graft_webp_list_frames(GraftVideo *video, GArray *stamps, GError **error);
gboolean graft_webp_read_frames(const GraftVideo *video, const GraftVideoRequest *request,
                                GraftSize size, GError **error);
