#include "vision/cutout.h"

#define GREY 128

GraftImage *
graft_image_part(const GraftImage *image, GraftRect region, GraftSize size)
{
  GraftSize own = image->size;
  gsize left = (gsize) region.left * own.width / size.width,
        top = (gsize) region.top * own.height / size.height;
  gsize width = MAX((gsize) region.width * own.width / size.width, 1),
        height = MAX((gsize) region.height * own.height / size.height, 1);
  GraftImage *part = graft_image_new((GraftSize){(int) width, (int) height, 0});

  for (gsize y = 0; y < height; y++)
    memcpy(part->pixels + 3 * y * width, image->pixels + 3 * ((top + y) * own.width + left),
           3 * width);
  return part;
}

GraftImage *
graft_image_cut_out(const GraftImage *image, const guint8 *levels)
{
  gsize width = image->size.width, left = width, top = image->size.height, right = 0, bottom = 0;

  for (gsize i = 0; i < graft_size_pixels(image->size); i++) {
    if (levels[i] < 128)
      continue;
    left = MIN(left, i % width);
    top = MIN(top, i / width);
    right = MAX(right, i % width + 1);
    bottom = i / width + 1;
  }
  if (right == 0)
    return NULL;

  gsize side = MAX(right - left, bottom - top) * 8 / 7;
  gsize across = (side - (right - left)) / 2, down = (side - (bottom - top)) / 2;
  GraftImage *square = graft_image_new((GraftSize){(int) side, (int) side, 0});

  memset(square->pixels, GREY, 3 * side * side);
  for (gsize y = top; y < bottom; y++)
    for (gsize x = left; x < right; x++)
      if (levels[y * width + x] >= 128)
        memcpy(square->pixels + 3 * ((y - top + down) * side + x - left + across),
               image->pixels + 3 * (y * width + x), 3);
  return square;
}
