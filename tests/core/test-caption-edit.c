/* Editing captions, saving them and undoing that, without a window. */
#include "support.h"

#include "base/file.h"
#include "dataset/caption-edit.h"

static void
assert_saved(GraftCaptionEditor *editor, const GraftCaption *caption, gboolean ok,
             const char *expected)
{
  g_autoptr(GArray) changes = graft_caption_editor_take_changes(editor);

  g_assert_cmpint(graft_caption_changes_save(changes, NULL), ==, ok);

  g_autofree char *text = graft_file_read_text(caption->file, GRAFT_MIB, NULL);
  g_assert_cmpstr(text, ==, expected);
}

TEST(edits_are_saved_and_undone)
{
  g_autofree char *file = test_path("a.txt");
  g_autoptr(GraftCaptionEditor) editor = graft_caption_editor_new();
  g_autoptr(GHashTable) captions = g_hash_table_new(g_str_hash, g_str_equal);
  GraftCaption caption =
    graft_caption_open(&(GraftImageFile){"a.png", "", .caption_file = file}, NULL);

  g_hash_table_insert(captions, caption.image, &caption);
  g_assert_false(graft_caption_editor_rewrite(editor, &caption, "a cat", "dog", "fox"));
  g_assert_false(graft_caption_editor_can_undo(editor));
  g_assert_true(graft_caption_editor_rewrite(editor, &caption, "a cat", NULL, "art, "));
  g_assert_false(graft_caption_editor_rewrite(editor, &caption, "a cat", NULL, "art, "));
  assert_saved(editor, &caption, TRUE, "art, a cat\n");

  graft_caption_editor_begin(editor);
  graft_caption_editor_set(editor, &caption, " a dog ");
  graft_caption_editor_rewrite(editor, &caption, NULL, "dog", "fox");
  assert_saved(editor, &caption, TRUE, "a fox\n");
  graft_caption_editor_undo(editor, captions);
  assert_saved(editor, &caption, TRUE, "art, a cat\n");
  graft_caption_editor_undo(editor, captions);
  assert_saved(editor, &caption, TRUE, NULL);
  g_assert_false(graft_caption_editor_can_undo(editor));

  g_free(test_write("a.txt", "from another program", -1));
  graft_caption_editor_set(editor, &caption, "a hen");
  assert_saved(editor, &caption, FALSE, "from another program");
  graft_caption_clear(&caption);
}
