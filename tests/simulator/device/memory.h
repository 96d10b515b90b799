/* Device memory and pinned host memory. */
#pragma once

#include "device/machine.h"

/* Repeated, this byte is a NaN in fp32, fp16 and bf16. */
#define SIM_POISON 0xff

/* The owner of a module's tables, which take none of a GPU's memory. */
#define SIM_NO_GPU (-1)

typedef enum { SIM_DEVICE, SIM_PINNED } SimMemoryKind;

/* Stays valid for ever. Freeing makes @size zero, so a remembered one simply stops matching. */
typedef struct {
  guint64 address;
  gsize size, original_size;
  guint8 *data; /* NULL for device memory when counting */
  SimMemoryKind kind;
  int gpu;
} SimAllocation;

/* NULL if there is no room. */
SimAllocation *sim_memory_allocate(SimMemoryKind kind, int gpu, gsize size);
void sim_memory_free(SimAllocation *allocation);
void sim_memory_reset(int gpu);
gsize sim_memory_available(int gpu);

/* The live allocation that holds all of these bytes, or NULL. */
SimAllocation *sim_memory_find(SimMemoryKind kind, guint64 address, gsize size);

/* Why these bytes are not device memory: the kind of fault. */
const char *sim_memory_diagnose(guint64 address);

/* Where the bytes are kept. A fault, blamed on @user, unless they are all there. */
guint8 *sim_memory_resolve(SimMemoryKind kind, guint64 address, gsize size, const char *user);

static inline gboolean
sim_allocation_holds(const SimAllocation *allocation, guint64 address, gsize size)
{
  return size <= allocation->size && address - allocation->address <= allocation->size - size;
}
