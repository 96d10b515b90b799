/* Finding and checking the images of a dataset. */
#include "base/file.h"
#include "base/host.h"
#include "dataset/listing.h"
#include "dataset/robot/robot.h"

#define MAX_DECODERS 8 /* each may hold a whole photograph */

static const GraftDatasetFormat *const formats[] = {&graft_lerobot_format};

const GraftDatasetFormat *
graft_dataset_format_find(GraftVideoSpec spec, const char *folder)
{
  for (gsize i = 0; i < G_N_ELEMENTS(formats); i++)
    if (formats[i]->is_needed_by(spec))
      return formats[i];
  for (gsize i = 0; folder != NULL && i < G_N_ELEMENTS(formats); i++)
    if (formats[i]->detect(folder))
      return formats[i];
  return NULL;
}

static void
skipped_free(gpointer data)
{
  GraftSkipped *skipped = data;

  g_free(skipped->path);
  g_free(skipped->reason);
  g_free(skipped);
}

GraftSkipped *
graft_dataset_skip(GraftDataset *dataset, const char *path, const char *reason, gboolean damaged)
{
  GraftSkipped *skipped = g_new(GraftSkipped, 1);

  *skipped = (GraftSkipped){g_strdup(path), g_strdup(reason), .damaged = damaged};
  g_ptr_array_add(dataset->skipped, skipped);
  return skipped;
}

typedef struct {
  GraftListedFile *entry;
  GraftImageFile *last; /* the image, reference or mask that @error is about */
  GError *error;
  GCancellable *cancellable;
  gboolean takes_clips;
  const GraftImageFile *earlier; /* the same image in an earlier scan; or NULL */
} Inspection;

/* Give or take the rounding of the smaller one's sides. */
static gboolean
have_one_shape(GraftSize a, GraftSize b)
{
  return ABS((gint64) a.width * b.height - (gint64) a.height * b.width) <
         MAX((gint64) a.width + a.height, (gint64) b.width + b.height);
}

static gboolean
inspect_file(Inspection *inspection, GraftImageFile *file, const GraftImageFile *earlier,
             GError **error)
{
  inspection->last = file;
  return graft_image_file_recall(file, earlier) ||
         graft_image_file_inspect(file, inspection->takes_clips && file == inspection->entry->image,
                                  inspection->cancellable, error);
}

static gboolean
inspect_files(Inspection *inspection, GError **error)
{
  GraftImageFile *image = inspection->entry->image, *mask = image->mask;
  const GraftImageFile *earlier =
    inspection->earlier != NULL ? inspection->earlier : &(GraftImageFile){.path = ""};

  if (!inspect_file(inspection, image, earlier, error))
    return FALSE;
  if (inspection->entry->fault != NULL)
    return graft_refuse(error, "%s", inspection->entry->fault);
  for (int r = 0; r < image->n_references; r++)
    if (!inspect_file(inspection, image->references[r], earlier->references[r], error))
      return FALSE;
  if (mask != NULL && !inspect_file(inspection, mask, earlier->mask, error))
    return FALSE;
  if (mask != NULL && !have_one_shape(mask->size, image->size))
    return graft_refuse(error, _("The mask is %d×%d, which is not the shape of its image, %d×%d"),
                        mask->size.width, mask->size.height, image->size.width, image->size.height);
  return TRUE;
}

static void
inspect(gpointer data, gpointer finished)
{
  Inspection *inspection = data;

  inspect_files(inspection, &inspection->error);
  g_async_queue_push(finished, inspection);
}

static void
add_or_skip(const Inspection *inspection, GraftDataset *dataset)
{
  GraftListedFile *entry = inspection->entry;
  const char *path = entry->image->path, *unpaired = entry->unpaired;

  if (inspection->error != NULL) {
    graft_dataset_skip(dataset, inspection->last->path, inspection->error->message, TRUE);
    if (inspection->last->is_mask)
      graft_dataset_skip(dataset, path, _("Its mask is damaged, or has another shape"), TRUE);
    if (inspection->last->is_mask || inspection->last == entry->image)
      return;
    unpaired = _("One of its reference images is damaged");
  }
  if (unpaired != NULL)
    graft_dataset_skip(dataset, path, unpaired, TRUE)->unpaired = TRUE;
  else
    g_ptr_array_add(dataset->images, g_steal_pointer(&entry->image));
}

static GHashTable *
index_by_path(const GraftDataset *dataset)
{
  GHashTable *by_path = g_hash_table_new(g_str_hash, g_str_equal);

  for (guint i = 0; dataset != NULL && i < graft_dataset_count_all(dataset); i++)
    g_hash_table_insert(by_path, graft_dataset_get_any(dataset, i)->path,
                        graft_dataset_get_any(dataset, i));
  return by_path;
}

static gboolean
inspect_all(GraftDataset *dataset, const GPtrArray *entries, GraftFolders folders,
            const GraftProgress *progress, GError **error)
{
  guint count = entries->len;
  g_autofree Inspection *inspections = g_new0(Inspection, count);
  g_autoptr(GHashTable) earlier = index_by_path(folders.earlier);
  g_autoptr(GAsyncQueue) finished = g_async_queue_new();
  GThreadPool *pool =
    g_thread_pool_new(inspect, finished, MIN(graft_host_cpu_count(), MAX_DECODERS), FALSE, NULL);
  gboolean ok = TRUE;

  for (guint i = 0; i < count; i++) {
    GraftListedFile *entry = entries->pdata[i];

    inspections[i] =
      (Inspection){entry, .cancellable = graft_progress_cancellable(progress),
                   folders.spec.step > 0, g_hash_table_lookup(earlier, entry->image->path)};
    g_thread_pool_push(pool, &inspections[i], NULL);
  }
  for (guint done = 1; ok && done <= count; done++) {
    g_async_queue_pop(finished);
    ok = graft_progress_report(progress, GRAFT_PHASE_SCANNING, done, count, NULL, error);
  }
  g_thread_pool_free(pool, TRUE, TRUE);

  for (guint i = 0; i < count; i++) {
    add_or_skip(&inspections[i], dataset);
    g_clear_error(&inspections[i].error);
  }
  return ok;
}

static gboolean
add_more_references(GraftListing *images, GraftFolders folders, GraftDataset *dataset,
                    const GraftProgress *progress, GError **error)
{
  for (int i = 0; folders.more_references != NULL && folders.more_references[i] != NULL; i++) {
    const char *folder = folders.more_references[i];
    g_autoptr(GraftListing) references =
      graft_check_image_folder(folder, "concept", error)
        ? graft_listing_new(folders, folder, dataset, progress, error)
        : NULL;

    if (references == NULL)
      return FALSE;
    graft_listing_add_more_references(images, references, i + 1, dataset);
  }
  return TRUE;
}

static gboolean
add_references(GraftListing *images, GraftFolders folders, GraftDataset *dataset,
               const GraftProgress *progress, GError **error)
{
  g_autoptr(GraftListing) references = NULL;
  gboolean usable = FALSE;

  if (graft_path_is_same(folders.references, folders.images)) {
    graft_listing_add_references(images, NULL, dataset);
    for (guint i = 0; i < images->images->len; i++)
      usable |= ((GraftListedFile *) images->images->pdata[i])->image->n_references > 0;
  } else if (g_file_test(folders.references, G_FILE_TEST_IS_DIR)) {
    references = graft_listing_new(folders, folders.references, dataset, progress, error);
    if (references == NULL)
      return FALSE;
    graft_listing_add_references(images, references, dataset);
    usable = TRUE;
  }
  if (usable)
    return add_more_references(images, folders, dataset, progress, error);
  return graft_refuse_option(
    error, "reference-images",
    _("“%s” is not a separate folder from the dataset. Set --reference-images to "
      "the one that holds their reference images."),
    folders.references);
}

static gboolean
add_masks(GraftListing *images, GraftFolders folders, GraftDataset *dataset,
          const GraftProgress *progress, GError **error)
{
  g_autoptr(GraftListing) masks = NULL;

  if (folders.masks != NULL && !g_file_test(folders.masks, G_FILE_TEST_IS_DIR))
    return graft_refuse_option(
      error, "masks", _("There is no folder “%s”. Set --masks to the folder that holds the masks."),
      folders.masks);
  if (folders.masks != NULL && !graft_path_is_same(folders.masks, folders.images) &&
      (masks = graft_listing_new(folders, folders.masks, dataset, progress, error)) == NULL)
    return FALSE;
  graft_listing_add_masks(images, masks, folders.masks, dataset);
  return TRUE;
}

static void
report_unused_labels(const GraftListing *images, GraftDataset *dataset)
{
  for (guint i = 0; i < images->labels->len; i++) {
    const GraftListedFile *label = images->labels->pdata[i];

    if (!label->is_auxiliary)
      graft_dataset_skip(dataset, label->image->path,
                         g_str_has_suffix(label->stem, GRAFT_MASK_LABEL)
                           ? _("It is a mask that is not in use")
                           : _("It is a reference image that is not in use"),
                         FALSE);
  }
}

static GraftDataset *
dataset_new(const char *references)
{
  GraftDataset dataset = {g_ptr_array_new_with_free_func((GDestroyNotify) graft_image_file_free),
                          g_ptr_array_new_with_free_func((GDestroyNotify) graft_image_file_free),
                          g_ptr_array_new_with_free_func(skipped_free),
                          g_ptr_array_new_with_free_func(g_free),
                          g_strdup(references),
                          .format = NULL};
  return g_memdup2(&dataset, sizeof dataset);
}

GraftDataset *
graft_dataset_scan(GraftFolders folders, const GraftProgress *progress, GError **error)
{
  const GraftDatasetFormat *format = graft_dataset_format_find(folders.spec, folders.images);
  g_autoptr(GraftDataset) dataset = dataset_new(format == NULL ? folders.references : NULL);

  if (format != NULL)
    return format->scan(dataset, folders, progress, error) ? g_steal_pointer(&dataset) : NULL;

  g_autoptr(GraftListing) images = graft_listing_new(folders, NULL, dataset, progress, error);
  if (images == NULL)
    return NULL;
  graft_listing_read_captions(images, folders, dataset);
  if ((folders.references != NULL && !add_references(images, folders, dataset, progress, error)) ||
      (!folders.ignores_masks && !add_masks(images, folders, dataset, progress, error)))
    return NULL;
  report_unused_labels(images, dataset);
  return inspect_all(dataset, images->images, folders, progress, error) &&
             graft_listing_apply_curation(images, folders.strays, dataset, error)
           ? g_steal_pointer(&dataset)
           : NULL;
}

GraftDataset *
graft_dataset_preview(GraftFolders folders, const GraftProgress *progress, GError **error)
{
  g_autoptr(GraftDataset) dataset = dataset_new(NULL);

  if (graft_dataset_format_find(folders.spec, folders.images) != NULL)
    return g_steal_pointer(&dataset);

  g_autoptr(GraftListing) images = graft_listing_new(folders, NULL, dataset, progress, error);
  if (images == NULL)
    return NULL;
  graft_listing_read_captions(images, folders, dataset);
  for (guint i = 0; i < images->images->len; i++)
    g_ptr_array_add(dataset->images,
                    g_steal_pointer(&((GraftListedFile *) images->images->pdata[i])->image));
  return g_steal_pointer(&dataset);
}

gint64
graft_dataset_count(GraftFolders folders)
{
  g_autoptr(GraftDataset) dataset = dataset_new(folders.references);
  g_autoptr(GraftListing) images = graft_listing_new(folders, NULL, dataset, NULL, NULL);
  gint64 count = 0;

  if (images == NULL ||
      (folders.references != NULL && !add_references(images, folders, dataset, NULL, NULL)))
    return 0;
  for (guint i = 0; i < images->images->len; i++) {
    const GraftListedFile *entry = images->images->pdata[i];

    count += entry->unpaired == NULL ? entry->image->repeats : 0;
  }
  return count;
}

void
graft_dataset_free(GraftDataset *dataset)
{
  g_ptr_array_unref(dataset->images);
  g_ptr_array_unref(dataset->excluded);
  g_ptr_array_unref(dataset->skipped);
  g_ptr_array_unref(dataset->undecoded);
  if (dataset->format != NULL)
    dataset->format->free_data(dataset->data);
  g_free(dataset->references);
  g_free(dataset);
}
