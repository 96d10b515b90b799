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

  /* cuBLASLt's. Beta multiplies the addend, which is c itself unless it has an address. */
  SimMatrix addend, bias;
  enum { SIM_IDENTITY, SIM_RELU, SIM_GELU } activation;
} SimGemm;

/* Checks the operands' memory, and submits a copy of @gemm. */
void sim_gemm_submit(SimStream *stream, SimGemm *gemm);
