/* One crop on its way from its file, perhaps on a thread of its own. */
#pragma once

#include "dataset/dataset.h"

typedef struct GraftDecoder GraftDecoder;

/* Starts at once if it may work @ahead. @image must outlive it. */
GraftDecoder *graft_decoder_new(const GraftImageFile *image, GraftCrop crop, int channels,
                                gboolean ahead);
void graft_decoder_free(GraftDecoder *self);

/* Waits for the pixels, which it keeps. After a failure, the next call tries again. */
const float *graft_decoder_finish(GraftDecoder *self, GError **error);
