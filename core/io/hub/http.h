/* Blocking GET requests that keep a token to one origin, retry, and resume files. */
#pragma once

#include "base/progress.h"

typedef struct GraftHttp GraftHttp;

/* @token (or NULL) goes only to the scheme, host and port of @origin, whatever redirects say. */
GraftHttp *graft_http_new(const char *origin, const char *token, const GraftProgress *progress);
void graft_http_free(GraftHttp *http);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftHttp, graft_http_free)

/* The status of the last answer, or 0 if none came or it was the bare one of another host. */
guint graft_http_status(const GraftHttp *http);

/* Why the origin has rejected the token, which is then no longer sent; or NULL. */
const char *graft_http_token_rejection(const GraftHttp *http);

/* @next (or NULL) gets the address of the next page, or NULL if this is the last. */
GBytes *graft_http_get(GraftHttp *http, const char *url, gsize limit, char **next, GError **error);

/* Fills @data with the first @size bytes of a file, and asks for no others. */
gboolean graft_http_get_start(GraftHttp *http, const char *url, void *data, gsize size,
                              GError **error);

/* Appends to the open file @fd what it lacks of its @size bytes. @label names it in progress. */
gboolean graft_http_complete_file(GraftHttp *http, const char *url, int fd, gint64 size,
                                  const char *label, GError **error);
