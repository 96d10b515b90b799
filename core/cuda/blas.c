/* Matmuls by cuBLAS and cuBLASLt. Both are column-major, and so see each matrix transposed: they
 * are asked for cᵀ = bᵀ·aᵀ. */
#include "cuda/gpu-private.h"

static unsigned
blas_type(GraftView matrix)
{
  static const unsigned types[] = {[GRAFT_F32] = GRAFT_CUDA_R_32F,
                                   [GRAFT_F16] = GRAFT_CUDA_R_16F,
                                   [GRAFT_BF16] = GRAFT_CUDA_R_16BF};
  return types[matrix.type];
}

static unsigned
blas_operation(GraftOperand operand)
{
  return operand.transposed ? GRAFT_CUBLAS_OP_T : GRAFT_CUBLAS_OP_N;
}

/* A new kind of matmul may make the library load a kernel. Returns whether a reading has begun. */
static gboolean
begin_matmul(GraftGpu *gpu, const GraftGemm *p, unsigned epilogue)
{
  gint64 kind[] = {p->m,
                   p->n,
                   p->k,
                   p->count,
                   p->a.transposed,
                   p->b.transposed,
                   p->a.matrix.type,
                   p->c.matrix.type,
                   epilogue};
  gboolean metered =
    graft_driver_meter_note_matmul(&gpu->meter, graft_digest(kind, sizeof kind).low);

  if (!graft_gpu_check_size(gpu, MAX(p->m, MAX(p->n, p->k))) || !metered)
    return FALSE;
  graft_gpu_begin_reading(gpu);
  return TRUE;
}

void
graft_gpu_matmul(GraftGpu *gpu, const GraftGemm *p)
{
#define MATRIX(operand) \
  as_pointer((operand).matrix.address), blas_type((operand).matrix), (operand).matrix.pitch
  float beta = p->accumulate ? 1 : 0;
  gboolean metered = begin_matmul(gpu, p, 0);

  if (p->count <= 1)
    (void) BLAS(gpu, cublasGemmEx, gpu->blas, blas_operation(p->b), blas_operation(p->a), p->n,
                p->m, p->k, &p->scale, MATRIX(p->b), MATRIX(p->a), &beta, MATRIX(p->c),
                GRAFT_CUBLAS_COMPUTE_32F, GRAFT_CUBLAS_GEMM_DEFAULT);
  else
    (void) BLAS(gpu, cublasGemmStridedBatchedEx, gpu->blas, blas_operation(p->b),
                blas_operation(p->a), p->n, p->m, p->k, &p->scale, MATRIX(p->b), p->b.stride,
                MATRIX(p->a), p->a.stride, &beta, MATRIX(p->c), p->c.stride, p->count,
                GRAFT_CUBLAS_COMPUTE_32F, GRAFT_CUBLAS_GEMM_DEFAULT);
  if (metered)
    graft_gpu_end_reading(gpu, 0);
}

/* cuBLASLt's descriptions of one matmul. They lie in our memory, and need no freeing. */
typedef struct {
  GraftLtMatmul matmul;
  GraftLtLayout b, a, addend, c;
  GraftLtPreference preference;
} Description;

static gboolean
describe_matrix(GraftGpu *gpu, GraftLtLayout *layout, GraftOperand operand, gint64 rows,
                gint64 columns)
{
  return BLAS(gpu, cublasLtMatrixLayoutInit_internal, layout, sizeof *layout,
              blas_type(operand.matrix), operand.transposed ? rows : columns,
              operand.transposed ? columns : rows, operand.matrix.pitch);
}

#define SET(call, object, attribute, type, value) \
  BLAS(gpu, call, object, attribute, &(type){value}, sizeof(type))

/* Partial sums stay in fp32, as they do in graft_gpu_matmul(). */
static gboolean
describe_preference(GraftGpu *gpu, GraftLtPreference *preference)
{
#define PREFER(...) SET(cublasLtMatmulPreferenceSetAttribute, preference, __VA_ARGS__)
  return BLAS(gpu, cublasLtMatmulPreferenceInit_internal, preference, sizeof *preference) &&
         PREFER(GRAFT_CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, guint64, GRAFT_GPU_WORKSPACE) &&
         PREFER(GRAFT_CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, guint32,
                GRAFT_CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE) &&
         PREFER(GRAFT_CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, guint32, 16) &&
         PREFER(GRAFT_CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, guint32, 16) &&
         PREFER(GRAFT_CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, guint32, 16) &&
         PREFER(GRAFT_CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, guint32, 16);
}

static gboolean
describe(GraftGpu *gpu, Description *d, const GraftGemm *p, GraftView addend, unsigned epilogue,
         guint64 bias)
{
#define STATE(...) SET(cublasLtMatmulDescSetAttribute, &d->matmul, __VA_ARGS__)
  return BLAS(gpu, cublasLtMatmulDescInit_internal, &d->matmul, sizeof d->matmul,
              GRAFT_CUBLAS_COMPUTE_32F, GRAFT_CUDA_R_32F) &&
         STATE(GRAFT_CUBLASLT_MATMUL_DESC_TRANSA, guint32, blas_operation(p->b)) &&
         STATE(GRAFT_CUBLASLT_MATMUL_DESC_TRANSB, guint32, blas_operation(p->a)) &&
         STATE(GRAFT_CUBLASLT_MATMUL_DESC_EPILOGUE, guint32, epilogue) &&
         STATE(GRAFT_CUBLASLT_MATMUL_DESC_BIAS_POINTER, guint64, bias) &&
         describe_matrix(gpu, &d->b, p->b, p->k, p->n) &&
         describe_matrix(gpu, &d->a, p->a, p->m, p->k) &&
         describe_matrix(gpu, &d->addend, (GraftOperand){.matrix = addend}, p->m, p->n) &&
         describe_matrix(gpu, &d->c, p->c, p->m, p->n) && describe_preference(gpu, &d->preference);
}

static unsigned
name_epilogue(const GraftGemmEpilogue *epilogue)
{
  unsigned name = (epilogue->bias != 0 ? GRAFT_CUBLASLT_EPILOGUE_BIAS : 0) |
                  (epilogue->activation == GRAFT_RELU ? GRAFT_CUBLASLT_EPILOGUE_RELU : 0) |
                  (epilogue->activation == GRAFT_TANH_GELU ? GRAFT_CUBLASLT_EPILOGUE_GELU : 0);
  return name != 0 ? name : GRAFT_CUBLASLT_EPILOGUE_DEFAULT;
}

/* With a β of exactly 1 and an addend in the result's place, cuBLASLt on Hopper rounds the product
 * and adds it in memory, which rounds again. The place is the plan's choice and must change no bit,
 * so β is the next number up. */
#define NEARLY_ONE (1 + FLT_EPSILON)

/* The heuristic sees no address but the bias's, which is in scratch and so always aligned alike.
 * That keeps its choice the same in every plan. A handle of cuBLAS serves cuBLASLt too. */
void
graft_gpu_matmul_with_epilogue(GraftGpu *gpu, const GraftGemm *p, const GraftGemmEpilogue *epilogue)
{
  GraftLtHandle handle = (GraftLtHandle) gpu->blas;
  GraftView addend = epilogue->addend.address != 0 ? epilogue->addend : p->c.matrix;
  float beta = epilogue->addend.address != 0 ? NEARLY_ONE : 0;
  gboolean metered = begin_matmul(gpu, p, name_epilogue(epilogue));
  GraftLtHeuristic best = {0};
  Description d;
  int found = 0;

  if (describe(gpu, &d, p, addend, name_epilogue(epilogue), epilogue->bias) &&
      BLAS(gpu, cublasLtMatmulAlgoGetHeuristic, handle, &d.matmul, &d.b, &d.a, &d.addend, &d.c,
           &d.preference, 1, &best, &found))
    (void) BLAS(gpu, cublasLtMatmul, handle, &d.matmul, &p->scale, as_pointer(p->b.matrix.address),
                &d.b, as_pointer(p->a.matrix.address), &d.a, &beta, as_pointer(addend.address),
                &d.addend, as_pointer(p->c.matrix.address), &d.c,
                found > 0 ? &best.algorithm : NULL, as_pointer(gpu->workspace), GRAFT_GPU_WORKSPACE,
                graft_gpu_stream(gpu));
  if (metered)
    graft_gpu_end_reading(gpu, 0);
}
