#include "runtime/modulation-cache.h"

gboolean
graft_modulation_cache_look_up(GraftPipeline *pipeline, GraftBatch *batch, int sample, gint64 index,
                               GraftTimestepAt *at, gconstpointer data, GCancellable *cancellable,
                               GError **error)
{
  gint64 width = pipeline->model->modulation_width, row = index % GRAFT_MODULATION_ROWS;
  GraftModulationPage *page = &pipeline->pages[batch->is_class ? 1 : 0];
  GraftConditions conditions = {GRAFT_MODULATION_WORK.shape, .info = page->info};

  if (!pipeline->caches_modulations)
    return TRUE;
  for (int i = 0; i < GRAFT_MODULATION_ROWS; i++) {
    float timestep = at(data, index - row + i);

    page->is_filled &= page->info[i].timestep == timestep;
    page->info[i].timestep = timestep;
  }
  if (page->rows == NULL)
    page->rows = g_new(float, GRAFT_MODULATION_ROWS *width);

  GraftPort ports[] = {{"modulations", .output = page->rows}, {0}};
  if (!page->is_filled &&
      !graft_pipeline_run(pipeline, GRAFT_WORK_MODULATIONS, &conditions, ports, cancellable, error))
    return FALSE;
  page->is_filled = TRUE;
  memcpy(batch->modulations + sample * width, page->rows + row * width, width * sizeof(float));
  return TRUE;
}
