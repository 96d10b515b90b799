#include "dataset/caption.h"

#define KEEP_SEPARATOR "|||"

const char *
graft_caption_inherit(const char *of_concept, const char *of_folder, const char *of_run)
{
  const char *choices[] = {of_concept, of_folder, of_run};

  for (gsize i = 0; i < G_N_ELEMENTS(choices); i++)
    if (choices[i] != NULL && *choices[i] != '\0')
      return choices[i];
  return "";
}

char *
graft_caption_substitute(const char *text, const char *trigger)
{
  GString *result = g_string_new(text);

  if (trigger != NULL)
    g_string_replace(result, GRAFT_TRIGGER_MARK, trigger, 0);
  /* Tags are written so for programs that read brackets as weights. Those remove the backslash. */
  g_string_replace(result, "\\(", "(", 0);
  g_string_replace(result, "\\)", ")", 0);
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
  g_autofree char *word = trigger != NULL ? graft_caption_substitute(trigger, NULL) : NULL;

  if (word == NULL || mentions(text, word))
    return g_steal_pointer(&text);
  return g_strconcat(word, *text != '\0' ? ", " : "", text, NULL);
}

GStrv
graft_caption_split(const char *caption, gboolean by_lines)
{
  g_auto(GStrv) lines = g_strsplit(caption, "\n", by_lines ? -1 : 1);
  g_autoptr(GStrvBuilder) kept = g_strv_builder_new();
  gboolean any = FALSE;

  for (char **line = lines; *line != NULL; line++) {
    if (*(by_lines ? g_strstrip(*line) : *line) != '\0') {
      g_strv_builder_add(kept, *line);
      any = TRUE;
    }
  }
  if (!any)
    g_strv_builder_add(kept, "");
  return g_strv_builder_end(kept);
}

/* Chinese and Japanese tags have commas of their own. */
static void
add_tags(GPtrArray *tags, const char *text)
{
  g_autoptr(GString) plain = g_string_new(text);

  g_string_replace(plain, "，", ",", 0);
  g_string_replace(plain, "、", ",", 0);

  g_auto(GStrv) parts = g_strsplit(plain->str, ",", -1);
  for (char **part = parts; *part != NULL; part++)
    if (*g_strstrip(*part) != '\0')
      g_ptr_array_add(tags, g_strdup(*part));
}

char *
graft_caption_shuffle(const char *caption, guint kept, const char *trigger, GraftRandom rng)
{
  g_auto(GStrv) parts = g_strsplit(caption, KEEP_SEPARATOR, 3);
  g_autoptr(GPtrArray) tags = g_ptr_array_new_with_free_func(g_free);
  guint ends[3] = {0}, n_parts = g_strv_length(parts);
  GString *result = g_string_new(NULL);

  for (guint i = 0; i < n_parts; i++) {
    add_tags(tags, parts[i]);
    ends[i] = tags->len;
  }
  if (tags->len > 0 && trigger != NULL &&
      (strstr(tags->pdata[0], trigger) != NULL ||
       strstr(tags->pdata[0], GRAFT_TRIGGER_MARK) != NULL))
    kept = MAX(kept, 1);

  guint first = n_parts > 1 ? ends[0] : MIN(kept, tags->len), end = ends[n_parts > 1 ? 1 : 0];
  g_autofree guint *order = g_new(guint, tags->len + 1);

  for (guint i = 0; i < tags->len; i++)
    order[i] = i;
  graft_random_shuffle(rng, order + first, end - first);
  for (guint i = 0; i < tags->len; i++)
    g_string_append_printf(result, "%s%s", i > 0 ? ", " : "", (const char *) tags->pdata[order[i]]);
  return g_string_free(result, FALSE);
}
