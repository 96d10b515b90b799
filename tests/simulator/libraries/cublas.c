/* The stand-in for cuBLAS and cuBLASLt: their handles, and the manual's rules for arguments. */
#include "libraries/context.h"

#include "device/memory.h"
#include "libraries/gemm.h"

#include <cublasLt.h>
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
  REQUIRE(c_stride != 0, CUBLAS_STATUS_INVALID_VALUE);
  return multiply(handle, op_a, op_b, matrix(a, a_type, op_a, m, k, lda, a_stride),
                  matrix(b, b_type, op_b, k, n, ldb, b_stride),
                  matrix(c, c_type, CUBLAS_OP_N, m, n, ldc, c_stride), alpha, beta, batches,
                  compute, algorithm);
}

/* Attributes lie in the caller's memory, one word for each. */
static cublasStatus_t
initialise(uint64_t *words, size_t size, size_t needed)
{
  REQUIRE(size >= needed, CUBLAS_STATUS_ALLOC_FAILED);
  memset(words, 0, needed);
  return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t
set_attribute(uint64_t *word, const void *value, size_t size, gboolean is_wide)
{
  REQUIRE(size == (is_wide ? 8 : 4), CUBLAS_STATUS_INVALID_VALUE);
  *word = 0;
  memcpy(word, value, size);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t
cublasLtMatmulDescInit_internal(cublasLtMatmulDesc_t matmul, size_t size,
                                cublasComputeType_t compute, cudaDataType_t scale)
{
  ENTER(CUBLAS_STATUS_ALLOC_FAILED);
  REQUIRE(compute == CUBLAS_COMPUTE_32F && scale == CUDA_R_32F, CUBLAS_STATUS_NOT_SUPPORTED);
  return initialise(matmul->data, size, sizeof *matmul);
}

cublasStatus_t
cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t matmul,
                               cublasLtMatmulDescAttributes_t attribute, const void *value,
                               size_t size)
{
  ENTER(CUBLAS_STATUS_INVALID_VALUE);
  REQUIRE(attribute <= CUBLASLT_MATMUL_DESC_BIAS_POINTER, CUBLAS_STATUS_NOT_SUPPORTED);
  return set_attribute(&matmul->data[attribute], value, size,
                       attribute == CUBLASLT_MATMUL_DESC_BIAS_POINTER);
}

cublasStatus_t
cublasLtMatrixLayoutInit_internal(cublasLtMatrixLayout_t layout, size_t size, cudaDataType type,
                                  uint64_t rows, uint64_t columns, int64_t leading)
{
  ENTER(CUBLAS_STATUS_ALLOC_FAILED);
  REQUIRE(size >= sizeof *layout, CUBLAS_STATUS_ALLOC_FAILED);
  REQUIRE(leading >= (int64_t) rows, CUBLAS_STATUS_INVALID_VALUE);
  *layout = (cublasLtMatrixLayoutOpaque_t){{type, rows, columns, leading}};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t
cublasLtMatmulPreferenceInit_internal(cublasLtMatmulPreference_t preference, size_t size)
{
  ENTER(CUBLAS_STATUS_ALLOC_FAILED);
  return initialise(preference->data, size, sizeof *preference);
}

/* The four alignments take the last words. */
cublasStatus_t
cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                     cublasLtMatmulPreferenceAttributes_t attribute,
                                     const void *value, size_t size)
{
  ENTER(CUBLAS_STATUS_INVALID_VALUE);
  REQUIRE(attribute >= 1 && attribute <= CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES,
          CUBLAS_STATUS_NOT_SUPPORTED);
  return set_attribute(&preference->data[attribute - 1], value, size,
                       attribute == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES);
}

/* The algorithm is the preference itself, so that the matmul can hold its caller to that. */
cublasStatus_t
cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t matmul,
                               cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                               cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                               cublasLtMatmulPreference_t preference, int wanted,
                               cublasLtMatmulHeuristicResult_t results[], int *found)
{
  ENTER(CUBLAS_STATUS_NOT_SUPPORTED);
  REQUIRE(wanted >= 1, CUBLAS_STATUS_INVALID_VALUE);
  sim_handle_get("cuBLAS handle", handle);
  results[0] = (cublasLtMatmulHeuristicResult_t){.workspaceSize = preference->data[0]};
  memcpy(results[0].algo.data, preference->data, sizeof results[0].algo.data);
  *found = 1;
  return CUBLAS_STATUS_SUCCESS;
}

static SimMatrix
laid_out(const void *data, cublasLtMatrixLayout_t layout, uint64_t operation)
{
  const uint64_t *words = layout->data;
  return (SimMatrix){(guintptr) data, words[0], words[1],
                     words[2],        words[3], .transposed = operation != CUBLAS_OP_N};
}

cublasStatus_t
cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t matmul, const void *alpha,
               const void *a, cublasLtMatrixLayout_t of_a, const void *b,
               cublasLtMatrixLayout_t of_b, const void *beta, const void *c,
               cublasLtMatrixLayout_t of_c, void *d, cublasLtMatrixLayout_t of_d,
               const cublasLtMatmulAlgo_t *algorithm, void *workspace, size_t size,
               cudaStream_t stream)
{
  uint64_t epilogue = matmul->data[CUBLASLT_MATMUL_DESC_EPILOGUE];
  SimGemm gemm = {
    .a = laid_out(a, of_a, matmul->data[CUBLASLT_MATMUL_DESC_TRANSA]),
    .b = laid_out(b, of_b, matmul->data[CUBLASLT_MATMUL_DESC_TRANSB]),
    .c = laid_out(d, of_d, CUBLAS_OP_N),
    .batches = 1,
    .alpha = *(const float *) alpha,
    .beta = *(const float *) beta,
    .workspace = {(guintptr) workspace, (guintptr) workspace + size},
    .addend = laid_out(c, of_c, CUBLAS_OP_N),
    .activation = epilogue & CUBLASLT_EPILOGUE_GELU   ? SIM_GELU
                  : epilogue & CUBLASLT_EPILOGUE_RELU ? SIM_RELU
                                                      : SIM_IDENTITY,
  };
  const SimMatrix *operands[] = {&gemm.a, &gemm.b, &gemm.addend, &gemm.c};

  ENTER(CUBLAS_STATUS_EXECUTION_FAILED);
  sim_handle_get("cuBLAS handle", handle);
  gemm.depth = gemm.a.transposed ? gemm.a.rows : gemm.a.columns;
  REQUIRE(algorithm != NULL && size >= algorithm->data[0] && (guintptr) workspace % 256 == 0,
          CUBLAS_STATUS_INVALID_VALUE);
  REQUIRE(gemm.c.rows == (gemm.a.transposed ? gemm.a.columns : gemm.a.rows) &&
            gemm.c.columns == (gemm.b.transposed ? gemm.b.rows : gemm.b.columns) &&
            gemm.depth == (gemm.b.transposed ? gemm.b.columns : gemm.b.rows) &&
            gemm.addend.rows == gemm.c.rows && gemm.addend.columns == gemm.c.columns,
          CUBLAS_STATUS_INVALID_VALUE);
  REQUIRE(gemm.c.type == CUDA_R_16F ||
            (gemm.c.type == CUDA_R_16BF && sim_settings.model->capability >= 80),
          CUBLAS_STATUS_NOT_SUPPORTED);
  for (int i = 0; i < 4; i++) {
    uint64_t alignment = algorithm->data[4 + i] != 0 ? algorithm->data[4 + i] : 256;

    REQUIRE(operands[i]->type == gemm.c.type, CUBLAS_STATUS_NOT_SUPPORTED);
    REQUIRE((operands[i]->address | 2 * operands[i]->leading) % alignment == 0,
            CUBLAS_STATUS_NOT_SUPPORTED);
  }
  if (epilogue & CUBLASLT_EPILOGUE_BIAS)
    gemm.bias = (SimMatrix){matmul->data[CUBLASLT_MATMUL_DESC_BIAS_POINTER], gemm.c.type,
                            gemm.c.rows, 1, .leading = gemm.c.rows};
  sim_gemm_submit(sim_stream_get(stream), &gemm);
  return CUBLAS_STATUS_SUCCESS;
}
