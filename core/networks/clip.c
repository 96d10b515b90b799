#include "networks/clip.h"

void
graft_clip_configure_layers(GraftClip *clip, GraftConfig *config)
{
  clip->width = graft_config_int(config, "hidden_size", 512, 1, 16384);
  clip->hidden_width = graft_config_int(config, "intermediate_size", 2048, 1, 65536);
  clip->layers = graft_config_int(config, "num_hidden_layers", 12, 1, 128);
  clip->heads = graft_config_int(config, "num_attention_heads", 8, 1, 256);
  clip->epsilon = (float) graft_config_positive(config, "layer_norm_eps", 1e-5);
  clip->activation =
    graft_config_choice(config, "hidden_act", GRAFT_STRINGS("quick_gelu", "gelu")) == 0
      ? GRAFT_QUICK_GELU
      : GRAFT_GELU;
}

gboolean
graft_clip_configure(GraftClip *clip, GraftConfig *config, int skip, GError **error)
{
  graft_config_expect(config,
                      "{\"model_type\": \"clip_text_model\", \"use_attention_mask\": false}");
  clip->vocabulary = graft_config_int(config, "vocab_size", 49408, 1, 1 << 22);
  clip->positions = graft_config_int(config, "max_position_embeddings", 77, 3, 4096);
  graft_clip_configure_layers(clip, config);
  clip->projected_width = graft_config_int(config, "projection_dim", 512, 1, 16384);
  clip->tap = clip->layers + 1 - skip;
  return graft_config_check(config, error) &&
         (clip->tap >= 0 || graft_refuse(error, _("“%s” has only %d layers. Lower --clip-skip."),
                                         config->path, clip->layers));
}

/* Published files have this prefix, and freshly saved ones do not. */
void
graft_clip_rename_keys(GraftWeights *weights)
{
  graft_weights_rename(weights, "text_model.", "");
}

void
graft_clip_lay_out(GArray *ids, const GArray *words, GraftClipSpecialIds marks, int pieces,
                   int positions)
{
  for (guint piece = 0, room = positions - 2; piece < (guint) pieces; piece++) {
    guint first = MIN(piece * room, words->len), count = MIN(room, words->len - first);

    g_array_append_val(ids, marks.start);
    if (count > 0)
      g_array_append_vals(ids, &g_array_index(words, gint32, first), count);
    g_array_append_val(ids, marks.end);
    for (; count < room; count++)
      g_array_append_val(ids, marks.pad);
  }
}

static GraftTensor *
encoder_layer(const GraftClip *clip, GraftScope scope, GraftTensor *x)
{
  graft_graph_begin_block(scope.graph);

  GraftTensor *h = graft_layer_norm(graft_in(scope, "layer_norm1"), x, clip->epsilon);
  GraftTensor *q = graft_linear(graft_in(scope, "self_attn.q_proj"), h, clip->width);
  GraftTensor *k = graft_linear(graft_in(scope, "self_attn.k_proj"), h, clip->width);
  GraftTensor *v = graft_linear(graft_in(scope, "self_attn.v_proj"), h, clip->width);
  h = graft_op_attention(q, k, v, clip->heads, (GraftAttentionMask){.causal = !clip->sees_all});
  x = graft_linear_onto(graft_in(scope, "self_attn.out_proj"), h, x);

  h = graft_layer_norm(graft_in(scope, "layer_norm2"), x, clip->epsilon);
  h = graft_linear(graft_in(scope, "mlp.fc1"), h, clip->hidden_width);
  h = graft_op_activate(h, clip->activation);
  x = graft_linear_onto(graft_in(scope, "mlp.fc2"), h, x);

  graft_graph_end_block(scope.graph);
  return x;
}

GraftTensor *
graft_clip_encode(const GraftClip *clip, GraftScope scope, GraftTensor *ids)
{
  GraftTensor *tokens = graft_weight(graft_in(scope, "embeddings.token_embedding.weight"),
                                     GRAFT_SHAPE(clip->vocabulary, clip->width));
  GraftTensor *positions = graft_weight(graft_in(scope, "embeddings.position_embedding.weight"),
                                        GRAFT_SHAPE(clip->positions, clip->width));

  return graft_clip_tap(clip, scope, graft_op_embed(ids, tokens, positions));
}

GraftTensor *
graft_clip_tap(const GraftClip *clip, GraftScope scope, GraftTensor *x)
{
  for (int i = 0; i < clip->tap; i++)
    x = encoder_layer(clip, graft_in(scope, "encoder.layers.%d", i), x);
  return x;
}

GraftTensor *
graft_clip_final_norm(const GraftClip *clip, GraftScope scope, GraftTensor *states)
{
  return graft_layer_norm(graft_in(scope, "final_layer_norm"), states, clip->epsilon);
}

static void
fill_zeros(const GraftModel *model, const GraftConditions *conditions, int sample, void *values,
           gint64 count)
{
  memset(values, 0, count * sizeof(float));
}

/* Attention that sees one key gives exactly its value, and a query of zeros sends the gradient back
 * to that value alone. */
static GraftTensor *
pick_marked(const GraftClip *clip, GraftTensor *states, GraftTensor *marks)
{
  gint64 texts = graft_batch(marks);
  GraftTensor *query = graft_derived(states->graph, "no_query", GRAFT_F32,
                                     GRAFT_SHAPE(texts, 1, clip->width), fill_zeros);

  states = graft_op_tokens(states, 0, GRAFT_SHAPE(texts, graft_channels(marks), clip->width));
  states = graft_op_attention(graft_op_cast(query, states->type), states, states, clip->heads,
                              (GraftAttentionMask){.mask = marks});
  return graft_op_tokens(states, 0, GRAFT_SHAPE(texts, clip->width));
}

GraftTensor *
graft_clip_pool(const GraftClip *clip, GraftScope scope, GraftTensor *states, GraftTensor *ends)
{
  for (int i = clip->tap; i < clip->layers; i++)
    states = encoder_layer(clip, graft_in(scope, "encoder.layers.%d", i), states);
  states = graft_clip_final_norm(clip, scope, pick_marked(clip, states, ends));
  return graft_linear_unbiased(graft_in(scope, "text_projection"), states, clip->projected_width);
}
