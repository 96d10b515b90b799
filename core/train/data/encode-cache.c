#include "train/data/encode-cache.h"

#include "dataset/cache-space.h"
#include "dataset/cache.h"
#include "train/data/decoder.h"

/* Rises whenever an image's file comes to be decoded or scaled differently. */
#define IMAGE_READING "2"

struct GraftEncodeCache {
  GraftPipeline *pipeline;
  const GraftOptions *options;
  const GraftProgress *progress;
  GCancellable *cancellable;
  gboolean caches_latents, caches_text;
  GraftDigest encoders[GRAFT_N_NETWORK_ROLES]; /* what the keys of each role start from */
  GraftCacheLease *lease;
  gboolean has_warned; /* of a cache that cannot be written */
  GArray *result;
  GHashTable *decoders; /* of the crops in hand, by their key in hex */
};

GraftBatchShape
graft_batch_shape_for(const GraftModel *model, GraftSize bucket, int n_references, int count,
                      int length)
{
  GraftBatchShape shape = {count, bucket, .n_references = n_references};

  for (int i = 0; i < n_references; i++)
    shape.references[i] = bucket;
  shape.text_capacity = graft_model_text_rows(model, &shape, length);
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
  shape.text_capacity = graft_model_text_rows(model, &shape, length);
  return shape;
}

/* Embeddings of images go with the latents. */
static gboolean *
cache_switch(GraftEncodeCache *self, GraftNetworkRole encoder)
{
  return encoder == GRAFT_NETWORK_TEXT_ENCODER ? &self->caches_text : &self->caches_latents;
}

/* The family decides how an encoder is used, and so is part of what an entry depends on. The
 * device's whole identity is not: encoders never multiply in 8 bits. */
static gboolean
digest_encoders(GraftEncodeCache *self, GError **error)
{
  const GraftModel *model = self->pipeline->model;
  const GraftDevice *device = self->pipeline->device;
  g_autofree char *start =
    g_strjoin("\n", device->backend->identity, graft_type_name(device->precision), model->name,
              IMAGE_READING, NULL);

  for (GraftNetworkRole role = 0; role < GRAFT_N_NETWORK_ROLES; role++)
    self->encoders[role] = graft_digest(start, strlen(start));
  self->encoders[GRAFT_NETWORK_TEXT_ENCODER] = graft_digest_add(
    self->encoders[GRAFT_NETWORK_TEXT_ENCODER], &model->overrides.clip_skip, sizeof(int));
  GRAFT_FOR_NETWORKS (network, model) {
    GraftDigest *digest = &self->encoders[network->role];

    if (network->role == GRAFT_NETWORK_DENOISER || !*cache_switch(self, network->role))
      continue;
    if (!graft_network_digest(network, digest, self->cancellable, error))
      return FALSE;
    *digest = graft_pipeline_digest_frozen(self->pipeline, network, *digest);
  }
  return TRUE;
}

GraftEncodeCache *
graft_encode_cache_new(GraftPipeline *pipeline, const GraftOptions *options,
                       const GraftProgress *progress, GError **error)
{
  g_autoptr(GraftEncodeCache) self = g_new0(GraftEncodeCache, 1);

  *self = (GraftEncodeCache){pipeline,
                             options,
                             progress,
                             graft_progress_cancellable(progress),
                             .caches_latents = options->cache_latents == GRAFT_TOGGLE_ON,
                             .caches_text = options->cache_text == GRAFT_TOGGLE_ON};
  if (self->caches_latents || self->caches_text)
    self->lease = graft_cache_lease_new();
  self->result = g_array_new(FALSE, FALSE, sizeof(float));
  self->decoders =
    g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify) graft_decoder_free);
  return digest_encoders(self, error) ? g_steal_pointer(&self) : NULL;
}

void
graft_encode_cache_free(GraftEncodeCache *self)
{
  if (self->lease != NULL) {
    graft_cache_lease_free(self->lease);
    graft_cache_trim();
  }
  g_hash_table_unref(self->decoders);
  g_array_unref(self->result);
  g_free(self);
}

/* An item's images are numbered: its own is 0, and its references follow. */
static const GraftImageFile *
image_at(const GraftAugmentedItem *item, int number)
{
  const GraftImageFile *target = item->bucketed.item->image;
  return number == 0 ? target : target->references[number - 1];
}

static gboolean
reads_image(const GraftEncoding *encoding, int number)
{
  guint sources = encoding->input->sources;

  if (number == 0)
    return (sources & (GRAFT_SOURCE_TARGET | GRAFT_SOURCE_FIRST_FRAME)) != 0;
  return sources & GRAFT_SOURCE_REFERENCES &&
         (graft_encodes_text(encoding) || number == 1 + encoding->reference);
}

static GraftDigest
add_image(const GraftEncodeCache *self, GraftDigest key, const GraftAugmentedItem *item, int number)
{
  const GraftImageFile *image = image_at(item, number);
  GraftCrop crop = graft_augmented_crop(item, image, self->options);

  return graft_digest_add(graft_digest_add(key, &image->digest, sizeof key), &crop, sizeof crop);
}

GraftDigest
graft_encode_cache_key(const GraftEncodeCache *self, const GraftEncoding *encoding,
                       const GraftAugmentedItem *item, const GraftTokens *tokens)
{
  GraftDigest key = self->encoders[encoding->input->encoder];

  if (graft_encodes_text(encoding)) {
    key = graft_digest_add(key, &tokens->used, sizeof tokens->used);
    key = graft_digest_add(key, tokens->ids->data, tokens->ids->len * sizeof(gint32));
  }
  for (int number = 0; number <= image_at(item, 0)->n_references; number++)
    if (reads_image(encoding, number))
      key = add_image(self, key, item, number);
  return encoding->input->sources & GRAFT_SOURCE_FIRST_FRAME
           ? graft_digest_add_text(key, "first frame")
           : key;
}

static GraftDigestHex
name_pixels(const GraftEncodeCache *self, const GraftAugmentedItem *item, int number)
{
  return graft_digest_hex(add_image(self, (GraftDigest){0}, item, number));
}

/* A clip that is only read for its first frame was most likely decoded for its latents already. */
static GraftDecoder *
find_decoder(GraftEncodeCache *self, const GraftAugmentedItem *item, int number, gboolean ahead)
{
  GraftDigestHex name = name_pixels(self, item, number);
  const GraftImageFile *image = image_at(item, number);

  if (!g_hash_table_contains(self->decoders, name.text))
    g_hash_table_insert(self->decoders, g_strdup(name.text),
                        graft_decoder_new(image, graft_augmented_crop(item, image, self->options),
                                          graft_pixel_channels(self->pipeline->model), ahead));
  return g_hash_table_lookup(self->decoders, name.text);
}

static const float *
load_pixels(GraftEncodeCache *self, const GraftAugmentedItem *item, int number, GError **error)
{
  return graft_decoder_finish(find_decoder(self, item, number, FALSE), error);
}

void
graft_encode_cache_prefetch(GraftEncodeCache *self, const GraftAugmentedItem *item)
{
  for (int number = 0; number <= image_at(item, 0)->n_references; number++)
    if (self->options->cache_latents != GRAFT_TOGGLE_ON &&
        !g_cancellable_is_cancelled(self->cancellable))
      load_pixels(self, item, number, NULL);
}

void
graft_encode_cache_release(GraftEncodeCache *self, const GraftAugmentedItem *item)
{
  for (int number = 0; number <= image_at(item, 0)->n_references; number++)
    g_hash_table_remove(self->decoders, name_pixels(self, item, number).text);
}

static float *
resize_result(GraftEncodeCache *self, gsize count)
{
  return &g_array_index(g_array_set_size(self->result, count), float, 0);
}

/* A cache that cannot be written is switched off. */
static const float *
store(GraftEncodeCache *self, gboolean *is_on, GraftDigest key, const float *values, gsize count)
{
  g_autoptr(GError) error = NULL;

  *is_on = *is_on && graft_cache_write(key, values, count, &error);
  if (error != NULL && !self->has_warned) {
    g_autofree char *notice =
      g_strdup_printf(_("%s Training goes on without that cache."), error->message);

    graft_progress_notify(self->progress, notice);
    self->has_warned = TRUE;
  }
  return values;
}

const float *
graft_encode_cache_get(GraftEncodeCache *self, const GraftEncoding *encoding,
                       const GraftAugmentedItem *item, const GraftTokens *tokens, GError **error)
{
  gboolean *is_on = cache_switch(self, encoding->input->encoder);
  GraftDigest key = graft_encode_cache_key(self, encoding, item, tokens);
  float *result = resize_result(self, encoding->count);
  GraftSourceData sources = {.tokens = tokens};

  if (*is_on && graft_cache_read(key, result, encoding->count))
    return result;
  for (int number = 0; number <= image_at(item, 0)->n_references; number++) {
    const float **pixels = number == 0 ? &sources.target : &sources.references[number - 1];

    if (reads_image(encoding, number) && (*pixels = load_pixels(self, item, number, error)) == NULL)
      return NULL;
  }
  sources.first_frame = sources.target;
  if (!graft_pipeline_encode(self->pipeline, encoding, &sources, result, self->cancellable, error))
    return NULL;
  return store(self, is_on, key, result, encoding->count);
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
graft_encode_cache_mask(GraftEncodeCache *self, const GraftAugmentedItem *item, GError **error)
{
  const GraftModel *model = self->pipeline->model;
  gboolean is_alpha = self->options->masking == GRAFT_MASKING_ALPHA;
  const GraftImageFile *target = image_at(item, 0), *file = is_alpha ? target : target->mask;
  GraftCrop crop = graft_augmented_crop(item, target, self->options);

  crop.size.frames = 0;

  gsize count = graft_latent_count(model, crop.size) / model->latents.channels;
  GraftDigest key =
    graft_digest_add_text(self->encoders[GRAFT_NETWORK_VAE], is_alpha ? "alpha" : "mask");
  float *mask = resize_result(self, count);

  key = graft_digest_add(graft_digest_add(key, &file->digest, sizeof key), &crop, sizeof crop);
  if (self->caches_latents && graft_cache_read(key, mask, count))
    return mask;

  g_autoptr(GraftImage) image =
    (is_alpha ? graft_image_file_load_alpha : graft_image_file_load)(file, error);
  if (image == NULL)
    return NULL;

  g_autofree float *pixels = g_new(float, 3 * graft_size_pixels(crop.size));
  graft_image_crop(image, crop, pixels);
  pool_mask(pixels, crop.size, model->latents.stride, mask);
  return store(self, &self->caches_latents, key, mask, count);
}

static GraftTokens
tokenize(const GraftEncodeCache *self, const GraftAugmentedItem *item)
{
  g_autofree char *caption = graft_item_caption(item->bucketed.item, item->caption, self->options);
  return graft_model_tokenize(self->pipeline->model, caption);
}

/* An entry that the cache lacks. */
typedef struct {
  const GraftAugmentedItem *item;
  GraftEncoding encoding;
} Miss;

/* Each entry falls to one of @replicas. */
static void
find_misses(GArray *misses, GraftEncodeCache *self, const GArray *items, gboolean for_text,
            int replicas)
{
  g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
  const GraftModel *model = self->pipeline->model;

  for (guint i = 0; i < items->len && !g_cancellable_is_cancelled(self->cancellable); i++) {
    const GraftAugmentedItem *item = &g_array_index(items, GraftAugmentedItem, i);
    g_auto(GraftTokens) tokens = for_text ? tokenize(self, item) : (GraftTokens){0};
    GraftBatchShape shape =
      graft_batch_shape_for_item(model, item->bucketed.item, item->bucketed.bucket, 1, 0);
    GraftEncodings encodings = graft_list_encodings(model, &shape, tokens.length);

    GRAFT_FOR_ENCODINGS (encoding, encodings) {
      if (graft_encodes_text(encoding) != for_text)
        continue;

      GraftDigest key = graft_encode_cache_key(self, encoding, item, &tokens);
      if ((int) (key.low % replicas) == self->options->process_rank.index % replicas &&
          g_hash_table_add(seen, g_strdup(graft_digest_hex(key).text)) && !graft_cache_has(key))
        g_array_append_vals(misses, &(Miss){item, *encoding}, 1);
    }
  }
}

static gboolean
fill(GraftEncodeCache *self, const Miss *miss, GError **error)
{
  g_auto(GraftTokens) tokens =
    graft_encodes_text(&miss->encoding) ? tokenize(self, miss->item) : (GraftTokens){0};

  return !*cache_switch(self, miss->encoding.input->encoder) ||
         graft_encode_cache_get(self, &miss->encoding, miss->item, &tokens, error) != NULL;
}

static void
decode_ahead(GraftEncodeCache *self, const Miss *miss)
{
  for (int number = 0; number <= image_at(miss->item, 0)->n_references; number++)
    if (reads_image(&miss->encoding, number) && *cache_switch(self, miss->encoding.input->encoder))
      find_decoder(self, miss->item, number, TRUE);
}

/* A photograph takes longer to decode than a GPU takes to encode it, so the next few are decoded
 * meanwhile. */
static gboolean
fill_all(GraftEncodeCache *self, const GArray *misses, GError **error)
{
  const Miss *all = &g_array_index(misses, Miss, 0);
  guint reach = self->pipeline->decoded_ahead;

  for (guint i = 0, next = 0; i < misses->len; i++) {
    for (; reach > 0 && next < MIN(i + 1 + reach, misses->len); next++)
      decode_ahead(self, &all[next]);
    if (!graft_progress_report(self->progress, GRAFT_PHASE_CACHING, i, misses->len, NULL, error) ||
        !fill(self, &all[i], error))
      return FALSE;
    if (all[i + 1].item != all[i].item)
      graft_encode_cache_release(self, all[i].item);
  }
  return TRUE;
}

/* The images are done before the texts start, so that each encoder comes to the device once. */
gboolean
graft_encode_cache_prepare(GraftEncodeCache *self, const GArray *items, gboolean only_shard,
                           GError **error)
{
  g_autoptr(GArray) misses = g_array_new(TRUE, TRUE, sizeof(Miss));
  int replicas = only_shard ? graft_options_replicas(self->options) : 1;

  if (self->caches_latents)
    find_misses(misses, self, items, FALSE, replicas);
  if (self->caches_text)
    find_misses(misses, self, items, TRUE, replicas);

  gboolean filled = fill_all(self, misses, error);
  g_hash_table_remove_all(self->decoders);
  if (!filled)
    return FALSE;
  graft_pipeline_evict_encoders(self->pipeline);
  if (self->lease != NULL)
    graft_cache_trim();
  return TRUE;
}
