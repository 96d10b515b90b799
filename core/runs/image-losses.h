/* Each image's loss, corrected for timestep. Each loss is taken to be the product of a
 * factor for its timestep and one for its image, and both are fitted to all losses so far. Its
 * memory does not grow with the steps. */
#pragma once

#include <glib.h>

typedef struct GraftImageLosses GraftImageLosses;

typedef struct {
  guint seen;
  double relative_loss; /* to the median image's; NaN if it was never seen */
  gboolean stands_out;  /* above the others by more than their spread, and than chance */
} GraftImageLoss;

GraftImageLosses *graft_image_losses_new(void);
void graft_image_losses_free(GraftImageLosses *image_losses);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftImageLosses, graft_image_losses_free)

/* A loss that is not above 0 and finite is ignored. */
void graft_image_losses_add(GraftImageLosses *image_losses, guint64 image, double timestep,
                            double loss);

/* Results are those of the last fit. */
void graft_image_losses_fit(GraftImageLosses *image_losses);
GraftImageLoss graft_image_losses_get(const GraftImageLosses *image_losses, guint64 image);
