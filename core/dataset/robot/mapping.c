/* Which cameras and columns of a dataset the model gets, and in which order. */
#include "dataset/robot/private.h"

#define AT_HAND "wrist|hand|gripper|arm"

static gboolean
is_called(const GraftFeature *feature, const char *pattern)
{
  return g_regex_match_simple(pattern, feature->name, G_REGEX_CASELESS, 0);
}

/* How well a camera suits the top left view (the scene), the bottom left (the left hand) or the top
 * right (the right hand). */
static int
suitability(const GraftFeature *camera, int view)
{
  gboolean at_hand = is_called(camera, AT_HAND);

  if (view == 0)
    return (at_hand ? 0 : 8) + (is_called(camera, "left|right") ? 0 : 2) +
           (is_called(camera, "(?<!lap)top|high|head|ego") ? 4
                                                           : is_called(camera, "front|main|base"));
  return (is_called(camera, view == 1 ? "right" : "left") ? 0 : 4) + (at_hand ? 2 : 0) +
         is_called(camera, view == 1 ? "left" : "right");
}

GStrv
graft_lerobot_default_cameras(const GraftLerobot *meta)
{
  GStrv chosen = g_new0(char *, GRAFT_MAX_CAMERAS + 1);

  for (int view = 0; view < GRAFT_MAX_CAMERAS; view++) {
    const GraftFeature *best = NULL;

    for (guint i = 0; i < meta->features->len; i++) {
      const GraftFeature *camera = meta->features->pdata[i];

      if (camera->kind != GRAFT_FEATURE_NUMBERS && !camera->is_depth &&
          !g_strv_contains((const char *const *) chosen, camera->name) &&
          (best == NULL || suitability(camera, view) > suitability(best, view)))
        best = camera;
    }
    chosen[view] = best != NULL ? g_strdup(best->name) : NULL;
  }
  return chosen;
}

/* By its name, or by an end of it that no other has: "top" for "observation.images.top". */
static const GraftFeature *
find_feature(const GraftLerobot *meta, const char *name, gboolean is_camera)
{
  g_autofree char *ending = g_strconcat(".", name, NULL);
  const GraftFeature *found = NULL;
  int count = 0;

  for (guint i = 0; i < meta->features->len; i++) {
    const GraftFeature *feature = meta->features->pdata[i];

    if ((feature->kind != GRAFT_FEATURE_NUMBERS) != is_camera)
      continue;
    if (g_str_equal(feature->name, name))
      return feature;
    if (g_str_has_suffix(feature->name, ending) && count++ == 0)
      found = feature;
  }
  return count == 1 ? found : NULL;
}

static gboolean
refuse_unknown(const GraftLerobot *meta, const char *key, const char *name, gboolean is_camera,
               GError **error)
{
  g_autoptr(GString) known = g_string_new(NULL);

  for (guint i = 0; i < meta->features->len && known->len < 1000; i++) {
    const GraftFeature *feature = meta->features->pdata[i];

    if ((feature->kind != GRAFT_FEATURE_NUMBERS) == is_camera)
      g_string_append_printf(known, "%s%s", known->len > 0 ? ", " : "", feature->name);
  }
  if (known->len == 0)
    return graft_refuse_option(
      error, key, _("“%s” lists nothing for --%s. Choose another dataset."), meta->info_path, key);
  return graft_refuse_option(error, key, _("“%s” has no “%.100s”. Set --%s from these: %s."),
                             meta->info_path, name, key, known->str);
}

static GStrv
split_names(const char *text)
{
  g_auto(GStrv) words = g_strsplit_set(text, ",;\n", -1);
  g_autoptr(GStrvBuilder) names = g_strv_builder_new();

  for (char **word = words; *word != NULL; word++)
    if (*g_strstrip(*word) != '\0')
      g_strv_builder_add(names, *word);
  return g_strv_builder_end(names);
}

static gboolean
map_cameras(GraftRobot *robot, const GraftLerobot *meta, const char *chosen, GError **error)
{
  robot->cameras = chosen != NULL ? split_names(chosen) : graft_lerobot_default_cameras(meta);
  if (robot->cameras[0] == NULL)
    return refuse_unknown(meta, "cameras", chosen != NULL ? chosen : "RGB", TRUE, error);
  if (chosen != NULL && g_regex_match_simple("(^|,)\\s*,\\s*[^,\\s]", chosen, 0, 0))
    return graft_refuse_option(error, "cameras",
                               _("--cameras leaves a view empty before another, which a robot’s "
                                 "server cannot do. Close the gap."));
  if (g_strv_length(robot->cameras) > GRAFT_MAX_CAMERAS)
    return graft_refuse_option(error, "cameras", _("--cameras takes at most %d. Leave some out."),
                               GRAFT_MAX_CAMERAS);
  for (char **name = robot->cameras; *name != NULL; name++) {
    const GraftFeature *camera = find_feature(meta, *name, TRUE);

    if (camera == NULL)
      return refuse_unknown(meta, "cameras", *name, TRUE, error);
    g_free(*name);
    *name = g_strdup(camera->name);
  }
  return TRUE;
}

/* One of the two lists of signals, while it is put together. */
typedef struct {
  const GraftLerobot *meta;
  const char *key, *fallback; /* its option, and the column that is taken without that */
  json_t *groups;             /* what modality.json has for it, or NULL */
  int most;
  GraftSignals *signals;
} Mapping;

static gboolean
add_part(const Mapping *mapping, const char *name, const GraftFeature *feature, gint64 start,
         gint64 end, GError **error)
{
  GraftSignals *signals = mapping->signals;

  if (start < 0 || end <= start || end > feature->width)
    return graft_refuse_option(error, mapping->key,
                               _("“%s” is not within the %d values of “%s”. Correct --%s."), name,
                               feature->width, feature->name, mapping->key);
  if (signals->width + end - start > mapping->most)
    return graft_refuse_option(
      error, mapping->key,
      _("With “%s”, there are more than the %d values that the model takes. "
        "Choose fewer with --%s, such as “%s[0:%d]”."),
      name, mapping->most, mapping->key, feature->name, MIN(mapping->most, feature->width));
  signals->parts[signals->n_parts++] =
    (GraftSignalPart){g_strdup(name),          signals->width, (int) (end - start), FALSE, -1,
                      g_strdup(feature->name), (int) start,    feature->width};
  for (int i = (int) start; i < end; i++)
    signals->names[signals->width++] = feature->names != NULL
                                         ? g_strdup(feature->names[i])
                                         : g_strdup_printf("%s[%d]", feature->name, i);
  return TRUE;
}

static gboolean
add_group(const Mapping *mapping, const char *name, const json_t *group, GError **error)
{
  const char *column = graft_json_get_string(group, "original_key");
  const GraftFeature *feature =
    find_feature(mapping->meta, column = column != NULL ? column : mapping->fallback, FALSE);

  if (feature == NULL)
    return refuse_unknown(mapping->meta, mapping->key, column, FALSE, error);
  return add_part(mapping, name, feature, json_integer_value(json_object_get(group, "start")),
                  json_integer_value(json_object_get(group, "end")), error);
}

/* A group, or a column, perhaps with [N] or [START:END] after it. */
static gboolean
add_named(const Mapping *mapping, const char *text, GError **error)
{
  g_auto(GStrv) pieces =
    g_regex_split_simple("\\s*\\[\\s*(\\d{0,9})(:?)(\\d{0,9})\\s*\\]$", text, 0, 0);
  const json_t *group = json_object_get(mapping->groups, text);
  gboolean has_range = g_strv_length(pieces) >= 2;
  const GraftFeature *feature = find_feature(mapping->meta, has_range ? pieces[0] : text, FALSE);

  if (group != NULL)
    return add_group(mapping, text, group, error);
  if (feature == NULL)
    return refuse_unknown(mapping->meta, mapping->key, text, FALSE, error);
  if (!has_range)
    return add_part(mapping, feature->name, feature, 0, feature->width, error);

  gint64 start = g_ascii_strtoll(pieces[1], NULL, 10), end = start + 1;
  if (g_strcmp0(pieces[2], ":") == 0)
    end = pieces[3] != NULL && *pieces[3] != '\0' ? g_ascii_strtoll(pieces[3], NULL, 10)
                                                  : feature->width;

  g_autofree char *name = g_strdup_printf("%s[%d:%d]", feature->name, (int) start, (int) end);
  return add_part(mapping, name, feature, start, end, error);
}

/* The groups of modality.json; or else the usual column, under any of its spellings; or else all
 * columns within it, such as "action.left_arm". */
static gboolean
add_default(const Mapping *mapping, const char *pattern, GError **error)
{
  g_autofree char *whole = g_strconcat(pattern, "$", NULL),
                  *within = g_strconcat(pattern, "\\.", NULL);
  const GPtrArray *features = mapping->meta->features;
  const char *name;
  json_t *group;

  json_object_foreach (mapping->groups, name, group)
    if (!add_group(mapping, name, group, error))
      return FALSE;
  for (int round = 0; round < 2 && mapping->signals->width == 0; round++) {
    for (guint i = 0; i < features->len; i++) {
      const GraftFeature *feature = features->pdata[i];

      if (feature->kind == GRAFT_FEATURE_NUMBERS &&
          is_called(feature, round == 0 ? whole : within) &&
          !add_part(mapping, feature->name, feature, 0, feature->width, error))
        return FALSE;
    }
  }
  return TRUE;
}

static gboolean
map_signals(const Mapping *mapping, const char *chosen, const char *pattern, GError **error)
{
  g_auto(GStrv) names = split_names(chosen != NULL ? chosen : "");

  *mapping->signals = (GraftSignals){.parts = g_new0(GraftSignalPart, mapping->most),
                                     .names = g_new0(char *, mapping->most + 1),
                                     .statistics = g_new0(GraftStatistics, mapping->most)};
  for (char **name = names; *name != NULL; name++)
    if (!add_named(mapping, *name, error))
      return FALSE;
  if (names[0] == NULL && !add_default(mapping, pattern, error))
    return FALSE;
  return mapping->signals->width > 0 ||
         refuse_unknown(mapping->meta, mapping->key, mapping->fallback, FALSE, error);
}

static const char *
last_word(const char *name)
{
  return strrchr(name, '.') != NULL ? strrchr(name, '.') + 1 : name;
}

/* A part of the states that is as wide, and has the same name, or dimensions with the same names,
 * or failing that the same place. */
static int
find_partner(const GraftRobot *robot, int index)
{
  const GraftSignalPart *part = &robot->actions.parts[index];
  int best = -1, best_score = 0;

  for (int p = 0; p < robot->states.n_parts; p++) {
    const GraftSignalPart *other = &robot->states.parts[p];
    gboolean names_agree = TRUE;

    if (other->count != part->count)
      continue;
    for (int i = 0; i < part->count; i++)
      names_agree &=
        g_str_equal(robot->actions.names[part->first + i], robot->states.names[other->first + i]);

    int score = (g_str_equal(last_word(part->name), last_word(other->name)) ? 4 : 0) +
                (names_agree ? 2 : 0) + (p == index);
    if (score > best_score) {
      best = p;
      best_score = score;
    }
  }
  return best;
}

gboolean
graft_robot_map(GraftRobot *robot, const GraftLerobot *meta, GraftColumnChoice choice,
                GError **error)
{
  Mapping states = {meta,
                    "state-columns",
                    "observation.state",
                    json_object_get(meta->modality, "state"),
                    robot->spec.state_width,
                    &robot->states};
  Mapping actions = {meta,
                     "action-columns",
                     "action",
                     json_object_get(meta->modality, "action"),
                     robot->spec.action_width,
                     &robot->actions};

  if (!map_cameras(robot, meta, choice.cameras, error) ||
      !map_signals(&states, choice.states, "^(observations?\\.)?states?", error) ||
      !map_signals(&actions, choice.actions, "^actions?", error))
    return FALSE;
  for (int p = 0; p < robot->actions.n_parts; p++)
    robot->actions.parts[p].partner = find_partner(robot, p);
  return TRUE;
}
