/* A file from the web, which resumes and is checked against its hash. */
#pragma once

#include "io/hub/http.h"

typedef struct {
  const char *url;
  const char *label; /* names it for people */
  gint64 size;
  const char *hash; /* SHA-256, or Git's SHA-1 of a blob */
} GraftDownload;

/* Makes the file @path, by way of PATH.incomplete, unless it is there in the right size. It takes
 * turns with other programs that hold the file @lock. */
gboolean graft_download(GraftHttp *http, GraftDownload download, const char *path, const char *lock,
                        const GraftProgress *progress, GError **error);

/* Hashes from a server become file names, so they must be nothing but hashes. */
gboolean graft_is_hash(const char *text, gsize digits);
