/* CLIP in a single file. */
#include "models/clip.h"
#include "models/native.h"

const GraftSpelling graft_clip_native = {
  .rules = (const GraftNameRule[]){
    {"^", .to = "^text_model."},
    {"^text_model.text_projection.", .to = "^text_projection."},
    {0},
  }};
