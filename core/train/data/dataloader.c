#include "train/data/dataloader.h"

#include "runtime/modulation-cache.h"
#include "runtime/objective.h"

#include <math.h>

/* How often each variant of an image is expected to have come up when looking ahead ends. */
#define LOOKAHEAD 8

struct GraftDataLoader {
  GraftPipeline *pipeline;
  GraftEncodeCache *cache;
  const GraftCollection *collection;
  const GraftOptions *options;
  GCancellable *cancellable;
  guint64 seed;
  GraftBatchSampler *batch_sampler;
  GPtrArray *validation;

  GraftBatch *batch;
  gint64 ready;        /* which of the run's batches that is, if it is a whole one; or −1 */
  GPtrArray *captions; /* of the batch, as are these: */
  GArray *tokens;
  GraftSeenItem *seen_items;
};

static GraftBatch *
new_batch(const GraftDataLoader *self)
{
  const GraftModel *model = self->pipeline->model;
  gint64 count = 0;
  int n_references = 0, rows = 0;

  GRAFT_FOR_EACH (const GraftItem, item, self->collection->items) {
    for (int b = 0; b < item->n_buckets; b++)
      rows =
        MAX(rows, graft_batch_shape_for_item(model, item, item->buckets[b], 1, model->text.capacity)
                    .text_capacity);
    n_references = MAX(n_references, item->image->n_references);
    count += (gint64) item->repeats * item->n_buckets;
  }

  GraftBatchShape most =
    graft_batch_shape_for(model, self->collection->largest, n_references,
                          (int) MIN(self->options->batch_size, count), model->text.capacity);
  most.text_capacity = MAX(most.text_capacity, rows);
  return graft_batch_new(model, most, self->options->trace != NULL);
}

GraftDataLoader *
graft_dataloader_new(GraftPipeline *pipeline, GraftEncodeCache *cache,
                     const GraftCollection *collection, gboolean is_class,
                     const GraftOptions *options, GCancellable *cancellable)
{
  GraftDataLoader *self = g_new(GraftDataLoader, 1);

  *self = (GraftDataLoader){pipeline, cache, collection, options, cancellable, .ready = -1};
  self->seed = is_class ? graft_random(options->seed, GRAFT_RANDOM_CLASS, 0, 0).key : options->seed;
  self->batch_sampler =
    graft_batch_sampler_new(collection, graft_options_global_batch(options), self->seed);
  self->validation = graft_collection_list_validation(collection, GRAFT_MIN_VALIDATION_SAMPLES);
  self->batch = new_batch(self);
  if (pipeline->objective != NULL)
    pipeline->objective->add_arrays(self->batch, pipeline->model);
  self->batch->is_class = is_class;
  self->batch->conditions.guidance = (float) options->embedded_guidance;
  self->captions = g_ptr_array_new_with_free_func(g_free);
  self->tokens = g_array_new(FALSE, FALSE, sizeof(GraftTokens));
  g_array_set_clear_func(self->tokens, (GDestroyNotify) graft_tokens_clear);
  self->seen_items = g_new0(GraftSeenItem, options->batch_size);
  return self;
}

void
graft_dataloader_free(GraftDataLoader *self)
{
  graft_batch_sampler_free(self->batch_sampler);
  g_ptr_array_unref(self->validation);
  graft_batch_free(self->batch);
  g_ptr_array_unref(self->captions);
  g_array_unref(self->tokens);
  g_free(self->seen_items);
  g_free(self);
}

static GraftAugmentedItem
validation_item(const GraftDataLoader *self, gint64 index)
{
  return graft_augment_none(self->validation->pdata[index % self->validation->len]);
}

/* An item is new if its crop is, or its caption. */
static void
add_if_new(GArray *items, GHashTable *seen, GraftAugmentedItem item)
{
  GraftSize bucket = item.bucketed.bucket;
  const void *file = item.bucketed.item;
  gboolean crop_is_new = g_hash_table_add(
    seen, g_strdup_printf("%p %dx%d %d", file, bucket.width, bucket.height, item.variant));
  gboolean caption_is_new = g_hash_table_add(
    seen, g_strdup_printf("%p %d %d", file, item.caption.line, item.caption.shuffle));

  if (crop_is_new || caption_is_new)
    g_array_append_val(items, item);
}

static gint64
count_batches_ahead(const GraftDataLoader *self)
{
  gint64 lines = 1;

  GRAFT_FOR_EACH (const GraftItem, item, self->collection->items)
    lines = MAX(lines, g_strv_length(item->lines));
  return (gint64) graft_batch_sampler_length(self->batch_sampler) * self->options->variants *
         lines * LOOKAHEAD;
}

/* Looks ahead through the run, but not for ever: what turns up later is encoded when it does. */
gboolean
graft_dataloader_prepare(GraftDataLoader *self, int step, gboolean only_shard, GError **error)
{
  const GraftOptions *options = self->options;
  gint64 first = (gint64) step * options->accumulate;
  gint64 end = MIN((gint64) graft_options_last_step(options) * options->accumulate,
                   first + count_batches_ahead(self));
  g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
  g_autoptr(GArray) items = g_array_new(FALSE, FALSE, sizeof(GraftAugmentedItem));

  for (gint64 index = first; index < end && !g_cancellable_is_cancelled(self->cancellable);
       index++) {
    GraftSampledBatch sampled = graft_batch_sampler_get(self->batch_sampler, index);

    for (int sample = 0; sample < sampled.count; sample++)
      add_if_new(items, seen,
                 graft_augment(sampled.items[sample], options, self->seed, index, sample));
  }
  if (options->validate_every > 0 && !self->batch->is_class)
    for (guint i = 0; i < self->validation->len; i++)
      add_if_new(items, seen, validation_item(self, i));
  return graft_encode_cache_prepare(self->cache, items, only_shard, error);
}

/* Which sample is being made. Its random choices follow from this alone. */
typedef struct {
  GraftDataLoader *loader;
  gint64 index; /* of the batch, or for validation of the sample */
  int sample;
  gboolean is_validation; /* which has the posterior's mean, and no noise offset */
} Position;

static GraftNoiseLevel
level_at(const GraftDataLoader *self, int expert, double quantile, GraftSize bucket)
{
  const GraftModel *model = self->pipeline->model;
  GraftOverrides range = graft_model_expert_overrides(model, expert);

  return graft_scheduler_level_within(model->scheduler, &range, quantile,
                                      graft_patch_count(model, bucket));
}

/* Each of two experts gets half of every step's batches. A step starts with the one that ended the
 * last, so they change places on the device once a step. */
static int
training_expert(const GraftDataLoader *self, gint64 index)
{
  const GraftModel *model = self->pipeline->model;

  if (!graft_model_trains_both_experts(model))
    return graft_model_first_trained_expert(model);
  return (int) ((index / (self->options->accumulate / 2) + 1) / 2 % 2);
}

/* They also get half of the validation samples each. */
static int
validation_expert(const GraftDataLoader *self, gint64 index)
{
  const GraftModel *model = self->pipeline->model;
  int count = graft_dataloader_count_validation(self);

  if (!graft_model_trains_both_experts(model))
    return graft_model_first_trained_expert(model);
  return index % count < count / 2 ? GRAFT_LOW_NOISE : GRAFT_HIGH_NOISE;
}

/* Where this replica's @sample is in the batch of all replicas together. */
static int
global_index(const GraftDataLoader *self, int sample)
{
  return sample * graft_options_replicas(self->options) + self->options->process_rank.index;
}

static GraftRandom
rng_for(const GraftDataLoader *self, GraftPurpose purpose, gint64 index, int sample)
{
  return graft_random(self->seed, purpose, index, global_index(self, sample));
}

static GraftRandom
noise_rng(const Position *at)
{
  return at->is_validation ? graft_random(0, GRAFT_RANDOM_VALIDATION_NOISE, 0, at->index)
                           : rng_for(at->loader, GRAFT_RANDOM_NOISE, at->index, at->sample);
}

static GraftNoiseLevel
validation_level(const GraftDataLoader *self, gint64 index)
{
  int count = graft_dataloader_count_validation(self), expert = validation_expert(self, index);
  int place = (int) (index % count), half = count / 2;

  if (graft_model_trains_both_experts(self->pipeline->model)) {
    place -= expert == GRAFT_LOW_NOISE ? 0 : half;
    count = expert == GRAFT_LOW_NOISE ? half : count - half;
  }
  return level_at(self, expert, (place + 0.5) / count,
                  validation_item(self, index).bucketed.bucket);
}

static GraftNoiseLevel
training_level(const GraftDataLoader *self, gint64 index, int sample, int number)
{
  return level_at(self, training_expert(self, index),
                  graft_random_uniform(rng_for(self, GRAFT_RANDOM_TIMESTEP, index, sample), number),
                  graft_batch_sampler_get(self->batch_sampler, index).items[0].bucket);
}

/* Level @number of a sample's @count. In validation each meets all of the fixed levels, and those
 * of one sample lie far apart. */
static GraftNoiseLevel
choose_level(gconstpointer data, int number, int count)
{
  const Position *at = data;
  const GraftDataLoader *self = at->loader;

  return at->is_validation
           ? validation_level(self,
                              at->index + number * graft_dataloader_count_validation(self) / count)
           : training_level(self, at->index, at->sample, number);
}

/* An offset is the same all over one of the VAE's channels (Guttenberg, 2023). */
static void
make_noise(const GraftDataLoader *self, const Position *at, float *noise, gsize count)
{
  const GraftLatentSpec *spec = &self->pipeline->model->latents;
  float offsets[GRAFT_MAX_LATENT_CHANNELS];

  graft_random_normals(noise_rng(at), noise, count);
  if (at->is_validation || self->options->noise_offset <= 0)
    return;
  graft_random_normals(rng_for(self, GRAFT_RANDOM_NOISE_OFFSET, at->index, at->sample), offsets,
                       spec->channels);
  for (gsize i = 0; i < count; i++)
    noise[i] +=
      (float) self->options->noise_offset * offsets[i % spec->channels / (spec->patched ? 4 : 1)];
}

static void
add_noise(GraftDataLoader *self, const Position *at, const float *posterior)
{
  const GraftModel *model = self->pipeline->model;
  GraftBatch *batch = self->batch;
  GraftNoiseLevel level = choose_level(at, 0, 1);
  gboolean is_sampled = model->latents.sampled && !at->is_validation;
  gsize channels = model->latents.channels,
        count = graft_latent_count(model, batch->conditions.shape.size), first = at->sample * count;

  make_noise(self, at, batch->noise + first, count);
  if (is_sampled)
    graft_random_normals(rng_for(self, GRAFT_RANDOM_POSTERIOR, at->index, at->sample),
                         batch->latents + first, count);
  for (gsize i = 0, k = first; i < count; i++, k++) {
    const float *mean = posterior + i / channels * 2 * channels + i % channels;

    batch->mean[k] = *mean;
    batch->latents[k] = is_sampled ? *mean + mean[channels] * batch->latents[k] : *mean;
    batch->noisy[k] = level.input.data * batch->latents[k] + level.input.noise * batch->noise[k];
    batch->target[k] = level.target.data * batch->latents[k] + level.target.noise * batch->noise[k];
  }
}

/* An image without a mask counts everywhere. */
static gboolean
apply_mask(GraftDataLoader *self, int sample, const GraftAugmentedItem *item, GError **error)
{
  const GraftModel *model = self->pipeline->model;
  const GraftImageFile *image = item->bucketed.item->image;
  GraftBatch *batch = self->batch;
  gsize channels = model->latents.channels,
        count = graft_latent_count(model, item->bucketed.bucket);
  gsize area = count / channels / graft_latent_frames(model, item->bucketed.bucket);
  gboolean has_mask =
    !batch->is_class && (self->options->masking == GRAFT_MASKING_ALPHA || image->mask != NULL);
  const float *mask = has_mask ? graft_encode_cache_mask(self->cache, item, error) : NULL;
  double sum = 0;

  if (has_mask && mask == NULL)
    return FALSE;
  for (gsize i = 0, at = sample * count; i < count; i++, at++) {
    float weight =
      has_mask ? MAX(mask[i / channels % area], (float) self->options->unmasked_weight) : 1;

    batch->mask_roots[at] = sqrtf(weight);
    batch->target[at] *= batch->mask_roots[at];
    sum += weight;
  }
  self->seen_items[sample].weight *= (float) (sum / (double) count);
  return TRUE;
}

/* For a trace. */
static gboolean
put_pixels(GraftDataLoader *self, int sample, const GraftAugmentedItem *item, GError **error)
{
  const GraftImageFile *target = item->bucketed.item->image;
  int channels = graft_pixel_channels(self->pipeline->model);
  gsize room =
    channels * graft_size_pixels(item->bucketed.bucket) * self->batch->conditions.shape.batch;

  for (int i = 0; i <= target->n_references; i++) {
    const GraftImageFile *image = i == 0 ? target : target->references[i - 1];
    GraftCrop crop = graft_augmented_crop(item, image, self->options);
    float *pixels =
      self->batch->pixels + i * room + channels * graft_size_pixels(crop.size) * sample;

    if (!graft_image_file_load_crop(image, crop, channels, pixels, error))
      return FALSE;
  }
  return TRUE;
}

/* A step that trains the text encoder runs that itself. */
static gboolean
put_inputs(GraftDataLoader *self, const Position *at, const GraftAugmentedItem *item,
           GError **error)
{
  const GraftModel *model = self->pipeline->model;
  const GraftTokens *tokens = &g_array_index(self->tokens, GraftTokens, at->sample);
  GraftEncodings encodings =
    graft_list_encodings(model, &self->batch->conditions.shape, tokens->length);

  GRAFT_FOR_ENCODINGS (encoding, encodings) {
    gboolean is_left =
      graft_encodes_text(encoding) && self->pipeline->trains_text && !at->is_validation;
    const float *result =
      is_left ? NULL : graft_encode_cache_get(self->cache, encoding, item, tokens, error);

    if (result == NULL && !is_left)
      return FALSE;
    if (encoding->input->sources == GRAFT_SOURCE_TARGET)
      add_noise(self, at, result);
    else
      graft_batch_put(self->batch, model, at->sample, encoding, result);
  }
  graft_encode_cache_release(self->cache, item);
  return TRUE;
}

/* SDXL is told where the window lies, as if the user's crop were the whole file. */
static GraftSampleInfo
describe_window(const GraftImageFile *image, GraftCrop crop, float timestep)
{
  GraftRect region = graft_rect_scale(graft_image_file_region(image), image->size, crop.scaled);
  int left = crop.left - region.left;

  return (GraftSampleInfo){
    .timestep = timestep,
    .original = graft_image_file_cropped_size(image),
    .top = MAX(crop.top - region.top, 0),
    .left = MAX(crop.flip ? region.width - crop.size.width - left : left, 0),
  };
}

static gboolean
fill_sample(GraftDataLoader *self, const Position *at, const GraftAugmentedItem *augmented,
            GError **error)
{
  const GraftItem *item = augmented->bucketed.item;
  const GraftObjective *objective = self->pipeline->objective;
  GraftBatch *batch = self->batch;
  GraftCrop crop = graft_augmented_crop(augmented, item->image, self->options);
  GraftNoiseLevel level = choose_level(at, 0, 1);
  float weight = at->is_validation ? 1 : (float) item->concept->weight;
  int sample = at->sample;

  batch->captions[sample] = self->captions->pdata[sample];
  batch->weights[sample] = level.weight * weight;
  batch->info[sample] = describe_window(item->image, crop, level.timestep);
  self->seen_items[sample] = (GraftSeenItem){item, level.timestep, batch->weights[sample]};
  if (!put_inputs(self, at, augmented, error) ||
      (batch->pixels != NULL && !put_pixels(self, sample, augmented, error)) ||
      (self->pipeline->is_masked && !apply_mask(self, sample, augmented, error)))
    return FALSE;
  if (objective != NULL) {
    GraftSampleOrigin origin = {item, crop, noise_rng(at), choose_level, at};

    level = objective->add_noise(batch, self->pipeline->model, sample, &origin);
    batch->weights[sample] = weight;
    self->seen_items[sample] = (GraftSeenItem){item, level.timestep, level.weight * weight};
  }
  return TRUE;
}

/* Tokenizes the captions, whose length settles the batch's shape. */
static void
begin_batch(GraftDataLoader *self, const GraftAugmentedItem *items, int count)
{
  const GraftModel *model = self->pipeline->model;
  int longest = 0;

  g_assert(count > 0);
  self->ready = -1;
  g_ptr_array_set_size(self->captions, 0);
  g_array_set_size(self->tokens, 0);
  for (int sample = 0; sample < count; sample++) {
    char *caption =
      graft_item_caption(items[sample].bucketed.item, items[sample].caption, self->options);
    GraftTokens tokens = graft_model_tokenize(model, caption);

    g_ptr_array_add(self->captions, caption);
    g_array_append_val(self->tokens, tokens);
    longest = MAX(longest, tokens.length);
  }
  self->batch->conditions.tokens = &g_array_index(self->tokens, GraftTokens, 0);
  self->batch->conditions.shape =
    graft_batch_shape_for_item(model, items->bucketed.item, items->bucketed.bucket, count, longest);
}

int
graft_dataloader_count(GraftDataLoader *self, gint64 index)
{
  int total = graft_batch_sampler_get(self->batch_sampler, index).count, count = 0;

  while (global_index(self, count) < total)
    count++;
  return count;
}

/* Of this replica's samples in a row, as if every batch were full. */
static float
training_timestep(gconstpointer data, gint64 sample)
{
  const GraftDataLoader *self = data;
  int batch_size = self->options->batch_size;

  return training_level(self, sample / batch_size, (int) (sample % batch_size), 0).timestep;
}

static gboolean
assemble(GraftDataLoader *self, gint64 index, GError **error)
{
  const GraftOptions *options = self->options;
  GraftSampledBatch sampled = graft_batch_sampler_get(self->batch_sampler, index);
  g_autofree GraftAugmentedItem *items = g_new0(GraftAugmentedItem, options->batch_size);
  int count = graft_dataloader_count(self, index);

  for (int sample = 0; sample < count; sample++)
    items[sample] = graft_augment(sampled.items[global_index(self, sample)], options, self->seed,
                                  index, global_index(self, sample));
  begin_batch(self, items, count);
  self->batch->index = index * graft_options_replicas(options) + options->process_rank.index;

  /* Encoding an image waits for the device, so all are decoded before the first is encoded. */
  for (int sample = 0; sample < count; sample++)
    graft_encode_cache_prefetch(self->cache, &items[sample]);

  for (int sample = 0; sample < count; sample++)
    if (!fill_sample(self, &(Position){self, index, sample, FALSE}, &items[sample], error) ||
        !graft_modulation_cache_look_up(self->pipeline, self->batch, sample,
                                        index * options->batch_size + sample, training_timestep,
                                        self, self->cancellable, error))
      return FALSE;
  self->batch->conditions.shape.expert = training_expert(self, index);
  self->ready = index;
  return TRUE;
}

void
graft_dataloader_prefetch(GraftDataLoader *self, gint64 index)
{
  if (graft_dataloader_count(self, index) > 0)
    assemble(self, index, NULL);
}

const GraftBatch *
graft_dataloader_batch(GraftDataLoader *self, gint64 index, float share, GError **error)
{
  GraftBatch *batch = self->batch;

  if (self->ready != index && !assemble(self, index, error))
    return NULL;

  int total = graft_batch_sampler_get(self->batch_sampler, index).count;
  for (int sample = 0; sample < batch->conditions.shape.batch; sample++)
    batch->shares[sample] = share / (float) (total * self->options->accumulate);
  return batch;
}

GraftSeenItem
graft_dataloader_seen(const GraftDataLoader *self, int sample)
{
  return self->seen_items[sample];
}

int
graft_dataloader_count_validation(const GraftDataLoader *self)
{
  return (int) MAX(self->validation->len, GRAFT_MIN_VALIDATION_SAMPLES);
}

static float
validation_timestep(gconstpointer loader, gint64 index)
{
  return validation_level(loader, index).timestep;
}

const GraftBatch *
graft_dataloader_validation_batch(GraftDataLoader *self, int index, GError **error)
{
  GraftAugmentedItem item = validation_item(self, index);

  begin_batch(self, &item, 1);
  if (!fill_sample(self, &(Position){self, index, 0, TRUE}, &item, error) ||
      !graft_modulation_cache_look_up(self->pipeline, self->batch, 0, index, validation_timestep,
                                      self, self->cancellable, error))
    return NULL;
  self->batch->conditions.shape.expert = validation_expert(self, index);
  return self->batch;
}
