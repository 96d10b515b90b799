/* Graft's own declarations of the driver and cuBLAS, checked against NVIDIA's by the compiler. */
#include "cuda/api.h"

#include <cublasLt.h>
#include <cublas_v2.h>
#include <cuda.h>

/* Its second version came with CUDA 12.8, and older drivers have only the first. */
#ifdef cuEventElapsedTime
#undef cuEventElapsedTime
extern __typeof__(cuEventElapsedTime_v2) cuEventElapsedTime;
#endif

#define SAME_VALUE(name, value) _Static_assert((int) (name) == (value), #name);
#define SAME_TYPE(name, ...) \
  _Static_assert(__builtin_types_compatible_p(__typeof__(name), unsigned(__VA_ARGS__)), #name);

_Static_assert(sizeof(GraftLtMatmul) >= sizeof(cublasLtMatmulDescOpaque_t), "matmul");
_Static_assert(sizeof(GraftLtLayout) >= sizeof(cublasLtMatrixLayoutOpaque_t), "layout");
_Static_assert(sizeof(GraftLtPreference) >= sizeof(cublasLtMatmulPreferenceOpaque_t), "preference");
_Static_assert(sizeof(GraftLtAlgorithm) == sizeof(cublasLtMatmulAlgo_t), "algorithm");
_Static_assert(sizeof(GraftLtHeuristic) == sizeof(cublasLtMatmulHeuristicResult_t), "heuristic");
#define GraftLtMatmul cublasLtMatmulDescOpaque_t
#define GraftLtLayout cublasLtMatrixLayoutOpaque_t
#define GraftLtPreference cublasLtMatmulPreferenceOpaque_t
#define GraftLtAlgorithm cublasLtMatmulAlgo_t
#define GraftLtHeuristic cublasLtMatmulHeuristicResult_t

/* The headers turn an outdated name into that of the current version of its call. */
#define TEXT(name) #name
#define IS_CURRENT(name) sizeof TEXT(name)
#define NOT_OUTDATED(name, ...) _Static_assert(IS_CURRENT(name) == sizeof #name, #name);

GRAFT_CU_CONSTANTS(SAME_VALUE)
GRAFT_DRIVER_CALLS(SAME_TYPE)
GRAFT_DRIVER_CALLS(NOT_OUTDATED)
GRAFT_CUBLAS_CALLS(SAME_TYPE)
GRAFT_CUBLAS_CALLS(NOT_OUTDATED)
_Static_assert(
  __builtin_types_compatible_p(__typeof__(&cublasGetStatusString),
                               __typeof__(((GraftCudaApi *) 0)->cublasGetStatusString)),
  "cublasGetStatusString");
