/* How long a step and each phase will take. These are estimates. */
#include "plan/timing.h"
#include "train/setup/workload.h"
#include "vision/segment.h"

/* For a forecast's times[@index]. */
static GraftSpeeds
speeds_at(const GraftDevice *device, gsize index)
{
  return index == 0 ? device->backend->speeds(device->backend, device->precision)
                    : graft_gpu_speeds(&graft_modelled_gpus[index - 1], device->precision);
}

/* Adds a plan that runs so many @times in a step. */
static void
add_to_step(GraftForecast *forecast, const GraftDevice *device, const GraftArrangement *arrangement,
            GraftEntry entry, double times)
{
  g_autoptr(GraftPlan) bound = graft_arrangement_bind(arrangement, &entry);
  const GraftStageMemory *stage = &arrangement->stages[entry.stage];
  double from_disk = (double) stage->cold / (double) MAX(stage->streamed, 1);
  GraftTiming timing = {0};

  for (gsize i = 0; i < G_N_ELEMENTS(forecast->times); i++) {
    GraftSpeeds speeds = speeds_at(device, i);

    timing = graft_plan_time(bound, graft_budget_speeds(stage, speeds));
    forecast->times[i].seconds += times * timing.seconds;
    forecast->times[i].waiting += times * timing.waiting;
  }
  forecast->upload_per_step += (guint64) (times * (double) timing.uploaded);
  forecast->disk_read_per_step += (guint64) (times * from_disk * (double) timing.fetched);
  forecast->flops_per_step += times * graft_graph_flops(entry.plan->graph);
}

static void
add_transfer(GraftForecast *forecast, const GraftDevice *device, double bytes)
{
  for (gsize i = 0; i < G_N_ELEMENTS(forecast->times); i++) {
    GraftSpeeds speeds = speeds_at(device, i);

    forecast->times[i].seconds += bytes / speeds.link;
    forecast->times[i].waiting += bytes / speeds.link;
  }
}

/* Round a ring, each replica sends nearly all gradients twice. The network is taken to be as fast
 * as a GPU's link. */
static void
add_all_reduce(GraftForecast *forecast, const GraftSetup *setup)
{
  add_transfer(forecast, setup->device,
               2 * (1 - 1.0 / forecast->replicas) * (double) graft_summed_bytes(setup));
}

static void
add_step(GraftForecast *forecast, const GraftSetup *setup, const GraftArrangement *arrangement,
         const GraftWorkload *workload)
{
  const GraftOptions *options = setup->options;
  double batches = (double) options->accumulate * (double) workload->counts.loaders;
  double samples = batches * options->batch_size;
  double uncached = options->cache_latents == GRAFT_TOGGLE_ON ? 0 : samples;
  const struct {
    GraftWorkKind kind;
    double times;
  } rows[] = {
    {GRAFT_WORK_TRAIN, batches},
    {GRAFT_WORK_MODULATIONS, samples / GRAFT_MODULATION_ROWS},
    {GRAFT_WORK_ENCODE_TEXT,
     options->cache_text == GRAFT_TOGGLE_ON || options->train_text_encoder ? 0 : samples},
    {GRAFT_WORK_ENCODE_IMAGE, (double) workload->counts.vae_runs * uncached},
    {GRAFT_WORK_EMBED_IMAGE, uncached},
  };

  for (gsize i = 0; i < G_N_ELEMENTS(rows); i++) {
    const GraftPlan *plan = workload->largest[rows[i].kind];

    if (plan == NULL || rows[i].times == 0)
      continue;
    add_to_step(forecast, setup->device, arrangement,
                (GraftEntry){plan, .stage = graft_pipeline_stage(setup->pipeline, rows[i].kind)},
                rows[i].times);
    if (rows[i].kind == GRAFT_WORK_TRAIN)
      forecast->blocks = (int) plan->graph->n_blocks;
  }
  if (graft_model_trains_both_experts(setup->model)) { /* they change places once */
    gsize resident = arrangement->stages[GRAFT_STAGE_DENOISER].resident.size;

    add_transfer(forecast, setup->device, (double) resident);
    forecast->upload_per_step += resident;
  }

  GraftPlanSettings settings = setup->pipeline->settings;
  forecast->recomputed_blocks = (int) MIN(settings.recomputed_blocks, (guint) forecast->blocks);
  forecast->elementwise_blocks =
    MAX(0, (int) MIN(settings.elementwise_blocks, (guint) forecast->blocks) -
             forecast->recomputed_blocks);
}

/* For the largest plan of its @kind, so many @times. */
static double
time_work(const GraftSetup *setup, const GraftArrangement *arrangement,
          const GraftWorkload *workload, GraftPhase phase, GraftWorkKind kind, guint64 times)
{
  int stage = graft_pipeline_stage(
    phase == GRAFT_PHASE_SAMPLING ? graft_setup_sampling_pipeline(setup) : setup->pipeline, kind);
  GraftBackend *backend = setup->device->backend;
  GraftEntry entry = {workload->largest[kind], .stage = stage};

  if (entry.plan == NULL || times == 0)
    return 0;

  g_autoptr(GraftPlan) bound = graft_arrangement_bind(arrangement, &entry);
  GraftDataType precision = setup->device->precision;
  if (stage == GRAFT_STAGE_TEXT || stage == GRAFT_STAGE_IMAGES)
    precision = graft_safe_precision(precision);

  GraftSpeeds speeds =
    graft_budget_speeds(&arrangement->stages[stage], backend->speeds(backend, precision));
  return (double) times * graft_plan_time(bound, speeds).seconds;
}

static void
add_durations(GraftForecast *forecast, const GraftSetup *setup, const GraftArrangement *arrangement,
              const GraftWorkload *workload)
{
  const GraftOptions *options = setup->options;
  const GraftDataCounts *counts = &workload->counts;
  guint64 validation = graft_count_occasions(options, options->validate_every) * counts->validation,
          generated = graft_count_samples(options);
  gboolean latents = options->cache_latents == GRAFT_TOGGLE_ON,
           text = options->cache_text == GRAFT_TOGGLE_ON;
  guint64 passes = setup->task->count_passes(setup, counts->bucket);

  /* A short run does not get to see every image. */
  guint64 seen =
    counts->loaders * options->steps * options->accumulate * graft_options_global_batch(options) +
    MIN(validation, counts->validation);
  const struct {
    GraftPhase phase;
    GraftWorkKind kind;
    guint64 times;
  } rows[] = {
    {latents ? GRAFT_PHASE_CACHING : GRAFT_PHASE_VALIDATING, GRAFT_WORK_ENCODE_IMAGE,
     latents ? MIN(counts->crops, counts->vae_runs * seen) : validation},
    {text ? GRAFT_PHASE_CACHING : GRAFT_PHASE_VALIDATING, GRAFT_WORK_ENCODE_TEXT,
     text ? MIN(counts->captions, seen) : validation},
    {GRAFT_PHASE_GENERATING_CLASS, GRAFT_WORK_PREDICT,
     counts->generated * setup->model->defaults.sample_steps},
    {GRAFT_PHASE_GENERATING_CLASS, GRAFT_WORK_DECODE_IMAGE, counts->generated},
    {GRAFT_PHASE_VALIDATING, GRAFT_WORK_EVALUATE, validation},
    {GRAFT_PHASE_SAMPLING, GRAFT_WORK_PREDICT, generated * passes},
    {GRAFT_PHASE_SAMPLING, GRAFT_WORK_DECODE_IMAGE, generated},
  };

  forecast->phases[GRAFT_PHASE_TRAINING].seconds = forecast->times[0].seconds * options->steps;
  for (gsize i = 0; i < G_N_ELEMENTS(rows); i++)
    forecast->phases[rows[i].phase].seconds +=
      time_work(setup, arrangement, workload, rows[i].phase, rows[i].kind, rows[i].times);
  forecast->phases[GRAFT_PHASE_CACHING].seconds /= forecast->replicas;
}

/* DINOv2 Small on the CPU. Finding the subject takes the larger pass, and embedding it the smaller
 * once more. */
static double
time_scoring(const GraftSetup *setup)
{
  const double embedding = 12.3e9, finding = 63e9, flops_per_thread = 80e9;
  const GraftCollection *dataset = setup->data.main;
  double samples = (double) graft_count_samples(setup->options);
  double images = dataset != NULL ? MIN(dataset->items->len, GRAFT_MOST_SCORED_IMAGES) : 0;
  double flops = (samples + images) * embedding;

  if (dataset != NULL && graft_collection_has_masks(dataset))
    flops = 2 * flops + (samples + MIN(images, GRAFT_SAMPLED_MASKS)) * finding;
  return flops / (flops_per_thread * graft_options_threads(setup->options));
}

void
graft_forecast_add_times(GraftForecast *forecast, const GraftSetup *setup,
                         const GraftArrangement *arrangement, const GraftWorkload *workload)
{
  add_step(forecast, setup, arrangement, workload);
  add_all_reduce(forecast, setup);
  add_durations(forecast, setup, arrangement, workload);
  if (workload->scoring == GRAFT_SCORING_ON)
    forecast->phases[GRAFT_PHASE_SCORING].seconds = time_scoring(setup);
}

double
graft_forecast_seconds(const GraftForecast *forecast, int step, int steps)
{
  double seconds = forecast->phases[GRAFT_PHASE_CACHING].seconds;

  if (step == 0)
    seconds += forecast->phases[GRAFT_PHASE_GENERATING_CLASS].seconds;
  for (int phase = GRAFT_PHASE_TRAINING; phase < GRAFT_FORECAST_PHASES; phase++)
    seconds += forecast->phases[phase].seconds * (steps - step) / MAX(steps, 1);
  return seconds;
}
