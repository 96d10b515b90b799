#include "train/checkpoint/state-dict.h"

#define MASTER "master"

static void
add_piece(GraftState *state, GraftPlane plane, gint64 offset, GraftShape shape, char *name,
          const char *layer)
{
  GraftStatePiece piece = {name, layer != NULL ? layer : name, plane, shape,
                           state->planes[plane] + offset};
  g_array_append_val(state->pieces, piece);
}

/* A piece for each factor: laid out from @start on as in the bank, or else the factor's own run. */
static void
add_factors(GraftState *state, const char *prefix, GraftPlane plane, gint64 start)
{
  const GraftLora *lora = state->pipeline->lora;
  const GraftTrained *tensor = &g_array_index(lora->optimiser->tensors, GraftTrained, 0);

  for (guint i = 0; i < lora->adapters->len; i++) {
    const GraftAdapter *adapter = lora->adapters->pdata[i];
    const char *layer = adapter->layer->path;

    GRAFT_FOR_FACTORS (f, adapter) {
      char *name = g_strdup_printf("%s.%s.%c", prefix, layer, GRAFT_FACTOR_LETTERS[f]);
      gint64 run = graft_optimiser_layout_run(lora->optimiser, tensor);

      if (plane == GRAFT_PLANE_STATE && run > 0)
        add_piece(state, plane, tensor->state, GRAFT_SHAPE(run), name, layer);
      else
        add_piece(state, plane, start + tensor->offset, adapter->factors[f].shape, name, layer);
      tensor++;
    }
  }
}

static void
piece_clear(gpointer piece)
{
  g_free(((GraftStatePiece *) piece)->name);
}

GraftState *
graft_state_new(const GraftPipeline *pipeline)
{
  static const char *const prefixes[GRAFT_PRODIGY_PLANES] = {"moment1", "moment2", "sum", "start"};
  const GraftOptimiserLayout *layout = pipeline->lora->optimiser;
  GraftState *state = g_new0(GraftState, 1);
  gint64 in_planes = layout->planes * layout->elements;

  state->pipeline = pipeline;
  state->pieces = g_array_new(FALSE, FALSE, sizeof(GraftStatePiece));
  g_array_set_clear_func(state->pieces, piece_clear);
  state->planes[GRAFT_PLANE_MASTERS] = g_new0(float, layout->elements);
  state->planes[GRAFT_PLANE_STATE] = g_new0(float, layout->words);

  add_factors(state, MASTER, GRAFT_PLANE_MASTERS, 0);
  for (int i = 0; i < MIN(layout->planes, GRAFT_PRODIGY_PLANES); i++)
    add_factors(state, prefixes[i], GRAFT_PLANE_STATE, i * layout->elements);
  if (layout->planes == 0)
    add_factors(state, graft_op_name(layout->op), GRAFT_PLANE_STATE, 0);
  else if (layout->words > in_planes)
    add_piece(state, GRAFT_PLANE_STATE, in_planes, GRAFT_SHAPE(layout->words - in_planes),
              g_strdup(graft_op_name(layout->op)), NULL);
  if (layout->averages) {
    state->planes[GRAFT_PLANE_AVERAGE] = g_new0(float, layout->elements);
    add_factors(state, "average", GRAFT_PLANE_AVERAGE, 0);
  }
  return state;
}

void
graft_state_free(GraftState *state)
{
  for (GraftPlane plane = 0; plane < GRAFT_N_PLANES; plane++)
    g_free(state->planes[plane]);
  g_array_unref(state->pieces);
  g_free(state);
}

gboolean
graft_state_fetch(GraftState *state, GError **error)
{
  for (GraftPlane plane = 0; plane < GRAFT_N_PLANES; plane++)
    if (state->planes[plane] != NULL &&
        !graft_engine_read_plane(state->pipeline->engine, plane, state->planes[plane], error))
      return FALSE;
  return TRUE;
}

static guint
count_masters(const GraftSafetensors *file)
{
  guint count = 0;

  for (guint i = 0; i < file->tensors->len; i++)
    count += g_str_has_prefix(((const GraftStoredTensor *) file->tensors->pdata[i])->name, MASTER);
  return count;
}

gboolean
graft_state_load(GraftState *state, const GraftSafetensors *file, GError **error)
{
  if (count_masters(file) > state->pipeline->lora->optimiser->tensors->len)
    return graft_refuse(error,
                        _("“%s” has layers that this run lacks. Resume with the run’s own --model "
                          "and --init-lora."),
                        file->path);

  for (guint i = 0; i < state->pieces->len; i++) {
    const GraftStatePiece *piece = &g_array_index(state->pieces, GraftStatePiece, i);
    const GraftStoredTensor *tensor = graft_safetensors_find(file, piece->name);
    gsize size = graft_shape_elements(piece->shape) * sizeof(float);

    if (tensor == NULL && piece->plane == GRAFT_PLANE_AVERAGE)
      memcpy(piece->words,
             state->planes[GRAFT_PLANE_MASTERS] + (piece->words - state->planes[piece->plane]),
             size);
    else if (tensor != NULL && tensor->size == size &&
             graft_shape_equal(tensor->shape, piece->shape))
      memcpy(piece->words, tensor->data, size);
    else
      return graft_refuse(
        error, _("“%s” does not fit this model at “%s”. Resume with the run’s own --model."),
        file->path, piece->layer);
  }
  for (GraftPlane plane = 0; plane < GRAFT_N_PLANES; plane++)
    if (state->planes[plane] != NULL)
      graft_engine_write_plane(state->pipeline->engine, plane, state->planes[plane]);
  return TRUE;
}
