/* Ranks as processes that mpirun or srun has started. MPI is opened at run time, and only then. */
#pragma once

#include "train/distributed/process-group.h"

/* What the launcher has left in the environment. Without one, rank 0 of 1. */
typedef struct {
  int rank, size;
} GraftLaunch;

GraftLaunch graft_launch_find(void);

/* Once in a process. The process group belongs to the thread that joined it. */
GraftProcessGroup *graft_mpi_init(GraftLaunch launch, GError **error);

/* Waits for the others, unless the process group is broken. Then the process should end with a
 * failure, upon which the launcher ends the rest. */
void graft_mpi_finalize(GraftProcessGroup *group);
