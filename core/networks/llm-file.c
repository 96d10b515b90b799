/* The decoder language model in a single file, which has the names of transformers. */
#include "networks/llm.h"

#define ATTENTION "layers.0.self_attn."

static int
infer_head_size(GraftConfigInference m, int all_heads)
{
  int heads = graft_config_int(m.config, "num_attention_heads", 0, 1, all_heads);

  if (graft_infer_has(m, ATTENTION "q_norm."))
    return graft_infer_side(m, 0, ATTENTION "q_norm.weight");
  return graft_config_int(m.config, "head_dim", heads > 0 ? all_heads / heads : 128, 1, 1024);
}

static void
infer_config(GraftConfigInference m)
{
  int width = graft_infer_side(m, 1, "embed_tokens.weight");
  int all_heads = graft_infer_side(m, 0, ATTENTION "q_proj.weight");
  int head_size = infer_head_size(m, all_heads);
  gboolean normed =
             graft_infer_has(m, ATTENTION "q_norm.") || graft_infer_has(m, ATTENTION "k_norm."),
           biased = graft_infer_has(m, ATTENTION "q_proj.bias") ||
                    graft_infer_has(m, ATTENTION "k_proj.bias");

  graft_infer_set(m, "model_type", json_string(normed ? "qwen3" : biased ? "qwen2" : "mistral"));
  graft_infer_set_int(m, "vocab_size", graft_infer_side(m, 0, "embed_tokens.weight"));
  graft_infer_set_int(m, "hidden_size", width);
  graft_infer_set_int(m, "intermediate_size",
                      graft_infer_side(m, 0, "layers.0.mlp.gate_proj.weight"));
  graft_infer_set_int(m, "head_dim", head_size);
  graft_infer_set_int(m, "num_attention_heads", all_heads / head_size);
  graft_infer_set_int(m, "num_key_value_heads",
                      graft_infer_side(m, 0, ATTENTION "k_proj.weight") / head_size);

  /* A file may end at the last layer that is read, which is not to be taken for the model's last.
   */
  graft_infer_depth(m, "num_hidden_layers", "layers.", width,
                    GRAFT_DEPTHS({2560, 36}, {3584, 28}, {4096, 36}, {5120, 40}));
  graft_infer_assume(m, graft_constants(normed || biased
                                          ? "{'rope_theta': 1e6, 'rms_norm_eps': 1e-6}"
                                          : "{'rope_theta': 1e9, 'rms_norm_eps': 1e-5}"));
}

const GraftNetworkFile graft_llm_file = {"embed_tokens.weight", .infer_config = infer_config};
