/* Finding and checking the pictures in a folder. */
#include "dataset/dataset.h"

#include "base/file.h"
#include "base/host.h"
#include "dataset/caption.h"

#include <glib/gstdio.h>

#define MAX_DEPTH 32
#define MAX_FILES 1000000
#define MAX_DECODERS 8 /* each may hold a whole photograph */

typedef struct {
  GraftDataset *dataset;
  GPtrArray *candidates; /* paths */
  GPtrArray *captions;   /* paths */
  GHashTable *visited;   /* folders, by device and inode: links can form loops */
  const GraftProgress *progress;
} Search;

static void
picture_free(gpointer data)
{
  GraftPicture *picture = data;

  g_free(picture->path);
  g_free(picture->own_caption);
  g_free(picture->folder_caption);
  g_free(picture->caption);
  g_free(picture);
}

static void
skipped_free(gpointer data)
{
  GraftSkipped *skipped = data;

  g_free(skipped->path);
  g_free(skipped->reason);
  g_free(skipped);
}

void
graft_dataset_skip(GraftDataset *dataset, const char *path, const char *reason, gboolean damaged)
{
  GraftSkipped skipped = {g_strdup(path), g_strdup(reason), .damaged = damaged};
  g_ptr_array_add(dataset->skipped, g_memdup2(&skipped, sizeof skipped));
}

static gboolean
has_extension(const char *name, const char *extensions)
{
  const char *dot = strrchr(name, '.');
  g_autofree char *lower = dot != NULL ? g_ascii_strdown(dot + 1, -1) : NULL;
  g_auto(GStrv) list = g_strsplit(extensions, " ", -1);

  return lower != NULL && g_strv_contains((const char *const *) list, lower);
}

/* A run folder may lie among the pictures. What Graft drew there is not to be learned from. */
static gboolean
is_run_output(const char *folder, const char *name)
{
  return (g_str_equal(name, "samples") || g_str_equal(name, "checkpoints")) &&
         graft_path_exists(folder, "preset.graft");
}

static gboolean
search_folder(Search *search, const char *folder, int depth, GError **error)
{
  g_autoptr(GError) cause = NULL;
  g_autoptr(GPtrArray) names = graft_folder_list(folder, &cause);
  GStatBuf status;

  if (names == NULL || g_stat(folder, &status) != 0 || depth > MAX_DEPTH) {
    graft_dataset_skip(search->dataset, folder,
                       cause != NULL ? cause->message : _("It is nested too deeply"), TRUE);
    return TRUE;
  }
  if (!g_hash_table_add(search->visited,
                        g_strdup_printf("%lu:%lu", (gulong) status.st_dev, (gulong) status.st_ino)))
    return TRUE;

  for (guint i = 0; i < names->len; i++) {
    const char *name = names->pdata[i];
    g_autofree char *path = g_build_filename(folder, name, NULL);

    if (g_cancellable_set_error_if_cancelled(graft_progress_cancellable(search->progress), error))
      return FALSE;
    if (search->candidates->len + search->dataset->skipped->len >= MAX_FILES)
      return graft_refuse(
        error,
        _("There are more than %d files around “%s”. Choose the folder that holds the pictures."),
        MAX_FILES, folder);

    if (name[0] == '.') {
      graft_dataset_skip(search->dataset, path, _("It is hidden"), FALSE);
    } else if (g_file_test(path, G_FILE_TEST_IS_DIR)) {
      if (is_run_output(folder, name))
        graft_dataset_skip(search->dataset, path, _("It belongs to a run"), FALSE);
      else if (!search_folder(search, path, depth + 1, error))
        return FALSE;
    } else if (has_extension(name, "jpg jpeg jfif png webp avif heic heif tif tiff bmp gif jxl")) {
      g_ptr_array_add(search->candidates, g_steal_pointer(&path));
    } else if (has_extension(name, "txt")) {
      g_ptr_array_add(search->captions, g_steal_pointer(&path));
    } else {
      graft_dataset_skip(search->dataset, path, _("It is not a picture"), FALSE);
    }
  }
  return TRUE;
}

typedef struct {
  GraftPicture *picture;
  GError *error;
} Inspection;

static void
inspect(gpointer data, gpointer finished)
{
  Inspection *inspection = data;
  GraftPicture *picture = inspection->picture;
  g_autoptr(GBytes) content =
    graft_file_read(picture->path, GRAFT_MAX_IMAGE_BYTES, &inspection->error);
  g_autoptr(GraftImage) image =
    content != NULL ? graft_image_decode(content, 1, &picture->size, &inspection->error) : NULL;

  if (image != NULL) {
    picture->digest = graft_digest(g_bytes_get_data(content, NULL), g_bytes_get_size(content));
    picture->own_caption = graft_caption_read(picture->path, &inspection->error);
  }
  g_async_queue_push(finished, inspection);
}

static gboolean
inspect_all(GraftDataset *dataset, const GPtrArray *candidates, const GraftProgress *progress,
            GError **error)
{
  guint count = candidates->len;
  g_autofree Inspection *inspections = g_new0(Inspection, count);
  g_autoptr(GAsyncQueue) finished = g_async_queue_new();
  GThreadPool *pool =
    g_thread_pool_new(inspect, finished, MIN(graft_host_processors(), MAX_DECODERS), FALSE, NULL);
  gboolean ok = TRUE;

  for (guint i = 0; i < count; i++) {
    inspections[i].picture = g_new0(GraftPicture, 1);
    inspections[i].picture->path = g_strdup(candidates->pdata[i]);
    inspections[i].picture->repeats = 1;
    g_thread_pool_push(pool, &inspections[i], NULL);
  }
  for (guint done = 1; ok && done <= count; done++) {
    g_async_queue_pop(finished);
    ok = graft_progress_report(progress, GRAFT_PHASE_SCANNING, done, count, NULL, error);
  }
  g_thread_pool_free(pool, TRUE, TRUE);

  for (guint i = 0; i < count; i++) {
    g_autoptr(GError) fault = inspections[i].error;

    if (fault == NULL) {
      g_ptr_array_add(dataset->pictures, inspections[i].picture);
    } else {
      graft_dataset_skip(dataset, inspections[i].picture->path, fault->message, TRUE);
      picture_free(inspections[i].picture);
    }
  }
  return ok;
}

static GraftDataset *
dataset_new(void)
{
  GraftDataset dataset = {g_ptr_array_new_with_free_func(picture_free),
                          g_ptr_array_new_with_free_func(skipped_free), NULL};
  return g_memdup2(&dataset, sizeof dataset);
}

static void
report_stray_captions(const Search *search)
{
  g_autoptr(GHashTable) used = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);

  for (guint i = 0; i < search->candidates->len; i++)
    g_hash_table_add(used, graft_caption_path(search->candidates->pdata[i]));
  for (guint i = 0; i < search->captions->len; i++)
    if (!g_hash_table_contains(used, search->captions->pdata[i]))
      graft_dataset_skip(search->dataset, search->captions->pdata[i], _("No picture has its name"),
                         FALSE);
}

static GPtrArray *
find_candidates(GraftDataset *dataset, const char *folder, const GraftProgress *progress,
                GError **error)
{
  g_autoptr(GPtrArray) candidates = g_ptr_array_new_with_free_func(g_free);
  g_autoptr(GPtrArray) captions = g_ptr_array_new_with_free_func(g_free);
  g_autoptr(GHashTable) visited = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);

  if (!g_file_test(folder, G_FILE_TEST_IS_DIR))
    return graft_refuse_null(
      error, _("There is no folder “%s”. Set --images to the folder that holds the pictures."),
      folder);
  Search search = {dataset, candidates, captions, visited, progress};
  if (!search_folder(&search, folder, 0, error))
    return NULL;
  report_stray_captions(&search);
  return g_steal_pointer(&candidates);
}

GPtrArray *
graft_dataset_list(const char *folder, const GraftProgress *progress, GError **error)
{
  g_autoptr(GraftDataset) dataset = dataset_new();
  return find_candidates(dataset, folder, progress, error);
}

GraftDataset *
graft_dataset_scan(const char *folder, const GraftProgress *progress, GError **error)
{
  g_autoptr(GraftDataset) dataset = dataset_new();
  g_autoptr(GPtrArray) candidates = find_candidates(dataset, folder, progress, error);

  return candidates != NULL && inspect_all(dataset, candidates, progress, error)
           ? g_steal_pointer(&dataset)
           : NULL;
}

void
graft_dataset_free(GraftDataset *dataset)
{
  g_ptr_array_unref(dataset->pictures);
  g_ptr_array_unref(dataset->skipped);
  g_clear_pointer(&dataset->sources, graft_dataset_free);
  g_free(dataset);
}
