/* A model may have two denoisers of one architecture, called experts. The first serves the
 * timesteps from a boundary up, and the second those below. Any other model has only the first. */
#pragma once

#include "models/model.h"

enum { GRAFT_HIGH_NOISE, GRAFT_LOW_NOISE, GRAFT_MAX_EXPERTS };

/* "high_noise" and "low_noise" */
extern const char *const graft_expert_names[GRAFT_MAX_EXPERTS];

static inline int
graft_model_count_experts(const GraftModel *model)
{
  return model->low_noise_denoiser != NULL ? 2 : 1;
}

static inline GraftNetwork *
graft_model_expert(const GraftModel *model, int expert)
{
  return expert == GRAFT_LOW_NOISE ? model->low_noise_denoiser : model->denoiser;
}

static inline int
graft_expert_of(const GraftModel *model, const GraftNetwork *denoiser)
{
  return denoiser == model->low_noise_denoiser ? GRAFT_LOW_NOISE : GRAFT_HIGH_NOISE;
}

static inline int
graft_model_expert_at(const GraftModel *model, float timestep)
{
  return timestep < (float) model->boundary ? GRAFT_LOW_NOISE : GRAFT_HIGH_NOISE;
}

/* The model's overrides, with their range of timesteps narrowed to what @expert serves. */
GraftOverrides graft_model_expert_overrides(const GraftModel *model, int expert);

/* Whether that leaves any timestep to train on, and the expert has a file. */
gboolean graft_model_trains_expert(const GraftModel *model, int expert);
gboolean graft_model_trains_both_experts(const GraftModel *model);
int graft_model_first_trained_expert(const GraftModel *model);

/* The one of two experts that is not trained, or NULL. */
const GraftNetwork *graft_model_untrained_expert(const GraftModel *model);

/* Lets the system take back the pages of every denoiser until they are next needed. */
void graft_model_evict_denoisers(const GraftModel *model);

/* The experts' files, and those of their LoRAs, differ in the words "high" and "low". This gives
 * the @expert that @path is named for, and the path of the other's file, which need not exist. It
 * gives NULL if the name has neither word. */
char *graft_expert_partner_path(const char *path, int *expert);
