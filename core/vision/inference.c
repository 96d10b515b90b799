#include "vision/inference.h"

#include "base/format.h"

GraftInference *
graft_inference_open(const GraftOptions *options, const GraftProgress *progress, GError **error)
{
  GraftDevice *device = graft_device_open(options, GRAFT_USE_RUNNING, error);
  g_autoptr(GPtrArray) warnings = g_ptr_array_new_with_free_func(g_free);

  if (device == NULL)
    return NULL;
  graft_device_add_warnings(device, warnings);
  GRAFT_FOR_EACH (const char, warning, warnings)
    graft_progress_notify(progress, warning);
  return g_memdup2(&(GraftInference){device, graft_runner_new(device->backend, 0)},
                   sizeof(GraftInference));
}

void
graft_inference_free(GraftInference *self)
{
  graft_runner_free(self->runner);
  graft_device_free(self->device);
  g_free(self);
}

GraftScope
graft_inference_record(const GraftInference *self, const GraftNetwork *network)
{
  GraftGraph *graph = graft_graph_new(graft_safe_precision(self->device->precision));

  graph->capabilities = self->device->backend->capabilities;
  return graft_network_scope(network, graph);
}

const GraftPlan *
graft_inference_plan(GraftInference *self, GraftGraph *graph, GraftTensor *result, GraftEntry entry,
                     GError **error)
{
  if (result != NULL)
    graft_graph_output(graft_op_cast(result, GRAFT_F32), "result");
  graft_graph_simplify(graph);
  graft_graph_fuse_epilogues(graph);
  graft_graph_share_masks(graph);
  return graft_runner_plan(self->runner, graph, (GraftPlanSettings){0}, entry, error);
}

/* Everything stays on the device if it can. Otherwise the tower's weights are the first to go. */
static gboolean
choose_offload(const GraftInference *self, GraftOffload *offload, GError **error)
{
  const GraftDevice *device = self->device;
  guint64 overhead = device->backend->overhead, needed = 0;

  *offload = (GraftOffload){
    .budget =
      device->gpu >= 0 ? device->budget - MIN(device->budget, overhead) : device->host_budget,
    .host_budget = device->host_budget,
  };
  for (int attempt = 0; attempt < 2; attempt++) {
    g_autoptr(GraftArrangement) arrangement =
      graft_engine_arrange(self->runner->engine, NULL, *offload);

    needed = arrangement->total;
    if (needed <= offload->budget)
      return TRUE;
    offload->main = GRAFT_OFFLOAD_AS_NEEDED;
    offload->swaps_stages = offload->stages[GRAFT_STAGE_TOWER].is_streamed = TRUE;
  }
  return graft_refuse(error,
                      device->gpu >= 0
                        ? _("The model needs %s of VRAM, which is more than is free. Close other "
                            "programs, or choose a smaller model.")
                        : _("The model needs %s of RAM, which is more than is free. Close other "
                            "programs, or choose a smaller model."),
                      graft_format_bytes(needed + overhead).text);
}

gboolean
graft_inference_start(GraftInference *self, GraftNetwork *const *networks,
                      const GraftProgress *progress, GError **error)
{
  GraftOffload offload;
  gsize unpinned = 0;

  return choose_offload(self, &offload, error) &&
         graft_runner_start(self->runner, networks, offload, progress, error) &&
         graft_engine_pin(self->runner->engine, &unpinned, progress, error);
}

GraftTensor *
graft_inference_pixels(GraftGraph *graph, int side)
{
  return graft_op_cast(graft_graph_input(graph, "pixels", GRAFT_F32, GRAFT_SHAPE(1, side, side, 3)),
                       graph->precision);
}

gboolean
graft_inference_run(GraftInference *self, const GraftPlan *plan, GraftConditions conditions,
                    const float *pixels, float *result, GCancellable *cancellable, GError **error)
{
  GraftPort ports[] = {{"pixels", .input = pixels}, {"result", .output = result}, {0}};

  return graft_runner_submit(self->runner, plan, conditions, ports, cancellable, error) &&
         graft_runner_wait(self->runner, error);
}
