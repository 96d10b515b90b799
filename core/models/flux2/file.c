/* FLUX.2 in single files, with Black Forest Labs' names. */
#include "models/flux2/transformer.h"

static const GraftKeyRule rules[] = {
  {"^x_embedder.", .to = "^img_in."},
  {"^context_embedder.", .to = "^txt_in."},
  {"^time_guidance_embed.timestep_embedder.", .to = "^time_in."},
  {"^time_guidance_embed.guidance_embedder.", .to = "^guidance_in."},
  {"_in.linear_1.", .to = "_in.in_layer."},
  {"_in.linear_2.", .to = "_in.out_layer."},
  {".linear.", ".lin.", .within = "_stream_modulation"},
  {"^norm_out.linear.", "^final_layer.adaLN_modulation.1.", .swapped = TRUE},
  {"^proj_out.", .to = "^final_layer.linear."},

  {"^single_transformer_blocks.", .to = "^single_blocks."},
  {".attn.to_qkv_mlp_proj.", .to = ".linear1."},
  {".attn.to_out.", ".linear2.", .within = "^single_blocks."},
  {".attn.norm_", ".norm_", .within = "^single_blocks."},

  {"^transformer_blocks.", .to = "^double_blocks."},
  {".attn.to_q.", .to = ".img_attn.qkv.", 0, 3},
  {".attn.to_k.", .to = ".img_attn.qkv.", 1, 3},
  {".attn.to_v.", .to = ".img_attn.qkv.", 2, 3},
  {".attn.to_out.0.", .to = ".img_attn.proj."},
  {".attn.add_q_proj.", .to = ".txt_attn.qkv.", 0, 3},
  {".attn.add_k_proj.", .to = ".txt_attn.qkv.", 1, 3},
  {".attn.add_v_proj.", .to = ".txt_attn.qkv.", 2, 3},
  {".attn.to_add_out.", .to = ".txt_attn.proj."},
  {".attn.norm_added_", .to = ".txt_attn.norm_"},
  {".attn.norm_", .to = ".img_attn.norm_"},
  {".ff.", .to = ".img_mlp."},
  {".ff_context.", .to = ".txt_mlp."},
  {"_mlp.linear_in.", .to = "_mlp.0."},
  {"_mlp.linear_out.", .to = "_mlp.2."},

  {".norm_q.weight", .to = ".norm.query_norm.scale"},
  {".norm_k.weight", .to = ".norm.key_norm.scale"},
  {0},
};

const GraftKeyMap graft_flux2_native = {.rules = rules};

/* ComfyUI saves the norms with the usual ending. */
static void
rename_keys(GraftWeights *weights)
{
  graft_weights_rename(weights, ".query_norm.weight", ".query_norm.scale");
  graft_weights_rename(weights, ".key_norm.weight", ".key_norm.scale");
}

static void
infer_config(GraftConfigInference m)
{
  int width = graft_infer_side(m, 0, "x_embedder.weight");
  int head_size = graft_infer_side(m, 0, "transformer_blocks.0.attn.norm_q.weight");

  graft_infer_set_int(m, "in_channels", graft_infer_side(m, 1, "x_embedder.weight"));
  graft_infer_set_int(m, "joint_attention_dim", graft_infer_side(m, 1, "context_embedder.weight"));
  graft_infer_set_int(m, "attention_head_dim", head_size);
  graft_infer_set_int(m, "num_attention_heads", width / head_size);
  graft_infer_depth(m, "num_layers", "transformer_blocks.", width,
                    GRAFT_DEPTHS({3072, 5}, {4096, 8}, {6144, 8}));
  graft_infer_depth(m, "num_single_layers", "single_transformer_blocks.", width,
                    GRAFT_DEPTHS({3072, 20}, {4096, 24}, {6144, 48}));
  graft_infer_set(m, "guidance_embeds",
                  json_boolean(graft_infer_has(m, "time_guidance_embed.guidance_embedder.")));
}

const GraftNetworkFile graft_flux2_transformer_file = {
  "double_stream_modulation_img.linear.weight", {&graft_flux2_native}, infer_config, rename_keys};
