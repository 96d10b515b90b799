#include "io/http.h"

#include "build-config.h"

#include <errno.h>
#include <libsoup/soup.h>
#include <unistd.h>

#define MAX_REDIRECTS 10
#define PATIENCE 4 /* attempts in a row that may bring nothing */
#define CHUNK (1 << 18)

struct GraftHttp {
  SoupSession *session;
  GUri *origin;
  char *authorization;
  const GraftProgress *progress;
  guint status;
};

GraftHttp *
graft_http_new(const char *origin, const char *token, const GraftProgress *progress)
{
  GraftHttp *http = g_new0(GraftHttp, 1);

  http->session =
    soup_session_new_with_options("user-agent", "graft/" GRAFT_VERSION, "timeout", 120U, NULL);
  /* Byte ranges must count the file's own bytes. */
  soup_session_remove_feature_by_type(http->session, SOUP_TYPE_CONTENT_DECODER);
  http->origin = g_uri_parse(origin, SOUP_HTTP_URI_FLAGS, NULL);
  http->authorization = token != NULL ? g_strconcat("Bearer ", token, NULL) : NULL;
  http->progress = progress;
  return http;
}

void
graft_http_free(GraftHttp *http)
{
  soup_session_abort(http->session);
  g_object_unref(http->session);
  g_clear_pointer(&http->origin, g_uri_unref);
  g_free(http->authorization);
  g_free(http);
}

guint
graft_http_status(const GraftHttp *http)
{
  return http->status;
}

static gboolean
is_origin(const GraftHttp *http, GUri *uri)
{
  return http->origin != NULL &&
         g_strcmp0(g_uri_get_scheme(uri), g_uri_get_scheme(http->origin)) == 0 &&
         g_strcmp0(g_uri_get_host(uri), g_uri_get_host(http->origin)) == 0 &&
         g_uri_get_port(uri) == g_uri_get_port(http->origin);
}

static SoupMessage *
new_request(const GraftHttp *http, const char *url, gint64 from)
{
  gboolean web = g_str_has_prefix(url, "https://") || g_str_has_prefix(url, "http://");
  SoupMessage *message = web ? soup_message_new(SOUP_METHOD_GET, url) : NULL;

  if (message == NULL)
    return NULL;

  SoupMessageHeaders *headers = soup_message_get_request_headers(message);
  soup_message_add_flags(message, SOUP_MESSAGE_NO_REDIRECT);
  if (http->authorization != NULL && is_origin(http, soup_message_get_uri(message)))
    soup_message_headers_replace(headers, "Authorization", http->authorization);
  if (from > 0)
    soup_message_headers_set_range(headers, from, -1);
  return message;
}

/* The body of @url from byte @from on, or from its start if the status is 200. */
static GInputStream *
open_body(GraftHttp *http, const char *url, gint64 from, GError **error)
{
  g_autofree char *address = g_strdup(url);

  for (int hop = 0; address != NULL && hop <= MAX_REDIRECTS; hop++) {
    g_autoptr(SoupMessage) message = new_request(http, address, from);

    http->status = 0;
    if (message == NULL)
      return graft_fail_null(error, _("“%s” is not a web address"), address);

    g_autoptr(GInputStream) body =
      soup_session_send(http->session, message, graft_progress_cancellable(http->progress), error);
    if (body == NULL)
      return NULL;

    const char *location =
      soup_message_headers_get_one(soup_message_get_response_headers(message), "Location");
    http->status = soup_message_get_status(message);
    if (SOUP_STATUS_IS_SUCCESSFUL(http->status))
      return g_steal_pointer(&body);
    if (!SOUP_STATUS_IS_REDIRECTION(http->status) || location == NULL)
      return graft_fail_null(error, _("the server answered %u (%s)"), http->status,
                             soup_status_get_phrase(http->status));

    g_autofree char *previous = address;
    address = g_uri_resolve_relative(previous, location,
                                     G_URI_FLAGS_ENCODED | G_URI_FLAGS_PARSE_RELAXED, NULL);
  }
  return graft_fail_null(error, _("its redirects lead nowhere"));
}

GBytes *
graft_http_get(GraftHttp *http, const char *url, gsize limit, GError **error)
{
  g_autoptr(GInputStream) body = open_body(http, url, 0, error);
  g_autofree char *data = g_malloc(limit + 1);
  gsize size = 0;

  if (body == NULL || !g_input_stream_read_all(body, data, limit + 1, &size,
                                               graft_progress_cancellable(http->progress), error))
    return NULL;
  return size <= limit ? g_bytes_new(data, size)
                       : graft_fail_null(error, _("the answer is too long"));
}

static gboolean
receive(GraftHttp *http, const char *url, int fd, gint64 size, const char *label, GError **error)
{
  gint64 have = lseek(fd, 0, SEEK_END);
  g_autoptr(GInputStream) body = open_body(http, url, have, error);
  g_autofree char *chunk = g_malloc(CHUNK);

  if (body == NULL)
    return FALSE;
  if (http->status != SOUP_STATUS_PARTIAL_CONTENT)
    have = 0;

  while (have < size) {
    gssize count = g_input_stream_read(body, chunk, MIN(CHUNK, size - have),
                                       graft_progress_cancellable(http->progress), error);

    if (count <= 0)
      return count < 0 ? FALSE : graft_fail(error, _("the connection closed early"));
    errno = ENOSPC; /* what a short write means */
    if (pwrite(fd, chunk, count, have) != count)
      return graft_fail(error, "%s", g_strerror(errno));
    have += count;
    if (!graft_progress_report(http->progress, GRAFT_PHASE_DOWNLOADING, have, size, label, error))
      return FALSE;
  }
  return TRUE;
}

gboolean
graft_http_complete_file(GraftHttp *http, const char *url, int fd, gint64 size, const char *label,
                         GError **error)
{
  for (int failures = 0; lseek(fd, 0, SEEK_END) < size;) {
    gint64 before = lseek(fd, 0, SEEK_END);
    g_autoptr(GError) cause = NULL;

    if (receive(http, url, fd, size, label, &cause))
      break;
    failures = lseek(fd, 0, SEEK_END) > before ? 0 : failures + 1;
    if (failures == PATIENCE || graft_error_is_cancelled(cause) ||
        SOUP_STATUS_IS_CLIENT_ERROR(http->status)) {
      g_propagate_error(error, g_steal_pointer(&cause));
      return FALSE;
    }
    g_usleep(failures * G_TIME_SPAN_SECOND / 4);
  }
  return TRUE;
}
