/* Arithmetic on sizes. */
#pragma once

#include <glib.h>

/* The one alignment of everything that is placed in device memory. */
#define GRAFT_ALIGNMENT 256

/* No tensor is larger, so sums of sizes cannot overflow. */
#define GRAFT_MAX_BYTES (G_GINT64_CONSTANT(1) << 44)

static inline gint64
graft_divide_up(gint64 value, gint64 divisor)
{
  return (value + divisor - 1) / divisor;
}

static inline gint64
graft_round_up(gint64 value, gint64 multiple)
{
  return graft_divide_up(value, multiple) * multiple;
}

static inline gsize
graft_align(gsize bytes)
{
  return (gsize) graft_round_up((gint64) bytes, GRAFT_ALIGNMENT);
}

/* Multiplies *@size by @factor, unless that would be negative or above GRAFT_MAX_BYTES. */
static inline gboolean
graft_size_scale(gint64 *size, gint64 factor)
{
  if (factor < 0 || (factor > 0 && *size > GRAFT_MAX_BYTES / factor))
    return FALSE;
  *size *= factor;
  return TRUE;
}

/* For qsort(). */
static inline int
graft_compare_ints(const void *a, const void *b)
{
  return *(const int *) a - *(const int *) b;
}
