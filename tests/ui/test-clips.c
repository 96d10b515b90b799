/* Journeys with videos and with a robot's dataset. With GRAFT_SHOTS set to a folder, they leave
 * images of the window there. Those that train get their models from test_window_training.py.
 */
#include "journey.h"

#include "dataset/robot/robot.h"
#include "io/image/animation.h"
#include "lora-files/lora-file.h"
#include "run/views.h"
#include "runs/rollout-file.h"
#include "runs/run-folder.h"
#include "thumbnail.h"

#include <math.h>

static const char *
fixture(const char *name)
{
  return g_test_get_filename(G_TEST_DIST, "fixtures", name, NULL);
}

/* No model is fetched, so that the goal alone decides what the folders are scanned for. */
static void
new_project(const char *goal, const char *model)
{
  g_object_set(gtk_settings_get_default(), "gtk-enable-animations", TRUE, NULL);
  press("_New Project");
  press(goal);
  look("goal", window());
  press("Model");
  type("model", model);
  settled_draft();
}

static void
assert_plays(GtkWidget *thumbnail)
{
  AWAIT(graft_thumbnail_moment(thumbnail) >= 0);

  double before = graft_thumbnail_moment(thumbnail);
  AWAIT(graft_thumbnail_moment(thumbnail) != before);
}

/* Two videos, of 1.7 and 0.9 s, an image, and a video that is none. */
static const char *
write_videos(void)
{
  g_autoptr(GraftImage) image = graft_image_new((GraftSize){96, 64, 0});

  for (int i = 0; i < 2; i++) {
    g_autofree char *data = NULL;
    gsize size = 0;

    g_assert_true(g_file_get_contents(
      fixture(
        format("lerobot-v2.1/videos/chunk-000/observation.images.top/episode_00000%d.mp4", i)),
      &data, &size, NULL));
    g_free(test_write(format("videos/%c.mp4", 'a' + i), data, (gssize) size));
  }
  memset(image->pixels, 150, 3 * graft_size_pixels(image->size));
  g_assert_true(graft_image_save_png(image, at("videos/still.png"), NULL));
  put("videos/c.mp4", "no video");
  return at("videos");
}

JOURNEY(clips_among_the_images)
{
  const char *videos = write_videos();

  new_project("A motion, from video clips", "/absent");
  press("Dataset");
  see("Add Your Video Clips");
  drop(videos);
  g_assert_cmpuint(settled_draft()->dataset->clips, ==, 2);
  AWAIT(screen_says("3 clips · 1 image · 1 unreadable"));
  AWAIT(screen_says("1.7 s at 30 frames a second"));
  assert_plays(see("preview"));
  look("clips", window());
  press("_View");
  gtk_range_set_value(GTK_RANGE(see("trim-first")), 6);
  gtk_range_set_value(GTK_RANGE(see("trim-last")), 35);
  AWAIT(screen_says("1.0 s at 30 frames a second"));
  look("trim", window());
  press("Next Image");
  press("E_xclude");

  const GraftDataset *saved = graft_dataset_store_first(settled_draft()->dataset);
  GraftTrim trim = ((const GraftImageFile *) saved->images->pdata[0])->curation.trim;
  g_assert_true(trim.first == 6 && trim.count == 30 && saved->excluded->len == 1);
  press("Training");
  see("frame-rate");

  press("Goal");
  press("A style");
  g_assert_cmpuint(settled_draft()->dataset->usable, ==, 1);
  press("Dataset");
  AWAIT(screen_says("1 image · 3 videos that this model cannot use"));
  press("Training");
  see("rank");
  AWAIT(find("frame-rate") == NULL);
}

JOURNEY(videos_decide_an_open_goal)
{
  const char *videos = write_videos();

  press("_New Project");
  drop(videos);
  g_assert_cmpstr(settled_draft()->goal, ==, "motion");
  g_assert_cmpuint(settled_draft()->dataset->clips, ==, 2);
}

JOURNEY(mapping_a_robot)
{
  new_project("A person", "/absent");
  drop(fixture("lerobot-v3"));

  GraftDraft *draft = settled_draft();
  g_assert_cmpstr(draft->goal, ==, "robot");
  g_assert_null(draft->options->trigger);
  see("robot");
  AWAIT(screen_says("3 episodes, 5 s at 30 steps a second"));
  AWAIT(screen_says("3 of at most 32 values. Relative to the state: 3."));
  g_assert_cmpuint(gtk_drop_down_get_selected(GTK_DROP_DOWN(see("camera-1"))), ==, 2);
  look("robot", window());

  choose("camera-1", 1);
  g_assert_cmpstr(settled_draft()->options->cameras, ==,
                  "observation.images.right_wrist, observation.images.top");
  choose("camera-2", 1);
  settled_draft();
  choose("camera-2", 0);
  g_assert_cmpstr(settled_draft()->options->cameras, ==, "observation.images.top");
  g_assert_null(graft_dataset_robot(graft_dataset_store_first(draft->dataset))->cameras[1]);
  gtk_check_button_set_active(GTK_CHECK_BUTTON(see("state-columns:action")), TRUE);
  g_assert_cmpstr(settled_draft()->options->state_columns, ==, "observation.state, action");
  AWAIT(screen_says("6 of at most 64 values."));

  type("action-columns", "torque");
  g_assert_nonnull(strstr(graft_draft_problem(settled_draft(), "images"), "has no “torque”"));
  g_assert_cmpuint(gtk_drop_down_get_selected(GTK_DROP_DOWN(see("camera-1"))), ==, 2);
  look("robot-problem", window());
  gtk_check_button_set_active(GTK_CHECK_BUTTON(see("action-columns:action")), TRUE);
  g_assert_null(graft_draft_problem(settled_draft(), "images"));
  press("Model");
  see("DreamZero AgiBot");
  g_assert_null(find("Practice model"));
  press("Review");
  g_assert_true(gtk_widget_is_sensitive(see("sample-every")));
}

static void
write_rollout(const GraftOptions *options, int step)
{
  enum { STEPS = 24, WIDTH = 6 };
  g_autoptr(GraftImage) image = graft_image_new((GraftSize){64, 36, 9});
  g_autofree char *path = graft_run_sample_path(options, step, 0);
  float recorded[STEPS * WIDTH], predicted[STEPS * WIDTH];
  char *names[] = {"pan", "lift", "elbow", "flex", "roll", "gripper", NULL};

  for (gsize i = 0; i < 3 * graft_size_pixels(image->size); i++)
    image->pixels[i] = (guint8) (i / (3UL * 64 * 36) * 25 + i % 3 * 20);
  for (int i = 0; i < STEPS * WIDTH; i++) {
    recorded[i] = sinf((float) (i % WIDTH) + (float) i / 40);
    predicted[i] = recorded[i] + (step == 0 ? 0.5F : 0.1F);
  }
  g_assert_true(
    graft_rollout_write(&(GraftRollout){STEPS, WIDTH, 30, names, predicted, recorded}, path, NULL));
  g_assert_true(graft_animation_save(image, 10, path, NULL));
  g_assert_true(graft_run_note_sample(options, step, 0, "Lift the cube.", NULL));
}

/* A real run of the example, given the files that a robot's run has besides. */
static const char *
write_robot_run(void)
{
  GraftRun *run = start_preset(write_preset("steps=4\nvalidate-every=1\nsample-every=0"));
  g_autoptr(GraftOptions) options = graft_options_copy(run->options);

  await_state(run, GRAFT_RUN_FINISHED);

  g_autoptr(GArray) rows = graft_metrics_read(options->output, G_MAXINT);
  for (guint i = 0; i < rows->len; i++) {
    GraftMetric *row = &g_array_index(rows, GraftMetric, i);

    row->action_validation_loss = 0.01F / (float) (i + 1);
    row->video_validation_loss = row->validation_loss - row->action_validation_loss;
  }
  g_assert_true(graft_metrics_write(options->output, rows, TRUE, NULL));
  options->frames = 9;
  write_rollout(options, 0);
  write_rollout(options, 4);
  return format("%s", options->output);
}

JOURNEY(rollouts_and_the_parts_of_the_loss)
{
  const char *output = write_robot_run();

  quit();
  launch();
  g_object_set(gtk_settings_get_default(), "gtk-enable-animations", TRUE, NULL);
  graft_window_open(GRAFT_WINDOW(window()), output);
  show_view("progress");
  AWAIT(count_named("sample") == 2);

  const GraftHistory *history = newest_run()->history;
  g_assert_cmpuint(history->video.points->len, ==, 5);
  g_assert_cmpfloat_with_epsilon(graft_series_point(&history->action, 4).value, 0.002, 1e-6);
  assert_plays(gtk_button_get_child(GTK_BUTTON(see("sample"))));
  look("parts", window());

  press("sample");
  GtkWidget *chart = see("Mean squared error 0.250 over 0.8 s");
  GtkWidget *video = gtk_widget_get_prev_sibling(chart);
  assert_plays(video);
  press("pause-clip");

  double moment = graft_thumbnail_moment(video);
  linger(250);
  g_assert_cmpfloat(graft_thumbnail_moment(video), ==, moment);
  press("compare");

  GtkWidget *other = gtk_widget_get_prev_sibling(see("Mean squared error 0.0100 over 0.8 s"));
  AWAIT(graft_thumbnail_moment(other) == moment);
  look("rollout", chart);
}

static gboolean
lacks_model(const char *variable)
{
  if (g_getenv(variable) == NULL)
    g_test_skip("test_window_training.py makes its model");
  return g_getenv(variable) == NULL;
}

static GraftRun *
train_briefly(void)
{
  static const char *const settings[][2] = {
    {"steps", "2"},        {"warmup", "0"},         {"accumulate", "1"},  {"rank", "2"},
    {"sample-every", "2"}, {"validate-every", "1"}, {"sample-steps", "2"}};

  for (gsize i = 0; i < G_N_ELEMENTS(settings); i++)
    graft_draft_set(settled_draft(), settings[i][0], settings[i][1]);
  press("Review");
  g_assert_null(graft_draft_first_problem(settled_draft()));
  look(g_test_get_path() + strlen("/clips/"), window());
  press("_Start Training");
  see("run");
  await_state(newest_run(), GRAFT_RUN_FINISHED);
  show_view("progress");
  assert_plays(gtk_button_get_child(GTK_BUTTON(see("sample"))));
  return newest_run();
}

TEST(training_on_clips)
{
  if (lacks_model("GRAFT_TINY_WAN"))
    return;

  const char *videos = write_videos();

  begin();
  new_project("A motion, from video clips", g_getenv("GRAFT_TINY_WAN"));
  drop(videos);
  graft_draft_set(settled_draft(), "resolution", "32");
  graft_draft_set(settled_draft(), "frames", "9");
  AWAIT(screen_says("9 of 28 frames"));
  train_briefly();
  show_result();
  act("sample-panel", "sample.generate");
  assert_plays(see("generated-sample"));
  look("sample-panel", window());
  quit();
}

TEST(exporting_two_experts)
{
  if (lacks_model("GRAFT_TINY_EXPERTS"))
    return;

  const char *videos = write_videos();

  begin();
  new_project("A motion, from video clips", g_getenv("GRAFT_TINY_EXPERTS"));
  drop(videos);
  graft_draft_set(settled_draft(), "resolution", "32");
  graft_draft_set(settled_draft(), "frames", "9");
  graft_draft_set(settled_draft(), "name", "waves");
  train_briefly();
  show_result();

  const char *high = comfyui_path("loras/waves_high_noise.safetensors"),
             *low = comfyui_path("loras/waves_low_noise.safetensors");
  press("Copy to Comfy_UI");
  AWAIT(screen_says("waves_low_noise.safetensors"));
  look("experts-exported", window());
  assert_same_in_fp16(high,
                      format("%s/waves_high_noise.safetensors", newest_run()->options->output));
  assert_same_in_fp16(low, format("%s/waves_low_noise.safetensors", newest_run()->options->output));
  quit();
}

TEST(training_a_robot)
{
  if (lacks_model("GRAFT_TINY_DREAMZERO"))
    return;

  begin();
  new_project("A robot’s tasks", g_getenv("GRAFT_TINY_DREAMZERO"));
  look("robot-models", window());
  drop(fixture("lerobot-v3"));
  g_assert_cmpuint(train_briefly()->history->action.points->len, ==, 3);
  look("robot-run", window());
  g_assert_true(graft_run_can_sample(newest_run()));
  show_view("result");
  AWAIT(screen_says("A Robot’s Policy"));
  g_assert_null(find("Copy to Comfy_UI"));
  look("robot-result", window());
  show_view("images");
  AWAIT(screen_says("Episodes that stand out"));
  look("robot-image-losses", window());
  show_view("progress");
  press("sample");
  look("robot-rollout", see("actions"));
  quit();
}
