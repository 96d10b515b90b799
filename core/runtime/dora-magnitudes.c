#include "runtime/dora-magnitudes.h"

#include "nn/lora-forward.h"

static char *
port_name(const GraftAdapter *adapter)
{
  return g_strdup_printf("%u", adapter->index);
}

static GPtrArray *
list_doras(const GraftLora *lora)
{
  GPtrArray *doras = g_ptr_array_new();

  for (guint i = 0; i < lora->adapters->len; i++)
    if (graft_is_dora(lora->adapters->pdata[i]))
      g_ptr_array_add(doras, lora->adapters->pdata[i]);
  return doras;
}

/* Each port has the inverse norms of an adapted weight's rows, and then those of the plain one.
 */
void
graft_magnitudes_record(const GraftPipeline *pipeline, GraftGraph *graph)
{
  g_autoptr(GPtrArray) doras = list_doras(pipeline->lora);

  for (guint i = 0; i < doras->len; i++) {
    GraftAttachment attached = {.adapter = doras->pdata[i]};
    const GraftLayer *layer = attached.adapter->layer;
    GraftScope scope = graft_network_scope(graft_layer_network(pipeline->model, layer), graph);
    g_autofree char *port = port_name(attached.adapter);

    graft_graph_begin_block(graph);

    GraftTensor *weight =
      graft_weight(graft_in(scope, "%s.weight", strchr(layer->path, '.') + 1), layer->shape);
    GraftTensor *adapted = graft_dora_inverse_norms(weight, attached, GRAFT_DORA_ADAPTED);
    graft_graph_output(
      graft_op_concat(adapted, graft_dora_inverse_norms(weight, attached, GRAFT_DORA_BASE)), port);
  }
  graft_graph_end_block(graph);
}

static gboolean
convert(GraftPipeline *pipeline, float *values, gboolean is_start, GCancellable *cancellable,
        GError **error)
{
  g_autoptr(GPtrArray) adapters = list_doras(pipeline->lora);
  g_autoptr(GPtrArray) memory = g_ptr_array_new_with_free_func(g_free);
  g_autofree GraftPort *ports = g_new0(GraftPort, adapters->len + 1);

  for (guint i = 0; i < adapters->len; i++) {
    const GraftAdapter *adapter = adapters->pdata[i];

    ports[i].name = port_name(adapter);
    ports[i].output = g_new(float, 2 * graft_factor_count(adapter->magnitudes));
    g_ptr_array_add(memory, (char *) ports[i].name);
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
