#include "dataset/caption.h"

#include "base/file.h"
#include "dataset/metadata.h"

char *
graft_caption_path(const char *picture)
{
  const char *dot = strrchr(picture, '.');
  g_autofree char *stem =
    dot != NULL && strchr(dot, '/') == NULL ? g_strndup(picture, dot - picture) : g_strdup(picture);

  /* photo.txt is the rule. Cameras give capitals, and some taggers keep the picture's extension,
   * which tells photo.jpg from photo.png. */
  const char *spellings[][2] = {{picture, ".txt"},     {stem, ".txt"},     {stem, ".TXT"},
                                {picture, ".caption"}, {stem, ".caption"}, {stem, ".CAPTION"}};
  for (gsize i = 0; i < G_N_ELEMENTS(spellings); i++) {
    g_autofree char *path = g_strconcat(spellings[i][0], spellings[i][1], NULL);

    if (g_file_test(path, G_FILE_TEST_EXISTS))
      return g_steal_pointer(&path);
  }
  return g_strconcat(stem, ".txt", NULL);
}

char *
graft_caption_read(const char *picture, GError **error)
{
  g_autofree char *path = graft_caption_path(picture);

  if (g_file_test(path, G_FILE_TEST_EXISTS)) {
    char *text = graft_file_read_text(path, GRAFT_MAX_TEXT_BYTES, error);
    return text != NULL ? g_strstrip(text) : NULL;
  }

  g_autoptr(GraftRow) row = graft_metadata_find(picture);
  if (row != NULL && row->caption->len > GRAFT_MAX_TEXT_BYTES)
    return graft_refuse_null(
      error, _("Its caption on line %d of “%s” has more than %d bytes. Shorten it."), row->line,
      row->file, GRAFT_MAX_TEXT_BYTES);
  return g_strdup(row != NULL ? row->caption->str : "");
}

char *
graft_caption_substitute(const char *text, const char *trigger)
{
  GString *result = g_string_new(text);

  if (trigger != NULL)
    g_string_replace(result, "[trigger]", trigger, 0);
  return g_string_free(result, FALSE);
}

static gboolean
mentions(const char *text, const char *word)
{
  g_autofree char *escaped = g_regex_escape_string(word, -1);
  g_autofree char *pattern = g_strdup_printf("(?<!\\w)%s(?!\\w)", escaped);

  return g_regex_match_simple(pattern, text, G_REGEX_CASELESS, 0);
}

char *
graft_caption_compose(const char *own, const char *prompt, const char *trigger)
{
  g_autofree char *text = graft_caption_substitute(*own != '\0' ? own : prompt, trigger);

  if (trigger == NULL || mentions(text, trigger))
    return g_steal_pointer(&text);
  return g_strconcat(trigger, *text != '\0' ? ", " : "", text, NULL);
}
