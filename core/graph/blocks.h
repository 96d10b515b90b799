/* What the bytes of a quantised weight stand for. The CPU and the GPU both compile this.
 * Every product that a sum follows is exact in fp32, so fusing the two changes no bit. */
#pragma once

#include "graph/vocabulary.h"

#include <stdint.h>
#include <string.h>

#ifdef __CUDACC__
#define GRAFT_TABLE static __device__ const
#else
#define GRAFT_TABLE static const
#endif

#define GRAFT_RUN 8 /* neighbouring values that are decoded together; they share their scales */

/* The quantiles of a normal distribution (Dettmers et al., 2023, appendix E). */
GRAFT_TABLE float graft_nf4_levels[16] = {
  -1.0F,          -0.696192801F, -0.525073051F, -0.394917488F, -0.284441382F, -0.18477343F,
  -0.0910500363F, 0.0F,          0.0795802996F, 0.160930201F,  0.246112302F,  0.337915242F,
  0.440709829F,   0.562617004F,  0.722956836F,  1.0F,
};

GRAFT_ANYWHERE float
graft_float_from_bits(uint32_t bits)
{
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

GRAFT_ANYWHERE float
graft_widen_half(uint32_t half)
{
  uint32_t magnitude = (half & 0x7fffU) << 13;

  /* The product moves the exponent from one bias to the other, and normalises subnormals. */
  float value = (half & 0x7c00U) != 0x7c00U ? graft_float_from_bits(magnitude) * 0x1p112F
                                            : graft_float_from_bits(magnitude | 0x7f800000U);
  return half & 0x8000U ? -value : value;
}

/* e5m2 is the upper byte of an fp16. e4m3 has a bias of 7, no infinity, and NaN at all ones. */
GRAFT_ANYWHERE float
graft_widen_fp8(GraftDataType type, uint32_t bits)
{
  if (type == GRAFT_E5M2)
    return graft_widen_half(bits << 8);
  if ((bits & 0x7fU) == 0x7fU)
    return graft_float_from_bits(0x7fc00000U);
  return graft_widen_half((bits & 0x80U) << 8 | (bits & 0x7fU) << 7) * 0x1p8F;
}

/* On a GPU, blocks lie at even addresses. In a file they may lie anywhere. */
GRAFT_ANYWHERE uint32_t
two_bytes(const uint8_t *at)
{
#ifdef __CUDACC__
  return *(const uint16_t *) at;
#else
  return at[0] | (uint32_t) at[1] << 8;
#endif
}

GRAFT_ANYWHERE uint32_t
four_bytes(const uint8_t *at)
{
  return two_bytes(at) | two_bytes(at + 2) << 16;
}

GRAFT_ANYWHERE float
half_at(const uint8_t *at)
{
  return graft_widen_half(two_bytes(at));
}

#define EACH_BYTE 0x0101010101010101ULL

/* Of each of eight bytes, the @width bits from @shift on. */
GRAFT_ANYWHERE uint64_t
fields(const uint8_t *at, unsigned shift, unsigned width)
{
  uint64_t bytes = four_bytes(at) | (uint64_t) four_bytes(at + 4) << 32;
  return bytes >> shift & ((1U << width) - 1) * EACH_BYTE;
}

/* Bit i of @bits, as byte i. */
GRAFT_ANYWHERE uint64_t
spread(uint32_t bits)
{
  return ((bits * EACH_BYTE & 0x8040201008040201ULL) + 0x7f * EACH_BYTE) >> 7 & EACH_BYTE;
}

/* value = step · (code − zero) − drop, for a code in each byte */
typedef struct {
  uint64_t codes;
  int zero;
  float step, drop;
} GraftRunCodes;

/* Each of these reads the run from value @i of a @block on.
 *
 * 32 values: a step, [the lowest value], [fifth bits], then two halves that share 16 bytes. */
GRAFT_ANYWHERE GraftRunCodes
read_small_block(const uint8_t *block, unsigned i, int shifted, int five_bits)
{
  const uint8_t *fifths = block + (shifted ? 4 : 2), *nibbles = fifths + (five_bits ? 4 : 0);
  GraftRunCodes run = {fields(nibbles + i % 16, i / 16 * 4, 4), 0, half_at(block), 0};

  if (five_bits)
    run.codes |= spread(fifths[i / 8]) << 4;
  if (shifted)
    run.drop = -half_at(block + 2);
  else
    run.zero = five_bits ? 16 : 8;
  return run;
}

GRAFT_ANYWHERE GraftRunCodes
read_q8_0(const uint8_t *block, unsigned i)
{
  GraftRunCodes run = {fields(block + 2 + i, 0, 8) ^ 0x80 * EACH_BYTE, 128, half_at(block), 0};
  return run;
}

/* The rest have 256 values. Two bits for each: four quarters of 128 values share 32 bytes. */
GRAFT_ANYWHERE uint64_t
bit_pairs(const uint8_t *at, unsigned i)
{
  return fields(at + (i / 128 * 32 + i % 32), i % 128 / 32 * 2, 2);
}

/* 16 bytes of steps and drops, 64 of codes, and the unit of either. */
GRAFT_ANYWHERE GraftRunCodes
read_q2_k(const uint8_t *block, unsigned i)
{
  unsigned scales = block[i / 16];
  GraftRunCodes run = {bit_pairs(block + 16, i), 0, half_at(block + 80) * (float) (scales & 15),
                       half_at(block + 82) * (float) (scales >> 4)};
  return run;
}

/* 32 bytes of third bits, 64 of codes, 12 of six-bit steps, and their unit. */
GRAFT_ANYWHERE GraftRunCodes
read_q3_k(const uint8_t *block, unsigned i)
{
  unsigned group = i / 16;
  int low = block[96 + group % 8] >> group / 8 * 4 & 15;
  int high = block[104 + group % 4] >> group / 4 * 2 & 3;
  GraftRunCodes run = {bit_pairs(block + 32, i) | fields(block + i % 32, i / 32, 1) << 2, 4,
                       half_at(block + 108) * (float) (low + 16 * high - 32), 0};
  return run;
}

/* Two units, 12 bytes of six-bit steps and drops, [32 of fifth bits], and 128 of codes. */
GRAFT_ANYWHERE GraftRunCodes
read_q4_k(const uint8_t *block, unsigned i, int five_bits)
{
  unsigned group = i / 32;
  unsigned first = block[4 + group % 4], second = block[8 + group % 4],
           rest = block[12 + group % 4];
  unsigned step = group < 4 ? first & 63 : (rest & 15) | first >> 6 << 4;
  unsigned drop = group < 4 ? second & 63 : rest >> 4 | second >> 6 << 4;
  const uint8_t *nibbles = block + (five_bits ? 48 : 16);
  GraftRunCodes run = {fields(nibbles + (i / 64 * 32 + i % 32), group % 2 * 4, 4), 0,
                       half_at(block) * (float) step, half_at(block + 2) * (float) drop};

  if (five_bits)
    run.codes |= fields(block + 16 + i % 32, group, 1) << 4;
  return run;
}

/* 128 bytes of low nibbles, 64 of high bits, 16 signed steps, and their unit. */
GRAFT_ANYWHERE GraftRunCodes
read_q6_k(const uint8_t *block, unsigned i)
{
  uint64_t low = fields(block + (i / 128 * 64 + i % 64), i % 128 / 64 * 4, 4);
  GraftRunCodes run = {low | bit_pairs(block + 128, i) << 4, 32,
                       half_at(block + 208) * (float) (int8_t) block[192 + i / 16], 0};
  return run;
}

/* 64 values: the largest magnitude in fp32, then high nibbles first. */
GRAFT_ANYWHERE void
decode_nf4(const uint8_t *block, unsigned i, float *values)
{
  float largest = graft_float_from_bits(four_bytes(block));
  uint32_t codes = four_bytes(block + 4 + i / 2);

  for (int k = 0; k < GRAFT_RUN; k++)
    values[k] = graft_nf4_levels[codes >> 4 * (k ^ 1) & 15] * largest;
}

/* 32 values: a scale in fp32, then a byte of @type each. */
GRAFT_ANYWHERE void
decode_scaled_fp8(GraftDataType type, const uint8_t *block, unsigned i, float *values)
{
  float scale = graft_float_from_bits(four_bytes(block));
  uint64_t codes = fields(block + 4 + i, 0, 8);

  for (int k = 0; k < GRAFT_RUN; k++)
    values[k] = graft_widen_fp8(type, codes >> 8 * k & 255) * scale;
}

/* 64 values: the tensor's scale in fp32, one in e4m3 for each 16, then high nibbles first. A nibble
 * is e2m1, which is an fp16 with its upper exponent bits clear, times 2^14. */
GRAFT_ANYWHERE void
decode_nvfp4(const uint8_t *block, unsigned i, float *values)
{
  float scale =
    graft_float_from_bits(four_bytes(block)) * graft_widen_fp8(GRAFT_E4M3, block[4 + i / 16]);
  uint32_t codes = four_bytes(block + 8 + i / 2);

  for (int k = 0; k < GRAFT_RUN; k++) {
    uint32_t code = codes >> 4 * (k ^ 1);
    values[k] = graft_widen_half((code & 8) << 12 | (code & 7) << 9) * 0x1p14F * scale;
  }
}

/* Multiplies by the regular Hadamard matrix of order 4, which is −1 on its antidiagonal. */
GRAFT_ANYWHERE void
hadamard_4(int *a, int *b, int *c, int *d)
{
  int sum = *a + *b + *c + *d, first = *a, second = *b;

  *a = sum - 2 * *d;
  *b = sum - 2 * *c;
  *c = sum - 2 * second;
  *d = sum - 2 * first;
}

/* 256 values: a scale in fp32 for each 64, the size of a group less 1 in four bytes, and signed
 * bytes. Each group was rotated by a Kronecker power of that matrix, which is its own inverse. An
 * entry depends only on row XOR column, so the sums start at @i, wherever that is in its group. */
GRAFT_ANYWHERE void
decode_convrot(const uint8_t *block, unsigned i, float *values)
{
  float scale = graft_float_from_bits(four_bytes(block + (i / 64 << 2)));
  unsigned mask = block[16];
  int sums[2 * GRAFT_RUN] = {0};

  for (unsigned far = 0; far <= mask; far += 16) {
    int sign = ((far >> 4 & 3) == 3) == (far >> 6 == 3) ? 1 : -1;
    uint64_t own = fields(block + 20 + (i ^ far), 0, 8),
             other = fields(block + 20 + (i ^ far ^ GRAFT_RUN), 0, 8);

    for (int k = 0; k < GRAFT_RUN; k++) {
      sums[k] += sign * (int8_t) (own >> 8 * k);
      sums[GRAFT_RUN + k] += sign * (int8_t) (other >> 8 * k);
    }
  }
  if (mask & 4)
    for (int k = 0; k < 4; k++)
      hadamard_4(&sums[k], &sums[k + 4], &sums[k + 8], &sums[k + 12]);
  if (mask & 1)
    for (int k = 0; k < GRAFT_RUN; k += 4)
      hadamard_4(&sums[k], &sums[k + 1], &sums[k + 2], &sums[k + 3]);
  for (int k = 0; k < GRAFT_RUN; k++)
    values[k] = (float) sums[k] * scale;
}

GRAFT_ANYWHERE void
decode_gguf(GraftDataType type, const uint8_t *block, unsigned i, float *values)
{
  GraftRunCodes run;
  if (type == GRAFT_Q8_0)
    run = read_q8_0(block, i);
  else if (type == GRAFT_Q2_K)
    run = read_q2_k(block, i);
  else if (type == GRAFT_Q3_K)
    run = read_q3_k(block, i);
  else if (type == GRAFT_Q4_K || type == GRAFT_Q5_K)
    run = read_q4_k(block, i, type == GRAFT_Q5_K);
  else if (type == GRAFT_Q6_K)
    run = read_q6_k(block, i);
  else
    run = read_small_block(block, i, type == GRAFT_Q4_1 || type == GRAFT_Q5_1,
                           type == GRAFT_Q5_0 || type == GRAFT_Q5_1);
  for (int k = 0; k < GRAFT_RUN; k++)
    values[k] = run.step * (float) ((int) (run.codes >> 8 * k & 255) - run.zero) - run.drop;
}

/* Values @i and up of a @block of any @type that has blocks. @i is a multiple of GRAFT_RUN. */
GRAFT_ANYWHERE void
graft_decode_run(GraftDataType type, const uint8_t *block, unsigned i, float *values)
{
  if (type == GRAFT_NF4)
    decode_nf4(block, i, values);
  else if (type == GRAFT_SCALED_E4M3 || type == GRAFT_SCALED_E5M2)
    decode_scaled_fp8(type == GRAFT_SCALED_E4M3 ? GRAFT_E4M3 : GRAFT_E5M2, block, i, values);
  else if (type == GRAFT_NVFP4)
    decode_nvfp4(block, i, values);
  else if (type == GRAFT_CONVROT)
    decode_convrot(block, i, values);
  else
    decode_gguf(type, block, i, values);
}
