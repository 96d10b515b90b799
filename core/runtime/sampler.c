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
graft_sampler_cache_clear(GraftSamplerCache *cache)
{
  g_clear_pointer(&cache->previewer, graft_latent_previewer_free);
  g_clear_pointer(&cache->encodings, g_hash_table_unref);
}

/* NULL if drawing takes none. */
static const char *
negative_prompt(const GraftModel *model, const GraftOptions *options)
{
  const GraftGuidanceSpec *spec = &model->guidance;

  if (spec->embedded || spec->ignored || options->guidance + spec->offset <= 1)
    return NULL;
  return options->negative_prompt != NULL ? options->negative_prompt : "";
}

/* With guidance, the prompt and the negative prompt go through the denoiser as one batch. */
static GraftBatchShape
denoising_shape(const GraftModel *model, const GraftOptions *options,
                const GraftSampleSpec *sample_spec, int capacity)
{
  GraftBatchShape shape = sample_spec->shape;

  shape.batch = negative_prompt(model, options) != NULL ? 2 : 1;
  shape.text_capacity = capacity;
  return shape;
}

gboolean
graft_sampler_plan(GraftPipeline *pipeline, const GraftOptions *options,
                   const GraftSampleSpec *sample_spec, GError **error)
{
  const GraftModel *model = pipeline->model;
  const GraftBatchShape *shape = &sample_spec->shape;

  if (!graft_pipeline_plan_modulation_cache(pipeline, error))
    return FALSE;

  /* Prompts can change during a run, so there are plans for any. */
  for (int capacity = model->text.step; capacity <= model->text.capacity;
       capacity += model->text.step)
    if (graft_pipeline_plan(pipeline, graft_text_work(capacity), error) == NULL ||
        graft_pipeline_plan(
          pipeline,
          (GraftWork){GRAFT_WORK_PREDICT, denoising_shape(model, options, sample_spec,
                                                          graft_text_room(&model->text, capacity))},
          error) == NULL)
      return FALSE;
  for (int i = 0; i < shape->n_references; i++)
    if (graft_pipeline_plan(
          pipeline, graft_image_work(GRAFT_WORK_ENCODE_IMAGE, shape->references[i]), error) == NULL)
      return FALSE;
  if (sample_spec->first_frame != NULL &&
      (graft_pipeline_plan(pipeline, graft_image_work(GRAFT_WORK_ENCODE_IMAGE, shape->size),
                           error) == NULL ||
       graft_pipeline_plan(pipeline, (GraftWork){.kind = GRAFT_WORK_ENCODE_FIRST_FRAME}, error) ==
         NULL))
    return FALSE;
  return graft_pipeline_plan(pipeline, graft_image_work(GRAFT_WORK_DECODE_IMAGE, shape->size),
                             error) != NULL &&
         graft_pipeline_plan(pipeline, graft_latent_previewer_work(model), error) != NULL;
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
  GraftShape shape = graft_latent_shape(model, conditions->shape.size, 1);
  gint64 count = graft_shape_elements(shape);
  float *negative = predictions + count, guidance = conditions->guidance + model->guidance.offset;

  if (conditions->shape.batch == 1)
    return predictions;
  for (gint64 i = 0; i < count; i++)
    negative[i] += guidance * (predictions[i] - negative[i]);
  if (model->guidance.rescaled_side > 0)
    rescale(negative, predictions, shape, model->guidance.rescaled_side);
  return negative;
}

typedef struct {
  const GraftScheduler *objective;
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
denoise(GraftPipeline *pipeline, const GraftSampleRequest *request, GraftBatch *batch,
        GError **error)
{
  const GraftModel *model = pipeline->model;
  const GraftBatchShape *frame = &batch->conditions.shape;
  gsize count = graft_latent_count(model, frame->size);
  g_autofree float *predictions = g_new(float, 2 * count);
  g_autofree float *memory = g_new0(float, GRAFT_SAMPLER_MEMORY *count);
  float *x = batch->noisy;
  int steps = request->options->sample_steps;

  Schedule schedule = {model->objective, steps, graft_patch_count(model, frame->size)};

  for (int index = 0; index < steps; index++) {
    GraftSamplerStep step = step_at(&schedule, index);

    for (int slot = 0; slot < frame->batch; slot++) {
      batch->info[slot].timestep = step.timestep;
      if (!graft_modulation_cache_look_up(pipeline, batch, slot, index, timestep_at, &schedule,
                                          graft_progress_cancellable(request->progress), error))
        return FALSE;
    }
    memcpy(x + count, x, (frame->batch - 1) * count * sizeof(float));
    if (!graft_progress_report(request->progress, GRAFT_PHASE_SAMPLING, index, steps,
                               request->prompt, error) ||
        !graft_batch_submit(batch, pipeline, GRAFT_WORK_PREDICT, predictions,
                            graft_progress_cancellable(request->progress), error) ||
        !graft_engine_wait(pipeline->engine, error))
      return FALSE;

    graft_sampler_step_take(step, x, guide(model, &batch->conditions, predictions), memory, count);
    if (request->watch != NULL)
      request->watch(request->data, memory, graft_latent_shape(model, frame->size, 1));
  }
  return graft_progress_report(request->progress, GRAFT_PHASE_SAMPLING, steps, steps,
                               request->prompt, error);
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
  graft_model_rest(pipeline->model, GRAFT_NETWORK_DENOISER);
  encoding->length = tokens.length;
  return graft_pipeline_encode_text(pipeline, &tokens, encoding->values, cancellable, error)
           ? g_steal_pointer(&encoding)
           : NULL;
}

gboolean
graft_sampler_encode_prompts(GraftPipeline *pipeline, GraftSamplerCache *cache,
                             const GraftOptions *options, const char *const *prompts,
                             GCancellable *cancellable, GError **error)
{
  g_autoptr(GHashTable) before = cache->encodings;
  guint count = g_strv_length((GStrv) prompts);

  cache->encodings = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
  for (guint i = 0; i <= count; i++) {
    const char *prompt = i < count ? prompts[i] : negative_prompt(pipeline->model, options);
    g_autofree char *key = NULL;
    Encoding *encoding = NULL;

    if (prompt == NULL || g_hash_table_contains(cache->encodings, prompt))
      continue;
    if (before != NULL)
      g_hash_table_steal_extended(before, prompt, (gpointer *) &key, (gpointer *) &encoding);
    if (encoding == NULL && (encoding = encode(pipeline, prompt, cancellable, error)) == NULL)
      return FALSE;
    g_hash_table_insert(cache->encodings, g_strdup(prompt), encoding);
  }
  graft_pipeline_rest_encoders(pipeline);
  return TRUE;
}

static void
put_prompts(const GraftModel *model, const GraftSampleRequest *request, GraftBatch *batch)
{
  const char *negative = negative_prompt(model, request->options);
  gboolean zeros = request->options->negative_prompt == NULL && model->guidance.zero_negative;
  GraftBatchShape *shape = &batch->conditions.shape;
  const Encoding *first = g_hash_table_lookup(request->cache->encodings, request->prompt),
                 *last = negative != NULL ? g_hash_table_lookup(request->cache->encodings, negative)
                                          : first;

  shape->text_capacity = graft_text_room(&model->text, MAX(first->length, last->length));
  graft_batch_put_text(batch, model, 0, first->values, first->length);
  if (negative != NULL)
    graft_batch_put_text(batch, model, 1, zeros ? NULL : last->values, last->length);
  for (int slot = 0; slot < shape->batch; slot++)
    batch->info[slot].original = shape->size;
}

static gboolean
put_references(GraftPipeline *pipeline, const GraftSampleRequest *request, GraftBatch *batch,
               GError **error)
{
  const GraftBatchShape *shape = &batch->conditions.shape;

  for (int i = 0; i < shape->n_references; i++) {
    g_autofree float *posterior =
      g_new(float, 2 * graft_latent_count(pipeline->model, shape->references[i]));

    if (!graft_pipeline_encode_image(pipeline, request->sample_spec->references[i],
                                     shape->references[i], posterior,
                                     graft_progress_cancellable(request->progress), error))
      return FALSE;
    for (int slot = 0; slot < shape->batch; slot++)
      graft_batch_put_reference(batch, pipeline->model, slot, i, posterior);
  }
  return TRUE;
}

static gboolean
put_first_frame(GraftPipeline *pipeline, const GraftSampleRequest *request, GraftBatch *batch,
                GError **error)
{
  const GraftBatchShape *shape = &batch->conditions.shape;

  if (request->sample_spec->first_frame == NULL)
    return TRUE;

  g_autofree float *first_frame =
    g_new(float, graft_first_frame_count(pipeline->model, shape->size));
  if (!graft_pipeline_encode_first_frame(pipeline, request->sample_spec->first_frame, shape->size,
                                         first_frame, graft_progress_cancellable(request->progress),
                                         error))
    return FALSE;
  for (int slot = 0; slot < shape->batch; slot++)
    graft_batch_put_first_frame(batch, pipeline->model, slot, first_frame);
  return TRUE;
}

GraftImage *
graft_sampler_generate(GraftPipeline *pipeline, const GraftSampleRequest *request, GError **error)
{
  const GraftModel *model = pipeline->model;
  const GraftOptions *options = request->options;
  GraftBatchShape frame =
    denoising_shape(model, options, request->sample_spec, model->text.capacity);
  g_autoptr(GraftBatch) batch = graft_batch_new(model, frame, FALSE);
  gsize count = graft_latent_count(model, frame.size);

  batch->conditions.guidance = (float) options->guidance;
  graft_random_normals(graft_random(options->seed, GRAFT_RANDOM_SAMPLE_NOISE, 0, request->index),
                       batch->noise, count);
  memcpy(batch->noisy, batch->noise, count * sizeof(float));
  put_prompts(model, request, batch);
  if (!put_references(pipeline, request, batch, error) ||
      !put_first_frame(pipeline, request, batch, error) ||
      !denoise(pipeline, request, batch, error))
    return NULL;

  g_autoptr(GraftImage) image = graft_pipeline_decode_image(
    pipeline, batch->noisy, frame.size, graft_progress_cancellable(request->progress), error);
  if (image == NULL ||
      (request->trace != NULL && !graft_trace_sample(request->trace, model, options,
                                                     request->sample_spec, batch, image, error)))
    return NULL;
  return g_steal_pointer(&image);
}
