/* The training loop. */
#include "train/trainer.h"

#include "base/file.h"
#include "dataset/batch-sampler.h"
#include "lora-files/lora-file.h"
#include "runs/manifest.h"
#include "runs/run-folder.h"
#include "runtime/dora-magnitudes.h"
#include "train/checkpoint/checkpointer.h"
#include "train/distributed/sync-check.h"
#include "train/requests.h"
#include "train/scoring.h"
#include "train/setup/prepare.h"
#include "train/setup/resolve.h"
#include "train/train-step.h"
#include "train/validator.h"

#include <math.h>

/* Steps in a row whose loss may be other than finite before the run gives up. */
#define PATIENCE 10

/* A LoRA that is still empty at this step will stay so. */
#define EMPTY_CHECK_STEP 100

typedef struct {
  GraftProcessGroup *group;
  const GraftChannel *channel;
  GraftRunLock *lock; /* the main process's */
  GraftSetup *setup;
  GraftOptions *options;
  GraftTrainerState state;
  GraftTrainStep train_step;
  GraftValidator validator;
  GraftCheckpointer checkpointer;
  GraftProfile profile;
  GraftScores *scores;   /* the latest, or NULL */
  gboolean cannot_score; /* it has failed, and is not tried again */
  int bad_steps;         /* in a row */
  gboolean is_in_doubt;  /* it is not yet known whether a bad step was its batch's fault */
  int sound_step;        /* the last whose update was made since the program started; or 0 */
} Trainer;

static void
trainer_clear(Trainer *self)
{
  graft_logger_clear(&self->checkpointer.logger);
  graft_validator_clear(&self->validator);
  graft_train_step_clear(&self->train_step);
  g_clear_pointer(&self->scores, graft_scores_unref);
  g_clear_pointer(&self->setup, graft_setup_free);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Trainer, trainer_clear)

/* Whether something that happens @every so many steps or @epochs, and at both ends, happens now.
 * With gradient accumulation an epoch may end within a step, so epochs are counted in batches. */
static gboolean
is_due(const Trainer *self, int every, int epochs)
{
  const GraftOptions *options = self->options;
  gint64 batches =
    epochs > 0 ? epochs * options->epoch_batches : (gint64) every * options->accumulate;

  return batches > 0 &&
         ((gint64) self->state.step * options->accumulate % batches < options->accumulate ||
          self->state.step == options->steps);
}

#define IS_DUE(self, what) \
  is_due(self, (self)->options->what##_every, (self)->options->what##_epochs)

/* A failed validation is not worth the run. If the device is at fault, the next step will tell. */
static gboolean
tolerate(const Trainer *self, GError *taken, const char *what, GError **error)
{
  g_autoptr(GError) cause = taken;

  if (graft_error_is_cancelled(cause))
    return graft_propagate(error, cause);
  graft_channel_notice(self->channel, "%s %s", what, cause->message);
  return TRUE;
}

static gboolean
measure(Trainer *self, GraftMetric *row, GError **error)
{
  GError *cause = NULL;
  return graft_validator_measure(&self->validator, row, &cause) ||
         tolerate(self, cause, _("The validation loss could not be measured."), error);
}

/* DINOv2 takes milliseconds to open, so it has its memory only meanwhile. */
static gboolean
score(Trainer *self, GError **error)
{
  const GraftCollection *dataset = self->setup->data.main;
  GError *cause = NULL;

  if (self->cannot_score || graft_scoring_find(self->options, dataset) != GRAFT_SCORING_ON)
    return TRUE;

  g_autoptr(GraftEmbedder) embedder =
    graft_scoring_open_embedder(self->options, &self->channel->progress, &cause);
  GraftScores *scores = embedder != NULL
                          ? graft_score_samples(embedder, self->options, dataset, self->state.step,
                                                self->channel, &cause)
                          : NULL;
  if (scores == NULL) {
    self->cannot_score = embedder == NULL;
    return tolerate(self, cause, _("Training goes on, but its samples are not scored."), error);
  }
  g_clear_pointer(&self->scores, graft_scores_unref);
  self->scores = scores;
  return TRUE;
}

static gboolean
sample(Trainer *self, gboolean only_missing, GError **error)
{
  GError *cause = NULL;
  return self->setup->task->sample(&self->validator, self->state.step, only_missing, &cause)
           ? score(self, error)
           : tolerate(self, cause, _("The samples could not be generated."), error);
}

/* Images may have moved, along with the run folder, while a step was reading them. It has changed
 * nothing then, and can be taken again, unless other replicas have been told of its failure. */
static gboolean
step_or_retry(Trainer *self, GraftMetric *row, GError **error)
{
  for (;;) {
    g_autoptr(GError) cause = NULL;

    if (graft_train_step_run(&self->train_step, &self->state, &self->checkpointer.logger, row,
                             &cause))
      return TRUE;
    if (self->group != NULL || !g_error_matches(cause, GRAFT_ERROR, GRAFT_ERROR_INPUT) ||
        !graft_checkpointer_follow(&self->checkpointer))
      return graft_propagate(error, cause);
  }
}

static gboolean
take_step(Trainer *self, GraftMetric *row, GError **error)
{
  GraftEngine *engine = self->setup->pipeline->engine;

  graft_engine_set_profile(engine, self->options->profile ? &self->profile : NULL);
  if (!step_or_retry(self, row, error))
    return FALSE;
  graft_engine_set_profile(engine, NULL);

  gboolean sound = graft_optimizer_update_scale(
    &self->state.optimizer, self->setup->device->precision, row->loss, row->gradient_norm);
  self->bad_steps = sound ? 0 : self->bad_steps + 1;
  self->is_in_doubt = self->bad_steps == 1;
  if (isfinite(row->gradient_norm))
    self->sound_step = row->step;
  graft_channel_send(self->channel, (GraftEvent){GRAFT_EVENT_STEP, .step = row->step,
                                                 .total = self->options->steps, .metric = *row});
  return TRUE;
}

static gboolean
report_overflow(const Trainer *self, GError **error)
{
  if (self->setup->device->precision == GRAFT_F16)
    return graft_fail(error, _("The numbers keep overflowing in fp16. Lower --learning-rate, "
                               "or set --precision to fp32, or to bf16 on an RTX 30 or later."));
  return graft_fail(error, _("The loss keeps coming out not finite. Lower --learning-rate, and "
                             "check the model’s files."));
}

/* One batch may be at fault, or the LoRA. If it now fails on the images that it last learned
 * from, that update ruined it, and no later one will mend it. */
static gboolean
check_lora(Trainer *self, GError **error)
{
  double loss = 0;

  if (self->sound_step > 0 &&
      !graft_train_step_measure_again(&self->train_step, self->sound_step, &loss, error))
    return FALSE;
  self->is_in_doubt = !isfinite(loss);
  if (!self->is_in_doubt)
    return TRUE;
  graft_checkpointer_roll_back(&self->checkpointer, self->sound_step);
  return report_overflow(self, error);
}

static gboolean
check_health(Trainer *self, const GraftMetric *row, GError **error)
{
  /* No further step will show what the last one's update has done. */
  gboolean is_untried =
    row->step == graft_options_last_step(self->options) && !isfinite(row->validation_loss);

  if (self->bad_steps >= PATIENCE ||
      (self->state.step == self->options->steps && self->state.optimizer.updates == 0))
    return report_overflow(self, error);
  if ((self->bad_steps == 1 || is_untried) && !check_lora(self, error))
    return FALSE;
  if (row->step == EMPTY_CHECK_STEP &&
      !graft_best_checkpoint_check_not_empty(&self->checkpointer.best, row->step, error))
    return FALSE;
  if (self->bad_steps == 1)
    graft_channel_notice(self->channel,
                         _("The loss at step %d is not finite, so that step changed nothing."),
                         self->state.step);
  return TRUE;
}

static gboolean
set_prompts(Trainer *self, const char *prompts, GError **error)
{
  GError *cause = NULL;
  return (graft_options_set_key(self->options, "sample-prompt", prompts, &cause) &&
          graft_run_begin(self->options, &cause)) ||
         tolerate(self, cause, _("The prompts could not be saved."), error);
}

static gboolean
run_commands(Trainer *self, gboolean can_sample, GError **error)
{
  for (gboolean ok = TRUE; ok;) {
    g_autoptr(GraftCommand) command = g_async_queue_try_pop(self->channel->commands);

    if (command == NULL)
      return TRUE;
    if (command->kind == GRAFT_COMMAND_SAVE)
      ok = graft_checkpointer_save(&self->checkpointer, TRUE, error);
    else if (command->kind == GRAFT_COMMAND_REQUEST)
      ok = graft_serve_in_training(&self->validator, command, error);
    else if (!can_sample)
      graft_channel_notice(
        self->channel,
        _("This run set aside no memory for samples. Stop it, add a sample prompt and resume."));
    else if (command->kind == GRAFT_COMMAND_SAMPLE)
      ok = sample(self, FALSE, error);
    else
      ok = set_prompts(self, command->prompts, error);
  }
  return FALSE;
}

/* Makes up for the validation that is due where the run stands: that of the untrained model, or one
 * that a stop cut short. @rows are the metrics so far. */
static gboolean
catch_up(Trainer *self, GArray *rows, GError **error)
{
  const GraftOptions *options = self->options;
  GraftMetric blank = graft_metric_blank(self->state.step);

  if (IS_DUE(self, validate)) {
    if (rows->len == 0 || g_array_index(rows, GraftMetric, rows->len - 1).step != blank.step)
      g_array_append_val(rows, blank);

    GraftMetric *last = &g_array_index(rows, GraftMetric, rows->len - 1);
    if (isnan(last->validation_loss) &&
        (!measure(self, last, error) ||
         !graft_checkpointer_amend_log(&self->checkpointer, rows, error)))
      return FALSE;
  }
  return graft_checkpointer_save(&self->checkpointer, FALSE, error) &&
         (!graft_options_can_sample(options) || !IS_DUE(self, sample) || sample(self, TRUE, error));
}

static gboolean
run_steps(Trainer *self, GError **error)
{
  const GraftOptions *options = self->options;
  gboolean can_sample = graft_options_can_sample(options);
  GraftMetric row;

  while (self->state.step < graft_options_last_step(options)) {
    if (!graft_progress_report(&self->channel->progress, GRAFT_PHASE_TRAINING, self->state.step,
                               options->steps, NULL, error) ||
        !take_step(self, &row, error))
      return FALSE;

    /* The step happened, so its row is written even if its validation is cut short. */
    gboolean measured = !IS_DUE(self, validate) || measure(self, &row, error);
    graft_checkpointer_log_step(&self->checkpointer, &row);
    if (!measured || !check_health(self, &row, error) ||
        !graft_checkpointer_save(&self->checkpointer, IS_DUE(self, checkpoint), error))
      return FALSE;
    if (can_sample && IS_DUE(self, sample) && !sample(self, FALSE, error))
      return FALSE;
    if (!run_commands(self, can_sample, error))
      return FALSE;
  }
  return TRUE;
}

static gboolean
load_state(Trainer *self, GError **error)
{
  g_autoptr(GPtrArray) notices = g_ptr_array_new_with_free_func(g_free);

  self->state.optimizer = graft_optimizer_start(self->setup->device->precision);
  g_clear_pointer(&self->setup->lora->values, g_free); /* the device has them now */
  if (self->options->resume && !graft_checkpoint_restore(self->setup, &self->state, notices, error))
    return FALSE;
  if (self->state.step > 0)
    graft_manifest_compare(self->options->output, self->setup->data.main,
                           self->setup->data.regularisation, notices);
  graft_channel_send_notices(self->channel, notices);
  return TRUE;
}

static gboolean
join_process_group(Trainer *self, GError **error)
{
  if (self->group == NULL)
    return TRUE;
  if (!graft_sync_check_adapters(self->group, self->setup, self->state.step, error))
    return FALSE;
  self->train_step.group = self->group;
  self->train_step.all_reduce =
    graft_all_reduce_new(self->group, self->setup, self->channel, error);
  return self->train_step.all_reduce != NULL;
}

static void
announce_start(const Trainer *self)
{
  const GPtrArray *items = self->setup->data.main->items;
  g_autoptr(GraftBatchSampler) batches = graft_batch_sampler_new(
    self->setup->data.main, graft_options_global_batch(self->options), self->options->seed);
  int held_out = 0;

  self->setup->forecast.epoch_steps =
    (double) graft_batch_sampler_length(batches) / self->options->accumulate;
  GRAFT_FOR_EACH (const GraftItem, item, items)
    held_out += item->held_out ? 1 : 0;
  graft_channel_send(self->channel,
                     (GraftEvent){GRAFT_EVENT_STARTED, .step = self->state.step,
                                  .total = self->options->steps, .text = self->setup->model->title,
                                  .images = (int) items->len - held_out, .held_out = held_out,
                                  .forecast = self->setup->forecast});
}

/* All that can refuse a run. Nothing is written to its folder until this has passed. */
static gboolean
prepare(Trainer *self, GError **error)
{
  const GraftProgress *progress = &self->channel->progress;

  if (self->options->resume)
    graft_checkpoint_follow_device(self->setup);
  if (!graft_sync_check_setups(self->group, self->setup, error) ||
      !graft_setup_check_fit(self->setup, error) ||
      !graft_device_autotune(self->setup->device, self->setup->pipeline->runner->plans, progress,
                             error) ||
      !graft_sync_share_autotuning(self->group, self->setup->device, error) ||
      !graft_pipeline_start(self->setup->pipeline, progress, error) ||
      !graft_magnitudes_start(self->setup->pipeline, progress->cancellable, error) ||
      !load_state(self, error) || !join_process_group(self, error) ||
      (self->options->trace != NULL && !graft_folder_make(self->options->trace, error)))
    return FALSE;

  g_autoptr(GPtrArray) warnings = g_ptr_array_new_with_free_func(g_free);
  if (self->setup->model->variant_reason != NULL)
    graft_channel_notice(self->channel, "%s", self->setup->model->variant_reason);
  graft_setup_add_warnings(self->setup, graft_setup_compare_int8(self->setup), warnings);
  graft_channel_send_notices(self->channel, warnings);
  announce_start(self);
  if (!graft_train_step_open(&self->train_step, self->setup, self->state.step, progress, error))
    return FALSE;
  self->validator = (GraftValidator){self->setup, self->train_step.loader, self->channel,
                                     .sampler = graft_setup_sampler(self->setup)};
  self->checkpointer =
    (GraftCheckpointer){self->setup, self->channel, .state = &self->state, .lock = self->lock};
  return (!graft_is_main_process(self->group) || !graft_options_can_sample(self->options) ||
          self->setup->task->encode_prompts(&self->validator, error)) &&
         graft_pipeline_pin(self->setup->pipeline, progress, error);
}

/* A stopped run may yet recover, so only a finished one is judged. */
static gboolean
check_result(const Trainer *self, GError **error)
{
  return self->state.step < self->options->steps ||
         (graft_best_checkpoint_check_not_empty(&self->checkpointer.best, self->state.step,
                                                error) &&
          graft_best_checkpoint_check_not_ruined(&self->checkpointer.best, error));
}

static GraftEvent *
describe_result(const Trainer *self, gboolean finished)
{
  g_autofree char *path = graft_run_lora_path(self->options);
  const char *folder = self->setup->task->export_folder;
  g_autofree char *exported =
    folder != NULL ? g_build_filename(self->options->output, folder, NULL) : NULL;

  return graft_event_copy(&(GraftEvent){finished ? GRAFT_EVENT_FINISHED : GRAFT_EVENT_STOPPED,
                                        .step = self->state.step, .text = exported, .path = path});
}

static GraftEvent *
run(Trainer *self, GError **error)
{
  graft_checkpointer_follow(&self->checkpointer); /* loading and encoding may have taken long */

  const GraftOptions *options = self->options;
  g_autoptr(GArray) rows = graft_metrics_read(options->output, self->state.step);
  g_autoptr(GError) cause = NULL;

  if (!graft_run_begin(options, error) ||
      !graft_checkpointer_open(&self->checkpointer, rows, error))
    return NULL;

  gboolean ok = graft_train_step_open_regularisation(&self->train_step, self->state.step,
                                                     &self->channel->progress, &cause) &&
                catch_up(self, rows, &cause) && run_steps(self, &cause) &&
                check_result(self, &cause);
  gboolean finished = ok && self->state.step == options->steps;

  if (ok || (graft_error_is_cancelled(cause) && !self->is_in_doubt)) {
    g_clear_error(&cause);
    if (options->profile)
      graft_channel_send(self->channel,
                         (GraftEvent){GRAFT_EVENT_PROFILE, .profile = &self->profile});
    if (graft_checkpointer_finish(&self->checkpointer, finished, &cause)) {
      graft_send_recommendation(self->scores, options, self->channel);
      return describe_result(self, finished);
    }
  }

  /* Whatever went wrong, the steps so far are good, and worth a try at keeping. But a process group
   * that broke may have left half a sum in the last update. */
  if (graft_checkpointer_salvage(&self->checkpointer,
                                 self->bad_steps == 0 && !self->is_in_doubt &&
                                   !graft_process_group_is_broken(self->group)) &&
      !self->checkpointer.logger.trend.is_ruined)
    graft_channel_notice(self->channel, _("The run can be resumed from its checkpoint at step %d."),
                         self->checkpointer.saved_step);
  if (graft_error_is_cancelled(cause))
    report_overflow(self, error);
  else
    g_propagate_error(error, g_steal_pointer(&cause));
  return NULL;
}

/* The other ranks only take steps. While the main process does the rest, they wait in the next. */
static GraftEvent *
run_worker(Trainer *self, GError **error)
{
  const GraftProgress *progress = &self->channel->progress;
  GraftMetric row;

  if (!graft_train_step_open_regularisation(&self->train_step, self->state.step, progress, error))
    return NULL;
  while (self->state.step < graft_options_last_step(self->options)) {
    if (g_cancellable_set_error_if_cancelled(progress->cancellable, error) ||
        !graft_train_step_run(&self->train_step, &self->state, NULL, &row, error))
      return NULL;
    graft_optimizer_update_scale(&self->state.optimizer, self->setup->device->precision, row.loss,
                                 row.gradient_norm);
  }
  return graft_event_copy(&(GraftEvent){GRAFT_EVENT_FINISHED, .step = self->state.step});
}

/* The last event of a resumed run that has nothing left to do, or else NULL. */
static GraftEvent *
find_finished(const GraftOptions *options, const GraftChannel *channel)
{
  g_autofree char *lora = graft_run_lora_path(options);

  if (!options->resume || graft_lora_file_read_steps(lora) != options->steps)
    return NULL;
  graft_channel_notice(
    channel,
    _("The run is already finished, and is left as it is. Raise --steps to train further."));
  return graft_event_copy(
    &(GraftEvent){GRAFT_EVENT_FINISHED, .step = options->steps, .path = lora});
}

static gboolean
check_options(const Trainer *self, const GraftOptions *options, GError **error)
{
  if (options->trace != NULL && options->accumulate > 1)
    return graft_refuse_option(error, "accumulate",
                               _("--trace holds one batch for each step. Set --accumulate 1."));
  if (options->trace != NULL && self->group != NULL)
    return graft_refuse_option(error, "replicas",
                               _("--trace holds the work of one replica. Train with only one."));
  return TRUE;
}

/* One rank of each computer goes first, so the others reuse its downloads and its self-test. */
static gboolean
set_up(Trainer *self, const GraftOptions *options, GError **error)
{
  gboolean goes_first = options->process_rank.local_index == 0;

  if (!goes_first && !graft_process_group_agree(self->group, error))
    return FALSE;
  self->setup = graft_setup_new(options, GRAFT_LOAD_ALL, &self->channel->progress, error);
  return self->setup != NULL && (!goes_first || graft_process_group_agree(self->group, error));
}

static GraftEvent *
train(Trainer *self, const GraftOptions *options, GError **error)
{
  gboolean is_main = graft_is_main_process(self->group);
  GraftEvent *last = NULL;

  if (is_main && options->epochs == 0 && (last = find_finished(options, self->channel)) != NULL)
    return last;
  if (!graft_options_check_dataset(options, error) || !check_options(self, options, error) ||
      !set_up(self, options, error))
    return NULL;
  self->options = self->setup->options; /* in which the epochs have become steps */
  if (is_main && (last = find_finished(self->options, self->channel)) != NULL)
    return last;
  if (!prepare(self, error))
    return NULL;
  return is_main ? run(self, error) : run_worker(self, error);
}

GraftEvent *
graft_train_rank(const GraftOptions *options, GraftProcessGroup *group, const GraftChannel *channel,
                 GError **error)
{
  GError *cause = NULL;
  gboolean is_main = graft_is_main_process(group);
  g_autoptr(GraftRunLock) lock = is_main ? graft_run_lock_new(options, &cause) : NULL;
  g_auto(Trainer) self = {group, channel, lock, .setup = NULL};
  GraftEvent *last = lock != NULL || !is_main ? train(&self, options, &cause) : NULL;

  graft_process_group_leave(group, cause);
  if (cause != NULL)
    g_propagate_error(error, cause);
  return last;
}
