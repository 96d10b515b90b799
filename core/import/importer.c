#include "import/importer.h"

#include "base/format.h"

#include <fnmatch.h>
#include <math.h>

#define MAX_NOTES 200
#define MAX_NOTE_LENGTH 600
#define MAX_VALUE_LENGTH 60

json_t *
graft_importer_keep(GraftImporter *importer, json_t *value)
{
  json_array_append_new(importer->kept, value);
  return value;
}

const char *
graft_importer_keep_text(GraftImporter *importer, char *text)
{
  g_autofree char *owned = text;
  return json_string_value(graft_importer_keep(importer, json_string_nocheck(owned)));
}

/* As one line of valid UTF-8. */
static char *
shorten(const char *text, glong most)
{
  g_autofree char *line = g_utf8_make_valid(text, -1);

  for (char *at = line; *at != '\0'; at++)
    if (g_ascii_iscntrl(*at))
      *at = ' ';
  if (g_utf8_strlen(line, -1) <= most)
    return g_steal_pointer(&line);
  *g_utf8_offset_to_pointer(line, most) = '\0';
  return g_strconcat(line, "…", NULL);
}

static void
add_once(GPtrArray *list, const char *text)
{
  g_autofree char *line = list->len < MAX_NOTES
                            ? shorten(text, MAX_NOTE_LENGTH)
                            : g_strdup(_("There are too many notes to list them all."));

  if (!g_ptr_array_find_with_equal_func(list, line, g_str_equal, NULL))
    g_ptr_array_add(list, g_steal_pointer(&line));
}

const char *
graft_importer_excerpt(GraftImporter *importer, const char *text)
{
  return graft_importer_keep_text(importer, shorten(text, MAX_VALUE_LENGTH));
}

void
graft_importer_fail(GraftImporter *importer, const GError *error)
{
  if (error != NULL && importer->refusal == NULL)
    importer->refusal = g_error_copy(error);
}

void
graft_importer_note(GraftImporter *importer, GraftNoteKind kind, const char *format, ...)
{
  va_list arguments;

  va_start(arguments, format);
  g_autofree char *sentence = g_strdup_vprintf(format, arguments);
  va_end(arguments);
  if (kind != GRAFT_NOTE_REFUSAL)
    add_once(kind == GRAFT_NOTE_CHANGED ? importer->result->changed : importer->result->dropped,
             sentence);
  else if (importer->refusal == NULL)
    g_set_error(&importer->refusal, GRAFT_ERROR, GRAFT_ERROR_INPUT,
                _("“%s” cannot be imported. %s"), importer->name, sentence);
}

void
graft_note_unsupported(GraftSection section, const char *key, const char *value)
{
  gboolean is_secret = graft_matches(key, "*_token token *_key *password* *secret*");
  g_autofree char *shown = shorten(is_secret ? "…" : value, MAX_VALUE_LENGTH);

  graft_note_dropped(section.importer, _("Graft has no equivalent of “%s%s” = %s."), section.prefix,
                     key, shown);
}

void
graft_note_replaced(GraftImporter *importer, const char *theirs, const char *ours)
{
  graft_note_changed(importer, _("Graft does not have “%s”, and uses “%s” instead."), theirs, ours);
}

const char *
graft_importer_text(GraftImporter *importer, const json_t *value)
{
  if (value == NULL || json_is_string(value))
    return json_string_value(value);
  if (json_is_real(value))
    return graft_importer_keep_text(importer,
                                    g_strdup(graft_format_double(json_real_value(value)).text));
  if (!json_is_array(value))
    return graft_importer_keep_text(importer, graft_json_to_text(value));

  GString *list = g_string_new(NULL);
  for (gsize i = 0; i < json_array_size(value); i++) {
    const json_t *item = json_array_get(value, i);

    g_string_append(list, i > 0 ? "," : "");
    g_string_append(list, json_is_array(item) ? "[…]" : graft_importer_text(importer, item));
  }
  return graft_importer_keep_text(importer, g_string_free(list, FALSE));
}

static gsize
tree_bytes(json_t *value)
{
  gsize bytes = sizeof(json_t) + json_string_length(value), index;
  const char *key;
  json_t *item;

  json_array_foreach (value, index, item)
    bytes += tree_bytes(item);
  json_object_foreach (value, key, item)
    bytes += strlen(key) + tree_bytes(item);
  return bytes;
}

json_t *
graft_take(GraftSection section, const char *key)
{
  json_t *value =
    section.importer->work < GRAFT_MAX_IMPORT_WORK ? json_object_get(section.object, key) : NULL;
  const char *text = json_string_value(value);

  section.importer->work += tree_bytes(value);
  json_array_append(section.importer->kept, value);
  json_object_del(section.object, key);
  return json_is_null(value) || (text != NULL && text[strspn(text, " \t\n")] == '\0') ? NULL
                                                                                      : value;
}

static void
refuse_unreadable(GraftSection section, const char *key, const json_t *value)
{
  GraftImporter *importer = section.importer;

  graft_importer_refuse(
    importer, _("“%s%s” = %s cannot be understood. Correct it, and import the settings again."),
    section.prefix, key, graft_importer_excerpt(importer, graft_importer_text(importer, value)));
}

const char *
graft_take_text(GraftSection section, const char *key, const char *fallback)
{
  const json_t *value = graft_take(section, key);

  if (json_is_object(value) || json_is_true(value))
    refuse_unreadable(section, key, value);
  if (value == NULL || json_is_object(value) || json_is_boolean(value))
    return fallback;
  return graft_importer_keep_text(
    section.importer, g_strstrip(g_strdup(graft_importer_text(section.importer, value))));
}

double
graft_take_number(GraftSection section, const char *key, double fallback)
{
  const json_t *value = graft_take(section, key);
  g_autofree char *text = g_strdup(graft_importer_text(section.importer, value));
  double number = 0;

  if (text != NULL && graft_parse_double(g_strstrip(text), &number))
    return number;
  if (text != NULL && !json_is_false(value) && !g_str_equal(text, "None"))
    refuse_unreadable(section, key, value);
  return fallback;
}

gboolean
graft_take_flag(GraftSection section, const char *key, gboolean fallback)
{
  const json_t *value = graft_take(section, key);

  if (value != NULL && !graft_parse_switch(graft_importer_text(section.importer, value), &fallback))
    refuse_unreadable(section, key, value);
  return fallback;
}

static GraftSection
section_of(GraftSection parent, const char *key, json_t *value, const char *prefix)
{
  if (value != NULL && !json_is_object(value))
    refuse_unreadable(parent, key, value);
  return (GraftSection){parent.importer, json_is_object(value) ? value : NULL, prefix};
}

GraftSection
graft_take_section(GraftSection section, const char *key)
{
  return section_of(
    section, key, graft_take(section, key),
    graft_importer_keep_text(section.importer, g_strconcat(section.prefix, key, ".", NULL)));
}

GraftSection
graft_section_at(GraftSection parent, const json_t *list, gsize index, const char *prefix)
{
  return section_of(parent, prefix, json_array_get(list, index), prefix);
}

json_t *
graft_take_list(GraftSection section, const char *key)
{
  json_t *value = graft_take(section, key);

  return json_is_array(value) ? value
                              : graft_importer_keep(section.importer, json_pack("[O*]", value));
}

GraftSection
graft_take_keywords(GraftSection section, const char *key)
{
  GraftImporter *importer = section.importer;
  json_t *items = graft_take_list(section, key), *item;
  json_t *keywords = graft_importer_keep(importer, json_object());
  gsize index;

  json_array_foreach (items, index, item) {
    g_auto(GStrv) words = g_regex_split_simple("(?<![\\s,])[\\s,]++(?=[\"']?\\w++=)",
                                               graft_importer_text(importer, item), G_REGEX_RAW, 0);

    for (char **word = words; *word != NULL; word++) {
      char *value = g_strdelimit(*word, "\"'", ' '), *name = strsep(&value, "=");

      json_object_set_new(keywords, g_strstrip(name),
                          value != NULL ? json_string(g_strstrip(value)) : json_true());
    }
  }
  return (GraftSection){importer, keywords,
                        graft_importer_keep_text(importer, g_strconcat(key, ".", NULL))};
}

void
graft_rename(GraftSection section, const char *from, const char *to)
{
  g_autoptr(json_t) value = json_incref(json_object_get(section.object, from));

  json_object_del(section.object, from);
  json_object_set(section.object, to, value);
}

void
graft_inherit(json_t *object, const json_t *above, const char *const *keys)
{
  for (; *keys != NULL; keys++)
    if (json_object_get(object, *keys) == NULL)
      json_object_set(object, *keys, json_object_get(above, *keys));
}

void
graft_discard(GraftSection section, const char *const *keys)
{
  for (; *keys != NULL; keys++)
    graft_take(section, *keys);
}

gboolean
graft_has_any(const json_t *object, const char *const *keys)
{
  while (*keys != NULL && json_object_get(object, *keys) == NULL)
    keys++;
  return *keys != NULL;
}

/* Whether @word matches a pattern in the list. With an @end, only up to that character. */
static gboolean
matches_any(const char *word, const char *patterns, const char *end)
{
  for (const char *at = patterns; *(at += strspn(at, " ")) != '\0'; at += strcspn(at, " ")) {
    char pattern[96];

    if (*at != '*' && *at != *word)
      continue;
    g_strlcpy(pattern, at, MIN(strcspn(at, end) + 1, sizeof pattern));
    if (fnmatch(pattern, word, 0) == 0)
      return TRUE;
  }
  return FALSE;
}

gboolean
graft_matches(const char *word, const char *patterns)
{
  return patterns != NULL && matches_any(word, patterns, " ");
}

static gboolean
has_no_effect(GraftImporter *importer, const char *key, const json_t *value, const char *usual)
{
  const char *text = graft_importer_text(importer, value);
  double number = 0;
  g_autofree char *plain = graft_parse_double(text, &number)
                             ? g_strdup(graft_format_double(number).text)
                             : g_ascii_strdown(text, MIN(strlen(text), MAX_VALUE_LENGTH));
  g_autofree char *setting = g_strconcat(key, "=", plain, NULL);

  if (json_is_null(value) || *plain == '\0' || graft_matches(setting, usual))
    return TRUE;
  return !matches_any(key, usual, " =") && graft_matches(plain, "0 false none no off {}");
}

void
graft_note_rest(GraftSection section, const char *usual, const char *unneeded)
{
  const char *key;
  json_t *value;

  json_object_foreach (section.object, key, value) {
    if (has_no_effect(section.importer, key, value, usual))
      continue;

    g_autofree char *name = g_strconcat(section.prefix, key, NULL);
    const char *text = graft_importer_text(section.importer, value);

    if (graft_matches(key, unneeded))
      add_once(section.importer->unneeded, name);
    else /* an object could hold a password, even within a list or a text */
      graft_note_unsupported(section, key, strchr(text, '{') != NULL ? "{…}" : text);
  }
  json_object_clear(section.object);
}

static gboolean
affects_result(const GraftOption *option)
{
  return option->group != GRAFT_GROUP_OUTPUT && option->group != GRAFT_GROUP_VALIDATION &&
         !g_str_equal(option->key, "seed");
}

void
graft_carry(GraftImporter *importer, const char *key, const char *text)
{
  const GraftOption *option = graft_option_find(key, NULL);

  g_return_if_fail(option != NULL);
  if (text != NULL && option->type == GRAFT_OPTION_SOURCE)
    text = graft_importer_source(importer, option, text);
  else if (text != NULL && option->type >= GRAFT_OPTION_FOLDER)
    text = graft_importer_resolve(importer, text, !g_str_equal(key, "output"));
  if (text == NULL || graft_options_set(importer->options, option, text, importer->base, NULL))
    return;

  const char *shown = graft_importer_excerpt(importer, text);
  if (affects_result(option))
    graft_importer_refuse(
      importer,
      _("Graft does not accept %s for “%s”. Change that value, and import the settings again."),
      shown, key);
  else
    graft_note_dropped(importer, _("Graft does not accept %s for “%s”."), shown, key);
}

void
graft_carry_number(GraftImporter *importer, const char *key, double value)
{
  char whole[G_ASCII_DTOSTR_BUF_SIZE];

  if (fabs(value) < 1e18 && value == floor(value))
    graft_carry(importer, key, g_ascii_formatd(whole, sizeof whole, "%.0f", value + 0.0));
  else if (!isnan(value))
    graft_carry(importer, key, graft_format_double(value).text);
}

void
graft_copy_number(GraftSection section, const char *theirs, const char *ours, double fallback)
{
  graft_carry_number(section.importer, ours, graft_take_number(section, theirs, fallback));
}

void
graft_carry_flag(GraftImporter *importer, const char *key, gboolean value)
{
  graft_carry(importer, key, value ? "on" : "off");
}

void
graft_carry_shared(GraftImporter *importer, const char *key, const char *text)
{
  const GraftOption *option = graft_option_find(key, NULL);
  GraftOptions *options = importer->options;

  if (text == NULL)
    return;

  g_autofree char *first = graft_options_get(options, option);
  graft_carry(importer, key, text);

  g_autofree char *second = graft_options_get(options, option);
  if (g_hash_table_add(importer->shared, (gpointer) option) || g_str_equal(first, second))
    return;
  graft_options_set(options, option, first, importer->base, NULL);
  graft_note_changed(importer,
                     _("The file has several values for “%s”. The first, “%s”, is used for all."),
                     key, first);
}

static const char *
take_for_option(GraftSection section, const char *theirs, const char *ours, const char *fallback)
{
  if (graft_option_find(ours, NULL)->type != GRAFT_OPTION_SWITCH)
    return graft_take_text(section, theirs, fallback);

  const char *text = graft_importer_text(section.importer, graft_take(section, theirs));
  return text != NULL ? text : fallback;
}

void
graft_copy(GraftSection section, const char *theirs, const char *ours, const char *fallback)
{
  graft_carry(section.importer, ours, take_for_option(section, theirs, ours, fallback));
}

void
graft_copy_shared(GraftSection section, const char *theirs, const char *ours, const char *fallback)
{
  graft_carry_shared(section.importer, ours, take_for_option(section, theirs, ours, fallback));
}
