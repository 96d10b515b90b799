/* Times the operations that take most of a step, at the shapes of real models. It needs no
 * files. */
#pragma once

#include "plan/op-check-timing.h"
#include "runtime/device.h"

/* @timings are forward and backward. If the case did not run they are NULL, and @problem says
 * why. */
typedef void (*GraftBenchmarkRow)(gpointer data, const GraftOpCheckCase *test,
                                  const GraftCost *timings, const char *problem);

/* Calls @row for each case as it is done. It takes about a minute at most. */
void graft_benchmark(const GraftDevice *device, GraftBenchmarkRow row, gpointer data);

/* The same for each of a GPU's fast paths in 16 bits, with it and then without it. */
void graft_benchmark_paths(const GraftDevice *device, GraftBenchmarkRow row, gpointer data);
