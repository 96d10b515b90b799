/* Parts of images, for a model that is to see nothing else. */
#pragma once

#include "io/image/image.h"

/* What @region covers of @image, where @region is in the pixels of a copy of it that has @size. */
GraftImage *graft_image_part(const GraftImage *image, GraftRect region, GraftSize size);

/* Where @levels, which have the size of @image, are light: in the middle of a grey square, with a
 * margin that the model's processor crops. NULL if they are dark throughout. */
GraftImage *graft_image_cut_out(const GraftImage *image, const guint8 *levels);
