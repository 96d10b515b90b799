#include "networks/llm-sequence.h"

GraftLlmSequence
graft_llm_sequence_new(void)
{
  return (GraftLlmSequence){.tokens = g_array_new(FALSE, FALSE, sizeof(GraftLlmToken))};
}

void
graft_llm_sequence_clear(GraftLlmSequence *sequence)
{
  g_clear_pointer(&sequence->tokens, g_array_unref);
}

static void
add_next(GraftLlmSequence *sequence, gint32 id, gint32 feature)
{
  int at = sequence->next++;
  g_array_append_vals(sequence->tokens, &(GraftLlmToken){id, feature, {at, at, at}}, 1);
}

void
graft_llm_sequence_add_id(GraftLlmSequence *sequence, gint32 id)
{
  add_next(sequence, id, -1);
}

void
graft_llm_sequence_add_text(GraftLlmSequence *sequence, const GArray *ids, guint first, guint end)
{
  for (guint i = first; i < MIN(end, ids->len); i++)
    graft_llm_sequence_add_id(sequence, g_array_index(ids, gint32, i));
}

void
graft_llm_sequence_add_image(GraftLlmSequence *sequence, const GraftVisionTower *tower,
                             GraftSize size)
{
  GraftSize grid = graft_vision_tower_grid(tower, size);
  int at = sequence->next;

  for (int row = 0; row < grid.height; row++) {
    for (int column = 0; column < grid.width; column++) {
      gint32 feature = sequence->n_features + graft_vision_tower_index(tower, grid, row, column);

      g_array_append_vals(sequence->tokens,
                          &(GraftLlmToken){0, feature, {at, at + row, at + column}}, 1);
    }
  }
  sequence->n_features += grid.width * grid.height;
  sequence->next += MAX(grid.width, grid.height);
}

void
graft_llm_sequence_add_flat_image(GraftLlmSequence *sequence, int count)
{
  for (int i = 0; i < count; i++)
    add_next(sequence, 0, sequence->n_features++);
}
