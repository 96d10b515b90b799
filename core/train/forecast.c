#include "train/forecast.h"

#include "base/file.h"
#include "base/host.h"
#include "plan/timing.h"
#include "train/checkpoint.h"
#include "train/run-folder.h"
#include "train/setup.h"

/* The libraries, oneDNN's generated code and the tokenizer. */
#define PROGRAM_BYTES (64 * GRAFT_MIB)

/* The driver, cuBLAS and pinned memory. An estimate. */
#define CUDA_PROGRAM_BYTES (1024 * GRAFT_MIB)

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
  guint64 frozen[GRAFT_WORK_UPDATE + 1]; /* bytes, for each kind of work */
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
    survey->frozen[work->kind] = frozen_bytes(plan);
    survey->bookkeeping += bookkeeping_bytes(plan);
    if (work->kind == GRAFT_WORK_ADAPT)
      survey->bookkeeping +=
        sizeof(float) * GRAFT_TIMETABLE_ROWS * pipeline->model->adaptation_width;

    const GraftPlan **hardest = &survey->hardest[work->kind];
    if (!pipeline->is_view &&
        (*hardest == NULL || graft_graph_flops(plan->graph) > graft_graph_flops((*hardest)->graph)))
      *hardest = plan;
  }
}

static Survey
survey_plans(const GraftSetup *setup)
{
  Survey survey = {0};

  survey_pipeline(&survey, setup->pipeline);
  if (setup->view != NULL)
    survey_pipeline(&survey, setup->view);
  return survey;
}

/* On the processor. With caches, the text encoder and the denoiser take turns in memory. */
static guint64
mapped_bytes(const GraftSetup *setup, const guint64 *frozen)
{
  const GraftOptions *options = setup->options;
  guint64 mapped = setup->model->parts[GRAFT_PART_DENOISER].bytes + frozen[GRAFT_WORK_DECODE_IMAGE];

  if (setup->extras.preview_model != NULL)
    mapped += frozen[GRAFT_WORK_PREDICT];
  if (options->cache_text != GRAFT_TOGGLE_ON)
    mapped += frozen[GRAFT_WORK_ENCODE_TEXT];
  if (options->cache_latents != GRAFT_TOGGLE_ON)
    mapped += frozen[GRAFT_WORK_ENCODE_IMAGE];
  return MAX(mapped, frozen[GRAFT_WORK_ENCODE_TEXT] + frozen[GRAFT_WORK_ENCODE_IMAGE]);
}

static guint64
batch_bytes(const GraftSetup *setup)
{
  GraftSize square = {setup->options->resolution, setup->options->resolution};
  guint64 each = 5 * graft_latent_count(setup->model, square) +
                 2 * graft_text_count(setup->model, setup->model->text.capacity),
          largest = 0;

  for (guint i = 0; setup->dataset != NULL && i < setup->dataset->pictures->len; i++) {
    GraftSize size = ((const GraftPicture *) setup->dataset->pictures->pdata[i])->size;
    largest = MAX(largest, (guint64) size.width * size.height);
  }
  /* A picture exists three times on its way in: as stored, upright, and without alpha. */
  return sizeof(float) * (setup->options->batch_size * each + 6UL * square.width * square.height) +
         11 * largest;
}

static guint64
run_folder_bytes(const GraftSetup *setup)
{
  const GraftOptions *options = setup->options;
  guint64 plane = setup->lora->elements * sizeof(float),
          lora = plane + setup->lora->adapters->len * 512UL;
  guint64 checkpoints =
    options->checkpoint_every > 0 ? graft_divide_up(options->steps, options->checkpoint_every) : 1;
  guint64 bytes = (checkpoints + 1) * lora + MIN(checkpoints, GRAFT_KEPT_STATES + 1) * 3 * plane +
                  options->steps * 64UL;

  if (options->resume && options->output != NULL) {
    g_autoptr(GArray) written = graft_run_list_steps(options, ".safetensors");
    bytes -= MIN(written->len, checkpoints) * lora;
  }
  if (graft_options_can_sample(options))
    bytes += (graft_divide_up(options->steps, options->sample_every) + 1) *
             g_strv_length(options->sample_prompts) * 3UL * options->resolution *
             options->resolution;
  return bytes;
}

static guint64
cache_bytes(const GraftSetup *setup)
{
  const GraftOptions *options = setup->options;
  guint64 pictures = setup->dataset != NULL ? setup->dataset->pictures->len : 0, floats = 0;

  if (options->cache_latents == GRAFT_TOGGLE_ON)
    floats +=
      (options->variants + 1UL) * (options->reference_images != NULL ? 4 : 2) *
      graft_latent_count(setup->model, (GraftSize){options->resolution, options->resolution});
  if (options->cache_text == GRAFT_TOGGLE_ON)
    floats += graft_text_count(setup->model, setup->model->text.capacity);
  return pictures * floats * sizeof(float);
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
    .weights = on_card ? 0 : mapped_bytes(setup, survey->frozen),
    .adapter = 3 * sizeof(float) * setup->lora->elements + graft_extras_size(&setup->extras),
    .other =
      PROGRAM_BYTES + (on_card ? CUDA_PROGRAM_BYTES : 0) + batch_bytes(setup) + survey->bookkeeping,
    .free = setup->device->host_budget,
  };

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

static void
add_step(GraftForecast *forecast, const GraftSetup *setup, const GraftArrangement *arrangement,
         const Survey *survey)
{
  const GraftOptions *options = setup->options;
  double samples = (double) options->accumulate * options->batch_size;
  const struct {
    GraftWorkKind kind;
    GraftStage stage;
    double times;
  } shares[] = {
    {GRAFT_WORK_TRAIN, GRAFT_STAGE_DENOISING, options->accumulate},
    {GRAFT_WORK_ADAPT, GRAFT_STAGE_TIMETABLE, samples / GRAFT_TIMETABLE_ROWS},
    {GRAFT_WORK_ENCODE_TEXT, GRAFT_STAGE_TEXT,
     options->cache_text == GRAFT_TOGGLE_ON ? 0 : samples},
    {GRAFT_WORK_ENCODE_IMAGE, GRAFT_STAGE_PICTURES,
     options->cache_latents == GRAFT_TOGGLE_ON ? 0 : samples},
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

GraftForecast
graft_forecast_make(const GraftSetup *setup, const GraftArrangement *arrangement)
{
  const char *output = setup->options->output;
  Survey survey = survey_plans(setup);
  GraftForecast forecast = {
    .card = setup->device->card >= 0 ? g_intern_string(setup->device->backend->card) : NULL,
    .ram = fixed_ram(setup, &survey),
    .run_folder = run_folder_bytes(setup),
    .free_disk = graft_host_free_disk(output != NULL ? output : "."),
  };

  for (guint i = 0; i < setup->lora->adapters->len; i++) {
    const GraftAdapter *adapter = setup->lora->adapters->pdata[i];
    forecast.trained_parameters +=
      graft_shape_elements(adapter->a.shape) + graft_shape_elements(adapter->b.shape);
  }
  add_memory(&forecast, setup, arrangement);
  add_step(&forecast, setup, arrangement, &survey);
  forecast.disk =
    forecast.run_folder + cache_bytes(setup) + graft_model_conversion_bytes(setup->model);
  if (setup->extras.preview_model != NULL)
    forecast.disk += graft_model_conversion_bytes(setup->extras.preview_model);
  forecast.fits =
    graft_forecast_memory_fits(&forecast) && forecast.run_folder <= forecast.free_disk;
  return forecast;
}
