/* Finds cuDNN, and has it plan and run the attention of some heads of one sample. */
#pragma once

#include "cuda/attention/cudnn-api.h"

#include <glib.h>

/* NULL if this computer has no cuDNN 9.16 or later. The library is never closed. */
const GraftCudnnApi *graft_cudnn_api(void);

/* The operands. Those up to dv are [tokens, heads, head size] in bf16. */
typedef enum {
  GRAFT_CUDNN_Q,
  GRAFT_CUDNN_K,
  GRAFT_CUDNN_V,
  GRAFT_CUDNN_Y,
  GRAFT_CUDNN_DY,
  GRAFT_CUDNN_DQ,
  GRAFT_CUDNN_DK,
  GRAFT_CUDNN_DV,
  GRAFT_CUDNN_DENOMINATORS, /* [heads, queries] in fp32: their natural logarithms */
  GRAFT_CUDNN_DOTS,         /* the same shape: the backward pass's room for dy·y */
  GRAFT_CUDNN_QUERY_COUNT,  /* an integer each, with a padding mask: the tokens before it */
  GRAFT_CUDNN_KEY_COUNT,
  GRAFT_N_CUDNN_OPERANDS,
} GraftCudnnOperand;

/* It has no padding, so its bytes tell plans apart. */
typedef struct {
  gint64 heads, queries, keys, head_size;
  gint64 pitches[GRAFT_CUDNN_DV + 1];
  gboolean has_padding_mask, backward;
} GraftCudnnProblem;

static inline gboolean
graft_cudnn_is_by_key(GraftCudnnOperand id)
{
  return id == GRAFT_CUDNN_K || id == GRAFT_CUDNN_V || id == GRAFT_CUDNN_DK || id == GRAFT_CUDNN_DV;
}

static inline gint64
graft_cudnn_tokens(const GraftCudnnProblem *problem, GraftCudnnOperand id)
{
  return graft_cudnn_is_by_key(id) ? problem->keys : problem->queries;
}

/* Plans are made for the GPU of a @handle, or without one for a description of its @properties. */
typedef struct {
  GraftCudnnHandle handle;
  void *properties;
} GraftCudnnTarget;

typedef struct GraftCudnnPlan GraftCudnnPlan;

/* What a plan may take, which is known without a GPU or the library. */
gsize graft_cudnn_workspace(const GraftCudnnProblem *problem);

/* Compiling takes half a second. NULL if cuDNN has no deterministic engine within that workspace,
 * and then @status is its last complaint, if it had one. */
GraftCudnnPlan *graft_cudnn_plan_new(GraftCudnnTarget target, const GraftCudnnProblem *problem,
                                     unsigned *status);
void graft_cudnn_plan_free(GraftCudnnPlan *plan); /* which may be NULL */

/* Queues the work, and gives cuDNN's status. Operands that the plan lacks are 0. */
unsigned graft_cudnn_plan_run(const GraftCudnnPlan *plan, GraftCudnnHandle handle,
                              const guint64 operands[GRAFT_N_CUDNN_OPERANDS], guint64 workspace);

/* Memory was short, or the driver failed. Other complaints are about the problem, and recur. */
static inline gboolean
graft_cudnn_is_transient(unsigned status)
{
  return status == GRAFT_CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED ||
         status == GRAFT_CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED ||
         status >= GRAFT_CUDNN_STATUS_EXECUTION_FAILED;
}
