/* Images with frames as animated WebP, which browsers play and which needs no FFmpeg. */
#pragma once

#include "io/image/image.h"

/* At @rate frames a second, in a loop. */
gboolean graft_animation_save(const GraftImage *image, double rate, const char *path,
                              GError **error);

/* One that Graft saved. With @min_side above 0, it is shrunk to that shorter side. */
GraftImage *graft_animation_load(const char *path, int min_side, double *rate, GError **error);
