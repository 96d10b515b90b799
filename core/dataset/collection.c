#include "dataset/collection.h"

#include "dataset/caption-variants.h"
#include "dataset/caption.h"

#include <math.h>

/* Pictures in an epoch, with their repeats and resolutions. */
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

static void
drawn_free(gpointer data)
{
  GraftPicture *picture = data;

  g_free(picture->path);
  g_free(picture->own_caption);
  g_free(picture);
}

GraftCollection *
graft_collection_new(void)
{
  GraftCollection *collection = g_new0(GraftCollection, 1);

  collection->concepts = g_ptr_array_new_with_free_func((GDestroyNotify) graft_concept_free);
  collection->datasets = g_ptr_array_new_with_free_func((GDestroyNotify) graft_dataset_free);
  collection->items = g_ptr_array_new_with_free_func(item_free);
  collection->drawn = g_ptr_array_new_with_free_func(drawn_free);
  return collection;
}

void
graft_collection_free(GraftCollection *collection)
{
  g_ptr_array_unref(collection->items);
  g_ptr_array_unref(collection->drawn);
  g_ptr_array_unref(collection->datasets);
  g_ptr_array_unref(collection->concepts);
  g_free(collection);
}

static void
add_item(GraftCollection *collection, const GraftPicture *picture, const GraftConcept *concept)
{
  GraftItem item = {picture, concept, .repeats = concept->repeats * picture->repeats};
  g_ptr_array_add(collection->items, g_memdup2(&item, sizeof item));
}

void
graft_collection_add(GraftCollection *collection, GraftConcept *concept, GraftDataset *dataset,
                     guint most)
{
  g_ptr_array_add(collection->concepts, concept);
  g_ptr_array_add(collection->datasets, dataset);
  if (dataset->robot != NULL)
    collection->robot = dataset->robot;
  for (guint i = 0; i < MIN(dataset->pictures->len, most); i++)
    add_item(collection, dataset->pictures->pdata[i], concept);
}

void
graft_collection_add_drawn(GraftCollection *collection, guint count)
{
  static const GraftConcept plain = {.repeats = 1, .weight = 1};

  for (guint i = 0; i < count; i++) {
    GraftPicture picture = {.path = g_strdup(""), .own_caption = g_strdup(""), .repeats = 1};

    g_ptr_array_add(collection->drawn, g_memdup2(&picture, sizeof picture));
    add_item(collection, collection->drawn->pdata[collection->drawn->len - 1], &plain);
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

static void
arrange_item(GraftItem *item, const GraftCuration *curation)
{
  const GraftConcept *concept = item->concept;
  const GraftResolutions *resolutions =
    concept->resolutions.count > 0 ? &concept->resolutions : &curation->resolutions;
  const char *caption = item->picture->own_caption;

  if (caption == NULL || *caption == '\0')
    caption =
      graft_caption_inherit(concept->prompt, item->picture->folder_caption, curation->prompt);
  g_strfreev(item->lines);
  item->lines = graft_wording_split(caption, curation->splits_lines || curation->takes_first_line);
  for (guint i = g_strv_length(item->lines); curation->takes_first_line && i > 1; i--)
    g_clear_pointer(&item->lines[i - 1], g_free);
  item->trigger = concept->trigger == NULL    ? curation->trigger
                  : *concept->trigger != '\0' ? concept->trigger
                                              : NULL;
  item->n_buckets = resolutions->count;
  item->multiple = MAX(curation->multiple, 8);
  item->rate = item->picture->video != NULL ? curation->rate : 0;
  item->length =
    item->picture->video != NULL ? graft_clip_length(item->picture->video, item->rate) : 1;
  for (int i = 0; i < item->n_buckets; i++) {
    item->buckets[i] = graft_size_round_down(
      graft_bucket_for(item->picture->size, resolutions->sides[i]), MAX(curation->multiple, 1));
    item->buckets[i].frames = graft_frame_buckets_fit(&curation->lengths, item->length);
  }
  item->held_out = FALSE;
}

/* The model decides the canvas, and the captions tell it what the views are. */
static void
arrange_stretch(GraftItem *item, const GraftCuration *curation)
{
  const GraftStretch *stretch = item->picture->stretch;

  for (char **line = item->lines; *line != NULL; line++) {
    g_autofree char *task = *line;
    *line = graft_robot_caption(stretch->robot, curation->instruction, task);
  }
  item->n_buckets = 1;
  item->buckets[0] = item->picture->size;
  item->buckets[0].frames =
    graft_stretch_frames(stretch, curation->lengths.frames[curation->lengths.count - 1]);
}

/* By content, so that adding or renaming files hardly changes which are held out. */
static int
compare_lots(const void *a, const void *b, gpointer seed)
{
  const GraftPicture *pictures[] = {(*(GraftItem *const *) a)->picture,
                                    (*(GraftItem *const *) b)->picture};
  double lots[2];

  for (int i = 0; i < 2; i++)
    lots[i] = graft_random_uniform(
      graft_random(*(guint64 *) seed, GRAFT_DRAW_HOLD_OUT, 0, pictures[i]->digest.low), 0);
  return (lots[0] > lots[1]) - (lots[0] < lots[1]);
}

/* How many of @items, from @first on, have the same content. */
static guint
count_alike(const GPtrArray *items, guint first)
{
  GraftDigest content = ((const GraftItem *) items->pdata[first])->picture->digest;
  guint end = first + 1;

  while (end < items->len &&
         graft_digest_equal(((const GraftItem *) items->pdata[end])->picture->digest, content))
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

/* A picture is held out with all of its copies, and never as the last of a concept. */
static gboolean
hold_out(GraftCollection *collection, GraftCuration curation, GError **error)
{
  g_autoptr(GPtrArray) drawn = g_ptr_array_new();
  g_autoptr(GHashTable) left = g_hash_table_new(NULL, NULL);
  int files = 0;

  g_ptr_array_extend(drawn, collection->items, NULL, NULL);
  g_ptr_array_sort_with_data(drawn, compare_lots, &curation.seed);
  for (guint i = 0; i < drawn->len; i += count_alike(drawn, i))
    files++;
  for (guint i = 0; i < drawn->len; i++)
    count_left(left, drawn->pdata[i], 1);

  int usual = files >= 20 ? MIN(files / 10, 8) : collection->robot != NULL && files >= 5;
  int wanted = curation.hold_out >= 0 ? curation.hold_out : usual;
  if (wanted > 0 && wanted >= files)
    return graft_refuse(error,
                        _("--hold-out %u leaves none of the %u pictures to train on. Lower it."),
                        (guint) wanted, (guint) files);

  for (guint i = 0; i < drawn->len && collection->held_out < wanted; i += count_alike(drawn, i)) {
    GraftItem **alike = (GraftItem **) drawn->pdata + i;
    guint count = count_alike(drawn, i);
    gboolean spare = TRUE;

    for (guint k = 0; k < count; k++)
      spare &= count_left(left, alike[k], -1) > 0;
    for (guint k = 0; k < count; k++) {
      alike[k]->held_out = spare;
      count_left(left, alike[k], spare ? 0 : 1);
    }
    collection->held_out += spare;
  }
  return TRUE;
}

gboolean
graft_collection_arrange(GraftCollection *collection, GraftCuration curation, GError **error)
{
  int largest = curation.resolutions.sides[curation.resolutions.count - 1];
  guint64 epoch = 0;

  collection->largest = (GraftSize){0};
  collection->held_out = 0;
  for (guint i = 0; i < collection->drawn->len; i++)
    ((GraftPicture *) collection->drawn->pdata[i])->size = (GraftSize){largest, largest, 0};
  for (guint i = 0; i < collection->items->len; i++) {
    GraftItem *item = collection->items->pdata[i];

    arrange_item(item, &curation);
    if (item->picture->stretch != NULL)
      arrange_stretch(item, &curation);
    for (int b = 0; b < item->n_buckets; b++)
      collection->largest = graft_size_larger(collection->largest, item->buckets[b]);
    epoch += (guint64) item->repeats * item->n_buckets;
  }
  if (epoch > MAX_EPOCH)
    return graft_refuse(
      error,
      _("With their repeats, an epoch would show more than %d pictures. Lower the "
        "repeats, and train for more epochs."),
      MAX_EPOCH);
  return hold_out(collection, curation, error);
}

GPtrArray *
graft_collection_list_probed(const GraftCollection *collection, guint most)
{
  GPtrArray *probed = g_ptr_array_new(), *items = collection->items;

  for (guint i = 0; i < items->len; i++)
    if (((const GraftItem *) items->pdata[i])->held_out)
      g_ptr_array_add(probed, items->pdata[i]);

  gsize count = probed->len == 0 ? MIN(items->len, most) : 0;
  for (gsize i = 0; i < count; i++)
    g_ptr_array_add(probed, items->pdata[i * items->len / count]);
  return probed;
}

gboolean
graft_collection_has_masks(const GraftCollection *collection)
{
  for (guint i = 0; i < collection->items->len; i++)
    if (((const GraftItem *) collection->items->pdata[i])->picture->mask != NULL)
      return TRUE;
  return FALSE;
}

gboolean
graft_item_is_shaped_like(const GraftItem *item, const GraftPicture *source)
{
  return graft_bucket_kept(source->size, item->picture->size) >= 1 - SHAPE_TOLERANCE;
}

GraftSize
graft_item_source_size(const GraftItem *item, const GraftPicture *source, GraftSize bucket)
{
  bucket.frames = 0;
  if (graft_item_is_shaped_like(item, source))
    return bucket;

  GraftSize size = graft_size_round_down(
    graft_bucket_for(source->size, (int) sqrt((double) graft_size_pixels(bucket))), item->multiple);
  return graft_size_pixels(size) <= graft_size_pixels(bucket) ? size : bucket;
}

/* Checkpoints hold this, so a plain picture's stays that of its content and caption alone. */
GraftDigest
graft_item_digest(const GraftItem *item, GraftDigest before)
{
  const GraftPicture *picture = item->picture;
  GraftDigest digest = graft_digest_add(before, &picture->digest, sizeof digest);

  digest = graft_digest_add_text(digest, picture->own_caption);
  for (int r = 0; r < picture->n_references; r++)
    digest = graft_digest_add(digest, &picture->references[r]->digest, sizeof digest);
  if (picture->mask != NULL)
    digest = graft_digest_add(digest, &picture->mask->digest, sizeof digest);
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
