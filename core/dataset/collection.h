/* All that a run learns from: the images of its concepts, each with its captions, its buckets and
 * its share of an epoch. */
#pragma once

#include "dataset/concept.h"
#include "dataset/dataset.h"

/* An image within its concept. The same file may be in several. */
typedef struct {
  const GraftImageFile *image;
  const GraftConcept *concept;
  int repeats;

  /* Set by graft_collection_prepare(). */
  GStrv lines;         /* its captions before the trigger word: at least one */
  const char *trigger; /* or NULL */
  int n_buckets;
  GraftSize buckets[GRAFT_MAX_RESOLUTIONS]; /* rising */
  int multiple;                             /* of their sides */
  float rate;                               /* of a video: as in GraftCrop */
  GraftTrim span; /* of a video: the frames that its trim leaves, at that rate */
  gboolean held_out;
} GraftItem;

typedef struct {
  GPtrArray *concepts;  /* GraftConcept */
  GPtrArray *datasets;  /* GraftDataset, one for each concept */
  GPtrArray *items;     /* GraftItem, by concept and path */
  GPtrArray *generated; /* GraftImageFile: squares that the model generates; they are items too */
  const GraftDatasetFormat *format; /* of its only dataset; NULL for plain folders */
  /* Set by graft_collection_prepare(). */
  GraftSize largest; /* bucket */
  int held_out;      /* images, without their copies */
} GraftCollection;

GraftCollection *graft_collection_new(void);
void graft_collection_free(GraftCollection *collection);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftCollection, graft_collection_free)

/* Takes both. Only the first @most images become items. */
void graft_collection_add(GraftCollection *collection, GraftConcept *concept, GraftDataset *dataset,
                          guint most);

/* Adds @count images that have no file yet. */
void graft_collection_add_generated(GraftCollection *collection, guint count);

/* Refuses a concept without images, or with text that cannot be decoded. */
gboolean graft_collection_check(const GraftCollection *collection, GError **error);

/* The defaults for all concepts. The texts must outlive the use of the collection. */
typedef struct {
  const char *prompt, *trigger; /* or NULL */
  gboolean splits_lines;        /* each line of a caption is a variant */
  gboolean takes_first_line;    /* and no other */
  GraftResolutions resolutions;
  int multiple; /* of a bucket's sides, if 8 is not enough */
  int hold_out; /* images; below 0, a tenth of 20 or more, up to 8, or as the format says */
  guint64 seed;
  GraftFrameBuckets lengths; /* of clips */
  float rate;                /* of their frames, as in GraftCrop */
  const char *instruction;   /* the template for a format's captions, or NULL */
} GraftCollectionSettings;

/* Gives each item its captions and buckets, and sets some aside for validation. */
gboolean graft_collection_prepare(GraftCollection *collection, GraftCollectionSettings settings,
                                  GError **error);

/* The items that the validation loss is measured on: those held out, or else up to @most others. */
GPtrArray *graft_collection_list_validation(const GraftCollection *collection, guint most);

gboolean graft_collection_has_masks(const GraftCollection *collection);

/* Whether @reference has the shape of the item's image, so that one crop suits both. */
gboolean graft_item_is_shaped_like(const GraftItem *item, const GraftImageFile *reference);

/* The size of @reference while the item is shown at @bucket. One of another shape keeps that, in no
 * more pixels than @bucket has. */
GraftSize graft_item_reference_size(const GraftItem *item, const GraftImageFile *reference,
                                    GraftSize bucket);

/* The window on @image, which is the item's own or one of its references, while the item is shown
 * at @bucket. It lies within the user's crop: in the middle, or at a random place from @rng. */
GraftCrop graft_item_crop(const GraftItem *item, const GraftImageFile *image, GraftSize bucket,
                          gboolean follows_mask, const GraftRandom *rng);

/* Covers what training sees of an item, but not its name. */
GraftDigest graft_item_digest(const GraftItem *item, GraftDigest before);
GraftDigest graft_collection_digest(const GraftCollection *collection);

static inline GraftSize
graft_item_bucket(const GraftItem *item)
{
  return item->buckets[item->n_buckets - 1];
}
