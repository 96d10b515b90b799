#include "plan/checkpointing.h"

#include "graph/operands.h"

/* Of a base, or of a tensor that lies on its own. */
typedef struct {
  gboolean is_shared;   /* with another block, the caller or a second result */
  gboolean is_read;     /* by the backward pass */
  gboolean is_whole;    /* no part of it may be set aside */
  gsize kept, repeated; /* bytes that are written by operations of either kind */
  gsize price;          /* bytes that must be kept to have it, or to compute it again */
} Facts;

static Facts *
facts_of(Facts *all, const GraftTensor *tensor)
{
  return &all[graft_base(tensor)->id];
}

static void
note_operands(Facts *all, const GraftNode *node)
{
  for (int i = 0; i < GRAFT_MAX_INPUTS; i++) {
    const GraftTensor *x = node->in[i];

    if (!graft_lives_in_arena(x))
      continue;

    Facts *facts = facts_of(all, x);
    facts->is_read |= node->backward;
    facts->is_shared |=
      x->producer == NULL || (!node->backward && x->producer->block != node->block);
    /* A sum in place leaves nothing of its addend to copy. */
    facts->is_whole |= facts == facts_of(all, node->result) && !graft_node_is_free(node);
  }
  for (int i = 0; i < GRAFT_MAX_OUTPUTS && node->out[i] != NULL; i++)
    facts_of(all, node->out[i])->is_shared |=
      node->out[i]->port != NULL || (i != RESULT && node->out[i]->base != NULL);
}

/* The bytes that would have to be kept only so that @node can run again. */
static gsize
price_of_inputs(Facts *all, const GraftNode *node)
{
  gsize price = 0;

  for (int i = 0; i < GRAFT_MAX_INPUTS; i++) {
    const GraftTensor *x = node->in[i];

    if (graft_lives_in_arena(x) && !facts_of(all, x)->is_read)
      price += facts_of(all, x)->is_shared ? graft_bytes(graft_base(x)) : facts_of(all, x)->price;
  }
  return price;
}

/* Such as a norm, a rotation or a gate. What gives one vector for each sample is too small to
 * matter, and may have read a whole weight for it. */
static gboolean
is_elementwise(const GraftNode *node)
{
  return graft_node_flops(node) == 0 && graft_tokens(node->result) > 1;
}

/* A residual sum saves nothing if its operand is kept in its place, and neither does a norm of
 * which only the statistics are needed. */
static gboolean
saves_memory(Facts *all, const GraftNode *node)
{
  for (int i = 1; i < GRAFT_MAX_OUTPUTS && node->out[i] != NULL; i++)
    if (facts_of(all, node->out[i])->is_read && !facts_of(all, node->result)->is_read)
      return FALSE;
  return price_of_inputs(all, node) < graft_bytes(node->result);
}

/* Over few keys, as over a text's, attention is too quick to be worth its memory. */
static gboolean
is_long_attention(const GraftNode *node)
{
  return node->op == GRAFT_OP_ATTENTION &&
         graft_tokens(node->in[ATTENTION_K]) >= graft_tokens(node->in[ATTENTION_Q]);
}

static gboolean
may_repeat(Facts *all, const GraftNode *node, GraftPlanSettings settings)
{
  if (node->block == 0)
    return FALSE;
  if (node->block <= settings.recomputed_blocks)
    return node->block > settings.kept_attentions || !is_long_attention(node);
  return node->block <= settings.elementwise_blocks && is_elementwise(node) &&
         saves_memory(all, node);
}

/* Gives @node's results the fate that they would have if they lay on their own. */
static void
propose(Facts *all, const GraftNode *node, GraftPlanSettings settings, GraftFate *fates)
{
  gboolean is_free = graft_node_is_free(node), repeats = is_free || may_repeat(all, node, settings);

  for (int i = 0; i < GRAFT_MAX_OUTPUTS && node->out[i] != NULL; i++) {
    Facts *facts = facts_of(all, node->out[i]);
    gsize bytes = is_free ? 0 : graft_bytes(node->out[i]);

    fates[node->out[i]->id] = repeats ? GRAFT_FATE_REPEATED : GRAFT_FATE_SET_ASIDE;
    facts->is_whole |= node->block > settings.elementwise_blocks;
    *(repeats ? &facts->repeated : &facts->kept) += bytes;
    facts->price += repeats && !is_free ? price_of_inputs(all, node) : bytes;
  }
}

/* Parts are set aside only if that frees at least as much as is copied. */
static gboolean
stays(const Facts *facts)
{
  return facts->is_shared || facts->kept > (facts->is_whole ? 0 : facts->repeated);
}

/* An operation's other results stay with its first, which repeating it would write again. */
static void
settle(Facts *all, const GraftNode *node, GraftFate *fates)
{
  for (int i = 0; i < GRAFT_MAX_OUTPUTS && node->out[i] != NULL; i++)
    if (stays(facts_of(all, node->out[i])) || stays(facts_of(all, node->result)))
      fates[node->out[i]->id] = GRAFT_FATE_KEPT;
}

GraftFate *
graft_checkpointing_decide(const GraftGraph *graph, GraftPlanSettings settings)
{
  GraftNode *const *nodes = (GraftNode *const *) graph->nodes->pdata;
  GraftFate *fates = g_new0(GraftFate, graph->tensors->len);
  g_autofree Facts *all = g_new0(Facts, graph->tensors->len);

  for (guint n = 0; n < graph->nodes->len; n++)
    note_operands(all, nodes[n]);
  for (guint n = 0; n < graph->nodes->len && !nodes[n]->backward; n++)
    propose(all, nodes[n], settings, fates);
  for (guint n = 0; n < graph->nodes->len && !nodes[n]->backward; n++)
    settle(all, nodes[n], fates);
  return fates;
}
