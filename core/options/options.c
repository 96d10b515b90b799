#include "options/options.h"

#include "base/file.h"
#include "base/format.h"
#include "base/host.h"
#include "base/saved-path.h"
#include "dataset/caption.h"
#include "models/loader.h"

#include <math.h>

#define HUB_PAGE "https://huggingface.co/"
#define MAX_LINES 64
#define MAX_CONCEPTS_BYTES 500000
#define MAX_NUMBER 63 /* after a choice */
#define MAX_NAME_BYTES 200
#define MIN_INFIX_BYTES 6

#define FIELD(type, options, option) G_STRUCT_MEMBER(type, options, (option)->offset)

static gsize
edit_distance(const char *a, const char *b)
{
  gsize row[64], length = MIN(strlen(b), G_N_ELEMENTS(row) - 1);

  for (gsize j = 0; j <= length; j++)
    row[j] = j;
  for (; *a != '\0'; a++) {
    gsize diagonal = row[0]++;

    for (gsize j = 1; j <= length; j++) {
      gsize best = MIN(MIN(row[j], row[j - 1]) + 1, diagonal + (*a != b[j - 1]));

      diagonal = row[j];
      row[j] = best;
    }
  }
  return row[length];
}

/* The words of @text between single spaces, in lower case. "z" becomes "s", so that "quantization"
 * and "quantisation" are the same. */
static char *
fold(const char *text)
{
  g_autofree char *valid = g_utf8_make_valid(text, -1), *lower = g_utf8_casefold(valid, -1);
  GString *words = g_string_new(NULL);

  for (const char *at = lower; *at != '\0'; at = g_utf8_next_char(at)) {
    if (g_unichar_isalnum(g_utf8_get_char(at)))
      g_string_append_unichar(words, *at == 'z' ? 's' : g_utf8_get_char(at));
    else if (words->len > 0 && words->str[words->len - 1] != ' ')
      g_string_append_c(words, ' ');
  }
  return g_strchomp(g_string_free(words, FALSE));
}

/* Spaces are skipped in both, so "warm up" finds "warmup". A short @phrase must start a word, or
 * "lr" would find "already". A long one may be within a word, as German needs. */
static gboolean
contains_phrase(const char *text, const char *phrase)
{
  for (const char *start = text; *start != '\0'; start++) {
    const char *a = start, *b = phrase;

    if (start > text && start[-1] != ' ' && strlen(phrase) < MIN_INFIX_BYTES)
      continue;
    while (*(b += *b == ' ') != '\0' && *(a += *a == ' ') == *b)
      a++, b++;
    if (*b == '\0')
      return TRUE;
  }
  return FALSE;
}

gboolean
graft_option_matches(const GraftOption *option, const char *query)
{
  g_autofree char *fields = g_strjoin(" ", option->key, option->label, _(option->label),
                                      option->help, _(option->help), option->aliases, NULL);
  g_autofree char *text = fold(fields), *phrase = fold(query);
  g_auto(GStrv) words = g_strsplit(phrase, " ", -1);
  char **word = words;

  while (*word != NULL && contains_phrase(text, *word))
    word++;
  return *word == NULL || contains_phrase(text, phrase);
}

static gboolean
has_alias(const GraftOption *option, const char *name)
{
  g_auto(GStrv) aliases = g_strsplit(option->aliases != NULL ? option->aliases : "", " ", -1);

  for (char **alias = aliases; *alias != NULL; alias++)
    if (g_ascii_strcasecmp(g_strdelimit(*alias, "_", '-'), name) == 0)
      return TRUE;
  return FALSE;
}

const GraftOption *
graft_option_find(const char *key, GError **error)
{
  g_autofree char *plain = g_strdelimit(g_ascii_strdown(key, -1), "_", '-');
  const char *nearest = "";
  gsize least = G_MAXSIZE;

  for (const GraftOption *option = graft_option_table; option->key != NULL; option++)
    if (g_str_equal(plain, option->key))
      return option;
  if (error == NULL)
    return NULL;

  for (const GraftOption *option = graft_option_table;
       option->key != NULL && strlen(key) < MAX_NAME_BYTES; option++) {
    if (has_alias(option, plain))
      return graft_refuse_null(error, _("There is no option “%s”. In Graft, use “%s”: %s"), key,
                               option->key, _(option->help));
    if (edit_distance(plain, option->key) < least) {
      least = edit_distance(plain, option->key);
      nearest = option->key;
    }
  }
  if (least <= (strlen(nearest) + 1) / 3)
    return graft_refuse_null(error, _("There is no option “%s”. Did you mean “%s”?"), key, nearest);
  return graft_refuse_null(error,
                           _("There is no option “%s”. “graft-cli train --help” lists them."), key);
}

/* It comes next in the table, so that a preset which has both sets it last. */
const GraftOption *
graft_option_in_epochs(const GraftOption *option)
{
  return option[1].key != NULL && g_str_has_suffix(option[1].key, "epochs") ? option + 1 : NULL;
}

gboolean
graft_option_is_fixed(const GraftOption *option)
{
  return option->offset == offsetof(GraftOptions, optimizer) ||
         (option->group == GRAFT_GROUP_ADAPTER &&
          option->offset != offsetof(GraftOptions, dropout));
}

static char *
describe_range(const GraftOption *option)
{
  const char *automatic = option->flags & GRAFT_MAY_BE_AUTO ? _(", or auto") : "";
  int least = (int) option->range.least, most = (int) option->range.most;

  if (option->type == GRAFT_OPTION_REAL)
    return g_strdup_printf(_("a number from %s to %s%s"),
                           graft_format_double(option->range.least).text,
                           graft_format_double(option->range.most).text, automatic);
  if (option->multiple > 0)
    return g_strdup_printf(_("a multiple of %d from %d to %d%s"), option->multiple, least, most,
                           automatic);
  return g_strdup_printf(_("a whole number from %d to %d%s"), least, most, automatic);
}

static char *
describe_choices(const GraftOption *option)
{
  g_autofree char *all = g_strjoinv(" | ", (char **) option->choices);

  if (option->flags & GRAFT_NUMBERED)
    return g_strdup_printf("%s | %s:N", all, strrchr(all, ' ') + 1);
  return g_steal_pointer(&all);
}

char *
graft_option_choice(const GraftOption *option, int value)
{
  int count = (int) g_strv_length((char **) option->choices);

  return value < count ? g_strdup(option->choices[value])
                       : g_strdup_printf("%s:%d", option->choices[count - 1], value - count);
}

int
graft_options_threads(const GraftOptions *options)
{
  return options->threads != GRAFT_AUTO ? options->threads : MIN(graft_host_cpu_count(), 256);
}

char *
graft_option_describe_values(const GraftOption *option)
{
  switch (option->type) {
  case GRAFT_OPTION_INT:
  case GRAFT_OPTION_REAL:
    return describe_range(option);
  case GRAFT_OPTION_SEED:
    return g_strdup(_("a whole number from 0 up"));
  case GRAFT_OPTION_SWITCH:
    return g_strdup("on | off");
  case GRAFT_OPTION_CHOICE:
    return describe_choices(option);
  case GRAFT_OPTION_FOLDER:
    return g_strdup(_("a folder"));
  case GRAFT_OPTION_SOURCE:
    return g_strdup(_("a path or Hugging Face id"));
  default:
    return g_strdup(_("text"));
  }
}

gboolean
graft_parse_switch(const char *text, gboolean *value)
{
  static const char *const words[] = {"off", "on", "false", "true", "no", "yes", "0", "1"};

  for (gsize i = 0; i < G_N_ELEMENTS(words); i++) {
    if (g_ascii_strcasecmp(text, words[i]) == 0) {
      *value = i % 2 == 1;
      return TRUE;
    }
  }
  return FALSE;
}

static gboolean
set_number(GraftOptions *options, const GraftOption *option, const char *text)
{
  gboolean automatic = option->flags & GRAFT_MAY_BE_AUTO && g_ascii_strcasecmp(text, "auto") == 0;
  double value = GRAFT_AUTO;

  if (!automatic && (!graft_parse_double(text, &value) || value < option->range.least ||
                     value > option->range.most))
    return FALSE;
  if (option->type == GRAFT_OPTION_REAL) {
    FIELD(double, options, option) = value;
    return TRUE;
  }
  /* "1.000" is a thousand to half of the world. */
  if (!automatic && (fmod(value, MAX(option->multiple, 1)) != 0 || g_str_has_suffix(text, ".000")))
    return FALSE;
  FIELD(int, options, option) = (int) value;
  if (graft_option_in_epochs(option) != NULL) /* of the two, the later counts */
    FIELD(int, options, graft_option_in_epochs(option)) = 0;
  return TRUE;
}

/* Other trainers write "AdamW8bit" for "adamw-8bit". */
static char *
fold_choice(const char *text)
{
  g_autoptr(GString) folded = g_string_ascii_down(g_string_new(text));

  g_string_replace(folded, "-", "", 0);
  g_string_replace(folded, "_", "", 0);
  return g_strdup(folded->str);
}

static gboolean
set_choice(GraftOptions *options, const GraftOption *option, const char *text)
{
  int count = (int) g_strv_length((char **) option->choices);
  gboolean on = FALSE;

  if (graft_parse_switch(text, &on))
    text = on ? "on" : "off";

  g_autofree char *wanted = fold_choice(text);
  for (int i = 0; i < count + (option->flags & GRAFT_NUMBERED ? MAX_NUMBER + 1 : 0); i++) {
    g_autofree char *choice = graft_option_choice(option, i), *folded = fold_choice(choice);

    if (g_ascii_strcasecmp(text, choice) == 0 || (i < count && g_str_equal(wanted, folded))) {
      FIELD(int, options, option) = i;
      return TRUE;
    }
  }
  return FALSE;
}

/* The id in the address of a model's page, as a browser shows it. */
static char *
id_of_page(const char *address, GError **error)
{
  g_auto(GStrv) parts = g_strsplit_set(address + strlen(HUB_PAGE), "/?# \t", 3);
  g_autofree char *id =
    g_strv_length(parts) >= 2 ? g_strconcat(parts[0], "/", parts[1], NULL) : NULL;

  if (id == NULL || !graft_is_hub_id(id))
    return graft_refuse_null(
      error, _("“%s” is not a model’s page. Give a Hugging Face id such as OWNER/NAME."), address);
  return g_steal_pointer(&id);
}

static char *
resolve_path(const GraftOption *option, const char *text, const char *base)
{
  g_autofree char *path = graft_path_resolve_typed(text, base);

  if (option->type == GRAFT_OPTION_SOURCE &&
      (g_str_equal(text, GRAFT_PRACTICE_MODEL) ||
       (graft_is_hub_id(text) && !g_file_test(path, G_FILE_TEST_EXISTS))))
    return g_strdup(text);
  if (option->flags & GRAFT_HUB_FILE && graft_is_hub_file(text)) {
    g_autofree char *owner = g_strndup(text, strcspn(text, "/"));

    if (!graft_path_exists(base != NULL ? base : ".", owner))
      return g_strdup(text);
  }
  return g_steal_pointer(&path);
}

/* One of several texts, with its paths made absolute. */
static char *
resolve_line(const GraftOption *option, const char *line, const char *base, GError **error)
{
  if (option->flags & GRAFT_CONCEPTS) {
    g_autoptr(GraftConcept) concept = graft_concept_parse(line, base, error);
    return concept != NULL ? graft_concept_format(concept, NULL) : NULL;
  }
  if (!(option->flags & GRAFT_PATHS))
    return g_strdup(line);

  g_autofree char *path = resolve_path(option, line, base);
  if (g_ascii_isspace(path[strlen(path) - 1]))
    return graft_refuse_null(
      error, _("The name “%s” ends in a space, which a list cannot keep. Rename it."), path);
  return g_steal_pointer(&path);
}

static gboolean
set_lines(GraftOptions *options, const GraftOption *option, const char *text, const char *base,
          GError **error)
{
  g_auto(GStrv) lines = g_strsplit(text, "\n", -1);
  g_autoptr(GStrvBuilder) kept = g_strv_builder_new();
  int count = 0, most = option->flags & GRAFT_CONCEPTS ? GRAFT_MAX_CONCEPTS : MAX_LINES;

  for (char **line = lines; *line != NULL; line++) {
    if (*g_strstrip(*line) == '\0')
      continue;
    if (++count > most)
      return graft_refuse(error, _("“%s” takes at most %d entries. Remove some."), option->key,
                          most);

    g_autofree char *resolved = resolve_line(option, *line, base, error);
    if (resolved == NULL)
      return FALSE;
    g_strv_builder_add(kept, resolved);
  }
  g_strfreev(FIELD(GStrv, options, option));
  FIELD(GStrv, options, option) = g_strv_builder_end(kept);
  return TRUE;
}

static gboolean
set_text(GraftOptions *options, const GraftOption *option, const char *text, const char *base,
         GError **error)
{
  gboolean is_path = option->type != GRAFT_OPTION_TEXT && option->type != GRAFT_OPTION_LINES;
  gboolean is_name = option->offset == offsetof(GraftOptions, name);
  int most = option->flags & GRAFT_CONCEPTS ? MAX_CONCEPTS_BYTES : GRAFT_MAX_TEXT_BYTES;
  GraftResolutions resolutions;
  char *value = NULL;

  if (strlen(text) > (gsize) most)
    return graft_refuse(error, _("“%s” is longer than %d bytes. Shorten it."), option->key, most);
  if (option->offset == offsetof(GraftOptions, resolutions) &&
      !graft_resolutions_parse(text, &resolutions, error))
    return FALSE;
  if (!is_path && !(option->flags & (GRAFT_PATHS | GRAFT_CONCEPTS)) &&
      !g_utf8_validate(text, -1, NULL))
    return graft_refuse(error, _("“%s” is not valid UTF-8. Check the terminal’s encoding."),
                        option->key);
  if (option->type == GRAFT_OPTION_LINES)
    return set_lines(options, option, text, base, error);
  if (is_name && (strchr(text, '/') != NULL || text[strspn(text, " \t\n\v\f\r")] == '.' ||
                  strlen(text) > MAX_NAME_BYTES))
    return graft_refuse(
      error,
      _("“name” takes a plain file name of up to %d bytes, not “%s”. The folder goes in --output."),
      MAX_NAME_BYTES, text);

  if (option->type == GRAFT_OPTION_SOURCE && g_str_has_prefix(text, HUB_PAGE)) {
    if ((value = id_of_page(text, error)) == NULL)
      return FALSE;
  } else if (*text != '\0') {
    value = is_path ? resolve_path(option, text, base) : g_strdup(text);
  }
  while (is_name && value != NULL && g_str_has_suffix(value, ".safetensors"))
    *strrchr(value, '.') = '\0';
  g_free(FIELD(char *, options, option));
  FIELD(char *, options, option) = value;
  return TRUE;
}

gboolean
graft_options_set(GraftOptions *options, const GraftOption *option, const char *text,
                  const char *base, GError **error)
{
  g_autofree char *trimmed = g_strstrip(g_strdup(text));
  const char *word = *trimmed != '\0' ? trimmed : option->fallback;
  gboolean ok = FALSE;

  switch (option->type) {
  case GRAFT_OPTION_INT:
  case GRAFT_OPTION_REAL:
    ok = set_number(options, option, word);
    break;
  case GRAFT_OPTION_SEED:
    ok =
      g_ascii_string_to_unsigned(word, 10, 0, G_MAXUINT64, &FIELD(guint64, options, option), NULL);
    break;
  case GRAFT_OPTION_SWITCH:
    ok = graft_parse_switch(word, &FIELD(gboolean, options, option));
    break;
  case GRAFT_OPTION_CHOICE:
    ok = set_choice(options, option, word);
    break;
  default:
    return set_text(options, option, *trimmed != '\0' ? text : word, base, error) ||
           graft_error_set_option(error, option->key);
  }
  if (ok)
    return TRUE;

  if (g_str_equal(option->key, "resolution") &&
      g_regex_match_simple("^\\d{2,} *[,x] *\\d{3,}$", word, 0, 0))
    return graft_refuse_option(
      error, option->key,
      _("“resolution” takes one number, not “%.100s”. Give the side of a square: buckets keep "
        "each image’s aspect ratio at that area."),
      word);

  g_autofree char *values = graft_option_describe_values(option);
  gboolean separated = option->type <= GRAFT_OPTION_REAL &&
                       (strchr(word, ',') != NULL || g_str_has_suffix(word, ".000"));
  return graft_refuse_option(
    error, option->key, _("“%s” takes %s, not “%.100s”.%s"), option->key, values, word,
    separated ? _(" Write decimals with a point, and thousands with no separator.") : "");
}

gboolean
graft_options_set_key(GraftOptions *options, const char *key, const char *text, GError **error)
{
  const GraftOption *option = graft_option_find(key, error);
  return option != NULL && graft_options_set(options, option, text, NULL, error);
}

char *
graft_options_get(const GraftOptions *options, const GraftOption *option)
{
  gboolean may_be_auto = (option->flags & GRAFT_MAY_BE_AUTO) != 0;

  switch (option->type) {
  case GRAFT_OPTION_INT:
    if (may_be_auto && FIELD(int, options, option) == GRAFT_AUTO)
      return g_strdup("auto");
    return g_strdup_printf("%d", FIELD(int, options, option));
  case GRAFT_OPTION_REAL:
    if (may_be_auto && FIELD(double, options, option) == GRAFT_AUTO)
      return g_strdup("auto");
    return g_strdup(graft_format_double(FIELD(double, options, option)).text);
  case GRAFT_OPTION_SEED:
    return g_strdup_printf("%" G_GUINT64_FORMAT, FIELD(guint64, options, option));
  case GRAFT_OPTION_SWITCH:
    return g_strdup(FIELD(gboolean, options, option) ? "on" : "off");
  case GRAFT_OPTION_CHOICE:
    return graft_option_choice(option, FIELD(int, options, option));
  case GRAFT_OPTION_LINES:
    return g_strjoinv("\n", FIELD(GStrv, options, option));
  default:
    return g_strdup(FIELD(char *, options, option) != NULL ? FIELD(char *, options, option) : "");
  }
}

gboolean
graft_options_is_default(const GraftOptions *options, const GraftOption *option)
{
  g_autofree char *text = graft_options_get(options, option);
  return g_str_equal(text, option->fallback);
}

gboolean
graft_options_differ(const GraftOptions *a, const GraftOptions *b, const GraftOption *option)
{
  g_autofree char *first = graft_options_get(a, option), *second = graft_options_get(b, option);
  return !g_str_equal(first, second);
}

GraftOptions *
graft_options_new(void)
{
  GraftOptions *options = g_new0(GraftOptions, 1);

  for (const GraftOption *option = graft_option_table; option->key != NULL; option++)
    g_warn_if_fail(graft_options_set(options, option, "", NULL, NULL));
  return options;
}

GraftOptions *
graft_options_copy(const GraftOptions *options)
{
  GraftOptions *copy = g_memdup2(options, sizeof *options);

  for (const GraftOption *option = graft_option_table; option->key != NULL; option++) {
    if (option->type == GRAFT_OPTION_LINES)
      FIELD(GStrv, copy, option) = g_strdupv(FIELD(GStrv, options, option));
    else if (option->type >= GRAFT_OPTION_TEXT)
      FIELD(char *, copy, option) = g_strdup(FIELD(char *, options, option));
  }
  copy->files = g_strdupv(options->files);
  return copy;
}

void
graft_options_free(GraftOptions *options)
{
  for (const GraftOption *option = graft_option_table; option->key != NULL; option++) {
    if (option->type == GRAFT_OPTION_LINES)
      g_strfreev(FIELD(GStrv, options, option));
    else if (option->type >= GRAFT_OPTION_TEXT)
      g_free(FIELD(char *, options, option));
  }
  g_strfreev(options->files);
  g_free(options);
}

gboolean
graft_options_have_concept(const GraftOptions *options, gboolean is_regularisation)
{
  for (char **line = options->concepts; *line != NULL; line++) {
    g_autoptr(GraftConcept) concept = graft_concept_parse(*line, NULL, NULL);

    if (!concept->is_off && concept->is_regularisation == is_regularisation)
      return TRUE;
  }
  return FALSE;
}

gboolean
graft_options_have_regularisation(const GraftOptions *options)
{
  return options->class_images != NULL || options->class_prompt != NULL ||
         graft_options_have_concept(options, TRUE);
}
