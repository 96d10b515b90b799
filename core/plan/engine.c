#include "plan/engine.h"

typedef struct {
  const GraftTensor *tensor;
  gsize offset;
} Weight;

/* A plan's computations, with their addresses. */
typedef struct {
  gboolean repeats;
  GArray *calls;
  GraftRecording *recording;
} Program;

struct GraftEngine {
  GraftBackend *backend;
  gint64 bank_elements;
  gsize plane_sizes[GRAFT_N_PLANES]; /* 0 for one that no plan uses */
  GHashTable *homes;                 /* a frozen tensor's identity → its Weight */
  GPtrArray *weights;
  GHashTable *programs; /* by plan */
  GraftFootprint footprint;
  GraftDeviceAddress memory; /* the planes, the weights, then the arena; 0 until started */
};

GraftEngine *
graft_engine_new(GraftBackend *backend, gint64 bank_elements)
{
  GraftEngine *engine = g_new0(GraftEngine, 1);

  engine->backend = backend;
  engine->bank_elements = bank_elements;
  engine->plane_sizes[GRAFT_PLANE_MASTERS] = bank_elements * sizeof(float);
  engine->footprint.bank = graft_align(bank_elements * sizeof(float));
  engine->homes = g_hash_table_new(NULL, NULL);
  engine->weights = g_ptr_array_new_with_free_func(g_free);
  engine->programs = g_hash_table_new_full(NULL, NULL, NULL, g_free);
  return engine;
}

static gsize
total_size(const GraftEngine *engine)
{
  return engine->footprint.bank + engine->footprint.weights + engine->footprint.arena;
}

void
graft_engine_free(GraftEngine *engine)
{
  GHashTableIter iter;
  Program *program;

  g_hash_table_iter_init(&iter, engine->programs);
  while (g_hash_table_iter_next(&iter, NULL, (gpointer *) &program)) {
    if (program->recording != NULL)
      engine->backend->forget(engine->backend, program->recording);
    g_clear_pointer(&program->calls, g_array_unref);
  }
  if (engine->memory.value != 0)
    engine->backend->release(engine->backend, engine->memory, total_size(engine));
  g_hash_table_unref(engine->programs);
  g_hash_table_unref(engine->homes);
  g_ptr_array_unref(engine->weights);
  g_free(engine);
}

static void
make_room(GraftEngine *engine, const GraftTensor *tensor)
{
  gsize element = graft_type_size(graft_working_type(tensor));

  if (tensor->role == GRAFT_ROLE_BANKED && engine->plane_sizes[tensor->plane] == 0) {
    engine->plane_sizes[tensor->plane] = engine->bank_elements * element;
    engine->footprint.bank += graft_align(engine->bank_elements * element);
  } else if (tensor->role == GRAFT_ROLE_FROZEN && engine->backend->map == NULL &&
             !g_hash_table_contains(engine->homes, tensor->identity)) {
    Weight *weight = g_memdup2(&(Weight){tensor, engine->footprint.weights}, sizeof(Weight));

    g_ptr_array_add(engine->weights, weight);
    g_hash_table_insert(engine->homes, (gpointer) tensor->identity, weight);
    engine->footprint.weights += graft_align(graft_elements(tensor) * element);
  }
}

void
graft_engine_admit(GraftEngine *engine, const GraftPlan *plan, gboolean repeats)
{
  if (engine->memory.value != 0) /* too late, as running it will say */
    return;
  for (guint id = 0; id < plan->graph->tensors->len; id++)
    make_room(engine, plan->graph->tensors->pdata[id]);
  engine->footprint.arena = MAX(engine->footprint.arena, plan->arena_size);
  g_hash_table_insert(engine->programs, (gpointer) plan,
                      g_memdup2(&(Program){.repeats = repeats}, sizeof(Program)));
}

GraftFootprint
graft_engine_footprint(const GraftEngine *engine)
{
  return engine->footprint;
}

static GraftDeviceAddress
plane_address(const GraftEngine *engine, GraftPlane plane)
{
  gsize offset = 0;

  for (GraftPlane before = 0; before < plane; before++)
    offset += graft_align(engine->plane_sizes[before]);
  return graft_address_plus(engine->memory, offset);
}

static GraftDeviceAddress
weight_address(const GraftEngine *engine, const Weight *weight)
{
  return graft_address_plus(engine->memory, engine->footprint.bank + weight->offset);
}

static GraftDeviceAddress
locate(const GraftEngine *engine, const GraftPlan *plan, const GraftTensor *tensor, int buffer)
{
  if (buffer != GRAFT_NO_BUFFER)
    return graft_address_plus(engine->memory, engine->footprint.bank + engine->footprint.weights +
                                                graft_plan_buffer(plan, buffer)->offset);
  if (tensor == NULL)
    return (GraftDeviceAddress){0};
  if (tensor->role == GRAFT_ROLE_BANKED)
    return graft_address_plus(plane_address(engine, tensor->plane),
                              tensor->offset * graft_type_size(tensor->type));
  if (engine->backend->map != NULL)
    return engine->backend->map(engine->backend, tensor->stored);
  return weight_address(engine, g_hash_table_lookup(engine->homes, tensor->identity));
}

static gboolean
report_misuse(GError **error)
{
  return graft_fail(
    error,
    _("A plan was run without its memory or data. This is a bug in Graft; please report it."));
}

static gboolean
has_all_data(const GraftEngine *engine, const GraftPlan *plan)
{
  for (guint id = 0; id < plan->graph->tensors->len; id++) {
    const GraftTensor *tensor = plan->graph->tensors->pdata[id];

    if ((tensor->role == GRAFT_ROLE_FROZEN && tensor->stored == NULL) ||
        (tensor->role == GRAFT_ROLE_BANKED &&
         tensor->offset + graft_elements(tensor) > engine->bank_elements))
      return FALSE;
  }
  return TRUE;
}

static void
link_program(const GraftEngine *engine, const GraftPlan *plan, Program *program)
{
  program->calls = g_array_sized_new(FALSE, FALSE, sizeof(GraftCall), plan->instructions->len);
  for (guint time = 0; time < plan->instructions->len; time++) {
    const GraftInstruction *instruction = graft_plan_instruction(plan, time);
    GraftCall call = {instruction->node,
                      .scratch = locate(engine, plan, NULL, instruction->scratch)};

    if (instruction->action != GRAFT_COMPUTE)
      continue;
    for (int i = 0; i < GRAFT_MAX_INPUTS; i++)
      call.in[i] = locate(engine, plan, call.node->in[i], instruction->in[i]);
    for (int i = 0; i < GRAFT_MAX_OUTPUTS; i++)
      call.out[i] = locate(engine, plan, call.node->out[i], instruction->out[i]);
    g_array_append_val(program->calls, call);
  }
  if (program->repeats && engine->backend->record != NULL)
    program->recording = engine->backend->record(
      engine->backend, &g_array_index(program->calls, GraftCall, 0), program->calls->len);
}

static gboolean
place_weights(GraftEngine *engine, const GraftProgress *progress, GError **error)
{
  for (guint i = 0; i < engine->weights->len; i++) {
    const Weight *weight = engine->weights->pdata[i];

    if (weight->tensor->stored == NULL)
      return report_misuse(error);
    if (i % 16 == 0 &&
        !graft_progress_report(progress, GRAFT_PHASE_LOADING, i, engine->weights->len, NULL, error))
      return FALSE;
    engine->backend->place(engine->backend, weight_address(engine, weight), weight->tensor);
  }
  return TRUE;
}

gboolean
graft_engine_start(GraftEngine *engine, const GraftProgress *progress, GError **error)
{
  GHashTableIter iter;
  gpointer plan, program;

  if (!engine->backend->allocate(engine->backend, total_size(engine), &engine->memory, error))
    return FALSE;
  engine->backend->clear(engine->backend, engine->memory, engine->footprint.bank);
  if (!place_weights(engine, progress, error))
    return FALSE;

  g_hash_table_iter_init(&iter, engine->programs);
  while (g_hash_table_iter_next(&iter, &plan, &program)) {
    if (g_cancellable_set_error_if_cancelled(graft_progress_cancellable(progress), error))
      return FALSE;
    if (!has_all_data(engine, plan))
      return report_misuse(error);
    link_program(engine, plan, program);
  }
  return graft_engine_wait(engine, error);
}

gboolean
graft_engine_wait(GraftEngine *engine, GError **error)
{
  return engine->backend->wait(engine->backend, error);
}

void
graft_engine_write_plane(GraftEngine *engine, GraftPlane plane, const float *values)
{
  engine->backend->upload(engine->backend, plane_address(engine, plane), values,
                          engine->plane_sizes[plane]);
}

void
graft_engine_clear_plane(GraftEngine *engine, GraftPlane plane)
{
  engine->backend->clear(engine->backend, plane_address(engine, plane), engine->plane_sizes[plane]);
}

gboolean
graft_engine_read_plane(GraftEngine *engine, GraftPlane plane, float *values, GError **error)
{
  engine->backend->download(engine->backend, values, plane_address(engine, plane),
                            engine->plane_sizes[plane]);
  return graft_engine_wait(engine, error);
}

/* Does all of @plan's uploads, or all of its downloads. FALSE if @ports lack one. */
static gboolean
copy_ports(GraftEngine *engine, const GraftPlan *plan, const GraftPort *ports, GraftAction action)
{
  for (guint time = 0; time < plan->instructions->len; time++) {
    const GraftInstruction *instruction = graft_plan_instruction(plan, time);
    const GraftPort *port = ports;

    if (instruction->action != action)
      continue;

    int index = action == GRAFT_UPLOAD ? instruction->out[0] : instruction->in[0];
    const GraftBuffer *buffer = graft_plan_buffer(plan, index);
    GraftDeviceAddress address = locate(engine, plan, NULL, index);

    while (port->name != NULL && !g_str_equal(port->name, buffer->tensor->port))
      port++;
    if (action == GRAFT_UPLOAD && port->input != NULL)
      engine->backend->upload(engine->backend, address, port->input, buffer->size);
    else if (action == GRAFT_DOWNLOAD && port->output != NULL)
      engine->backend->download(engine->backend, port->output, address, buffer->size);
    else
      return FALSE;
  }
  return TRUE;
}

gboolean
graft_engine_submit(GraftEngine *engine, const GraftPlan *plan, const GraftPort *ports,
                    GCancellable *cancellable, GError **error)
{
  const Program *program = g_hash_table_lookup(engine->programs, plan);
  GraftBackend *backend = engine->backend;

  if (g_cancellable_set_error_if_cancelled(cancellable, error))
    return FALSE;
  if (program == NULL || program->calls == NULL || !copy_ports(engine, plan, ports, GRAFT_UPLOAD))
    return report_misuse(error);

  if (program->recording != NULL)
    backend->replay(backend, program->recording);
  for (guint i = 0; program->recording == NULL && i < program->calls->len; i++) {
    if (g_cancellable_set_error_if_cancelled(cancellable, error))
      return FALSE;
    backend->compute(backend, &g_array_index(program->calls, GraftCall, i));
  }
  return copy_ports(engine, plan, ports, GRAFT_DOWNLOAD) || report_misuse(error);
}
