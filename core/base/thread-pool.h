/* Threads that share out a loop. Unlike at an OpenMP barrier, nobody waits for a thread that has
 * taken no work, so a desktop that is busy with other things slows training only in proportion. */
#pragma once

#include <glib.h>

typedef struct GraftThreadPool GraftThreadPool;

/* Does items @begin to @end. @thread tells apart those who work at once, counting from 0. */
typedef void (*GraftLoopBody)(const void *data, gint64 begin, gint64 end, int thread);

GraftThreadPool *graft_thread_pool_new(int threads);
void graft_thread_pool_free(GraftThreadPool *pool);

/* Cuts @count items into chunks of @grain, and returns when all are done. The cuts do not depend on
 * who takes which chunk, so neither do the results. */
void graft_thread_pool_run(GraftThreadPool *pool, gint64 count, gint64 grain, GraftLoopBody body,
                           const void *data);
