/* Qwen-Image's transformer in a single file, where it has diffusers' keys. */
#include "models/qwen-image/transformer.h"

static void
infer_config(GraftConfigInference m)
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

const GraftNetworkFile graft_qwen_transformer_file = {"txt_norm.weight",
                                                      .infer_config = infer_config};
