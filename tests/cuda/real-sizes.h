/* Operations of Stable Diffusion 1.5 at 512 px, and of larger models. Only a real GPU can take
 * them. */
#pragma once

#include "plan/op-check.h"

static const GraftOpCheckCase real_sizes[] = {
  {"attention/head-40", GRAFT_CHECK_ATTENTION, {4096, 4096, 8, 40, 0, 1}},
  {"attention/head-40-text", GRAFT_CHECK_ATTENTION, {4096, 77, 8, 40, 0, 1}},
  {"attention/head-64", GRAFT_CHECK_ATTENTION, {4096, 4096, 10, 64, 0, 1}},
  {"attention/head-80", GRAFT_CHECK_ATTENTION, {1024, 1024, 8, 80, 0, 1}},
  {"attention/head-128", GRAFT_CHECK_ATTENTION, {4608, 4608, 6, 128, 0, 1}},
  {"attention/head-128-masked", GRAFT_CHECK_ATTENTION, {4608, 4608, 6, 128, GRAFT_CHECK_MASK, 1}},
  {"attention/head-160", GRAFT_CHECK_ATTENTION, {256, 256, 8, 160, 0, 1}},
  {"conv/wide", GRAFT_CHECK_CONV, {64, 64, 320, 320, 1, 1, 0}},
  {"conv/deep", GRAFT_CHECK_CONV, {16, 16, 1280, 1280, 1, 1, 0}},
  {"conv/vae", GRAFT_CHECK_CONV, {128, 128, 256, 256, 1, 1, 0}},
  {"conv/halving", GRAFT_CHECK_CONV, {64, 64, 320, 320, 2, 1, 0}},
  {"group-norm/wide", GRAFT_CHECK_GROUP_NORM, {4096, 320, 32, GRAFT_SILU}},
  {"group-norm/deep", GRAFT_CHECK_GROUP_NORM, {256, 1280, 32, GRAFT_SILU}},
  {"layer-norm/wide", GRAFT_CHECK_LAYER_NORM, {4096, 320}},
  {"layer-norm/deep", GRAFT_CHECK_LAYER_NORM, {1024, 3072}},
  {"linear/feed-forward", GRAFT_CHECK_LINEAR, {4096, 320, 2560, 0}},
  {"linear/deep", GRAFT_CHECK_LINEAR, {1024, 3072, 3072, 0}},
  {"linear/adapter", GRAFT_CHECK_LINEAR, {4096, 320, 16, 0}},
  {"lora/deep", GRAFT_CHECK_LORA, {1024, 3072, 3072, 16}},
  {"int8/feed-forward", GRAFT_CHECK_INT8, {4096, 320, 2560}},
  {"int8/deep", GRAFT_CHECK_INT8, {1024, 3072, 3072}},
  {0},
};
