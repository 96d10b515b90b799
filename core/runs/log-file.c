#include "runs/log-file.h"

#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <glib/gstdio.h>
#include <unistd.h>

void
graft_journal_open(GraftJournal *journal, char *path)
{
  GStatBuf status;

  *journal = (GraftJournal){path, g_open(path, O_RDONLY | O_CLOEXEC, 0), g_string_new(NULL),
                            g_stat(path, &status) == 0 ? status.st_size : 0, FALSE};
}

void
graft_journal_clear(GraftJournal *journal)
{
  if (journal->path != NULL && journal->fd >= 0)
    close(journal->fd);
  g_clear_pointer(&journal->path, g_free);
  if (journal->waiting != NULL)
    g_string_free(g_steal_pointer(&journal->waiting), TRUE);
}

void
graft_journal_move(GraftJournal *journal, const char *folder)
{
  g_autofree char *old = journal->path;

  if (old != NULL)
    journal->path = g_build_filename(folder, strrchr(old, '/') + 1, NULL);
}

static gboolean
restore(GraftJournal *journal, GError **error)
{
  g_autoptr(GMappedFile) old = g_mapped_file_new_from_fd(journal->fd, FALSE, NULL);

  if (old == NULL)
    return TRUE; /* the lines to come are still worth having */
  if (!graft_file_write(journal->path, g_mapped_file_get_contents(old),
                        g_mapped_file_get_length(old), error))
    return FALSE;
  close(journal->fd);
  journal->fd = g_open(journal->path, O_RDONLY | O_CLOEXEC, 0);
  return TRUE;
}

gboolean
graft_journal_flush(GraftJournal *journal, GError **error)
{
  if (!g_file_test(journal->path, G_FILE_TEST_EXISTS) && !restore(journal, error))
    return FALSE;
  if (journal->waiting->len == 0)
    return TRUE;
  if (journal->failed && truncate(journal->path, journal->size) != 0 && errno != ENOENT)
    return graft_fail_writing(journal->path, error);
  journal->failed = !graft_file_append(journal->path, journal->waiting->str, error);
  if (!journal->failed) {
    journal->size += (goffset) journal->waiting->len;
    g_string_truncate(journal->waiting, 0);
  }
  return !journal->failed;
}
