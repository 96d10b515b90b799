/* Which of a run's checkpoints stay on disk. */
#pragma once

#include "train/options.h"

/* Deletes the oldest beyond those that are to be kept. */
void graft_shelf_prune(const GraftOptions *options, int newest);

/* Deletes those of the steps from @first to @last. Returns the newest step before them, or −1. */
int graft_shelf_retract(const GraftOptions *options, int first, int last);
