#include "setup/scan-cache.h"

#define VIEW_SIDE 240

static void shelf_unref(gpointer shelf);

static void
shelf_clear(gpointer data)
{
  GraftShelf *shelf = data;

  g_free(shelf->images);
  g_free(shelf->sources);
  g_free(shelf->masks);
  g_strfreev(shelf->more_sources);
  g_free(shelf->captions);
  g_free(shelf->problem);
  g_ptr_array_unref(shelf->others);
  if (shelf->lender != NULL) {
    shelf_unref(shelf->lender);
    return;
  }
  g_clear_pointer(&shelf->dataset, graft_dataset_free);
  g_clear_pointer(&shelf->source, graft_lerobot_free);
  for (int c = 0; c < GRAFT_MAX_CAMERAS; c++)
    g_clear_pointer(&shelf->views[c], graft_image_unref);
}

static void
shelf_unref(gpointer shelf)
{
  g_atomic_rc_box_release_full(shelf, shelf_clear);
}

GraftFolders
graft_shelf_folders(const GraftShelf *shelf)
{
  return (GraftFolders){shelf->images,
                        shelf->sources,
                        shelf->masks,
                        shelf->ignores_masks,
                        shelf->others,
                        .is_flat = shelf->is_flat,
                        .form = shelf->form,
                        .choice = shelf->choice,
                        .more_sources = shelf->more_sources,
                        .captions = shelf->captions,
                        .encoding = shelf->encoding};
}

static GraftShelf *
add_shelf(GPtrArray *shelves, const char *key, GraftFolders folders)
{
  GraftShelf shelf = {key,
                      g_strdup(folders.images),
                      g_strdup(folders.sources),
                      g_strdup(folders.masks),
                      folders.ignores_masks,
                      folders.is_flat,
                      .others = g_ptr_array_ref((GPtrArray *) folders.others),
                      .form = folders.form,
                      .choice = folders.choice,
                      .more_sources = g_strdupv(folders.more_sources),
                      .captions = g_strdup(folders.captions),
                      .encoding = folders.encoding};

  g_ptr_array_add(shelves, g_atomic_rc_box_dup(sizeof shelf, &shelf));
  return shelves->pdata[shelves->len - 1];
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
is_for_form(const GraftShelf *shelf, GraftClipForm form, GraftRobotChoice choice)
{
  const GraftClipForm *own = &shelf->form;

  if (own->chunk_actions == 0 || form.chunk_actions == 0)
    return own->chunk_actions == form.chunk_actions && (own->step > 0) == (form.step > 0);
  return own->frames == form.frames && own->chunk_frames == form.chunk_frames &&
         own->chunk_actions == form.chunk_actions && own->state_width == form.state_width &&
         own->action_width == form.action_width && own->canvas_width == form.canvas_width &&
         own->canvas_height == form.canvas_height && shelf->choice.cameras == choice.cameras &&
         shelf->choice.states == choice.states && shelf->choice.actions == choice.actions &&
         shelf->choice.relative == choice.relative;
}

static gboolean
lists_equal(GStrv a, GStrv b)
{
  return a == b ||
         (a != NULL && b != NULL && g_strv_equal((const char *const *) a, (const char *const *) b));
}

/* Whatever the run's other folders are. */
static gboolean
is_for(const GraftShelf *shelf, const char *key, GraftFolders folders)
{
  return g_str_equal(shelf->key, key) && g_str_equal(shelf->images, folders.images) &&
         g_strcmp0(shelf->sources, folders.sources) == 0 &&
         g_strcmp0(shelf->masks, folders.masks) == 0 &&
         shelf->ignores_masks == folders.ignores_masks && shelf->is_flat == folders.is_flat &&
         lists_equal(shelf->more_sources, folders.more_sources) &&
         g_strcmp0(shelf->captions, folders.captions) == 0 && shelf->encoding == folders.encoding &&
         is_for_form(shelf, folders.form, folders.choice);
}

static GraftShelf *
find_shelf(const GPtrArray *shelves, const char *key, GraftFolders folders)
{
  for (guint i = 0; i < shelves->len; i++)
    if (is_for(shelves->pdata[i], key, folders))
      return shelves->pdata[i];
  return NULL;
}

GPtrArray *
graft_shelves_list(const GraftOptions *options, GraftClipForm form)
{
  g_autoptr(GPtrArray) folders = graft_list_run_folders(options, form);
  GPtrArray *shelves = g_ptr_array_new_with_free_func(shelf_unref);

  for (guint i = 0; i < folders->len; i++) {
    const GraftRunFolder *folder = folders->pdata[i];

    if (find_shelf(shelves, folder->key, folder->folders) == NULL)
      add_shelf(shelves, folder->key, folder->folders);
  }
  return shelves;
}

gboolean
graft_shelves_equal(const GPtrArray *a, const GPtrArray *b)
{
  for (guint i = 0; i < MIN(a->len, b->len); i++) {
    const GraftShelf *one = a->pdata[i], *other = b->pdata[i];

    if (!is_for(one, other->key, graft_shelf_folders(other)) ||
        !paths_equal(one->others, other->others))
      return FALSE;
  }
  return a->len == b->len;
}

/* Whether a scan of @shelf would find the same beside @others as beside its own. */
static gboolean
is_unaffected(const GraftShelf *shelf, const GPtrArray *others, GCancellable *cancellable)
{
  const char *searched[] = {shelf->images, shelf->sources, shelf->masks};
  GraftProgress progress = {.cancellable = cancellable};

  for (gsize i = 0; !paths_equal(shelf->others, others) && i < G_N_ELEMENTS(searched); i++) {
    if (searched[i] == NULL)
      continue;

    g_autoptr(GPtrArray) before =
      graft_dataset_list((GraftFolders){searched[i], .others = shelf->others,
                                        .is_flat = i == 0 && shelf->is_flat, .form = shelf->form},
                         &progress, NULL);
    g_autoptr(GPtrArray) after =
      graft_dataset_list((GraftFolders){searched[i], .others = others,
                                        .is_flat = i == 0 && shelf->is_flat, .form = shelf->form},
                         &progress, NULL);
    if (!paths_equal(before, after))
      return FALSE;
  }
  return TRUE;
}

static void
count_picture(gpointer done, GraftPhase phase, gint64 count, gint64 total, const char *detail)
{
  if (count > 0)
    g_atomic_int_inc((int *) done);
}

static void
look_at_robot(GraftShelf *shelf)
{
  const GraftRobot *robot = shelf->dataset != NULL ? shelf->dataset->robot : NULL;
  const GraftStretch *first =
    robot != NULL && shelf->dataset->pictures->len > 0
      ? ((const GraftPicture *) shelf->dataset->pictures->pdata[0])->stretch
      : NULL;

  shelf->source = graft_lerobot_open(shelf->images, NULL);
  for (int c = 0; first != NULL && robot->cameras[c] != NULL; c++)
    shelf->views[c] = graft_episode_view(robot, first->episode, c, first->first + first->count / 2,
                                         VIEW_SIDE, NULL);
}

/* Class pictures that are not there are drawn, so their folder has no problems. */
static void
scan(GraftShelf *shelf, const GraftProgress *progress)
{
  g_autoptr(GError) error = NULL;

  if (!g_file_test(shelf->images, G_FILE_TEST_IS_DIR)) {
    if (g_file_test(shelf->images, G_FILE_TEST_EXISTS) &&
        !graft_check_image_folder(shelf->images, NULL, &error))
      shelf->problem = g_strdup(error->message);
    else if (!graft_shelf_is_for_class(shelf))
      shelf->problem = g_strdup_printf(_("There is no folder “%s”."), shelf->images);
    return;
  }
  shelf->dataset = graft_dataset_scan_folders(graft_shelf_folders(shelf), progress, &error);
  if (shelf->form.chunk_actions > 0)
    look_at_robot(shelf);
  if (shelf->dataset != NULL && !graft_dataset_check_text(shelf->dataset, NULL)) {
    shelf->problem =
      g_strdup(_("Some caption files are not UTF-8. Choose their encoding above the images."));
    return;
  }
  if (shelf->dataset != NULL && (graft_shelf_is_for_class(shelf) ||
                                 graft_dataset_check(shelf->dataset, shelf->images, &error)))
    return;

  gboolean has_cause = shelf->dataset == NULL || shelf->dataset->robot != NULL ||
                       graft_dataset_skips_videos(shelf->dataset);
  for (guint i = 0; !has_cause && i < shelf->dataset->skipped->len; i++) {
    const GraftSkipped *skipped = shelf->dataset->skipped->pdata[i];
    has_cause = skipped->damaged || skipped->is_container;
  }
  shelf->problem = has_cause ? g_strdup(error->message)
                             : g_strdup_printf(_("There are no pictures in “%s”."), shelf->images);
}

GPtrArray *
graft_shelves_scan(const GPtrArray *wanted, const GPtrArray *known, int *done,
                   GCancellable *cancellable)
{
  GPtrArray *shelves = g_ptr_array_new_with_free_func(shelf_unref);

  for (guint i = 0; i < wanted->len && !g_cancellable_is_cancelled(cancellable); i++) {
    const GraftShelf *like = wanted->pdata[i];
    GraftShelf *old = find_shelf(known, like->key, graft_shelf_folders(like));
    GraftShelf *shelf = add_shelf(shelves, like->key, graft_shelf_folders(like));

    if (old != NULL && old->dataset != NULL && old->problem == NULL &&
        is_unaffected(old, like->others, cancellable)) {
      shelf->lender = g_atomic_rc_box_acquire(old->lender != NULL ? old->lender : old);
      shelf->dataset = old->dataset;
      shelf->source = old->source;
      memcpy(shelf->views, old->views, sizeof shelf->views);
      g_atomic_int_add(done, (int) shelf->dataset->pictures->len);
    } else {
      scan(shelf, &(GraftProgress){cancellable, count_picture, .data = done});
    }
  }
  return shelves;
}

static gboolean
lend(const GraftRunFolder *folder, gconstpointer shelves, GraftDataset **dataset, GError **error)
{
  const GraftShelf *shelf = find_shelf(shelves, folder->key, folder->folders);

  if (shelf == NULL || shelf->problem != NULL ||
      !paths_equal(shelf->others, folder->folders.others))
    return FALSE;
  *dataset = shelf->dataset;
  return TRUE;
}

gboolean
graft_shelves_gather(const GPtrArray *shelves, const GraftOptions *options,
                     GraftGathering *gathering)
{
  return graft_gathering_assemble(gathering, options, (GraftSupplier){lend, shelves, .lends = TRUE},
                                  NULL);
}
