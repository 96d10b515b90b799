/* graft-cli import */
#include "import/import.h"

#include "base/file.h"
#include "cli.h"

#include <stdio.h>

static gboolean
check_output(const char *path, gboolean overwrite, GError **error)
{
  if (graft_import_is_foreign(path))
    return graft_refuse(error, _("“%s” holds another trainer’s settings. Choose another --output."),
                        path);
  if (!overwrite && g_file_test(path, G_FILE_TEST_EXISTS))
    return graft_refuse(
      error, _("“%s” exists already. Choose another --output, or add --overwrite."), path);
  return TRUE;
}

/* The core's own message serves the window too, and so cannot name the flag. */
static gboolean
check_encoding(const char *path, const char *encoding, GError **error)
{
  g_autoptr(GBytes) content = graft_file_read(path, GRAFT_MAX_IMPORT_BYTES, error);
  g_autofree char *text = content != NULL ? graft_text_decode(content, encoding) : NULL;

  if (content != NULL && text == NULL)
    return graft_refuse(
      error,
      _("“%s” is not text in UTF-8. Save it as UTF-8, or name its encoding with --text-encoding."),
      path);
  return text != NULL;
}

static json_t *
options_to_json(const GraftOptions *options)
{
  json_t *object = json_object();

  for (const GraftOption *option = graft_option_table; option->key != NULL; option++) {
    g_autofree char *text = graft_options_get(options, option);

    if (option->group != GRAFT_GROUP_CALL)
      json_object_set_new(object, option->key, graft_json_string(text));
  }
  return object;
}

gboolean
import_settings(const Arguments *arguments, GError **error)
{
  const char *input = arguments->operand, *output = arguments->output;
  const char *encoding = arguments->options->text_encoding;

  if (input == NULL || output == NULL)
    return graft_refuse(
      error,
      _("Importing needs a file and a preset to write: graft-cli import FILE --output NAME.graft"));
  if (!check_encoding(input, encoding, error))
    return FALSE;

  g_autoptr(GraftImport) import = graft_import_file(input, encoding, error);
  if (import == NULL || !check_output(output, arguments->options->overwrite, error))
    return FALSE;

  g_autofree char *path = graft_path_absolute(output, NULL);
  g_autofree char *folder = g_path_get_dirname(path);
  g_autofree char *text = graft_import_to_preset(import, folder, error);

  if (text == NULL || !graft_folder_make(folder, error) ||
      !graft_file_write(path, text, strlen(text), error))
    return FALSE;

  g_autofree char *report = graft_import_report(import, "");
  if (arguments->json) {
    print_json(json_pack("{s:o, s:s, s:o, s:o, s:o}", "preset", graft_json_string(path), "source",
                         import->source, "changed", texts_to_json(import->changed), "dropped",
                         texts_to_json(import->dropped), "options",
                         options_to_json(import->options)));
  } else {
    printf(_("The settings of %s are now in “%s”.\n"), import->source, output);
    fputs(report, stdout);
  }
  return TRUE;
}
