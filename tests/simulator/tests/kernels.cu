/* Small kernels. Most have a fault that an argument switches on. */
#include "mixture.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#define KERNEL(name) extern "C" __global__ void name(uint32_t *in, uint32_t *out, int planted)

static __device__ uint32_t
shared_address(const void *pointer)
{
  return (uint32_t) __cvta_generic_to_shared(pointer);
}

KERNEL(copy)
{
  int i = blockIdx.x * blockDim.x + threadIdx.x;

  out[i] = in[i + planted];
}

extern "C" __global__ void __launch_bounds__(64) bounded()
{
}

KERNEL(copy_vectors)
{
  if (threadIdx.x < 8)
    ((uint4 *) out)[threadIdx.x] = ((uint4 *) (in + planted))[threadIdx.x];
}

KERNEL(read_after_write)
{
  __shared__ uint32_t tile[64];

  tile[threadIdx.x] = in[threadIdx.x];
  if (!planted)
    __syncthreads();
  out[threadIdx.x] = tile[threadIdx.x ^ 32];
}

KERNEL(write_after_read)
{
  __shared__ volatile uint32_t tile[64];

  tile[threadIdx.x] = in[threadIdx.x];
  __syncthreads();
  out[threadIdx.x] = tile[threadIdx.x | 32];
  if (!planted)
    __syncthreads();
  tile[threadIdx.x] = 0;
}

KERNEL(between_lanes)
{
  __shared__ volatile uint16_t tile[64];

  tile[threadIdx.x] = in[threadIdx.x];
  if (!planted)
    __syncwarp();
  out[threadIdx.x] = tile[threadIdx.x ^ 1];
}

KERNEL(shared_overrun)
{
  __shared__ volatile uint32_t tile[64];

  tile[threadIdx.x + planted] = 1;
}

KERNEL(divergent_barrier)
{
  if (threadIdx.x >= planted)
    __syncthreads();
  out[threadIdx.x] = 1;
}

KERNEL(missing_lane)
{
  if (threadIdx.x >= planted)
    out[threadIdx.x] = __shfl_xor_sync(~0U, in[threadIdx.x], 1);
}

KERNEL(async_copy)
{
#if __CUDA_ARCH__ >= 800
  __shared__ uint4 tile[2][64];

  for (int stage = 0; stage < 2; stage++)
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2; cp.async.commit_group;" ::"r"(
                   shared_address(&tile[stage][threadIdx.x])),
                 "l"(in + threadIdx.x / 4 * 4), "r"(8)
                 : "memory");
  asm volatile("cp.async.wait_group 1;" ::: "memory");
  __syncthreads();
  out[threadIdx.x] = ((uint32_t *) &tile[planted][threadIdx.x])[threadIdx.x % 4];
#endif
}

/* One warp reads 4 bytes and then 16 bytes a lane, @planted elements apart. */
KERNEL(strided)
{
  __shared__ uint4 tile[256];
  uint4 vector = tile[threadIdx.x * planted];

  out[threadIdx.x] = ((uint32_t *) tile)[threadIdx.x * planted];
  ((uint4 *) in)[threadIdx.x] = vector;
}

KERNEL(mixture)
{
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  uint32_t *mine = out + i * (MIXED_INTEGERS + MIXED_FLOATS);

  mix(in[2 * i], in[2 * i + 1], mine, (float *) mine + MIXED_INTEGERS);
}

KERNEL(exchange)
{
  uint32_t value = 0, *mine = out + threadIdx.x * 6;

  /* The lanes leave this loop at different times, and must meet again. */
  for (uint32_t i = 0; i < threadIdx.x; i++)
    value += in[i];
  mine[0] = __shfl_up_sync(~0U, value, 3, 8);
  mine[1] = __shfl_down_sync(~0U, value, 3, 16);
  mine[2] = __shfl_xor_sync(~0U, value, 5);
  mine[3] = __shfl_sync(~0U, value, 2, 4);
  mine[4] = __ballot_sync(~0U, value % 3 == 0);
  mine[5] = __any_sync(~0U, value == 40) + 2 * __all_sync(~0U, value > 0) +
            4 * __syncthreads_or(value == 40);
}

KERNEL(narrow)
{
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float value = __uint_as_float(in[i]);

  ((float2 *) out)[i] = {__high2float(__floats2half2_rn(0, value)),
                         __high2float(__floats2bfloat162_rn(0, value))};
}

/* A lane's ten registers are in @in: four of A, two of B and four of C. */
#define MMA(name, shape_and_types, a_and_b)                                                       \
  KERNEL(name)                                                                                    \
  {                                                                                               \
    const uint32_t *x = in + threadIdx.x * 10;                                                    \
    float *d = (float *) out + threadIdx.x * 4, *c = (float *) x + 6;                             \
                                                                                                  \
    asm("mma.sync.aligned." shape_and_types " {%0,%1,%2,%3}," a_and_b ",{%10,%11,%12,%13};"       \
        : "=f"(d[0]), "=f"(d[1]), "=f"(d[2]), "=f"(d[3])                                          \
        : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(x[4]), "r"(x[5]), "f"(c[0]), "f"(c[1]), \
          "f"(c[2]), "f"(c[3]));                                                                  \
  }

MMA(mma_k8_f16, "m16n8k8.row.col.f32.f16.f16.f32", "{%4,%5},{%8}")
#if __CUDA_ARCH__ >= 800
MMA(mma_k16_f16, "m16n8k16.row.col.f32.f16.f16.f32", "{%4,%5,%6,%7},{%8,%9}")
MMA(mma_k16_bf16, "m16n8k16.row.col.f32.bf16.bf16.f32", "{%4,%5,%6,%7},{%8,%9}")
#endif

/* The same with sums in fp16, which the kernel narrows and widens. */
#define MMA_HALVES(name, shape, a_and_b)                                                  \
  KERNEL(name)                                                                            \
  {                                                                                       \
    const uint32_t *x = in + threadIdx.x * 10;                                            \
    const float2 *c = (const float2 *) x + 3;                                             \
    __half2 sums[] = {__float22half2_rn(c[0]), __float22half2_rn(c[1])};                  \
                                                                                          \
    asm("mma.sync.aligned." shape ".row.col.f16.f16.f16.f16 {%0,%1}," a_and_b ",{%0,%1};" \
        : "+r"((uint32_t &) sums[0]), "+r"((uint32_t &) sums[1])                          \
        : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(x[4]), "r"(x[5]));              \
    for (int i = 0; i < 2; i++)                                                           \
      ((float2 *) out)[2 * threadIdx.x + i] = __half22float2(sums[i]);                    \
  }

MMA_HALVES(mma_k8_halves, "m16n8k8", "{%2,%3},{%6}")
#if __CUDA_ARCH__ >= 800
MMA_HALVES(mma_k16_halves, "m16n8k16", "{%2,%3,%4,%5},{%6,%7}")
#endif

/* The same ten registers, of which the smaller shape takes some. */
#define MMA_BYTES(name, shape_and_operands)                                                       \
  KERNEL(name)                                                                                    \
  {                                                                                               \
    const uint32_t *x = in + threadIdx.x * 10;                                                    \
    uint32_t *d = out + threadIdx.x * 4;                                                          \
                                                                                                  \
    asm("mma.sync.aligned." shape_and_operands ";"                                                \
        : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3])                                          \
        : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(x[4]), "r"(x[5]), "r"(x[6]), "r"(x[7]), \
          "r"(x[8]), "r"(x[9]));                                                                  \
  }

MMA_BYTES(mma_k16_s8, "m8n8k16.row.col.s32.s8.s8.s32 {%0,%1},{%4},{%8},{%10,%11}")
#if __CUDA_ARCH__ >= 800
MMA_BYTES(mma_k32_s8,
          "m16n8k32.row.col.s32.s8.s8.s32 {%0,%1,%2,%3},{%4,%5,%6,%7},{%8,%9},{%10,%11,%12,%13}")
#endif

#define LOAD(name, modifier)                                                                \
  KERNEL(name)                                                                              \
  {                                                                                         \
    __shared__ uint4 rows[32];                                                              \
    uint32_t *d = out + threadIdx.x * 4;                                                    \
                                                                                            \
    rows[threadIdx.x ^ 5] = ((uint4 *) in)[threadIdx.x];                                    \
    __syncwarp();                                                                           \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" modifier ".shared.b16 {%0,%1,%2,%3},[%4];" \
                 : "=r"(d[0]), "=r"(d[1]), "=r"(d[2]), "=r"(d[3])                           \
                 : "r"(shared_address(&rows[threadIdx.x ^ 5]))                              \
                 : "memory");                                                               \
  }

LOAD(load_plain, "")
LOAD(load_transposed, ".trans")
