#include "train/distributed/all-reduce.h"

#include "cuda/nccl.h"

struct GraftAllReduce {
  GraftProcessGroup *group;
  const GraftSetup *setup;
  GraftNccl *nccl; /* or else: */
  float *gradients;
  gulong on_break;
};

static GraftDeviceAddress
locate_gradients(const GraftAllReduce *self)
{
  return graft_engine_locate_slot(self->setup->pipeline->engine, GRAFT_SLOT_GRADIENTS);
}

/* The second agreement holds every rank back until all have launched: one that went on to load a
 * kernel could block the driver for a thread whose launch its own GPU is waiting for. */
static gboolean
sum_on_gpus(GraftAllReduce *self, GError **error)
{
  GError *cause = NULL;

  if (!graft_process_group_agree(self->group, error))
    return FALSE;
  if (!graft_nccl_sum(self->nccl, locate_gradients(self), self->setup->lora->elements, &cause))
    return graft_process_group_break(self->group, cause, error);
  return graft_process_group_agree(self->group, error);
}

static gboolean
sum_on_cpu(GraftAllReduce *self, GError **error)
{
  GraftEngine *engine = self->setup->pipeline->engine;

  if (!graft_engine_read_slot(engine, GRAFT_SLOT_GRADIENTS, self->gradients, error) ||
      !graft_process_group_agree(self->group, error) ||
      !self->group->sum(self->group, self->gradients, self->setup->lora->elements, error))
    return FALSE;
  graft_engine_write_slot(engine, GRAFT_SLOT_GRADIENTS, self->gradients);
  return TRUE;
}

gboolean
graft_all_reduce_gradients(GraftAllReduce *self, GError **error)
{
  return self->nccl != NULL ? sum_on_gpus(self, error) : sum_on_cpu(self, error);
}

/* If any rank has a @problem with NCCL, all get one. */
static gboolean
share_problem(GraftAllReduce *self, GError **problem, GError **error)
{
  char mine[1024] = "";
  g_autofree char *all = g_malloc0_n(self->group->size, sizeof mine);

  if (*problem != NULL)
    g_strlcpy(mine, (*problem)->message, sizeof mine);
  if (!graft_process_group_gather(self->group, mine, all, sizeof mine, error))
    return FALSE;
  for (int rank = 0; *problem == NULL && rank < self->group->size; rank++)
    if (all[rank * sizeof mine] != '\0')
      (void) graft_fail(problem, _("Rank %d: %s"), rank, all + rank * sizeof mine);
  return TRUE;
}

/* NCCL connects and allocates during its first sum, which should not be that of a step. */
static gboolean
warm_up(GraftAllReduce *self, GError **problem, GError **error)
{
  GraftBackend *backend = self->setup->device->backend;
  float size = (float) self->group->size, value = (float) self->group->process_rank.index + 1;
  GError *cause = NULL;

  graft_engine_clear_slot(self->setup->pipeline->engine, GRAFT_SLOT_GRADIENTS);
  backend->upload(backend, locate_gradients(self), &value, sizeof value);
  if (!sum_on_gpus(self, error))
    return FALSE;
  backend->download(backend, &value, locate_gradients(self), sizeof value);
  if (!backend->wait(backend, &cause))
    return graft_process_group_break(self->group, cause, error);
  if (value != size * (size + 1) / 2)
    (void) graft_fail(problem, _("NCCL gives wrong sums here. Try with NCCL_P2P_DISABLE=1."));
  return share_problem(self, problem, error);
}

static void
on_break(GCancellable *broken, gpointer nccl)
{
  graft_nccl_abort(nccl);
}

/* A @problem is no failure: the CPU sums instead. */
static gboolean
connect_gpus(GraftAllReduce *self, GError **problem, GError **error)
{
  GraftProcessGroup *group = self->group;
  g_autofree GraftNcclId *ids = g_new0(GraftNcclId, group->size);
  GraftNcclId id = {0};

  self->nccl =
    graft_nccl_open(self->setup->device->backend, self->setup->options->cuda_libraries, problem);
  if (self->nccl != NULL && graft_is_main_process(group))
    graft_nccl_invite(self->nccl, &id, problem);
  if (!share_problem(self, problem, error) ||
      !graft_process_group_gather(group, &id, ids, sizeof id, error))
    return FALSE;
  if (*problem != NULL)
    return TRUE;

  graft_nccl_join(self->nccl, ids[0], group->process_rank.index, group->size, problem);
  self->on_break = g_cancellable_connect(group->broken, G_CALLBACK(on_break), self->nccl, NULL);
  return share_problem(self, problem, error) && (*problem != NULL || warm_up(self, problem, error));
}

static void
disconnect_gpus(GraftAllReduce *self)
{
  g_cancellable_disconnect(self->group->broken, self->on_break);
  self->on_break = 0;
  g_clear_pointer(&self->nccl, graft_nccl_free);
}

GraftAllReduce *
graft_all_reduce_new(GraftProcessGroup *group, const GraftSetup *setup, const GraftChannel *channel,
                     GError **error)
{
  g_autoptr(GraftAllReduce) self = g_new0(GraftAllReduce, 1);
  g_autoptr(GError) problem = NULL;

  self->group = group;
  self->setup = setup;
  if (!graft_process_group_agree(group, error) ||
      (setup->device->gpu >= 0 && !connect_gpus(self, &problem, error)))
    return NULL;
  if (problem != NULL) {
    graft_channel_notice(channel,
                         _("%s The gradients of the GPUs are summed on the CPU instead, which "
                           "is slower."),
                         problem->message);
    disconnect_gpus(self);
  }
  if (self->nccl == NULL)
    self->gradients = g_new(float, setup->lora->elements);
  return g_steal_pointer(&self);
}

void
graft_all_reduce_free(GraftAllReduce *self)
{
  disconnect_gpus(self);
  g_free(self->gradients);
  g_free(self);
}
