/* Z-Image in single files, with the names that ComfyUI has for it. */
#include "models/z-image/transformer.h"
#include "networks/llm.h"
#include "networks/vae.h"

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
measure(GraftConfigInference m)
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

static const GraftNetworkFile transformer_file = {
  "all_x_embedder.2-1.weight", {&graft_z_native}, measure, rename_keys};

static gboolean
recognise(GraftConfigInference transformer, const GraftSafetensors *file,
          GraftPipelineConfig *pipeline)
{
  if (!graft_infer_has(transformer, "cap_pad_token") &&
      !graft_infer_has(transformer, "x_pad_token"))
    return FALSE;

  *pipeline = (GraftPipelineConfig){
    "Tongyi-MAI/Z-Image",
    .index = json_object(),
    .scheduler = json_object(),
    .constants =
      {
        [GRAFT_NETWORK_TEXT_ENCODER] = "{'num_hidden_layers': 36}",
        [GRAFT_NETWORK_VAE] = ("{'scaling_factor': 0.3611, 'shift_factor': 0.1159,"
                               " 'use_quant_conv': false, 'use_post_quant_conv': false}"),
        [GRAFT_NETWORK_DENOISER] = "{'axes_dims': [32, 48, 48]}",
      },
  };
  return TRUE;
}

const GraftFamilyFiles graft_z_image_files = {
  {
    [GRAFT_NETWORK_TEXT_ENCODER] = &graft_llm_file,
    [GRAFT_NETWORK_VAE] = &graft_vae_file,
    [GRAFT_NETWORK_DENOISER] = &transformer_file,
  },
  recognise,
};
