/* Derives the backward pass: one rule for each operation, applied from the loss back. */
#include "graph/ops.h"

/* The gradient so far of each forward tensor, by id. */
typedef GraftTensor **Gradients;

static gboolean
wanted(const GraftTensor *tensor)
{
  return tensor != NULL && tensor->needs_gradient;
}

static void
contribute(Gradients gradients, const GraftTensor *x, GraftTensor *part)
{
  if (wanted(x))
    gradients[x->id] = gradients[x->id] != NULL ? graft_op_add(gradients[x->id], part) : part;
}

/* Appends @node, which gives a part of the gradient of @x in @type, unless nothing needs that. */
static void
derive_as(Gradients gradients, const GraftTensor *x, GraftDataType type, GraftNode node)
{
  if (!wanted(x))
    return;
  node.out[0] = graft_graph_result(x->graph, type, x->shape);
  contribute(gradients, x, graft_graph_append(node));
}

static void
derive(Gradients gradients, const GraftTensor *x, GraftNode node)
{
  if (x != NULL)
    derive_as(gradients, x, x->type, node);
}

/* The same for an operation that takes the gradient so far as its addend. */
static void
derive_onto(Gradients gradients, const GraftTensor *x, GraftNode node)
{
  node.in[0] = g_steal_pointer(&gradients[x->id]);
  derive(gradients, x, node);
}

static GraftTensor *
banked_gradient(const GraftTensor *trained)
{
  return graft_graph_parameter(trained->graph, GRAFT_SLOT_GRADIENTS, trained->offset,
                               trained->shape);
}

/* The same for a weight, in fp32. A trained one's gradient goes straight onto the parameter
 * buffer's. */
static void
derive_weight(Gradients gradients, const GraftTensor *weight, GraftNode node)
{
  if (weight->role != GRAFT_ROLE_PARAMETER) {
    node.in[0] = g_steal_pointer(&gradients[weight->id]);
    derive_as(gradients, weight, GRAFT_F32, node);
    return;
  }
  node.in[0] = banked_gradient(weight);
  node.out[0] = banked_gradient(weight);
  graft_graph_append(node);
}

static void
require_frozen(const GraftNode *node, const GraftTensor *tensor)
{
  graft_graph_require(node->out[0]->graph, !wanted(tensor),
                      _("Graft cannot train an operand of “%s”."), graft_op_name(node->op));
}

/* y [m, n] = x [m, k] · wᵀ, with w [n, k] */
static void
derive_linear(Gradients gradients, const GraftNode *node, GraftTensor *dy)
{
  GraftTensor *x = node->in[1], *weight = node->in[2];
  gint64 m = node->params.matmul.m, n = node->params.matmul.n, k = node->params.matmul.k;
  float scale = node->params.matmul.scale;

  if (wanted(node->in[3]))
    contribute(gradients, node->in[3],
               graft_graph_append((GraftNode){
                 GRAFT_OP_SUM_PER_SAMPLE, .in = {dy},
                 .out = {graft_graph_result(dy->graph, GRAFT_F32, GRAFT_SHAPE(1, n))}}));
  derive_weight(gradients, weight,
                (GraftNode){.op = GRAFT_OP_MATMUL,
                            .params.matmul = {n, k, m, .transpose_a = TRUE, .scale = scale},
                            .in = {NULL, dy, x}});
  derive_onto(gradients, x,
              (GraftNode){.op = GRAFT_OP_MATMUL,
                          .params.matmul = {m, k, n, .scale = scale},
                          .in = {NULL, dy, weight}});
  contribute(gradients, node->in[0], dy);
}

static void
derive_conv(Gradients gradients, const GraftNode *node, GraftTensor *dy)
{
  GraftTensor *x = node->in[1], *weight = node->in[2];

  require_frozen(node, node->in[3]);
  if (wanted(weight)) {
    GraftTensor *dweight = graft_graph_result(dy->graph, GRAFT_F32, weight->shape);
    contribute(gradients, weight,
               graft_graph_append(
                 (GraftNode){GRAFT_OP_CONV_WEIGHT_GRAD, node->params, {dy, x}, .out = {dweight}}));
  }
  derive_onto(gradients, x,
              (GraftNode){GRAFT_OP_CONV_INPUT_GRAD, node->params, .in = {NULL, dy, weight}});
  contribute(gradients, node->in[0], dy);
}

static void
derive_attention(Gradients gradients, const GraftNode *node, GraftTensor *dy)
{
  GraftNode grad = {GRAFT_OP_ATTENTION_GRAD, node->params,
                    .in = {dy, node->in[0], node->in[1], node->in[2], node->out[0], node->out[1],
                           node->in[3], node->in[4]}};

  for (int i = 0; i < 3; i++)
    grad.out[i] = graft_graph_result(dy->graph, dy->type, node->in[i]->shape);
  graft_graph_append(grad);
  for (int i = 0; i < 3; i++)
    contribute(gradients, node->in[i], grad.out[i]);
}

static void
derive_modulation(Gradients gradients, const GraftNode *node, GraftTensor *dy)
{
  GraftTensor *x = node->in[1], *scale = node->in[2];

  derive(gradients, scale, (GraftNode){GRAFT_OP_SUM_PER_SAMPLE, .in = {dy, x}});
  derive(gradients, node->in[3], (GraftNode){GRAFT_OP_SUM_PER_SAMPLE, .in = {dy}});
  if (scale == NULL && node->params.offset == 1)
    contribute(gradients, x, dy);
  else
    derive_onto(gradients, x,
                (GraftNode){GRAFT_OP_MODULATE, node->params, .in = {NULL, dy, scale}});
  contribute(gradients, node->in[0], dy);
}

static void
derive_activation(Gradients gradients, const GraftNode *node, GraftTensor *dy)
{
  GraftNode grad = {GRAFT_OP_ACTIVATE_GRAD, node->params,
                    .in = {dy, node->in[0], node->in[1], node->in[2]}};

  for (int i = 0; i < 2 && node->in[i] != NULL; i++)
    grad.out[i] = graft_graph_result(dy->graph, dy->type, dy->shape);
  graft_graph_append(grad);
  for (int i = 0; i < 2 && node->in[i] != NULL; i++)
    contribute(gradients, node->in[i], grad.out[i]);
}

/* For the operations that move elements, or turn them: their gradients go back the same way. */
static void
derive_movement(Gradients gradients, const GraftNode *node, GraftTensor *dy)
{
  GraftTensor *const *in = node->in;
  GraftParams params = node->params;

  switch (node->op) {
  case GRAFT_OP_CONCAT:
    derive_as(gradients, in[0], dy->type, (GraftNode){GRAFT_OP_SLICE, params, .in = {dy}});
    params.slice.first = graft_elements(in[0]) / params.slice.rows;
    derive_as(gradients, in[1], dy->type, (GraftNode){GRAFT_OP_SLICE, params, .in = {dy}});
    break;
  case GRAFT_OP_SLICE:
    derive_onto(gradients, in[0], (GraftNode){GRAFT_OP_SLICE_GRAD, params, .in = {NULL, dy}});
    break;
  case GRAFT_OP_PATCH:
    derive(gradients, in[0], (GraftNode){GRAFT_OP_UNPATCH, params, .in = {dy}});
    break;
  case GRAFT_OP_UNPATCH:
    derive(gradients, in[0], (GraftNode){GRAFT_OP_PATCH, params, .in = {dy}});
    break;
  case GRAFT_OP_ROTATE:
    params.rotate.backward = TRUE;
    derive(gradients, in[0], (GraftNode){GRAFT_OP_ROTATE, params, .in = {dy, in[1]}});
    break;
  case GRAFT_OP_TRANSPOSE:
    params.matrices.rows = node->params.matrices.columns;
    params.matrices.columns = node->params.matrices.rows;
    derive(gradients, in[0], (GraftNode){GRAFT_OP_TRANSPOSE, params, .in = {dy}});
    break;
  case GRAFT_OP_UPSAMPLE:
    derive(gradients, in[0], (GraftNode){GRAFT_OP_UPSAMPLE_GRAD, .in = {dy}});
    break;
  default:
    require_frozen(node, node->out[0]);
  }
}

static void
derive_node(Gradients gradients, const GraftNode *node, GraftTensor *dy)
{
  GraftTensor *const *in = node->in;
  GraftParams params = node->params;

  g_assert(in[0] != NULL || node->op == GRAFT_OP_MATMUL || node->op == GRAFT_OP_CONV ||
           node->op == GRAFT_OP_MODULATE || node->op == GRAFT_OP_DROPOUT);

  switch (node->op) {
  case GRAFT_OP_MATMUL:
    derive_linear(gradients, node, dy);
    break;
  case GRAFT_OP_CONV:
    derive_conv(gradients, node, dy);
    break;
  case GRAFT_OP_ATTENTION:
    derive_attention(gradients, node, dy);
    break;
  case GRAFT_OP_GROUP_NORM:
    require_frozen(node, in[1]);
    require_frozen(node, in[2]);
    derive_onto(gradients, in[0],
                (GraftNode){GRAFT_OP_GROUP_NORM_GRAD, params,
                            .in = {NULL, dy, in[0], in[1], in[2], node->out[1]}});
    break;
  case GRAFT_OP_LAYER_NORM:
    require_frozen(node, in[1]);
    require_frozen(node, in[2]);
    derive_onto(
      gradients, in[0],
      (GraftNode){GRAFT_OP_LAYER_NORM_GRAD, params,
                  .in = {NULL, dy, in[0], in[1], in[GRAFT_NORM_SCALE], in[GRAFT_NORM_ANGLES]}});
    contribute(gradients, in[GRAFT_NORM_ADDEND], dy);
    break;
  case GRAFT_OP_ACTIVATE:
    derive_activation(gradients, node, dy);
    break;
  case GRAFT_OP_GATE:
    derive(gradients, in[0], (GraftNode){GRAFT_OP_GATE_GRAD, params, .in = {dy, in[0], in[1]}});
    break;
  case GRAFT_OP_ADD:
    contribute(gradients, in[0], dy);
    contribute(gradients, in[1], dy);
    break;
  case GRAFT_OP_MODULATE:
    derive_modulation(gradients, node, dy);
    break;
  case GRAFT_OP_DROPOUT:
    derive_onto(gradients, in[1], (GraftNode){GRAFT_OP_DROPOUT, params, .in = {NULL, dy, in[2]}});
    break;
  case GRAFT_OP_LOSS:
    require_frozen(node, in[1]);
    require_frozen(node, in[2]);
    derive(gradients, in[0], (GraftNode){GRAFT_OP_LOSS_GRAD, .in = {dy, in[0], in[1], in[2]}});
    break;
  default:
    derive_movement(gradients, node, dy);
  }
}

static int
compare_slices(const void *a, const void *b)
{
  gint64 first = ((const GraftNode *) a)->params.slice.first,
         second = ((const GraftNode *) b)->params.slice.first;

  return (first > second) - (first < second);
}

/* Whether @slices, in order, take no element of @x twice, and all by channels or all by tokens. */
static gboolean
lie_apart(const GSList *slices, const GraftTensor *x)
{
  gint64 rows = ((const GraftNode *) slices->data)->params.slice.rows, end = 0;

  for (; slices != NULL; slices = slices->next) {
    const GraftNode *slice = slices->data;
    gint64 first = slice->params.slice.first;

    if (slice->params.slice.rows != rows || first < end ||
        (rows != graft_rows(x) &&
         (graft_channels(slice->out[0]) != graft_channels(x) || first % graft_channels(x) != 0)))
      return FALSE;
    end = first + graft_elements(slice->out[0]) / rows;
  }
  return TRUE;
}

/* The gradient of @x, cut into @rows, as far as it has been pieced together. */
typedef struct {
  const GraftTensor *x;
  gint64 rows, width;
  GraftTensor *dx;
} Pieces;

static GraftTensor *
piece_of(const Pieces *pieces, gint64 width)
{
  const GraftTensor *x = pieces->x;
  gint64 rows = pieces->rows, channels = graft_channels(x);

  return graft_graph_result(x->graph, x->type,
                            rows * width == graft_elements(x) ? x->shape
                            : rows == graft_rows(x)
                              ? graft_shape_with_channels(x->shape, width)
                              : GRAFT_SHAPE(rows, width / channels, channels));
}

static void
add_piece(Pieces *pieces, GraftTensor *piece)
{
  pieces->width += graft_elements(piece) / pieces->rows;
  pieces->dx = pieces->dx == NULL
                 ? piece
                 : graft_graph_append((GraftNode){
                     GRAFT_OP_CONCAT, .params.slice.rows = pieces->rows, .in = {pieces->dx, piece},
                     .out = {piece_of(pieces, pieces->width)}});
}

static void
add_zeros_until(Pieces *pieces, gint64 end)
{
  if (end > pieces->width)
    add_piece(pieces, graft_graph_append((GraftNode){
                        GRAFT_OP_ZEROS, .out = {piece_of(pieces, end - pieces->width)}}));
}

/* Where the slices of @x lie apart, their gradients side by side are its own, with zeros between
 * them. That needs no sums, and mostly no copy. */
static void
derive_slices(Gradients gradients, const GraftTensor *x, const GSList *slices)
{
  const GraftNode *first = slices->data;
  Pieces pieces = {x, .rows = first->params.slice.rows};

  if (gradients[x->id] != NULL || !lie_apart(slices, x)) {
    for (; slices != NULL; slices = slices->next)
      derive_node(gradients, slices->data, gradients[((GraftNode *) slices->data)->out[0]->id]);
    return;
  }
  if (graft_elements(first->out[0]) == graft_elements(x)) { /* only the shape differs */
    derive(gradients, x,
           (GraftNode){GRAFT_OP_SLICE, first->params, .in = {gradients[first->out[0]->id]}});
    return;
  }

  for (; slices != NULL; slices = slices->next) {
    const GraftNode *slice = slices->data;

    add_zeros_until(&pieces, slice->params.slice.first);
    add_piece(&pieces, gradients[slice->out[0]->id]);
  }
  add_zeros_until(&pieces, graft_elements(x) / pieces.rows);
  gradients[x->id] = pieces.dx;
}

/* Adds what @node found for its trained operands to the parameter buffer, which frees those buffers
 * early. */
static void
parameters_gradients(Gradients gradients, const GraftNode *node)
{
  for (int i = 0; i < GRAFT_MAX_INPUTS; i++) {
    const GraftTensor *trained = node->in[i];

    if (trained == NULL || trained->role != GRAFT_ROLE_PARAMETER || gradients[trained->id] == NULL)
      continue;
    graft_graph_append((GraftNode){
      .op = GRAFT_OP_ACCUMULATE,
      .in = {g_steal_pointer(&gradients[trained->id])},
      .out = {banked_gradient(trained)},
    });
  }
}

void
graft_graph_derive(GraftTensor *loss, GraftTensor *seed)
{
  GraftGraph *graph = loss->graph;
  g_autofree Gradients gradients = g_new0(GraftTensor *, graph->tensors->len);
  g_autofree GSList **slices = g_new0(GSList *, graph->tensors->len); /* that wait, by operand */

  graph->backward = TRUE;
  contribute(gradients, loss, seed);
  for (guint i = graph->nodes->len; i-- > 0;) {
    GraftNode *node = graph->nodes->pdata[i];
    const GraftTensor *x = node->in[0], *y = node->out[0];
    g_autoptr(GSList) waiting = g_slist_sort(slices[y->id], compare_slices);

    graph->block = node->block;
    if (waiting != NULL)
      derive_slices(gradients, y, waiting);
    if (gradients[y->id] == NULL)
      continue;
    if (node->op == GRAFT_OP_SLICE && x->role == GRAFT_ROLE_COMPUTED && x->type == y->type) {
      slices[x->id] = g_slist_prepend(slices[x->id], node);
      continue;
    }
    derive_node(gradients, node, gradients[y->id]);
    parameters_gradients(gradients, node);
  }
  graft_graph_end_block(graph);
}
