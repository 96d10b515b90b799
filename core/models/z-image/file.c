/* Z-Image in single files, with the names that ComfyUI has for it. */
#include "models/native.h"
#include "models/z-image/transformer.h"

static const GraftNameRule rules[] = {
  {"^all_x_embedder.2-1.", .to = "^x_embedder."},
  {"^all_final_layer.2-1.", .to = "^final_layer."},
  {".attention.to_q.", .to = ".attention.qkv.", 0, 3},
  {".attention.to_k.", .to = ".attention.qkv.", 1, 3},
  {".attention.to_v.", .to = ".attention.qkv.", 2, 3},
  {".attention.to_out.0.", .to = ".attention.out."},
  {".attention.norm_q.", .to = ".attention.q_norm."},
  {".attention.norm_k.", .to = ".attention.k_norm."},
  {0},
};

const GraftSpelling graft_z_native = {.rules = rules};
