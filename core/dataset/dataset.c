#include "dataset/dataset.h"

#include "dataset/caption.h"

gboolean
graft_dataset_check(const GraftDataset *dataset, const char *folder, GError **error)
{
  if (dataset->pictures->len > 0)
    return TRUE;
  for (guint i = 0; i < dataset->skipped->len; i++) {
    const GraftSkipped *skipped = dataset->skipped->pdata[i];

    if (skipped->unpaired)
      return graft_refuse(error,
                          _("No picture in “%s” can be used. Each needs sources with its name, or "
                            "with NAME_0, NAME_1 and so on, starting with “%s”: %s"),
                          folder, skipped->path, skipped->reason);
    if (skipped->damaged)
      return graft_refuse(
        error, _("No picture in “%s” can be used. Repair or replace them, starting with “%s”: %s"),
        folder, skipped->path, skipped->reason);
  }
  return graft_refuse(
    error, _("There are no pictures in “%s”. Set --images to a folder of JPEG, PNG or WebP files."),
    folder);
}

/* By content, so that adding or renaming files hardly changes which are held out. */
static int
compare_lots(const void *a, const void *b, gpointer seed)
{
  double lots[2];

  for (int i = 0; i < 2; i++) {
    const GraftPicture *picture = *(GraftPicture *const *) (i == 0 ? a : b);
    lots[i] = graft_random_uniform(
      graft_random(*(guint64 *) seed, GRAFT_DRAW_HOLD_OUT, 0, picture->digest.low), 0);
  }
  return (lots[0] > lots[1]) - (lots[0] < lots[1]);
}

gboolean
graft_dataset_arrange(GraftDataset *dataset, GraftGrouping arrangement, GError **error)
{
  guint count = dataset->pictures->len, usual = count >= 20 ? MIN(count / 10, 8) : 0;
  guint held_out = arrangement.hold_out >= 0 ? (guint) arrangement.hold_out : usual;
  g_autoptr(GPtrArray) drawn = g_ptr_array_new();

  if (held_out > 0 && held_out >= count)
    return graft_refuse(error,
                        _("--hold-out %u leaves none of the %u pictures to train on. Lower it."),
                        held_out, count);

  g_ptr_array_extend(drawn, dataset->pictures, NULL, NULL);
  g_ptr_array_sort_with_data(drawn, compare_lots, &arrangement.seed);
  for (guint i = 0; i < count; i++) {
    GraftPicture *picture = drawn->pdata[i];

    g_free(picture->caption);
    picture->caption =
      graft_caption_compose(picture->own_caption, arrangement.prompt, arrangement.trigger);
    picture->bucket = graft_size_round_down(graft_bucket_for(picture->size, arrangement.resolution),
                                            MAX(arrangement.multiple, 1));
    picture->held_out = i < held_out;
  }
  return TRUE;
}

GPtrArray *
graft_dataset_select(const GraftDataset *dataset, gboolean held_out)
{
  GPtrArray *selected = g_ptr_array_new();

  for (guint i = 0; i < dataset->pictures->len; i++)
    if (((const GraftPicture *) dataset->pictures->pdata[i])->held_out == held_out)
      g_ptr_array_add(selected, dataset->pictures->pdata[i]);
  return selected;
}

GraftDigest
graft_dataset_digest(const GraftDataset *dataset)
{
  GraftDigest digest = {0};

  for (guint i = 0; i < dataset->pictures->len; i++) {
    const GraftPicture *picture = dataset->pictures->pdata[i];

    digest = graft_digest_add(digest, &picture->digest, sizeof picture->digest);
    digest = graft_digest_add_text(digest, picture->own_caption);
    for (int r = 0; r < picture->n_references; r++)
      digest = graft_digest_add(digest, &picture->references[r]->digest, sizeof picture->digest);
  }
  return digest;
}
