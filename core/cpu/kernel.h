/* Between the back end and its kernels, which are compiled once for each instruction set. */
#pragma once

#include "base/thread-pool.h"
#include "graph/graph.h"
#include "graph/operands.h"

typedef struct {
  const GraftNode *node;
  const void *in[GRAFT_MAX_INPUTS]; /* frozen weights come in their stored type, at any alignment */
  union {
    float *out[GRAFT_MAX_OUTPUTS], *result;
  };
  float *scratch;
  GraftThreadPool *pool;
  int threads;
} GraftCpuCall;

typedef struct {
  void (*run)(const GraftCpuCall *call);
  gint64 (*scratch)(const GraftNode *node, int threads); /* in floats; NULL for none */
} GraftCpuKernel;

/* Floats in one run of a loop that only streams through memory. */
#define STREAM_GRAIN 8192

static inline gint64
rows_per_run(const GraftTensor *tensor)
{
  return graft_divide_up(STREAM_GRAIN, graft_channels(tensor));
}

/* One row times a frozen weight, as in every layer of a language model that is decoding. */
static inline gboolean
graft_cpu_is_matvec(const GraftNode *node)
{
  return node->op == GRAFT_OP_MATMUL && node->result->graph->is_decoding &&
         node->params.matmul.m == 1 && node->params.matmul.transpose_b &&
         !node->params.matmul.transpose_a && node->in[MATMUL_B]->role == GRAFT_ROLE_FROZEN;
}

/* Between any two of fp32, fp16 and bf16, as graft_type_widen() and graft_type_narrow() would. */
typedef void GraftCpuConvert(GraftDataType to_type, void *to, GraftDataType from_type,
                             const void *from, gint64 count);

/* How the back end computes one node. */
typedef struct {
  const GraftCpuKernel *kernel;
  GraftCpuConvert *convert;
  gboolean is_native; /* it takes operands in their working types; the others take fp32 */
  guint rounds;       /* the frozen inputs that it rounds to bf16 by itself, from fp32 or fp16 */
} GraftCpuMethod;

/* rounding.c: these two give a kernel its operands in the types that it takes. */
gint64 graft_cpu_scratch(GraftCpuMethod method, const GraftNode *node, int threads);
void graft_cpu_run(GraftCpuMethod method, const GraftCpuCall *call);

extern const GraftCpuKernel graft_cpu_int8;
extern const GraftCpuKernel *const graft_cpu_kernels_portable[GRAFT_N_OPS];
extern const GraftCpuKernel *const graft_cpu_kernels_avx2[GRAFT_N_OPS];
extern const GraftCpuKernel *const graft_cpu_kernels_avx512[GRAFT_N_OPS];
GraftCpuConvert graft_cpu_convert_portable, graft_cpu_convert_avx2, graft_cpu_convert_avx512,
  graft_cpu_convert_bf16;

/* These multiply in bf16. */
extern const GraftCpuKernel graft_cpu_onednn_matmul, graft_cpu_matmul_bf16;
extern const GraftCpuKernel graft_cpu_attention_bf16, graft_cpu_attention_grad_bf16;
extern const GraftCpuKernel graft_cpu_conv_bf16, graft_cpu_conv_input_grad_bf16,
  graft_cpu_conv_weight_grad_bf16;
