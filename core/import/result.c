#include "import/result.h"

#include "options/preset.h"

void
graft_import_free(GraftImport *import)
{
  g_clear_pointer(&import->options, graft_options_free);
  g_ptr_array_unref(import->changed);
  g_ptr_array_unref(import->dropped);
  g_free(import->untrainable);
  g_free(import);
}

static void
append_list(GString *report, const char *margin, const char *heading, const GPtrArray *sentences)
{
  if (sentences->len > 0)
    g_string_append_printf(report, "%s%s\n", margin, heading);
  for (guint i = 0; i < sentences->len; i++)
    g_string_append_printf(report, "%s  - %s\n", margin, (const char *) sentences->pdata[i]);
}

char *
graft_import_report(const GraftImport *import, const char *margin)
{
  GString *report = g_string_new(NULL);

  append_list(report, margin, _("Changed:"), import->changed);
  append_list(report, margin, _("Not carried over:"), import->dropped);
  return g_string_free(report, FALSE);
}

char *
graft_import_to_preset(const GraftImport *import, const char *folder, GError **error)
{
  g_autofree char *title = g_strdup_printf(_("Imported from %s."), import->source);
  g_autofree char *report = graft_import_report(import, "# ");
  g_autofree char *preset = graft_preset_to_text(import->options, folder, error);

  return preset != NULL ? g_strconcat("# ", title, "\n", report, "\n", preset, NULL) : NULL;
}
