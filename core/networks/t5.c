#include "networks/t5.h"

#include "io/weights/repack.h"
#include "text/tidy.h"

#include <math.h>

#define MAX_ROWS 512
#define BUCKETS 32
#define TABLE "shared.weight"

gboolean
graft_t5_configure(GraftT5 *self, GraftConfig *config, GraftTextSpec *spec, GError **error)
{
  graft_config_expect(config, "{\"model_type\": \"umt5\", \"feed_forward_proj\": \"gated-gelu\","
                              " \"relative_attention_num_buckets\": 32,"
                              " \"relative_attention_max_distance\": 128}");
  self->vocabulary = graft_config_int(config, "vocab_size", 250112, 1, 1 << 22);
  self->width = graft_config_int(config, "d_model", 512, 1, 16384);
  self->hidden_width = graft_config_int(config, "d_ff", 1024, 1, 65536);
  self->layers = graft_config_int(config, "num_layers", 8, 1, 128);
  self->heads = graft_config_int(config, "num_heads", 6, 1, 256);
  self->head_size = graft_config_int(config, "d_kv", 64, 1, 256);
  self->epsilon = (float) graft_config_positive(config, "layer_norm_epsilon", 1e-6);
  *spec = (GraftTextSpec){self->width, 0, 64, MAX_ROWS, MAX_ROWS, .is_padded = TRUE};
  return graft_config_check(config, error);
}

/* The table of tokens has two names, and a file may have either or both. */
void
graft_t5_rename_keys(GraftWeights *weights)
{
  if (!graft_weights_has(weights, "shared."))
    graft_weights_rename(weights, "encoder.embed_tokens.", "shared.");
}

gboolean
graft_t5_load_tokenizer(GraftT5 *self, GraftRepository *repository, GError **error)
{
  self->tokenizer = graft_unigram_load(repository, "tokenizer", error);
  return self->tokenizer != NULL &&
         (graft_unigram_largest_id(self->tokenizer) < self->vocabulary ||
          graft_refuse(error, _("The tokenizer has more tokens than the text encoder. Check "
                                "--tokenizer and --text-encoder.")));
}

void
graft_t5_clear(GraftT5 *self)
{
  g_clear_pointer(&self->tokenizer, graft_unigram_free);
}

/* The padding is masked, so its id does not matter. */
GraftTokens
graft_t5_tokenize(const GraftT5 *self, const GraftTextSpec *spec, const char *text)
{
  g_autofree char *tidy = graft_text_tidy(text);
  GArray *ids = graft_unigram_encode(self->tokenizer, tidy);
  gint32 end = graft_unigram_end_id(self->tokenizer), padding = 0;
  int wanted = (int) ids->len + 1, used = MIN(wanted, spec->capacity);

  g_array_append_val(g_array_set_size(ids, used - 1), end);
  while ((int) ids->len < graft_text_capacity(spec, used))
    g_array_append_val(ids, padding);
  return (GraftTokens){ids, used, wanted, used};
}

/* The table is larger than all else that a small GPU must hold, so the host looks the tokens up.
 */
static void
fill_embeddings(const GraftModel *model, const GraftConditions *conditions, int sample,
                void *values, gint64 count)
{
  GraftWeights *weights = model->parts[GRAFT_NETWORK_TEXT_ENCODER].weights;
  const GraftStoredTensor *table =
    graft_weights_claim(weights, TABLE, graft_weights_shape(weights, TABLE, NULL), NULL);
  gint64 width = model->text.width;

  for (gint64 row = 0; row < count / width; row++)
    graft_stored_expand(table, g_array_index(conditions->tokens[sample].ids, gint32, row) * width,
                        width, (float *) values + row * width);
}

static void
fill_mask(const GraftModel *model, const GraftConditions *conditions, int sample, void *values,
          gint64 count)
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
fill_buckets(const GraftModel *model, const GraftConditions *conditions, int sample, void *values,
             gint64 count)
{
  int rows = conditions->shape.text_capacity;

  for (int i = 0; i < count; i++)
    ((gint32 *) values)[i] = bucket_of(i / rows - i % rows);
}

/* [queries, heads, queries]: 1 at each query's own place */
static void
fill_places(const GraftModel *model, const GraftConditions *conditions, int sample, void *values,
            gint64 count)
{
  gint64 rows = conditions->shape.text_capacity;

  for (gint64 i = 0; i < count; i++)
    ((float *) values)[i] = i / (count / rows) == i % rows ? 1 : 0;
}

typedef struct {
  GraftTensor *buckets, *places, *mask;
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
attend(const GraftT5 *self, GraftScope scope, GraftTensor *x, Positions positions)
{
  gint64 rows = graft_tokens(x), heads = self->heads, size = self->head_size + rows;
  GraftTensor *table =
    graft_weight(graft_in(scope, "relative_attention_bias.weight"), GRAFT_SHAPE(BUCKETS, heads));
  GraftTensor *biases =
    graft_op_transpose(graft_op_embed(positions.buckets, table, NULL),
                       (GraftMatrices){rows, heads, 1}, positions.places->shape);
  GraftTensor *qkv[3];

  for (int i = 0; i < 3; i++)
    qkv[i] = widen_heads(
      self, graft_linear_unbiased(graft_in(scope, "%c", "qkv"[i]), x, heads * self->head_size),
      i == 0 ? positions.places : biases);
  x = graft_op_modulate(qkv[0], (GraftModulation){.offset = sqrtf((float) size)});
  x = graft_op_attention(x, qkv[1], qkv[2], self->heads,
                         (GraftAttentionMask){.mask = positions.mask});
  x = graft_op_channels(graft_op_tokens(x, 0, GRAFT_SHAPE(1, rows * heads, size)), 0,
                        self->head_size);
  return graft_op_tokens(x, 0, GRAFT_SHAPE(1, rows, heads * self->head_size));
}

static GraftTensor *
block(const GraftT5 *self, GraftScope scope, GraftTensor *x, Positions positions)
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

GraftTensor *
graft_t5_encode(const GraftT5 *self, GraftScope scope, int capacity)
{
  GraftGraph *graph = scope.graph;
  gint64 rows = capacity;
  GraftScope of_table = graft_in(scope, TABLE);

  of_table.tensors = NULL; /* its rows are looked up on the host, where no LoRA can change them */

  GraftTensor *table = graft_weight(of_table, GRAFT_SHAPE(self->vocabulary, self->width));
  GraftTensor *x = graft_op_cast(graft_derived(graph, "embeddings", GRAFT_F32,
                                               GRAFT_SHAPE(1, rows, self->width), fill_embeddings),
                                 graph->precision);
  Positions positions;

  graft_require_fit(table, GRAFT_OP_EMBED, self->width % graft_type_block(table->type) == 0);
  positions.buckets =
    graft_derived(graph, "buckets", GRAFT_I32, GRAFT_SHAPE(1, rows * rows), fill_buckets);
  positions.places =
    graft_op_cast(graft_derived(graph, "places", GRAFT_F32,
                                GRAFT_SHAPE(1, rows * self->heads, rows), fill_places),
                  graph->precision);
  positions.mask = graft_derived(graph, "used", GRAFT_I32, GRAFT_SHAPE(1, rows), fill_mask);
  for (int i = 0; i < self->layers; i++)
    x = block(self, graft_in(scope, "encoder.block.%d.layer", i), x, positions);
  return graft_rms_norm(graft_in(scope, "encoder.final_layer_norm"), x, self->epsilon);
}
