/* What the scenarios share. Each runs in a process of its own, under build-aux/simulated-gpu. */
#pragma once

#include <cublas_v2.h>
#include <cuda.h>
#include <glib.h>

#define RIG_BYTES ((gsize) 1 << 20)

#define OK(call) g_assert_cmpint((call), ==, 0)

typedef struct {
  const char *argument; /* a kernel's name, or a variant of the scenario */
  gboolean planted;
  CUmodule module;
  CUstream stream, other;
  CUdeviceptr in, out; /* of RIG_BYTES each */
  guint32 *pinned;     /* likewise */
} Rig;

void rig_open(Rig *rig);
CUfunction rig_function(const Rig *rig, const char *name);
void rig_launch(const Rig *rig, const char *name, guint blocks, guint threads, int planted);
void rig_upload(const Rig *rig, CUdeviceptr to, const void *data, gsize size);

/* Waits, and returns the pinned buffer. */
void *rig_download(const Rig *rig, CUdeviceptr from, gsize size);
cublasHandle_t rig_cublas(const Rig *rig);
void *rig_pointer(CUdeviceptr address);

typedef void Scenario(Rig *rig);

Scenario scenario_kernel, scenario_overrun, scenario_host_pointer, scenario_freed;
Scenario scenario_dereference, scenario_instruction, scenario_stream_wait, scenario_stream_reuse;
Scenario scenario_staging, scenario_capture, scenario_overlap, scenario_limits, scenario_late;
Scenario scenario_contexts, scenario_step, scenario_banks, scenario_failure, scenario_branches;
Scenario scenario_unjoined;
Scenario results_mixture, results_exchange, results_narrow, results_async_copy, results_sabotage;
Scenario results_mma, results_mma_bytes, results_load, results_clock, results_gemm,
  results_gemm_rules;
