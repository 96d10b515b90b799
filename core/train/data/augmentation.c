#include "train/data/augmentation.h"

#include "dataset/caption.h"

static int
count_variants(const GraftOptions *options)
{
  return MAX(options->variants, options->flip ? 2 : 1);
}

GraftAugmentedItem
graft_augment(GraftBucketedItem bucketed, const GraftOptions *options, guint64 seed, gint64 index,
              int slot)
{
  GraftRandom variants = graft_random(seed, GRAFT_RANDOM_VARIANT, index, slot);
  GraftAugmentedItem augmented = {
    bucketed,
    (int) graft_random_below(variants, 0, count_variants(options)),
    {(int) graft_random_below(variants, 1, g_strv_length(bucketed.item->lines)),
     options->shuffle_tags ? (int) graft_random_below(variants, 2, options->variants)
                           : GRAFT_NO_SHUFFLE},
  };

  if (bucketed.item->image->format != NULL) /* which is never cached */
    augmented.variant = (int) graft_random_below(variants, 0, G_MAXINT);
  if (graft_random_uniform(graft_random(seed, GRAFT_RANDOM_CAPTION_DROPOUT, index, slot), 0) <
      options->caption_dropout)
    augmented.caption = (GraftCaptionVariant){GRAFT_NO_CAPTION, GRAFT_NO_SHUFFLE};
  return augmented;
}

GraftAugmentedItem
graft_augment_none(const GraftItem *item)
{
  return (GraftAugmentedItem){{item, graft_item_bucket(item)}, -1, {0, GRAFT_NO_SHUFFLE}};
}

static int
choose_start(const GraftAugmentedItem *self, const GraftOptions *options, GraftRandom rng)
{
  int spare = self->bucketed.item->span.count - graft_size_frames(self->bucketed.bucket);

  if (options->clip_window == GRAFT_WINDOW_START)
    return 0;
  return self->variant < 0
           ? spare / 2
           : graft_video_clip_start(spare, self->variant, count_variants(options), rng);
}

GraftCrop
graft_augmented_crop(const GraftAugmentedItem *self, const GraftImageFile *image,
                     const GraftOptions *options)
{
  GraftRandom rng = graft_random(options->seed, GRAFT_RANDOM_CROP, self->variant,
                                 self->bucketed.item->image->digest.low);

  if (image->format != NULL)
    return image->format->crop(image, self->bucketed.bucket, self->variant >= 0 ? &rng : NULL,
                               options->augment);

  const GraftItem *item = self->bucketed.item;
  gboolean is_random = self->variant >= 0 && options->crop != GRAFT_CROP_CENTER;
  GraftCrop crop = graft_item_crop(item, image, self->bucketed.bucket,
                                   options->crop == GRAFT_CROP_SUBJECT, is_random ? &rng : NULL);

  crop.flip = options->flip && self->variant % 2 == 1;
  if (image->video != NULL) {
    crop.start = item->span.first + choose_start(self, options, rng);
    crop.rate = item->rate;
  }
  return crop;
}

char *
graft_item_caption(const GraftItem *item, GraftCaptionVariant caption, const GraftOptions *options)
{
  if (caption.line == GRAFT_NO_CAPTION)
    return g_strdup("");

  const char *line = item->lines[caption.line];
  g_autofree char *shuffled =
    caption.shuffle == GRAFT_NO_SHUFFLE
      ? NULL
      : graft_caption_shuffle(line, options->keep_tags, item->trigger,
                              graft_random(options->seed, GRAFT_RANDOM_TAG_ORDER, caption.shuffle,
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
        item, (GraftCaptionVariant){line, options->shuffle_tags ? i : GRAFT_NO_SHUFFLE}, options);
      g_strv_builder_add(captions, caption);
    }
  }
  return g_strv_builder_end(captions);
}

int
graft_item_count_tokens(const GraftItem *item, const GraftModel *model, const GraftOptions *options)
{
  int most = 0;

  for (int line = 0; item->lines[line] != NULL; line++) {
    g_autofree char *caption =
      graft_item_caption(item, (GraftCaptionVariant){line, GRAFT_NO_SHUFFLE}, options);
    g_auto(GraftTokens) tokens = graft_model_tokenize(model, caption);

    most = MAX(most, tokens.wanted);
  }
  return most;
}
