#include "runtime/dora-magnitudes.h"

#include "nn/lora-forward.h"

/* A layer's port has the inverse norms of its adapted rows, and then those of the plain ones. */
void
graft_magnitudes_record(const GraftPipeline *pipeline, GraftGraph *graph)
{
  for (guint i = 0; i < pipeline->lora->adapters->len; i++) {
    GraftAttachment attached = {.adapter = pipeline->lora->adapters->pdata[i]};
    const GraftLayer *layer = attached.adapter->layer;
    GraftScope scope = graft_network_scope(graft_layer_network(pipeline->model, layer), graph);

    if (!graft_is_dora(attached.adapter))
      continue;
    graft_graph_begin_block(graph);

    GraftTensor *weight =
      graft_weight(graft_in(scope, "%s.weight", strchr(layer->path, '.') + 1), layer->shape);
    GraftTensor *adapted = graft_dora_inverse_norms(weight, attached, GRAFT_DORA_ADAPTED);
    GraftTensor *base = graft_dora_inverse_norms(weight, attached, GRAFT_DORA_BASE);
    graft_graph_output(graft_op_concat(adapted, base), layer->path);
  }
  graft_graph_end_block(graph);
}

static gboolean
convert(GraftPipeline *pipeline, float *values, gboolean is_start, GCancellable *cancellable,
        GError **error)
{
  const GPtrArray *adapters = pipeline->lora->adapters;
  g_autoptr(GPtrArray) memory = g_ptr_array_new_with_free_func(g_free);
  g_autofree GraftPort *ports = g_new0(GraftPort, adapters->len + 1);

  for (guint i = 0; i < adapters->len; i++) {
    const GraftAdapter *adapter = adapters->pdata[i];

    ports[i].name = adapter->layer->path;
    ports[i].output = g_new(float, 2 * graft_factor_count(adapter->magnitudes));
    g_ptr_array_add(memory, ports[i].output);
  }
  if (!graft_pipeline_run(pipeline, GRAFT_WORK_DORA_NORMS, &(GraftConditions){0}, ports,
                          cancellable, error))
    return FALSE;

  for (guint i = 0; i < adapters->len; i++) {
    const GraftAdapter *adapter = adapters->pdata[i];
    GraftDoraNorm from = is_start ? adapter->initial_norm : adapter->norm,
                  to = is_start ? adapter->norm : GRAFT_DORA_BASE;
    gint64 rows = graft_factor_count(adapter->magnitudes);
    const float *measured = ports[i].output;
    float *magnitudes = values + adapter->magnitudes.offset;

    for (gint64 row = 0; row < rows && from != to; row++) {
      double inverses[] = {[GRAFT_DORA_ADAPTED] = measured[row],
                           [GRAFT_DORA_BASE] = measured[rows + row],
                           [GRAFT_DORA_UNIT] = 1};

      magnitudes[row] =
        inverses[to] != 0 ? (float) (magnitudes[row] * inverses[from] / inverses[to]) : 0;
    }
  }
  return TRUE;
}

gboolean
graft_magnitudes_start(GraftPipeline *pipeline, GCancellable *cancellable, GError **error)
{
  if (!pipeline->lora->has_magnitudes)
    return TRUE;
  if (!convert(pipeline, pipeline->lora->values, TRUE, cancellable, error))
    return FALSE;
  graft_pipeline_upload_lora(pipeline);
  return TRUE;
}

gboolean
graft_magnitudes_rebase(GraftPipeline *pipeline, float *values, GError **error)
{
  return convert(pipeline, values, FALSE, NULL, error);
}
