/* Finds the images that a person should look at before training: near-duplicates, blurred ones and
 * outliers. What it measures is cached by content, so a second review is quick. */
#pragma once

#include "dataset/dataset.h"
#include "vision/embedder.h"

typedef enum {
  GRAFT_FLAG_NEAR_DUPLICATE = 1 << 0, /* every image of a group has this, the best one too */
  GRAFT_FLAG_BLURRED = 1 << 1,
  GRAFT_FLAG_OUTLIER = 1 << 2,
} GraftFlag;

typedef struct GraftReview GraftReview;

struct GraftReview {
  const GraftImageFile *image; /* a video is judged by its first frame */
  int concept;                 /* from 0; an outlier is unlike the others of its concept */

  /* The review fills in the rest. */
  guint flags;
  gboolean is_unreadable;  /* it has changed since the scan, and so has no flags */
  const GraftReview *best; /* of its near-duplicates, which may be itself; or NULL */
  float sharpness;         /* from 0 to 1 */
  float likeness, usual;   /* its mean cosine with its concept's images, and their median */
};

/* Without an @embedder it finds no outliers, and no copies that are cropped. */
gboolean graft_review_images(GraftReview *reviews, guint count, GraftEmbedder *embedder,
                             const GraftProgress *progress, GError **error);

const char *graft_flag_name(GraftFlag flag); /* for scripts */

/* A sentence that says why @review has @flag. */
char *graft_review_reason(const GraftReview *review, GraftFlag flag);
