#include "train/journal.h"

#include "base/file.h"

#include <errno.h>
#include <glib/gstdio.h>
#include <unistd.h>

void
graft_journal_open(GraftJournal *journal, char *path)
{
  GStatBuf status;

  *journal = (GraftJournal){path, g_string_new(NULL),
                            g_stat(path, &status) == 0 ? status.st_size : 0, FALSE};
}

void
graft_journal_clear(GraftJournal *journal)
{
  g_clear_pointer(&journal->path, g_free);
  if (journal->waiting != NULL)
    g_string_free(g_steal_pointer(&journal->waiting), TRUE);
}

gboolean
graft_journal_flush(GraftJournal *journal, GError **error)
{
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
