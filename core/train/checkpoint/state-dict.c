#include "train/checkpoint/state-dict.h"

#define MASTER "master"

static void
add_entry(GraftStateDict *state, GraftSlot slot, gint64 offset, GraftShape shape, char *name,
          const char *layer)
{
  GraftStateEntry entry = {name, layer != NULL ? layer : name, slot, shape,
                           state->slots[slot] + offset};
  g_array_append_val(state->entries, entry);
}

/* An entry for each factor: laid out from @start on as in the parameter buffer, or else the
 * factor's own run. */
static void
add_factors(GraftStateDict *state, const char *prefix, GraftSlot slot, gint64 start)
{
  const GraftLora *lora = state->pipeline->lora;
  const GraftTrained *tensor = &g_array_index(lora->optimizer->tensors, GraftTrained, 0);

  GRAFT_FOR_EACH (const GraftAdapter, adapter, lora->adapters) {
    const char *layer = adapter->layer->path;

    GRAFT_FOR_FACTORS (f, adapter) {
      char *name = g_strdup_printf("%s.%s.%c", prefix, layer, GRAFT_FACTOR_LETTERS[f]);
      gint64 run = graft_optimizer_layout_run(lora->optimizer, tensor);

      if (slot == GRAFT_SLOT_STATE && run > 0)
        add_entry(state, slot, tensor->state, GRAFT_SHAPE(run), name, layer);
      else
        add_entry(state, slot, start + tensor->offset, adapter->factors[f].shape, name, layer);
      tensor++;
    }
  }
}

static void
entry_clear(gpointer entry)
{
  g_free(((GraftStateEntry *) entry)->name);
}

GraftStateDict *
graft_state_dict_new(const GraftPipeline *pipeline)
{
  const GraftOptimizerLayout *layout = pipeline->lora->optimizer;
  GraftStateDict *state = g_new0(GraftStateDict, 1);
  gint64 in_slots = layout->slots * layout->elements;

  state->pipeline = pipeline;
  state->entries = g_array_new(FALSE, FALSE, sizeof(GraftStateEntry));
  g_array_set_clear_func(state->entries, entry_clear);
  state->slots[GRAFT_SLOT_MASTERS] = g_new0(float, layout->elements);
  state->slots[GRAFT_SLOT_STATE] = g_new0(float, layout->words);

  add_factors(state, MASTER, GRAFT_SLOT_MASTERS, 0);
  for (int i = 0; i < layout->slots; i++)
    add_factors(state, layout->info->slots[i], GRAFT_SLOT_STATE, i * layout->elements);
  if (layout->slots == 0)
    add_factors(state, graft_op_name(layout->op), GRAFT_SLOT_STATE, 0);
  else if (layout->words > in_slots)
    add_entry(state, GRAFT_SLOT_STATE, in_slots, GRAFT_SHAPE(layout->words - in_slots),
              g_strdup(graft_op_name(layout->op)), NULL);
  if (layout->averages) {
    state->slots[GRAFT_SLOT_AVERAGE] = g_new0(float, layout->elements);
    add_factors(state, "average", GRAFT_SLOT_AVERAGE, 0);
  }
  return state;
}

void
graft_state_dict_free(GraftStateDict *state)
{
  for (GraftSlot slot = 0; slot < GRAFT_N_SLOTS; slot++)
    g_free(state->slots[slot]);
  g_array_unref(state->entries);
  g_free(state);
}

gboolean
graft_state_dict_fetch(GraftStateDict *state, GError **error)
{
  for (GraftSlot slot = 0; slot < GRAFT_N_SLOTS; slot++)
    if (state->slots[slot] != NULL &&
        !graft_engine_read_slot(state->pipeline->engine, slot, state->slots[slot], error))
      return FALSE;
  return TRUE;
}

static guint
count_masters(const GraftSafetensors *file)
{
  guint count = 0;

  GRAFT_FOR_EACH (const GraftStoredTensor, tensor, file->tensors)
    count += g_str_has_prefix(tensor->name, MASTER);
  return count;
}

gboolean
graft_state_dict_check_experts(const GraftStateDict *state, const GraftSafetensors *file,
                               GError **error)
{
  const GraftModel *model = state->pipeline->model;
  const char *first = g_array_index(state->entries, GraftStateEntry, 0).name;
  guint count = state->pipeline->lora->optimizer->tensors->len;

  if (graft_model_count_experts(model) == 1 ||
      (count_masters(file) == count && graft_safetensors_find(file, first) != NULL))
    return TRUE;
  if (model->stand_in != NULL && count_masters(file) > count)
    return graft_refuse_option(error, "model", _("%s This run trains both. Put that file back."),
                               model->stand_in_reason);
  return graft_refuse(error,
                      _("“%s” has other layers than this run. Resume with the run’s own "
                        "--min-timestep and --max-timestep, which choose the experts."),
                      file->path);
}

gboolean
graft_state_dict_load(GraftStateDict *state, const GraftSafetensors *file, GError **error)
{
  if (count_masters(file) > state->pipeline->lora->optimizer->tensors->len)
    return graft_refuse_option(
      error, "init-lora",
      _("“%s” has layers that this run lacks. Resume with the run’s own --model "
        "and --init-lora."),
      file->path);

  GRAFT_FOR_ELEMENTS (const GraftStateEntry, entry, state->entries) {
    const GraftStoredTensor *tensor = graft_safetensors_find(file, entry->name);
    gsize size = graft_shape_elements(entry->shape) * sizeof(float);

    if (tensor == NULL && entry->slot == GRAFT_SLOT_AVERAGE)
      memcpy(entry->words,
             state->slots[GRAFT_SLOT_MASTERS] + (entry->words - state->slots[entry->slot]), size);
    else if (tensor != NULL && tensor->size == size &&
             graft_shape_equal(tensor->shape, entry->shape))
      memcpy(entry->words, tensor->data, size);
    else
      return graft_refuse_option(
        error, "model",
        _("“%s” does not fit this model at “%s”. Resume with the run’s own --model."), file->path,
        entry->layer);
  }
  for (GraftSlot slot = 0; slot < GRAFT_N_SLOTS; slot++)
    if (state->slots[slot] != NULL)
      graft_engine_write_slot(state->pipeline->engine, slot, state->slots[slot]);
  return TRUE;
}
