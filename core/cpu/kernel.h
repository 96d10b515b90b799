/* Between the back end and its kernels, which are compiled once for each instruction set. */
#pragma once

#include "base/thread-pool.h"
#include "graph/node.h"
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

/* rounding.c: kernels know fp32 only. These two stand between them and 16-bit graphs. */
gint64 graft_cpu_scratch(const GraftCpuKernel *kernel, const GraftNode *node, int threads);
void graft_cpu_run(const GraftCpuKernel *kernel, const GraftCpuCall *call);

extern const GraftCpuKernel graft_cpu_int8, graft_cpu_native_matmul;
extern const GraftCpuKernel *const graft_cpu_kernels_portable[GRAFT_N_OPS];
extern const GraftCpuKernel *const graft_cpu_kernels_avx2[GRAFT_N_OPS];
extern const GraftCpuKernel *const graft_cpu_kernels_avx512[GRAFT_N_OPS];
