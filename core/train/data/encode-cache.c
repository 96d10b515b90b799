#include "train/data/encode-cache.h"

#include "dataset/cache-space.h"
#include "dataset/cache.h"

/* Rises whenever an image's file comes to be decoded or scaled differently. */
#define IMAGE_READING "2"

typedef struct {
  gboolean on;
  GraftDigest encoder; /* what all keys start from: the device and the encoder's content */
} Cache;

struct GraftEncodeCache {
  GraftPipeline *pipeline;
  const GraftOptions *options;
  const GraftProgress *progress;
  GCancellable *cancellable;
  Cache latent_cache, text_cache;
  GraftCacheLease *lease;
  GError *cache_error;
  gboolean shares_work;
  float *pixels, *posterior, *first_frame, *mask, *text;
  float *first_pixels; /* of the last clip that was encoded, which saves decoding its first frame */
  GraftDigest first_frame_key;
  GHashTable *decoded; /* pixels that wait to be encoded, by their key in hex */
};

/* The family decides how an encoder is used, and so is part of what an entry depends on. */
static gboolean
identify(GraftEncodeCache *self, Cache *cache, GraftNetworkRole first, GraftNetworkRole last,
         GError **error)
{
  const GraftModel *model = self->pipeline->model;

  const GraftDevice *device = self->pipeline->device;

  /* Not the device's whole identity: encoders never multiply in 8 bits. */
  cache->encoder = graft_digest_add_text((GraftDigest){0}, device->backend->identity);
  cache->encoder = graft_digest_add_text(cache->encoder, graft_type_name(device->precision));
  cache->encoder = graft_digest_add_text(cache->encoder, model->name);
  if (first == GRAFT_NETWORK_TEXT_ENCODER)
    cache->encoder = graft_digest_add(cache->encoder, &model->overrides.clip_skip, sizeof(int));
  else
    cache->encoder = graft_digest_add_text(cache->encoder, IMAGE_READING);
  for (GraftNetworkRole part = first; cache->on && part <= last; part++) {
    if (!graft_model_digest(model, part, &cache->encoder, self->cancellable, error))
      return FALSE;
    cache->encoder = graft_pipeline_digest_frozen(self->pipeline, part, cache->encoder);
  }
  return TRUE;
}

GraftEncodeCache *
graft_encode_cache_new(GraftPipeline *pipeline, const GraftOptions *options, GraftSize largest,
                       const GraftProgress *progress, GError **error)
{
  g_autoptr(GraftEncodeCache) self = g_new0(GraftEncodeCache, 1);
  const GraftModel *model = pipeline->model;
  gsize latents = graft_latent_count(model, largest);

  self->pipeline = pipeline;
  self->options = options;
  self->progress = progress;
  self->cancellable = graft_progress_cancellable(progress);
  self->latent_cache.on = options->cache_latents == GRAFT_TOGGLE_ON;
  self->text_cache.on = options->cache_text == GRAFT_TOGGLE_ON;
  if (self->latent_cache.on || self->text_cache.on)
    self->lease = graft_cache_lease_new();

  self->decoded = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
  self->pixels = g_new(float, 3 * graft_size_pixels(largest));
  self->posterior = g_new(float, 2 * latents);
  self->first_frame = g_new(float, graft_first_frame_count(model, largest));
  self->mask = g_new(float, latents / model->latents.channels);
  self->text = g_new(float, graft_text_count(model, model->text.capacity));
  return identify(self, &self->latent_cache, GRAFT_NETWORK_VAE, GRAFT_NETWORK_IMAGE_ENCODER,
                  error) &&
             identify(self, &self->text_cache, GRAFT_NETWORK_TEXT_ENCODER,
                      GRAFT_NETWORK_SECOND_TEXT_ENCODER, error)
           ? g_steal_pointer(&self)
           : NULL;
}

void
graft_encode_cache_free(GraftEncodeCache *self)
{
  if (self->lease != NULL) {
    graft_cache_lease_free(self->lease);
    graft_cache_trim();
  }
  g_hash_table_unref(self->decoded);
  g_free(self->pixels);
  g_free(self->first_pixels);
  g_free(self->posterior);
  g_free(self->first_frame);
  g_free(self->mask);
  g_free(self->text);
  g_clear_error(&self->cache_error);
  g_free(self);
}

GError *
graft_encode_cache_take_cache_error(GraftEncodeCache *self)
{
  return g_steal_pointer(&self->cache_error);
}

static GraftDigest
latent_key(const GraftEncodeCache *self, const GraftImageFile *image, GraftCrop crop)
{
  GraftDigest key = graft_digest_add(self->latent_cache.encoder, &image->digest, sizeof key);
  return graft_digest_add(key, &crop, sizeof crop);
}

static GraftDigest
first_frame_key(const GraftEncodeCache *self, const GraftImageFile *image, GraftCrop crop)
{
  return graft_digest_add_text(latent_key(self, image, crop), "opening");
}

static GraftDigest
text_key(const GraftEncodeCache *self, const GraftTokens *tokens)
{
  GraftDigest key = graft_digest_add(self->text_cache.encoder, &tokens->used, sizeof tokens->used);
  return graft_digest_add(key, tokens->ids->data, tokens->ids->len * sizeof(gint32));
}

static const float *
remember(GraftEncodeCache *self, Cache *cache, GraftDigest key, const float *values, gsize count)
{
  if (cache->on)
    cache->on =
      graft_cache_write(key, values, count, self->cache_error == NULL ? &self->cache_error : NULL);
  return values;
}

void
graft_encode_cache_decode_early(GraftEncodeCache *self, const GraftImageFile *image, GraftCrop crop)
{
  if (self->options->cache_latents == GRAFT_TOGGLE_ON)
    return;

  g_autofree float *pixels = g_new(float, 3 * graft_size_pixels(crop.size));
  if (graft_image_file_load_crop(image, crop, pixels, NULL))
    g_hash_table_insert(self->decoded,
                        g_strdup(graft_digest_hex(latent_key(self, image, crop)).text),
                        g_steal_pointer(&pixels));
}

const float *
graft_encode_cache_image(GraftEncodeCache *self, const GraftImageFile *image, GraftCrop crop,
                         GError **error)
{
  GraftDigest key = latent_key(self, image, crop);
  gsize count = 2 * graft_latent_count(self->pipeline->model, crop.size);

  if (self->latent_cache.on && graft_cache_read(key, self->posterior, count))
    return self->posterior;

  g_autofree char *name = NULL;
  g_autofree float *early = NULL;
  g_hash_table_steal_extended(self->decoded, graft_digest_hex(key).text, (gpointer *) &name,
                              (gpointer *) &early);
  if ((early == NULL && !graft_image_file_load_crop(image, crop, self->pixels, error)) ||
      !graft_pipeline_encode_image(self->pipeline, early != NULL ? early : self->pixels, crop.size,
                                   self->posterior, self->cancellable, error))
    return NULL;
  if (graft_model_has_first_frame(self->pipeline->model)) {
    g_free(self->first_pixels);
    self->first_pixels = g_memdup2(early != NULL ? early : self->pixels,
                                   3 * sizeof(float) * crop.size.width * crop.size.height);
    self->first_frame_key = key;
  }
  return remember(self, &self->latent_cache, key, self->posterior, count);
}

const float *
graft_encode_cache_first_frame(GraftEncodeCache *self, const GraftImageFile *image, GraftCrop crop,
                               GError **error)
{
  GraftDigest key = first_frame_key(self, image, crop);
  GraftSize size = crop.size;
  gsize count = graft_first_frame_count(self->pipeline->model, size);

  if (self->latent_cache.on && graft_cache_read(key, self->first_frame, count))
    return self->first_frame;

  gboolean has_it = graft_digest_equal(self->first_frame_key, latent_key(self, image, crop));
  crop.size.frames = 0;
  if ((!has_it && !graft_image_file_load_crop(image, crop, self->pixels, error)) ||
      !graft_pipeline_encode_first_frame(self->pipeline, has_it ? self->first_pixels : self->pixels,
                                         size, self->first_frame, self->cancellable, error))
    return NULL;
  return remember(self, &self->latent_cache, key, self->first_frame, count);
}

/* The mean of the red channel over each square of @stride pixels. */
static void
pool_mask(const float *pixels, GraftSize size, gint64 stride, float *mask)
{
  for (gint64 top = 0; top < size.height; top += stride) {
    for (gint64 left = 0; left < size.width; left += stride) {
      double sum = 0;

      for (gint64 i = 0; i < stride * stride; i++)
        sum += pixels[((top + i / stride) * size.width + left + i % stride) * 3];
      *mask++ = (float) CLAMP((sum / (double) (stride * stride) + 1) / 2, 0, 1);
    }
  }
}

const float *
graft_encode_cache_mask(GraftEncodeCache *self, const GraftImageFile *image_file, GraftCrop crop,
                        GError **error)
{
  crop.size.frames = 0;

  const GraftLatentSpec *spec = &self->pipeline->model->latents;
  gboolean is_alpha = self->options->masking == GRAFT_MASKING_ALPHA;
  gsize count = graft_latent_count(self->pipeline->model, crop.size) / spec->channels;
  GraftDigest key = graft_digest_add_text(
    latent_key(self, is_alpha ? image_file : image_file->mask, crop), is_alpha ? "alpha" : "mask");

  if (self->latent_cache.on && graft_cache_read(key, self->mask, count))
    return self->mask;

  g_autoptr(GraftImage) image = is_alpha ? graft_image_file_load_alpha(image_file, error)
                                         : graft_image_file_load(image_file->mask, error);
  if (image == NULL)
    return NULL;
  graft_image_crop(image, crop, self->pixels);
  pool_mask(self->pixels, crop.size, spec->stride, self->mask);
  return remember(self, &self->latent_cache, key, self->mask, count);
}

const float *
graft_encode_cache_text(GraftEncodeCache *self, const GraftTokens *tokens, GError **error)
{
  GraftDigest key = text_key(self, tokens);
  gsize count = graft_text_count(self->pipeline->model, tokens->length);

  if (self->text_cache.on && graft_cache_read(key, self->text, count))
    return self->text;
  if (!graft_pipeline_encode_text(self->pipeline, tokens, self->text, self->cancellable, error))
    return NULL;
  return remember(self, &self->text_cache, key, self->text, count);
}

/* What one encoder has yet to do. */
typedef struct {
  const GraftImageFile *image; /* or NULL, for a caption */
  GraftCrop crop;
  const GraftAugmentedItem *pick;
  gboolean is_first_frame;
} Task;

void
graft_encode_cache_share_work(GraftEncodeCache *self, gboolean on)
{
  self->shares_work = on;
}

static gboolean
is_missing(const GraftEncodeCache *self, GHashTable *seen, GraftDigest key)
{
  if (self->shares_work &&
      (int) (key.low % graft_options_replicas(self->options)) != self->options->process_rank.index)
    return FALSE;
  return g_hash_table_add(seen, g_strdup(graft_digest_hex(key).text)) && !graft_cache_has(key);
}

static GraftTokens
tokenize(const GraftEncodeCache *self, const GraftAugmentedItem *pick)
{
  const GraftModel *model = self->pipeline->model;
  g_autofree char *caption = graft_item_caption(pick->bucketed.item, pick->caption, self->options);

  return model->family->tokenize(model, caption);
}

/* One encoder finishes before the other starts, so that each comes to the device once. */
static GArray *
list_tasks(const GraftEncodeCache *self, const GArray *picks)
{
  g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
  GArray *tasks = g_array_new(FALSE, FALSE, sizeof(Task));

  for (guint i = 0; self->latent_cache.on && i < picks->len; i++) {
    const GraftAugmentedItem *pick = &g_array_index(picks, GraftAugmentedItem, i);
    const GraftImageFile *target = pick->bucketed.item->image;

    for (int r = 0; r <= target->n_references; r++) {
      const GraftImageFile *image = r == 0 ? target : target->references[r - 1];
      Task task = {image, graft_augmented_crop(pick, image, self->options), .pick = pick};

      if (is_missing(self, seen, latent_key(self, image, task.crop)))
        g_array_append_val(tasks, task);
      task.is_first_frame = r == 0 && graft_model_has_first_frame(self->pipeline->model);
      if (task.is_first_frame && is_missing(self, seen, first_frame_key(self, image, task.crop)))
        g_array_append_val(tasks, task);
    }
  }
  for (guint i = 0;
       self->text_cache.on && i < picks->len && !g_cancellable_is_cancelled(self->cancellable);
       i++) {
    Task task = {.pick = &g_array_index(picks, GraftAugmentedItem, i)};
    g_auto(GraftTokens) tokens = tokenize(self, task.pick);

    if (is_missing(self, seen, text_key(self, &tokens)))
      g_array_append_val(tasks, task);
  }
  return tasks;
}

static gboolean
carry_out(GraftEncodeCache *self, const Task *task, GError **error)
{
  if (task->image != NULL)
    return !self->latent_cache.on ||
           (task->is_first_frame ? graft_encode_cache_first_frame : graft_encode_cache_image)(
             self, task->image, task->crop, error) != NULL;

  g_auto(GraftTokens) tokens = tokenize(self, task->pick);
  return !self->text_cache.on || graft_encode_cache_text(self, &tokens, error) != NULL;
}

gboolean
graft_encode_cache_prepare(GraftEncodeCache *self, const GArray *picks, GError **error)
{
  g_autoptr(GArray) tasks = list_tasks(self, picks);

  for (guint i = 0; i < tasks->len; i++)
    if (!graft_progress_report(self->progress, GRAFT_PHASE_CACHING, i, tasks->len, NULL, error) ||
        !carry_out(self, &g_array_index(tasks, Task, i), error))
      return FALSE;
  graft_pipeline_rest_encoders(self->pipeline);
  if (self->lease != NULL)
    graft_cache_trim();
  return TRUE;
}
