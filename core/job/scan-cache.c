#include "job/scan-cache.h"

static void folder_scan_unref(gpointer scan);

static void
folder_scan_clear(gpointer data)
{
  GraftFolderScan *scan = data;

  g_free((char *) scan->folders.images);
  g_free((char *) scan->folders.references);
  g_free((char *) scan->folders.masks);
  g_free((char *) scan->folders.captions);
  g_strfreev(scan->folders.more_references);
  g_ptr_array_unref((GPtrArray *) scan->folders.others);
  g_free(scan->problem);
  if (scan->owner != NULL) {
    folder_scan_unref(scan->owner);
    return;
  }
  g_clear_pointer(&scan->dataset, graft_dataset_free);
  if (scan->preview != NULL)
    graft_modality_of_spec(scan->folders.spec)->free_preview(scan->preview);
}

static void
folder_scan_unref(gpointer scan)
{
  g_atomic_rc_box_release_full(scan, folder_scan_clear);
}

static GraftFolderScan *
add_folder_scan(GPtrArray *scans, const char *key, GraftFolders folders, gboolean is_regularisation)
{
  GraftFolderScan scan = {key, folders, is_regularisation, .problem_key = key};

  scan.folders.images = g_strdup(folders.images);
  scan.folders.references = g_strdup(folders.references);
  scan.folders.masks = g_strdup(folders.masks);
  scan.folders.captions = g_strdup(folders.captions);
  scan.folders.more_references = g_strdupv(folders.more_references);
  scan.folders.allowance = NULL;
  g_ptr_array_ref((GPtrArray *) folders.others);
  g_ptr_array_add(scans, g_atomic_rc_box_dup(sizeof scan, &scan));
  return scans->pdata[scans->len - 1];
}

static gboolean
paths_equal(const GPtrArray *a, const GPtrArray *b)
{
  if (a == b || a == NULL || b == NULL)
    return a == b;
  for (guint i = 0; i < MIN(a->len, b->len); i++)
    if (g_strcmp0(a->pdata[i], b->pdata[i]) != 0)
      return FALSE;
  return a->len == b->len;
}

/* A scan of files depends on no more than whether videos count. */
static gboolean
specs_match(GraftFolders a, GraftFolders b)
{
  const GraftModality *modality = graft_modality_of_spec(a.spec);

  return modality == graft_modality_of_spec(b.spec) &&
         (modality->has_files || modality->format->scans_alike(a, b));
}

static gboolean
lists_equal(GStrv a, GStrv b)
{
  return a == b ||
         (a != NULL && b != NULL && g_strv_equal((const char *const *) a, (const char *const *) b));
}

/* Whatever the run's other folders are. */
static gboolean
is_for(const GraftFolderScan *scan, const char *key, GraftFolders folders)
{
  return g_str_equal(scan->key, key) && g_str_equal(scan->folders.images, folders.images) &&
         g_strcmp0(scan->folders.references, folders.references) == 0 &&
         g_strcmp0(scan->folders.masks, folders.masks) == 0 &&
         scan->folders.ignores_masks == folders.ignores_masks &&
         scan->folders.is_flat == folders.is_flat &&
         lists_equal(scan->folders.more_references, folders.more_references) &&
         g_strcmp0(scan->folders.captions, folders.captions) == 0 &&
         scan->folders.encoding == folders.encoding && specs_match(scan->folders, folders);
}

static GraftFolderScan *
find_folder_scan(const GPtrArray *scans, const char *key, GraftFolders folders)
{
  for (guint i = 0; i < scans->len; i++)
    if (is_for(scans->pdata[i], key, folders))
      return scans->pdata[i];
  return NULL;
}

GPtrArray *
graft_scans_list(const GraftOptions *options, GraftVideoSpec spec)
{
  g_autoptr(GPtrArray) folders = graft_list_dataset_folders(options, spec);
  GPtrArray *scans = g_ptr_array_new_with_free_func(folder_scan_unref);

  for (guint i = 0; i < folders->len; i++) {
    const GraftDatasetFolder *folder = folders->pdata[i];

    if (find_folder_scan(scans, folder->key, folder->folders) == NULL)
      add_folder_scan(scans, folder->key, folder->folders, folder->concept->is_regularisation);
  }
  return scans;
}

gboolean
graft_scans_equal(const GPtrArray *a, const GPtrArray *b)
{
  for (guint i = 0; i < MIN(a->len, b->len); i++) {
    const GraftFolderScan *one = a->pdata[i], *other = b->pdata[i];

    if (!is_for(one, other->key, other->folders) ||
        one->is_regularisation != other->is_regularisation ||
        !paths_equal(one->folders.others, other->folders.others))
      return FALSE;
  }
  return a->len == b->len;
}

static void
count_image(gpointer done, GraftPhase phase, gint64 count, gint64 total, const char *detail)
{
  if (count > 0)
    g_atomic_int_inc((int *) done);
}

/* Regularisation images that are not there are generated, so their folder has no problems. */
static void
scan_folder(GraftFolderScan *scan, const GraftFolderScan *earlier, const GArray *strays,
            const GraftProgress *progress)
{
  const GraftModality *modality = graft_modality_of_spec(scan->folders.spec);
  g_autoptr(GError) error = NULL;

  if (!g_file_test(scan->folders.images, G_FILE_TEST_IS_DIR)) {
    if (g_file_test(scan->folders.images, G_FILE_TEST_EXISTS) &&
        !graft_check_image_folder(scan->folders.images, NULL, &error))
      scan->problem = g_strdup(error->message);
    else if (!graft_folder_scan_is_for_class(scan))
      scan->problem = g_strdup_printf(_("There is no folder “%s”."), scan->folders.images);
    return;
  }

  GraftFolders folders = scan->folders;
  folders.earlier = earlier != NULL ? earlier->dataset : NULL;
  folders.strays = strays;
  scan->dataset = graft_dataset_scan(folders, progress, &error);
  if (scan->dataset == NULL && g_str_equal(scan->key, "images") &&
      g_strcmp0(graft_error_get_option(error), "masks") == 0)
    scan->problem_key = "masks";
  if (modality->load_preview != NULL)
    scan->preview = modality->load_preview(scan->folders.images, scan->dataset);
  if (scan->dataset != NULL && !graft_dataset_check_text(scan->dataset, NULL)) {
    scan->problem =
      g_strdup(_("Some caption files are not UTF-8. Choose their encoding above the images."));
    return;
  }
  if (scan->dataset != NULL && (graft_folder_scan_is_for_class(scan) ||
                                graft_dataset_check(scan->dataset, scan->folders.images, &error)))
    return;

  gboolean has_cause = scan->dataset == NULL || !modality->has_files ||
                       graft_dataset_skips_videos(scan->dataset) ||
                       scan->dataset->excluded->len > 0;
  for (guint i = 0; !has_cause && i < scan->dataset->skipped->len; i++) {
    const GraftSkipped *skipped = scan->dataset->skipped->pdata[i];
    has_cause = skipped->damaged || skipped->is_container;
  }
  scan->problem = has_cause
                    ? g_strdup(error->message)
                    : g_strdup_printf(_("There are no images in “%s”."), scan->folders.images);
}

GPtrArray *
graft_scans_run(const GPtrArray *wanted, const GPtrArray *known, gboolean is_stale, int *done,
                GCancellable *cancellable)
{
  GPtrArray *scans = g_ptr_array_new_with_free_func(folder_scan_unref);
  g_autoptr(GArray) strays = NULL;

  for (guint i = 0; i < wanted->len && !g_cancellable_is_cancelled(cancellable); i++) {
    const GraftFolderScan *like = wanted->pdata[i];
    GraftFolderScan *old = find_folder_scan(known, like->key, like->folders);
    GraftFolderScan *scan =
      add_folder_scan(scans, like->key, like->folders, like->is_regularisation);

    if (!is_stale && old != NULL && old->dataset != NULL && old->problem == NULL &&
        (old->dataset->format != NULL || paths_equal(old->folders.others, like->folders.others))) {
      scan->owner = g_atomic_rc_box_acquire(old->owner != NULL ? old->owner : old);
      scan->dataset = old->dataset;
      scan->preview = old->preview;
      g_atomic_int_add(done, (int) graft_dataset_count_all(scan->dataset));
    } else {
      if (strays == NULL)
        strays = graft_strays_find(like->folders.others);
      scan_folder(scan, old, strays, &(GraftProgress){cancellable, count_image, .data = done});
    }
  }
  return scans;
}

static gboolean
supply(const GraftDatasetFolder *folder, gconstpointer scans, GraftDataset **dataset,
       GError **error)
{
  const GraftFolderScan *scan = find_folder_scan(scans, folder->key, folder->folders);

  if (scan == NULL || scan->problem != NULL ||
      !paths_equal(scan->folders.others, folder->folders.others))
    return FALSE;
  *dataset = scan->dataset;
  return TRUE;
}

gboolean
graft_scans_assemble(const GPtrArray *scans, const GraftOptions *options, GraftTrainingData *data)
{
  return graft_training_data_assemble(
    data, options, (GraftDatasetProvider){supply, scans, .keeps_ownership = TRUE}, NULL);
}
