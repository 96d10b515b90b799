#include "schedulers/scheduler.h"

#include <math.h>

static const char *const beta_schedules[] = {"linear", "scaled_linear", NULL};
static const char *const predictions[] = {"epsilon", "v_prediction", NULL};

typedef struct {
  GraftScheduler parent;
  double beta_start, beta_end;
  double min_snr;    /* γ, or 0 */
  gboolean scaled;   /* the betas are linear in their square roots */
  gboolean velocity; /* the target, rather than the noise */
  gboolean zero_snr; /* the last level is pure noise (Lin et al., 2024) */
  double signal[GRAFT_N_TIMESTEPS], noise[GRAFT_N_TIMESTEPS]; /* √ᾱ and √(1 − ᾱ) */
} Ddpm;

/* Min-SNR (Hang et al., 2023). */
static double
weight_at(const Ddpm *self, double signal, double noise)
{
  double ratio = pow(signal / noise, 2);
  return self->min_snr > 0 ? MIN(ratio, self->min_snr) / (ratio + (self->velocity ? 1 : 0)) : 1;
}

static GraftNoiseLevel
noise_level(const GraftScheduler *scheduler, double quantile, gint64 tokens)
{
  const Ddpm *self = (const Ddpm *) scheduler;
  int t = (int) (quantile * GRAFT_N_TIMESTEPS);
  gboolean pure = self->zero_snr && t == GRAFT_N_TIMESTEPS - 1;
  float signal = pure ? 0 : (float) self->signal[t], noise = pure ? 1 : (float) self->noise[t];

  return (GraftNoiseLevel){
    .timestep = (float) t,
    .input = {signal, noise},
    .target = self->velocity ? (GraftMixture){-noise, signal} : (GraftMixture){0, 1},
    .weight = (float) weight_at(self, signal, noise),
  };
}

/* Evenly spaced, from the noisiest down to one step short of 0. */
static int
sampling_timestep(int index, int count)
{
  return (int) rint((count - index) * ((GRAFT_N_TIMESTEPS - 1.0) / count));
}

static double
log_signal_to_noise(const Ddpm *self, int t)
{
  return log(self->signal[t] / self->noise[t]);
}

/* Lu et al., 2022, algorithm 2. The first step has no history; the last gives the estimate. */
static GraftSamplerStep
sampler_step(const GraftScheduler *scheduler, int index, int count, gint64 tokens)
{
  const Ddpm *self = (const Ddpm *) scheduler;
  int now = sampling_timestep(index, count);
  GraftSamplerStep step = {
    .timestep = (float) now,
    .clean_from_x = (float) (self->velocity ? self->signal[now] : 1 / self->signal[now]),
    .clean_from_prediction = (float) (-self->noise[now] / (self->velocity ? 1 : self->signal[now])),
    .from_clean = 1,
  };

  if (index + 1 == count)
    return step;

  int next = sampling_timestep(index + 1, count);
  double h = log_signal_to_noise(self, next) - log_signal_to_noise(self, now);
  double gain = -self->signal[next] * expm1(-h), lead = 0;

  if (index > 0)
    lead = h / (2 * (log_signal_to_noise(self, now) -
                     log_signal_to_noise(self, sampling_timestep(index - 1, count))));
  step.from_x = (float) (self->noise[next] / self->noise[now]);
  step.from_clean = (float) (gain * (1 + lead));
  step.from_previous = (float) (-gain * lead);
  return step;
}

static json_t *
describe_sampler(const GraftScheduler *scheduler)
{
  const Ddpm *self = (const Ddpm *) scheduler;

  /* clang-format off */
  return json_pack("{s:s, s:i, s:f, s:f, s:s, s:s, s:s, s:i, s:s, s:s, s:s, s:i, s:b}",
                   "_class_name", "DPMSolverMultistepScheduler",
                   "num_train_timesteps", GRAFT_N_TIMESTEPS,
                   "beta_start", self->beta_start,
                   "beta_end", self->beta_end,
                   "beta_schedule", beta_schedules[self->scaled],
                   "prediction_type", predictions[self->velocity],
                   "algorithm_type", "dpmsolver++",
                   "solver_order", 2,
                   "solver_type", "midpoint",
                   "timestep_spacing", "linspace",
                   "final_sigmas_type", "zero",
                   "steps_offset", 1,
                   "rescale_betas_zero_snr", self->zero_snr);
  /* clang-format on */
}

/* Moves and stretches the signal so that it ends at 0. The sampler needs its logarithm, so the
 * table keeps a trace there, as that of diffusers does. */
static void
end_in_pure_noise(Ddpm *self)
{
  double first = self->signal[0], last = self->signal[GRAFT_N_TIMESTEPS - 1];

  for (int t = 0; t < GRAFT_N_TIMESTEPS; t++) {
    self->signal[t] =
      t + 1 < GRAFT_N_TIMESTEPS ? (self->signal[t] - last) * first / (first - last) : 0x1p-12;
    self->noise[t] = sqrt(1 - self->signal[t] * self->signal[t]);
  }
}

GraftScheduler *
graft_ddpm_new(GraftConfig *config, GraftOverrides *overrides, GError **error)
{
  g_autofree Ddpm *self = g_new0(Ddpm, 1);
  double kept = 1;

  self->parent = (GraftScheduler){noise_level, sampler_step, describe_sampler, .is_flow = FALSE};
  self->beta_start = graft_config_positive(config, "beta_start", 0.0001);
  self->beta_end = graft_config_positive(config, "beta_end", 0.02);
  self->scaled = graft_config_choice(config, "beta_schedule", beta_schedules);
  if (overrides->prediction == GRAFT_PREDICTS_AUTO)
    overrides->prediction =
      GRAFT_PREDICTS_NOISE + graft_config_choice(config, "prediction_type", predictions);
  if (overrides->zero_snr == GRAFT_TOGGLE_AUTO)
    overrides->zero_snr = graft_config_flag(config, "rescale_betas_zero_snr", FALSE)
                            ? GRAFT_TOGGLE_ON
                            : GRAFT_TOGGLE_OFF;
  self->min_snr = overrides->min_snr;
  self->velocity = overrides->prediction == GRAFT_PREDICTS_VELOCITY;
  self->zero_snr = overrides->zero_snr == GRAFT_TOGGLE_ON;
  graft_config_require(config, "beta_start", self->beta_start < 0.1);
  graft_config_require(config, "beta_end", self->beta_end < 0.1);
  graft_config_expect(config, "{\"num_train_timesteps\": 1000, \"trained_betas\": null}");
  if (!graft_config_check(config, error))
    return NULL;
  if (self->zero_snr && !self->velocity) {
    (void) graft_refuse_option(error, "zero-snr",
                               _("A model that ends in pure noise cannot predict that noise. Set "
                                 "--prediction to velocity, or --zero-snr to off."));
    return NULL;
  }

  for (int t = 0; t < GRAFT_N_TIMESTEPS; t++) {
    double along = t / (GRAFT_N_TIMESTEPS - 1.0), power = self->scaled ? 2 : 1;
    double beta =
      pow((1 - along) * pow(self->beta_start, 1 / power) + along * pow(self->beta_end, 1 / power),
          power);

    /* Models were trained with these tables in fp32, where 1 − ᾱ is coarse for small t. */
    kept *= (float) (1 - beta);
    self->signal[t] = sqrt((double) (float) kept);
    self->noise[t] = sqrt(1 - (double) (float) kept);
  }
  if (self->zero_snr)
    end_in_pure_noise(self);
  return &g_steal_pointer(&self)->parent;
}
