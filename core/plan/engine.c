#include "plan/engine.h"

struct GraftEngine {
  GraftBackend *backend;
  GraftDeviceAddress memory; /* the planes, then the arena */
  gsize plane_size, arena_size;
  int n_planes;
};

static GraftDeviceAddress
plane_address(const GraftEngine *engine, int plane)
{
  return graft_address_plus(engine->memory, plane * graft_align(engine->plane_size));
}

static gsize
total_size(const GraftEngine *engine)
{
  return engine->n_planes * graft_align(engine->plane_size) + engine->arena_size;
}

GraftEngine *
graft_engine_new(GraftBackend *backend, gsize arena_size, gint64 bank_elements, int n_planes,
                 GError **error)
{
  GraftEngine engine = {backend, {0}, bank_elements * sizeof(float), arena_size, n_planes};

  if (!backend->allocate(backend, total_size(&engine), &engine.memory, error))
    return NULL;
  for (int plane = 0; plane < n_planes; plane++)
    graft_engine_clear_plane(&engine, plane);
  return g_memdup2(&engine, sizeof engine);
}

void
graft_engine_free(GraftEngine *engine)
{
  engine->backend->release(engine->backend, engine->memory, total_size(engine));
  g_free(engine);
}

void
graft_engine_write_plane(GraftEngine *engine, GraftPlane plane, const float *values)
{
  engine->backend->upload(engine->backend, plane_address(engine, plane), values,
                          engine->plane_size);
}

void
graft_engine_read_plane(GraftEngine *engine, GraftPlane plane, float *values)
{
  engine->backend->download(engine->backend, values, plane_address(engine, plane),
                            engine->plane_size);
}

void
graft_engine_clear_plane(GraftEngine *engine, GraftPlane plane)
{
  engine->backend->clear(engine->backend, plane_address(engine, plane), engine->plane_size);
}

static GraftDeviceAddress
locate(const GraftEngine *engine, const GraftPlan *plan, const GraftTensor *tensor, int buffer)
{
  if (buffer != GRAFT_NO_BUFFER)
    return graft_address_plus(plane_address(engine, engine->n_planes),
                              graft_plan_buffer(plan, buffer)->offset);
  if (tensor == NULL)
    return (GraftDeviceAddress){0};
  if (tensor->role == GRAFT_ROLE_FROZEN)
    return engine->backend->map(engine->backend, tensor->stored);
  return graft_address_plus(plane_address(engine, tensor->plane), tensor->offset * sizeof(float));
}

static const GraftPort *
find_port(const GraftPort *ports, const GraftTensor *tensor)
{
  while (ports->name != NULL && !g_str_equal(ports->name, tensor->port))
    ports++;
  return ports;
}

/* Whether all that @tensor needs from outside the plan is there. */
static gboolean
is_bound(const GraftEngine *engine, const GraftTensor *tensor, const GraftPort *ports)
{
  switch (tensor->role) {
  case GRAFT_ROLE_INPUT:
    return find_port(ports, tensor)->input != NULL;
  case GRAFT_ROLE_FROZEN:
    return tensor->stored != NULL;
  case GRAFT_ROLE_BANKED:
    return (int) tensor->plane < engine->n_planes &&
           tensor->offset * sizeof(float) + graft_bytes(tensor) <= engine->plane_size;
  default:
    return tensor->port == NULL || find_port(ports, tensor)->output != NULL;
  }
}

static void
execute(GraftEngine *engine, const GraftPlan *plan, const GraftInstruction *instruction,
        const GraftPort *ports)
{
  GraftBackend *backend = engine->backend;

  if (instruction->action == GRAFT_UPLOAD) {
    const GraftBuffer *buffer = graft_plan_buffer(plan, instruction->out[0]);
    backend->upload(backend, locate(engine, plan, NULL, instruction->out[0]),
                    find_port(ports, buffer->tensor)->input, buffer->size);
  } else if (instruction->action == GRAFT_DOWNLOAD) {
    const GraftBuffer *buffer = graft_plan_buffer(plan, instruction->in[0]);
    backend->download(backend, find_port(ports, buffer->tensor)->output,
                      locate(engine, plan, NULL, instruction->in[0]), buffer->size);
  } else {
    GraftCall call = {instruction->node,
                      .scratch = locate(engine, plan, NULL, instruction->scratch)};

    for (int i = 0; i < GRAFT_MAX_INPUTS; i++)
      call.in[i] = locate(engine, plan, call.node->in[i], instruction->in[i]);
    for (int i = 0; i < GRAFT_MAX_OUTPUTS; i++)
      call.out[i] = locate(engine, plan, call.node->out[i], instruction->out[i]);
    backend->compute(backend, &call);
  }
}

gboolean
graft_engine_run(GraftEngine *engine, const GraftPlan *plan, const GraftPort *ports,
                 GCancellable *cancellable, GError **error)
{
  gboolean bound = plan->arena_size <= engine->arena_size;

  for (guint id = 0; bound && id < plan->graph->tensors->len; id++)
    bound = is_bound(engine, plan->graph->tensors->pdata[id], ports);
  if (!bound)
    return graft_fail(
      error,
      _("A plan was run without its memory or data. This is a bug in Graft; please report it."));

  for (guint time = 0; time < plan->instructions->len; time++) {
    if (g_cancellable_set_error_if_cancelled(cancellable, error))
      return FALSE;
    execute(engine, plan, graft_plan_instruction(plan, time), ports);
  }
  return TRUE;
}
