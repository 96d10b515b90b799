/* The part of NVIDIA's driver and cuBLAS that Graft calls. It is declared here so that Graft builds
 * without the toolkit; tests/cuda/api-matches-headers.c checks each line against NVIDIA's
 * headers. */
#pragma once

#include <stddef.h>

typedef struct CUctx_st *GraftCuContext;
typedef struct CUmod_st *GraftCuModule;
typedef struct CUfunc_st *GraftCuFunction;
typedef struct CUstream_st *GraftCuStream;
typedef struct CUevent_st *GraftCuEvent;
typedef struct CUgraph_st *GraftCuGraph;
typedef struct CUgraphExec_st *GraftCuGraphExec;
typedef struct cublasContext *GraftCuBlas;
typedef unsigned long long GraftCuAddress;

/* clang-format off */
#define GRAFT_CU_CONSTANTS(X)                                                                      \
  X(CUDA_ERROR_OUT_OF_MEMORY, 2)                                                                   \
  X(CUDA_ERROR_STUB_LIBRARY, 34)                                                                   \
  X(CUDA_ERROR_DEVICE_UNAVAILABLE, 46)                                                             \
  X(CUDA_ERROR_NO_DEVICE, 100)                                                                     \
  X(CUDA_ERROR_NO_BINARY_FOR_GPU, 209)                                                             \
  X(CUDA_ERROR_INVALID_PTX, 218)                                                                   \
  X(CUDA_ERROR_JIT_COMPILER_NOT_FOUND, 221)                                                        \
  X(CUDA_ERROR_UNSUPPORTED_PTX_VERSION, 222)                                                       \
  X(CUDA_ERROR_LAUNCH_TIMEOUT, 702)                                                                \
  X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)                                              \
  X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)                                              \
  X(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16)                                                  \
  X(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8)                                            \
  X(CU_EVENT_DISABLE_TIMING, 2)                                                                    \
  X(CU_STREAM_NON_BLOCKING, 1)                                                                     \
  X(CU_STREAM_CAPTURE_MODE_RELAXED, 2)                                                             \
  X(MAJOR_VERSION, 0)                                                                              \
  X(MINOR_VERSION, 1)                                                                              \
  X(PATCH_LEVEL, 2)                                                                                \
  X(CUDA_R_32F, 0)                                                                                 \
  X(CUDA_R_16F, 2)                                                                                 \
  X(CUDA_R_16BF, 14)                                                                               \
  X(CUBLAS_STATUS_ALLOC_FAILED, 3)                                                                 \
  X(CUBLAS_OP_N, 0)                                                                                \
  X(CUBLAS_OP_T, 1)                                                                                \
  X(CUBLAS_COMPUTE_32F, 68)                                                                        \
  X(CUBLAS_GEMM_DEFAULT, -1)                                                                       \
  X(CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION, 16)

/* Each returns an unsigned result code, 0 for success. Enumerations are unsigned too. */
#define GRAFT_DRIVER_CALLS(X)                                                                      \
  X(cuDriverGetVersion, int *)                                                                     \
  X(cuInit, unsigned)                                                                              \
  X(cuGetErrorName, unsigned, const char **)                                                       \
  X(cuDeviceGetCount, int *)                                                                       \
  X(cuDeviceGet, int *, int)                                                                       \
  X(cuDeviceGetName, char *, int, int)                                                             \
  X(cuDeviceGetAttribute, int *, unsigned, int)                                                    \
  X(cuDeviceTotalMem_v2, size_t *, int)                                                            \
  X(cuDevicePrimaryCtxRetain, GraftCuContext *, int)                                               \
  X(cuDevicePrimaryCtxRelease_v2, int)                                                             \
  X(cuCtxSetCurrent, GraftCuContext)                                                               \
  X(cuMemGetInfo_v2, size_t *, size_t *)                                                           \
  X(cuMemAlloc_v2, GraftCuAddress *, size_t)                                                       \
  X(cuMemFree_v2, GraftCuAddress)                                                                  \
  X(cuMemHostAlloc, void **, size_t, unsigned)                                                     \
  X(cuMemFreeHost, void *)                                                                         \
  X(cuMemcpyHtoDAsync_v2, GraftCuAddress, const void *, size_t, GraftCuStream)                     \
  X(cuMemcpyDtoHAsync_v2, void *, GraftCuAddress, size_t, GraftCuStream)                           \
  X(cuMemsetD8Async, GraftCuAddress, unsigned char, size_t, GraftCuStream)                         \
  X(cuModuleLoadData, GraftCuModule *, const void *)                                               \
  X(cuModuleUnload, GraftCuModule)                                                                 \
  X(cuModuleGetFunction, GraftCuFunction *, GraftCuModule, const char *)                           \
  X(cuFuncSetAttribute, GraftCuFunction, unsigned, int)                                            \
  X(cuLaunchKernel, GraftCuFunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,   \
    unsigned, GraftCuStream, void **, void **)                                                     \
  X(cuStreamCreate, GraftCuStream *, unsigned)                                                     \
  X(cuStreamDestroy_v2, GraftCuStream)                                                             \
  X(cuStreamSynchronize, GraftCuStream)                                                            \
  X(cuStreamWaitEvent, GraftCuStream, GraftCuEvent, unsigned)                                      \
  X(cuEventCreate, GraftCuEvent *, unsigned)                                                       \
  X(cuEventDestroy_v2, GraftCuEvent)                                                               \
  X(cuEventRecord, GraftCuEvent, GraftCuStream)                                                    \
  X(cuEventElapsedTime, float *, GraftCuEvent, GraftCuEvent)                                       \
  X(cuStreamBeginCapture_v2, GraftCuStream, unsigned)                                              \
  X(cuStreamEndCapture, GraftCuStream, GraftCuGraph *)                                             \
  X(cuGraphInstantiateWithFlags, GraftCuGraphExec *, GraftCuGraph, unsigned long long)             \
  X(cuGraphUpload, GraftCuGraphExec, GraftCuStream)                                                \
  X(cuGraphLaunch, GraftCuGraphExec, GraftCuStream)                                                \
  X(cuGraphDestroy, GraftCuGraph)                                                                  \
  X(cuGraphExecDestroy, GraftCuGraphExec)

#define GRAFT_CUBLAS_CALLS(X)                                                                      \
  X(cublasGetProperty, unsigned, int *)                                                            \
  X(cublasCreate_v2, GraftCuBlas *)                                                                \
  X(cublasDestroy_v2, GraftCuBlas)                                                                 \
  X(cublasSetStream_v2, GraftCuBlas, GraftCuStream)                                                \
  X(cublasSetWorkspace_v2, GraftCuBlas, void *, size_t)                                            \
  X(cublasSetMathMode, GraftCuBlas, unsigned)                                                      \
  X(cublasGemmEx, GraftCuBlas, unsigned, unsigned, int, int, int, const void *,                    \
    const void *, unsigned, int, const void *, unsigned, int, const void *,                        \
    void *, unsigned, int, unsigned, int)                                                          \
  X(cublasGemmStridedBatchedEx, GraftCuBlas, unsigned, unsigned, int, int, int, const void *,      \
    const void *, unsigned, int, long long, const void *, unsigned, int, long long, const void *,  \
    void *, unsigned, int, long long, int, unsigned, int)
/* clang-format on */

#define GRAFT_CU_CONSTANT(name, value) GRAFT_##name = (value),
#define GRAFT_CU_MEMBER(name, ...) unsigned (*name)(__VA_ARGS__); // NOLINT(*-macro-parentheses)

enum { GRAFT_CU_CONSTANTS(GRAFT_CU_CONSTANT) };

typedef struct {
  GRAFT_DRIVER_CALLS(GRAFT_CU_MEMBER)
  GRAFT_CUBLAS_CALLS(GRAFT_CU_MEMBER)
  const char *(*cublasGetStatusString)(unsigned);
} GraftCudaApi;
