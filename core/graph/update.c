#include "graph/update.h"

#define DECADES 7

/* Seven decades below 1, each with twice the levels of the one before, evenly spaced. With 0 and 1
 * that makes 256, if the lowest decade has two, or one of each sign. */
static void
fill_levels(float *levels, gboolean is_signed)
{
  int zero = is_signed ? GRAFT_LEVELS / 2 - 1 : 0, next = 1;

  for (int decade = 0; decade < DECADES; decade++) {
    int count = (is_signed ? 1 : 2) << decade;

    for (int i = 0; i < count; i++, next++) {
      levels[zero + next] =
        (float) (pow(10, decade + 1 - DECADES) * (0.1 + 0.9 * (i + 0.5) / count));
      if (is_signed)
        levels[zero - next] = -levels[zero + next];
    }
  }
  levels[GRAFT_LEVELS - 1] = 1;
}

GraftOptimizerLayout *
graft_optimizer_layout_new(GraftOptimizerKind kind, gboolean averages, gint64 elements)
{
  const GraftOptimizerInfo *info = &graft_optimizers[kind];
  GraftOptimizerLayout layout = {GRAFT_OP_AVERAGE + 1 + kind, info, averages, elements,
                                 .tensors = g_array_new(FALSE, FALSE, sizeof(GraftTrained))};

  layout.slots = (int) g_strv_length((char **) info->slots);
  layout.words = layout.slots * elements + (gint64) (info->extra_bytes / sizeof(float));
  fill_levels(layout.levels[0], TRUE);
  fill_levels(layout.levels[1], FALSE);
  return g_memdup2(&layout, sizeof layout);
}

void
graft_optimizer_layout_free(GraftOptimizerLayout *layout)
{
  g_array_unref(layout->tensors);
  g_free(layout);
}

gint64
graft_optimizer_layout_run(const GraftOptimizerLayout *layout, const GraftTrained *tensor)
{
  return layout->slots > 0
           ? 0
           : layout->info->tensor_words(tensor->matrices, tensor->rows, tensor->columns);
}

void
graft_optimizer_layout_add(GraftOptimizerLayout *layout, gint64 offset, GraftShape shape)
{
  gint64 count = graft_shape_elements(shape),
         rows = shape.rank > 1 ? shape.dims[shape.rank - 2] : 1,
         columns = shape.rank > 1 ? shape.dims[shape.rank - 1] : 1;
  GraftTrained tensor = {offset,     layout->words, layout->tiles, (int) (count / rows / columns),
                         (int) rows, (int) columns};

  g_array_append_val(layout->tensors, tensor);
  layout->words += graft_optimizer_layout_run(layout, &tensor);
  layout->tiles += graft_divide_up(count, GRAFT_TILE);
}

static GraftTensor *
raw_input(GraftGraph *graph, const char *port, gsize size)
{
  return graft_graph_input(graph, port, GRAFT_I32, GRAFT_SHAPE(size / sizeof(gint32)));
}

GraftUpdateInputs
graft_update_inputs(GraftGraph *graph, const GraftOptimizerLayout *layout)
{
  GraftUpdateInputs inputs = {.settings =
                                raw_input(graph, "settings", sizeof(GraftUpdateSettings))};

  if (layout->slots == 0)
    inputs.tensors = raw_input(graph, "tensors", layout->tensors->len * sizeof(GraftTrained));
  if (layout->info->needs_levels)
    inputs.levels = raw_input(graph, "levels", sizeof layout->levels);
  return inputs;
}

GraftUpdateResults
graft_op_update(GraftUpdateInputs inputs, const GraftOptimizerLayout *layout)
{
  GraftGraph *graph = inputs.settings->graph;
  GraftShape all = GRAFT_SHAPE(layout->elements);
  GraftTensor *gradients = graft_graph_parameter(graph, GRAFT_SLOT_GRADIENTS, 0, all),
              *masters = graft_graph_parameter(graph, GRAFT_SLOT_MASTERS, 0, all),
              *state =
                graft_graph_parameter(graph, GRAFT_SLOT_STATE, 0, GRAFT_SHAPE(layout->words));
  GraftUpdateResults results = {.norm = graft_graph_result(graph, GRAFT_F32, GRAFT_SHAPE(1))};

  if (layout->info->finds_rate)
    results.estimate = graft_graph_result(graph, GRAFT_F32, GRAFT_SHAPE(1));
  graft_graph_append((GraftNode){.op = GRAFT_OP_NORM, .in = {gradients}, .out = {results.norm}});
  graft_graph_append((GraftNode){
    .op = layout->op,
    .params.update = {(int) layout->tensors->len, layout->tiles},
    .in = {gradients, results.norm, inputs.settings, inputs.tensors, inputs.levels},
    .out = {masters, state, results.estimate},
  });
  if (layout->averages)
    graft_graph_append((GraftNode){
      .op = GRAFT_OP_AVERAGE,
      .in = {masters, results.norm, inputs.settings},
      .out = {graft_graph_parameter(graph, GRAFT_SLOT_AVERAGE, 0, all)},
    });
  return results;
}
