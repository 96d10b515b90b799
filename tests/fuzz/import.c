/* Every importer, with its syntax. What is imported must survive a preset. */
#include "import/import.h"

#include "fuzz.h"
#include "options/preset.h"

gboolean
fuzz_import(const char *data, gsize size)
{
  g_autofree char *text = g_strndup(data, size);
  g_autoptr(GError) error = NULL;
  g_autoptr(GraftImport) import = graft_import_text(text, fuzz_folder(), &error);

  if (!fuzz_outcome(import != NULL, error))
    return FALSE;

  g_autofree char *report = graft_import_report(import, "#");
  g_autoptr(GraftOptions) options = graft_options_new();

  g_assert_nonnull(import->source);
  g_assert_true(g_utf8_validate(report, -1, NULL));
  graft_preset_parse(options, report, NULL, "report", &error); /* nothing but comments */
  g_assert_no_error(error);
  fuzz_round_trip(import->options);
  return TRUE;
}
