#include "train/checkpoint/checkpointer.h"

#include "base/format.h"
#include "lora-files/expert-files.h"
#include "options/relocation.h"
#include "train/checkpoint/retention.h"
#include "train/checkpoint/save-lora.h"

#define FIRST_BACKOFF (100 * G_TIME_SPAN_MILLISECOND)
#define MAX_BACKOFF (30 * G_TIME_SPAN_SECOND)
#define MIN_TIMEOUT (10 * G_TIME_SPAN_SECOND)

/* While the LoRA is ruined, the older checkpoints are the ones worth having. */
static void
prune(const GraftCheckpointer *self)
{
  if (!self->logger.trend.is_ruined)
    graft_retention_prune(self->setup->options, self->state->step);
}

gboolean
graft_checkpointer_open(GraftCheckpointer *self, const GArray *rows, GError **error)
{
  const GraftOptions *options = self->setup->options;
  int step = self->state->step;
  g_autofree char *lora = graft_run_checkpoint_path(options, step);

  self->saved_at = g_get_monotonic_time();
  self->saved_step = step > 0 ? step : -1;
  if (step > 0 && !g_file_test(lora, G_FILE_TEST_EXISTS)) { /* a kill came between its two files */
    self->saved_step = -1;
    self->retry_at = self->saved_at;
  }
  self->best = (GraftBestCheckpoint){self->setup, self->channel, .logger = &self->logger};
  graft_best_checkpoint_open(&self->best, step);
  self->logger.has_parts = self->setup->task->objective != NULL;
  if (!graft_logger_open(&self->logger, options->output, step, rows, error))
    return FALSE;
  prune(self); /* which a kill may have cut short */
  return TRUE;
}

gboolean
graft_checkpointer_follow(GraftCheckpointer *self)
{
  GraftOptions *options = self->setup->options;
  char *folder = graft_run_lock_follow(self->lock, options);

  if (folder == NULL)
    return FALSE;

  g_autofree char *old = g_steal_pointer(&options->output);
  graft_options_relocate(options, old, folder);
  graft_training_data_relocate(&self->setup->data, old, folder);
  graft_log_file_move(&self->logger.metrics, folder);
  graft_log_file_move(&self->logger.losses, folder);
  options->output = folder;
  graft_run_begin(options, NULL);
  graft_channel_send(self->channel,
                     (GraftEvent){GRAFT_EVENT_MOVED, .step = self->state->step, .path = folder});
  return TRUE;
}

/* Comes before anything is written. What fails here is reported by the write that follows. */
static void
find_folder(GraftCheckpointer *self)
{
  const GraftOptions *options = self->setup->options;

  graft_checkpointer_follow(self);
  if (!graft_run_is_intact(options))
    graft_run_begin(options, NULL);

  g_autofree char *state = graft_run_state_path(options, self->saved_step);
  if (!g_file_test(state, G_FILE_TEST_EXISTS))
    self->saved_step = -1;
}

static void
flush_logs(GraftCheckpointer *self)
{
  g_autoptr(GError) error = NULL;
  gboolean was_behind = self->is_behind;

  self->is_behind = !graft_logger_flush(&self->logger, &error);
  if (self->is_behind && !was_behind)
    graft_channel_notice(self->channel, _("%s Training goes on, and Graft will try again."),
                         error->message);
}

void
graft_checkpointer_log_step(GraftCheckpointer *self, const GraftMetric *row)
{
  find_folder(self);
  graft_best_checkpoint_update(&self->best, row);
  graft_metrics_format(self->logger.metrics.waiting, row, self->logger.has_parts);
  flush_logs(self);
}

gboolean
graft_checkpointer_amend_log(GraftCheckpointer *self, const GArray *rows, GError **error)
{
  find_folder(self);
  graft_best_checkpoint_update(&self->best, &g_array_index(rows, GraftMetric, rows->len - 1));
  return graft_logger_replace_rows(&self->logger, self->setup->options->output, rows, error);
}

static gboolean
write_manifest(GraftCheckpointer *self, GError **error)
{
  const char *folder = self->setup->options->output;
  g_autofree char *path = g_build_filename(folder, GRAFT_RUN_MANIFEST, NULL);

  graft_image_losses_fit(self->logger.image_losses);
  if (!graft_manifest_write(folder, self->state->step, self->setup->data.main,
                            self->setup->data.regularisation, self->best.validation_id,
                            self->logger.image_losses, error))
    return FALSE;
  graft_channel_send(
    self->channel, (GraftEvent){GRAFT_EVENT_IMAGE_LOSSES, .step = self->state->step, .path = path});
  return TRUE;
}

static gboolean
write_checkpoint(GraftCheckpointer *self, GError **error)
{
  const GraftOptions *options = self->setup->options;
  int step = self->state->step;
  g_autofree char *path = graft_run_checkpoint_path(options, step);

  if (step == self->saved_step)
    return TRUE;
  graft_progress_report(&self->channel->progress, GRAFT_PHASE_SAVING, 0, 0, NULL, NULL);
  if (!graft_checkpoint_save(self->setup, *self->state, error))
    return FALSE;
  self->saved_step = step;
  self->saved_at = g_get_monotonic_time();
  self->retry_at = self->failures = 0;
  prune(self);
  graft_channel_send(self->channel,
                     (GraftEvent){GRAFT_EVENT_CHECKPOINT, .step = step, .path = path});
  return TRUE;
}

/* Unlike a LoRA that has overflowed, or a GPU that is lost. */
static gboolean
is_transient(const GError *error)
{
  return g_error_matches(error, GRAFT_ERROR, GRAFT_ERROR_WRITING) ||
         g_error_matches(error, GRAFT_ERROR, GRAFT_ERROR_INPUT);
}

static gint64
next_backoff(GraftCheckpointer *self)
{
  gint64 pause = FIRST_BACKOFF << CLAMP(self->failures, 0, 16);

  self->failures++;
  return MIN(pause, MAX_BACKOFF);
}

gboolean
graft_checkpointer_save(GraftCheckpointer *self, gboolean is_due, GError **error)
{
  g_autoptr(GError) cause = NULL;

  if (!is_due && (self->retry_at == 0 || g_get_monotonic_time() < self->retry_at))
    return TRUE;
  find_folder(self);
  if (write_checkpoint(self, &cause)) {
    write_manifest(self, NULL); /* the next has all that this one would have had */
    return TRUE;
  }
  if (!is_transient(cause))
    return graft_propagate(error, cause);
  if (is_due)
    graft_channel_notice(self->channel, _("%s Training goes on, and Graft will try again."),
                         cause->message);
  self->retry_at = g_get_monotonic_time() + next_backoff(self);
  return TRUE;
}

static gboolean
write_all_but_the_lora(GraftCheckpointer *self, GError **error)
{
  return graft_logger_flush(&self->logger, error) &&
         (self->retry_at == 0 || write_checkpoint(self, error)) && write_manifest(self, error) &&
         (self->setup->task->export == NULL ||
          self->setup->task->export(self->setup, self->state->step, error));
}

/* A stopped run's LoRA must not be newer than its checkpoint, or resuming would replace it. A
 * finished run's marks it as finished, and so comes last, unless the rest is giving trouble. */
static gboolean
write_results(GraftCheckpointer *self, gboolean finished, gboolean *has_lora, GError **error)
{
  find_folder(self);

  g_autofree char *path = graft_run_lora_path(self->setup->options);
  if (!finished && !write_checkpoint(self, error))
    return FALSE;

  gboolean has_the_rest = self->retry_at == 0 && write_all_but_the_lora(self, NULL);
  *has_lora = *has_lora || graft_checkpoint_save_result(self->setup, self->state->step, path,
                                                        &self->channel->progress, error);
  return *has_lora &&
         (graft_model_count_experts(self->setup->model) == 1 ||
          graft_lora_publish(path, path, error)) &&
         (has_the_rest || write_all_but_the_lora(self, error));
}

gboolean
graft_checkpointer_finish(GraftCheckpointer *self, gboolean finished, GError **error)
{
  gint64 now = g_get_monotonic_time(), timeout = MAX(now - self->saved_at, MIN_TIMEOUT);
  gboolean has_lora = FALSE;
  g_autoptr(GError) cause = NULL;

  self->failures = 0;
  while (!write_results(self, finished, &has_lora, &cause)) {
    gint64 left = now + timeout - g_get_monotonic_time();

    if (!is_transient(cause) || left <= 0) {
      if (has_lora) { /* what matters is safe */
        graft_channel_notice(self->channel, "%s", cause->message);
        break;
      }
      return graft_propagate(error, cause);
    }
    if (self->failures == 0) {
      g_autofree char *duration = graft_format_duration((double) timeout / G_USEC_PER_SEC);
      graft_channel_notice(self->channel, _("%s Graft keeps trying for %s."), cause->message,
                           duration);
    }

    gint64 pause = next_backoff(self);
    g_usleep(MIN(MIN(pause, left), G_TIME_SPAN_SECOND * 2));
    g_clear_error(&cause);
  }
  graft_best_checkpoint_report_outliers(&self->best);
  return TRUE;
}

void
graft_checkpointer_roll_back(GraftCheckpointer *self, int step)
{
  self->saved_step = graft_retention_roll_back(self->setup->options, step, self->state->step);
}

gboolean
graft_checkpointer_salvage(GraftCheckpointer *self, gboolean is_valid)
{
  find_folder(self);
  if (is_valid && self->state->step > 0 && write_checkpoint(self, NULL))
    write_manifest(self, NULL);
  graft_logger_flush(&self->logger, NULL);
  return self->saved_step > 0;
}
