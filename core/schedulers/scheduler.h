/* What a denoiser is trained to predict, and how its predictions become an image. Both are linear
 * in the tensors, so a scheduler only supplies coefficients and the trainer does the sums. */
#pragma once

#include "io/config.h"
#include "schedulers/overrides.h"

#define GRAFT_N_TIMESTEPS 1000

/* x·data + noise·noise */
typedef struct {
  float data, noise;
} GraftMixture;

typedef struct {
  float timestep; /* as the denoiser takes it */
  GraftMixture input, target;
  float weight; /* of this sample's loss */
} GraftNoiseLevel;

/* clean = clean_from_x·x + clean_from_prediction·prediction
 * x     = from_x·x + from_clean·clean + from_previous·(the last step's clean)
 * Between the two, a corrector may take the last step again, now that it knows where that led. */
typedef struct {
  float timestep;
  float clean_from_x, clean_from_prediction;
  float from_x, from_clean, from_previous;

  gboolean corrects;
  float corrected_from_start;     /* the x that the last step started from */
  float corrected_from_cleans[3]; /* this step's, the last one's, and the one before */
} GraftSamplerStep;

#define GRAFT_SAMPLER_MEMORY 3

/* Moves @x on. @memory has GRAFT_SAMPLER_MEMORY × @count floats, zeros before the first step, and
 * begins with the estimate of the clean latents. */
void graft_scheduler_step(GraftSamplerStep step, float *x, const float *prediction, float *memory,
                          gsize count);

typedef struct GraftScheduler GraftScheduler;

/* One block of memory, for g_free(). */
struct GraftScheduler {
  /* The level at @quantile, in [0, 1), of training's distribution, for an image of @tokens. */
  GraftNoiseLevel (*noise_level)(const GraftScheduler *self, double quantile, gint64 tokens);

  /* Step @index of @count, starting from noise of unit variance. */
  GraftSamplerStep (*sampler_step)(const GraftScheduler *self, int index, int count, gint64 tokens);

  /* The scheduler of diffusers that takes the same steps, as its config with "_class_name". */
  json_t *(*describe_sampler)(const GraftScheduler *self);

  gboolean is_flow; /* or else discrete diffusion */
};

/* The level at @quantile of what the distribution has within the timesteps of @overrides. */
GraftNoiseLevel graft_scheduler_level_within(const GraftScheduler *scheduler,
                                             const GraftOverrides *overrides, double quantile,
                                             gint64 tokens);

/* Each constructor resolves what @overrides leaves to the model, of the choices that concern it. */

/* Discrete diffusion with noise or velocity as the target, sampled by DPM-Solver++ 2M. It takes
 * the betas and the prediction type from any scheduler's config. */
GraftScheduler *graft_ddpm_new(GraftConfig *config, GraftOverrides *overrides, GError **error);

/* Flow, sampled by Euler's method. A @sampling_shift replaces the scheduler's dynamic one there. */
typedef double GraftSamplingShift(gint64 tokens, int steps);

GraftScheduler *graft_flow_new(GraftConfig *config, GraftOverrides *overrides,
                               GraftSamplingShift *sampling_shift, GError **error);

/* Has such a @scheduler sample only at the thousand timesteps of its makers' training. */
void graft_flow_snap_to_timesteps(GraftScheduler *scheduler);

/* Flow, sampled by UniPC. It takes the shift from the config of either scheduler. */
GraftScheduler *graft_flow_unipc_new(GraftConfig *config, GraftOverrides *overrides,
                                     GError **error);

/* unipc.c: step @index of @count, for levels from @first towards @end that are then shifted. */
GraftSamplerStep graft_unipc_step(int index, int count, double shift, double first, double end);
