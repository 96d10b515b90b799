/* Finding near-duplicates among many vectors, against trying every pair. */
#include "support.h"

#include "base/random.h"
#include "vision/similar.h"
#include "vision/vectors.h"

#define WIDTH 384
#define THRESHOLD 0.97F

/* @vector is @like, with so much noise that their cosine is about @cosine. */
static void
make_near(float *vector, const float *like, float cosine, guint index)
{
  graft_random_normals(graft_random(7, GRAFT_RANDOM_OP_CHECK, 0, index), vector, WIDTH);
  graft_normalise(vector, WIDTH, 0);
  graft_accumulate(vector, like, cosine / sqrtf(1 - cosine * cosine), WIDTH);
  graft_normalise(vector, WIDTH, 0);
}

/* One subject, as in a real dataset: any two have a cosine of 0.8. Every tenth has a copy. */
TEST(copies_are_found_in_one_dense_cluster)
{
  guint count = g_test_thorough() ? 10000 : 1000, found = 0;
  g_autofree float(*vectors)[WIDTH] = g_malloc0_n(count, sizeof *vectors);
  g_autofree guint *groups = g_new(guint, count);
  float none[WIDTH] = {0}, subject[WIDTH];

  make_near(subject, none, 0, count);
  for (guint i = 0; i < count; i++) {
    groups[i] = i;
    make_near(vectors[i], i % 10 == 9 ? vectors[i - 7] : subject, i % 10 == 9 ? 0.98F : 0.9F, i);
  }
  graft_join_similar((const float *) vectors, count, WIDTH, THRESHOLD, groups);
  for (guint i = 0; i < count; i++) {
    guint group = graft_group_of(groups, i);

    g_assert_true(group == i || (i % 10 == 9 && group == i - 7));
    found += group != i;
  }
  g_test_message("%u of %u", found, count / 10);
  g_assert_cmpuint(found, >=, count / 10 * 98 / 100);
}

TEST(a_few_are_all_compared_and_zeros_match_nothing)
{
  enum { COUNT = 17 };
  static float vectors[COUNT][WIDTH];
  guint groups[COUNT];

  for (guint i = 0; i < COUNT; i++) {
    groups[i] = i;
    if (i % 2 == 1) /* a chain, whose ends are far apart */
      make_near(vectors[i], vectors[i > 2 ? i - 2 : 2], i > 2 ? 0.975F : 0, i);
  }
  graft_join_similar((const float *) vectors, COUNT, WIDTH, THRESHOLD, groups);
  for (guint i = 0; i < COUNT; i++)
    g_assert_cmpuint(graft_group_of(groups, i), ==, i % 2 == 1 ? 1 : i);
}
