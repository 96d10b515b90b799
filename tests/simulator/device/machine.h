/* The simulated machine: its settings, its counters, and how it reports faults. */
#pragma once

#include <glib.h>

#define SIM_FAULT_STATUS 70
#define SIM_MAX_GPUS 8

typedef struct {
  const char *name;
  int capability; /* 86 for sm_86 */
  int multiprocessors;
  guint shared_opt_in, parameter_bytes;
} SimGpuModel;

typedef struct {
  const SimGpuModel *model;
  int gpus, driver, cublas;
  gsize vram;
  double tick; /* the milliseconds that any work takes */
  gboolean counting;
  const char *sabotage, *slow; /* or NULL */
} SimSettings;

typedef struct {
  guint64 launches, gemms, unaligned_gemms, overlapped_gemms, gemm_flops, graph_launches,
    synchronisations;
  guint64 allocations, late_allocations, uploaded_bytes, downloaded_bytes;
  guint64 peak_bytes, held_bytes, abandoned_bytes;
} SimCounters;

typedef struct {
  guint64 launches, global_bytes, mma, bank_conflicts;
} SimKernelCounters;

extern SimSettings sim_settings;
extern SimCounters sim_counters;

/* Held by every entry point, so nothing else in the simulator thinks about threads. */
extern GMutex sim_lock;

/* For what a real GPU would do wrongly, silently or only sometimes. Ends the process. */
G_NORETURN void sim_fault(const char *kind, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* For what a real library refuses too. Says why, and returns @code. */
int sim_refuse(int code, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* Whether --fail asks for this call of @function to fail. */
gboolean sim_should_fail(const char *function);
gboolean sim_is_sabotaged(const char *name);

void sim_count_allocation(void);
SimKernelCounters *sim_kernel_counters(const char *name);
