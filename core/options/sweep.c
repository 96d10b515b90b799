#include "options/sweep.h"

#include "base/error.h"

gboolean
graft_option_can_sweep(const GraftOption *option)
{
  return option->flags & GRAFT_SHAPES_RESULT &&
         (option->type < GRAFT_OPTION_TEXT || option->offset == offsetof(GraftOptions, layers));
}

static gboolean
append(GraftOptions *options, const char *key, const char *suffix, GError **error)
{
  g_autofree char *text = graft_options_get(options, graft_option_find(key, NULL)),
                  *longer = g_strconcat(text, suffix, NULL);

  return *text == '\0' || graft_options_set_key(options, key, longer, error);
}

static GraftOptions *
vary(const GraftOptions *options, const GraftOption *option, const char *value, GError **error)
{
  g_autoptr(GraftOptions) varied = graft_options_copy(options);
  g_autofree char *suffix = g_strdup_printf("-%s-%.40s", option->key, value);

  g_strcanon(suffix, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS ".-", '_');
  if (!graft_options_set(varied, option, value, NULL, error) ||
      !append(varied, "name", suffix, error) || !append(varied, "output", suffix, error))
    return NULL;
  if (option->applies != NULL && !option->applies(varied))
    return graft_refuse_null(
      error, _("“%s” has no effect with the other settings, so the runs would be the same."),
      option->key);
  /* Prodigy's learning rate is on another scale than the others'. */
  if (graft_optimizers[varied->optimizer].finds_rate !=
      graft_optimizers[options->optimizer].finds_rate)
    varied->learning_rate = GRAFT_AUTO;
  return g_steal_pointer(&varied);
}

GPtrArray *
graft_sweep_expand(const GraftOptions *options, const GraftOption *option, const char *values,
                   GError **error)
{
  g_autoptr(GPtrArray) runs = g_ptr_array_new_with_free_func((GDestroyNotify) graft_options_free);
  g_auto(GStrv) words = g_strsplit_set(values, ",; \t\n", -1);

  if (option->type == GRAFT_OPTION_REAL &&
      g_regex_match_simple("(?<![\\d.])0,\\d+(?![\\d.e])", values, G_REGEX_RAW, 0))
    return graft_refuse_null(error,
                             _("Write decimals with a point, and a space after each comma."));
  for (char **word = words; *word != NULL; word++) {
    if (**word == '\0')
      continue;
    if (runs->len == GRAFT_MAX_SWEEP)
      return graft_refuse_null(error, _("A sweep takes at most %d values."), GRAFT_MAX_SWEEP);

    g_autoptr(GraftOptions) varied = vary(options, option, *word, error);
    if (varied == NULL)
      return NULL;
    GRAFT_FOR_EACH (const GraftOptions, earlier, runs)
      if (!graft_options_differ(earlier, varied, option))
        return graft_refuse_null(error, _("The value “%s” is there twice."), *word);
    g_ptr_array_add(runs, g_steal_pointer(&varied));
  }
  if (runs->len < 2)
    return graft_refuse_null(error, _("Give two or more values, with commas between them."));
  return g_steal_pointer(&runs);
}
