/* Captioning a folder, or some files. Each caption is on the disk before the next is begun. */
#include "train/trainer.h"

#include "base/file.h"
#include "dataset/caption-edit.h"
#include "vision/captioner.h"

typedef struct {
  const GraftOptions *options;
  const GraftChannel *channel;
  GHashTable *datasets; /* by folder; they own the images */
  GPtrArray *wanted;    /* GraftImageFile */
  GHashTable *claims;   /* the image that each caption file is for, by graft_path_key() */
  int found;
} Work;

static void
send_event(const Work *work, GraftEventKind kind, const char *path, const char *text)
{
  graft_channel_send(work->channel, (GraftEvent){kind, .path = path, .text = text});
}

/* Where captions cannot be read, nobody knows which images lack one. */
static const GraftDataset *
list_folder(Work *work, const char *folder, gboolean is_flat, GError **error)
{
  GraftFolders folders = {folder, .ignores_masks = TRUE, .is_flat = is_flat,
                          .spec = GRAFT_DEFAULT_VIDEO_SPEC,
                          .encoding = g_intern_string(work->options->text_encoding)};
  GraftDataset *dataset = g_hash_table_lookup(work->datasets, folder);

  if (dataset != NULL)
    return dataset;
  dataset = graft_dataset_preview(folders, &work->channel->progress, error);
  if (dataset != NULL && dataset->is_curated) { /* which goes by the images' content */
    graft_dataset_free(dataset);
    dataset = graft_dataset_scan(folders, &work->channel->progress, error);
  }
  if (dataset == NULL)
    return NULL;
  g_hash_table_insert(work->datasets, g_strdup(folder), dataset);
  return graft_dataset_check_text(dataset, error) && graft_dataset_check_syntax(dataset, error)
           ? dataset
           : NULL;
}

static void
consider(Work *work, GraftImageFile *image)
{
  g_autofree char *key = graft_path_key(image->caption_file);
  const GraftImageFile *owner = g_hash_table_lookup(work->claims, key);

  work->found++;
  if (image->own_caption == NULL) {
    send_event(work, GRAFT_EVENT_SKIPPED, image->path,
               _("Its caption cannot be read, and is left as it is"));
  } else if (*image->own_caption != '\0' && !work->options->overwrite) {
    send_event(work, GRAFT_EVENT_KEPT, image->path, NULL);
  } else if (owner == NULL) {
    g_hash_table_insert(work->claims, g_steal_pointer(&key), image);
    g_ptr_array_add(work->wanted, image);
  } else if (!graft_path_is_same(owner->path, image->path)) {
    g_autofree char *reason = graft_caption_describe_sharing(owner->path);
    send_event(work, GRAFT_EVENT_SKIPPED, image->path, reason);
  }
}

static gboolean
add_folder(Work *work, const char *folder, GError **error)
{
  const GraftDataset *dataset = graft_check_image_folder(folder, "images", error)
                                  ? list_folder(work, folder, !work->options->subfolders, error)
                                  : NULL;

  if (dataset == NULL)
    return FALSE;
  GRAFT_FOR_EACH (const GraftSkipped, skipped, dataset->skipped)
    if (skipped->damaged)
      send_event(work, GRAFT_EVENT_SKIPPED, skipped->path, skipped->reason);
  GRAFT_FOR_EACH (GraftImageFile, image, dataset->images)
    consider(work, image);
  return TRUE;
}

/* Its caption may be anywhere that training would look, so its whole folder is listed. */
static gboolean
add_file(Work *work, const char *path, GError **error)
{
  g_autofree char *folder = g_path_get_dirname(path);
  const char *reason = _("It is not an image");

  if (!g_file_test(path, G_FILE_TEST_EXISTS))
    return graft_refuse(error, _("There is no file “%s”. Check its name and folder."), path);

  const GraftDataset *dataset = list_folder(work, folder, TRUE, error);
  if (dataset == NULL)
    return FALSE;
  GRAFT_FOR_EACH (GraftImageFile, image, dataset->images) {
    if (g_str_equal(image->path, path)) {
      consider(work, image);
      return TRUE;
    }
  }
  GRAFT_FOR_EACH (const GraftSkipped, skipped, dataset->skipped)
    reason = g_str_equal(skipped->path, path) ? skipped->reason : reason;
  send_event(work, GRAFT_EVENT_SKIPPED, path, reason);
  return TRUE;
}

static gboolean
find_images(Work *work, GError **error)
{
  const GraftOptions *options = work->options;

  if (options->images != NULL && !add_folder(work, options->images, error))
    return FALSE;
  for (char **file = options->files; file != NULL && *file != NULL; file++) {
    g_autofree char *path = graft_path_absolute(*file, NULL);

    if (!(g_file_test(path, G_FILE_TEST_IS_DIR) ? add_folder : add_file)(work, path, error))
      return FALSE;
  }
  return work->found > 0 ||
         graft_refuse_option(error, "images",
                             _("There is nothing to caption. Set --images to a folder of images or "
                               "videos, or name some files."));
}

/* A file that has changed since it was listed is refused. */
static gboolean
save(const Work *work, const GraftImageFile *image, const char *text, GError **error)
{
  GraftCaption caption = graft_caption_open(image, g_intern_string(work->options->text_encoding));
  gboolean ok = graft_caption_save(&caption, text, error);

  graft_caption_clear(&caption);
  return ok;
}

static gboolean
caption_all(Work *work, GraftCaptioner *captioner, GError **error)
{
  const GraftProgress *progress = &work->channel->progress;

  graft_caption_warn_of_folder_name(work->wanted, progress);
  for (guint i = 0; i < work->wanted->len; i++) {
    if (!graft_progress_report(progress, GRAFT_PHASE_CAPTIONING, i, work->wanted->len, NULL, error))
      return FALSE;

    const GraftImageFile *image = work->wanted->pdata[i];
    g_autoptr(GError) cause = NULL;
    g_autofree char *text =
      graft_captioner_caption(captioner, image, progress->cancellable, &cause);

    if (text != NULL && save(work, image, text, &cause)) {
      send_event(work, GRAFT_EVENT_CAPTIONED, image->path, text);
    } else if (g_error_matches(cause, GRAFT_ERROR, GRAFT_ERROR_INPUT)) {
      send_event(work, GRAFT_EVENT_SKIPPED, image->path, cause->message);
    } else {
      return graft_propagate(error, cause);
    }
  }
  return TRUE;
}

GraftEvent *
graft_caption(const GraftOptions *options, const GraftChannel *channel, GError **error)
{
  g_autoptr(GHashTable) datasets =
    g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify) graft_dataset_free);
  g_autoptr(GHashTable) claims = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
  g_autoptr(GPtrArray) wanted = g_ptr_array_new();
  Work work = {options, channel, datasets, wanted, .claims = claims};
  GraftProfile profile = {0};
  GraftCaptionSettings settings = {options->captioner,  options->goal,
                                   options->class_word, options->instruction,
                                   options->threshold,  options->profile ? &profile : NULL};

  if (!find_images(&work, error))
    return NULL;
  if (wanted->len == 0)
    return graft_event_copy(&(GraftEvent){.kind = GRAFT_EVENT_FINISHED});

  g_autoptr(GraftCaptioner) captioner =
    graft_captioner_open(&settings, options, &channel->progress, error);
  if (captioner == NULL || !caption_all(&work, captioner, error))
    return NULL;
  if (options->profile)
    graft_channel_send(channel, (GraftEvent){GRAFT_EVENT_PROFILE, .profile = &profile});
  return graft_event_copy(
    &(GraftEvent){GRAFT_EVENT_FINISHED, .text = graft_captioner_title(captioner)});
}
