/* The stand-in for NCCL. Ranks, be they threads or processes, meet in shared memory. A sum takes
 * what its stream has computed by then, waits for the other ranks, and delivers only when the
 * stream next runs. As with the real one, a rank that never comes is waited for until an abort. */
#include "libraries/context.h"

#include "device/memory.h"

#include <fcntl.h>
#include <nccl.h>
#include <sys/mman.h>
#include <unistd.h>

#define PART 4096

typedef struct {
  int arrivals; /* at all meetings so far */
  struct {
    int gpu;
    gsize count;
    float values[PART];
  } ranks[SIM_MAX_GPUS];
} Board;

/* Never freed, since another thread may abort it at any time. */
struct ncclComm {
  Board *board;
  int rank, size, meetings, aborted;
};

typedef struct {
  SimWork work;
  guint64 address;
  gsize size;
  float values[];
} Delivery;

static gboolean
should_fail(const char *function)
{
  SIM_LOCK();
  return sim_should_fail(function);
}

static gboolean
meet(ncclComm_t self)
{
  g_atomic_int_inc(&self->board->arrivals);
  self->meetings++;
  while (g_atomic_int_get(&self->board->arrivals) < self->meetings * self->size) {
    if (g_atomic_int_get(&self->aborted))
      return FALSE;
    g_usleep(100);
  }
  return TRUE;
}

const char *
ncclGetErrorString(ncclResult_t result)
{
  return result == ncclSystemError ? "unhandled system error" : "invalid usage";
}

ncclResult_t
ncclGetUniqueId(ncclUniqueId *id)
{
  g_autofree char *name = g_uuid_string_random();

  g_snprintf(id->internal, sizeof id->internal, "/simulated-nccl-%s", name);
  return should_fail(__func__) ? ncclSystemError : ncclSuccess;
}

ncclResult_t
ncclCommInitRank(ncclComm_t *communicator, int size, ncclUniqueId id, int rank)
{
  if (sim_current_gpu() < 0 || rank < 0 || rank >= size || size > SIM_MAX_GPUS)
    return sim_refuse(ncclInvalidArgument, "%s as rank %d of %d", __func__, rank, size);

  int file = shm_open(id.internal, O_RDWR | O_CREAT, 0600);
  if (file < 0 || ftruncate(file, sizeof(Board)) != 0)
    sim_fault("usage", "%s with an id that ncclGetUniqueId did not make", __func__);

  struct ncclComm self = {mmap(NULL, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0),
                          .rank = rank, .size = size};
  close(file);
  self.board->ranks[rank].gpu = sim_current_gpu();
  meet(&self);
  shm_unlink(id.internal);
  for (int i = 0; i < size; i++)
    for (int k = 0; k < i; k++)
      if (self.board->ranks[i].gpu == self.board->ranks[k].gpu)
        return sim_refuse(ncclInvalidUsage, "NCCL's ranks %d and %d have the same GPU", k, i);
  if (should_fail(__func__))
    return ncclSystemError;
  *communicator = g_memdup2(&self, sizeof self);
  return ncclSuccess;
}

ncclResult_t
ncclCommAbort(ncclComm_t self)
{
  if (!g_atomic_int_compare_and_exchange(&self->aborted, FALSE, TRUE))
    sim_fault("invalid handle", "an NCCL communicator is aborted twice");
  return ncclSuccess;
}

static void
deliver(SimWork *work, SimFootprint *footprint)
{
  const Delivery *delivery = (Delivery *) work;
  guint8 *data = sim_memory_resolve(SIM_DEVICE, delivery->address, delivery->size, work->name);

  if (footprint)
    sim_ranges_add(footprint->written, delivery->address, delivery->size);
  if (data)
    memcpy(data, delivery->values, delivery->size);
}

static Delivery *
take(ncclComm_t self, guint64 from, guint64 to, gsize size, CUstream handle)
{
  SIM_LOCK();
  SimStream *stream = sim_stream_get(handle);
  gsize room = sizeof(Delivery) + (sim_settings.counting ? 0 : size);
  Delivery *delivery = g_malloc(room);

  if (stream->capture)
    sim_fault("not simulated", "ncclAllReduce on a capturing stream");
  if (self->board->ranks[self->rank].gpu != sim_current_gpu())
    sim_fault("invalid handle", "the NCCL communicator is not of the current context");

  SimClock now = sim_stream_now(stream);
  sim_run_until(&now);
  *delivery = (Delivery){{room, "ncclAllReduce", .run = deliver}, to, size};

  const guint8 *data = sim_memory_resolve(SIM_DEVICE, from, size, "ncclAllReduce");
  if (data)
    memcpy(delivery->values, data, size);
  return delivery;
}

static gboolean
add_up(ncclComm_t self, float *values, gsize count)
{
  Board *board = self->board;

  board->ranks[self->rank].count = count;
  for (gsize first = 0; first < count; first += PART) {
    gsize part = MIN(count - first, PART);

    memcpy(board->ranks[self->rank].values, values + first, part * sizeof(float));
    if (!meet(self))
      return FALSE;
    memset(values + first, 0, part * sizeof(float));
    for (int rank = 0; rank < self->size; rank++) {
      if (board->ranks[rank].count != count)
        sim_fault("mismatch", "NCCL's ranks %d and %d sum other counts", rank, self->rank);
      for (gsize i = 0; i < part; i++)
        values[first + i] += board->ranks[rank].values[i];
    }
    if (!meet(self))
      return FALSE;
  }
  return TRUE;
}

/* An aborted sum leaves values that look sound, as a real one may. */
ncclResult_t
ncclAllReduce(const void *from, void *to, size_t count, ncclDataType_t type, ncclRedOp_t operation,
              ncclComm_t self, cudaStream_t stream)
{
  if (type != ncclFloat32 || operation != ncclSum)
    sim_fault("not simulated", "%s of type %d with operation %d", __func__, type, operation);
  if (should_fail(__func__))
    return ncclSystemError;

  Delivery *delivery = take(self, (guintptr) from, (guintptr) to, count * sizeof(float), stream);
  if (!sim_settings.counting && add_up(self, delivery->values, count) && sim_is_sabotaged("nccl"))
    delivery->values[0] = 0;

  SIM_LOCK();
  sim_stream_submit(sim_stream_get(stream), &delivery->work);
  return ncclSuccess;
}
