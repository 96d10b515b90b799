#include "models/benchmark-cases.h"

/* FLUX.2 Klein 4B and SDXL at 1024 px, with rank 16. All but attention have a batch of 2, and so
 * half the tokens. The most telling come first, in case a slow computer runs out of time. */
const GraftOpCheckCase graft_benchmark_cases[] = {
  {"linear/klein", "linear", {2304, 3072, 3072}},
  {"int8/klein", "int8", {2304, 3072, 3072}},
  {"lora/klein", "lora-linear", {2304, 3072, 3072, 16, 1}},
  {"attention/klein", "attention", {4608, 4608, 24, 128, 0, 1}},
  {"layer-norm/klein", "layer-norm", {2304, 3072}},
  {"linear/sdxl", "linear", {512, 1280, 1280}},
  {"linear/sdxl-mlp", "linear", {512, 1280, 10240}},
  {"int8/sdxl", "int8", {512, 1280, 1280}},
  {"lora/sdxl", "lora-linear", {512, 1280, 1280, 16, 1}},
  {"attention/sdxl-4096", "attention", {4096, 4096, 10, 64, 0, 1}},
  {"attention/sdxl-1024", "attention", {1024, 1024, 20, 64, 0, 1}},
  {"attention/sdxl-text", "attention", {1024, 77, 20, 64, 0, 1}},
  {"conv/sdxl-wide", "conv", {64, 128, 320, 320, 1, 1}},
  {"conv/sdxl-deep", "conv", {16, 32, 1280, 1280, 1, 1}},
  {"group-norm/sdxl", "group-norm", {8192, 320, 32, GRAFT_SILU}},
  {"layer-norm/sdxl", "layer-norm", {512, 1280}},
  /* In these two the matmul is small beside quantising one of its operands. */
  {"int8/klein-activations", "int8", {2304, 3072, 32}},
  {"int8/klein-weight", "int8", {16, 3072, 3072}},
  {"attention/klein-masked", "attention", {4608, 4608, 24, 128, GRAFT_CHECK_MASK, 1}},
  {0},
};

const GraftPathComparison graft_path_comparisons[] = {
  {GRAFT_PATH_WIDE_ACCESS, {"klein", "layer-norm", {2304, 3072}}, {0}},
  {GRAFT_PATH_CUBLASLT, {"sdxl", "linear", {512, 1280, 1280}}, {0}},
  {GRAFT_PATH_FLASH_ATTENTION, {"sdxl", "attention", {1024, 1024, 20, 64, 0, 1}}, {0}},
  {GRAFT_PATH_ATOMIC_ATTENTION, {"klein", "attention", {4608, 4608, 24, 128, 0, 1}}, {0}},
  {GRAFT_PATH_ATOMIC_ATTENTION, {"sdxl", "attention", {1024, 1024, 20, 64, 0, 1}}, {0}},
  {GRAFT_PATH_CUDNN_ATTENTION, {"klein", "attention", {4608, 4608, 24, 128, 0, 1}}, {0}},
  {GRAFT_PATH_INT8_ATTENTION,
   {"klein", "int8-attention", {4608, 4608, 24, 128, 0, 1}},
   {"klein", "attention", {4608, 4608, 24, 128, 0, 1}}},
  {GRAFT_PATH_IMPLICIT_CONV, {"sdxl", "conv", {64, 128, 320, 320, 1, 1}}, {0}},
  {GRAFT_PATH_SHORT_CONV, {"sdxl", "conv", {32, 32, 1280, 1280, 1, 1}}, {0}},
  {GRAFT_PATH_FUSED_LORA, {"klein", "lora-linear", {2304, 3072, 3072, 16, 1}}, {0}},
  {GRAFT_PATH_FUSED_LORA, {"sdxl", "lora-linear", {512, 1280, 1280, 16, 3}}, {0}},
  {GRAFT_PATH_FUSED_MATMUL, {"klein", "lora-linear", {2304, 3072, 3072, 16, 1}}, {0}},
  {GRAFT_PATH_FUSED_MATMUL, {"sdxl", "lora-linear", {512, 1280, 1280, 16, 3}}, {0}},
  {GRAFT_PATH_INT8,
   {"klein", "lora-linear", {2304, 3072, 3072, 16, 1, TRUE}},
   {"klein", "lora-linear", {2304, 3072, 3072, 16, 1}}},
  {GRAFT_PATH_INT8_SQUARE, {"sdxl", "int8", {512, 1280, 1280}}, {0}},
  {0},
};
