/* Runs: their queue, their best LoRA and their failures. */
#include "journey.h"

#include "base/file.h"
#include "lora-files/lora-file.h"
#include "runs/manifest.h"
#include "runs/run-folder.h"

#include <fcntl.h>
#include <glib/gstdio.h>

#define ENDLESS "steps=100000\nsample-every=0\nresolution=32"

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
assert_best_is_offered(const GraftRun *run)
{
  g_autofree char *best = g_build_filename(run->options->output, GRAFT_RUN_BEST, NULL);
  g_autofree char *copy =
    g_strdup_printf("%s/ComfyUI/models/loras/%s-%d.safetensors", g_get_home_dir(),
                    run->options->name, graft_lora_file_read_steps(best));
  g_autofree char *directory = g_path_get_dirname(copy);

  g_mkdir_with_parents(directory, 0700);
  press("Show the _Best");
  g_assert_cmpint(run->history->trend.best_step, ==, graft_lora_file_read_steps(best));
  AWAIT(screen_says("Lowest validation loss"));
  g_assert_cmpuint(g_list_model_get_n_items(
                     G_LIST_MODEL(gtk_list_view_get_model(GTK_LIST_VIEW(see("checkpoints"))))),
                   ==, 2); /* with the last; the checkpoints before it are deleted */
  press("Copy to Comfy_UI");
  AWAIT(g_file_test(copy, G_FILE_TEST_EXISTS));
  assert_same_file(copy, best);
  g_unlink(copy);
}

static void
test_a_moved_project_is_located(void)
{
  g_autofree char *example = begin(), *preset = write_preset(example, "sample-every=0\nsteps=4");
  g_autofree char *moved = g_strconcat(example, "-moved", NULL),
                  *folder = g_build_filename(moved, "run", NULL),
                  *images = g_build_filename(moved, "pictures", NULL),
                  *photos = g_build_filename(moved, "photos", NULL);
  GraftRun *run = start_preset(preset);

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
  quit();
}

static void
test_the_best_lora_and_the_image_losses(void)
{
  g_autofree char *example = begin(), *preset = write_preset(example, OVERTRAINING);
  GraftRun *run = start_preset(preset);
  g_autofree char *manifest = g_build_filename(run->options->output, GRAFT_RUN_MANIFEST, NULL);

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
  quit();
}

/* In one step, because a run makes a folder again as soon as it is missing. */
static void
exchange(const char *first, const char *second)
{
  g_assert_no_errno(renameat2(AT_FDCWD, first, AT_FDCWD, second, RENAME_EXCHANGE));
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
  quit();
}

static void
pause_run(GraftRun *run)
{
  int step = run->step;

  AWAIT(run->step > step);
  graft_run_halt(run, GRAFT_RUN_PAUSED);
  await_state(run, GRAFT_RUN_PAUSED);
}

static void
test_a_paused_run_finds_its_images(void)
{
  g_autofree char *example = begin(), *preset = write_preset(example, ENDLESS);
  g_autofree char *images = test_path("example/pictures"), *photos = test_path("photos"),
                  *folder = test_path("example/run"), *renamed = test_path("example/renamed");

  pause_run(start_preset(preset));
  g_assert_null(find("locator"));
  quit();
  g_assert_no_errno(g_rename(images, photos));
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
  press("_Edit Settings");
  AWAIT(screen_says("Other settings make a new run"));
  answer("_Cancel");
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
  quit();
}

static void
test_each_missing_folder_is_asked_for(void)
{
  static const char *const names[][2] = {{"example/cats", "elsewhere/kittens"},
                                         {"example/masks", "stencils"}};
  g_autofree char *example = begin(), *cats = write_concept(example),
                  *masks = test_path("example/masks"), *elsewhere = test_path("elsewhere"),
                  *mask = test_path("example/masks/b.png"),
                  *painted = g_build_filename(cats, "3_tabby cat", "a-masklabel.png", NULL);

  g_assert_true(graft_folder_make(masks, NULL) && graft_folder_make(elsewhere, NULL));
  g_assert_no_errno(g_rename(painted, mask));

  g_autofree char *preset = write_preset(example, ENDLESS "\nconcept=cats | masks=masks");
  GraftRun *run = start_preset(preset);
  pause_run(run);
  for (int i = 0; i < 2; i++) {
    g_autofree char *from = test_path(names[i][0]), *to = test_path(names[i][1]);

    g_assert_no_errno(g_rename(from, to));
  }
  press("_Resume");
  await_state(run, GRAFT_RUN_FAILED);
  for (int i = 0; i < 2; i++) {
    g_autofree char *to = test_path(names[i][1]);

    AWAIT(screen_says(names[i][0]));
    g_assert_cmpint(run->state, ==, GRAFT_RUN_FAILED);
    drop_on(see("locator"), to);
  }
  pause_run(run);
  for (guint i = 0; i < run->notices->len; i++)
    g_assert_null(strstr(run->notices->pdata[i], "checkpoint"));
  quit();
}

static void
test_an_edit_finds_its_model_and_sources(void)
{
  g_autofree char *example = begin(), *sources = write_pairs(example), *model = write_tiny_editor();
  g_autofree char *changes =
                    g_strdup_printf(ENDLESS "\nmodel=%s\nreference-images=%s", model, sources),
                  *preset = write_preset(example, changes);
  g_autofree char *new_model = test_path("moved-model"), *new_sources = test_path("moved-sources");
  GraftRun *run = start_preset(preset);

  pause_run(run);
  g_assert_no_errno(g_rename(model, new_model));
  g_assert_no_errno(g_rename(sources, new_sources));
  press("Projects");
  press("resume");
  drop_on(see("locator"), new_model);
  g_assert_cmpint(run->state, ==, GRAFT_RUN_PAUSED);
  drop_on(see("locator"), new_sources);
  pause_run(run);
  g_assert_cmpstr(run->options->model, ==, new_model);
  g_assert_cmpstr(run->options->reference_images, ==, new_sources);
  for (guint i = 0; i < run->notices->len; i++)
    g_assert_null(strstr(run->notices->pdata[i], "checkpoint"));
  quit();
}

static void
duplicate(const char *expected)
{
  g_autofree char *folder = g_strconcat("/", expected, NULL);

  act("run", "run.duplicate");
  g_assert_cmpstr(settled_draft()->options->name, ==, expected);
  g_assert_true(g_str_has_suffix(settled_draft()->options->output, folder));
  press("_Add to Queue");
  see("run");
}

static void
test_duplicates_wait_for_the_paused_run(void)
{
  g_autofree char *example = begin(),
                  *preset = write_preset(example, ENDLESS "\nname=circles\noutput=circles");
  GraftRun *first = start_preset(preset);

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
  quit();
}

static void
select_checkpoint(guint position)
{
  gtk_selection_model_select_item(gtk_list_view_get_model(GTK_LIST_VIEW(see("checkpoints"))),
                                  position, TRUE);
}

static void
test_the_result_shows_what_was_generated(void)
{
  g_autofree char *example = begin(),
                  *preset =
                    write_preset(example, "checkpoint-every=5\nkeep-checkpoints=0\nresolution=32\n"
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
  look("result-drawing", window());
  gtk_range_set_value(GTK_RANGE(see("strength")), 0.5);
  AWAIT(screen_says("Step 5 has no sample at strength 0.50."));
  g_assert_cmpint(count_named("result-sample"), ==, 0);
  gtk_range_set_value(GTK_RANGE(see("strength")), 1);
  AWAIT(screen_says("Step 5, strength 1.00"));
  quit();
}

static void
test_training_further_raises_no_alarm(void)
{
  g_autofree char *example = begin();

  g_free(write_concept(example));

  g_autofree char *preset = write_preset(
    example, "schedule=cosine\nsample-every=0\nresolution=32\n"
             "masked-loss=off\nvalidate-every=2\ncheckpoint-every=6\nconcept=cats | trigger=zork");

  g_free(test_write("example/cats/3_tabby cat/a.txt", "a [trigger] asleep", -1));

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
  quit();
}

int
main(int argc, char **argv)
{
  test_init(&argc, &argv);
  g_test_add_func("/runs/the-queue", test_the_queue);
  g_test_add_func("/runs/lists-of-projects-from-other-versions",
                  test_lists_of_projects_from_other_versions);
  g_test_add_func("/runs/a-moved-project-is-located", test_a_moved_project_is_located);
  g_test_add_func("/runs/the-best-lora-and-the-image-losses",
                  test_the_best_lora_and_the_image_losses);
  g_test_add_func("/runs/a-failed-save-is-seen", test_a_failed_save_is_seen);
  g_test_add_func("/runs/a-paused-run-finds-its-images", test_a_paused_run_finds_its_images);
  g_test_add_func("/runs/each-missing-folder-is-asked-for", test_each_missing_folder_is_asked_for);
  g_test_add_func("/runs/an-edit-finds-its-model-and-sources",
                  test_an_edit_finds_its_model_and_sources);
  g_test_add_func("/runs/duplicates-wait-for-the-paused-run",
                  test_duplicates_wait_for_the_paused_run);
  g_test_add_func("/runs/the-result-shows-what-was-generated",
                  test_the_result_shows_what_was_generated);
  g_test_add_func("/runs/training-further-raises-no-alarm", test_training_further_raises_no_alarm);
  return g_test_run();
}
