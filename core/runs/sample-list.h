/* The samples that a run folder holds, as samples/prompts.jsonl lists them. */
#pragma once

#include "options/options.h"

typedef struct {
  int step, index;
  char *prompt, *path;
} GraftListedSample;

/* A GraftListedSample for each file up to @last_step, by step and then by index. */
GArray *graft_run_list_samples(const GraftOptions *options, int last_step);
