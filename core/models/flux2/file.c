/* FLUX.2 in single files, with Black Forest Labs' names. */
#include "models/flux2/transformer.h"
#include "models/native.h"

static const GraftNameRule rules[] = {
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

const GraftSpelling graft_flux2_native = {.rules = rules};
