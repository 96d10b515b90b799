/* What DreamZero's server must know of a robot to treat its cameras, states and actions as training
 * did. The keys in its files are the dataset's names, made simple enough for that server. */
#include "models/dreamzero/dreamzero.h"

#define TRANSFORM(name) "groot.vla.data.transform." name

/* Of each camera or part, in order. */
typedef struct {
  json_t *video, *state, *action;
} Keys;

/* The server splits its keys at dots: "observation.state[0:6]" gives "state_0_6". */
static char *
simplify(const char *name)
{
  const char *dot = strrchr(name, '.');
  char *word = g_strdup(dot != NULL && dot[1] != '\0' ? dot + 1 : name);

  if (g_str_has_suffix(word, "]"))
    word[strlen(word) - 1] = '\0';
  return g_strcanon(word, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "-", '_');
}

static gboolean
has_key(const json_t *keys, const char *key)
{
  for (gsize i = 0; i < json_array_size(keys); i++)
    if (g_strcmp0(json_string_value(json_array_get(keys, i)), key) == 0)
      return TRUE;
  return FALSE;
}

/* With a number after it, if @keys has it already. */
static json_t *
new_key(const json_t *keys, const char *modality, const char *name)
{
  g_autofree char *word = simplify(name), *key = g_strdup_printf("%s.%s", modality, word);

  for (int number = 2; has_key(keys, key); number++) {
    g_free(key);
    key = g_strdup_printf("%s.%s_%d", modality, word, number);
  }
  return json_string(key);
}

/* Without its modality. */
static const char *
word_at(const json_t *keys, int index)
{
  return strchr(json_string_value(json_array_get(keys, index)), '.') + 1;
}

/* The server adds to a relative action the state of the same word, so those have first choice. */
static void
name_keys(const GraftRobot *robot, Keys keys)
{
  const GraftSignalPart *actions = robot->actions.parts;

  for (char **camera = robot->cameras; *camera != NULL; camera++)
    json_array_append_new(keys.video, new_key(keys.video, "video", *camera));
  for (int i = 0; i < robot->states.n_parts; i++)
    json_array_append_new(keys.state, new_key(keys.state, "state", robot->states.parts[i].name));
  for (int i = 0; i < robot->actions.n_parts; i++)
    json_array_append_new(
      keys.action, actions[i].relative
                     ? new_key(keys.action, "action", word_at(keys.state, actions[i].partner))
                     : json_null());
  for (int i = 0; i < robot->actions.n_parts; i++)
    if (!actions[i].relative)
      json_array_set_new(keys.action, i, new_key(keys.action, "action", actions[i].name));
}

static json_t *
describe_part_statistics(const GraftSignals *signals, const GraftSignalPart *part)
{
  static const struct {
    const char *key;
    gsize offset;
  } figures[] = {
    {"max", offsetof(GraftStatistics, max)},   {"min", offsetof(GraftStatistics, min)},
    {"mean", offsetof(GraftStatistics, mean)}, {"std", offsetof(GraftStatistics, std)},
    {"q01", offsetof(GraftStatistics, q01)},   {"q99", offsetof(GraftStatistics, q99)},
  };
  json_t *statistics = json_object();

  for (gsize f = 0; f < G_N_ELEMENTS(figures); f++) {
    json_t *values = json_array();

    for (int i = part->first; i < part->first + part->count; i++)
      json_array_append_new(values, graft_json_number(G_STRUCT_MEMBER(
                                      float, &signals->statistics[i], figures[f].offset)));
    json_object_set_new(statistics, figures[f].key, values);
  }
  return statistics;
}

static json_t *
describe_signal_statistics(const GraftSignals *signals, const json_t *keys)
{
  json_t *statistics = json_object();

  for (int i = 0; i < signals->n_parts; i++)
    json_object_set_new(statistics, word_at(keys, i),
                        describe_part_statistics(signals, &signals->parts[i]));
  return statistics;
}

/* The last three members are Graft's own, and say where in the dataset a part came from. */
static json_t *
describe_parts(const GraftSignals *signals, const json_t *keys)
{
  json_t *parts = json_object();

  for (int i = 0; i < signals->n_parts; i++) {
    const GraftSignalPart *part = &signals->parts[i];

    json_object_set_new(parts, word_at(keys, i),
                        json_pack("{s:b, s:n, s:[i], s:b, s:s, s:i, s:i}", "absolute",
                                  !part->relative, "rotation_type", "shape", part->count,
                                  "continuous", TRUE, "original_key", part->column, "start",
                                  part->offset, "end", part->offset + part->count));
  }
  return parts;
}

static json_t *
describe_cameras(const GraftRobot *robot, const json_t *keys)
{
  json_t *cameras = json_object();

  for (int i = 0; robot->cameras[i] != NULL; i++)
    json_object_set_new(cameras, word_at(keys, i),
                        json_pack("{s:[i, i], s:i, s:f, s:s}", "resolution",
                                  robot->view_sizes[i].width, robot->view_sizes[i].height,
                                  "channels", 3, "fps", robot->rate, "original_key",
                                  robot->cameras[i]));
  return cameras;
}

static json_t *
describe_statistics(const GraftRobot *robot, Keys keys)
{
  const char *tag = graft_robot_embodiment(robot);
  json_t *statistics =
    json_pack("{s:o, s:o}", "state", describe_signal_statistics(&robot->states, keys.state),
              "action", describe_signal_statistics(&robot->actions, keys.action));
  json_t *modalities = json_pack("{s:o, s:o, s:o}", "video", describe_cameras(robot, keys.video),
                                 "state", describe_parts(&robot->states, keys.state), "action",
                                 describe_parts(&robot->actions, keys.action));

  return json_pack("{s:{s:o, s:o, s:s}}", tag, "statistics", statistics, "modalities", modalities,
                   "embodiment_tag", tag);
}

/* Takes @arguments, which may be NULL. */
static void
add_step(json_t *steps, const char *class, json_t *keys, json_t *arguments)
{
  json_t *step = json_pack("{s:s, s:O*}", "_target_", class, "apply_to", keys);

  json_object_update_new(step, arguments);
  json_array_append_new(steps, step);
}

/* Camera by camera, because the server takes those of one step to be of one size. */
static void
add_view_steps(json_t *steps, const GraftRobot *robot, json_t *key)
{
  g_autoptr(json_t) keys = json_pack("[O]", key);
  GraftSize view =
    graft_robot_view(robot, (GraftSize){robot->spec.canvas_width, robot->spec.canvas_height, 0});

  add_step(steps, TRANSFORM("VideoToTensor"), keys, NULL);
  add_step(steps, TRANSFORM("VideoCrop"), keys, json_pack("{s:f}", "scale", GRAFT_VIEW_KEPT));
  add_step(steps, TRANSFORM("VideoResize"), keys,
           json_pack("{s:i, s:i, s:s}", "width", view.width, "height", view.height, "interpolation",
                     "linear"));
  add_step(steps, TRANSFORM("VideoToNumpy"), keys, NULL);
}

static void
add_signal_steps(json_t *steps, json_t *keys)
{
  json_t *modes = json_object();

  for (gsize i = 0; i < json_array_size(keys); i++)
    json_object_set_new(modes, json_string_value(json_array_get(keys, i)), json_string("q99"));
  add_step(steps, TRANSFORM("StateActionToTensor"), keys, NULL);
  add_step(steps, TRANSFORM("StateActionTransform"), keys,
           json_pack("{s:o}", "normalization_modes", modes));
}

/* The server words an instruction by the robot's number, which it compares with all of these. */
static json_t *
describe_packing(const GraftRobot *robot)
{
  return json_pack("{s:s, s:i, s:i, s:i, s:i, s:s, s:{s:i, s:i, s:i, s:i, s:i, s:i}}",
                   "default_instruction", "", "max_state_dim", robot->spec.state_width,
                   "max_action_dim", robot->spec.action_width, "state_horizon", 1, "action_horizon",
                   robot->spec.chunk_actions, "tokenizer_path", "google/umt5-xxl",
                   "embodiment_tag_mapping", "oxe_droid", 17, "xdof", 22, "gr1_unified", 24,
                   "agibot", 26, "mecka_hands", 27, "yam", 32);
}

static json_t *
list_steps(const GraftRobot *robot, const Keys *keys)
{
  json_t *steps = json_array();

  for (gsize i = 0; i < json_array_size(keys->video); i++)
    add_view_steps(steps, robot, json_array_get(keys->video, i));
  add_signal_steps(steps, keys->state);
  add_signal_steps(steps, keys->action);
  add_step(steps, TRANSFORM("ConcatTransform"), NULL,
           json_pack("{s:O, s:O, s:O}", "video_concat_order", keys->video, "state_concat_order",
                     keys->state, "action_concat_order", keys->action));
  add_step(steps, "groot.vla.model.dreamzero.transform.dreamzero_cotrain.DreamTransform", NULL,
           describe_packing(robot));
  return steps;
}

/* @keys, for @count steps from the present one. */
static json_t *
describe_modality(json_t *keys, int count)
{
  json_t *steps = json_array();

  for (int i = 0; i < count; i++)
    json_array_append_new(steps, json_integer(i));
  return json_pack("{s:s, s:o, s:O}", "_target_", "groot.vla.data.dataset.ModalityConfig",
                   "delta_indices", steps, "modality_keys", keys);
}

/* What is done to an observation, in order. */
static json_t *
describe_transforms(const GraftRobot *robot, Keys keys, const char *base)
{
  g_autoptr(json_t) language = json_pack("[s]", "annotation.task");
  g_autoptr(GString) plain_base = g_string_new(base);
  const char *tag = graft_robot_embodiment(robot);
  json_t *relative = json_array();

  g_string_replace(plain_base, "${", "\\${", 0); /* or the server would look it up */
  for (int i = 0; i < robot->actions.n_parts; i++)
    if (robot->actions.parts[i].relative)
      json_array_append_new(relative, json_string(word_at(keys.action, i)));

  json_t *settings =
    json_pack("{s:{s:s}, s:o, s:b, s:b, s:b, s:o}", "model", "_target_",
              "groot.vla.model.dreamzero.base_vla.VLA", "pretrained_model_path",
              graft_json_string(plain_base->str), "save_lora_only", TRUE, "eval_bf16", TRUE,
              "relative_action", json_array_size(relative) > 0, "relative_action_keys", relative);

  json_object_set_new(settings, "modality_configs",
                      json_pack("{s:{s:o, s:o, s:o, s:o}}", tag, "video",
                                describe_modality(keys.video, 1), "state",
                                describe_modality(keys.state, 1), "action",
                                describe_modality(keys.action, robot->spec.chunk_actions),
                                "language", describe_modality(language, 1)));
  json_object_set_new(settings, "transforms",
                      json_pack("{s:{s:s, s:o}}", tag, "_target_",
                                TRANSFORM("ComposedModalityTransform"), "transforms",
                                list_steps(robot, &keys)));
  return settings;
}

json_t *
graft_dreamzero_describe(const GraftModel *model, const GraftLora *lora, const GraftRobot *robot,
                         const char *base)
{
  g_autoptr(json_t) video = json_array(), state = json_array(), action = json_array();
  Keys keys = {video, state, action};

  name_keys(robot, keys);
  return json_pack("{s:o, s:o, s:o}", "config.json",
                   graft_dreamzero_describe_adapter(model, lora, base),
                   "experiment_cfg/metadata.json", describe_statistics(robot, keys),
                   "experiment_cfg/conf.yaml", describe_transforms(robot, keys, base));
}
