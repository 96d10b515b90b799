#include "dataset/collection.h"

#include "dataset/caption.h"

#include <math.h>

/* Images in an epoch, with their repeats and resolutions. */
#define MAX_EPOCH 10000000

/* Editors round sizes, so the two images of a pair seldom have just the same proportions. */
#define SHAPE_TOLERANCE 0.05

static void
item_free(gpointer data)
{
  GraftItem *item = data;

  g_strfreev(item->lines);
  g_free(item);
}

GraftCollection *
graft_collection_new(void)
{
  GraftCollection *collection = g_new0(GraftCollection, 1);

  collection->concepts = g_ptr_array_new_with_free_func((GDestroyNotify) graft_concept_free);
  collection->datasets = g_ptr_array_new_with_free_func((GDestroyNotify) graft_dataset_free);
  collection->items = g_ptr_array_new_with_free_func(item_free);
  collection->generated = g_ptr_array_new_with_free_func((GDestroyNotify) graft_image_file_free);
  return collection;
}

void
graft_collection_free(GraftCollection *collection)
{
  g_ptr_array_unref(collection->items);
  g_ptr_array_unref(collection->generated);
  g_ptr_array_unref(collection->datasets);
  g_ptr_array_unref(collection->concepts);
  g_free(collection);
}

static void
add_item(GraftCollection *collection, const GraftImageFile *image, const GraftConcept *concept)
{
  GraftItem item = {image, concept, .repeats = concept->repeats * image->repeats};
  g_ptr_array_add(collection->items, g_memdup2(&item, sizeof item));
}

void
graft_collection_add(GraftCollection *collection, GraftConcept *concept, GraftDataset *dataset,
                     guint most)
{
  g_ptr_array_add(collection->concepts, concept);
  g_ptr_array_add(collection->datasets, dataset);
  if (dataset->format != NULL)
    collection->format = dataset->format;
  for (guint i = 0; i < MIN(dataset->images->len, most); i++)
    add_item(collection, dataset->images->pdata[i], concept);
}

void
graft_collection_add_generated(GraftCollection *collection, guint count)
{
  static const GraftConcept plain = {.repeats = 1, .weight = 1};

  for (guint i = 0; i < count; i++) {
    GraftImageFile *image = graft_image_file_new("");

    image->own_caption = g_strdup("");
    g_ptr_array_add(collection->generated, image);
    add_item(collection, image, &plain);
  }
}

gboolean
graft_collection_check(const GraftCollection *collection, GError **error)
{
  for (guint i = 0; i < collection->datasets->len; i++)
    if (!graft_dataset_check(collection->datasets->pdata[i],
                             ((const GraftConcept *) collection->concepts->pdata[i])->images,
                             error))
      return FALSE;
  return TRUE;
}

/* A trim that lies between two frames at @rate is a still. */
static void
prepare_span(GraftItem *item, float rate)
{
  const GraftImageFile *image = item->image;

  item->rate = image->video != NULL ? rate : 0;
  item->span = image->video != NULL
                 ? graft_video_clip_span(image->video, image->curation.trim, rate)
                 : (GraftTrim){0, 1};
  if (item->span.count == 0) {
    item->rate = 0;
    item->span = (GraftTrim){image->curation.trim.first, 1};
  }
}

static void
prepare_item(GraftItem *item, const GraftCollectionSettings *settings)
{
  const GraftConcept *concept = item->concept;
  const GraftResolutions *resolutions =
    concept->resolutions.count > 0 ? &concept->resolutions : &settings->resolutions;
  const char *caption = item->image->own_caption;

  if (caption == NULL || *caption == '\0')
    caption = graft_caption_inherit(concept->prompt, item->image->folder_caption, settings->prompt);
  g_strfreev(item->lines);
  item->lines = graft_caption_split(caption, settings->splits_lines || settings->takes_first_line);
  for (guint i = g_strv_length(item->lines); settings->takes_first_line && i > 1; i--)
    g_clear_pointer(&item->lines[i - 1], g_free);
  item->trigger = concept->trigger == NULL    ? settings->trigger
                  : *concept->trigger != '\0' ? concept->trigger
                                              : NULL;
  item->n_buckets = resolutions->count;
  item->multiple = MAX(settings->multiple, 8);
  prepare_span(item, settings->rate);
  for (int i = 0; i < item->n_buckets; i++) {
    item->buckets[i] = graft_size_round_down(
      graft_bucket_for(graft_image_file_cropped_size(item->image), resolutions->sides[i]),
      MAX(settings->multiple, 1));
    item->buckets[i].frames = graft_frame_buckets_fit(&settings->lengths, item->span.count);
  }
  item->held_out = FALSE;
}

/* The format decides its size, whatever the resolution. */
static void
prepare_with_format(GraftItem *item, const GraftCollectionSettings *settings)
{
  const GraftImageFile *image = item->image;

  for (char **line = item->lines; *line != NULL; line++) {
    g_autofree char *plain = *line;
    *line = image->format->caption(image, settings->instruction, plain);
  }
  item->n_buckets = 1;
  item->buckets[0] = image->size;
  item->buckets[0].frames =
    image->format->count_frames(image, settings->lengths.frames[settings->lengths.count - 1]);
}

/* By content, so that adding or renaming files hardly changes which are held out. */
static int
compare_shuffled(const void *a, const void *b, gpointer seed)
{
  const GraftImageFile *images[] = {(*(GraftItem *const *) a)->image,
                                    (*(GraftItem *const *) b)->image};
  double keys[2];

  for (int i = 0; i < 2; i++)
    keys[i] = graft_random_uniform(
      graft_random(*(guint64 *) seed, GRAFT_RANDOM_HOLD_OUT, 0, images[i]->digest.low), 0);
  return (keys[0] > keys[1]) - (keys[0] < keys[1]);
}

/* How many of @items, from @first on, have the same content. */
static guint
count_copies(const GPtrArray *items, guint first)
{
  GraftDigest content = ((const GraftItem *) items->pdata[first])->image->digest;
  guint end = first + 1;

  while (end < items->len &&
         graft_digest_equal(((const GraftItem *) items->pdata[end])->image->digest, content))
    end++;
  return end - first;
}

static guint
count_left(GHashTable *left, const GraftItem *item, int change)
{
  guint count = GPOINTER_TO_UINT(g_hash_table_lookup(left, item->concept)) + change;

  g_hash_table_insert(left, (gpointer) item->concept, GUINT_TO_POINTER(count));
  return count;
}

/* An image is held out with all of its copies, and never as the last of a concept. */
static gboolean
hold_out(GraftCollection *collection, GraftCollectionSettings settings, GError **error)
{
  g_autoptr(GPtrArray) shuffled = g_ptr_array_new();
  g_autoptr(GHashTable) left = g_hash_table_new(NULL, NULL);
  int files = 0;

  g_ptr_array_extend(shuffled, collection->items, NULL, NULL);
  g_ptr_array_sort_with_data(shuffled, compare_shuffled, &settings.seed);
  for (guint i = 0; i < shuffled->len; i += count_copies(shuffled, i))
    files++;
  for (guint i = 0; i < shuffled->len; i++)
    count_left(left, shuffled->pdata[i], 1);

  int by_default =
    files >= 20 ? MIN(files / 10, 8)
                : collection->format != NULL && files >= collection->format->min_items_to_hold_out;
  int wanted = settings.hold_out >= 0 ? settings.hold_out : by_default;
  if (wanted > 0 && wanted >= files)
    return graft_refuse_option(
      error, "hold-out", _("--hold-out %u leaves none of the %u images to train on. Lower it."),
      (guint) wanted, (guint) files);

  for (guint i = 0; i < shuffled->len && collection->held_out < wanted;
       i += count_copies(shuffled, i)) {
    GraftItem **copies = (GraftItem **) shuffled->pdata + i;
    guint count = count_copies(shuffled, i);
    gboolean can_hold = TRUE;

    for (guint k = 0; k < count; k++)
      can_hold &= count_left(left, copies[k], -1) > 0;
    for (guint k = 0; k < count; k++) {
      copies[k]->held_out = can_hold;
      count_left(left, copies[k], can_hold ? 0 : 1);
    }
    collection->held_out += can_hold;
  }
  return TRUE;
}

gboolean
graft_collection_prepare(GraftCollection *collection, GraftCollectionSettings settings,
                         GError **error)
{
  int largest = settings.resolutions.sides[settings.resolutions.count - 1];
  guint64 epoch = 0;

  collection->largest = (GraftSize){0};
  collection->held_out = 0;
  for (guint i = 0; i < collection->generated->len; i++)
    ((GraftImageFile *) collection->generated->pdata[i])->size = (GraftSize){largest, largest, 0};
  for (guint i = 0; i < collection->items->len; i++) {
    GraftItem *item = collection->items->pdata[i];

    prepare_item(item, &settings);
    if (item->image->format != NULL)
      prepare_with_format(item, &settings);
    for (int b = 0; b < item->n_buckets; b++)
      collection->largest = graft_size_larger(collection->largest, item->buckets[b]);
    epoch += (guint64) item->repeats * item->n_buckets;
  }
  if (epoch > MAX_EPOCH)
    return graft_refuse_option(
      error, "repeats",
      _("With their repeats, an epoch would show more than %d images. Lower the "
        "repeats, and train for more epochs."),
      MAX_EPOCH);
  return hold_out(collection, settings, error);
}

GPtrArray *
graft_collection_list_validation(const GraftCollection *collection, guint most)
{
  GPtrArray *chosen = g_ptr_array_new(), *items = collection->items;

  for (guint i = 0; i < items->len; i++)
    if (((const GraftItem *) items->pdata[i])->held_out)
      g_ptr_array_add(chosen, items->pdata[i]);

  gsize count = chosen->len == 0 ? MIN(items->len, most) : 0;
  for (gsize i = 0; i < count; i++)
    g_ptr_array_add(chosen, items->pdata[i * items->len / count]);
  return chosen;
}

gboolean
graft_collection_has_masks(const GraftCollection *collection)
{
  for (guint i = 0; i < collection->items->len; i++)
    if (((const GraftItem *) collection->items->pdata[i])->image->mask != NULL)
      return TRUE;
  return FALSE;
}

gboolean
graft_item_is_shaped_like(const GraftItem *item, const GraftImageFile *reference)
{
  return graft_bucket_kept(reference->size, item->image->size) >= 1 - SHAPE_TOLERANCE;
}

GraftSize
graft_item_reference_size(const GraftItem *item, const GraftImageFile *reference, GraftSize bucket)
{
  bucket.frames = 0;
  if (graft_item_is_shaped_like(item, reference))
    return bucket;

  GraftSize size = graft_size_round_down(
    graft_bucket_for(reference->size, (int) sqrt((double) graft_size_pixels(bucket))),
    item->multiple);
  return graft_size_pixels(size) <= graft_size_pixels(bucket) ? size : bucket;
}

/* With one random stream, a reference of its target's shape stays aligned with that. */
GraftCrop
graft_item_crop(const GraftItem *item, const GraftImageFile *image, GraftSize bucket,
                gboolean follows_mask, const GraftRandom *rng)
{
  const GraftImageFile *target = item->image, *mask = follows_mask ? target->mask : NULL;
  GraftRect subject =
    mask != NULL ? graft_rect_scale(mask->subject, mask->size, target->size) : (GraftRect){0};

  if (image != target)
    bucket = graft_item_reference_size(item, image, bucket);
  if (!graft_item_is_shaped_like(item, image))
    return graft_bucket_crop(image->size, bucket, NULL);
  if (subject.width == 0 && target->curation.crop.width == 0)
    return graft_bucket_crop(image->size, bucket, rng);
  return graft_bucket_crop_within(target->size, graft_image_file_region(target), subject, bucket,
                                  rng);
}

/* Checkpoints hold this, so a plain image's stays that of its content and caption alone. */
GraftDigest
graft_item_digest(const GraftItem *item, GraftDigest before)
{
  const GraftImageFile *image = item->image;
  GraftDigest digest = graft_digest_add(before, &image->digest, sizeof digest);

  digest = graft_digest_add_text(digest, image->own_caption);
  for (int r = 0; r < image->n_references; r++)
    digest = graft_digest_add(digest, &image->references[r]->digest, sizeof digest);
  if (image->mask != NULL)
    digest = graft_digest_add(digest, &image->mask->digest, sizeof digest);
  if (image->curation.crop.width > 0)
    digest = graft_digest_add(digest, &image->curation.crop, sizeof(GraftRect));
  if (image->video != NULL && image->curation.trim.count > 0)
    digest = graft_digest_add(digest, &image->curation.trim, sizeof(GraftTrim));
  if (item->repeats != 1 || item->concept->weight != 1)
    digest = graft_digest_add(digest, (double[]){item->repeats, item->concept->weight},
                              2 * sizeof(double));
  return digest;
}

GraftDigest
graft_collection_digest(const GraftCollection *collection)
{
  GraftDigest digest = {0};

  for (guint i = 0; i < collection->items->len; i++)
    digest = graft_item_digest(collection->items->pdata[i], digest);
  return digest;
}
