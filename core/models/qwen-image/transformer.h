/* Qwen-Image's transformer: double-stream blocks only, each with its own modulation. */
#pragma once

#include "models/model.h"
#include "networks/mmdit.h"

typedef struct {
  GraftNetwork parent;
  int channels, text_width;
  int heads, head_size, blocks;
  GraftRotary rotary;
} GraftQwenTransformer;

extern const GraftNetworkClass graft_qwen_transformer_class;
extern const GraftNetworkFile graft_qwen_transformer_file;
