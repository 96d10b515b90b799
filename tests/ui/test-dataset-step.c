/* The dataset step: captions, concepts, folders and masks. */
#include "journey.h"

#include "base/file.h"
#include "tools/example.h"

#include <glib/gstdio.h>

static void
assert_caption(const char *name, const char *expected)
{
  settled_draft();

  g_autofree char *text =
    graft_file_read_text(format("%s/pictures/%s", example, name), GRAFT_MIB, NULL);
  g_assert_cmpstr(text, ==, expected);
}

JOURNEY(captions)
{
  g_autoptr(GBytes) png = graft_file_read(at("example/pictures/mushroom-01.png"), GRAFT_MIB, NULL);

  g_free(test_write("example/pictures/z; $(copy).png", g_bytes_get_data(png, NULL),
                    (gssize) g_bytes_get_size(png)));
  put("example/pictures/zz.jpg", "broken");
  put("example/pictures/mushroom-02.txt", "\xef\xbb\xbf"
                                          "as typed\r\n\r\n");
  graft_window_open(GRAFT_WINDOW(window()), write_preset(""));
  press("Dataset");
  AWAIT(screen_says("14 images · 1 unreadable · 1 duplicated · 1 without a caption"));
  see("11 of 18 tokens");

  type("caption", "one two three four five six seven");
  AWAIT(screen_says("will be cut off"));
  assert_caption("mushroom-01.txt", "one two three four five six seven\n");

  act("caption-tools", "captions.replace");
  type("find", "mushroom");
  type("replacement", "cap, fungus");
  answer("_Replace All");
  assert_caption("mushroom-03.txt", "a cap, fungus on yellow\n");
  assert_caption("mushroom-02.txt", "as typed\n\n"); /* not edited, so not written */

  act("caption-tools", "captions.command");
  type("command", "basename {} .png");
  answer("_Run");
  AWAIT(screen_says(" written."));
  assert_caption("z; $(copy).txt", "z; $(copy)\n");

  act("caption-tools", "captions.prefix");
  type("prefix", "art, ");
  answer("_Add");
  assert_caption("mushroom-03.txt", "art, a cap, fungus on yellow\n");
  press("Tags");
  press("a cap");
  g_assert_cmpstr(text_in("search-images"), ==, "a cap");
  AWAIT(count_shown() == 10);

  press("Read the Folder Again");
  settled_draft();
  for (int i = 0; i < 4; i++)
    press("Undo");
  assert_caption("mushroom-01.txt", "a mushroom on blue\n");
  assert_caption("mushroom-03.txt", "a mushroom on yellow\n");
  assert_caption("z; $(copy).txt", NULL);
  g_assert_false(gtk_widget_is_sensitive(see("Undo")));
}

JOURNEY(no_edit_is_lost)
{
  const char *saved = at("saved.graft"), *other = at("other");

  g_free(graft_example_write(other, NULL));
  graft_window_open(GRAFT_WINDOW(window()), write_preset(""));
  visit("Dataset");
  put("example/pictures/mushroom-03.txt", "precious mushroom");
  act("caption-tools", "captions.replace");
  type("find", "mushroom");
  answer("_Replace All");
  AWAIT(screen_says("another program"));
  answer("_Close");
  assert_caption("mushroom-03.txt", "precious mushroom");

  /* A command ends with the folder that it was meant for. */
  act("caption-tools", "captions.command");
  type("command", "sh -c 'sleep 0.5; echo new'");
  press("Replace _existing captions");
  answer("_Run");
  g_assert_false(graft_draft_is_settled(graft_wizard_draft(GRAFT_WIZARD(see("wizard")))));
  graft_window_open(GRAFT_WINDOW(window()), format("%s/pictures", other));
  assert_caption("../../other/pictures/mushroom-12.txt", "a mushroom on pink\n");

  press("Training");
  type("steps", "5,000");
  graft_wizard_save_as(GRAFT_WIZARD(see("wizard")), saved);
  answer("_Close");
  g_assert_false(g_file_test(saved, G_FILE_TEST_EXISTS));

  act("wizard", "win.new");
  answer("_Cancel");
  g_assert_cmpstr(text_in("steps"), ==, "5,000");
}

static void
edit_concept(const char *cats, const char *other)
{
  press("concept");
  drop_all_on(see("concepts"), (const char *[]){cats, format("%s/any.png", cats), other, NULL});
  g_assert_cmpuint(g_strv_length(settled_draft()->options->concepts), ==, 2);
  gtk_editable_set_text(GTK_EDITABLE(see("concept-images")), "/absent");
  AWAIT(screen_says("There is no folder “/absent”"));
  press("Remove This Concept");
  type("concept-images", cats);
  type("concept-repeats", "2");
  type("concept-weight", "heavy");
  AWAIT(screen_says("“weight” takes a number"));
  g_assert_nonnull(graft_draft_problem(settled_draft(), "concept"));
  type("concept-weight", "0.5");
  type("concept-trigger", "tom | a=b");
  see("2 images");
  gtk_window_close(GTK_WINDOW(see("sheet")));
}

JOURNEY(concepts_and_epochs)
{
  const char *cats = write_concept();

  press("_New Project");
  press("Model");
  press("Practice model");
  press("Training");
  type("epochs", "2");
  choose("optimizer", GRAFT_OPTIMIZER_PRODIGY);
  g_assert_cmpfloat(settled_draft()->check->resolved->learning_rate, ==, 1);
  press("Device");
  see("Depends on the images");

  press("Dataset");
  edit_concept(cats, example);
  GraftDraft *draft = settled_draft();
  const char *line = format("%s | repeats=2 | weight=0.5 | trigger=tom \\| a=b", cats);
  g_assert_cmpstrv(draft->options->concepts, GRAFT_STRINGS(line));
  g_assert_true(find("2 images") && shown_image(0)->mask != NULL &&
                find("Shown 6 times in an epoch"));
  g_assert_true(screen_says("Trained as “tom | a=b") && screen_says("tabby cat”"));

  guint generation = draft->dataset->generation;
  press("Training");
  type("batch-size", "1");
  type("class-prompt", "a cat");
  type("class-count", "2");
  see("24 steps"); /* 2 epochs of 2 images, with 3 × 2 repeats */
  press("Review");
  type("sample-every", "0");
  g_assert_cmpuint(settled_draft()->dataset->generation, ==, generation);
  g_assert_cmpuint(draft->check->forecast.phases[GRAFT_PHASE_GENERATING_CLASS].disk, >, 0);
  press("_Start Training");

  GraftRun *run = newest_run();
  await_state(run, GRAFT_RUN_FINISHED);
  g_assert_true(run->options->steps == 24 && screen_says("24 steps"));
  press("Train _Further…");
  type("more-steps", "2");
  answer("_Train");
  await_state(run, GRAFT_RUN_FINISHED);
  g_assert_cmpint(run->step, ==, 26);
}

JOURNEY(folders_within_folders)
{
  const char *cats = write_concept(), *inner = at("example/pictures/cats");

  g_assert_cmpint(g_rename(cats, inner), ==, 0);
  drop(write_preset("epochs=1\nbatch-size=1\nhold-out=0"));

  GraftDraft *draft = settled_draft();
  const char *const changes[][2] = {{"subfolders", "off"},
                                    {"subfolders", "on"},
                                    {"class-images", inner},
                                    {"class-images", ""},
                                    {"concept", inner}};
  const guint shown[] = {12, 14, 12, 14, 14};

  for (gsize i = 0; i < G_N_ELEMENTS(shown); i++) {
    g_auto(GraftTrainingData) images = {0};

    graft_draft_set(draft, changes[i][0], changes[i][1]);
    g_assert_cmpuint(graft_dataset_store_count(settled_draft()->dataset), ==, shown[i]);
    g_assert_true(graft_scans_assemble(draft->dataset->scans, draft->options, &images));
    g_assert_cmpuint(images.main->items->len, ==, shown[i]);
  }
  press("Dataset");
  press("concept");
  gtk_check_button_set_active(GTK_CHECK_BUTTON(see("concept-subfolders")), FALSE);
  AWAIT(screen_says("There are no images in"));
  g_assert_true(g_str_has_suffix(draft->options->concepts[0], "cats | subfolders=off"));
  gtk_window_close(GTK_WINDOW(see("sheet")));
}

JOURNEY(masks_and_metadata)
{
  g_unlink(at("example/pictures/mushroom-01.txt"));
  g_assert_cmpint(
    link(at("example/pictures/mushroom-01.png"), at("example/pictures/cut/mushroom-01.png")), ==,
    0);
  put("example/pictures/metadata.csv", "file_name,text\nmushroom-01.png,old\n");
  drop(write_preset("masks=pictures/cut"));
  press("Dataset");
  settled_draft();
  g_assert_nonnull(shown_image(0)->mask);
  g_assert_cmpuint(graft_dataset_store_count(settled_draft()->dataset), ==, 12);
  g_assert_cmpstr(graft_dataset_store_item(settled_draft()->dataset, 0)->caption.text, ==, "old");
  type("caption", "");
  AWAIT(screen_says("1 without a caption"));
  assert_caption("mushroom-01.txt", "");
}

JOURNEY(bulk_edits)
{
  const char *cats = write_concept();

  g_assert_cmpint(g_rename(cats, at("example/pictures/cats")), ==, 0);
  g_unlink(at("example/pictures/mushroom-02.txt"));
  drop(write_preset("prompt=a default"));
  press("Dataset");

  const GraftDatasetStore *dataset = settled_draft()->dataset;
  const GraftDatasetItem *cat = graft_dataset_store_item(dataset, 0);
  g_assert_true(g_str_has_suffix(cat->whole, "tabby cat"));

  type("search-images", "tabby");
  AWAIT(count_shown() == 2);
  act("caption-tools", "captions.prefix");
  AWAIT(screen_says("The 2 images that are shown, out of 14"));
  type("prefix", "red, ");
  answer("_Add");
  assert_caption("mushroom-01.txt", "a mushroom on blue\n");
  assert_caption("mushroom-02.txt", NULL);
  g_assert_cmpstr(cat->caption.text, ==, "red, tabby cat");

  act("caption-tools", "captions.command");
  type("command", "sh -c 'echo seen'");
  press("Replace _existing captions");
  answer("_Run");
  AWAIT(screen_says(" written."));
  assert_caption("mushroom-01.txt", "a mushroom on blue\n");
  g_assert_cmpstr(cat->caption.text, ==, "seen");
  press("Undo");
  press("Undo");

  type("search-images", "");
  AWAIT(count_shown() == 14);
  act("caption-tools", "captions.replace");
  type("find", "default");
  type("replacement", "toadstool");
  answer("_Replace All");
  assert_caption("mushroom-02.txt", "a toadstool\n");
  g_assert_false(g_file_test(cat->caption.file, G_FILE_TEST_EXISTS));
}

JOURNEY(a_missing_caption_is_no_fault)
{
  const char *preset = write_preset("");

  for (int i = 2; i <= 12; i++)
    g_assert_cmpint(g_unlink(format("%s/pictures/mushroom-%02d.txt", example, i)), ==, 0);
  put("example/pictures/zz.jpg", "broken");
  drop(preset);
  press("Dataset");
  AWAIT(screen_says("1 unreadable · 11 without a caption"));
  filter("filter", "uncaptioned");
  AWAIT(count_shown() == 11 && screen_says("no caption of its own"));
  filter("filter", "");
  AWAIT(count_shown() == 13);
  filter("filter", "warned");
  AWAIT(count_shown() == 1 && screen_says("It will be skipped"));
}

JOURNEY(choosing_an_encoding)
{
  g_unlink(at("example/pictures/mushroom-01.txt"));
  put("example/pictures/MUSHROOM-01.Txt", "\xef\xeb\xff\xe6");
  drop(write_preset(""));
  press("Dataset");
  AWAIT(screen_says("The encoding of 1 caption file is not known"));
  g_assert_null(strstr(graft_draft_problem(settled_draft(), "images"), "--"));
  g_assert_false(gtk_widget_is_sensitive(see("caption")));
  press("Choose _Encoding…");
  see("ïëÿæ");
  choose("encoding", 2);
  see("пляж");
  answer("_Use It");
  AWAIT(screen_says("1 caption file is read as windows-1251"));
  g_assert_null(graft_draft_problem(settled_draft(), "images"));
  g_assert_cmpstr(graft_dataset_store_item(settled_draft()->dataset, 0)->caption.text, ==, "пляж");

  act("caption-tools", "captions.prefix");
  type("prefix", "a, ");
  answer("_Add");
  assert_caption("MUSHROOM-01.Txt", "a, пляж\n");
  assert_caption("mushroom-01.txt", NULL);
}

JOURNEY(an_archive_is_named)
{
  g_autofree char *archive = test_write("set.zip", "PK\3\4\0\0", 6);
  drop(archive);
  AWAIT(screen_says("It is an archive. Unpack it"));
  answer("_Close");
}
