/* CLIP in a single file. */
#include "models/clip.h"
#include "models/native.h"

const GraftSpelling graft_clip_native = {(const GraftNameRule[]){
  {"^", "^text_model."},
  {"^text_model.text_projection.", "^text_projection."},
  {0},
}};
