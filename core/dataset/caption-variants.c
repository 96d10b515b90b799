#include "dataset/caption-variants.h"

#define KEEP_SEPARATOR "|||"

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
      (strstr(tags->pdata[0], trigger) != NULL || strstr(tags->pdata[0], "[trigger]") != NULL))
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
