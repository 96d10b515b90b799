/* The driver's calls for streams, events and graphs. A graph is the list of what was captured, with
 * a branch for each stream that took part. A launch gives each branch a stream again, so that races
 * between branches are found as any others are. */
#include "libraries/context.h"

SimStream *
sim_stream_get(CUstream handle)
{
  return !handle || handle == CU_STREAM_LEGACY ? sim_streams : sim_handle_get("stream", handle);
}

static SimStream *
get_uncaptured(CUstream handle, const char *function)
{
  SimStream *stream = sim_stream_get(handle);

  if (stream->capture)
    sim_fault("illegal during capture", "%s on a capturing stream", function);
  return stream;
}

static void
close_stream(gpointer data)
{
  SimStream *stream = data;

  stream->open = FALSE;
  if (stream->capture)
    sim_capture_end(stream->capture);
  for (int branch = 1; branch < SIM_MAX_BRANCHES; branch++)
    if (stream->helpers[branch])
      stream->helpers[branch]->open = FALSE;
}

CUresult
cuStreamCreate(CUstream *handle, unsigned int flags)
{
  SIM_ENTER(SIM_NEEDS_CONTEXT);
  SIM_REQUIRE(flags == CU_STREAM_DEFAULT || flags == CU_STREAM_NON_BLOCKING);
  sim_count_allocation();
  *handle = sim_handle_new("stream", sim_stream_open(flags == CU_STREAM_DEFAULT), close_stream);
  return CUDA_SUCCESS;
}

CUresult
cuStreamDestroy(CUstream handle)
{
  SIM_ENTER(SIM_NEEDS_CONTEXT);
  sim_handle_destroy("stream", handle);
  return CUDA_SUCCESS;
}

CUresult
cuStreamSynchronize(CUstream handle)
{
  SIM_ENTER(SIM_NEEDS_NO_CAPTURE);

  SimClock now = sim_stream_now(get_uncaptured(handle, __func__));
  sim_counters.synchronisations++;
  sim_run_until(&now);
  return CUDA_SUCCESS;
}

typedef struct {
  SimClock moment;
  gboolean timed, recorded;
  double milliseconds;
  guint64 capture; /* the id of the one that it was last recorded in, and has its moment from */
} Event;

static const Event *
get_real_event(CUevent handle, const char *function)
{
  const Event *event = sim_handle_get("event", handle);

  if (event->capture)
    sim_fault("illegal during capture", "%s on a captured event", function);
  return event;
}

CUresult
cuEventCreate(CUevent *event, unsigned int flags)
{
  SIM_ENTER(SIM_NEEDS_CONTEXT);
  SIM_REQUIRE((flags & ~(CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING)) == 0);
  sim_count_allocation();

  Event *state = g_new0(Event, 1);
  state->timed = !(flags & CU_EVENT_DISABLE_TIMING);
  *event = sim_handle_new("event", state, g_free);
  return CUDA_SUCCESS;
}

CUresult
cuEventDestroy(CUevent event)
{
  SIM_ENTER(SIM_NEEDS_CONTEXT);
  sim_handle_destroy("event", event);
  return CUDA_SUCCESS;
}

CUresult
cuEventRecord(CUevent event, CUstream handle)
{
  SIM_ENTER(SIM_NEEDS_CONTEXT);

  Event *state = sim_handle_get("event", event);
  SimStream *stream = sim_stream_get(handle);
  const SimCapture *capture = stream->capture;

  *state = (Event){capture ? capture->clocks[stream->branch] : sim_stream_now(stream), state->timed,
                   TRUE, stream->milliseconds, capture ? capture->id : 0};
  return CUDA_SUCCESS;
}

CUresult
cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end)
{
  SIM_ENTER(SIM_NEEDS_CONTEXT);

  const Event *first = get_real_event(start, __func__), *last = get_real_event(end, __func__);
  if (!first->timed || !first->recorded || !last->timed || !last->recorded)
    return sim_refuse(CUDA_ERROR_INVALID_HANDLE, "%s on an event that has no time", __func__);
  if (!sim_has_passed(&first->moment) || !sim_has_passed(&last->moment))
    return CUDA_ERROR_NOT_READY;
  *milliseconds = (float) (last->milliseconds - first->milliseconds);
  return CUDA_SUCCESS;
}

/* The driver keeps the first version too. */
#ifdef cuEventElapsedTime
#undef cuEventElapsedTime
extern __typeof__(cuEventElapsedTime_v2) cuEventElapsedTime
  __attribute__((alias("cuEventElapsedTime_v2")));
#endif

CUresult
cuEventSynchronize(CUevent event)
{
  SIM_ENTER(SIM_NEEDS_NO_CAPTURE);
  sim_counters.synchronisations++;
  sim_run_until(&get_real_event(event, __func__)->moment);
  return CUDA_SUCCESS;
}

/* A stream takes part in a capture from the moment that it waits for one of its events. */
static void
join_capture(SimStream *stream, guint64 id)
{
  for (int i = 0; i < SIM_MAX_STREAMS && !stream->capture; i++)
    if (sim_streams[i].capture && sim_streams[i].capture->id == id)
      stream->capture = sim_streams[i].capture;
  if (!stream->capture || stream == sim_streams)
    sim_fault("illegal during capture", "a stream waits for a capture that it cannot join");
  if (stream->capture->n_branches == SIM_MAX_BRANCHES)
    sim_fault("not simulated", "more than %d streams in a capture", SIM_MAX_BRANCHES);
  stream->branch = stream->capture->n_branches++;
}

CUresult
cuStreamWaitEvent(CUstream handle, CUevent event, unsigned int flags)
{
  SIM_ENTER(SIM_NEEDS_CONTEXT);
  SIM_REQUIRE(flags == CU_EVENT_WAIT_DEFAULT);

  const Event *state = sim_handle_get("event", event);
  SimStream *stream = sim_stream_get(handle);

  if (state->capture && !stream->capture)
    join_capture(stream, state->capture);
  if (stream->capture && stream->capture->id != state->capture)
    sim_fault("illegal during capture", "%s on an event from outside the capture", __func__);
  sim_clock_join(stream->capture ? &stream->capture->clocks[stream->branch] : &stream->clock,
                 &state->moment);
  return CUDA_SUCCESS;
}

CUresult
cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode)
{
  static guint64 captures;

  SIM_ENTER(SIM_NEEDS_CONTEXT);

  SimStream *stream = get_uncaptured(handle, __func__);
  SIM_REQUIRE(stream != sim_streams && mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
  stream->capture = g_new(SimCapture, 1);
  *stream->capture = (SimCapture){++captures, g_thread_self(), mode,
                                  g_ptr_array_new_with_free_func(g_free), .n_branches = 1};
  stream->branch = 0;
  return CUDA_SUCCESS;
}

static gboolean
is_joined(const SimCapture *capture)
{
  for (int branch = 1; branch < capture->n_branches; branch++)
    if (capture->clocks[0].of[branch] < capture->clocks[branch].of[branch])
      return FALSE;
  return TRUE;
}

CUresult
cuStreamEndCapture(CUstream handle, CUgraph *graph)
{
  *graph = NULL;
  SIM_ENTER(SIM_NEEDS_CONTEXT);

  SimStream *stream = sim_stream_get(handle);
  if (!stream->capture)
    return sim_refuse(CUDA_ERROR_ILLEGAL_STATE, "%s on a stream that is not capturing", __func__);
  if (stream->capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
      stream->capture->thread != g_thread_self())
    sim_fault("illegal during capture", "%s from another thread", __func__);
  if (stream->branch != 0)
    sim_fault("illegal during capture", "%s on a stream that did not begin it", __func__);
  if (is_joined(stream->capture))
    *graph = sim_handle_new("graph", g_ptr_array_ref(stream->capture->nodes),
                            (GDestroyNotify) g_ptr_array_unref);
  sim_capture_end(stream->capture);
  return *graph ? CUDA_SUCCESS
                : sim_refuse(CUDA_ERROR_STREAM_CAPTURE_UNJOINED,
                             "%s before it waits for every branch", __func__);
}

typedef struct {
  GPtrArray *nodes;
  SimClock last_launch;
} Executable;

static void
free_executable(gpointer data)
{
  g_autofree Executable *executable = data;

  g_ptr_array_unref(executable->nodes);
}

CUresult
cuGraphInstantiateWithFlags(CUgraphExec *handle, CUgraph graph, unsigned long long flags)
{
  SIM_ENTER(SIM_NEEDS_NO_CAPTURE);
  /* The manual reserves the flag for uploading to cuGraphInstantiateWithParams. */
  SIM_REQUIRE(flags < 16 && !(flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD));
  sim_count_allocation();

  Executable *executable = g_new0(Executable, 1);
  executable->nodes = g_ptr_array_ref(sim_handle_get("graph", graph));
  *handle = sim_handle_new("executable graph", executable, free_executable);
  return CUDA_SUCCESS;
}

CUresult
cuGraphUpload(CUgraphExec handle, CUstream stream)
{
  SIM_ENTER(SIM_NEEDS_CONTEXT);
  sim_handle_get("executable graph", handle);
  get_uncaptured(stream, __func__);
  return CUDA_SUCCESS;
}

/* Of one launch: for each branch, its stream, and that stream's clock after each of its nodes. */
typedef struct {
  SimStream *stream;
  GArray *times;
} Branch;

/* The stream for @node, which has waited for all that @node follows. */
static SimStream *
prepare_branch(Branch *branches, const SimWork *node, const SimClock *start)
{
  Branch *own = &branches[node->branch];
  SimClock after = *start;

  if (!own->stream) {
    SimStream **helper = &branches[0].stream->helpers[node->branch];

    own->stream = *helper = *helper ? *helper : sim_stream_open(FALSE);
  }
  for (int i = 0; i < SIM_MAX_BRANCHES; i++)
    if (i != node->branch && node->clock.of[i] > 0)
      after.of[branches[i].stream - sim_streams] =
        g_array_index(branches[i].times, guint32, node->clock.of[i] - 1);
  sim_stream_wait(own->stream, &after);
  return own->stream;
}

CUresult
cuGraphLaunch(CUgraphExec handle, CUstream stream_handle)
{
  SIM_ENTER(SIM_NEEDS_CONTEXT);

  Executable *executable = sim_handle_get("executable graph", handle);
  SimStream *stream = get_uncaptured(stream_handle, __func__);
  gboolean sabotaged = g_strcmp0(sim_settings.sabotage, "graph") == 0;
  Branch branches[SIM_MAX_BRANCHES] = {{.stream = stream}};
  guint kernels = 0;

  sim_counters.graph_launches++;
  sim_stream_wait(stream, &executable->last_launch);
  for (int i = 0; i < SIM_MAX_BRANCHES; i++)
    branches[i].times = g_array_new(FALSE, FALSE, sizeof(guint32));

  SimClock start = sim_stream_now(stream);
  for (guint i = 0; i < executable->nodes->len; i++) {
    const SimWork *node = executable->nodes->pdata[i];
    SimStream *runner = prepare_branch(branches, node, &start);

    if (!(sabotaged && sim_work_is_launch(node) && kernels++ % 3 == 0))
      sim_stream_submit(runner, g_memdup2(node, node->size));
    g_array_append_val(branches[node->branch].times, runner->clock.of[runner - sim_streams]);
  }
  for (int i = 0; i < SIM_MAX_BRANCHES; i++) {
    if (branches[i].stream)
      sim_stream_wait(stream, &branches[i].stream->clock);
    g_array_unref(branches[i].times);
  }
  executable->last_launch = sim_stream_now(stream);
  return CUDA_SUCCESS;
}

CUresult
cuGraphDestroy(CUgraph graph)
{
  SIM_ENTER(SIM_NEEDS_CONTEXT);
  sim_handle_destroy("graph", graph);
  return CUDA_SUCCESS;
}

CUresult
cuGraphExecDestroy(CUgraphExec handle)
{
  SIM_ENTER(SIM_NEEDS_CONTEXT);
  sim_handle_destroy("executable graph", handle);
  return CUDA_SUCCESS;
}
