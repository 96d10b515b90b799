/* One image as one step sees it: its crop and the variant of its caption. Each comes from a fixed
 * number of seeded variants, so that all of them can be cached. */
#pragma once

#include "dataset/batch-sampler.h"
#include "models/model.h"
#include "options/options.h"

#define GRAFT_NO_CAPTION (-1)
#define GRAFT_NO_SHUFFLE (-1)

typedef struct {
  int line;    /* of the item's, or GRAFT_NO_CAPTION */
  int shuffle; /* which order of its tags, or GRAFT_NO_SHUFFLE */
} GraftCaptionVariant;

typedef struct {
  GraftBucketedItem bucketed;
  int variant; /* of its crop; below 0 for the middle, not flipped */
  GraftCaptionVariant caption;
} GraftAugmentedItem;

/* For @slot of batch @index. */
GraftAugmentedItem graft_augment(GraftBucketedItem bucketed, const GraftOptions *options,
                                 guint64 seed, gint64 index, int slot);
GraftAugmentedItem graft_augment_none(const GraftItem *item);

/* Of @image, which is the item's own or one of its references. */
GraftCrop graft_augmented_crop(const GraftAugmentedItem *self, const GraftImageFile *image,
                               const GraftOptions *options);

char *graft_item_caption(const GraftItem *item, GraftCaptionVariant caption,
                         const GraftOptions *options);

/* Every caption that training may give @item, but for the empty one of caption dropout. */
GStrv graft_item_list_captions(const GraftItem *item, const GraftOptions *options);

/* In the longest of them, before @model cuts it. The model must have its tokenizer. */
int graft_item_count_tokens(const GraftItem *item, const GraftModel *model,
                            const GraftOptions *options);
