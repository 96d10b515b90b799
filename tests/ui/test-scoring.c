/* Likeness in the window. tests/commands/test_score.py downloads DINOv2, and names its cache. */
#include "journey.h"

#include "base/file.h"
#include "base/format.h"
#include "job/run-scoring.h"

#define LEARNING                                                                 \
  "steps=60\nsample-every=20\ncheckpoint-every=20\nvalidate-every=20\nrank=16\n" \
  "batch-size=1\nlearning-rate=0.006\nsample-steps=6"

static gboolean
use_model(void)
{
  const char *cache = g_getenv("GRAFT_VISION_CACHE");

  if (cache != NULL)
    g_setenv("HF_HUB_CACHE", cache, TRUE);
  else
    g_test_skip("it needs DINOv2");
  return cache != NULL;
}

static GtkSingleSelection *
checkpoints(void)
{
  return GTK_SINGLE_SELECTION(gtk_list_view_get_model(GTK_LIST_VIEW(see("checkpoints"))));
}

static int
selected_step(void)
{
  return graft_parse_count(
    gtk_string_object_get_string(gtk_single_selection_get_selected_item(checkpoints())));
}

JOURNEY(a_run_is_scored_when_the_user_asks)
{
  g_setenv("HF_HUB_OFFLINE", "1", TRUE);
  g_setenv("HF_HUB_CACHE", at("empty"), TRUE);

  GraftRun *run = start_preset(write_preset("steps=2\nresolution=32"));
  await_state(run, GRAFT_RUN_FINISHED);
  g_assert_null(run->history->scores);
  look("likeness-offer", window());
  press("Sc_ore Samples");
  AWAIT(screen_says("Apache 2.0"));
  answer("_Download");
  AWAIT(screen_says("is not on this computer yet"));
  answer("_Close");
  if (!use_model())
    return;
  press("Sc_ore Samples");
  AWAIT(screen_says("than the base model’s") && find("Sc_ore Samples") == NULL);
  g_assert_cmpuint(run->history->likeness.points->len, ==, 2);
}

JOURNEY(the_recommended_checkpoint_is_charted_and_shown)
{
  if (!use_model())
    return;

  GraftRun *run = start_preset(write_preset(LEARNING));
  AWAIT(run->history->likeness.points->len > 0);
  g_assert_true(run->state == GRAFT_RUN_RUNNING);
  AWAIT(screen_says("epoch 2 of 5") && screen_says("so far, about"));
  await_state(run, GRAFT_RUN_FINISHED);
  quit();
  launch();
  press("project");
  AWAIT(screen_says("is recommended"));

  g_auto(GraftRecommendation) best = graft_run_recommend(newest_run());
  g_assert_true(screen_says(format("Step %d is recommended. %s", best.step, best.reason)));
  look("likeness", window());
  press("About Likeness");
  AWAIT(screen_says("one face from another"));
  answer("_Close");
  press("show-recommended");
  AWAIT(screen_says("Recommended, likeness") && selected_step() == best.step);
}

JOURNEY(copying_is_warned_of_at_any_width)
{
  const char *scores =
    g_test_get_filename(G_TEST_DIST, "fixtures", "likeness-v1", GRAFT_RUN_SCORES, NULL);
  GraftRun *run = start_preset(
    write_preset("steps=200\nbatch-size=1\nresolution=16\nsample-every=100\nlikeness=off"));

  gtk_window_set_default_size(GTK_WINDOW(window()), 660, 600);
  AWAIT(screen_says("so far, about"));
  look("likeness-running", window());
  await_state(run, GRAFT_RUN_FINISHED);
  g_assert_null(find("likeness"));
  g_assert_true(graft_file_copy(scores, at("example/run/" GRAFT_RUN_SCORES), NULL));
  quit();
  launch();
  press("project");
  AWAIT(screen_says("Step 100 is recommended") &&
        screen_says("Since step 200, samples copy training images, such as “rex.jpg”."));
  for (int width = 660; width < 1600; width += 800) {
    gtk_window_set_default_size(GTK_WINDOW(window()), width, width < 1000 ? 600 : 950);
    AWAIT(ABS(gtk_widget_get_width(window()) - width) < 30);
    look(format("likeness-%d", width), window());
  }

  /* Result opens on the recommended checkpoint, and comes back to it. */
  show_view("result");
  AWAIT(screen_says("Copies images, likeness 0.80") && selected_step() == 100);
  look("likeness-result", window());
  gtk_single_selection_set_selected(checkpoints(), 0);
  g_assert_cmpint(selected_step(), ==, 200);
  press("show-recommended");
  AWAIT(selected_step() == 100);
  press("dismiss-likeness");
  AWAIT(find("likeness") == NULL);
}
