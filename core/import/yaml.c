#include "import/syntax.h"

#include <yaml.h>

typedef struct {
  yaml_parser_t parser;
  yaml_event_t event;
  json_t *anchors;
  gsize values, bytes; /* with what aliases repeat */
  const char *problem; /* if libyaml found none */
} Reader;

static gboolean
advance(Reader *reader)
{
  yaml_event_delete(&reader->event);
  return yaml_parser_parse(&reader->parser, &reader->event);
}

static gboolean
count_value(Reader *reader, gsize bytes, int depth)
{
  reader->bytes += bytes;
  if (++reader->values > GRAFT_MAX_IMPORT_VALUES || reader->bytes > 2 * GRAFT_MAX_IMPORT_BYTES ||
      depth > GRAFT_MAX_NESTING)
    reader->problem = GRAFT_TOO_MANY_VALUES;
  return reader->problem == NULL;
}

static gboolean
count_tree(Reader *reader, json_t *tree, int depth)
{
  const char *key;
  json_t *item;
  gsize index;

  json_array_foreach (tree, index, item)
    if (!count_tree(reader, item, depth + 1))
      return FALSE;
  json_object_foreach (tree, key, item)
    if (!count_value(reader, strlen(key), depth) || !count_tree(reader, item, depth + 1))
      return FALSE;
  return count_value(reader, json_string_length(tree), depth);
}

static json_t *
read_scalar(const yaml_event_t *event)
{
  const char *text = (const char *) event->data.scalar.value;

  if (event->data.scalar.style != YAML_PLAIN_SCALAR_STYLE)
    return graft_json_string(text);
  if (*text == '\0' || g_str_equal(text, "~") || g_ascii_strcasecmp(text, "null") == 0)
    return json_null();
  if (g_ascii_strcasecmp(text, "true") == 0 || g_ascii_strcasecmp(text, "false") == 0)
    return json_boolean(g_ascii_tolower(*text) == 't');
  return graft_json_string(text);
}

static json_t *read_node(Reader *reader, int depth);

static gboolean
read_member(Reader *reader, json_t *object, int depth)
{
  g_autoptr(json_t) key = read_node(reader, depth);
  g_autoptr(json_t) value = key != NULL && advance(reader) ? read_node(reader, depth) : NULL;
  json_t *item;
  gsize index;

  if (value == NULL)
    return FALSE;

  g_autofree char *name =
    json_is_string(key) ? g_strdup(json_string_value(key)) : graft_json_to_text(key);
  if (!g_str_equal(name, "<<"))
    return json_object_set(object, name, value) == 0;
  json_object_update_missing(object, value);
  json_array_foreach (value, index, item)
    json_object_update_missing(object, item);
  return TRUE;
}

static json_t *
read_items(Reader *reader, gboolean is_list, int depth)
{
  g_autoptr(json_t) items = is_list ? json_array() : json_object();

  while (advance(reader)) {
    if (reader->event.type == (is_list ? YAML_SEQUENCE_END_EVENT : YAML_MAPPING_END_EVENT))
      return g_steal_pointer(&items);
    if (is_list ? json_array_append_new(items, read_node(reader, depth + 1)) != 0
                : !read_member(reader, items, depth + 1))
      break;
  }
  return NULL;
}

/* The node that starts with the current event. */
static json_t *
read_node(Reader *reader, int depth)
{
  const yaml_event_t *event = &reader->event;
  gboolean is_scalar = event->type == YAML_SCALAR_EVENT;
  gboolean is_list = event->type == YAML_SEQUENCE_START_EVENT;

  if (event->type == YAML_ALIAS_EVENT) {
    json_t *named = json_object_get(reader->anchors, (const char *) event->data.alias.anchor);
    return count_tree(reader, named, depth) ? json_deep_copy(named) : NULL;
  }
  if (!count_value(reader, 0, depth) ||
      !(is_scalar || is_list || event->type == YAML_MAPPING_START_EVENT))
    return NULL;

  g_autofree char *anchor = g_strdup((char *) (is_scalar ? event->data.scalar.anchor
                                               : is_list ? event->data.sequence_start.anchor
                                                         : event->data.mapping_start.anchor));
  json_t *node = is_scalar ? read_scalar(event) : read_items(reader, is_list, depth);

  if (anchor != NULL)
    json_object_set(reader->anchors, anchor, node);
  return node;
}

json_t *
graft_yaml_parse(const char *text, const char *name, GError **error)
{
  g_autoptr(json_t) anchors = json_object();
  Reader reader = {.anchors = anchors};
  gboolean ok = yaml_parser_initialize(&reader.parser);

  yaml_parser_set_input_string(&reader.parser, (const guchar *) text, strlen(text));
  for (int i = 0; i < 3; i++) /* the starts of the stream, the document and its node */
    ok = ok && advance(&reader);

  json_t *root = ok ? read_node(&reader, 0) : NULL;
  if (root == NULL) {
    const char *cause = reader.parser.problem;
    yaml_mark_t mark = cause != NULL ? reader.parser.problem_mark : reader.event.start_mark;

    if (cause != NULL && (strstr(cause, "escape") != NULL || strstr(cause, "hexdec") != NULL))
      reader.problem = _("Put a Windows path between single quotes, or double its backslashes.");
    g_set_error(error, GRAFT_ERROR, GRAFT_ERROR_INPUT, _("“%s” is not valid %s at line %d. %s"),
                name, "YAML", (int) mark.line + 1,
                reader.problem != NULL
                  ? reader.problem
                  : _("Check its quotes and aliases, and indent with spaces."));
  }
  yaml_event_delete(&reader.event);
  yaml_parser_delete(&reader.parser);
  return root;
}
