#include "models/anima/conditioner.h"

#define EPSILON 1e-6F
#define PADDING (-1)

static void
configure(gpointer network, GraftConfig *config)
{
  GraftAnimaConditioner *self = network;

  graft_config_expect(config,
                      "{\"_class_name\": \"AnimaTextConditioner\", \"use_layer_norm\": false,"
                      " \"use_self_attention\": true, \"min_sequence_length\": 512}");
  self->vocabulary = graft_config_int(config, "target_vocab_size", 32128, 1, 1 << 22);
  self->source_width = graft_config_int(config, "source_dim", 1024, 1, 32768);
  self->width = graft_config_int(config, "model_dim", 1024, 2, 32768);
  self->hidden_width = (int) (self->width * MIN(graft_config_positive(config, "mlp_ratio", 4), 64));
  self->heads = graft_config_int(config, "num_attention_heads", 16, 1, 256);
  self->blocks = graft_config_int(config, "num_layers", 6, 1, 256);
  graft_config_require(config, "target_dim",
                       graft_config_int(config, "target_dim", 1024, 1, 32768) == self->width);
  graft_config_require(config, "model_dim", self->width % (2 * self->heads) == 0);
}

static gboolean
load_tokenizer(gpointer network, GraftRepository *repository, const char *folder, GError **error)
{
  GraftAnimaConditioner *self = network;

  self->tokenizer = graft_unigram_load_for(repository, folder, self->vocabulary, error);
  return self->tokenizer != NULL;
}

static void
clear(gpointer network)
{
  g_clear_pointer(&((GraftAnimaConditioner *) network)->tokenizer, graft_unigram_free);
}

static void
pad(GArray *ids, int length, gint32 id)
{
  while ((int) ids->len < length)
    g_array_append_val(ids, id);
}

void
graft_anima_add_tokens(const GraftAnimaConditioner *self, const GraftTextSpec *spec,
                       const char *text, GraftTokens *tokens)
{
  int wanted = 0;
  g_autoptr(GArray) ids =
    graft_unigram_encode_within(self->tokenizer, text, spec->capacity, &wanted);

  tokens->wanted = MAX(tokens->wanted, wanted);
  tokens->length = MAX(tokens->length, (int) ids->len);

  int rows = graft_text_capacity(spec, tokens->length);
  pad(tokens->ids, rows, 0);
  pad(g_array_append_vals(tokens->ids, ids->data, ids->len), 2 * rows, PADDING);
}

static gint32
id_at(const GraftConditions *conditions, gint64 row)
{
  return g_array_index(conditions->tokens->ids, gint32, conditions->shape.text_capacity + row);
}

static void
fill_ids(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  for (gint64 i = 0; i < count; i++)
    ((gint32 *) values)[i] = MAX(id_at(conditions, i), 0);
}

static void
fill_mask(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  for (gint64 i = 0; i < count; i++)
    ((gint32 *) values)[i] = id_at(conditions, i) != PADDING;
}

static void
fill_source_mask(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  for (gint64 i = 0; i < count; i++)
    ((gint32 *) values)[i] = i < conditions->tokens->used;
}

/* Rows of a table that has the results, and then zeros. */
static void
fill_kept_rows(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  for (gint64 i = 0; i < count; i++)
    ((gint32 *) values)[i] = (gint32) (id_at(conditions, i) != PADDING ? i : count);
}

/* Adds to @x what it gets from @source, or from itself if that is NULL. Both have rotary positions.
 */
static GraftTensor *
attend(GraftScope block, const char *name, GraftTensor *x, GraftTensor *source, GraftTensor *angles,
       GraftTensor *mask)
{
  const GraftAnimaConditioner *self = block.network;
  GraftScope scope = graft_in(block, "%s", name);
  GraftTensor *h = graft_rms_norm(graft_in(block, "norm_%s", name), x, EPSILON), *qkv[3];

  for (int i = 0; i < 3; i++)
    qkv[i] = graft_linear_unbiased(graft_in(scope, "%c_proj", "qkv"[i]),
                                   i > 0 && source != NULL ? source : h, self->width);
  for (int i = 0; i < 2; i++) {
    qkv[i] = graft_head_norm(graft_in(scope, "%c_norm", "qk"[i]), qkv[i], self->width / self->heads,
                             EPSILON);
    qkv[i] = graft_op_rotate(qkv[i], angles, TRUE);
  }
  h = graft_op_attention(qkv[0], qkv[1], qkv[2], self->heads, (GraftAttentionMask){.mask = mask});
  return graft_linear_unbiased_onto(graft_in(scope, "o_proj"), h, x);
}

GraftTensor *
graft_anima_condition(GraftScope scope, GraftTensor *source)
{
  const GraftAnimaConditioner *self = scope.network;
  GraftShape each = GRAFT_SHAPE(1, graft_tokens(source));
  GraftTensor *mask = graft_derived(scope, "t5_mask", GRAFT_I32, each, fill_mask);
  GraftTensor *source_mask = graft_derived(scope, "source_mask", GRAFT_I32, each, fill_source_mask);
  GraftTensor *angles =
    graft_derived_angles(scope, "t5_positions", 1, graft_tokens(source),
                         (GraftRotary){{self->width / self->heads}, 10000}, graft_fill_indices);
  GraftTensor *table =
    graft_weight(graft_in(scope, "embed.weight"), GRAFT_SHAPE(self->vocabulary, self->width));
  GraftTensor *x =
    graft_op_embed(graft_derived(scope, "t5_ids", GRAFT_I32, each, fill_ids), table, NULL);

  for (int i = 0; i < self->blocks; i++) {
    GraftScope block = graft_in(scope, "blocks.%d", i);

    graft_graph_begin_block(scope.graph);
    x = attend(block, "self_attn", x, NULL, angles, mask);
    x = attend(block, "cross_attn", x, source, angles, source_mask);

    GraftTensor *h = graft_rms_norm(graft_in(block, "norm_mlp"), x, EPSILON);
    h =
      graft_op_activate(graft_linear(graft_in(block, "mlp.0"), h, self->hidden_width), GRAFT_GELU);
    x = graft_linear_onto(graft_in(block, "mlp.2"), h, x);
    graft_graph_end_block(scope.graph);
  }
  x = graft_linear(graft_in(scope, "out_proj"), x, self->width);
  x = graft_rms_norm(graft_in(scope, "norm"), x, EPSILON);
  x = graft_op_stack(x, graft_derived_zeros(scope, "no_row", GRAFT_SHAPE(1, self->width)));
  return graft_op_embed(graft_derived(scope, "kept_rows", GRAFT_I32, each, fill_kept_rows), x,
                        NULL);
}

static void
infer_config(GraftConfigInference m)
{
  int width = graft_infer_dim(m, 1, "embed.weight");

  graft_infer_set_dim(m, "target_vocab_size", 0, "embed.weight");
  graft_infer_set_int(m, "target_dim", width);
  graft_infer_set_int(m, "model_dim", width);
  graft_infer_set_dim(m, "source_dim", 1, "blocks.0.cross_attn.k_proj.weight");
  graft_infer_set_int(m, "num_attention_heads",
                      width / graft_infer_dim(m, 0, "blocks.0.cross_attn.q_norm.weight"));
  graft_infer_depth(m, "num_layers", "blocks.", width, GRAFT_DEPTHS({1024, 6}));
}

static const GraftNetworkFile single_file = {"blocks.0.norm_cross_attn.weight",
                                             .infer_config = infer_config};

const GraftNetworkClass graft_anima_conditioner_class = {
  sizeof(GraftAnimaConditioner),
  "diffusion_pytorch_model",
  .file = &single_file,
  .configure = configure,
  .clear = clear,
  .load_tokenizer = load_tokenizer,
  .layers = "blocks.#.{{self cross}_attn.{q k v o}_proj mlp.{0 2}} out_proj"};
