#include "io/hub/download.h"

#include "base/file.h"
#include "base/host.h"

#include <errno.h>
#include <fcntl.h>
#include <glib/gstdio.h>
#include <sys/file.h>
#include <unistd.h>

typedef struct {
  GraftHttp *http;
  GraftDownload download;
  const char *path;
  const GraftProgress *progress;
} Transfer;

gboolean
graft_is_hash(const char *text, gsize digits)
{
  return text != NULL && strlen(text) == digits && strspn(text, "0123456789abcdef") == digits;
}

static gboolean
check_hash(const Transfer *self, int fd, gboolean *matches, GError **error)
{
  gboolean is_git = strlen(self->download.hash) == 40;
  g_autoptr(GChecksum) checksum = g_checksum_new(is_git ? G_CHECKSUM_SHA1 : G_CHECKSUM_SHA256);
  g_autofree char *git_header = g_strdup_printf("blob %" G_GINT64_FORMAT, self->download.size);
  g_autofree guchar *chunk = g_malloc(GRAFT_MIB);
  gssize count = 0;

  if (is_git)
    g_checksum_update(checksum, (const guchar *) git_header, (gssize) strlen(git_header) + 1);
  for (gint64 at = 0; (count = pread(fd, chunk, GRAFT_MIB, at)) > 0; at += count) {
    g_checksum_update(checksum, chunk, count);
    if (g_cancellable_set_error_if_cancelled(graft_progress_cancellable(self->progress), error))
      return FALSE;
  }
  *matches = g_str_equal(g_checksum_get_string(checksum), self->download.hash);
  return TRUE;
}

static gboolean
fill_partial(const Transfer *self, int fd, gboolean *is_intact, GError **error)
{
  const GraftDownload *download = &self->download;
  gint64 missing = download->size - lseek(fd, 0, SEEK_END);

  if (missing > 0 && (guint64) missing > graft_host_free_disk(self->path)) {
    g_autofree char *amount = g_format_size(missing), *folder = g_path_get_dirname(self->path);

    g_set_error(error, GRAFT_ERROR, GRAFT_ERROR_WRITING, _("“%s” needs %s more in “%s”"),
                download->label, amount, folder);
    return FALSE;
  }
  return graft_http_complete_file(self->http, download->url, fd, download->size, download->label,
                                  error) &&
         check_hash(self, fd, is_intact, error);
}

static gboolean
transfer(const Transfer *self, GError **error)
{
  g_autofree char *partial = g_strconcat(self->path, ".incomplete", NULL);
  int fd = g_open(partial, O_RDWR | O_CREAT | O_CLOEXEC, 0666);

  if (fd < 0)
    return graft_fail_writing(partial, error);

  /* What an earlier call left may be bad, so a resumed file gets a second try, from its start. */
  gboolean resumed = lseek(fd, 0, SEEK_END) > 0, is_intact = FALSE;
  gboolean ok = fill_partial(self, fd, &is_intact, error);
  if (ok && !is_intact && resumed && ftruncate(fd, 0) == 0)
    ok = fill_partial(self, fd, &is_intact, error);
  if (ok && is_intact && (fsync(fd) != 0 || g_rename(partial, self->path) != 0))
    ok = graft_fail_writing(self->path, error);
  close(fd);

  if (ok && !is_intact) {
    g_unlink(partial);
    return graft_fail(error, _("“%s” arrived with the wrong hash, and was discarded"),
                      self->download.label);
  }
  return ok;
}

gboolean
graft_download(GraftHttp *http, GraftDownload download, const char *path, const char *lock,
               const GraftProgress *progress, GError **error)
{
  int fd = g_open(lock, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  gboolean ok = fd >= 0 || graft_fail_writing(lock, error);
  GStatBuf status;

  while (ok && flock(fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    g_usleep(100 * G_TIME_SPAN_MILLISECOND);
    ok = graft_progress_report(progress, GRAFT_PHASE_DOWNLOADING, 0, download.size, download.label,
                               error);
  }
  ok = ok && ((g_stat(path, &status) == 0 && status.st_size == download.size) ||
              transfer(&(Transfer){http, download, path, progress}, error));
  if (fd >= 0)
    close(fd);
  return ok;
}
