#include "train/judge.h"

#include "train/lora-file.h"
#include "train/run-folder.h"
#include "train/validator.h"

#define MAX_NAMED_PICTURES 5

void
graft_judge_open(GraftJudge *self, int step)
{
  const GraftOptions *options = self->setup->options;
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
  self->records->trend.since = self->yardstick.since;
}

static gboolean
save_best(GraftJudge *self, const GraftMetric *row)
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

static void
warn_of_overtraining(const GraftJudge *self)
{
  g_autofree char *best = graft_run_best_path(self->setup->options);
  g_autofree char *text =
    g_strdup_printf(_("The validation loss has been rising since step %d, which suggests "
                      "overtraining. The adapter of that step is kept as “%s”."),
                    self->records->trend.best_step, best);

  graft_channel_send(self->channel,
                     (GraftEvent){GRAFT_EVENT_NOTICE, .text = text, .is_of_overtraining = TRUE});
}

void
graft_judge_note(GraftJudge *self, const GraftMetric *row)
{
  GraftTrend *trend = &self->records->trend, before = *trend;
  GraftTrendNews news = graft_trend_note(trend, row->step, row->validation_loss);

  if (news == GRAFT_TREND_BEST && !save_best(self, row))
    *trend = before; /* the one on disk is still the one to beat */
  else if (news == GRAFT_TREND_OVERTRAINED)
    warn_of_overtraining(self);
}

void
graft_judge_point_out_pictures(const GraftJudge *self)
{
  const GPtrArray *items = self->setup->pictures.main->items;
  g_autoptr(GString) names = g_string_new(NULL);
  g_autofree char *roster = graft_roster_path(self->setup->options->output);
  guint count = 0;

  for (guint i = 0; i < items->len; i++) {
    const GraftPicture *picture = ((const GraftItem *) items->pdata[i])->picture;
    GraftRank rank = graft_ranking_get(self->records->ranking, picture->digest.low);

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
