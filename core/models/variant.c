#include "models/variant.h"

/* A capital after a small letter starts a word, and so does a change between letters and digits. */
static gboolean
starts_word(const char *at)
{
  return (g_ascii_islower(at[-1]) && g_ascii_isupper(*at)) ||
         (g_ascii_isalnum(at[-1]) && g_ascii_isalnum(*at) &&
          g_ascii_isdigit(at[-1]) != g_ascii_isdigit(*at));
}

/* The part of @text whose words @pattern matches, or NULL. */
static char *
find_words(const char *pattern, const char *text)
{
  if (pattern == NULL || text == NULL)
    return NULL;

  g_autoptr(GString) words = g_string_new(NULL);
  g_autofree gsize *places =
    g_new(gsize, 2 * strlen(text) + 1); /* in @text, of each byte of the words */

  for (const char *at = text; *at != '\0'; at++) {
    if (at > text && starts_word(at)) {
      places[words->len] = at - text;
      g_string_append_c(words, ' ');
    }
    places[words->len] = at - text;
    g_string_append_c(words, g_ascii_isalnum(*at) ? g_ascii_tolower(*at) : ' ');
  }
  places[words->len] = strlen(text);

  g_autoptr(GRegex) regex = g_regex_new(pattern, 0, 0, NULL);
  g_autoptr(GMatchInfo) match = NULL;
  int start = 0, end = 0;

  if (!g_regex_match(regex, words->str, 0, &match) ||
      !g_match_info_fetch_pos(match, 0, &start, &end))
    return NULL;
  return g_strndup(text + places[start], places[end] - places[start]);
}

/* The first of @variants that @text names, or if @weakly hints at. @words gets what says so. */
static const GraftVariant *
find_named(const GraftVariant *variants, const char *text, gboolean weakly, char **words)
{
  for (; variants->name != NULL; variants++)
    if ((*words = find_words(weakly ? variants->hint : variants->pattern, text)) != NULL)
      return variants;
  return NULL;
}

static const GraftVariant *
find_by_words(const GraftVariant *variants, const GraftSafetensors *file, gboolean weakly,
              char **reason)
{
  g_autofree char *name = g_path_get_basename(file->path), *words = NULL;
  const GraftVariant *variant = NULL;

  for (const char *const *key = GRAFT_STRINGS("modelspec.title", "general.name", "model_type");
       *key != NULL; key++) {
    variant = find_named(variants, graft_safetensors_metadata(file, *key), weakly, &words);
    if (variant != NULL) {
      *reason = g_strdup_printf(_("The file is taken for %s, because its metadata has “%s” in %s."),
                                variant->title, words, *key);
      return variant;
    }
  }
  variant = find_named(variants, name, weakly, &words);
  if (variant != NULL)
    *reason = g_strdup_printf(_("The file is taken for %s, because its name has “%s” in it."),
                              variant->title, words);
  return variant;
}

const GraftVariant *
graft_variant_guess(const GraftVariant *variants, const GraftSafetensors *file, char **reason)
{
  const GraftVariant *variant = variants;

  for (; variant->name != NULL; variant++) {
    if (variant->marker != NULL && graft_safetensors_find(file, variant->marker) != NULL) {
      *reason = g_strdup_printf(_("The file is taken for %s, because it has the tensor “%s”."),
                                variant->title, variant->marker);
      return variant;
    }
  }
  if ((variant = find_by_words(variants, file, FALSE, reason)) != NULL ||
      (variant = find_by_words(variants, file, TRUE, reason)) != NULL)
    return variant;
  *reason = g_strdup_printf(
    _("The file is taken for %s, because neither its name nor its metadata says otherwise."),
    variants->title);
  return variants;
}

char *
graft_variant_list_supported(const GraftVariant *variants)
{
  GString *names = g_string_new(NULL);

  for (; variants->name != NULL; variants++)
    if (!variants->is_unsupported)
      g_string_append_printf(names, "%s%s", names->len > 0 ? ", " : "", variants->name);
  return g_string_free(names, FALSE);
}

const GraftVariant *
graft_variant_find(const GraftVariant *variants, const char *name, const char *model,
                   GError **error)
{
  if (variants == NULL)
    return graft_refuse_null(error, _("“%s” has no variants to choose from. Leave out --variant."),
                             model);
  for (const GraftVariant *variant = variants; variant->name != NULL; variant++)
    if (g_ascii_strcasecmp(name, variant->name) == 0)
      return variant;

  g_autofree char *names = graft_variant_list_supported(variants);
  return graft_refuse_null(error, _("“%s” has no variant “%s”. Set --variant to one of these: %s."),
                           model, name, names);
}
