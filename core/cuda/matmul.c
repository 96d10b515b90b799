/* Matmuls in 16 and 32 bits, by cuBLAS or by our own kernel, which alone can add a LoRA's term
 * without another pass over the result. */
#include "cuda/matmul.h"

/* Our kernel takes as long for a smaller weight as for one of this width. */
#define LEAST_OWN_WIDTH 128

void
graft_cuda_matmul_load(GraftCudaBackend *backend)
{
#define NAME(name, Kind) #name,
  static const char *const thin[][3] = {{GRAFT_LORA_KERNELS(NAME, fp16)},
                                        {GRAFT_LORA_KERNELS(NAME, bf16)}};
  static const char *const square[][2] = {{GRAFT_MATMUL_KERNELS(NAME, fp16)},
                                          {GRAFT_MATMUL_KERNELS(NAME, bf16)}};
  int generation = backend->info.generation;
  GraftGpu *gpu = backend->gpu;
  gboolean has_cutlass = graft_gpu_has_module(GRAFT_MODULE_MATMUL);

  for (int type = 0; type <= graft_gpu_has_bf16(&backend->info); type++) {
    for (gsize i = 0; i < G_N_ELEMENTS(thin[type]); i++)
      graft_gpu_load_kernel(gpu, GRAFT_MODULE_GENERAL, thin[type][i], GRAFT_LORA_THREADS, 0);
    for (gsize i = 0; has_cutlass && i < G_N_ELEMENTS(square[type]); i++)
      graft_gpu_load_kernel(gpu, GRAFT_MODULE_MATMUL, square[type][i], GRAFT_MATMUL_THREADS(128),
                            GRAFT_MATMUL_SHARED(128, generation));
  }
  for (int width = 128; has_cutlass && width <= 256; width *= 2)
    graft_gpu_load_kernel(gpu, GRAFT_MODULE_MATMUL,
                          width == 128 ? "int8_matmul_square" : "int8_matmul_wide",
                          GRAFT_MATMUL_THREADS(width), GRAFT_MATMUL_SHARED(width, generation));
}

gboolean
graft_cuda_start_result(GraftLaunchContext *ctx, gint64 channels)
{
  const GraftNode *node = ctx->node;
  gint64 rows = graft_elements(node->result) / channels;
  GraftView y = reshaped(ctx, output(ctx, RESULT), channels),
            addend = reshaped(ctx, input(ctx, MATMUL_ADDEND), channels);

  if (node->in[MATMUL_BIAS] == NULL &&
      (node->in[MATMUL_ADDEND] == NULL || addend.address == y.address))
    return node->in[MATMUL_ADDEND] != NULL;
  combine(ctx, (GraftCombineArguments){
                 {rows, channels, rows}, y, addend, .shift = input(ctx, MATMUL_BIAS)});
  ctx->extra.start +=
    (double) graft_bytes(node->result) * (node->in[MATMUL_ADDEND] != NULL ? 2 : 1);
  return TRUE;
}

static GraftGemm
describe(const GraftLaunchContext *ctx)
{
  const GraftParams *params = &ctx->node->params;
  gint64 m = params->matmul.m, n = params->matmul.n, k = params->matmul.k;
  gboolean transpose_a = params->matmul.transpose_a, transpose_b = params->matmul.transpose_b;

  return (GraftGemm){
    m,
    n,
    k,
    .a = {reshaped(ctx, input(ctx, MATMUL_A), transpose_a ? m : k), .transposed = transpose_a},
    .b = {reshaped(ctx, input(ctx, MATMUL_B), transpose_b ? k : n), .transposed = transpose_b},
    .c.matrix = reshaped(ctx, output(ctx, RESULT), n),
    .scale = params->matmul.scale,
  };
}

/* Whether all comes in whole packs of 16 bits. Tensors and their parts start on such packs. */
static gboolean
is_regular(const GraftGemm *gemm)
{
  return gemm->c.matrix.type != GRAFT_F32 && !gemm->a.transposed &&
         (gemm->n | gemm->k | gemm->a.matrix.pitch | gemm->b.matrix.pitch | gemm->c.matrix.pitch) %
             GRAFT_CUDA_PACK ==
           0;
}

static void
multiply_fused(GraftLaunchContext *ctx, const GraftGemm *gemm)
{
  GraftMatmulArguments a = {
    graft_cuda_tiled_result(ctx, gemm->n, gemm->scale),
    gemm->a.matrix.address,
    gemm->b.matrix.address,
    gemm->a.matrix.pitch,
    gemm->b.matrix.pitch,
    gemm->k,
    .activation = ctx->node->params.matmul.activation,
    .left = input(ctx, MATMUL_LEFT),
    .right = graft_cuda_right_of_matmul(ctx),
  };

  launch_typed(ctx, gemm->b.transposed ? "matmul" : "matmul_grad", gemm->c.matrix.type,
               grid_of_tiles(&a.result, GRAFT_TILE_SIDE), &a);
}

/* Returns what is left of the @activation. cuBLASLt takes its bias in the result's type. */
static GraftActivation
multiply_with_epilogue(GraftLaunchContext *ctx, const GraftGemm *gemm, GraftActivation activation)
{
  GraftGemmEpilogue epilogue = {
    gemm->accumulate ? gemm->c.matrix : reshaped(ctx, input(ctx, MATMUL_ADDEND), gemm->n),
    .activation =
      activation == GRAFT_TANH_GELU || activation == GRAFT_RELU ? activation : GRAFT_IDENTITY};

  if (ctx->node->in[MATMUL_BIAS] != NULL) {
    GraftView bias = scratch_view(ctx, gemm->c.matrix.type, 1, gemm->n);

    copy(ctx, bias, reshaped(ctx, input(ctx, MATMUL_BIAS), gemm->n), 1, gemm->n);
    epilogue.bias = bias.address;
  }
  if (ctx->gpu != NULL)
    graft_gpu_matmul_with_epilogue(ctx->gpu, gemm, &epilogue);
  return epilogue.activation == activation ? GRAFT_IDENTITY : activation;
}

/* Forward, each B is a matmul of one batch. Backward, the A's are gathered into one matrix. */
static void
multiply_lora(GraftLaunchContext *ctx, const GraftGemm *gemm, gboolean accumulate)
{
  GraftFactorStack stack = graft_cuda_right_of_matmul(ctx);
  GraftView left = input(ctx, MATMUL_LEFT),
            right = view_of(ctx, stack.address, left.type, stack.columns);
  GraftGemm thin = {gemm->m,           gemm->n, left.pitch, {.matrix = left},
                    {.matrix = right}, gemm->c, 1,          .accumulate = accumulate};

  if (gemm->b.transposed) {
    thin.n = thin.c.stride = stack.rows;
    thin.k = thin.a.stride = stack.columns;
    thin.b = (GraftOperand){right, TRUE, stack.stride};
    thin.count = stack.count;
  } else if (stack.count > 1) {
    gint64 each = (gint64) stack.rows * stack.columns;

    thin.b.matrix = scratch_view(ctx, left.type, left.pitch, stack.columns);
    copy(ctx, reshaped(ctx, thin.b.matrix, each), reshaped(ctx, right, stack.stride), stack.count,
         each);
  }
  multiply(ctx, thin);
  ctx->extra.other += 2 * (double) graft_bytes(ctx->node->result);
}

/* The LoRA's term goes first where it can start the result. It then only writes, and the large
 * matmul reads it back while it waits for the tensor cores. */
static void
multiply_by_library(GraftLaunchContext *ctx, GraftGemm gemm, gboolean has_epilogue)
{
  const GraftNode *node = ctx->node;
  GraftActivation activation = node->params.matmul.activation;
  gboolean has_lora = node->in[MATMUL_LEFT] != NULL;
  gboolean lora_starts =
    has_lora && node->in[MATMUL_ADDEND] == NULL && (has_epilogue || node->in[MATMUL_BIAS] == NULL);
  gboolean lora_follows = has_lora && !lora_starts;

  if (lora_starts)
    multiply_lora(ctx, &gemm, FALSE);
  gemm.accumulate = lora_starts || (!has_epilogue && graft_cuda_start_result(ctx, gemm.n));
  if (!has_epilogue)
    multiply(ctx, gemm);
  else if (lora_follows)
    multiply_with_epilogue(ctx, &gemm, GRAFT_IDENTITY);
  else
    activation = multiply_with_epilogue(ctx, &gemm, activation);
  if (lora_follows)
    multiply_lora(ctx, &gemm, TRUE);
  if (activation != GRAFT_IDENTITY) {
    GraftActivateArguments a = {
      {gemm.m, gemm.n, gemm.m}, gemm.c.matrix, .y = gemm.c.matrix, .activation = activation};

    launch_activate(ctx, grid_of_packs(a.extent), &a);
    ctx->extra.other += 2 * (double) graft_bytes(ctx->node->result);
  }
}

/* On an RTX GPU, sums in fp32 run at half the rate of the tensor cores, which any sound main loop
 * keeps up with. The larger GPUs need instructions that only cuBLAS has. */
static gboolean
is_likely_faster_fused(const GraftLaunchContext *ctx, const GraftGemm *gemm)
{
  return graft_gpu_is_rtx(&ctx->backend->info) && MIN(gemm->n, gemm->k) >= LEAST_OWN_WIDTH;
}

/* The path follows from the graph alone: whether the addend lies in place is the plan's choice. */
void
graft_cuda_matmul(GraftLaunchContext *ctx)
{
  const GraftNode *node = ctx->node;
  GraftGemm gemm = describe(ctx);
  gboolean activates = node->params.matmul.activation != GRAFT_IDENTITY;
  gboolean has_epilogue =
    is_regular(&gemm) && ctx->settings.paths & GRAFT_PATH_CUBLASLT &&
    (activates || node->in[MATMUL_BIAS] != NULL || node->in[MATMUL_ADDEND] != NULL);
  guint fused =
    is_regular(&gemm) && (activates || node->in[MATMUL_LEFT] != NULL) ? GRAFT_PATH_FUSED_MATMUL : 0;

  if (CHOOSE_PATH(ctx, is_likely_faster_fused(ctx, &gemm) ? fused : 0,
                  has_epilogue ? GRAFT_PATH_CUBLASLT : GRAFT_PATH_PLAIN,
                  fused) == GRAFT_PATH_FUSED_MATMUL)
    multiply_fused(ctx, &gemm);
  else
    multiply_by_library(ctx, gemm, has_epilogue);
}
