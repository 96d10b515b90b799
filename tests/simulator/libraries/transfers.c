/* The driver's calls for memory. Where the manual says that a call may wait for the GPU, the wait
 * is counted but does not happen, so nothing can come to rely on it. */
#include "libraries/context.h"

#include "device/memory.h"

typedef enum { UPLOAD, DOWNLOAD, FILL } Direction;

typedef struct {
  SimWork work;
  Direction direction;
  CUdeviceptr device;
  guint8 *host;
  gsize size;
  gboolean pinned, sealed;
  guint64 digest; /* of a sealed upload's source when it was queued */
  guint8 bytes[]; /* a fill's value, or an upload from pageable memory */
} Transfer;

static CUresult
release(SimMemoryKind kind, guint64 address)
{
  SimAllocation *allocation = sim_memory_find(kind, address, 1);

  if (address == 0)
    return CUDA_SUCCESS;
  if (!allocation || allocation->address != address)
    sim_fault("invalid free", "%#" G_GINT64_MODIFIER "x is not a live allocation", address);
  sim_counters.synchronisations++;
  sim_memory_free(allocation);
  return CUDA_SUCCESS;
}

CUresult
cuMemGetInfo(size_t *available, size_t *total)
{
  SIM_ENTER(SIM_NEEDS_CONTEXT);
  *available = sim_memory_available(sim_current_gpu());
  *total = sim_settings.vram;
  return CUDA_SUCCESS;
}

CUresult
cuMemAlloc(CUdeviceptr *address, size_t size)
{
  SIM_ENTER(SIM_NEEDS_NO_CAPTURE);
  SIM_REQUIRE(size > 0);
  sim_count_allocation();

  const SimAllocation *allocation = sim_memory_allocate(SIM_DEVICE, sim_current_gpu(), size);
  if (!allocation)
    return CUDA_ERROR_OUT_OF_MEMORY;
  *address = allocation->address;
  return CUDA_SUCCESS;
}

CUresult
cuMemHostAlloc(void **address, size_t size, unsigned int flags)
{
  SIM_ENTER(SIM_NEEDS_NO_CAPTURE);
  SIM_REQUIRE(size > 0 && flags < 2 * CU_MEMHOSTALLOC_WRITECOMBINED);
  sim_count_allocation();
  *address = sim_memory_allocate(SIM_PINNED, sim_current_gpu(), size)->data;
  return CUDA_SUCCESS;
}

CUresult
cuMemFree(CUdeviceptr address)
{
  SIM_ENTER(SIM_NEEDS_NO_CAPTURE);
  return release(SIM_DEVICE, address);
}

CUresult
cuMemFreeHost(void *address)
{
  SIM_ENTER(SIM_NEEDS_NO_CAPTURE);
  return release(SIM_PINNED, (guintptr) address);
}

static guint64
digest(const guint8 *bytes, gsize size)
{
  guint64 sum = 0;

  for (gsize at = 0; at < size; at += sizeof sum) {
    guint64 word = 0;

    if (size - at >= sizeof word)
      memcpy(&word, bytes + at, sizeof word);
    else
      memcpy(&word, bytes + at, size - at);
    sum = ((sum << 29 | sum >> 35) ^ word) * 0x9e3779b97f4a7c15;
  }
  return sum;
}

/* Checks that both ends still exist, and returns the GPU's. */
static guint8 *
resolve(const Transfer *transfer)
{
  if (transfer->pinned)
    sim_memory_resolve(SIM_PINNED, (guintptr) transfer->host, transfer->size, transfer->work.name);
  return sim_memory_resolve(SIM_DEVICE, transfer->device, transfer->size, transfer->work.name);
}

static void
run_transfer(SimWork *work, SimFootprint *footprint)
{
  const Transfer *transfer = (Transfer *) work;
  gboolean down = transfer->direction == DOWNLOAD;
  guint8 *device = resolve(transfer);

  if (footprint) {
    sim_ranges_add(down ? footprint->read : footprint->written, transfer->device, transfer->size);
    if (transfer->pinned)
      sim_ranges_add(down ? footprint->written : footprint->read, (guintptr) transfer->host,
                     transfer->size);
  }
  if (transfer->sealed && digest(transfer->host, transfer->size) != transfer->digest)
    sim_fault("early reuse", "pinned memory at %p changed before its upload was waited for",
              (void *) transfer->host);

  /* These bytes are finite in every floating-point type. Zeros would pass for an empty adapter. */
  if (down && !device)
    memset(transfer->host, 0x3c, transfer->size);
  else if (down)
    memcpy(transfer->host, device, transfer->size);
  else if (device && transfer->direction == FILL)
    memset(device, transfer->bytes[0], transfer->size);
  else if (device)
    memcpy(device, transfer->pinned ? transfer->host : transfer->bytes, transfer->size);
}

/* An upload spoils its destination as early as it may, and fills it as late. */
static void
begin_transfer(SimWork *work)
{
  const Transfer *transfer = (Transfer *) work;
  guint8 *device = resolve(transfer);

  if (device && transfer->direction == UPLOAD)
    memset(device, SIM_POISON, transfer->size);
}

/* Whether a queued transfer in @direction uses any of the host's bytes that @mine does. */
static gboolean
shares_host_bytes(const Transfer *mine, Direction direction)
{
  for (int i = 0; i < SIM_MAX_STREAMS; i++) {
    for (const GList *link = sim_streams[i].queue.head; link; link = link->next) {
      const Transfer *other = link->data;

      if (other->work.run == run_transfer && other->direction == direction &&
          other->host < mine->host + mine->size && mine->host < other->host + other->size)
        return TRUE;
    }
  }
  return FALSE;
}

/* From now until it waits, the host may neither change an upload nor read a download. */
static void
hand_over(SimWork *work)
{
  Transfer *transfer = (Transfer *) work;
  guint8 *device = resolve(transfer);

  if (transfer->direction == UPLOAD) {
    sim_counters.uploaded_bytes += transfer->size;
    transfer->sealed = device && transfer->pinned && !shares_host_bytes(transfer, DOWNLOAD);
    if (transfer->sealed)
      transfer->digest = digest(transfer->host, transfer->size);
  } else if (transfer->direction == DOWNLOAD) {
    sim_counters.downloaded_bytes += transfer->size;
    if (device && !shares_host_bytes(transfer, UPLOAD))
      memset(transfer->host, SIM_POISON, transfer->size);
  }
}

static CUresult
submit(const char *name, Transfer wanted, guint8 value, CUstream handle)
{
  SimStream *stream = sim_stream_get(handle);

  if (wanted.size == 0)
    return CUDA_SUCCESS;
  sim_memory_resolve(SIM_DEVICE, wanted.device, wanted.size, name);
  wanted.pinned = sim_memory_find(SIM_PINNED, (guintptr) wanted.host, 1) != NULL;
  if (wanted.pinned && !sim_memory_find(SIM_PINNED, (guintptr) wanted.host, wanted.size))
    sim_fault("out of bounds", "%s, %zu pinned bytes at %p", name, wanted.size,
              (void *) wanted.host);
  if (wanted.direction != FILL && !wanted.pinned) {
    if (stream->capture)
      sim_fault("illegal during capture", "%s with pageable memory", name);
    sim_counters.synchronisations++;
  }

  gboolean staged = wanted.direction == UPLOAD && !wanted.pinned && !sim_settings.counting;
  wanted.work = (SimWork){sizeof wanted + (staged ? wanted.size : 1), name, .queued = hand_over,
                          .begin = begin_transfer, .run = run_transfer};

  Transfer *transfer = g_malloc(wanted.work.size);
  *transfer = wanted;
  transfer->bytes[0] = value;
  if (staged)
    memcpy(transfer->bytes, wanted.host, wanted.size);
  sim_stream_submit(stream, &transfer->work);
  return CUDA_SUCCESS;
}

CUresult
cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t size, CUstream stream)
{
  Transfer transfer = {.direction = UPLOAD, .device = to, .host = (guint8 *) from, .size = size};

  SIM_ENTER(SIM_NEEDS_CONTEXT);
  return submit("an upload", transfer, 0, stream);
}

CUresult
cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t size, CUstream stream)
{
  Transfer transfer = {.direction = DOWNLOAD, .device = from, .host = to, .size = size};

  SIM_ENTER(SIM_NEEDS_CONTEXT);
  return submit("a download", transfer, 0, stream);
}

CUresult
cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t size, CUstream stream)
{
  SIM_ENTER(SIM_NEEDS_CONTEXT);
  return submit("a memset", (Transfer){.direction = FILL, .device = to, .size = size}, value,
                stream);
}
