#include "train/train-step.h"

#include "base/file.h"
#include "runtime/trace.h"
#include "train/class-images.h"

/* A sample of a step, as replicas tell one another of it. */
typedef struct {
  gboolean exists;
  guint item; /* among the run's own images */
  float timestep, weight, loss;
} SampleLoss;

/* Replicas share the work. Then each makes up for what went to a cache that it does not see. */
static gboolean
fill_caches(GraftTrainStep *self, GraftDataLoader *loader, int step, GError **error)
{
  if (self->group != NULL && (!graft_dataloader_prepare(loader, step, TRUE, error) ||
                              !graft_process_group_agree(self->group, error)))
    return FALSE;
  return graft_dataloader_prepare(loader, step, FALSE, error);
}

gboolean
graft_train_step_open(GraftTrainStep *self, GraftSetup *setup, int step,
                      const GraftProgress *progress, GError **error)
{
  const GraftOptions *options = setup->options;
  gsize rows = 2UL * options->accumulate;

  self->setup = setup;
  self->cancellable = graft_progress_cancellable(progress);
  self->losses = g_new(float, rows * options->batch_size);
  self->seen_items = g_new(GraftSeenItem, rows * options->batch_size);
  self->counts = g_new0(int, rows);
  self->cache = graft_encode_cache_new(setup->pipeline, options, progress, error);
  if (self->cache == NULL)
    return FALSE;
  self->loader = graft_dataloader_new(setup->pipeline, self->cache, setup->data.main, FALSE,
                                      options, self->cancellable);
  return fill_caches(self, self->loader, step, error);
}

gboolean
graft_train_step_open_regularisation(GraftTrainStep *self, int step, const GraftProgress *progress,
                                     GError **error)
{
  GraftSetup *setup = self->setup;

  if (setup->data.regularisation == NULL)
    return TRUE;
  self->class_loader =
    graft_dataloader_new(setup->pipeline, self->cache, setup->data.regularisation, TRUE,
                         setup->options, self->cancellable);

  /* The other replicas find them generated. */
  gboolean is_main = graft_is_main_process(self->group);
  return (!is_main || graft_class_images_generate(setup, progress, error)) &&
         graft_process_group_agree(self->group, error) &&
         (is_main || graft_class_images_generate(setup, progress, error)) &&
         fill_caches(self, self->class_loader, step, error);
}

void
graft_train_step_clear(GraftTrainStep *self)
{
  g_clear_pointer(&self->all_reduce, graft_all_reduce_free);
  g_clear_pointer(&self->loader, graft_dataloader_free);
  g_clear_pointer(&self->class_loader, graft_dataloader_free);
  g_clear_pointer(&self->cache, graft_encode_cache_free);
  g_clear_pointer(&self->losses, g_free);
  g_clear_pointer(&self->seen_items, g_free);
  g_clear_pointer(&self->counts, g_free);
}

/* [rows, batch size, replicas], which is each batch in the batch sampler's order. Without a
 * @group they are this replica's alone. */
static SampleLoss *
gather_losses(const GraftTrainStep *self, GraftProcessGroup *group, GError **error)
{
  const GraftOptions *options = self->setup->options;
  gsize batch_size = options->batch_size, each = 2 * batch_size * options->accumulate,
        replicas = group != NULL ? group->size : 1;
  g_autofree SampleLoss *mine = g_new0(SampleLoss, each), *all = g_new(SampleLoss, each * replicas);

  for (gsize at = 0; at < each; at++) {
    const GraftSeenItem *seen = &self->seen_items[at];

    if ((int) (at % batch_size) >= self->counts[at / batch_size])
      continue;
    mine[at] = (SampleLoss){TRUE, 0, seen->timestep, seen->weight, self->losses[at]};
    if (at < each / 2)
      g_ptr_array_find(self->setup->data.main->items, seen->item, &mine[at].item);
  }
  if (!graft_process_group_gather(group, mine, all, each * sizeof(SampleLoss), error))
    return NULL;

  SampleLoss *ordered = g_new(SampleLoss, each * replicas);
  for (gsize at = 0; at < each * replicas; at++)
    ordered[at] = all[at % replicas * each + at / replicas];
  return ordered;
}

/* Of a step's own batches, or of its class batches, each of which has @room for so many samples. */
static double
mean_loss(const GraftOptions *options, const SampleLoss *losses, gsize room, gboolean of_class)
{
  const SampleLoss *batch = losses + (of_class ? room * options->accumulate : 0);
  double sum = 0;

  for (int i = 0; i < options->accumulate; i++, batch += room) {
    gsize count = 0;

    while (count < room && batch[count].exists)
      count++;
    for (gsize sample = 0; sample < count; sample++)
      sum += (double) batch[sample].loss / (double) count;
  }
  return sum / options->accumulate;
}

static double
own_loss(const GraftTrainStep *self, gboolean of_class)
{
  g_autofree SampleLoss *losses = gather_losses(self, NULL, NULL);
  return mean_loss(self->setup->options, losses, self->setup->options->batch_size, of_class);
}

/* A short batch may leave this replica with nothing to do. */
static gboolean
queue_batch(GraftTrainStep *self, GraftDataLoader *loader, gint64 index, gint64 row, float share,
            const GraftBatch **batch, GError **error)
{
  gint64 first = row * self->setup->options->batch_size;

  self->counts[row] = graft_dataloader_count(loader, index);
  if (self->counts[row] == 0)
    return TRUE;
  *batch = graft_dataloader_batch(loader, index, share, error);
  if (*batch == NULL || !graft_batch_submit(*batch, self->setup->pipeline, GRAFT_WORK_TRAIN,
                                            self->losses + first, self->cancellable, error))
    return FALSE;
  for (int sample = 0; sample < self->counts[row]; sample++)
    self->seen_items[first + sample] = graft_dataloader_seen(loader, sample);
  return TRUE;
}

static gboolean
trace(GraftTrainStep *self, int step, const GraftBatch *batch, const GraftBatch *class_batch,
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
forward_backward(GraftTrainStep *self, const GraftTrainerState *state, GError **error)
{
  const GraftOptions *options = self->setup->options;
  float scale = graft_optimizer_loss_scale(&state->optimizer);
  const GraftBatch *batch = NULL, *class_batch = NULL;

  graft_engine_clear_slot(self->setup->pipeline->engine, GRAFT_SLOT_GRADIENTS);
  for (gint64 i = 0; i < options->accumulate; i++) {
    gint64 index = (gint64) state->step * options->accumulate + i;

    if (!queue_batch(self, self->loader, index, i, scale, &batch, error))
      return FALSE;
    if (self->class_loader != NULL &&
        !queue_batch(self, self->class_loader, index, options->accumulate + i,
                     scale * (float) options->prior_weight, &class_batch, error))
      return FALSE;
  }
  return options->trace == NULL || trace(self, state->step + 1, batch, class_batch, scale, error);
}

gboolean
graft_train_step_measure_again(GraftTrainStep *self, int step, double *loss, GError **error)
{
  gint64 count = self->setup->options->accumulate;
  const GraftBatch *batch = NULL;

  for (gint64 i = 0; i < count; i++)
    if (!queue_batch(self, self->loader, (step - 1) * count + i, i, 0, &batch, error))
      return FALSE;
  if (!graft_runner_wait(self->setup->pipeline->runner, error))
    return FALSE;
  *loss = own_loss(self, FALSE);
  return TRUE;
}

static gboolean
update(GraftTrainStep *self, GraftOptimizer *optimizer, GraftMetric *row, GError **error)
{
  const GraftOptions *options = self->setup->options;
  GraftPipeline *pipeline = self->setup->pipeline;

  if (!graft_optimizer_begin_update(optimizer, pipeline, options, row->step, &row->gradient_norm,
                                    error))
    return FALSE;

  /* Every other batch is assembled while the device works on the one before. */
  if (row->step < options->steps && row->step != options->stop_after)
    graft_dataloader_prefetch(self->loader, (gint64) row->step * options->accumulate);
  return graft_optimizer_end_update(optimizer, pipeline, &row->gradient_norm, error);
}

static gboolean
log_losses(const GraftTrainStep *self, GraftLogger *logger, GraftMetric *row, GError **error)
{
  const GraftOptions *options = self->setup->options;
  gsize room = graft_options_global_batch(options);
  g_autofree SampleLoss *losses = gather_losses(self, self->group, error);

  if (losses == NULL)
    return FALSE;
  row->loss = (float) (mean_loss(options, losses, room, FALSE) +
                       options->prior_weight * mean_loss(options, losses, room, TRUE));
  for (gsize at = 0; logger != NULL && at < room * options->accumulate; at++) {
    SampleLoss each = losses[at];
    GraftSeenItem seen = {self->setup->data.main->items->pdata[each.item], each.timestep,
                          each.weight};

    if (each.exists)
      graft_logger_add_loss(logger, row->step, seen, each.loss);
  }
  return TRUE;
}

gboolean
graft_train_step_run(GraftTrainStep *self, GraftTrainerState *state, GraftLogger *logger,
                     GraftMetric *row, GError **error)
{
  gint64 started = g_get_monotonic_time();
  GError *cause = NULL;

  *row = graft_metric_blank(state->step + 1);
  if (!forward_backward(self, state, error) ||
      !graft_runner_check_files(self->setup->pipeline->runner, error) ||
      (self->all_reduce != NULL && !graft_all_reduce_gradients(self->all_reduce, error)))
    return FALSE;
  if (!update(self, &state->optimizer, row, &cause)) /* other GPUs may wait for this one's part */
    return graft_process_group_break(self->group, cause, error);
  if (!log_losses(self, logger, row, error))
    return FALSE;
  state->step = row->step;
  row->learning_rate = graft_optimizer_rate(&state->optimizer, self->setup->options, row->step);
  row->seconds = (float) ((double) (g_get_monotonic_time() - started) / G_USEC_PER_SEC);
  return TRUE;
}
