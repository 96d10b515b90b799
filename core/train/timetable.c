#include "train/timetable.h"

static gboolean
turn_to(GraftPipeline *pipeline, const GraftSampleFacts *page, GCancellable *cancellable,
        GError **error)
{
  GraftTimetable *table = &pipeline->timetable;
  GraftConditions conditions = {graft_timetable_work().frame, .facts = page};

  for (int i = 0; i < GRAFT_TIMETABLE_ROWS; i++)
    table->is_filled &= table->page[i].timestep == page[i].timestep;
  if (table->is_filled)
    return TRUE;
  if (table->rows == NULL)
    table->rows = g_new(float, GRAFT_TIMETABLE_ROWS * pipeline->model->adaptation_width);
  memcpy(table->page, page, sizeof table->page);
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
  GraftSampleFacts page[GRAFT_TIMETABLE_ROWS] = {0};

  if (!pipeline->timetable.is_used)
    return TRUE;
  for (int i = 0; i < GRAFT_TIMETABLE_ROWS; i++)
    page[i].timestep = at(data, index - row + i);
  if (!turn_to(pipeline, page, cancellable, error))
    return FALSE;
  memcpy(batch->adaptations + slot * width, pipeline->timetable.rows + row * width,
         width * sizeof(float));
  return TRUE;
}
