#include "train/distributed/all-reduce.h"

#include "cuda/nccl.h"

struct GraftReducer {
  GraftCrew *crew;
  const GraftSetup *setup;
  GraftNccl *nccl; /* or else: */
  float *gradients;
  gulong on_break;
};

static GraftDeviceAddress
locate_gradients(const GraftReducer *self)
{
  return graft_engine_locate_plane(self->setup->pipeline->engine, GRAFT_PLANE_GRADIENTS);
}

static gboolean
give_up(GraftReducer *self, GError *cause, GError **error)
{
  graft_crew_break(self->crew, cause);
  g_propagate_error(error, cause);
  return FALSE;
}

/* The second agreement holds every rank back until all have launched: one that went on to load a
 * kernel could block the driver for a thread whose launch its own card is waiting for. */
static gboolean
sum_on_cards(GraftReducer *self, GError **error)
{
  GError *cause = NULL;

  if (!graft_crew_agree(self->crew, error))
    return FALSE;
  if (!graft_nccl_sum(self->nccl, locate_gradients(self), self->setup->lora->elements, &cause))
    return give_up(self, cause, error);
  return graft_crew_agree(self->crew, error);
}

static gboolean
sum_on_host(GraftReducer *self, GError **error)
{
  GraftEngine *engine = self->setup->pipeline->engine;

  if (!graft_engine_read_plane(engine, GRAFT_PLANE_GRADIENTS, self->gradients, error) ||
      !graft_crew_agree(self->crew, error) ||
      !self->crew->sum(self->crew, self->gradients, self->setup->lora->elements, error))
    return FALSE;
  graft_engine_write_plane(engine, GRAFT_PLANE_GRADIENTS, self->gradients);
  return TRUE;
}

gboolean
graft_reducer_sum(GraftReducer *self, GError **error)
{
  return self->nccl != NULL ? sum_on_cards(self, error) : sum_on_host(self, error);
}

/* If any rank has a @problem with NCCL, all get one. */
static gboolean
share_problem(GraftReducer *self, GError **problem, GError **error)
{
  char mine[1024] = "";
  g_autofree char *all = g_malloc0_n(self->crew->size, sizeof mine);

  if (*problem != NULL)
    g_strlcpy(mine, (*problem)->message, sizeof mine);
  if (!graft_crew_gather(self->crew, mine, all, sizeof mine, error))
    return FALSE;
  for (int rank = 0; *problem == NULL && rank < self->crew->size; rank++)
    if (all[rank * sizeof mine] != '\0')
      (void) graft_fail(problem, _("Rank %d: %s"), rank, all + rank * sizeof mine);
  return TRUE;
}

/* NCCL connects and allocates during its first sum, which should not be that of a step. */
static gboolean
rehearse(GraftReducer *self, GError **problem, GError **error)
{
  GraftBackend *backend = self->setup->device->backend;
  float size = (float) self->crew->size, value = (float) self->crew->seat.index + 1;
  GError *cause = NULL;

  graft_engine_clear_plane(self->setup->pipeline->engine, GRAFT_PLANE_GRADIENTS);
  backend->upload(backend, locate_gradients(self), &value, sizeof value);
  if (!sum_on_cards(self, error))
    return FALSE;
  backend->download(backend, &value, locate_gradients(self), sizeof value);
  if (!backend->wait(backend, &cause))
    return give_up(self, cause, error);
  if (value != size * (size + 1) / 2)
    (void) graft_fail(problem, _("NCCL gives wrong sums here. Try with NCCL_P2P_DISABLE=1."));
  return share_problem(self, problem, error);
}

static void
on_break(GCancellable *broken, gpointer nccl)
{
  graft_nccl_abort(nccl);
}

/* A @problem is no failure: the host is left. */
static gboolean
connect_cards(GraftReducer *self, GError **problem, GError **error)
{
  GraftCrew *crew = self->crew;
  g_autofree GraftNcclId *ids = g_new0(GraftNcclId, crew->size);
  GraftNcclId id = {0};

  self->nccl =
    graft_nccl_open(self->setup->device->backend, self->setup->options->cuda_libraries, problem);
  if (self->nccl != NULL && graft_crew_leads(crew))
    graft_nccl_invite(self->nccl, &id, problem);
  if (!share_problem(self, problem, error) || !graft_crew_gather(crew, &id, ids, sizeof id, error))
    return FALSE;
  if (*problem != NULL)
    return TRUE;

  graft_nccl_join(self->nccl, ids[0], crew->seat.index, crew->size, problem);
  self->on_break = g_cancellable_connect(crew->broken, G_CALLBACK(on_break), self->nccl, NULL);
  return share_problem(self, problem, error) &&
         (*problem != NULL || rehearse(self, problem, error));
}

static void
disconnect_cards(GraftReducer *self)
{
  g_cancellable_disconnect(self->crew->broken, self->on_break);
  self->on_break = 0;
  g_clear_pointer(&self->nccl, graft_nccl_free);
}

GraftReducer *
graft_reducer_new(GraftCrew *crew, const GraftSetup *setup, const GraftChannel *channel,
                  GError **error)
{
  g_autoptr(GraftReducer) self = g_new0(GraftReducer, 1);
  g_autoptr(GError) problem = NULL;

  self->crew = crew;
  self->setup = setup;
  if (!graft_crew_agree(crew, error) ||
      (setup->device->card >= 0 && !connect_cards(self, &problem, error)))
    return NULL;
  if (problem != NULL) {
    graft_channel_notice(channel,
                         _("%s The cards’ gradients are added up by the processor instead, which "
                           "is slower."),
                         problem->message);
    disconnect_cards(self);
  }
  if (self->nccl == NULL)
    self->gradients = g_new(float, setup->lora->elements);
  return g_steal_pointer(&self);
}

void
graft_reducer_free(GraftReducer *self)
{
  disconnect_cards(self);
  g_free(self->gradients);
  g_free(self);
}
