#include "base/place.h"

#include "base/file.h"

#include <stdlib.h>

#define MAX_DEPTH 4 /* links may lead in circles */

static void
go_up(GString *path)
{
  g_autofree char *target =
    g_file_test(path->str, G_FILE_TEST_IS_SYMLINK) ? realpath(path->str, NULL) : NULL;

  if (target != NULL)
    g_string_assign(path, target);
  if (path->len > 0)
    g_string_truncate(path, strrchr(path->str, '/') - path->str);
}

char *
graft_path_absolute(const char *path, const char *base)
{
  g_autofree char *start = base != NULL ? g_strdup(base) : g_get_current_dir();
  g_autofree char *whole = g_build_filename(g_path_is_absolute(path) ? "" : start, path, NULL);
  g_auto(GStrv) names = g_strsplit(whole, "/", -1);
  GString *result = g_string_new(NULL);

  for (char **name = names; *name != NULL; name++) {
    if (g_str_equal(*name, ".."))
      go_up(result);
    else if (**name != '\0' && !g_str_equal(*name, "."))
      g_string_append_printf(result, "/%s", *name);
  }
  return g_string_free(result->len > 0 ? result : g_string_append_c(result, '/'), FALSE);
}

/* A model is too large to compare whole. */
static gboolean
files_are_alike(const char *a, const char *b)
{
  g_autoptr(GMappedFile) first = graft_file_map(a, NULL), second = graft_file_map(b, NULL);
  gsize size = first != NULL ? g_mapped_file_get_length(first) : 0;

  return size > 0 && second != NULL && g_mapped_file_get_length(second) == size &&
         memcmp(g_mapped_file_get_contents(first), g_mapped_file_get_contents(second),
                MIN(size, GRAFT_MIB)) == 0;
}

/* A folder may have been edited since it was copied, so one file in common will do. Not a text
 * file, though: unrelated datasets and models share captions and configs. */
static gboolean
is_copy(const char *original, const char *copy, int depth)
{
  g_autoptr(GPtrArray) names = depth < MAX_DEPTH ? graft_folder_list(copy, NULL) : NULL;

  if (names == NULL)
    return !g_regex_match_simple("\\.(txt|caption|json)$", copy, G_REGEX_RAW | G_REGEX_CASELESS,
                                 0) &&
           files_are_alike(original, copy);
  for (guint i = 0; i < names->len; i++) {
    g_autofree char *a = g_build_filename(original, names->pdata[i], NULL),
                    *b = g_build_filename(copy, names->pdata[i], NULL);

    if (*(const char *) names->pdata[i] != '.' && is_copy(a, b, depth + 1))
      return TRUE;
  }
  return FALSE;
}

char *
graft_path_follow(const char *path, const char *from, const char *to)
{
  g_auto(GStrv) names = g_strsplit(path, "/", -1), origin = g_strsplit(from, "/", -1);
  g_autoptr(GString) way = g_string_new(".");
  guint shared = 0;

  while (names[shared] != NULL && g_strcmp0(names[shared], origin[shared]) == 0)
    shared++;
  for (guint i = shared; origin[i] != NULL; i++)
    g_string_append(way, "/..");
  for (guint i = shared; names[i] != NULL; i++)
    g_string_append_printf(way, "/%s", names[i]);

  /* The way was found by names, and so it is retraced. */
  g_autofree char *found = g_canonicalize_filename(way->str, to);
  if (g_str_equal(found, path) || !g_file_test(found, G_FILE_TEST_EXISTS))
    return NULL;
  return !g_file_test(path, G_FILE_TEST_EXISTS) || is_copy(path, found, 0) ? g_steal_pointer(&found)
                                                                           : NULL;
}
