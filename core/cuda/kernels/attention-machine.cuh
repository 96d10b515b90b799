/* As machine.cuh, for attention. */
#pragma once

#include "cuda/kernels/machine.cuh"

/* sum [16, 8] += a [16, 16] · b [16, 8], all in fp16. GeForce does this at twice the rate. */
template <GraftDataType TYPE>
INLINE void
multiply_add(uint32_t (&sum)[2], const uint32_t (&a)[4], uint32_t b0, uint32_t b1)
{
  static_assert(TYPE == GRAFT_F16);
#if __CUDA_ARCH__ >= 800
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 "
               "{%0, %1}, {%2, %3, %4, %5}, {%6, %7}, {%0, %1};"
               : "+r"(sum[0]), "+r"(sum[1])
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else
  FOR_UNROLLED (int i = 0; i < 2; i++)
    asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%0, %1}, {%2, %3}, {%4}, {%0, %1};"
      : "+r"(sum[0]), "+r"(sum[1])
      : "r"(a[2 * i]), "r"(a[2 * i + 1]), "r"(i == 0 ? b0 : b1));
#endif
}

/* With integer sums, the operands' bits are signed bytes. */
template <GraftDataType>
INLINE void
multiply_add(int (&sum)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1)
{
  multiply_add_int8(sum, a, b0, b1);
}

INLINE void
add_atomically(uint64_t address, int value)
{
  asm volatile("red.global.add.s32 [%0], %1;" : : "l"(address), "r"(value) : "memory");
}

/* What lies at an address of the kind that start_copy() and load_matrices() take. */
template <typename T>
INLINE T *
shared(uint32_t address)
{
  return static_cast<T *>(__cvta_shared_to_generic(address));
}

constexpr bool HAS_ASYNCHRONOUS_COPIES = __CUDA_ARCH__ >= 800;
