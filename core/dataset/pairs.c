/* Matches the pictures of an edit with those that they are made from. */
#include "dataset/dataset.h"

#include <glib/gstdio.h>

/* The path within @folder, without its extension. */
static char *
stem_within(const char *folder, const char *path)
{
  const char *inside = path + strlen(folder);

  inside += *inside == '/';
  return g_strndup(inside, strrchr(inside, '.') - inside);
}

static gboolean
is_within(const char *folder, const char *path)
{
  return g_str_has_prefix(path, folder) && path[strlen(folder)] == '/';
}

/* STEM alone, or STEM_0, STEM_1 and so on. People also count from 1. @reason says what is wrong. */
static gboolean
find_references(GraftPicture *picture, const char *stem, GHashTable *sources, GHashTable *targets,
                const char **reason)
{
  GraftPicture *source = g_hash_table_lookup(sources, stem);

  if (source != NULL)
    picture->references[picture->n_references++] = source;
  for (int number = 0, next = 1; number <= 2 * GRAFT_MAX_REFERENCES; number++) {
    g_autofree char *name = g_strdup_printf("%s_%d", stem, number);

    /* A source with another target's very name belongs to that one. */
    source = g_hash_table_contains(targets, name) ? NULL : g_hash_table_lookup(sources, name);
    if (source == NULL)
      continue;
    *reason = number > next ? _("The numbers of its source pictures have a gap")
                            : _("It has too many source pictures");
    if (number > next || picture->n_references == GRAFT_MAX_REFERENCES)
      return FALSE;
    picture->references[picture->n_references++] = source;
    next = number + 1;
  }
  *reason = _("No source picture has its name");
  return picture->n_references > 0;
}

static GHashTable *
index_by_stem(const GraftDataset *dataset, const char *folder, const char *excluded)
{
  GHashTable *index = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);

  for (guint i = dataset->pictures->len; i-- > 0;) { /* of two with one stem, the first wins */
    GraftPicture *picture = dataset->pictures->pdata[i];

    if (!is_within(folder, excluded) || !is_within(excluded, picture->path))
      g_hash_table_insert(index, stem_within(folder, picture->path), picture);
  }
  return index;
}

/* Where a source is damaged, its target must not train with the others alone. */
static gboolean
has_damaged_source(const GraftDataset *sources, const char *folder, const char *stem)
{
  g_autofree char *start = g_build_filename(folder, stem, NULL);

  for (guint i = 0; i < sources->skipped->len; i++) {
    const GraftSkipped *skipped = sources->skipped->pdata[i];

    if (skipped->damaged && g_str_has_prefix(skipped->path, start) &&
        g_regex_match_simple("^(_\\d+)?\\.\\w+$", skipped->path + strlen(start), 0, 0))
      return TRUE;
  }
  return FALSE;
}

static void
pair(GraftDataset *dataset, const char *folder, const char *source_folder)
{
  g_autoptr(GHashTable) targets = index_by_stem(dataset, folder, source_folder);
  g_autoptr(GHashTable) sources = index_by_stem(dataset->sources, source_folder, folder);
  g_autoptr(GHashTable) used = g_hash_table_new(NULL, NULL);

  for (guint i = 0; i < dataset->pictures->len;) {
    GraftPicture *picture = dataset->pictures->pdata[i];
    g_autofree char *stem = stem_within(folder, picture->path);
    const char *reason = _("One of its source pictures is damaged");

    if (is_within(folder, source_folder) && is_within(source_folder, picture->path)) {
      g_ptr_array_remove_index(dataset->pictures, i);
    } else if (has_damaged_source(dataset->sources, source_folder, stem) ||
               !find_references(picture, stem, sources, targets, &reason)) {
      graft_dataset_skip(dataset, picture->path, reason, TRUE);
      ((GraftSkipped *) dataset->skipped->pdata[dataset->skipped->len - 1])->unpaired = TRUE;
      g_ptr_array_remove_index(dataset->pictures, i);
    } else {
      for (int r = 0; r < picture->n_references; r++)
        g_hash_table_add(used, picture->references[r]);
      i++;
    }
  }
  for (guint i = 0; i < dataset->sources->pictures->len; i++) {
    const GraftPicture *source = dataset->sources->pictures->pdata[i];

    if (!g_hash_table_contains(used, source) &&
        !(is_within(source_folder, folder) && is_within(folder, source->path))) {
      graft_dataset_skip(dataset, source->path, _("No picture is made from it"), FALSE);
      ((GraftSkipped *) dataset->skipped->pdata[dataset->skipped->len - 1])->unused = TRUE;
    }
  }
}

static gboolean
is_another_folder(const char *path, const char *folder)
{
  GStatBuf one, other;

  return g_stat(path, &one) == 0 && S_ISDIR(one.st_mode) &&
         (g_stat(folder, &other) != 0 || one.st_dev != other.st_dev || one.st_ino != other.st_ino);
}

GraftDataset *
graft_dataset_scan_pairs(const char *folder, const char *source_folder,
                         const GraftProgress *progress, GError **error)
{
  if (source_folder == NULL)
    return graft_dataset_scan(folder, progress, error);
  if (!is_another_folder(source_folder, folder))
    return graft_refuse_null(
      error,
      _("“%s” is not a folder apart from that of the pictures. Set --reference-images to "
        "the one that holds their sources."),
      source_folder);

  g_autoptr(GraftDataset) dataset = graft_dataset_scan(folder, progress, error);
  if (dataset == NULL ||
      (dataset->sources = graft_dataset_scan(source_folder, progress, error)) == NULL)
    return NULL;
  for (guint i = 0; i < dataset->sources->skipped->len; i++) {
    const GraftSkipped *skipped = dataset->sources->skipped->pdata[i];

    if (skipped->damaged)
      graft_dataset_skip(dataset, skipped->path, skipped->reason, TRUE);
  }
  pair(dataset, folder, source_folder);
  return g_steal_pointer(&dataset);
}
