/* Many kinds of arithmetic and branching, compiled both as C and as CUDA, so that the host's
 * compiler can judge the interpreter. */
#pragma once

#include <math.h>
#include <stdint.h>

#ifdef __CUDACC__
#define MIXTURE __device__ static inline
#else
#define MIXTURE static inline
#endif

#define MIXED_INTEGERS 12
#define MIXED_FLOATS 12

MIXTURE uint32_t
mix_branches(uint32_t a, uint32_t b)
{
  uint32_t table[7];

  for (int i = 0; i < 7; i++)
    table[i] = a * (i + 3);
  for (uint32_t i = 0; i < a % 13 && b % 11 != 3; i++) {
    switch (b % 6) {
    case 0:
      b += table[i % 7];
      break;
    case 1:
      b = b * 7 + 1;
      continue;
    case 2:
      table[b % 7] ^= b;
      break;
    case 3:
      b = b << 5 | b >> 27;
      break;
    default:
      b ^= a >> i;
    }
    b += 5;
  }
  return b + table[a % 7];
}

MIXTURE void
mix(uint32_t a, uint32_t b, uint32_t *integers, float *floats)
{
  int32_t p = (int32_t) a, q = (int32_t) b >> 17 | 2;
  int64_t wide = (int64_t) p * q;
  float x = (float) p * 0x1p-28F, y = (float) (b >> 8) * 0x1p-22F + 0.125F;

  integers[0] = p / q + p % q * 3 + a / (uint32_t) q + a % 1000;
  integers[1] = (uint32_t) (wide / 1234567 + wide % (q * 77777LL) + (wide >> 35));
  integers[2] = (uint32_t) ((uint64_t) wide * 0x9e3779b97f4a7c15 >> (b & 63));
  integers[3] = (a << (b & 31)) ^ (a >> (b >> 27)) ^ (uint32_t) (p >> (b >> 5 & 31));
  integers[4] = (a >> 24) | (a >> 8 & 0xff00) | (a << 8 & 0xff0000) | a << 24;
  integers[5] = (int16_t) a / 7 + (int8_t) b * (uint8_t) a + (uint16_t) a % 9;
  integers[6] = (p < q ? p : q) + (a > b ? a : b) + (p < 0 ? -(p / 2) : p / 2);
  integers[7] = (int32_t) (x * 999) + (int32_t) floorf(x) + (int32_t) rintf(y * 2);
  integers[8] = (uint32_t) (uint64_t) ((double) a * 4097.5) + (int32_t) roundf(x);
  integers[9] = (x < y) + 2 * !(x >= -y) + 4 * (a & 1 && b & 2) + 8 * (wide > 99);
  integers[10] = (a & ~0xff00U) | (b >> 3 & 0xff00);
  integers[11] = mix_branches(a, b);

  floats[0] = x / y;
  floats[1] = sqrtf(y);
  floats[2] = expf(x);
  floats[3] = logf(y);
  floats[4] = sinf(x * 1e6F);
  floats[5] = cosf(x);
  floats[6] = erff(x);
  floats[7] = tanhf(x);
  floats[8] = powf(y, x);
  floats[9] = (float) exp((double) x / y);
  floats[10] = copysignf(fmaxf(x, y), x) * fabsf(fminf(x, y));
  floats[11] = log1pf(y) + (float) wide;
}
