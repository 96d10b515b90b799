#include "plan/engine.h"

#include "plan/memory.h"

/* A plan with its copies, ready to run. */
typedef struct {
  GraftPlan *plan;
  GraftCapture *capture;
} Program;

struct GraftEngine {
  GraftBackend *backend;
  gint64 n_parameters;
  GArray *entries;
  GraftProfile *profile; /* or NULL */

  /* Once started. */
  GraftArrangement *arrangement;
  GraftMemory *memory;
  GHashTable *programs; /* by the plan that was admitted */
  int spare_event;      /* that no plan uses */
};

GraftEngine *
graft_engine_new(GraftBackend *backend, gint64 n_parameters)
{
  GraftEngine *engine = g_new0(GraftEngine, 1);

  engine->backend = backend;
  engine->n_parameters = n_parameters;
  engine->entries = g_array_new(FALSE, FALSE, sizeof(GraftEntry));
  engine->programs = g_hash_table_new_full(NULL, NULL, NULL, g_free);
  return engine;
}

void
graft_engine_free(GraftEngine *engine)
{
  GHashTableIter iter;
  Program *program;

  g_clear_pointer(&engine->memory, graft_memory_free); /* waits for the device */
  g_hash_table_iter_init(&iter, engine->programs);
  while (g_hash_table_iter_next(&iter, NULL, (gpointer *) &program)) {
    if (program->capture != NULL)
      engine->backend->free_capture(engine->backend, program->capture);
    graft_plan_free(program->plan);
  }
  g_clear_pointer(&engine->arrangement, graft_arrangement_free);
  g_hash_table_unref(engine->programs);
  g_array_unref(engine->entries);
  g_free(engine);
}

void
graft_engine_admit(GraftEngine *engine, GraftEntry entry)
{
  g_array_append_val(engine->entries, entry);
}

void
graft_engine_dismiss(GraftEngine *engine, const GraftPlan *plan)
{
  for (guint i = engine->entries->len; i-- > 0;)
    if (g_array_index(engine->entries, GraftEntry, i).plan == plan)
      g_array_remove_index(engine->entries, i);
}

GraftArrangement *
graft_engine_arrange(const GraftEngine *engine, const GraftEntry *more, GraftOffload offload)
{
  g_autoptr(GArray) entries = g_array_copy(engine->entries);

  if (more != NULL)
    g_array_append_vals(entries, more, 1);
  return graft_arrangement_new(engine->backend, engine->n_parameters,
                               &g_array_index(entries, GraftEntry, 0), entries->len, offload);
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
        (tensor->role == GRAFT_ROLE_PARAMETER && !graft_slot_has_own_layout(tensor->slot) &&
         tensor->offset + graft_elements(tensor) > engine->n_parameters))
      return FALSE;
  }
  return TRUE;
}

static void
compute(const GraftEngine *engine, const GraftPlan *plan, const GraftInstruction *instruction)
{
  const GraftNode *node = instruction->node;
  GraftCall call = {node, .scratch =
                            graft_memory_locate(engine->memory, plan, NULL, instruction->scratch)};

  for (int i = 0; i < GRAFT_MAX_INPUTS; i++)
    call.in[i] = graft_memory_locate(engine->memory, plan, node->in[i], instruction->in[i]);
  for (int i = 0; i < GRAFT_MAX_OUTPUTS; i++)
    call.out[i] = graft_memory_locate(engine->memory, plan, node->out[i], instruction->out[i]);
  engine->backend->compute(engine->backend, &call);
}

void
graft_engine_set_profile(GraftEngine *engine, GraftProfile *profile)
{
  engine->profile = profile;
}

static void
move(const GraftEngine *engine, const GraftPlan *plan, const GraftInstruction *instruction)
{
  GraftBackend *backend = engine->backend;
  const GraftMemory *memory = engine->memory;
  int index = instruction->action == GRAFT_OFFLOAD ? instruction->source : instruction->target;
  const GraftBuffer *buffer = graft_plan_buffer(plan, index);
  GraftDeviceAddress address = graft_memory_locate(memory, plan, NULL, index);

  if (instruction->action == GRAFT_UNPACK) {
    GraftDeviceAddress from =
      graft_memory_locate(memory, plan, buffer->tensor, instruction->source);

    for (int i = 0; i < buffer->tensor->pieces; i++) {
      GraftTensor piece = graft_piece(buffer->tensor, i);

      backend->unpack(backend, instruction->stream, address, from, &piece);
      address = graft_address_plus(address, graft_working_bytes(&piece));
      from = graft_address_plus(from, graft_bytes(&piece));
    }
  } else if (instruction->action == GRAFT_FETCH) {
    graft_memory_fetch(memory, instruction->stream, address, buffer->tensor);
  } else {
    void *stash =
      graft_memory_stash(memory, &g_array_index(plan->stashes, GraftBuffer, instruction->index));

    if (instruction->action == GRAFT_OFFLOAD)
      backend->receive(backend, instruction->stream, stash, address, buffer->size);
    else
      backend->send(backend, instruction->stream, address, stash, buffer->size);
  }
}

/* GLib's clock has microseconds, and a small operation takes less. */
static gint64
read_nanoseconds(void)
{
  struct timespec now;

  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * G_GINT64_CONSTANT(1000000000) + now.tv_nsec;
}

/* Copies that the work waits for are no part of its time. */
static gboolean
work_timed(const GraftEngine *engine, const GraftPlan *plan, const GraftInstruction *instruction,
           GError **error)
{
  if (!engine->backend->wait(engine->backend, error))
    return FALSE;

  gint64 started = read_nanoseconds();
  (instruction->action == GRAFT_COMPUTE ? compute : move)(engine, plan, instruction);
  if (!engine->backend->wait(engine->backend, error))
    return FALSE;
  graft_profile_add(engine->profile, engine->backend, plan, instruction,
                    (double) MAX(read_nanoseconds() - started, 1) / 1e9);
  return TRUE;
}

/* Copies that a plan has left on their way must end before another takes their memory. */
static void
join_streams(const GraftEngine *engine)
{
  for (GraftStream stream = GRAFT_STREAM_COMPUTE + 1; stream < GRAFT_N_STREAMS; stream++) {
    engine->backend->record_event(engine->backend, stream, engine->spare_event);
    engine->backend->wait_event(engine->backend, GRAFT_STREAM_COMPUTE, engine->spare_event);
  }
}

/* All between the uploads and the downloads. */
static gboolean
execute(const GraftEngine *engine, const GraftPlan *plan, GCancellable *cancellable, GError **error)
{
  GraftBackend *backend = engine->backend;

  for (guint time = 0; time < plan->instructions->len; time++) {
    const GraftInstruction *instruction = graft_plan_instruction(plan, time);

    if (g_cancellable_set_error_if_cancelled(cancellable, error)) {
      join_streams(engine);
      return FALSE;
    }
    if (engine->profile != NULL &&
        (instruction->action == GRAFT_COMPUTE || instruction->action == GRAFT_UNPACK)) {
      if (!work_timed(engine, plan, instruction, error))
        return FALSE;
      continue;
    }
    if (instruction->action == GRAFT_COMPUTE)
      compute(engine, plan, instruction);
    else if (instruction->action == GRAFT_RECORD_EVENT)
      backend->record_event(backend, instruction->stream, instruction->index);
    else if (instruction->action == GRAFT_WAIT_EVENT)
      backend->wait_event(backend, instruction->stream, instruction->index);
    else if (instruction->action != GRAFT_UPLOAD && instruction->action != GRAFT_DOWNLOAD)
      move(engine, plan, instruction);
  }
  return TRUE;
}

static gboolean
copies_on_other_streams(const GraftPlan *plan)
{
  for (guint time = 0; time < plan->instructions->len; time++) {
    GraftStream stream = graft_plan_instruction(plan, time)->stream;

    if (stream == GRAFT_STREAM_WEIGHTS || stream == GRAFT_STREAM_ACTIVATIONS)
      return TRUE;
  }
  return FALSE;
}

/* A plan with copies on other streams is launched piece by piece, so that the host can feed
 * them. */
static void
capture_programs(GraftEngine *engine)
{
  GraftBackend *backend = engine->backend;

  for (guint i = 0; i < engine->entries->len && backend->begin_capture != NULL; i++) {
    const GraftEntry *entry = &g_array_index(engine->entries, GraftEntry, i);
    Program *program = g_hash_table_lookup(engine->programs, entry->plan);

    if (entry->repeats && !copies_on_other_streams(program->plan) &&
        backend->begin_capture(backend)) {
      execute(engine, program->plan, NULL, NULL);
      program->capture = backend->end_capture(backend);
    }
  }
}

gboolean
graft_engine_start(GraftEngine *engine, GraftOffload offload, const GraftProgress *progress,
                   GError **error)
{
  engine->arrangement = graft_engine_arrange(engine, NULL, offload);
  for (guint i = 0; i < engine->entries->len; i++) {
    const GraftEntry *entry = &g_array_index(engine->entries, GraftEntry, i);
    Program program = {.plan = graft_arrangement_bind(engine->arrangement, entry)};

    g_hash_table_insert(engine->programs, (gpointer) entry->plan,
                        g_memdup2(&program, sizeof program));
    engine->spare_event = MAX(engine->spare_event, program.plan->n_events);
    if (g_cancellable_set_error_if_cancelled(graft_progress_cancellable(progress), error) ||
        !graft_plan_verify(program.plan, engine->backend, error))
      return FALSE;
    if (!has_all_data(engine, program.plan))
      return report_misuse(error);
  }

  engine->memory = graft_memory_new(engine->backend, engine->arrangement, progress, error);
  if (engine->memory == NULL)
    return FALSE;
  engine->backend->reserve_events(engine->backend, engine->spare_event + 1);
  capture_programs(engine);
  return graft_engine_wait(engine, error);
}

gboolean
graft_engine_pin(GraftEngine *engine, gsize *unpinned, const GraftProgress *progress,
                 GError **error)
{
  return graft_memory_pin(engine->memory, unpinned, progress, error);
}

gboolean
graft_engine_wait(GraftEngine *engine, GError **error)
{
  return engine->backend->wait(engine->backend, error);
}

GraftDeviceAddress
graft_engine_locate_slot(const GraftEngine *engine, GraftSlot slot)
{
  return graft_memory_slot(engine->memory, slot);
}

void
graft_engine_write_slot(GraftEngine *engine, GraftSlot slot, const float *values)
{
  engine->backend->upload(engine->backend, graft_memory_slot(engine->memory, slot), values,
                          engine->arrangement->slot_sizes[slot]);
}

void
graft_engine_clear_slot(GraftEngine *engine, GraftSlot slot)
{
  engine->backend->clear(engine->backend, graft_memory_slot(engine->memory, slot),
                         engine->arrangement->slot_sizes[slot]);
}

gboolean
graft_engine_read_slot(GraftEngine *engine, GraftSlot slot, float *values, GError **error)
{
  engine->backend->download(engine->backend, values, graft_memory_slot(engine->memory, slot),
                            engine->arrangement->slot_sizes[slot]);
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

    int index = action == GRAFT_UPLOAD ? instruction->target : instruction->source;
    const GraftBuffer *buffer = graft_plan_buffer(plan, index);
    GraftDeviceAddress address = graft_memory_locate(engine->memory, plan, NULL, index);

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

  if (program == NULL || engine->memory == NULL)
    return report_misuse(error);
  if (g_cancellable_set_error_if_cancelled(cancellable, error) ||
      !graft_memory_prepare(engine->memory, program->plan, cancellable, error))
    return FALSE;
  if (!copy_ports(engine, program->plan, ports, GRAFT_UPLOAD))
    return report_misuse(error);

  if (program->capture != NULL && engine->profile == NULL)
    engine->backend->replay(engine->backend, program->capture);
  else if (!execute(engine, program->plan, cancellable, error))
    return FALSE;
  return copy_ports(engine, program->plan, ports, GRAFT_DOWNLOAD) || report_misuse(error);
}
