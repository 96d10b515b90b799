#include "networks/llm.h"

/* The key is either in the config itself or, in newer files, in its "rope_parameters". */
static void
read_rotary(GraftLlm *llm, GraftConfig *config)
{
  const char *key =
    json_object_get(config->root, "rope_parameters") != NULL ? "rope_parameters" : "rope_scaling";
  const json_t *rope = json_object_get(config->root, key);
  const char *type = graft_json_get_string(rope, "rope_type");
  double base = json_number_value(json_object_get(rope, "rope_theta"));

  /* For text alone, Qwen's three-axis "mrope" is the plain kind. */
  graft_config_require(config, key,
                       type == NULL || g_strv_contains(GRAFT_STRINGS("default", "mrope"), type));
  llm->rotary_base = base > 0 ? base : graft_config_positive(config, "rope_theta", 10000);
}

gboolean
graft_llm_configure(GraftLlm *llm, GraftConfig *whole, GError **error)
{
  enum { QWEN3, MISTRAL, LLAMA };
  g_autoptr(GraftConfig) config = graft_config_within(whole, "text_config");
  int kind = graft_config_choice(
    config, "model_type",
    GRAFT_STRINGS("qwen3", "mistral", "llama", "qwen2", "qwen2_5_vl", "qwen2_5_vl_text"));

  graft_config_require(config, "_class_name", json_object_get(config->root, "_class_name") == NULL);
  graft_config_expect(
    config, "{\"hidden_act\": \"silu\", \"use_sliding_window\": false, \"mlp_bias\": false,"
            " \"attention_bias\": false}");
  llm->vocabulary = graft_config_int(config, "vocab_size", 151936, 1, 1 << 22);
  llm->width = graft_config_int(config, "hidden_size", 4096, 1, 32768);
  llm->hidden_width = graft_config_int(config, "intermediate_size", 14336, 1, 1 << 18);
  llm->layers = graft_config_int(config, "num_hidden_layers", 32, 1, 256);
  llm->heads = graft_config_int(config, "num_attention_heads", 32, 1, 256);
  llm->key_heads = graft_config_int(config, "num_key_value_heads", llm->heads, 1, llm->heads);
  llm->head_size =
    graft_config_int(config, "head_dim", kind == QWEN3 ? 128 : llm->width / llm->heads, 2, 1024);
  llm->epsilon = (float) graft_config_positive(config, "rms_norm_eps", 1e-6);
  llm->head_norm = kind == QWEN3;
  llm->biased = kind > LLAMA;
  graft_config_require(config, "num_key_value_heads", llm->heads % llm->key_heads == 0);
  graft_config_require(config, "hidden_size", llm->head_size >= 2);
  read_rotary(llm, config);
  return graft_config_check(config, error);
}

int
graft_llm_tap(GraftLlm *llm, const GraftConfig *config, const int *taps, int count, GError **error)
{
  if (taps[0] < 1 || taps[count - 1] > llm->layers)
    return graft_refuse(
      error, _("“%s” has too few layers for this model. Use the model’s own text encoder."),
      config->path);
  memcpy(llm->taps, taps, count * sizeof *taps);
  return count * llm->width;
}

/* Each version of transformers, and each wrapper around the model, has its own prefix. */
void
graft_llm_rename_keys(GraftWeights *weights)
{
  graft_weights_rename(weights, "language_model.", "");
  graft_weights_rename(weights, "model.", "");
}

const GraftTokenizerClass graft_llm_tokenizer_class = {
  "Qwen2Tokenizer", "<|endoftext|>",
  "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}| "
  "?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|"
  "\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"};

gboolean
graft_llm_load_tokenizer(GraftLlm *llm, GraftRepository *repository, const char *marker,
                         GError **error)
{
  llm->tokenizer =
    graft_byte_tokenizer_load(repository, "tokenizer", &graft_llm_tokenizer_class, error);
  if (llm->tokenizer == NULL)
    return FALSE;

  g_autoptr(GArray) ids = graft_byte_tokenizer_encode(llm->tokenizer, marker);
  if (ids->len != 1)
    return graft_refuse(
      error, _("The tokenizer has no token “%s”, so it is another model’s. Check --tokenizer."),
      marker);
  if (graft_byte_tokenizer_largest_id(llm->tokenizer) >= llm->vocabulary)
    return graft_refuse(error, _("The tokenizer has more tokens than the text encoder. Check "
                                 "--tokenizer and --text-encoder."));
  return TRUE;
}

void
graft_llm_clear(GraftLlm *llm)
{
  g_clear_pointer(&llm->tokenizer, graft_byte_tokenizer_free);
}

GraftTokens
graft_llm_tokenize(const GraftLlm *llm, const char *before, const char *text, const char *after,
                   int most)
{
  g_autofree char *whole = g_strconcat(before, text, after, NULL);
  GArray *ids = graft_byte_tokenizer_encode(llm->tokenizer, whole);
  int wanted = (int) ids->len, used = MIN(wanted, most);

  return (GraftTokens){g_array_set_size(ids, used), used, wanted, used};
}

void
graft_llm_pad(const GraftLlm *llm, GraftTokens *tokens, int count, gboolean on_the_left)
{
  gint32 pad = graft_byte_tokenizer_pad_id(llm->tokenizer);

  while ((int) tokens->ids->len < count)
    g_array_insert_val(tokens->ids, on_the_left ? 0 : tokens->ids->len, pad);
}

static GraftTensor *
project(const GraftLlm *llm, GraftScope scope, const char *name, GraftTensor *x, int heads)
{
  return (llm->biased ? graft_linear : graft_linear_unbiased)(graft_in(scope, "%s_proj", name), x,
                                                              (gint64) heads * llm->head_size);
}

static GraftTensor *
attend(const GraftLlm *llm, GraftScope scope, GraftTensor *x, GraftTensor *angles,
       GraftAttentionMask attention_mask)
{
  int sharing = llm->heads / llm->key_heads;
  GraftTensor *q = project(llm, scope, "q", x, llm->heads);
  GraftTensor *k = project(llm, scope, "k", x, llm->key_heads);
  GraftTensor *v = project(llm, scope, "v", x, llm->key_heads);

  if (llm->head_norm) {
    q = graft_head_norm(graft_in(scope, "q_norm"), q, llm->head_size, llm->epsilon);
    k = graft_head_norm(graft_in(scope, "k_norm"), k, llm->head_size, llm->epsilon);
  }
  q = graft_op_rotate(q, angles, TRUE);
  k = graft_op_repeat_heads(graft_op_rotate(k, angles, TRUE), llm->head_size, sharing);
  v = graft_op_repeat_heads(v, llm->head_size, sharing);
  return graft_op_attention(q, k, v, llm->heads, attention_mask);
}

static GraftTensor *
decoder_layer(const GraftLlm *llm, GraftScope scope, GraftTensor *x, GraftTensor *angles,
              GraftAttentionMask attention_mask)
{
  GraftTensor *h;

  graft_graph_begin_block(scope.graph);
  h = graft_rms_norm(graft_in(scope, "input_layernorm"), x, llm->epsilon);
  h = attend(llm, graft_in(scope, "self_attn"), h, angles, attention_mask);
  x = graft_linear_unbiased_onto(graft_in(scope, "self_attn.o_proj"), h, x);

  h = graft_rms_norm(graft_in(scope, "post_attention_layernorm"), x, llm->epsilon);
  GraftTensor *gate = graft_linear_unbiased(graft_in(scope, "mlp.gate_proj"), h, llm->hidden_width);
  h = graft_op_gated(
    gate, graft_linear_unbiased(graft_in(scope, "mlp.up_proj"), h, llm->hidden_width), GRAFT_SILU);
  x = graft_linear_unbiased_onto(graft_in(scope, "mlp.down_proj"), h, x);
  graft_graph_end_block(scope.graph);
  return x;
}

static void
fill_positions(const GraftModel *model, const GraftConditions *conditions, int sample, void *values,
               gint64 count)
{
  for (gint64 i = 0; i < count; i++)
    ((float *) values)[i] = (float) i;
}

GraftTensor *
graft_llm_encode(const GraftLlm *llm, GraftScope scope, int count, GraftFill *mask)
{
  GraftGraph *graph = scope.graph;
  GraftShape each = GRAFT_SHAPE(1, count);
  GraftAttentionMask attention_mask = {
    TRUE, .mask = mask != NULL ? graft_derived(graph, "mask", GRAFT_I32, each, mask) : NULL};
  GraftTensor *angles = graft_derived_angles(
    graph, "order", 1, count, (GraftRotary){{llm->head_size}, llm->rotary_base}, fill_positions);
  GraftTensor *table =
    graft_weight(graft_in(scope, "embed_tokens.weight"), GRAFT_SHAPE(llm->vocabulary, llm->width));
  GraftTensor *x =
    graft_op_embed(graft_derived(graph, "ids", GRAFT_I32, each, graft_fill_ids), table, NULL);
  GraftTensor *states = NULL;

  for (int tap = 0, done = 0; tap < GRAFT_MAX_TAPS && llm->taps[tap] > 0; tap++) {
    for (; done < llm->taps[tap]; done++)
      x = decoder_layer(llm, graft_in(scope, "layers.%d", done), x, angles, attention_mask);
    if (done == llm->layers)
      x = graft_rms_norm(graft_in(scope, "norm"), x, llm->epsilon);
    states = states != NULL ? graft_op_concat(states, x) : x;
  }
  return states;
}
