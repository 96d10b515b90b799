/* The convolutional residual block that VAEs and UNets share. */
#pragma once

#include "nn/layers.h"

typedef struct {
  int groups;
  float epsilon;
} GraftGroupNorm;

/* @time is the activated time embedding [batch, width], or NULL. */
GraftTensor *graft_resnet_block(GraftScope scope, GraftTensor *x, GraftTensor *time, int width,
                                GraftGroupNorm norm);
