#include "text/tidy.h"

#include "text/unicode.h"

#define UNESCAPINGS 3 /* text from the web is often escaped more than once */

/* The length of the entity at @at, or 0. */
static gsize
read_entity(const char *at, gunichar *character)
{
  static const struct {
    const char *name;
    gunichar character;
  } names[] = {{"&amp;", '&'},      {"&lt;", '<'},       {"&gt;", '>'},       {"&quot;", '"'},
               {"&apos;", '\''},    {"&nbsp;", 0xa0},    {"&ndash;", 0x2013}, {"&mdash;", 0x2014},
               {"&lsquo;", 0x2018}, {"&rsquo;", 0x2019}, {"&ldquo;", 0x201c}, {"&rdquo;", 0x201d},
               {"&hellip;", 0x2026}};

  for (gsize i = 0; i < G_N_ELEMENTS(names); i++) {
    if (strncmp(at, names[i].name, strlen(names[i].name)) == 0) {
      *character = names[i].character;
      return strlen(names[i].name);
    }
  }
  if (at[1] != '#')
    return 0;

  gboolean is_hex = g_ascii_tolower(at[2]) == 'x';
  char *end = NULL;
  guint64 number = g_ascii_isxdigit(at[2 + is_hex])
                     ? g_ascii_strtoull(at + 2 + is_hex, &end, is_hex ? 16 : 10)
                     : 0;

  *character = (gunichar) MIN(number, G_MAXUINT32);
  return number > 0 && *end == ';' && g_unichar_validate(*character) ? end + 1 - at : 0;
}

/* Takes @text. */
static char *
unescape(char *text)
{
  GString *plain = g_string_new(NULL);

  for (const char *at = text; *at != '\0';) {
    gunichar character = 0;
    gsize length = *at == '&' ? read_entity(at, &character) : 0;

    if (length > 0)
      g_string_append_unichar(plain, character);
    else
      g_string_append_c(plain, *at);
    at += MAX(length, 1);
  }
  g_free(text);
  return g_string_free(plain, FALSE);
}

static gboolean
is_within(gunichar c, gunichar first, gunichar last)
{
  return c >= first && c <= last;
}

static gboolean
is_control(gunichar c)
{
  return (c < ' ' && !g_ascii_isspace(c)) || c == 0x7f || is_within(c, 0x206a, 0x206f) ||
         c == 0xfeff || is_within(c, 0xfff9, 0xfffc);
}

static gboolean
is_ligature_or_wide(gunichar c)
{
  return is_within(c, 0x132, 0x133) || c == 0x149 || is_within(c, 0x1c4, 0x1cc) ||
         is_within(c, 0x1f1, 0x1f3) || is_within(c, 0xfb00, 0xfb06) || is_within(c, 0xff01, 0xffef);
}

static void
append(GString *tidy, gunichar c)
{
  if (g_unichar_isspace(c)) {
    if (tidy->len > 0 && tidy->str[tidy->len - 1] != ' ')
      g_string_append_c(tidy, ' ');
  } else if (c == 0x2bc || is_within(c, 0x2018, 0x201f)) {
    g_string_append_c(tidy, c < 0x201c ? '\'' : '"');
  } else if (!is_control(c)) {
    g_string_append_unichar(tidy, c);
  }
}

char *
graft_text_tidy(const char *text)
{
  g_autofree char *plain = g_utf8_make_valid(text, -1);
  g_autoptr(GString) tidy = g_string_new(NULL);

  for (int i = 0; i < UNESCAPINGS; i++)
    plain = unescape(plain);
  for (const char *at = plain; *at != '\0'; at = g_utf8_next_char(at)) {
    gunichar pieces[G_UNICHAR_MAX_DECOMPOSITION_LENGTH] = {g_utf8_get_char(at)};
    gsize count = is_ligature_or_wide(*pieces)
                    ? g_unichar_fully_decompose(*pieces, TRUE, pieces, G_N_ELEMENTS(pieces))
                    : 1;

    for (gsize i = 0; i < count; i++)
      append(tidy, pieces[i]);
  }
  return graft_unicode_compose(g_strchomp(tidy->str));
}
