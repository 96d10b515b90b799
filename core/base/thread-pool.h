/* Threads that share out a loop. Unlike at an OpenMP barrier, nobody waits for a thread that has
 * taken no work, so a desktop that is busy with other things slows training only in proportion. */
#pragma once

#include <glib.h>

typedef struct GraftTeam GraftTeam;

/* Does items @begin to @end. @thread tells apart those who work at once, counting from 0. */
typedef void (*GraftTask)(const void *data, gint64 begin, gint64 end, int thread);

GraftTeam *graft_team_new(int threads);
void graft_team_free(GraftTeam *team);

/* Cuts @count items into runs of @grain, and returns when all are done. The cuts do not depend on
 * who takes which run, so neither do the results. */
void graft_team_run(GraftTeam *team, gint64 count, gint64 grain, GraftTask task, const void *data);
