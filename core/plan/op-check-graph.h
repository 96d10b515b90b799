/* The graph of each kind of trial, and its random values. */
#pragma once

#include "plan/op-check.h"

/* Gives the size of the bank. The masters are rounded first, which needs that size beforehand. */
gint64 graft_trial_record(GraftTrial *trial, const GraftTrialCase *test, GraftGraph *graph,
                          GraftDataType storage, guint64 seed, gint64 bank_elements);
