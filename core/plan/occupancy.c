/* A segment tree over time. Two lifetimes meet if either begins during the other, so each node
 * keeps the ranges of those that begin in its span, and of those that last for all of it. A search
 * thus reads a few lists in which neighbours have merged, however long the plan is. */
#include "plan/occupancy.h"

#include <string.h>

#define MAX_DEPTH 33

typedef struct {
  gsize begin, end;
} Range;

/* In order, with a gap between any two. */
typedef struct {
  Range *ranges;
  guint count, capacity;
} RangeSet;

typedef struct {
  RangeSet beginning, lasting;
} Node;

/* Node i has the children 2i and 2i + 1, and the leaves are the second half. */
struct GraftOccupancy {
  gsize n_leaves;
  Node nodes[];
};

GraftOccupancy *
graft_occupancy_new(guint duration)
{
  GraftOccupancy *self = g_malloc0(sizeof *self + 2 * sizeof(Node) * duration);

  self->n_leaves = duration;
  return self;
}

void
graft_occupancy_free(GraftOccupancy *self)
{
  for (gsize i = 0; i < 2 * self->n_leaves; i++) {
    g_free(self->nodes[i].beginning.ranges);
    g_free(self->nodes[i].lasting.ranges);
  }
  g_free(self);
}

/* Of the first range that does not end before @offset. */
static guint
find(const RangeSet *set, gsize offset)
{
  guint low = 0, high = set->count;

  while (low < high) {
    guint middle = (low + high) / 2;

    if (set->ranges[middle].end < offset)
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}

/* FALSE if @set had all of @range already. */
static gboolean
add(RangeSet *set, Range range)
{
  guint first = find(set, range.begin), end = first;

  for (; end < set->count && set->ranges[end].begin <= range.end; end++) {
    Range other = set->ranges[end];

    if (other.begin <= range.begin && range.end <= other.end)
      return FALSE;
    range = (Range){MIN(range.begin, other.begin), MAX(range.end, other.end)};
  }
  if (end == first && set->count == set->capacity)
    set->ranges = g_renew(Range, set->ranges, set->capacity = MAX(2 * set->capacity, 4));
  if (end != first + 1)
    memmove(set->ranges + first + 1, set->ranges + end, (set->count - end) * sizeof(Range));
  set->ranges[first] = range;
  set->count += first + 1 - end;
  return TRUE;
}

/* The ranges of a set that a search has yet to pass. */
typedef struct {
  const Range *next, *end;
} Cursor;

static int
add_cursor(Cursor *cursors, int count, const RangeSet *set)
{
  if (set->count > 0)
    cursors[count++] = (Cursor){set->ranges, set->ranges + set->count};
  return count;
}

/* Goes round the sets until none has anything in the way. */
static gsize
find_gap(Cursor *cursors, int count, gsize size)
{
  gsize offset = 0;

  for (int i = 0, clear = 0; clear < count; i = i + 1 < count ? i + 1 : 0) {
    Cursor *cursor = &cursors[i];
    gsize before = offset;

    for (; cursor->next < cursor->end && cursor->next->begin < offset + size; cursor->next++)
      offset = MAX(offset, cursor->next->end);
    clear = offset == before ? clear + 1 : 1;
  }
  return offset;
}

/* Lists the fewest nodes whose spans make up @life. */
static int
divide(GraftOccupancy *self, GraftLifetime life, Node **nodes)
{
  int count = 0;

  for (gsize low = self->n_leaves + life.first, high = self->n_leaves + life.last + 1; low < high;
       low /= 2, high /= 2) {
    if (low % 2 == 1)
      nodes[count++] = &self->nodes[low++];
    if (high % 2 == 1)
      nodes[count++] = &self->nodes[--high];
  }
  return count;
}

gsize
graft_occupancy_take(GraftOccupancy *self, GraftLifetime life, gsize size)
{
  Node *spans[2 * MAX_DEPTH];
  Cursor cursors[3 * MAX_DEPTH];
  int n_spans = divide(self, life, spans), count = 0;
  gsize leaf = self->n_leaves + life.first;

  for (int i = 0; i < n_spans; i++)
    count = add_cursor(cursors, count, &spans[i]->beginning);
  for (gsize node = leaf; node > 0; node /= 2)
    count = add_cursor(cursors, count, &self->nodes[node].lasting);

  gsize offset = find_gap(cursors, count, size);
  Range range = {offset, offset + size};

  for (int i = 0; i < n_spans; i++)
    add(&spans[i]->lasting, range);
  for (gsize node = leaf; node > 0 && add(&self->nodes[node].beginning, range);)
    node /= 2;
  return offset;
}
