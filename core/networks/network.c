#include "networks/network.h"

GraftNetwork *
graft_network_new(const GraftNetwork *description)
{
  return memcpy(g_malloc0(description->class->size), description, sizeof *description);
}

void
graft_network_free(GraftNetwork *network)
{
  if (network->class->clear != NULL)
    network->class->clear(network);
  g_clear_pointer(&network->conversion, graft_conversion_free);
  g_clear_pointer(&network->weights, graft_weights_free);
  g_clear_pointer(&network->config, graft_config_free);
  g_free(network);
}

static GraftNetworkLocation
match_marker(const GraftStoredTensor *tensor, const GraftNetworkFile *format, char **markers)
{
  for (int i = 0; markers[i] != NULL; i++) {
    gsize prefix = strlen(tensor->name) - strlen(markers[i]);

    if (g_str_has_suffix(tensor->name, markers[i]) &&
        (prefix == 0 || tensor->name[prefix - 1] == '.'))
      return (GraftNetworkLocation){tensor, prefix, format->key_maps[i]};
  }
  return (GraftNetworkLocation){0};
}

/* The narrower first, then the shorter prefix, then native names. */
static int
compare_locations(const void *a, const void *b)
{
  const GraftNetworkLocation *first = a, *second = b;
  gint64 larger =
    graft_shape_elements(first->marker->shape) - graft_shape_elements(second->marker->shape);

  if (larger != 0)
    return larger > 0 ? 1 : -1;
  if (first->prefix != second->prefix)
    return first->prefix > second->prefix ? 1 : -1;
  return (first->key_map == NULL) - (second->key_map == NULL);
}

GraftNetworkLocation
graft_network_locate(const GraftNetworkClass *class, const GraftSafetensors *file,
                     const char *usual, gboolean second)
{
  const GraftNetworkFile *format = class->file;
  g_autoptr(GArray) found = g_array_new(FALSE, FALSE, sizeof(GraftNetworkLocation));
  g_auto(GStrv) markers = g_new0(char *, G_N_ELEMENTS(format->key_maps) + 1);

  for (int i = 0; i == 0 || format->key_maps[i - 1] != NULL; i++)
    markers[i] = graft_key_map_apply(format->key_maps[i], NULL, format->marker).name;
  for (guint i = 0; i < file->tensors->len; i++) {
    GraftNetworkLocation location = match_marker(file->tensors->pdata[i], format, markers);

    if (location.marker != NULL && !graft_is_leftover(location.marker->name))
      g_array_append_val(found, location);
  }
  g_array_sort(found, compare_locations);
  for (guint i = 0; usual != NULL && i < found->len; i++)
    if (g_str_has_prefix(g_array_index(found, GraftNetworkLocation, i).marker->name, usual))
      return g_array_index(found, GraftNetworkLocation, i);
  if (found->len < (second ? 2 : 1))
    return (GraftNetworkLocation){0};
  return g_array_index(found, GraftNetworkLocation, second ? found->len - 1 : 0);
}

void
graft_add_stated_config(json_t *config, const GraftSafetensors *file, const char *folder)
{
  const char *text = graft_safetensors_metadata(file, "config");
  g_autoptr(json_t) stated = text != NULL ? json_loads(text, 0, NULL) : NULL;

  json_object_update(config, json_object_get(stated, folder));
}

/* What is wrong with the shapes stays in the config. */
gboolean
graft_network_read_file(GraftNetwork *network, GraftNetworkLocation location, const json_t *known,
                        GError **error)
{
  const GraftSafetensors *file = location.marker->file;
  const GraftNetworkFile *format = network->class->file;
  g_autofree char *prefix = g_strndup(location.marker->name, location.prefix);

  network->weights = graft_weights_open_within(file->path, prefix, error);
  if (network->weights == NULL)
    return FALSE;
  network->config =
    graft_config_new(file->path, known != NULL ? json_deep_copy(known) : json_object());
  graft_add_stated_config(network->config->root, file, network->name);
  graft_weights_map_keys(network->weights, location.key_map, network->config->root);
  if (format->rename_keys != NULL)
    format->rename_keys(network->weights);
  format->infer_config((GraftConfigInference){network->weights, network->config});
  return TRUE;
}

gboolean
graft_network_map_folder(GraftNetwork *network, GraftRepository *repository, const char *folder,
                         GError **error)
{
  network->weights = graft_weights_open(repository, folder, network->class->stem, NULL, error);
  if (network->weights != NULL && network->class->rename_keys != NULL)
    network->class->rename_keys(network->weights);
  return network->weights != NULL;
}

gboolean
graft_network_configure(GraftNetwork *network, GError **error)
{
  network->class->configure(network, network->config);
  return graft_config_check(network->config, error);
}

gboolean
graft_network_check_width(const GraftNetwork *encoder, int width, int wanted, GError **error)
{
  return width == wanted ||
         graft_refuse_option(
           error, g_str_has_suffix(encoder->name, "_2") ? "text-encoder-2" : "text-encoder",
           _("“%s” makes embeddings %d wide, but the denoiser takes %d. Use this model’s own "
             "text encoder."),
           encoder->config->path, width, wanted);
}

static gboolean
open_file(GraftNetwork *network, const char *path, GError **error)
{
  g_autoptr(GraftSafetensors) file = graft_safetensors_open(path, error);

  if (file == NULL)
    return FALSE;
  if (network->class->file == NULL)
    return graft_refuse(error, _("“%s” needs its config.json. Give the folder that has both."),
                        path);

  GraftNetworkLocation location = graft_network_locate(network->class, file, NULL, FALSE);
  if (location.marker == NULL)
    return graft_refuse(error, _("“%s” holds another kind of network. Choose another file."), path);
  return graft_network_read_file(network, location, NULL, error) &&
         graft_network_configure(network, error);
}

/* The config is checked before the weights are downloaded. */
static gboolean
open_folder(GraftNetwork *network, const char *source, const GraftProgress *progress,
            GError **error)
{
  g_autoptr(GraftRepository) repository = graft_repository_open(source, progress, error);

  if (repository != NULL)
    network->config = graft_repository_config(repository, "", "config.json", error);
  return network->config != NULL && graft_network_configure(network, error) &&
         graft_network_map_folder(network, repository, "", error);
}

GraftNetwork *
graft_network_open(const GraftNetwork *description, const char *source, GraftStorage storage,
                   void (*record)(GraftScope scope, gpointer data), gpointer data,
                   const GraftProgress *progress, GError **error)
{
  g_autoptr(GraftNetwork) network = graft_network_new(description);
  g_autoptr(GraftGraph) graph = graft_graph_new(GRAFT_F32);

  if (g_file_test(source, G_FILE_TEST_IS_REGULAR) ? !open_file(network, source, error)
                                                  : !open_folder(network, source, progress, error))
    return NULL;
  network->conversion = graft_conversion_new(storage);
  record(graft_network_scope(network, graph), data);
  if (!graft_graph_check(graph, error) ||
      !graft_conversion_run(network->conversion, progress, error))
    return NULL;
  return g_steal_pointer(&network);
}

GraftScope
graft_network_scope(const GraftNetwork *network, GraftGraph *graph)
{
  return (GraftScope){graph,
                      network->name,
                      .network = network,
                      .weights = network->weights,
                      .assumed = network->published,
                      .conversion = network->conversion};
}

void
graft_network_evict(const GraftNetwork *network)
{
  graft_weights_evict(network->weights);
  graft_conversion_evict(network->conversion);
}

GraftDigest
graft_network_fingerprint(const GraftNetwork *network, GraftDigest before)
{
  return graft_weights_fingerprint(network->weights,
                                   graft_conversion_digest(network->conversion, before));
}

gboolean
graft_network_digest(const GraftNetwork *network, GraftDigest *digest, GCancellable *cancellable,
                     GError **error)
{
  g_autofree char *config = graft_json_to_text(network->config->root);

  *digest = graft_conversion_digest(network->conversion, graft_digest_add_text(*digest, config));
  return graft_weights_digest(network->weights, digest, cancellable, error);
}

GraftNativeName
graft_network_native_name(const GraftNetwork *network, const char *path)
{
  g_autofree char *weight = g_strconcat(path, ".weight", NULL);
  GraftNativeName native =
    graft_key_map_apply(network->class->lora_keys, network->config->root, weight);

  *strrchr(native.name, '.') = '\0';
  return native;
}
