#include "runs/rollout-file.h"

#include "base/file.h"
#include "io/json.h"

#include <math.h>

#define VERSION 1

static char *
actions_path(const char *sample_path)
{
  const char *dot = strrchr(sample_path, '.');

  return g_strdup_printf("%.*s.actions.json",
                         (int) (dot != NULL ? (gsize) (dot - sample_path) : strlen(sample_path)),
                         sample_path);
}

double
graft_rollout_error(const GraftRollout *rollout, int dimension)
{
  double sum = 0, count = 0;

  for (int i = 0; i < rollout->steps * rollout->width; i++) {
    if (dimension < 0 || i % rollout->width == dimension) {
      sum += pow(rollout->predicted[i] - rollout->recorded[i], 2);
      count++;
    }
  }
  return sum / count;
}

static json_t *
rows_to_json(const GraftRollout *rollout, const float *values)
{
  json_t *rows = json_array();

  for (int step = 0; step < rollout->steps; step++) {
    json_t *row = json_array();

    for (int i = 0; i < rollout->width; i++)
      json_array_append_new(row, graft_json_number(*values++));
    json_array_append_new(rows, row);
  }
  return rows;
}

gboolean
graft_rollout_write(const GraftRollout *rollout, const char *sample_path, GError **error)
{
  g_autofree char *path = actions_path(sample_path);
  json_t *names = json_array();

  for (int i = 0; i < rollout->width; i++)
    json_array_append_new(names, graft_json_string(rollout->names[i]));

  /* clang-format off */
  g_autoptr(json_t) root = json_pack("{s:i, s:f, s:o, s:o, s:o, s:o}",
                                     "version", VERSION, "rate", rollout->rate, "names", names,
                                     "mean_squared_error", graft_json_number(graft_rollout_error(rollout, -1)),
                                     "predicted", rows_to_json(rollout, rollout->predicted),
                                     "recorded", rows_to_json(rollout, rollout->recorded));
  /* clang-format on */
  g_autofree char *text = graft_json_to_text(root);
  return graft_file_write(path, text, strlen(text), error);
}

static float *
rows_from_json(const GraftRollout *rollout, const json_t *rows)
{
  for (int step = 0; step < rollout->steps; step++)
    if (json_array_size(json_array_get(rows, step)) != (gsize) rollout->width)
      return NULL;

  float *values = g_new(float, (gsize) rollout->steps * rollout->width);
  for (int i = 0; i < rollout->steps * rollout->width; i++) {
    const json_t *value =
      json_array_get(json_array_get(rows, i / rollout->width), i % rollout->width);

    values[i] = json_is_number(value) ? (float) json_number_value(value) : NAN;
  }
  return values;
}

GraftRollout *
graft_rollout_read(const char *sample_path)
{
  g_autofree char *path = actions_path(sample_path);
  g_autoptr(json_t) root = graft_json_read(path, NULL);
  g_autoptr(GraftRollout) rollout = g_new0(GraftRollout, 1);
  const json_t *names = json_object_get(root, "names");

  rollout->steps = (int) json_array_size(json_object_get(root, "recorded"));
  rollout->width = (int) json_array_size(names);
  rollout->rate = json_number_value(json_object_get(root, "rate"));
  if (json_integer_value(json_object_get(root, "version")) != VERSION || rollout->steps == 0 ||
      rollout->width == 0 || !(rollout->rate > 0))
    return NULL;
  rollout->names = g_new0(char *, rollout->width + 1);
  for (int i = 0; i < rollout->width; i++) {
    const char *name = json_string_value(json_array_get(names, i));
    rollout->names[i] = g_strdup(name != NULL ? name : "");
  }
  rollout->predicted = rows_from_json(rollout, json_object_get(root, "predicted"));
  rollout->recorded = rows_from_json(rollout, json_object_get(root, "recorded"));
  return rollout->predicted != NULL && rollout->recorded != NULL ? g_steal_pointer(&rollout) : NULL;
}

void
graft_rollout_free(GraftRollout *rollout)
{
  g_strfreev(rollout->names);
  g_free(rollout->predicted);
  g_free(rollout->recorded);
  g_free(rollout);
}
