/* Compares images with a dataset, by the cosines between DINOv2's class tokens. It is slow, and
 * belongs on a worker thread. docs/likeness.md says what the figures mean. */
#pragma once

#include "dataset/collection.h"
#include "vision/embedder.h"

#define GRAFT_MOST_SCORED_IMAGES                                  \
  256 /* of a larger dataset, so many are taken at even intervals \
       */

typedef struct GraftScorer GraftScorer;

/* What the dataset's own images score, each against the others. NaN if there are too few. */
typedef struct {
  int images, masked;
  float low, high;  /* most of their likenesses lie between these */
  float copy_limit; /* an image with this similarity to one of them copies it */
  float variety;
} GraftDatasetScore;

/* Embeds the images of @dataset, or finds them in the cache. Both must outlive the scorer. */
GraftScorer *graft_scorer_new(GraftEmbedder *embedder, const GraftCollection *dataset,
                              const GraftProgress *progress, GError **error);
void graft_scorer_free(GraftScorer *scorer);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftScorer, graft_scorer_free)

GraftDatasetScore graft_scorer_dataset(const GraftScorer *scorer);
GraftDigest graft_scorer_digest(const GraftScorer *scorer); /* of all that shapes the scores */

typedef struct {
  float likeness;                /* to the images of the concept that it is most like, on average */
  const GraftImageFile *nearest; /* the one image that it is most like as a whole… */
  float similarity;              /* …and by how much */
} GraftImageScore;

/* @embedding [width] gets that of the whole image, with length 1. */
gboolean graft_scorer_score(const GraftScorer *scorer, const char *path, GraftImageScore *score,
                            float *embedding, GError **error);

/* 1 less the mean cosine between those of @embeddings [count, width] that are in different @groups.
 * Without @groups, each is in its own. NaN if there is no such pair. */
float graft_measure_variety(const float *embeddings, guint count, int width, const guint *groups);
