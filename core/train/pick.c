#include "train/pick.h"

#include "dataset/caption.h"
#include "dataset/wording.h"

GraftPick
graft_pick_draw(GraftShowing showing, const GraftOptions *options, guint64 seed, gint64 index,
                int slot)
{
  GraftRandom variants = graft_random(seed, GRAFT_DRAW_VARIANT, index, slot);
  GraftPick pick = {
    showing,
    (int) graft_random_below(variants, 0, MAX(options->variants, options->flip ? 2 : 1)),
    {(int) graft_random_below(variants, 1, g_strv_length(showing.item->lines)),
     options->shuffle_tags ? (int) graft_random_below(variants, 2, options->variants)
                           : GRAFT_NO_SHUFFLE},
  };

  if (graft_random_uniform(graft_random(seed, GRAFT_DRAW_CAPTION_DROPOUT, index, slot), 0) <
      options->caption_dropout)
    pick.wording = (GraftWording){GRAFT_NO_CAPTION, GRAFT_NO_SHUFFLE};
  return pick;
}

GraftPick
graft_pick_plain(const GraftItem *item)
{
  return (GraftPick){{item, graft_item_bucket(item)}, -1, {0, GRAFT_NO_SHUFFLE}};
}

/* One draw places every crop, so a reference stays in step with its target at any scale. */
GraftCrop
graft_pick_crop(const GraftPick *pick, const GraftPicture *picture, const GraftOptions *options)
{
  GraftRandom place = graft_random(options->seed, GRAFT_DRAW_CROP, pick->variant,
                                   pick->showing.item->picture->digest.low);
  gboolean wanders = pick->variant >= 0 && options->crop == GRAFT_CROP_RANDOM;
  GraftCrop crop = graft_bucket_crop(picture->size, pick->showing.bucket, wanders ? &place : NULL);

  crop.flip = options->flip && pick->variant % 2 == 1;
  return crop;
}

char *
graft_item_caption(const GraftItem *item, GraftWording wording, const GraftOptions *options)
{
  if (wording.line == GRAFT_NO_CAPTION)
    return g_strdup("");

  const char *line = item->lines[wording.line];
  g_autofree char *shuffled =
    wording.shuffle == GRAFT_NO_SHUFFLE
      ? NULL
      : graft_wording_shuffle(line, options->keep_tags, item->trigger,
                              graft_random(options->seed, GRAFT_DRAW_TAG_ORDER, wording.shuffle,
                                           graft_digest(line, strlen(line)).low));
  return graft_caption_compose(shuffled != NULL ? shuffled : line, "", item->trigger);
}

GStrv
graft_item_list_captions(const GraftItem *item, const GraftOptions *options)
{
  g_autoptr(GStrvBuilder) captions = g_strv_builder_new();

  for (int line = 0; item->lines[line] != NULL; line++) {
    for (int i = 0; i < (options->shuffle_tags ? options->variants : 1); i++) {
      g_autofree char *caption = graft_item_caption(
        item, (GraftWording){line, options->shuffle_tags ? i : GRAFT_NO_SHUFFLE}, options);
      g_strv_builder_add(captions, caption);
    }
  }
  return g_strv_builder_end(captions);
}
