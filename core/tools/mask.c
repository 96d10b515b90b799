/* Masking a folder. Each mask is on the disk before the next is begun. */
#include "train/trainer.h"

#include "base/file.h"
#include "dataset/listing.h"
#include "vision/segment.h"

typedef struct {
  const GraftOptions *options;
  const GraftChannel *channel;
  const GraftDataset *dataset;
  GHashTable *wanted; /* the file to write, by GraftImageFile */
  GraftEmbedder *embedder;
  guint done;
} Work;

static void
send_event(const Work *work, GraftEventKind kind, const char *path, const char *text)
{
  graft_channel_send(work->channel, (GraftEvent){kind, .path = path, .text = text});
}

/* STEM.png, at the image's own place below the output folder. */
static char *
usual_path(const Work *work, const GraftImageFile *image)
{
  const char *name = image->path + strlen(work->options->images);
  g_autofree char *stem = g_strndup(name, strrchr(name, '.') - name);

  return g_strconcat(work->options->output, stem, ".png", NULL);
}

/* Training would pass over that mask if the output folder had one too. */
static gboolean
has_mask_beside(const GraftImageFile *image)
{
  g_autofree char *path = g_strdup_printf(
    "%.*s" GRAFT_MASK_LABEL ".png", (int) (strrchr(image->path, '.') - image->path), image->path);

  return g_file_test(path, G_FILE_TEST_EXISTS);
}

/* The output folder may be one of photos, by mistake. */
static gboolean
has_colours(const char *path)
{
  g_autoptr(GraftImage) image = graft_image_load(path, 0, NULL, NULL);

  for (gsize i = 0; image != NULL && i < 3 * graft_size_pixels(image->size); i++)
    if (abs(image->pixels[i] - image->pixels[i - i % 3]) > 8)
      return TRUE;
  return FALSE;
}

/* Where a.jpg and a.webp would share a file, they get a.jpg.png and a.webp.png. */
static void
find_wanted(Work *work)
{
  g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
  g_autoptr(GHashTable) shared = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);

  GRAFT_FOR_EACH (const GraftImageFile, image, work->dataset->images)
    if (!g_hash_table_add(seen, usual_path(work, image)))
      g_hash_table_add(shared, usual_path(work, image));
  GRAFT_FOR_EACH (GraftImageFile, image, work->dataset->images) {
    g_autofree char *usual = usual_path(work, image);
    g_autofree char *path =
      g_hash_table_contains(shared, usual)
        ? g_strconcat(work->options->output, image->path + strlen(work->options->images), ".png",
                      NULL)
        : g_steal_pointer(&usual);

    if (!work->options->overwrite &&
        (g_file_test(path, G_FILE_TEST_EXISTS) || has_mask_beside(image)))
      send_event(work, GRAFT_EVENT_KEPT, image->path, NULL);
    else if (has_colours(path))
      send_event(work, GRAFT_EVENT_SKIPPED, image->path,
                 _("A colour image has its mask’s name, and is left as it is"));
    else
      g_hash_table_insert(work->wanted, image, g_steal_pointer(&path));
  }
}

/* An image that is at fault is passed over. */
static gboolean
write_mask(Work *work, GraftSubject *subject, const GraftImageFile *image, const char *path,
           GError **error)
{
  g_autoptr(GError) cause = NULL;
  g_autoptr(GraftMask) mask = graft_subject_outline(subject, work->embedder, image, &cause);

  if (mask == NULL && !g_error_matches(cause, GRAFT_ERROR, GRAFT_ERROR_INPUT))
    return graft_propagate(error, cause);
  if (mask == NULL) {
    send_event(work, GRAFT_EVENT_SKIPPED, image->path, cause->message);
    return TRUE;
  }

  g_autoptr(GBytes) png = graft_mask_encode(mask, image->size);
  g_autofree char *folder = g_path_get_dirname(path);
  if (!graft_folder_make(folder, error) ||
      !graft_file_write(path, g_bytes_get_data(png, NULL), g_bytes_get_size(png), error))
    return FALSE;
  send_event(work, GRAFT_EVENT_MASKED, image->path, path);
  return TRUE;
}

/* A folder that is named like "10_name class" has a subject of its own. */
static gboolean
mask_concept(Work *work, const char *folder_caption, GError **error)
{
  const GraftProgress *progress = &work->channel->progress;
  g_autoptr(GPtrArray) images = g_ptr_array_new();

  GRAFT_FOR_EACH (GraftImageFile, image, work->dataset->images)
    if (g_strcmp0(image->folder_caption, folder_caption) == 0)
      g_ptr_array_add(images, image);

  g_autoptr(GraftSubject) subject = graft_subject_find(work->embedder, images, progress, error);
  if (subject == NULL)
    return FALSE;
  GRAFT_FOR_EACH (const GraftImageFile, image, images) {
    const char *path = g_hash_table_lookup(work->wanted, image);

    if (path == NULL)
      continue;
    if (!graft_progress_report(progress, GRAFT_PHASE_MASKING, work->done,
                               work->done + g_hash_table_size(work->wanted), NULL, error) ||
        !write_mask(work, subject, image, path, error))
      return FALSE;
    g_hash_table_remove(work->wanted, image);
    work->done++;
  }
  return TRUE;
}

/* With --overwrite, a mask could otherwise take the place of an image. */
static gboolean
check_folders(const GraftOptions *options, GError **error)
{
  if (options->images == NULL || options->output == NULL)
    return graft_refuse(error, _("Masking needs two folders: graft-cli mask --images DIR --output "
                                 "DIR"));

  g_autoptr(GFile) folder = g_file_new_for_path(options->images);
  while (folder != NULL && !graft_path_is_same(g_file_peek_path(folder), options->output)) {
    g_autoptr(GFile) child = folder;
    folder = g_file_get_parent(child);
  }
  return folder == NULL ||
         graft_refuse_option(error, "output",
                             _("Masks have the names of their images, so they need a folder that "
                               "does not hold the images. Choose another --output."));
}

GraftEvent *
graft_mask_images(const GraftOptions *options, const GraftChannel *channel, GError **error)
{
  GraftFolders folders = {options->images, .masks = options->output, .ignores_masks = TRUE,
                          .is_flat = !options->subfolders};
  g_autoptr(GraftDataset) dataset =
    check_folders(options, error) ? graft_dataset_scan(folders, &channel->progress, error) : NULL;
  g_autoptr(GHashTable) wanted = g_hash_table_new_full(NULL, NULL, NULL, g_free);
  Work work = {options, channel, dataset, .wanted = wanted};

  if (dataset == NULL)
    return NULL;
  GRAFT_FOR_EACH (const GraftSkipped, skipped, dataset->skipped)
    if (skipped->damaged || skipped->is_video)
      send_event(&work, GRAFT_EVENT_SKIPPED, skipped->path,
                 skipped->is_video ? _("Videos are not masked automatically") : skipped->reason);
  if (dataset->images->len == 0 || dataset->format != NULL)
    return graft_refuse_null(error, _("“%s” has no images to mask. Check --images."),
                             options->images);
  find_wanted(&work);

  g_autoptr(GraftEmbedder) embedder = NULL;
  GRAFT_FOR_EACH (const GraftImageFile, image, dataset->images) {
    if (!g_hash_table_contains(wanted, image))
      continue;
    if (embedder == NULL)
      work.embedder = embedder =
        graft_embedder_open(options->scorer, options, &channel->progress, error);
    if (embedder == NULL || !mask_concept(&work, image->folder_caption, error))
      return NULL;
  }
  /* Training wants the folder, even if every image has its mask beside it. */
  return graft_folder_make(options->output, error)
           ? graft_event_copy(&(GraftEvent){.kind = GRAFT_EVENT_FINISHED})
           : NULL;
}
