#include "setup/last-model.h"

#include "widgets.h"

#define SETTING "last-models"

static const char *
kind_of(const GraftGoal *goal)
{
  const GraftGoal *first = graft_goals;

  while (first->modality != goal->modality || first->capability != goal->capability)
    first++;
  return first->name;
}

GVariant *
graft_last_models_load(void)
{
  return g_settings_get_value(graft_settings(), SETTING);
}

void
graft_last_model_recall(GVariant *models, const GraftGoal *goal, GraftOptions *options)
{
  g_autoptr(GVariant) last = g_variant_lookup_value(models, kind_of(goal), NULL);
  const char *text;

  for (const char *const *key = GRAFT_MODEL_KEYS; *key != NULL; key++)
    if (last == NULL || (g_variant_lookup(last, *key, "&s", &text) && g_path_is_absolute(text) &&
                         !g_file_test(text, G_FILE_TEST_EXISTS)))
      return;
  for (const char *const *key = GRAFT_MODEL_KEYS; *key != NULL; key++)
    if (g_variant_lookup(last, *key, "&s", &text))
      graft_options_set_key(options, *key, text, NULL);
}

void
graft_last_model_save(const GraftGoal *goal, const GraftOptions *options)
{
  g_autoptr(GVariant) before = graft_last_models_load();
  g_auto(GVariantBuilder) own = G_VARIANT_BUILDER_INIT(G_VARIANT_TYPE("a{ss}"));
  g_auto(GVariantBuilder) all = G_VARIANT_BUILDER_INIT(G_VARIANT_TYPE("a{sa{ss}}"));
  GVariantIter iter;
  const char *kind;
  GVariant *other;

  for (const char *const *key = GRAFT_MODEL_KEYS; *key != NULL; key++) {
    g_autofree char *text = graft_options_get(options, graft_option_find(*key, NULL));

    if (!g_utf8_validate(text, -1, NULL)) /* settings hold no other text */
      return;
    g_variant_builder_add(&own, "{ss}", *key, text);
  }
  g_variant_builder_add(&all, "{sa{ss}}", kind_of(goal), &own);
  g_variant_iter_init(&iter, before);
  while (g_variant_iter_loop(&iter, "{&s@a{ss}}", &kind, &other))
    if (!g_str_equal(kind, kind_of(goal)))
      g_variant_builder_add(&all, "{s@a{ss}}", kind, other);

  g_autoptr(GVariant) after = g_variant_ref_sink(g_variant_builder_end(&all));
  if (!g_variant_equal(before, after))
    g_settings_set_value(graft_settings(), SETTING, after);
}
