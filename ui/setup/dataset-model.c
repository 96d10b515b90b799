#include "setup/dataset-model.h"

#include "base/background.h"
#include "base/file.h"
#include "wording.h"

#define MAX_EXCERPTS 4
#define EXCERPT_BYTES 2048

G_DEFINE_FINAL_TYPE(GraftPhoto, graft_photo, G_TYPE_OBJECT)
G_DEFINE_FINAL_TYPE(GraftAlbum, graft_album, G_TYPE_OBJECT)

static guint changed_signal;

static void
graft_photo_finalize(GObject *object)
{
  GraftPhoto *photo = GRAFT_PHOTO(object);

  g_free(photo->path);
  g_free(photo->folder);
  g_free(photo->caption);
  g_free(photo->caption_file);
  g_free(photo->listed_caption);
  g_free(photo->folder_caption);
  g_free(photo->whole);
  g_free(photo->mask);
  g_free(photo->fault);
  g_clear_pointer(&photo->video, graft_video_unref);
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
  photo->folder_repeats = 1;
}

void
graft_album_changed(GraftAlbum *album)
{
  g_signal_emit(album, changed_signal, 0);
}

typedef struct {
  GPtrArray *wanted, *known; /* GraftShelf */
  int *progress;
  GPtrArray *found; /* GraftPhoto from listing, and GraftShelf from checking */
  guint foreign, undecoded;
  GArray *excerpts;
} Scan;

static void
scan_free(gpointer data)
{
  Scan *scan = data;

  g_ptr_array_unref(scan->wanted);
  g_ptr_array_unref(scan->known);
  g_clear_pointer(&scan->found, g_ptr_array_unref);
  g_clear_pointer(&scan->excerpts, g_array_unref);
  g_atomic_rc_box_release(scan->progress);
  g_free(scan);
}

static void
start_scan(GraftAlbum *album, const GraftBackground *kind)
{
  Scan scan = {g_ptr_array_ref(album->wanted), g_ptr_array_ref(album->shelves),
               .progress = g_atomic_rc_box_acquire(album->progress)};
  graft_background_start(album, &album->scanning, kind, g_memdup2(&scan, sizeof scan));
}

static void
check_in_thread(gpointer data, GCancellable *cancellable)
{
  Scan *scan = data;
  scan->found = graft_shelves_scan(scan->wanted, scan->known, scan->progress, cancellable);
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

const GraftShelf *
graft_album_first_shelf(const GraftAlbum *album)
{
  return album->wanted->len > 0 && album->shelves->len > 0 ? album->shelves->pdata[0] : NULL;
}

const GraftRobot *
graft_album_robot(const GraftAlbum *album)
{
  const GraftShelf *shelf = graft_album_first_shelf(album);
  return shelf != NULL && shelf->dataset != NULL ? shelf->dataset->robot : NULL;
}

GHashTable *
graft_album_index(const GraftAlbum *album)
{
  GHashTable *by_path = g_hash_table_new(g_str_hash, g_str_equal);

  for (guint i = 0; i < graft_album_count(album); i++)
    g_hash_table_insert(by_path, graft_album_photo(album, i)->path, graft_album_photo(album, i));
  return by_path;
}

/* A picture that is in several concepts is shown as the first has it. */
static void
apply_findings(GraftAlbum *album, const GraftDataset *dataset, GHashTable *by_path,
               GHashTable *by_content)
{
  for (guint i = 0; i < dataset->pictures->len; i++) {
    GraftPicture *picture = dataset->pictures->pdata[i];
    GraftPhoto *photo = g_hash_table_lookup(by_path, picture->path);

    if (photo == NULL || photo->size.width > 0)
      continue;
    album->usable++;
    g_clear_pointer(&photo->fault, g_free);
    photo->size = picture->size;
    photo->video = picture->video != NULL ? graft_video_ref(picture->video) : NULL;
    album->clips += picture->video != NULL;
    album->videos += picture->video != NULL && picture->is_animation;
    photo->mask = picture->mask != NULL ? g_strdup(picture->mask->path) : NULL;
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

    album->passed_over += skipped->is_video;
    if (photo == NULL || photo->size.width > 0 || photo->fault != NULL)
      continue;
    photo->fault = graft_name_fields(skipped->reason);
    photo->unpaired = skipped->unpaired;
  }
}

static void
adopt_findings(gpointer owner, gpointer data)
{
  GraftAlbum *album = owner;
  g_autoptr(GHashTable) by_path = graft_album_index(album);
  g_autoptr(GHashTable) by_content = g_hash_table_new(hash_digest, same_digest);

  g_clear_handle_id(&album->ticker, g_source_remove);
  g_ptr_array_unref(album->shelves);
  album->shelves = g_steal_pointer(&((Scan *) data)->found);
  album->scans++;
  for (guint i = 0; i < album->shelves->len; i++) {
    const GraftShelf *shelf = album->shelves->pdata[i];

    if (shelf->dataset != NULL && !graft_shelf_is_for_class(shelf))
      apply_findings(album, shelf->dataset, by_path, by_content);
    if (shelf->problem != NULL && album->problem == NULL) {
      gboolean lacks_masks = shelf->masks != NULL && g_str_equal(shelf->key, "images") &&
                             strstr(shelf->problem, "--masks") != NULL;

      album->problem = graft_name_fields(shelf->problem);
      album->blamed = lacks_masks ? "masks" : shelf->key;
    }
  }
  graft_album_recount(album);
}

static GraftPhoto *
new_photo(const GraftShelf *shelf, const GraftPicture *picture)
{
  GraftPhoto *photo = g_object_new(GRAFT_TYPE_PHOTO, NULL);

  photo->path = g_strdup(picture->path);
  photo->folder = g_strdup(shelf->images);
  photo->caption = g_strdup(picture->own_caption);
  photo->caption_file = g_strdup(picture->caption_file);
  photo->encoding = shelf->encoding;
  photo->folder_caption = g_strdup(picture->folder_caption);
  photo->folder_repeats = picture->repeats;
  if (!g_file_test(photo->caption_file, G_FILE_TEST_EXISTS))
    photo->listed_caption = g_strdup(photo->caption);
  return photo;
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
note_foreign_files(Scan *scan, GraftFolders folders, const GraftDataset *found,
                   const GraftProgress *progress)
{
  gboolean has_encoding = g_steal_pointer(&folders.encoding) != NULL;
  g_autoptr(GraftDataset) unaided =
    has_encoding ? graft_dataset_preview(folders, progress, NULL) : NULL;
  const GPtrArray *paths = (unaided != NULL ? unaided : found)->undecoded;

  scan->undecoded += found->undecoded->len;
  scan->foreign += paths->len;
  for (guint i = 0; i < paths->len && scan->excerpts->len < MAX_EXCERPTS; i++)
    add_excerpt(scan->excerpts, paths->pdata[i]);
}

static void
list_in_thread(gpointer data, GCancellable *cancellable)
{
  Scan *scan = data;
  g_autoptr(GHashTable) listed = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
  GraftProgress progress = {.cancellable = cancellable};

  scan->found = g_ptr_array_new_with_free_func(g_object_unref);
  scan->excerpts = g_array_new(FALSE, FALSE, sizeof(GraftExcerpt));
  g_array_set_clear_func(scan->excerpts, excerpt_clear);
  for (guint s = 0; s < scan->wanted->len; s++) {
    const GraftShelf *shelf = scan->wanted->pdata[s];
    g_autoptr(GraftDataset) found =
      graft_dataset_preview(graft_shelf_folders(shelf), &progress, NULL);

    if (found == NULL)
      continue;
    note_foreign_files(scan, graft_shelf_folders(shelf), found, &progress);
    for (guint i = 0; !graft_shelf_is_for_class(shelf) && i < found->pictures->len; i++) {
      const GraftPicture *picture = found->pictures->pdata[i];

      if (g_hash_table_add(listed, g_strdup(picture->path)))
        g_ptr_array_add(scan->found, new_photo(shelf, picture));
    }
  }
}

static gboolean
tick(gpointer data)
{
  GraftAlbum *album = data;

  album->checked = MIN(g_atomic_int_get(album->progress), (int) graft_album_count(album));
  graft_album_changed(album);
  return G_SOURCE_CONTINUE;
}

static void
adopt_list(gpointer owner, gpointer data)
{
  static const GraftBackground checking = {check_in_thread, adopt_findings, scan_free};
  GraftAlbum *album = owner;
  Scan *scan = data;
  const GPtrArray *photos = scan->found;

  album->foreign = scan->foreign;
  album->undecoded = scan->undecoded;
  g_array_unref(album->excerpts);
  album->excerpts = g_steal_pointer(&scan->excerpts);
  for (guint i = 0; i < photos->len; i++)
    album->videos += graft_is_video_name(((const GraftPhoto *) photos->pdata[i])->path);
  g_list_store_splice(album->photos, 0, 0, photos->pdata, photos->len);
  start_scan(album, &checking);
  album->ticker = g_timeout_add(250, tick, album);
  graft_album_recount(album);
}

static void
list_again(GraftAlbum *album)
{
  static const GraftBackground listing = {list_in_thread, adopt_list, scan_free};

  graft_background_cancel(&album->scanning);
  g_clear_handle_id(&album->ticker, g_source_remove);
  g_clear_pointer(&album->problem, g_free);
  g_atomic_int_set(album->progress, 0);
  album->usable = album->clips = album->videos = album->passed_over = album->checked = 0;
  album->foreign = album->undecoded = 0;
  g_list_store_remove_all(album->photos);
  if (album->wanted->len > 0)
    start_scan(album, &listing);
  graft_album_recount(album);
}

void
graft_album_reload(GraftAlbum *album)
{
  g_ptr_array_unref(album->shelves);
  album->shelves = g_ptr_array_new();
  list_again(album);
}

void
graft_album_set_folders(GraftAlbum *album, const GraftOptions *options, GraftClipForm form)
{
  g_autoptr(GPtrArray) wanted = graft_shelves_list(options, form);

  if (graft_shelves_equal(wanted, album->wanted))
    return;
  if (g_strcmp0(options->images, album->folder) != 0)
    g_ptr_array_set_size(album->undo, 0);
  g_free(album->folder);
  g_clear_pointer(&album->source_folder, g_free);
  album->folder = g_strdup(options->images);
  for (guint i = 0; i < wanted->len && album->source_folder == NULL; i++)
    album->source_folder = g_strdup(((const GraftShelf *) wanted->pdata[i])->sources);
  g_ptr_array_unref(album->wanted);
  album->wanted = g_steal_pointer(&wanted);
  list_again(album);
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
  if (options->resolutions != NULL) /* the one resolution is then only for validation pictures */
    album->view->resolution = GRAFT_AUTO;
  graft_options_settle_resolution(album->view, 512);
  album->resolution = album->view->resolution;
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
  g_array_unref(album->excerpts);
  g_array_unref(album->tags);
  g_array_unref(album->buckets);
  g_ptr_array_unref(album->undo);
  g_ptr_array_unref(album->wanted);
  g_ptr_array_unref(album->shelves);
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
  album->excerpts = g_array_new(FALSE, FALSE, sizeof(GraftExcerpt));
  album->tags = g_array_new(FALSE, FALSE, sizeof(GraftTally));
  album->buckets = g_array_new(FALSE, FALSE, sizeof(GraftTally));
  album->undo = g_ptr_array_new_with_free_func((GDestroyNotify) g_array_unref);
  album->wanted = g_ptr_array_new();
  album->shelves = g_ptr_array_new();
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
