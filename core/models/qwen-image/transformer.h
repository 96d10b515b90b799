/* Qwen-Image's transformer: double-stream blocks only, each with its own adaptation to time. */
#pragma once

#include "networks/mmdit.h"

typedef struct {
  int channels, text_width;
  int heads, head_size, blocks;
  GraftRotary rotary;
} GraftQwenTransformer;

gboolean graft_qwen_configure(GraftQwenTransformer *self, GraftConfig *config, GError **error);
/* For each block, the image's six vectors and the text's; then the head's two. */
GraftTensor *graft_qwen_embed_modulations(const GraftQwenTransformer *self, GraftScope scope,
                                          const GraftBatchShape *shape);
GraftTensor *graft_qwen_predict(const GraftQwenTransformer *self, GraftScope scope,
                                const GraftDenoiserInputs *in);
