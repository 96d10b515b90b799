#include "cuda/attention/attention.h"

#define ANY_MASK (GRAFT_CHECK_RANGES | GRAFT_CHECK_MASK)

static const GraftOpCheckCase flash[] = {
  {"head size 40", "attention", {70, 77, 2, 40, 0, 1}},
  {"head size 64", "attention", {77, 77, 1, 64, GRAFT_CHECK_CAUSAL, 1}},
  {"head size 80", "attention", {33, 70, 1, 80, 0, 2}},
  {"head size 128", "attention", {70, 99, 1, 128, ANY_MASK, 1}},
  {"joined tokens", "seam", {13, 22, 1, 128, GRAFT_CHECK_MASK, 2}},
  {"head size 160", "attention", {66, 77, 1, 160, 0, 1}},
  {0},
};

const GraftOpCheckCase *
graft_cuda_attention_checks(GraftCudaPath path, double *inexactness)
{
  *inexactness = 0;
  return flash;
}
