/* Running late exposes a read that does not wait for its write, but not a write that does not wait
 * for an earlier read. Vector clocks find both.
 *
 * Whatever has run, the host has waited for. So finished work can only race with work that was
 * already queued, and is remembered no longer than that. */
#include "device/stream.h"

#define SLOWDOWN 100

typedef struct {
  const char *name;
  guint32 time;
  SimFootprint footprint;
  gboolean is_lone_gemm; /* nothing is known to run beside it */
} Finished;

SimStream sim_streams[SIM_MAX_STREAMS] = {{.open = TRUE, .blocking = TRUE}};

static SimClock done;
static int streams_used = 1;

SimStream *
sim_stream_open(gboolean blocking)
{
  for (int i = 1; i < SIM_MAX_STREAMS; i++) {
    SimStream *stream = &sim_streams[i];

    if (!stream->open && stream->queue.length == 0 && stream->history.length == 0) {
      *stream = (SimStream){TRUE, blocking, .clock = done};
      streams_used = MAX(streams_used, i + 1);
      return stream;
    }
  }
  sim_fault("not simulated", "more than %d streams at once", SIM_MAX_STREAMS - 1);
}

void
sim_capture_end(SimCapture *capture)
{
  for (int i = 0; i < streams_used; i++)
    if (sim_streams[i].capture == capture)
      sim_streams[i].capture = NULL;
  g_ptr_array_unref(capture->nodes);
  g_free(capture);
}

void
sim_clock_join(SimClock *clock, const SimClock *moment)
{
  for (int i = 0; i < SIM_MAX_STREAMS; i++)
    clock->of[i] = MAX(clock->of[i], moment->of[i]);
}

void
sim_stream_wait(SimStream *stream, const SimClock *moment)
{
  sim_clock_join(&stream->clock, moment);
}

SimClock
sim_stream_now(SimStream *stream)
{
  sim_stream_wait(stream, &done);
  if (stream->blocking)
    sim_stream_wait(stream, &sim_streams[0].clock);
  for (int i = 1; stream == sim_streams && i < streams_used; i++) {
    if (!sim_streams[i].blocking)
      continue;
    if (sim_streams[i].capture)
      sim_fault("illegal during capture", "the default stream waits for a capturing one");
    sim_stream_wait(stream, &sim_streams[i].clock);
  }
  return stream->clock;
}

void
sim_stream_submit(SimStream *stream, SimWork *work)
{
  if (stream->capture) {
    SimClock *clock = &stream->capture->clocks[stream->branch];

    clock->of[stream->branch]++;
    work->clock = *clock;
    work->branch = stream->branch;
    g_ptr_array_add(stream->capture->nodes, work);
    return;
  }
  stream->milliseconds += sim_settings.slow && g_str_has_prefix(work->name, sim_settings.slow)
                            ? SLOWDOWN * sim_settings.tick
                            : sim_settings.tick;
  stream->clock.of[stream - sim_streams]++;
  work->clock = sim_stream_now(stream);
  if (work->queued)
    work->queued(work);
  g_queue_push_tail(&stream->queue, work);
}

/* Whether another stream holds work that does not wait for this moment of stream @index. */
static gboolean
may_race(int index, guint32 time)
{
  for (int i = 0; i < streams_used; i++) {
    const SimWork *next = g_queue_peek_head(&sim_streams[i].queue);

    if (i != index && next && next->clock.of[index] < time)
      return TRUE;
  }
  return FALSE;
}

static void
forget_the_past(void)
{
  for (int i = 0; i < streams_used; i++) {
    Finished *oldest;

    while ((oldest = g_queue_peek_head(&sim_streams[i].history)) && !may_race(i, oldest->time)) {
      g_array_unref(oldest->footprint.read);
      g_array_unref(oldest->footprint.written);
      g_free(g_queue_pop_head(&sim_streams[i].history));
    }
  }
}

static void
count_overlap(Finished *finished)
{
  sim_counters.overlapped_gemms += finished->is_lone_gemm;
  finished->is_lone_gemm = FALSE;
}

static void
check_hazards(int index, const SimWork *work, Finished *finished)
{
  const SimFootprint *mine = &finished->footprint;

  for (int i = 0; i < streams_used; i++) {
    for (const GList *link = sim_streams[i].history.tail; link; link = link->prev) {
      Finished *other = link->data;

      if (other->time <= work->clock.of[i])
        break;
      count_overlap(finished);
      count_overlap(other);

      guint64 both = sim_ranges_meet(mine->written, other->footprint.written);
      guint64 i_read = sim_ranges_meet(mine->read, other->footprint.written);
      guint64 it_reads = sim_ranges_meet(mine->written, other->footprint.read);
      if (both || i_read || it_reads)
        sim_fault("stream hazard",
                  "%s on stream %d %s %#" G_GINT64_MODIFIER
                  "x, which %s on stream %d %s, and neither waits for the other",
                  work->name, index, both || !i_read ? "writes" : "reads",
                  both ? both : (i_read ? i_read : it_reads), other->name, i,
                  both || i_read ? "writes" : "reads");
    }
  }
}

static void
run_next(int index)
{
  SimStream *stream = &sim_streams[index];
  g_autofree SimWork *work = g_queue_pop_head(&stream->queue);
  guint32 time = work->clock.of[index];
  gboolean watched = may_race(index, time);

  for (int i = 0; i < streams_used; i++)
    watched |= i != index && done.of[i] > work->clock.of[i];

  if (watched) {
    Finished finished = {work->name, time, {sim_ranges_new(), sim_ranges_new()}, work->is_gemm};

    work->run(work, &finished.footprint);
    sim_ranges_tidy(finished.footprint.read);
    sim_ranges_tidy(finished.footprint.written);
    check_hazards(index, work, &finished);
    g_queue_push_tail(&stream->history, g_memdup2(&finished, sizeof finished));
  } else {
    work->run(work, NULL);
  }
  done.of[index] = time;
  forget_the_past();
}

static gboolean
is_ready(int index)
{
  const SimWork *next = g_queue_peek_head(&sim_streams[index].queue);

  for (int i = 0; i < streams_used; i++)
    if (i != index && done.of[i] < next->clock.of[i])
      return FALSE;
  return TRUE;
}

static void
begin_what_is_ready(void)
{
  for (int i = 0; i < streams_used; i++) {
    SimWork *next = g_queue_peek_head(&sim_streams[i].queue);

    if (next && next->begin && is_ready(i)) {
      next->begin(next);
      next->begin = NULL;
    }
  }
}

gboolean
sim_has_passed(const SimClock *moment)
{
  for (int i = 0; i < streams_used; i++)
    if (done.of[i] < moment->of[i])
      return FALSE;
  return TRUE;
}

void
sim_run_until(const SimClock *moment)
{
  for (gboolean moved = TRUE; moved;) {
    moved = FALSE;
    for (int i = 0; i < streams_used; i++) {
      for (; done.of[i] < moment->of[i] && is_ready(i); moved = TRUE) {
        begin_what_is_ready();
        run_next(i);
      }
    }
  }
}

void
sim_run_everything(void)
{
  SimClock end = {0};

  for (int i = 0; i < streams_used; i++)
    end.of[i] = sim_streams[i].clock.of[i];
  sim_run_until(&end);
}
