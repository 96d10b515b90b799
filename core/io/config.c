#include "io/config.h"

GraftConfig *
graft_config_new(const char *path, json_t *root)
{
  return g_memdup2(&(GraftConfig){g_strdup(path), root, NULL}, sizeof(GraftConfig));
}

GraftConfig *
graft_config_read(const char *path, GError **error)
{
  json_t *root = graft_json_read(path, error);

  return root != NULL ? graft_config_new(path, root) : NULL;
}

GraftConfig *
graft_config_within(const GraftConfig *config, const char *key)
{
  json_t *inner = json_object_get(config->root, key);

  return graft_config_new(config->path, json_incref(json_is_object(inner) ? inner : config->root));
}

void
graft_config_free(GraftConfig *config)
{
  g_free(config->path);
  json_decref(config->root);
  g_clear_error(&config->error);
  g_free(config);
}

gboolean
graft_config_check(const GraftConfig *config, GError **error)
{
  if (config->error != NULL)
    g_propagate_error(error, g_error_copy(config->error));
  return config->error == NULL;
}

void
graft_config_require(GraftConfig *config, const char *key, gboolean condition)
{
  if (condition || config->error != NULL)
    return;

  const json_t *value = json_object_get(config->root, key);
  g_autofree char *text = graft_json_to_text(value != NULL ? value : json_null());
  g_set_error(&config->error, GRAFT_ERROR, GRAFT_ERROR_INPUT,
              _("“%s” sets %s to %.200s, which Graft does not support here. Choose another model, "
                "or a part that was made for this one."),
              config->path, key, text);
}

static const json_t *
lookup(const GraftConfig *config, const char *key)
{
  const json_t *value = json_object_get(config->root, key);
  return json_is_null(value) ? NULL : value;
}

void
graft_config_expect(GraftConfig *config, const char *expected)
{
  g_autoptr(json_t) object = json_loads(expected, 0, NULL);
  const char *key;
  json_t *wanted;

  g_return_if_fail(object != NULL);
  json_object_foreach (object, key, wanted) {
    const json_t *value = lookup(config, key);

    if (json_is_number(value) && json_is_number(wanted))
      graft_config_require(config, key, json_number_value(value) == json_number_value(wanted));
    else
      graft_config_require(config, key, value == NULL || json_equal(value, wanted));
  }
}

static int
as_int(GraftConfig *config, const char *key, const json_t *value, int least, int most)
{
  gboolean valid = json_is_integer(value) && json_integer_value(value) >= least &&
                   json_integer_value(value) <= most;

  graft_config_require(config, key, valid);
  return valid ? (int) json_integer_value(value) : least;
}

static int
as_choice(GraftConfig *config, const char *key, const json_t *value, const char *const *choices)
{
  for (int i = 0; choices[i] != NULL; i++)
    if (g_strcmp0(json_string_value(value), choices[i]) == 0)
      return i;
  graft_config_require(config, key, FALSE);
  return 0;
}

int
graft_config_int(GraftConfig *config, const char *key, int fallback, int least, int most)
{
  const json_t *value = lookup(config, key);
  return value != NULL ? as_int(config, key, value, least, most) : fallback;
}

double
graft_config_number(GraftConfig *config, const char *key, double fallback)
{
  const json_t *value = lookup(config, key);

  graft_config_require(config, key, value == NULL || json_is_number(value));
  return json_is_number(value) ? json_number_value(value) : fallback;
}

double
graft_config_positive(GraftConfig *config, const char *key, double fallback)
{
  const json_t *value = lookup(config, key);

  graft_config_require(config, key, value == NULL || json_number_value(value) > 0);
  return json_number_value(value) > 0 ? json_number_value(value) : fallback;
}

gboolean
graft_config_flag(GraftConfig *config, const char *key, gboolean fallback)
{
  const json_t *value = lookup(config, key);

  graft_config_require(config, key, value == NULL || json_is_boolean(value));
  return value != NULL ? json_is_true(value) : fallback;
}

int
graft_config_choice(GraftConfig *config, const char *key, const char *const *choices)
{
  const json_t *value = lookup(config, key);
  return value != NULL ? as_choice(config, key, value, choices) : 0;
}

int
graft_config_length(GraftConfig *config, const char *key, int most)
{
  int length = (int) json_array_size(lookup(config, key));

  graft_config_require(config, key, length >= 1 && length <= most);
  return CLAMP(length, 1, most);
}

void
graft_config_numbers(GraftConfig *config, const char *key, float *values, int count)
{
  const json_t *list = lookup(config, key);

  for (int i = 0; i < count; i++) {
    graft_config_require(
      config, key, (int) json_array_size(list) == count && json_is_number(json_array_get(list, i)));
    values[i] = (float) json_number_value(json_array_get(list, i));
  }
}

static const json_t *
item(const json_t *value, int index)
{
  return json_is_array(value) ? json_array_get(value, index) : value;
}

int
graft_config_int_at(GraftConfig *config, const char *key, int index, int fallback, int most)
{
  const json_t *value = lookup(config, key);
  return value != NULL ? as_int(config, key, item(value, index), 1, most) : fallback;
}

int
graft_config_choice_at(GraftConfig *config, const char *key, int index, const char *const *choices)
{
  return as_choice(config, key, item(lookup(config, key), index), choices);
}
