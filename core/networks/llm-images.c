/* A language model reads references as tokens of a vision tower, which lie between the start of the
 * template and the prompt. A text's ids never hold them, so its length is the same with any. */
#include "networks/llm.h"

#include <math.h>

#define START "<|vision_start|>"
#define END "<|vision_end|>"
#define USUAL_LABEL 6 /* tokens, for plans that are made without the tokenizer */

gboolean
graft_llm_set_tower(GraftLlm *llm, const GraftVisionTower *tower, GError **error)
{
  GraftConfig *config = llm->parent.config;

  llm->tower = tower;
  graft_config_require(config, "rope_scaling",
                       2 * (llm->sections[0] + llm->sections[1] + llm->sections[2]) ==
                         llm->head_size);
  return graft_config_check(config, error) &&
         graft_network_check_width(&tower->parent, tower->out_width, llm->width, error);
}

static GArray *
label_ids(const GraftLlm *llm, int index)
{
  g_autoptr(GString) label = g_string_new(llm->format.labels[index > 0]);
  g_autofree char *number = g_strdup_printf("%d", index + 1);

  g_string_replace(label, "#", number, 1);
  return graft_byte_tokenizer_encode(llm->tokenizer, g_string_append(label, START)->str);
}

static int
label_length(const GraftLlm *llm, int index)
{
  g_autoptr(GArray) ids = llm->tokenizer != NULL ? label_ids(llm, index) : NULL;
  return ids != NULL ? (int) ids->len : USUAL_LABEL;
}

static int
count_image_tokens(const GraftLlm *llm, const GraftBatchShape *shape)
{
  int count = 0;

  for (int i = 0; i < shape->n_references; i++)
    count += (int) graft_size_pixels(graft_vision_tower_grid(llm->tower, shape->references[i]));
  return count;
}

int
graft_llm_count_image_rows(gconstpointer network, const GraftBatchShape *shape)
{
  const GraftLlm *llm = network;
  int rows = 0;

  if (llm->tower == NULL)
    return 0;
  for (int i = 0; i < shape->n_references; i++)
    rows += label_length(llm, i) + 1;
  return rows + (llm->format.drops_images ? 0 : count_image_tokens(llm, shape));
}

static int
template_length(const GraftLlm *llm)
{
  g_autoptr(GArray) ids = graft_byte_tokenizer_encode(llm->tokenizer, llm->format.before);
  return (int) ids->len;
}

int
graft_llm_row_after_image(const GraftLlm *llm, int index)
{
  int row = template_length(llm) - llm->format.dropped + index;

  for (; index >= 0; index--)
    row += label_length(llm, index);
  return row;
}

static gint64
sequence_length(const GraftLlm *llm, const GraftBatchShape *shape)
{
  return llm->format.dropped + shape->text_capacity +
         (llm->format.drops_images ? count_image_tokens(llm, shape) : 0);
}

static GArray *
list_tokens(const GraftConditions *conditions)
{
  const GraftLlm *llm = conditions->network;
  const GraftBatchShape *shape = &conditions->shape;
  GraftLlmSequence sequence = graft_llm_sequence_new();
  g_autoptr(GArray) end = graft_byte_tokenizer_encode(llm->tokenizer, END);
  int start = template_length(llm);

  graft_llm_sequence_add_text(&sequence, conditions->tokens->ids, 0, start);
  for (int i = 0; i < shape->n_references; i++) {
    g_autoptr(GArray) label = label_ids(llm, i);

    graft_llm_sequence_add_text(&sequence, label, 0, label->len);
    graft_llm_sequence_add_image(&sequence, llm->tower, shape->references[i]);
    graft_llm_sequence_add_text(&sequence, end, 0, 1);
  }
  graft_llm_sequence_add_text(&sequence, conditions->tokens->ids, start, conditions->tokens->used);
  while (sequence.tokens->len < sequence_length(llm, shape))
    g_array_append_vals(sequence.tokens, &(GraftLlmToken){.feature = -1}, 1);
  return sequence.tokens;
}

static void
fill_ids(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  g_autoptr(GArray) tokens = list_tokens(conditions);

  for (gint64 i = 0; i < count; i++)
    ((gint32 *) values)[i] = g_array_index(tokens, GraftLlmToken, i).id;
}

/* Rows of a table that has one for each token as if all were text, and then the tower's. */
static void
fill_sources(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  g_autoptr(GArray) tokens = list_tokens(conditions);

  for (gint64 i = 0; i < count; i++) {
    gint32 feature = g_array_index(tokens, GraftLlmToken, i).feature;
    ((gint32 *) values)[i] = (gint32) (feature >= 0 ? count + feature : i);
  }
}

static void
fill_kept_rows(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  const GraftPromptFormat *format = &((const GraftLlm *) conditions->network)->format;
  g_autoptr(GArray) tokens = list_tokens(conditions);

  for (gint32 i = format->dropped, row = 0; row < count; i++)
    if (!format->drops_images || g_array_index(tokens, GraftLlmToken, i).feature < 0)
      ((gint32 *) values)[row++] = i;
}

static int
axis_of(const GraftLlm *llm, int pair)
{
  if (llm->interleaves)
    return pair < 3 * llm->sections[pair % 3] ? pair % 3 : 0;
  return pair < llm->sections[0] ? 0 : pair < llm->sections[0] + llm->sections[1] ? 1 : 2;
}

/* The three axes share one list of frequencies (M-RoPE), so each pair is given its own angle. */
void
graft_llm_put_angles(const GraftLlm *llm, const GraftLlmToken *token, float *angles)
{
  for (int pair = 0, pairs = llm->head_size / 2; pair < pairs; pair++)
    angles[pair] =
      (float) (token->position[axis_of(llm, pair)] * pow(llm->rotary_base, -(double) pair / pairs));
}

GraftTensor *
graft_llm_angles(GraftScope scope, gint64 count, GraftFill *fill)
{
  const GraftLlm *llm = scope.network;
  GraftTensor *angles = graft_derived_angles(scope, "angles", 1, count * llm->head_size / 2,
                                             (GraftRotary){{2}, 1}, fill);

  return graft_op_reshape(angles, GRAFT_SHAPE(1, count, llm->head_size));
}

static void
fill_angles(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  const GraftLlm *llm = conditions->network;
  g_autoptr(GArray) tokens = list_tokens(conditions);

  for (gint64 i = 0, pairs = llm->head_size / 2; i < count / pairs; i++)
    graft_llm_put_angles(llm, &g_array_index(tokens, GraftLlmToken, i),
                         (float *) values + i * pairs);
}

GraftText
graft_llm_encode_with_images(const GraftScope *scopes, const GraftBatchShape *shape)
{
  GraftScope scope = scopes[0];
  const GraftLlm *llm = scope.network;

  if (shape->n_references == 0)
    return graft_llm_class.encode_text(scope, shape);

  gint64 count = sequence_length(llm, shape);
  GraftShape each = GRAFT_SHAPE(1, count);
  GraftImageFeatures features = graft_vision_tower_encode(scopes[1], shape);
  GraftTensor *sources = graft_derived(scope, "sources", GRAFT_I32, each, fill_sources);
  GraftTensor *x = graft_llm_embed(scope, graft_derived(scope, "ids", GRAFT_I32, each, fill_ids));
  GraftLlmPass pass = {graft_llm_angles(scope, count, fill_angles), .mask.causal = TRUE};
  GraftTensor *zeros =
    llm->tower->n_deepstack > 0 ? graft_derived_zeros(scope, "no_image", x->shape) : NULL;

  for (int i = 0; i < GRAFT_MAX_DEEPSTACK; i++)
    if (features.deepstack[i] != NULL)
      pass.additions[i] =
        graft_op_embed(sources, graft_op_stack(zeros, features.deepstack[i]), NULL);
  x = graft_op_embed(sources, graft_op_stack(x, features.tokens), NULL);
  x = graft_llm_forward(scope, x, &pass);

  GraftTensor *kept = graft_derived(scope, "kept_rows", GRAFT_I32,
                                    GRAFT_SHAPE(1, shape->text_capacity), fill_kept_rows);
  return (GraftText){.rows = graft_op_embed(kept, x, NULL)};
}
