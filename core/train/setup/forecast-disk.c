/* What a run will write. */
#include "runs/run-folder.h"
#include "train/checkpoint/checkpoint.h"
#include "train/setup/workload.h"

static guint64
checkpoint_bytes(const GraftSetup *setup)
{
  const GraftOptions *options = setup->options;
  guint64 lora = setup->lora->elements * sizeof(float) + setup->lora->adapters->len * 512UL;
  guint64 checkpoints =
    options->checkpoint_every > 0 ? graft_divide_up(options->steps, options->checkpoint_every) : 1;
  guint64 kept =
    options->keep_checkpoints > 0 ? MIN(checkpoints, options->keep_checkpoints + 1UL) : checkpoints;
  guint64 results = setup->task->export != NULL ? 2 : 1; /* the exported folder has it again */
  guint64 bytes = (kept + results) * lora + (options->validate_every > 0 ? 2 * lora : 0) +
                  MIN(checkpoints, GRAFT_KEPT_STATES + 1) * graft_state_bytes(setup);

  if (options->resume && options->output != NULL) {
    g_autoptr(GArray) written = graft_run_list_steps(options, ".safetensors");
    bytes -= MIN(written->len, kept) * lora;
  }
  return bytes;
}

static guint64
cache_bytes(const GraftSetup *setup, const GraftDataCounts *counts)
{
  const GraftOptions *options = setup->options;
  guint64 floats = 0;

  if (options->cache_latents == GRAFT_TOGGLE_ON)
    floats += counts->latents;
  if (options->cache_text == GRAFT_TOGGLE_ON)
    floats += counts->captions * graft_text_count(setup->model, setup->model->text.capacity);
  return floats * sizeof(float);
}

void
graft_forecast_add_disk(GraftForecast *forecast, const GraftSetup *setup,
                        const GraftDataCounts *counts)
{
  const GraftOptions *options = setup->options;
  GraftPhaseNeeds *phases = forecast->phases;

  phases[GRAFT_PHASE_LOADING].disk = graft_model_conversion_bytes(setup->model);
  if (setup->extras.preview_model != NULL)
    phases[GRAFT_PHASE_LOADING].disk += graft_model_conversion_bytes(setup->extras.preview_model);
  phases[GRAFT_PHASE_CACHING].disk = cache_bytes(setup, counts);
  phases[GRAFT_PHASE_GENERATING_CLASS].disk =
    counts->generated * 3 * counts->bucket.width * counts->bucket.height;
  phases[GRAFT_PHASE_TRAINING].disk =
    options->steps * (64 + 48UL * options->accumulate * graft_options_global_batch(options));
  phases[GRAFT_PHASE_SAMPLING].disk =
    graft_count_samples(options) * 3 * graft_size_pixels(setup->task->usual_size(setup));
  phases[GRAFT_PHASE_SAVING].disk = checkpoint_bytes(setup) + counts->images * GRAFT_IMAGE_BYTES;
  for (int phase = 0; phase < GRAFT_FORECAST_PHASES; phase++) {
    forecast->disk += phases[phase].disk;
    forecast->run_folder += phase > GRAFT_PHASE_CACHING ? phases[phase].disk : 0;
  }
}
