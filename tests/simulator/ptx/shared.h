/* The shared memory of the one block that is running, and the races and bank conflicts in it. */
#pragma once

#include "ptx/warp.h"

typedef enum {
  SIM_READ,
  SIM_READ_AS_WARP, /* by ldmatrix, which is over for every lane when it is over for one */
  SIM_WRITE,
  SIM_WRITE_LATER, /* by cp.async */
} SimUse;

extern guint8 sim_shared[SIM_SHARED_END];

void sim_shared_begin_block(const SimLaunch *launch);
void sim_shared_pass_barrier(void);
void sim_shared_switch_warp(void);
void sim_shared_sync_warp(void);

/* Checks and notes an access of @size bytes by each active lane. For a write, @values has what
 * each lane stores. */
void sim_shared_use(SimWarp *warp, const SimInstruction *instruction, guint32 active,
                    const guint64 *addresses, guint size, SimUse use, guint8 (*values)[32]);

/* Completes the active lanes' asynchronous copies, but for their newest @groups. With -1, also
 * those that are in no group yet. */
void sim_shared_land(SimWarp *warp, guint32 active, int groups);
