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

static void
make_thumbnail(const GraftImage *image, GraftCrop crop, float *values)
{
  int pixels = (int) graft_size_pixels(crop.size);
  float mean[3] = {0};

  graft_image_crop(image, crop, values);
  for (int i = 0; i < 3 * pixels; i++)
    mean[i % 3] += values[i] / (float) pixels;
  for (int i = 0; i < 3 * pixels; i++)
    values[i] -= mean[i % 3];
  graft_normalise(values, 3 * pixels, 0.25F);
}

void
graft_appearance_measure(const GraftImage *image, GraftAppearance *self)
{
  GraftSize size = {GRAFT_THUMBNAIL_SIDE, GRAFT_THUMBNAIL_SIDE, 0};
  gssize down = 3L * image->size.width, directions[] = {3, down, down + 3, down - 3};

  /* A camera that shakes blurs one direction only. */
  self->sharpness = 1;
  for (gsize i = 0; i < G_N_ELEMENTS(directions); i++)
    self->sharpness = fminf(self->sharpness, find_sharpness(image, directions[i]));

  make_thumbnail(image, (GraftCrop){.scaled = size, .size = size}, self->thumbnail);
}

void
graft_composition_measure(const GraftImage *image, gboolean mirrors, float *values)
{
  const int side = GRAFT_COMPOSITION_SIDE;
  double shorter = MIN(image->size.width, image->size.height);
  int left = (int) lround(side * (image->size.width / shorter - 1) / 2),
      top = (int) lround(side * (image->size.height / shorter - 1) / 2);
  GraftCrop crop = {
    {side + 2 * left, side + 2 * top, 0}, {side, side, 0}, left, top, .flip = mirrors};

  make_thumbnail(image, crop, values);
}
