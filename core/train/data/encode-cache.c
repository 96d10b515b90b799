#include "train/data/encode-cache.h"

#include "dataset/cache-space.h"
#include "dataset/cache.h"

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
  GError *error;
  gboolean shares_work;
  GArray *result;
  GHashTable *pixels; /* of decoded crops, by their key in hex */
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

/* Embeddings of images go with the latents. */
static gboolean *
switch_for(GraftEncodeCache *self, GraftNetworkRole encoder)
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

    if (network->role == GRAFT_NETWORK_DENOISER || !*switch_for(self, network->role))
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

  self->pipeline = pipeline;
  self->options = options;
  self->progress = progress;
  self->cancellable = graft_progress_cancellable(progress);
  self->caches_latents = options->cache_latents == GRAFT_TOGGLE_ON;
  self->caches_text = options->cache_text == GRAFT_TOGGLE_ON;
  if (self->caches_latents || self->caches_text)
    self->lease = graft_cache_lease_new();
  self->result = g_array_new(FALSE, FALSE, sizeof(float));
  self->pixels = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
  return digest_encoders(self, error) ? g_steal_pointer(&self) : NULL;
}

void
graft_encode_cache_free(GraftEncodeCache *self)
{
  if (self->lease != NULL) {
    graft_cache_lease_free(self->lease);
    graft_cache_trim();
  }
  g_hash_table_unref(self->pixels);
  g_array_unref(self->result);
  g_clear_error(&self->error);
  g_free(self);
}

GError *
graft_encode_cache_take_error(GraftEncodeCache *self)
{
  return g_steal_pointer(&self->error);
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

  if (encoding->input->sources & GRAFT_SOURCE_CAPTION) {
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
static const float *
load_pixels(GraftEncodeCache *self, const GraftAugmentedItem *item, int number, GError **error)
{
  GraftDigestHex name = name_pixels(self, item, number);
  GraftCrop crop = graft_augmented_crop(item, image_at(item, number), self->options);

  if (!g_hash_table_contains(self->pixels, name.text)) {
    g_autofree float *pixels = g_new(float, 3 * graft_size_pixels(crop.size));

    if (!graft_image_file_load_crop(image_at(item, number), crop, pixels, error))
      return NULL;
    g_hash_table_insert(self->pixels, g_strdup(name.text), g_steal_pointer(&pixels));
  }
  return g_hash_table_lookup(self->pixels, name.text);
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
    g_hash_table_remove(self->pixels, name_pixels(self, item, number).text);
}

static float *
make_room(GraftEncodeCache *self, gsize count)
{
  return &g_array_index(g_array_set_size(self->result, count), float, 0);
}

/* A cache that cannot be written is switched off. */
static const float *
store(GraftEncodeCache *self, gboolean *is_on, GraftDigest key, const float *values, gsize count)
{
  *is_on =
    *is_on && graft_cache_write(key, values, count, self->error == NULL ? &self->error : NULL);
  return values;
}

const float *
graft_encode_cache_get(GraftEncodeCache *self, const GraftEncoding *encoding,
                       const GraftAugmentedItem *item, const GraftTokens *tokens, GError **error)
{
  gboolean *is_on = switch_for(self, encoding->input->encoder);
  GraftDigest key = graft_encode_cache_key(self, encoding, item, tokens);
  float *result = make_room(self, encoding->count);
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
  float *mask = make_room(self, count);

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
tokenize(const GraftEncodeCache *self, const GraftAugmentedItem *item)
{
  const GraftModel *model = self->pipeline->model;
  g_autofree char *caption = graft_item_caption(item->bucketed.item, item->caption, self->options);

  return graft_model_tokenize(model, caption);
}

typedef struct {
  const GraftAugmentedItem *item;
  GraftEncoding encoding;
} Task;

static void
add_tasks(GArray *tasks, GraftEncodeCache *self, const GArray *items, gboolean for_text)
{
  g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
  const GraftModel *model = self->pipeline->model;

  for (guint i = 0; i < items->len && !g_cancellable_is_cancelled(self->cancellable); i++) {
    const GraftAugmentedItem *item = &g_array_index(items, GraftAugmentedItem, i);
    g_auto(GraftTokens) tokens = for_text ? tokenize(self, item) : (GraftTokens){0};
    GraftBatchShape shape =
      graft_batch_shape_for_item(model, item->bucketed.item, item->bucketed.bucket, 1, 0);
    GraftEncodings encodings = graft_list_encodings(model, &shape, tokens.length);

    GRAFT_FOR_ENCODINGS (encoding, encodings)
      if (graft_encodes_text(encoding) == for_text &&
          is_missing(self, seen, graft_encode_cache_key(self, encoding, item, &tokens)))
        g_array_append_vals(tasks, &(Task){item, *encoding}, 1);
  }
}

static gboolean
run_task(GraftEncodeCache *self, const Task *task, GError **error)
{
  g_auto(GraftTokens) tokens =
    graft_encodes_text(&task->encoding) ? tokenize(self, task->item) : (GraftTokens){0};

  return !*switch_for(self, task->encoding.input->encoder) ||
         graft_encode_cache_get(self, &task->encoding, task->item, &tokens, error) != NULL;
}

/* The images are done before the texts start, so that each encoder comes to the device once. */
gboolean
graft_encode_cache_prepare(GraftEncodeCache *self, const GArray *items, GError **error)
{
  g_autoptr(GArray) tasks = g_array_new(TRUE, TRUE, sizeof(Task));

  if (self->caches_latents)
    add_tasks(tasks, self, items, FALSE);
  if (self->caches_text)
    add_tasks(tasks, self, items, TRUE);
  for (guint i = 0; i < tasks->len; i++) {
    const Task *task = &g_array_index(tasks, Task, i);

    if (!graft_progress_report(self->progress, GRAFT_PHASE_CACHING, i, tasks->len, NULL, error) ||
        !run_task(self, task, error))
      return FALSE;
    if (task[1].item != task->item)
      graft_encode_cache_release(self, task->item);
  }
  graft_pipeline_evict_encoders(self->pipeline);
  if (self->lease != NULL)
    graft_cache_trim();
  return TRUE;
}
