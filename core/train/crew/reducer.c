#include "train/crew/reducer.h"

struct GraftReducer {
  GraftCrew *crew;
  const GraftSetup *setup;
  float *gradients;
};

gboolean
graft_reducer_sum(GraftReducer *self, GError **error)
{
  GraftEngine *engine = self->setup->pipeline->engine;

  if (!graft_engine_read_plane(engine, GRAFT_PLANE_GRADIENTS, self->gradients, error) ||
      !graft_crew_agree(self->crew, error) ||
      !self->crew->sum(self->crew, self->gradients, self->setup->lora->elements, error))
    return FALSE;
  graft_engine_write_plane(engine, GRAFT_PLANE_GRADIENTS, self->gradients);
  return TRUE;
}

GraftReducer *
graft_reducer_new(GraftCrew *crew, const GraftSetup *setup, const GraftChannel *channel,
                  GError **error)
{
  GraftReducer self = {crew, setup, g_new(float, setup->lora->elements)};
  return g_memdup2(&self, sizeof self);
}

void
graft_reducer_free(GraftReducer *self)
{
  g_free(self->gradients);
  g_free(self);
}
