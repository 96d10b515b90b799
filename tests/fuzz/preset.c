/* Presets. What is read must be the same again after saving. */
#include "options/preset.h"

#include "fuzz.h"

void
fuzz_round_trip(const GraftOptions *options)
{
  g_autoptr(GError) error = NULL;
  g_autoptr(GraftOptions) again = graft_options_new();
  g_autofree char *text = graft_preset_to_text(options, fuzz_folder(), &error);

  g_assert_no_error(error);
  g_assert_true(g_utf8_validate(text, -1, NULL));
  graft_preset_parse(again, text, fuzz_folder(), "saved", &error);
  g_assert_no_error(error);
  for (const GraftOption *option = graft_option_table; option->group != GRAFT_GROUP_CALL;
       option++) {
    g_autofree char *before = graft_options_get(options, option);
    g_autofree char *after = graft_options_get(again, option);

    g_assert_cmpstr(before, ==, after);
  }
}

gboolean
fuzz_preset(const char *data, gsize size)
{
  g_autofree char *text = g_strndup(data, size);
  g_autoptr(GraftOptions) options = graft_options_new();
  g_autoptr(GError) error = NULL;
  gboolean taken = graft_preset_parse(options, text, fuzz_folder(), "typed", &error);

  if (fuzz_outcome(taken, error))
    fuzz_round_trip(options);
  return taken;
}
