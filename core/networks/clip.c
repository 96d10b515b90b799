#include "networks/clip.h"

void
graft_clip_layers_configure(GraftClipLayers *self, GraftConfig *config)
{
  static const GraftActivation activations[] = {GRAFT_QUICK_GELU, GRAFT_GELU, GRAFT_TANH_GELU};

  self->width = graft_config_int(config, "hidden_size", 512, 1, 16384);
  self->hidden_width = graft_config_int(config, "intermediate_size", 2048, 1, 65536);
  self->depth = graft_config_int(config, "num_hidden_layers", 12, 1, 128);
  self->heads = graft_config_int(config, "num_attention_heads", 8, 1, 256);
  self->epsilon = (float) graft_config_positive(config, "layer_norm_eps", 1e-5);
  self->activation = activations[graft_config_choice(
    config, "hidden_act", GRAFT_STRINGS("quick_gelu", "gelu", "gelu_pytorch_tanh"))];
}

static void
configure(gpointer network, GraftConfig *config)
{
  GraftClip *clip = network;

  graft_config_expect(config,
                      "{\"model_type\": \"clip_text_model\", \"use_attention_mask\": false}");
  clip->vocabulary = graft_config_int(config, "vocab_size", 49408, 1, 1 << 22);
  clip->positions = graft_config_int(config, "max_position_embeddings", 77, 3, 4096);
  graft_clip_layers_configure(&clip->layers, config);
  clip->projected_width = graft_config_int(config, "projection_dim", 512, 1, 16384);
  clip->layers.tap = clip->layers.depth;
  clip->layers.causal = TRUE;
}

gboolean
graft_clip_skip(GraftClip *clip, int skip, GError **error)
{
  clip->layers.tap = clip->layers.depth + 1 - skip;
  return clip->layers.tap >= 0 ||
         graft_refuse_option(error, "clip-skip", _("“%s” has only %d layers. Lower --clip-skip."),
                             clip->parent.config->path, clip->layers.depth);
}

static void
clear(gpointer network)
{
  g_clear_pointer(&((GraftClip *) network)->tokenizer, graft_clip_tokenizer_free);
}

static gboolean
load_tokenizer(gpointer network, GraftRepository *repository, const char *folder, GError **error)
{
  GraftClip *clip = network;

  clip->tokenizer = graft_clip_tokenizer_open(repository, folder, clip->vocabulary, error);
  return clip->tokenizer != NULL;
}

/* Published files have this prefix, and freshly saved ones do not. */
static void
rename_keys(GraftWeights *weights)
{
  graft_weights_rename(weights, "text_model.", "");
}

void
graft_clip_add_chunks(const GraftClip *clip, GArray *ids, const GArray *text_ids, int chunks)
{
  GraftClipSpecialIds special = graft_clip_tokenizer_special_ids(clip->tokenizer);

  for (guint chunk = 0, capacity = clip->positions - 2; chunk < (guint) chunks; chunk++) {
    guint first = MIN(chunk * capacity, text_ids->len),
          count = MIN(capacity, text_ids->len - first);

    g_array_append_val(ids, special.start);
    if (count > 0)
      g_array_append_vals(ids, &g_array_index(text_ids, gint32, first), count);
    g_array_append_val(ids, special.end);
    for (; count < capacity; count++)
      g_array_append_val(ids, special.pad);
  }
}

static GraftTokens
tokenize(gconstpointer network, const GraftTextSpec *spec, const char *text)
{
  const GraftClip *clip = network;
  g_autoptr(GArray) text_ids = graft_clip_tokenizer_encode(clip->tokenizer, text);
  GraftTokens tokens = {g_array_new(FALSE, FALSE, sizeof(gint32)), .wanted = (int) text_ids->len,
                        .length = clip->positions};

  graft_clip_add_chunks(clip, tokens.ids, text_ids, 1);
  return tokens;
}

static GraftTensor *
project_onto(const GraftClipLayers *self, GraftScope linear, GraftScope scale, GraftTensor *h,
             GraftTensor *x)
{
  if (!self->has_layer_scale)
    return graft_linear_onto(linear, h, x);

  GraftTensor *gains = graft_op_fp32_row(graft_weight(scale, GRAFT_SHAPE(self->width)));
  return graft_op_modulate(graft_linear(linear, h, self->width),
                           (GraftModulation){0, graft_op_cast(gains, x->type), .addend = x});
}

static GraftTensor *
encoder_layer(const GraftClipLayers *self, GraftScope scope, GraftTensor *x)
{
  graft_graph_begin_block(scope.graph);

  GraftTensor *h = graft_layer_norm(graft_in(scope, "layer_norm1"), x, self->epsilon);
  GraftTensor *q = graft_linear(graft_in(scope, "self_attn.q_proj"), h, self->width);
  GraftTensor *k = graft_linear(graft_in(scope, "self_attn.k_proj"), h, self->width);
  GraftTensor *v = graft_linear(graft_in(scope, "self_attn.v_proj"), h, self->width);
  h = graft_op_attention(q, k, v, self->heads, (GraftAttentionMask){.causal = self->causal});
  x = project_onto(self, graft_in(scope, "self_attn.out_proj"), graft_in(scope, "layer_scale1"), h,
                   x);

  h = graft_layer_norm(graft_in(scope, "layer_norm2"), x, self->epsilon);
  h = graft_linear(graft_in(scope, "mlp.fc1"), h, self->hidden_width);
  h = graft_op_activate(h, self->activation);
  x = project_onto(self, graft_in(scope, "mlp.fc2"), graft_in(scope, "layer_scale2"), h, x);

  graft_graph_end_block(scope.graph);
  return x;
}

GraftTensor *
graft_clip_encode(GraftScope scope, GraftTensor *ids)
{
  const GraftClip *clip = scope.network;
  GraftTensor *tokens = graft_weight(graft_in(scope, "embeddings.token_embedding.weight"),
                                     GRAFT_SHAPE(clip->vocabulary, clip->layers.width));
  GraftTensor *positions = graft_weight(graft_in(scope, "embeddings.position_embedding.weight"),
                                        GRAFT_SHAPE(clip->positions, clip->layers.width));

  return graft_clip_layers_forward(&clip->layers, scope, graft_op_embed(ids, tokens, positions));
}

GraftTensor *
graft_clip_layers_forward(const GraftClipLayers *self, GraftScope scope, GraftTensor *x)
{
  for (int i = 0; i < self->tap; i++)
    x = encoder_layer(self, graft_in(scope, "encoder.layers.%d", i), x);
  return x;
}

static GraftText
encode_text(GraftScope scope, const GraftBatchShape *shape)
{
  const GraftClip *clip = scope.network;
  GraftTensor *ids = graft_derived(scope, "ids", GRAFT_I32,
                                   GRAFT_SHAPE(shape->batch, shape->text_capacity), graft_fill_ids);
  GraftTensor *x = graft_clip_encode(scope, ids);

  return (GraftText){
    .rows = graft_layer_norm(graft_in(scope, "final_layer_norm"), x, clip->layers.epsilon)};
}

GraftTensor *
graft_clip_pool(GraftScope scope, GraftTensor *x, GraftTensor *ends)
{
  const GraftClip *clip = scope.network;
  const GraftClipLayers *layers = &clip->layers;
  gint64 texts = graft_batch(ends), width = layers->width;

  for (int i = layers->tap; i < layers->depth; i++)
    x = encoder_layer(layers, graft_in(scope, "encoder.layers.%d", i), x);

  /* This is a gather. Attention that sees one key gives exactly its value, and a query of zeros
   * sends the gradient back to that value alone. */
  GraftTensor *query = graft_derived_zeros(scope, "no_query", GRAFT_SHAPE(texts, 1, width));
  x = graft_op_tokens(x, 0, GRAFT_SHAPE(texts, graft_channels(ends), width));
  x = graft_op_attention(query, x, x, layers->heads, (GraftAttentionMask){.mask = ends});
  x = graft_op_tokens(x, 0, GRAFT_SHAPE(texts, width));
  return graft_layer_norm(graft_in(scope, "final_layer_norm"), x, layers->epsilon);
}

void
graft_clip_mark_end(const GraftClip *clip, const gint32 *ids, gint32 *ends, gint64 count)
{
  gint32 end = graft_clip_tokenizer_special_ids(clip->tokenizer).end, at = 0;

  while (ids[at] != end)
    at++;
  for (gint64 i = 0; i < count; i++)
    ends[i] = i == at;
}

/* ComfyUI and LoRA files have these keys, even where a checkpoint has OpenCLIP's. */
static const GraftKeyMap native = {.rules = (const GraftKeyRule[]){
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
  int width = graft_infer_dim(m, 1, "embeddings.token_embedding.weight");

  graft_infer_set_int(m, "hidden_size", width);
  graft_infer_set_dim(m, "vocab_size", 0, "embeddings.token_embedding.weight");
  graft_infer_set_dim(m, "max_position_embeddings", 0, "embeddings.position_embedding.weight");
  graft_infer_set_dim(m, "intermediate_size", 0, "encoder.layers.0.mlp.fc1.weight");
  if (graft_infer_has(m, "text_projection.weight"))
    graft_infer_set_dim(m, "projection_dim", 0, "text_projection.weight");
  graft_infer_depth(m, "num_hidden_layers", "encoder.layers.", width,
                    GRAFT_DEPTHS({768, 12}, {1024, 23}, {1280, 32}));
  graft_infer_assume(
    m, json_pack("{s:i, s:i}", "num_attention_heads", MAX(width / 64, 1), "projection_dim", width));
}

static const GraftNetworkFile single_file = {
  "final_layer_norm.weight", {&native, &open_clip}, .infer_config = infer_config};

const GraftNetworkClass graft_clip_class = {
  sizeof(GraftClip),
  "model",
  rename_keys,
  &single_file,
  &native,
  configure,
  clear,
  load_tokenizer,
  tokenize,
  .encode_text = encode_text,
  .layers = "encoder.layers.#.{self_attn.{q k v out}_proj mlp.fc{1 2}}"};
