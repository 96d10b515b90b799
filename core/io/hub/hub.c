#include "io/hub/hub.h"

#include "base/file.h"
#include "io/hub/download.h"
#include "io/json.h"

#include <errno.h>
#include <glib/gstdio.h>
#include <unistd.h>

#define MAX_ANSWER_BYTES (16 * GRAFT_MIB)
#define MAX_PAGES 1000

typedef struct {
  gint64 size;
  char hash[65]; /* SHA-256 for a large file, and Git's SHA-1 for the others */
} RemoteFile;

struct GraftHub {
  char *id, *endpoint;
  char *storage, *locks; /* this repository's folders in the cache */
  const GraftProgress *progress;
  GraftHttp *http;
  char *commit;
  char *token_source;   /* a variable or a file; NULL without a token */
  GHashTable *files;    /* path → RemoteFile */
  GHashTable *listings; /* folder → the names of its files */
};

static const char *
setting(const char *name)
{
  const char *value = g_getenv(name);
  return value != NULL && *value != '\0' ? value : NULL;
}

/* A path from the environment, where ~ may stand unexpanded; or else @name in @parent. */
static char *
path_setting(const char *variable, const char *parent, const char *name)
{
  const char *value = setting(variable);

  if (value == NULL)
    return g_build_filename(parent, name, NULL);
  return g_str_has_prefix(value, "~/") ? g_build_filename(g_get_home_dir(), value + 2, NULL)
                                       : g_canonicalize_filename(value, NULL);
}

static char *
in_home(const char *variable, const char *name)
{
  g_autofree char *home = path_setting("HF_HOME", g_get_user_cache_dir(), "huggingface");
  return path_setting(variable, home, name);
}

char *
graft_hub_cache_folder(void)
{
  return in_home("HF_HUB_CACHE", "hub");
}

static char *
find_token(char **source)
{
  g_autofree char *path = in_home("HF_TOKEN_PATH", "token");
  g_autofree char *token = setting("HF_TOKEN") != NULL ? g_strdup(setting("HF_TOKEN"))
                                                       : graft_file_read_text(path, 4096, NULL);

  if (token == NULL || *g_strstrip(token) == '\0' || strpbrk(token, "\r\n") != NULL)
    return NULL;
  *source = g_strdup(setting("HF_TOKEN") != NULL ? "HF_TOKEN" : path);
  return g_steal_pointer(&token);
}

gboolean
graft_hub_save_token(const char *token, GError **error)
{
  g_autofree char *path = in_home("HF_TOKEN_PATH", "token"), *folder = g_path_get_dirname(path);
  g_autofree char *trimmed = g_strstrip(g_strdup(token));

  if (*trimmed == '\0')
    return graft_refuse(error, _("The token is empty. Paste the text that starts with hf_."));
  if (!g_regex_match_simple("^[!-~]{1,1000}$", trimmed, G_REGEX_RAW, 0))
    return graft_refuse(error, _("That is not a token. Paste the text that starts with hf_."));
  /* Newer versions of GLib give the new file the permissions of the old. */
  if (g_file_test(path, G_FILE_TEST_IS_REGULAR) && g_chmod(path, 0600) != 0)
    return graft_fail_writing(path, error);
  return graft_folder_make(folder, error) &&
         g_file_set_contents_full(path, trimmed, -1, G_FILE_SET_CONTENTS_CONSISTENT, 0600, error);
}

gboolean
graft_hub_remove_token(GError **error)
{
  g_autofree char *path = in_home("HF_TOKEN_PATH", "token");
  return g_unlink(path) == 0 || errno == ENOENT || graft_fail_writing(path, error);
}

char *
graft_hub_token_source(void)
{
  char *source = NULL;

  g_free(find_token(&source));
  return source;
}

GraftHub *
graft_hub_new(const char *id, const GraftProgress *progress)
{
  GraftHub *hub = g_new0(GraftHub, 1);
  g_autofree char *cache = graft_hub_cache_folder();
  g_autoptr(GString) name = g_string_new(id);

  g_string_replace(name, "/", "--", 0);
  g_string_prepend(name, "models--");
  hub->id = g_strdup(id);
  hub->endpoint =
    g_strdup(setting("HF_ENDPOINT") != NULL ? setting("HF_ENDPOINT") : "https://huggingface.co");
  if (g_str_has_suffix(hub->endpoint, "/"))
    *strrchr(hub->endpoint, '/') = '\0';
  hub->storage = g_build_filename(cache, name->str, NULL);
  hub->locks = g_build_filename(cache, ".locks", name->str, NULL);
  hub->progress = progress;
  hub->files = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
  hub->listings =
    g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify) g_ptr_array_unref);
  return hub;
}

void
graft_hub_free(GraftHub *hub)
{
  g_clear_pointer(&hub->http, graft_http_free);
  g_hash_table_unref(hub->files);
  g_hash_table_unref(hub->listings);
  g_free(hub->token_source);
  g_free(hub->id);
  g_free(hub->endpoint);
  g_free(hub->storage);
  g_free(hub->locks);
  g_free(hub->commit);
  g_free(hub);
}

char *
graft_hub_cached_snapshot(const GraftHub *hub)
{
  g_autofree char *ref = g_build_filename(hub->storage, "refs", "main", NULL);
  g_autofree char *commit =
    hub->commit != NULL ? g_strdup(hub->commit) : graft_file_read_text(ref, 128, NULL);

  if (commit == NULL || !graft_is_hash(g_strstrip(commit), 40))
    return NULL;
  return g_build_filename(hub->storage, "snapshots", commit, NULL);
}

static gboolean
explain_refusal(const GraftHub *hub, const GError *cause, GError **error)
{
  const char *rejection = graft_http_token_rejection(hub->http);

  if (rejection != NULL)
    return graft_refuse(
      error,
      _("The hub refuses access to “%s”, and rejects the token in %s: %s. Check "
        "the name, and replace the token with a new one from %s/settings/tokens."),
      hub->id, hub->token_source, rejection, hub->endpoint);
  if (hub->token_source != NULL)
    return graft_refuse(
      error,
      _("The hub refuses access to “%s” with the token in %s: %s. Accept the "
        "model’s terms at %s/%s, and check that the token may read gated models."),
      hub->id, hub->token_source, cause->message, hub->endpoint, hub->id);
  return graft_refuse(
    error,
    _("“%s” is not a folder, and the hub refuses access to it: %s. Check the name. If the model is "
      "gated or private, accept its terms at %s/%s and put your access token in HF_TOKEN."),
    hub->id, cause->message, hub->endpoint, hub->id);
}

static gboolean
explain(const GraftHub *hub, const GError *cause, GError **error)
{
  guint status = graft_http_status(hub->http);

  if (graft_error_is_cancelled(cause)) {
    g_propagate_error(error, g_error_copy(cause));
    return FALSE;
  }
  if (g_error_matches(cause, GRAFT_ERROR, GRAFT_ERROR_WRITING))
    return graft_fail(
      error,
      _("Cannot keep the download of “%s”: %s. Free some space, or point HF_HOME at "
        "another disk, then try again: downloads resume."),
      hub->id, cause->message);
  if (status == 401 || status == 403)
    return explain_refusal(hub, cause, error);
  if (status == 404)
    return graft_refuse(
      error, _("“%s” is neither a folder nor a complete model at %s: %s. Check the name."), hub->id,
      hub->endpoint, cause->message);
  if (status == 0)
    return graft_fail(error,
                      _("Cannot download “%s” from %s: %s. Check the name and the connection, then "
                        "try again: downloads resume."),
                      hub->id, hub->endpoint, cause->message);
  return graft_fail(error,
                    _("Cannot download “%s” from %s: %s. Try again later: downloads resume."),
                    hub->id, hub->endpoint, cause->message);
}

/* @next is as for graft_http_get(). */
static json_t *
ask(GraftHub *hub, const char *url, char **next, GError **error)
{
  g_autoptr(GError) cause = NULL;
  g_autoptr(GBytes) answer = graft_http_get(hub->http, url, MAX_ANSWER_BYTES, next, &cause);
  json_t *parsed = answer != NULL
                     ? json_loadb(g_bytes_get_data(answer, NULL), g_bytes_get_size(answer), 0, NULL)
                     : NULL;

  if (parsed == NULL && cause == NULL)
    (void) graft_fail(&cause, _("its answer is not a hub’s"));
  if (parsed == NULL)
    explain(hub, cause, error);
  return parsed;
}

static gboolean
find_commit(GraftHub *hub, GError **error)
{
  const char *offline = setting("HF_HUB_OFFLINE");

  if (hub->commit != NULL)
    return TRUE;
  if (offline != NULL &&
      g_regex_match_simple("^(1|on|yes|true)$", offline, G_REGEX_CASELESS | G_REGEX_RAW, 0))
    return graft_refuse(error,
                        _("“%s” is not wholly on this computer, and HF_HUB_OFFLINE forbids "
                          "downloading it. Unset that variable, or give a folder."),
                        hub->id);
  if (hub->http == NULL) {
    g_autofree char *token = find_token(&hub->token_source);
    hub->http = graft_http_new(hub->endpoint, token, hub->progress);
  }

  g_autofree char *url = g_strconcat(hub->endpoint, "/api/models/", hub->id, NULL);
  g_autoptr(json_t) model = ask(hub, url, NULL, error);
  if (model == NULL)
    return FALSE;
  if (!graft_is_hash(graft_json_get_string(model, "sha"), 40))
    return graft_fail(error, _("%s names no commit for “%s”. Check HF_ENDPOINT."), hub->endpoint,
                      hub->id);
  hub->commit = g_strdup(graft_json_get_string(model, "sha"));
  return TRUE;
}

static void
add_entries(GraftHub *hub, const json_t *entries, GPtrArray *names)
{
  json_t *entry;
  gsize index;

  json_array_foreach (entries, index, entry) {
    const json_t *large = json_object_get(entry, "lfs");
    const char *path = graft_json_get_string(entry, "path");
    const char *hash = graft_json_get_string(json_is_object(large) ? large : entry, "oid");
    RemoteFile file = {.size = json_integer_value(json_object_get(entry, "size"))};

    if (g_strcmp0(graft_json_get_string(entry, "type"), "file") != 0 || path == NULL ||
        file.size < 0)
      continue;
    if (graft_is_hash(hash, json_is_object(large) ? 64 : 40))
      g_strlcpy(file.hash, hash, sizeof file.hash);
    g_hash_table_insert(hub->files, g_strdup(path), g_memdup2(&file, sizeof file));
    g_ptr_array_add(names, g_path_get_basename(path));
  }
}

GPtrArray *
graft_hub_list(GraftHub *hub, const char *folder, GError **error)
{
  GPtrArray *known = g_hash_table_lookup(hub->listings, folder);

  if (known != NULL)
    return g_ptr_array_ref(known);
  if (!find_commit(hub, error))
    return NULL;

  /* Mirrors list branches but not commits. Should main move meanwhile, the hashes will tell. */
  g_autofree char *url =
    g_build_path("/", hub->endpoint, "api/models", hub->id, "tree/main", folder, NULL);
  g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);

  for (int page = 0; url != NULL; page++) {
    if (page == MAX_PAGES)
      return graft_fail_null(error, _("%s lists “%s” in more than %d pages. Check HF_ENDPOINT."),
                             hub->endpoint, hub->id, MAX_PAGES);

    g_autofree char *address = g_steal_pointer(&url);
    g_autoptr(json_t) entries = ask(hub, address, &url, error);
    if (entries == NULL)
      return NULL;
    add_entries(hub, entries, names);
  }
  g_hash_table_insert(hub->listings, g_strdup(folder), g_ptr_array_ref(names));
  return g_steal_pointer(&names);
}

static gboolean
link_snapshot(const GraftHub *hub, const char *path, const char *blob, GError **error)
{
  g_autofree char *link = g_build_filename(hub->storage, "snapshots", hub->commit, path, NULL);
  g_autofree char *parent = g_path_get_dirname(link);
  g_autoptr(GString) target = g_string_new("../../blobs");

  for (const char *at = path; (at = strchr(at, '/')) != NULL; at++)
    g_string_prepend(target, "../");
  g_string_append(target, strrchr(blob, '/'));

  if (!graft_folder_make(parent, error))
    return FALSE;
  if (g_file_test(link, G_FILE_TEST_EXISTS))
    return TRUE;
  g_unlink(link); /* it may dangle */
  /* A disk without links holds the file itself. */
  return symlink(target->str, link) == 0 || errno == EEXIST || g_rename(blob, link) == 0 ||
         graft_fail_writing(link, error);
}

/* Until its terms are accepted, a gated repository lists files without their hashes. Only a request
 * for the file brings the reason. */
static gboolean
explain_withheld(GraftHub *hub, const char *url, const char *path, GError **error)
{
  g_autoptr(GError) cause = NULL;
  g_autoptr(GBytes) answer = graft_http_get(hub->http, url, 0, NULL, &cause);

  if (answer == NULL && graft_http_status(hub->http) / 100 != 2)
    return explain(hub, cause, error);
  return graft_refuse(error,
                      _("The hub withholds “%s”. Accept the model’s terms at %s/%s and put your "
                        "access token in HF_TOKEN."),
                      path, hub->endpoint, hub->id);
}

/* A listed file that the hub gives, or NULL. In either case @url gets its address. */
static const RemoteFile *
find_file(GraftHub *hub, const char *path, char **url, GError **error)
{
  g_autofree char *escaped = g_uri_escape_string(path, "/", FALSE);
  const RemoteFile *file = g_hash_table_lookup(hub->files, path);

  *url = g_strjoin("/", hub->endpoint, hub->id, "resolve", hub->commit, escaped, NULL);
  if (file != NULL && file->hash[0] != '\0')
    return file;
  explain_withheld(hub, *url, path, error);
  return NULL;
}

static gboolean
write_ref(const GraftHub *hub, GError **error)
{
  g_autofree char *refs = g_build_filename(hub->storage, "refs", NULL);
  g_autofree char *ref = g_build_filename(refs, "main", NULL);

  return graft_folder_make(refs, error) &&
         graft_file_write(ref, hub->commit, strlen(hub->commit), error);
}

gboolean
graft_hub_fetch(GraftHub *hub, const char *folder, const char *name, GError **error)
{
  g_autofree char *path = g_build_path("/", folder, name, NULL), *url = NULL;
  const RemoteFile *file = find_file(hub, path, &url, error);

  if (file == NULL)
    return FALSE;

  g_autofree char *blobs = g_build_filename(hub->storage, "blobs", NULL);
  g_autofree char *blob = g_build_filename(blobs, file->hash, NULL);
  g_autofree char *lock = g_strdup_printf("%s/%s.lock", hub->locks, file->hash);
  g_autoptr(GError) cause = NULL;

  if (!graft_folder_make(blobs, error) || !graft_folder_make(hub->locks, error))
    return FALSE;
  if (!graft_download(hub->http, (GraftDownload){url, path, file->size, file->hash}, blob, lock,
                      hub->progress, &cause))
    return explain(hub, cause, error);
  return link_snapshot(hub, path, blob, error) && write_ref(hub, error);
}

GBytes *
graft_hub_fetch_start(GraftHub *hub, const char *folder, const char *name, gsize count,
                      gint64 *size, GError **error)
{
  g_autofree char *path = g_build_path("/", folder, name, NULL), *url = NULL;
  const RemoteFile *file = find_file(hub, path, &url, error);

  if (file == NULL)
    return NULL;
  *size = file->size;
  count = MIN(count, (gsize) file->size);

  g_autofree char *data = g_malloc(count);
  g_autoptr(GError) cause = NULL;

  if (count > 0 && !graft_http_get_start(hub->http, url, data, count, &cause)) {
    explain(hub, cause, error);
    return NULL;
  }
  return write_ref(hub, error) ? g_bytes_new_take(g_steal_pointer(&data), count) : NULL;
}
