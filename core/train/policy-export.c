#include "train/policy-export.h"

#include "base/file.h"
#include "models/policy.h"
#include "train/lora-file.h"
#include "train/policy-settings.h"

/* Takes @value. YAML's readers read JSON too. */
static gboolean
write_json(const char *folder, const char *name, json_t *value, GError **error)
{
  g_autoptr(json_t) taken = value;
  g_autofree char *path = g_build_filename(folder, name, NULL);
  g_autofree char *text = graft_json_to_text(taken);

  return graft_folder_make(folder, error) && graft_file_write(path, text, strlen(text), error);
}

gboolean
graft_policy_export(const GraftSetup *setup, int step, GError **error)
{
  const GraftModel *model = setup->model;
  const GraftRobot *robot = setup->pictures.main->robot;
  g_autofree char *folder = g_build_filename(setup->options->output, "policy", NULL);
  g_autofree char *settings = g_build_filename(folder, "experiment_cfg", NULL);
  g_autofree char *tensors = g_build_filename(folder, "model.safetensors", NULL);
  g_autofree char *base = g_path_is_absolute(setup->options->model)
                            ? g_path_get_basename(setup->options->model)
                            : g_strdup(setup->options->model);

  return write_json(folder, "config.json",
                    model->family->policy->describe_adapter(model, setup->lora, base), error) &&
         write_json(settings, "metadata.json", graft_policy_statistics(robot), error) &&
         write_json(settings, "conf.yaml", graft_policy_transforms(robot, base), error) &&
         graft_lora_file_save(setup, step, tensors, error);
}
