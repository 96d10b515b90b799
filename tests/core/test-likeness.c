/* Scores, and the checkpoint that they recommend. */
#include "support.h"

#include "runs/recommendation.h"
#include "vision/cutout.h"

#include <math.h>

typedef struct {
  int step;
  float likeness, similarity, variety;
  guint64 prompts;
} Row;

static const GraftDatasetScore usual = {5, 0, 0.7F, 0.8F, 0.85F, 0.3F};

static GraftScores *
make_scores(GraftDatasetScore dataset, const Row *rows, gsize count)
{
  GraftScores *scores = graft_scores_new((GraftDigest){1, 2}, dataset);

  for (const Row *row = rows; row < rows + count; row++) {
    GraftStepScore *step = graft_scores_add_step(scores, row->step);
    GraftSampleScore sample = {g_strdup("sample.png"), row->likeness, g_strdup("/photos/rex.jpg"),
                               row->similarity};

    g_array_append_val(step->samples, sample);
    step->variety = row->variety;
    step->prompts.low = row->prompts;
  }
  return scores;
}

#define SCORES(...) \
  make_scores(usual, (Row[]){__VA_ARGS__}, sizeof((Row[]){__VA_ARGS__}) / sizeof(Row))
#define BASE               \
  {                        \
    0, 0.2F, 0.2F, 0.7F, 0 \
  }

/* Every step but @unsaved has a checkpoint. */
static GraftRecommendation
recommend(const GraftScores *scores, int unsaved)
{
  g_autoptr(GArray) saved = g_array_new(FALSE, FALSE, sizeof(int));

  GRAFT_FOR_EACH (const GraftStepScore, step, scores->steps)
    if (step->step != unsaved)
      g_array_append_val(saved, step->step);
  return graft_recommend(scores, saved);
}

static void
expect(GraftScores *taken, int unsaved, int step, const char *words)
{
  g_autoptr(GraftScores) scores = taken;
  g_auto(GraftRecommendation) best = recommend(scores, unsaved);

  g_assert_cmpint(best.step, ==, step);
  g_assert_true(strstr(best.reason, words) != NULL);
}

TEST(the_earliest_that_is_as_good_as_any_is_recommended)
{
  expect(
    SCORES(BASE, {1, 0.5F, 0.5F, 0.5F, 0}, {2, 0.75F, 0.6F, 0.4F, 0}, {3, 0.755F, 0.7F, 0.4F, 0}),
    -1, 2, "No later checkpoint");
  expect(SCORES(BASE, {1, 0.8F, 0.5F, 0.5F, 0}, {2, 0.9F, 0.6F, 0.4F, 0}), -1, 1, "0.70 to 0.80");
  expect(SCORES(BASE, {1, 0.4F, 0.5F, 0.5F, 0}, {2, 0.6F, 0.6F, 0.4F, 0}), -1, 2, "more steps");
  expect(SCORES(BASE, {1, 0.4F, 0.5F, 0.5F, 0}, {2, 0.6F, 0.6F, 0.4F, 0}), 2, 1, "0.40");
}

TEST(overfitting_is_passed_over_and_named)
{
  g_autoptr(GraftScores) scores =
    SCORES(BASE, {1, 0.7F, 0.6F, 0.4F, 0}, {2, 0.8F, 0.9F, 0.4F, 0}, {3, 0.8F, 0.9F, 0.05F, 0});
  g_autofree char *text = graft_scores_describe_overfitting(scores);

  g_assert_cmpstr(text, ==,
                  "Since step 2, samples copy training images, such as “rex.jpg”. Since step 3, "
                  "different prompts give nearly the same image.");
  expect(graft_scores_ref(scores), -1, 1, "score higher show signs of overfitting");
  expect(graft_scores_ref(scores), 1, 2, "Every checkpoint");
  expect(SCORES(BASE, {1, 0.7F, 0.6F, 0.4F, 0}, {2, 0.8F, 0.6F, 0.05F, 0}), -1, 1, "overfitting");
}

TEST(prompts_that_were_always_alike_are_no_overfitting)
{
  g_autoptr(GraftScores) scores = SCORES({0, 0.2F, 0.2F, 0.05F, 0}, {1, 0.8F, 0.6F, 0.04F, 0});

  g_assert_null(graft_scores_describe_overfitting(scores));
}

TEST(nothing_is_recommended_without_grounds)
{
  g_assert_null(graft_recommend(NULL, NULL).reason);
  expect(SCORES(BASE, {1, 0.22F, 0.2F, 0.7F, 0}), -1, 0, "base model");
  expect(SCORES(BASE, {1, 0.8F, 0.2F, 0.7F, 0}), 1, 0, "samples of its own");
}

TEST(only_steps_with_the_latest_prompts_are_compared)
{
  expect(SCORES(BASE, {1, 0.8F, 0.5F, 0.5F, 0}, {2, 0.1F, 0.5F, 0.5F, 7}, {3, 0.2F, 0.5F, 0.5F, 7}),
         -1, 3, "0.20");
}

TEST(any_scores_recommend_a_saved_step_and_survive_their_file)
{
  g_autoptr(GRand) rng = g_rand_new_with_seed(1);
  g_autofree char *file = test_path(GRAFT_RUN_SCORES), *folder = g_path_get_dirname(file);

  for (int round = 0; round < 40; round++) {
    Row rows[6];
    int unsaved = g_rand_int_range(rng, 0, 6);

    for (int i = 0; i < 6; i++)
      rows[i] = (Row){i, (float) g_rand_double(rng), (float) g_rand_double(rng),
                      round % 5 == 0 ? NAN : (float) g_rand_double(rng), 0};

    g_autoptr(GraftScores) scores = make_scores(
      round % 3 == 0 ? (GraftDatasetScore){1, 0, NAN, NAN, 0.85F, NAN} : usual, rows, 6);
    g_assert_true(graft_scores_write(scores, folder, NULL));

    g_autoptr(GraftScores) read = graft_scores_read(folder, G_MAXINT),
                           cut = graft_scores_read(folder, 2);
    g_auto(GraftRecommendation) best = recommend(scores, unsaved), again = recommend(read, unsaved);
    g_assert_true(best.step == 0 ||
                  (best.step != unsaved && rows[best.step].likeness > rows[0].likeness));
    g_assert_cmpint(again.step, ==, best.step);
    g_assert_cmpstr(again.reason, ==, best.reason);
    g_assert_cmpuint(cut->steps->len, ==, 3);
  }
}

TEST(the_first_version_is_read)
{
  const char *folder = g_test_get_filename(G_TEST_DIST, "fixtures", "likeness-v1", NULL);

  expect(graft_scores_read(folder, G_MAXINT), -1, 100, "0.75, where the dataset’s own images");
}

TEST(a_cutout_is_the_subject_on_grey)
{
  g_autoptr(GraftImage) image = graft_image_new((GraftSize){20, 10, 0});
  guint8 levels[10][20] = {0};

  memset(image->pixels, 7, 3 * graft_size_pixels(image->size));
  g_assert_null(graft_image_cut_out(image, levels[0]));
  memset(&levels[9][6], 255, 14);

  g_autoptr(GraftImage) square = graft_image_cut_out(image, levels[0]);
  g_assert_true(square->size.width == 16 && square->size.height == 16);
  for (gsize i = 0; i < 256; i++)
    g_assert_cmpint(square->pixels[3 * i], ==, i / 16 == 7 && i % 16 % 15 != 0 ? 7 : 128);
}
