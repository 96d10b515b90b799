/* Recording the operations that only move elements. Channels, tokens and heads are all moved by the
 * same two, which see their operands as matrices with as many rows as suits the purpose. */
#include "graph/ops.h"

static GraftTensor *
side_by_side(GraftTensor *a, GraftTensor *b, gint64 rows, GraftShape shape)
{
  GraftTensor *y = graft_graph_result(a->graph, a->type, shape);

  graft_require_fit(a, GRAFT_OP_CONCAT, graft_elements(a) + graft_elements(b) == graft_elements(y));
  return graft_graph_append(
    (GraftNode){.op = GRAFT_OP_CONCAT, .params.slice.rows = rows, .in = {a, b}, .out = {y}});
}

static GraftTensor *
slice(GraftTensor *x, gint64 rows, gint64 first, GraftTensor *y)
{
  graft_require_fit(x, GRAFT_OP_SLICE,
                    first + graft_elements(y) / rows <= graft_elements(x) / rows);
  return graft_graph_append(
    (GraftNode){.op = GRAFT_OP_SLICE, .params.slice = {rows, first}, .in = {x}, .out = {y}});
}

GraftTensor *
graft_op_concat(GraftTensor *a, GraftTensor *b)
{
  return side_by_side(
    a, b, graft_rows(a),
    graft_shape_with_channels(a->shape, graft_channels(a) + graft_elements(b) / graft_rows(a)));
}

GraftTensor *
graft_op_channels(GraftTensor *x, gint64 first, gint64 count)
{
  return slice(x, graft_rows(x), first,
               graft_graph_result(x->graph, x->type, graft_shape_with_channels(x->shape, count)));
}

GraftTensor *
graft_op_join(GraftTensor *a, GraftTensor *b)
{
  return side_by_side(
    a, b, graft_batch(a),
    GRAFT_SHAPE(graft_batch(a), graft_tokens(a) + graft_tokens(b), graft_channels(a)));
}

GraftTensor *
graft_op_tokens(GraftTensor *x, gint64 first, GraftShape shape)
{
  return slice(x, graft_batch(x), first * graft_channels(x),
               graft_graph_result(x->graph, x->type, shape));
}

GraftTensor *
graft_op_reshape(GraftTensor *x, GraftShape shape)
{
  graft_require_fit(x, GRAFT_OP_SLICE, graft_shape_elements(shape) == graft_elements(x));
  return slice(x, 1, 0, graft_graph_result(x->graph, x->type, shape));
}

GraftTensor *
graft_op_stack(GraftTensor *a, GraftTensor *b)
{
  return side_by_side(a, b, 1, GRAFT_SHAPE(graft_rows(a) + graft_rows(b), graft_channels(a)));
}

GraftTensor *
graft_op_repeat_heads(GraftTensor *x, gint64 size, int times)
{
  if (times == 1)
    return x;

  GraftTensor *most = graft_op_repeat_heads(x, size, times % 2 == 0 ? times / 2 : times - 1);
  return side_by_side(most, times % 2 == 0 ? most : x, graft_elements(x) / size,
                      graft_shape_with_channels(x->shape, times * graft_channels(x)));
}

GraftTensor *
graft_op_cast(GraftTensor *x, GraftDataType type)
{
  return x->type == type ? x
                         : slice(x, graft_rows(x), 0, graft_graph_result(x->graph, type, x->shape));
}

GraftTensor *
graft_op_fp32_row(GraftTensor *vector)
{
  return slice(
    vector, 1, 0,
    graft_graph_result(vector->graph, GRAFT_F32, GRAFT_SHAPE(1, graft_elements(vector))));
}

void
graft_op_round_masters(GraftGraph *graph, gint64 count)
{
  if (graph->precision != GRAFT_F32 && count > 0)
    slice(graft_graph_parameter(graph, graph->source, 0, GRAFT_SHAPE(count)), 1, 0,
          graft_graph_parameter(graph, GRAFT_SLOT_ROUNDED, 0, GRAFT_SHAPE(count)));
}

static GraftTensor *
regroup(GraftOp op, GraftTensor *x, GraftShape shape, gboolean pixels_first)
{
  GraftTensor *y = graft_graph_result(x->graph, x->type, shape);

  graft_require_fit(x, op, graft_elements(y) == graft_elements(x));
  return graft_graph_append(
    (GraftNode){op, .params.pixels_first = pixels_first, .in = {x}, .out = {y}});
}

GraftTensor *
graft_op_patch(GraftTensor *x, gboolean pixels_first)
{
  const gint64 *dims = x->shape.dims;
  return regroup(GRAFT_OP_PATCH, x, GRAFT_SHAPE(dims[0], dims[1] / 2, dims[2] / 2, 4 * dims[3]),
                 pixels_first);
}

GraftTensor *
graft_op_unpatch(GraftTensor *x, gboolean pixels_first)
{
  const gint64 *dims = x->shape.dims;
  return regroup(GRAFT_OP_UNPATCH, x, GRAFT_SHAPE(dims[0], 2 * dims[1], 2 * dims[2], dims[3] / 4),
                 pixels_first);
}
