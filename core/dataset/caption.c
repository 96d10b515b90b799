#include "dataset/caption.h"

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
