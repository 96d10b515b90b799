#include "train/robot/policy-export.h"

#include "base/file.h"
#include "dataset/robot/robot.h"
#include "lora-files/lora-file.h"
#include "models/policy.h"
#include "runs/run-folder.h"
#include "train/checkpoint/save-lora.h"

#define SETTINGS_KEY "graft.policy"
#define TENSORS "model.safetensors"
#define SETTINGS_NAME "^(\\w+/)?\\w+\\.(json|yaml)\\z" /* which stays within the folder */

void
graft_policy_describe(const GraftSetup *setup, GraftTensorWriter *file)
{
  const char *source = setup->options->model;
  const GraftRobot *robot = graft_collection_robot(setup->data.main);
  g_autofree char *base =
    g_path_is_absolute(source) ? g_path_get_basename(source) : g_strdup(source);
  g_autoptr(json_t) settings =
    setup->model->family->policy->describe(setup->model, setup->lora, robot, base);
  g_autofree char *text = graft_json_to_text(settings);
  g_autofree char *statistics = graft_robot_write_statistics(robot);

  graft_tensor_writer_set(file, SETTINGS_KEY, "%s", text);
  graft_tensor_writer_set(file, GRAFT_STATISTICS_KEY, "%s", statistics);
}

static json_t *
read_settings(const char *lora, GError **error)
{
  g_autoptr(GraftLoraFile) file = graft_lora_file_read(lora, error);
  const char *name;
  json_t *content;

  if (file == NULL)
    return NULL;
  if (graft_lora_file_get(file, SETTINGS_KEY) == NULL)
    return graft_refuse_null(error,
                             _("“%s” is not from a run of Graft’s on a robot’s episodes, and has "
                               "no two experts. Any other "
                               "LoRA is used as it is."),
                             lora);

  g_autoptr(json_t) settings =
    graft_json_parse(graft_lora_file_get(file, SETTINGS_KEY), lora, error);
  json_object_foreach (settings, name, content)
    if (!g_regex_match_simple(SETTINGS_NAME, name, 0, 0))
      return graft_refuse_null(error, _("In “%s”, “%s” is damaged. Export the LoRA again."), lora,
                               SETTINGS_KEY);
  return g_steal_pointer(&settings);
}

/* YAML's readers read JSON too. */
static gboolean
write_settings(json_t *settings, const char *folder, GError **error)
{
  const char *name;
  json_t *content;

  json_object_foreach (settings, name, content) {
    g_autofree char *path = g_build_filename(folder, name, NULL);
    g_autofree char *parent = g_path_get_dirname(path), *text = graft_json_to_text(content);

    if (!graft_folder_make(parent, error) || !graft_file_write(path, text, strlen(text), error))
      return FALSE;
  }
  return TRUE;
}

gboolean
graft_policy_save(const GraftSetup *setup, int step, GError **error)
{
  g_autofree char *folder = g_build_filename(setup->options->output, GRAFT_RUN_POLICY, NULL);
  g_autofree char *tensors = g_build_filename(folder, TENSORS, NULL);

  if (!graft_folder_make(folder, error) || !graft_checkpoint_save_lora(setup, step, tensors, error))
    return FALSE;

  g_autoptr(json_t) settings = read_settings(tensors, error);
  return settings != NULL && write_settings(settings, folder, error);
}

gboolean
graft_policy_export(const char *lora, const char *folder, gboolean replaces, GError **error)
{
  g_autoptr(json_t) settings = read_settings(lora, error);
  g_autoptr(GPtrArray) present = graft_folder_list(folder, NULL);
  g_autofree char *tensors = g_build_filename(folder, TENSORS, NULL);

  if (settings == NULL)
    return FALSE;
  if (!replaces && present != NULL && present->len > 0)
    return graft_refuse(error, _("“%s” is not empty. Choose a new folder."), folder);
  return graft_folder_make(folder, error) && graft_file_copy(lora, tensors, error) &&
         write_settings(settings, folder, error);
}
