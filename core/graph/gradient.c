/* Derives the backward pass: each operation's rule in graph/op-table.h, applied from the loss
 * back. */
#include "graph/operands.h"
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
  node.result = graft_graph_result(x->graph, type, x->shape);
  contribute(gradients, x, graft_graph_append(node));
}

static void
derive(Gradients gradients, const GraftTensor *x, GraftNode node)
{
  if (x != NULL)
    derive_as(gradients, x, x->type, node);
}

/* The same for an operation that takes the gradient so far as its addend, first as a matmul
 * does. */
static void
derive_onto(Gradients gradients, const GraftTensor *x, GraftNode node)
{
  node.in[MATMUL_ADDEND] = g_steal_pointer(&gradients[x->id]);
  derive(gradients, x, node);
}

static GraftTensor *
gradient_slot(const GraftTensor *trained)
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
    node.in[MATMUL_ADDEND] = g_steal_pointer(&gradients[weight->id]);
    derive_as(gradients, weight, GRAFT_F32, node);
    return;
  }
  node.in[MATMUL_ADDEND] = gradient_slot(weight);
  node.result = gradient_slot(weight);
  graft_graph_append(node);
}

/* y [m, n] = x [m, k] · wᵀ, with w [n, k] */
static void
derive_matmul(Gradients gradients, const GraftNode *node, GraftTensor *dy)
{
  GraftTensor *x = node->in[MATMUL_A], *weight = node->in[MATMUL_B];
  gint64 m = node->params.matmul.m, n = node->params.matmul.n, k = node->params.matmul.k;
  float scale = node->params.matmul.scale;

  if (wanted(node->in[MATMUL_BIAS]))
    contribute(gradients, node->in[MATMUL_BIAS],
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
}

static void
derive_conv(Gradients gradients, const GraftNode *node, GraftTensor *dy)
{
  GraftTensor *x = node->in[CONV_X], *weight = node->in[CONV_WEIGHT];

  if (wanted(weight)) {
    GraftTensor *dweight = graft_graph_result(dy->graph, GRAFT_F32, weight->shape);
    contribute(gradients, weight,
               graft_graph_append(
                 (GraftNode){GRAFT_OP_CONV_WEIGHT_GRAD, node->params, {dy, x}, .out = {dweight}}));
  }
  derive_onto(gradients, x,
              (GraftNode){GRAFT_OP_CONV_INPUT_GRAD, node->params, .in = {NULL, dy, weight}});
}

static void
derive_modulation(Gradients gradients, const GraftNode *node, GraftTensor *dy)
{
  GraftTensor *x = node->in[MODULATE_X], *scale = node->in[MODULATE_SCALE];

  derive(gradients, scale, (GraftNode){GRAFT_OP_SUM_PER_SAMPLE, .in = {dy, x}});
  derive(gradients, node->in[MODULATE_SHIFT], (GraftNode){GRAFT_OP_SUM_PER_SAMPLE, .in = {dy}});
  if (scale == NULL && node->params.offset == 1)
    contribute(gradients, x, dy);
  else
    derive_onto(gradients, x,
                (GraftNode){GRAFT_OP_MODULATE, node->params, .in = {NULL, dy, scale}});
}

static void
derive_concat(Gradients gradients, const GraftNode *node, GraftTensor *dy)
{
  GraftNode slice = {GRAFT_OP_SLICE, node->params, .in = {dy}};

  derive_as(gradients, node->in[CONCAT_A], dy->type, slice);
  slice.params.slice.first = graft_elements(node->in[CONCAT_A]) / node->params.slice.rows;
  derive_as(gradients, node->in[CONCAT_B], dy->type, slice);
}

static void
derive_rotation(Gradients gradients, const GraftNode *node, GraftTensor *dy)
{
  GraftNode back = {GRAFT_OP_ROTATE, node->params, .in = {dy, node->in[ROTATE_ANGLES]}};

  back.params.rotate.backward = TRUE;
  derive(gradients, node->in[ROTATE_X], back);
}

static void
derive_transpose(Gradients gradients, const GraftNode *node, GraftTensor *dy)
{
  GraftMatrices size = node->params.matrices;

  derive(gradients, node->in[TRANSPOSE_X],
         (GraftNode){GRAFT_OP_TRANSPOSE, .params.matrices = {size.columns, size.rows, size.depth},
                     .in = {dy}});
}

static GraftTensor *
operand_with(const GraftNode *node, guint bit)
{
  return graft_node_operand(node, g_bit_nth_lsf(bit, -1));
}

static void
derive_by_table(Gradients gradients, const GraftNode *node, GraftTensor *dy)
{
  const GraftOpInfo *info = &graft_ops[node->op];
  const guint *sources = info->gradient.in;
  const GraftTensor *x = operand_with(node, info->gradient.of);
  GraftNode grad = {info->gradient.op, .params = node->params};

  for (int i = 0; i < GRAFT_MAX_INPUTS && sources[i] != 0; i++)
    grad.in[i] = sources[i] == DY       ? dy
                 : sources[i] == SO_FAR ? g_steal_pointer(&gradients[x->id])
                                        : operand_with(node, sources[i]);
  if (info->gradient.of == IN(g_bit_nth_lsf(info->gradient.of, -1))) {
    derive(gradients, x, grad);
    return;
  }

  /* Several gradients are all made, in the type of @dy, and in the places of their inputs. */
  for (int i = 0; info->gradient.of & IN(i) && node->in[i] != NULL; i++)
    grad.out[i] = graft_graph_result(dy->graph, dy->type, node->in[i]->shape);
  graft_graph_append(grad);
  for (int i = 0; i < GRAFT_MAX_OUTPUTS && grad.out[i] != NULL; i++)
    contribute(gradients, node->in[i], grad.out[i]);
}

typedef void Rule(Gradients gradients, const GraftNode *node, GraftTensor *dy);

#define OWN_RULE(id, kernel, name, derive, ...) [GRAFT_OP_##id] = (derive),
static Rule *const own_rules[GRAFT_N_OPS] = {GRAFT_OPS(OWN_RULE) GRAFT_OPTIONAL_OPS(OWN_RULE)};

static void
derive_node(Gradients gradients, const GraftNode *node, GraftTensor *dy)
{
  const GraftOpInfo *info = &graft_ops[node->op];
  Rule *rule = info->gradient.of != 0 ? derive_by_table : own_rules[node->op];
  guint frozen = rule == NULL && info->passes == 0 ? ALL_OPERANDS : info->frozen;

  for (int i = 0; i < GRAFT_MAX_INPUTS; i++)
    if (frozen & IN(i))
      graft_graph_require(dy->graph, !wanted(node->in[i]),
                          _("Graft cannot train an operand of “%s”."), info->name);
  if (rule != NULL)
    rule(gradients, node, dy);
  for (int i = 0; i < GRAFT_MAX_INPUTS; i++)
    if (info->passes & IN(i))
      contribute(gradients, node->in[i], dy);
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
are_disjoint(const GSList *slices, const GraftTensor *x)
{
  gint64 rows = ((const GraftNode *) slices->data)->params.slice.rows, end = 0;

  for (; slices != NULL; slices = slices->next) {
    const GraftNode *slice = slices->data;
    gint64 first = slice->params.slice.first;

    if (slice->params.slice.rows != rows || first < end ||
        (rows != graft_rows(x) &&
         (graft_channels(slice->result) != graft_channels(x) || first % graft_channels(x) != 0)))
      return FALSE;
    end = first + graft_elements(slice->result) / rows;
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

  if (gradients[x->id] != NULL || !are_disjoint(slices, x)) {
    for (; slices != NULL; slices = slices->next)
      derive_node(gradients, slices->data, gradients[((GraftNode *) slices->data)->result->id]);
    return;
  }
  if (graft_elements(first->result) == graft_elements(x)) { /* only the shape differs */
    derive(gradients, x,
           (GraftNode){GRAFT_OP_SLICE, first->params, .in = {gradients[first->result->id]}});
    return;
  }

  for (; slices != NULL; slices = slices->next) {
    const GraftNode *slice = slices->data;

    add_zeros_until(&pieces, slice->params.slice.first);
    add_piece(&pieces, gradients[slice->result->id]);
  }
  add_zeros_until(&pieces, graft_elements(x) / pieces.rows);
  gradients[x->id] = pieces.dx;
}

/* Adds what @node found for its trained operands to the parameter buffer, which frees those buffers
 * early. */
static void
accumulate_parameters(Gradients gradients, const GraftNode *node)
{
  for (int i = 0; i < GRAFT_MAX_INPUTS; i++) {
    const GraftTensor *trained = node->in[i];

    if (trained == NULL || trained->role != GRAFT_ROLE_PARAMETER || gradients[trained->id] == NULL)
      continue;
    graft_graph_append((GraftNode){
      .op = GRAFT_OP_ACCUMULATE,
      .in = {g_steal_pointer(&gradients[trained->id])},
      .out = {gradient_slot(trained)},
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
    const GraftTensor *x = node->in[SLICE_X], *y = node->result;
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
    accumulate_parameters(gradients, node);
  }
  graft_graph_end_block(graph);
}
