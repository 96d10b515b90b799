/* A log that a run adds lines to. What a full disk refuses waits in memory, and is written when
 * there is room again. */
#pragma once

#include "base/error.h"

typedef struct {
  char *path;
  int fd; /* keeps what was written, should the file be deleted */
  GString *waiting;
  goffset size; /* of the file, without what a failed write left of a line */
  gboolean failed;
} GraftLogFile;

/* Continues the file at @path, which it takes. */
void graft_log_file_open(GraftLogFile *log, char *path);
void graft_log_file_clear(GraftLogFile *log);

/* The file is now in @folder, or is to be made again there. */
void graft_log_file_move(GraftLogFile *log, const char *folder);

/* Writes what has been added to log->waiting. */
gboolean graft_log_file_flush(GraftLogFile *log, GError **error);
