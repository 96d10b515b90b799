#include "plan/occupancy.h"

#include "graph/area.h"
#include "graph/operands.h"

typedef struct GraftStay {
  int place;
  GSList *written; /* its parts, the latest first */
} Stay;

GraftOccupancy
graft_occupancy_new(const GraftGraph *graph)
{
  return (GraftOccupancy){g_new0(Stay, graph->tensors->len), graph->tensors->len};
}

void
graft_occupancy_clear(GraftOccupancy *self)
{
  for (guint id = 0; id < self->count; id++)
    g_slist_free(self->stays[id].written);
  g_free(self->stays);
}

void
graft_occupancy_write(GraftOccupancy *self, const GraftTensor *part, int place, gboolean intact)
{
  Stay *stay = &self->stays[part->whole->id];

  if (!intact || stay->place != place)
    g_clear_slist(&stay->written, NULL);
  stay->place = place;
  stay->written = g_slist_prepend(stay->written, (gpointer) part);
}

void
graft_occupancy_move(GraftOccupancy *self, const GraftTensor *whole, int from, int to)
{
  if (self->stays[whole->id].place == from)
    self->stays[whole->id].place = to;
}

/* A free operation writes nothing, so its result is there if its operands are. */
static gboolean
holds_area(const Stay *stay, const GraftTensor *tensor, GraftArea area)
{
  const GraftNode *producer = tensor->producer;

  area = graft_area_within(area, graft_area(tensor));
  if (producer == NULL || graft_area_is_empty(area))
    return TRUE;
  if (graft_node_is_free(producer))
    return holds_area(stay, producer->in[CONCAT_A], area) &&
           (producer->in[CONCAT_B] == NULL || holds_area(stay, producer->in[CONCAT_B], area));
  for (const GSList *written = stay->written; written != NULL; written = written->next)
    if (graft_areas_meet(area, graft_area(written->data)))
      return written->data == tensor;
  return FALSE;
}

gboolean
graft_occupancy_holds(const GraftOccupancy *self, const GraftTensor *tensor, int place)
{
  const GraftTensor *whole = tensor->whole;

  if (whole == NULL || whole->role == GRAFT_ROLE_INPUT)
    return TRUE;
  return self->stays[whole->id].place == place &&
         holds_area(&self->stays[whole->id], tensor, graft_area(tensor));
}
