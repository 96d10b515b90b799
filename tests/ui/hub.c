/* Servers on this computer: a hub that offers one folder as a gated model of any name, and
 * one in place of NVIDIA's. */
#include "driver.h"

#include "base/file.h"

#include <libsoup/soup.h>

#define COMMIT "0123456789012345678901234567890123456789"

static GBytes *
read_model_file(const char *model, const char *folder, const char *name)
{
  g_autofree char *path = g_build_filename(model, folder, name, NULL);
  return graft_file_read(path, 64 * GRAFT_MIB, NULL);
}

static GBytes *
list_folder(const char *model, const char *folder)
{
  g_autofree char *path = g_build_filename(model, folder, NULL);
  g_autoptr(GPtrArray) names = graft_folder_list(path, NULL);
  g_autoptr(json_t) entries = json_array();

  for (guint i = 0; i < names->len; i++) {
    g_autoptr(GBytes) content = read_model_file(model, folder, names->pdata[i]);
    g_autofree char *name = g_build_path("/", folder, names->pdata[i], NULL);
    g_autofree char *hash =
      content != NULL ? g_compute_checksum_for_bytes(G_CHECKSUM_SHA256, content) : NULL;

    if (content != NULL)
      json_array_append_new(entries,
                            json_pack("{s:s, s:s, s:i, s:{s:s}}", "type", "file", "path", name,
                                      "size", (int) g_bytes_get_size(content), "lfs", "oid", hash));
  }

  char *text = graft_json_to_text(entries);
  return g_bytes_new_take(text, strlen(text));
}

static void
on_request(SoupServer *server, SoupServerMessage *message, const char *path, GHashTable *query,
           gpointer model)
{
  static const char revision[] = "{\"sha\": \"" COMMIT "\"}";
  const char *token =
    soup_message_headers_get_one(soup_server_message_get_request_headers(message), "Authorization");
  const char *tree = strstr(path, "/tree/main"), *file = strstr(path, COMMIT);
  g_autoptr(GBytes) body =
    tree != NULL
      ? list_folder(model, tree + strlen("/tree/main") + (tree[strlen("/tree/main")] == '/'))
    : file != NULL ? read_model_file(model, "", file + strlen(COMMIT))
                   : g_bytes_new_static(revision, strlen(revision));

  soup_server_message_set_status(message, g_strcmp0(token, "Bearer hf_test") == 0 ? 200 : 401,
                                 NULL);
  soup_message_body_append_bytes(soup_server_message_get_response_body(message), body);
}

/* Its address goes into the environment @variable. */
static GObject *
serve(SoupServerCallback handler, const char *data, const char *variable)
{
  SoupServer *server = soup_server_new("server-header", "test", NULL);

  soup_server_add_handler(server, NULL, handler, g_strdup(data), g_free);
  g_assert_true(soup_server_listen_local(server, 0, SOUP_SERVER_LISTEN_IPV4_ONLY, NULL));

  GSList *addresses = soup_server_get_uris(server);
  g_autofree char *endpoint = g_uri_to_string(addresses->data);
  g_setenv(variable, endpoint, TRUE);
  g_slist_free_full(addresses, (GDestroyNotify) g_uri_unref);
  return G_OBJECT(server);
}

GObject *
hub_start(const char *model)
{
  g_setenv("HF_HUB_OFFLINE", "0", TRUE);
  g_unsetenv("HF_TOKEN");
  return serve(on_request, model, "HF_ENDPOINT");
}

static void
on_file_request(SoupServer *server, SoupServerMessage *message, const char *path, GHashTable *query,
                gpointer folder)
{
  g_autofree char *file = g_build_filename(folder, path, NULL);
  g_autoptr(GBytes) body = graft_file_read(file, 64 * GRAFT_MIB, NULL);

  soup_server_message_set_status(message, body != NULL ? 200 : 404, NULL);
  if (body != NULL)
    soup_message_body_append_bytes(soup_server_message_get_response_body(message), body);
}

GObject *
nvidia_start(const char *folder)
{
  return serve(on_file_request, folder, "GRAFT_NVIDIA_MIRROR");
}
