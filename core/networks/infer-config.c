#include "networks/infer-config.h"

#define MAX_SIDE (1 << 24) /* beyond what any config may have, and far from overflow */
#define MAX_COUNT 300

int
graft_measure_side(GraftMeasure measure, int axis, const char *format, ...)
{
  GError **error = measure.config->error == NULL ? &measure.config->error : NULL;
  va_list arguments;

  va_start(arguments, format);
  g_autofree char *name = g_strdup_vprintf(format, arguments);
  va_end(arguments);

  GraftShape shape = graft_weights_shape(measure.weights, name, error);
  return axis < shape.rank ? (int) CLAMP(shape.dims[axis], 1, MAX_SIDE) : 1;
}

gboolean
graft_measure_has(GraftMeasure measure, const char *format, ...)
{
  va_list arguments;

  va_start(arguments, format);
  g_autofree char *start = g_strdup_vprintf(format, arguments);
  va_end(arguments);
  return graft_weights_has(measure.weights, start);
}

int
graft_measure_count(GraftMeasure measure, const char *before, const char *after)
{
  int count = 0;

  while (count < MAX_COUNT && graft_measure_has(measure, "%s%d%s", before, count, after))
    count++;
  return count;
}

void
graft_measure_depth(GraftMeasure measure, const char *key, const char *before, int width,
                    const GraftDepth *published)
{
  int count = graft_measure_count(measure, before, ".");

  for (; published->width != 0; published++)
    if (published->width == width)
      count = MAX(count, published->blocks);
  graft_measure_assume(measure, json_pack("{s:i}", key, count));
}

void
graft_measure_set(GraftMeasure measure, const char *key, json_t *value)
{
  json_object_set_new(measure.config->root, key, value);
}

void
graft_measure_set_int(GraftMeasure measure, const char *key, int value)
{
  graft_measure_set(measure, key, json_integer(value));
}

void
graft_measure_assume(GraftMeasure measure, json_t *object)
{
  json_object_update_missing(measure.config->root, object);
  json_decref(object);
}

json_t *
graft_constants(const char *text)
{
  g_autofree char *json = g_strdelimit(g_strdup(text), "'", '"');
  json_t *constants = json_loads(json, 0, NULL);

  g_return_val_if_fail(constants != NULL, json_object());
  return constants;
}
