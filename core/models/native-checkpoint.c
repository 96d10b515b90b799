#include "models/native-checkpoint.h"

/* An adapter's folder looks like a model's, and does not hold the base that it was trained on. */
static gboolean
check_is_model(const GraftModel *model, const char *prefix, GError **error)
{
  const char *adapted = model->family->lora.native_prefix + strlen(prefix);
  g_autofree char *folder = g_path_get_dirname(model->index->path);

  return !graft_weights_has(model->denoiser->weights, adapted) ||
         graft_refuse(error,
                      _("“%s” holds an adapter, not a model. Give it to --init-lora, and give "
                        "--model the very model that it was trained on."),
                      folder);
}

static gboolean
open_network(GraftModel *model, GraftRepository *repository, int index, gboolean needs_weights,
             GError **error)
{
  const GraftNativeCheckpoint *checkpoint = model->family->native_checkpoint;
  GraftNetwork *network = model->networks[index];
  const GraftNetworkClass *class = network->class;

  network->weights = graft_weights_open(repository, "", "model", checkpoint->prefixes[index],
                                        needs_weights ? error : NULL);
  if (network->weights == NULL && needs_weights)
    return FALSE;
  network->config = graft_config_new(model->index->path, json_object());
  if (network->weights != NULL) {
    if (network == model->denoiser && !check_is_model(model, checkpoint->prefixes[index], error))
      return FALSE;
    graft_weights_map_keys(network->weights,
                           class->lora_keys != NULL ? class->lora_keys : class->file->key_maps[0],
                           network->config->root);
  }
  checkpoint->describe(model->index, network,
                       (GraftConfigInference){network->weights, network->config});
  return graft_config_check(network->config, error);
}

gboolean
graft_native_checkpoint_open(GraftModel *model, GraftRepository *repository, gboolean needs_weights,
                             GError **error)
{
  g_autoptr(GraftConfig) early = graft_config_new(model->index->path, json_object());

  model->family->native_checkpoint->describe(model->index, model->denoiser,
                                             (GraftConfigInference){NULL, early});
  if (!graft_config_check(early, error)) /* before gigabytes are downloaded */
    return FALSE;
  if (!needs_weights)
    graft_repository_stay_offline(repository);
  model->scheduler_config = graft_config_new(model->index->path, json_object());
  for (int i = GRAFT_MAX_NETWORKS; i-- > 0;) /* the denoiser first, which tells an adapter */
    if (model->networks[i] != NULL && graft_model_owns(model, model->networks[i]) &&
        !open_network(model, repository, i, needs_weights, error))
      return FALSE;
  return TRUE;
}
