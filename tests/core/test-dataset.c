#include "support.h"

#include "base/file.h"
#include "dataset/cache.h"
#include "dataset/caption.h"
#include "dataset/dataset.h"

#include <math.h>

TEST(buckets_keep_area_and_shape)
{
  for (int round = 0; round < 3000; round++) {
    int resolution = 8 * g_test_rand_int_range(2, 200);
    GraftSize image = {g_test_rand_int_range(1, 5000), g_test_rand_int_range(1, 5000), 0};
    GraftSize bucket = graft_bucket_for(image, resolution);
    GraftRandom rng = {round};
    GraftCrop crop = graft_bucket_crop(image, bucket, &rng);
    double aspect = log((double) image.width / image.height);

    g_assert_true(bucket.width % 8 == 0 && bucket.height % 8 == 0);
    g_assert_cmpint((gint64) bucket.width * bucket.height, <=, (gint64) resolution * resolution);
    g_assert_cmpint(8L * bucket.width * bucket.height, >=, 7L * resolution * resolution);
    if (resolution >= 64 && fabs(aspect) < log(3))
      g_assert_cmpfloat_with_epsilon(log((double) bucket.width / bucket.height), aspect, 0.2);
    g_assert_true(crop.left >= 0 && crop.left + bucket.width <= crop.scaled.width);
    g_assert_true(crop.top >= 0 && crop.top + bucket.height <= crop.scaled.height);
    g_assert_true(crop.scaled.width == bucket.width || crop.scaled.height == bucket.height);
  }
  g_assert_true(
    graft_size_equal(graft_bucket_for((GraftSize){781, 780, 0}, 512), (GraftSize){512, 512, 0}));
  g_assert_true(
    graft_size_equal(graft_bucket_for((GraftSize){3000, 4000, 0}, 512), (GraftSize){448, 576, 0}));
}

TEST(captions)
{
  static const char *const cases[][4] = {
    /* own, prompt, trigger → caption */
    {"a dog", "a cat", NULL, "a dog"},
    {"", "a cat", NULL, "a cat"},
    {"", NULL, NULL, ""},
    {"", NULL, "sks", "sks"},
    {"a dog", NULL, "sks", "sks, a dog"},
    {"an SKS dog", NULL, "sks", "an SKS dog"},
    {"miku \\(cosplay\\), a\\b", NULL, NULL, "miku (cosplay), a\\b"},
    {"2b (nier), solo", NULL, "2b \\(nier\\)", "2b (nier), solo"},
    {"two desks", NULL, "sks", "sks, two desks"},
    {"", "[trigger] and [trigger]", "c++ (x)", "c++ (x) and c++ (x)"},
  };

  for (gsize i = 0; i < G_N_ELEMENTS(cases); i++) {
    g_autofree char *caption = graft_caption_compose(cases[i][0], cases[i][1], cases[i][2]);
    g_assert_cmpstr(caption, ==, cases[i][3]);
  }
}

static void
assert_caption(const char *folder, const char *expected)
{
  g_autoptr(GraftDataset) found =
    graft_dataset_preview((GraftFolders){.images = folder}, NULL, NULL);
  g_autofree char *edited = g_build_filename(folder, "a.txt", NULL);

  g_assert_cmpuint(found->images->len, ==, 1);
  g_assert_cmpstr(((GraftImageFile *) found->images->pdata[0])->own_caption, ==, expected);
  g_assert_cmpstr(((GraftImageFile *) found->images->pdata[0])->caption_file, ==, edited);
}

/* As the window reads and edits them. */
TEST(an_edit_wins_over_metadata)
{
  g_autofree char *folder = test_path("set"), *edited = test_path("set/a.txt");
  g_autofree char *table = test_write("set/metadata.csv", "file_name,text\na.png,first", -1);

  g_free(test_write("set/a-masklabel.png", "", 0));
  g_free(test_write("set/a.png", "", 0));
  assert_caption(folder, "first");
  g_assert_true(g_file_set_contents(table, "file_name,text\na.png,later", -1, NULL));
  assert_caption(folder, "later");
  g_assert_true(g_file_set_contents(edited, "edited\n", -1, NULL));
  assert_caption(folder, "edited");
  g_assert_true(g_file_set_contents(edited, "", -1, NULL));
  assert_caption(folder, "");
}

TEST(a_damaged_cache_entry_is_a_miss)
{
  float values[] = {1, 2, 3}, read[3];
  GraftDigest key = graft_digest("key", 3);
  GraftDigestHex name = graft_digest_hex(key);
  g_autofree char *folder = graft_cache_folder(),
                  *path = g_strdup_printf("%s/%.2s/%s", folder, name.text, name.text + 2);
  g_autofree char *entry = NULL;
  gsize size = 0;

  g_assert_false(graft_cache_read(key, read, 3));
  g_assert_true(graft_cache_write(key, values, 3, NULL));
  g_assert_true(graft_cache_read(key, read, 3));
  g_assert_cmpmem(read, sizeof read, values, sizeof values);
  g_assert_false(graft_cache_read(key, read, 2));

  g_assert_true(g_file_get_contents(path, &entry, &size, NULL));
  for (gsize i = 0; i < size; i++) {
    entry[i] ^= 1;
    g_assert_true(graft_file_write(path, entry, size, NULL));
    g_assert_false(graft_cache_read(key, read, 3));
    entry[i] ^= 1;
  }
}

TEST(noise_is_normal_and_streams_are_unrelated)
{
  enum { COUNT = 100001 };
  static float first[COUNT], second[COUNT];
  double mean = 0, variance = 0, kurtosis = 0, correlation = 0;

  graft_random_normals(graft_random(0, GRAFT_RANDOM_NOISE, 1, 0), first, COUNT);
  graft_random_normals(graft_random(0, GRAFT_RANDOM_NOISE, 0, 1), second, COUNT);
  for (int i = 0; i < COUNT; i++) {
    mean += (double) first[i] / COUNT;
    variance += pow(first[i], 2) / COUNT;
    kurtosis += pow(first[i], 4) / COUNT;
    correlation += (double) first[i] * second[i] / COUNT;
  }
  g_assert_cmpfloat_with_epsilon(mean, 0, 0.01);
  g_assert_cmpfloat_with_epsilon(variance, 1, 0.015);
  g_assert_cmpfloat_with_epsilon(kurtosis, 3, 0.1);
  g_assert_cmpfloat_with_epsilon(correlation, 0, 0.01);
}
