/* What a run will need of RAM and of a GPU, and the forecast as a whole. */
#include "base/file.h"
#include "base/host.h"
#include "train/setup/workload.h"

/* The libraries, oneDNN's generated code and the tokenizer. */
#define PROGRAM_BYTES (64 * GRAFT_MIB)

/* The driver, cuBLAS and pinned memory. An estimate. */
#define CUDA_PROGRAM_BYTES (1024 * GRAFT_MIB)

/* DINOv2 Small, its activations and the images that it is given. */
#define SCORER_BYTES (160 * GRAFT_MIB)

/* For images that are decoded ahead of a GPU. */
#define MAX_DECODED_AHEAD 7
#define MAX_BYTES_AHEAD (1024 * GRAFT_MIB)

/* On the CPU, what @phase has mapped of the model. Encoders are evicted once their caches are
 * filled, and the decoder once it has decoded a sample. */
static guint64
mapped_bytes(const GraftSetup *setup, const guint64 *frozen, GraftPhase phase)
{
  const GraftOptions *options = setup->options;
  guint64 mapped = setup->model->sizes[GRAFT_NETWORK_DENOISER].bytes;
  guint64 for_images = frozen[GRAFT_WORK_ENCODE_IMAGE] + frozen[GRAFT_WORK_EMBED_IMAGE];

  if (phase == GRAFT_PHASE_LOADING)
    return 0;
  if (phase == GRAFT_PHASE_CACHING)
    return frozen[GRAFT_WORK_ENCODE_TEXT] + for_images;
  if (phase == GRAFT_PHASE_SAMPLING || phase == GRAFT_PHASE_GENERATING_CLASS)
    mapped += frozen[GRAFT_WORK_DECODE_IMAGE];
  if (setup->extras.preview_model != NULL)
    mapped += frozen[GRAFT_WORK_PREDICT];
  if (options->cache_text != GRAFT_TOGGLE_ON)
    mapped += frozen[GRAFT_WORK_ENCODE_TEXT];
  if (options->cache_latents != GRAFT_TOGGLE_ON ||
      (phase == GRAFT_PHASE_SAMPLING && graft_model_takes(setup->model, GRAFT_SOURCE_FIRST_FRAME)))
    mapped += for_images;
  return mapped;
}

static guint64
batch_bytes(const GraftSetup *setup, const GraftDataCounts *counts)
{
  GraftSize bucket = counts->bucket;
  guint64 latents = graft_latent_count(setup->model, bucket);
  guint64 conditions =
    counts->encoded - 2 * latents + graft_text_count(setup->model, setup->model->text.capacity);
  guint64 each = 6 * latents + 2 * conditions;

  if (setup->options->cache_latents != GRAFT_TOGGLE_ON) /* decoded ahead of the encoder */
    each += counts->joined * 3 * graft_size_pixels(bucket);

  return sizeof(float) *
           (counts->loaders * setup->options->batch_size * each + 6 * graft_size_pixels(bucket)) +
         GRAFT_DECODING_BYTES * counts->largest + counts->images * GRAFT_IMAGE_BYTES;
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

static guint64
scorer_bytes(const GraftWorkload *workload)
{
  return workload->scoring == GRAFT_SCORING_ON ? SCORER_BYTES : 0;
}

/* What the host needs whatever the engine does. */
static GraftMemoryUse
fixed_ram(const GraftSetup *setup, const GraftWorkload *workload)
{
  gboolean on_gpu = setup->device->gpu >= 0;
  GraftMemoryUse use = {
    .weights = on_gpu ? 0
                      : MAX(mapped_bytes(setup, workload->frozen, GRAFT_PHASE_CACHING),
                            mapped_bytes(setup, workload->frozen, GRAFT_PHASE_SAMPLING)),
    .adapter =
      graft_state_bytes(setup) + graft_summed_bytes(setup) + graft_extras_size(&setup->extras),
    .other = PROGRAM_BYTES + (on_gpu ? CUDA_PROGRAM_BYTES : 0) +
             batch_bytes(setup, &workload->counts) + workload->bookkeeping + scorer_bytes(workload),
    .free = setup->device->host_budget,
  };

  if (graft_model_is_video(setup->model)) /* its VAE's kernels are copied, to slice them in time */
    use.other += setup->model->sizes[GRAFT_NETWORK_VAE].bytes;
  if (setup->task->count_ram != NULL)
    use.other += setup->task->count_ram(setup);
  use.total = add_up(&use);
  return use;
}

GraftBudget
graft_forecast_budget(const GraftDevice *device, guint64 fixed)
{
  guint64 host = less(device->host_budget, fixed);

  if (device->gpu >= 0)
    return (GraftBudget){less(device->budget, device->backend->overhead), host};
  return (GraftBudget){host, host};
}

guint64
graft_forecast_fixed_ram(const GraftSetup *setup)
{
  GraftWorkload workload = graft_workload_measure(setup);
  return fixed_ram(setup, &workload).total;
}

/* What another stage needs beyond the denoiser's counts among the rest. */
GraftMemoryUse
graft_forecast_vram(const GraftDevice *device, const GraftArrangement *arrangement)
{
  const GraftStageMemory *stage = &arrangement->stages[GRAFT_STAGE_DENOISER];
  GraftMemoryUse use = {
    .weights = arrangement->persistent.size + stage->resident.size + stage->ring + stage->unpacked,
    .arena = stage->arena,
    .adapter = arrangement->parameters,
    .total = arrangement->total + device->backend->overhead,
    .free = device->budget,
  };

  use.other = use.total - add_up(&use);
  return use;
}

static void
list_stages(GraftStageUse *use, const GraftArrangement *arrangement)
{
  const GraftStageUse known[] = {
    [GRAFT_STAGE_DENOISER] = {.name = "denoising", _("Training and sampling")},
    [GRAFT_STAGE_TEXT] = {.name = "text", _("Encoding text")},
    [GRAFT_STAGE_IMAGES] = {.name = "pictures", _("Running the VAE")},
    [GRAFT_STAGE_MODULATION_CACHE] = {.name = "timetable", _("Embedding timesteps")},
    [GRAFT_STAGE_PREVIEW] = {.name = "preview", _("Sampling with the model for samples")},
    [GRAFT_STAGE_OTHER_EXPERT] = {.name = "other-expert", _("Running the other expert")},
  };
  guint64 fixed =
    arrangement->parameters + arrangement->persistent.size + arrangement->backend->overhead;

  for (gsize i = 0; i < G_N_ELEMENTS(known); i++)
    if (arrangement->stages[i].arena > 0)
      *use++ = (GraftStageUse){known[i].name, known[i].title,
                               fixed + graft_stage_size(&arrangement->stages[i])};
}

static void
add_memory(GraftForecast *forecast, const GraftSetup *setup, const GraftArrangement *arrangement)
{
  GraftMemoryUse *ram = &forecast->ram;

  ram->arena = arrangement->stash;
  if (setup->device->gpu >= 0) {
    forecast->vram = graft_forecast_vram(setup->device, arrangement);
    forecast->driver_bytes = setup->device->driver_bytes;
    forecast->driver_measured = setup->device->driver.measured;
    ram->weights = arrangement->pinned.size;
  } else {
    forecast->reclaimable_ram = ram->weights;
    ram->adapter += arrangement->parameters;
    ram->arena += arrangement->total - arrangement->parameters;
  }
  ram->total = add_up(ram);
  list_stages(forecast->stages, arrangement);
}

static gboolean
has_phase(const GraftSetup *setup, const GraftWorkload *workload, GraftPhase phase)
{
  const GraftOptions *options = setup->options;

  if (phase == GRAFT_PHASE_AUTOTUNING) /* it is over before the run takes its memory */
    return FALSE;
  if (phase == GRAFT_PHASE_GENERATING_CLASS)
    return setup->untrained != NULL;
  if (phase == GRAFT_PHASE_CACHING)
    return options->cache_latents == GRAFT_TOGGLE_ON || options->cache_text == GRAFT_TOGGLE_ON;
  if (phase == GRAFT_PHASE_VALIDATING)
    return options->validate_every > 0;
  if (phase == GRAFT_PHASE_SCORING)
    return workload->scoring == GRAFT_SCORING_ON;
  return phase != GRAFT_PHASE_SAMPLING || graft_options_can_sample(options);
}

static guint64
working_bytes(const GraftWorkload *workload, const GraftStageMemory *stage, GraftWorkKind kind)
{
  return workload->arena[kind] + stage->ring + stage->unpacked;
}

/* On a GPU, offloaded activations have their room from the start, and weights are pinned once the
 * caches are filled. On the CPU, the arena takes RAM as far as work has reached into it. */
static GraftMemoryUse
ram_of_phase(const GraftForecast *forecast, const GraftSetup *setup,
             const GraftArrangement *arrangement, const GraftWorkload *workload, GraftPhase phase)
{
  const GraftStageMemory *stages = arrangement->stages;
  GraftMemoryUse use = forecast->ram;

  if (phase != GRAFT_PHASE_SCORING)
    use.other -= scorer_bytes(workload);
  if (phase == GRAFT_PHASE_LOADING)
    use.other -= batch_bytes(setup, &workload->counts);
  else if (phase != GRAFT_PHASE_SAVING)
    use.adapter -= graft_state_bytes(setup); /* loading has it, to start or resume from */
  if (setup->device->gpu >= 0) {
    use.weights = phase > GRAFT_PHASE_CACHING ? use.weights : 0;
    return use;
  }
  use.weights = mapped_bytes(setup, workload->frozen, phase);
  if (phase == GRAFT_PHASE_LOADING)
    use.arena = 0;
  else if (phase == GRAFT_PHASE_CACHING)
    use.arena = MAX(working_bytes(workload, &stages[GRAFT_STAGE_TEXT], GRAFT_WORK_ENCODE_TEXT),
                    working_bytes(workload, &stages[GRAFT_STAGE_IMAGES], GRAFT_WORK_ENCODE_IMAGE));
  return use;
}

/* Decoding ahead takes only RAM that is spare. On the CPU, the encoder has use for every core. */
static void
add_decoding_ahead(GraftForecast *forecast, const GraftSetup *setup, const GraftDataCounts *counts)
{
  guint64 *caching = &forecast->phases[GRAFT_PHASE_CACHING].ram;
  guint64 each = counts->joined * (GRAFT_DECODING_BYTES * counts->largest +
                                   3 * sizeof(float) * graft_size_pixels(counts->bucket));
  guint64 room = MIN(less(forecast->ram.free, *caching), MAX_BYTES_AHEAD);

  if (setup->device->gpu < 0 || setup->options->cache_latents != GRAFT_TOGGLE_ON ||
      counts->largest == 0)
    return;
  forecast->decoded_ahead = (int) MIN(room / each, MAX_DECODED_AHEAD);
  forecast->decoded_ahead = MIN(forecast->decoded_ahead, graft_host_cpu_count());
  *caching += forecast->decoded_ahead * each;
  forecast->ram.other += less(*caching, forecast->ram.total);
  forecast->ram.total = add_up(&forecast->ram);
}

GraftForecast
graft_forecast_make(const GraftSetup *setup, const GraftArrangement *arrangement)
{
  const char *output = setup->options->output;
  GraftWorkload workload = graft_workload_measure(setup);
  GraftForecast forecast = {
    .gpu = setup->device->gpu >= 0 ? g_intern_string(setup->device->backend->gpu) : NULL,
    .replicas = setup->options->replicas,
    .samples_per_step = graft_options_global_batch(setup->options) * setup->options->accumulate,
    .ram = fixed_ram(setup, &workload),
    .free_disk = graft_host_free_disk(output != NULL ? output : "."),
    .lacks_scorer = workload.scoring == GRAFT_SCORING_LACKS_MODEL,
  };

  GRAFT_FOR_EACH (const GraftAdapter, adapter, setup->lora->adapters)
    GRAFT_FOR_FACTORS (f, adapter)
      forecast.trained_parameters += graft_factor_count(adapter->factors[f]);
  add_memory(&forecast, setup, arrangement);
  for (int phase = GRAFT_PHASE_LOADING; phase < GRAFT_FORECAST_PHASES; phase++) {
    GraftMemoryUse use = ram_of_phase(&forecast, setup, arrangement, &workload, phase);

    forecast.phases[phase].ram = has_phase(setup, &workload, phase) ? add_up(&use) : 0;
  }
  add_decoding_ahead(&forecast, setup, &workload.counts);
  graft_forecast_add_disk(&forecast, setup, &workload.counts);
  graft_forecast_add_times(&forecast, setup, arrangement, &workload);
  forecast.fits =
    graft_forecast_memory_fits(&forecast) && forecast.run_folder <= forecast.free_disk;
  return forecast;
}
