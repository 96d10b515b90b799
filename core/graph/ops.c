#include "graph/ops.h"

static GraftTensor *
like(const GraftTensor *tensor)
{
  return graft_graph_result(tensor->graph, tensor->shape);
}

static GraftTensor *
with_channels(const GraftTensor *tensor, gint64 channels)
{
  return graft_graph_result(tensor->graph, graft_shape_with_channels(tensor->shape, channels));
}

/* Sizes come from config files, so a mismatch is bad input rather than a bug. */
static void
require_fit(const GraftTensor *tensor, GraftOp op, gboolean fits)
{
  graft_graph_require(tensor->graph, fits,
                      _("The model’s sizes do not fit together (%s). Check its config files."),
                      graft_op_name(op));
}

static gboolean
epilogue_fits(GraftEpilogue epilogue, const GraftTensor *y)
{
  return (epilogue.bias == NULL || graft_elements(epilogue.bias) == graft_channels(y)) &&
         (epilogue.addend == NULL || graft_shape_equal(epilogue.addend->shape, y->shape));
}

GraftTensor *
graft_op_linear(GraftTensor *x, GraftTensor *weight, GraftEpilogue epilogue)
{
  gint64 in = graft_channels(x), out = weight->shape.dims[0];
  GraftTensor *y = with_channels(x, out);

  require_fit(x, GRAFT_OP_MATMUL, graft_elements(weight) == out * in && epilogue_fits(epilogue, y));
  return graft_graph_append((GraftNode){
    .op = GRAFT_OP_MATMUL,
    .params.matmul = {graft_rows(x), out, in, .transpose_b = TRUE, .scale = epilogue.scale},
    .in = {epilogue.addend, x, weight, epilogue.bias},
    .out = {y},
  });
}

GraftTensor *
graft_op_conv(GraftTensor *x, GraftTensor *weight, GraftSlide slide, GraftEpilogue epilogue)
{
  gint64 side = weight->shape.dims[2], growth = slide.before + slide.after - side;

  if (side == 1 && slide.stride == 1 && slide.before + slide.after == 0)
    return graft_op_linear(x, weight, epilogue);

  GraftTensor *y = graft_graph_result(
    x->graph,
    GRAFT_SHAPE(graft_batch(x), (x->shape.dims[1] + growth + slide.stride) / slide.stride,
                (x->shape.dims[2] + growth + slide.stride) / slide.stride, weight->shape.dims[0]));

  require_fit(x, GRAFT_OP_CONV,
              weight->shape.dims[1] == graft_channels(x) && epilogue_fits(epilogue, y));
  return graft_graph_append((GraftNode){
    .op = GRAFT_OP_CONV,
    .params.conv = {slide.stride, slide.before, epilogue.scale},
    .in = {epilogue.addend, x, weight, epilogue.bias},
    .out = {y},
  });
}

GraftTensor *
graft_op_attention(GraftTensor *q, GraftTensor *k, GraftTensor *v, int heads, gboolean causal)
{
  GraftShape denominators = GRAFT_SHAPE(graft_batch(q), heads, graft_tokens(q));

  require_fit(q, GRAFT_OP_ATTENTION,
              graft_channels(q) % heads == 0 && graft_channels(q) == graft_channels(k) &&
                graft_batch(q) == graft_batch(k) && graft_shape_equal(k->shape, v->shape));
  return graft_graph_append((GraftNode){
    .op = GRAFT_OP_ATTENTION,
    .params.attention = {heads, causal},
    .in = {q, k, v},
    .out = {like(q), graft_graph_result(q->graph, denominators)},
  });
}

GraftTensor *
graft_op_group_norm(GraftTensor *x, GraftTensor *gain, GraftTensor *bias, int groups, float epsilon,
                    GraftActivation activation)
{
  GraftShape statistics = GRAFT_SHAPE(graft_batch(x), groups, 2); /* mean, 1 / deviation */

  require_fit(x, GRAFT_OP_GROUP_NORM, graft_channels(x) % groups == 0);
  return graft_graph_append((GraftNode){
    .op = GRAFT_OP_GROUP_NORM,
    .params.norm = {groups, epsilon, activation},
    .in = {x, gain, bias},
    .out = {like(x), graft_graph_result(x->graph, statistics)},
  });
}

GraftTensor *
graft_op_layer_norm(GraftTensor *x, GraftTensor *gain, GraftTensor *bias, float epsilon)
{
  return graft_graph_append((GraftNode){
    .op = GRAFT_OP_LAYER_NORM,
    .params.norm.epsilon = epsilon,
    .in = {x, gain, bias},
    .out = {like(x)},
  });
}

GraftTensor *
graft_op_activate(GraftTensor *x, GraftActivation activation)
{
  return graft_graph_append((GraftNode){
    .op = GRAFT_OP_ACTIVATE, .params.activation = activation, .in = {x}, .out = {like(x)}});
}

GraftTensor *
graft_op_gate(GraftTensor *x, GraftActivation activation)
{
  require_fit(x, GRAFT_OP_GATE, graft_channels(x) % 2 == 0);
  return graft_graph_append((GraftNode){
    .op = GRAFT_OP_GATE,
    .params.activation = activation,
    .in = {x},
    .out = {with_channels(x, graft_channels(x) / 2)},
  });
}

GraftTensor *
graft_op_add(GraftTensor *a, GraftTensor *b)
{
  require_fit(a, GRAFT_OP_ADD, graft_shape_equal(a->shape, b->shape));
  return graft_graph_append((GraftNode){.op = GRAFT_OP_ADD, .in = {a, b}, .out = {like(a)}});
}

GraftTensor *
graft_op_add_per_sample(GraftTensor *x, GraftTensor *vectors)
{
  require_fit(x, GRAFT_OP_ADD_PER_SAMPLE,
              graft_shape_equal(vectors->shape, GRAFT_SHAPE(graft_batch(x), graft_channels(x))));
  return graft_graph_append(
    (GraftNode){.op = GRAFT_OP_ADD_PER_SAMPLE, .in = {x, vectors}, .out = {like(x)}});
}

GraftTensor *
graft_op_concat(GraftTensor *a, GraftTensor *b)
{
  GraftTensor *y = with_channels(a, graft_channels(a) + graft_channels(b));

  require_fit(a, GRAFT_OP_CONCAT, graft_rows(a) == graft_rows(b));
  return graft_graph_append((GraftNode){.op = GRAFT_OP_CONCAT, .in = {a, b}, .out = {y}});
}

GraftTensor *
graft_op_upsample(GraftTensor *x, gint64 rows, gint64 columns)
{
  GraftTensor *y =
    graft_graph_result(x->graph, GRAFT_SHAPE(graft_batch(x), rows, columns, graft_channels(x)));

  require_fit(x, GRAFT_OP_UPSAMPLE,
              (rows + 1) / 2 == x->shape.dims[1] && (columns + 1) / 2 == x->shape.dims[2]);
  return graft_graph_append((GraftNode){.op = GRAFT_OP_UPSAMPLE, .in = {x}, .out = {y}});
}

GraftTensor *
graft_op_embed(GraftTensor *ids, GraftTensor *tokens, GraftTensor *positions)
{
  gint64 length = ids->shape.dims[1];
  GraftTensor *y =
    graft_graph_result(ids->graph, GRAFT_SHAPE(graft_batch(ids), length, graft_channels(tokens)));

  require_fit(ids, GRAFT_OP_EMBED,
              length <= graft_rows(positions) &&
                graft_channels(positions) == graft_channels(tokens));
  return graft_graph_append(
    (GraftNode){.op = GRAFT_OP_EMBED, .in = {ids, tokens, positions}, .out = {y}});
}

GraftTensor *
graft_op_sinusoid(GraftTensor *times, gint64 channels)
{
  GraftTensor *y = graft_graph_result(times->graph, GRAFT_SHAPE(graft_batch(times), channels));

  require_fit(times, GRAFT_OP_SINUSOID, channels % 2 == 0);
  return graft_graph_append((GraftNode){.op = GRAFT_OP_SINUSOID, .in = {times}, .out = {y}});
}

GraftTensor *
graft_op_loss(GraftTensor *prediction, GraftTensor *target, GraftTensor *weights)
{
  require_fit(prediction, GRAFT_OP_LOSS,
              graft_shape_equal(prediction->shape, target->shape) &&
                graft_elements(weights) == graft_batch(target));
  return graft_graph_append(
    (GraftNode){.op = GRAFT_OP_LOSS, .in = {prediction, target, weights}, .out = {like(weights)}});
}

GraftTensor *
graft_op_adamw(GraftTensor *settings, gint64 count)
{
  GraftGraph *graph = settings->graph;
  GraftTensor *planes[GRAFT_N_PLANES];

  for (GraftPlane plane = 0; plane < GRAFT_N_PLANES; plane++)
    planes[plane] = graft_graph_banked(graph, plane, 0, GRAFT_SHAPE(count));

  GraftTensor *norm = graft_graph_append((GraftNode){
    .op = GRAFT_OP_NORM,
    .in = {planes[GRAFT_PLANE_GRADIENTS]},
    .out = {graft_graph_result(graph, GRAFT_SHAPE(1))},
  });
  graft_graph_append((GraftNode){
    .op = GRAFT_OP_ADAMW,
    .in = {planes[GRAFT_PLANE_GRADIENTS], norm, settings},
    .out = {planes[GRAFT_PLANE_MASTERS], planes[GRAFT_PLANE_FIRST_MOMENTS],
            planes[GRAFT_PLANE_SECOND_MOMENTS]},
  });
  return norm;
}
