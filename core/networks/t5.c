#include "networks/t5.h"

#include "io/weights/repack.h"
#include "text/tidy.h"

#include <math.h>

#define BUCKETS 32
#define TABLE "shared.weight"

static gboolean
is_umt5(const GraftT5 *self)
{
  return self->parent.class == &graft_umt5_class;
}

static void
configure(gpointer network, GraftConfig *config)
{
  GraftT5 *self = network;

  graft_config_choice(config, "model_type", GRAFT_STRINGS(is_umt5(self) ? "umt5" : "t5"));
  graft_config_expect(config, "{\"feed_forward_proj\": \"gated-gelu\","
                              " \"relative_attention_num_buckets\": 32,"
                              " \"relative_attention_max_distance\": 128}");
  self->vocabulary = graft_config_int(config, "vocab_size", 250112, 1, 1 << 22);
  self->width = graft_config_int(config, "d_model", 512, 1, 16384);
  self->hidden_width = graft_config_int(config, "d_ff", 1024, 1, 65536);
  self->layers = graft_config_int(config, "num_layers", 8, 1, 128);
  self->heads = graft_config_int(config, "num_heads", 6, 1, 256);
  self->head_size = graft_config_int(config, "d_kv", 64, 1, 256);
  self->epsilon = (float) graft_config_positive(config, "layer_norm_epsilon", 1e-6);
}

static gboolean
load_tokenizer(gpointer network, GraftRepository *repository, const char *folder, GError **error)
{
  GraftT5 *self = network;

  self->tokenizer = graft_unigram_load_for(repository, folder, self->vocabulary, error);
  return self->tokenizer != NULL;
}

static void
clear(gpointer network)
{
  g_clear_pointer(&((GraftT5 *) network)->tokenizer, graft_unigram_free);
}

static GraftTokens
tokenize(gconstpointer network, const GraftTextSpec *spec, const char *text)
{
  const GraftT5 *self = network;
  g_autofree char *tidy = self->tidies ? graft_text_tidy(text) : g_strdup(text);
  int wanted = 0;
  GArray *ids = graft_unigram_encode_within(self->tokenizer, tidy, spec->capacity, &wanted);
  int used = (int) ids->len, length = MIN(used + self->kept_padding, spec->capacity);
  gint32 padding = 0;

  while ((int) ids->len < graft_text_capacity(spec, length))
    g_array_append_val(ids, padding);
  return (GraftTokens){ids, used, wanted, length};
}

/* The table is larger than all else that a small GPU must hold, so the host looks tokens up. */
static void
fill_embeddings(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  const GraftT5 *self = conditions->network;
  GraftWeights *weights = self->parent.weights;
  const GraftStoredTensor *table =
    graft_weights_claim(weights, TABLE, graft_weights_shape(weights, TABLE, NULL), NULL);
  gint64 width = self->width;

  for (gint64 row = 0; row < count / width; row++)
    graft_stored_expand(table, g_array_index(conditions->tokens[sample].ids, gint32, row) * width,
                        width, (float *) values + row * width);
}

static void
fill_mask(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  for (gint64 i = 0; i < count; i++)
    ((gint32 *) values)[i] = i < conditions->tokens[sample].used;
}

/* Half of the buckets are for each direction. Of those, half are for one distance each, and the
 * rest grow by √2. */
static gint32
bucket_of(int offset)
{
  int distance = ABS(offset), bucket = MIN(distance, BUCKETS / 4);

  for (int square = 2 * bucket * bucket;
       bucket >= BUCKETS / 4 && bucket + 1 < BUCKETS / 2 && distance * distance >= square;
       square *= 2)
    bucket++;
  return bucket + (offset > 0 ? BUCKETS / 2 : 0);
}

/* [keys, queries] */
static void
fill_buckets(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  int rows = conditions->shape.text_capacity;

  for (int i = 0; i < count; i++)
    ((gint32 *) values)[i] = bucket_of(i / rows - i % rows);
}

/* [queries, heads, queries]: 1 at each query's own place */
static void
fill_one_hot(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  gint64 rows = conditions->shape.text_capacity;

  for (gint64 i = 0; i < count; i++)
    ((float *) values)[i] = i / (count / rows) == i % rows ? 1 : 0;
}

typedef struct {
  GraftTensor *buckets, *one_hot, *mask;
  GraftTensor *table; /* of biases; NULL until a layer has brought its own */
} Positions;

/* Gives each head of @x the channels of @more [1, rows × heads, rows] besides its own. */
static GraftTensor *
widen_heads(const GraftT5 *self, GraftTensor *x, GraftTensor *more)
{
  gint64 rows = graft_tokens(x);

  x = graft_op_tokens(x, 0, GRAFT_SHAPE(1, rows * self->heads, self->head_size));
  x = graft_op_concat(x, more);
  return graft_op_tokens(x, 0, GRAFT_SHAPE(1, rows, self->heads * graft_channels(x)));
}

/* Attention has no bias, but a longer dot product does the same: a key carries its bias for every
 * query, and a query picks its own. T5 does not scale the scores, so that is undone. */
static GraftTensor *
attend(const GraftT5 *self, GraftScope scope, GraftTensor *x, Positions *positions)
{
  gint64 rows = graft_tokens(x), heads = self->heads, size = self->head_size + rows;

  if (positions->table == NULL || is_umt5(self))
    positions->table =
      graft_weight(graft_in(scope, "relative_attention_bias.weight"), GRAFT_SHAPE(BUCKETS, heads));

  GraftTensor *biases =
    graft_op_transpose(graft_op_embed(positions->buckets, positions->table, NULL),
                       (GraftMatrices){rows, heads, 1}, positions->one_hot->shape);
  GraftTensor *qkv[3];

  for (int i = 0; i < 3; i++)
    qkv[i] = widen_heads(
      self, graft_linear_unbiased(graft_in(scope, "%c", "qkv"[i]), x, heads * self->head_size),
      i == 0 ? positions->one_hot : biases);
  x = graft_op_modulate(qkv[0], (GraftModulation){.offset = sqrtf((float) size)});
  x = graft_op_attention(x, qkv[1], qkv[2], self->heads,
                         (GraftAttentionMask){.mask = positions->mask});
  x = graft_op_channels(graft_op_tokens(x, 0, GRAFT_SHAPE(1, rows * heads, size)), 0,
                        self->head_size);
  return graft_op_tokens(x, 0, GRAFT_SHAPE(1, rows, heads * self->head_size));
}

static GraftTensor *
block(const GraftT5 *self, GraftScope scope, GraftTensor *x, Positions *positions)
{
  GraftScope attention = graft_in(scope, "0.SelfAttention"),
             mlp = graft_in(scope, "1.DenseReluDense");
  GraftTensor *h, *gate;

  graft_graph_begin_block(scope.graph);
  h = graft_rms_norm(graft_in(scope, "0.layer_norm"), x, self->epsilon);
  x =
    graft_linear_unbiased_onto(graft_in(attention, "o"), attend(self, attention, h, positions), x);

  h = graft_rms_norm(graft_in(scope, "1.layer_norm"), x, self->epsilon);
  gate = graft_linear_unbiased(graft_in(mlp, "wi_0"), h, self->hidden_width);
  h = graft_linear_unbiased(graft_in(mlp, "wi_1"), h, self->hidden_width);
  x = graft_linear_unbiased_onto(graft_in(mlp, "wo"), graft_op_gated(gate, h, GRAFT_TANH_GELU), x);
  graft_graph_end_block(scope.graph);
  return x;
}

static GraftText
encode_text(GraftScope scope, const GraftBatchShape *shape)
{
  const GraftT5 *self = scope.network;
  GraftGraph *graph = scope.graph;
  gint64 rows = shape->text_capacity;
  GraftScope of_table = graft_in(scope, TABLE);

  of_table.tensors = NULL; /* its rows are looked up on the host, where no LoRA can change them */

  GraftTensor *table = graft_weight(of_table, GRAFT_SHAPE(self->vocabulary, self->width));
  GraftTensor *x = graft_op_cast(graft_derived(scope, "embeddings", GRAFT_F32,
                                               GRAFT_SHAPE(1, rows, self->width), fill_embeddings),
                                 graph->precision);
  Positions positions = {0};

  graft_require_fit(table, GRAFT_OP_EMBED, self->width % graft_type_block(table->type) == 0);
  positions.buckets =
    graft_derived(scope, "buckets", GRAFT_I32, GRAFT_SHAPE(1, rows * rows), fill_buckets);
  positions.one_hot =
    graft_op_cast(graft_derived(scope, "places", GRAFT_F32,
                                GRAFT_SHAPE(1, rows * self->heads, rows), fill_one_hot),
                  graph->precision);
  if (!self->sees_padding)
    positions.mask = graft_derived(scope, "used", GRAFT_I32, GRAFT_SHAPE(1, rows), fill_mask);
  for (int i = 0; i < self->layers; i++)
    x = block(self, graft_in(scope, "encoder.block.%d.layer", i), x, &positions);
  return (GraftText){
    .rows = graft_rms_norm(graft_in(scope, "encoder.final_layer_norm"), x, self->epsilon)};
}

#define T5_LAYER "encoder.block.0.layer."

/* The table of tokens has two names, and a file may have either or both. */
static void
rename_keys(GraftWeights *weights)
{
  if (!graft_weights_has(weights, "shared."))
    graft_weights_rename(weights, "encoder.embed_tokens.", "shared.");
}

/* Single files have the keys of transformers, of Wan's own code, or of llama.cpp. */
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
  int heads = graft_infer_dim(m, 1, T5_LAYER "0.SelfAttention.relative_attention_bias.weight");
  int width = graft_infer_dim(m, 1, "shared.weight");

  graft_infer_set_dim(m, "vocab_size", 0, "shared.weight");
  graft_infer_set_int(m, "d_model", width);
  graft_infer_set_dim(m, "d_ff", 0, T5_LAYER "1.DenseReluDense.wi_0.weight");
  graft_infer_set_int(m, "num_heads", heads);
  graft_infer_set_int(m, "d_kv",
                      graft_infer_dim(m, 0, T5_LAYER "0.SelfAttention.q.weight") / heads);
  graft_infer_depth(m, "num_layers", "encoder.block.", width, GRAFT_DEPTHS({4096, 24}));
}

#define BIAS(layer) "encoder.block." #layer ".layer.0.SelfAttention.relative_attention_bias.weight"

static void
infer_t5_config(GraftConfigInference m)
{
  infer_config(m);
  graft_infer_set(m, "model_type", json_string(graft_infer_has(m, BIAS(1)) ? "umt5" : "t5"));
}

static const GraftNetworkFile t5_file = {BIAS(0), {&gguf}, infer_t5_config, rename_keys},
                              umt5_file = {BIAS(1), {&native, &gguf}, infer_config, rename_keys};

#define LAYERS "encoder.block.#.layer.{0.SelfAttention.{q k v o} 1.DenseReluDense.{wi_0 wi_1 wo}}"

const GraftNetworkClass graft_t5_class = {
  sizeof(GraftT5), "model", rename_keys,    &t5_file, NULL,
  configure,       clear,   load_tokenizer, tokenize, .encode_text = encode_text,
  .layers = LAYERS};

const GraftNetworkClass graft_umt5_class = {
  sizeof(GraftT5), "model", rename_keys,    &umt5_file, NULL,
  configure,       clear,   load_tokenizer, tokenize,   .encode_text = encode_text,
  .layers = LAYERS};
