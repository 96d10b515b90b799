#include "text/unicode.h"

/* Unicode's White_Space, which is not quite PCRE's \s. */
#define SPACE \
  "\\t-\\r "  \
  "\\x{85}\\x{a0}\\x{1680}\\x{2000}-\\x{200a}\\x{2028}\\x{2029}\\x{202f}\\x{205f}\\x{3000}"

#define WINDOW_BYTES 256
#define MAX_PATTERN_BYTES 1024
#define MATCH_LIMIT "(*LIMIT_MATCH=200000)" /* several steps for each byte of a long caption */

typedef struct {
  gunichar character;
  int combining_class; /* 0 for a starter */
  guint run;           /* the starters up to here */
} Part;

static int
compare_parts(const void *first, const void *second)
{
  const Part *a = first, *b = second;
  return a->run != b->run ? (a->run > b->run) - (a->run < b->run)
                          : a->combining_class - b->combining_class;
}

static GArray *
decompose(const char *text)
{
  GArray *parts = g_array_new(FALSE, FALSE, sizeof(Part));
  guint run = 0;

  for (const char *at = text; *at != '\0'; at = g_utf8_next_char(at)) {
    gunichar pieces[G_UNICHAR_MAX_DECOMPOSITION_LENGTH];
    gsize count =
      g_unichar_fully_decompose(g_utf8_get_char(at), FALSE, pieces, G_N_ELEMENTS(pieces));

    for (gsize i = 0; i < count; i++) {
      int combining_class = g_unichar_combining_class(pieces[i]);

      run += combining_class == 0;
      g_array_append_vals(parts, &(Part){pieces[i], combining_class, run}, 1);
    }
  }
  g_array_sort(parts, compare_parts); /* which is stable */
  return parts;
}

char *
graft_unicode_compose(const char *text)
{
  g_autoptr(GArray) parts = decompose(text);
  GString *composed = g_string_new(NULL);
  Part *starter = NULL;
  guint kept = 0;

  for (guint i = 0; i < parts->len; i++) {
    Part part = g_array_index(parts, Part, i), *slot = &g_array_index(parts, Part, kept);
    gboolean reaches =
      starter != NULL && (starter + 1 == slot || slot[-1].combining_class < part.combining_class);
    gunichar both;

    if (reaches && g_unichar_compose(starter->character, part.character, &both)) {
      starter->character = both;
      continue;
    }
    *slot = part;
    kept++;
    if (part.combining_class == 0)
      starter = slot;
  }
  for (guint i = 0; i < kept; i++)
    g_string_append_unichar(composed, g_array_index(parts, Part, i).character);
  return g_string_free(composed, FALSE);
}

/* Tokenizers split with classes, alternatives and look-aheads. The rest of PCRE lets a match end
 * before it starts or within a character (\K, \C, verbs), or take exponential time (repeated
 * groups, recursion), and is refused. */
static gboolean
is_plain(const char *at, gboolean in_class)
{
  if (at[0] == '\\')
    return !g_ascii_isalnum(at[1]) || strchr("dDfnpPrsStvwWx", at[1]) != NULL;
  if (in_class)
    return TRUE;
  if (at[0] == '[')
    return at[1 + (at[1] == '^')] != ']';
  if (at[0] == '(' && at[1] == '?')
    return at[2] == ':' || at[2] == '=' || at[2] == '!' || strncmp(at + 2, "i:", 2) == 0;
  if (at[0] == '(')
    return at[1] != '*';
  return at[0] != ')' || (at[1] != '*' && at[1] != '+' && at[1] != '{');
}

GRegex *
graft_unicode_pattern(const char *pattern)
{
  g_autoptr(GString) spelled = g_string_new(MATCH_LIMIT);
  gboolean in_class = FALSE;

  if (strlen(pattern) > MAX_PATTERN_BYTES)
    return NULL;
  for (const char *at = pattern; *at != '\0'; at++) {
    if (!is_plain(at, in_class))
      return NULL;
    if (*at != '\\' || at[1] == '\0') {
      if (in_class && (*at == '[' || g_str_has_prefix(at, "&&")))
        return NULL; /* operations on classes, which PCRE would take for characters */
      in_class = *at == '[' || (in_class && *at != ']');
      g_string_append_c(spelled, *at);
    } else if (*++at == 's') {
      g_string_append(spelled, in_class ? SPACE : "[" SPACE "]");
    } else if (*at == 'S' && !in_class) {
      g_string_append(spelled, "[^" SPACE "]");
    } else {
      g_string_append_len(spelled, at - 1, 2);
    }
  }
  return g_regex_new(spelled->str, 0, 0, NULL);
}

/* GRegex validates the rest of its text before every match, so it is shown a window at a time. A
 * match that touches the window's end is only partial, and is tried again in the next. */
GArray *
graft_unicode_find_all(const GRegex *pattern, const char *text)
{
  GArray *spans = g_array_new(FALSE, FALSE, sizeof(GraftTextSpan));
  gssize length = (gssize) strlen(text), shown = 0;
  GraftTextSpan span = {0};

  while (shown < length) {
    g_autoptr(GMatchInfo) match = NULL;

    shown += MAX(WINDOW_BYTES, shown - span.end);
    shown = shown < length ? g_utf8_find_next_char(text + shown, NULL) - text : length;
    g_regex_match_full(pattern, text, shown, span.end,
                       shown < length ? G_REGEX_MATCH_PARTIAL_HARD : 0, &match, NULL);
    for (; g_match_info_matches(match); g_match_info_next(match, NULL)) {
      g_match_info_fetch_pos(match, 0, &span.begin, &span.end);
      g_array_append_val(spans, span);
    }
  }
  return spans;
}
