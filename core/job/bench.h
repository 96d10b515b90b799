/* The test bench of one run, in the main loop: the samples that were asked for, and those to come.
 * A run that is training serves them, and otherwise a job that keeps the model loaded. They are
 * saved in the run folder, so that none is generated twice. It emits "changed". */
#pragma once

#include "job/queue.h"
#include "runs/bench-log.h"
#include "tools/grid.h"

typedef enum {
  GRAFT_BENCH_WAITING,
  GRAFT_BENCH_DECLINED, /* by the run that is training; it waits until that ends */
  GRAFT_BENCH_DONE,
  GRAFT_BENCH_FAILED,
  GRAFT_BENCH_ABSENT, /* it was cancelled, or not asked for */
} GraftBenchState;

typedef struct {
  GraftBenchRecord record;
  GraftBenchState state;
  GraftOptions *request; /* until it is done */
  GraftImage *preview;   /* while it is denoised */
} GraftBenchImage;

#define GRAFT_TYPE_BENCH (graft_bench_get_type())
G_DECLARE_FINAL_TYPE(GraftBench, graft_bench, GRAFT, BENCH, GObject)

/* Others may read these, and only the bench writes them. Images last as long as it does. */
struct _GraftBench {
  GObject parent;
  GraftQueue *queue;
  GraftRun *run;
  GPtrArray *history;   /* the GraftBenchImage that are done, oldest first */
  GPtrArray *pending;   /* those that wait or were declined, in the order of their turn */
  char *error;          /* why one of the last request failed, or NULL */
  GraftEvent *progress; /* of its own job, or NULL */

  GHashTable *images; /* by path */
  GraftWatch *server;
  GraftRun *trainer;         /* the run that has been asked, or NULL */
  GCancellable *cancellable; /* of what has been asked */
};

GraftBench *graft_bench_new(GraftQueue *queue, GraftRun *run);

/* The GraftBenchImage of each cell, whether it exists or not; NULL where a cell has no request. */
GPtrArray *graft_bench_look_up(GraftBench *bench, const GraftGrid *grid);

/* Asks for the cells that have no image yet, before any that wait. */
void graft_bench_request(GraftBench *bench, const GraftGrid *grid);

/* The model stays loaded. */
void graft_bench_cancel(GraftBench *bench);
