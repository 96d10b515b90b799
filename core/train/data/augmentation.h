/* One picture as one step sees it: its crop and the wording of its caption. Each comes from a fixed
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
} GraftWording;

typedef struct {
  GraftShowing showing;
  int variant; /* of its crop; below 0 for the middle, unmirrored */
  GraftWording wording;
} GraftPick;

/* For @slot of batch @index. */
GraftPick graft_pick_draw(GraftShowing showing, const GraftOptions *options, guint64 seed,
                          gint64 index, int slot);
GraftPick graft_pick_plain(const GraftItem *item);

/* Of @picture, which is the pick's own or one of its references. */
GraftCrop graft_pick_crop(const GraftPick *pick, const GraftPicture *picture,
                          const GraftOptions *options);

char *graft_item_caption(const GraftItem *item, GraftWording wording, const GraftOptions *options);

/* Every caption that training may give @item, but for the empty one of caption dropout. */
GStrv graft_item_list_captions(const GraftItem *item, const GraftOptions *options);

/* In the longest of them, before @model cuts it. The model must have its tokenizer. */
int graft_item_count_tokens(const GraftItem *item, const GraftModel *model,
                            const GraftOptions *options);
