/* What the test bench reads: a prompt's line, and a run's stars. */
#include "fuzz.h"
#include "options/prompt.h"
#include "runs/stars.h"

/* Writing a prompt and reading it again changes nothing. */
gboolean
fuzz_prompt(const char *data, gsize size)
{
  g_autofree char *line = g_utf8_make_valid(data, (gssize) size);
  g_autoptr(GError) error = NULL;
  g_autoptr(GraftPrompt) prompt = graft_prompt_parse(line, &error);

  if (!fuzz_outcome(prompt != NULL, error))
    return FALSE;

  g_autofree char *written = graft_prompt_format(prompt);
  g_autoptr(GraftPrompt) again = graft_prompt_parse(written, NULL);
  g_assert_nonnull(again);

  g_autofree char *rewritten = graft_prompt_format(again);
  g_assert_cmpstr(rewritten, ==, written);
  return TRUE;
}

gboolean
fuzz_stars(const char *data, gsize size)
{
  g_autofree char *text = g_strndup(data, size);
  g_autoptr(GError) error = NULL;
  g_autoptr(GraftStars) stars = graft_stars_parse(text, "stars", &error);

  g_assert_true(stars == NULL || !graft_stars_have_step(stars, 0));
  return fuzz_outcome(stars != NULL, error);
}
