/* Warnings, token counts and tallies. A thread works them out on a copy of the captions. */
#include "job/dataset-store.h"

#include "base/background.h"
#include "dataset/caption.h"
#include "runs/image-losses.h"

typedef struct {
  char *caption, *folder, *folder_caption;
  GraftSize size; /* within its crop */
  gboolean is_excluded;
  GraftSize bucket;
  const GraftConcept *concept; /* its first; NULL while the options lag behind the items */
  char *whole;
  int repeats, resolution, tokens;
  guint warnings;
} Entry;

typedef struct {
  GraftOptions *options;
  GraftModel **model;
  int resolution;
  Entry *entries;
  guint count;
  GArray *tags, *buckets;
} Count;

static void
tally(GHashTable *counts, char *name)
{
  guint *count = g_hash_table_lookup(counts, name);

  if (count == NULL)
    g_hash_table_insert(counts, g_strdup(name), count = g_new0(guint, 1));
  ++*count;
}

static void
tally_clear(gpointer data)
{
  g_free(((GraftTally *) data)->name);
}

static int
commonest_first(const void *a, const void *b)
{
  const GraftTally *first = a, *second = b;

  if (first->count != second->count)
    return first->count > second->count ? -1 : 1;
  return strcmp(first->name, second->name);
}

static GArray *
sort_tallies(GHashTable *counts)
{
  GArray *tallies = g_array_new(FALSE, FALSE, sizeof(GraftTally));
  GHashTableIter iter;
  gpointer name, count;

  g_array_set_clear_func(tallies, tally_clear);
  g_hash_table_iter_init(&iter, counts);
  while (g_hash_table_iter_next(&iter, &name, &count))
    g_array_append_vals(tallies, &(GraftTally){g_strdup(name), *(guint *) count}, 1);
  g_array_sort(tallies, commonest_first);
  return tallies;
}

static void
find_concepts(const Count *task, const GPtrArray *concepts, Entry *entry)
{
  for (guint i = 0; i < concepts->len; i++) {
    const GraftConcept *concept = concepts->pdata[i];
    const GraftResolutions *own = &concept->resolutions;

    if (!g_str_equal(concept->images, entry->folder))
      continue;
    entry->concept = entry->concept != NULL ? entry->concept : concept;
    entry->repeats += concept->repeats;
    entry->resolution =
      MAX(entry->resolution, own->count > 0 ? own->sides[own->count - 1] : task->resolution);
  }
  if (entry->concept == NULL)
    entry->resolution = task->resolution;
}

const char *
graft_inherited_caption(const GraftOptions *options, const GPtrArray *concepts, const char *folder,
                        const char *folder_caption)
{
  for (guint i = 0; i < concepts->len; i++) {
    const GraftConcept *concept = concepts->pdata[i];

    if (g_str_equal(concept->images, folder))
      return graft_caption_inherit(concept->prompt, folder_caption,
                                   concept->is_regularisation ? options->class_prompt
                                                              : options->prompt);
  }
  return graft_caption_inherit(NULL, folder_caption, options->prompt);
}

static void
count_caption(const Count *task, const GPtrArray *concepts, Entry *entry, GHashTable *tags)
{
  const GraftModel *model = *task->model;
  const GraftConcept *concept = entry->concept != NULL ? entry->concept : &(GraftConcept){0};
  const char *trigger = concept->trigger != NULL || concept->is_regularisation
                          ? concept->trigger
                          : task->options->trigger;
  const char *prompt =
    graft_inherited_caption(task->options, concepts, entry->folder, entry->folder_caption);
  g_auto(GStrv) parts = g_strsplit_set(entry->caption, ",\n", -1);

  entry->whole =
    graft_caption_compose(entry->caption, prompt, g_strcmp0(trigger, "") != 0 ? trigger : NULL);
  for (char **part = parts; !entry->is_excluded && *part != NULL; part++)
    if (*g_strstrip(*part) != '\0')
      tally(tags, *part);
  if (*entry->caption == '\0' && entry->folder_caption == NULL)
    entry->warnings |= GRAFT_WARNING_NO_CAPTION;
  if (model != NULL) {
    g_auto(GraftTokens) tokens = graft_model_tokenize(model, entry->whole);

    entry->tokens = tokens.wanted;
    entry->warnings |= entry->tokens > model->text.max_tokens ? GRAFT_WARNING_TOO_LONG : 0;
  }
}

static void
count_size(Entry *entry, GHashTable *buckets)
{
  GraftSize bucket = graft_bucket_for(entry->size, entry->resolution);
  g_autofree char *name = g_strdup_printf(GRAFT_BUCKET_NAME, bucket.width, bucket.height);

  entry->bucket = bucket;
  if (!entry->is_excluded)
    tally(buckets, name);
  if (graft_bucket_crop(entry->size, bucket, NULL).scaled.width > 1.5 * entry->size.width)
    entry->warnings |= GRAFT_WARNING_TINY;
}

static void
count_in_thread(gpointer data, GCancellable *cancellable)
{
  Count *task = data;
  g_autoptr(GHashTable) tags = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
  g_autoptr(GHashTable) buckets = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
  g_autoptr(GPtrArray) concepts = graft_list_concepts(task->options);

  for (Entry *entry = task->entries;
       entry < task->entries + task->count && !g_cancellable_is_cancelled(cancellable); entry++) {
    find_concepts(task, concepts, entry);
    if (entry->caption != NULL)
      count_caption(task, concepts, entry, tags);
    if (entry->size.width > 0)
      count_size(entry, buckets);
  }
  task->tags = sort_tallies(tags);
  task->buckets = sort_tallies(buckets);
}

static guint
hash_group(const void *data)
{
  const GraftDatasetItem *item = data;
  return item->quality.group > 0 ? (guint) item->quality.group : graft_digest_hash(&item->id);
}

static gboolean
share_group(const void *a, const void *b)
{
  const GraftDatasetItem *one = a, *other = b;

  return one->quality.group == other->quality.group &&
         (one->quality.group > 0 || graft_digest_equal(one->id, other->id));
}

static int
count_edits(const GraftDatasetItem *item)
{
  return (g_strcmp0(item->caption.text, "") > 0) + (item->mask != NULL) +
         !graft_curation_is_plain(item->curation);
}

/* Of exact copies, the one to keep is the one that has been worked on, or else has the plain name.
 */
static gboolean
is_better_copy(const GraftDatasetItem *item, const GraftDatasetItem *other)
{
  int lead = count_edits(item) - count_edits(other);
  return lead != 0 ? lead > 0 : strlen(item->path) < strlen(other->path);
}

/* Copying a file is the way to train on two parts of it. */
static gboolean
are_different_parts(const GraftDatasetItem *item, const GraftDatasetItem *other)
{
  return graft_digest_equal(item->id, other->id) && !graft_curation_is_plain(item->curation) &&
         !graft_curation_is_plain(other->curation) &&
         !graft_curation_equal(item->curation, other->curation);
}

/* A group is of near-duplicates, or else of exact copies. If its best is excluded, the first of the
 * others takes that place. */
static void
find_originals(GraftDatasetStore *dataset)
{
  g_autoptr(GHashTable) bests = g_hash_table_new(hash_group, share_group);

  for (guint i = 0; i < graft_dataset_store_count(dataset); i++) {
    GraftDatasetItem *item = graft_dataset_store_item(dataset, i);

    item->n_surplus = 0;
    if (graft_dataset_item_is_included(item) &&
        (item->quality.is_best || !g_hash_table_contains(bests, item)))
      g_hash_table_add(bests, item);
  }
  for (guint i = 0; i < graft_dataset_store_count(dataset); i++) {
    GraftDatasetItem *item = graft_dataset_store_item(dataset, i);
    const GraftDatasetItem *best =
      graft_dataset_item_is_included(item) ? g_hash_table_lookup(bests, item) : item;

    if (best != item && graft_digest_equal(best->id, item->id) && is_better_copy(item, best))
      g_hash_table_add(bests, item);
  }
  for (guint i = 0; i < graft_dataset_store_count(dataset); i++) {
    GraftDatasetItem *item = graft_dataset_store_item(dataset, i);
    GraftDatasetItem *best =
      graft_dataset_item_is_included(item) ? g_hash_table_lookup(bests, item) : item;
    GraftDatasetItem *original = best != item && !are_different_parts(item, best) ? best : NULL;

    g_set_object(&item->original, original);
    best->n_surplus += original != NULL;
  }
}

static guint
list_warnings(const GraftDatasetItem *item, guint warnings, const GraftImageLoss *loss)
{
  if (item->fault != NULL)
    return item->unpaired ? GRAFT_WARNING_NO_REFERENCE : GRAFT_WARNING_UNREADABLE;
  if (item->curation.is_excluded)
    return 0;
  if (item->original != NULL)
    warnings |= graft_digest_equal(item->original->id, item->id) ? GRAFT_WARNING_DUPLICATE
                                                                 : GRAFT_WARNING_NEAR_DUPLICATE;
  return warnings | (item->quality.blurred != NULL ? GRAFT_WARNING_BLURRED : 0) |
         (item->quality.outlier != NULL ? GRAFT_WARNING_OUTLIER : 0) |
         (loss != NULL && loss->stands_out ? GRAFT_WARNING_HIGH_LOSS : 0);
}

static void
adopt_counts(gpointer owner, gpointer data)
{
  GraftDatasetStore *dataset = owner;
  Count *task = data;

  memset(dataset->warned, 0, sizeof dataset->warned);
  find_originals(dataset);
  for (guint i = 0; i < task->count; i++) {
    GraftDatasetItem *item = graft_dataset_store_item(dataset, i);
    const GraftImageLoss *loss =
      dataset->losses != NULL ? g_hash_table_lookup(dataset->losses, &item->digest.low) : NULL;

    g_free(item->whole);
    item->whole = g_steal_pointer(&task->entries[i].whole);
    item->repeats = task->entries[i].repeats * item->folder_repeats;
    item->resolution = task->entries[i].resolution;
    item->tokens = task->entries[i].tokens;
    item->bucket = task->entries[i].bucket;
    item->loss = loss != NULL ? loss->relative_loss : 0;
    item->warnings = list_warnings(item, task->entries[i].warnings, loss);
    for (int bit = 0; bit < GRAFT_N_WARNINGS; bit++)
      dataset->warned[bit] += item->warnings >> bit & 1;
  }
  g_array_unref(dataset->tags);
  g_array_unref(dataset->buckets);
  dataset->tags = g_steal_pointer(&task->tags);
  dataset->buckets = g_steal_pointer(&task->buckets);
  graft_dataset_store_changed(dataset);
}

static void
count_free(gpointer data)
{
  Count *task = data;

  for (guint i = 0; i < task->count; i++) {
    g_free(task->entries[i].caption);
    g_free(task->entries[i].folder);
    g_free(task->entries[i].folder_caption);
    g_free(task->entries[i].whole);
  }
  g_free(task->entries);
  graft_options_free(task->options);
  graft_shared_model_unref(task->model);
  g_clear_pointer(&task->tags, g_array_unref);
  g_clear_pointer(&task->buckets, g_array_unref);
  g_free(task);
}

void
graft_dataset_store_recount(GraftDatasetStore *dataset)
{
  static const GraftBackground kind = {count_in_thread, adopt_counts, .free = count_free};
  Count task = {graft_options_copy(dataset->options), g_atomic_rc_box_acquire(dataset->model),
                dataset->resolution, .count = graft_dataset_store_count(dataset)};

  task.entries = g_new0(Entry, task.count + 1);
  dataset->usable = dataset->excluded = 0;
  for (guint i = 0; i < task.count; i++) {
    const GraftDatasetItem *item = graft_dataset_store_item(dataset, i);

    task.entries[i] = (Entry){
      g_strdup(item->caption.text), g_strdup(item->folder), g_strdup(item->folder_caption),
      graft_rect_size(graft_dataset_item_region(item)), .is_excluded = item->curation.is_excluded};
    dataset->usable += graft_dataset_item_is_included(item) && !item->is_regularisation;
    dataset->excluded += item->curation.is_excluded;
  }
  graft_background_start(dataset, &dataset->counting, &kind, g_memdup2(&task, sizeof task));
  graft_dataset_store_changed(dataset);
}
