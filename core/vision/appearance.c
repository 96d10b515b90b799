#include "vision/appearance.h"

#include "base/array.h"
#include "base/quantile.h"
#include "vision/vectors.h"

#define TILE 32
#define REACH 6          /* in pixels either way, which spans even a blurred edge */
#define FAINTEST_EDGE 16 /* in levels; below it lie grain and noise */
#define SHARPEST_SHARE 0.05

/* The largest steps of a tile's green channel in one direction, over 1 pixel either way and over
 * REACH. */
typedef struct {
  int near, far;
} Edge;

static Edge
measure_tile(const guint8 *corner, gssize stride, gssize direction)
{
  Edge edge = {0};

  for (const guint8 *row = corner; row < corner + TILE * stride; row += stride) {
    for (const guint8 *green = row + 1; green < row + 3L * TILE; green += 3) {
      edge.near = MAX(edge.near, abs(green[direction] - green[-direction]));
      edge.far = MAX(edge.far, abs(green[REACH * direction] - green[-REACH * direction]));
    }
  }
  return edge;
}

/* A clean edge takes its whole step at once, whatever its contrast. Only the sharpest of the strong
 * edges count, so a soft background does no harm. */
static float
find_sharpness(const GraftImage *image, gssize direction)
{
  g_autoptr(GArray) edges = g_array_new(FALSE, FALSE, sizeof(Edge));
  g_autoptr(GArray) shares = g_array_new(FALSE, FALSE, sizeof(float));
  gssize stride = 3L * image->size.width;
  int strong = FAINTEST_EDGE;

  for (gssize top = REACH; top + TILE + REACH <= image->size.height; top += TILE) {
    for (gssize left = REACH; left + TILE + REACH <= image->size.width; left += TILE) {
      Edge edge = measure_tile(image->pixels + top * stride + 3 * left, stride, direction);

      strong = MAX(strong, edge.far / 4);
      g_array_append_val(edges, edge);
    }
  }
  GRAFT_FOR_ELEMENTS (const Edge, edge, edges)
    if (edge->far >= strong)
      g_array_append_vals(shares, &(float){(float) edge->near / (float) edge->far}, 1);
  return shares->len > 0
           ? graft_quantile(&g_array_index(shares, float, 0), shares->len, 1 - SHARPEST_SHARE)
           : 1;
}

void
graft_appearance_measure(const GraftImage *image, GraftAppearance *self)
{
  GraftSize size = {GRAFT_THUMBNAIL_SIDE, GRAFT_THUMBNAIL_SIDE, 0};
  gssize down = 3L * image->size.width, directions[] = {3, down, down + 3, down - 3};
  float mean[3] = {0};

  /* A camera that shakes blurs one direction only. */
  self->sharpness = 1;
  for (gsize i = 0; i < G_N_ELEMENTS(directions); i++)
    self->sharpness = fminf(self->sharpness, find_sharpness(image, directions[i]));

  graft_image_crop(image, (GraftCrop){.scaled = size, .size = size}, self->thumbnail);
  for (int i = 0; i < GRAFT_THUMBNAIL_VALUES; i++)
    mean[i % 3] += self->thumbnail[i] / (float) graft_size_pixels(size);
  for (int i = 0; i < GRAFT_THUMBNAIL_VALUES; i++)
    self->thumbnail[i] -= mean[i % 3];
  graft_normalise(self->thumbnail, GRAFT_THUMBNAIL_VALUES, 0.25F);
}
