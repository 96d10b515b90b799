#include "models/single-file.h"

#include "base/file.h"
#include "models/model.h"

void
graft_pipeline_config_clear(GraftPipelineConfig *pipeline)
{
  g_clear_pointer(&pipeline->index, json_decref);
  g_clear_pointer(&pipeline->scheduler, json_decref);
}

/* If @prefix is not NULL, only the names of the network under it count. */
static gboolean
has_name_like(const GraftSafetensors *file, const char *prefix, const char *pattern)
{
  g_autoptr(GRegex) regex = g_regex_new(pattern, G_REGEX_RAW, 0, NULL);

  for (guint i = 0; i < file->tensors->len; i++) {
    const char *name = ((const GraftStoredTensor *) file->tensors->pdata[i])->name;

    if (g_regex_match(regex, name, 0, NULL) &&
        (prefix == NULL || (g_str_has_prefix(name, prefix) && !graft_is_leftover(name))))
      return TRUE;
  }
  return FALSE;
}

static gboolean
check_is_whole(const char *path, GraftNetworkRole part, GError **error)
{
  g_autofree char *folder = g_path_get_dirname(path), *parent = g_path_get_dirname(folder);

  if (part == GRAFT_NETWORK_DENOISER && graft_path_exists(folder, "config.json") &&
      graft_path_exists(parent, "model_index.json"))
    return graft_refuse(error, _("“%s” is a single file of a larger model. Give its folder, “%s”."),
                        path, parent);
  if (g_regex_match_simple("(\\.json|-\\d{5}-of-\\d{5}[.\\w]*)$", path, G_REGEX_RAW, 0))
    return graft_refuse(error, _("“%s” is one file of a model. Give its folder, “%s”."), path,
                        folder);
  return TRUE;
}

/* Where a network is in a file. */
typedef struct {
  const GraftStoredTensor *mark; /* NULL if it is not there */
  gsize prefix;                  /* the length of what comes before its names */
  const GraftKeyMap *key_map;
} Location;

static Location
match_mark(const GraftStoredTensor *tensor, const GraftNetworkFile *network, char **marks)
{
  for (int i = 0; marks[i] != NULL; i++) {
    gsize prefix = strlen(tensor->name) - strlen(marks[i]);

    if (g_str_has_suffix(tensor->name, marks[i]) &&
        (prefix == 0 || tensor->name[prefix - 1] == '.'))
      return (Location){tensor, prefix, network->key_maps[i]};
  }
  return (Location){0};
}

/* The narrower first, then the shorter prefix, then native names. */
static int
compare_locations(const void *a, const void *b)
{
  const Location *first = a, *second = b;
  gint64 larger =
    graft_shape_elements(first->mark->shape) - graft_shape_elements(second->mark->shape);

  if (larger != 0)
    return larger > 0 ? 1 : -1;
  if (first->prefix != second->prefix)
    return first->prefix > second->prefix ? 1 : -1;
  return (first->key_map == NULL) - (second->key_map == NULL);
}

/* A merge may hold several networks of a kind. One under the @usual prefix, which may be NULL, is
 * preferred. Otherwise, of a family's two text encoders of one kind, the second is the widest. */
static Location
locate(const GraftSafetensors *file, const GraftFamily *family, GraftNetworkRole part,
       const char *usual)
{
  const GraftNetworkFile *network = family->files != NULL ? family->files->parts[part] : NULL;

  if (network == NULL)
    return (Location){0};

  g_autoptr(GArray) found = g_array_new(FALSE, FALSE, sizeof(Location));
  g_auto(GStrv) marks = g_new0(char *, G_N_ELEMENTS(network->key_maps) + 1);

  for (int i = 0; i == 0 || network->key_maps[i - 1] != NULL; i++)
    marks[i] = graft_key_map_apply(network->key_maps[i], NULL, network->mark).name;
  for (guint i = 0; i < file->tensors->len; i++) {
    Location location = match_mark(file->tensors->pdata[i], network, marks);

    if (location.mark != NULL && !graft_is_leftover(location.mark->name))
      g_array_append_val(found, location);
  }
  g_array_sort(found, compare_locations);
  for (guint i = 0; usual != NULL && i < found->len; i++)
    if (g_str_has_prefix(g_array_index(found, Location, i).mark->name, usual))
      return g_array_index(found, Location, i);

  if (part == GRAFT_NETWORK_SECOND_TEXT_ENCODER && network == family->files->parts[part - 1])
    return found->len > 1 ? g_array_index(found, Location, found->len - 1) : (Location){0};
  return found->len > 0 ? g_array_index(found, Location, 0) : (Location){0};
}

/* What comes before the names of @part, in whichever family; NULL if the file has no such part. */
static char *
find_prefix(const GraftSafetensors *file, GraftNetworkRole part)
{
  for (const GraftFamily *const *family = graft_families; *family != NULL; family++) {
    Location location = locate(file, *family, part, NULL);

    if (location.mark != NULL)
      return g_strndup(location.mark->name, location.prefix);
  }
  return NULL;
}

GraftSafetensors *
graft_single_file_open(const char *path, GraftNetworkRole part, GError **error)
{
  g_autoptr(GraftSafetensors) file =
    check_is_whole(path, part, error) ? graft_safetensors_open(path, error) : NULL;

  if (file == NULL)
    return NULL;

  g_autofree char *prefix = find_prefix(file, part);
  /* A ControlNet may be made of LoRAs, so it comes first. */
  if (has_name_like(file, prefix,
                    "(^|\\.)(control_model|controlnet_\\w+|control_layers|zero_convs)\\."))
    return graft_refuse_null(error,
                             _("“%s” is a ControlNet, not a model. Give the model that it was "
                               "made for."),
                             path);
  if (prefix == NULL &&
      has_name_like(file, NULL, "[._](lora[._](A|B|up|down)|lokr_w1|hada_w1_a)\\b"))
    return graft_refuse_null(
      error,
      part == GRAFT_NETWORK_DENOISER
        ? _("“%s” is a LoRA, not a model. Give the model that it was made for.")
        : _("“%s” is a LoRA, not a part of a model. Check --vae and --text-encoder."),
      path);
  return g_steal_pointer(&file);
}

gboolean
graft_single_file_has(const GraftSafetensors *file, const GraftFamily *family,
                      GraftNetworkRole part)
{
  return locate(file, family, part, NULL).mark != NULL;
}

void
graft_single_file_add_stated(json_t *config, const GraftSafetensors *file, const char *folder)
{
  const char *text = graft_safetensors_metadata(file, "config");
  g_autoptr(json_t) stated = text != NULL ? json_loads(text, 0, NULL) : NULL;

  json_object_update(config, json_object_get(stated, folder));
}

/* What is wrong with the shapes stays in the config. */
static gboolean
measure(const GraftSafetensors *file, const GraftFamily *family, GraftNetworkRole part,
        Location location, const json_t *known, GraftPart *result, GError **error)
{
  const GraftNetworkFile *network = family->files->parts[part];
  g_autofree char *prefix = g_strndup(location.mark->name, location.prefix);

  result->weights = graft_weights_open_within(file->path, prefix, error);
  if (result->weights == NULL)
    return FALSE;
  result->config =
    graft_config_new(file->path, known != NULL ? json_deep_copy(known) : json_object());
  graft_single_file_add_stated(result->config->root, file, family->parts[part].folder);
  graft_weights_map_keys(result->weights, location.key_map, result->config->root);
  if (network->rename_keys != NULL)
    network->rename_keys(result->weights);
  network->measure((GraftConfigInference){result->weights, result->config});
  return TRUE;
}

gboolean
graft_single_file_read(const GraftSafetensors *file, const GraftFamily *family,
                       GraftNetworkRole part, const char *usual, const json_t *known,
                       GraftPart *result, GError **error)
{
  Location location = locate(file, family, part, usual);

  if (location.mark != NULL)
    return measure(file, family, part, location, known, result, error) &&
           graft_config_check(result->config, error);
  if (part == GRAFT_NETWORK_VAE)
    return graft_refuse(error, _("“%s” holds no VAE that fits this model. Check --vae."),
                        file->path);
  if (part == GRAFT_NETWORK_IMAGE_ENCODER)
    return graft_refuse(
      error, _("“%s” holds no image encoder that fits this model. Check --image-encoder."),
      file->path);
  return graft_refuse(
    error, _("“%s” holds no text encoder that fits this model. Check --text-encoder."), file->path);
}

static gboolean
refuse_unknown(const GraftSafetensors *file, GError **error)
{
  gboolean vae = FALSE, text_encoder = FALSE;

  for (const GraftFamily *const *family = graft_families; *family != NULL; family++) {
    vae |= graft_single_file_has(file, *family, GRAFT_NETWORK_VAE);
    text_encoder |= graft_single_file_has(file, *family, GRAFT_NETWORK_TEXT_ENCODER);
  }
  if (vae == text_encoder || has_name_like(file, NULL, "^model\\.diffusion_model\\."))
    return graft_refuse(error,
                        _("“%s” is no model of a family that Graft can train. Choose one of the "
                          "families that the manual lists."),
                        file->path);
  if (vae)
    return graft_refuse(error, _("“%s” is only a VAE. Give it as --vae, and a model as --model."),
                        file->path);
  return graft_refuse(
    error, _("“%s” is only a text encoder. Give it as --text-encoder, and a model as --model."),
    file->path);
}

const GraftFamily *
graft_single_file_recognise(const GraftSafetensors *file, GraftPipelineConfig *pipeline,
                            GraftPart *denoiser, GError **error)
{
  for (const GraftFamily *const *family = graft_families; *family != NULL; family++) {
    Location location = locate(file, *family, GRAFT_NETWORK_DENOISER, "model.diffusion_model.");

    if (location.mark == NULL)
      continue;
    if (!measure(file, *family, GRAFT_NETWORK_DENOISER, location, NULL, denoiser, error))
      return NULL;

    GraftConfigInference measured = {denoiser->weights, denoiser->config};
    if ((*family)->files->recognise(measured, file, pipeline)) {
      if (pipeline->constants[GRAFT_NETWORK_DENOISER] != NULL)
        graft_infer_assume(measured, graft_constants(pipeline->constants[GRAFT_NETWORK_DENOISER]));
      return graft_config_check(denoiser->config, error) ? *family : NULL;
    }
    graft_part_clear(denoiser);
  }
  refuse_unknown(file, error);
  return NULL;
}
