/* Z-Image in single files, with the names that ComfyUI has for it. */
#include "models/native.h"
#include "models/z-image/transformer.h"

static const GraftNameRule rules[] = {
  {"^all_x_embedder.2-1.", "^x_embedder."},
  {"^all_final_layer.2-1.", "^final_layer."},
  {".attention.to_q.", ".attention.qkv.", 0, 3},
  {".attention.to_k.", ".attention.qkv.", 1, 3},
  {".attention.to_v.", ".attention.qkv.", 2, 3},
  {".attention.to_out.0.", ".attention.out."},
  {".attention.norm_q.", ".attention.q_norm."},
  {".attention.norm_k.", ".attention.k_norm."},
  {0},
};

const GraftSpelling graft_z_native = {rules};
