/* The training loop. */
#include "train/trainer.h"

#include "base/file.h"
#include "train/checkpoint.h"
#include "train/lora-file.h"
#include "train/optimiser.h"
#include "train/run-folder.h"
#include "train/trace.h"
#include "train/validator.h"

#include <math.h>

/* Steps in a row whose loss may be other than finite before the run gives up. */
#define PATIENCE 10

typedef struct {
  const GraftChannel *channel;
  GraftSetup *setup;
  GraftOptions *options;
  GraftFeeder *feeder;
  GraftValidator validator;
  GraftPosition position;
  float *losses; /* [accumulate, batch size]: the device fills them in as it goes */
  int *counts;   /* of the samples in each of those batches */
  int saved_step;
  int bad_steps;
} Trainer;

static void
trainer_clear(Trainer *self)
{
  graft_validator_clear(&self->validator);
  g_clear_pointer(&self->feeder, graft_feeder_free);
  g_clear_pointer(&self->setup, graft_setup_free);
  g_free(self->losses);
  g_free(self->counts);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Trainer, trainer_clear)

/* Whether something that happens @every so many steps, and at both ends, happens now. */
static gboolean
is_due(const Trainer *self, int every)
{
  return every > 0 &&
         (self->position.step % every == 0 || self->position.step == self->options->steps);
}

static gboolean
save_checkpoint(Trainer *self, GError **error)
{
  int step = self->position.step;
  g_autofree char *path = graft_run_checkpoint_path(self->options, step);

  if (step == self->saved_step)
    return TRUE;
  graft_progress_report(&self->channel->progress, GRAFT_PHASE_SAVING, 0, 0, NULL, NULL);
  if (!graft_checkpoint_save(self->setup, self->position, error))
    return FALSE;
  self->saved_step = step;
  graft_channel_send(self->channel,
                     (GraftEvent){GRAFT_EVENT_CHECKPOINT, .step = step, .path = path});
  return TRUE;
}

static double
mean_loss(const Trainer *self)
{
  const GraftOptions *options = self->options;
  double sum = 0;

  for (gint64 i = 0; i < options->accumulate; i++)
    for (int slot = 0; slot < self->counts[i]; slot++)
      sum += (double) self->losses[i * options->batch_size + slot] / self->counts[i];
  return sum / options->accumulate;
}

/* Queues the step's batches. Only a trace waits for them. */
static gboolean
find_gradients(Trainer *self, GError **error)
{
  const GraftOptions *options = self->options;
  GraftPipeline *pipeline = self->setup->pipeline;
  float scale = graft_optimiser_loss_scale(&self->position.optimiser);
  const GraftBatch *batch = NULL;

  graft_engine_clear_plane(pipeline->engine, GRAFT_PLANE_GRADIENTS);
  for (gint64 i = 0; i < options->accumulate; i++) {
    batch = graft_feeder_batch(self->feeder, (gint64) self->position.step * options->accumulate + i,
                               scale, error);
    if (batch == NULL || !graft_batch_submit(batch, pipeline, GRAFT_WORK_TRAIN,
                                             self->losses + i * options->batch_size,
                                             self->channel->progress.cancellable, error))
      return FALSE;
    self->counts[i] = batch->conditions.frame.batch;
  }
  return options->trace == NULL || (graft_engine_wait(pipeline->engine, error) &&
                                    graft_trace_step(options->trace, self->position.step + 1, batch,
                                                     mean_loss(self), scale, pipeline, error));
}

/* Until the update, all that a step changes is the gradients, which the next one clears. */
static gboolean
take_step(Trainer *self, GraftMetric *row, GError **error)
{
  const GraftOptions *options = self->options;
  GraftOptimiser *optimiser = &self->position.optimiser;
  gint64 started = g_get_monotonic_time();
  int step = self->position.step + 1;

  *row = graft_metric_blank(step);
  if (!find_gradients(self, error) ||
      !graft_optimiser_update(optimiser, self->setup->pipeline, options, step, &row->gradient_norm,
                              error))
    return FALSE;
  self->position.step = step;
  row->loss = (float) mean_loss(self);

  gboolean sound =
    graft_optimiser_adapt(optimiser, self->setup->device->precision, row->loss, row->gradient_norm);
  self->bad_steps = sound ? 0 : self->bad_steps + 1;
  row->learning_rate = (float) graft_learning_rate(options, step);
  row->seconds = (float) ((double) (g_get_monotonic_time() - started) / G_USEC_PER_SEC);
  graft_channel_send(self->channel, (GraftEvent){GRAFT_EVENT_STEP, .step = step,
                                                 .total = options->steps, .metric = *row});
  return TRUE;
}

static gboolean
check_health(Trainer *self, GError **error)
{
  g_autoptr(GError) cache_error = graft_feeder_take_cache_error(self->feeder);

  if (cache_error != NULL)
    graft_channel_notice(self->channel, _("%s Training goes on without that cache."),
                         cache_error->message);
  if (self->bad_steps >= PATIENCE ||
      (self->position.step == self->options->steps && self->position.optimiser.updates == 0))
    return self->setup->device->precision == GRAFT_F16
             ? graft_fail(error, _("The numbers keep overflowing in fp16. Lower --learning-rate, "
                                   "or set --precision to fp32, or to bf16 on an RTX 30 or later."))
             : graft_fail(error,
                          _("The loss keeps coming out not finite. Lower --learning-rate, and "
                            "check the model’s files."));
  if (self->bad_steps == 1)
    graft_channel_notice(self->channel,
                         _("The loss at step %d is not finite, so that step changed nothing."),
                         self->position.step);
  return TRUE;
}

static gboolean
obey_commands(Trainer *self, gboolean can_sample, GError **error)
{
  for (gboolean ok = TRUE; ok;) {
    g_autoptr(GraftCommand) command = g_async_queue_try_pop(self->channel->commands);

    if (command == NULL)
      return TRUE;
    if (command->kind == GRAFT_COMMAND_SAVE)
      ok = save_checkpoint(self, error);
    else if (!can_sample)
      graft_channel_notice(
        self->channel,
        _("This run set aside no memory for pictures. Stop it, add a prompt and resume."));
    else if (command->kind == GRAFT_COMMAND_SAMPLE)
      ok = graft_validator_draw(&self->validator, self->position.step, FALSE, error);
    else
      ok = graft_options_set_key(self->options, "sample-prompt", command->prompts, error) &&
           graft_run_begin(self->options, error);
  }
  return FALSE;
}

/* Cuts the metrics back to where the run stands, and makes up for the validation that is due there:
 * that of the untrained model, or one that a stop cut short. */
static gboolean
catch_up(Trainer *self, GError **error)
{
  const GraftOptions *options = self->options;
  int step = self->position.step;
  g_autoptr(GArray) rows = graft_metrics_read(options->output, step);

  if (!graft_metrics_write(options->output, rows, error))
    return FALSE;
  if (is_due(self, options->validate_every)) {
    GraftMetric blank = graft_metric_blank(step);

    if (rows->len == 0 || g_array_index(rows, GraftMetric, rows->len - 1).step != step)
      g_array_append_val(rows, blank);

    GraftMetric *last = &g_array_index(rows, GraftMetric, rows->len - 1);
    if (isnan(last->validation_loss) && (!graft_validator_measure(&self->validator, last, error) ||
                                         !graft_metrics_write(options->output, rows, error)))
      return FALSE;
  }
  return !graft_options_can_sample(options) || !is_due(self, options->sample_every) ||
         graft_validator_draw(&self->validator, step, TRUE, error);
}

static gboolean
run_steps(Trainer *self, GError **error)
{
  const GraftOptions *options = self->options;
  int last = options->stop_after > 0 ? MIN(options->stop_after, options->steps) : options->steps;
  gboolean can_sample = graft_options_can_sample(options);
  GraftMetric row;

  while (self->position.step < last) {
    if (!graft_progress_report(&self->channel->progress, GRAFT_PHASE_TRAINING, self->position.step,
                               options->steps, NULL, error) ||
        !take_step(self, &row, error))
      return FALSE;

    /* The step happened, so its row is written even if its validation is cut short. */
    gboolean measured = !is_due(self, options->validate_every) ||
                        graft_validator_measure(&self->validator, &row, error);
    if (!graft_metrics_append(options->output, &row, measured ? error : NULL) || !measured ||
        !check_health(self, error))
      return FALSE;
    if (is_due(self, options->checkpoint_every) && !save_checkpoint(self, error))
      return FALSE;
    if (can_sample && is_due(self, options->sample_every) &&
        !graft_validator_draw(&self->validator, row.step, FALSE, error))
      return FALSE;
    if (!obey_commands(self, can_sample, error))
      return FALSE;
  }
  return TRUE;
}

static gboolean
load_adapter(Trainer *self, GError **error)
{
  GraftLora *lora = self->setup->lora;
  g_autofree float *initial = lora->values != NULL
                                ? g_steal_pointer(&lora->values)
                                : graft_lora_initial_values(lora, self->options->seed);
  g_autoptr(GPtrArray) notices = g_ptr_array_new_with_free_func(g_free);

  self->position.optimiser = graft_optimiser_start(self->setup->device->precision);
  graft_engine_write_plane(self->setup->pipeline->engine, GRAFT_PLANE_MASTERS, initial);
  if (self->options->resume &&
      !graft_checkpoint_restore(self->setup, &self->position, notices, error))
    return FALSE;
  for (guint i = 0; i < notices->len; i++)
    graft_channel_notice(self->channel, "%s", (const char *) notices->pdata[i]);
  self->saved_step = self->position.step > 0 ? self->position.step : -1;
  return TRUE;
}

/* All that can refuse a run. Nothing is written to its folder until this has passed. */
static gboolean
prepare(Trainer *self, const GraftOptions *given, GError **error)
{
  if (given->images == NULL)
    return graft_refuse(error, _("No pictures are chosen. Set --images to their folder."));
  if (given->trace != NULL && given->accumulate > 1)
    return graft_refuse(error, _("--trace holds one batch for each step. Set --accumulate 1."));

  self->setup = graft_setup_new(given, GRAFT_LOAD_ALL, &self->channel->progress, error);
  if (self->setup == NULL || !graft_setup_check_fit(self->setup, error) ||
      !graft_pipeline_start(self->setup->pipeline, &self->channel->progress, error))
    return FALSE;
  self->losses = g_new(float, (gsize) given->accumulate * given->batch_size);
  self->counts = g_new(int, given->accumulate);
  self->options = self->setup->options;
  self->feeder = graft_feeder_new(self->setup->pipeline, self->setup->dataset, self->options,
                                  &self->channel->progress);
  self->validator = (GraftValidator){self->setup, self->feeder, self->channel, {0}};
  if (!load_adapter(self, error) ||
      (given->trace != NULL && !graft_folder_make(given->trace, error)))
    return FALSE;

  g_auto(GStrv) warnings = graft_setup_warnings(self->setup);
  for (char **warning = warnings; *warning != NULL; warning++)
    graft_channel_notice(self->channel, "%s", *warning);
  graft_channel_send(self->channel,
                     (GraftEvent){GRAFT_EVENT_STARTED, .step = self->position.step,
                                  .total = self->options->steps, .text = self->setup->model->title,
                                  .forecast = self->setup->forecast});
  return graft_feeder_prepare(self->feeder, self->position.step, error) &&
         graft_validator_read(&self->validator, error) &&
         graft_pin_weights(self->setup->pipeline, self->channel, error);
}

static GraftEvent *
conclude(Trainer *self, gboolean finished, GError **error)
{
  g_autofree char *path = graft_run_lora_path(self->options);
  int step = self->position.step;

  if ((!finished && !save_checkpoint(self, error)) ||
      !graft_lora_file_save(self->setup, step, path, error))
    return NULL;
  return graft_event_copy(&(GraftEvent){finished ? GRAFT_EVENT_FINISHED : GRAFT_EVENT_STOPPED,
                                        .step = step, .path = path});
}

GraftEvent *
graft_train(const GraftOptions *options, const GraftChannel *channel, GError **error)
{
  g_autoptr(GraftClaim) claim = graft_claim_new(options, error);
  g_auto(Trainer) self = {.channel = channel};
  g_autoptr(GError) cause = NULL;

  if (claim == NULL)
    return NULL;

  g_autofree char *lora = graft_run_lora_path(options);
  if (options->resume && graft_lora_file_read_steps(lora) == options->steps) {
    graft_channel_notice(
      channel,
      _("The run is already finished, and is left as it is. Raise --steps to train further."));
    return graft_event_copy(
      &(GraftEvent){GRAFT_EVENT_FINISHED, .step = options->steps, .path = lora});
  }
  if (!prepare(&self, options, error) || !graft_run_begin(self.options, error))
    return NULL;

  gboolean ok = catch_up(&self, &cause) && run_steps(&self, &cause);
  if (ok || graft_error_is_cancelled(cause))
    return conclude(&self, ok && self.position.step == self.options->steps, error);

  /* Whatever went wrong, the steps so far are good, and worth a try at keeping. */
  if (self.position.step > 0 && self.bad_steps == 0)
    save_checkpoint(&self, NULL);
  g_propagate_error(error, g_steal_pointer(&cause));
  return NULL;
}
