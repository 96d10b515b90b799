/* The driver's calls for streams, events and graphs. A graph is the list of what one stream
 * captured. */
#include "libraries/context.h"

SimStream *
sim_stream_get(CUstream handle)
{
  return !handle || handle == CU_STREAM_LEGACY ? sim_streams : sim_handle_get("stream", handle);
}

static SimStream *
get_uncaptured(CUstream handle, const char *kind, const char *function)
{
  SimStream *stream = sim_stream_get(handle);

  if (stream->capture)
    sim_fault(kind, "%s on a capturing stream", function);
  return stream;
}

static void
close_stream(gpointer data)
{
  SimStream *stream = data;

  stream->open = FALSE;
  g_clear_pointer(&stream->capture, g_ptr_array_unref);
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

  SimClock now = sim_stream_now(get_uncaptured(handle, "illegal during capture", __func__));
  sim_counters.synchronisations++;
  sim_run_until(&now);
  return CUDA_SUCCESS;
}

typedef struct {
  SimClock moment; /* first, so that an event can stand for it */
  gboolean timed, recorded;
  gint64 milliseconds;
} Event;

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
  SimStream *stream = get_uncaptured(handle, "not simulated", __func__);
  *state = (Event){sim_stream_now(stream), state->timed, TRUE, stream->milliseconds};
  return CUDA_SUCCESS;
}

CUresult
cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end)
{
  SIM_ENTER(SIM_NEEDS_CONTEXT);

  const Event *first = sim_handle_get("event", start), *last = sim_handle_get("event", end);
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
  sim_run_until(sim_handle_get("event", event));
  return CUDA_SUCCESS;
}

CUresult
cuStreamWaitEvent(CUstream handle, CUevent event, unsigned int flags)
{
  SIM_ENTER(SIM_NEEDS_CONTEXT);
  SIM_REQUIRE(flags == CU_EVENT_WAIT_DEFAULT);
  sim_stream_wait(get_uncaptured(handle, "illegal during capture", __func__),
                  sim_handle_get("event", event));
  return CUDA_SUCCESS;
}

CUresult
cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode)
{
  SIM_ENTER(SIM_NEEDS_CONTEXT);

  SimStream *stream = get_uncaptured(handle, "illegal during capture", __func__);
  SIM_REQUIRE(stream != sim_streams && mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
  stream->capture = g_ptr_array_new_with_free_func(g_free);
  stream->capturer = g_thread_self();
  stream->capture_mode = mode;
  return CUDA_SUCCESS;
}

CUresult
cuStreamEndCapture(CUstream handle, CUgraph *graph)
{
  *graph = NULL;
  SIM_ENTER(SIM_NEEDS_CONTEXT);

  SimStream *stream = sim_stream_get(handle);
  if (!stream->capture)
    return sim_refuse(CUDA_ERROR_ILLEGAL_STATE, "%s on a stream that is not capturing", __func__);
  if (stream->capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED && stream->capturer != g_thread_self())
    sim_fault("illegal during capture", "%s from another thread", __func__);
  *graph =
    sim_handle_new("graph", g_steal_pointer(&stream->capture), (GDestroyNotify) g_ptr_array_unref);
  return CUDA_SUCCESS;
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
  get_uncaptured(stream, "illegal during capture", __func__);
  return CUDA_SUCCESS;
}

CUresult
cuGraphLaunch(CUgraphExec handle, CUstream stream_handle)
{
  SIM_ENTER(SIM_NEEDS_CONTEXT);

  Executable *executable = sim_handle_get("executable graph", handle);
  SimStream *stream = get_uncaptured(stream_handle, "illegal during capture", __func__);
  gboolean sabotaged = g_strcmp0(sim_settings.sabotage, "graph") == 0;
  guint kernels = 0;

  sim_counters.graph_launches++;
  sim_stream_wait(stream, &executable->last_launch);
  for (guint i = 0; i < executable->nodes->len; i++) {
    const SimWork *node = executable->nodes->pdata[i];

    if (!(sabotaged && sim_work_is_launch(node) && kernels++ % 3 == 0))
      sim_stream_submit(stream, g_memdup2(node, node->size));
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
