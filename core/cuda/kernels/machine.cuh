/* All of the inline assembly, and all that differs between generations of GPUs. */
#pragma once

#include "cuda/arguments.h"

#include <math.h>

#define INLINE __device__ __forceinline__
#define KERNEL extern "C" __global__ __launch_bounds__(GRAFT_CUDA_BLOCK) void
#define FOR_UNROLLED(...) _Pragma("unroll") for (__VA_ARGS__)

/* That a kernel exists, and takes the arguments that the host gives it. */
#define CHECK_KERNEL(name, Kind) \
  static_assert(sizeof(static_cast<void (*)(Graft##Kind##Arguments)>(name)) > 0);

constexpr unsigned WHOLE_WARP = 0xffffffff;
constexpr float LOG2_E = 1.44269504F;

template <typename T>
INLINE T *
global(uint64_t address)
{
  T *pointer = reinterpret_cast<T *>(address);

  __builtin_assume(__isGlobal(pointer));
  return pointer;
}

INLINE float
power_of_two(float x)
{
  float y;

  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

INLINE float
widen_f16(uint16_t bits)
{
  float value;

  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

/* Two 16-bit numbers, the first in the low half. */
template <GraftDataType TYPE>
INLINE float2
widen(uint32_t pair)
{
  if constexpr (TYPE == GRAFT_F16)
    return {widen_f16(pair), widen_f16(pair >> 16)};
  else
    return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000)};
}

#if __CUDA_ARCH__ >= 800

template <GraftDataType TYPE>
INLINE uint32_t
narrow(float low, float high)
{
  uint32_t pair;

  if constexpr (TYPE == GRAFT_F16)
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  else
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

/* sum [16, 8] += a [16, 16] · b [16, 8], spread over the warp */
template <GraftDataType TYPE>
INLINE void
multiply_add(float (&sum)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1)
{
#define MMA(types)                                                               \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." types ".f32 "            \
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])          \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

  if constexpr (TYPE == GRAFT_F16)
    MMA("f16.f16");
  else
    MMA("bf16.bf16");
#undef MMA
}

/* sum [16, 8] += a [16, 32] · b [32, 8], in signed bytes */
INLINE void
multiply_add_int8(int (&sum)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1)
{
  asm volatile("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
               : "+r"(sum[0]), "+r"(sum[1]), "+r"(sum[2]), "+r"(sum[3])
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

/* Starts 16 bytes on their way to shared memory. Unless @present they are zeros, and nothing is
 * read. */
INLINE void
start_copy(uint32_t to, uint64_t from, bool present)
{
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :
               : "r"(to), "l"(from), "r"(present ? 16 : 0)
               : "memory");
}

/* The copies that were started since the last call become a batch. */
INLINE void
commit_copies()
{
  asm volatile("cp.async.commit_group;" ::: "memory");
}

/* Waits for the whole block's batches, but for the @LATEST. */
template <int LATEST>
INLINE void
finish_copies_but()
{
  asm volatile("cp.async.wait_group %0;" : : "n"(LATEST) : "memory");
  __syncthreads();
}

#else /* Turing has no bf16, no asynchronous copies, and matmuls of half the depth. */

template <GraftDataType TYPE>
INLINE uint32_t
narrow_one(float value)
{
  if constexpr (TYPE == GRAFT_F16) {
    uint16_t bits;

    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
  } else {
    uint32_t bits = __float_as_uint(value);
    return isnan(value) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
}

template <GraftDataType TYPE>
INLINE uint32_t
narrow(float low, float high)
{
  return narrow_one<TYPE>(low) | narrow_one<TYPE>(high) << 16;
}

INLINE void
multiply_add_half(float (&sum)[4], uint32_t a0, uint32_t a1, uint32_t b)
{
  asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
               "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
               : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
               : "r"(a0), "r"(a1), "r"(b));
}

template <GraftDataType TYPE>
INLINE void
multiply_add(float (&sum)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1)
{
  static_assert(TYPE == GRAFT_F16);
  multiply_add_half(sum, a[0], a[1], b0);
  multiply_add_half(sum, a[2], a[3], b1);
}

INLINE void
multiply_add_int8(int (&sum)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1)
{
  FOR_UNROLLED (int i = 0; i < 4; i++)
    asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
                 : "+r"(sum[i % 2 * 2]), "+r"(sum[i % 2 * 2 + 1])
                 : "r"(a[i]), "r"(i < 2 ? b0 : b1));
}

INLINE void
start_copy(uint32_t to, uint64_t from, bool present)
{
  uint4 bits = present ? *global<const uint4>(from) : uint4{};

  asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};"
               :
               : "r"(to), "r"(bits.x), "r"(bits.y), "r"(bits.z), "r"(bits.w)
               : "memory");
}

INLINE void
commit_copies()
{
}

template <int LATEST>
INLINE void
finish_copies_but()
{
  __syncthreads();
}

#endif

/* Waits for all of the whole block's copies. */
INLINE void
finish_copies()
{
  commit_copies();
  finish_copies_but<0>();
}

/* Four 8×8 matrices from shared memory. Lane 8i + r gives the address of row r of matrix i. */
INLINE uint4
load_matrices(uint32_t row)
{
  uint4 m;

  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
               : "r"(row)
               : "memory");
  return m;
}

INLINE uint4
load_matrices_transposed(uint32_t row)
{
  uint4 m;

  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
               : "r"(row)
               : "memory");
  return m;
}

/* To shared memory. The compiler would split a store that several branches end with. */
INLINE void
store_pair(float *to, float low, float high)
{
  asm volatile("st.shared.v2.f32 [%0], {%1, %2};"
               :
               : "r"((uint32_t) __cvta_generic_to_shared(to)), "f"(low), "f"(high)
               : "memory");
}

/* Over each @LANES neighbouring lanes. All of the warp must come here, and each lane learns it. */
template <int LANES = 32>
INLINE float
warp_sum(float value)
{
  FOR_UNROLLED (int step = LANES / 2; step > 0; step /= 2)
    value += __shfl_xor_sync(WHOLE_WARP, value, step);
  return value;
}

template <int LANES = 32>
INLINE float
warp_maximum(float value)
{
  FOR_UNROLLED (int step = LANES / 2; step > 0; step /= 2)
    value = fmaxf(value, __shfl_xor_sync(WHOLE_WARP, value, step));
  return value;
}

INLINE float
block_sum(float value)
{
  constexpr int WARPS = GRAFT_CUDA_BLOCK / 32;
  __shared__ float sums[WARPS];

  value = warp_sum(value);
  __syncthreads(); /* an earlier sum may still be read */
  if (threadIdx.x % 32 == 0)
    sums[threadIdx.x / 32] = value;
  __syncthreads();
  return warp_sum<WARPS>(sums[threadIdx.x % WARPS]);
}

INLINE float
block_maximum(float value)
{
  constexpr int WARPS = GRAFT_CUDA_BLOCK / 32;
  __shared__ float maxima[WARPS];

  value = warp_maximum(value);
  __syncthreads();
  if (threadIdx.x % 32 == 0)
    maxima[threadIdx.x / 32] = value;
  __syncthreads();
  return warp_maximum<WARPS>(maxima[threadIdx.x % WARPS]);
}

/* threadIdx.x, but what follows from it is worked out on the spot. The compiler would keep all such
 * addresses in registers through a loop, and attention's largest heads have none to spare. */
INLINE unsigned
thread_afresh()
{
  unsigned thread;

  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(thread));
  return thread;
}

INLINE int64_t
thread_index()
{
  return (int64_t) blockIdx.x * GRAFT_CUDA_BLOCK + threadIdx.x;
}
