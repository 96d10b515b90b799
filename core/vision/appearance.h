/* What an image looks like, measured without a model. */
#pragma once

#include "io/image/image.h"

#define GRAFT_APPEARANCE_SIDE 512 /* the shorter side that a larger image is judged at */
#define GRAFT_THUMBNAIL_SIDE 16
#define GRAFT_THUMBNAIL_VALUES (3 * GRAFT_THUMBNAIL_SIDE * GRAFT_THUMBNAIL_SIDE)

typedef struct {
  float sharpness; /* of its sharpest parts: 1 for clean edges or none, 0.4 for a blur of σ = 2 */
  float thumbnail[GRAFT_THUMBNAIL_VALUES]; /* without its mean colour; of length 1, or 0 if flat */
} GraftAppearance;

void graft_appearance_measure(const GraftImage *image, GraftAppearance *appearance);

#define GRAFT_COMPOSITION_SIDE 8
#define GRAFT_COMPOSITION_VALUES (3 * GRAFT_COMPOSITION_SIDE * GRAFT_COMPOSITION_SIDE)

/* Such a thumbnail of the middle square, so coarse that a small shift hardly changes it. */
void graft_composition_measure(const GraftImage *image, gboolean mirrors, float *values);
