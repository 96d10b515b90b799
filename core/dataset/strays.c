/* Finds the exclusions and crops whose images may have moved to another concept. */
#include "dataset/curation.h"

#include "base/array.h"
#include "base/file.h"

#include <dirent.h>
#include <stdlib.h>

#define LEVELS 3 /* within each folder */

static void
stray_clear(gpointer data)
{
  GraftStray *stray = data;

  g_free(stray->entry.name);
  g_free(stray->folder);
}

/* A damaged file is for its own concept to refuse, which may be switched off. */
static void
add_strays(GArray *strays, const char *folder)
{
  g_autoptr(GArray) entries = graft_curation_read(folder, NULL);

  if (entries == NULL)
    return;
  GRAFT_FOR_ELEMENTS (GraftCurationEntry, entry, entries) {
    if (graft_path_exists(folder, entry->name))
      continue;
    g_array_append_vals(strays, &(GraftStray){*entry, g_strdup(folder)}, 1);
    entry->name = NULL;
  }
}

/* readdir() tells files from folders without a call for each. */
static void
search(GArray *strays, GHashTable *seen, const char *folder, int levels)
{
  g_autofree char *real = realpath(folder, NULL);
  DIR *dir = real != NULL ? opendir(real) : NULL;

  if (dir == NULL)
    return;
  if (g_hash_table_add(seen, g_strdup(real)))
    add_strays(strays, real);
  for (const struct dirent *child; levels > 0 && (child = readdir(dir)) != NULL;) {
    if (child->d_type == DT_REG || child->d_name[0] == '.')
      continue;

    g_autofree char *path = g_build_filename(real, child->d_name, NULL);
    search(strays, seen, path, levels - 1);
  }
  closedir(dir);
}

/* The order of a folder's files must not decide which copy gets which entry. */
static int
compare_folders(const void *a, const void *b)
{
  return strcmp(((const GraftStray *) a)->folder, ((const GraftStray *) b)->folder);
}

GArray *
graft_strays_find(const GPtrArray *folders)
{
  g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
  GArray *strays = g_array_new(FALSE, FALSE, sizeof(GraftStray));
  guint count = 0;

  g_array_set_clear_func(strays, stray_clear);
  GRAFT_FOR_EACH (const char, folder, folders)
    count += folder != NULL;
  GRAFT_FOR_EACH (const char, folder, folders)
    if (folder != NULL && count > 1)
      search(strays, seen, folder, LEVELS);
  g_array_sort(strays, compare_folders);
  return strays;
}
