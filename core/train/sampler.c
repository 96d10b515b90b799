#include "train/sampler.h"

#include "base/random.h"
#include "train/timetable.h"
#include "train/trace.h"

#include <math.h>

/* With guidance, the prompt and the negative prompt go through the denoiser as one batch. */
static GraftFrame
denoising_frame(const GraftModel *model, const GraftOptions *options, const GraftCanvas *canvas,
                int capacity)
{
  const GraftGuidanceForm *form = &model->guidance;
  GraftFrame frame = canvas->frame;

  frame.batch = !form->embedded && !form->ignored && options->guidance + form->offset > 1 ? 2 : 1;
  frame.text_capacity = capacity;
  return frame;
}

gboolean
graft_sampler_plan(GraftPipeline *pipeline, const GraftOptions *options, const GraftCanvas *canvas,
                   GError **error)
{
  const GraftModel *model = pipeline->model;
  const GraftFrame *frame = &canvas->frame;

  if (!graft_pipeline_plan_timetable(pipeline, error))
    return FALSE;

  /* Prompts can change during a run, so there are plans for any. */
  for (int capacity = model->text.step; capacity <= model->text.capacity;
       capacity += model->text.step)
    if (graft_pipeline_plan(pipeline, graft_text_work(capacity), error) == NULL ||
        graft_pipeline_plan(
          pipeline,
          (GraftWork){GRAFT_WORK_PREDICT, denoising_frame(model, options, canvas, capacity)},
          error) == NULL)
      return FALSE;
  for (int i = 0; i < frame->n_references; i++)
    if (graft_pipeline_plan(
          pipeline, graft_image_work(GRAFT_WORK_ENCODE_IMAGE, frame->references[i]), error) == NULL)
      return FALSE;
  return graft_pipeline_plan(pipeline, graft_image_work(GRAFT_WORK_DECODE_IMAGE, frame->size),
                             error) != NULL &&
         graft_pipeline_plan(pipeline, graft_sketcher_work(model), error) != NULL;
}

/* Gives each square of latents in @guided the length that it has in @positive. */
static void
rescale(float *guided, const float *positive, GraftShape shape, gint64 side)
{
  gint64 line = shape.dims[2] * shape.dims[3], run = side * shape.dims[3];

  for (gint64 top = 0; top < shape.dims[1] * line; top += side * line) {
    for (gint64 corner = top; corner < top + line; corner += run) {
      double wanted = 0, actual = 0;

      for (gint64 i = 0; i < side * run; i++) {
        wanted += pow(positive[corner + i / run * line + i % run], 2);
        actual += pow(guided[corner + i / run * line + i % run], 2);
      }
      for (gint64 i = 0; actual > 0 && i < side * run; i++)
        guided[corner + i / run * line + i % run] *= (float) sqrt(wanted / actual);
    }
  }
}

/* The guided prediction, which takes the negative one's place if there is one. */
static const float *
guide(const GraftModel *model, const GraftConditions *conditions, float *predictions)
{
  GraftShape shape = graft_latent_shape(model, conditions->frame.size, 1);
  gint64 count = graft_shape_elements(shape);
  float *negative = predictions + count, guidance = conditions->guidance + model->guidance.offset;

  if (conditions->frame.batch == 1)
    return predictions;
  for (gint64 i = 0; i < count; i++)
    negative[i] += guidance * (predictions[i] - negative[i]);
  if (model->guidance.rescaled_side > 0)
    rescale(negative, predictions, shape, model->guidance.rescaled_side);
  return negative;
}

typedef struct {
  const GraftObjective *objective;
  int steps;
  gint64 tokens;
} Schedule;

static GraftSamplerStep
step_at(const Schedule *schedule, gint64 index)
{
  return schedule->objective->sampler_step(
    schedule->objective, (int) MIN(index, schedule->steps - 1), schedule->steps, schedule->tokens);
}

static float
timestep_at(gconstpointer schedule, gint64 index)
{
  return step_at(schedule, index).timestep;
}

/* Takes the batch's first sample from noise to clean latents. */
static gboolean
denoise(GraftPipeline *pipeline, const GraftDrawing *drawing, GraftBatch *batch, GError **error)
{
  const GraftModel *model = pipeline->model;
  const GraftFrame *frame = &batch->conditions.frame;
  gsize count = graft_latent_count(model, frame->size);
  g_autofree float *predictions = g_new(float, 2 * count);
  g_autofree float *clean = g_new0(float, count);
  float *x = batch->noisy;
  int steps = drawing->options->sample_steps;

  Schedule schedule = {model->objective, steps, graft_patch_count(model, frame->size)};

  for (int index = 0; index < steps; index++) {
    GraftSamplerStep step = step_at(&schedule, index);

    for (int slot = 0; slot < frame->batch; slot++) {
      batch->facts[slot].timestep = step.timestep;
      if (!graft_timetable_look_up(pipeline, batch, slot, index, timestep_at, &schedule,
                                   graft_progress_cancellable(drawing->progress), error))
        return FALSE;
    }
    memcpy(x + count, x, (frame->batch - 1) * count * sizeof(float));
    if (!graft_progress_report(drawing->progress, GRAFT_PHASE_SAMPLING, index, steps,
                               drawing->prompt, error) ||
        !graft_batch_submit(batch, pipeline, GRAFT_WORK_PREDICT, predictions,
                            graft_progress_cancellable(drawing->progress), error) ||
        !graft_engine_wait(pipeline->engine, error))
      return FALSE;

    const float *guided = guide(model, &batch->conditions, predictions);
    for (gsize i = 0; i < count; i++) {
      float previous = clean[i];

      clean[i] = step.clean_from_x * x[i] + step.clean_from_prediction * guided[i];
      x[i] = step.from_x * x[i] + step.from_clean * clean[i] + step.from_previous * previous;
    }
    if (drawing->watch != NULL)
      drawing->watch(drawing->data, clean, graft_latent_shape(model, frame->size, 1));
  }
  return graft_progress_report(drawing->progress, GRAFT_PHASE_SAMPLING, steps, steps,
                               drawing->prompt, error);
}

static gboolean
put_prompts(GraftPipeline *pipeline, const GraftDrawing *drawing, GraftBatch *batch, GError **error)
{
  const GraftModel *model = pipeline->model, *reader = pipeline->reader;
  const char *negative = drawing->options->negative_prompt;
  GraftFrame *frame = &batch->conditions.frame;
  g_auto(GraftTokens) positive_tokens = reader->family->tokenize(reader, drawing->prompt);
  g_auto(GraftTokens) negative_tokens =
    reader->family->tokenize(reader, negative != NULL ? negative : "");
  g_autofree float *encoded = g_new(float, graft_text_count(model, model->text.capacity));

  frame->text_capacity = graft_text_capacity(
    &model->text, MAX(positive_tokens.length, frame->batch > 1 ? negative_tokens.length : 0));
  for (int slot = 0; slot < frame->batch; slot++) {
    const GraftTokens *tokens = slot == 0 ? &positive_tokens : &negative_tokens;
    gboolean zeros = slot > 0 && negative == NULL && model->guidance.zero_negative;

    if (!zeros && !graft_pipeline_encode_text(pipeline, tokens, encoded,
                                              graft_progress_cancellable(drawing->progress), error))
      return FALSE;
    graft_batch_put_text(batch, model, slot, zeros ? NULL : encoded, tokens->length);
    batch->facts[slot].original = frame->size;
  }
  return TRUE;
}

static gboolean
put_references(GraftPipeline *pipeline, const GraftDrawing *drawing, GraftBatch *batch,
               GError **error)
{
  const GraftFrame *frame = &batch->conditions.frame;

  for (int i = 0; i < frame->n_references; i++) {
    g_autofree float *posterior =
      g_new(float, 2 * graft_latent_count(pipeline->model, frame->references[i]));

    if (!graft_pipeline_encode_image(pipeline, drawing->canvas->references[i], frame->references[i],
                                     posterior, graft_progress_cancellable(drawing->progress),
                                     error))
      return FALSE;
    for (int slot = 0; slot < frame->batch; slot++)
      graft_batch_put_reference(batch, pipeline->model, slot, i, posterior);
  }
  return TRUE;
}

GraftImage *
graft_sampler_draw(GraftPipeline *pipeline, const GraftDrawing *drawing, GError **error)
{
  const GraftModel *model = pipeline->model;
  const GraftOptions *options = drawing->options;
  GraftFrame frame = denoising_frame(model, options, drawing->canvas, model->text.capacity);
  g_autoptr(GraftBatch) batch = graft_batch_new(model, frame, FALSE);
  gsize count = graft_latent_count(model, frame.size);

  batch->conditions.guidance = (float) options->guidance;
  graft_random_normals(graft_random(options->seed, GRAFT_DRAW_SAMPLE_NOISE, 0, drawing->index),
                       batch->noise, count);
  memcpy(batch->noisy, batch->noise, count * sizeof(float));
  if (!put_prompts(pipeline, drawing, batch, error) ||
      !put_references(pipeline, drawing, batch, error) || !denoise(pipeline, drawing, batch, error))
    return NULL;
  if (drawing->trace != NULL &&
      !graft_trace_sample(drawing->trace, model, options, drawing->canvas, batch, error))
    return NULL;
  return graft_pipeline_decode_image(pipeline, batch->noisy, frame.size,
                                     graft_progress_cancellable(drawing->progress), error);
}
