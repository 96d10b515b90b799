/* From the wizard to a finished LoRA, which the command line also gives. */
#include "journey.h"

#include "base/file.h"
#include "options/preset.h"
#include "runs/run-folder.h"

#include <locale.h>

JOURNEY(wizard_to_finished_lora)
{
  press("_New Project");
  press("An object or an animal");
  press("_Next");
  press("Practice model");
  press("_Next");
  AWAIT(screen_says("Choose a folder of images"));
  drop(format("%s/pictures", example));
  type("trigger", "toad<&>stool");
  AWAIT(screen_says("12 images"));
  press("_Next");

  GraftDraft *draft = settled_draft();
  g_assert_cmpstr(text_in("steps"), ==, "600"); /* advised for 12 */
  type("steps", "many");
  AWAIT(screen_says("takes a whole number"));
  press("Review");
  g_assert_false(gtk_widget_is_sensitive(see("_Start Training")));
  press("S_how");
  g_assert_cmpstr(text_in("steps"), ==, "many");
  type("steps", "25");
  press("_Back");
  g_assert_cmpstr(text_in("trigger"), ==, "toad<&>stool");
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
  const char *copy = comfyui_path("loras/toad<&>stool (2).safetensors");
  show_result();
  for (int i = 0; i < 2; i++) {
    press("Copy to Comfy_UI");
    linger(300);
  }
  AWAIT(g_file_test(copy, G_FILE_TEST_EXISTS));
  assert_same_in_fp16(copy, lora);

  press("_Generate");
  see("_Cancel");
  see("_Generate");
  g_assert_true(screen_says("Try the selected checkpoint"));

  /* Away from its run, a LoRA still gives its recipe back. */
  drop(copy);
  draft = settled_draft();
  g_assert_true(draft->options->steps == 25 &&
                g_str_equal(draft->options->trigger, "toad<&>stool"));
  g_assert_nonnull(graft_draft_problem(draft, "images"));
}

static guint
count_cache_entries(void)
{
  const char *root = format("%s/graft/encoded-1", g_get_user_cache_dir());
  g_autoptr(GPtrArray) directories = graft_folder_list(root, NULL);
  guint count = 0;

  for (guint i = 0; directories != NULL && i < directories->len; i++) {
    g_autoptr(GPtrArray) entries =
      graft_folder_list(format("%s/%s", root, (char *) directories->pdata[i]), NULL);

    count += entries->len;
  }
  return count;
}

/* Each toggle is changed in the window, and known by what the core then does. */
JOURNEY(a_preset_and_its_toggles)
{
  static const char *const toggles[] = {"recompute", "cache-text", "cache-latents"};
  static const guint new_entries[] = {0, 6, 12}; /* captions, then images */
  const char *preset =
    write_preset("cache-latents=off\ncache-text=off\nrecompute=off\nresolution="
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
  /* As a person must. On Wayland, GTK 4.8 keeps a tooltip's timer for a popover that goes while
   * open. */
  gtk_menu_button_popdown(GTK_MENU_BUTTON(see("compare-runs")));
}

JOURNEY(pause_quit_reopen_resume)
{
  const char *preset = write_preset("steps=300\nsample-every=20\ncheckpoint-every=0");
  GraftRun *run = start_preset(preset);

  AWAIT(count_named("sample") >= 4);
  g_assert_true(!desktop_may_suspend() || gtk_get_minor_version() >= 20); /* which asks elsewhere */
  press("Save _Now");
  AWAIT(run->history->checkpoints->len == 1);
  press("Edit Pro_mpts…");
  type("prompts", "a star");
  answer("_Apply");
  press("S_ample Now");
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
  if (g_test_thorough()) /* which trains all over again */
    assert_preset_agrees(preset, run);

  press_key("chart", GDK_KEY_plus);
  press_key("chart", GDK_KEY_Left);
  press_key("chart", GDK_KEY_0);
  press("sample");
  press("compare");
  AWAIT(count_named("step") == 2);
  gtk_window_close(GTK_WINDOW(see("sheet")));
}

/* It comes last, since the locale stays. */
TEST(in_german)
{
  g_setenv("LC_ALL", "de_DE.UTF-8", TRUE);
  g_unsetenv("LANGUAGE");
  if (setlocale(LC_ALL, "") == NULL) {
    g_test_skip("the locale is not installed");
    return;
  }

  begin();
  const char *saved = at("saved.graft");
  g_assert_true(screen_says("Neues Projekt"));
  graft_window_open(GRAFT_WINDOW(window()), write_preset(""));
  act("wizard", "wizard.all-options");
  type("search-options", "Lernrate");
  AWAIT(find("rank") == NULL);
  g_assert_cmpstr(text_in("learning-rate"), ==, "0.0025");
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
