#include "train/forecast.h"

#include "base/file.h"
#include "base/host.h"
#include "plan/timing.h"
#include "train/checkpoint.h"
#include "train/feeder.h"
#include "train/rollout.h"
#include "train/run-folder.h"
#include "train/setup.h"

/* The libraries, oneDNN's generated code and the tokenizer. */
#define PROGRAM_BYTES (64 * GRAFT_MIB)

/* The driver, cuBLAS and pinned memory. An estimate. */
#define CUDA_PROGRAM_BYTES (1024 * GRAFT_MIB)

/* A picture's entry in the roster, the ranking and the collection, with a caption of usual length.
 */
#define PICTURE_BYTES 2048

/* All that the forecast knows of the pictures. */
typedef struct {
  guint64 pictures, captions;
  guint64 crops;    /* that the VAE encodes, those of references too */
  guint64 latents;  /* floats in those, and in one more of each picture for validation */
  guint64 drawn;    /* class pictures */
  guint64 probes;   /* in one validation */
  guint64 largest;  /* in pixels, as stored */
  guint64 joined;   /* the most pictures in one sample, with its references */
  guint64 feeds;    /* 2 if every batch is joined by one of class pictures */
  GraftSize bucket; /* the largest */
} Census;

static void
count_collection(Census *census, const GraftSetup *setup, const GraftCollection *collection)
{
  const GraftOptions *options = setup->options;
  guint64 encodings = graft_model_has_opening(setup->model) ? 2 : 1;

  census->pictures += collection->items->len;
  census->drawn += collection->drawn->len;
  census->bucket = graft_size_larger(census->bucket, collection->largest);
  for (guint i = 0; i < collection->items->len; i++) {
    const GraftItem *item = collection->items->pdata[i];
    const GraftPicture *picture = item->picture;
    gboolean wanders = options->crop == GRAFT_CROP_RANDOM ||
                       (picture->video != NULL && options->clip_window != GRAFT_WINDOW_START);
    guint64 variants = MAX(wanders ? options->variants : 1, options->flip ? 2 : 1);

    census->captions +=
      (guint64) g_strv_length(item->lines) * (options->shuffle_tags ? options->variants : 1);
    census->crops += variants * item->n_buckets * (encodings + picture->n_references);
    for (int b = 0; b < item->n_buckets; b++)
      census->latents += (variants + 1) * (graft_opening_count(setup->model, item->buckets[b]) +
                                           2 * graft_latent_count(setup->model, item->buckets[b]) *
                                             (1 + picture->n_references));
    census->joined = MAX(census->joined, 1UL + picture->n_references);
    census->largest = MAX(census->largest, (guint64) picture->size.width * picture->size.height);
  }
}

static Census
take_census(const GraftSetup *setup)
{
  const GraftGathering *pictures = &setup->pictures;
  Census census = {.probes = GRAFT_MIN_PROBES,
                   .joined = 1,
                   .feeds = pictures->prior != NULL ? 2 : 1,
                   .bucket = graft_setup_usual_size(setup)};

  if (pictures->main == NULL)
    return census;

  g_autoptr(GPtrArray) probed = graft_collection_list_probed(pictures->main, GRAFT_MIN_PROBES);
  census.probes = MAX(probed->len, GRAFT_MIN_PROBES);
  count_collection(&census, setup, pictures->main);
  if (pictures->prior != NULL)
    count_collection(&census, setup, pictures->prior);
  return census;
}

static guint64
frozen_bytes(const GraftPlan *plan)
{
  guint64 bytes = 0;

  for (guint i = 0; i < plan->graph->tensors->len; i++) {
    const GraftTensor *tensor = plan->graph->tensors->pdata[i];
    bytes += tensor->role == GRAFT_ROLE_FROZEN ? graft_bytes(tensor) : 0;
  }
  return bytes;
}

/* The engine keeps a second copy of the instructions, with the copies among them. */
static guint64
bookkeeping_bytes(const GraftPlan *plan)
{
  return plan->graph->tensors->len * (sizeof(GraftTensor) + 64) +
         plan->graph->nodes->len * sizeof(GraftNode) +
         2 * (plan->instructions->len * sizeof(GraftInstruction) +
              plan->buffers->len * sizeof(GraftBuffer));
}

typedef struct {
  Census census;
  guint64 frozen[GRAFT_WORK_UPDATE + 1], arena[GRAFT_WORK_UPDATE + 1]; /* for each kind of work */
  guint64 bookkeeping;
  const GraftPlan *hardest[GRAFT_WORK_UPDATE + 1]; /* of each kind; NULL if the run has none */
} Survey;

static void
survey_pipeline(Survey *survey, const GraftPipeline *pipeline)
{
  GHashTableIter iter;
  const GraftWork *work;
  const GraftPlan *plan;

  g_hash_table_iter_init(&iter, pipeline->plans);
  while (g_hash_table_iter_next(&iter, (gpointer *) &work, (gpointer *) &plan)) {
    survey->frozen[work->kind] = MAX(survey->frozen[work->kind], frozen_bytes(plan));
    survey->arena[work->kind] = MAX(survey->arena[work->kind], plan->arena_size);
    survey->bookkeeping += bookkeeping_bytes(plan);
    if (work->kind == GRAFT_WORK_ADAPT)
      survey->bookkeeping += (pipeline->is_view ? 1 : survey->census.feeds) * sizeof(float) *
                             GRAFT_TIMETABLE_ROWS * pipeline->model->adaptation_width;

    const GraftPlan **hardest = &survey->hardest[work->kind];
    gboolean draws = work->kind == GRAFT_WORK_PREDICT || work->kind == GRAFT_WORK_DECODE_IMAGE;
    if ((!pipeline->is_view || draws) &&
        (*hardest == NULL || graft_graph_flops(plan->graph) > graft_graph_flops((*hardest)->graph)))
      *hardest = plan;
  }
}

static Survey
survey_plans(const GraftSetup *setup)
{
  Survey survey = {.census = take_census(setup)};

  survey_pipeline(&survey, setup->pipeline);
  if (setup->view != NULL)
    survey_pipeline(&survey, setup->view);
  if (setup->untrained != NULL)
    survey_pipeline(&survey, setup->untrained);
  return survey;
}

/* On the processor, what @phase has mapped of the model. Encoders rest once their caches are
 * filled, and the decoder once it has drawn. */
static guint64
mapped_bytes(const GraftSetup *setup, const guint64 *frozen, GraftPhase phase)
{
  const GraftOptions *options = setup->options;
  guint64 mapped = setup->model->parts[GRAFT_PART_DENOISER].bytes;
  guint64 for_pictures = frozen[GRAFT_WORK_ENCODE_IMAGE] + frozen[GRAFT_WORK_ENCODE_OPENING];

  if (phase == GRAFT_PHASE_LOADING)
    return 0;
  if (phase == GRAFT_PHASE_CACHING)
    return frozen[GRAFT_WORK_ENCODE_TEXT] + for_pictures;
  if (phase == GRAFT_PHASE_SAMPLING || phase == GRAFT_PHASE_DRAWING_CLASS)
    mapped += frozen[GRAFT_WORK_DECODE_IMAGE];
  if (setup->extras.preview_model != NULL)
    mapped += frozen[GRAFT_WORK_PREDICT];
  if (options->cache_text != GRAFT_TOGGLE_ON)
    mapped += frozen[GRAFT_WORK_ENCODE_TEXT];
  if (options->cache_latents != GRAFT_TOGGLE_ON ||
      (phase == GRAFT_PHASE_SAMPLING && graft_model_has_opening(setup->model)))
    mapped += for_pictures;
  return mapped;
}

static guint64
batch_bytes(const GraftSetup *setup, const Census *census)
{
  GraftSize bucket = census->bucket;
  guint64 each = 6 * graft_latent_count(setup->model, bucket) +
                 2 * graft_opening_count(setup->model, bucket) +
                 2 * graft_text_count(setup->model, setup->model->text.capacity);

  if (setup->options->cache_latents != GRAFT_TOGGLE_ON) /* decoded ahead of the encoder */
    each += census->joined * 3 * graft_size_pixels(bucket);

  /* A picture exists three times on its way in: as stored, upright, and without alpha. */
  return sizeof(float) *
           (census->feeds * setup->options->batch_size * each + 6 * graft_size_pixels(bucket)) +
         11 * census->largest + census->pictures * PICTURE_BYTES;
}

/* What a checkpoint holds of the adapter and the optimiser, and RAM does while one is written. */
static guint64
state_bytes(const GraftSetup *setup)
{
  return graft_optimiser_layout_saved(setup->lora->optimiser) * sizeof(float);
}

/* What replicas add up in each step, by way of RAM unless NCCL does it. */
static guint64
summed_bytes(const GraftSetup *setup)
{
  return setup->options->replicas > 1 ? setup->lora->elements * sizeof(float) : 0;
}

/* Of something that happens @every so many steps, and at both ends. */
static guint64
count_turns(const GraftOptions *options, int every)
{
  return every > 0 ? graft_divide_up(options->steps, every) + 1 : 0;
}

static guint64
count_drawings(const GraftOptions *options)
{
  return graft_options_can_sample(options)
           ? count_turns(options, options->sample_every) *
               (g_strv_length(options->sample_prompts) + MAX(options->rollouts, 0))
           : 0;
}

static guint64
checkpoint_bytes(const GraftSetup *setup)
{
  const GraftOptions *options = setup->options;
  guint64 lora = setup->lora->elements * sizeof(float) + setup->lora->adapters->len * 512UL;
  guint64 checkpoints =
    options->checkpoint_every > 0 ? graft_divide_up(options->steps, options->checkpoint_every) : 1;
  guint64 kept =
    options->keep_checkpoints > 0 ? MIN(checkpoints, options->keep_checkpoints + 1UL) : checkpoints;
  guint64 results = graft_model_acts(setup->model) ? 2 : 1; /* the policy's folder has it again */
  guint64 bytes = (kept + results) * lora + (options->validate_every > 0 ? 2 * lora : 0) +
                  MIN(checkpoints, GRAFT_KEPT_STATES + 1) * state_bytes(setup);

  if (options->resume && options->output != NULL) {
    g_autoptr(GArray) written = graft_run_list_steps(options, ".safetensors");
    bytes -= MIN(written->len, kept) * lora;
  }
  return bytes;
}

static guint64
cache_bytes(const GraftSetup *setup, const Census *census)
{
  const GraftOptions *options = setup->options;
  guint64 floats = 0;

  if (options->cache_latents == GRAFT_TOGGLE_ON)
    floats += census->latents;
  if (options->cache_text == GRAFT_TOGGLE_ON)
    floats += census->captions * graft_text_count(setup->model, setup->model->text.capacity);
  return floats * sizeof(float);
}

static void
add_disk(GraftForecast *forecast, const GraftSetup *setup, const Census *census)
{
  const GraftOptions *options = setup->options;
  GraftPhaseNeeds *phases = forecast->phases;

  phases[GRAFT_PHASE_LOADING].disk = graft_model_conversion_bytes(setup->model);
  if (setup->extras.preview_model != NULL)
    phases[GRAFT_PHASE_LOADING].disk += graft_model_conversion_bytes(setup->extras.preview_model);
  phases[GRAFT_PHASE_CACHING].disk = cache_bytes(setup, census);
  phases[GRAFT_PHASE_DRAWING_CLASS].disk =
    census->drawn * 3 * census->bucket.width * census->bucket.height;
  phases[GRAFT_PHASE_TRAINING].disk =
    options->steps * (64 + 48UL * options->accumulate * graft_options_global_batch(options));
  phases[GRAFT_PHASE_SAMPLING].disk =
    count_drawings(options) * 3 * graft_size_pixels(graft_setup_usual_size(setup));
  phases[GRAFT_PHASE_SAVING].disk = checkpoint_bytes(setup) + census->pictures * PICTURE_BYTES;
  for (int phase = 0; phase < GRAFT_FORECAST_PHASES; phase++) {
    forecast->disk += phases[phase].disk;
    forecast->run_folder += phase > GRAFT_PHASE_CACHING ? phases[phase].disk : 0;
  }
}

static guint64
add_up(const GraftMemoryUse *use)
{
  return use->weights + use->arena + use->adapter + use->other;
}

static guint64
less(guint64 bytes, guint64 taken)
{
  return bytes - MIN(bytes, taken);
}

/* What the host needs whatever the engine does. */
static GraftMemoryUse
fixed_ram(const GraftSetup *setup, const Survey *survey)
{
  gboolean on_card = setup->device->card >= 0;
  GraftMemoryUse use = {
    .weights = on_card ? 0
                       : MAX(mapped_bytes(setup, survey->frozen, GRAFT_PHASE_CACHING),
                             mapped_bytes(setup, survey->frozen, GRAFT_PHASE_SAMPLING)),
    .adapter = state_bytes(setup) + summed_bytes(setup) + graft_extras_size(&setup->extras),
    .other = PROGRAM_BYTES + (on_card ? CUDA_PROGRAM_BYTES : 0) +
             batch_bytes(setup, &survey->census) + survey->bookkeeping,
    .free = setup->device->host_budget,
  };

  if (graft_model_has_clips(setup->model)) /* its VAE's kernels are copied, to slice them in time */
    use.other += setup->model->parts[GRAFT_PART_VAE].bytes;
  if (graft_model_acts(setup->model))
    use.other += graft_rollout_count_bytes(graft_setup_drawing_pipeline(setup), setup->options);
  use.total = add_up(&use);
  return use;
}

GraftBudget
graft_forecast_budget(const GraftDevice *device, guint64 fixed)
{
  guint64 host = less(device->host_budget, fixed);

  if (device->card >= 0)
    return (GraftBudget){less(device->budget, device->backend->overhead), host};
  return (GraftBudget){host, host};
}

guint64
graft_forecast_fixed_ram(const GraftSetup *setup)
{
  Survey survey = survey_plans(setup);
  return fixed_ram(setup, &survey).total;
}

/* What another stage needs beyond the denoiser's counts among the rest. */
GraftMemoryUse
graft_forecast_vram(const GraftDevice *device, const GraftArrangement *arrangement)
{
  const GraftStageMemory *stage = &arrangement->stages[GRAFT_STAGE_DENOISING];
  GraftMemoryUse use = {
    .weights = arrangement->staying.size + stage->residence.size + stage->ring + stage->unpacked,
    .arena = stage->arena,
    .adapter = arrangement->bank,
    .total = arrangement->total + device->backend->overhead,
    .free = device->budget,
  };

  use.other = use.total - add_up(&use);
  return use;
}

static void
add_memory(GraftForecast *forecast, const GraftSetup *setup, const GraftArrangement *arrangement)
{
  GraftMemoryUse *ram = &forecast->ram;

  ram->arena = arrangement->stash;
  if (setup->device->card >= 0) {
    forecast->vram = graft_forecast_vram(setup->device, arrangement);
    forecast->driver_bytes = setup->device->driver_bytes;
    forecast->driver_measured = setup->device->driver.measured;
    ram->weights = arrangement->pinned.size;
  } else {
    forecast->reclaimable_ram = ram->weights;
    ram->adapter += arrangement->bank;
    ram->arena += arrangement->total - arrangement->bank;
  }
  ram->total = add_up(ram);
  for (GraftStage stage = 0; stage < GRAFT_N_STAGES; stage++)
    if (arrangement->stages[stage].arena > 0)
      forecast->stage_bytes[stage] = arrangement->bank + arrangement->staying.size +
                                     setup->device->backend->overhead +
                                     graft_stage_size(&arrangement->stages[stage]);
}

static gboolean
has_phase(const GraftSetup *setup, GraftPhase phase)
{
  const GraftOptions *options = setup->options;

  if (phase == GRAFT_PHASE_DRAWING_CLASS)
    return setup->untrained != NULL;
  if (phase == GRAFT_PHASE_CACHING)
    return options->cache_latents == GRAFT_TOGGLE_ON || options->cache_text == GRAFT_TOGGLE_ON;
  if (phase == GRAFT_PHASE_VALIDATING)
    return options->validate_every > 0;
  return phase != GRAFT_PHASE_SAMPLING || graft_options_can_sample(options);
}

static guint64
working_bytes(const Survey *survey, const GraftStageMemory *stage, GraftWorkKind kind)
{
  return survey->arena[kind] + stage->ring + stage->unpacked;
}

/* On a card, offloaded activations have their room from the start, and weights are pinned once the
 * caches are filled. On the processor, the arena takes RAM as far as work has reached into it. */
static GraftMemoryUse
ram_of_phase(const GraftForecast *forecast, const GraftSetup *setup,
             const GraftArrangement *arrangement, const Survey *survey, GraftPhase phase)
{
  const GraftStageMemory *stages = arrangement->stages;
  GraftMemoryUse use = forecast->ram;

  if (phase == GRAFT_PHASE_LOADING)
    use.other -= batch_bytes(setup, &survey->census);
  else if (phase != GRAFT_PHASE_SAVING)
    use.adapter -= state_bytes(setup); /* loading has it, to start or resume from */
  if (setup->device->card >= 0) {
    use.weights = phase > GRAFT_PHASE_CACHING ? use.weights : 0;
    return use;
  }
  use.weights = mapped_bytes(setup, survey->frozen, phase);
  if (phase == GRAFT_PHASE_LOADING)
    use.arena = 0;
  else if (phase == GRAFT_PHASE_CACHING)
    use.arena = MAX(working_bytes(survey, &stages[GRAFT_STAGE_TEXT], GRAFT_WORK_ENCODE_TEXT),
                    working_bytes(survey, &stages[GRAFT_STAGE_PICTURES], GRAFT_WORK_ENCODE_IMAGE));
  return use;
}

/* Adds a plan that runs so many @times in a step. */
static void
add_to_step(GraftForecast *forecast, const GraftDevice *device, const GraftArrangement *arrangement,
            GraftEntry entry, double times)
{
  g_autoptr(GraftPlan) routed = graft_arrangement_route(arrangement, &entry);
  const GraftStageMemory *stage = &arrangement->stages[entry.stage];
  double from_disk = (double) stage->cold / (double) MAX(stage->streamed, 1);
  GraftTiming timing = {0};

  for (gsize i = 0; i < G_N_ELEMENTS(forecast->times); i++) {
    GraftSpeeds speeds = i == 0
                           ? device->backend->speeds(device->backend, device->precision)
                           : graft_card_speeds(&graft_modelled_cards[i - 1], device->precision);

    timing = graft_plan_time(routed, graft_budget_speeds(stage, speeds));
    forecast->times[i].seconds += times * timing.seconds;
    forecast->times[i].waiting += times * timing.waiting;
  }
  forecast->upload_per_step += (guint64) (times * (double) timing.uploaded);
  forecast->disk_read_per_step += (guint64) (times * from_disk * (double) timing.fetched);
  forecast->flops_per_step += times * graft_graph_flops(entry.plan->graph);
}

/* Round a ring, each replica sends nearly all gradients twice. The network is taken to be as fast
 * as a card's link. */
static void
add_sum(GraftForecast *forecast, const GraftSetup *setup)
{
  const GraftDevice *device = setup->device;
  double sent = 2 * (1 - 1.0 / forecast->replicas) * (double) summed_bytes(setup);

  for (gsize i = 0; i < G_N_ELEMENTS(forecast->times); i++) {
    GraftSpeeds speeds = i == 0
                           ? device->backend->speeds(device->backend, device->precision)
                           : graft_card_speeds(&graft_modelled_cards[i - 1], device->precision);

    forecast->times[i].seconds += sent / speeds.link;
    forecast->times[i].waiting += sent / speeds.link;
  }
}

static void
add_step(GraftForecast *forecast, const GraftSetup *setup, const GraftArrangement *arrangement,
         const Survey *survey)
{
  const GraftOptions *options = setup->options;
  double batches = (double) options->accumulate * (double) survey->census.feeds;
  double samples = batches * options->batch_size;
  double uncached = options->cache_latents == GRAFT_TOGGLE_ON ? 0 : samples;
  const struct {
    GraftWorkKind kind;
    GraftStage stage;
    double times;
  } shares[] = {
    {GRAFT_WORK_TRAIN, GRAFT_STAGE_DENOISING, batches},
    {GRAFT_WORK_ADAPT, GRAFT_STAGE_TIMETABLE, samples / GRAFT_TIMETABLE_ROWS},
    {GRAFT_WORK_ENCODE_TEXT, GRAFT_STAGE_TEXT,
     options->cache_text == GRAFT_TOGGLE_ON || options->train_text_encoder ? 0 : samples},
    {GRAFT_WORK_ENCODE_IMAGE, GRAFT_STAGE_PICTURES,
     graft_model_has_opening(setup->model) ? 2 * uncached : uncached},
    {GRAFT_WORK_ENCODE_OPENING, GRAFT_STAGE_PICTURES, uncached},
  };

  for (gsize i = 0; i < G_N_ELEMENTS(shares); i++) {
    const GraftPlan *plan = survey->hardest[shares[i].kind];

    if (plan == NULL || shares[i].times == 0)
      continue;
    add_to_step(forecast, setup->device, arrangement, (GraftEntry){plan, .stage = shares[i].stage},
                shares[i].times);
    if (shares[i].kind == GRAFT_WORK_TRAIN)
      forecast->blocks = (int) plan->graph->n_blocks;
  }
  forecast->recomputed_blocks =
    (int) MIN(setup->pipeline->settings.recomputed_blocks, (guint) forecast->blocks);
}

/* For the hardest plan of its @kind, so many @times. */
static double
time_work(const GraftSetup *setup, const GraftArrangement *arrangement, const Survey *survey,
          GraftWorkKind kind, GraftStage stage, guint64 times)
{
  GraftBackend *backend = setup->device->backend;
  GraftEntry entry = {survey->hardest[kind], .stage = stage};

  if (entry.plan == NULL || times == 0)
    return 0;

  g_autoptr(GraftPlan) routed = graft_arrangement_route(arrangement, &entry);
  GraftDataType precision = setup->device->precision;
  if (stage == GRAFT_STAGE_TEXT || stage == GRAFT_STAGE_PICTURES)
    precision = graft_safe_precision(precision);

  GraftSpeeds speeds =
    graft_budget_speeds(&arrangement->stages[stage], backend->speeds(backend, precision));
  return (double) times * graft_plan_time(routed, speeds).seconds;
}

static void
add_durations(GraftForecast *forecast, const GraftSetup *setup, const GraftArrangement *arrangement,
              const Survey *survey)
{
  const GraftOptions *options = setup->options;
  const Census *census = &survey->census;
  guint64 probes = count_turns(options, options->validate_every) * census->probes,
          drawings = count_drawings(options);
  gboolean latents = options->cache_latents == GRAFT_TOGGLE_ON,
           text = options->cache_text == GRAFT_TOGGLE_ON;

  guint64 passes = graft_model_acts(setup->model)
                     ? graft_rollout_count_passes(setup->model, options, census->bucket)
                     : options->sample_steps;

  /* A short run does not get to see every picture. */
  guint64 seen =
    census->feeds * options->steps * options->accumulate * graft_options_global_batch(options) +
    MIN(probes, census->probes);
  const struct {
    GraftPhase phase;
    GraftWorkKind kind;
    GraftStage stage;
    guint64 times;
  } shares[] = {
    {latents ? GRAFT_PHASE_CACHING : GRAFT_PHASE_VALIDATING, GRAFT_WORK_ENCODE_IMAGE,
     GRAFT_STAGE_PICTURES,
     latents ? MIN(census->crops, graft_model_has_opening(setup->model) ? 2 * seen : seen)
             : probes},
    {text ? GRAFT_PHASE_CACHING : GRAFT_PHASE_VALIDATING, GRAFT_WORK_ENCODE_TEXT, GRAFT_STAGE_TEXT,
     text ? MIN(census->captions, seen) : probes},
    {GRAFT_PHASE_DRAWING_CLASS, GRAFT_WORK_PREDICT, GRAFT_STAGE_DENOISING,
     census->drawn * setup->model->defaults.sample_steps},
    {GRAFT_PHASE_DRAWING_CLASS, GRAFT_WORK_DECODE_IMAGE, GRAFT_STAGE_PICTURES, census->drawn},
    {GRAFT_PHASE_VALIDATING, GRAFT_WORK_EVALUATE, GRAFT_STAGE_DENOISING, probes},
    {GRAFT_PHASE_SAMPLING, GRAFT_WORK_PREDICT,
     setup->extras.preview_model != NULL ? GRAFT_STAGE_PREVIEW : GRAFT_STAGE_DENOISING,
     drawings * passes},
    {GRAFT_PHASE_SAMPLING, GRAFT_WORK_DECODE_IMAGE, GRAFT_STAGE_PICTURES, drawings},
  };

  forecast->phases[GRAFT_PHASE_TRAINING].seconds = forecast->times[0].seconds * options->steps;
  for (gsize i = 0; i < G_N_ELEMENTS(shares); i++)
    forecast->phases[shares[i].phase].seconds +=
      time_work(setup, arrangement, survey, shares[i].kind, shares[i].stage, shares[i].times);
  forecast->phases[GRAFT_PHASE_CACHING].seconds /= forecast->replicas;
}

double
graft_forecast_seconds(const GraftForecast *forecast, int step, int steps)
{
  double seconds = forecast->phases[GRAFT_PHASE_CACHING].seconds;

  if (step == 0)
    seconds += forecast->phases[GRAFT_PHASE_DRAWING_CLASS].seconds;
  for (int phase = GRAFT_PHASE_TRAINING; phase < GRAFT_FORECAST_PHASES; phase++)
    seconds += forecast->phases[phase].seconds * (steps - step) / MAX(steps, 1);
  return seconds;
}

GraftForecast
graft_forecast_make(const GraftSetup *setup, const GraftArrangement *arrangement)
{
  const char *output = setup->options->output;
  Survey survey = survey_plans(setup);
  GraftForecast forecast = {
    .card = setup->device->card >= 0 ? g_intern_string(setup->device->backend->card) : NULL,
    .replicas = setup->options->replicas,
    .ram = fixed_ram(setup, &survey),
    .free_disk = graft_host_free_disk(output != NULL ? output : "."),
  };

  for (guint i = 0; i < setup->lora->adapters->len; i++) {
    const GraftAdapter *adapter = setup->lora->adapters->pdata[i];

    GRAFT_FOR_FACTORS (f, adapter)
      forecast.trained_parameters += graft_factor_count(adapter->factors[f]);
  }
  add_memory(&forecast, setup, arrangement);
  for (int phase = GRAFT_PHASE_LOADING; phase < GRAFT_FORECAST_PHASES; phase++) {
    GraftMemoryUse use = ram_of_phase(&forecast, setup, arrangement, &survey, phase);

    forecast.phases[phase].ram = has_phase(setup, phase) ? add_up(&use) : 0;
  }
  add_disk(&forecast, setup, &survey.census);
  add_step(&forecast, setup, arrangement, &survey);
  add_sum(&forecast, setup);
  add_durations(&forecast, setup, arrangement, &survey);
  forecast.fits =
    graft_forecast_memory_fits(&forecast) && forecast.run_folder <= forecast.free_disk;
  return forecast;
}
