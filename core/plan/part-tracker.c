#include "plan/part-tracker.h"

#include "graph/area.h"
#include "graph/operands.h"

typedef struct GraftBaseContents {
  int place;
  GSList *written; /* its parts, the latest first */
} Contents;

GraftPartTracker
graft_part_tracker_new(const GraftGraph *graph)
{
  return (GraftPartTracker){g_new0(Contents, graph->tensors->len), graph->tensors->len};
}

void
graft_part_tracker_clear(GraftPartTracker *self)
{
  for (guint id = 0; id < self->count; id++)
    g_slist_free(self->contents[id].written);
  g_free(self->contents);
}

void
graft_part_tracker_write(GraftPartTracker *self, const GraftTensor *part, int place,
                         gboolean intact)
{
  Contents *contents = &self->contents[part->base->id];

  if (!intact || contents->place != place)
    g_clear_slist(&contents->written, NULL);
  contents->place = place;
  contents->written = g_slist_prepend(contents->written, (gpointer) part);
}

void
graft_part_tracker_move(GraftPartTracker *self, const GraftTensor *base, int from, int to)
{
  if (self->contents[base->id].place == from)
    self->contents[base->id].place = to;
}

/* A free operation writes nothing, so its result is there if its operands are. */
static gboolean
holds_area(const Contents *contents, const GraftTensor *tensor, GraftArea area)
{
  const GraftNode *producer = tensor->producer;

  area = graft_area_within(area, graft_area(tensor));
  if (producer == NULL || graft_area_is_empty(area))
    return TRUE;
  if (graft_node_is_free(producer))
    return holds_area(contents, producer->in[CONCAT_A], area) &&
           (producer->in[CONCAT_B] == NULL || holds_area(contents, producer->in[CONCAT_B], area));
  for (const GSList *written = contents->written; written != NULL; written = written->next)
    if (graft_areas_meet(area, graft_area(written->data)))
      return written->data == tensor;
  return FALSE;
}

gboolean
graft_part_tracker_holds(const GraftPartTracker *self, const GraftTensor *tensor, int place)
{
  const GraftTensor *base = tensor->base;

  if (base == NULL || base->role == GRAFT_ROLE_INPUT)
    return TRUE;
  return self->contents[base->id].place == place &&
         holds_area(&self->contents[base->id], tensor, graft_area(tensor));
}
