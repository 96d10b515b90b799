#include "setup/album.h"

#include "base/background.h"
#include "dataset/caption.h"

G_DEFINE_FINAL_TYPE(GraftPhoto, graft_photo, G_TYPE_OBJECT)
G_DEFINE_FINAL_TYPE(GraftAlbum, graft_album, G_TYPE_OBJECT)

static guint changed_signal;

static void
graft_photo_finalize(GObject *object)
{
  GraftPhoto *photo = GRAFT_PHOTO(object);

  g_free(photo->path);
  g_free(photo->caption);
  g_free(photo->fault);
  g_strfreev(photo->sources);
  g_clear_object(&photo->original);
  G_OBJECT_CLASS(graft_photo_parent_class)->finalize(object);
}

static void
graft_photo_class_init(GraftPhotoClass *class)
{
  G_OBJECT_CLASS(class)->finalize = graft_photo_finalize;
}

static void
graft_photo_init(GraftPhoto *photo)
{
}

void
graft_album_changed(GraftAlbum *album)
{
  g_signal_emit(album, changed_signal, 0);
}

typedef struct {
  char *folder, *source_folder;
  GPtrArray *photos;     /* from listing */
  GraftDataset *dataset; /* from checking */
  int *progress;
  GError *error;
} Scan;

static void
scan_free(gpointer data)
{
  Scan *scan = data;

  g_free(scan->folder);
  g_free(scan->source_folder);
  g_clear_pointer(&scan->photos, g_ptr_array_unref);
  g_clear_pointer(&scan->dataset, graft_dataset_free);
  g_atomic_rc_box_release(scan->progress);
  g_clear_error(&scan->error);
  g_free(scan);
}

static void
start_scan(GraftAlbum *album, const GraftBackground *kind)
{
  Scan scan = {g_strdup(album->folder), g_strdup(album->source_folder),
               .progress = g_atomic_rc_box_acquire(album->progress)};
  graft_background_start(album, &album->scanning, kind, g_memdup2(&scan, sizeof scan));
}

static void
note_progress(gpointer data, GraftPhase phase, gint64 done, gint64 total, const char *detail)
{
  g_atomic_int_set((int *) data, (int) done);
}

static void
check_in_thread(gpointer data, GCancellable *cancellable)
{
  Scan *scan = data;

  scan->dataset = graft_dataset_scan_pairs(
    scan->folder, scan->source_folder, &(GraftProgress){cancellable, note_progress, scan->progress},
    &scan->error);
  if (scan->dataset != NULL)
    graft_dataset_check(scan->dataset, scan->folder, &scan->error);
}

static guint
hash_digest(const void *digest)
{
  return (guint) ((const GraftDigest *) digest)->low;
}

static gboolean
same_digest(const void *a, const void *b)
{
  return graft_digest_equal(*(const GraftDigest *) a, *(const GraftDigest *) b);
}

GHashTable *
graft_album_index(const GraftAlbum *album)
{
  GHashTable *by_path = g_hash_table_new(g_str_hash, g_str_equal);

  for (guint i = 0; i < graft_album_count(album); i++)
    g_hash_table_insert(by_path, graft_album_photo(album, i)->path, graft_album_photo(album, i));
  return by_path;
}

static void
apply_findings(GraftAlbum *album, const GraftDataset *dataset)
{
  g_autoptr(GHashTable) by_path = graft_album_index(album);
  g_autoptr(GHashTable) by_content = g_hash_table_new(hash_digest, same_digest);

  for (guint i = 0; i < dataset->pictures->len; i++) {
    GraftPicture *picture = dataset->pictures->pdata[i];
    GraftPhoto *photo = g_hash_table_lookup(by_path, picture->path);

    if (photo == NULL)
      continue;
    photo->size = picture->size;
    photo->sources = picture->n_references > 0 ? g_new0(char *, picture->n_references + 1) : NULL;
    for (int r = 0; r < picture->n_references; r++)
      photo->sources[r] = g_strdup(picture->references[r]->path);
    g_set_object(&photo->original, g_hash_table_lookup(by_content, &picture->digest));
    if (photo->original == NULL)
      g_hash_table_insert(by_content, &picture->digest, photo);
  }
  for (guint i = 0; i < dataset->skipped->len; i++) {
    const GraftSkipped *skipped = dataset->skipped->pdata[i];
    GraftPhoto *photo = g_hash_table_lookup(by_path, skipped->path);

    if (photo == NULL)
      continue;
    photo->fault = g_strdup(skipped->reason);
    photo->unpaired = skipped->unpaired;
  }
  album->usable = dataset->pictures->len;
}

static void
adopt_findings(gpointer owner, gpointer data)
{
  GraftAlbum *album = owner;
  Scan *scan = data;

  g_clear_handle_id(&album->ticker, g_source_remove);
  if (scan->dataset != NULL)
    apply_findings(album, scan->dataset);
  if (scan->error != NULL)
    album->problem =
      g_strdup(graft_album_count(album) == 0 && g_file_test(album->folder, G_FILE_TEST_IS_DIR)
                 ? _("There are no pictures in this folder.")
                 : scan->error->message);
  graft_album_recount(album);
}

static gboolean
is_within(const char *folder, const char *path)
{
  return folder != NULL && path != NULL && g_str_has_prefix(path, folder) &&
         path[strlen(folder)] == '/';
}

static void
list_in_thread(gpointer data, GCancellable *cancellable)
{
  Scan *scan = data;
  g_autoptr(GPtrArray) paths =
    graft_dataset_list(scan->folder, &(GraftProgress){.cancellable = cancellable}, NULL);

  scan->photos = g_ptr_array_new_with_free_func(g_object_unref);
  for (guint i = 0; paths != NULL && i < paths->len && !g_cancellable_is_cancelled(cancellable);
       i++) {
    if (is_within(scan->folder, scan->source_folder) &&
        is_within(scan->source_folder, paths->pdata[i]))
      continue;

    GraftPhoto *photo = g_object_new(GRAFT_TYPE_PHOTO, NULL);
    g_autofree char *caption_path = graft_caption_path(paths->pdata[i]);

    photo->path = g_strdup(paths->pdata[i]);
    photo->had_file = g_file_test(caption_path, G_FILE_TEST_EXISTS);
    photo->caption = graft_caption_read(photo->path, NULL);
    g_ptr_array_add(scan->photos, photo);
  }
}

static gboolean
tick(gpointer data)
{
  GraftAlbum *album = data;

  album->checked = g_atomic_int_get(album->progress);
  graft_album_changed(album);
  return G_SOURCE_CONTINUE;
}

static void
adopt_list(gpointer owner, gpointer data)
{
  static const GraftBackground checking = {check_in_thread, adopt_findings, scan_free};
  GraftAlbum *album = owner;
  const GPtrArray *photos = ((Scan *) data)->photos;

  g_list_store_splice(album->photos, 0, 0, photos->pdata, photos->len);
  start_scan(album, &checking);
  album->ticker = g_timeout_add(250, tick, album);
  graft_album_recount(album);
}

void
graft_album_reload(GraftAlbum *album)
{
  static const GraftBackground listing = {list_in_thread, adopt_list, scan_free};

  graft_background_cancel(&album->scanning);
  g_clear_handle_id(&album->ticker, g_source_remove);
  g_clear_pointer(&album->problem, g_free);
  g_atomic_int_set(album->progress, 0);
  album->usable = album->checked = 0;
  g_list_store_remove_all(album->photos);
  if (album->folder != NULL)
    start_scan(album, &listing);
  graft_album_recount(album);
}

void
graft_album_set_folder(GraftAlbum *album, const char *folder, const char *source_folder)
{
  if (g_strcmp0(folder, album->folder) != 0)
    g_ptr_array_set_size(album->undo, 0);
  else if (g_strcmp0(source_folder, album->source_folder) == 0)
    return;
  g_free(album->folder);
  g_free(album->source_folder);
  album->folder = g_strdup(folder);
  album->source_folder = g_strdup(source_folder);
  graft_album_reload(album);
}

static void
clear_model(gpointer model)
{
  g_clear_pointer((GraftModel **) model, graft_model_free);
}

void
graft_album_model_unref(GraftModel **model)
{
  g_atomic_rc_box_release_full(model, clear_model);
}

void
graft_album_set_view(GraftAlbum *album, const GraftOptions *options, GraftModel *model)
{
  graft_options_free(album->view);
  graft_album_model_unref(album->model);
  album->view = graft_options_copy(options);
  album->model = g_atomic_rc_box_dup(sizeof model, &model);
  album->resolution = options->resolution != GRAFT_AUTO ? options->resolution : 512;
  album->max_tokens = model != NULL ? model->text.max_tokens : 0;
  graft_album_recount(album);
}

gboolean
graft_album_is_settled(const GraftAlbum *album)
{
  return album->scanning == NULL && album->counting == NULL && album->unsaved == 0 &&
         !album->captioning;
}

static void
graft_album_finalize(GObject *object)
{
  GraftAlbum *album = GRAFT_ALBUM(object);

  graft_background_cancel(&album->scanning);
  graft_background_cancel(&album->counting);
  g_clear_handle_id(&album->ticker, g_source_remove);
  graft_options_free(album->view);
  graft_album_model_unref(album->model);
  g_atomic_rc_box_release(album->progress);
  g_object_unref(album->photos);
  g_array_unref(album->tags);
  g_array_unref(album->buckets);
  g_ptr_array_unref(album->undo);
  g_free(album->folder);
  g_free(album->source_folder);
  g_free(album->problem);
  G_OBJECT_CLASS(graft_album_parent_class)->finalize(object);
}

static void
graft_album_class_init(GraftAlbumClass *class)
{
  G_OBJECT_CLASS(class)->finalize = graft_album_finalize;
  changed_signal = g_signal_new("changed", GRAFT_TYPE_ALBUM, G_SIGNAL_RUN_LAST, 0, NULL, NULL, NULL,
                                G_TYPE_NONE, 0);
  g_signal_new("save-failed", GRAFT_TYPE_ALBUM, G_SIGNAL_RUN_LAST, 0, NULL, NULL, NULL, G_TYPE_NONE,
               1, G_TYPE_ERROR);
}

static void
graft_album_init(GraftAlbum *album)
{
  album->photos = g_list_store_new(GRAFT_TYPE_PHOTO);
  album->tags = g_array_new(FALSE, FALSE, sizeof(GraftTally));
  album->buckets = g_array_new(FALSE, FALSE, sizeof(GraftTally));
  album->undo = g_ptr_array_new_with_free_func((GDestroyNotify) g_array_unref);
  album->view = graft_options_new();
  album->model = g_atomic_rc_box_new0(GraftModel *);
  album->progress = g_atomic_rc_box_new0(int);
  album->resolution = 512;
}

GraftAlbum *
graft_album_new(void)
{
  return g_object_new(GRAFT_TYPE_ALBUM, NULL);
}
