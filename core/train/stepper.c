#include "train/stepper.h"

#include "base/file.h"
#include "train/prior.h"
#include "train/trace.h"

gboolean
graft_stepper_open(GraftStepper *self, GraftSetup *setup, int step, const GraftProgress *progress,
                   GError **error)
{
  const GraftOptions *options = setup->options;
  const GraftGathering *pictures = &setup->pictures;
  gsize rows = 2UL * options->accumulate;

  self->setup = setup;
  self->cancellable = graft_progress_cancellable(progress);
  self->losses = g_new(float, rows * options->batch_size);
  self->sightings = g_new(GraftSighting, rows * options->batch_size);
  self->counts = g_new0(int, rows);
  self->encoder = graft_encoder_new(
    setup->pipeline, options,
    graft_size_larger(pictures->main->largest,
                      pictures->prior != NULL ? pictures->prior->largest : (GraftSize){0}),
    progress, error);
  if (self->encoder == NULL)
    return FALSE;
  self->feeder = graft_feeder_new(setup->pipeline, self->encoder, pictures->main, FALSE, options,
                                  self->cancellable);
  return graft_feeder_prepare(self->feeder, step, error);
}

gboolean
graft_stepper_open_prior(GraftStepper *self, int step, const GraftProgress *progress,
                         GError **error)
{
  GraftSetup *setup = self->setup;

  if (setup->pictures.prior == NULL)
    return TRUE;
  self->class_feeder = graft_feeder_new(setup->pipeline, self->encoder, setup->pictures.prior, TRUE,
                                        setup->options, self->cancellable);
  return graft_prior_draw(setup, progress, error) &&
         graft_feeder_prepare(self->class_feeder, step, error);
}

void
graft_stepper_clear(GraftStepper *self)
{
  g_clear_pointer(&self->feeder, graft_feeder_free);
  g_clear_pointer(&self->class_feeder, graft_feeder_free);
  g_clear_pointer(&self->encoder, graft_encoder_free);
  g_clear_pointer(&self->losses, g_free);
  g_clear_pointer(&self->sightings, g_free);
  g_clear_pointer(&self->counts, g_free);
}

/* Of the step's own batches, or of its class batches. */
static double
mean_loss(const GraftStepper *self, gboolean of_class)
{
  const GraftOptions *options = self->setup->options;
  double sum = 0;

  for (gint64 i = 0, row = of_class ? options->accumulate : 0; i < options->accumulate; i++, row++)
    for (int slot = 0; slot < self->counts[row]; slot++)
      sum += (double) self->losses[row * options->batch_size + slot] / self->counts[row];
  return sum / options->accumulate;
}

static const GraftBatch *
queue_batch(GraftStepper *self, GraftFeeder *feeder, gint64 index, gint64 row, float share,
            GError **error)
{
  gint64 first = row * self->setup->options->batch_size;
  const GraftBatch *batch = graft_feeder_batch(feeder, index, share, error);

  if (batch == NULL || !graft_batch_submit(batch, self->setup->pipeline, GRAFT_WORK_TRAIN,
                                           self->losses + first, self->cancellable, error))
    return NULL;
  self->counts[row] = batch->conditions.frame.batch;
  for (int slot = 0; slot < self->counts[row]; slot++)
    self->sightings[first + slot] = graft_feeder_sighting(feeder, slot);
  return batch;
}

static gboolean
trace(GraftStepper *self, int step, const GraftBatch *batch, const GraftBatch *class_batch,
      float scale, GError **error)
{
  GraftPipeline *pipeline = self->setup->pipeline;
  const char *folder = self->setup->options->trace;
  g_autofree char *class_folder = g_build_filename(folder, "class", NULL);

  return graft_engine_wait(pipeline->engine, error) &&
         graft_trace_step(folder, step, batch, mean_loss(self, FALSE), scale, pipeline, error) &&
         (class_batch == NULL || (graft_folder_make(class_folder, error) &&
                                  graft_trace_step(class_folder, step, class_batch,
                                                   mean_loss(self, TRUE), scale, pipeline, error)));
}

/* Queues the step's batches. Only a trace waits for them. */
static gboolean
find_gradients(GraftStepper *self, const GraftPosition *position, GError **error)
{
  const GraftOptions *options = self->setup->options;
  float scale = graft_optimiser_loss_scale(&position->optimiser);
  const GraftBatch *batch = NULL, *class_batch = NULL;

  graft_engine_clear_plane(self->setup->pipeline->engine, GRAFT_PLANE_GRADIENTS);
  for (gint64 i = 0; i < options->accumulate; i++) {
    gint64 index = (gint64) position->step * options->accumulate + i;

    if ((batch = queue_batch(self, self->feeder, index, i, scale, error)) == NULL)
      return FALSE;
    if (self->class_feeder != NULL &&
        (class_batch = queue_batch(self, self->class_feeder, index, options->accumulate + i,
                                   scale * (float) options->prior_weight, error)) == NULL)
      return FALSE;
  }
  return options->trace == NULL ||
         trace(self, position->step + 1, batch, class_batch, scale, error);
}

gboolean
graft_stepper_revisit(GraftStepper *self, int step, double *loss, GError **error)
{
  gint64 count = self->setup->options->accumulate;

  for (gint64 i = 0; i < count; i++)
    if (queue_batch(self, self->feeder, (step - 1) * count + i, i, 0, error) == NULL)
      return FALSE;
  if (!graft_engine_wait(self->setup->pipeline->engine, error))
    return FALSE;
  *loss = mean_loss(self, FALSE);
  return TRUE;
}

gboolean
graft_stepper_step(GraftStepper *self, GraftPosition *position, GraftRecords *records,
                   GraftMetric *row, GError **error)
{
  const GraftOptions *options = self->setup->options;
  gint64 started = g_get_monotonic_time();
  int step = position->step + 1;

  *row = graft_metric_blank(step);
  if (!find_gradients(self, position, error) ||
      !graft_optimiser_begin_update(&position->optimiser, self->setup->pipeline, options, step,
                                    &row->gradient_norm, error))
    return FALSE;

  /* Every other batch is assembled while the device works on the one before. */
  if (step < options->steps && step != options->stop_after)
    graft_feeder_look_ahead(self->feeder, (gint64) step * options->accumulate);
  if (!graft_optimiser_end_update(&position->optimiser, self->setup->pipeline, &row->gradient_norm,
                                  error))
    return FALSE;
  position->step = step;
  row->loss = (float) (mean_loss(self, FALSE) + options->prior_weight * mean_loss(self, TRUE));
  row->learning_rate = graft_optimiser_rate(&position->optimiser, options, step);
  for (gint64 i = 0; i < options->accumulate; i++)
    for (gint64 at = i * options->batch_size; at < i * options->batch_size + self->counts[i]; at++)
      graft_records_add_loss(records, step, self->sightings[at], self->losses[at]);
  row->seconds = (float) ((double) (g_get_monotonic_time() - started) / G_USEC_PER_SEC);
  return TRUE;
}
