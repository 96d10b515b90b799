#include "base/file.h"

#include "base/array.h"
#include "base/format.h"

#include <errno.h>
#include <fcntl.h>
#include <glib/gstdio.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <sys/vfs.h>
#include <unistd.h>

#define MANY_FILES                                                              \
  16 /* for fewer, it is not worth waiting for what other programs have written \
      */
#define UTF8_MARK "\xef\xbb\xbf"

static gboolean
refuse_reading(const char *path, GError **error)
{
  const char *reason = g_strerror(errno);
  return graft_refuse(error, _("Cannot read “%s”: %s. Check its path and permissions."), path,
                      reason);
}

gboolean
graft_fail_writing(const char *path, GError **error)
{
  const char *reason = g_strerror(errno);
  g_set_error(error, GRAFT_ERROR, GRAFT_ERROR_WRITING,
              _("Cannot write “%s”: %s. Check the folder’s permissions and free space."), path,
              reason);
  return FALSE;
}

static gboolean
check_regular(const char *path, gsize limit, GError **error)
{
  GStatBuf status;

  if (g_stat(path, &status) != 0 || g_access(path, R_OK) != 0)
    return refuse_reading(path, error);
  if (!S_ISREG(status.st_mode))
    return graft_refuse(error, _("“%s” is not a regular file. Choose a file."), path);
  return (gsize) status.st_size <= limit ||
         graft_refuse(
           error, _("“%s” is over the limit of %s for its kind. Check that it is the right file."),
           path, graft_format_bytes(limit).text);
}

GBytes *
graft_file_read(const char *path, gsize limit, GError **error)
{
  char *data = NULL;
  gsize size = 0;

  if (!check_regular(path, limit, error) || !g_file_get_contents(path, &data, &size, error))
    return NULL;
  return g_bytes_new_take(data, size);
}

GMappedFile *
graft_file_map(const char *path, GError **error)
{
  return check_regular(path, G_MAXSIZE, error) ? g_mapped_file_new(path, FALSE, error) : NULL;
}

gboolean
graft_check_not_pointer(const void *content, gsize size, GError **error)
{
  return size < 16 || memcmp(content, "version https://", 16) != 0 ||
         graft_refuse(error, _("It is only a Git LFS pointer. Run “git lfs pull” in its folder"));
}

char *
graft_text_decode(GBytes *content, const char *encoding)
{
  gsize size = 0, length = 0;
  const char *data = g_bytes_get_data(content, &size);

  if (size == 0)
    return g_strdup("");
  if (size >= 2 && (memcmp(data, "\xff\xfe", 2) == 0 || memcmp(data, "\xfe\xff", 2) == 0))
    encoding = "UTF-16";
  else if (encoding == NULL || (size >= 3 && memcmp(data, UTF8_MARK, 3) == 0) ||
           g_utf8_validate_len(data, size, NULL))
    encoding = "UTF-8";

  g_autofree char *text = g_convert(data, (gssize) size, "UTF-8", encoding, NULL, &length, NULL);
  if (text == NULL || !g_utf8_validate_len(text, length, NULL))
    return NULL;
  return graft_text_with_line_feeds(text + (g_str_has_prefix(text, UTF8_MARK) ? 3 : 0));
}

gboolean
graft_encoding_exists(const char *name)
{
  g_autoptr(GCharsetConverter) converter = g_charset_converter_new("UTF-8", name, NULL);
  return converter != NULL;
}

char *
graft_file_read_text_as(const char *path, gsize limit, const char *encoding, GError **error)
{
  g_autoptr(GBytes) content = graft_file_read(path, limit, error);
  char *text = content != NULL ? graft_text_decode(content, encoding) : NULL;

  if (content == NULL || text != NULL)
    return text;
  if (encoding != NULL)
    return graft_refuse_null(error, _("“%s” is not text in UTF-8 or %s. Save it as UTF-8."), path,
                             encoding);
  return graft_refuse_null(error, _("“%s” is not text in UTF-8. Save it as UTF-8."), path);
}

char *
graft_file_read_text(const char *path, gsize limit, GError **error)
{
  return graft_file_read_text_as(path, limit, NULL, error);
}

char *
graft_text_with_line_feeds(const char *text)
{
  GString *lines = g_string_sized_new(strlen(text));

  for (const char *at = text; *at != '\0'; at++) {
    if (*at != '\r')
      g_string_append_c(lines, *at);
    else if (at[1] != '\n')
      g_string_append_c(lines, '\n');
  }
  return g_string_free(lines, FALSE);
}

static gboolean
write_all(int fd, const char *data, gsize size)
{
  while (size > 0) {
    gssize written = write(fd, data, size);

    if (written < 0 && errno != EINTR)
      return FALSE;
    data += MAX(written, 0);
    size -= MAX(written, 0);
  }
  return TRUE;
}

/* A rename lasts only once its folder is on the disk. Not every file system can promise that. */
static void
sync_folder(const char *folder)
{
  int fd = g_open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC, 0);

  if (fd >= 0) {
    fsync(fd);
    close(fd);
  }
}

static char *
stage(const char *path, const GOutputVector *parts, gsize n_parts, gboolean syncs, GError **error)
{
  g_autofree char *folder = g_path_get_dirname(path);
  g_autofree char *staged = g_build_filename(folder, ".graft-XXXXXX", NULL);
  GStatBuf old;

  if (g_stat(path, &old) == 0 && !S_ISREG(old.st_mode))
    return graft_refuse_null(error, _("“%s” is not a regular file. Choose a file."), path);

  int fd = g_mkstemp_full(staged, O_WRONLY | O_CLOEXEC, 0666);
  gboolean ok = fd >= 0;

  for (gsize i = 0; ok && i < n_parts; i++)
    ok = write_all(fd, parts[i].buffer, parts[i].size);
  ok = ok && (!syncs || fsync(fd) == 0);

  if (!ok) {
    graft_fail_writing(path, error);
    g_unlink(staged);
  }
  if (fd >= 0)
    close(fd);
  return ok ? g_steal_pointer(&staged) : NULL;
}

char *
graft_file_stage(const char *path, const void *data, gsize size, GError **error)
{
  return stage(path, &(GOutputVector){data, size}, 1, FALSE, error);
}

/* One syncfs() does for all files of a file system, but FUSE does not pass it on. */
static gboolean
sync_one_of_many(int fd, GHashTable *devices)
{
  struct statfs system;
  struct stat status;

  if (fstatfs(fd, &system) != 0 || system.f_type == FUSE_SUPER_MAGIC || fstat(fd, &status) != 0)
    return fsync(fd) == 0;
  return !g_hash_table_add(devices, g_memdup2(&(gint64){(gint64) status.st_dev}, sizeof(gint64))) ||
         syncfs(fd) == 0;
}

gboolean
graft_files_sync(const GPtrArray *paths, GError **error)
{
  g_autoptr(GHashTable) devices = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);

  GRAFT_FOR_EACH (const char, path, paths) {
    int fd = g_open(path, O_RDONLY | O_CLOEXEC, 0);
    gboolean ok =
      (fd >= 0 && (paths->len < MANY_FILES ? fsync(fd) == 0 : sync_one_of_many(fd, devices))) ||
      graft_fail_writing(path, error);

    if (fd >= 0)
      close(fd);
    if (!ok)
      return FALSE;
  }
  return TRUE;
}

gboolean
graft_file_commit(const char *staged, const char *path, GError **error)
{
  if (g_rename(staged, path) == 0)
    return TRUE;
  graft_fail_writing(path, error);
  g_unlink(staged);
  return FALSE;
}

gboolean
graft_file_write_parts(const char *path, const GOutputVector *parts, gsize n_parts,
                       GraftWriteMode mode, GError **error)
{
  g_autofree char *folder = g_path_get_dirname(path);
  g_autofree char *staged = stage(path, parts, n_parts, mode == GRAFT_WRITE_DURABLE, error);

  if (staged == NULL || !graft_file_commit(staged, path, error))
    return FALSE;
  if (mode == GRAFT_WRITE_DURABLE)
    sync_folder(folder);
  return TRUE;
}

gboolean
graft_file_append(const char *path, const char *text, GError **error)
{
  int fd = g_open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
  gboolean ok = (fd >= 0 && write_all(fd, text, strlen(text))) || graft_fail_writing(path, error);

  if (fd >= 0)
    close(fd);
  return ok;
}

gboolean
graft_file_write(const char *path, const void *data, gsize size, GError **error)
{
  return graft_file_write_parts(path, &(GOutputVector){data, size}, 1, GRAFT_WRITE_DURABLE, error);
}

gboolean
graft_folder_make(const char *folder, GError **error)
{
  g_autofree char *probe = g_build_filename(folder, ".graft-XXXXXX", NULL);
  int fd = g_mkdir_with_parents(folder, 0777) == 0 ? g_mkstemp(probe) : -1;

  if (fd < 0) {
    const char *reason = g_strerror(errno);
    return graft_refuse(error, _("Cannot write to the folder “%s”: %s. Choose another folder."),
                        folder, reason);
  }
  close(fd);
  g_unlink(probe);
  return TRUE;
}

static int
compare_names(const void *a, const void *b)
{
  return strcmp(*(const char *const *) a, *(const char *const *) b);
}

GPtrArray *
graft_folder_list(const char *folder, GError **error)
{
  g_autoptr(GDir) dir = g_access(folder, R_OK) == 0 ? g_dir_open(folder, 0, NULL) : NULL;

  if (dir == NULL) {
    refuse_reading(folder, error);
    return NULL;
  }

  GPtrArray *names = g_ptr_array_new_with_free_func(g_free);
  for (const char *name; (name = g_dir_read_name(dir)) != NULL;)
    g_ptr_array_add(names, g_strdup(name));
  g_ptr_array_sort(names, compare_names);
  return names;
}

gboolean
graft_has_extension(const char *name, const char *extensions)
{
  const char *dot = strrchr(name, '.');
  g_autofree char *lower = dot != NULL ? g_ascii_strdown(dot + 1, -1) : NULL;
  g_auto(GStrv) list = g_strsplit(extensions, " ", -1);

  return lower != NULL && g_strv_contains((const char *const *) list, lower);
}

gboolean
graft_path_is_same(const char *first, const char *second)
{
  GStatBuf one, other;

  return g_stat(first, &one) == 0 && g_stat(second, &other) == 0 && one.st_dev == other.st_dev &&
         one.st_ino == other.st_ino;
}

gboolean
graft_path_exists(const char *folder, const char *name)
{
  g_autofree char *path = g_build_filename(folder, name, NULL);
  return g_file_test(path, G_FILE_TEST_EXISTS);
}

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

char *
graft_path_resolve(const char *text, const char *base)
{
  g_autofree char *home =
    g_str_has_prefix(text, "~/") ? g_build_filename(g_get_home_dir(), text + 2, NULL) : NULL;
  return graft_path_absolute(home != NULL ? home : text, base);
}

char *
graft_path_relative_to(const char *folder, const char *path)
{
  gsize length = folder != NULL ? strlen(folder) : 0;

  if (folder != NULL && strncmp(path, folder, length) == 0 &&
      (path[length] == '/' || path[length] == '\0'))
    return g_strconcat(".", path + length, NULL);
  return g_strdup(path);
}

char *
graft_path_key(const char *path)
{
  g_autofree char *absolute = graft_path_absolute(path, NULL);

  return !g_str_is_ascii(absolute) && g_utf8_validate(absolute, -1, NULL)
           ? g_utf8_normalize(absolute, -1, G_NORMALIZE_NFC)
           : g_steal_pointer(&absolute);
}

gboolean
graft_file_copy(const char *from, const char *to, GError **error)
{
  g_autoptr(GMappedFile) file = graft_file_map(from, error);

  return file != NULL && graft_file_write(to, g_mapped_file_get_contents(file),
                                          g_mapped_file_get_length(file), error);
}
