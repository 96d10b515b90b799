#include "runtime/modulation-cache.h"

static gboolean
turn_to(GraftPipeline *pipeline, GraftTimetablePage *table, const GraftSampleFacts *page,
        GCancellable *cancellable, GError **error)
{
  GraftConditions conditions = {graft_timetable_work().frame, .facts = page};

  for (int i = 0; i < GRAFT_TIMETABLE_ROWS; i++)
    table->is_filled &= table->facts[i].timestep == page[i].timestep;
  if (table->is_filled)
    return TRUE;
  if (table->rows == NULL)
    table->rows = g_new(float, GRAFT_TIMETABLE_ROWS * pipeline->model->adaptation_width);
  memcpy(table->facts, page, sizeof table->facts);
  table->is_filled = graft_pipeline_run(pipeline, GRAFT_WORK_ADAPT, &conditions,
                                        (GraftPort[]){{"adaptations", .output = table->rows}, {0}},
                                        cancellable, error);
  return table->is_filled;
}

gboolean
graft_timetable_look_up(GraftPipeline *pipeline, GraftBatch *batch, int slot, gint64 index,
                        GraftTimestepAt *at, gconstpointer data, GCancellable *cancellable,
                        GError **error)
{
  gint64 width = pipeline->model->adaptation_width, row = index % GRAFT_TIMETABLE_ROWS;
  GraftTimetablePage *table = &pipeline->timetable.pages[batch->is_class ? 1 : 0];
  GraftSampleFacts page[GRAFT_TIMETABLE_ROWS] = {0};

  if (!pipeline->timetable.is_used)
    return TRUE;
  for (int i = 0; i < GRAFT_TIMETABLE_ROWS; i++)
    page[i].timestep = at(data, index - row + i);
  if (!turn_to(pipeline, table, page, cancellable, error))
    return FALSE;
  memcpy(batch->adaptations + slot * width, table->rows + row * width, width * sizeof(float));
  return TRUE;
}
