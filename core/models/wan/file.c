/* Wan's transformer in a single file, with its makers' keys. */
#include "models/wan/transformer.h"

static const GraftKeyRule transformer_rules[] = {
  {"^condition_embedder.time_embedder.linear_1.", .to = "^time_embedding.0."},
  {"^condition_embedder.time_embedder.linear_2.", .to = "^time_embedding.2."},
  {"^condition_embedder.time_proj.", .to = "^time_projection.1."},
  {"^condition_embedder.text_embedder.linear_1.", .to = "^text_embedding.0."},
  {"^condition_embedder.text_embedder.linear_2.", .to = "^text_embedding.2."},
  {"^condition_embedder.image_embedder.norm1.", .to = "^img_emb.proj.0."},
  {"^condition_embedder.image_embedder.ff.net.0.proj.", .to = "^img_emb.proj.1."},
  {"^condition_embedder.image_embedder.ff.net.2.", .to = "^img_emb.proj.3."},
  {"^condition_embedder.image_embedder.norm2.", .to = "^img_emb.proj.4."},
  {"^scale_shift_table", .to = "^head.modulation"},
  {"^proj_out.", .to = "^head.head."},
  {".scale_shift_table", .to = ".modulation"},
  {".attn1.", .to = ".self_attn."},
  {".attn2.", .to = ".cross_attn."},
  {".to_q.", .to = ".q."},
  {".to_k.", .to = ".k."},
  {".to_v.", .to = ".v."},
  {".to_out.0.", .to = ".o."},
  {".add_k_proj.", .to = ".k_img."},
  {".add_v_proj.", .to = ".v_img."},
  {".norm_added_k.", .to = ".norm_k_img."},
  {".norm2.", .to = ".norm3."},
  {".ffn.net.0.proj.", .to = ".ffn.0."},
  {".ffn.net.2.", .to = ".ffn.2."},
  {0},
};

const GraftKeyMap graft_wan_key_map = {.rules = transformer_rules};

static void
infer_config(GraftConfigInference m)
{
  int width = graft_infer_side(m, 0, "patch_embedding.weight");
  int head_size = graft_config_int(m.config, "attention_head_dim", 128, 1, 1024);

  graft_infer_set_int(m, "num_attention_heads", width / head_size);
  graft_infer_set_int(m, "in_channels", graft_infer_side(m, 1, "patch_embedding.weight"));
  graft_infer_set_int(m, "out_channels", graft_infer_side(m, 0, "proj_out.weight") / 4);
  graft_infer_set_int(m, "text_dim",
                      graft_infer_side(m, 1, "condition_embedder.text_embedder.linear_1.weight"));
  graft_infer_set_int(m, "freq_dim",
                      graft_infer_side(m, 1, "condition_embedder.time_embedder.linear_1.weight"));
  graft_infer_set_int(m, "ffn_dim", graft_infer_side(m, 0, "blocks.0.ffn.net.0.proj.weight"));
  graft_infer_depth(m, "num_layers", "blocks.", width,
                    GRAFT_DEPTHS({1536, 30}, {3072, 30}, {5120, 40}));
  if (graft_infer_has(m, "condition_embedder.image_embedder.norm1.")) {
    graft_infer_set_int(m, "image_dim",
                        graft_infer_side(m, 0, "condition_embedder.image_embedder.norm1.weight"));
    graft_infer_set_int(m, "added_kv_proj_dim", width);
  }
}

const GraftNetworkFile graft_wan_transformer_file = {
  "condition_embedder.time_proj.weight", {&graft_wan_key_map}, .infer_config = infer_config};
