/* Which of a run's checkpoints stay on disk. */
#pragma once

#include "options/options.h"

/* Deletes the oldest beyond those that are to be kept, unless they are starred. */
void graft_retention_prune(const GraftOptions *options, int newest);

/* Renames the best LoRA, which is of @step, to a name that nothing replaces or prunes. */
gboolean graft_retention_set_best_aside(const GraftOptions *options, int step, GError **error);

/* A resumed run may arrive at the very LoRA that it has set aside. */
void graft_retention_drop_copy_of_best(const GraftOptions *options, int step);

/* Deletes those of the steps from @first to @last. Returns the newest step before them, or −1. */
int graft_retention_roll_back(const GraftOptions *options, int first, int last);
