#include "cuda/attention/attention.h"

#define ANY_MASK (GRAFT_CHECK_RANGES | GRAFT_CHECK_MASK)

static const GraftOpCheckCase flash[] = {
  {"head size 40", "attention", {70, 77, 2, 40, 0, 1}},
  {"head size 64", "attention", {77, 77, 1, 64, GRAFT_CHECK_CAUSAL, 1}},
  {"head size 80", "attention", {33, 70, 1, 80, 0, 2}},
  {"head size 128", "attention", {70, 99, 1, 128, ANY_MASK, 1}},
  {"joined tokens", "seam", {13, 22, 1, 128, GRAFT_CHECK_MASK, 2}},
  {"head size 160", "attention", {66, 77, 1, 160, 0, 1}},
  {"split queries", "attention", {130, 9, 1, 40, 0, 1}},
  {0},
};

/* Between them these take every tile, and add several blocks to one dq. */
static const GraftOpCheckCase atomic[] = {
  {"split queries", "attention", {130, 20, 1, 40, 0, 1}},
  {"head size 64", "attention", {33, 77, 1, 64, GRAFT_CHECK_MASK, 1}},
  {"one huge value", "attention", {20, 130, 1, 64, 0, 1, TRUE}},
  {"joined tokens", "seam", {5, 14, 1, 80, GRAFT_CHECK_CAUSAL, 2}},
  {"head size 128", "attention", {40, 135, 1, 128, ANY_MASK, 1}},
  {0},
};

/* Each costs two plans, of half a second. The first has enough blocks of keys for the order of
 * their sums to matter. */
static const GraftOpCheckCase cudnn[] = {
  {"head size 64", "attention", {77, 600, 2, 64, 0, 1}},
  {"head size 128", "attention", {133, 133, 1, 128, GRAFT_CHECK_MASK, 2}},
  {0},
};

static const GraftOpCheckCase eight_bits[] = {
  {"head size 64", "int8-attention", {33, 77, 1, 64, GRAFT_CHECK_MASK, 1}},
  {"overflow", "int8-attention", {20, 40, 1, 64, 0, 1, TRUE}},
  {"head size 128", "int8-attention", {40, 135, 1, 128, 0, 1}},
  {0},
};

/* The CPU is exact. Codes of normal numbers err by 0.7%, which moves scores of variance 1 by 0.01,
 * and their weights by 1%. */
#define INT8_INEXACTNESS 0.03

const GraftOpCheckCase *
graft_cuda_attention_checks(GraftCudaPath path, double *inexactness)
{
  *inexactness = path == GRAFT_PATH_INT8_ATTENTION ? INT8_INEXACTNESS : 0;
  switch (path) {
  case GRAFT_PATH_ATOMIC_ATTENTION:
    return atomic;
  case GRAFT_PATH_CUDNN_ATTENTION:
    return cudnn;
  case GRAFT_PATH_INT8_ATTENTION:
    return eight_bits;
  default:
    return flash;
  }
}
