#include "runtime/modulation-cache.h"

static gboolean
turn_to(GraftPipeline *pipeline, GraftModulationPage *table, const GraftSampleInfo *page,
        GCancellable *cancellable, GError **error)
{
  GraftConditions conditions = {graft_modulation_work().shape, .info = page};

  for (int i = 0; i < GRAFT_MODULATION_ROWS; i++)
    table->is_filled &= table->info[i].timestep == page[i].timestep;
  if (table->is_filled)
    return TRUE;
  if (table->rows == NULL)
    table->rows = g_new(float, GRAFT_MODULATION_ROWS * pipeline->model->modulation_width);
  memcpy(table->info, page, sizeof table->info);
  table->is_filled = graft_pipeline_run(pipeline, GRAFT_WORK_MODULATIONS, &conditions,
                                        (GraftPort[]){{"adaptations", .output = table->rows}, {0}},
                                        cancellable, error);
  return table->is_filled;
}

gboolean
graft_modulation_cache_look_up(GraftPipeline *pipeline, GraftBatch *batch, int slot, gint64 index,
                               GraftTimestepAt *at, gconstpointer data, GCancellable *cancellable,
                               GError **error)
{
  gint64 width = pipeline->model->modulation_width, row = index % GRAFT_MODULATION_ROWS;
  GraftModulationPage *table = &pipeline->modulation_cache.pages[batch->is_class ? 1 : 0];
  GraftSampleInfo page[GRAFT_MODULATION_ROWS] = {0};

  if (!pipeline->modulation_cache.is_used)
    return TRUE;
  for (int i = 0; i < GRAFT_MODULATION_ROWS; i++)
    page[i].timestep = at(data, index - row + i);
  if (!turn_to(pipeline, table, page, cancellable, error))
    return FALSE;
  memcpy(batch->modulations + slot * width, table->rows + row * width, width * sizeof(float));
  return TRUE;
}
