#include "train/feeder.h"

#include "dataset/cache.h"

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
  GError *cache_error;

  GraftBatch batch;
  float *pixels, *posterior; /* for one picture */
  GPtrArray *memory;
};

/* One picture as one step sees it. */
typedef struct {
  const GraftPicture *picture;
  GraftCrop crop;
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

static void *
allocate(GraftFeeder *feeder, gsize count, gsize size)
{
  g_ptr_array_add(feeder->memory, g_malloc0_n(count, size));
  return feeder->memory->pdata[feeder->memory->len - 1];
}

GraftFeeder *
graft_feeder_new(GraftPipeline *pipeline, const GraftDataset *dataset, const GraftOptions *options,
                 const GraftProgress *progress)
{
  GraftFeeder *feeder = g_new0(GraftFeeder, 1);
  GraftBatch *batch = &feeder->batch;
  GraftSize square = {options->resolution, options->resolution}; /* no bucket is larger */
  gsize count = MIN((guint) options->batch_size, dataset->pictures->len);
  gsize pixels = sizeof(float) * square.width * square.height * 3;
  gsize latents = sizeof(float) * graft_latent_count(pipeline->model, square);

  feeder->pipeline = pipeline;
  feeder->options = options;
  feeder->progress = progress;
  feeder->cancellable = graft_progress_cancellable(progress);
  feeder->order = graft_order_new(dataset, options->batch_size, options->seed);
  feeder->probed = graft_probed_pictures(dataset);
  feeder->latent_cache.on = options->cache_latents == GRAFT_TOGGLE_ON;
  feeder->text_cache.on = options->cache_text == GRAFT_TOGGLE_ON;
  feeder->memory = g_ptr_array_new_with_free_func(g_free);
  feeder->pixels = allocate(feeder, 1, pixels);
  feeder->posterior = allocate(feeder, 2, latents);

  float **like_latents[] = {&batch->mean, &batch->latents, &batch->noise, &batch->noisy,
                            &batch->target};
  float **scalars[] = {&batch->timesteps, &batch->weights, &batch->shares};
  for (gsize i = 0; i < G_N_ELEMENTS(like_latents); i++)
    *like_latents[i] = allocate(feeder, count, latents);
  for (gsize i = 0; i < G_N_ELEMENTS(scalars); i++)
    *scalars[i] = allocate(feeder, count, sizeof(float));
  batch->captions = allocate(feeder, count, sizeof(char *));
  batch->text = allocate(feeder, count, sizeof(float) * graft_text_count(pipeline->model));
  batch->pixels = options->trace != NULL ? allocate(feeder, count, pixels) : NULL;
  return feeder;
}

void
graft_feeder_free(GraftFeeder *feeder)
{
  graft_order_free(feeder->order);
  g_ptr_array_unref(feeder->probed);
  g_ptr_array_unref(feeder->memory);
  g_clear_error(&feeder->cache_error);
  g_free(feeder);
}

GError *
graft_feeder_take_cache_error(GraftFeeder *feeder)
{
  return g_steal_pointer(&feeder->cache_error);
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
  Sample sample = {picture,
                   graft_bucket_crop(picture->size, picture->bucket,
                                     options->crop == GRAFT_CROP_RANDOM ? &place : NULL),
                   picture->caption};

  sample.crop.flip = options->flip && variant % 2 == 1;
  if (graft_random_uniform(graft_random(options->seed, GRAFT_DRAW_CAPTION_DROPOUT, index, slot),
                           0) < options->caption_dropout)
    sample.caption = "";
  return sample;
}

static Sample
probe_sample(const GraftFeeder *feeder, int index)
{
  const GraftPicture *picture = feeder->probed->pdata[index % feeder->probed->len];
  return (Sample){picture, graft_bucket_crop(picture->size, picture->bucket, NULL),
                  picture->caption};
}

static GraftDigest
latent_key(const GraftFeeder *feeder, const Sample *sample)
{
  GraftDigest key =
    graft_digest_add(feeder->latent_cache.encoder, &sample->picture->digest, sizeof key);
  return graft_digest_add(key, &sample->crop, sizeof sample->crop);
}

static GraftDigest
text_key(const GraftFeeder *feeder, const Sample *sample)
{
  const GraftModel *model = feeder->pipeline->model;
  g_autofree gint32 *ids = g_new(gint32, model->text_tokens);

  model->family->tokenize(model, sample->caption, ids);
  return graft_digest_add(feeder->text_cache.encoder, ids, model->text_tokens * sizeof *ids);
}

static void
remember(GraftFeeder *feeder, Cache *cache, GraftDigest key, const float *values, gsize count)
{
  if (cache->on)
    cache->on = graft_cache_write(key, values, count,
                                  feeder->cache_error == NULL ? &feeder->cache_error : NULL);
}

static gboolean
load_pixels(const Sample *sample, float *pixels, GError **error)
{
  g_autoptr(GraftImage) image = graft_picture_load(sample->picture, error);

  if (image != NULL)
    graft_image_crop(image, sample->crop, pixels);
  return image != NULL;
}

/* Into feeder->posterior. */
static gboolean
encode_picture(GraftFeeder *feeder, const Sample *sample, GError **error)
{
  GraftDigest key = latent_key(feeder, sample);
  gsize count = 2 * graft_latent_count(feeder->pipeline->model, sample->crop.size);

  if (feeder->latent_cache.on && graft_cache_read(key, feeder->posterior, count))
    return TRUE;
  if (!load_pixels(sample, feeder->pixels, error) ||
      !graft_pipeline_encode_image(feeder->pipeline, feeder->pixels, sample->crop.size,
                                   feeder->posterior, feeder->cancellable, error))
    return FALSE;
  remember(feeder, &feeder->latent_cache, key, feeder->posterior, count);
  return TRUE;
}

static gboolean
encode_caption(GraftFeeder *feeder, const Sample *sample, float *text, GError **error)
{
  GraftDigest key = text_key(feeder, sample);
  gsize count = graft_text_count(feeder->pipeline->model);

  if (feeder->text_cache.on && graft_cache_read(key, text, count))
    return TRUE;
  if (!graft_pipeline_encode_text(feeder->pipeline, sample->caption, text, feeder->cancellable,
                                  error))
    return FALSE;
  remember(feeder, &feeder->text_cache, key, text, count);
  return TRUE;
}

static void
note_if_missing(const GraftFeeder *feeder, Sample sample, GHashTable *seen, GArray *missing)
{
  GraftDigest key = graft_digest_add_text(latent_key(feeder, &sample), sample.caption);

  if (!g_hash_table_add(seen, g_strdup(graft_digest_hex(key).text)))
    return;
  if ((feeder->latent_cache.on && !graft_cache_has(latent_key(feeder, &sample))) ||
      (feeder->text_cache.on && !graft_cache_has(text_key(feeder, &sample))))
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

static gboolean
identify_encoder(GraftFeeder *feeder, Cache *cache, GraftPartKind part, GError **error)
{
  cache->encoder = graft_digest_add_text((GraftDigest){0}, feeder->pipeline->device->identity);
  return !cache->on || graft_model_digest(feeder->pipeline->model, part, &cache->encoder,
                                          feeder->cancellable, error);
}

gboolean
graft_feeder_prepare(GraftFeeder *feeder, int step, GError **error)
{
  if (!identify_encoder(feeder, &feeder->latent_cache, GRAFT_PART_VAE, error) ||
      !identify_encoder(feeder, &feeder->text_cache, GRAFT_PART_TEXT_ENCODER, error))
    return FALSE;

  g_autoptr(GArray) missing = find_missing(feeder, step);
  for (guint i = 0; i < missing->len; i++) {
    const Sample *sample = &g_array_index(missing, Sample, i);

    if (!graft_progress_report(feeder->progress, GRAFT_PHASE_CACHING, i, missing->len, NULL,
                               error) ||
        (feeder->latent_cache.on && !encode_picture(feeder, sample, error)) ||
        (feeder->text_cache.on && !encode_caption(feeder, sample, feeder->batch.text, error)))
      return FALSE;
  }
  graft_pipeline_rest_encoders(feeder->pipeline);
  return TRUE;
}

/* What is drawn for one sample. Without a posterior stream, the latents are the mean. */
typedef struct {
  double quantile;
  GraftRandom noise;
  const GraftRandom *posterior;
} Chance;

static gboolean
fill_slot(GraftFeeder *feeder, int slot, const Sample *sample, Chance chance, GError **error)
{
  const GraftModel *model = feeder->pipeline->model;
  GraftNoiseLevel level = model->objective->noise_level(model->objective, chance.quantile);
  GraftBatch *batch = &feeder->batch;
  gsize channels = model->latent_channels, count = graft_latent_count(model, batch->size),
        first = slot * count;

  if (!encode_picture(feeder, sample, error) ||
      !encode_caption(feeder, sample, batch->text + slot * graft_text_count(model), error))
    return FALSE;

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
  batch->captions[slot] = sample->caption;
  batch->timesteps[slot] = level.timestep;
  batch->weights[slot] = level.weight;
  return TRUE;
}

const GraftBatch *
graft_feeder_batch(GraftFeeder *feeder, gint64 index, float loss_scale, GError **error)
{
  GraftDraw draw = graft_order_draw(feeder->order, index);
  GraftBatch *batch = &feeder->batch;
  guint64 seed = feeder->options->seed;

  batch->count = draw.count;
  batch->size = draw.pictures[0]->bucket;
  for (int slot = 0; slot < draw.count; slot++) {
    Sample sample = training_sample(feeder, index, draw, slot);
    GraftRandom posterior = graft_random(seed, GRAFT_DRAW_POSTERIOR, index, slot);
    Chance chance = {graft_random_uniform(graft_random(seed, GRAFT_DRAW_TIMESTEP, index, slot), 0),
                     graft_random(seed, GRAFT_DRAW_NOISE, index, slot), &posterior};
    gsize pixels = (gsize) batch->size.width * batch->size.height * 3;

    batch->shares[slot] = loss_scale / (float) (batch->count * feeder->options->accumulate);
    if (!fill_slot(feeder, slot, &sample, chance, error) ||
        (batch->pixels != NULL && !load_pixels(&sample, batch->pixels + slot * pixels, error)))
      return NULL;
  }
  return batch;
}

int
graft_feeder_count_probes(const GraftFeeder *feeder)
{
  return (int) MAX(feeder->probed->len, MIN_PROBES);
}

const GraftBatch *
graft_feeder_probe(GraftFeeder *feeder, int index, GError **error)
{
  Sample sample = probe_sample(feeder, index);
  Chance chance = {(index + 0.5) / graft_feeder_count_probes(feeder),
                   graft_random(0, GRAFT_DRAW_VALIDATION_NOISE, 0, index), NULL};

  feeder->batch.count = 1;
  feeder->batch.size = sample.crop.size;
  return fill_slot(feeder, 0, &sample, chance, error) ? &feeder->batch : NULL;
}

gboolean
graft_batch_submit(const GraftBatch *batch, GraftPipeline *pipeline, GraftWorkKind kind,
                   float *losses, GCancellable *cancellable, GError **error)
{
  GraftPort ports[] = {
    {"latents", .input = batch->noisy},   {"timesteps", .input = batch->timesteps},
    {"text", .input = batch->text},       {"target", .input = batch->target},
    {"weights", .input = batch->weights}, {"shares", .input = batch->shares},
    {"losses", .output = losses},         {0},
  };

  return graft_pipeline_submit(pipeline, (GraftWork){kind, batch->count, batch->size}, ports,
                               cancellable, error);
}
