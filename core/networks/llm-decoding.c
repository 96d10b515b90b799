/* A language model generates with a KV cache: one pass fills it from the prompt, and then each pass
 * adds a token. The host looks up the embeddings, so an untied table never goes to the device. */
#include "networks/llm.h"

#include "io/weights/repack.h"

#define TABLE "embed_tokens.weight"

static GraftShape
table_shape(const GraftLlm *llm)
{
  return GRAFT_SHAPE(llm->vocabulary, llm->width);
}

static int
count_additions(const GraftLlm *llm)
{
  return llm->tower != NULL ? llm->tower->n_deepstack : 0;
}

/* A pass of one row has the sequence's last token, and any other has its first. NULL is padding. */
static const GraftLlmToken *
token_at(const GraftConditions *conditions, gint64 row, gint64 rows)
{
  const GArray *tokens = conditions->sequence->tokens;
  gint64 index = rows == 1 ? tokens->len - 1 : row;

  return index < tokens->len ? &g_array_index(tokens, GraftLlmToken, index) : NULL;
}

/* Each row is an embedding, and then what DeepStack adds after each of the first layers. */
static void
fill_embeddings(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  const GraftLlm *llm = conditions->network;
  const GraftStoredTensor *table =
    graft_weights_claim(llm->parent.weights, TABLE, table_shape(llm), NULL);
  gint64 width = (1L + count_additions(llm)) * llm->width;

  graft_fill_zeros(conditions, sample, values, count);
  for (gint64 row = 0; row < count / width; row++) {
    const GraftLlmToken *token = token_at(conditions, row, count / width);
    float *to = (float *) values + row * width;

    if (token != NULL && token->feature >= 0)
      memcpy(to, conditions->sequence->features + token->feature * width, width * sizeof(float));
    else if (token != NULL)
      graft_stored_expand(table, (gint64) token->id * llm->width, llm->width, to);
  }
}

static void
fill_angles(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  const GraftLlm *llm = conditions->network;
  gint64 pairs = llm->head_size / 2;

  for (gint64 row = 0; row < count / pairs; row++) {
    const GraftLlmToken *token = token_at(conditions, row, count / pairs);

    graft_llm_put_angles(llm, token != NULL ? token : &(GraftLlmToken){0},
                         (float *) values + row * pairs);
  }
}

static void
fill_indices(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  for (gint32 row = 0; row < count; row++)
    ((gint32 *) values)[row] = count == 1 ? (gint32) conditions->sequence->tokens->len - 1 : row;
}

static void
fill_mask(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  for (gint64 key = 0; key < count; key++)
    ((gint32 *) values)[key] = key < conditions->sequence->tokens->len;
}

static GraftTensor *
forward(GraftScope scope, gint64 rows, gint64 capacity, GraftAttentionMask mask)
{
  const GraftLlm *llm = scope.network;
  GraftShape shape = GRAFT_SHAPE(1, rows, (1L + count_additions(llm)) * llm->width);
  GraftTensor *x = graft_op_cast(
    graft_derived(scope, "embeddings", GRAFT_F32, shape, fill_embeddings), scope.graph->precision);
  GraftLlmPass pass = {graft_llm_angles(scope, rows, fill_angles), mask, .capacity = capacity};

  graft_config_require(llm->parent.config, "model_type", llm->attention_interval == 0);
  if (scope.graph->error != NULL || !graft_config_check(llm->parent.config, &scope.graph->error) ||
      graft_weights_claim(scope.weights, TABLE, table_shape(llm), &scope.graph->error) == NULL)
    return graft_op_channels(x, 0, llm->width);
  pass.cache_indices =
    graft_derived(scope, "indices", GRAFT_I32, GRAFT_SHAPE(1, rows), fill_indices);
  for (int i = 0; i < count_additions(llm) && mask.causal; i++)
    pass.additions[i] = graft_op_channels(x, (1L + i) * llm->width, llm->width);
  return graft_llm_forward(scope, graft_op_channels(x, 0, llm->width), &pass);
}

void
graft_llm_prefill(GraftScope scope, gint64 rows, gint64 capacity)
{
  forward(scope, rows, capacity, (GraftAttentionMask){.causal = TRUE});
}

GraftTensor *
graft_llm_decode(GraftScope scope, gint64 capacity)
{
  const GraftLlm *llm = scope.network;
  GraftTensor *mask = graft_derived(scope, "mask", GRAFT_I32, GRAFT_SHAPE(1, capacity), fill_mask);
  GraftTensor *x = forward(scope, 1, capacity, (GraftAttentionMask){.mask = mask});
  gboolean is_tied = !graft_weights_has(scope.weights, "lm_head.");

  scope.graph->is_decoding = TRUE;
  return graft_linear_unbiased(graft_in(scope, is_tied ? "embed_tokens" : "lm_head"), x,
                               llm->vocabulary);
}
