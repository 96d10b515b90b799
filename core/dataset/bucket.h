/* The sizes that images are trained at, and the part of each that training sees. */
#pragma once

#include "base/random.h"
#include "io/image/image.h"

/* The size nearest to @image in shape, of those that cover about @resolution² pixels and are at
 * most four times as long as wide. */
GraftSize graft_bucket_for(GraftSize image, int resolution);

/* Scales @image to just cover @bucket. The window lies at a random place from @rng, or in the
 * middle if that is NULL. */
GraftCrop graft_bucket_crop(GraftSize image, GraftSize bucket, const GraftRandom *rng);

/* Where @rect of an image lies once that is scaled @from one size @to another. */
GraftRect graft_rect_scale(GraftRect rect, GraftSize from, GraftSize to);

/* @crop, or all of @image if there is none. */
static inline GraftRect
graft_rect_or_whole(GraftRect crop, GraftSize image)
{
  return crop.width > 0 ? crop : (GraftRect){0, 0, image.width, image.height};
}

static inline GraftSize
graft_rect_size(GraftRect rect)
{
  return (GraftSize){rect.width, rect.height, 0};
}

/* As graft_bucket_crop(), as if there were only @region of the image. A random window holds as
 * much of the optional @subject as any can. */
GraftCrop graft_bucket_crop_within(GraftSize image, GraftRect region, GraftRect subject,
                                   GraftSize bucket, const GraftRandom *rng);

/* The share of @image that such a crop shows. Below the limit, people are told. */
double graft_bucket_kept(GraftSize image, GraftSize bucket);
#define GRAFT_LEAST_KEPT (2.0 / 3)

static inline GraftSize
graft_size_round_down(GraftSize size, int multiple)
{
  return (GraftSize){MAX(size.width / multiple, 1) * multiple,
                     MAX(size.height / multiple, 1) * multiple, size.frames};
}

/* In pixels, over all frames. */
static inline GraftSize
graft_size_larger(GraftSize a, GraftSize b)
{
  return graft_size_pixels(a) >= graft_size_pixels(b) ? a : b;
}

static inline gboolean
graft_size_equal(GraftSize a, GraftSize b)
{
  return a.width == b.width && a.height == b.height && a.frames == b.frames;
}
