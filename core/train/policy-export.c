#include "train/policy-export.h"

#include "base/file.h"
#include "dataset/robot.h"
#include "models/policy.h"
#include "train/lora-file.h"

static json_t *
describe_spread(const GraftSignals *signals, const GraftSignalPart *part)
{
  static const struct {
    const char *key;
    gsize offset;
  } figures[] = {
    {"max", offsetof(GraftSpread, max)},   {"min", offsetof(GraftSpread, min)},
    {"mean", offsetof(GraftSpread, mean)}, {"std", offsetof(GraftSpread, deviation)},
    {"q01", offsetof(GraftSpread, low)},   {"q99", offsetof(GraftSpread, high)},
  };
  json_t *spread = json_object();

  for (gsize f = 0; f < G_N_ELEMENTS(figures); f++) {
    json_t *values = json_array();

    for (int i = part->first; i < part->first + part->count; i++)
      json_array_append_new(
        values, graft_json_number(G_STRUCT_MEMBER(float, &signals->spreads[i], figures[f].offset)));
    json_object_set_new(spread, figures[f].key, values);
  }
  return spread;
}

static void
add_signals(json_t *statistics, json_t *modalities, const char *key, const GraftSignals *signals)
{
  json_t *spreads = json_object(), *forms = json_object();

  for (int i = 0; i < signals->n_parts; i++) {
    const GraftSignalPart *part = &signals->parts[i];

    json_object_set_new(spreads, part->name, describe_spread(signals, part));
    json_object_set_new(forms, part->name,
                        json_pack("{s:b, s:n, s:[i], s:b}", "absolute", !part->relative,
                                  "rotation_type", "shape", part->count, "continuous", TRUE));
  }
  json_object_set_new(statistics, key, spreads);
  json_object_set_new(modalities, key, forms);
}

json_t *
graft_policy_statistics(const GraftSetup *setup)
{
  const GraftRobot *robot = setup->pictures.main->robot;
  json_t *statistics = json_object(), *modalities = json_object(), *cameras = json_object();

  for (int i = 0; robot->cameras[i] != NULL; i++)
    json_object_set_new(cameras, robot->cameras[i],
                        json_pack("{s:[i, i], s:i, s:f}", "resolution", robot->view_sizes[i].width,
                                  robot->view_sizes[i].height, "channels", 3, "fps", robot->rate));
  json_object_set_new(modalities, "video", cameras);
  add_signals(statistics, modalities, "state", &robot->states);
  add_signals(statistics, modalities, "action", &robot->actions);
  return json_pack("{s:{s:o, s:o, s:s}}", robot->embodiment, "statistics", statistics, "modalities",
                   modalities, "embodiment_tag", robot->embodiment);
}

/* Takes @value. */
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
  g_autofree char *folder = g_build_filename(setup->options->output, "policy", NULL);
  g_autofree char *settings = g_build_filename(folder, "experiment_cfg", NULL);
  g_autofree char *tensors = g_build_filename(folder, "model.safetensors", NULL);
  g_autofree char *base = g_path_is_absolute(setup->options->model)
                            ? g_path_get_basename(setup->options->model)
                            : g_strdup(setup->options->model);

  return write_json(folder, "config.json",
                    model->family->policy->describe_adapter(model, setup->lora, base), error) &&
         write_json(settings, "metadata.json", graft_policy_statistics(setup), error) &&
         graft_lora_file_save(setup, step, tensors, error);
}
