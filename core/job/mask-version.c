#include "job/mask-version.h"

#include "base/file.h"
#include "dataset/bucket.h"

#include <glib/gstdio.h>

typedef struct {
  guint32 level : 8, count : 24;
} Run;

G_STATIC_ASSERT(GRAFT_MASK_DETAIL *GRAFT_MASK_DETAIL < 1 << 24);

struct GraftMaskVersion {
  /* A file as it was found, which undoing restores to the byte; */
  char *path;
  GraftDigest digest;
  GMutex lock;
  GBytes *content;

  /* or else what was painted, run-length encoded. */
  GraftSize size;
  GArray *runs;
};

GraftMaskVersion *
graft_mask_version_new_for_file(const char *path, GraftDigest digest)
{
  GraftMaskVersion *version = g_atomic_rc_box_new0(GraftMaskVersion);

  version->path = g_strdup(path);
  version->digest = digest;
  g_mutex_init(&version->lock);
  return version;
}

GraftMaskVersion *
graft_mask_version_new(const GraftMask *mask)
{
  GraftMaskVersion *version = graft_mask_version_new_for_file(NULL, (GraftDigest){0});
  gsize count = graft_size_pixels(mask->size);

  g_assert(MAX(mask->size.width, mask->size.height) <= GRAFT_MASK_DETAIL);
  version->size = mask->size;
  version->runs = g_array_new(FALSE, FALSE, sizeof(Run));
  for (gsize start = 0, end = 0; start < count; start = end) {
    while (end < count && mask->levels[end] == mask->levels[start])
      end++;
    g_array_append_vals(version->runs, &(Run){mask->levels[start], end - start}, 1);
  }
  return version;
}

GraftMaskVersion *
graft_mask_version_ref(GraftMaskVersion *version)
{
  return version != NULL ? g_atomic_rc_box_acquire(version) : NULL;
}

static void
version_clear(gpointer data)
{
  GraftMaskVersion *version = data;

  g_free(version->path);
  g_mutex_clear(&version->lock);
  g_clear_pointer(&version->content, g_bytes_unref);
  g_clear_pointer(&version->runs, g_array_unref);
}

void
graft_mask_version_unref(GraftMaskVersion *version)
{
  if (version != NULL)
    g_atomic_rc_box_release_full(version, version_clear);
}

/* Only a file that is about to be replaced @is_kept, since a grid looks at thousands. */
static GBytes *
read_content(GraftMaskVersion *version, gboolean is_kept, GError **error)
{
  G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&version->lock);

  if (version->content != NULL)
    return g_bytes_ref(version->content);

  GBytes *content = graft_file_read(version->path, GRAFT_MAX_IMAGE_BYTES, error);
  if (is_kept && content != NULL)
    version->content = g_bytes_ref(content);
  return content;
}

static gboolean
keep_content(GraftMaskVersion *version, GError **error)
{
  g_autoptr(GBytes) content = read_content(version, TRUE, error);
  return content != NULL;
}

static GraftMask *
expand(const GraftMaskVersion *version)
{
  GraftMask *mask = graft_mask_new(version->size, 0);
  guint8 *levels = mask->levels;

  for (guint i = 0; i < version->runs->len; i++) {
    Run run = g_array_index(version->runs, Run, i);

    memset(levels, run.level, run.count);
    levels += run.count;
  }
  return mask;
}

GraftMask *
graft_mask_version_load(GraftMaskVersion *version, GraftSize size, GError **error)
{
  if (version->runs != NULL) {
    g_autoptr(GraftMask) mask = expand(version);

    return graft_size_equal(mask->size, size) ? g_steal_pointer(&mask)
                                              : graft_mask_scale(mask, size);
  }

  g_autoptr(GBytes) content = read_content(version, FALSE, error);
  return content != NULL ? graft_mask_decode(content, size, error) : NULL;
}

static GBytes *
encode(GraftMaskVersion *version, GraftSize size, GError **error)
{
  g_autoptr(GraftMask) mask = version->runs != NULL ? expand(version) : NULL;

  return mask != NULL ? graft_mask_encode(mask, size) : read_content(version, TRUE, error);
}

static GraftDigest
digest_of(GBytes *content)
{
  return content != NULL ? graft_digest(g_bytes_get_data(content, NULL), g_bytes_get_size(content))
                         : (GraftDigest){0};
}

static gboolean
write_content(const char *path, GBytes *content, GError **error)
{
  g_autofree char *folder = g_path_get_dirname(path);

  if (content == NULL)
    return g_unlink(path) == 0 || errno == ENOENT || graft_fail_writing(path, error);
  g_mkdir_with_parents(folder, 0777);
  return graft_file_write(path, g_bytes_get_data(content, NULL), g_bytes_get_size(content), error);
}

gboolean
graft_mask_version_save(GraftMaskVersion *before, GraftMaskVersion *after, const char *path,
                        GraftSize size, gboolean is_superseded, GError **error)
{
  static GHashTable *left; /* the digest of each file as the last save left it */
  g_autoptr(GBytes) found = NULL, content = NULL;

  if (left == NULL)
    left = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
  if (g_file_test(path, G_FILE_TEST_EXISTS) &&
      (found = graft_file_read(path, GRAFT_MAX_IMAGE_BYTES, error)) == NULL)
    return FALSE;

  GraftDigest digest = digest_of(found), *known = g_hash_table_lookup(left, path);
  if (!graft_digest_equal(digest, before != NULL ? before->digest : (GraftDigest){0}) &&
      (known == NULL || !graft_digest_equal(digest, *known)))
    return graft_refuse(error, _("“%s” was changed by another program, and is left as it is."),
                        path);
  if (before != NULL && before->path != NULL && !keep_content(before, error))
    return FALSE;
  if (!is_superseded) {
    if ((after != NULL && (content = encode(after, size, error)) == NULL) ||
        !write_content(path, content, error))
      return FALSE;
    digest = digest_of(content);
  }
  g_hash_table_insert(left, g_strdup(path), g_memdup2(&digest, sizeof digest));
  return TRUE;
}
