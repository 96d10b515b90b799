/* The 16-bit formats, without branches, so that loops over lanes vectorise. */
#pragma once

#include <glib.h>

typedef float SimEight __attribute__((vector_size(32), aligned(4)));

typedef union {
  guint32 bits;
  float value;
} SimWord;

static inline float
sim_float(guint32 bits)
{
  return (SimWord){.bits = bits}.value;
}

static inline guint32
sim_bits(float value)
{
  return (SimWord){.value = value}.bits;
}

/* Both readers ignore the upper half of @bits. */
static inline float
sim_from_bf16(guint32 bits)
{
  return sim_float(bits << 16);
}

static inline float
sim_from_f16(guint32 bits)
{
  guint32 size = bits & 0x7fff;
  guint32 normal = (size << 13) + (size >= 0x7c00 ? 224U << 23 : 112U << 23);
  guint32 tiny = sim_bits((float) (int) size * 0x1p-24F);

  return sim_float((size < 0x400 ? tiny : normal) | (bits & 0x8000) << 16);
}

static inline guint32
sim_to_bf16(float value)
{
  guint32 bits = sim_bits(value);

  return (bits & 0x7fffffff) > 0x7f800000 ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

static inline guint32
sim_to_f16(float value)
{
  guint32 size = sim_bits(value) & 0x7fffffff;
  guint32 normal = (size - (112U << 23) + 0xfff + (size >> 13 & 1)) >> 13;
  /* Floats near one half are spaced as fp16's subnormals are, so the sum rounds correctly. */
  guint32 tiny = sim_bits(sim_float(size) + 0.5F) - sim_bits(0.5F);
  guint32 rounded = size < 113U << 23 ? tiny : MIN(normal, 0x7c00);

  return size > 0x7f800000 ? 0x7fff : rounded | (sim_bits(value) >> 16 & 0x8000);
}
