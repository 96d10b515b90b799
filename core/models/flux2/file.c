/* FLUX.2 in single files, with Black Forest Labs' names. */
#include "models/flux2/transformer.h"
#include "models/native.h"

static const GraftNameRule rules[] = {
  {"^x_embedder.", "^img_in."},
  {"^context_embedder.", "^txt_in."},
  {"^time_guidance_embed.timestep_embedder.", "^time_in."},
  {"^time_guidance_embed.guidance_embedder.", "^guidance_in."},
  {"_in.linear_1.", "_in.in_layer."},
  {"_in.linear_2.", "_in.out_layer."},
  {".linear.", ".lin.", .within = "_stream_modulation"},
  {"^norm_out.linear.", "^final_layer.adaLN_modulation.1.", .swapped = TRUE},
  {"^proj_out.", "^final_layer.linear."},

  {"^single_transformer_blocks.", "^single_blocks."},
  {".attn.to_qkv_mlp_proj.", ".linear1."},
  {".attn.to_out.", ".linear2.", .within = "^single_blocks."},
  {".attn.norm_", ".norm_", .within = "^single_blocks."},

  {"^transformer_blocks.", "^double_blocks."},
  {".attn.to_q.", ".img_attn.qkv.", 0, 3},
  {".attn.to_k.", ".img_attn.qkv.", 1, 3},
  {".attn.to_v.", ".img_attn.qkv.", 2, 3},
  {".attn.to_out.0.", ".img_attn.proj."},
  {".attn.add_q_proj.", ".txt_attn.qkv.", 0, 3},
  {".attn.add_k_proj.", ".txt_attn.qkv.", 1, 3},
  {".attn.add_v_proj.", ".txt_attn.qkv.", 2, 3},
  {".attn.to_add_out.", ".txt_attn.proj."},
  {".attn.norm_added_", ".txt_attn.norm_"},
  {".attn.norm_", ".img_attn.norm_"},
  {".ff.", ".img_mlp."},
  {".ff_context.", ".txt_mlp."},
  {"_mlp.linear_in.", "_mlp.0."},
  {"_mlp.linear_out.", "_mlp.2."},

  {".norm_q.weight", ".norm.query_norm.scale"},
  {".norm_k.weight", ".norm.key_norm.scale"},
  {0},
};

const GraftSpelling graft_flux2_native = {rules};
