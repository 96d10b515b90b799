/* Wan in single files, under the names of its makers, of transformers, and of llama.cpp. */
#include "models/wan/wan.h"

#include <math.h>

#define T5_LAYER "encoder.block.0.layer."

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
measure_transformer(GraftConfigInference m)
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
  "condition_embedder.time_proj.weight", {&graft_wan_key_map}, .measure = measure_transformer};

static const GraftKeyRule umt5_rules[] = {
  {"^shared.", .to = "^token_embedding."},
  {"^encoder.final_layer_norm.", .to = "^norm."},
  {"^encoder.block.", .to = "^blocks."},
  {".layer.0.SelfAttention.relative_attention_bias.", .to = ".pos_embedding.embedding."},
  {".layer.0.SelfAttention.", .to = ".attn."},
  {".layer.0.layer_norm.", .to = ".norm1."},
  {".layer.1.layer_norm.", .to = ".norm2."},
  {".layer.1.DenseReluDense.wi_0.", .to = ".ffn.gate.0."},
  {".layer.1.DenseReluDense.wi_1.", .to = ".ffn.fc1."},
  {".layer.1.DenseReluDense.wo.", .to = ".ffn.fc2."},
  {0},
};

static const GraftKeyRule umt5_gguf_rules[] = {
  {"^shared.", .to = "^token_embd."},
  {"^encoder.final_layer_norm.", .to = "^enc.output_norm."},
  {"^encoder.block.", .to = "^enc.blk."},
  {".layer.0.SelfAttention.relative_attention_bias.", .to = ".attn_rel_b."},
  {".layer.0.SelfAttention.", .to = ".attn_"},
  {".layer.0.layer_norm.", .to = ".attn_norm."},
  {".layer.1.layer_norm.", .to = ".ffn_norm."},
  {".layer.1.DenseReluDense.wi_0.", .to = ".ffn_gate."},
  {".layer.1.DenseReluDense.wi_1.", .to = ".ffn_up."},
  {".layer.1.DenseReluDense.wo.", .to = ".ffn_down."},
  {0},
};

static const GraftKeyMap umt5_native = {.rules = umt5_rules},
                         umt5_gguf = {.rules = umt5_gguf_rules};

static void
measure_umt5(GraftConfigInference m)
{
  int heads = graft_infer_side(m, 1, T5_LAYER "0.SelfAttention.relative_attention_bias.weight");
  int width = graft_infer_side(m, 1, "shared.weight");

  graft_infer_set_int(m, "vocab_size", graft_infer_side(m, 0, "shared.weight"));
  graft_infer_set_int(m, "d_model", width);
  graft_infer_set_int(m, "d_ff", graft_infer_side(m, 0, T5_LAYER "1.DenseReluDense.wi_0.weight"));
  graft_infer_set_int(m, "num_heads", heads);
  graft_infer_set_int(m, "d_kv",
                      graft_infer_side(m, 0, T5_LAYER "0.SelfAttention.q.weight") / heads);
  graft_infer_depth(m, "num_layers", "encoder.block.", width, GRAFT_DEPTHS({4096, 24}));
}

/* Plain T5 has this bias in its first layer only. */
const GraftNetworkFile graft_t5_file = {
  "encoder.block.1.layer.0.SelfAttention.relative_attention_bias.weight",
  {&umt5_native, &umt5_gguf},
  measure_umt5,
  graft_t5_rename_keys};

static const GraftKeyRule vision_rules[] = {
  {"^embeddings.class_embedding", .to = "^cls_embedding"},
  {"^embeddings.position_embedding.weight", .to = "^pos_embedding"},
  {"^embeddings.", .to = "^"},
  {"^pre_layrnorm.", .to = "^pre_norm."},
  {"^encoder.layers.", .to = "^transformer."},
  {".layer_norm", .to = ".norm"},
  {".self_attn.q_proj.", .to = ".attn.to_qkv.", 0, 3},
  {".self_attn.k_proj.", .to = ".attn.to_qkv.", 1, 3},
  {".self_attn.v_proj.", .to = ".attn.to_qkv.", 2, 3},
  {".self_attn.out_proj.", .to = ".attn.proj."},
  {".mlp.fc1.", .to = ".mlp.0."},
  {".mlp.fc2.", .to = ".mlp.2."},
  {0},
};

static const GraftKeyMap vision_native = {.rules = vision_rules};

/* Shapes do not show the heads and the activation, which are taken to be those of ViT-H. */
static void
measure_vision(GraftConfigInference m)
{
  const char *positions = "embeddings.position_embedding.weight";
  int patch = graft_infer_side(m, 2, "embeddings.patch_embedding.weight");
  int width = graft_infer_side(m, 0, "embeddings.patch_embedding.weight");
  int rows = graft_infer_side(m, graft_infer_side(m, 0, "%s", positions) == 1, "%s", positions);

  graft_infer_set_int(m, "hidden_size", width);
  graft_infer_set_int(m, "patch_size", patch);
  graft_infer_set_int(m, "image_size", MIN(patch, 1024) * (int) lround(sqrt(rows - 1)));
  graft_infer_set_int(m, "intermediate_size",
                      graft_infer_side(m, 0, "encoder.layers.0.mlp.fc1.weight"));
  graft_infer_depth(m, "num_hidden_layers", "encoder.layers.", width, GRAFT_DEPTHS({1280, 32}));
  graft_infer_assume(m, graft_constants("{'num_attention_heads': 16, 'hidden_act': 'gelu'}"));
}

const GraftNetworkFile graft_vit_file = {
  "embeddings.class_embedding", {&vision_native}, .measure = measure_vision};

static void
describe(const char *repository, GraftPipelineConfig *pipeline)
{
  *pipeline = (GraftPipelineConfig){
    repository,
    .index = json_object(),
    .scheduler = graft_constants("{'flow_shift': 3}"),
    .constants = {[GRAFT_NETWORK_VAE] = graft_causal_vae_constants},
  };
}

static gboolean
recognise(GraftConfigInference transformer, const GraftSafetensors *file,
          GraftPipelineConfig *pipeline)
{
  if (graft_infer_has(transformer, "condition_embedder.image_embedder.norm1."))
    return FALSE;
  describe("Wan-AI/Wan2.1-T2V-1.3B-Diffusers", pipeline);
  return TRUE;
}

static gboolean
recognise_i2v(GraftConfigInference transformer, const GraftSafetensors *file,
              GraftPipelineConfig *pipeline)
{
  if (!graft_infer_has(transformer, "condition_embedder.image_embedder.norm1."))
    return FALSE;
  describe("Wan-AI/Wan2.1-I2V-14B-480P-Diffusers", pipeline);
  return TRUE;
}

const GraftFamilyFiles graft_wan_files = {
  {
    [GRAFT_NETWORK_TEXT_ENCODER] = &graft_t5_file,
    [GRAFT_NETWORK_VAE] = &graft_causal_vae_file,
    [GRAFT_NETWORK_DENOISER] = &graft_wan_transformer_file,
  },
  recognise,
};

const GraftFamilyFiles graft_wan_i2v_files = {
  {
    [GRAFT_NETWORK_TEXT_ENCODER] = &graft_t5_file,
    [GRAFT_NETWORK_VAE] = &graft_causal_vae_file,
    [GRAFT_NETWORK_IMAGE_ENCODER] = &graft_vit_file,
    [GRAFT_NETWORK_DENOISER] = &graft_wan_transformer_file,
  },
  recognise_i2v,
};
