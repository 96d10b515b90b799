/* Rectified flow (Esser et al., 2024): the input is (1 − σ)·x + σ·noise, the target noise − x. */
#include "schedulers/scheduler.h"

#include <math.h>

typedef struct {
  GraftScheduler parent;
  GraftOverrides overrides; /* with nothing left to the model */
  GraftSamplingShift *sampling_shift;
  gboolean snaps;

  /* The scheduler's. A dynamic shift's logarithm is linear in the tokens, through two points. */
  gboolean dynamic;
  double shift, terminal;
  int tokens[2];
  double log_shifts[2];
} Flow;

static double
shifted(double sigma, double shift)
{
  return shift * sigma / (1 + (shift - 1) * sigma);
}

static double
dynamic_shift(const Flow *self, gint64 tokens)
{
  double along = (double) (tokens - self->tokens[0]) / (self->tokens[1] - self->tokens[0]);
  return exp(self->log_shifts[0] + along * (self->log_shifts[1] - self->log_shifts[0]));
}

/* The normal distribution's quantile, by bisection. */
static double
probit(double quantile)
{
  double x = 0;

  for (int halvings = 0; halvings < 50; halvings++)
    x += ldexp(erfc(-x / G_SQRT2) / 2 < quantile ? 4 : -4, -halvings);
  return x;
}

/* How far along the way from noise to data, sampled as in the scripts of diffusers. */
static double
progress_at(const GraftOverrides *overrides, double quantile)
{
  switch (overrides->timesteps) {
  case GRAFT_TIMESTEPS_LOGIT_NORMAL:
    return 1 / (1 + exp(overrides->logit_deviation * probit(quantile) - overrides->logit_mean));
  case GRAFT_TIMESTEPS_MODE:
    return 1 - quantile - overrides->mode_scale * (pow(cos(G_PI * quantile / 2), 2) - 1 + quantile);
  default:
    return 1 - quantile;
  }
}

static double
weight_at(GraftWeighting weighting, double sigma)
{
  if (weighting == GRAFT_WEIGHTING_SIGMA_SQRT)
    return 1 / (sigma * sigma);
  return weighting == GRAFT_WEIGHTING_COSMAP ? 2 / (G_PI * (1 - 2 * sigma + 2 * sigma * sigma)) : 1;
}

static GraftNoiseLevel
noise_level(const GraftScheduler *scheduler, double quantile, gint64 tokens)
{
  const Flow *self = (const Flow *) scheduler;
  double progress = CLAMP(progress_at(&self->overrides, quantile), 0, 1);
  double shift = self->overrides.dynamic_shift == GRAFT_TOGGLE_ON ? dynamic_shift(self, tokens)
                                                                  : self->overrides.shift;
  float timestep =
    (float) (GRAFT_N_TIMESTEPS * shifted(1 - progress * (1 - 1.0 / GRAFT_N_TIMESTEPS), shift));
  float sigma = timestep / GRAFT_N_TIMESTEPS;

  return (GraftNoiseLevel){
    timestep, {1 - sigma, sigma}, {-1, 1}, (float) weight_at(self->overrides.weighting, sigma)};
}

/* Evenly spaced from 1 to the least shifted σ, shifted again, and rounded to a thousandth. */
static double
snapped_sigma(double shift, int index, int count)
{
  double least = shifted(1.0 / GRAFT_N_TIMESTEPS, shift);
  double sigma = shifted(1 - (1 - least) * index / MAX(count - 1, 1), shift);

  return index < count ? MAX(round(sigma * GRAFT_N_TIMESTEPS), 1) / GRAFT_N_TIMESTEPS : 0;
}

/* Evenly spaced from 1 to 1/count, shifted, perhaps stretched to a set end, and then 0. */
static double
sampling_sigma(const Flow *self, int index, int count, gint64 tokens)
{
  double shift = !self->dynamic                 ? self->shift
                 : self->sampling_shift != NULL ? self->sampling_shift(tokens, count)
                                                : dynamic_shift(self, tokens);
  double sigma = shifted(1 - (double) index / count, shift), last = shifted(1.0 / count, shift);

  if (self->snaps)
    return snapped_sigma(shift, index, count);
  if (self->terminal > 0 && index > 0 && index < count)
    sigma = 1 - (1 - sigma) * (1 - self->terminal) / (1 - last);
  return sigma;
}

/* Euler's step, which is a mixture of x and the estimate of the clean latents. */
static GraftSamplerStep
sampler_step(const GraftScheduler *scheduler, int index, int count, gint64 tokens)
{
  const Flow *self = (const Flow *) scheduler;
  double now = sampling_sigma(self, index, count, tokens),
         next = sampling_sigma(self, index + 1, count, tokens);

  return (GraftSamplerStep){
    .timestep = (float) now * GRAFT_N_TIMESTEPS,
    .clean_from_x = 1,
    .clean_from_prediction = (float) -now,
    .from_x = (float) (next / now),
    .from_clean = (float) (1 - next / now),
  };
}

static json_t *
describe_sampler(const GraftScheduler *scheduler)
{
  const Flow *self = (const Flow *) scheduler;

  /* clang-format off */
  return json_pack("{s:s, s:i, s:f, s:b, s:i, s:i, s:f, s:f, s:o}",
                   "_class_name", "FlowMatchEulerDiscreteScheduler",
                   "num_train_timesteps", GRAFT_N_TIMESTEPS,
                   "shift", self->shift,
                   "use_dynamic_shifting", self->dynamic,
                   "base_image_seq_len", self->tokens[0],
                   "max_image_seq_len", self->tokens[1],
                   "base_shift", self->log_shifts[0],
                   "max_shift", self->log_shifts[1],
                   "shift_terminal", self->terminal > 0 ? json_real(self->terminal) : json_null());
  /* clang-format on */
}

/* Left alone, training meets the noise levels that sampling will, most often the middle ones. */
static void
resolve_overrides(GraftOverrides *overrides, const Flow *self)
{
  if (overrides->timesteps == GRAFT_TIMESTEPS_AUTO)
    overrides->timesteps = GRAFT_TIMESTEPS_LOGIT_NORMAL;
  if (overrides->logit_deviation <= 0)
    overrides->logit_deviation = 1;
  if (overrides->dynamic_shift == GRAFT_TOGGLE_AUTO)
    overrides->dynamic_shift =
      self->dynamic && overrides->shift <= 0 ? GRAFT_TOGGLE_ON : GRAFT_TOGGLE_OFF;
  if (overrides->shift <= 0)
    overrides->shift = self->dynamic ? 1 : self->shift;
}

GraftScheduler *
graft_flow_new(GraftConfig *config, GraftOverrides *overrides, GraftSamplingShift *sampling_shift,
               GError **error)
{
  Flow self = {
    .parent = {noise_level, sampler_step, describe_sampler, .is_flow = TRUE},
    .sampling_shift = sampling_shift,
    .dynamic = graft_config_flag(config, "use_dynamic_shifting", FALSE),
    .shift = graft_config_positive(config, "shift", 1),
    .terminal = graft_config_number(config, "shift_terminal", 0),
    .tokens = {graft_config_int(config, "base_image_seq_len", 256, 1, 1 << 20),
               graft_config_int(config, "max_image_seq_len", 4096, 1, 1 << 20)},
    .log_shifts = {graft_config_number(config, "base_shift", 0.5),
                   graft_config_number(config, "max_shift", 1.15)},
  };

  graft_config_require(config, "max_image_seq_len", self.tokens[1] > self.tokens[0]);
  graft_config_require(config, "shift_terminal", self.terminal >= 0 && self.terminal < 1);
  graft_config_expect(config, "{\"num_train_timesteps\": 1000, \"invert_sigmas\": false,"
                              " \"time_shift_type\": \"exponential\"}");
  if (!graft_config_check(config, error))
    return NULL;
  resolve_overrides(overrides, &self);
  self.overrides = *overrides;
  return g_memdup2(&self, sizeof self);
}

void
graft_flow_snap_to_timesteps(GraftScheduler *scheduler)
{
  ((Flow *) scheduler)->snaps = TRUE;
}

static GraftSamplerStep
unipc_step(const GraftScheduler *scheduler, int index, int count, gint64 tokens)
{
  return graft_unipc_step(index, count, ((const Flow *) scheduler)->shift, 1,
                          1.0 / GRAFT_N_TIMESTEPS);
}

static json_t *
describe_unipc(const GraftScheduler *scheduler)
{
  /* clang-format off */
  return json_pack("{s:s, s:i, s:s, s:b, s:f, s:i, s:s}",
                   "_class_name", "UniPCMultistepScheduler",
                   "num_train_timesteps", GRAFT_N_TIMESTEPS,
                   "prediction_type", "flow_prediction",
                   "use_flow_sigmas", TRUE,
                   "flow_shift", ((const Flow *) scheduler)->shift,
                   "solver_order", 2,
                   "solver_type", "bh2");
  /* clang-format on */
}

GraftScheduler *
graft_flow_unipc_new(GraftConfig *config, GraftOverrides *overrides, GError **error)
{
  Flow *self = (Flow *) graft_flow_new(config, &(GraftOverrides){0}, NULL, error);

  if (self == NULL)
    return NULL;
  self->parent.sampler_step = unipc_step;
  self->parent.describe_sampler = describe_unipc;
  self->dynamic = FALSE;
  self->shift = graft_config_positive(config, "flow_shift", self->shift);
  resolve_overrides(overrides, self);
  self->overrides = *overrides;
  if (!graft_config_check(config, error))
    g_clear_pointer(&self, g_free);
  return (GraftScheduler *) self;
}
