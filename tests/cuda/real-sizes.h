/* Operations of Stable Diffusion 1.5 at 512 px, and of larger models. Only a real GPU can take
 * them. */
#pragma once

#include "plan/op-check.h"

static const GraftOpCheckCase real_sizes[] = {
  {"attention/head-40", "attention", {4096, 4096, 8, 40, 0, 1}},
  {"attention/head-40-text", "attention", {4096, 77, 8, 40, 0, 1}},
  {"attention/head-64", "attention", {4096, 4096, 10, 64, 0, 1}},
  {"attention/head-80", "attention", {1024, 1024, 8, 80, 0, 1}},
  {"attention/head-128", "attention", {4608, 4608, 6, 128, 0, 1}},
  {"attention/head-128-masked", "attention", {4608, 4608, 6, 128, GRAFT_CHECK_MASK, 1}},
  {"attention/head-160", "attention", {256, 256, 8, 160, 0, 1}},
  {"conv/wide", "conv", {64, 64, 320, 320, 1, 1, 0}},
  {"conv/deep", "conv", {16, 16, 1280, 1280, 1, 1, 0}},
  {"conv/vae", "conv", {128, 128, 256, 256, 1, 1, 0}},
  {"conv/halving", "conv", {64, 64, 320, 320, 2, 1, 0}},
  {"group-norm/wide", "group-norm", {4096, 320, 32, GRAFT_SILU}},
  {"group-norm/deep", "group-norm", {256, 1280, 32, GRAFT_SILU}},
  {"layer-norm/wide", "layer-norm", {4096, 320}},
  {"layer-norm/deep", "layer-norm", {1024, 3072}},
  {"fused-norm/heads", "fused-norm", {1024, 24, 128, 1}},
  {"linear/feed-forward", "linear", {4096, 320, 2560, 0}},
  {"linear/deep", "linear", {1024, 3072, 3072, 0}},
  {"linear/adapter", "linear", {4096, 320, 16, 0}},
  {"lora/deep", "lora", {1024, 3072, 3072, 16}},
  {"lora-linear/deep", "lora-linear", {1024, 3072, 3072, 16, 1}},
  {"lora-linear/stacked", "lora-linear", {1024, 1280, 1280, 16, 3}},
  {"int8/lora", "lora-linear", {1024, 3072, 3072, 16, 1, TRUE}},
  {"int8/feed-forward", "int8", {4096, 320, 2560}},
  {"int8/deep", "int8", {1024, 3072, 3072}},
  {0},
};
