/* Runs: their queue, their best LoRA and their failures. */
#include "journey.h"

#include "base/file.h"
#include "lora-files/lora-file.h"
#include "runs/manifest.h"
#include "runs/run-folder.h"

#include <fcntl.h>
#include <glib/gstdio.h>

#define ENDLESS "steps=100000\nsample-every=0\nresolution=32"

JOURNEY(the_queue)
{
  const char *list = list_path();
  g_autofree char *crashed = NULL;
  GraftRun *runs[3];

  for (int i = 0; i < 3; i++)
    runs[i] = start_preset(
      write_preset(format("output=run%d\nsteps=%d\ncheckpoint-every=5", i, i == 0 ? 100000 : 8)));
  g_assert_true(runs[1]->state == GRAFT_RUN_QUEUED && runs[2]->state == GRAFT_RUN_QUEUED);
  put("example/run1", "a file where the folder should go");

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
}

TEST(lists_of_projects_from_other_versions)
{
  const char *list = list_path();
  g_autofree char *folder = g_path_get_dirname(list);
  const char *fixture = g_test_get_filename(G_TEST_DIST, "fixtures", "projects-v1.json", NULL);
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
  g_assert_true(g_file_test(format("%s.unread", list), G_FILE_TEST_EXISTS));
  quit();
}

static void
assert_best_is_offered(const GraftRun *run)
{
  const char *best = format("%s/" GRAFT_RUN_BEST, run->options->output);
  const char *copy = comfyui_path(
    format("loras/%s-%d.safetensors", run->options->name, graft_lora_file_read_steps(best)));

  press("Show the _Best");
  g_assert_cmpint(run->history->trend.best_step, ==, graft_lora_file_read_steps(best));
  AWAIT(screen_says("Lowest validation loss"));
  g_assert_cmpuint(g_list_model_get_n_items(
                     G_LIST_MODEL(gtk_list_view_get_model(GTK_LIST_VIEW(see("checkpoints"))))),
                   ==, 2); /* with the last; the checkpoints before it are deleted */
  press("Copy to Comfy_UI");
  AWAIT(g_file_test(copy, G_FILE_TEST_EXISTS));
  assert_same_in_fp16(copy, best);
  g_unlink(copy);
}

JOURNEY(a_moved_project_is_located)
{
  const char *moved = format("%s-moved", example), *folder = format("%s/run", moved),
             *images = format("%s/pictures", moved), *photos = format("%s/photos", moved);
  GraftRun *run = start_preset(write_preset("sample-every=0\nsteps=4"));

  await_state(run, GRAFT_RUN_FINISHED);
  g_assert_null(graft_run_find_missing(run));
  g_assert_cmpint(g_rename(example, moved), ==, 0);

  g_autofree char *lost_run = graft_run_find_missing(run);
  g_assert_false(graft_run_locate(run, lost_run, images, NULL));
  g_assert_true(graft_run_locate(run, lost_run, folder, NULL));
  g_assert_cmpstr(run->options->images, ==, images);
  g_assert_cmpint(g_rename(images, photos), ==, 0);

  g_autofree char *lost_images = graft_run_find_missing(run);
  g_assert_cmpstr(lost_images, ==, images);
  g_assert_true(graft_run_locate(run, lost_images, photos, NULL));
  graft_queue_resume(queue(), run, 2);
  await_state(run, GRAFT_RUN_FINISHED);
  g_assert_cmpint(run->step, ==, 6);
  g_assert_cmpstr(run->options->output, ==, folder);
}

JOURNEY(the_best_lora_and_the_image_losses)
{
  GraftRun *run = start_preset(write_preset(OVERTRAINING));
  const char *manifest = format("%s/" GRAFT_RUN_MANIFEST, run->options->output);

  show_view("images");
  await_state(run, GRAFT_RUN_FINISHED);
  AWAIT(count_named("image-loss") > 0);
  assert_best_is_offered(run);
  quit();

  g_autoptr(json_t) root = json_load_file(manifest, 0, NULL);
  json_object_update_new(json_array_get(json_object_get(root, "pictures"), 4),
                         json_pack("{s:b, s:f}", "stands_out", TRUE, "relative_loss", 0.5));
  g_assert_cmpint(json_dump_file(root, manifest, 0), ==, 0);
  launch();
  press("project");
  assert_best_is_offered(newest_run());
  show_view("images");
  g_assert_true(gtk_widget_is_ancestor(see("mushroom-05.png"), see("image-loss")));
  g_assert_true(gtk_widget_is_ancestor(see("0.50×, stands out"), see("image-loss")));
}

/* In one step, because a run makes a folder again as soon as it is missing. */
static void
exchange(const char *first, const char *second)
{
  g_assert_no_errno(renameat2(AT_FDCWD, first, AT_FDCWD, second, RENAME_EXCHANGE));
}

JOURNEY(a_failed_save_is_seen)
{
  GraftRun *run = start_preset(write_preset("steps=100000\nsample-every=0"));
  const char *aside = at("aside");
  g_autofree char *checkpoint = graft_run_checkpoint_path(run->options, 1),
                  *folder = g_path_get_dirname(checkpoint);

  AWAIT(run->step > 0);
  g_assert_true(graft_file_write(aside, "", 0, NULL));
  exchange(folder, aside);
  press("Save _Now");
  AWAIT(screen_says("Graft will try again"));
  press("Projects");
  AWAIT(screen_says("The last save failed"));
  exchange(folder, aside);
  AWAIT(!screen_says("The last save failed"));
  graft_run_halt(run, GRAFT_RUN_STOPPED);
  await_state(run, GRAFT_RUN_STOPPED);
}

static void
pause_run(GraftRun *run)
{
  int step = run->step;

  AWAIT(run->step > step);
  graft_run_halt(run, GRAFT_RUN_PAUSED);
  await_state(run, GRAFT_RUN_PAUSED);
}

JOURNEY(a_paused_run_finds_its_images)
{
  const char *photos = at("photos"), *folder = at("example/run"), *renamed = at("example/renamed");

  pause_run(start_preset(write_preset(ENDLESS)));
  g_assert_null(find("locator"));
  quit();
  g_assert_no_errno(g_rename(at("example/pictures"), photos));
  launch();

  GraftRun *run = newest_run();
  int step = run->step;
  press("resume");
  see("_Locate Folder…");
  g_assert_cmpint(run->state, ==, GRAFT_RUN_PAUSED);
  press("_Resume");
  await_state(run, GRAFT_RUN_FAILED);
  assert_no_flags(see("run"));
  look("locate", window());
  see("_Edit Settings");
  drop_on(see("locator"), example);
  AWAIT(screen_says("has none of the images"));
  answer("_Close");
  drop_on(see("locator"), photos);
  pause_run(run);
  g_assert_cmpstr(run->options->output, ==, folder);
  g_assert_cmpstr(run->notices->len > 0 ? run->notices->pdata[0] : NULL, ==, NULL);
  g_assert_true(step > 0 && run->step > step && count_named("locator") == 0);

  /* Without its own folder it does not start over. */
  g_assert_no_errno(g_rename(folder, renamed));
  press("_Resume");
  await_state(run, GRAFT_RUN_FAILED);
  g_assert_false(g_file_test(folder, G_FILE_TEST_EXISTS));
  drop_on(see("locator"), renamed);
  pause_run(run);
  press("Projects");
  press("resume");
  pause_run(run);
  g_assert_cmpstr(run->options->images, ==, photos);
}

JOURNEY(each_missing_folder_is_asked_for)
{
  static const char *const names[][2] = {{"example/cats", "elsewhere/kittens"},
                                         {"example/masks", "stencils"}};
  const char *painted = format("%s/3_tabby cat/a-masklabel.png", write_concept());

  g_assert_true(graft_folder_make(at("example/masks"), NULL) &&
                graft_folder_make(at("elsewhere"), NULL));
  g_assert_no_errno(g_rename(painted, at("example/masks/b.png")));

  GraftRun *run = start_preset(write_preset(ENDLESS "\nconcept=cats | masks=masks"));
  pause_run(run);
  for (int i = 0; i < 2; i++)
    g_assert_no_errno(g_rename(at(names[i][0]), at(names[i][1])));
  press("_Resume");
  await_state(run, GRAFT_RUN_FAILED);
  for (int i = 0; i < 2; i++) {
    AWAIT(screen_says(names[i][0]));
    g_assert_cmpint(run->state, ==, GRAFT_RUN_FAILED);
    drop_on(see("locator"), at(names[i][1]));
  }
  pause_run(run);
  for (guint i = 0; i < run->notices->len; i++)
    g_assert_null(strstr(run->notices->pdata[i], "checkpoint"));
}

JOURNEY(an_edit_finds_its_model_and_references)
{
  const char *references = write_pairs(), *model = write_tiny_editor();
  const char *changes = format(ENDLESS "\nmodel=%s\nreference-images=%s", model, references);
  const char *new_model = at("moved-model"), *new_references = at("moved-sources");
  GraftRun *run = start_preset(write_preset(changes));

  pause_run(run);
  g_assert_no_errno(g_rename(model, new_model));
  g_assert_no_errno(g_rename(references, new_references));
  press("Projects");
  press("resume");
  drop_on(see("locator"), new_model);
  g_assert_cmpint(run->state, ==, GRAFT_RUN_PAUSED);
  drop_on(see("locator"), new_references);
  pause_run(run);
  g_assert_cmpstr(run->options->model, ==, new_model);
  g_assert_cmpstr(run->options->reference_images, ==, new_references);
  for (guint i = 0; i < run->notices->len; i++)
    g_assert_null(strstr(run->notices->pdata[i], "checkpoint"));
}

static void
duplicate(const char *expected)
{
  act("run", "run.duplicate");
  g_assert_cmpstr(settled_draft()->options->name, ==, expected);
  g_assert_true(g_str_has_suffix(settled_draft()->options->output, format("/%s", expected)));
  press("_Add to Queue");
  see("run");
}

JOURNEY(duplicates_wait_for_the_paused_run)
{
  GraftRun *first = start_preset(write_preset(ENDLESS "\nname=circles\noutput=circles"));

  duplicate("circles-2");
  duplicate("circles-3");
  pause_run(first);
  quit();

  launch();
  first = g_list_model_get_item(graft_queue_runs(queue()), 2);
  g_object_unref(first);
  press("Continue the _Queue");
  AWAIT(graft_queue_running(queue()) != NULL);
  g_assert_true(graft_queue_running(queue()) == first);
  pause_run(first);

  g_autoptr(GraftOptions) dated = graft_options_copy(first->options);
  graft_options_set_key(dated, "name", "trip-2024", NULL);
  graft_queue_number_copy(queue(), dated);
  g_assert_cmpstr(dated->name, ==, "trip-2024-4");
}

static void
select_checkpoint(guint position)
{
  gtk_selection_model_select_item(gtk_list_view_get_model(GTK_LIST_VIEW(see("checkpoints"))),
                                  position, TRUE);
}

JOURNEY(the_result_shows_what_was_generated)
{
  const char *preset = write_preset("checkpoint-every=5\nkeep-checkpoints=0\nresolution=32\n"
                                    "validate-every=5\nsample-prompt=one;two");

  await_state(start_preset(preset), GRAFT_RUN_FINISHED);
  show_result();
  AWAIT(screen_says("Samples of step 12") && count_named("result-sample") == 2);
  select_checkpoint(2);
  AWAIT(screen_says("Step 5 has no samples. These are of step 6."));
  look("result-samples", window());
  act("sample-panel", "sample.generate");
  select_checkpoint(0);
  see("_Generate");
  g_assert_true(screen_says("Samples of step 12"));
  select_checkpoint(2);
  AWAIT(screen_says("Step 5, strength 1.00, seed 0: one"));
  look("result-generated", window());
  gtk_range_set_value(GTK_RANGE(see("strength")), 0.5);
  AWAIT(screen_says("Step 5 has no sample at strength 0.50."));
  g_assert_cmpint(count_named("result-sample"), ==, 0);
  gtk_range_set_value(GTK_RANGE(see("strength")), 1);
  AWAIT(screen_says("Step 5, strength 1.00"));
}

JOURNEY(training_further_raises_no_alarm)
{
  write_concept();

  const char *preset = write_preset(
    "schedule=cosine\nsample-every=0\nresolution=32\n"
    "masked-loss=off\nvalidate-every=2\ncheckpoint-every=6\nconcept=cats | trigger=zork");

  put("example/cats/3_tabby cat/a.txt", "a [trigger] asleep");

  GraftRun *run = start_preset(preset);
  await_state(run, GRAFT_RUN_FINISHED);
  press("Train _Further…");
  type("more-steps", "36");
  answer("_Train");
  AWAIT(run->step == 48 || screen_says("overtraining"));
  g_assert_false(screen_says("overtraining"));
  await_state(run, GRAFT_RUN_FINISHED);
  g_assert_cmpstr(run->notices->len > 0 ? run->notices->pdata[0] : NULL, ==, NULL);
  look("further", window());
  show_result();
  AWAIT(screen_says("Loss on training images"));
  g_assert_false(screen_says("Lowest validation loss"));
  show_view("images");
  AWAIT(screen_says("a zork asleep"));
  g_assert_false(screen_says("[trigger]"));
}

JOURNEY(a_failed_run_of_epochs_can_train_further)
{
  GraftRun *run = start_preset(write_preset("epochs=10000\nsample-every=0\nresolution=32"));

  pause_run(run);
  g_assert_no_errno(g_rename(at("example/pictures"), at("photos")));
  press("_Resume");
  await_state(run, GRAFT_RUN_FAILED);
  g_assert_true(gtk_widget_is_sensitive(see("Train _Further…")));
}
