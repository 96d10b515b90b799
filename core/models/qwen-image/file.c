/* Qwen-Image in single files. The transformer has the names of diffusers, and the VAE Wan's. */
#include "networks/causal-vae.h"
#include "networks/llm.h"

static void
measure_transformer(GraftConfigInference m)
{
  int width = graft_infer_side(m, 0, "img_in.weight");
  int head_size = graft_infer_side(m, 0, "transformer_blocks.0.attn.norm_q.weight");

  graft_infer_set_int(m, "attention_head_dim", head_size);
  graft_infer_set_int(m, "num_attention_heads", width / head_size);
  graft_infer_set_int(m, "in_channels", graft_infer_side(m, 1, "img_in.weight"));
  graft_infer_set_int(m, "out_channels", graft_infer_side(m, 0, "proj_out.weight") / 4);
  graft_infer_set_int(m, "joint_attention_dim", graft_infer_side(m, 0, "txt_norm.weight"));
  graft_infer_depth(m, "num_layers", "transformer_blocks.", width, GRAFT_DEPTHS({3072, 60}));
}

static const GraftNetworkFile transformer_file = {"txt_norm.weight",
                                                  .measure = measure_transformer};

static gboolean
recognise(GraftConfigInference transformer, const GraftSafetensors *file,
          GraftPipelineConfig *pipeline)
{
  if (!graft_infer_has(transformer, "transformer_blocks.0.img_mod.1."))
    return FALSE;
  *pipeline = (GraftPipelineConfig){
    "Qwen/Qwen-Image",
    .index = json_object(),
    .scheduler = graft_constants("{'use_dynamic_shifting': true, 'max_shift': 0.9,"
                                 " 'max_image_seq_len': 8192, 'shift_terminal': 0.02}"),
    .constants =
      {
        [GRAFT_NETWORK_VAE] = graft_causal_vae_constants,
        [GRAFT_NETWORK_DENOISER] = "{'axes_dims_rope': [16, 56, 56]}",
      },
  };
  return TRUE;
}

const GraftFamilyFiles graft_qwen_image_files = {
  {
    [GRAFT_NETWORK_TEXT_ENCODER] = &graft_llm_file,
    [GRAFT_NETWORK_VAE] = &graft_causal_vae_file,
    [GRAFT_NETWORK_DENOISER] = &transformer_file,
  },
  recognise,
};
