/* Batches of column-major matmuls, as queued work. */
#pragma once

#include "device/stream.h"

#include <library_types.h>

typedef struct {
  guint64 address;
  cudaDataType type;
  gint64 rows, columns; /* as stored */
  gint64 leading, stride;
  gboolean transposed;
} SimMatrix;

typedef struct {
  SimWork work;
  SimMatrix a, b, c;
  gint64 depth, batches;
  float alpha, beta;
  gboolean tf32;
  SimRange workspace;
} SimGemm;

/* Checks the operands' memory, and submits a copy of @gemm. */
void sim_gemm_submit(SimStream *stream, SimGemm *gemm);
