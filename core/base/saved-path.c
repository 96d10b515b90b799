#include "base/saved-path.h"

#include "base/file.h"

#define MAX_DEPTH 4 /* links may form loops */

static gboolean
has_drive(const char *text)
{
  return g_ascii_isalpha(text[0]) && text[1] == ':' && (text[2] == '\\' || text[2] == '/');
}

gboolean
graft_path_is_from_windows(const char *text)
{
  return has_drive(text) || strncmp(text, ".\\", 2) == 0 || strncmp(text, "..\\", 3) == 0;
}

static char *
resolve_with_slashes(const char *text, const char *base)
{
  g_autofree char *slashed = g_strconcat(has_drive(text) ? "/" : "", text, NULL);
  return graft_path_resolve(g_strdelimit(slashed, "\\", '/'), base);
}

char *
graft_path_resolve_typed(const char *text, const char *base)
{
  g_autofree char *path = graft_path_resolve(text, base);

  if (g_file_test(path, G_FILE_TEST_EXISTS))
    return g_steal_pointer(&path);
  if (graft_path_is_from_windows(text))
    return resolve_with_slashes(text, base);
  if (text[0] != '/' && !g_str_has_prefix(text, "./") && strchr(text, '\\') != NULL) {
    g_autofree char *slashed = resolve_with_slashes(text, base);

    if (g_file_test(slashed, G_FILE_TEST_EXISTS))
      return g_steal_pointer(&slashed);
  }
  return g_steal_pointer(&path);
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

void
graft_path_follow(char **path, const char *from, const char *to)
{
  g_auto(GStrv) names = g_strsplit(*path, "/", -1), origin = g_strsplit(from, "/", -1);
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
  if (!g_str_equal(found, *path) && g_file_test(found, G_FILE_TEST_EXISTS) &&
      (!g_file_test(*path, G_FILE_TEST_EXISTS) || is_copy(*path, found, 0))) {
    g_free(*path);
    *path = g_steal_pointer(&found);
  }
}
