#include "runtime/sampler.h"

#include "base/random.h"
#include "dataset/caption.h"
#include "runtime/modulation-cache.h"
#include "runtime/trace.h"

#include <math.h>

#define KEPT_EMBEDDINGS 32

typedef struct {
  GraftEncoding encoding;
  float values[];
} Embedding;

void
graft_sampler_clear(GraftSampler *self)
{
  g_clear_pointer(&self->previewer, g_free);
  g_clear_pointer(&self->embeddings, g_hash_table_unref);
}

/* NULL if sampling takes none. */
static const char *
negative_prompt(const GraftSampler *self)
{
  const GraftGuidanceSpec *spec = &self->pipeline->model->guidance;

  if (spec->embedded || spec->ignored || self->options->guidance + spec->offset <= 1)
    return NULL;
  return self->options->negative_prompt != NULL ? self->options->negative_prompt : "";
}

/* With CFG, the prompt and the negative prompt go through the denoiser as one batch. */
static GraftBatchShape
denoising_shape(const GraftSampler *self, int text_length)
{
  GraftBatchShape shape = self->spec->shape;

  shape.batch = negative_prompt(self) != NULL ? 2 : 1;
  shape.text_capacity = graft_text_rows(&self->pipeline->model->text, text_length);
  return shape;
}

/* The prompt is encoded ahead, and there is no target. */
static gboolean
is_image_condition(const GraftEncoding *encoding)
{
  return !graft_encodes_text(encoding) && encoding->input->sources != GRAFT_SOURCE_TARGET;
}

gboolean
graft_sampler_plan(const GraftSampler *self, GError **error)
{
  GraftPipeline *pipeline = self->pipeline;
  const GraftModel *model = pipeline->model;
  const GraftBatchShape *shape = &self->spec->shape;
  GraftEncodings encodings = graft_list_encodings(model, shape, 0);

  if (model->stand_in != NULL)
    return graft_refuse(error,
                        _("%s A sample takes both. Add that file, or train without samples, with "
                          "--sample-every 0."),
                        model->stand_in_reason);
  if (!graft_pipeline_plan_modulation_cache(pipeline, error))
    return FALSE;

  /* Prompts can change during a run, so there are plans for any. */
  for (int length = 0; length <= model->text.capacity; length += model->text.step) {
    GraftEncoding text = graft_text_encoding(model, shape, MAX(length, 1));
    GraftWork denoising = {GRAFT_WORK_PREDICT, denoising_shape(self, text.length)};

    if (graft_pipeline_plan(pipeline, text.work, error) == NULL)
      return FALSE;
    for (; denoising.shape.expert < graft_model_count_experts(model); denoising.shape.expert++)
      if (graft_pipeline_plan(pipeline, denoising, error) == NULL)
        return FALSE;
  }
  GRAFT_FOR_ENCODINGS (encoding, encodings)
    if (is_image_condition(encoding) &&
        graft_pipeline_plan(pipeline, encoding->work, error) == NULL)
      return FALSE;
  return graft_pipeline_plan(pipeline, graft_image_work(GRAFT_WORK_DECODE_IMAGE, shape->size),
                             error) != NULL &&
         graft_pipeline_plan(pipeline, graft_latent_previewer_work(model), error) != NULL;
}

/* A sampler with the settings of one prompt. It borrows everything. */
typedef struct {
  GraftOptions options;
  GraftSampleSpec spec;
  GraftSampler sampler;
} Adjusted;

static gboolean
adjust(Adjusted *own, const GraftSampler *self, const GraftPrompt *prompt, GError **error)
{
  const GraftModel *model = self->pipeline->model;
  GraftOptions *options = &own->options;
  GraftSize *size = &own->spec.shape.size;

  *own = (Adjusted){*self->options, *self->spec, *self};
  own->sampler.options = options;
  own->sampler.spec = &own->spec;
  if (prompt == NULL)
    return TRUE;
  if (prompt->negative != NULL)
    options->negative_prompt = prompt->negative;
  options->sample_steps = prompt->steps > 0 ? prompt->steps : options->sample_steps;
  options->guidance = prompt->guidance != GRAFT_AUTO ? prompt->guidance : options->guidance;
  options->seed = prompt->has_seed ? prompt->seed : options->seed;
  size->width = prompt->width > 0 ? prompt->width : size->width;
  size->height = prompt->height > 0 ? prompt->height : size->height;
  if (self->spec->sources.first_frame != NULL && !graft_size_equal(*size, self->spec->shape.size))
    return graft_refuse(
      error, _("A clip has the size of its first frame. Take the size out of “%s”."), prompt->text);
  if (size->width % model->latents.multiple != 0 || size->height % model->latents.multiple != 0)
    return graft_refuse(error,
                        _("%s needs a width and a height that are multiples of %d, not %d × %d."),
                        model->title, model->latents.multiple, size->width, size->height);
  return TRUE;
}

gboolean
graft_sampler_plan_prompt(const GraftSampler *self, const GraftPrompt *prompt, GError **error)
{
  Adjusted own;

  return graft_sampler_has_planned(self, prompt) ||
         (adjust(&own, self, prompt, error) && graft_sampler_plan(&own.sampler, error));
}

gboolean
graft_sampler_has_planned(const GraftSampler *self, const GraftPrompt *prompt)
{
  const GraftModel *model = self->pipeline->model;
  Adjusted own;

  if (!adjust(&own, self, prompt, NULL))
    return FALSE;

  GraftEncoding text = graft_text_encoding(model, &own.spec.shape, 1);
  GraftWork denoising = {GRAFT_WORK_PREDICT, denoising_shape(&own.sampler, text.length)},
            decoding = graft_image_work(GRAFT_WORK_DECODE_IMAGE, own.spec.shape.size);
  return g_hash_table_contains(self->pipeline->plans, &denoising) &&
         g_hash_table_contains(self->pipeline->plans, &decoding);
}

/* Gives each square of latents in @guided the norm that it has in @positive. */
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
  const GraftScheduler *scheduler;
  int steps;
  gint64 tokens;
} Schedule;

static GraftSamplerStep
step_at(const Schedule *schedule, gint64 index)
{
  return schedule->scheduler->sampler_step(
    schedule->scheduler, (int) MIN(index, schedule->steps - 1), schedule->steps, schedule->tokens);
}

static float
timestep_at(gconstpointer schedule, gint64 index)
{
  return step_at(schedule, index).timestep;
}

/* Takes the batch's first sample from noise to clean latents. */
static gboolean
denoise(const GraftSampler *self, const GraftSampleRequest *request, GraftBatch *batch,
        GError **error)
{
  GraftPipeline *pipeline = self->pipeline;
  const GraftModel *model = pipeline->model;
  const GraftBatchShape *shape = &batch->conditions.shape;
  gsize count = graft_latent_count(model, shape->size);
  g_autofree float *predictions = g_new(float, 2 * count);
  g_autofree float *memory = g_new0(float, GRAFT_SAMPLER_MEMORY *count);
  GCancellable *cancellable = graft_progress_cancellable(request->progress);
  float *x = batch->noisy;
  int steps = self->options->sample_steps;
  Schedule schedule = {model->scheduler, steps, graft_patch_count(model, shape->size)};

  for (int index = 0; index < steps; index++) {
    GraftSamplerStep step = step_at(&schedule, index);

    batch->conditions.shape.expert = graft_model_expert_at(model, step.timestep);
    for (int sample = 0; sample < shape->batch; sample++) {
      batch->info[sample].timestep = step.timestep;
      batch->info[sample].sigma = -step.clean_from_prediction;
      batch->info[sample].step_size =
        step.timestep - (index + 1 < steps ? timestep_at(&schedule, index + 1) : 0);
      if (!graft_modulation_cache_look_up(pipeline, batch, sample, index, timestep_at, &schedule,
                                          cancellable, error))
        return FALSE;
    }
    memcpy(x + count, x, (shape->batch - 1) * count * sizeof(float));
    if (!graft_progress_report(request->progress, GRAFT_PHASE_SAMPLING, index, steps,
                               request->prompt, error) ||
        !graft_batch_submit(batch, pipeline, GRAFT_WORK_PREDICT, predictions, cancellable, error) ||
        !graft_engine_wait(pipeline->engine, error))
      return FALSE;

    graft_scheduler_step(step, x, guide(model, &batch->conditions, predictions), memory, count);
    if (request->show_preview != NULL) {
      g_autoptr(GraftImage) preview = graft_latent_previewer_decode(
        self->previewer, memory, graft_latent_shape(model, shape->size, 1));
      request->show_preview(request->data, preview);
    }
  }
  return graft_progress_report(request->progress, GRAFT_PHASE_SAMPLING, steps, steps,
                               request->prompt, error);
}

static Embedding *
embed(const GraftSampler *self, const char *prompt, GCancellable *cancellable, GError **error)
{
  const GraftModel *model = self->pipeline->model;
  g_autofree char *text = graft_caption_substitute(prompt, NULL); /* as captions are read */
  g_auto(GraftTokens) tokens = graft_model_tokenize(model, text);
  GraftEncoding encoding = graft_text_encoding(model, &self->spec->shape, tokens.length);
  g_autofree Embedding *embedding = g_malloc(sizeof *embedding + encoding.count * sizeof(float));
  GraftSourceData sources = self->spec->sources;

  graft_model_evict_denoisers(model); /* so that it never fills RAM together with the encoder */
  embedding->encoding = encoding;
  sources.tokens = &tokens;
  return graft_pipeline_encode(self->pipeline, &encoding, &sources, embedding->values, cancellable,
                               error)
           ? g_steal_pointer(&embedding)
           : NULL;
}

gboolean
graft_sampler_encode_prompts(GraftSampler *self, const char *const *prompts,
                             GCancellable *cancellable, GError **error)
{
  g_autoptr(GHashTable) before = self->embeddings;
  guint count = g_strv_length((GStrv) prompts);

  self->embeddings = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
  for (guint i = 0; i <= count; i++) {
    const char *prompt = i < count ? prompts[i] : negative_prompt(self);
    g_autofree char *key = NULL;
    Embedding *embedding = NULL;

    if (prompt == NULL || g_hash_table_contains(self->embeddings, prompt))
      continue;
    if (before != NULL)
      g_hash_table_steal_extended(before, prompt, (gpointer *) &key, (gpointer *) &embedding);
    if (embedding == NULL && (embedding = embed(self, prompt, cancellable, error)) == NULL)
      return FALSE;
    g_hash_table_insert(self->embeddings, g_strdup(prompt), embedding);
  }
  graft_pipeline_evict_encoders(self->pipeline);
  return TRUE;
}

gboolean
graft_sampler_add_prompts(GraftSampler *self, const GPtrArray *prompts, GCancellable *cancellable,
                          GError **error)
{
  g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
  gboolean has_all = self->embeddings != NULL;

  GRAFT_FOR_EACH (const GraftPrompt, prompt, prompts) {
    Adjusted own;

    adjust(&own, self, prompt, NULL);

    const char *texts[] = {prompt->text, negative_prompt(&own.sampler)};
    for (gsize i = 0; i < G_N_ELEMENTS(texts) && texts[i] != NULL; i++) {
      g_strv_builder_add(builder, texts[i]);
      has_all = has_all && g_hash_table_contains(self->embeddings, texts[i]);
    }
  }
  if (has_all)
    return TRUE;
  if (self->embeddings != NULL && g_hash_table_size(self->embeddings) < KEPT_EMBEDDINGS) {
    g_autofree gpointer *earlier = g_hash_table_get_keys_as_array(self->embeddings, NULL);

    g_strv_builder_addv(builder, (const char **) earlier);
  }

  g_auto(GStrv) all = g_strv_builder_end(builder);
  return graft_sampler_encode_prompts(self, (const char *const *) all, cancellable, error);
}

/* With the prompt, and in its second row any negative prompt. */
static GraftBatch *
new_batch(const GraftSampler *self, const char *prompt)
{
  const GraftModel *model = self->pipeline->model;
  const char *negative = negative_prompt(self);
  gboolean zeros = self->options->negative_prompt == NULL && model->guidance.zero_negative;
  const Embedding *first = g_hash_table_lookup(self->embeddings, prompt);
  const Embedding *last =
    g_hash_table_lookup(self->embeddings, negative != NULL ? negative : prompt);
  GraftBatchShape shape = denoising_shape(self, MAX(first->encoding.length, last->encoding.length));
  GraftBatch *batch = graft_batch_new(model, shape, FALSE);

  graft_batch_put(batch, model, 0, &first->encoding, first->values);
  if (negative != NULL) {
    graft_batch_put(batch, model, 1, &last->encoding, zeros ? NULL : last->values);
    batch->info[1].is_negative = TRUE;
  }
  for (int sample = 0; sample < shape.batch; sample++)
    batch->info[sample].original = shape.size;
  batch->conditions.guidance = (float) self->options->guidance;
  return batch;
}

static gboolean
put_images(const GraftSampler *self, GraftBatch *batch, GCancellable *cancellable, GError **error)
{
  const GraftModel *model = self->pipeline->model;
  GraftEncodings encodings = graft_list_encodings(model, &self->spec->shape, 0);

  GRAFT_FOR_ENCODINGS (encoding, encodings) {
    if (!is_image_condition(encoding))
      continue;

    g_autofree float *result = g_new(float, encoding->count);
    if (!graft_pipeline_encode(self->pipeline, encoding, &self->spec->sources, result, cancellable,
                               error))
      return FALSE;
    for (int sample = 0; sample < batch->conditions.shape.batch; sample++)
      graft_batch_put(batch, model, sample, encoding, result);
  }
  return TRUE;
}

GraftImage *
graft_sampler_generate(GraftSampler *self, const GraftSampleRequest *request, GError **error)
{
  const GraftModel *model = self->pipeline->model;
  GCancellable *cancellable = graft_progress_cancellable(request->progress);
  Adjusted own;

  if (request->show_preview != NULL && self->previewer == NULL &&
      (self->previewer = graft_latent_previewer_new(self->pipeline, cancellable, error)) == NULL)
    return NULL;
  if (!adjust(&own, self, request->settings, error))
    return NULL;

  GraftSize size = own.spec.shape.size;
  g_autoptr(GraftBatch) batch = new_batch(&own.sampler, request->prompt);
  gsize count = graft_latent_count(model, size);
  int index = request->settings != NULL && request->settings->has_seed ? 0 : request->index;

  graft_random_normals(graft_random(own.options.seed, GRAFT_RANDOM_SAMPLE_NOISE, 0, index),
                       batch->noise, count);
  memcpy(batch->noisy, batch->noise, count * sizeof(float));
  if (!put_images(&own.sampler, batch, cancellable, error))
    return NULL;

  g_autoptr(GTimer) timer = g_timer_new();
  if (!denoise(&own.sampler, request, batch, error))
    return NULL;
  self->denoising_seconds += g_timer_elapsed(timer, NULL);
  g_timer_start(timer);

  g_autoptr(GraftImage) image =
    graft_pipeline_decode_image(self->pipeline, batch->noisy, size, cancellable, error);
  self->decoding_seconds += g_timer_elapsed(timer, NULL);
  if (image == NULL ||
      (request->trace != NULL &&
       !graft_trace_sample(request->trace, model, &own.options, &own.spec, batch, image, error)))
    return NULL;
  return g_steal_pointer(&image);
}
