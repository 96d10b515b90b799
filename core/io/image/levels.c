#include "io/image/levels.h"

#include <math.h>

#define WEIGHT_STEPS 0x1p22 /* Pillow's weights are fixed-point numbers */

static float
level_of(float value, gboolean rounds)
{
  float level = (value + 1) * 127.5F;
  return rounds ? CLAMP(roundf(level), 0, 255) : level;
}

float *
graft_levels_new(const float *pixels, GraftSize size, int channels, gboolean rounds)
{
  gsize count = (gsize) size.width * size.height;
  float *levels = g_new0(float, 3 * count);

  for (gsize i = 0; i < 3 * count; i++) {
    const float *pixel = pixels + i / 3 * channels;

    levels[i] = level_of(pixel[i % 3], rounds);
    if (channels == 4)
      levels[i] = roundf(255 + (levels[i] - 255) * level_of(pixel[3], TRUE) / 255);
  }
  return levels;
}

/* Keys' kernel (1981), whose slope at 1 is @a. */
static double
cubic(double x, double a)
{
  x = fabs(x);
  if (x < 1)
    return 1 - (a + 3) * x * x + (a + 2) * x * x * x;
  return x < 2 ? a * (x - 1) * (x - 2) * (x - 2) : 0;
}

static double
weight_at(GraftFilter filter, double x)
{
  if (filter == GRAFT_FILTER_LANCZOS)
    return graft_lanczos(x);
  return cubic(x, filter == GRAFT_FILTER_BICUBIC ? -0.5 : -0.75);
}

static int
lobes_of(GraftFilter filter)
{
  return filter == GRAFT_FILTER_LANCZOS ? 3 : 2;
}

static float
to_level(double sum, gboolean rounds)
{
  return rounds ? (float) (int) (CLAMP(sum, 0, 255) + 0.5) : (float) sum;
}

/* The @taps weights of the sources from the first on, which it returns. */
static int
find_weights(GraftFilter filter, double centre, double spread, int length, int taps,
             double *weights)
{
  gboolean antialias = filter != GRAFT_FILTER_ALIASED_BICUBIC;
  int first = (int) ceil(centre - lobes_of(filter) * spread);
  double total = 0;

  for (int i = 0; i < taps; i++) {
    gboolean counts = !antialias || (first + i >= 0 && first + i < length);

    weights[i] = counts ? weight_at(filter, (first + i - centre) / spread) : 0;
    total += weights[i];
  }
  for (int i = 0; antialias && i < taps; i++)
    weights[i] = round(weights[i] / total * WEIGHT_STEPS) / WEIGHT_STEPS;
  return first;
}

/* [lines, @length, 3] → [@side, lines, 3]. Twice scales both axes. */
static float *
resize_and_transpose(const float *from, gint64 lines, int length, int side, GraftFilter filter)
{
  gboolean antialias = filter != GRAFT_FILTER_ALIASED_BICUBIC;
  double step = (double) length / side, spread = antialias ? MAX(step, 1) : 1;
  int taps = 2 * (int) ceil(lobes_of(filter) * spread) + 1;
  g_autofree double *weights = g_new(double, taps);
  float *result = g_new0(float, 3 * lines * side), *to = result;

  for (int place = 0; place < side; place++) {
    int first = find_weights(filter, (place + 0.5) * step - 0.5, spread, length, taps, weights);

    for (const float *line = from; line < from + 3 * lines * length; line += 3L * length) {
      double red = 0, green = 0, blue = 0;

      for (int i = 0; i < taps; i++) {
        const float *pixel = line + 3L * CLAMP(first + i, 0, length - 1);

        red += weights[i] * pixel[0];
        green += weights[i] * pixel[1];
        blue += weights[i] * pixel[2];
      }
      *to++ = to_level(red, antialias);
      *to++ = to_level(green, antialias);
      *to++ = to_level(blue, antialias);
    }
  }
  return result;
}

static float *
transpose(const float *from, gint64 lines, gint64 length)
{
  float *to = g_new0(float, 3 * lines * length);

  for (gint64 i = 0; i < 3 * lines * length; i++)
    to[(i / 3 % length * lines + i / 3 / length) * 3 + i % 3] = from[i];
  return to;
}

/* The order shows in the rounding. Pillow starts with the height if that shrinks far more. */
float *
graft_levels_resize(const float *levels, GraftSize size, GraftSize scaled, GraftFilter filter)
{
  if (size.height - scaled.height <= MAX(2 * (size.width - scaled.width), 0)) {
    g_autofree float *columns =
      resize_and_transpose(levels, size.height, size.width, scaled.width, filter);
    return resize_and_transpose(columns, scaled.width, size.height, scaled.height, filter);
  }

  g_autofree float *columns = transpose(levels, size.height, size.width);
  g_autofree float *rows =
    resize_and_transpose(columns, size.width, size.height, scaled.height, filter);
  g_autofree float *both =
    resize_and_transpose(rows, scaled.height, size.width, scaled.width, filter);
  return transpose(both, scaled.width, scaled.height);
}
