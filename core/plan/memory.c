#include "plan/memory.h"

typedef struct {
  char *data; /* NULL where pinning failed, and the file serves instead */
  gboolean pinned;
} Chunk;

struct GraftMemory {
  GraftBackend *backend;
  const GraftArrangement *arrangement;
  GraftDeviceAddress base;
  GArray *weight_chunks, *stash_chunks;
  gsize unpinned; /* bytes that could not be pinned */
  guint copied;   /* how many of the weights to pin are in their chunks */

  const GraftWeightSet *loaded; /* whose weights came last */
  guint intact;                 /* how many of them, from the first, are still there */
};

static void
free_chunks(GraftMemory *memory, GArray *chunks)
{
  for (guint i = 0; i < chunks->len; i++) {
    Chunk chunk = g_array_index(chunks, Chunk, i);

    if (chunk.pinned)
      memory->backend->unpin(memory->backend, chunk.data);
    else
      g_free(chunk.data);
  }
  g_array_unref(chunks);
}

void
graft_memory_free(GraftMemory *memory)
{
  if (memory->base.value != 0)
    memory->backend->release(memory->backend, memory->base, memory->arrangement->total);
  free_chunks(memory, memory->weight_chunks);
  free_chunks(memory, memory->stash_chunks);
  g_free(memory);
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftMemory, graft_memory_free)

/* Where pinning fails, a chunk that is @needed is ordinary memory. Copies are then slower. */
static gboolean
allocate_chunks(GraftMemory *memory, GArray *chunks, gsize size, gboolean needed, GError **error)
{
  GraftBackend *backend = memory->backend;

  for (gsize at = 0; at < size; at += GRAFT_PIN_CHUNK) {
    gsize part = MIN(GRAFT_PIN_CHUNK, size - at);
    gboolean may_pin = backend->pin != NULL && size <= backend->pin_limit;
    Chunk chunk = {may_pin ? backend->pin(backend, part) : NULL, TRUE};

    if (chunk.data == NULL) {
      chunk = (Chunk){needed ? g_try_malloc(part) : NULL, FALSE};
      memory->unpinned += may_pin ? part : 0;
    }
    if (chunk.data == NULL && needed)
      return graft_fail(
        error,
        _("There is not enough RAM for offloaded activations. Close other programs, or lower "
          "--resolution or --batch-size."));
    g_array_append_val(chunks, chunk);
  }
  return TRUE;
}

static char *
in_chunks(const GArray *chunks, gsize offset)
{
  char *chunk = g_array_index(chunks, Chunk, offset / GRAFT_PIN_CHUNK).data;
  return chunk != NULL ? chunk + offset % GRAFT_PIN_CHUNK : NULL;
}

static GraftDeviceAddress
resident_address(const GraftMemory *memory, const GraftWeightSet *set, const GraftBuffer *resident)
{
  const GraftArrangement *arrangement = memory->arrangement;

  if (memory->backend->map != NULL)
    return memory->backend->map(memory->backend, resident->tensor->stored);
  return graft_address_plus(memory->base,
                            arrangement->parameters + resident->offset +
                              (set != &arrangement->persistent ? arrangement->persistent.size : 0));
}

static void
load_weight(GraftMemory *memory, const GraftWeightSet *set, guint index)
{
  const GraftBuffer *resident = set->buffers->pdata[index];
  GraftBackend *backend = memory->backend;

  GraftDeviceAddress to = resident_address(memory, set, resident);

  for (int i = 0; i < resident->tensor->pieces; i++) {
    GraftTensor piece = graft_piece(resident->tensor, i);

    if (resident->packed)
      backend->upload(backend, to, piece.stored, graft_bytes(&piece));
    else if (backend->map == NULL)
      backend->place(backend, to, &piece);
    to =
      graft_address_plus(to, resident->packed ? graft_bytes(&piece) : graft_working_bytes(&piece));
  }
}

static gboolean
load(GraftMemory *memory, const GraftProgress *progress, GError **error)
{
  const GraftWeightSet *persistent = &memory->arrangement->persistent;
  guint count = persistent->buffers->len;

  for (guint i = 0; i < count && memory->backend->map == NULL; i++) {
    if (i % 16 == 0 && !graft_progress_report(progress, GRAFT_PHASE_LOADING, i, count, NULL, error))
      return FALSE;
    load_weight(memory, persistent, i);
  }
  return TRUE;
}

gboolean
graft_memory_pin(GraftMemory *memory, gsize *unpinned, const GraftProgress *progress,
                 GError **error)
{
  const GraftWeightSet *pinned = &memory->arrangement->pinned;

  if (memory->weight_chunks->len == 0)
    allocate_chunks(memory, memory->weight_chunks, pinned->size, FALSE, NULL);
  *unpinned = memory->unpinned;
  for (; memory->copied < pinned->buffers->len; memory->copied++) {
    const GraftBuffer *resident = pinned->buffers->pdata[memory->copied];
    char *copy = in_chunks(memory->weight_chunks, resident->offset);

    if (memory->copied % 16 == 0 &&
        !graft_progress_report(progress, GRAFT_PHASE_LOADING, memory->copied, pinned->buffers->len,
                               NULL, error))
      return FALSE;
    for (int i = 0; copy != NULL && i < resident->tensor->pieces; i++) {
      GraftTensor piece = graft_piece(resident->tensor, i);
      memcpy(copy, piece.stored, graft_bytes(&piece));
      copy += graft_bytes(&piece);
    }
  }
  return TRUE;
}

GraftMemory *
graft_memory_new(GraftBackend *backend, const GraftArrangement *arrangement,
                 const GraftProgress *progress, GError **error)
{
  g_autoptr(GraftMemory) memory = g_new0(GraftMemory, 1);

  memory->backend = backend;
  memory->arrangement = arrangement;
  memory->weight_chunks = g_array_new(FALSE, FALSE, sizeof(Chunk));
  memory->stash_chunks = g_array_new(FALSE, FALSE, sizeof(Chunk));
  if (!backend->allocate(backend, arrangement->total, &memory->base, error) ||
      !allocate_chunks(memory, memory->stash_chunks, arrangement->stash, TRUE, error))
    return NULL;
  backend->clear(backend, memory->base, arrangement->parameters);
  return load(memory, progress, error) ? g_steal_pointer(&memory) : NULL;
}

static gsize
arena_offset(const GraftMemory *memory, const GraftPlan *plan)
{
  return memory->arrangement->total - plan->arena_size;
}

gboolean
graft_memory_prepare(GraftMemory *memory, const GraftPlan *plan, GCancellable *cancellable,
                     GError **error)
{
  const GraftWeightSet *wanted = plan->weight_sets[1];
  gsize reach = arena_offset(memory, plan) - memory->arrangement->parameters -
                memory->arrangement->persistent.size;

  if (wanted->size > 0 && wanted != memory->loaded) {
    memory->loaded = wanted;
    memory->intact = 0;
  }
  for (; wanted == memory->loaded && memory->intact < wanted->buffers->len; memory->intact++) {
    if (g_cancellable_set_error_if_cancelled(cancellable, error))
      return FALSE;
    load_weight(memory, wanted, memory->intact);
  }
  for (; memory->intact > 0; memory->intact--) {
    const GraftBuffer *last = memory->loaded->buffers->pdata[memory->intact - 1];

    if (last->offset + last->size <= reach)
      break;
  }
  return TRUE;
}

GraftDeviceAddress
graft_memory_slot(const GraftMemory *memory, GraftSlot slot)
{
  gsize offset = 0;

  for (GraftSlot before = 0; before < slot; before++)
    offset += graft_align(memory->arrangement->slot_sizes[before]);
  return graft_address_plus(memory->base, offset);
}

GraftDeviceAddress
graft_memory_locate(const GraftMemory *memory, const GraftPlan *plan, const GraftTensor *tensor,
                    int buffer)
{
  if (buffer != GRAFT_NO_BUFFER)
    return graft_address_plus(memory->base, arena_offset(memory, plan) +
                                              graft_plan_buffer(plan, buffer)->offset +
                                              (tensor != NULL ? graft_part_offset(tensor) : 0));
  if (tensor == NULL)
    return (GraftDeviceAddress){0};
  if (tensor->role == GRAFT_ROLE_PARAMETER)
    return graft_address_plus(graft_memory_slot(memory, tensor->slot),
                              tensor->offset * graft_type_size(tensor->type));

  const GraftWeightSet *set =
    plan->weight_sets[graft_weight_set_find(plan->weight_sets[0], tensor) == NULL];
  return resident_address(memory, set, graft_weight_set_find(set, tensor));
}

void
graft_memory_fetch(const GraftMemory *memory, GraftStream stream, GraftDeviceAddress to,
                   const GraftTensor *weight)
{
  const GraftWeightSet *pinned = &memory->arrangement->pinned;
  const GraftBuffer *resident =
    memory->copied == pinned->buffers->len ? graft_weight_set_find(pinned, weight) : NULL;
  const void *copy = resident != NULL ? in_chunks(memory->weight_chunks, resident->offset) : NULL;
  if (copy != NULL) {
    memory->backend->send(memory->backend, stream, to, copy, graft_bytes(weight));
    return;
  }
  for (int i = 0; i < weight->pieces; i++) {
    GraftTensor piece = graft_piece(weight, i);

    memory->backend->send(memory->backend, stream, to, piece.stored, graft_bytes(&piece));
    to = graft_address_plus(to, graft_bytes(&piece));
  }
}

void *
graft_memory_stash(const GraftMemory *memory, const GraftBuffer *stash)
{
  return in_chunks(memory->stash_chunks, stash->offset);
}
