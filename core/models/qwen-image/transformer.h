/* Qwen-Image's transformer: double-stream blocks only, each with its own adaptation to time. */
#pragma once

#include "models/streams.h"

typedef struct {
  int channels, text_width;
  int heads, head_size, blocks;
  GraftRotary rotary;
} GraftQwenTransformer;

gboolean graft_qwen_configure(GraftQwenTransformer *self, GraftConfig *config, GError **error);
GraftTensor *graft_qwen_predict(const GraftQwenTransformer *self, GraftScope scope,
                                const GraftDenoiserInputs *in);
