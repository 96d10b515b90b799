#include "train/keeper.h"

#include "base/format.h"
#include "train/lora-file.h"
#include "train/run-folder.h"
#include "train/validator.h"

#include <glib/gstdio.h>
#include <math.h>

#define FIRST_PAUSE (100 * G_TIME_SPAN_MILLISECOND)
#define LONGEST_PAUSE (30 * G_TIME_SPAN_SECOND)
#define LEAST_PATIENCE (10 * G_TIME_SPAN_SECOND)
#define MAX_NAMED_PICTURES 5

/* A checkpoint after @newest is one that resuming passed over. */
static void
prune_kind(const GraftOptions *options, int newest, gboolean states, int most)
{
  g_autoptr(GArray) steps = graft_run_list_steps(options, states ? ".state" : ".safetensors");
  int kept = 0;

  for (guint i = steps->len; most > 0 && i-- > 0;) {
    int step = g_array_index(steps, int, i);
    g_autofree char *path =
      (states ? graft_run_state_path : graft_run_checkpoint_path)(options, step);

    if (step <= newest && ++kept > most)
      g_unlink(path);
  }
}

static void
prune(const GraftOptions *options, int newest)
{
  prune_kind(options, newest, TRUE, GRAFT_KEPT_STATES);
  prune_kind(options, newest, FALSE, options->keep_checkpoints);
}

static gboolean
save_best(GraftKeeper *self, const GraftMetric *row)
{
  g_autofree char *path = graft_run_best_path(self->setup->options);
  g_autoptr(GError) error = NULL;

  if (!graft_lora_file_save(self->setup, row->step, path, &error)) {
    graft_channel_notice(self->channel, _("%s Training goes on."), error->message);
    return FALSE;
  }
  graft_channel_send(
    self->channel, (GraftEvent){GRAFT_EVENT_BEST, .step = row->step, .path = path, .metric = *row});
  return TRUE;
}

gboolean
graft_keeper_open(GraftKeeper *self, const GArray *rows, GError **error)
{
  const GraftOptions *options = self->setup->options;
  int step = self->position->step;
  g_autofree char *lora = graft_run_checkpoint_path(options, step);

  prune(options, step); /* which a kill may have cut short */
  self->saved_at = g_get_monotonic_time();
  self->saved_step = step > 0 ? step : -1;
  if (step > 0 && !g_file_test(lora, G_FILE_TEST_EXISTS)) { /* a kill came between its two files */
    self->saved_step = -1;
    self->retry_at = self->saved_at;
  }
  GraftYardstick before =
    step > 0 ? graft_roster_read_yardstick(options->output) : (GraftYardstick){0};
  self->yardstick = (GraftYardstick){graft_validation_digest(self->setup).low, before.since};
  if (before.digest != 0 && before.digest != self->yardstick.digest) {
    self->yardstick.since = step + 1;
    if (options->validate_every > 0)
      graft_channel_notice(self->channel, "%s",
                           _("The validation loss is now measured otherwise than before the "
                             "checkpoint, so the search for the best adapter starts over."));
  }
  self->records.trend.since = self->yardstick.since;
  return graft_records_open(&self->records, options->output, step, rows, error);
}

void
graft_keeper_clear(GraftKeeper *self)
{
  graft_records_clear(&self->records);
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

static void
judge(GraftKeeper *self, const GraftMetric *row)
{
  GraftTrend *trend = &self->records.trend, before = *trend;
  GraftTrendNews news = graft_trend_note(trend, row->step, row->validation_loss);
  g_autofree char *best =
    news == GRAFT_TREND_OVERTRAINED ? graft_run_best_path(self->setup->options) : NULL;

  if (news == GRAFT_TREND_BEST && !save_best(self, row))
    *trend = before; /* the one on disk is still the one to beat */
  else if (news == GRAFT_TREND_OVERTRAINED)
    graft_channel_notice(self->channel,
                         _("The validation loss has been rising since step %d, which suggests "
                           "overtraining. The adapter of that step is kept as “%s”."),
                         trend->best_step, best);
}

void
graft_keeper_note(GraftKeeper *self, const GraftMetric *row)
{
  judge(self, row);
  graft_records_add_row(&self->records, row);
  flush_records(self);
}

gboolean
graft_keeper_amend(GraftKeeper *self, const GArray *rows, GError **error)
{
  judge(self, &g_array_index(rows, GraftMetric, rows->len - 1));
  return graft_records_replace_rows(&self->records, self->setup->options->output, rows, error);
}

static gboolean
write_roster(GraftKeeper *self, GError **error)
{
  const char *folder = self->setup->options->output;
  g_autofree char *path = graft_roster_path(folder);

  graft_ranking_fit(self->records.ranking);
  if (!graft_roster_write(folder, self->position->step, &self->setup->pictures, self->yardstick,
                          self->records.ranking, error))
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
  prune(options, step);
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
  self->failures++;
  return MIN(FIRST_PAUSE << MIN(self->failures - 1, 16), LONGEST_PAUSE);
}

gboolean
graft_keeper_save(GraftKeeper *self, gboolean is_due, GError **error)
{
  g_autoptr(GError) cause = NULL;

  if (!is_due && (self->retry_at == 0 || g_get_monotonic_time() < self->retry_at))
    return TRUE;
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
         (self->retry_at == 0 || write_checkpoint(self, error)) && write_roster(self, error);
}

/* A stopped run's LoRA must not be newer than its checkpoint, or resuming would replace it. A
 * finished run's marks it as finished, and so comes last, unless the rest is giving trouble. */
static gboolean
write_results(GraftKeeper *self, gboolean finished, gboolean *has_lora, GError **error)
{
  g_autofree char *path = graft_run_lora_path(self->setup->options);

  if (!finished && !write_checkpoint(self, error))
    return FALSE;

  gboolean has_the_rest = self->retry_at == 0 && write_all_but_the_lora(self, NULL);
  *has_lora = *has_lora || graft_lora_file_save(self->setup, self->position->step, path, error);
  return *has_lora && (has_the_rest || write_all_but_the_lora(self, error));
}

static void
point_out_pictures(const GraftKeeper *self)
{
  const GPtrArray *items = self->setup->pictures.main->items;
  g_autoptr(GString) names = g_string_new(NULL);
  g_autofree char *roster = graft_roster_path(self->setup->options->output);
  guint count = 0;

  for (guint i = 0; i < items->len; i++) {
    const GraftPicture *picture = ((const GraftItem *) items->pdata[i])->picture;
    GraftRank rank = graft_ranking_get(self->records.ranking, picture->digest.low);

    if (rank.stands_out && ++count <= MAX_NAMED_PICTURES)
      g_string_append_printf(names, "%s“%s” (%.1f×)", count > 1 ? ", " : "", picture->path,
                             rank.relative_loss);
  }
  if (count > 0)
    graft_channel_notice(
      self->channel,
      _("Pictures whose loss is far above the others’: %u, such as %s. Check them "
        "for noise, heavy detail or a wrong caption. “%s” ranks all."),
      count, names->str, roster);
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
  point_out_pictures(self);
  return TRUE;
}

void
graft_keeper_retract(GraftKeeper *self, int step)
{
  const GraftOptions *options = self->setup->options;
  g_autoptr(GArray) steps = graft_run_list_steps(options, ".state");

  self->saved_step = -1;
  for (guint i = 0; i < steps->len && g_array_index(steps, int, i) <= self->position->step; i++) {
    int saved = g_array_index(steps, int, i);
    g_autofree char *state = graft_run_state_path(options, saved),
                    *lora = graft_run_checkpoint_path(options, saved);

    if (saved < step) {
      self->saved_step = saved;
    } else {
      g_unlink(lora);
      g_unlink(state);
    }
  }
}

gboolean
graft_keeper_salvage(GraftKeeper *self, gboolean is_sound)
{
  if (is_sound && self->position->step > 0 && write_checkpoint(self, NULL))
    write_roster(self, NULL);
  graft_records_flush(&self->records, NULL);
  return self->saved_step > 0;
}
