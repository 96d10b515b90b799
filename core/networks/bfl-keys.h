/* The keys that Black Forest Labs' transformers have in common, in single files. */
#pragma once

#include "io/weights/weights.h"

/* A family's rules for its embedders and single-stream blocks come before these. */
/* clang-format off */
#define GRAFT_BFL_KEY_RULES                                                    \
  {"^x_embedder.", .to = "^img_in."},                                          \
  {"^context_embedder.", .to = "^txt_in."},                                    \
  {"_in.linear_1.", .to = "_in.in_layer."},                                    \
  {"_in.linear_2.", .to = "_in.out_layer."},                                   \
  {"^norm_out.linear.", "^final_layer.adaLN_modulation.1.", .swapped = TRUE},  \
  {"^proj_out.", .to = "^final_layer.linear."},                                \
  {"^single_transformer_blocks.", .to = "^single_blocks."},                    \
  {".attn.norm_", ".norm_", .within = "^single_blocks."},                      \
  {"^transformer_blocks.", .to = "^double_blocks."},                           \
  {".attn.to_q.", .to = ".img_attn.qkv.", 0, 3},                               \
  {".attn.to_k.", .to = ".img_attn.qkv.", 1, 3},                               \
  {".attn.to_v.", .to = ".img_attn.qkv.", 2, 3},                               \
  {".attn.to_out.0.", .to = ".img_attn.proj."},                                \
  {".attn.add_q_proj.", .to = ".txt_attn.qkv.", 0, 3},                         \
  {".attn.add_k_proj.", .to = ".txt_attn.qkv.", 1, 3},                         \
  {".attn.add_v_proj.", .to = ".txt_attn.qkv.", 2, 3},                         \
  {".attn.to_add_out.", .to = ".txt_attn.proj."},                              \
  {".attn.norm_added_", .to = ".txt_attn.norm_"},                              \
  {".attn.norm_", .to = ".img_attn.norm_"},                                    \
  {".ff.", .to = ".img_mlp."},                                                 \
  {".ff_context.", .to = ".txt_mlp."},                                         \
  GRAFT_BFL_NORM_RULES

#define GRAFT_BFL_NORM_RULES                                                   \
  {".norm_q.weight", .to = ".norm.query_norm.scale"},                          \
  {".norm_k.weight", .to = ".norm.key_norm.scale"}
/* clang-format on */

/* ComfyUI saves the norms with the usual ending. */
static inline void
graft_bfl_rename_keys(GraftWeights *weights)
{
  graft_weights_rename(weights, ".query_norm.weight", ".query_norm.scale");
  graft_weights_rename(weights, ".key_norm.weight", ".key_norm.scale");
}
