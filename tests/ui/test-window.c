/* Journeys through the real window, with GTK's warnings fatal. */
#include "journey.h"

#include "base/file.h"
#include "train/example.h"
#include "train/lora-file.h"
#include "train/preset.h"
#include "train/roster.h"
#include "train/run-folder.h"

#include <glib/gstdio.h>
#include <locale.h>
#include <unistd.h>

static void
assert_same_file(const char *a, const char *b)
{
  g_autoptr(GBytes) first = graft_file_read(a, 64 * GRAFT_MIB, NULL),
                    second = graft_file_read(b, 64 * GRAFT_MIB, NULL);

  g_assert_true(first != NULL && second != NULL && g_bytes_equal(first, second));
}

/* Runs a command line as a shell would split it, in the C locale, into a folder of its own. */
static void
assert_command_line_agrees(const char *command, const GraftRun *run)
{
  g_autofree char *output = test_path("by-cli"), *ours = graft_run_lora_path(run->options);
  g_autofree char *theirs = g_strdup_printf("%s/%s.safetensors", output, run->options->name);
  g_autofree char *line =
    g_strdup_printf("env LC_ALL=C '%s'%s --output '%s'", g_getenv("GRAFT_CLI"),
                    command + strlen("graft-cli"), output);
  g_autofree char *out = NULL, *complaint = NULL;
  int status = 0;

  g_assert_true(g_spawn_command_line_sync(line, &out, &complaint, &status, NULL));
  g_assert_cmpstr(status != 0 ? complaint : "", ==, "");
  assert_same_file(ours, theirs);
}

static void
assert_preset_agrees(const char *preset, const GraftRun *run)
{
  g_autofree char *command = g_strdup_printf("graft-cli train '%s'", preset);
  assert_command_line_agrees(command, run);
}

static void
test_wizard_to_finished_lora(void)
{
  g_autofree char *example = begin(), *pictures = g_build_filename(example, "pictures", NULL);

  press("_New Project");
  press("An object or an animal");
  press("_Next");
  press("Practice model");
  press("_Next");
  AWAIT(screen_says("Choose a folder of pictures"));
  drop(pictures);
  type("trigger", "toad<&>stool");
  AWAIT(screen_says("12 pictures"));
  press("_Next");

  GraftDraft *draft = settled_draft();
  g_assert_cmpstr(gtk_editable_get_text(GTK_EDITABLE(see("steps"))), ==,
                  "600"); /* advised for 12 */
  type("steps", "many");
  AWAIT(screen_says("takes a whole number"));
  press("Review");
  g_assert_false(gtk_widget_is_sensitive(see("_Start Training")));
  press("S_how");
  g_assert_cmpstr(gtk_editable_get_text(GTK_EDITABLE(see("steps"))), ==, "many");
  type("steps", "25");
  press("_Back");
  g_assert_cmpstr(gtk_editable_get_text(GTK_EDITABLE(see("trigger"))), ==, "toad<&>stool");
  press("Projects");
  press("_Continue");
  press("Device");
  AWAIT(screen_says("that is free"));
  press("_Next");
  type("sample-prompt", "a [trigger]\n<b>it's</b>");
  settled_draft();

  g_autofree char *command = graft_preset_to_command(draft->options);
  press("_Start Training");
  GraftRun *run = newest_run();
  await_state(run, GRAFT_RUN_FINISHED);
  AWAIT(count_named("sample") == 4);
  g_assert_true(screen_says("a toad<&>stool") && screen_says("<b>it's</b>") &&
                screen_says("Base model"));
  g_assert_cmpuint(run->history->loss.points->len, ==, 25);
  AWAIT(desktop_count_notifications() == 1);
  assert_command_line_agrees(command, run);

  g_autofree char *lora = graft_run_lora_path(run->options);
  g_autofree char *shelf = g_build_filename(g_get_home_dir(), "ComfyUI", "models", "loras", NULL);
  g_autofree char *copy = g_build_filename(shelf, "toad<&>stool (2).safetensors", NULL);
  g_mkdir_with_parents(shelf, 0700);
  show_result();
  for (int i = 0; i < 2; i++) {
    press("Copy to Comfy_UI");
    linger(300);
  }
  AWAIT(g_file_test(copy, G_FILE_TEST_EXISTS));
  assert_same_file(copy, lora);

  press("_Draw");
  see("_Cancel");
  see("_Draw");
  g_assert_true(screen_says("Try the selected checkpoint"));

  /* Away from its run, a LoRA still gives its recipe back. */
  drop(copy);
  draft = settled_draft();
  g_assert_true(draft->options->steps == 25 &&
                g_str_equal(draft->options->trigger, "toad<&>stool"));
  g_assert_nonnull(graft_draft_problem(draft, "images"));
  quit();
}

static guint
count_cache_entries(void)
{
  g_autofree char *root = g_build_filename(g_get_user_cache_dir(), "graft", "encoded-1", NULL);
  g_autoptr(GPtrArray) shelves = graft_folder_list(root, NULL);
  guint count = 0;

  for (guint i = 0; shelves != NULL && i < shelves->len; i++) {
    g_autofree char *shelf = g_build_filename(root, shelves->pdata[i], NULL);
    g_autoptr(GPtrArray) entries = graft_folder_list(shelf, NULL);

    count += entries->len;
  }
  return count;
}

/* Each toggle is changed in the window, and known by what the core then does. */
static void
test_a_preset_and_its_toggles(void)
{
  static const char *const toggles[] = {"recompute", "cache-text", "cache-latents"};
  static const guint new_entries[] = {0, 6, 12}; /* captions, then pictures */
  g_autofree char *example = begin();
  g_autofree char *preset =
    write_preset(example, "cache-latents=off\ncache-text=off\nrecompute=off\nresolution="
                          "120\ncaption-dropout=0\nsample-every=0\nsteps=3\ntrigger=toggled");
  guint entries = count_cache_entries();
  GraftRun *plain = start_preset(preset);
  g_autofree char *expected = graft_run_lora_path(plain->options);

  await_state(plain, GRAFT_RUN_FINISHED);
  g_assert_cmpuint(count_cache_entries(), ==, entries);
  for (gsize i = 0; i < G_N_ELEMENTS(toggles); i++) {
    graft_window_open(GRAFT_WINDOW(window()), preset);
    press("Device");
    choose(toggles[i], GRAFT_TOGGLE_ON);
    press("_Next");
    press("_Start Training");

    GraftRun *run = newest_run();
    g_autofree char *lora = graft_run_lora_path(run->options);
    await_state(run, GRAFT_RUN_FINISHED);
    g_assert_cmpuint(count_cache_entries() - entries, ==, new_entries[i]);
    g_assert_true((run->forecast.ram.arena < plain->forecast.ram.arena) == (i == 0));
    g_assert_cmpstr(lora, !=, expected);
    assert_same_file(lora, expected);
    entries = count_cache_entries();
  }
  assert_preset_agrees(preset, plain);

  press("compare-runs");
  press("other-run");
  linger(200);
  quit();
}

static void
test_pause_quit_reopen_resume(void)
{
  g_autofree char *example = begin(),
                  *preset = write_preset(example, "steps=300\nsample-every=20\ncheckpoint-every=0");
  GraftRun *run = start_preset(preset);

  AWAIT(count_named("sample") >= 4);
  g_assert_true(!desktop_may_suspend() || gtk_get_minor_version() >= 20); /* which asks elsewhere */
  press("Save _Now");
  AWAIT(run->history->checkpoints->len == 1);
  press("Edit Pro_mpts…");
  type("prompts", "a star");
  answer("_Apply");
  press("_Draw Now");
  see("a star");
  press("_Pause");
  await_state(run, GRAFT_RUN_PAUSED);
  AWAIT(desktop_may_suspend());
  press("_Resume");
  see("_Pause");

  gtk_window_close(GTK_WINDOW(window()));
  answer("_Pause and Quit");
  AWAIT(window() == NULL);
  int step = run->step;
  quit();

  launch();
  run = newest_run();
  g_assert_true(run->state == GRAFT_RUN_PAUSED && run->step == step && step < 300);
  press("resume");
  await_state(run, GRAFT_RUN_FINISHED);
  g_assert_cmpuint(run->history->loss.points->len, ==, 300);
  g_assert_true(screen_says("a star") && screen_says("a mushroom on blue"));
  assert_preset_agrees(preset, run);

  press_key("chart", GDK_KEY_plus);
  press_key("chart", GDK_KEY_Left);
  press_key("chart", GDK_KEY_0);
  press("sample");
  press("compare");
  AWAIT(count_named("step") == 2);
  gtk_window_close(GTK_WINDOW(see("sheet")));
  quit();
}

static void
test_in_german(void)
{
  g_setenv("LC_ALL", "de_DE.UTF-8", TRUE);
  g_unsetenv("LANGUAGE");
  if (setlocale(LC_ALL, "") == NULL) {
    g_test_skip("the locale is not installed");
    return;
  }

  g_autofree char *example = begin(), *preset = write_preset(example, ""),
                  *saved = test_path("saved.graft");
  g_assert_true(screen_says("Neues Projekt"));
  graft_window_open(GRAFT_WINDOW(window()), preset);
  act("wizard", "wizard.all-options");
  type("search-options", "Lernrate");
  AWAIT(find("rank") == NULL);
  g_assert_cmpstr(gtk_editable_get_text(GTK_EDITABLE(see("learning-rate"))), ==, "0.0025");
  type("learning-rate", "0.0015");
  gtk_window_close(GTK_WINDOW(see("sheet")));
  graft_wizard_save_as(GRAFT_WIZARD(see("wizard")), saved);

  GraftRun *run = start_preset(saved);
  await_state(run, GRAFT_RUN_FINISHED);
  g_assert_cmpfloat(run->options->learning_rate, ==, 0.0015);
  assert_preset_agrees(saved, run);

  press("Train _Further…");
  type("more-steps", "3");
  answer("_Train");
  AWAIT(run->step == 15);
  await_state(run, GRAFT_RUN_FINISHED);
  quit();
}

static void
test_the_queue(void)
{
  g_autofree char *example = begin(), *list = list_path(), *crashed = NULL;
  GraftRun *runs[3];

  for (int i = 0; i < 3; i++) {
    g_autofree char *changes =
      g_strdup_printf("output=run%d\nsteps=%d\ncheckpoint-every=5", i, i == 0 ? 100000 : 8);
    g_autofree char *preset = write_preset(example, changes);

    runs[i] = start_preset(preset);
  }
  g_assert_true(runs[1]->state == GRAFT_RUN_QUEUED && runs[2]->state == GRAFT_RUN_QUEUED);
  g_free(test_write("example/run1", "a file where the folder should go", -1));

  /* A crash leaves the list as it is while a run trains. */
  AWAIT(runs[0]->history->checkpoints->len > 0);
  graft_queue_flush(queue());
  g_assert_true(g_file_get_contents(list, &crashed, NULL, NULL));
  graft_run_halt(runs[0], GRAFT_RUN_PAUSED);
  await_state(runs[0], GRAFT_RUN_PAUSED);
  g_assert_true(graft_queue_is_held(queue()) && graft_queue_running(queue()) == NULL);
  quit();
  g_assert_true(graft_file_write(list, crashed, strlen(crashed), NULL));

  launch();
  await_state(newest_run(), GRAFT_RUN_FINISHED);
  g_assert_true(screen_says("Failed") && screen_says("Interrupted"));
  press("resume");
  AWAIT(screen_says("steps/s"));
  press("_Stop");
  await_state(newest_run(), GRAFT_RUN_STOPPED);
  quit();
}

static void
test_lists_of_projects_from_other_versions(void)
{
  g_autofree char *list = list_path(), *aside = g_strconcat(list, ".unread", NULL),
                  *folder = g_path_get_dirname(list);
  g_autofree char *fixture =
    g_test_build_filename(G_TEST_DIST, "fixtures", "projects-v1.json", NULL);
  g_autofree char *text = graft_file_read_text(fixture, GRAFT_MIB, NULL);

  g_mkdir_with_parents(folder, 0700);
  g_assert_true(graft_file_write(list, text, strlen(text), NULL));
  launch();
  g_assert_cmpint(count_named("project"), ==, 2);
  g_assert_true(screen_says("The queue is paused") && newest_run()->options->rank == 8);
  quit();

  g_assert_true(graft_file_write(list, "{\"version\": 2}", 14, NULL));
  launch();
  answer("_Close");
  g_assert_true(g_file_test(aside, G_FILE_TEST_EXISTS));
  quit();
}

static void
assert_caption(const char *name, const char *expected)
{
  g_autofree char *relative = g_strconcat("example/pictures/", name, NULL),
                  *path = test_path(relative);

  settled_draft();

  g_autofree char *text = graft_file_read_text(path, GRAFT_MIB, NULL);
  g_assert_cmpstr(text, ==, expected);
}

static void
test_captions(void)
{
  g_autofree char *example = begin(), *preset = write_preset(example, ""),
                  *first = test_path("example/pictures/mushroom-01.png");
  g_autoptr(GBytes) png = graft_file_read(first, GRAFT_MIB, NULL);

  g_free(test_write("example/pictures/z; $(copy).png", g_bytes_get_data(png, NULL),
                    (gssize) g_bytes_get_size(png)));
  g_free(test_write("example/pictures/zz.jpg", "broken", -1));
  g_free(test_write("example/pictures/mushroom-02.txt",
                    "\xef\xbb\xbf"
                    "as typed\r\n\r\n",
                    -1));
  graft_window_open(GRAFT_WINDOW(window()), preset);
  press("Pictures");
  AWAIT(screen_says("14 pictures · 1 unreadable · 1 duplicated · 1 without a caption"));
  see("13 of 20 tokens");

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
  AWAIT(!screen_says("Stop ("));
  assert_caption("z; $(copy).txt", "z; $(copy)\n");

  act("caption-tools", "captions.prefix");
  type("prefix", "art, ");
  answer("_Add");
  assert_caption("mushroom-03.txt", "art, a cap, fungus on yellow\n");
  press("Tags");
  press("a cap");
  g_assert_cmpstr(gtk_editable_get_text(GTK_EDITABLE(see("search-pictures"))), ==, "a cap");
  AWAIT(g_list_model_get_n_items(
          G_LIST_MODEL(gtk_grid_view_get_model(GTK_GRID_VIEW(see("picture-grid"))))) == 10);

  press("Read the Folder Again");
  settled_draft();
  for (int i = 0; i < 4; i++)
    press("Undo the Last Caption Change");
  assert_caption("mushroom-01.txt", "a mushroom on blue\n");
  assert_caption("mushroom-03.txt", "a mushroom on yellow\n");
  assert_caption("z; $(copy).txt", NULL);
  g_assert_false(gtk_widget_is_sensitive(see("Undo the Last Caption Change")));
  quit();
}

static void
test_no_edit_is_lost(void)
{
  g_autofree char *example = begin(), *preset = write_preset(example, ""),
                  *saved = test_path("saved.graft");
  g_autofree char *other = test_path("other"),
                  *other_pictures = g_build_filename(other, "pictures", NULL);

  g_free(graft_example_write(other, NULL));
  graft_window_open(GRAFT_WINDOW(window()), preset);
  press("Pictures");
  settled_draft();
  g_free(test_write("example/pictures/mushroom-03.txt", "precious mushroom", -1));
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
  graft_window_open(GRAFT_WINDOW(window()), other_pictures);
  assert_caption("../../other/pictures/mushroom-12.txt", "a mushroom on pink\n");

  press("Training");
  type("steps", "5,000");
  graft_wizard_save_as(GRAFT_WIZARD(see("wizard")), saved);
  answer("_Close");
  g_assert_false(g_file_test(saved, G_FILE_TEST_EXISTS));

  act("wizard", "win.new");
  answer("_Cancel");
  g_assert_cmpstr(gtk_editable_get_text(GTK_EDITABLE(see("steps"))), ==, "5,000");
  quit();
}

static void
test_downloading_a_gated_model(void)
{
  g_autofree char *example = begin(), *preset = write_preset(example, "model=owner/gated");
  g_autofree char *shelf =
    g_build_filename(g_get_home_dir(), "ComfyUI", "models", "checkpoints", NULL);
  g_autofree char *single = g_build_filename(shelf, "single.safetensors", NULL);
  GObject *hub = hub_start();

  g_mkdir_with_parents(shelf, 0700);
  g_assert_true(graft_file_write(single, "", 0, NULL));
  drop(preset);
  press("Model");
  AWAIT(screen_says("accept its terms"));
  g_assert_true(gtk_widget_is_sensitive(see("single.safetensors")));
  press("_Gated or Private Model…");
  type("token", "hf_test");
  answer("_Save");
  g_assert_false(settled_draft()->model_on_disk);
  press("_Download");
  see("In the Hugging Face cache");
  g_assert_true(settled_draft()->model_on_disk);
  g_assert_null(graft_draft_first_problem(settled_draft()));
  quit();
  g_setenv("HF_HUB_OFFLINE", "1", TRUE);
  g_object_unref(hub);
}

static void
test_bad_files_and_options(void)
{
  g_autofree char *example = begin(), *preset = write_preset(example, "model=absent\nhold-out=50");
  g_autofree char *bad = test_write("<bad>.graft", "rnak=3", -1);

  graft_window_open(GRAFT_WINDOW(window()), bad);
  AWAIT(screen_says("<bad>.graft”, line 1"));
  answer("_Close");

  graft_window_open(GRAFT_WINDOW(window()), preset);
  settled_draft();
  g_assert_true(screen_says("There is no model folder"));
  press("S_how");
  type("model", "practice");
  press("Review");
  AWAIT(screen_says("leaves no picture"));
  press("S_how");
  type("hold-out", "auto");
  gtk_window_close(GTK_WINDOW(see("sheet")));
  AWAIT(gtk_widget_is_sensitive(see("_Start Training")));

  act("wizard", "wizard.all-options");
  for (const GraftOption *option = graft_option_table; option->group != GRAFT_GROUP_CALL; option++)
    g_assert_true(gtk_widget_is_ancestor(see(option->key), see("sheet")));
  press("C_hanged");
  g_assert_true(find("beta1") == NULL && find("rank") != NULL);
  gtk_window_close(GTK_WINDOW(see("sheet")));
  quit();
}

static void
test_importing(void)
{
  g_autofree char *example = begin();
  g_autofree char *file = test_write("example/theirs.toml",
                                     "[[datasets]]\nresolution = 64\n\"<b>odd&\" = 1\n"
                                     "[[datasets.subsets]]\nimage_dir = 'pictures'\n"
                                     "num_repeats = 7\n",
                                     -1);
  g_autofree char *broken = test_write("broken.json", "{\"a\": ", -1);
  g_autofree char *preset = write_preset(example, ""), *renamed = test_path("example/preset.txt");

  drop(broken);
  AWAIT(screen_says("broken.json"));
  answer("_Close");
  g_assert_cmpint(g_rename(preset, renamed), ==, 0);
  drop(renamed);
  g_assert_cmpint(settled_draft()->options->steps, ==, 12);

  press("Pictures");
  drop_on(see("images"), file);
  see("Not carried over");
  g_assert_true(screen_says("<b>odd&"));
  press("C_ontinue");
  g_assert_cmpuint(settled_draft()->album->usable, ==, 12);
  g_assert_cmpint(graft_album_photo(settled_draft()->album, 0)->repeats, ==, 7);

  act("wizard", "win.paste");
  type("pasted", "hello");
  press("_Import");
  AWAIT(screen_says("pasted text"));
  type("pasted", "accelerate launch train_dreambooth_lora.py \\\n --rank=6 --num_train_epochs 3");
  press("_Import");
  press("C_ontinue");
  answer("_Discard"); /* the first import, which no preset holds */
  g_assert_true(settled_draft()->options->rank == 6 && settled_draft()->options->epochs == 3);
  quit();
}

static void
edit_concept(const char *cats)
{
  press("concept");
  drop_on(see("concepts"), cats);
  drop_on(see("concepts"), cats);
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
  see("2 pictures");
  gtk_window_close(GTK_WINDOW(see("sheet")));
}

static void
test_concepts_and_epochs(void)
{
  g_autofree char *example = begin(), *cats = write_concept(example);
  g_autofree char *line =
    g_strconcat(cats, " | repeats=2 | weight=0.5 | trigger=tom \\| a=b", NULL);

  press("_New Project");
  press("Model");
  press("Practice model");
  press("Training");
  type("epochs", "2");
  choose("optimizer", GRAFT_OPTIMISER_PRODIGY);
  g_assert_cmpfloat(settled_draft()->resolved->learning_rate, ==, 1);
  press("Device");
  see("Depends on the pictures");

  press("Pictures");
  edit_concept(cats);
  GraftDraft *draft = settled_draft();
  g_assert_cmpstrv(draft->options->concepts, GRAFT_STRINGS(line));
  g_assert_true(find("2 pictures") && find("mask") && find("Shown 6 times in an epoch"));
  g_assert_true(screen_says("Trained as “tom | a=b") && screen_says("tabby cat”"));

  guint scans = draft->album->scans;
  press("Training");
  type("batch-size", "1");
  type("class-prompt", "a cat");
  type("class-count", "2");
  see("24 steps"); /* 2 epochs of 2 pictures, with 3 × 2 repeats */
  press("Review");
  type("sample-every", "0");
  g_assert_cmpuint(settled_draft()->album->scans, ==, scans);
  g_assert_cmpuint(draft->forecast.phases[GRAFT_PHASE_DRAWING_CLASS].disk, >, 0);
  press("_Start Training");

  GraftRun *run = newest_run();
  await_state(run, GRAFT_RUN_FINISHED);
  g_assert_true(run->options->steps == 24 && screen_says("24 steps"));
  press("Train _Further…");
  type("more-steps", "2");
  answer("_Train");
  await_state(run, GRAFT_RUN_FINISHED);
  g_assert_cmpint(run->step, ==, 26);
  quit();
}

static void
test_folders_within_folders(void)
{
  g_autofree char *example = begin(), *cats = write_concept(example);
  g_autofree char *inner = test_path("example/pictures/cats");
  g_autofree char *preset = write_preset(example, "epochs=1\nbatch-size=1\nhold-out=0");

  g_assert_cmpint(g_rename(cats, inner), ==, 0);
  drop(preset);

  GraftDraft *draft = settled_draft();
  const char *const changes[][2] = {{"subfolders", "off"},
                                    {"subfolders", "on"},
                                    {"class-images", inner},
                                    {"class-images", ""},
                                    {"concept", inner}};
  const guint shown[] = {12, 14, 12, 14, 14};

  for (gsize i = 0; i < G_N_ELEMENTS(shown); i++) {
    g_auto(GraftGathering) pictures = {0};

    graft_draft_set(draft, changes[i][0], changes[i][1]);
    g_assert_cmpuint(graft_album_count(settled_draft()->album), ==, shown[i]);
    g_assert_true(graft_shelves_gather(draft->album->shelves, draft->options, &pictures));
    g_assert_cmpuint(pictures.main->items->len, ==, shown[i]);
  }
  press("Pictures");
  press("concept");
  gtk_check_button_set_active(GTK_CHECK_BUTTON(see("concept-subfolders")), FALSE);
  AWAIT(screen_says("There are no pictures in"));
  g_assert_true(g_str_has_suffix(draft->options->concepts[0], "cats | subfolders=off"));
  gtk_window_close(GTK_WINDOW(see("sheet")));
  quit();
}

static void
test_masks_and_metadata(void)
{
  g_autofree char *example = begin(), *preset = write_preset(example, "masks=pictures/cut");
  g_autofree char *first = test_path("example/pictures/mushroom-01.png"),
                  *caption = test_path("example/pictures/mushroom-01.txt"),
                  *mask = test_path("example/pictures/cut/mushroom-01.png");

  g_unlink(caption);
  g_assert_cmpint(link(first, mask), ==, 0);
  g_free(test_write("example/pictures/metadata.csv", "file_name,text\nmushroom-01.png,old\n", -1));
  drop(preset);
  press("Pictures");
  see("mask");
  g_assert_cmpuint(graft_album_count(settled_draft()->album), ==, 12);
  g_assert_cmpstr(graft_album_photo(settled_draft()->album, 0)->caption, ==, "old");
  type("caption", "");
  AWAIT(screen_says("1 without a caption"));
  assert_caption("mushroom-01.txt", "");
  quit();
}

static void
assert_best_is_offered(const GraftRun *run)
{
  g_autofree char *best = graft_run_best_path(run->options);
  g_autofree char *copy =
    g_strdup_printf("%s/ComfyUI/models/loras/%s-%d.safetensors", g_get_home_dir(),
                    run->options->name, graft_lora_file_read_steps(best));
  g_autofree char *shelf = g_path_get_dirname(copy);

  g_mkdir_with_parents(shelf, 0700);
  press("Show the _Best");
  g_assert_cmpint(run->history->trend.best_step, ==, graft_lora_file_read_steps(best));
  AWAIT(screen_says("Lowest validation loss"));
  g_assert_cmpuint(g_list_model_get_n_items(
                     G_LIST_MODEL(gtk_list_view_get_model(GTK_LIST_VIEW(see("checkpoints"))))),
                   ==, 2); /* with the last; those of steps 7 and 14 are deleted */
  press("Copy to Comfy_UI");
  AWAIT(g_file_test(copy, G_FILE_TEST_EXISTS));
  assert_same_file(copy, best);
  g_unlink(copy);
}

static void
test_the_best_adapter_and_the_ranking(void)
{
  g_autofree char *example = begin(), *preset = write_preset(example, OVERTRAINING);
  GraftRun *run = start_preset(preset);
  g_autofree char *roster = graft_roster_path(run->options->output);

  show_view("pictures");
  await_state(run, GRAFT_RUN_FINISHED);
  AWAIT(count_named("standing") > 0);
  assert_best_is_offered(run);
  quit();

  g_autoptr(json_t) root = json_load_file(roster, 0, NULL);
  json_object_update_new(json_array_get(json_object_get(root, "pictures"), 4),
                         json_pack("{s:b, s:f}", "stands_out", TRUE, "relative_loss", 0.5));
  g_assert_cmpint(json_dump_file(root, roster, 0), ==, 0);
  launch();
  press("project");
  assert_best_is_offered(newest_run());
  show_view("pictures");
  g_assert_true(gtk_widget_is_ancestor(see("mushroom-05.png"), see("standing")));
  g_assert_true(gtk_widget_is_ancestor(see("0.50×, stands out"), see("standing")));
  quit();
}

static void
test_a_failed_save_is_seen(void)
{
  g_autofree char *example = begin(),
                  *preset = write_preset(example, "steps=100000\nsample-every=0");
  GraftRun *run = start_preset(preset);
  g_autofree char *checkpoint = graft_run_checkpoint_path(run->options, 1),
                  *folder = g_path_get_dirname(checkpoint), *aside = test_path("aside");

  AWAIT(run->step > 0);
  g_assert_cmpint(g_rename(folder, aside), ==, 0);
  g_assert_true(graft_file_write(folder, "", 0, NULL));
  press("Save _Now");
  AWAIT(screen_says("Graft will try again"));
  press("Projects");
  AWAIT(screen_says("The last save failed"));
  g_assert_true(g_unlink(folder) == 0 && g_rename(aside, folder) == 0);
  AWAIT(!screen_says("The last save failed"));
  graft_run_halt(run, GRAFT_RUN_STOPPED);
  await_state(run, GRAFT_RUN_STOPPED);
  quit();
}

int
main(int argc, char **argv)
{
  test_init(&argc, &argv);
  g_test_add_func("/window/wizard-to-finished-lora", test_wizard_to_finished_lora);
  g_test_add_func("/window/a-preset-and-its-toggles", test_a_preset_and_its_toggles);
  g_test_add_func("/window/pause-quit-reopen-resume", test_pause_quit_reopen_resume);
  g_test_add_func("/window/the-queue", test_the_queue);
  g_test_add_func("/window/lists-of-projects-from-other-versions",
                  test_lists_of_projects_from_other_versions);
  g_test_add_func("/window/captions", test_captions);
  g_test_add_func("/window/no-edit-is-lost", test_no_edit_is_lost);
  g_test_add_func("/window/downloading-a-gated-model", test_downloading_a_gated_model);
  g_test_add_func("/window/bad-files-and-options", test_bad_files_and_options);
  g_test_add_func("/window/importing", test_importing);
  g_test_add_func("/window/concepts-and-epochs", test_concepts_and_epochs);
  g_test_add_func("/window/folders-within-folders", test_folders_within_folders);
  g_test_add_func("/window/masks-and-metadata", test_masks_and_metadata);
  g_test_add_func("/window/the-best-adapter-and-the-ranking",
                  test_the_best_adapter_and_the_ranking);
  g_test_add_func("/window/a-failed-save-is-seen", test_a_failed_save_is_seen);
  g_test_add_func("/window/in-german", test_in_german); /* last, since the locale stays */
  return g_test_run();
}
