#include "train/feeder.h"

#include "dataset/cache-space.h"
#include "dataset/cache.h"
#include "train/timetable.h"

#define MIN_PROBES 8

typedef struct {
  gboolean on;
  GraftDigest encoder; /* what all keys start from: the device and the encoder's content */
} Cache;

struct GraftFeeder {
  GraftPipeline *pipeline;
  const GraftOptions *options;
  const GraftProgress *progress;
  GCancellable *cancellable;
  GraftOrder *order;
  GPtrArray *probed;
  Cache latent_cache, text_cache;
  GraftCacheLease *lease;
  GError *cache_error;

  GraftBatch *batch;
  float *pixels, *posterior, *text; /* for one picture, and one caption */
};

/* One picture as one step sees it. */
typedef struct {
  const GraftPicture *picture;
  GraftCrop crops[1 + GRAFT_MAX_REFERENCES]; /* its own, then those of its references */
  const char *caption;
} Sample;

GPtrArray *
graft_probed_pictures(const GraftDataset *dataset)
{
  GPtrArray *probed = graft_dataset_select(dataset, TRUE);
  gsize all = dataset->pictures->len, count = probed->len == 0 ? MIN(all, MIN_PROBES) : 0;

  for (gsize i = 0; i < count; i++)
    g_ptr_array_add(probed, dataset->pictures->pdata[i * all / count]);
  return probed;
}

GraftFrame
graft_frame_for(const GraftModel *model, const GraftPicture *picture, int count, int length)
{
  GraftFrame frame = {count, picture->bucket, graft_text_capacity(&model->text, length),
                      .n_references = picture->n_references};

  for (int i = 0; i < frame.n_references; i++)
    frame.references[i] = picture->bucket;
  return frame;
}

GraftFeeder *
graft_feeder_new(GraftPipeline *pipeline, const GraftDataset *dataset, const GraftOptions *options,
                 const GraftProgress *progress)
{
  GraftFeeder *feeder = g_new0(GraftFeeder, 1);
  const GraftModel *model = pipeline->model;
  GraftPicture largest = {.bucket = {options->resolution, options->resolution}};
  int count = (int) MIN((guint) options->batch_size, dataset->pictures->len);

  for (guint i = 0; i < dataset->pictures->len; i++)
    largest.n_references =
      MAX(largest.n_references, ((GraftPicture *) dataset->pictures->pdata[i])->n_references);

  feeder->pipeline = pipeline;
  feeder->options = options;
  feeder->progress = progress;
  feeder->cancellable = graft_progress_cancellable(progress);
  feeder->order = graft_order_new(dataset, options->batch_size, options->seed);
  feeder->probed = graft_probed_pictures(dataset);
  feeder->latent_cache.on = options->cache_latents == GRAFT_TOGGLE_ON;
  feeder->text_cache.on = options->cache_text == GRAFT_TOGGLE_ON;
  if (feeder->latent_cache.on || feeder->text_cache.on)
    feeder->lease = graft_cache_lease_new();
  feeder->pixels = g_new(float, 3UL * options->resolution * options->resolution);
  feeder->posterior = g_new(float, 2 * graft_latent_count(model, largest.bucket));
  feeder->text = g_new(float, graft_text_count(model, model->text.capacity));
  feeder->batch = graft_batch_new(
    model, graft_frame_for(model, &largest, count, model->text.capacity), options->trace != NULL);
  feeder->batch->conditions.guidance = (float) options->embedded_guidance;
  return feeder;
}

void
graft_feeder_free(GraftFeeder *feeder)
{
  if (feeder->lease != NULL) {
    graft_cache_lease_free(feeder->lease);
    graft_cache_trim();
  }
  graft_order_free(feeder->order);
  g_ptr_array_unref(feeder->probed);
  graft_batch_free(feeder->batch);
  g_free(feeder->pixels);
  g_free(feeder->posterior);
  g_free(feeder->text);
  g_clear_error(&feeder->cache_error);
  g_free(feeder);
}

GError *
graft_feeder_take_cache_error(GraftFeeder *feeder)
{
  return g_steal_pointer(&feeder->cache_error);
}

/* The picture itself for 0, and then its references. */
static const GraftPicture *
picture_at(const Sample *sample, int index)
{
  return index == 0 ? sample->picture : sample->picture->references[index - 1];
}

/* One draw places every crop, so a reference stays in step with its target at any scale. */
static Sample
crop_sample(const GraftPicture *picture, const GraftRandom *place, gboolean flip)
{
  Sample sample = {picture, .caption = picture->caption};

  for (int i = 0; i <= picture->n_references; i++) {
    sample.crops[i] = graft_bucket_crop(picture_at(&sample, i)->size, picture->bucket, place);
    sample.crops[i].flip = flip;
  }
  return sample;
}

static Sample
training_sample(const GraftFeeder *feeder, gint64 index, GraftDraw draw, int slot)
{
  const GraftOptions *options = feeder->options;
  const GraftPicture *picture = draw.pictures[slot];
  guint variants = MAX(options->variants, options->flip ? 2 : 1);
  guint variant =
    graft_random_below(graft_random(options->seed, GRAFT_DRAW_VARIANT, index, slot), 0, variants);
  GraftRandom place = graft_random(options->seed, GRAFT_DRAW_CROP, variant, picture->digest.low);
  Sample sample = crop_sample(picture, options->crop == GRAFT_CROP_RANDOM ? &place : NULL,
                              options->flip && variant % 2 == 1);
  if (graft_random_uniform(graft_random(options->seed, GRAFT_DRAW_CAPTION_DROPOUT, index, slot),
                           0) < options->caption_dropout)
    sample.caption = "";
  return sample;
}

static Sample
probe_sample(const GraftFeeder *feeder, int index)
{
  return crop_sample(feeder->probed->pdata[index % feeder->probed->len], NULL, FALSE);
}

static GraftDigest
latent_key(const GraftFeeder *feeder, const Sample *sample, int index)
{
  GraftDigest key =
    graft_digest_add(feeder->latent_cache.encoder, &picture_at(sample, index)->digest, sizeof key);
  return graft_digest_add(key, &sample->crops[index], sizeof(GraftCrop));
}

static GraftDigest
text_key(const GraftFeeder *feeder, const GraftTokens *tokens)
{
  GraftDigest key =
    graft_digest_add(feeder->text_cache.encoder, &tokens->used, sizeof tokens->used);
  return graft_digest_add(key, tokens->ids->data, tokens->ids->len * sizeof(gint32));
}

static GraftTokens
tokenize(const GraftFeeder *feeder, const Sample *sample)
{
  return feeder->pipeline->model->family->tokenize(feeder->pipeline->model, sample->caption);
}

static void
remember(GraftFeeder *feeder, Cache *cache, GraftDigest key, const float *values, gsize count)
{
  if (cache->on)
    cache->on = graft_cache_write(key, values, count,
                                  feeder->cache_error == NULL ? &feeder->cache_error : NULL);
}

static gboolean
load_pixels(const Sample *sample, int index, float *pixels, GError **error)
{
  g_autoptr(GraftImage) image = graft_picture_load(picture_at(sample, index), error);

  if (image != NULL)
    graft_image_crop(image, sample->crops[index], pixels);
  return image != NULL;
}

/* Into feeder->posterior. */
static gboolean
encode_picture(GraftFeeder *feeder, const Sample *sample, int index, GError **error)
{
  GraftDigest key = latent_key(feeder, sample, index);
  GraftSize size = sample->crops[index].size;
  gsize count = 2 * graft_latent_count(feeder->pipeline->model, size);

  if (feeder->latent_cache.on && graft_cache_read(key, feeder->posterior, count))
    return TRUE;
  if (!load_pixels(sample, index, feeder->pixels, error) ||
      !graft_pipeline_encode_image(feeder->pipeline, feeder->pixels, size, feeder->posterior,
                                   feeder->cancellable, error))
    return FALSE;
  remember(feeder, &feeder->latent_cache, key, feeder->posterior, count);
  return TRUE;
}

/* Into feeder->text. */
static gboolean
encode_caption(GraftFeeder *feeder, const GraftTokens *tokens, GError **error)
{
  GraftDigest key = text_key(feeder, tokens);
  gsize count = graft_text_count(feeder->pipeline->model, tokens->length);

  if (feeder->text_cache.on && graft_cache_read(key, feeder->text, count))
    return TRUE;
  if (!graft_pipeline_encode_text(feeder->pipeline, tokens, feeder->text, feeder->cancellable,
                                  error))
    return FALSE;
  remember(feeder, &feeder->text_cache, key, feeder->text, count);
  return TRUE;
}

static void
note_if_missing(const GraftFeeder *feeder, Sample sample, GHashTable *seen, GArray *missing)
{
  GraftDigest key = graft_digest_add_text(latent_key(feeder, &sample, 0), sample.caption);
  gboolean lacking = FALSE;

  if (!g_hash_table_add(seen, g_strdup(graft_digest_hex(key).text)))
    return;

  g_auto(GraftTokens) tokens = tokenize(feeder, &sample);
  for (int i = 0; feeder->latent_cache.on && i <= sample.picture->n_references; i++)
    lacking |= !graft_cache_has(latent_key(feeder, &sample, i));
  if (lacking || (feeder->text_cache.on && !graft_cache_has(text_key(feeder, &tokens))))
    g_array_append_val(missing, sample);
}

/* Looks ahead through the run, but not for ever: what turns up later is encoded when it does. */
static GArray *
find_missing(GraftFeeder *feeder, int step)
{
  const GraftOptions *options = feeder->options;
  gint64 first = (gint64) step * options->accumulate;
  gint64 last =
    (gint64) (options->stop_after > 0 ? MIN(options->stop_after, options->steps) : options->steps) *
    options->accumulate;
  g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
  GArray *missing = g_array_new(FALSE, FALSE, sizeof(Sample));

  last = MIN(last, first + (gint64) graft_order_length(feeder->order) * options->variants * 8);
  for (gint64 index = first; index < last && !g_cancellable_is_cancelled(feeder->cancellable);
       index++) {
    GraftDraw draw = graft_order_draw(feeder->order, index);

    for (int slot = 0; slot < draw.count; slot++)
      note_if_missing(feeder, training_sample(feeder, index, draw, slot), seen, missing);
  }
  for (int i = 0; options->validate_every > 0 && i < graft_feeder_count_probes(feeder); i++)
    note_if_missing(feeder, probe_sample(feeder, i), seen, missing);
  return missing;
}

/* The family decides how an encoder is used, and so is part of what an entry depends on. */
static gboolean
identify_encoders(GraftFeeder *feeder, Cache *cache, GraftPartKind first, GraftPartKind last,
                  GError **error)
{
  const GraftModel *model = feeder->pipeline->model;

  cache->encoder = graft_digest_add_text((GraftDigest){0}, feeder->pipeline->device->identity);
  cache->encoder = graft_digest_add_text(cache->encoder, model->name);
  if (first == GRAFT_PART_TEXT_ENCODER)
    cache->encoder = graft_digest_add(cache->encoder, &model->tuning.clip_skip, sizeof(int));
  for (GraftPartKind part = first; cache->on && part <= last; part++) {
    if (!graft_model_digest(model, part, &cache->encoder, feeder->cancellable, error))
      return FALSE;
    cache->encoder = graft_pipeline_digest_frozen(feeder->pipeline, part, cache->encoder);
  }
  return TRUE;
}

static gboolean
cache_pictures(GraftFeeder *feeder, const Sample *sample, GError **error)
{
  for (int i = 0; feeder->latent_cache.on && i <= sample->picture->n_references; i++)
    if (!encode_picture(feeder, sample, i, error))
      return FALSE;
  return TRUE;
}

static gboolean
cache_caption(GraftFeeder *feeder, const Sample *sample, GError **error)
{
  g_auto(GraftTokens) tokens = tokenize(feeder, sample);
  return !feeder->text_cache.on || encode_caption(feeder, &tokens, error);
}

gboolean
graft_feeder_prepare(GraftFeeder *feeder, int step, GError **error)
{
  if (!identify_encoders(feeder, &feeder->latent_cache, GRAFT_PART_VAE, GRAFT_PART_VAE, error) ||
      !identify_encoders(feeder, &feeder->text_cache, GRAFT_PART_TEXT_ENCODER,
                         GRAFT_PART_SECOND_TEXT_ENCODER, error))
    return FALSE;

  g_autoptr(GArray) missing = find_missing(feeder, step);
  /* One encoder finishes before the other starts, so that each comes to the device once. */
  for (guint i = 0; i < 2 * missing->len; i++) {
    const Sample *sample = &g_array_index(missing, Sample, i < missing->len ? i : i - missing->len);

    if (!graft_progress_report(feeder->progress, GRAFT_PHASE_CACHING, i / 2, missing->len, NULL,
                               error) ||
        !(i < missing->len ? cache_pictures : cache_caption)(feeder, sample, error))
      return FALSE;
  }
  graft_pipeline_rest_encoders(feeder->pipeline);
  if (feeder->lease != NULL)
    graft_cache_trim();
  return TRUE;
}

/* What is drawn for one sample. Without a posterior stream, the latents are the mean. */
typedef struct {
  GraftNoiseLevel level;
  GraftRandom noise;
  const GraftRandom *posterior;
} Chance;

/* From feeder->posterior. */
static void
add_noise(GraftFeeder *feeder, int slot, Chance chance)
{
  const GraftModel *model = feeder->pipeline->model;
  GraftBatch *batch = feeder->batch;
  GraftSize size = batch->conditions.frame.size;
  GraftNoiseLevel level = chance.level;
  gsize channels = model->latents.channels, count = graft_latent_count(model, size),
        first = slot * count;

  graft_random_normals(chance.noise, batch->noise + first, count);
  if (chance.posterior != NULL)
    graft_random_normals(*chance.posterior, batch->latents + first, count);
  for (gsize i = 0, at = first; i < count; i++, at++) {
    const float *mean = feeder->posterior + i / channels * 2 * channels + i % channels;

    batch->mean[at] = *mean;
    batch->latents[at] =
      chance.posterior != NULL ? *mean + mean[channels] * batch->latents[at] : *mean;
    batch->noisy[at] = level.input.data * batch->latents[at] + level.input.noise * batch->noise[at];
    batch->target[at] =
      level.target.data * batch->latents[at] + level.target.noise * batch->noise[at];
  }
  batch->facts[slot].timestep = level.timestep;
  batch->weights[slot] = level.weight;
}

static gboolean
fill_slot(GraftFeeder *feeder, int slot, const Sample *sample, const GraftTokens *tokens,
          Chance chance, GError **error)
{
  const GraftModel *model = feeder->pipeline->model;
  GraftBatch *batch = feeder->batch;
  GraftCrop crop = sample->crops[0];
  gsize pixels = 3UL * crop.size.width * crop.size.height;

  batch->captions[slot] = sample->caption;
  batch->facts[slot] = (GraftSampleFacts){
    .original = sample->picture->size,
    .top = crop.top,
    .left = crop.flip ? crop.scaled.width - crop.size.width - crop.left : crop.left,
  };
  for (int i = 0; i <= sample->picture->n_references; i++) {
    if (!encode_picture(feeder, sample, i, error) ||
        (batch->pixels != NULL &&
         !load_pixels(sample, i,
                      batch->pixels + (i * batch->conditions.frame.batch + slot) * pixels, error)))
      return FALSE;
    if (i == 0)
      add_noise(feeder, slot, chance);
    else
      graft_batch_put_reference(batch, model, slot, i - 1, feeder->posterior);
  }
  if (!encode_caption(feeder, tokens, error))
    return FALSE;
  graft_batch_put_text(batch, model, slot, feeder->text, tokens->length);
  return TRUE;
}

static GraftNoiseLevel
level_at(const GraftFeeder *feeder, double quantile, const GraftPicture *picture)
{
  const GraftModel *model = feeder->pipeline->model;
  return model->objective->noise_level(model->objective, quantile,
                                       graft_patch_count(model, picture->bucket));
}

static GraftNoiseLevel
training_level(const GraftFeeder *feeder, gint64 index, int slot)
{
  return level_at(
    feeder,
    graft_random_uniform(graft_random(feeder->options->seed, GRAFT_DRAW_TIMESTEP, index, slot), 0),
    graft_order_draw(feeder->order, index).pictures[0]);
}

/* Of the run's samples in a row, as if every batch were full. */
static float
training_timestep(gconstpointer data, gint64 sample)
{
  const GraftFeeder *feeder = data;
  int batch_size = feeder->options->batch_size;

  return training_level(feeder, sample / batch_size, (int) (sample % batch_size)).timestep;
}

const GraftBatch *
graft_feeder_batch(GraftFeeder *feeder, gint64 index, float loss_scale, GError **error)
{
  const GraftModel *model = feeder->pipeline->model;
  GraftDraw draw = graft_order_draw(feeder->order, index);
  g_autoptr(GArray) texts = g_array_new(FALSE, FALSE, sizeof(GraftTokens));
  guint64 seed = feeder->options->seed;
  int longest = 0;

  g_array_set_clear_func(texts, (GDestroyNotify) graft_tokens_clear);
  for (int slot = 0; slot < draw.count; slot++) {
    Sample sample = training_sample(feeder, index, draw, slot);
    GraftTokens tokens = tokenize(feeder, &sample);

    g_array_append_val(texts, tokens);
    longest = MAX(longest, tokens.length);
  }
  feeder->batch->conditions.frame = graft_frame_for(model, draw.pictures[0], draw.count, longest);

  for (int slot = 0; slot < draw.count; slot++) {
    Sample sample = training_sample(feeder, index, draw, slot);
    GraftRandom posterior = graft_random(seed, GRAFT_DRAW_POSTERIOR, index, slot);
    Chance chance = {training_level(feeder, index, slot),
                     graft_random(seed, GRAFT_DRAW_NOISE, index, slot),
                     model->latents.sampled ? &posterior : NULL};

    feeder->batch->shares[slot] = loss_scale / (float) (draw.count * feeder->options->accumulate);
    if (!fill_slot(feeder, slot, &sample, &g_array_index(texts, GraftTokens, slot), chance, error))
      return NULL;
  }

  /* This looks at other batches, which ends the life of @draw's pictures. */
  for (int slot = 0; slot < draw.count; slot++)
    if (!graft_timetable_look_up(feeder->pipeline, feeder->batch, slot,
                                 index * feeder->options->batch_size + slot, training_timestep,
                                 feeder, feeder->cancellable, error))
      return NULL;
  return feeder->batch;
}

int
graft_feeder_count_probes(const GraftFeeder *feeder)
{
  return (int) MAX(feeder->probed->len, MIN_PROBES);
}

static GraftNoiseLevel
probe_level(const GraftFeeder *feeder, gint64 index)
{
  int count = graft_feeder_count_probes(feeder);
  return level_at(feeder, ((double) (index % count) + 0.5) / count,
                  feeder->probed->pdata[index % feeder->probed->len]);
}

static float
probe_timestep(gconstpointer feeder, gint64 index)
{
  return probe_level(feeder, index).timestep;
}

const GraftBatch *
graft_feeder_probe(GraftFeeder *feeder, int index, GError **error)
{
  Sample sample = probe_sample(feeder, index);
  Chance chance = {probe_level(feeder, index),
                   graft_random(0, GRAFT_DRAW_VALIDATION_NOISE, 0, index), NULL};

  g_auto(GraftTokens) tokens = tokenize(feeder, &sample);

  feeder->batch->conditions.frame =
    graft_frame_for(feeder->pipeline->model, sample.picture, 1, tokens.length);
  return fill_slot(feeder, 0, &sample, &tokens, chance, error) &&
             graft_timetable_look_up(feeder->pipeline, feeder->batch, 0, index, probe_timestep,
                                     feeder, feeder->cancellable, error)
           ? feeder->batch
           : NULL;
}
