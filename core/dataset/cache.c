#include "dataset/cache.h"

#include "base/file.h"

#include <glib/gstdio.h>
#include <utime.h>

/* An entry is its values, then the digest of its key and values. */

char *
graft_cache_folder(void)
{
  return g_build_filename(g_get_user_cache_dir(), "graft", "encoded-1", NULL);
}

static char *
entry_path(GraftDigest key)
{
  g_autofree char *folder = graft_cache_folder();
  GraftDigestHex name = graft_digest_hex(key);

  return g_strdup_printf("%s/%.2s/%s", folder, name.text, name.text + 2);
}

gboolean
graft_cache_has(GraftDigest key)
{
  g_autofree char *path = entry_path(key);

  g_utime(path, NULL);
  return g_file_test(path, G_FILE_TEST_IS_REGULAR);
}

gboolean
graft_cache_read(GraftDigest key, float *values, gsize count)
{
  gsize size = count * sizeof(float);
  g_autofree char *path = entry_path(key);
  g_autoptr(GBytes) entry = graft_file_read(path, size + sizeof key, NULL);

  if (entry == NULL || g_bytes_get_size(entry) != size + sizeof key)
    return FALSE;

  const char *data = g_bytes_get_data(entry, NULL);
  GraftDigest checksum = graft_digest_add(key, data, size);
  g_utime(path, NULL);
  memcpy(values, data, size);
  return memcmp(data + size, &checksum, sizeof checksum) == 0;
}

gboolean
graft_cache_write(GraftDigest key, const float *values, gsize count, GError **error)
{
  g_autofree char *path = entry_path(key);
  g_autofree char *folder = g_path_get_dirname(path);
  GraftDigest checksum = graft_digest_add(key, values, count * sizeof(float));
  GOutputVector parts[] = {{values, count * sizeof(float)}, {&checksum, sizeof checksum}};

  g_mkdir_with_parents(folder, 0700);
  return graft_file_write_parts(path, parts, G_N_ELEMENTS(parts), GRAFT_WRITE_DISPOSABLE, error);
}
