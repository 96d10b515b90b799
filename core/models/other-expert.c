#include "models/other-expert.h"

#include "models/experts.h"
#include "models/single-file.h"

static gboolean
refuse_unnamed_expert(const char *path, const GraftVariant *variants, GError **error)
{
  g_autofree char *names = variants != NULL ? graft_variant_list_supported(variants) : NULL;

  if (names == NULL)
    return graft_refuse(error,
                        _("“%s” is one of two experts, but its name does not say which. Put “high” "
                          "or “low” in the name."),
                        path);
  return graft_refuse(
    error,
    _("“%s” is taken for one of two experts, but its name does not say which. "
      "Put “high” or “low” in the name. If it is another model, set --variant (%s)."),
    path, names);
}

gboolean
graft_model_open_other_expert(GraftModel *model, const char *given, const GraftVariant *variants,
                              GError **error)
{
  int expert = 0;
  g_autofree char *path = graft_expert_partner_path(given, &expert);

  if (path == NULL)
    return refuse_unnamed_expert(given, variants, error);

  gboolean is_alone = !g_file_test(path, G_FILE_TEST_IS_REGULAR);
  if (is_alone) {
    model->stand_in = graft_model_expert(model, !expert);
    model->stand_in_reason =
      g_strdup_printf(_("Only one of two experts is loaded, because there is no file “%s”."), path);
  }

  g_autoptr(GraftSafetensors) file =
    graft_single_file_open(is_alone ? given : path, GRAFT_NETWORK_DENOISER, error);
  g_autoptr(GraftModel) other =
    file != NULL ? graft_single_file_recognise(file, NULL, &(GraftPipelineConfig){0}, error) : NULL;
  if (other == NULL)
    return FALSE;
  if (other->denoiser->class != model->denoiser->class)
    return graft_refuse(error, _("“%s” and “%s” are not the two experts of one model."), given,
                        path);

  GraftNetwork *own = graft_model_expert(model, expert),
               *partner = graft_model_expert(model, !expert);
  own->config = g_steal_pointer(&model->denoiser->config);
  own->weights = g_steal_pointer(&model->denoiser->weights);
  partner->config = g_steal_pointer(&other->denoiser->config);
  partner->weights = g_steal_pointer(&other->denoiser->weights);
  return TRUE;
}

gboolean
graft_model_check_lone_expert(const GraftModel *model, GError **error)
{
  return model->stand_in == NULL ||
         graft_model_trains_expert(model, !graft_expert_of(model, model->stand_in)) ||
         graft_refuse(error,
                      _("%s That one serves the chosen timesteps. Give it as --model, or leave out "
                        "--min-timestep and --max-timestep."),
                      model->stand_in_reason);
}
