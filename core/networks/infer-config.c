#include "networks/infer-config.h"

#define MAX_DIM (1 << 24) /* beyond what any config may have, and far from overflow */
#define MAX_COUNT 300

int
graft_infer_dim(GraftConfigInference inference, int axis, const char *format, ...)
{
  GError **error = inference.config->error == NULL ? &inference.config->error : NULL;
  va_list arguments;

  va_start(arguments, format);
  g_autofree char *name = g_strdup_vprintf(format, arguments);
  va_end(arguments);

  GraftShape shape = graft_weights_shape(inference.weights, name, error);
  return axis < shape.rank ? (int) CLAMP(shape.dims[axis], 1, MAX_DIM) : 1;
}

gboolean
graft_infer_has(GraftConfigInference inference, const char *format, ...)
{
  va_list arguments;

  va_start(arguments, format);
  g_autofree char *start = g_strdup_vprintf(format, arguments);
  va_end(arguments);
  return graft_weights_has(inference.weights, start);
}

int
graft_infer_count(GraftConfigInference inference, const char *before, const char *after)
{
  int count = 0;

  while (count < MAX_COUNT && graft_infer_has(inference, "%s%d%s", before, count, after))
    count++;
  return count;
}

void
graft_infer_depth(GraftConfigInference inference, const char *key, const char *before, int width,
                  const GraftDepth *published)
{
  int count = graft_infer_count(inference, before, ".");

  for (; published->width != 0; published++)
    if (published->width == width)
      count = MAX(count, published->blocks);
  graft_infer_assume(inference, json_pack("{s:i}", key, count));
}

void
graft_infer_set(GraftConfigInference inference, const char *key, json_t *value)
{
  json_object_set_new(inference.config->root, key, value);
}

void
graft_infer_set_int(GraftConfigInference inference, const char *key, int value)
{
  graft_infer_set(inference, key, json_integer(value));
}

void
graft_infer_set_dim(GraftConfigInference inference, const char *key, int axis, const char *name)
{
  graft_infer_set_int(inference, key, graft_infer_dim(inference, axis, "%s", name));
}

void
graft_infer_assume(GraftConfigInference inference, json_t *object)
{
  json_object_update_missing(inference.config->root, object);
  json_decref(object);
}

json_t *
graft_constants(const char *text)
{
  g_autofree char *json = g_strdelimit(g_strdup(text != NULL ? text : "{}"), "'", '"');
  json_t *constants = json_loads(json, 0, NULL);

  g_return_val_if_fail(constants != NULL, json_object());
  return constants;
}
