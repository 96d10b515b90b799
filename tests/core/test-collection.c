/* What an epoch shows, how captions vary, and what is concluded from the losses. */
#include "support.h"

#include "dataset/batch-sampler.h"
#include "dataset/caption.h"
#include "runs/image-losses.h"
#include "runs/loss-trend.h"

#include <math.h>

static void
add_concept(GraftCollection *collection, const char *name, int count, int repeats)
{
  static const GraftSize sizes[] = {{8, 8, 0}, {16, 8, 0}, {8, 16, 0}};
  g_autofree char *folder = test_path(name);
  GraftConcept *concept = graft_concept_new(folder);

  for (int i = 0; i < count; i++) {
    g_autofree char *file = g_strdup_printf("%s/%d.png", name, i), *path = test_path(file);
    g_autoptr(GraftImage) image = graft_image_new(sizes[i % 7 % 3]);

    memset(image->pixels, i + name[0], (gsize) image->size.width * image->size.height * 3);
    g_assert_true(graft_image_save_png(image, path, NULL));
  }
  concept->repeats = repeats;
  graft_collection_add(collection, concept,
                       graft_dataset_scan((GraftFolders){.images = folder}, NULL, NULL), G_MAXUINT);
}

static void
assert_epoch(GraftBatchSampler *sampler, const GraftCollection *collection, gint64 epoch,
             int batch_size)
{
  gint64 length = graft_batch_sampler_length(sampler);
  g_autofree int *shown = g_new0(int, collection->items->len);

  for (gint64 index = epoch * length; index < (epoch + 1) * length; index++) {
    GraftSampledBatch sampled = graft_batch_sampler_get(sampler, index);
    guint place = 0;

    g_assert_true(sampled.count >= 1 && sampled.count <= batch_size);
    for (int i = 0; i < sampled.count; i++) {
      g_assert_true(graft_size_equal(sampled.items[i].bucket, sampled.items[0].bucket));
      g_assert_true(g_ptr_array_find(collection->items, sampled.items[i].item, &place));
      shown[place]++;
    }
  }
  for (guint i = 0; i < collection->items->len; i++) {
    const GraftItem *item = collection->items->pdata[i];
    g_assert_cmpint(shown[i], ==, item->held_out ? 0 : 2 * (i < 20 ? 1 : 3));
  }
}

TEST(an_epoch_shows_every_image_by_its_repeats)
{
  g_autoptr(GraftCollection) collection = graft_collection_new();

  add_concept(collection, "a", 20, 1);
  add_concept(collection, "z", 3, 3);
  g_assert_true(graft_collection_prepare(
    collection, (GraftCollectionSettings){.resolutions = {2, {64, 128}}, .hold_out = -1}, NULL));
  g_assert_cmpint(collection->held_out, ==, 2);
  for (int batch_size = 1; batch_size < 12; batch_size++) {
    g_autoptr(GraftBatchSampler) sampler =
      graft_batch_sampler_new(collection, batch_size, batch_size);
    g_autoptr(GraftBatchSampler) fresh =
      graft_batch_sampler_new(collection, batch_size, batch_size);
    gint64 index = graft_batch_sampler_length(sampler) + 1;

    for (int epoch = 0; epoch < 3; epoch++)
      assert_epoch(sampler, collection, epoch, batch_size);
    /* What came before makes no difference, as when a run is resumed. */
    g_assert_true(graft_batch_sampler_get(fresh, index).items->item ==
                  graft_batch_sampler_get(sampler, index).items->item);
  }
}

TEST(holding_out_across_concepts)
{
  g_autoptr(GraftCollection) collection = graft_collection_new();

  add_concept(collection, "a", 6, 1);
  add_concept(collection, "a", 6, 2);
  add_concept(collection, "z", 1, 1);
  for (guint64 seed = 0; seed < 20; seed++) {
    GraftItem **items = (GraftItem **) collection->items->pdata;

    g_assert_true(graft_collection_prepare(
      collection, (GraftCollectionSettings){.resolutions = {1, {64}}, .hold_out = 4, .seed = seed},
      NULL));
    g_assert_cmpint(collection->held_out, ==, 4);
    for (int i = 0; i < 6; i++)
      g_assert_cmpint(items[i]->held_out, ==, items[6 + i]->held_out);
    g_assert_false(items[12]->held_out);
  }

  g_autoptr(GError) error = NULL;
  GraftCollectionSettings all = {.resolutions = {1, {64}}, .hold_out = 7};
  g_assert_false(graft_collection_prepare(collection, all, &error));
  g_assert_cmpstr(graft_error_get_option(error), ==, "hold-out");
}

TEST(shuffling_keeps_what_it_should)
{
  static const struct {
    const char *caption;
    guint kept;
    const char *pattern;
    guint orders;
  } cases[] = {
    {"a,b , c", 0, "?, ?, ?", 6},
    {"a, b, c, d,", 2, "a, b, ?, ?", 2},
    {"a, b", 9, "a, b", 1},
    {"an sks dog, b, c", 0, "an sks dog, ?, ?", 2},
    {"猫，犬、b", 1, "猫, ?, ?", 2},
    {"a, b ||| c, d ||| e, f", 3, "a, b, ?, ?, e, f", 2},
    {"|||", 0, "", 1},
    {"", 1, "", 1},
  };

  for (gsize i = 0; i < G_N_ELEMENTS(cases); i++) {
    g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);

    for (guint64 seed = 0; seed < 100; seed++) {
      char *text = graft_caption_shuffle(cases[i].caption, cases[i].kept, "sks",
                                         graft_random(seed, GRAFT_RANDOM_TAG_ORDER, 0, 0));

      g_assert_true(g_pattern_match_simple(cases[i].pattern, text));
      g_hash_table_add(seen, text);
    }
    g_assert_cmpuint(g_hash_table_size(seen), ==, cases[i].orders);
  }
}

/* Image 0 has twice the loss. Image 1 is ordinary, but only gets timesteps with a high loss. */
TEST(image_losses_correct_for_timestep)
{
  g_autoptr(GraftImageLosses) image_losses = graft_image_losses_new();

  for (guint64 i = 0; i < 1200; i++) {
    guint64 image = i % 20;
    GraftRandom rng = graft_random(1, GRAFT_RANDOM_OP_CHECK, i, 0);
    double timestep = graft_random_uniform(rng, 0) * (image == 1 ? 100 : 1000);
    double luck = exp(0.5 * (graft_random_uniform(rng, 1) - 0.5));

    graft_image_losses_add(image_losses, image, timestep,
                           exp(-timestep / 200) * luck * (image == 0 ? 2 : 1));
  }
  graft_image_losses_add(image_losses, 2, 500, NAN);
  graft_image_losses_fit(image_losses);
  for (guint64 image = 0; image < 20; image++) {
    GraftImageLoss loss = graft_image_losses_get(image_losses, image);

    g_assert_cmpuint(loss.seen, ==, 60);
    g_assert_cmpfloat_with_epsilon(loss.relative_loss / (image == 0 ? 2 : 1), 1, 0.08);
    g_assert_cmpint(loss.stands_out, ==, image == 0);
  }
}

TEST(overtraining_takes_a_lasting_rise)
{
  static const float losses[] = {1,   0.8F,  0.5F, 0.52F, 0.52F, 0.52F, 0.6F,
                                 NAN, 0.51F, 0.6F, 0.6F,  0.6F,  0.7F,  0.4F};
  static const char news[] = ".BB........O.B";
  GraftLossTrend trend = {0};

  for (int step = 0; step < (int) G_N_ELEMENTS(losses); step++)
    g_assert_cmpint(".BO"[graft_trend_note(&trend, step, losses[step])], ==, news[step]);
}
