#include "io/weights/key-map.h"

void
graft_native_name_clear(GraftNativeName *native)
{
  g_clear_pointer(&native->name, g_free);
}

gboolean
graft_name_take(GString *name, const char *pattern, int *numbers)
{
  char *at = name->str;

  for (; *pattern != '\0'; pattern++) {
    if (*pattern == '#' && g_ascii_isdigit(*at))
      *numbers++ = (int) g_ascii_strtoull(at, &at, 10);
    else if (*at++ != *pattern)
      return FALSE;
  }
  g_string_erase(name, 0, at - name->str);
  return TRUE;
}

void
graft_name_prepend(GString *name, const char *format, ...)
{
  va_list arguments;

  va_start(arguments, format);
  g_autofree char *start = g_strdup_vprintf(format, arguments);
  va_end(arguments);
  g_string_prepend(name, start);
}

GraftNativeName
graft_key_map_apply(const GraftKeyMap *key_map, const json_t *config, const char *name)
{
  GraftNativeName native = {.shares = 1, .span = 1};

  if (key_map == NULL)
    return (GraftNativeName){g_strdup(name), .shares = 1, .span = 1};

  GString *text = g_string_new(name);
  if (key_map->renumber != NULL)
    key_map->renumber(config, text);
  g_string_prepend_c(text, '^');
  for (const GraftKeyRule *rule = key_map->rules; rule->from != NULL; rule++) {
    if ((rule->within != NULL && strstr(text->str, rule->within) == NULL) ||
        g_string_replace(text, rule->from, rule->to, 1) == 0)
      continue;
    native.swapped |= rule->swapped;
    native.transposed |= rule->transposed;
    native.flattened |= rule->flattened;
    if (rule->shares > 0) {
      native.span = MAX(rule->span, 1);
      native.share = rule->share;
      native.shares = rule->shares;
    }
  }
  native.name = g_string_free(g_string_erase(text, 0, 1), FALSE);
  return native;
}
