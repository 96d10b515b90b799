#include "plan/memory.h"

typedef struct {
  char *data; /* NULL where pinning failed, and the file serves instead */
  gboolean pinned;
} Piece;

struct GraftMemory {
  GraftBackend *backend;
  const GraftArrangement *arrangement;
  GraftDeviceAddress base;
  GArray *weight_pieces, *stash_pieces;
  gsize unpinned; /* bytes that could not be pinned */
  guint copied;   /* how many of the weights to pin are in their pieces */

  const GraftWeightSet *tenant; /* whose weights came last */
  guint intact;                 /* how many of its first homes still have them */
};

static void
free_pieces(GraftMemory *memory, GArray *pieces)
{
  for (guint i = 0; i < pieces->len; i++) {
    Piece piece = g_array_index(pieces, Piece, i);

    if (piece.pinned)
      memory->backend->unpin(memory->backend, piece.data);
    else
      g_free(piece.data);
  }
  g_array_unref(pieces);
}

void
graft_memory_free(GraftMemory *memory)
{
  if (memory->base.value != 0)
    memory->backend->release(memory->backend, memory->base, memory->arrangement->total);
  free_pieces(memory, memory->weight_pieces);
  free_pieces(memory, memory->stash_pieces);
  g_free(memory);
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftMemory, graft_memory_free)

/* Where pinning fails, a piece that is @needed is ordinary memory. Copies are then slower. */
static gboolean
take_pieces(GraftMemory *memory, GArray *pieces, gsize size, gboolean needed, GError **error)
{
  GraftBackend *backend = memory->backend;

  for (gsize at = 0; at < size; at += GRAFT_PIN_PIECE) {
    gsize part = MIN(GRAFT_PIN_PIECE, size - at);
    gboolean may_pin = backend->pin != NULL && size <= backend->pin_limit;
    Piece piece = {may_pin ? backend->pin(backend, part) : NULL, TRUE};

    if (piece.data == NULL) {
      piece = (Piece){needed ? g_try_malloc(part) : NULL, FALSE};
      memory->unpinned += may_pin ? part : 0;
    }
    if (piece.data == NULL && needed)
      return graft_fail(
        error, _("There is no memory for offloaded activations. Close other programs, or lower "
                 "--resolution or --batch-size."));
    g_array_append_val(pieces, piece);
  }
  return TRUE;
}

static char *
in_pieces(const GArray *pieces, gsize offset)
{
  char *piece = g_array_index(pieces, Piece, offset / GRAFT_PIN_PIECE).data;
  return piece != NULL ? piece + offset % GRAFT_PIN_PIECE : NULL;
}

static GraftDeviceAddress
home_address(const GraftMemory *memory, const GraftWeightSet *resident, const GraftBuffer *home)
{
  const GraftArrangement *arrangement = memory->arrangement;

  if (memory->backend->map != NULL)
    return memory->backend->map(memory->backend, home->tensor->stored);
  return graft_address_plus(
    memory->base, arrangement->parameters + home->offset +
                    (resident != &arrangement->persistent ? arrangement->persistent.size : 0));
}

static void
move_in(GraftMemory *memory, const GraftWeightSet *resident, guint index)
{
  const GraftBuffer *home = resident->homes->pdata[index];
  GraftBackend *backend = memory->backend;

  GraftDeviceAddress to = home_address(memory, resident, home);

  for (int i = 0; i < home->tensor->pieces; i++) {
    GraftTensor piece = graft_piece(home->tensor, i);

    if (home->packed)
      backend->upload(backend, to, piece.stored, graft_bytes(&piece));
    else if (backend->map == NULL)
      backend->place(backend, to, &piece);
    to = graft_address_plus(to, home->packed ? graft_bytes(&piece) : graft_working_bytes(&piece));
  }
}

static gboolean
load(GraftMemory *memory, const GraftProgress *progress, GError **error)
{
  const GraftWeightSet *persistent = &memory->arrangement->persistent;
  guint count = persistent->homes->len;

  for (guint i = 0; i < count && memory->backend->map == NULL; i++) {
    if (i % 16 == 0 && !graft_progress_report(progress, GRAFT_PHASE_LOADING, i, count, NULL, error))
      return FALSE;
    move_in(memory, persistent, i);
  }
  return TRUE;
}

gboolean
graft_memory_pin(GraftMemory *memory, gsize *unpinned, const GraftProgress *progress,
                 GError **error)
{
  const GraftWeightSet *pinned = &memory->arrangement->pinned;

  if (memory->weight_pieces->len == 0)
    take_pieces(memory, memory->weight_pieces, pinned->size, FALSE, NULL);
  *unpinned = memory->unpinned;
  for (; memory->copied < pinned->homes->len; memory->copied++) {
    const GraftBuffer *home = pinned->homes->pdata[memory->copied];
    char *copy = in_pieces(memory->weight_pieces, home->offset);

    if (memory->copied % 16 == 0 &&
        !graft_progress_report(progress, GRAFT_PHASE_LOADING, memory->copied, pinned->homes->len,
                               NULL, error))
      return FALSE;
    for (int i = 0; copy != NULL && i < home->tensor->pieces; i++) {
      GraftTensor piece = graft_piece(home->tensor, i);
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
  memory->weight_pieces = g_array_new(FALSE, FALSE, sizeof(Piece));
  memory->stash_pieces = g_array_new(FALSE, FALSE, sizeof(Piece));
  if (!backend->allocate(backend, arrangement->total, &memory->base, error) ||
      !take_pieces(memory, memory->stash_pieces, arrangement->stash, TRUE, error))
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
graft_memory_make_way(GraftMemory *memory, const GraftPlan *plan, GCancellable *cancellable,
                      GError **error)
{
  const GraftWeightSet *wanted = plan->residences[1];
  gsize reach = arena_offset(memory, plan) - memory->arrangement->parameters -
                memory->arrangement->persistent.size;

  if (wanted->size > 0 && wanted != memory->tenant) {
    memory->tenant = wanted;
    memory->intact = 0;
  }
  for (; wanted == memory->tenant && memory->intact < wanted->homes->len; memory->intact++) {
    if (g_cancellable_set_error_if_cancelled(cancellable, error))
      return FALSE;
    move_in(memory, wanted, memory->intact);
  }
  for (; memory->intact > 0; memory->intact--) {
    const GraftBuffer *last = memory->tenant->homes->pdata[memory->intact - 1];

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

  const GraftWeightSet *resident =
    plan->residences[graft_weight_set_find(plan->residences[0], tensor) == NULL];
  return home_address(memory, resident, graft_weight_set_find(resident, tensor));
}

void
graft_memory_fetch(const GraftMemory *memory, GraftStream stream, GraftDeviceAddress to,
                   const GraftTensor *weight)
{
  const GraftWeightSet *pinned = &memory->arrangement->pinned;
  const GraftBuffer *home =
    memory->copied == pinned->homes->len ? graft_weight_set_find(pinned, weight) : NULL;
  const void *copy = home != NULL ? in_pieces(memory->weight_pieces, home->offset) : NULL;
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
  return in_pieces(memory->stash_pieces, stash->offset);
}
