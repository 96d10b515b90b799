/* Blocking GET requests that keep a token to one origin, and files that resume. */
#pragma once

#include "base/progress.h"

typedef struct GraftHttp GraftHttp;

/* @token (or NULL) goes only to the scheme, host and port of @origin, whatever redirects say. */
GraftHttp *graft_http_new(const char *origin, const char *token, const GraftProgress *progress);
void graft_http_free(GraftHttp *http);

/* The status of the last answer, or 0 if none came. */
guint graft_http_status(const GraftHttp *http);

GBytes *graft_http_get(GraftHttp *http, const char *url, gsize limit, GError **error);

/* Appends to the open file @fd what it lacks of its @size bytes. @label names it in progress. */
gboolean graft_http_complete_file(GraftHttp *http, const char *url, int fd, gint64 size,
                                  const char *label, GError **error);
