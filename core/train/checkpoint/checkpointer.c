#include "train/checkpoint/checkpointer.h"

#include "base/format.h"
#include "lora-files/lora-file.h"
#include "options/relocation.h"
#include "train/checkpoint/retention.h"
#include "train/robot/policy-export.h"

#define FIRST_PAUSE (100 * G_TIME_SPAN_MILLISECOND)
#define LONGEST_PAUSE (30 * G_TIME_SPAN_SECOND)
#define LEAST_PATIENCE (10 * G_TIME_SPAN_SECOND)

/* While the adapter is ruined, the older checkpoints are the ones worth having. */
static void
prune(const GraftKeeper *self)
{
  if (!self->records.trend.is_ruined)
    graft_shelf_prune(self->setup->options, self->position->step);
}

gboolean
graft_keeper_open(GraftKeeper *self, const GArray *rows, GError **error)
{
  const GraftOptions *options = self->setup->options;
  int step = self->position->step;
  g_autofree char *lora = graft_run_checkpoint_path(options, step);

  self->saved_at = g_get_monotonic_time();
  self->saved_step = step > 0 ? step : -1;
  if (step > 0 && !g_file_test(lora, G_FILE_TEST_EXISTS)) { /* a kill came between its two files */
    self->saved_step = -1;
    self->retry_at = self->saved_at;
  }
  self->judge = (GraftJudge){self->setup, self->channel, .records = &self->records};
  graft_judge_open(&self->judge, step);
  self->records.has_parts = graft_model_acts(self->setup->model);
  if (!graft_records_open(&self->records, options->output, step, rows, error))
    return FALSE;
  prune(self); /* which a kill may have cut short */
  return TRUE;
}

void
graft_keeper_clear(GraftKeeper *self)
{
  graft_records_clear(&self->records);
}

gboolean
graft_keeper_follow(GraftKeeper *self)
{
  GraftOptions *options = self->setup->options;
  char *folder = graft_claim_follow(self->claim, options);

  if (folder == NULL)
    return FALSE;

  g_autofree char *old = g_steal_pointer(&options->output);
  graft_options_relocate(options, old, folder);
  graft_gathering_relocate(&self->setup->pictures, old, folder);
  graft_records_move(&self->records, folder);
  options->output = folder;
  graft_run_begin(options, NULL);
  graft_channel_send(self->channel,
                     (GraftEvent){GRAFT_EVENT_MOVED, .step = self->position->step, .path = folder});
  return TRUE;
}

/* Comes before anything is written. What fails here is reported by the write that follows. */
static void
find_folder(GraftKeeper *self)
{
  const GraftOptions *options = self->setup->options;

  graft_keeper_follow(self);
  if (!graft_run_is_intact(options))
    graft_run_begin(options, NULL);

  g_autofree char *state = graft_run_state_path(options, self->saved_step);
  if (!g_file_test(state, G_FILE_TEST_EXISTS))
    self->saved_step = -1;
}

static void
flush_records(GraftKeeper *self)
{
  g_autoptr(GError) error = NULL;
  gboolean was_behind = self->is_behind;

  self->is_behind = !graft_records_flush(&self->records, &error);
  if (self->is_behind && !was_behind)
    graft_channel_notice(self->channel, _("%s Training goes on, and Graft will try again."),
                         error->message);
}

void
graft_keeper_note(GraftKeeper *self, const GraftMetric *row)
{
  find_folder(self);
  graft_judge_note(&self->judge, row);
  graft_records_add_row(&self->records, row);
  flush_records(self);
}

gboolean
graft_keeper_amend(GraftKeeper *self, const GArray *rows, GError **error)
{
  find_folder(self);
  graft_judge_note(&self->judge, &g_array_index(rows, GraftMetric, rows->len - 1));
  return graft_records_replace_rows(&self->records, self->setup->options->output, rows, error);
}

static gboolean
write_roster(GraftKeeper *self, GError **error)
{
  const char *folder = self->setup->options->output;
  g_autofree char *path = graft_roster_path(folder);

  graft_ranking_fit(self->records.ranking);
  if (!graft_roster_write(folder, self->position->step, &self->setup->pictures,
                          self->judge.yardstick, self->records.ranking, error))
    return FALSE;
  graft_channel_send(self->channel,
                     (GraftEvent){GRAFT_EVENT_RANKING, .step = self->position->step, .path = path});
  return TRUE;
}

static gboolean
write_checkpoint(GraftKeeper *self, GError **error)
{
  const GraftOptions *options = self->setup->options;
  int step = self->position->step;
  g_autofree char *path = graft_run_checkpoint_path(options, step);

  if (step == self->saved_step)
    return TRUE;
  graft_progress_report(&self->channel->progress, GRAFT_PHASE_SAVING, 0, 0, NULL, NULL);
  if (!graft_checkpoint_save(self->setup, *self->position, error))
    return FALSE;
  self->saved_step = step;
  self->saved_at = g_get_monotonic_time();
  self->retry_at = self->failures = 0;
  prune(self);
  graft_channel_send(self->channel,
                     (GraftEvent){GRAFT_EVENT_CHECKPOINT, .step = step, .path = path});
  return TRUE;
}

/* Unlike an adapter that has overflowed, or a card that is lost. */
static gboolean
may_pass(const GError *error)
{
  return g_error_matches(error, GRAFT_ERROR, GRAFT_ERROR_WRITING) ||
         g_error_matches(error, GRAFT_ERROR, GRAFT_ERROR_INPUT);
}

static gint64
next_pause(GraftKeeper *self)
{
  gint64 pause = FIRST_PAUSE << CLAMP(self->failures, 0, 16);

  self->failures++;
  return MIN(pause, LONGEST_PAUSE);
}

gboolean
graft_keeper_save(GraftKeeper *self, gboolean is_due, GError **error)
{
  g_autoptr(GError) cause = NULL;

  if (!is_due && (self->retry_at == 0 || g_get_monotonic_time() < self->retry_at))
    return TRUE;
  find_folder(self);
  if (write_checkpoint(self, &cause)) {
    write_roster(self, NULL); /* the next has all that this one would have had */
    return TRUE;
  }
  if (!may_pass(cause)) {
    g_propagate_error(error, g_steal_pointer(&cause));
    return FALSE;
  }
  if (is_due)
    graft_channel_notice(self->channel, _("%s Training goes on, and Graft will try again."),
                         cause->message);
  self->retry_at = g_get_monotonic_time() + next_pause(self);
  return TRUE;
}

static gboolean
write_all_but_the_lora(GraftKeeper *self, GError **error)
{
  return graft_records_flush(&self->records, error) &&
         (self->retry_at == 0 || write_checkpoint(self, error)) && write_roster(self, error) &&
         (!graft_model_acts(self->setup->model) ||
          graft_policy_save(self->setup, self->position->step, error));
}

/* A stopped run's LoRA must not be newer than its checkpoint, or resuming would replace it. A
 * finished run's marks it as finished, and so comes last, unless the rest is giving trouble. */
static gboolean
write_results(GraftKeeper *self, gboolean finished, gboolean *has_lora, GError **error)
{
  find_folder(self);

  g_autofree char *path = graft_run_lora_path(self->setup->options);
  if (!finished && !write_checkpoint(self, error))
    return FALSE;

  gboolean has_the_rest = self->retry_at == 0 && write_all_but_the_lora(self, NULL);
  *has_lora = *has_lora || graft_lora_file_save(self->setup, self->position->step, path, error);
  return *has_lora && (has_the_rest || write_all_but_the_lora(self, error));
}

gboolean
graft_keeper_conclude(GraftKeeper *self, gboolean finished, GError **error)
{
  gint64 now = g_get_monotonic_time(), patience = MAX(now - self->saved_at, LEAST_PATIENCE);
  gboolean has_lora = FALSE;
  g_autoptr(GError) cause = NULL;

  self->failures = 0;
  while (!write_results(self, finished, &has_lora, &cause)) {
    gint64 left = now + patience - g_get_monotonic_time();

    if (!may_pass(cause) || left <= 0) {
      if (has_lora) { /* what matters is safe */
        graft_channel_notice(self->channel, "%s", cause->message);
        break;
      }
      g_propagate_error(error, g_steal_pointer(&cause));
      return FALSE;
    }
    if (self->failures == 0) {
      g_autofree char *duration = graft_format_duration((double) patience / G_USEC_PER_SEC);
      graft_channel_notice(self->channel, _("%s Graft keeps trying for %s."), cause->message,
                           duration);
    }

    gint64 pause = next_pause(self);
    g_usleep(MIN(MIN(pause, left), G_TIME_SPAN_SECOND * 2));
    g_clear_error(&cause);
  }
  graft_judge_point_out_pictures(&self->judge);
  return TRUE;
}

void
graft_keeper_retract(GraftKeeper *self, int step)
{
  self->saved_step = graft_shelf_retract(self->setup->options, step, self->position->step);
}

gboolean
graft_keeper_salvage(GraftKeeper *self, gboolean is_sound)
{
  find_folder(self);
  if (is_sound && self->position->step > 0 && write_checkpoint(self, NULL))
    write_roster(self, NULL);
  graft_records_flush(&self->records, NULL);
  return self->saved_step > 0;
}
