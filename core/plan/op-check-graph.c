#include "plan/op-check-graph.h"

#include "graph/update.h"
#include "plan/op-check-builder.h"

#define OPTIMIZER_CASE(id, kernel, name, ...) {name, "optimizer", {64, 64, GRAFT_OPTIMIZER_##id}},

const GraftOpCheckCase graft_basic_op_checks[] = {
  {"linear", "linear", {9, 24, 40, TRUE}},
  {"convolution", "conv", {7, 5, 16, 8, 1, 1, FALSE}},
  {"trained convolution", "conv", {6, 7, 8, 8, 2, 1, TRUE}},
  {"attention", "attention", {19, 37, 2, 8, GRAFT_CHECK_RANGES | GRAFT_CHECK_MASK, 2}},
  {"joined tokens", "seam", {5, 14, 2, 8, GRAFT_CHECK_MASK, 2}},
  {"group norm", "group-norm", {70, 40, 4, GRAFT_SILU}},
  {"layer norm", "layer-norm", {5, 264}},
  {"gate", "gate", {9, 24, GRAFT_GELU, 1}},
  {"gated activation", "gated", {9, 24, GRAFT_TANH_GELU}},
  {"rotary positions", "rotate", {9, 2, 16, FALSE}},
  {"rotary positions by halves", "rotate", {9, 2, 16, TRUE}},
  {"patches", "patch", {4, 6, 8, TRUE}},
  {"fused norm", "fused-norm", {3, 2, 16}},
  {"modulation", "modulate", {11, 16}},
  {"upsampling", "upsample", {5, 6, 8}},
  {"embedding", "embed", {7, 16}},
  {"KV cache", "index-copy", {3, 16}},
  {"sinusoid", "sinusoid", {32}},
  {"gated delta rule", "delta-rule", {3, 1, 40, 2}},
  {"dropout", "dropout", {5, 16}},
  {"Kronecker product", "kronecker", {3, 2, 8, 4}},
  {"magnitudes", "magnitudes", {5, 8, 8, 8}},
  {"quantised weights", "packed", {2, 32}},
  GRAFT_OPTIMIZERS(OPTIMIZER_CASE){0},
};

static void
add_output(Builder *builder, GraftTensor *tensor, const char *port)
{
  tensor = graft_op_cast(tensor, GRAFT_F32);
  graft_graph_output(tensor, port);
  give_values(builder, tensor, graft_bytes(tensor));
}

static void
give_bytes(Builder *builder, const GraftTensor *input, const void *bytes)
{
  if (input != NULL)
    memcpy(give_values(builder, input, graft_bytes(input)), bytes, graft_bytes(input));
}

/* Every setting is large enough to show, and epsilon keeps the update smooth in the gradient. The
 * state shows in the later updates. */
static void
record_updates(Builder *builder, GraftOptimizerKind kind)
{
  static const GraftUpdateSettings settings = {GRAFT_ALIGNMENT,
                                               {0.3F, 0.4F},
                                               {0.2F, 0.2F},
                                               0.01F,
                                               0.3F,
                                               0.1F,
                                               0.5F,
                                               0.4F,
                                               0.2F,
                                               0.25F,
                                               0.6F,
                                               {0.5F, 9, 0.9F, TRUE, TRUE, TRUE}};
  g_autoptr(GraftOptimizerLayout) layout =
    graft_optimizer_layout_new(kind, TRUE, builder->check->n_parameters);
  GraftUpdateResults results = {0};

  for (guint id = 0; id < builder->graph->tensors->len; id++) {
    const GraftTensor *tensor = builder->graph->tensors->pdata[id];

    if (tensor->role == GRAFT_ROLE_PARAMETER && tensor->needs_gradient)
      graft_optimizer_layout_add(layout, tensor->offset, tensor->shape);
  }

  GraftUpdateInputs inputs = graft_update_inputs(builder->graph, layout);
  give_bytes(builder, inputs.settings, &settings);
  give_bytes(builder, inputs.tensors, layout->tensors->data);
  give_bytes(builder, inputs.levels, layout->levels);
  for (int i = 0; i < 3; i++)
    results = graft_op_update(inputs, layout);
  add_output(builder, results.norm, "norm");
  if (results.estimate != NULL)
    add_output(builder, results.estimate, "estimate");
}

static const GraftOpRecorder *
find_recorder(const char *kind)
{
  const GraftOpRecorder *lists[] = {graft_matmul_recorders, graft_layer_recorders};

  for (gsize i = 0; i < G_N_ELEMENTS(lists); i++)
    for (const GraftOpRecorder *recorder = lists[i]; recorder->kind != NULL; recorder++)
      if (g_str_equal(recorder->kind, kind))
        return recorder;
  g_assert_not_reached();
}

static void
record_step(Builder *builder, const GraftOpCheckCase *test)
{
  GraftTensor *y = find_recorder(test->kind)->record(builder, test->sizes);
  GraftShape each = GRAFT_SHAPE(graft_batch(y));
  GraftTensor *target = numbers(builder, "target", y->shape, 0.3F, 1);
  GraftTensor *losses = graft_op_loss(y, target, numbers(builder, "weights", each, 1, 0.2F));

  /* Like a loss scale, the shares keep the gradients within the range of fp16. */
  float share = (float) graft_elements(y) / 64;

  add_output(builder, y, "y");
  add_output(builder, losses, "losses");
  graft_graph_simplify(builder->graph);
  graft_graph_derive(losses, numbers(builder, "shares", each, share, share / 5));
  if (g_str_equal(test->kind, "optimizer"))
    record_updates(builder, test->sizes[2]);
  graft_graph_fuse_epilogues(builder->graph);
  graft_graph_share_masks(builder->graph);
  g_ptr_array_set_size(builder->check->values, (int) builder->graph->tensors->len);
}

gint64
graft_op_check_record(GraftOpCheck *check, const GraftOpCheckCase *test, GraftGraph *graph,
                      GraftDataType storage, guint64 seed, gint64 n_parameters)
{
  Builder builder = {check, graph, storage, seed};

  check->values = g_ptr_array_new_with_free_func(g_free);
  graft_op_round_masters(graph, n_parameters);
  record_step(&builder, test);
  return check->n_parameters;
}
