#include "job/modality.h"

#include "job/episode-preview.h"
#include "options/dataset-folders.h"
#include "runs/metrics.h"
#include "train/setup/resolve.h"

const GraftModality graft_modalities[GRAFT_N_MODALITIES] = {
  [GRAFT_MODALITY_IMAGES] = {0, &(GraftVideoSpec){0}, .has_files = TRUE},
  [GRAFT_MODALITY_VIDEO] = {GRAFT_MODEL_VIDEO, &GRAFT_DEFAULT_VIDEO_SPEC, .has_files = TRUE},
  [GRAFT_MODALITY_EPISODES] = {GRAFT_MODEL_ROBOT, &graft_lerobot_format.default_spec,
                               &graft_lerobot_format, .is_exclusive = TRUE, .has_rollouts = TRUE,
                               .load_preview = graft_episode_preview_load,
                               .free_preview = graft_episode_preview_free},
};

static const GraftModality *
find(GraftVideoSpec spec, const char *folder)
{
  const GraftDatasetFormat *format = graft_dataset_format_find(spec, folder);
  const GraftModality *modality =
    &graft_modalities[spec.step > 0 ? GRAFT_MODALITY_VIDEO : GRAFT_MODALITY_IMAGES];

  while (modality->format != format)
    modality++;
  return modality;
}

const GraftModality *
graft_modality_of_spec(GraftVideoSpec spec)
{
  return find(spec, NULL);
}

const GraftModality *
graft_modality_of_flags(GraftModelFlags flags)
{
  const GraftModality *modality = &graft_modalities[GRAFT_N_MODALITIES - 1];

  while ((flags & modality->capability) != modality->capability)
    modality--;
  return modality;
}

const GraftModality *
graft_modality_of_folder(const char *folder)
{
  return find((GraftVideoSpec){0}, folder);
}

/* An old run's dataset may be gone, and a new run has no metrics yet. */
const GraftModality *
graft_modality_of_run(const GraftOptions *options)
{
  g_autoptr(GPtrArray) concepts = graft_list_concepts(options);

  if (options->output != NULL && graft_metrics_have_parts(options->output))
    return &graft_modalities[GRAFT_MODALITY_EPISODES];
  return concepts->len > 0
           ? graft_modality_of_folder(((const GraftConcept *) concepts->pdata[0])->images)
           : &graft_modalities[GRAFT_MODALITY_IMAGES];
}

GraftOptions
graft_modality_resolve(const GraftModality *modality, const GraftOptions *options)
{
  GraftOptions resolved = *options;

  resolved.rollouts = graft_options_count_rollouts(options, modality->has_rollouts);
  return resolved;
}
