/* For the verifier: what each stretch of a memory holds, and when each stream last touched it. */
#pragma once

#include "plan/plan.h"

/* How many accesses of each stream are known to be over. */
typedef struct {
  guint of[GRAFT_N_STREAMS];
} GraftClock;

typedef struct {
  GArray *entries; /* by offset, and covering all of it */
  gsize size;
} GraftLedger;

/* It holds nothing, and whatever ran on the compute stream before may still be using it. */
GraftLedger graft_ledger_new(gsize size);
void graft_ledger_clear(GraftLedger *ledger);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(GraftLedger, graft_ledger_clear)

/* An access by @stream, whose own entry in @now counts it. Each returns what is wrong, or NULL. */
const char *graft_ledger_read(GraftLedger *ledger, const GraftBuffer *buffer, GraftStream stream,
                              const GraftClock *now);
const char *graft_ledger_write(GraftLedger *ledger, const GraftBuffer *buffer, GraftStream stream,
                               const GraftClock *now);
