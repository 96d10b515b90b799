/* T5 in a single file, under the keys of Wan's makers, of transformers, and of llama.cpp. */
#include "networks/t5.h"

#define T5_LAYER "encoder.block.0.layer."

/* The table of tokens has two names, and a file may have either or both. */
void
graft_t5_rename_keys(GraftWeights *weights)
{
  if (!graft_weights_has(weights, "shared."))
    graft_weights_rename(weights, "encoder.embed_tokens.", "shared.");
}

static const GraftKeyRule rules[] = {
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

static const GraftKeyRule gguf_rules[] = {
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

static const GraftKeyMap native = {.rules = rules}, gguf = {.rules = gguf_rules};

static void
infer_config(GraftConfigInference m)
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
  {&native, &gguf},
  infer_config,
  graft_t5_rename_keys};
