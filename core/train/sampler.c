#include "train/sampler.h"

#include "base/random.h"
#include "train/trace.h"

/* With guidance, the prompt and the negative prompt go through the denoiser as one batch. */
static GraftWork
denoising_work(const GraftOptions *options)
{
  return (GraftWork){
    GRAFT_WORK_PREDICT, options->guidance > 1 ? 2 : 1, {options->resolution, options->resolution}};
}

gboolean
graft_sampler_plan(GraftPipeline *pipeline, const GraftOptions *options, GError **error)
{
  GraftWork denoising = denoising_work(options);
  GraftWork works[] = {{.kind = GRAFT_WORK_ENCODE_TEXT},
                       denoising,
                       {GRAFT_WORK_DECODE_IMAGE, 1, denoising.size},
                       graft_sketcher_work(pipeline->model)};

  for (gsize i = 0; i < G_N_ELEMENTS(works); i++)
    if (graft_pipeline_plan(pipeline, works[i], error) == NULL)
      return FALSE;
  return TRUE;
}

/* Takes @x from noise to clean latents. It has room for two pictures. */
static gboolean
denoise(GraftPipeline *pipeline, const GraftDrawing *drawing, const float *text, float *x,
        GError **error)
{
  const GraftObjective *objective = pipeline->model->objective;
  GraftWork work = denoising_work(drawing->options);
  gsize count = graft_latent_count(pipeline->model, work.size);
  g_autofree float *prediction = g_new(float, 2 * count);
  g_autofree float *clean = g_new0(float, count);
  const float *unguided = prediction + (work.batch - 1) * count;
  float guidance = (float) drawing->options->guidance;
  int steps = drawing->options->sample_steps;

  for (int index = 0; index < steps; index++) {
    GraftSamplerStep step = objective->sampler_step(objective, index, steps);
    float timesteps[] = {step.timestep, step.timestep};
    GraftPort ports[] = {{"latents", .input = x},
                         {"timesteps", .input = timesteps},
                         {"text", .input = text},
                         {"prediction", .output = prediction},
                         {0}};

    memcpy(x + count, x, count * sizeof(float));
    if (!graft_progress_report(drawing->progress, GRAFT_PHASE_SAMPLING, index, steps,
                               drawing->prompt, error) ||
        !graft_pipeline_run(pipeline, work, ports, graft_progress_cancellable(drawing->progress),
                            error))
      return FALSE;

    for (gsize i = 0; i < count; i++) {
      float guided = unguided[i] + guidance * (prediction[i] - unguided[i]), previous = clean[i];

      clean[i] = step.clean_from_x * x[i] + step.clean_from_prediction * guided;
      x[i] = step.from_x * x[i] + step.from_clean * clean[i] + step.from_previous * previous;
    }
    if (drawing->watch != NULL)
      drawing->watch(drawing->data, clean, graft_latent_shape(pipeline->model, work.size, 1));
  }
  return graft_progress_report(drawing->progress, GRAFT_PHASE_SAMPLING, steps, steps,
                               drawing->prompt, error);
}

GraftImage *
graft_sampler_draw(GraftPipeline *pipeline, const GraftDrawing *drawing, GError **error)
{
  const GraftModel *model = pipeline->model;
  const GraftOptions *options = drawing->options;
  GCancellable *cancellable = graft_progress_cancellable(drawing->progress);
  GraftWork work = denoising_work(options);
  gsize count = graft_latent_count(model, work.size);
  const char *prompts[] = {drawing->prompt,
                           options->negative_prompt != NULL ? options->negative_prompt : ""};
  g_autofree float *text = g_new(float, 2 * graft_text_count(model));
  g_autofree float *noise = g_new(float, count);
  g_autofree float *latents = g_new(float, 2 * count);

  for (int i = 0; i < work.batch; i++)
    if (!graft_pipeline_encode_text(pipeline, prompts[i], text + i * graft_text_count(model),
                                    cancellable, error))
      return NULL;

  graft_random_normals(graft_random(options->seed, GRAFT_DRAW_SAMPLE_NOISE, 0, drawing->index),
                       noise, count);
  memcpy(latents, noise, count * sizeof(float));
  if (!denoise(pipeline, drawing, text, latents, error))
    return NULL;
  if (drawing->trace != NULL &&
      !graft_trace_sample(drawing->trace, model, options, noise, latents, error))
    return NULL;
  return graft_pipeline_decode_image(pipeline, latents, work.size, cancellable, error);
}
