/* Scaling by Lanczos' filter with three lobes, widened when shrinking so that nothing aliases. */
#include "io/image/image.h"

#include <math.h>

/* For each result along one axis: the first source that it draws on, and their weights. */
typedef struct {
  gsize taps;
  int *first;
  float *weights; /* [results, taps] */
} Filter;

static void
filter_clear(Filter *filter)
{
  g_free(filter->first);
  g_free(filter->weights);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Filter, filter_clear)

double
graft_lanczos(double x)
{
  if (x == rint(x) || fabs(x) > 3)
    return x == 0;
  return 3 * sin(G_PI * x) * sin(G_PI * x / 3) / (G_PI * G_PI * x * x);
}

/* Results @start to @start + @count, when @source pixels become @scaled. */
static Filter
design_filter(int source, int scaled, int start, int count)
{
  double step = (double) source / scaled, width = MAX(step, 1);
  int taps = MIN((int) ceil(6 * width) + 1, source);
  Filter filter = {taps, g_new0(int, count), g_new0(float, (gsize) count *taps)};

  for (int i = 0; i < count; i++) {
    double centre = (start + i + 0.5) * step - 0.5, sum = 0;
    float *weights = filter.weights + i * filter.taps;

    filter.first[i] = CLAMP((int) ceil(centre - 3 * width), 0, source - taps);
    for (int tap = 0; tap < taps; tap++) {
      weights[tap] = (float) graft_lanczos((filter.first[i] + tap - centre) / width);
      sum += weights[tap];
    }
    for (int tap = 0; tap < taps; tap++)
      weights[tap] /= (float) sum;
  }
  return filter;
}

void
graft_image_crop(const GraftImage *image, GraftCrop crop, float *values)
{
  g_auto(Filter) down =
    design_filter(image->size.height, crop.scaled.height, crop.top, crop.size.height);
  g_auto(Filter) across =
    design_filter(image->size.width, crop.scaled.width, crop.left, crop.size.width);
  gsize stride = (gsize) image->size.width * 3;
  g_autofree float *line = g_new(float, stride);

  for (int row = 0; row < crop.size.height; row++) {
    memset(line, 0, stride * sizeof(float));
    for (gsize tap = 0; tap < down.taps; tap++) {
      const guint8 *source = image->pixels + (down.first[row] + tap) * stride;
      float weight = down.weights[row * down.taps + tap];

      for (gsize i = 0; i < stride; i++)
        line[i] += weight * (float) source[i];
    }

    for (int column = 0; column < crop.size.width; column++) {
      int from = crop.flip ? crop.size.width - 1 - column : column;
      float sums[3] = {0};

      for (gsize tap = 0; tap < across.taps; tap++)
        for (int c = 0; c < 3; c++)
          sums[c] +=
            across.weights[from * across.taps + tap] * line[(across.first[from] + tap) * 3 + c];
      for (int c = 0; c < 3; c++)
        *values++ = CLAMP(sums[c], 0, 255) / 127.5F - 1;
    }
  }
}

GraftImage *
graft_image_scale(const GraftImage *image, GraftSize size)
{
  g_autofree float *values = g_new(float, 3 * graft_size_pixels(size));

  graft_image_crop(image, (GraftCrop){.scaled = size, .size = size}, values);
  return graft_image_from_floats(values, size);
}

/* Scaling the colours on white weighs each by its opacity, so that hidden ones do not bleed. */
void
graft_image_crop_with_alpha(const GraftImage *image, const GraftImage *opacity, GraftCrop crop,
                            float *values)
{
  gsize count = graft_size_pixels(crop.size);
  g_autofree float *colours = g_new0(float, 3 * count), *alphas = g_new0(float, 3 * count);

  graft_image_crop(image, crop, colours);
  graft_image_crop(opacity, crop, alphas);
  for (gsize i = 0; i < count; i++) {
    float alpha = (alphas[3 * i] + 1) / 2;

    for (gsize c = 3 * i; c < 3 * i + 3; c++)
      *values++ = alpha < 0.5F / 255 ? -1 : MAX(1 + (colours[c] - 1) / alpha, -1);
    *values++ = alphas[3 * i];
  }
}
