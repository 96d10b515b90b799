/* What a run will need, from its plans. Device memory is exact; the rest errs on the high side. */
#include "train/setup.h"

#include "base/file.h"
#include "base/host.h"
#include "train/checkpoint.h"
#include "train/run-folder.h"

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

static guint64
uploaded_bytes(const GraftPlan *plan)
{
  guint64 bytes = 0;

  for (guint i = 0; i < plan->instructions->len; i++) {
    const GraftInstruction *instruction = graft_plan_instruction(plan, i);
    bytes +=
      instruction->action == GRAFT_UPLOAD ? graft_plan_buffer(plan, instruction->out[0])->size : 0;
  }
  return bytes;
}

static guint64
bookkeeping_bytes(const GraftPlan *plan)
{
  return plan->graph->tensors->len * (sizeof(GraftTensor) + 64) +
         plan->graph->nodes->len * sizeof(GraftNode) +
         plan->instructions->len * (sizeof(GraftInstruction) + sizeof(GraftCall)) +
         plan->buffers->len * sizeof(GraftBuffer);
}

/* Fills @frozen for each kind of work that @pipeline has. */
static void
add_pipeline(GraftForecast *forecast, const GraftOptions *options, const GraftPipeline *pipeline,
             guint64 *frozen)
{
  GHashTableIter iter;
  gpointer key, plan;

  g_hash_table_iter_init(&iter, pipeline->plans);
  while (g_hash_table_iter_next(&iter, &key, &plan)) {
    GraftWorkKind kind = ((const GraftWork *) key)->kind;

    frozen[kind] = frozen_bytes(plan);
    forecast->ram.other += bookkeeping_bytes(plan);
    if (kind == GRAFT_WORK_TRAIN) {
      forecast->flops_per_step =
        MAX(forecast->flops_per_step,
            options->accumulate * graft_graph_flops(((GraftPlan *) plan)->graph));
      forecast->upload_per_step =
        MAX(forecast->upload_per_step, options->accumulate * uploaded_bytes(plan));
    }
  }
}

static void
add_plans(GraftForecast *forecast, const GraftSetup *setup)
{
  const GraftOptions *options = setup->options;
  guint64 frozen[GRAFT_WORK_UPDATE + 1] = {0};

  add_pipeline(forecast, options, setup->pipeline, frozen);
  if (setup->view != NULL)
    add_pipeline(forecast, options, setup->view, frozen);

  /* With caches, the encoders leave memory before the denoiser comes, and return only to draw. */
  gboolean draws = graft_options_can_sample(options);
  guint64 mapped = frozen[GRAFT_WORK_TRAIN] + frozen[GRAFT_WORK_DECODE_IMAGE];
  if (setup->extras.preview_model != NULL)
    mapped += frozen[GRAFT_WORK_PREDICT];
  if (draws || options->cache_text != GRAFT_TOGGLE_ON)
    mapped += frozen[GRAFT_WORK_ENCODE_TEXT];
  if (options->cache_latents != GRAFT_TOGGLE_ON)
    mapped += frozen[GRAFT_WORK_ENCODE_IMAGE];
  if (setup->device->card < 0)
    forecast->ram.weights =
      MAX(mapped, frozen[GRAFT_WORK_ENCODE_TEXT] + frozen[GRAFT_WORK_ENCODE_IMAGE]);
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

/* Mapped weights can be dropped and read again, so they slow a run down but cannot end it. */
static gboolean
memory_fits(const GraftForecast *forecast)
{
  return forecast->ram.total - forecast->ram.weights <= forecast->ram.free;
}

static guint64
add_up(const GraftMemoryUse *use)
{
  return use->weights + use->arena + use->adapter + use->other;
}

GraftMemoryUse
graft_forecast_vram(const GraftPipeline *pipeline)
{
  GraftFootprint footprint = graft_engine_footprint(pipeline->engine);
  GraftMemoryUse use = {footprint.weights, footprint.arena, footprint.bank,
                        pipeline->device->backend->overhead, .free = pipeline->device->budget};

  use.total = add_up(&use);
  return use;
}

GraftForecast
graft_forecast_make(const GraftSetup *setup)
{
  const char *output = setup->options->output;
  GraftFootprint footprint = graft_engine_footprint(setup->pipeline->engine);
  GraftForecast forecast = {
    .ram.adapter = 3 * sizeof(float) * setup->lora->elements + graft_extras_size(&setup->extras),
    .ram.other = PROGRAM_BYTES + batch_bytes(setup),
    .ram.free = graft_host_free_memory(),
    .disk = run_folder_bytes(setup) + cache_bytes(setup),
    .free_disk = graft_host_free_disk(output != NULL ? output : "."),
  };

  for (guint i = 0; i < setup->lora->adapters->len; i++) {
    const GraftAdapter *adapter = setup->lora->adapters->pdata[i];
    forecast.trained_parameters +=
      graft_shape_elements(adapter->a.shape) + graft_shape_elements(adapter->b.shape);
  }
  add_plans(&forecast, setup);
  if (setup->device->card >= 0) {
    forecast.card = g_intern_string(setup->device->backend->card);
    forecast.vram = graft_forecast_vram(setup->pipeline);
    forecast.ram.other += CUDA_PROGRAM_BYTES;
  } else {
    forecast.ram.arena = footprint.arena;
    forecast.ram.adapter += footprint.bank;
  }
  forecast.ram.total = add_up(&forecast.ram);
  forecast.fits = forecast.vram.total <= forecast.vram.free && memory_fits(&forecast) &&
                  run_folder_bytes(setup) <= forecast.free_disk;
  return forecast;
}

static gboolean
refuse_for_vram(const GraftSetup *setup, GError **error)
{
  const GraftMemoryUse *vram = &setup->forecast.vram;
  g_autofree char *needed = g_format_size_full(vram->total, G_FORMAT_SIZE_IEC_UNITS);
  g_autofree char *spare = g_format_size_full(vram->free, G_FORMAT_SIZE_IEC_UNITS);
  const char *remedy = _("Lower --batch-size or --resolution.");

  if (setup->device->precision == GRAFT_F32)
    remedy = _("Set --precision to auto, which halves that.");
  else if (vram->total - vram->arena > vram->free)
    remedy = _("The model alone is too large. Close other programs, or choose a smaller one.");
  else if (setup->options->recompute != GRAFT_TOGGLE_ON)
    remedy = _("Turn on --recompute, or lower --batch-size or --resolution.");
  return graft_refuse(
    error,
    _("The run needs %s of graphics memory, and %s is free once the driver has its share. %s"),
    needed, spare, remedy);
}

gboolean
graft_setup_check_fit(const GraftSetup *setup, GError **error)
{
  const GraftForecast *forecast = &setup->forecast;
  gboolean disk = memory_fits(forecast);
  g_autofree char *needed = g_format_size_full(disk ? run_folder_bytes(setup) : forecast->ram.total,
                                               G_FORMAT_SIZE_IEC_UNITS);
  g_autofree char *spare =
    g_format_size_full(disk ? forecast->free_disk : forecast->ram.free, G_FORMAT_SIZE_IEC_UNITS);

  if (forecast->fits)
    return TRUE;
  if (forecast->vram.total > forecast->vram.free)
    return refuse_for_vram(setup, error);
  if (disk)
    return graft_refuse(error,
                        _("The run folder needs %s, and its disk has %s free. Choose another "
                          "--output, or raise --checkpoint-every."),
                        needed, spare);
  if (setup->options->recompute != GRAFT_TOGGLE_ON)
    return graft_refuse(error,
                        _("The run needs %s of memory, and %s is free. Turn on --recompute, or "
                          "lower --batch-size or --resolution."),
                        needed, spare);
  return graft_refuse(
    error, _("The run needs %s of memory, and %s is free. Lower --batch-size or --resolution."),
    needed, spare);
}
