#include "runtime/modulation-cache.h"

static gboolean
fill_page(GraftPipeline *pipeline, GraftModulationPage *page, const GraftSampleInfo *info,
          GCancellable *cancellable, GError **error)
{
  GraftConditions conditions = {GRAFT_MODULATION_WORK.shape, .info = info};

  for (int i = 0; i < GRAFT_MODULATION_ROWS; i++)
    page->is_filled &= page->info[i].timestep == info[i].timestep;
  if (page->is_filled)
    return TRUE;
  if (page->rows == NULL)
    page->rows = g_new(float, GRAFT_MODULATION_ROWS * pipeline->model->modulation_width);
  memcpy(page->info, info, sizeof page->info);
  page->is_filled = graft_pipeline_run(pipeline, GRAFT_WORK_MODULATIONS, &conditions,
                                       (GraftPort[]){{"modulations", .output = page->rows}, {0}},
                                       cancellable, error);
  return page->is_filled;
}

gboolean
graft_modulation_cache_look_up(GraftPipeline *pipeline, GraftBatch *batch, int sample, gint64 index,
                               GraftTimestepAt *at, gconstpointer data, GCancellable *cancellable,
                               GError **error)
{
  gint64 width = pipeline->model->modulation_width, row = index % GRAFT_MODULATION_ROWS;
  GraftModulationPage *page = &pipeline->pages[batch->is_class ? 1 : 0];
  GraftSampleInfo info[GRAFT_MODULATION_ROWS] = {0};

  if (!pipeline->caches_modulations)
    return TRUE;
  for (int i = 0; i < GRAFT_MODULATION_ROWS; i++)
    info[i].timestep = at(data, index - row + i);
  if (!fill_page(pipeline, page, info, cancellable, error))
    return FALSE;
  memcpy(batch->modulations + sample * width, page->rows + row * width, width * sizeof(float));
  return TRUE;
}
