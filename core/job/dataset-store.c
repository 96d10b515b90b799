#include "job/dataset-store.h"

#include "base/background.h"
#include "runs/manifest.h"

#define MAX_EXCERPTS 4
#define EXCERPT_BYTES 2048
#define RESCAN_DELAY_MS 300

G_DEFINE_FINAL_TYPE(GraftDatasetItem, graft_dataset_item, G_TYPE_OBJECT)
G_DEFINE_FINAL_TYPE(GraftDatasetStore, graft_dataset_store, G_TYPE_OBJECT)

static guint changed_signal;

void
graft_quality_clear(GraftQuality *quality)
{
  g_free(quality->blurred);
  g_free(quality->outlier);
}

static void
graft_dataset_item_finalize(GObject *object)
{
  GraftDatasetItem *item = GRAFT_DATASET_ITEM(object);

  g_free(item->path);
  g_free(item->folder);
  graft_caption_clear(&item->caption);
  g_free(item->folder_caption);
  g_free(item->whole);
  graft_mask_version_unref(item->mask);
  g_free(item->mask_file);
  g_free(item->curation_origin);
  graft_quality_clear(&item->quality);
  g_free(item->fault);
  g_clear_pointer(&item->video, graft_video_unref);
  g_strfreev(item->references);
  g_clear_object(&item->original);
  G_OBJECT_CLASS(graft_dataset_item_parent_class)->finalize(object);
}

static void
graft_dataset_item_class_init(GraftDatasetItemClass *class)
{
  G_OBJECT_CLASS(class)->finalize = graft_dataset_item_finalize;
}

static void
graft_dataset_item_init(GraftDatasetItem *item)
{
}

void
graft_dataset_store_changed(GraftDatasetStore *dataset)
{
  g_signal_emit(dataset, changed_signal, 0);
}

typedef struct {
  GPtrArray *wanted, *known; /* GraftFolderScan */
  int *progress;
  guint saves;
  gboolean is_stale;
  GPtrArray *found; /* GraftDatasetItem from listing, and GraftFolderScan from checking */
  guint foreign, undecoded;
  GArray *excerpts;
  GHashTable *by_caption_file;
} Task;

static void
scan_free(gpointer data)
{
  Task *task = data;

  g_ptr_array_unref(task->wanted);
  g_ptr_array_unref(task->known);
  g_clear_pointer(&task->found, g_ptr_array_unref);
  g_clear_pointer(&task->excerpts, g_array_unref);
  g_clear_pointer(&task->by_caption_file, g_hash_table_unref);
  g_atomic_rc_box_release(task->progress);
  g_free(task);
}

static void
start_scan(GraftDatasetStore *dataset, GCancellable **pending, const GraftBackground *kind)
{
  Task task = {g_ptr_array_ref(dataset->wanted), g_ptr_array_ref(dataset->scans),
               .progress = g_atomic_rc_box_acquire(dataset->progress), dataset->saves,
               dataset->saves != dataset->scanned_saves};
  graft_background_start(dataset, pending, kind, g_memdup2(&task, sizeof task));
}

static void
check_in_thread(gpointer data, GCancellable *cancellable)
{
  Task *task = data;
  task->found =
    graft_scans_run(task->wanted, task->known, task->is_stale, task->progress, cancellable);
}

const GraftFolderScan *
graft_dataset_store_first_scan(const GraftDatasetStore *dataset)
{
  return dataset->wanted->len > 0 && dataset->scans->len > 0 ? dataset->scans->pdata[0] : NULL;
}

const GraftDataset *
graft_dataset_store_first(const GraftDatasetStore *dataset)
{
  const GraftFolderScan *scan = graft_dataset_store_first_scan(dataset);
  return scan != NULL ? scan->dataset : NULL;
}

GHashTable *
graft_dataset_store_index(const GraftDatasetStore *dataset)
{
  GHashTable *by_path = g_hash_table_new(g_str_hash, g_str_equal);

  for (guint i = 0; i < graft_dataset_store_count(dataset); i++)
    g_hash_table_insert(by_path, graft_dataset_store_item(dataset, i)->path,
                        graft_dataset_store_item(dataset, i));
  return by_path;
}

static void
take_over_quality(GraftDatasetStore *dataset, GraftDatasetItem *item)
{
  GraftDatasetItem *earlier = g_hash_table_lookup(dataset->reviewed, item->path);

  if (earlier != NULL && graft_digest_equal(earlier->id, item->id)) {
    item->quality = earlier->quality;
    earlier->quality = (GraftQuality){0};
    earlier->warnings = 0;
    g_hash_table_remove(dataset->reviewed, item->path);
  }
}

/* An image that is in several concepts is shown as the first has it. */
static void
apply_findings(GraftDatasetStore *dataset, const GraftDataset *found, GHashTable *by_path)
{
  for (guint i = 0; i < graft_dataset_count_all(found); i++) {
    const GraftImageFile *image = graft_dataset_get_any(found, i);
    GraftDatasetItem *item = g_hash_table_lookup(by_path, image->path);

    if (item == NULL || graft_dataset_item_is_usable(item))
      continue;
    g_clear_pointer(&item->fault, g_free);
    item->size = image->size;
    item->id = image->id;
    item->digest = image->digest;
    take_over_quality(dataset, item);
    item->video = image->video != NULL ? graft_video_ref(image->video) : NULL;
    dataset->clips += image->video != NULL;
    dataset->videos += image->video != NULL && image->is_animation;
    item->curation = image->curation;
    item->curation_origin = g_strdup(image->curation_origin);
    item->mask = image->mask != NULL
                   ? graft_mask_version_new_for_file(image->mask->path, image->mask->id)
                   : NULL;
    item->mask_file = g_strdup(image->mask_file);
    item->references = image->n_references > 0 ? g_new0(char *, image->n_references + 1) : NULL;
    for (int r = 0; r < image->n_references; r++)
      item->references[r] = g_strdup(image->references[r]->path);
  }
  for (guint i = 0; i < found->skipped->len; i++) {
    const GraftSkipped *skipped = found->skipped->pdata[i];
    GraftDatasetItem *item = g_hash_table_lookup(by_path, skipped->path);

    dataset->skipped_videos += skipped->is_video;
    if (item == NULL || graft_dataset_item_is_usable(item) || item->fault != NULL)
      continue;
    item->fault = g_strdup(skipped->reason);
    item->unpaired = skipped->unpaired;
  }
}

static void
adopt_scans(GraftDatasetStore *dataset, Task *task)
{
  g_ptr_array_unref(dataset->scans);
  dataset->scans = g_steal_pointer(&task->found);
  dataset->scanned_saves = task->saves;
  dataset->generation++;
  dataset->problem = NULL;
  GRAFT_FOR_EACH (const GraftFolderScan, scan, dataset->scans) {
    if (scan->problem != NULL && dataset->problem == NULL) {
      dataset->problem = scan->problem;
      dataset->problem_key = scan->problem_key;
    }
  }
}

static void
adopt_findings(gpointer owner, gpointer data)
{
  GraftDatasetStore *dataset = owner;
  g_autoptr(GHashTable) by_path = graft_dataset_store_index(dataset);

  g_clear_handle_id(&dataset->ticker, g_source_remove);
  adopt_scans(dataset, data);
  GRAFT_FOR_EACH (const GraftFolderScan, scan, dataset->scans)
    if (scan->dataset != NULL && !graft_folder_scan_is_for_class(scan))
      apply_findings(dataset, scan->dataset, by_path);
  graft_dataset_store_recount(dataset);
  graft_dataset_store_catch_up(dataset);
}

/* The items have those edits already. */
static void
adopt_rescan(gpointer owner, gpointer data)
{
  adopt_scans(owner, data);
  graft_dataset_store_changed(owner);
}

static void
rescan(gpointer data)
{
  static const GraftBackground kind = {check_in_thread, adopt_rescan, .free = scan_free};
  GraftDatasetStore *dataset = data;

  dataset->rescan_timeout = 0;
  if (dataset->unsaved == 0)
    start_scan(dataset, &dataset->rescanning, &kind);
}

static void
cancel_rescan(GraftDatasetStore *dataset)
{
  g_clear_handle_id(&dataset->rescan_timeout, g_source_remove);
  graft_background_cancel(&dataset->rescanning);
}

static GraftDatasetItem *
new_dataset_item(const GraftFolderScan *scan, const GraftImageFile *image)
{
  GraftDatasetItem *item = g_object_new(GRAFT_TYPE_DATASET_ITEM, NULL);

  item->path = g_strdup(image->path);
  item->folder = g_strdup(scan->folders.images);
  item->is_regularisation = scan->is_regularisation;
  item->caption = graft_caption_open(image, scan->folders.encoding);
  item->folder_caption = g_strdup(image->folder_caption);
  item->folder_repeats = image->repeats;
  return item;
}

static void
excerpt_clear(gpointer data)
{
  g_free(((GraftExcerpt *) data)->path);
  g_bytes_unref(((GraftExcerpt *) data)->start);
}

static void
add_excerpt(GArray *excerpts, const char *path)
{
  g_autoptr(GMappedFile) file = graft_file_map(path, NULL);
  gsize size = file != NULL ? g_mapped_file_get_length(file) : 0, first = 0;

  if (size == 0)
    return;

  const char *data = g_mapped_file_get_contents(file);
  for (gsize at = 0; at < size && data[at] != '\0' && (guchar) data[at] < 0x80; at++)
    first = data[at] == '\n' ? at + 1 : first;

  gsize end = MIN(first + EXCERPT_BYTES, size);
  while (end < size && end > first && data[end - 1] != '\n') /* so as not to split a character */
    end--;
  end = end > first ? end : MIN(first + EXCERPT_BYTES, size);
  g_array_append_vals(excerpts,
                      &(GraftExcerpt){g_strdup(path), g_bytes_new(data + first, end - first)}, 1);
}

/* Also those that the chosen encoding reads, so that the choice can be seen and changed. */
static void
note_foreign_files(Task *task, GraftFolders folders, const GraftDataset *found,
                   const GraftProgress *progress)
{
  gboolean has_encoding = g_steal_pointer(&folders.encoding) != NULL;
  g_autoptr(GraftDataset) as_utf8 =
    has_encoding ? graft_dataset_preview(folders, progress, NULL) : NULL;
  const GPtrArray *paths = (as_utf8 != NULL ? as_utf8 : found)->undecoded;

  task->undecoded += found->undecoded->len;
  task->foreign += paths->len;
  for (guint i = 0; i < paths->len && task->excerpts->len < MAX_EXCERPTS; i++)
    add_excerpt(task->excerpts, paths->pdata[i]);
}

static gboolean
is_alone(gpointer file, gpointer items, gpointer unused)
{
  return ((const GPtrArray *) items)->len == 1;
}

static GHashTable *
group_by_caption_file(const GPtrArray *items)
{
  GHashTable *groups =
    g_hash_table_new_full(g_str_hash, g_str_equal, NULL, (GDestroyNotify) g_ptr_array_unref);

  GRAFT_FOR_EACH (GraftDatasetItem, item, items) {
    if (!g_hash_table_contains(groups, item->caption.file))
      g_hash_table_insert(groups, item->caption.file,
                          g_ptr_array_new_with_free_func(g_object_unref));
    g_ptr_array_add(g_hash_table_lookup(groups, item->caption.file), g_object_ref(item));
  }
  g_hash_table_foreach_remove(groups, is_alone, NULL);
  return groups;
}

static void
list_in_thread(gpointer data, GCancellable *cancellable)
{
  Task *task = data;
  g_autoptr(GHashTable) listed = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
  GraftProgress progress = {.cancellable = cancellable};

  task->found = g_ptr_array_new_with_free_func(g_object_unref);
  task->excerpts = g_array_new(FALSE, FALSE, sizeof(GraftExcerpt));
  g_array_set_clear_func(task->excerpts, excerpt_clear);
  for (guint s = 0; s < task->wanted->len; s++) {
    const GraftFolderScan *scan = task->wanted->pdata[s];
    g_autoptr(GraftDataset) found = graft_dataset_preview(scan->folders, &progress, NULL);

    if (found == NULL)
      continue;
    note_foreign_files(task, scan->folders, found, &progress);
    for (guint i = 0; !graft_folder_scan_is_for_class(scan) && i < found->images->len; i++) {
      const GraftImageFile *image = found->images->pdata[i];

      if (g_hash_table_add(listed, g_strdup(image->path)))
        g_ptr_array_add(task->found, new_dataset_item(scan, image));
    }
  }
  task->by_caption_file = group_by_caption_file(task->found);
}

static gboolean
tick(gpointer data)
{
  GraftDatasetStore *dataset = data;

  dataset->checked =
    MIN(g_atomic_int_get(dataset->progress), (int) graft_dataset_store_count(dataset));
  graft_dataset_store_changed(dataset);
  return G_SOURCE_CONTINUE;
}

static void
adopt_list(gpointer owner, gpointer data)
{
  static const GraftBackground checking = {check_in_thread, adopt_findings, .free = scan_free};
  GraftDatasetStore *dataset = owner;
  Task *task = data;
  const GPtrArray *items = task->found;

  dataset->foreign = task->foreign;
  dataset->undecoded = task->undecoded;
  g_array_unref(dataset->excerpts);
  dataset->excerpts = g_steal_pointer(&task->excerpts);
  g_hash_table_unref(dataset->by_caption_file);
  dataset->by_caption_file = g_steal_pointer(&task->by_caption_file);
  for (guint i = 0; i < items->len; i++)
    dataset->videos += graft_is_video_name(((const GraftDatasetItem *) items->pdata[i])->path);
  g_list_store_splice(dataset->items, 0, 0, items->pdata, items->len);
  start_scan(dataset, &dataset->scanning, &checking);
  dataset->ticker = g_timeout_add(250, tick, dataset);
  graft_dataset_store_recount(dataset);
}

static void
list_again(GraftDatasetStore *dataset)
{
  graft_dataset_store_drop_work(dataset);
  graft_dataset_store_flush(dataset);
  cancel_rescan(dataset);
  graft_background_cancel(&dataset->scanning);
  g_clear_handle_id(&dataset->ticker, g_source_remove);
  dataset->problem = NULL;
  g_atomic_int_set(dataset->progress, 0);
  dataset->clips = dataset->videos = dataset->skipped_videos = dataset->checked = 0;
  dataset->foreign = dataset->undecoded = 0;
  for (guint i = 0; i < graft_dataset_store_count(dataset); i++) {
    GraftDatasetItem *item = graft_dataset_store_item(dataset, i);

    if (item->quality.sharpness > 0)
      g_hash_table_replace(dataset->reviewed, item->path, g_object_ref(item));
  }
  g_list_store_remove_all(dataset->items);
  dataset->needs_listing = dataset->wanted->len > 0;
  graft_dataset_store_recount(dataset);
  graft_dataset_store_catch_up(dataset);
}

void
graft_dataset_store_catch_up(GraftDatasetStore *dataset)
{
  static const GraftBackground listing = {list_in_thread, adopt_list, .free = scan_free};

  cancel_rescan(dataset);
  if (dataset->unsaved == 0 && dataset->needs_listing) {
    dataset->needs_listing = FALSE;
    start_scan(dataset, &dataset->scanning, &listing);
  } else if (dataset->unsaved == 0 && dataset->scanning == NULL &&
             dataset->saves != dataset->scanned_saves && !graft_dataset_store_is_working(dataset)) {
    dataset->rescan_timeout = g_timeout_add_once(RESCAN_DELAY_MS, rescan, dataset);
  }
  graft_dataset_store_changed(dataset);
}

void
graft_dataset_store_reload(GraftDatasetStore *dataset)
{
  dataset->problem = NULL;
  g_ptr_array_unref(dataset->scans);
  dataset->scans = g_ptr_array_new();
  list_again(dataset);
}

void
graft_dataset_store_set_folders(GraftDatasetStore *dataset, const GraftOptions *options,
                                GraftVideoSpec spec)
{
  g_autoptr(GPtrArray) wanted = graft_scans_list(options, spec);

  if (graft_scans_equal(wanted, dataset->wanted))
    return;
  if (g_strcmp0(options->images, dataset->folder) != 0) {
    graft_dataset_store_drop_work(dataset);
    graft_dataset_store_forget_edits(dataset);
  }
  g_free(dataset->folder);
  g_clear_pointer(&dataset->reference_folder, g_free);
  dataset->folder = g_strdup(options->images);
  for (guint i = 0; i < wanted->len && dataset->reference_folder == NULL; i++)
    dataset->reference_folder =
      g_strdup(((const GraftFolderScan *) wanted->pdata[i])->folders.references);
  g_ptr_array_unref(dataset->wanted);
  dataset->wanted = g_steal_pointer(&wanted);
  list_again(dataset);
}

static void
clear_model(gpointer model)
{
  g_clear_pointer((GraftModel **) model, graft_model_free);
}

void
graft_shared_model_unref(GraftModel **model)
{
  g_atomic_rc_box_release_full(model, clear_model);
}

void
graft_dataset_store_set_options(GraftDatasetStore *dataset, const GraftOptions *options,
                                GraftModel *model)
{
  graft_options_free(dataset->options);
  graft_shared_model_unref(dataset->model);
  dataset->options = graft_options_copy(options);
  dataset->model = g_atomic_rc_box_dup(sizeof model, &model);
  if (options->resolutions != NULL) /* the one resolution is then only for samples */
    dataset->options->resolution = GRAFT_AUTO;
  graft_options_resolve_resolution(dataset->options, 512);
  dataset->resolution = dataset->options->resolution;
  dataset->max_tokens = model != NULL ? model->text.max_tokens : 0;
  graft_dataset_store_recount(dataset);
}

static gpointer
read_losses(gconstpointer folder)
{
  g_autoptr(GPtrArray) entries = graft_manifest_read_losses(folder);
  GHashTable *losses = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, g_free);

  GRAFT_FOR_EACH (const GraftManifestEntry, entry, entries)
    g_hash_table_insert(losses, g_memdup2(&entry->id, sizeof entry->id),
                        g_memdup2(&entry->loss, sizeof entry->loss));
  return losses;
}

static void
adopt_losses(gpointer owner, gpointer losses)
{
  GraftDatasetStore *dataset = owner;

  g_clear_pointer(&dataset->losses, g_hash_table_unref);
  dataset->losses = losses;
  graft_dataset_store_recount(dataset);
}

void
graft_dataset_store_read_losses(GraftDatasetStore *dataset, const char *folder)
{
  static const GraftBackground kind = {NULL, adopt_losses, g_free, read_losses,
                                       .free_result = (GDestroyNotify) g_hash_table_unref};

  graft_background_start(dataset, &dataset->reading_losses, &kind, g_strdup(folder));
}

gboolean
graft_dataset_store_is_settled(const GraftDatasetStore *dataset)
{
  return dataset->scanning == NULL && dataset->counting == NULL && dataset->unsaved == 0 &&
         dataset->reading_losses == NULL && dataset->saves == dataset->scanned_saves &&
         !graft_dataset_store_is_working(dataset);
}

/* Work that is dropped may leave something to save, and that keeps the store alive. */
static void
graft_dataset_store_dispose(GObject *object)
{
  graft_dataset_store_drop_work(GRAFT_DATASET_STORE(object));
  G_OBJECT_CLASS(graft_dataset_store_parent_class)->dispose(object);
}

static void
graft_dataset_store_finalize(GObject *object)
{
  GraftDatasetStore *dataset = GRAFT_DATASET_STORE(object);

  graft_background_cancel(&dataset->scanning);
  graft_background_cancel(&dataset->counting);
  graft_background_cancel(&dataset->reading_losses);
  cancel_rescan(dataset);
  g_clear_handle_id(&dataset->ticker, g_source_remove);
  graft_options_free(dataset->options);
  graft_shared_model_unref(dataset->model);
  g_atomic_rc_box_release(dataset->progress);
  g_object_unref(dataset->items);
  g_hash_table_unref(dataset->by_caption_file);
  g_array_unref(dataset->excerpts);
  g_array_unref(dataset->tags);
  g_array_unref(dataset->buckets);
  g_clear_pointer(&dataset->losses, g_hash_table_unref);
  g_hash_table_unref(dataset->reviewed);
  g_ptr_array_unref(dataset->done);
  g_ptr_array_unref(dataset->undone);
  g_ptr_array_unref(dataset->wanted);
  g_ptr_array_unref(dataset->scans);
  g_free(dataset->folder);
  g_free(dataset->reference_folder);
  G_OBJECT_CLASS(graft_dataset_store_parent_class)->finalize(object);
}

static void
graft_dataset_store_class_init(GraftDatasetStoreClass *class)
{
  G_OBJECT_CLASS(class)->dispose = graft_dataset_store_dispose;
  G_OBJECT_CLASS(class)->finalize = graft_dataset_store_finalize;
  changed_signal = g_signal_new("changed", GRAFT_TYPE_DATASET_STORE, G_SIGNAL_RUN_LAST, 0, NULL,
                                NULL, NULL, G_TYPE_NONE, 0);
  g_signal_new("save-failed", GRAFT_TYPE_DATASET_STORE, G_SIGNAL_RUN_LAST, 0, NULL, NULL, NULL,
               G_TYPE_NONE, 1, G_TYPE_ERROR);
}

static void
graft_dataset_store_init(GraftDatasetStore *dataset)
{
  dataset->items = g_list_store_new(GRAFT_TYPE_DATASET_ITEM);
  dataset->by_caption_file = g_hash_table_new(g_str_hash, g_str_equal);
  dataset->excerpts = g_array_new(FALSE, FALSE, sizeof(GraftExcerpt));
  dataset->tags = g_array_new(FALSE, FALSE, sizeof(GraftTally));
  dataset->buckets = g_array_new(FALSE, FALSE, sizeof(GraftTally));
  graft_dataset_store_forget_edits(dataset);
  dataset->reviewed = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_object_unref);
  dataset->wanted = g_ptr_array_new();
  dataset->scans = g_ptr_array_new();
  dataset->options = graft_options_new();
  dataset->model = g_atomic_rc_box_new0(GraftModel *);
  dataset->progress = g_atomic_rc_box_new0(int);
  dataset->resolution = 512;
}
