/* CLIP in a single file. */
#include "networks/clip.h"

const GraftKeyMap graft_clip_native = {
  .rules = (const GraftKeyRule[]){
    {"^", .to = "^text_model."},
    {"^text_model.text_projection.", .to = "^text_projection."},
    {0},
  }};

static const GraftKeyRule open_clip_rules[] = {
  {"^embeddings.token_embedding.", .to = "^token_embedding."},
  {"^embeddings.position_embedding.weight", .to = "^positional_embedding"},
  {"^encoder.layers.", .to = "^transformer.resblocks."},
  {".layer_norm1.", .to = ".ln_1."},
  {".layer_norm2.", .to = ".ln_2."},
  {".self_attn.q_proj.", .to = ".attn.in_proj_", 0, 3},
  {".self_attn.k_proj.", .to = ".attn.in_proj_", 1, 3},
  {".self_attn.v_proj.", .to = ".attn.in_proj_", 2, 3},
  {".self_attn.out_proj.", .to = ".attn.out_proj."},
  {".mlp.fc1.", .to = ".mlp.c_fc."},
  {".mlp.fc2.", .to = ".mlp.c_proj."},
  {"^final_layer_norm.", .to = "^ln_final."},
  {"^text_projection.weight", "^text_projection", .transposed = TRUE},
  {0},
};

static const GraftKeyMap open_clip = {.rules = open_clip_rules};

static void
infer_config(GraftConfigInference m)
{
  int width = graft_infer_side(m, 1, "embeddings.token_embedding.weight");

  graft_infer_set_int(m, "hidden_size", width);
  graft_infer_set_int(m, "vocab_size", graft_infer_side(m, 0, "embeddings.token_embedding.weight"));
  graft_infer_set_int(m, "max_position_embeddings",
                      graft_infer_side(m, 0, "embeddings.position_embedding.weight"));
  graft_infer_set_int(m, "intermediate_size",
                      graft_infer_side(m, 0, "encoder.layers.0.mlp.fc1.weight"));
  if (graft_infer_has(m, "text_projection.weight"))
    graft_infer_set_int(m, "projection_dim", graft_infer_side(m, 0, "text_projection.weight"));
  graft_infer_depth(m, "num_hidden_layers", "encoder.layers.", width,
                    GRAFT_DEPTHS({768, 12}, {1024, 23}, {1280, 32}));
  graft_infer_assume(
    m, json_pack("{s:i, s:i}", "num_attention_heads", MAX(width / 64, 1), "projection_dim", width));
}

const GraftNetworkFile graft_clip_file = {
  "final_layer_norm.weight", {&graft_clip_native, &open_clip}, .infer_config = infer_config};
