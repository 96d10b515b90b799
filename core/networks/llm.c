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
  for (int axis = 0; axis < 3; axis++)
    llm->sections[axis] =
      (int) json_integer_value(json_array_get(json_object_get(rope, "mrope_section"), axis));
  llm->interleaves = json_is_true(json_object_get(rope, "mrope_interleaved"));
  llm->rotary_base = base > 0 ? base : graft_config_positive(config, "rope_theta", 10000);
}

static void
configure_hybrid(GraftLlm *llm, GraftConfig *config)
{
  const json_t *types = json_object_get(config->root, "layer_types"), *type;
  const json_t *share =
    json_object_get(json_object_get(config->root, "rope_parameters"), "partial_rotary_factor");
  gsize layer;

  llm->attention_interval = graft_config_int(config, "full_attention_interval", 4, 2, 256);
  json_array_foreach (types, layer, type)
    graft_config_require(
      config, "layer_types",
      g_strcmp0(json_string_value(type), (layer + 1) % llm->attention_interval == 0
                                           ? "full_attention"
                                           : "linear_attention") == 0);
  llm->rotary_size =
    (int) (llm->head_size * CLAMP(json_is_number(share) ? json_number_value(share) : 0.25, 0, 1));
  graft_config_require(config, "rope_parameters", llm->rotary_size >= 2);
  graft_deltanet_configure(&llm->deltanet, config);
}

static void
configure(gpointer network, GraftConfig *whole)
{
  enum { QWEN3_5, QWEN3, QWEN3_VL, MISTRAL, LLAMA };
  GraftLlm *llm = network;
  g_autoptr(GraftConfig) config = graft_config_within(whole, "text_config");
  int kind = graft_config_choice(config, "model_type",
                                 GRAFT_STRINGS("qwen3_5_text", "qwen3", "qwen3_vl_text", "mistral",
                                               "llama", "qwen2", "qwen2_5_vl", "qwen2_5_vl_text"));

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
    graft_config_int(config, "head_dim", kind <= QWEN3_VL ? 128 : llm->width / llm->heads, 2, 1024);
  llm->epsilon = (float) graft_config_positive(config, "rms_norm_eps", 1e-6);
  llm->head_norm = kind <= QWEN3_VL;
  llm->biased = kind > LLAMA;
  graft_config_require(config, "num_key_value_heads", llm->heads % llm->key_heads == 0);
  graft_config_require(config, "hidden_size", llm->head_size >= 2);
  read_rotary(llm, config);
  llm->rotary_size = llm->head_size;
  if (kind == QWEN3_5)
    configure_hybrid(llm, config);
  llm->format.taps[0] = llm->layers;
  if (whole->error == NULL)
    whole->error = g_steal_pointer(&config->error);
}

gboolean
graft_llm_set_format(GraftLlm *llm, GraftPromptFormat format, GraftTextSpec *text, GError **error)
{
  int count = 1;

  while (count < GRAFT_MAX_TAPS && format.taps[count] > 0)
    count++;
  if (format.taps[0] < 1 || format.taps[count - 1] > llm->layers)
    return graft_refuse_option(
      error, "text-encoder",
      _("“%s” has too few layers for this model. Use the model’s own text encoder."),
      llm->parent.config->path);
  llm->format = format;
  text->width = count * llm->width;
  return TRUE;
}

/* Each version of transformers, and each wrapper around the model, has its own prefix. */
static void
rename_keys(GraftWeights *weights)
{
  graft_weights_rename(weights, "language_model.", "");
  graft_weights_rename(weights, "text_model.", "");
  graft_weights_rename(weights, "model.", "");
}

const GraftTokenizerClass graft_llm_tokenizer_class = {
  "Qwen2Tokenizer", "<|endoftext|>",
  "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}| "
  "?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|"
  "\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"};

static gboolean
load_tokenizer(gpointer network, GraftRepository *repository, const char *folder, GError **error)
{
  GraftLlm *llm = network;
  const char *marker = llm->format.marker;

  llm->tokenizer = graft_byte_tokenizer_load(repository, folder, &graft_llm_tokenizer_class, error);
  if (llm->tokenizer == NULL)
    return FALSE;

  g_autoptr(GraftConfig) config =
    llm->format.keeps_padding
      ? graft_repository_config(repository, folder, "tokenizer_config.json", NULL)
      : NULL;
  const char *side = config != NULL ? graft_json_get_string(config->root, "padding_side") : NULL;
  g_autoptr(GArray) ids =
    marker != NULL ? graft_byte_tokenizer_encode(llm->tokenizer, marker) : NULL;

  if (llm->format.dropped_text != NULL) {
    g_autoptr(GArray) dropped =
      graft_byte_tokenizer_encode(llm->tokenizer, llm->format.dropped_text);
    llm->format.dropped = (int) dropped->len;
  }
  if (side != NULL)
    llm->pads_left = g_str_equal(side, "left") ? GRAFT_TOGGLE_ON : GRAFT_TOGGLE_OFF;
  if (ids != NULL && ids->len != 1)
    return graft_refuse(
      error, _("The tokenizer has no token “%s”, so it is another model’s. Check --tokenizer."),
      marker);
  if (graft_byte_tokenizer_largest_id(llm->tokenizer) >= llm->vocabulary)
    return graft_refuse(error, _("The tokenizer has more tokens than the text encoder. Check "
                                 "--tokenizer and --text-encoder."));
  return TRUE;
}

static void
clear(gpointer network)
{
  g_clear_pointer(&((GraftLlm *) network)->tokenizer, graft_byte_tokenizer_free);
}

static gboolean
pads_left(const GraftLlm *llm)
{
  return graft_toggle_or(llm->pads_left, llm->format.pads_left);
}

static GraftTokens
tokenize(gconstpointer network, const GraftTextSpec *spec, const char *text)
{
  const GraftLlm *llm = network;
  const GraftPromptFormat *format = &llm->format;
  g_autoptr(GString) prompt =
    g_string_new(*text == '\0' && format->empty != NULL ? format->empty : text);

  if (format->removed != NULL)
    g_string_replace(prompt, format->removed, "", 0);
  if (format->before != NULL)
    g_string_append(g_string_prepend(prompt, format->before),
                    format->keeps_ending ? "" : format->after);

  GArray *ids = graft_byte_tokenizer_encode(llm->tokenizer, prompt->str);
  g_autoptr(GArray) ending =
    graft_byte_tokenizer_encode(llm->tokenizer, format->keeps_ending ? format->after : "");
  gint32 pad = graft_byte_tokenizer_pad_id(llm->tokenizer);
  int all = (int) (ids->len + ending->len), used = MIN(all, format->dropped + spec->capacity);
  int length = MAX(used - format->dropped, 1);
  GraftTokens tokens = {ids, used, all - format->dropped,
                        format->keeps_padding ? graft_text_capacity(spec, length) : length};

  g_array_append_vals(g_array_set_size(ids, used - ending->len), ending->data, ending->len);
  while ((int) ids->len < format->dropped + graft_text_capacity(spec, tokens.length))
    g_array_insert_val(ids, pads_left(llm) ? 0 : ids->len, pad);
  return tokens;
}

static GraftTensor *
project(const GraftLlm *llm, GraftScope scope, const char *name, GraftTensor *x, int heads)
{
  return (llm->biased ? graft_linear : graft_linear_unbiased)(graft_in(scope, "%s_proj", name), x,
                                                              (gint64) heads * llm->head_size);
}

/* Over each run of @size channels. */
static GraftTensor *
normalise(const GraftLlm *llm, GraftScope scope, GraftTensor *x, gint64 size)
{
  return (llm->attention_interval > 0 ? graft_zero_centred_rms_norm
                                      : graft_head_norm)(scope, x, size, llm->epsilon);
}

/* @count channels from the @first of each of @heads. */
static GraftTensor *
of_each_head(GraftTensor *x, gint64 heads, gint64 first, gint64 count)
{
  GraftTensor *rows =
    graft_op_reshape(x, GRAFT_SHAPE(1, graft_tokens(x) * heads, graft_channels(x) / heads));

  return graft_op_reshape(graft_op_channels(rows, first, count),
                          graft_shape_with_channels(x->shape, heads * count));
}

static GraftTensor *
rotate(const GraftLlm *llm, GraftTensor *x, GraftTensor *angles)
{
  gint64 size = llm->head_size, turned = llm->rotary_size, heads = graft_channels(x) / size;
  gint64 rows = graft_tokens(x) * heads;

  if (turned == size)
    return graft_op_rotate(x, angles, TRUE);

  GraftTensor *first = graft_op_rotate(of_each_head(x, heads, 0, turned), angles, TRUE);
  GraftTensor *rest =
    graft_op_channels(graft_op_reshape(x, GRAFT_SHAPE(1, rows, size)), turned, size - turned);
  return graft_op_reshape(
    graft_op_concat(graft_op_reshape(first, GRAFT_SHAPE(1, rows, turned)), rest), x->shape);
}

/* Each layer has a table of keys and one of values. */
static GraftTensor *
cache(const GraftLlmPass *pass, int table, GraftTensor *x)
{
  gint64 each = graft_round_up(pass->capacity * graft_channels(x), GRAFT_ALIGNMENT);
  return graft_op_index_copy(table * each, pass->capacity, pass->cache_indices, x);
}

/* One token's heads that share a key head pass for so many queries, so no key is repeated. */
static GraftTensor *
attend_to_cache(const GraftLlm *llm, GraftTensor *q, GraftTensor *keys, GraftTensor *values,
                GraftAttentionMask mask)
{
  int sharing = llm->heads / llm->key_heads;
  GraftTensor *x = graft_op_transpose(q, (GraftMatrices){llm->key_heads, sharing, llm->head_size},
                                      GRAFT_SHAPE(1, sharing, graft_channels(keys)));

  x = graft_op_attention(x, keys, values, llm->key_heads, mask);
  return graft_op_transpose(x, (GraftMatrices){sharing, llm->key_heads, llm->head_size}, q->shape);
}

static GraftTensor *
attend(const GraftLlm *llm, GraftScope scope, int layer, GraftTensor *x, const GraftLlmPass *pass)
{
  int sharing = llm->heads / llm->key_heads, size = llm->head_size;
  gboolean is_gated = llm->attention_interval > 0;
  GraftTensor *q = project(llm, scope, "q", x, (is_gated ? 2 : 1) * llm->heads);
  GraftTensor *k = project(llm, scope, "k", x, llm->key_heads);
  GraftTensor *v = project(llm, scope, "v", x, llm->key_heads);
  GraftTensor *gate = is_gated ? of_each_head(q, llm->heads, size, size) : NULL;

  if (is_gated)
    q = of_each_head(q, llm->heads, 0, size);
  if (llm->head_norm) {
    q = normalise(llm, graft_in(scope, "q_norm"), q, size);
    k = normalise(llm, graft_in(scope, "k_norm"), k, size);
  }
  q = rotate(llm, q, pass->angles);
  k = rotate(llm, k, pass->angles);
  if (pass->cache_indices != NULL) {
    GraftTensor *keys = cache(pass, 2 * layer, k), *values = cache(pass, 2 * layer + 1, v);

    if (!pass->mask.causal)
      return attend_to_cache(llm, q, keys, values, pass->mask);
  }
  k = graft_op_repeat_heads(k, size, sharing);
  v = graft_op_repeat_heads(v, size, sharing);
  x = graft_op_attention(q, k, v, llm->heads, pass->mask);
  return is_gated ? graft_op_gated(gate, x, GRAFT_SIGMOID) : x;
}

static GraftTensor *
decoder_layer(GraftScope root, int index, GraftTensor *x, const GraftLlmPass *pass)
{
  const GraftLlm *llm = root.network;
  GraftScope scope = graft_in(root, "layers.%d", index);
  GraftTensor *h;

  graft_graph_begin_block(scope.graph);
  h = normalise(llm, graft_in(scope, "input_layernorm"), x, llm->width);
  if (llm->attention_interval > 0 && (index + 1) % llm->attention_interval != 0) {
    GraftScope linear = graft_in(scope, "linear_attn");

    if (llm->deltanet.is_tiled) /* a LoRA has its heads in another order, so none may match */
      linear.layers = linear.tensors = NULL;
    h = graft_deltanet(&llm->deltanet, linear, h, pass->zeros, llm->epsilon);
    x = graft_linear_unbiased_onto(graft_in(linear, "out_proj"), h, x);
  } else {
    h = attend(llm, graft_in(scope, "self_attn"), index, h, pass);
    x = graft_linear_unbiased_onto(graft_in(scope, "self_attn.o_proj"), h, x);
  }

  h = normalise(llm, graft_in(scope, "post_attention_layernorm"), x, llm->width);
  GraftTensor *gate = graft_linear_unbiased(graft_in(scope, "mlp.gate_proj"), h, llm->hidden_width);
  h = graft_op_gated(
    gate, graft_linear_unbiased(graft_in(scope, "mlp.up_proj"), h, llm->hidden_width), GRAFT_SILU);
  x = graft_linear_unbiased_onto(graft_in(scope, "mlp.down_proj"), h, x);
  graft_graph_end_block(scope.graph);
  return x;
}

static void
fill_positions(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  const GraftLlm *llm = conditions->network;

  for (gint64 i = 0; i < count; i++)
    ((float *) values)[i] =
      llm->format.pads_at_one && i >= conditions->tokens->used ? 1 : (float) i;
}

static void
fill_mask(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  for (gint64 i = 0; i < count; i++)
    ((gint32 *) values)[pads_left(conditions->network) ? count - 1 - i : i] =
      i < conditions->tokens->used;
}

GraftTensor *
graft_llm_embed(GraftScope scope, GraftTensor *ids)
{
  const GraftLlm *llm = scope.network;
  GraftShape shape = GRAFT_SHAPE(llm->vocabulary, llm->width);

  return graft_op_embed(ids, graft_weight(graft_in(scope, "embed_tokens.weight"), shape), NULL);
}

GraftTensor *
graft_llm_forward(GraftScope scope, GraftTensor *x, const GraftLlmPass *pass)
{
  const GraftLlm *llm = scope.network;
  const GraftPromptFormat *format = &llm->format;
  GraftTensor *states = NULL;

  for (int tap = 0, done = 0; tap < GRAFT_MAX_TAPS && format->taps[tap] > 0; tap++) {
    for (; done < format->taps[tap]; done++) {
      x = decoder_layer(scope, done, x, pass);
      if (done < GRAFT_MAX_DEEPSTACK && pass->additions[done] != NULL)
        x = graft_op_add(x, pass->additions[done]);
    }
    if (done == llm->layers && !format->skips_norm)
      x = normalise(llm, graft_in(scope, "norm"), x, llm->width);
    states = states != NULL ? graft_op_concat(states, x) : x;
  }
  return states;
}

/* Padding on the right needs no mask while its own rows do not matter. */
static GraftText
encode_text(GraftScope scope, const GraftBatchShape *shape)
{
  const GraftLlm *llm = scope.network;
  const GraftPromptFormat *format = &llm->format;
  gint64 count = format->dropped + shape->text_capacity;
  GraftShape each = GRAFT_SHAPE(1, count);
  GraftAttentionMask mask = {
    TRUE, .mask = format->keeps_padding ? graft_derived(scope, "mask", GRAFT_I32, each, fill_mask)
                                        : NULL};
  GraftTensor *angles =
    graft_derived_angles(scope, "positions", 1, count,
                         (GraftRotary){{llm->rotary_size}, llm->rotary_base}, fill_positions);
  GraftTensor *x =
    graft_llm_embed(scope, graft_derived(scope, "ids", GRAFT_I32, each, graft_fill_ids));
  GraftLlmPass pass = {angles, .mask = mask};

  if (llm->attention_interval > 0)
    pass.zeros = graft_derived_zeros(
      scope, "zeros",
      GRAFT_SHAPE(1, llm->deltanet.taps - 1, graft_deltanet_channels(&llm->deltanet)));

  GraftTensor *states = graft_llm_forward(scope, x, &pass);
  if (states != NULL && format->dropped > 0)
    states = graft_op_tokens(states, format->dropped,
                             GRAFT_SHAPE(1, shape->text_capacity, graft_channels(states)));
  return (GraftText){.rows = states};
}

static int
infer_head_size(GraftConfigInference m, const char *attention, int all_heads)
{
  int heads = graft_config_int(m.config, "num_attention_heads", 0, 1, all_heads);

  if (graft_infer_has(m, "%s.q_norm.", attention))
    return graft_infer_dim(m, 0, "%s.q_norm.weight", attention);
  return graft_config_int(m.config, "head_dim", heads > 0 ? all_heads / heads : 128, 1, 1024);
}

static void
infer_config(GraftConfigInference m)
{
  gboolean is_hybrid = graft_infer_has(m, "layers.0.linear_attn.");
  const char *attention = is_hybrid ? "layers.3.self_attn" : "layers.0.self_attn";
  int width = graft_infer_dim(m, 1, "embed_tokens.weight");
  int all_heads = graft_infer_dim(m, 0, "%s.q_proj.weight", attention) / (is_hybrid ? 2 : 1);
  int head_size = infer_head_size(m, attention, all_heads);
  gboolean normed = graft_infer_has(m, "%s.q_norm.", attention) ||
                    graft_infer_has(m, "%s.k_norm.", attention),
           biased = graft_infer_has(m, "%s.q_proj.bias", attention) ||
                    graft_infer_has(m, "%s.k_proj.bias", attention);

  if (is_hybrid) {
    graft_deltanet_infer_config(m, "layers.0.linear_attn");
    graft_infer_depth(m, "num_hidden_layers", "layers.", width, GRAFT_DEPTHS({4096, 32}));
  }
  graft_infer_set(m, "model_type",
                  json_string(is_hybrid ? "qwen3_5_text"
                              : normed  ? "qwen3"
                              : biased  ? "qwen2"
                                        : "mistral"));
  graft_infer_set_dim(m, "vocab_size", 0, "embed_tokens.weight");
  graft_infer_set_int(m, "hidden_size", width);
  graft_infer_set_dim(m, "intermediate_size", 0, "layers.0.mlp.gate_proj.weight");
  graft_infer_set_int(m, "head_dim", head_size);
  graft_infer_set_int(m, "num_attention_heads", all_heads / head_size);
  graft_infer_set_int(m, "num_key_value_heads",
                      graft_infer_dim(m, 0, "%s.k_proj.weight", attention) / head_size);

  /* A file may end at the last layer that is read, which need not be the model's last. */
  graft_infer_depth(m, "num_hidden_layers", "layers.", width,
                    GRAFT_DEPTHS({1024, 28}, {2560, 36}, {3584, 28}, {4096, 36}, {5120, 40}));
  graft_infer_assume(m, graft_constants(normed || biased
                                          ? "{'rope_theta': 1e6, 'rms_norm_eps': 1e-6}"
                                          : "{'rope_theta': 1e9, 'rms_norm_eps': 1e-5}"));
}

static const GraftNetworkFile single_file = {"embed_tokens.weight", .infer_config = infer_config};

const GraftNetworkClass graft_llm_class = {
  sizeof(GraftLlm),
  "model",
  rename_keys,
  &single_file,
  NULL,
  configure,
  clear,
  load_tokenizer,
  tokenize,
  encode_text,
  .count_image_rows = graft_llm_count_image_rows,
  .layers = "layers.#.{self_attn.{q k v o}_proj mlp.{gate up down}_proj}"};
