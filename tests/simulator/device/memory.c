/* A device address is a stretch of the host's address space that is reserved, unreadable and never
 * used again. The bytes themselves are kept elsewhere. */
#include "device/memory.h"

#include <signal.h>
#include <sys/mman.h>

#define GUARD ((gsize) 1 << 24)
#define PROMISED_ALIGNMENT 256

static GList *live, *freed;
static gsize used[SIM_MAX_GPUS];
static struct sigaction previous_handler;

static const SimAllocation *
find_near(const GList *list, guint64 address)
{
  for (; list; list = list->next) {
    const SimAllocation *allocation = list->data;

    if (allocation->kind == SIM_DEVICE &&
        address - (allocation->address - GUARD) < allocation->original_size + 2 * GUARD)
      return allocation;
  }
  return NULL;
}

static void
on_segmentation_fault(int number, siginfo_t *info, void *context)
{
  if (find_near(live, (guintptr) info->si_addr) || find_near(freed, (guintptr) info->si_addr))
    sim_fault("host dereference", "the host touched device address %p", info->si_addr);
  /* Not ours: the instruction runs again, and meets the handler that was there before. */
  sigaction(SIGSEGV, &previous_handler, NULL);
  if (info->si_code <= 0)
    raise(SIGSEGV);
}

__attribute__((constructor)) static void
watch_the_host(void)
{
  struct sigaction action = {.sa_sigaction = on_segmentation_fault,
                             .sa_flags = SA_SIGINFO | SA_ONSTACK};

  sigaction(SIGSEGV, &action, &previous_handler);
}

static guint8 *
map(gsize size, int protection)
{
  void *start = mmap(NULL, size, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

  if (start == MAP_FAILED)
    sim_fault("host memory", "cannot map %zu bytes", size);
  return start;
}

static gboolean
takes_vram(const SimAllocation *allocation)
{
  return allocation->kind == SIM_DEVICE && allocation->gpu != SIM_NO_GPU;
}

SimAllocation *
sim_memory_allocate(SimMemoryKind kind, int gpu, gsize size)
{
  SimAllocation allocation = {.size = size, .original_size = size, .kind = kind, .gpu = gpu};

  if (takes_vram(&allocation)) {
    if (size > sim_memory_available(gpu))
      return NULL;
    used[gpu] += size;
    sim_counters.peak_bytes = MAX(sim_counters.peak_bytes, used[gpu]);
  }
  if (gpu != SIM_NO_GPU)
    sim_counters.held_bytes += size;

  if (kind == SIM_PINNED || !sim_settings.counting)
    allocation.data = map(size, PROT_READ | PROT_WRITE);
  if (!sim_settings.counting)
    memset(allocation.data, SIM_POISON, size);
  if (kind == SIM_PINNED)
    allocation.address = (guintptr) allocation.data;
  else
    allocation.address =
      (guintptr) map(size + 2 * GUARD + PROMISED_ALIGNMENT, PROT_NONE) + GUARD + PROMISED_ALIGNMENT;

  live = g_list_prepend(live, g_memdup2(&allocation, sizeof allocation));
  return live->data;
}

void
sim_memory_free(SimAllocation *allocation)
{
  if (takes_vram(allocation))
    used[allocation->gpu] -= allocation->size;
  sim_counters.held_bytes -= allocation->size;
  if (allocation->data)
    munmap(allocation->data, allocation->size);
  allocation->size = 0;
  live = g_list_remove(live, allocation);
  freed = g_list_prepend(freed, allocation);
}

void
sim_memory_reset(int gpu)
{
  for (GList *link = live, *next; link; link = next) {
    SimAllocation *allocation = link->data;

    next = link->next;
    if (allocation->gpu == gpu) {
      sim_counters.abandoned_bytes += allocation->size;
      sim_memory_free(allocation);
    }
  }
}

gsize
sim_memory_available(int gpu)
{
  return sim_settings.vram - used[gpu];
}

SimAllocation *
sim_memory_find(SimMemoryKind kind, guint64 address, gsize size)
{
  for (const GList *link = live; link; link = link->next) {
    SimAllocation *allocation = link->data;

    if (allocation->kind == kind && sim_allocation_holds(allocation, address, size))
      return allocation;
  }
  return NULL;
}

const char *
sim_memory_diagnose(guint64 address)
{
  if (find_near(live, address))
    return "out of bounds";
  if (find_near(freed, address))
    return "freed memory";
  return address < GUARD ? "null pointer" : "host pointer";
}

guint8 *
sim_memory_resolve(SimMemoryKind kind, guint64 address, gsize size, const char *user)
{
  const SimAllocation *allocation = sim_memory_find(kind, address, size);

  if (!allocation)
    sim_fault(kind == SIM_PINNED ? "freed memory" : sim_memory_diagnose(address),
              "%s, %zu bytes at %#" G_GINT64_MODIFIER "x", user, size, address);
  return allocation->data ? allocation->data + (address - allocation->address) : NULL;
}
