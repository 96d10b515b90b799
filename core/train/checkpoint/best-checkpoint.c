#include "train/checkpoint/best-checkpoint.h"

#include "lora-files/lora-file.h"
#include "runs/run-folder.h"
#include "train/checkpoint/retention.h"
#include "train/checkpoint/save-lora.h"
#include "train/validator.h"

#define MAX_NAMED_IMAGES 5

void
graft_best_checkpoint_open(GraftBestCheckpoint *self, int step)
{
  const GraftOptions *options = self->setup->options;
  GraftValidationId before =
    step > 0 ? graft_manifest_read_validation(options->output) : (GraftValidationId){0};

  self->validation_id = (GraftValidationId){graft_validation_digest(self->setup).low, before.since};
  if (before.digest != 0 && before.digest != self->validation_id.digest) {
    self->validation_id.since = step + 1;
    if (options->validate_every > 0)
      graft_channel_notice(self->channel, "%s",
                           _("The validation loss is now measured differently than before the "
                             "checkpoint, so the search for the best LoRA starts over."));
  }
  self->logger->trend.since = self->validation_id.since;
  self->logger->trend.no_hold_out = self->setup->data.main->held_out == 0;
}

/* Only the LoRA of the step that was @beaten is known to be worse. Any other in its place was
 * measured differently, or lay beyond the checkpoint that the run has resumed from. */
static gboolean
save_best(GraftBestCheckpoint *self, const GraftMetric *row, int beaten)
{
  const GraftOptions *options = self->setup->options;
  g_autofree char *path = g_build_filename(options->output, GRAFT_RUN_BEST, NULL);
  g_autoptr(GError) error = NULL;
  int present = graft_lora_file_read_steps(path);

  if ((present >= 0 && present != beaten &&
       !graft_retention_set_best_aside(options, present, &error)) ||
      !graft_checkpoint_save_lora(self->setup, row->step, path, &error)) {
    graft_channel_notice(self->channel, _("%s Training goes on."), error->message);
    return FALSE;
  }
  graft_retention_drop_copy_of_best(options, row->step);
  graft_channel_send(self->channel,
                     (GraftEvent){GRAFT_EVENT_BEST, .step = row->step, .path = path, .metric = *row,
                                  .held_out = self->setup->data.main->held_out});
  return TRUE;
}

/* A sentence with a blank before it, or nothing if that LoRA is not on disk. */
static char *
point_to_best(const GraftBestCheckpoint *self)
{
  g_autofree char *path = g_build_filename(self->setup->options->output, GRAFT_RUN_BEST, NULL);
  int step = self->logger->trend.best_step;

  return step > 0 && graft_lora_file_read_steps(path) == step
           ? g_strdup_printf(_(" The LoRA of step %d is kept as “%s”."), step, path)
           : g_strdup("");
}

static void
warn_of_overtraining(const GraftBestCheckpoint *self)
{
  g_autofree char *best = point_to_best(self);
  g_autofree char *text = g_strdup_printf(
    _("The validation loss has been rising since step %d, which suggests overtraining.%s"),
    self->logger->trend.best_step, best);

  graft_channel_send(self->channel,
                     (GraftEvent){GRAFT_EVENT_NOTICE, .text = text, .is_of_overtraining = TRUE});
}

void
graft_best_checkpoint_update(GraftBestCheckpoint *self, const GraftMetric *row)
{
  GraftLossTrend *trend = &self->logger->trend, before = *trend;

  graft_trend_note_training(trend, row->loss);

  GraftTrendChange change = graft_trend_note(trend, row->step, row->validation_loss);
  if (change == GRAFT_TREND_BEST && !save_best(self, row, before.best_step)) {
    trend->best_step = before.best_step; /* the one on disk is still the one to beat */
    trend->lowest = before.lowest;
  } else if (change == GRAFT_TREND_OVERTRAINED) {
    warn_of_overtraining(self);
  } else if (change == GRAFT_TREND_RUINED && row->step < self->setup->options->steps) {
    graft_channel_notice(self->channel,
                         _("The validation loss is %.3g at step %d, far above the %.3g that it "
                           "began with. Unless it recovers, the run will fail. The learning rate "
                           "is probably too high."),
                         trend->latest, row->step, trend->untrained);
  }
}

static gboolean
is_zero(const float *values, GraftFactor factor)
{
  for (gint64 i = 0; i < graft_factor_count(factor); i++)
    if (values[factor.offset + i] != 0)
      return FALSE;
  return TRUE;
}

/* An adapter is a product of matrices, of which one factor starts as zeros. */
static gboolean
changes_its_layer(const GraftAdapter *adapter, const float *values)
{
  GRAFT_FOR_FACTORS (f, adapter)
    if (is_zero(values, adapter->factors[f]))
      return FALSE;
  return TRUE;
}

gboolean
graft_best_checkpoint_check_not_empty(const GraftBestCheckpoint *self, int step, GError **error)
{
  const GraftLora *lora = self->setup->lora;
  g_autofree float *values = g_new(float, lora->elements);

  /* A trace is made for its own sake, and a LoRA to start from is part of the result. */
  if (self->setup->options->trace != NULL || self->setup->options->init_lora != NULL)
    return TRUE;
  if (!graft_engine_read_slot(self->setup->pipeline->engine, GRAFT_SLOT_MASTERS, values, error))
    return FALSE;
  GRAFT_FOR_EACH (const GraftAdapter, adapter, lora->adapters)
    if (changes_its_layer(adapter, values))
      return TRUE;
  if (step == 1 && self->setup->options->warmup > 0)
    return graft_fail(error,
                      _("The warm-up starts at a learning rate of 0, so one step has changed "
                        "nothing and no LoRA was written. Raise --steps."));
  return graft_fail(error,
                    _("The LoRA has learned nothing by step %d, so no LoRA was written. Check "
                      "that the masks are white on the subject, and that the learning rate and the "
                      "concepts’ weights are above 0."),
                    step);
}

gboolean
graft_best_checkpoint_check_not_ruined(const GraftBestCheckpoint *self, GError **error)
{
  const GraftLossTrend *trend = &self->logger->trend;
  g_autofree char *best = point_to_best(self);

  return !trend->is_ruined ||
         graft_fail(error,
                    _("Training has ruined the LoRA: the validation loss went from %.3g to %.3g, "
                      "so it was not saved. Train again with a lower --learning-rate.%s"),
                    trend->untrained, trend->latest, best);
}

void
graft_best_checkpoint_report_outliers(const GraftBestCheckpoint *self)
{
  g_autoptr(GString) names = g_string_new(NULL);
  g_autofree char *manifest =
    g_build_filename(self->setup->options->output, GRAFT_RUN_MANIFEST, NULL);
  guint count = 0;

  GRAFT_FOR_EACH (const GraftItem, item, self->setup->data.main->items) {
    const GraftImageFile *image = item->image;
    GraftImageLoss loss = graft_image_losses_get(self->logger->image_losses, image->digest.low);

    if (loss.stands_out && ++count <= MAX_NAMED_IMAGES)
      g_string_append_printf(names, "%s“%s” (%.1f×)", count > 1 ? ", " : "", image->path,
                             loss.relative_loss);
  }
  if (count > 0)
    graft_channel_notice(self->channel,
                         _("Images whose loss is far above the others’: %u, such as %s. Check them "
                           "for noise, heavy detail or a wrong caption. “%s” ranks all."),
                         count, names->str, manifest);
}
