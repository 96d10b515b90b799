#include "models/single-file.h"

#include "base/file.h"

GraftNetworkConfig
graft_pipeline_config_find(const GraftPipelineConfig *pipeline, const char *name)
{
  const GraftNetworkConfig *network = pipeline->networks;

  while (network->name != NULL && !g_str_equal(network->name, name))
    network++;
  return *network;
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
check_is_whole(const char *path, GraftNetworkRole role, GError **error)
{
  g_autofree char *folder = g_path_get_dirname(path), *parent = g_path_get_dirname(folder);

  if (role == GRAFT_NETWORK_DENOISER && graft_path_exists(folder, "config.json") &&
      graft_is_model_folder(parent))
    return graft_refuse(error, _("“%s” is a single file of a larger model. Give its folder, “%s”."),
                        path, parent);
  if (g_regex_match_simple("(\\.json|-\\d{5}-of-\\d{5}[.\\w]*)$", path, G_REGEX_RAW, 0))
    return graft_refuse(error, _("“%s” is one file of a model. Give its folder, “%s”."), path,
                        folder);
  return TRUE;
}

GraftNetworkLocation
graft_single_file_locate(const GraftSafetensors *file, const GraftFamily *family, int index,
                         const char *usual)
{
  const GraftNetwork *network = &family->networks[index];

  if (family->recognise == NULL)
    return (GraftNetworkLocation){0};
  return graft_network_locate(network->class, file, usual,
                              index > 0 && network[-1].class == network->class);
}

static int
first_index_of(const GraftFamily *family, GraftNetworkRole role)
{
  for (int i = 0; family->networks[i].class != NULL; i++)
    if (family->networks[i].role == role)
      return i;
  return -1;
}

/* A network of this @role, in whichever family. */
static GraftNetworkLocation
locate_any(const GraftSafetensors *file, GraftNetworkRole role)
{
  GraftNetworkLocation location = {0};

  for (const GraftFamily *const *family = graft_families;
       location.marker == NULL && *family != NULL; family++)
    if (first_index_of(*family, role) >= 0)
      location = graft_single_file_locate(file, *family, first_index_of(*family, role), NULL);
  return location;
}

GraftSafetensors *
graft_single_file_open(const char *path, GraftNetworkRole role, GError **error)
{
  g_autoptr(GraftSafetensors) file =
    check_is_whole(path, role, error) ? graft_safetensors_open(path, error) : NULL;

  if (file == NULL)
    return NULL;

  GraftNetworkLocation location = locate_any(file, role);
  g_autofree char *prefix =
    location.marker != NULL ? g_strndup(location.marker->name, location.prefix) : NULL;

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
      role == GRAFT_NETWORK_DENOISER
        ? _("“%s” is a LoRA, not a model. Give the model that it was made for.")
        : _("“%s” is a LoRA, not a part of a model. Check --vae and --text-encoder."),
      path);
  return g_steal_pointer(&file);
}

static gboolean
refuse_unknown(const GraftSafetensors *file, GError **error)
{
  gboolean vae = locate_any(file, GRAFT_NETWORK_VAE).marker != NULL;
  gboolean text_encoder = locate_any(file, GRAFT_NETWORK_TEXT_ENCODER).marker != NULL;

  if (vae == text_encoder || has_name_like(file, NULL, "^model\\.diffusion_model\\."))
    return graft_refuse(error,
                        _("“%s” is not a model of a family that Graft can train. Choose one of the "
                          "families that the manual lists."),
                        file->path);
  if (vae)
    return graft_refuse(error, _("“%s” is only a VAE. Give it as --vae, and a model as --model."),
                        file->path);
  return graft_refuse(
    error, _("“%s” is only a text encoder. Give it as --text-encoder, and a model as --model."),
    file->path);
}

GraftModel *
graft_single_file_recognise(const GraftSafetensors *file, const GraftModel *lender,
                            GraftPipelineConfig *pipeline, GError **error)
{
  for (const GraftFamily *const *each = graft_families; *each != NULL; each++) {
    const GraftFamily *family = *each;
    GraftNetworkLocation location = graft_single_file_locate(
      file, family, first_index_of(family, GRAFT_NETWORK_DENOISER), "model.diffusion_model.");

    if (location.marker == NULL)
      continue;

    g_autoptr(GraftModel) model = graft_model_new(family, NULL, lender);
    if (!graft_network_read_file(model->denoiser, location, NULL, error))
      return NULL;

    GraftConfigInference denoiser = {model->denoiser->weights, model->denoiser->config};
    if (!family->recognise(denoiser, file, pipeline))
      continue;

    GraftNetworkConfig known = graft_pipeline_config_find(pipeline, model->denoiser->name);
    graft_infer_assume(denoiser, graft_constants(known.constants));
    model->index = graft_config_new(file->path, graft_constants(pipeline->index));
    model->scheduler_config = graft_config_new(file->path, graft_constants(pipeline->scheduler));
    return graft_config_check(denoiser.config, error) ? g_steal_pointer(&model) : NULL;
  }
  refuse_unknown(file, error);
  return NULL;
}
