#include "base/typed-path.h"

#include "base/file.h"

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
