/* Lets tensors lie within one another, so that slices and concatenations need no copies.
 *
 * Every tensor is a rectangle of rows and channels. Those that a slice, a concatenation or a sum in
 * place ties together form a group, whose bounding box becomes their base tensor. A tie is left
 * out, and its operation copies after all, if it would lay different values on one spot, or give a
 * pitch to an operation that takes none. It looks at the graph alone, like simplify.c. */
#include "graph/area.h"
#include "graph/graph.h"
#include "graph/operands.h"

/* Parts start at multiples of so many elements, which keeps a GPU's widest loads aligned. */
#define GRAIN 8

#define ANY_BLOCK G_MAXUINT

typedef struct {
  GPtrArray *group;  /* the tensors that it is tied to, itself included; or NULL */
  gboolean is_dense; /* an operation needs its rows to lie end to end */
  guint readers;     /* that look at its values */
} Facts;

typedef struct {
  Facts *facts; /* by tensor id */
  GPtrArray *groups;
} Aliaser;

static GPtrArray *
group_of(Aliaser *self, GraftTensor *tensor)
{
  GPtrArray **group = &self->facts[tensor->id].group;

  if (*group == NULL) {
    *group = g_ptr_array_new();
    g_ptr_array_add(*group, tensor);
    g_ptr_array_add(self->groups, *group);
  }
  return *group;
}

static GraftArea
bounds(const GPtrArray *group)
{
  GraftArea all = graft_area(group->pdata[0]);

  for (guint i = 1; i < group->len; i++)
    all = graft_area_around(all, graft_area(group->pdata[i]));
  return all;
}

static void
move(GPtrArray *group, GraftCorner from, GraftCorner to)
{
  for (guint i = 0; i < group->len; i++) {
    GraftTensor *tensor = group->pdata[i];

    tensor->corner.row += to.row - from.row;
    tensor->corner.channel += to.channel - from.channel;
  }
}

static gboolean
may_be_part(const GraftTensor *tensor)
{
  return tensor->role == GRAFT_ROLE_COMPUTED && tensor->port == NULL &&
         graft_channels(tensor) % GRAIN == 0;
}

static gboolean
takes_pitch(const Aliaser *self, const GraftTensor *tensor, GraftArea base)
{
  return !self->facts[tensor->id].is_dense || graft_rows(tensor) == 1 ||
         graft_channels(tensor) == base.right - base.left;
}

/* Whether @tensor's group can grow to @base. One that reaches beyond the tensor must all come
 * from @block: tying it on would otherwise keep memory for work that is long over, or far ahead. */
static gboolean
may_grow(Aliaser *self, GraftTensor *tensor, GraftArea base, guint block)
{
  const GPtrArray *group = group_of(self, tensor);
  gboolean overhangs = !graft_area_equal(bounds(group), graft_area(tensor));

  for (guint i = 0; i < group->len; i++) {
    const GraftTensor *member = group->pdata[i];

    if (member->role != GRAFT_ROLE_COMPUTED || !takes_pitch(self, member, base) ||
        (overhangs && block != ANY_BLOCK && (block == 0 || member->producer->block != block)))
      return FALSE;
  }
  return TRUE;
}

/* Whether two groups meet anywhere but in @shared. */
static gboolean
collide(const GPtrArray *one, const GPtrArray *other, GraftArea shared)
{
  for (guint i = 0; i < one->len; i++) {
    for (guint k = 0; k < other->len; k++) {
      GraftArea both = graft_area_within(graft_area(one->pdata[i]), graft_area(other->pdata[k]));

      if (!graft_area_is_empty(both) && !graft_area_equal(both, graft_area_within(both, shared)))
        return TRUE;
    }
  }
  return FALSE;
}

static void
add_member(Aliaser *self, GPtrArray *group, GraftTensor *tensor)
{
  g_ptr_array_add(group, tensor);
  self->facts[tensor->id].group = group;
}

static void
merge(Aliaser *self, GPtrArray *into, GPtrArray *from)
{
  for (guint i = 0; i < from->len; i++)
    add_member(self, into, from->pdata[i]);
  g_ptr_array_set_size(from, 0);
}

static void
tie_slice(Aliaser *self, const GraftNode *node)
{
  GraftTensor *x = node->in[SLICE_X], *y = node->result;
  GraftCorner corner;

  if (!(may_be_part(x) || (x->role == GRAFT_ROLE_INPUT && graft_channels(x) % GRAIN == 0)) ||
      !may_be_part(y) || !graft_node_find_part(node, SLICE_X, &corner) ||
      corner.channel % GRAIN != 0 || !takes_pitch(self, y, bounds(group_of(self, x))))
    return;
  y->corner = graft_corner_plus(x->corner, corner);
  add_member(self, group_of(self, x), y);
  self->facts[x->id].readers--;
}

static void
tie_concatenation(Aliaser *self, const GraftNode *node)
{
  GraftTensor *a = node->in[CONCAT_A], *b = node->in[CONCAT_B], *y = node->result;
  GraftCorner corner;

  if (!may_be_part(a) || !may_be_part(b) || !may_be_part(y) ||
      !graft_node_find_part(node, CONCAT_B, &corner))
    return;

  GPtrArray *first = group_of(self, a), *second = group_of(self, b);
  GraftCorner next = graft_corner_plus(a->corner, corner);

  if (first != second)
    move(second, b->corner, next);

  GraftArea base = graft_area_around(bounds(first), bounds(second));
  if (b->corner.row != next.row || b->corner.channel != next.channel || !takes_pitch(self, y, base))
    return;
  if (first != second) {
    if (!may_grow(self, a, base, node->block) || !may_grow(self, b, base, node->block) ||
        collide(first, second, (GraftArea){0}))
      return;
    merge(self, first, second);
  }
  y->corner = a->corner;
  add_member(self, first, y);
  self->facts[a->id].readers--;
  self->facts[b->id].readers--;
}

/* Whether nothing but one operation looks at any of the values in @tensor's place. */
static gboolean
is_overwritable(Aliaser *self, GraftTensor *tensor)
{
  const GPtrArray *group = group_of(self, tensor);

  for (guint i = 0; i < group->len; i++) {
    const GraftTensor *member = group->pdata[i];

    if (graft_areas_meet(graft_area(member), graft_area(tensor)) &&
        self->facts[member->id].readers > (member == tensor ? 1 : 0))
      return FALSE;
  }
  return TRUE;
}

/* A matmul adds onto its addend only where that lies. For tensors on their own, plans see to it. */
static gboolean
tie_sum(Aliaser *self, const GraftNode *node)
{
  GraftTensor *addend = node->in[MATMUL_ADDEND], *y = node->result;

  if (addend == NULL || !may_be_part(addend) || !may_be_part(y) ||
      !graft_node_may_overwrite(node, MATMUL_ADDEND) || graft_channels(addend) != graft_channels(y))
    return FALSE;

  GPtrArray *before = group_of(self, addend), *after = group_of(self, y);
  if (before == after || before->len + after->len == 2 || !is_overwritable(self, addend))
    return FALSE;
  move(after, y->corner, addend->corner);

  GraftArea base = graft_area_around(bounds(before), bounds(after));
  guint block = MIN(before->len, after->len) == 1 ? ANY_BLOCK : node->block;

  if (!may_grow(self, addend, base, block) || !may_grow(self, y, base, block) ||
      collide(before, after, graft_area(y)))
    return FALSE;
  merge(self, before, after);
  self->facts[addend->id].readers--;
  return TRUE;
}

static void
gather_facts(Facts *facts, const GraftNode *node)
{
  for (int i = 0; i < GRAFT_N_OPERANDS; i++) {
    const GraftTensor *operand = graft_node_operand(node, i);

    if (operand != NULL) {
      facts[operand->id].is_dense |= !graft_node_takes_pitch(node, i);
      facts[operand->id].readers += i < GRAFT_MAX_INPUTS ? 1 : 0;
    }
  }
}

/* An input is its own base, since it arrives in one piece. */
static void
create_base(GraftGraph *graph, GPtrArray *group)
{
  GraftTensor *first = group->pdata[0], *base = first;
  GraftArea all = bounds(group);

  move(group, (GraftCorner){all.top, all.left}, (GraftCorner){0});
  if (group->len > 1 && first->role == GRAFT_ROLE_COMPUTED) {
    base = g_new(GraftTensor, 1);
    *base = (GraftTensor){graph, first->id, GRAFT_ROLE_COMPUTED, first->type,
                          .shape = GRAFT_SHAPE(all.bottom - all.top, all.right - all.left)};
    g_ptr_array_add(graph->bases, base);
  }
  for (guint i = 0; i < group->len; i++)
    if (group->pdata[i] != base)
      ((GraftTensor *) group->pdata[i])->base = base;
}

static gboolean
is_matmul(const GraftNode *node)
{
  return node->op == GRAFT_OP_MATMUL || node->op == GRAFT_OP_CONV ||
         node->op == GRAFT_OP_CONV_INPUT_GRAD;
}

void
graft_graph_find_parts(GraftGraph *graph)
{
  if (graph->bases != NULL || graph->error != NULL)
    return;

  g_autofree Facts *facts = g_new0(Facts, graph->tensors->len);
  g_autoptr(GPtrArray) groups = g_ptr_array_new_with_free_func((GDestroyNotify) g_ptr_array_unref);
  GraftNode *const *nodes = (GraftNode *const *) graph->nodes->pdata;
  Aliaser self = {facts, groups};

  graph->bases = g_ptr_array_new_with_free_func(g_free);
  for (guint n = 0; n < graph->nodes->len; n++)
    gather_facts(facts, nodes[n]);
  for (guint n = 0; n < graph->nodes->len; n++) {
    if (nodes[n]->op == GRAFT_OP_SLICE)
      tie_slice(&self, nodes[n]);
    else if (nodes[n]->op == GRAFT_OP_CONCAT)
      tie_concatenation(&self, nodes[n]);
  }

  /* A run of sums is tied from whichever of its ends is a part. */
  for (guint n = 0; n < graph->nodes->len; n++)
    for (const GraftNode *sum = nodes[n]; sum != NULL && is_matmul(sum) && tie_sum(&self, sum);)
      sum = sum->in[MATMUL_ADDEND]->producer;

  for (guint i = 0; i < groups->len; i++)
    if (((GPtrArray *) groups->pdata[i])->len > 0)
      create_base(graph, groups->pdata[i]);
}
