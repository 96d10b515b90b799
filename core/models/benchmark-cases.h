/* The operations that take most of a step, at the shapes of published models. */
#pragma once

#include "cuda/cuda.h"
#include "plan/op-check-timing.h"

/* A path that serves another operation than its fallback does has a second case. */
typedef struct {
  GraftCudaPath path;
  GraftOpCheckCase on, off;
} GraftPathComparison;

/* Both end with {0}. */
extern const GraftOpCheckCase graft_benchmark_cases[];
extern const GraftPathComparison graft_path_comparisons[];
