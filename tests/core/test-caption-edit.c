/* Rewriting and saving captions, without a window. */
#include "support.h"

#include "base/file.h"
#include "dataset/caption-edit.h"

#include <errno.h>
#include <unistd.h>

static int waits; /* for the disk */
static gboolean is_full;

/* These two take the place of the C library's. */
int
fsync(int fd)
{
  waits++;
  errno = ENOSPC;
  return is_full ? -1 : 0;
}

int
syncfs(int fd)
{
  return fsync(fd);
}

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

enum { MANY = 1200, FOREIGN = 7 };

static void
assert_all_say(const GraftCaptionChange *changes, const char *expected)
{
  g_autofree char *folder = test_path("set");
  g_autoptr(GPtrArray) names = graft_folder_list(folder, NULL);

  g_assert_cmpuint(names->len, ==, MANY); /* nothing is left behind */
  for (int i = 0; i < MANY; i++) {
    g_autofree char *found = graft_file_read_text(changes[i].before.file, GRAFT_MIB, NULL);
    g_assert_cmpstr(found, ==, i == FOREIGN ? "from another program" : expected);
  }
}

TEST(many_captions_wait_for_the_disk_together)
{
  g_autofree GraftCaptionChange *changes = g_new(GraftCaptionChange, MANY);
  g_autoptr(GError) error = NULL;

  for (int i = 0; i < MANY; i++) {
    g_autofree char *name = g_strdup_printf("set/%d.txt", i);

    changes[i] = (GraftCaptionChange){{"a cat", .file = test_path(name)}, "a cat, art"};
    g_assert_true(g_file_set_contents_full(changes[i].before.file,
                                           i == FOREIGN ? "from another program" : "a cat", -1,
                                           G_FILE_SET_CONTENTS_NONE, 0600, NULL));
  }
  is_full = TRUE;
  g_assert_false(graft_captions_save(changes, MANY, NULL));
  assert_all_say(changes, "a cat");

  is_full = FALSE;
  waits = 0;
  g_assert_false(graft_captions_save(changes, MANY, &error));
  g_assert_nonnull(strstr(error->message, "7.txt” was changed by another program"));
  g_assert_cmpint(waits, ==, 4); /* the files and then the folder, for each of two batches */
  assert_all_say(changes, "a cat, art\n");
  for (int i = 0; i < MANY; i++)
    g_free(changes[i].before.file);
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
