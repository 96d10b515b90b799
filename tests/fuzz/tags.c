/* A tagger's list of tags. Whatever it holds, a caption is one line of UTF-8. */
#include "vision/tags.h"

#include "base/file.h"
#include "fuzz.h"

gboolean
fuzz_tags(const char *data, gsize size)
{
  g_autoptr(GBytes) content = g_bytes_new_static(data, size);
  g_autofree char *text = graft_text_decode(content, NULL);
  g_autoptr(GError) error = NULL;
  g_autoptr(GArray) tags = text != NULL ? graft_tags_parse(text, "tags", &error) : NULL;

  if (text == NULL || !fuzz_outcome(tags != NULL, error))
    return FALSE;

  g_autofree float *probabilities = g_new(float, tags->len);
  for (guint i = 0; i < tags->len; i++)
    probabilities[i] = 1 / (1 + (float) (i % 7) / 9);
  for (GraftCaptionGoal goal = 0; goal < GRAFT_N_CAPTION_GOALS; goal++) {
    g_autofree char *caption = graft_tags_choose(
      tags, probabilities, &(GraftCaptionSettings){.goal = goal, "bag", .threshold = 0.7});

    g_assert_true(g_utf8_validate(caption, -1, NULL));
    g_assert_null(strchr(caption, '\n'));
  }
  return TRUE;
}
