#include "io/hub/http.h"

#include "base/format.h"
#include "build-config.h"

#include <errno.h>
#include <libsoup/soup.h>
#include <math.h>
#include <unistd.h>

#define MAX_REDIRECTS 10
#define MAX_EXPLANATION 300 /* characters */
#define CHUNK (1 << 18)

/* Seconds for which attempts may bring nothing. */
#define DOWNLOAD_PATIENCE 900
#define SILENT_PATIENCE 20 /* for a caller that cannot say that it is waiting, such as a plan */
#define OFFLINE_PATIENCE 2 /* before any server has answered: a wrong address, or no network */
#define LONGEST_PAUSE 30

static gint has_been_online;

struct GraftHttp {
  SoupSession *session;
  GUri *origin;
  char *authorization, *token_rejection;
  const GraftProgress *progress;
  GError *outage; /* that has outlasted the patience: later requests fail with it at once */

  /* Of the last attempt. */
  guint status;
  gboolean is_from_storage; /* a host that the origin redirected to, and that gave no reason */
  double retry_after;       /* seconds that the server has asked for, or 0 */
  gboolean is_final;        /* trying again would not help */
};

GraftHttp *
graft_http_new(const char *origin, const char *token, const GraftProgress *progress)
{
  GraftHttp *http = g_new0(GraftHttp, 1);

  http->session =
    soup_session_new_with_options("user-agent", "graft/" GRAFT_VERSION, "timeout", 60U, NULL);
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
  g_free(http->token_rejection);
  g_clear_error(&http->outage);
  g_free(http);
}

guint
graft_http_status(const GraftHttp *http)
{
  return http->is_from_storage ? 0 : http->status;
}

const char *
graft_http_token_rejection(const GraftHttp *http)
{
  return http->token_rejection;
}

static gboolean
is_origin(const GraftHttp *http, GUri *uri)
{
  return http->origin != NULL &&
         g_strcmp0(g_uri_get_scheme(uri), g_uri_get_scheme(http->origin)) == 0 &&
         g_strcmp0(g_uri_get_host(uri), g_uri_get_host(http->origin)) == 0 &&
         g_uri_get_port(uri) == g_uri_get_port(http->origin);
}

/* Of bytes, with both ends. A last one of -1 is the file's last. */
#define WHOLE ((SoupRange){0, -1})

static SoupMessage *
new_request(const GraftHttp *http, const char *url, SoupRange range)
{
  gboolean web = g_str_has_prefix(url, "https://") || g_str_has_prefix(url, "http://");
  SoupMessage *message = web ? soup_message_new(SOUP_METHOD_GET, url) : NULL;

  if (message == NULL)
    return NULL;

  SoupMessageHeaders *headers = soup_message_get_request_headers(message);
  soup_message_add_flags(message, SOUP_MESSAGE_NO_REDIRECT);
  if (http->authorization != NULL && is_origin(http, soup_message_get_uri(message)))
    soup_message_headers_replace(headers, "Authorization", http->authorization);
  if (range.start > 0 || range.end >= 0)
    soup_message_headers_set_range(headers, range.start, range.end);
  return message;
}

/* The first group of @pattern in the response's header @name, or NULL. */
static char *
match_header(SoupMessage *message, const char *name, const char *pattern)
{
  const char *value =
    soup_message_headers_get_list(soup_message_get_response_headers(message), name);
  g_autoptr(GRegex) regex = g_regex_new(pattern, G_REGEX_RAW | G_REGEX_CASELESS, 0, NULL);
  g_autoptr(GMatchInfo) match = NULL;

  return value != NULL && g_regex_match(regex, value, 0, &match) ? g_match_info_fetch(match, 1)
                                                                 : NULL;
}

/* Retry-After is in seconds or a date. The hub's RateLimit says when its window ends. */
static double
read_retry_after(SoupMessage *message)
{
  g_autofree char *text = match_header(message, "Retry-After", "(.+)");
  g_autoptr(GDateTime) date = text != NULL ? soup_date_time_new_from_http_string(text) : NULL;

  if (date != NULL)
    return (double) g_date_time_to_unix(date) - (double) g_get_real_time() / G_USEC_PER_SEC;
  if (text == NULL)
    text = match_header(message, "RateLimit", "\\br=0;\\s*t=(\\d+)");
  return text != NULL ? (double) g_ascii_strtoull(text, NULL, 10) : 0;
}

/* With the hub's own words, if it gives any. They may go to a terminal, so they are made plain. */
static char *
describe_answer(SoupMessage *message)
{
  guint status = soup_message_get_status(message);
  g_autofree char *words = match_header(message, "X-Error-Message", "(.+)");
  g_autofree char *plain = g_utf8_make_valid(words != NULL ? words : "", -1);

  if (words == NULL)
    return g_strdup_printf(_("the server answered %u (%s)"), status,
                           status == 429 ? "Too Many Requests" : soup_status_get_phrase(status));
  if (g_utf8_strlen(plain, -1) > MAX_EXPLANATION)
    *g_utf8_offset_to_pointer(plain, MAX_EXPLANATION) = '\0';
  for (char *at = plain; *at != '\0'; at = g_utf8_next_char(at))
    if (g_unichar_iscntrl(g_utf8_get_char(at)))
      memset(at, ' ', g_utf8_next_char(at) - at);
  return g_strdup_printf(_("the server answered %u, “%s”"), status, plain);
}

static gboolean
is_transient(guint status)
{
  return status == SOUP_STATUS_REQUEST_TIMEOUT || status == 429 ||
         (SOUP_STATUS_IS_SERVER_ERROR(status) && status != SOUP_STATUS_NOT_IMPLEMENTED);
}

/* What a network shows until one logs in. Nothing that Graft asks for is a web page, and this one
 * must not overwrite what has arrived. */
static gboolean
is_login_page(SoupMessage *message)
{
  const char *type =
    soup_message_headers_get_content_type(soup_message_get_response_headers(message), NULL);
  return soup_message_get_status(message) == SOUP_STATUS_OK && g_strcmp0(type, "text/html") == 0;
}

static char *
resolve(const char *base, const char *reference)
{
  return g_uri_resolve_relative(base, reference, G_URI_FLAGS_ENCODED | G_URI_FLAGS_PARSE_RELAXED,
                                NULL);
}

/* A @range of the body of @url, or all of it if the status is 200. @answered gets the
 * message that it belongs to. */
static GInputStream *
open_body(GraftHttp *http, const char *url, SoupRange range, SoupMessage **answered, GError **error)
{
  g_autofree char *address = g_strdup(url);

  http->retry_after = 0;
  http->is_final = TRUE;
  if (http->outage != NULL)
    return graft_fail_null(error, "%s", http->outage->message);
  for (int hop = 0; address != NULL && hop <= MAX_REDIRECTS; hop++) {
    g_autoptr(SoupMessage) message = new_request(http, address, range);

    http->status = 0;
    http->is_from_storage = FALSE;
    if (message == NULL)
      return graft_fail_null(error, _("“%s” is not a web address"), address);

    g_autoptr(GInputStream) body =
      soup_session_send(http->session, message, graft_progress_cancellable(http->progress), error);
    if (body == NULL) {
      http->is_final = FALSE;
      return NULL;
    }

    const char *location =
      soup_message_headers_get_one(soup_message_get_response_headers(message), "Location");
    http->status = soup_message_get_status(message);
    if (is_login_page(message)) {
      http->is_final = FALSE;
      return graft_fail_null(error, _("a web page came in place of the file"));
    }
    g_atomic_int_set(&has_been_online, TRUE);
    if (SOUP_STATUS_IS_SUCCESSFUL(http->status)) {
      http->is_final = FALSE;
      *answered = g_steal_pointer(&message);
      return g_steal_pointer(&body);
    }

    if (SOUP_STATUS_IS_REDIRECTION(http->status) && location != NULL) {
      g_autofree char *previous = address;
      address = resolve(previous, location);
    } else if (http->status == SOUP_STATUS_UNAUTHORIZED && http->authorization != NULL &&
               is_origin(http, soup_message_get_uri(message))) {
      /* The hub rejects a stale token even for a public model, which needs none. */
      http->token_rejection = describe_answer(message);
      g_clear_pointer(&http->authorization, g_free);
    } else {
      g_autofree char *answer = describe_answer(message);

      /* A signed address can expire, and the next attempt gets a new one. */
      http->is_from_storage =
        !is_origin(http, soup_message_get_uri(message)) &&
        soup_message_headers_get_one(soup_message_get_response_headers(message),
                                     "X-Error-Message") == NULL;
      http->is_final = !is_transient(http->status) &&
                       !(http->is_from_storage && http->status == SOUP_STATUS_FORBIDDEN);
      http->retry_after = read_retry_after(message);
      return graft_fail_null(error, "%s", answer);
    }
  }
  return graft_fail_null(error, _("its redirects lead nowhere"));
}

/* Attempts that have brought nothing, one after another. */
typedef struct {
  int failures;
  gint64 since;
  gint64 done, total; /* bytes, for progress */
} Retries;

static double
find_patience(const GraftHttp *http)
{
  const char *stated = g_getenv("GRAFT_DOWNLOAD_PATIENCE");
  double most =
    stated != NULL && *stated != '\0' ? g_ascii_strtod(stated, NULL) : DOWNLOAD_PATIENCE;

  if (!g_atomic_int_get(&has_been_online))
    return MIN(most, OFFLINE_PATIENCE);
  return http->progress != NULL && http->progress->report != NULL ? most
                                                                  : MIN(most, SILENT_PATIENCE);
}

/* Pauses before the next attempt, twice as long each time or as the server asks. If there is to be
 * none, it fails with the @cause. */
static gboolean
back_off(GraftHttp *http, Retries *retries, const GError *cause, GError **error)
{
  gint64 now = g_get_monotonic_time();

  if (retries->failures++ == 0)
    retries->since = now;

  double left = find_patience(http) - (double) (now - retries->since) / G_USEC_PER_SEC;
  double pause = MIN(ldexp(0.125, MIN(retries->failures, 10)), MIN(LONGEST_PAUSE, left));
  if (http->is_final || graft_error_is_cancelled(cause)) {
    g_propagate_error(error, g_error_copy(cause));
    return FALSE;
  }
  if (left <= 0 || http->retry_after > left) {
    g_autofree char *wait = graft_format_duration(http->retry_after);

    (void) graft_fail(&http->outage,
                      http->retry_after > 0 ? _("%s, and asks for a pause of %s") : "%s%.0s",
                      cause->message, wait);
    return graft_fail(error, "%s", http->outage->message);
  }

  if (retries->failures == 1) {
    g_autofree char *notice =
      g_strdup_printf(_("The download was interrupted, and is tried again: %s"), cause->message);

    graft_progress_notify(http->progress, notice);
  }

  gint64 end = now + (gint64) (MAX(pause, http->retry_after) * G_USEC_PER_SEC);
  for (; now < end; now = g_get_monotonic_time()) {
    g_autofree char *detail = g_strdup_printf(
      _("trying again in %d s: %s"), (int) ((end - now) / G_USEC_PER_SEC + 1), cause->message);

    if (!graft_progress_report(http->progress, GRAFT_PHASE_DOWNLOADING, retries->done,
                               retries->total, detail, error))
      return FALSE;
    g_usleep(MIN(end - now, G_USEC_PER_SEC / 4));
  }
  return TRUE;
}

static GBytes *
read_page(GraftHttp *http, const char *url, gsize limit, char **next, GError **error)
{
  g_autoptr(SoupMessage) message = NULL;
  g_autoptr(GInputStream) body = open_body(http, url, WHOLE, &message, error);
  g_autofree char *data = g_malloc(limit + 1);
  gsize size = 0;

  if (body == NULL || !g_input_stream_read_all(body, data, limit + 1, &size,
                                               graft_progress_cancellable(http->progress), error))
    return NULL;
  http->is_final = size > limit;
  if (size > limit)
    return graft_fail_null(error, _("the answer is too long"));
  if ((goffset) size <
      soup_message_headers_get_content_length(soup_message_get_response_headers(message)))
    return graft_fail_null(error, _("the connection closed early"));

  g_autofree char *link = match_header(message, "Link", "<([^>]*)>[^,]*;\\s*rel=\"?next\\b");
  if (next != NULL)
    *next = link != NULL ? resolve(url, link) : NULL;
  return g_bytes_new(data, size);
}

GBytes *
graft_http_get(GraftHttp *http, const char *url, gsize limit, char **next, GError **error)
{
  for (Retries retries = {0};;) {
    g_autoptr(GError) cause = NULL;
    GBytes *page = read_page(http, url, limit, next, &cause);

    if (page != NULL || !back_off(http, &retries, cause, error))
      return page;
  }
}

static gboolean
read_start(GraftHttp *http, const char *url, void *data, gsize size, GError **error)
{
  g_autoptr(SoupMessage) message = NULL;
  g_autoptr(GInputStream) body =
    open_body(http, url, (SoupRange){0, (goffset) size - 1}, &message, error);
  gsize count = 0;

  return body != NULL &&
         g_input_stream_read_all(body, data, size, &count,
                                 graft_progress_cancellable(http->progress), error) &&
         (count == size || graft_fail(error, _("the connection closed early")));
}

gboolean
graft_http_get_start(GraftHttp *http, const char *url, void *data, gsize size, GError **error)
{
  for (Retries retries = {0};;) {
    g_autoptr(GError) cause = NULL;

    if (read_start(http, url, data, size, &cause))
      return TRUE;
    if (!back_off(http, &retries, cause, error))
      return FALSE;
  }
}

static gboolean
receive(GraftHttp *http, const char *url, int fd, gint64 size, const char *label, GError **error)
{
  gint64 have = lseek(fd, 0, SEEK_END);
  g_autoptr(SoupMessage) message = NULL;
  g_autoptr(GInputStream) body = open_body(http, url, (SoupRange){have, -1}, &message, error);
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
    if (pwrite(fd, chunk, count, have) != count) {
      http->is_final = TRUE;
      g_set_error_literal(error, GRAFT_ERROR, GRAFT_ERROR_WRITING, g_strerror(errno));
      return FALSE;
    }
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
  for (Retries retries = {.done = lseek(fd, 0, SEEK_END), .total = size}; retries.done < size;) {
    g_autoptr(GError) cause = NULL;

    if (receive(http, url, fd, size, label, &cause))
      break;
    if (lseek(fd, 0, SEEK_END) > retries.done)
      retries = (Retries){.done = lseek(fd, 0, SEEK_END), .total = size};
    if (!back_off(http, &retries, cause, error))
      return FALSE;
  }
  return TRUE;
}
