/* The paths in another trainer's settings, which were often written on another computer. */
#include "base/saved-path.h"
#include "import/importer.h"

#define MAX_FOLDERS_UP 3
#define MAX_PATH_PARTS 32

const char *
graft_basename(const char *path)
{
  const char *name = path;

  for (const char *at = path; *at != '\0'; at++)
    if ((*at == '/' || *at == '\\') && at[1] != '\0')
      name = at + 1;
  return name;
}

static gboolean
exists(const char *path)
{
  return g_file_test(path, G_FILE_TEST_EXISTS);
}

/* The other trainer's paths start at its own folder, which often lies above its settings. */
static char *
locate(GraftImporter *importer, const char *text, gboolean with_notes)
{
  g_autofree char *path = graft_path_resolve_typed(text, importer->base);
  g_autofree char *folder = g_strdup(importer->base);

  for (int up = 0; up < MAX_FOLDERS_UP && !exists(path); up++) {
    g_autofree char *below = folder;

    folder = g_path_get_dirname(below);

    g_autofree char *above = graft_path_resolve_typed(text, folder);
    if (!g_str_equal(folder, "/") && exists(above)) {
      if (with_notes)
        graft_note_changed(importer, _("“%s” is taken to be “%s”."), text, above);
      return g_steal_pointer(&above);
    }
  }
  return g_steal_pointer(&path);
}

/* Puts the folder that a script has changed to before @text. */
static char *
follow_start(GraftImporter *importer, const char *text, gboolean matters)
{
  if (importer->start == NULL || graft_shell_is_absolute(text))
    return g_strdup(text);
  if (json_is_null(importer->start)) {
    if (matters)
      graft_importer_refuse(
        importer,
        _("“%s” starts at a folder that the script changes to, and only running "
          "it would tell which. Write the path in full."),
        graft_importer_excerpt(importer, text));
    return g_strdup(text);
  }

  g_autofree char *slashed = g_strdelimit(g_strdup(json_string_value(importer->start)), "\\", '/');
  g_autofree char *folder = locate(importer, slashed, FALSE);

  return g_build_filename(graft_path_is_from_windows(slashed) ? slashed : folder, text, NULL);
}

gboolean
graft_importer_exists(GraftImporter *importer, const char *text)
{
  g_autofree char *followed = follow_start(importer, text, FALSE);
  g_autofree char *path = graft_path_resolve(followed, importer->base);

  return exists(path);
}

const char *
graft_importer_resolve(GraftImporter *importer, const char *typed, gboolean is_input)
{
  if (typed == NULL)
    return NULL;

  g_autofree char *text = follow_start(importer, typed, is_input);
  g_autofree char *slashed = g_strdelimit(g_strdup(text), "\\", '/');
  g_autofree char *literal = graft_path_resolve(text, importer->base);
  const char *meant = exists(literal) ? text : slashed;
  char *path =
    is_input ? locate(importer, meant, TRUE) : graft_path_resolve_typed(meant, importer->base);

  if (!exists(path) && (graft_path_is_from_windows(slashed) || g_str_has_prefix(slashed, "//")))
    graft_note_changed(importer, _("“%s” is a Windows path. Choose it again on this computer."),
                       text);
  return graft_importer_keep_text(importer, path);
}

/* A project that has moved keeps the ends of its paths, so the longest end that exists counts. */
static char *
find_named(GraftImporter *importer, const char *named)
{
  g_autofree char *slashed = g_strdelimit(follow_start(importer, named, TRUE), "\\", '/');
  const char *end = slashed;

  for (int i = 0; i < MAX_PATH_PARTS; i++) {
    const char *slash = strchr(end, '/');
    g_autofree char *path = slash != NULL || i == 0 ? locate(importer, end, FALSE)
                                                    : g_build_filename(importer->base, end, NULL);

    if (exists(path)) {
      if (i > 0)
        graft_note_changed(importer, _("“%s” is taken to be “%s”."), named, path);
      return g_steal_pointer(&path);
    }
    if (slash == NULL || *(end = slash + strspn(slash, "/")) == '\0')
      break;
  }
  return NULL;
}

const char *
graft_importer_read(GraftImporter *importer, const char *named, gboolean is_needed)
{
  g_autofree char *path = named != NULL ? find_named(importer, named) : NULL;
  const char *encoding = importer->options->text_encoding;
  g_autoptr(GError) error = NULL;

  if (path == NULL) {
    if (named != NULL)
      graft_importer_note(
        importer, is_needed ? GRAFT_NOTE_REFUSAL : GRAFT_NOTE_DROPPED,
        _("“%s” was not found. Put it beside the settings, and import them again."), named);
    return NULL;
  }

  char *text = graft_file_read_text_as(path, GRAFT_MAX_IMPORT_BYTES, encoding, &error);

  graft_importer_fail(importer, error);
  importer->work += text != NULL ? strlen(text) : 0;
  return text != NULL ? graft_importer_keep_text(importer, text) : NULL;
}

gboolean
graft_looks_like_json(const char *text)
{
  const char *first = text + strspn(text, " \t\n");

  return *first == '{' ||
         (*first == '[' && strchr("{]\"", first[1 + strspn(first + 1, " \t\n")]) != NULL);
}

json_t *
graft_importer_parse(GraftImporter *importer, const char *text, const char *name)
{
  g_autoptr(GError) error = NULL;
  json_t *tree = NULL;

  if (!graft_looks_like_json(text)) {
    tree = graft_importer_keep(importer, graft_toml_parse(text, name, &error));
  } else if (graft_json_check_size(text, strlen(text), GRAFT_MAX_IMPORT_VALUES, name, &error)) {
    g_autofree char *wrapped = g_strconcat("{\"\":", text, "}", NULL); /* which allows a list */

    tree =
      json_object_get(graft_importer_keep(importer, graft_json_parse(wrapped, name, &error)), "");
  }
  graft_importer_fail(importer, error);
  return tree;
}

json_t *
graft_importer_read_tree(GraftImporter *importer, const char *named, gboolean is_needed)
{
  const char *text = graft_importer_read(importer, named, is_needed);
  return text != NULL ? graft_importer_parse(importer, text, named) : NULL;
}
