#include "setup/scan-cache.h"

#include "dataset/robot/robot.h"

#define VIEW_SIDE 240

static void folder_scan_unref(gpointer scan);

static void
folder_scan_clear(gpointer data)
{
  GraftFolderScan *scan = data;

  g_free(scan->images);
  g_free(scan->sources);
  g_free(scan->masks);
  g_strfreev(scan->more_sources);
  g_free(scan->captions);
  g_free(scan->problem);
  g_ptr_array_unref(scan->others);
  if (scan->lender != NULL) {
    folder_scan_unref(scan->lender);
    return;
  }
  g_clear_pointer(&scan->dataset, graft_dataset_free);
  g_clear_pointer(&scan->source, graft_lerobot_free);
  for (int c = 0; c < GRAFT_MAX_CAMERAS; c++)
    g_clear_pointer(&scan->views[c], graft_image_unref);
}

static void
folder_scan_unref(gpointer scan)
{
  g_atomic_rc_box_release_full(scan, folder_scan_clear);
}

GraftFolders
graft_folder_scan_folders(const GraftFolderScan *scan)
{
  return (GraftFolders){scan->images,
                        scan->sources,
                        scan->masks,
                        scan->ignores_masks,
                        scan->others,
                        .is_flat = scan->is_flat,
                        .spec = scan->spec,
                        .choice = scan->choice,
                        .more_references = scan->more_sources,
                        .captions = scan->captions,
                        .encoding = scan->encoding};
}

static GraftFolderScan *
add_folder_scan(GPtrArray *scans, const char *key, GraftFolders folders)
{
  GraftFolderScan scan = {key,
                          g_strdup(folders.images),
                          g_strdup(folders.references),
                          g_strdup(folders.masks),
                          folders.ignores_masks,
                          folders.is_flat,
                          .others = g_ptr_array_ref((GPtrArray *) folders.others),
                          .spec = folders.spec,
                          .choice = folders.choice,
                          .more_sources = g_strdupv(folders.more_references),
                          .captions = g_strdup(folders.captions),
                          .encoding = folders.encoding};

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

/* A scan for videos depends on no more than whether they count. */
static gboolean
is_for_spec(const GraftFolderScan *scan, GraftVideoSpec spec, GraftColumnChoice choice)
{
  const GraftVideoSpec *own = &scan->spec;

  if (own->chunk_actions == 0 || spec.chunk_actions == 0)
    return own->chunk_actions == spec.chunk_actions && (own->step > 0) == (spec.step > 0);
  return own->frames == spec.frames && own->chunk_frames == spec.chunk_frames &&
         own->chunk_actions == spec.chunk_actions && own->state_width == spec.state_width &&
         own->action_width == spec.action_width && own->canvas_width == spec.canvas_width &&
         own->canvas_height == spec.canvas_height && scan->choice.cameras == choice.cameras &&
         scan->choice.states == choice.states && scan->choice.actions == choice.actions &&
         scan->choice.relative == choice.relative;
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
  return g_str_equal(scan->key, key) && g_str_equal(scan->images, folders.images) &&
         g_strcmp0(scan->sources, folders.references) == 0 &&
         g_strcmp0(scan->masks, folders.masks) == 0 &&
         scan->ignores_masks == folders.ignores_masks && scan->is_flat == folders.is_flat &&
         lists_equal(scan->more_sources, folders.more_references) &&
         g_strcmp0(scan->captions, folders.captions) == 0 && scan->encoding == folders.encoding &&
         is_for_spec(scan, folders.spec, folders.choice);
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
      add_folder_scan(scans, folder->key, folder->folders);
  }
  return scans;
}

gboolean
graft_scans_equal(const GPtrArray *a, const GPtrArray *b)
{
  for (guint i = 0; i < MIN(a->len, b->len); i++) {
    const GraftFolderScan *one = a->pdata[i], *other = b->pdata[i];

    if (!is_for(one, other->key, graft_folder_scan_folders(other)) ||
        !paths_equal(one->others, other->others))
      return FALSE;
  }
  return a->len == b->len;
}

/* Whether a scan of @scan would find the same beside @others as beside its own. */
static gboolean
is_unaffected(const GraftFolderScan *scan, const GPtrArray *others, GCancellable *cancellable)
{
  const char *searched[] = {scan->images, scan->sources, scan->masks};
  GraftProgress progress = {.cancellable = cancellable};

  for (gsize i = 0; !paths_equal(scan->others, others) && i < G_N_ELEMENTS(searched); i++) {
    if (searched[i] == NULL)
      continue;

    g_autoptr(GPtrArray) before =
      graft_dataset_list((GraftFolders){searched[i], .others = scan->others,
                                        .is_flat = i == 0 && scan->is_flat, .spec = scan->spec},
                         &progress, NULL);
    g_autoptr(GPtrArray) after =
      graft_dataset_list((GraftFolders){searched[i], .others = others,
                                        .is_flat = i == 0 && scan->is_flat, .spec = scan->spec},
                         &progress, NULL);
    if (!paths_equal(before, after))
      return FALSE;
  }
  return TRUE;
}

static void
count_image(gpointer done, GraftPhase phase, gint64 count, gint64 total, const char *detail)
{
  if (count > 0)
    g_atomic_int_inc((int *) done);
}

static void
look_at_robot(GraftFolderScan *scan)
{
  const GraftRobot *robot = graft_dataset_robot(scan->dataset);
  const GraftSegment *first = robot != NULL && scan->dataset->images->len > 0
                                ? graft_image_file_segment(scan->dataset->images->pdata[0])
                                : NULL;

  scan->source = graft_lerobot_open(scan->images, NULL);
  for (int c = 0; first != NULL && robot->cameras[c] != NULL; c++)
    scan->views[c] = graft_episode_view(robot, first->episode, c, first->first + first->count / 2,
                                        VIEW_SIDE, NULL);
}

/* Class images that are not there are drawn, so their folder has no problems. */
static void
search(GraftFolderScan *scan, const GraftProgress *progress)
{
  g_autoptr(GError) error = NULL;

  if (!g_file_test(scan->images, G_FILE_TEST_IS_DIR)) {
    if (g_file_test(scan->images, G_FILE_TEST_EXISTS) &&
        !graft_check_image_folder(scan->images, NULL, &error))
      scan->problem = g_strdup(error->message);
    else if (!graft_folder_scan_is_for_class(scan))
      scan->problem = g_strdup_printf(_("There is no folder “%s”."), scan->images);
    return;
  }
  scan->dataset = graft_dataset_scan(graft_folder_scan_folders(scan), progress, &error);
  if (scan->spec.chunk_actions > 0)
    look_at_robot(scan);
  if (scan->dataset != NULL && !graft_dataset_check_text(scan->dataset, NULL)) {
    scan->problem =
      g_strdup(_("Some caption files are not UTF-8. Choose their encoding above the images."));
    return;
  }
  if (scan->dataset != NULL && (graft_folder_scan_is_for_class(scan) ||
                                graft_dataset_check(scan->dataset, scan->images, &error)))
    return;

  gboolean has_cause = scan->dataset == NULL || scan->dataset->format != NULL ||
                       graft_dataset_skips_videos(scan->dataset);
  for (guint i = 0; !has_cause && i < scan->dataset->skipped->len; i++) {
    const GraftSkipped *skipped = scan->dataset->skipped->pdata[i];
    has_cause = skipped->damaged || skipped->is_container;
  }
  scan->problem = has_cause ? g_strdup(error->message)
                            : g_strdup_printf(_("There are no pictures in “%s”."), scan->images);
}

GPtrArray *
graft_scans_scan(const GPtrArray *wanted, const GPtrArray *known, int *done,
                 GCancellable *cancellable)
{
  GPtrArray *scans = g_ptr_array_new_with_free_func(folder_scan_unref);

  for (guint i = 0; i < wanted->len && !g_cancellable_is_cancelled(cancellable); i++) {
    const GraftFolderScan *like = wanted->pdata[i];
    GraftFolderScan *old = find_folder_scan(known, like->key, graft_folder_scan_folders(like));
    GraftFolderScan *scan = add_folder_scan(scans, like->key, graft_folder_scan_folders(like));

    if (old != NULL && old->dataset != NULL && old->problem == NULL &&
        is_unaffected(old, like->others, cancellable)) {
      scan->lender = g_atomic_rc_box_acquire(old->lender != NULL ? old->lender : old);
      scan->dataset = old->dataset;
      scan->source = old->source;
      memcpy(scan->views, old->views, sizeof scan->views);
      g_atomic_int_add(done, (int) scan->dataset->images->len);
    } else {
      search(scan, &(GraftProgress){cancellable, count_image, .data = done});
    }
  }
  return scans;
}

static gboolean
lend(const GraftDatasetFolder *folder, gconstpointer scans, GraftDataset **dataset, GError **error)
{
  const GraftFolderScan *scan = find_folder_scan(scans, folder->key, folder->folders);

  if (scan == NULL || scan->problem != NULL || !paths_equal(scan->others, folder->folders.others))
    return FALSE;
  *dataset = scan->dataset;
  return TRUE;
}

gboolean
graft_scans_gather(const GPtrArray *scans, const GraftOptions *options,
                   GraftTrainingData *training_data)
{
  return graft_training_data_assemble(
    training_data, options, (GraftDatasetProvider){lend, scans, .keeps_ownership = TRUE}, NULL);
}
