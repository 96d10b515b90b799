/* The stand-in for cuBLAS: its handles, and the manual's rules for arguments. */
#include "libraries/context.h"

#include "device/memory.h"
#include "libraries/gemm.h"

#include <cublas_v2.h>

typedef struct {
  CUstream stream;
  SimRange workspace;
  gboolean has_workspace;
  cublasMath_t math;
} Handle;

#define ENTER(failure)                                                                        \
  SIM_LOCK();                                                                                 \
  if (sim_current_gpu() < 0)                                                                  \
    return sim_refuse(CUBLAS_STATUS_NOT_INITIALIZED, "%s with no current context", __func__); \
  if (sim_should_fail(__func__))                                                              \
  return failure

#define REQUIRE(condition, status) \
  if (!(condition))                \
  return sim_refuse(status, "cuBLAS needs %s", #condition)

const char *
cublasGetStatusString(cublasStatus_t status)
{
  static const char *const texts[] = {
    [CUBLAS_STATUS_SUCCESS] = "the operation completed successfully",
    [CUBLAS_STATUS_NOT_INITIALIZED] = "the library was not initialized",
    [CUBLAS_STATUS_ALLOC_FAILED] = "the resource allocation failed",
    [CUBLAS_STATUS_INVALID_VALUE] = "an unsupported value or parameter was passed to the function",
    [CUBLAS_STATUS_EXECUTION_FAILED] = "the function failed to launch on the GPU",
    [CUBLAS_STATUS_INTERNAL_ERROR] = "an internal operation failed",
    [CUBLAS_STATUS_NOT_SUPPORTED] = "the requested functionality is not supported",
  };

  return status < G_N_ELEMENTS(texts) && texts[status] ? texts[status] : "<unknown>";
}

cublasStatus_t
cublasGetProperty(libraryPropertyType type, int *value)
{
  SIM_LOCK();
  if (sim_should_fail(__func__) || type > PATCH_LEVEL)
    return CUBLAS_STATUS_INVALID_VALUE;
  if (type == MAJOR_VERSION)
    *value = sim_settings.cublas;
  else
    *value = type == MINOR_VERSION && sim_settings.cublas == 12 ? 8 : 0;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t
cublasCreate(cublasHandle_t *handle)
{
  ENTER(CUBLAS_STATUS_ALLOC_FAILED);
  sim_forbid_capture(__func__);
  /* CUDA 13 dropped the GPUs before Turing. */
  if (sim_settings.driver < sim_settings.cublas * 1000 ||
      (sim_settings.cublas >= 13 && sim_settings.model->capability < 75))
    return CUBLAS_STATUS_NOT_INITIALIZED;
  sim_count_allocation();
  *handle = sim_handle_new("cuBLAS handle", g_new0(Handle, 1), g_free);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t
cublasDestroy(cublasHandle_t handle)
{
  ENTER(CUBLAS_STATUS_NOT_INITIALIZED);
  REQUIRE(handle != NULL, CUBLAS_STATUS_NOT_INITIALIZED);
  sim_forbid_capture(__func__);
  /* The manual says that this waits for the whole device. */
  sim_counters.synchronisations++;
  sim_run_everything();
  sim_handle_destroy("cuBLAS handle", handle);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t
cublasSetStream(cublasHandle_t handle, cudaStream_t stream)
{
  ENTER(CUBLAS_STATUS_NOT_INITIALIZED);

  Handle *state = sim_handle_get("cuBLAS handle", handle);
  sim_stream_get(stream);
  *state = (Handle){stream, .math = state->math};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t
cublasSetWorkspace(cublasHandle_t handle, void *workspace, size_t size)
{
  guint64 address = (guintptr) workspace;

  ENTER(CUBLAS_STATUS_INVALID_VALUE);
  REQUIRE(address % 256 == 0, CUBLAS_STATUS_INVALID_VALUE);

  Handle *state = sim_handle_get("cuBLAS handle", handle);
  if (size > 0)
    sim_memory_resolve(SIM_DEVICE, address, size, "cuBLAS's workspace");
  state->workspace = size > 0 ? (SimRange){address, address + size} : (SimRange){0};
  state->has_workspace = TRUE;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t
cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode)
{
  cublasMath_t math = mode & ~CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;

  ENTER(CUBLAS_STATUS_INVALID_VALUE);
  REQUIRE(math <= CUBLAS_TF32_TENSOR_OP_MATH, CUBLAS_STATUS_INVALID_VALUE);
  ((Handle *) sim_handle_get("cuBLAS handle", handle))->math = math;
  return CUBLAS_STATUS_SUCCESS;
}

/* An operand that has @rows and @columns once @operation has been applied. */
static SimMatrix
matrix(const void *data, cudaDataType type, cublasOperation_t operation, int rows, int columns,
       int leading, gint64 stride)
{
  gboolean transposed = operation != CUBLAS_OP_N;

  return (SimMatrix){
    (guintptr) data, type,      transposed ? columns : rows, transposed ? rows : columns, leading,
    stride,          transposed};
}

static cublasStatus_t
multiply(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, SimMatrix a,
         SimMatrix b, SimMatrix c, const float *alpha, const float *beta, int batches,
         cublasComputeType_t compute, cublasGemmAlgo_t algorithm)
{
  const Handle *state = sim_handle_get("cuBLAS handle", handle);
  SimStream *stream = sim_stream_get(state->stream);
  gint64 depth = a.transposed ? a.rows : a.columns;
  int capability = sim_settings.model->capability;

  REQUIRE(op_a <= CUBLAS_OP_C && op_b <= CUBLAS_OP_C, CUBLAS_STATUS_INVALID_VALUE);
  REQUIRE(c.rows >= 0 && c.columns >= 0 && depth >= 0 && batches >= 0, CUBLAS_STATUS_INVALID_VALUE);
  REQUIRE(a.leading >= a.rows && a.leading >= 1, CUBLAS_STATUS_INVALID_VALUE);
  REQUIRE(b.leading >= b.rows && b.leading >= 1, CUBLAS_STATUS_INVALID_VALUE);
  REQUIRE(c.leading >= c.rows && c.leading >= 1, CUBLAS_STATUS_INVALID_VALUE);
  REQUIRE(alpha != NULL && beta != NULL, CUBLAS_STATUS_INVALID_VALUE);
  REQUIRE(compute == CUBLAS_COMPUTE_32F, CUBLAS_STATUS_NOT_SUPPORTED);
  REQUIRE(algorithm == CUBLAS_GEMM_DEFAULT, CUBLAS_STATUS_NOT_SUPPORTED);
  REQUIRE(a.type == CUDA_R_32F || a.type == CUDA_R_16F ||
            (a.type == CUDA_R_16BF && capability >= 80),
          CUBLAS_STATUS_NOT_SUPPORTED);
  REQUIRE(b.type == a.type && (c.type == a.type || c.type == CUDA_R_32F),
          CUBLAS_STATUS_NOT_SUPPORTED);
  if (c.rows == 0 || c.columns == 0 || batches == 0)
    return CUBLAS_STATUS_SUCCESS;

  /* Left to its own workspace, cuBLAS puts allocations into the graph. */
  if (stream->capture && !state->has_workspace)
    sim_fault("illegal during capture", "cuBLAS has no workspace; cublasSetStream resets it");

  SimGemm gemm = {
    .a = a,
    .b = b,
    .c = c,
    .depth = depth,
    .batches = batches,
    .alpha = *alpha,
    .beta = *beta,
    .tf32 = state->math == CUBLAS_TF32_TENSOR_OP_MATH && capability >= 80,
    .workspace = state->workspace,
  };
  sim_gemm_submit(stream, &gemm);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t
cublasGemmEx(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, int m, int n,
             int k, const void *alpha, const void *a, cudaDataType a_type, int lda, const void *b,
             cudaDataType b_type, int ldb, const void *beta, void *c, cudaDataType c_type, int ldc,
             cublasComputeType_t compute, cublasGemmAlgo_t algorithm)
{
  ENTER(CUBLAS_STATUS_EXECUTION_FAILED);
  return multiply(handle, op_a, op_b, matrix(a, a_type, op_a, m, k, lda, 0),
                  matrix(b, b_type, op_b, k, n, ldb, 0),
                  matrix(c, c_type, CUBLAS_OP_N, m, n, ldc, 0), alpha, beta, 1, compute, algorithm);
}

cublasStatus_t
cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b,
                           int m, int n, int k, const void *alpha, const void *a,
                           cudaDataType a_type, int lda, long long a_stride, const void *b,
                           cudaDataType b_type, int ldb, long long b_stride, const void *beta,
                           void *c, cudaDataType c_type, int ldc, long long c_stride, int batches,
                           cublasComputeType_t compute, cublasGemmAlgo_t algorithm)
{
  ENTER(CUBLAS_STATUS_EXECUTION_FAILED);
  REQUIRE(a_stride != 0 && b_stride != 0 && c_stride != 0, CUBLAS_STATUS_INVALID_VALUE);
  return multiply(handle, op_a, op_b, matrix(a, a_type, op_a, m, k, lda, a_stride),
                  matrix(b, b_type, op_b, k, n, ldb, b_stride),
                  matrix(c, c_type, CUBLAS_OP_N, m, n, ldc, c_stride), alpha, beta, batches,
                  compute, algorithm);
}
