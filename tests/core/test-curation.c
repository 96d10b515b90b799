/* Crops and masks, and a dataset store's edits and their history, without a window. */
#include "support.h"

#include "dataset/crop-edit.h"
#include "job/dataset-work.h"

#include <glib/gstdio.h>
#include <linux/capability.h>
#include <math.h>
#include <sys/syscall.h>
#include <unistd.h>

static GraftRect
random_rect(GraftSize image)
{
  int left = g_test_rand_int_range(0, image.width), top = g_test_rand_int_range(0, image.height);

  return (GraftRect){left, top, g_test_rand_int_range(0, image.width - left) + 1,
                     g_test_rand_int_range(0, image.height - top) + 1};
}

static GraftSize
random_size(void)
{
  return (GraftSize){g_test_rand_int_range(1, 5000), g_test_rand_int_range(1, 5000), 0};
}

static void
assert_within(GraftRect inner, GraftRect outer, int slack)
{
  g_assert_cmpint(inner.left, >=, outer.left - slack);
  g_assert_cmpint(inner.top, >=, outer.top - slack);
  g_assert_cmpint(inner.left + inner.width, <=, outer.left + outer.width + slack);
  g_assert_cmpint(inner.top + inner.height, <=, outer.top + outer.height + slack);
}

TEST(a_random_window_stays_in_the_crop_and_on_the_subject)
{
  for (int i = 0; i < 20000; i++) {
    GraftSize image = random_size();
    GraftRect region = random_rect(image), subject = random_rect(graft_rect_size(region));
    GraftSize bucket = graft_bucket_for(graft_rect_size(region), 512);
    GraftRandom rng = graft_random(1, GRAFT_RANDOM_CROP, i, 0);

    subject.left += region.left;
    subject.top += region.top;

    GraftCrop crop = graft_bucket_crop_within(image, region, subject, bucket, &rng);
    GraftRect window = {crop.left, crop.top, bucket.width, bucket.height};

    subject = graft_rect_scale(subject, image, crop.scaled);
    assert_within(window, graft_rect_or_whole((GraftRect){0}, crop.scaled), 0);
    assert_within(window, graft_rect_scale(region, image, crop.scaled), 1);
    if (MIN(subject.width, subject.height) > 0 && subject.width <= bucket.width &&
        subject.height <= bucket.height)
      assert_within(subject, window, 1);
  }
}

TEST(a_dragged_crop_stays_in_the_image_and_fills_its_bucket)
{
  for (int i = 0; i < 20000; i++) {
    GraftCropRules rules = {random_size(), i % 3, 512};
    GraftRect start = random_rect(rules.image);
    GraftHandle handle = {g_test_rand_int_range(-1, 2), g_test_rand_int_range(-1, 2)};
    GraftRect crop = graft_crop_drag(start, handle, g_test_rand_double_range(-3000, 3000),
                                     g_test_rand_double_range(-3000, 3000), rules);
    GraftSize size = graft_rect_size(crop);

    g_assert_cmpint(MIN(crop.width, crop.height), >, 0);
    assert_within(crop, graft_rect_or_whole((GraftRect){0}, rules.image), 0);
    if (handle.x != 0)
      g_assert_cmpint(crop.left + (handle.x < 0) * crop.width, ==,
                      start.left + (handle.x < 0) * start.width);
    if (handle.x == 0 && handle.y == 0)
      g_assert_true(graft_size_equal(size, graft_rect_size(start)));
    else if (rules.snap == GRAFT_SNAP_TO_SQUARE)
      g_assert_cmpint(crop.width, ==, crop.height);
    else if (rules.snap == GRAFT_SNAP_TO_BUCKETS && MIN(crop.width, crop.height) >= 100)
      g_assert_cmpfloat(graft_bucket_kept(size, graft_bucket_for(size, 512)), >, 0.99);
  }
}

TEST(a_stroke_covers_its_area_and_survives_a_file)
{
  g_autoptr(GraftMask) mask = graft_mask_new((GraftSize){200, 100, 0}, 0);
  double area = 0;

  graft_mask_stroke(mask, (GraftPosition){40, 30}, (GraftPosition){120, 60}, 20, FALSE);
  for (gsize i = 0; i < graft_size_pixels(mask->size); i++)
    area += mask->levels[i] / 255.0;
  g_assert_cmpfloat_with_epsilon(area, 40 * hypot(80, 30) + G_PI * 400, 10);

  g_autoptr(GBytes) png = graft_mask_encode(mask, mask->size);
  g_autoptr(GraftMask) again = graft_mask_decode(png, mask->size, NULL);
  g_assert_cmpmem(again->levels, 200UL * 100, mask->levels, 200UL * 100);
}

static void
write_image(const char *name, int level)
{
  g_autofree char *path = test_path(name);
  g_autoptr(GraftImage) image = graft_image_new((GraftSize){40, 30, 0});

  memset(image->pixels, level, 3 * graft_size_pixels(image->size));
  g_assert_true(graft_image_save_png(image, path, NULL));
}

static GraftDatasetStore *
settle(GraftDatasetStore *dataset)
{
  while (!graft_dataset_store_is_settled(dataset))
    g_main_context_iteration(NULL, TRUE);
  return dataset;
}

static void
count_failure(GraftDatasetStore *dataset, const GError *error, int *failures)
{
  ++*failures;
}

static GraftDatasetStore *
open_store(void)
{
  GraftDatasetStore *dataset = g_object_new(GRAFT_TYPE_DATASET_STORE, NULL);
  g_autoptr(GraftOptions) options = graft_options_new();

  options->images = test_path("set");
  graft_dataset_store_set_folders(dataset, options, (GraftVideoSpec){0});
  return settle(dataset);
}

/* Covers the names and the contents of the files. */
static GraftDigest
digest_folder(void)
{
  g_autofree char *folder = test_path("set");
  g_autoptr(GPtrArray) names = graft_folder_list(folder, NULL);
  GraftDigest digest = {0};

  for (guint i = 0; i < names->len; i++) {
    g_autofree char *path = g_build_filename(folder, names->pdata[i], NULL);
    g_autoptr(GBytes) content = graft_file_read(path, GRAFT_MIB, NULL);

    digest = graft_digest_add(graft_digest_add_text(digest, path), g_bytes_get_data(content, NULL),
                              g_bytes_get_size(content));
  }
  return digest;
}

static void
edit_at_random(GraftDatasetStore *dataset, int number)
{
  GraftDatasetItem *item = graft_dataset_store_item(
    dataset, g_test_rand_int_range(0, (int) graft_dataset_store_count(dataset)));
  guint edit = graft_dataset_store_new_edit(dataset);
  g_autofree char *caption = g_strdup_printf("caption %d", number);
  g_autoptr(GraftMask) mask = graft_mask_new(item->size, number);
  g_autoptr(GraftMaskVersion) version = number % 5 > 0 ? graft_mask_version_new(mask) : NULL;

  if (number % 3 == 0)
    graft_dataset_store_set_caption(dataset, edit, item, caption);
  else if (number % 3 == 1)
    graft_dataset_store_set_mask(dataset, edit, item, version);
  else
    graft_dataset_store_set_curation(dataset, edit, item,
                                     (GraftCuration){number % 2, .crop = random_rect(item->size)});
}

TEST(undoing_everything_restores_every_byte)
{
  write_image("set/a.png", 1);
  write_image("set/b.png", 2);
  write_image("set/b-masklabel.png", 200);
  write_image("set/copy.png", 1);
  g_free(test_write("set/b.txt", "as it was\n", -1));

  GraftDigest before = digest_folder();
  g_autoptr(GraftDatasetStore) dataset = open_store();

  for (int i = 0; i < 60; i++) {
    edit_at_random(dataset, i);
    g_main_context_iteration(NULL, FALSE);
  }
  settle(dataset);

  GraftDigest after = digest_folder();
  g_assert_false(graft_digest_equal(before, after));
  graft_dataset_store_reload(dataset);
  for (settle(dataset); graft_dataset_store_undo(dataset) != NULL;)
    g_main_context_iteration(NULL, FALSE);
  settle(dataset);
  g_assert_true(graft_digest_equal(digest_folder(), before));
  while (graft_dataset_store_redo(dataset) != NULL)
    g_main_context_iteration(NULL, FALSE);
  settle(dataset);
  g_assert_true(graft_digest_equal(digest_folder(), after));
}

static void
rename_file(const char *from, const char *to)
{
  g_autofree char *old = test_path(from), *fresh = test_path(to);
  g_assert_cmpint(g_rename(old, fresh), ==, 0);
}

static gboolean
is_excluded(GraftDatasetStore *dataset, guint index)
{
  graft_dataset_store_reload(dataset);
  return graft_dataset_store_item(settle(dataset), index)->curation.is_excluded;
}

static void
exclude(GraftDatasetStore *dataset, guint index, gboolean excludes)
{
  g_assert_true(graft_dataset_store_set_curation(dataset, graft_dataset_store_new_edit(dataset),
                                                 graft_dataset_store_item(dataset, index),
                                                 (GraftCuration){.is_excluded = excludes}));
  settle(dataset);
}

TEST(a_copy_does_not_take_over_an_exclusion)
{
  write_image("set/a.png", 1);
  write_image("set/b.png", 1);

  g_autoptr(GraftDatasetStore) dataset = open_store();
  exclude(dataset, 1, TRUE);
  g_assert_cmpuint(graft_dataset_store_first(dataset)->images->len, ==, 1);
  g_assert_true(!is_excluded(dataset, 0) && is_excluded(dataset, 1));
  rename_file("set/b.png", "b.png");
  g_assert_false(is_excluded(dataset, 0));
  rename_file("set/a.png", "set/c.png");
  g_assert_false(is_excluded(dataset, 0));
}

TEST(copies_with_different_crops_are_no_duplicates)
{
  write_image("set/a.png", 1);
  write_image("set/b.png", 1);

  g_autoptr(GraftDatasetStore) dataset = open_store();
  for (int i = 0; i < 2; i++) {
    g_assert_nonnull(graft_dataset_store_item(dataset, 1)->original);
    graft_dataset_store_set_curation(dataset, graft_dataset_store_new_edit(dataset),
                                     graft_dataset_store_item(dataset, i),
                                     (GraftCuration){.crop = {20 * i, 0, 20, 30}});
    settle(dataset);
  }
  g_assert_null(graft_dataset_store_item(dataset, 1)->original);
}

TEST(an_entry_follows_its_image_when_it_is_edited)
{
  write_image("set/a.png", 1);

  g_autoptr(GraftDatasetStore) dataset = open_store();
  g_autofree char *file = test_path("set/" GRAFT_CURATION_FILE);

  exclude(dataset, 0, TRUE);
  g_assert_nonnull(strstr(dataset->problem, "are excluded"));
  rename_file("set/a.png", "set/inner/b.png");
  g_assert_true(is_excluded(dataset, 0));
  exclude(dataset, 0, FALSE);
  g_assert_null(dataset->problem);
  g_assert_false(is_excluded(dataset, 0) || g_file_test(file, G_FILE_TEST_EXISTS));
}

static void
set_mode(const char *name, int mode)
{
  g_autofree char *path = test_path(name);
  g_assert_cmpint(g_chmod(path, mode), ==, 0);
}

static void
crop(GraftDatasetStore *dataset, guint index, int left)
{
  g_assert_true(graft_dataset_store_set_curation(dataset, graft_dataset_store_new_edit(dataset),
                                                 graft_dataset_store_item(dataset, index),
                                                 (GraftCuration){.crop = {left, 0, 20, 30}}));
  settle(dataset);
}

TEST(a_read_only_folder_is_culled_and_cropped)
{
  if (!g_test_subprocess()) {
    g_test_trap_subprocess(NULL, 0, G_TEST_SUBPROCESS_INHERIT_STDERR);
    g_test_trap_assert_passed();
    return;
  }
  /* Without its capabilities, root too is bound by a folder's mode. */
  g_assert_cmpint(syscall(SYS_capset,
                          &(struct __user_cap_header_struct){_LINUX_CAPABILITY_VERSION_3, 0},
                          (struct __user_cap_data_struct[2]){{0}}),
                  ==, 0);
  write_image("set/a.png", 1);
  write_image("set/b.png", 2);
  write_image("set/c.png", 3);

  g_autoptr(GraftDatasetStore) dataset = open_store();
  g_autofree char *folder = test_path("set"), *own = test_path("set/" GRAFT_CURATION_FILE);

  exclude(dataset, 0, TRUE);
  set_mode("set", 0500);
  g_assert_cmpint(g_access(folder, W_OK), !=, 0);

  GraftDigest before = digest_folder();
  exclude(dataset, 0, FALSE);
  exclude(dataset, 1, TRUE);
  crop(dataset, 2, 7);
  g_assert_true(!is_excluded(dataset, 0) && is_excluded(dataset, 1));
  g_assert_cmpint(graft_dataset_store_item(dataset, 2)->curation.crop.left, ==, 7);
  g_assert_true(graft_digest_equal(digest_folder(), before));

  set_mode("set", 0700);
  crop(dataset, 2, 9);

  g_autofree char *file = graft_curation_find(folder);
  g_assert_cmpstr(file, ==, own);
  g_assert_true(!is_excluded(dataset, 0) && is_excluded(dataset, 1));
  g_assert_cmpint(graft_dataset_store_item(dataset, 2)->curation.crop.left, ==, 9);
}

/* With "set" and, unless that is NULL, another concept. */
static void
use_concept(GraftDatasetStore *dataset, const char *name)
{
  g_autoptr(GraftOptions) options = graft_options_new();
  g_autofree char *concept = name != NULL ? test_path(name) : NULL;

  options->images = test_path("set");
  g_assert_true(concept == NULL || graft_options_set_key(options, "concept", concept, NULL));
  graft_dataset_store_set_folders(dataset, options, (GraftVideoSpec){0});
  settle(dataset);
}

TEST(an_entry_follows_its_image_to_another_concept)
{
  write_image("other/inner/b.png", 2);
  write_image("other/c.png", 3);
  write_image("other/d.png", 4);
  write_image("set/a.png", 1);

  g_autoptr(GraftDatasetStore) dataset = open_store();
  use_concept(dataset, "other");
  exclude(dataset, 1, TRUE);
  crop(dataset, 3, 7);
  use_concept(dataset, NULL);
  rename_file("other/inner/b.png", "set/b.png");
  rename_file("other/c.png", "set/c.png");
  g_assert_false(is_excluded(dataset, 2));
  use_concept(dataset, "other");
  g_assert_cmpint(graft_dataset_store_item(dataset, 1)->curation.crop.left, ==, 7);
  g_assert_true(graft_dataset_store_item(dataset, 2)->curation.is_excluded);

  exclude(dataset, 2, FALSE);
  g_assert_false(is_excluded(dataset, 2));
}

TEST(a_copy_in_another_concept_does_not_take_over_an_exclusion)
{
  write_image("other/copy.png", 1);
  write_image("set/a.png", 1);

  g_autoptr(GraftDatasetStore) dataset = open_store();
  use_concept(dataset, "other");
  exclude(dataset, 1, TRUE);
  rename_file("other/copy.png", "copy.png");
  g_assert_false(is_excluded(dataset, 0));
}

TEST(a_mask_that_another_program_wrote_is_left_alone)
{
  write_image("set/a.png", 1);

  g_autoptr(GraftDatasetStore) dataset = open_store();
  int failures = 0;

  g_signal_connect(dataset, "save-failed", G_CALLBACK(count_failure), &failures);
  for (int times = 1; times <= 2; times++) { /* it makes the mask, and then changes it */
    write_image("set/a-masklabel.png", 99 + times);

    GraftDigest before = digest_folder();
    edit_at_random(dataset, 1);
    settle(dataset);
    g_assert_true(failures == times && graft_digest_equal(digest_folder(), before));
  }
}

TEST(an_edit_fails_once_its_folder_has_moved)
{
  g_autofree char *folder = test_path("set");
  int failures = 0;

  write_image("set/a.png", 1);
  for (int times = 1; times <= 2; times++) {
    g_autoptr(GraftDatasetStore) dataset = open_store();

    g_signal_connect(dataset, "save-failed", G_CALLBACK(count_failure), &failures);
    exclude(dataset, 0, times == 1);
    rename_file("set", "moved");
    if (times == 1)
      exclude(dataset, 0, FALSE);
    else
      edit_at_random(dataset, 1); /* paints a mask */
    settle(dataset);
    g_assert_true(failures == times && !g_file_test(folder, G_FILE_TEST_EXISTS));
    rename_file("moved", "set");
  }
}

static GPtrArray *
list_items(const GraftDatasetStore *dataset)
{
  GPtrArray *items = g_ptr_array_new();

  for (guint i = 0; i < graft_dataset_store_count(dataset); i++)
    g_ptr_array_add(items, graft_dataset_store_item(dataset, i));
  return items;
}

TEST(images_with_one_caption_file_have_one_caption)
{
  write_image("set/a.jpg", 1);
  write_image("set/a.png", 2);
  write_image("set/b.png", 3);

  g_autoptr(GraftDatasetStore) dataset = open_store();
  g_autoptr(GPtrArray) items = list_items(dataset);
  GraftDatasetItem **item = (GraftDatasetItem **) items->pdata;
  GraftDigest before = digest_folder();
  int failures = 0;

  g_signal_connect(dataset, "save-failed", G_CALLBACK(count_failure), &failures);
  graft_dataset_caption_with_command(dataset, items, FALSE, (char *[]){"basename", NULL});
  settle(dataset);
  g_assert_true(failures == 0 && dataset->work->notes->len == 1);
  graft_dataset_store_rewrite(dataset, items, (GraftRewrite){GRAFT_REWRITE_REPLACE, ".", ".."});
  g_assert_cmpstrv(
    GRAFT_STRINGS(item[0]->caption.text, item[1]->caption.text, item[2]->caption.text),
    GRAFT_STRINGS("a..jpg", "a..jpg", "b..png"));
  graft_dataset_store_set_caption(dataset, graft_dataset_store_new_edit(dataset), item[1], "typed");
  while (graft_dataset_store_undo(settle(dataset)) != NULL)
    g_assert_cmpstr(item[0]->caption.text, ==, item[1]->caption.text);
  g_assert_true(failures == 0 && graft_digest_equal(digest_folder(), before));
}

TEST(masking_names_the_images_that_share_a_stem)
{
  write_image("set/a.jpg", 1);
  write_image("set/a.png", 2);

  g_autoptr(GraftDatasetStore) dataset = open_store();
  g_autoptr(GPtrArray) items = list_items(dataset);

  graft_dataset_mask(dataset, items, FALSE, dataset->options);

  const GPtrArray *notes = settle(dataset)->work->notes;
  g_assert_cmpuint(notes->len, ==, 2);
  g_assert_nonnull(strstr(notes->pdata[0], "a.jpg” is skipped: Another image has the same name"));
  g_assert_nonnull(strstr(notes->pdata[1], "a.png” is skipped"));
}

TEST(work_passes_on_its_warnings)
{
  write_image("set/10_sks dog/a.png", 1);

  g_autoptr(GraftDatasetStore) dataset = open_store();
  g_autoptr(GPtrArray) items = list_items(dataset);

  graft_dataset_caption_with_command(dataset, items, FALSE, (char *[]){"basename", NULL});
  g_assert_cmpuint(settle(dataset)->work->notes->len, ==, 1);
  g_assert_nonnull(strstr(dataset->work->notes->pdata[0], "“sks dog”"));
}

TEST(stopped_work_keeps_what_it_has_finished_and_what_was_typed)
{
  write_image("set/a.png", 1);
  write_image("set/b.png", 2);
  write_image("set/slow.png", 3);

  g_autoptr(GraftDatasetStore) dataset = open_store();
  g_autoptr(GPtrArray) items = list_items(dataset);
  GraftDatasetItem **item = (GraftDatasetItem **) items->pdata;

  graft_dataset_caption_with_command(
    dataset, items, FALSE,
    (char *[]){"sh", "-c", "case $0 in *slow.png) exec sleep 600; esac; echo made", NULL});
  graft_dataset_store_set_caption(dataset, graft_dataset_store_new_edit(dataset), item[0], "typed");
  while (dataset->work->done < 2)
    g_main_context_iteration(NULL, TRUE);
  graft_dataset_work_stop(dataset->work);
  settle(dataset);
  g_assert_cmpstrv(
    GRAFT_STRINGS(item[0]->caption.text, item[1]->caption.text, item[2]->caption.text),
    GRAFT_STRINGS("typed", "made", ""));
  graft_dataset_store_undo(dataset);
  settle(dataset);
  g_assert_cmpstrv(GRAFT_STRINGS(item[0]->caption.text, item[1]->caption.text),
                   GRAFT_STRINGS("typed", ""));
}
