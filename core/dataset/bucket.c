#include "dataset/bucket.h"

#include <math.h>

#define MAX_ASPECT 4

GraftSize
graft_bucket_for(GraftSize image, int resolution)
{
  double aspect = fabs(log((double) image.width / image.height)), miss = aspect;
  int step = 8, longer = resolution, shorter = resolution;

  /* 64 from 512 px up, where models were trained so; finer below, so that shapes still differ. */
  while (step < 64 && step * 16 <= resolution)
    step *= 2;

  for (int side = resolution / step * step; side >= step; side -= step) {
    int most = MIN(resolution * resolution / side, MAX_ASPECT * side) / step * step;

    for (int other = most; other > side && other * side * 8 >= resolution * resolution * 7;
         other -= step) {
      if (fabs(log((double) other / side) - aspect) < miss) {
        miss = fabs(log((double) other / side) - aspect);
        longer = other;
        shorter = side;
      }
    }
  }
  return image.width >= image.height ? (GraftSize){longer, shorter, 0}
                                     : (GraftSize){shorter, longer, 0};
}

static int
scale_edge(int edge, int from, int to)
{
  return (int) round((double) edge * to / from);
}

GraftRect
graft_rect_scale(GraftRect rect, GraftSize from, GraftSize to)
{
  int left = scale_edge(rect.left, from.width, to.width),
      top = scale_edge(rect.top, from.height, to.height);

  return (GraftRect){left, top, scale_edge(rect.left + rect.width, from.width, to.width) - left,
                     scale_edge(rect.top + rect.height, from.height, to.height) - top};
}

typedef struct {
  int start, length;
} Span;

/* Where a @window starts along one @axis of an image that is @whole long. Rounding may leave
 * @region a pixel short. */
static int
place_window(int window, int whole, Span region, Span subject, const GraftRandom *rng, int axis)
{
  int low = MIN(region.start, whole - window), high = low + MAX(region.length - window, 0);

  if (rng == NULL)
    return low + (high - low) / 2;
  if (subject.length > 0) {
    int at_end = subject.start + subject.length - window;
    int first = CLAMP(MIN(subject.start, at_end), low, high);

    high = CLAMP(MAX(subject.start, at_end), low, high);
    low = first;
  }
  return low + (int) graft_random_below(*rng, axis, high - low + 1);
}

GraftCrop
graft_bucket_crop_within(GraftSize image, GraftRect region, GraftRect subject, GraftSize bucket,
                         const GraftRandom *rng)
{
  double scale = MAX((double) bucket.width / region.width, (double) bucket.height / region.height);
  GraftSize scaled = {(int) MIN(round(image.width * scale), 1e9),
                      (int) MIN(round(image.height * scale), 1e9), 0};

  region = graft_rect_scale(region, image, scaled);
  subject = graft_rect_scale(subject, image, scaled);
  return (GraftCrop){
    .scaled = scaled,
    .size = bucket,
    .left = place_window(bucket.width, scaled.width, (Span){region.left, region.width},
                         (Span){subject.left, subject.width}, rng, 0),
    .top = place_window(bucket.height, scaled.height, (Span){region.top, region.height},
                        (Span){subject.top, subject.height}, rng, 1),
  };
}

GraftCrop
graft_bucket_crop(GraftSize image, GraftSize bucket, const GraftRandom *rng)
{
  return graft_bucket_crop_within(image, (GraftRect){0, 0, image.width, image.height},
                                  (GraftRect){0}, bucket, rng);
}

double
graft_bucket_kept(GraftSize image, GraftSize bucket)
{
  double ratio = (double) image.width * bucket.height / image.height / bucket.width;
  return MIN(ratio, 1 / ratio);
}
