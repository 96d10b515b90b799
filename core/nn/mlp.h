/* The MLPs of transformer blocks. Each gives as many channels as it takes. */
#pragma once

#include "nn/layers.h"

/* Diffusers' FeedForward: two layers with an activation between them. */
GraftTensor *graft_feed_forward(GraftScope scope, GraftTensor *x, gint64 hidden,
                                GraftActivation activation, gboolean biased);

/* SwiGLU (Shazeer, 2020) without biases. @names are those of the gate, up and down projections. */
GraftTensor *graft_swiglu(GraftScope scope, const char *const *names, GraftTensor *x,
                          gint64 hidden);

/* The same with "linear_in" for the gate and up, and "linear_out". It adds @residual, if any. */
GraftTensor *graft_fused_swiglu(GraftScope scope, GraftTensor *x, gint64 hidden,
                                GraftTensor *residual);
