/* Ranks as threads of this process, which need no launcher and no library. */
#pragma once

#include "train/distributed/process-group.h"

typedef void GraftRankWork(GraftProcessGroup *group, gpointer data);

/* Does @work as each of @size ranks, the first on this thread, and waits for all. If the system
 * refuses a thread, none does any. */
gboolean graft_process_group_run_threads(int size, GraftRankWork *work, gpointer data,
                                         GError **error);
