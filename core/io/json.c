#include "io/json.h"

#include "base/file.h"

#include <math.h>

#define MAX_JSON_BYTES (64 * GRAFT_MIB)
#define MAX_INTEGER_DIGITS 19

static char *
replace_python_constants(const char *text)
{
  GString *plain = g_string_sized_new(strlen(text));
  gboolean quoted = FALSE;

  for (const char *at = text; *at != '\0'; at++) {
    if (!quoted && (strncmp(at, "NaN", 3) == 0 || strncmp(at + (*at == '-'), "Infinity", 8) == 0)) {
      g_string_append(plain, "null");
      at += strspn(at, "-InfityNa") - 1;
      continue;
    }
    if (!quoted && g_ascii_isdigit(*at)) {
      gsize length = strspn(at, "0123456789.eE+-");

      g_string_append_len(plain, at, (gssize) length);
      if (length > MAX_INTEGER_DIGITS && strspn(at, "0123456789") == length)
        g_string_append(plain, ".0");
      at += length - 1;
      continue;
    }
    quoted ^= *at == '"';
    if (quoted && *at == '\\' && at[1] != '\0')
      g_string_append_c(plain, *at++);
    g_string_append_c(plain, *at);
  }
  return g_string_free(plain, FALSE);
}

gboolean
graft_json_check_size(const char *text, gsize length, gsize most_values, const char *name,
                      GError **error)
{
  gboolean quoted = FALSE;
  gsize values = 0;
  int depth = 0;

  for (gsize i = 0; i < length && depth >= 0; i++) {
    gboolean opens = text[i] == '[' || text[i] == '{';

    quoted ^= text[i] == '"';
    if (quoted) {
      i += text[i] == '\\';
      continue;
    }
    depth += opens - (text[i] == ']' || text[i] == '}');
    values += opens || text[i] == ',';
    if (depth > GRAFT_MAX_NESTING || values > most_values)
      return graft_refuse(error,
                          _("“%s” is over the limit of %zu values, nested %d deep. Check that it "
                            "is the right file."),
                          name, most_values, GRAFT_MAX_NESTING);
  }
  return TRUE;
}

json_t *
graft_json_parse(const char *text, const char *name, GError **error)
{
  json_error_t fault;

  if (!graft_json_check_size(text, strlen(text), GRAFT_MAX_JSON_VALUES, name, error))
    return NULL;

  g_autofree char *plain = replace_python_constants(text);
  g_autoptr(json_t) root = json_loads(plain, 0, &fault);
  if (root == NULL) {
    g_autofree char *reason = g_utf8_make_valid(fault.text, -1);

    return graft_refuse_null(
      error, _("“%s” is not valid JSON (line %d: %s). Repair it or download it again."), name,
      fault.line, reason);
  }
  if (!json_is_object(root))
    return graft_refuse_null(
      error, _("“%s” does not hold a JSON object. Repair it or download it again."), name);
  return g_steal_pointer(&root);
}

json_t *
graft_json_read(const char *path, GError **error)
{
  g_autofree char *text = graft_file_read_text(path, MAX_JSON_BYTES, error);
  return text != NULL ? graft_json_parse(text, path, error) : NULL;
}

char *
graft_json_to_text(const json_t *value)
{
  char *dumped = json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY | JSON_REAL_PRECISION(12));
  char *text = g_strdup(dumped);

  free(dumped);
  return text;
}

json_t *
graft_json_string(const char *text)
{
  g_autofree char *valid = text != NULL ? g_utf8_make_valid(text, -1) : NULL;
  return valid != NULL ? json_string(valid) : json_null();
}

json_t *
graft_json_number(double value)
{
  return isfinite(value) ? json_real(value) : json_null();
}

const char *
graft_json_get_string(const json_t *object, const char *key)
{
  return json_string_value(json_object_get(object, key));
}

gboolean
graft_json_has_string(const json_t *object, const char *key, const char *value)
{
  return g_strcmp0(graft_json_get_string(object, key), value) == 0;
}
