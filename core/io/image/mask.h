/* A mask as it is edited: one level for each pixel, where 255 counts fully. */
#pragma once

#include "io/image/image.h"

typedef struct {
  GraftSize size;
  guint8 levels[]; /* [height, width] */
} GraftMask;

G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftMask, g_free)

GraftMask *graft_mask_new(GraftSize size, guint8 level);

/* The weights in a mask file's @content, in the red channel. If that is black throughout and the
 * opacity varies, they are the opacity, and @is_in_alpha is set. */
GraftImage *graft_mask_decode_weights(GBytes *content, gboolean *is_in_alpha, GError **error);

/* These three scale to @size, bilinearly. The last gives a grey PNG file. */
GraftMask *graft_mask_decode(GBytes *content, GraftSize size, GError **error);
GraftMask *graft_mask_scale(const GraftMask *mask, GraftSize size);
GBytes *graft_mask_encode(const GraftMask *mask, GraftSize size);

typedef struct {
  double x, y;
} GraftPosition;

/* Draws a line with round ends and a smooth edge, in white or, with @erases, in black. Returns the
 * pixels that it may have changed. */
GraftRect graft_mask_stroke(GraftMask *mask, GraftPosition from, GraftPosition to, double radius,
                            gboolean erases);
/* The same for where @levels, of the mask's size, are light. */
void graft_mask_paint(GraftMask *mask, const guint8 *levels, gboolean erases);
void graft_mask_invert(GraftMask *mask);
