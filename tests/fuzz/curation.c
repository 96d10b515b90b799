/* Exclusions, crops and trims. What is read must be the same again after saving. */
#include "dataset/curation.h"

#include "fuzz.h"

gboolean
fuzz_curation(const char *data, gsize size)
{
  g_autofree char *text = g_strndup(data, size);
  g_autoptr(GError) error = NULL;
  g_autoptr(GArray) entries = graft_curation_parse(text, "typed", &error);

  if (!fuzz_outcome(entries != NULL, error))
    return FALSE;

  g_autofree char *saved = graft_curation_format(entries);
  g_autoptr(GArray) again = graft_curation_parse(saved, "saved", &error);

  g_assert_no_error(error);
  g_assert_cmpuint(again->len, ==, entries->len);
  for (guint i = 0; i < entries->len; i++) {
    const GraftCurationEntry *a = &g_array_index(entries, GraftCurationEntry, i),
                             *b = &g_array_index(again, GraftCurationEntry, i);

    g_assert_true(graft_digest_equal(a->id, b->id) && g_str_equal(a->name, b->name) &&
                  graft_curation_equal(a->curation, b->curation));
  }
  return TRUE;
}
