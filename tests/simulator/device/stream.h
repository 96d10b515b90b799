/* Streams: queues of work that runs only when the host waits for it. */
#pragma once

#include "device/machine.h"
#include "device/ranges.h"

#define SIM_MAX_STREAMS 48
#define SIM_MAX_BRANCHES 4 /* streams in one capture */

/* How much of each stream's work is known to come first. */
typedef struct {
  guint32 of[SIM_MAX_STREAMS];
} SimClock;

/* The bytes that a piece of work has read and written. */
typedef struct {
  GArray *read, *written;
} SimFootprint;

/* The head of a block that owns nothing, so that a graph can replay it by copying. */
typedef struct SimWork SimWork;
struct SimWork {
  gsize size;
  const char *name;
  void (*queued)(SimWork *work); /* may be NULL */
  void (*begin)(SimWork *work);  /* may be NULL: at the earliest moment that it could run */
  void (*run)(SimWork *work, SimFootprint *footprint); /* no footprint unless streams overlap */
  gboolean is_gemm;
  SimClock clock; /* in a graph, by branch */
  int branch;     /* of a graph */
};

/* What the streams that take part have been given. Each is a branch, and the first began it. */
typedef struct {
  guint64 id;
  GThread *thread;
  int mode;
  GPtrArray *nodes; /* of SimWork */
  int n_branches;
  SimClock clocks[SIM_MAX_BRANCHES]; /* of each branch, by branch */
} SimCapture;

typedef struct SimStream SimStream;
struct SimStream {
  gboolean open, blocking;
  SimClock clock;
  double milliseconds; /* that all the work given to it takes, by the rule of sim_stream_submit() */
  GQueue queue, history;
  SimCapture *capture;                  /* or NULL */
  int branch;                           /* of that */
  SimStream *helpers[SIM_MAX_BRANCHES]; /* run the other branches of graphs launched on it */
};

/* The first is the legacy default stream. */
extern SimStream sim_streams[SIM_MAX_STREAMS];

SimStream *sim_stream_open(gboolean blocking);

/* Takes @work, and queues or captures it. Time is not simulated: any work counts for the same, or
 * for a hundred times that under --slow. */
void sim_stream_submit(SimStream *stream, SimWork *work);

/* Takes every stream out of @capture, and frees it. */
void sim_capture_end(SimCapture *capture);

void sim_clock_join(SimClock *clock, const SimClock *moment);

/* The moment at which everything given to @stream so far is done. */
SimClock sim_stream_now(SimStream *stream);
void sim_stream_wait(SimStream *stream, const SimClock *moment);

gboolean sim_has_passed(const SimClock *moment);
void sim_run_until(const SimClock *moment);
void sim_run_everything(void);
