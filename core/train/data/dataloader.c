#include "train/data/dataloader.h"

#include "dataset/robot/robot.h"
#include "models/policy.h"
#include "runtime/modulation-cache.h"
#include "train/robot/action-loss.h"

#include <math.h>

/* How often each variant of an image is expected to have come up when looking ahead ends. */
#define LOOKS_AHEAD 8

struct GraftDataLoader {
  GraftPipeline *pipeline;
  GraftEncodeCache *encoder;
  const GraftCollection *collection;
  const GraftOptions *options;
  GCancellable *cancellable;
  guint64 seed;
  GraftBatchSampler *batch_sampler;
  GPtrArray *probed;

  GraftBatch *batch;
  gint64 ready;        /* which of the run's batches that is, if it is a whole one; or −1 */
  GPtrArray *captions; /* of the batch, as are these: */
  GArray *tokens;
  GraftSeenItem *seen_items;
};

GraftBatchShape
graft_batch_shape_for(const GraftModel *model, GraftSize bucket, int n_references, int count,
                      int length)
{
  GraftBatchShape shape = {count, bucket, graft_text_room(&model->text, length),
                           .n_references = n_references};

  for (int i = 0; i < n_references; i++)
    shape.references[i] = bucket;
  return shape;
}

GraftBatchShape
graft_batch_shape_for_item(const GraftModel *model, const GraftItem *item, GraftSize bucket,
                           int count, int length)
{
  GraftBatchShape shape =
    graft_batch_shape_for(model, bucket, item->image->n_references, count, length);

  for (int i = 0; i < shape.n_references; i++)
    shape.references[i] = graft_item_reference_size(item, item->image->references[i], bucket);
  return shape;
}

static GraftBatch *
new_batch(const GraftDataLoader *self)
{
  const GraftModel *model = self->pipeline->model;
  const GPtrArray *items = self->collection->items;

  gint64 count = 0;
  int n_references = 0;

  for (guint i = 0; i < items->len; i++) {
    const GraftItem *item = items->pdata[i];

    n_references = MAX(n_references, item->image->n_references);
    count += (gint64) item->repeats * item->n_buckets;
  }
  return graft_batch_new(model,
                         graft_batch_shape_for(model, self->collection->largest, n_references,
                                               (int) MIN(self->options->batch_size, count),
                                               model->text.capacity),
                         self->options->trace != NULL);
}

GraftDataLoader *
graft_dataloader_new(GraftPipeline *pipeline, GraftEncodeCache *encoder,
                     const GraftCollection *collection, gboolean is_class,
                     const GraftOptions *options, GCancellable *cancellable)
{
  GraftDataLoader *self = g_new0(GraftDataLoader, 1);

  self->pipeline = pipeline;
  self->encoder = encoder;
  self->collection = collection;
  self->options = options;
  self->cancellable = cancellable;
  self->seed = is_class ? graft_random(options->seed, GRAFT_RANDOM_CLASS, 0, 0).key : options->seed;
  self->batch_sampler =
    graft_batch_sampler_new(collection, graft_options_global_batch(options), self->seed);
  self->probed = graft_collection_list_validation(collection, GRAFT_MIN_VALIDATION_SAMPLES);
  self->batch = new_batch(self);
  self->ready = -1;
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
  g_ptr_array_unref(self->probed);
  graft_batch_free(self->batch);
  g_ptr_array_unref(self->captions);
  g_array_unref(self->tokens);
  g_free(self->seen_items);
  g_free(self);
}

static GraftAugmentedItem
probe_pick(const GraftDataLoader *self, gint64 index)
{
  return graft_augment_none(self->probed->pdata[index % self->probed->len]);
}

/* A pick is new if its crop is, or its wording. */
static void
add_if_new(GArray *picks, GHashTable *seen, GraftAugmentedItem pick)
{
  GraftSize bucket = pick.bucketed.bucket;
  const void *item = pick.bucketed.item;
  gboolean crop_is_new = g_hash_table_add(
    seen, g_strdup_printf("%p %dx%d %d", item, bucket.width, bucket.height, pick.variant));
  gboolean wording_is_new = g_hash_table_add(
    seen, g_strdup_printf("%p %d %d", item, pick.caption.line, pick.caption.shuffle));

  if (crop_is_new || wording_is_new)
    g_array_append_val(picks, pick);
}

static gint64
count_batches_ahead(const GraftDataLoader *self)
{
  gint64 lines = 1;

  for (guint i = 0; i < self->collection->items->len; i++)
    lines =
      MAX(lines, g_strv_length(((const GraftItem *) self->collection->items->pdata[i])->lines));
  return (gint64) graft_batch_sampler_length(self->batch_sampler) * self->options->variants *
         lines * LOOKS_AHEAD;
}

/* Looks ahead through the run, but not for ever: what turns up later is encoded when it does. */
gboolean
graft_dataloader_prepare(GraftDataLoader *self, int step, GError **error)
{
  const GraftOptions *options = self->options;
  int last_step =
    options->stop_after > 0 ? MIN(options->stop_after, options->steps) : options->steps;
  gint64 first = (gint64) step * options->accumulate;
  gint64 end = MIN((gint64) last_step * options->accumulate, first + count_batches_ahead(self));
  g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
  g_autoptr(GArray) picks = g_array_new(FALSE, FALSE, sizeof(GraftAugmentedItem));

  for (gint64 index = first; index < end && !g_cancellable_is_cancelled(self->cancellable);
       index++) {
    GraftSampledBatch sampled = graft_batch_sampler_get(self->batch_sampler, index);

    for (int slot = 0; slot < sampled.count; slot++)
      add_if_new(picks, seen, graft_augment(sampled.items[slot], options, self->seed, index, slot));
  }
  if (options->validate_every > 0 && !self->batch->is_class)
    for (guint i = 0; i < self->probed->len; i++)
      add_if_new(picks, seen, probe_pick(self, i));
  return graft_encode_cache_prepare(self->encoder, picks, error);
}

/* What is drawn for one sample. Probes have neither of the last two. */
typedef struct {
  GraftNoiseLevel level;
  GraftRandom noise;
  const GraftRandom *posterior; /* without it, the latents are the mean */
  const GraftRandom *offsets;
  float emphasis;                                     /* its concept's weight in the loss */
  GraftNoiseLevel chunk_levels[1 + GRAFT_MAX_CHUNKS]; /* in place of @level, if the model acts */
} Chance;

/* An offset is the same all over one of the VAE's channels (Guttenberg, 2023). */
static void
draw_noise(const GraftDataLoader *self, Chance chance, float *noise, gsize count)
{
  const GraftLatentSpec *spec = &self->pipeline->model->latents;
  float offsets[GRAFT_MAX_LATENT_CHANNELS];

  graft_random_normals(chance.noise, noise, count);
  if (chance.offsets == NULL)
    return;
  graft_random_normals(*chance.offsets, offsets, spec->channels);
  for (gsize i = 0; i < count; i++)
    noise[i] +=
      (float) self->options->noise_offset * offsets[i % spec->channels / (spec->patched ? 4 : 1)];
}

static void
add_noise(GraftDataLoader *self, int slot, const float *posterior, Chance chance)
{
  const GraftModel *model = self->pipeline->model;
  GraftBatch *batch = self->batch;
  GraftNoiseLevel level = chance.level;
  gsize channels = model->latents.channels,
        count = graft_latent_count(model, batch->conditions.shape.size), first = slot * count;

  draw_noise(self, chance, batch->noise + first, count);
  if (chance.posterior != NULL)
    graft_random_normals(*chance.posterior, batch->latents + first, count);
  for (gsize i = 0, at = first; i < count; i++, at++) {
    const float *mean = posterior + i / channels * 2 * channels + i % channels;

    batch->mean[at] = *mean;
    batch->latents[at] =
      chance.posterior != NULL ? *mean + mean[channels] * batch->latents[at] : *mean;
    batch->noisy[at] = level.input.data * batch->latents[at] + level.input.noise * batch->noise[at];
    batch->target[at] =
      level.target.data * batch->latents[at] + level.target.noise * batch->noise[at];
  }
}

/* An image without a mask counts everywhere. */
static gboolean
apply_mask(GraftDataLoader *self, int slot, const GraftImageFile *image, GraftCrop crop,
           GError **error)
{
  GraftBatch *batch = self->batch;
  gsize channels = self->pipeline->model->latents.channels,
        count = graft_latent_count(self->pipeline->model, crop.size);
  gsize parameter_slot = count / channels / graft_latent_frames(self->pipeline->model, crop.size);
  gboolean has_mask =
    !batch->is_class && (self->options->masking == GRAFT_MASKING_ALPHA || image->mask != NULL);
  const float *mask = has_mask ? graft_encode_cache_mask(self->encoder, image, crop, error) : NULL;
  double sum = 0;

  if (has_mask && mask == NULL)
    return FALSE;
  for (gsize i = 0, at = slot * count; i < count; i++, at++) {
    float weight =
      has_mask ? MAX(mask[i / channels % parameter_slot], (float) self->options->unmasked_weight)
               : 1;

    batch->mask_roots[at] = sqrtf(weight);
    batch->target[at] *= batch->mask_roots[at];
    sum += weight;
  }
  self->seen_items[slot].emphasis *= (float) (sum / (double) count);
  return TRUE;
}

static gboolean
put_images(GraftDataLoader *self, int slot, const GraftAugmentedItem *pick, Chance chance,
           GError **error)
{
  const GraftImageFile *target = pick->bucketed.item->image;
  GraftBatch *batch = self->batch;
  gsize parameter_slot =
    3 * graft_size_pixels(pick->bucketed.bucket) * batch->conditions.shape.batch;

  for (int i = 0; i <= target->n_references; i++) {
    const GraftImageFile *image = i == 0 ? target : target->references[i - 1];
    GraftCrop crop = graft_augmented_crop(pick, image, self->options);
    const float *posterior = graft_encode_cache_image(self->encoder, image, crop, error);

    if (posterior == NULL ||
        (batch->pixels != NULL &&
         !graft_image_file_load_crop(
           image, crop,
           batch->pixels + i * parameter_slot + 3 * graft_size_pixels(crop.size) * slot, error)))
      return FALSE;
    if (i == 0)
      add_noise(self, slot, posterior, chance);
    else
      graft_batch_put_reference(batch, self->pipeline->model, slot, i - 1, posterior);
  }
  return TRUE;
}

static gboolean
put_first_frame(GraftDataLoader *self, int slot, const GraftImageFile *image, GraftCrop crop,
                GError **error)
{
  if (!graft_model_has_first_frame(self->pipeline->model))
    return TRUE;

  const float *first_frame = graft_encode_cache_first_frame(self->encoder, image, crop, error);
  if (first_frame != NULL)
    graft_batch_put_first_frame(self->batch, self->pipeline->model, slot, first_frame);
  return first_frame != NULL;
}

/* Once the sample has its latents and their noise. */
static void
put_motion(GraftDataLoader *self, int slot, const GraftItem *item, GraftCrop crop,
           const Chance *chance)
{
  const GraftModel *model = self->pipeline->model;
  const GraftSegment *segment = graft_image_file_segment(item->image);
  GraftBatch *batch = self->batch;
  const GraftBatchShape *frame = &batch->conditions.shape;
  gsize states = graft_shape_elements(graft_state_shape(model, frame)) / frame->batch,
        actions = graft_shape_elements(graft_action_shape(model, frame)) / frame->batch;

  graft_segment_load_actions(segment, crop, batch->motion.states + slot * states,
                             batch->motion.actions + slot * actions);
  graft_random_normals(graft_random(chance->noise.key, GRAFT_RANDOM_NOISE, 0, 0),
                       batch->motion.noise + slot * actions, actions);

  GraftNoiseLevel mean = graft_action_loss_add_noise(batch, model, slot, chance->chunk_levels,
                                                     segment->robot->actions.width);
  /* The levels' own weights are in the batch already, chunk by chunk. */
  batch->weights[slot] = chance->emphasis;
  self->seen_items[slot] = (GraftSeenItem){item, mean.timestep, mean.weight * chance->emphasis};
}

/* Without @encodes_text, the step does that itself. */
static gboolean
fill_slot(GraftDataLoader *self, int slot, const GraftAugmentedItem *pick, Chance chance,
          gboolean encodes_text, GError **error)
{
  const GraftItem *item = pick->bucketed.item;
  const GraftTokens *tokens = &g_array_index(self->tokens, GraftTokens, slot);
  GraftBatch *batch = self->batch;
  GraftCrop crop = graft_augmented_crop(pick, item->image, self->options);
  const float *text = NULL;

  batch->captions[slot] = self->captions->pdata[slot];
  batch->weights[slot] = chance.level.weight * chance.emphasis;
  batch->info[slot] = (GraftSampleInfo){
    .timestep = chance.level.timestep,
    .original = item->image->size,
    .top = crop.top,
    .left = crop.flip ? crop.scaled.width - crop.size.width - crop.left : crop.left,
  };
  self->seen_items[slot] = (GraftSeenItem){item, chance.level.timestep, batch->weights[slot]};
  if (!put_images(self, slot, pick, chance, error) ||
      !put_first_frame(self, slot, item->image, crop, error) ||
      (self->pipeline->is_masked && !apply_mask(self, slot, item->image, crop, error)) ||
      (encodes_text && (text = graft_encode_cache_text(self->encoder, tokens, error)) == NULL))
    return FALSE;
  graft_batch_put_text(batch, self->pipeline->model, slot, text, tokens->length);
  if (graft_model_acts(self->pipeline->model))
    put_motion(self, slot, item, crop, &chance);
  return TRUE;
}

/* Words the captions, whose length settles the frame. */
static void
begin_batch(GraftDataLoader *self, const GraftAugmentedItem *picks, int count)
{
  const GraftModel *model = self->pipeline->model;
  int longest = 0;

  g_assert(count > 0);
  self->ready = -1;
  g_ptr_array_set_size(self->captions, 0);
  g_array_set_size(self->tokens, 0);
  for (int slot = 0; slot < count; slot++) {
    char *caption =
      graft_item_caption(picks[slot].bucketed.item, picks[slot].caption, self->options);
    GraftTokens tokens = model->family->tokenize(model, caption);

    g_ptr_array_add(self->captions, caption);
    g_array_append_val(self->tokens, tokens);
    longest = MAX(longest, tokens.length);
  }
  self->batch->conditions.tokens = &g_array_index(self->tokens, GraftTokens, 0);
  self->batch->conditions.shape =
    graft_batch_shape_for_item(model, picks->bucketed.item, picks->bucketed.bucket, count, longest);
}

static GraftNoiseLevel
level_at(const GraftDataLoader *self, double quantile, GraftSize bucket)
{
  const GraftModel *model = self->pipeline->model;
  return graft_scheduler_level_within(model->objective, &model->overrides, quantile,
                                      graft_patch_count(model, bucket));
}

/* That a sample of the batch has: one for its first frame and for each chunk, if the model acts. */
static int
count_chunk_levels(const GraftDataLoader *self)
{
  const GraftModel *model = self->pipeline->model;
  return graft_model_acts(model) ? 1 + graft_count_chunks(model, &self->batch->conditions.shape)
                                 : 0;
}

/* Where this replica's @slot is in the batch that is dealt. */
static int
place_of(const GraftDataLoader *self, int slot)
{
  return slot * graft_options_replicas(self->options) + self->options->process_rank.index;
}

int
graft_dataloader_count(GraftDataLoader *self, gint64 index)
{
  int dealt = graft_batch_sampler_get(self->batch_sampler, index).count, count = 0;

  while (place_of(self, count) < dealt)
    count++;
  return count;
}

static GraftRandom
draw_for(const GraftDataLoader *self, GraftPurpose purpose, gint64 index, int slot)
{
  return graft_random(self->seed, purpose, index, place_of(self, slot));
}

static GraftNoiseLevel
training_level(const GraftDataLoader *self, gint64 index, int slot)
{
  return level_at(self, graft_random_uniform(draw_for(self, GRAFT_RANDOM_TIMESTEP, index, slot), 0),
                  graft_batch_sampler_get(self->batch_sampler, index).items[0].bucket);
}

/* Of this replica's samples in a row, as if every batch were full. */
static float
training_timestep(gconstpointer data, gint64 sample)
{
  const GraftDataLoader *self = data;
  int batch_size = self->options->batch_size;

  return training_level(self, sample / batch_size, (int) (sample % batch_size)).timestep;
}

/* Encoding an image waits for the device, so all are decoded before the first is encoded. */
static void
decode_images(GraftDataLoader *self, const GraftAugmentedItem *pick)
{
  const GraftImageFile *target = pick->bucketed.item->image;

  for (int i = 0; i <= target->n_references && !g_cancellable_is_cancelled(self->cancellable);
       i++) {
    const GraftImageFile *image = i == 0 ? target : target->references[i - 1];
    graft_encode_cache_decode_early(self->encoder, image,
                                    graft_augmented_crop(pick, image, self->options));
  }
}

static gboolean
assemble(GraftDataLoader *self, gint64 index, GError **error)
{
  const GraftOptions *options = self->options;
  GraftSampledBatch sampled = graft_batch_sampler_get(self->batch_sampler, index);
  g_autofree GraftAugmentedItem *picks = g_new0(GraftAugmentedItem, options->batch_size);
  int count = graft_dataloader_count(self, index);

  for (int slot = 0; slot < count; slot++)
    picks[slot] = graft_augment(sampled.items[place_of(self, slot)], options, self->seed, index,
                                place_of(self, slot));
  begin_batch(self, picks, count);
  self->batch->index = index * graft_options_replicas(options) + options->process_rank.index;
  for (int slot = 0; slot < count; slot++)
    decode_images(self, &picks[slot]);

  for (int slot = 0; slot < count; slot++) {
    GraftRandom posterior = draw_for(self, GRAFT_RANDOM_POSTERIOR, index, slot);
    GraftRandom offsets = draw_for(self, GRAFT_RANDOM_NOISE_OFFSET, index, slot);
    Chance chance = {training_level(self, index, slot),
                     draw_for(self, GRAFT_RANDOM_NOISE, index, slot),
                     self->pipeline->model->latents.sampled ? &posterior : NULL,
                     options->noise_offset > 0 ? &offsets : NULL,
                     .emphasis = (float) picks[slot].bucketed.item->concept->weight};

    for (int k = 0; k < count_chunk_levels(self); k++)
      chance.chunk_levels[k] =
        level_at(self, graft_random_uniform(draw_for(self, GRAFT_RANDOM_TIMESTEP, index, slot), k),
                 picks->bucketed.bucket);
    if (!fill_slot(self, slot, &picks[slot], chance, !self->pipeline->trains_text, error) ||
        !graft_modulation_cache_look_up(self->pipeline, self->batch, slot,
                                        index * options->batch_size + slot, training_timestep, self,
                                        self->cancellable, error))
      return FALSE;
  }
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

  int dealt = graft_batch_sampler_get(self->batch_sampler, index).count;
  for (int slot = 0; slot < batch->conditions.shape.batch; slot++)
    batch->shares[slot] = share / (float) (dealt * self->options->accumulate);
  return batch;
}

GraftSeenItem
graft_dataloader_seen(const GraftDataLoader *self, int slot)
{
  return self->seen_items[slot];
}

int
graft_dataloader_count_validation(const GraftDataLoader *self)
{
  return (int) MAX(self->probed->len, GRAFT_MIN_VALIDATION_SAMPLES);
}

static GraftNoiseLevel
probe_level(const GraftDataLoader *self, gint64 index)
{
  int count = graft_dataloader_count_validation(self);
  return level_at(self, ((double) (index % count) + 0.5) / count,
                  probe_pick(self, index).bucketed.bucket);
}

static float
probe_timestep(gconstpointer loader, gint64 index)
{
  return probe_level(loader, index).timestep;
}

const GraftBatch *
graft_dataloader_validation_batch(GraftDataLoader *self, int index, GError **error)
{
  GraftAugmentedItem pick = probe_pick(self, index);
  Chance chance = {.level = probe_level(self, index),
                   .noise = graft_random(0, GRAFT_RANDOM_VALIDATION_NOISE, 0, index),
                   .emphasis = 1};

  begin_batch(self, &pick, 1);
  /* Each chunk meets every one of the probes' levels, and a window's chunks lie far apart. */
  for (int k = 0, count = count_chunk_levels(self); k < count; k++)
    chance.chunk_levels[k] =
      probe_level(self, index + k * graft_dataloader_count_validation(self) / count);
  return fill_slot(self, 0, &pick, chance, TRUE, error) &&
             graft_modulation_cache_look_up(self->pipeline, self->batch, 0, index, probe_timestep,
                                            self, self->cancellable, error)
           ? self->batch
           : NULL;
}
