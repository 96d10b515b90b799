#include "runs/log-file.h"

#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <glib/gstdio.h>
#include <unistd.h>

void
graft_log_file_open(GraftLogFile *log, char *path)
{
  GStatBuf status;

  *log = (GraftLogFile){path, g_open(path, O_RDONLY | O_CLOEXEC, 0), g_string_new(NULL),
                        g_stat(path, &status) == 0 ? status.st_size : 0, FALSE};
}

void
graft_log_file_clear(GraftLogFile *log)
{
  if (log->path != NULL && log->fd >= 0)
    close(log->fd);
  g_clear_pointer(&log->path, g_free);
  if (log->waiting != NULL)
    g_string_free(g_steal_pointer(&log->waiting), TRUE);
}

void
graft_log_file_move(GraftLogFile *log, const char *folder)
{
  g_autofree char *old = log->path;

  if (old != NULL)
    log->path = g_build_filename(folder, strrchr(old, '/') + 1, NULL);
}

static gboolean
restore(GraftLogFile *log, GError **error)
{
  g_autoptr(GMappedFile) old = g_mapped_file_new_from_fd(log->fd, FALSE, NULL);

  if (old == NULL)
    return TRUE; /* the lines to come are still worth having */
  if (!graft_file_write(log->path, g_mapped_file_get_contents(old), g_mapped_file_get_length(old),
                        error))
    return FALSE;
  close(log->fd);
  log->fd = g_open(log->path, O_RDONLY | O_CLOEXEC, 0);
  return TRUE;
}

gboolean
graft_log_file_flush(GraftLogFile *log, GError **error)
{
  if (!g_file_test(log->path, G_FILE_TEST_EXISTS) && !restore(log, error))
    return FALSE;
  if (log->waiting->len == 0)
    return TRUE;
  if (log->failed && truncate(log->path, log->size) != 0 && errno != ENOENT)
    return graft_fail_writing(log->path, error);
  log->failed = !graft_file_append(log->path, log->waiting->str, error);
  if (!log->failed) {
    log->size += (goffset) log->waiting->len;
    g_string_truncate(log->waiting, 0);
  }
  return !log->failed;
}
