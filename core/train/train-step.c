#include "train/train-step.h"

#include "base/file.h"
#include "runtime/trace.h"
#include "train/class-images.h"

/* A sample of a step, as replicas tell one another of it. */
typedef struct {
  gboolean exists;
  guint item; /* among the run's own pictures */
  float timestep, emphasis, loss;
} Outcome;

/* Replicas share the work. Then each makes up for what went to a cache that it does not see. */
static gboolean
fill_caches(GraftStepper *self, GraftFeeder *feeder, int step, GError **error)
{
  if (self->crew != NULL) {
    graft_encoder_share_work(self->encoder, TRUE);
    if (!graft_feeder_prepare(feeder, step, error) || !graft_crew_agree(self->crew, error))
      return FALSE;
    graft_encoder_share_work(self->encoder, FALSE);
  }
  return graft_feeder_prepare(feeder, step, error);
}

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
  return fill_caches(self, self->feeder, step, error);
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

  /* The other replicas find them drawn. */
  gboolean leads = graft_crew_leads(self->crew);
  return (!leads || graft_prior_draw(setup, progress, error)) &&
         graft_crew_agree(self->crew, error) &&
         (leads || graft_prior_draw(setup, progress, error)) &&
         fill_caches(self, self->class_feeder, step, error);
}

void
graft_stepper_clear(GraftStepper *self)
{
  g_clear_pointer(&self->reducer, graft_reducer_free);
  g_clear_pointer(&self->feeder, graft_feeder_free);
  g_clear_pointer(&self->class_feeder, graft_feeder_free);
  g_clear_pointer(&self->encoder, graft_encoder_free);
  g_clear_pointer(&self->losses, g_free);
  g_clear_pointer(&self->sightings, g_free);
  g_clear_pointer(&self->counts, g_free);
}

/* [rows, batch size, replicas], which is each batch in the order that it was dealt. Without a @crew
 * they are this replica's alone. */
static Outcome *
gather_outcomes(const GraftStepper *self, GraftCrew *crew, GError **error)
{
  const GraftOptions *options = self->setup->options;
  gsize batch_size = options->batch_size, each = 2 * batch_size * options->accumulate,
        replicas = crew != NULL ? crew->size : 1;
  g_autofree Outcome *mine = g_new0(Outcome, each), *all = g_new(Outcome, each * replicas);

  for (gsize at = 0; at < each; at++) {
    const GraftSighting *sighting = &self->sightings[at];

    if ((int) (at % batch_size) >= self->counts[at / batch_size])
      continue;
    mine[at] = (Outcome){TRUE, 0, sighting->timestep, sighting->emphasis, self->losses[at]};
    if (at < each / 2)
      g_ptr_array_find(self->setup->pictures.main->items, sighting->item, &mine[at].item);
  }
  if (!graft_crew_gather(crew, mine, all, each * sizeof(Outcome), error))
    return NULL;

  Outcome *dealt = g_new(Outcome, each * replicas);
  for (gsize at = 0; at < each * replicas; at++)
    dealt[at] = all[at % replicas * each + at / replicas];
  return dealt;
}

/* Of a step's own batches, or of its class batches, each of which has @room for so many samples. */
static double
mean_loss(const GraftOptions *options, const Outcome *outcomes, gsize room, gboolean of_class)
{
  const Outcome *batch = outcomes + (of_class ? room * options->accumulate : 0);
  double sum = 0;

  for (int i = 0; i < options->accumulate; i++, batch += room) {
    gsize count = 0;

    while (count < room && batch[count].exists)
      count++;
    for (gsize slot = 0; slot < count; slot++)
      sum += (double) batch[slot].loss / (double) count;
  }
  return sum / options->accumulate;
}

static double
own_loss(const GraftStepper *self, gboolean of_class)
{
  g_autofree Outcome *outcomes = gather_outcomes(self, NULL, NULL);
  return mean_loss(self->setup->options, outcomes, self->setup->options->batch_size, of_class);
}

/* A short batch may leave this replica with nothing to do. */
static gboolean
queue_batch(GraftStepper *self, GraftFeeder *feeder, gint64 index, gint64 row, float share,
            const GraftBatch **batch, GError **error)
{
  gint64 first = row * self->setup->options->batch_size;

  self->counts[row] = graft_feeder_count(feeder, index);
  if (self->counts[row] == 0)
    return TRUE;
  *batch = graft_feeder_batch(feeder, index, share, error);
  if (*batch == NULL || !graft_batch_submit(*batch, self->setup->pipeline, GRAFT_WORK_TRAIN,
                                            self->losses + first, self->cancellable, error))
    return FALSE;
  for (int slot = 0; slot < self->counts[row]; slot++)
    self->sightings[first + slot] = graft_feeder_sighting(feeder, slot);
  return TRUE;
}

static gboolean
trace(GraftStepper *self, int step, const GraftBatch *batch, const GraftBatch *class_batch,
      float scale, GError **error)
{
  GraftPipeline *pipeline = self->setup->pipeline;
  const char *folder = self->setup->options->trace;
  g_autofree char *class_folder = g_build_filename(folder, "class", NULL);

  return graft_engine_wait(pipeline->engine, error) &&
         graft_trace_step(folder, step, batch, own_loss(self, FALSE), scale, pipeline, error) &&
         (class_batch == NULL || (graft_folder_make(class_folder, error) &&
                                  graft_trace_step(class_folder, step, class_batch,
                                                   own_loss(self, TRUE), scale, pipeline, error)));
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

    if (!queue_batch(self, self->feeder, index, i, scale, &batch, error))
      return FALSE;
    if (self->class_feeder != NULL &&
        !queue_batch(self, self->class_feeder, index, options->accumulate + i,
                     scale * (float) options->prior_weight, &class_batch, error))
      return FALSE;
  }
  return options->trace == NULL ||
         trace(self, position->step + 1, batch, class_batch, scale, error);
}

gboolean
graft_stepper_revisit(GraftStepper *self, int step, double *loss, GError **error)
{
  gint64 count = self->setup->options->accumulate;
  const GraftBatch *batch = NULL;

  for (gint64 i = 0; i < count; i++)
    if (!queue_batch(self, self->feeder, (step - 1) * count + i, i, 0, &batch, error))
      return FALSE;
  if (!graft_engine_wait(self->setup->pipeline->engine, error) ||
      !graft_pipeline_check_model(self->setup->pipeline, error))
    return FALSE;
  *loss = own_loss(self, FALSE);
  return TRUE;
}

static gboolean
update(GraftStepper *self, GraftOptimiser *optimiser, GraftMetric *row, GError **error)
{
  const GraftOptions *options = self->setup->options;
  GraftPipeline *pipeline = self->setup->pipeline;

  if (!graft_optimiser_begin_update(optimiser, pipeline, options, row->step, &row->gradient_norm,
                                    error))
    return FALSE;

  /* Every other batch is assembled while the device works on the one before. */
  if (row->step < options->steps && row->step != options->stop_after)
    graft_feeder_look_ahead(self->feeder, (gint64) row->step * options->accumulate);
  return graft_optimiser_end_update(optimiser, pipeline, &row->gradient_norm, error);
}

static gboolean
tally(const GraftStepper *self, GraftRecords *records, GraftMetric *row, GError **error)
{
  const GraftOptions *options = self->setup->options;
  gsize room = graft_options_global_batch(options);
  g_autofree Outcome *outcomes = gather_outcomes(self, self->crew, error);

  if (outcomes == NULL)
    return FALSE;
  row->loss = (float) (mean_loss(options, outcomes, room, FALSE) +
                       options->prior_weight * mean_loss(options, outcomes, room, TRUE));
  for (gsize at = 0; records != NULL && at < room * options->accumulate; at++) {
    Outcome outcome = outcomes[at];
    GraftSighting sighting = {self->setup->pictures.main->items->pdata[outcome.item],
                              outcome.timestep, outcome.emphasis};

    if (outcome.exists)
      graft_records_add_loss(records, row->step, sighting, outcome.loss);
  }
  return TRUE;
}

gboolean
graft_stepper_step(GraftStepper *self, GraftPosition *position, GraftRecords *records,
                   GraftMetric *row, GError **error)
{
  gint64 started = g_get_monotonic_time();
  GError *cause = NULL;

  *row = graft_metric_blank(position->step + 1);
  if (!find_gradients(self, position, error) ||
      !graft_pipeline_check_model(self->setup->pipeline, error) ||
      (self->reducer != NULL && !graft_reducer_sum(self->reducer, error)))
    return FALSE;
  if (!update(self, &position->optimiser, row, &cause)) {
    graft_crew_break(self->crew, cause); /* the other cards may be waiting for this one's part */
    g_propagate_error(error, cause);
    return FALSE;
  }
  if (!tally(self, records, row, error))
    return FALSE;
  position->step = row->step;
  row->learning_rate = graft_optimiser_rate(&position->optimiser, self->setup->options, row->step);
  row->seconds = (float) ((double) (g_get_monotonic_time() - started) / G_USEC_PER_SEC);
  return TRUE;
}
