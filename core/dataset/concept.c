#include "dataset/concept.h"

#include "base/file.h"
#include "base/format.h"
#include "base/saved-path.h"
#include "base/size.h"

#include <math.h>

#define MAX_WEIGHT 100

/* Where a line divides. Within a value, a backslash before the bar keeps it from doing so. */
#define KEY "(?=\\s*[\\w-]+\\s*=)"
#define DIVIDER "(?<!\\\\)\\|" KEY

gboolean
graft_resolutions_parse(const char *text, GraftResolutions *resolutions, GError **error)
{
  g_auto(GStrv) words = g_strsplit_set(text, ",;[] \t", -1);
  GraftResolutions read = {0};

  for (char **word = words; *word != NULL; word++) {
    guint64 side = 0;
    gboolean known = FALSE;

    if (**word == '\0')
      continue;
    if (!g_ascii_string_to_unsigned(*word, 10, GRAFT_MIN_RESOLUTION, GRAFT_MAX_RESOLUTION, &side,
                                    NULL) ||
        side % 8 != 0 || read.count == GRAFT_MAX_RESOLUTIONS)
      return graft_refuse(error,
                          _("“resolutions” takes up to %d multiples of 8 from %d to %d, such as "
                            "“512, 768”, not “%.100s”."),
                          GRAFT_MAX_RESOLUTIONS, GRAFT_MIN_RESOLUTION, GRAFT_MAX_RESOLUTION, text);
    for (int i = 0; i < read.count; i++)
      known |= read.sides[i] == (int) side;
    if (!known)
      read.sides[read.count++] = (int) side;
  }
  qsort(read.sides, read.count, sizeof(int), graft_compare_ints);
  *resolutions = read;
  return TRUE;
}

char *
graft_resolutions_format(const GraftResolutions *resolutions)
{
  GString *text = g_string_new(NULL);

  for (int i = 0; i < resolutions->count; i++)
    g_string_append_printf(text, "%s%d", i > 0 ? ", " : "", resolutions->sides[i]);
  return g_string_free(text, FALSE);
}

GraftConcept *
graft_concept_new(const char *images)
{
  return g_memdup2(&(GraftConcept){g_strdup(images), .repeats = 1, .weight = 1},
                   sizeof(GraftConcept));
}

void
graft_concept_free(GraftConcept *concept)
{
  g_free(concept->images);
  g_free(concept->reference_images);
  g_strfreev(concept->more_references);
  g_free(concept->captions);
  g_free(concept->masks);
  g_free(concept->prompt);
  g_free(concept->trigger);
  g_free(concept);
}

static char *
replace_all(const char *pattern, const char *text, const char *replacement)
{
  g_autoptr(GRegex) regex = g_regex_new(pattern, G_REGEX_RAW, 0, NULL);
  return g_regex_replace_literal(regex, text, -1, 0, replacement, 0, NULL);
}

static void
take(char **field, char *value)
{
  g_free(*field);
  *field = value;
}

gboolean
graft_concept_add_references(GraftConcept *concept, const char *folder, GError **error)
{
  guint more = concept->more_references != NULL ? g_strv_length(concept->more_references) : 0;

  if (concept->reference_images == NULL) {
    concept->reference_images = g_strdup(folder);
    return TRUE;
  }
  if (more + 1 == GRAFT_MAX_REFERENCES)
    return graft_refuse(error,
                        _("An edit takes at most %d folders of reference images. Remove some."),
                        GRAFT_MAX_REFERENCES);
  concept->more_references = g_renew(char *, concept->more_references, more + 2);
  concept->more_references[more] = g_strdup(folder);
  concept->more_references[more + 1] = NULL;
  return TRUE;
}

static gboolean
set_field(GraftConcept *concept, const char *key, const char *value, const char *base,
          GError **error)
{
  double number = 0;
  gboolean is_number = graft_parse_double(value, &number);

  if (g_str_equal(key, "repeats")) {
    if (!is_number || number < 1 || number > GRAFT_MAX_REPEATS || number != floor(number))
      return graft_refuse(error, _("“repeats” takes a whole number from 1 to %d, not “%.100s”."),
                          GRAFT_MAX_REPEATS, value);
    concept->repeats = (int) number;
  } else if (g_str_equal(key, "weight")) {
    if (!is_number || number < 0 || number > MAX_WEIGHT)
      return graft_refuse(error, _("“weight” takes a number from 0 to %d, not “%.100s”."),
                          MAX_WEIGHT, value);
    concept->weight = number;
  } else if (g_str_equal(key, "subfolders") || g_str_equal(key, "enabled")) {
    gboolean *is_off = key[0] == 's' ? &concept->is_flat : &concept->is_off;

    *is_off = g_ascii_strcasecmp(value, "off") == 0;
    if (!*is_off && g_ascii_strcasecmp(value, "on") != 0)
      return graft_refuse(error, _("“%s” takes on or off, not “%.100s”."), key, value);
  } else if (g_str_equal(key, "type")) {
    concept->is_regularisation = g_ascii_strcasecmp(value, "regularisation") == 0 ||
                                 g_ascii_strcasecmp(value, "regularization") == 0;
    if (!concept->is_regularisation && g_ascii_strcasecmp(value, "training") != 0)
      return graft_refuse(error, _("“type” takes training or regularisation, not “%.100s”."),
                          value);
  } else if (g_str_equal(key, "resolutions") || g_str_equal(key, "resolution")) {
    return graft_resolutions_parse(value, &concept->resolutions, error);
  } else if (g_str_equal(key, "masks") || g_str_equal(key, "captions")) {
    take(key[0] == 'm' ? &concept->masks : &concept->captions,
         *value != '\0' ? graft_path_resolve_typed(value, base) : NULL);
  } else if (g_str_equal(key, "reference-images")) {
    g_autofree char *folder = graft_path_resolve_typed(value, base);

    return *value == '\0' || graft_concept_add_references(concept, folder, error);
  } else if (g_str_equal(key, "prompt") || g_str_equal(key, "trigger")) {
    if (!g_utf8_validate(value, -1, NULL))
      return graft_refuse(error, _("“%s” is not valid UTF-8. Check the terminal’s encoding."), key);
    take(key[0] == 'p' ? &concept->prompt : &concept->trigger, g_strdup(value));
  } else {
    return graft_refuse(
      error,
      _("A concept has no setting “%.100s”. It takes enabled, type, repeats, weight, prompt, "
        "trigger, resolutions, subfolders, captions, masks and reference-images."),
      key);
  }
  return TRUE;
}

GraftConcept *
graft_concept_parse(const char *line, const char *base, GError **error)
{
  g_auto(GStrv) parts = g_regex_split_simple(DIVIDER, line, G_REGEX_RAW, 0);
  g_autoptr(GraftConcept) concept = graft_concept_new(NULL);

  for (char **part = parts; *part != NULL; part++) {
    take(part, replace_all("\\\\\\|" KEY, g_strstrip(*part), "|"));
    if (part == parts) {
      concept->images = **part != '\0' ? graft_path_resolve_typed(*part, base) : NULL;
      continue;
    }

    char *equals = strchr(*part, '=');
    g_autofree char *key = g_strdelimit(g_ascii_strdown(*part, equals - *part), "_", '-');

    if (!set_field(concept, g_strchomp(key), g_strchug(equals + 1), base, error)) {
      g_prefix_error(error, _("In the concept “%s”: "), parts[0]);
      return NULL;
    }
  }
  if (concept->images == NULL)
    return graft_refuse_null(
      error, _("A concept starts with its folder, as in “photos | repeats=2”, unlike “%.100s”."),
      line);
  return g_steal_pointer(&concept);
}

static void
append(GString *line, const char *key, const char *value)
{
  if (value == NULL)
    return;

  g_autofree char *escaped = replace_all("\\|" KEY, value, "\\|");
  if (key != NULL)
    g_string_append_printf(line, " | %s=", key);
  g_string_append(line, g_strdelimit(escaped, "\r\n", ' '));
}

static void
append_path(GString *line, const char *key, const char *path, const char *base)
{
  g_autofree char *relative = path != NULL ? graft_path_relative_to(base, path) : NULL;

  /* White space around a value is dropped, but may end a folder's name. */
  g_autofree char *guarded = relative != NULL && g_ascii_isspace(relative[strlen(relative) - 1])
                               ? g_strconcat(relative, "/", NULL)
                               : NULL;
  append(line, key, guarded != NULL ? guarded : relative);
}

char *
graft_concept_format(const GraftConcept *concept, const char *base)
{
  GString *line = g_string_new(NULL);
  g_autofree char *resolutions = graft_resolutions_format(&concept->resolutions);

  append_path(line, NULL, concept->images, base);
  append(line, "enabled", concept->is_off ? "off" : NULL);
  append(line, "type", concept->is_regularisation ? "regularisation" : NULL);
  if (concept->repeats != 1)
    append(line, "repeats", graft_format_double(concept->repeats).text);
  if (concept->weight != 1)
    append(line, "weight", graft_format_double(concept->weight).text);
  append(line, "resolutions", *resolutions != '\0' ? resolutions : NULL);
  append(line, "subfolders", concept->is_flat ? "off" : NULL);
  append_path(line, "masks", concept->masks, base);
  append_path(line, "reference-images", concept->reference_images, base);
  for (char **more = concept->more_references; more != NULL && *more != NULL; more++)
    append_path(line, "reference-images", *more, base);
  append_path(line, "captions", concept->captions, base);
  append(line, "trigger", concept->trigger);
  append(line, "prompt", concept->prompt);
  return g_string_free(line, FALSE);
}
