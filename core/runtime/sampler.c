#include "runtime/sampler.h"

#include "base/random.h"
#include "dataset/caption.h"
#include "runtime/modulation-cache.h"
#include "runtime/trace.h"

#include <math.h>

typedef struct {
  int length;
  float values[];
} Encoding;

void
graft_easel_clear(GraftEasel *easel)
{
  g_clear_pointer(&easel->sketcher, graft_sketcher_free);
  g_clear_pointer(&easel->encodings, g_hash_table_unref);
}

/* NULL if drawing takes none. */
static const char *
negative_prompt(const GraftModel *model, const GraftOptions *options)
{
  const GraftGuidanceForm *form = &model->guidance;

  if (form->embedded || form->ignored || options->guidance + form->offset <= 1)
    return NULL;
  return options->negative_prompt != NULL ? options->negative_prompt : "";
}

/* With guidance, the prompt and the negative prompt go through the denoiser as one batch. */
static GraftFrame
denoising_frame(const GraftModel *model, const GraftOptions *options, const GraftCanvas *canvas,
                int capacity)
{
  GraftFrame frame = canvas->frame;

  frame.batch = negative_prompt(model, options) != NULL ? 2 : 1;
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
          (GraftWork){GRAFT_WORK_PREDICT, denoising_frame(model, options, canvas,
                                                          graft_text_room(&model->text, capacity))},
          error) == NULL)
      return FALSE;
  for (int i = 0; i < frame->n_references; i++)
    if (graft_pipeline_plan(
          pipeline, graft_image_work(GRAFT_WORK_ENCODE_IMAGE, frame->references[i]), error) == NULL)
      return FALSE;
  if (canvas->opening != NULL &&
      (graft_pipeline_plan(pipeline, graft_image_work(GRAFT_WORK_ENCODE_IMAGE, frame->size),
                           error) == NULL ||
       graft_pipeline_plan(pipeline, (GraftWork){.kind = GRAFT_WORK_ENCODE_OPENING}, error) ==
         NULL))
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
  g_autofree float *memory = g_new0(float, GRAFT_SAMPLER_MEMORY *count);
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

    graft_sampler_step_take(step, x, guide(model, &batch->conditions, predictions), memory, count);
    if (drawing->watch != NULL)
      drawing->watch(drawing->data, memory, graft_latent_shape(model, frame->size, 1));
  }
  return graft_progress_report(drawing->progress, GRAFT_PHASE_SAMPLING, steps, steps,
                               drawing->prompt, error);
}

static Encoding *
encode(GraftPipeline *pipeline, const char *prompt, GCancellable *cancellable, GError **error)
{
  const GraftModel *reader = pipeline->reader;
  g_autofree char *text = graft_caption_substitute(prompt, NULL); /* as captions are read */
  g_auto(GraftTokens) tokens = reader->family->tokenize(reader, text);
  gsize count = graft_text_count(reader, graft_text_capacity(&reader->text, tokens.length));
  g_autofree Encoding *encoding = g_malloc(sizeof *encoding + count * sizeof(float));

  /* The denoiser and the encoder then never fill memory together. */
  graft_model_rest(pipeline->model, GRAFT_PART_DENOISER);
  encoding->length = tokens.length;
  return graft_pipeline_encode_text(pipeline, &tokens, encoding->values, cancellable, error)
           ? g_steal_pointer(&encoding)
           : NULL;
}

gboolean
graft_sampler_read(GraftPipeline *pipeline, GraftEasel *easel, const GraftOptions *options,
                   const char *const *prompts, GCancellable *cancellable, GError **error)
{
  g_autoptr(GHashTable) before = easel->encodings;
  guint count = g_strv_length((GStrv) prompts);

  easel->encodings = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
  for (guint i = 0; i <= count; i++) {
    const char *prompt = i < count ? prompts[i] : negative_prompt(pipeline->model, options);
    g_autofree char *key = NULL;
    Encoding *encoding = NULL;

    if (prompt == NULL || g_hash_table_contains(easel->encodings, prompt))
      continue;
    if (before != NULL)
      g_hash_table_steal_extended(before, prompt, (gpointer *) &key, (gpointer *) &encoding);
    if (encoding == NULL && (encoding = encode(pipeline, prompt, cancellable, error)) == NULL)
      return FALSE;
    g_hash_table_insert(easel->encodings, g_strdup(prompt), encoding);
  }
  graft_pipeline_rest_encoders(pipeline);
  return TRUE;
}

static void
put_prompts(const GraftModel *model, const GraftDrawing *drawing, GraftBatch *batch)
{
  const char *negative = negative_prompt(model, drawing->options);
  gboolean zeros = drawing->options->negative_prompt == NULL && model->guidance.zero_negative;
  GraftFrame *frame = &batch->conditions.frame;
  const Encoding *first = g_hash_table_lookup(drawing->easel->encodings, drawing->prompt),
                 *last = negative != NULL ? g_hash_table_lookup(drawing->easel->encodings, negative)
                                          : first;

  frame->text_capacity = graft_text_room(&model->text, MAX(first->length, last->length));
  graft_batch_put_text(batch, model, 0, first->values, first->length);
  if (negative != NULL)
    graft_batch_put_text(batch, model, 1, zeros ? NULL : last->values, last->length);
  for (int slot = 0; slot < frame->batch; slot++)
    batch->facts[slot].original = frame->size;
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

static gboolean
put_opening(GraftPipeline *pipeline, const GraftDrawing *drawing, GraftBatch *batch, GError **error)
{
  const GraftFrame *frame = &batch->conditions.frame;

  if (drawing->canvas->opening == NULL)
    return TRUE;

  g_autofree float *opening = g_new(float, graft_opening_count(pipeline->model, frame->size));
  if (!graft_pipeline_encode_opening(pipeline, drawing->canvas->opening, frame->size, opening,
                                     graft_progress_cancellable(drawing->progress), error))
    return FALSE;
  for (int slot = 0; slot < frame->batch; slot++)
    graft_batch_put_opening(batch, pipeline->model, slot, opening);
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
  put_prompts(model, drawing, batch);
  if (!put_references(pipeline, drawing, batch, error) ||
      !put_opening(pipeline, drawing, batch, error) || !denoise(pipeline, drawing, batch, error))
    return NULL;

  g_autoptr(GraftImage) image = graft_pipeline_decode_image(
    pipeline, batch->noisy, frame.size, graft_progress_cancellable(drawing->progress), error);
  if (image == NULL ||
      (drawing->trace != NULL &&
       !graft_trace_sample(drawing->trace, model, options, drawing->canvas, batch, image, error)))
    return NULL;
  return g_steal_pointer(&image);
}
