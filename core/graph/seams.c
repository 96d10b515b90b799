/* Lets a batch's tokens be joined and split where they lie.
 *
 * With one sample after another, the two sides of a join alternate, and neither is a part of it. So
 * a joined tensor gets a seam instead: all rows of one side, then all of the other. Operations that
 * go token by token pass the seam on to their results, and attention reads across it. The tensors
 * that must thus agree form a group. A group keeps the plain order if anything else meets it. */
#include "graph/graph.h"
#include "graph/operands.h"

#define UNDECIDED 0
#define PLAIN (-1)

/* By tensor id. */
typedef struct {
  guint root;  /* another of its group, or itself */
  gint64 seam; /* the root's counts: tokens before it, or one of the above */
} Member;

static Member *
find_root(Member *members, const GraftTensor *tensor)
{
  guint id = tensor->id;

  while (members[id].root != id)
    id = members[id].root = members[members[id].root].root;
  return &members[id];
}

static void
request_seam(Member *members, const GraftTensor *tensor, gint64 seam)
{
  Member *root = find_root(members, tensor);

  if (seam != UNDECIDED)
    root->seam = root->seam == UNDECIDED || root->seam == seam ? seam : PLAIN;
}

static void
unite(Member *members, const GraftTensor *a, const GraftTensor *b)
{
  Member *other = find_root(members, b);

  request_seam(members, a, other->seam);
  other->root = find_root(members, a)->root;
}

/* The seam that would make a slice of tokens one of its sides. */
static gint64
seam_beside(const GraftNode *slice)
{
  gint64 first = slice->params.slice.first / graft_channels(slice->result),
         end = first + graft_tokens(slice->result);

  return first == 0 ? end : end == graft_tokens(slice->in[SLICE_X]) ? first : PLAIN;
}

/* A bit for each input whose rows must lie as the result's do. */
static guint
inputs_in_order_of_result(const GraftNode *node)
{
  const GraftTensor *y = node->result;

  if (node->op == GRAFT_OP_ATTENTION)
    return IN(ATTENTION_Q);
  if (node->op == GRAFT_OP_SLICE) /* of channels, or only to change the shape or the type */
    return graft_has_same_tokens(node->in[SLICE_X], y) &&
               (node->params.slice.rows == graft_rows(y) ||
                graft_moves_tokens(node, GRAFT_OP_SLICE))
             ? IN(SLICE_X)
             : 0;
  return graft_tokenwise_inputs(node);
}

/* Notes what @node asks of its operands' order, and returns a bit for each that may have a seam. */
static guint
relate_operands(Member *members, const GraftNode *node)
{
  GraftTensor *const *in = node->in;
  guint ordered = inputs_in_order_of_result(node);

  for (int i = 0; i < GRAFT_MAX_INPUTS; i++)
    if (ordered & IN(i) && in[i] != NULL)
      unite(members, node->result, in[i]);
  if (node->op == GRAFT_OP_ATTENTION) {
    unite(members, in[ATTENTION_K], in[ATTENTION_V]);
    return IN(ATTENTION_Q) | IN(ATTENTION_K) | IN(ATTENTION_V) | OUT(RESULT);
  }
  if (ordered != 0)
    return ordered | OUT(RESULT);
  if (graft_moves_tokens(node, GRAFT_OP_CONCAT)) {
    request_seam(members, node->result, graft_tokens(in[CONCAT_A]));
    return OUT(RESULT);
  }
  if (graft_moves_tokens(node, GRAFT_OP_SLICE)) {
    request_seam(members, in[SLICE_X], seam_beside(node));
    return IN(SLICE_X);
  }
  return 0;
}

static void
constrain(Member *members, const GraftNode *node)
{
  guint flexible = relate_operands(members, node);

  for (int i = 0; i < GRAFT_N_OPERANDS; i++) {
    const GraftTensor *operand = graft_node_operand(node, i);

    if (operand != NULL && (!(flexible & 1U << i) || operand->role != GRAFT_ROLE_COMPUTED ||
                            operand->port != NULL || graft_batch(operand) == 1))
      request_seam(members, operand, PLAIN);
  }
}

/* Across a seam, the whole batch is joined or split as one run of rows. */
static void
flatten_move(GraftNode *node)
{
  gboolean moves = node->op == GRAFT_OP_CONCAT || node->op == GRAFT_OP_SLICE;

  if (moves && node->in[SLICE_X]->shape.seam.rows != node->result->shape.seam.rows) {
    node->params.slice.first *= node->params.slice.rows;
    node->params.slice.rows = 1;
  }
}

void
graft_graph_find_seams(GraftGraph *graph)
{
  g_autofree Member *members = g_new0(Member, graph->tensors->len);

  for (guint id = 0; id < graph->tensors->len; id++)
    members[id] = (Member){id, UNDECIDED};
  for (guint n = 0; n < graph->nodes->len; n++)
    constrain(members, graph->nodes->pdata[n]);
  for (guint n = 0; n < graph->nodes->len; n++) {
    GraftNode *node = graph->nodes->pdata[n];
    GraftTensor *y = node->result;
    gint64 seam = find_root(members, y)->seam;

    if (seam > 0)
      y->shape.seam = (GraftSeam){seam, seam * graft_batch(y)};
    flatten_move(node);
  }
}
