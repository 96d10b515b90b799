/* Rewriting and saving captions, without a window. */
#include "support.h"

#include "base/file.h"
#include "dataset/caption-edit.h"

static void
assert_saved(GraftCaption *caption, const char *text, gboolean ok, const char *expected)
{
  g_assert_cmpint(graft_caption_save(caption, text, NULL), ==, ok);
  g_free(caption->text);
  caption->text = g_strdup(text);

  g_autofree char *found = graft_file_read_text(caption->file, GRAFT_MIB, NULL);
  g_assert_cmpstr(found, ==, expected);
}

TEST(saving_leaves_the_folder_as_it_was_found)
{
  g_autofree char *file = test_path("a.txt");
  GraftCaption caption =
    graft_caption_open(&(GraftImageFile){"a.png", "", .caption_file = file}, NULL);

  assert_saved(&caption, "art, a cat", TRUE, "art, a cat\n");
  assert_saved(&caption, "", TRUE, NULL);
  g_free(test_write("a.txt", "from another program", -1));
  assert_saved(&caption, "a hen", FALSE, "from another program");
  graft_caption_clear(&caption);
}

TEST(a_second_rewrite_changes_nothing)
{
  static const struct {
    const char *before;
    GraftRewrite rewrite;
    const char *after;
  } cases[] = {
    {"a cat", {GRAFT_REWRITE_PREFIX, .text = "art, "}, "art, a cat"},
    {"a cat", {GRAFT_REWRITE_SUFFIX, .text = ", at night "}, "a cat, at night"},
    {"a cat", {GRAFT_REWRITE_REPLACE, "cat", "fox"}, "a fox"},
    {"a cat", {GRAFT_REWRITE_REPLACE, "", "fox"}, "a cat"},
    {"", {GRAFT_REWRITE_ADD_TAGS, .text = "a,, b, a"}, "a, b"},
    {"Red Hat, cat,", {GRAFT_REWRITE_ADD_TAGS, .text = "red hat, hat"}, "Red Hat, cat, hat"},
    {"Hat, red hat,cat\nhat", {GRAFT_REWRITE_REMOVE_TAGS, .text = "hat, "}, "red hat,cat\n"},
    {"a, b, c", {GRAFT_REWRITE_REMOVE_TAGS, .text = "b"}, "a, c"},
  };

  for (gsize i = 0; i < G_N_ELEMENTS(cases); i++) {
    g_autofree char *once = graft_caption_rewrite(cases[i].before, cases[i].rewrite),
                    *twice = graft_caption_rewrite(once, cases[i].rewrite);

    g_assert_cmpstr(once, ==, cases[i].after);
    g_assert_cmpstr(twice, ==, once);
  }
}
