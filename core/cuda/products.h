/* What the routines of products and convolutions share. */
#pragma once

#include "cuda/job.h"

/* Starts the result, @channels wide, as addend + bias. Returns whether there is either. */
gboolean graft_cuda_start_result(const GraftCudaJob *job, gint64 channels);
