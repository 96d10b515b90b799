#include "models/variant.h"

#include "models/measure.h"

/* The words in @text that @pattern matches, or NULL. */
static char *
find_words(const char *pattern, const char *text)
{
  if (pattern == NULL || text == NULL)
    return NULL;

  g_autofree char *plain = g_strcanon(g_ascii_strdown(text, -1), G_CSET_a_2_z G_CSET_DIGITS, ' ');
  g_autoptr(GRegex) regex = g_regex_new(pattern, 0, 0, NULL);
  g_autoptr(GMatchInfo) match = NULL;
  int start = 0, end = 0;

  if (!g_regex_match(regex, plain, 0, &match) || !g_match_info_fetch_pos(match, 0, &start, &end))
    return NULL;
  return g_utf8_make_valid(text + start, end - start);
}

/* Why @file is of @variant, or NULL if nothing says so. */
static char *
find_evidence(const GraftVariant *variant, const GraftSafetensors *file)
{
  g_autofree char *name = g_path_get_basename(file->path), *words = NULL;

  if (variant->marker != NULL && graft_safetensors_find(file, variant->marker) != NULL)
    return g_strdup_printf(_("The file is taken for %s, because it has the tensor “%s”."),
                           variant->title, variant->marker);
  for (const char *const *key = GRAFT_STRINGS("modelspec.title", "general.name", "model_type");
       *key != NULL; key++)
    if ((words = find_words(variant->pattern, graft_safetensors_metadata(file, *key))) != NULL)
      return g_strdup_printf(_("The file is taken for %s, because its metadata has “%s” in %s."),
                             variant->title, words, *key);
  if ((words = find_words(variant->pattern, name)) != NULL)
    return g_strdup_printf(_("The file is taken for %s, because its name has “%s” in it."),
                           variant->title, words);
  return NULL;
}

const GraftVariant *
graft_variant_guess(const GraftVariant *variants, const GraftSafetensors *file, char **reason)
{
  for (const GraftVariant *variant = variants; variant->name != NULL; variant++)
    if ((*reason = find_evidence(variant, file)) != NULL)
      return variant;
  *reason = g_strdup_printf(
    _("The file is taken for %s, because neither its name nor its metadata says otherwise."),
    variants->title);
  return variants;
}

const GraftVariant *
graft_variant_find(const GraftVariant *variants, const char *name, const char *model,
                   GError **error)
{
  g_autoptr(GString) names = g_string_new(NULL);

  if (variants == NULL)
    return graft_refuse_null(error, _("“%s” has no variants to choose from. Leave out --variant."),
                             model);
  for (const GraftVariant *variant = variants; variant->name != NULL; variant++) {
    if (g_ascii_strcasecmp(name, variant->name) == 0)
      return variant;
    g_string_append_printf(names, "%s%s", names->len > 0 ? ", " : "", variant->name);
  }
  return graft_refuse_null(error, _("“%s” has no variant “%s”. Set --variant to one of these: %s."),
                           model, name, names->str);
}

void
graft_variant_apply(const GraftVariant *variant, json_t *index, json_t *scheduler)
{
  if (variant->index != NULL)
    json_object_update_new(index, graft_constants(variant->index));
  if (variant->scheduler != NULL)
    json_object_update_new(scheduler, graft_constants(variant->scheduler));
}
