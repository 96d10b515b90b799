#include "dataset/cache-space.h"

#include "base/file.h"
#include "base/format.h"
#include "dataset/cache.h"
#include "io/weights/conversion.h"

#include <errno.h>
#include <fcntl.h>
#include <glib/gstdio.h>
#include <sys/file.h>
#include <unistd.h>

#define DEFAULT_LIMIT_GIB 20
#define MAX_LIMIT_GIB 1e6

/* A hidden file is being written, and a new lease is about to be locked. After so long without a
 * change, they are what a crash left. */
#define GRACE (10 * G_TIME_SPAN_MINUTE)

/* The names that Graft gives, from each cache's folder on. Any of these folders may be a link to
 * one that holds other things too. */
#define UNFINISHED "\\.graft-[[:alnum:]]+"
#define ENTRY_NAMES "[0-9a-f]{2}/([0-9a-f]{30}|" UNFINISHED ")"
#define WEIGHTS_NAMES "[0-9a-f]{32}\\.(repacked|int8|fp8|nf4)|" UNFINISHED
#define LEASE_NAMES "graft-[[:alnum:]]{6}"

typedef struct {
  char *path;
  guint64 bytes;
  gint64 used; /* its time of modification, which a cache hit renews */
  gboolean hidden;
} File;

struct GraftCacheLease {
  char *path;
  int fd;
};

char *
graft_cache_home(void)
{
  return g_build_filename(g_get_user_cache_dir(), "graft", NULL);
}

static char *
leases_folder(void)
{
  g_autofree char *home = graft_cache_home();
  return g_build_filename(home, "leases", NULL);
}

static void
file_clear(gpointer file)
{
  g_free(((File *) file)->path);
}

/* Those in @folder whose path from @start on matches. Links are neither followed nor listed. */
static void
add_files(GArray *files, const char *folder, gsize start, const GRegex *names)
{
  g_autoptr(GDir) dir = g_dir_open(folder, 0, NULL);

  for (const char *name; dir != NULL && (name = g_dir_read_name(dir)) != NULL;) {
    g_autofree char *path = g_build_filename(folder, name, NULL);
    GStatBuf status;

    if (g_lstat(path, &status) != 0)
      continue;
    if (S_ISDIR(status.st_mode) && strlen(path + start) == 2) {
      add_files(files, path, start, names);
    } else if (S_ISREG(status.st_mode) && g_regex_match(names, path + start, 0, NULL)) {
      File file = {g_steal_pointer(&path), status.st_size,
                   status.st_mtim.tv_sec * G_USEC_PER_SEC + status.st_mtim.tv_nsec / 1000,
                   *name == '.'};
      g_array_append_val(files, file);
    }
  }
}

/* Takes @folder. */
static GArray *
list_files(char *folder, const char *names)
{
  g_autofree char *pattern = g_strdup_printf("\\A(%s)\\z", names);
  g_autoptr(GRegex) regex = g_regex_new(pattern, G_REGEX_RAW, 0, NULL);
  GArray *files = g_array_new(FALSE, FALSE, sizeof(File));

  g_array_set_clear_func(files, file_clear);
  add_files(files, folder, strlen(folder) + 1, regex);
  g_free(folder);
  return files;
}

static guint64
add_up(const GArray *files)
{
  guint64 bytes = 0;

  for (guint i = 0; i < files->len; i++)
    bytes += g_array_index(files, File, i).bytes;
  return bytes;
}

GraftCacheUse
graft_cache_measure(void)
{
  g_autoptr(GArray) encoded = list_files(graft_cache_folder(), ENTRY_NAMES);
  g_autoptr(GArray) weights = list_files(graft_conversion_folder(), WEIGHTS_NAMES);

  return (GraftCacheUse){add_up(encoded), add_up(weights), encoded->len};
}

static char *
settings_path(void)
{
  return g_build_filename(g_get_user_config_dir(), "graft", "settings.ini", NULL);
}

static gboolean
parse_limit(const char *text, double *gib)
{
  return text != NULL && graft_parse_double(text, gib) && *gib >= 0 && *gib <= MAX_LIMIT_GIB;
}

double
graft_cache_limit(GError **error)
{
  g_autofree char *path = settings_path();
  g_autofree char *content = graft_file_read_text(path, GRAFT_MIB, NULL);
  g_autoptr(GKeyFile) settings = g_key_file_new();
  gboolean readable = content != NULL && g_key_file_load_from_data(settings, content, -1, 0, NULL);
  g_autofree char *text = g_key_file_get_value(settings, "Cache", "limit", NULL);
  double gib = 0;

  if (parse_limit(text, &gib))
    return gib;
  if (text != NULL || (!readable && g_file_test(path, G_FILE_TEST_EXISTS)))
    g_set_error(error, GRAFT_ERROR, GRAFT_ERROR_INPUT,
                _("“%s” holds no valid limit for the cache. Set the limit again."), path);
  return DEFAULT_LIMIT_GIB;
}

gboolean
graft_cache_set_limit(const char *text, GError **error)
{
  g_autofree char *path = settings_path(), *folder = g_path_get_dirname(path);
  double gib = 0;

  if (!parse_limit(text, &gib))
    return graft_refuse(error, _("“%s” is not a size. Give a number of GiB, such as 20."), text);

  g_autofree char *content = g_strdup_printf("[Cache]\nlimit=%s\n", graft_format_double(gib).text);
  g_mkdir_with_parents(folder, 0700);
  return graft_file_write(path, content, strlen(content), error);
}

/* A locked file, so the file system's own clock dates it and it ends with its process. */
GraftCacheLease *
graft_cache_lease_new(void)
{
  g_autofree char *folder = leases_folder(), *path = g_build_filename(folder, "graft-XXXXXX", NULL);
  int fd =
    g_mkdir_with_parents(folder, 0700) == 0 ? g_mkstemp_full(path, O_RDWR | O_CLOEXEC, 0600) : -1;

  if (fd < 0)
    return NULL;
  flock(fd, LOCK_EX);
  return g_memdup2(&(GraftCacheLease){g_steal_pointer(&path), fd}, sizeof(GraftCacheLease));
}

void
graft_cache_lease_free(GraftCacheLease *lease)
{
  g_unlink(lease->path);
  close(lease->fd);
  g_free(lease->path);
  g_free(lease);
}

static gboolean
is_recent(const File *file)
{
  return file->used > g_get_real_time() - GRACE;
}

/* When the oldest one that is still held began. */
static gint64
oldest_lease(void)
{
  g_autoptr(GArray) leases = list_files(leases_folder(), LEASE_NAMES);
  gint64 oldest = G_MAXINT64;

  for (guint i = 0; i < leases->len; i++) {
    const File *lease = &g_array_index(leases, File, i);
    int fd = g_open(lease->path, O_RDONLY | O_CLOEXEC, 0);

    if (fd < 0)
      continue;
    if (flock(fd, LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK)
      oldest = MIN(oldest, lease->used);
    else if (!is_recent(lease))
      g_unlink(lease->path);
    close(fd);
  }
  return oldest;
}

static int
compare_use(const void *a, const void *b)
{
  const File *first = a, *second = b;
  return (first->used > second->used) - (first->used < second->used);
}

/* Keeps what was used since @leased. Folders stay, since a run may be about to write in one. */
static gboolean
shrink(GArray *files, guint64 limit, gint64 leased, GError **error)
{
  guint64 bytes = add_up(files);
  gboolean ok = TRUE;

  g_array_sort(files, compare_use);
  for (guint i = 0; i < files->len && (bytes > limit || limit == 0); i++) {
    const File *file = &g_array_index(files, File, i);

    if (file->used >= leased || (file->hidden && is_recent(file)))
      continue;
    if (g_unlink(file->path) == 0 || errno == ENOENT)
      bytes -= file->bytes;
    else if (ok)
      ok = graft_fail_writing(file->path, error);
  }
  return ok;
}

void
graft_cache_trim(void)
{
  g_autoptr(GArray) entries = list_files(graft_cache_folder(), ENTRY_NAMES);
  shrink(entries, (guint64) (graft_cache_limit(NULL) * (1 << 30)), oldest_lease(), NULL);
}

/* Under the lock of io/weights/conversion.c, whose file stays. While a run converts, all of them
 * stay. */
static gboolean
clear_weights(GError **error)
{
  g_autofree char *folder = graft_conversion_folder(),
                  *lock = g_build_filename(folder, "lock", NULL);
  int fd = g_open(lock, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  gboolean ok = TRUE;

  if (fd < 0)
    return errno == ENOENT || errno == ENOTDIR || graft_fail_writing(lock, error);
  if (flock(fd, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) {
    g_autoptr(GArray) files = list_files(g_steal_pointer(&folder), WEIGHTS_NAMES);

    ok = shrink(files, 0, G_MAXINT64, error);
  }
  close(fd);
  return ok;
}

gboolean
graft_cache_clear(GError **error)
{
  g_autoptr(GArray) entries = list_files(graft_cache_folder(), ENTRY_NAMES);
  return shrink(entries, 0, oldest_lease(), error) && clear_weights(error);
}
