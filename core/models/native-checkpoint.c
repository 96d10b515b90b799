#include "models/native-checkpoint.h"

#include "models/model.h"

const GraftFamily *
graft_native_checkpoint_recognise(const GraftConfig *config)
{
  const char *type = graft_json_get_string(config->root, "model_type");

  for (const GraftFamily *const *family = graft_families; *family != NULL; family++)
    if ((*family)->native_checkpoint != NULL &&
        g_strcmp0((*family)->native_checkpoint->model_type, type) == 0)
      return *family;
  return NULL;
}

/* An adapter's folder looks like a model's, and does not hold the base that it was trained on. */
static gboolean
check_is_model(const GraftModel *model, const GraftWeights *denoiser, GError **error)
{
  const char *adapted =
    model->family->lora.native_prefix +
    strlen(model->family->native_checkpoint->parts[GRAFT_NETWORK_DENOISER].prefix);
  g_autofree char *folder = g_path_get_dirname(model->index->path);

  return !graft_weights_has(denoiser, adapted) ||
         graft_refuse(error,
                      _("“%s” holds an adapter, not a model. Give it to --init-lora, and give "
                        "--model the very model that it was trained on."),
                      folder);
}

static gboolean
open_part(GraftModel *model, GraftRepository *repository, GraftNetworkRole kind,
          gboolean needs_weights, GError **error)
{
  const GraftNativeCheckpoint *native_checkpoint = model->family->native_checkpoint;
  const GraftKeyMap *key_map = model->family->parts[kind].native;
  GraftPart *part = &model->parts[kind];

  part->weights =
    graft_weights_open(repository, "", model->family->parts[kind].stem,
                       native_checkpoint->parts[kind].prefix, needs_weights ? error : NULL);
  if (part->weights == NULL && needs_weights)
    return FALSE;
  part->config = graft_config_new(model->index->path, json_object());
  if (part->weights != NULL) {
    if (kind == GRAFT_NETWORK_DENOISER && !check_is_model(model, part->weights, error))
      return FALSE;
    graft_weights_map_keys(part->weights,
                           key_map != NULL ? key_map
                                           : native_checkpoint->parts[kind].network->key_maps[0],
                           part->config->root);
  }
  native_checkpoint->describe(model->index, kind,
                              (GraftConfigInference){part->weights, part->config});
  return graft_config_check(part->config, error);
}

gboolean
graft_native_checkpoint_open(GraftModel *model, GraftRepository *repository, GraftNetworkRole first,
                             gboolean needs_weights, GError **error)
{
  g_autoptr(GraftConfig) early = graft_config_new(model->index->path, json_object());

  model->family->native_checkpoint->describe(model->index, GRAFT_NETWORK_DENOISER,
                                             (GraftConfigInference){NULL, early});
  if (!graft_config_check(early, error)) /* before gigabytes are downloaded */
    return FALSE;
  if (!needs_weights)
    graft_repository_stay_offline(repository);
  model->scheduler = graft_config_new(model->index->path, json_object());
  for (int part = GRAFT_NETWORK_DENOISER; part >= (int) first; part--)
    if (model->family->parts[part].folder != NULL &&
        !open_part(model, repository, part, needs_weights, error))
      return FALSE;
  return TRUE;
}
