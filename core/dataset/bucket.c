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

GraftCrop
graft_bucket_crop(GraftSize image, GraftSize bucket, const GraftRandom *rng)
{
  double scale = MAX((double) bucket.width / image.width, (double) bucket.height / image.height);
  GraftSize scaled = {(int) MIN(round(image.width * scale), 1e9),
                      (int) MIN(round(image.height * scale), 1e9), 0};
  int spare_x = scaled.width - bucket.width, spare_y = scaled.height - bucket.height;

  return (GraftCrop){
    .scaled = scaled,
    .size = bucket,
    .left = rng != NULL ? (int) graft_random_below(*rng, 0, spare_x + 1) : spare_x / 2,
    .top = rng != NULL ? (int) graft_random_below(*rng, 1, spare_y + 1) : spare_y / 2,
  };
}

double
graft_bucket_kept(GraftSize image, GraftSize bucket)
{
  double ratio = (double) image.width * bucket.height / image.height / bucket.width;
  return MIN(ratio, 1 / ratio);
}
