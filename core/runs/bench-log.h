/* bench/history.jsonl: a line for each sample that the test bench has generated. */
#pragma once

#include "base/error.h"

#define GRAFT_RUN_BENCH "bench"

typedef struct {
  char *path;
  char *folder; /* of the run whose LoRA it shows; NULL for the base model */
  char *prompt; /* with its settings, and always with its seed */
  int step;
  double strength;
} GraftBenchRecord;

void graft_bench_record_clear(GraftBenchRecord *record);

gboolean graft_bench_log_append(const char *folder, const GraftBenchRecord *record, GError **error);

/* The GraftBenchRecord whose files exist, oldest first. Other lines are passed over. */
GArray *graft_bench_log_read(const char *folder);
