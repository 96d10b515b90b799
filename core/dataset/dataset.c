#include "dataset/dataset.h"

#include "base/file.h"

#define MAX_NAMED_FILES 10

gboolean
graft_dataset_skips_videos(const GraftDataset *dataset)
{
  for (guint i = 0; i < dataset->skipped->len; i++)
    if (((const GraftSkipped *) dataset->skipped->pdata[i])->is_video)
      return TRUE;
  return FALSE;
}

gboolean
graft_dataset_has_animations(const GraftDataset *dataset)
{
  for (guint i = 0; i < dataset->images->len; i++)
    if (((const GraftImageFile *) dataset->images->pdata[i])->is_animation)
      return TRUE;
  return FALSE;
}

char *
graft_name_files(const GPtrArray *paths)
{
  GString *text = g_string_new(NULL);

  for (guint i = 0; i < MIN(paths->len, MAX_NAMED_FILES); i++)
    g_string_append_printf(g_string_append(text, i > 0 ? ", " : ""), _("“%s”"),
                           (const char *) paths->pdata[i]);
  if (paths->len > MAX_NAMED_FILES)
    g_string_append_printf(text, _(" and %u more"), paths->len - MAX_NAMED_FILES);
  return g_string_free(text, FALSE);
}

const char *
graft_describe_container(const char *name)
{
  if (graft_has_extension(name, "zip 7z rar tar tgz gz bz2 xz zst cbz cbr"))
    return _("It is an archive. Unpack it, and choose the folder that it gives");
  if (graft_has_extension(name, "parquet arrow tfrecord tfrecords h5 hdf5 lmdb mdb mds"))
    return _("It is a container of records, such as Parquet, Arrow or HDF5. Extract its images "
             "into a folder, with a metadata.jsonl for their captions");
  return NULL;
}

gboolean
graft_check_image_folder(const char *path, const char *key, GError **error)
{
  const char *container = graft_describe_container(path);

  if (g_file_test(path, G_FILE_TEST_IS_DIR))
    return TRUE;
  if (!g_file_test(path, G_FILE_TEST_EXISTS))
    return graft_refuse_option(
      error, key, _("There is no folder “%s”. Set --%s to the folder that holds the images."), path,
      key);
  if (container != NULL)
    return graft_refuse_option(error, key, _("“%s” is not a folder: %s."), path, container);
  return graft_refuse_option(error, key,
                             _("“%s” is a file. Choose the folder that holds the images."), path);
}

/* Short texts fit many encodings, so a guess would often be trained on as garbage. */
gboolean
graft_dataset_check_text(const GraftDataset *dataset, GError **error)
{
  if (dataset->undecoded->len == 0)
    return TRUE;

  g_autofree char *names = graft_name_files(dataset->undecoded);
  if (dataset->encoding != NULL)
    return graft_refuse_option(
      error, "text-encoding",
      _("These files are not text in UTF-8 or %s: %s. Save them as UTF-8, or "
        "correct --text-encoding."),
      dataset->encoding, names);
  return graft_refuse_option(
    error, "text-encoding",
    _("These files are not text in UTF-8: %s. Save them as UTF-8, or set "
      "--text-encoding to theirs, such as windows-1252, gbk or shift_jis."),
    names);
}

gboolean
graft_dataset_check_syntax(const GraftDataset *dataset, GError **error)
{
  gboolean lacks_any = FALSE;

  for (guint i = 0; i < dataset->images->len; i++)
    lacks_any |=
      g_strcmp0(((const GraftImageFile *) dataset->images->pdata[i])->own_caption, "") == 0;
  for (guint i = 0; lacks_any && i < dataset->skipped->len; i++) {
    const GraftSkipped *skipped = dataset->skipped->pdata[i];

    if (skipped->is_malformed)
      return graft_refuse(
        error,
        _("Images would be trained without their captions until “%s” is repaired or removed: %s"),
        skipped->path, skipped->reason);
  }
  return TRUE;
}

gboolean
graft_dataset_check(const GraftDataset *dataset, const char *folder, GError **error)
{
  if (!graft_dataset_check_text(dataset, error))
    return FALSE;
  if (dataset->images->len > 0)
    return TRUE;
  if (dataset->excluded->len > 0)
    return graft_refuse(
      error, _("All images in “%s” are excluded. Include some again, or remove its “%s”."), folder,
      GRAFT_CURATION_FILE);

  const GraftDatasetFormat *format = graft_dataset_format_find((GraftVideoSpec){0}, folder);
  if (format != NULL)
    return format->refuse_empty(dataset, folder, error);
  for (guint i = 0; i < dataset->skipped->len; i++) {
    const GraftSkipped *skipped = dataset->skipped->pdata[i];

    if (skipped->unpaired)
      return graft_refuse(
        error,
        _("No image in “%s” can be used. Each needs reference images called NAME, or NAME_0, "
          "NAME_1 and so on. Start with “%s”: %s"),
        folder, skipped->path, skipped->reason);
    if (skipped->is_container)
      return graft_refuse(error, _("There are no images in “%s”, but there is “%s”: %s."), folder,
                          skipped->path, skipped->reason);
    if (skipped->damaged)
      return graft_refuse(
        error, _("No image in “%s” can be used. Repair or replace them, starting with “%s”: %s"),
        folder, skipped->path, skipped->reason);
  }
  if (graft_dataset_skips_videos(dataset))
    return graft_refuse_option(error, "images",
                               _("“%s” has videos but no images. Choose a model that learns from "
                                 "videos, or set --images to a folder of images."),
                               folder);
  return graft_refuse_option(
    error, "images",
    _("There are no images in “%s”. Set --images to a folder of JPEG, PNG or WebP files."), folder);
}
