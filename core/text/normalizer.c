#include "text/normalizer.h"

#include "text/unicode.h"

#define MAX_STEPS 8
#define MAX_REPLACEMENT_BYTES 64
#define MAX_GROWTH 16          /* of a text, by all steps together */
#define SHORT_GRAPHEME_BYTES 6 /* those that are shorter are looked up whole */

/* Replaces each match of a pattern: by a constant, or by what a map has for it. */
typedef struct {
  GRegex *pattern;
  char *replacement;
  guchar *map; /* the size of a trie, the trie, and the replacements that it points to */
  gsize map_size, trie_size;
} Step;

static void
clear_step(gpointer data)
{
  Step *step = data;

  g_clear_pointer(&step->pattern, g_regex_unref);
  g_free(step->replacement);
  g_free(step->map);
}

static guint32
word_at(const guchar *bytes)
{
  return bytes[0] | bytes[1] << 8 | bytes[2] << 16 | (guint32) bytes[3] << 24;
}

static gboolean
read_map(Step *step, const char *encoded)
{
  step->pattern = g_regex_new("\\X", 0, 0, NULL);
  step->map = g_base64_decode(encoded, &step->map_size);
  step->trie_size = step->map_size > 4 ? word_at(step->map) : 0;
  return step->map_size > 4 + step->trie_size && step->map[step->map_size - 1] == '\0';
}

static gboolean
read_step(Step *step, const json_t *settings)
{
  static const char *const strips[2][2] = {{"^", "\\s+$"}, {"^\\s+", "^\\s+|\\s+$"}};
  const char *type = graft_json_get_string(settings, "type"),
             *map = graft_json_get_string(settings, "precompiled_charsmap");
  const json_t *pattern = json_object_get(settings, "pattern");
  const char *expression = graft_json_get_string(pattern, "Regex"),
             *literal = graft_json_get_string(pattern, "String");
  g_autofree char *written = NULL;

  if (g_strcmp0(type, "Precompiled") == 0)
    return map != NULL && read_map(step, map);
  if (g_strcmp0(type, "Strip") == 0) {
    written = g_strdup(strips[json_is_true(json_object_get(settings, "strip_left"))]
                             [json_is_true(json_object_get(settings, "strip_right"))]);
    step->replacement = g_strdup("");
  } else if (g_strcmp0(type, "Replace") == 0) {
    written = literal != NULL ? g_regex_escape_string(literal, -1) : g_strdup(expression);
    step->replacement = g_strdup(graft_json_get_string(settings, "content"));
  }
  step->pattern = written != NULL ? graft_unicode_pattern(written) : NULL;
  return step->pattern != NULL && step->replacement != NULL &&
         strlen(step->replacement) <= MAX_REPLACEMENT_BYTES;
}

static const json_t *
add_steps(GArray *steps, const json_t *settings)
{
  const json_t *unsupported = NULL, *list = json_object_get(settings, "normalizers");

  if (settings == NULL || json_is_null(settings))
    return NULL;
  if (list == NULL) {
    g_array_set_size(steps, steps->len + 1);
    return steps->len <= MAX_STEPS &&
               read_step(&g_array_index(steps, Step, steps->len - 1), settings)
             ? NULL
             : settings;
  }
  for (gsize i = 0; unsupported == NULL && i < json_array_size(list); i++)
    unsupported = add_steps(steps, json_array_get(list, i));
  return unsupported;
}

GArray *
graft_normalizer_new(const json_t *settings, const json_t **unsupported)
{
  g_autoptr(GArray) steps = g_array_new(FALSE, TRUE, sizeof(Step));

  g_array_set_clear_func(steps, clear_step);
  *unsupported = add_steps(steps, settings);
  return *unsupported == NULL ? g_steal_pointer(&steps) : NULL;
}

/* A node of a double-array trie (Aoe, 1989), as the library Darts packs it. */
typedef struct {
  guint32 label, children, value;
  gboolean ends_key;
} Node;

static Node
node_at(const Step *step, guint32 index)
{
  guint32 bits = index < step->trie_size / 4 ? word_at(step->map + 4 + 4UL * index) : 1U << 31;

  return (Node){.label = bits & 0x800000ff,
                .children = index ^ (bits >> 10 << ((bits & 0x200) != 0 ? 8 : 0)),
                .value = bits & 0x7fffffff,
                .ends_key = (bits & 0x100) != 0};
}

/* What replaces the shortest key that starts @text, or NULL. */
static const char *
look_up(const Step *step, const char *text, gsize length)
{
  Node node = node_at(step, 0);

  for (gsize i = 0; i < length; i++) {
    node = node_at(step, node.children ^ (guchar) text[i]);
    if (node.label != (guchar) text[i])
      return NULL;
    if (node.ends_key) {
      gsize offset = 4 + step->trie_size + node_at(step, node.children).value;
      const char *found = offset < step->map_size ? (const char *) step->map + offset : NULL;

      return found != NULL && g_utf8_validate(found, -1, NULL) ? found : NULL;
    }
  }
  return NULL;
}

static void
map_grapheme(const Step *step, const char *text, gsize length, GString *result)
{
  gsize first = g_utf8_next_char(text) - text;
  const char *found = length < SHORT_GRAPHEME_BYTES ? look_up(step, text, length) : NULL;

  if (found != NULL)
    g_string_append(result, found);
  else if (first == length)
    g_string_append_len(result, text, (gssize) length);
  else
    for (const char *at = text; at < text + length; at = g_utf8_next_char(at))
      map_grapheme(step, at, g_utf8_next_char(at) - at, result);
}

static char *
apply(const Step *step, const char *text, gsize most)
{
  g_autoptr(GArray) spans = graft_unicode_find_all(step->pattern, text);
  GString *result = g_string_new(NULL);
  int done = 0;

  for (guint i = 0; i < spans->len && result->len < most; i++) {
    GraftTextSpan span = g_array_index(spans, GraftTextSpan, i);

    g_string_append_len(result, text + done, span.begin - done);
    if (step->map != NULL)
      map_grapheme(step, text + span.begin, span.end - span.begin, result);
    else
      g_string_append(result, step->replacement);
    done = span.end;
  }
  return g_string_free(g_string_append(result, text + done), FALSE);
}

char *
graft_normalizer_apply(const GArray *steps, const char *text)
{
  char *result = g_strdup(text);

  for (guint i = 0; i < steps->len; i++) {
    g_autofree char *before = result;
    result = apply(&g_array_index(steps, Step, i), before, MAX_GROWTH * (strlen(text) + 4));
  }
  return result;
}
