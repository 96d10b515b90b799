#include "base/progress.h"

static const struct {
  const char *name, *title;
} phases[] = {
  [GRAFT_PHASE_SCANNING] = {"scanning", N_("Scanning the dataset")},
  [GRAFT_PHASE_DOWNLOADING] = {"downloading", N_("Downloading")},
  [GRAFT_PHASE_LOADING] = {"loading", N_("Loading the model")},
  [GRAFT_PHASE_AUTOTUNING] = {"autotuning", N_("Autotuning for this GPU")},
  [GRAFT_PHASE_CACHING] = {"caching", N_("Caching latents and text embeddings")},
  [GRAFT_PHASE_GENERATING_CLASS] = {"drawing-class", N_("Generating regularisation images")},
  [GRAFT_PHASE_TRAINING] = {"training", N_("Training")},
  [GRAFT_PHASE_VALIDATING] = {"validating", N_("Measuring the validation loss")},
  [GRAFT_PHASE_SAMPLING] = {"sampling", N_("Generating")},
  [GRAFT_PHASE_SCORING] = {"scoring", N_("Scoring likeness")},
  [GRAFT_PHASE_SAVING] = {"saving", N_("Saving")},
  [GRAFT_PHASE_CAPTIONING] = {"captioning", N_("Captioning")},
  [GRAFT_PHASE_REVIEWING] = {"reviewing", N_("Comparing the images")},
  [GRAFT_PHASE_FINDING_SUBJECT] = {"finding-subject", N_("Finding the subject")},
  [GRAFT_PHASE_MASKING] = {"masking", N_("Masking")},
  [GRAFT_PHASE_COMPUTING_LAYERS] = {"computing-layers", N_("Computing the layers")},
};

gboolean
graft_progress_report(const GraftProgress *progress, GraftPhase phase, gint64 done, gint64 total,
                      const char *detail, GError **error)
{
  if (progress != NULL && progress->report != NULL)
    progress->report(progress->data, phase, done, total, detail);
  return !g_cancellable_set_error_if_cancelled(graft_progress_cancellable(progress), error);
}

void
graft_progress_notify(const GraftProgress *progress, const char *text)
{
  if (progress != NULL && progress->notify != NULL)
    progress->notify(progress->data, text);
}

GCancellable *
graft_progress_cancellable(const GraftProgress *progress)
{
  return progress != NULL ? progress->cancellable : NULL;
}

const char *
graft_phase_name(GraftPhase phase)
{
  return phases[phase].name;
}

const char *
graft_phase_title(GraftPhase phase)
{
  return _(phases[phase].title);
}
