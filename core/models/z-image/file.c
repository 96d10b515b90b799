/* Z-Image in single files, with the names that ComfyUI has for it. */
#include "models/z-image/transformer.h"

static const GraftKeyRule rules[] = {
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

const GraftKeyMap graft_z_native = {.rules = rules};

/* Some files keep a norm of an earlier model, which nothing uses. */
static void
rename_keys(GraftWeights *weights)
{
  graft_weights_skip(weights, "norm_final.weight");
}

static void
infer_config(GraftConfigInference m)
{
  int width = graft_infer_side(m, 0, "all_x_embedder.2-1.weight");

  graft_infer_set_int(m, "dim", width);
  graft_infer_set_int(m, "in_channels", graft_infer_side(m, 1, "all_x_embedder.2-1.weight") / 4);
  graft_infer_set_int(m, "cap_feat_dim", graft_infer_side(m, 1, "cap_embedder.1.weight"));
  graft_infer_set_int(m, "n_heads",
                      width / graft_infer_side(m, 0, "layers.0.attention.norm_q.weight"));
  graft_infer_depth(m, "n_layers", "layers.", width, GRAFT_DEPTHS({3840, 30}));
  graft_infer_depth(m, "n_refiner_layers", "noise_refiner.", width, GRAFT_DEPTHS({3840, 2}));
}

const GraftNetworkFile graft_z_transformer_file = {
  "all_x_embedder.2-1.weight", {&graft_z_native}, infer_config, rename_keys};
