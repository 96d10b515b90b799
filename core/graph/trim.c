/* Stops computing tokens that lead nowhere. Where a network keeps only some tokens of its last
 * block, the others are needed there as keys and values, and for nothing that comes after. */
#include "graph/operands.h"
#include "graph/ops.h"

/* Of each sample's tokens. It is empty if @end is 0. */
typedef struct {
  gint64 first, end;
} Span;

static Span
all_of(const GraftTensor *tensor)
{
  return (Span){0, graft_tokens(tensor)};
}

static void
want(Span *wanted, const GraftTensor *tensor, Span span)
{
  Span *so_far = &wanted[tensor->id];

  *so_far =
    so_far->end == 0 ? span : (Span){MIN(so_far->first, span.first), MAX(so_far->end, span.end)};
}

/* A join of which only one side is wanted becomes a slice of that side. */
static void
undo_join(GraftNode *node, Span span)
{
  gint64 border = graft_tokens(node->in[CONCAT_A]);

  if (span.first < border && span.end > border)
    return;
  node->op = GRAFT_OP_SLICE;
  if (span.first >= border) {
    node->in[SLICE_X] = node->in[CONCAT_B];
    node->params.slice.first = -border * graft_channels(node->result);
  }
  node->in[CONCAT_B] = NULL;
}

/* Passes on what is wanted of @node's result, which becomes what the node will make. Returns its
 * tokenwise inputs. */
static guint
demand(Span *wanted, GraftNode *node)
{
  const GraftTensor *y = node->result;
  Span *span = &wanted[y->id];

  if (y->port != NULL || y->role != GRAFT_ROLE_COMPUTED)
    *span = all_of(y);
  if (span->end == 0)
    return 0;
  if (graft_moves_tokens(node, GRAFT_OP_CONCAT))
    undo_join(node, *span);
  if (graft_moves_tokens(node, GRAFT_OP_SLICE)) {
    gint64 skipped = node->params.slice.first / graft_channels(y);

    want(wanted, node->in[SLICE_X], (Span){skipped + span->first, skipped + span->end});
    return 0;
  }

  guint tokenwise = graft_tokenwise_inputs(node);
  if (tokenwise == 0)
    *span = all_of(y);
  for (int i = 0; i < GRAFT_MAX_INPUTS; i++)
    if (node->in[i] != NULL)
      want(wanted, node->in[i], tokenwise & IN(i) ? *span : all_of(node->in[i]));
  return tokenwise;
}

static GraftShape
shape_for(const GraftTensor *tensor, Span span)
{
  return GRAFT_SHAPE(graft_batch(tensor), span.end - span.first, graft_channels(tensor));
}

static gint64
first_held(const Span *wanted, const GraftTensor *tensor)
{
  return tensor->producer != NULL ? wanted[tensor->id].first : 0;
}

/* Makes @node give only its wanted tokens. What it reads may have been cut already. */
static void
cut(const Span *wanted, GraftNode *node, guint tokenwise)
{
  GraftTensor *y = node->result;
  Span span = wanted[y->id];
  gint64 count = span.end - span.first;

  if (graft_moves_tokens(node, GRAFT_OP_SLICE))
    node->params.slice.first +=
      (span.first - first_held(wanted, node->in[SLICE_X])) * graft_channels(y);
  if (count == graft_tokens(y))
    return;

  for (int i = 0; i < GRAFT_MAX_INPUTS; i++)
    if (tokenwise & IN(i) && node->in[i] != NULL && graft_tokens(node->in[i]) > count)
      node->in[i] = graft_op_tokens(node->in[i], span.first - first_held(wanted, node->in[i]),
                                    shape_for(node->in[i], span));
  y->shape = shape_for(y, span);
  if (node->op == GRAFT_OP_MATMUL)
    node->params.matmul.m = graft_rows(y);
  else if (node->op == GRAFT_OP_CONCAT)
    node->params.slice.rows = graft_rows(y);
  else if (node->op == GRAFT_OP_ATTENTION)
    node->out[ATTENTION_DENOMINATORS]->shape.dims[2] = count;
}

void
graft_graph_trim(GraftGraph *graph)
{
  g_autofree Span *wanted = g_new0(Span, graph->tensors->len);
  gsize count = 0;
  g_autofree GraftNode **nodes = (GraftNode **) g_ptr_array_steal(graph->nodes, &count);

  g_autofree guint *tokenwise = g_new0(guint, count + 1);

  for (gsize n = count; n-- > 0;)
    tokenwise[n] = demand(wanted, nodes[n]);
  for (gsize n = 0; n < count; n++) {
    graph->block = nodes[n]->block;
    if (wanted[nodes[n]->result->id].end > 0)
      cut(wanted, nodes[n], tokenwise[n]);
    g_ptr_array_add(graph->nodes, nodes[n]);
  }
  graft_graph_end_block(graph);
}
