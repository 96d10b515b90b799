/* Colour jitter with DreamZero's strengths: four changes, in a random order. */
#include "dataset/robot/private.h"

#include <math.h>

enum { BRIGHTNESS, CONTRAST, SATURATION, HUE, N_CHANGES };

static float
grey_of(const float *pixel)
{
  return 0.299F * pixel[0] + 0.587F * pixel[1] + 0.114F * pixel[2];
}

/* Away from black, from the mean grey, or from each pixel's own grey. */
static void
blend(float *pixels, gsize count, guint change, float factor)
{
  double mean = 0;

  for (gsize i = 0; change == CONTRAST && i < count; i++)
    mean += grey_of(pixels + 3 * i) / (double) count;
  for (float *pixel = pixels; pixel < pixels + 3 * count; pixel += 3) {
    float from = change == SATURATION ? grey_of(pixel) : (float) mean;

    for (int c = 0; c < 3; c++)
      pixel[c] = CLAMP(from + factor * (pixel[c] - from), 0, 1);
  }
}

/* By @sixths of the circle, keeping the highest and the lowest channel. */
static void
turn_hue(float *pixel, float sixths)
{
  int top = pixel[0] >= pixel[1] && pixel[0] >= pixel[2] ? 0 : 1 + (pixel[2] > pixel[1]);
  float high = pixel[top], next = pixel[(top + 1) % 3], last = pixel[(top + 2) % 3];
  float chroma = high - MIN(next, last);

  if (chroma <= 0)
    return;

  float hue = 2 * (float) top + (next - last) / chroma + sixths;
  for (int c = 0; c < 3; c++) {
    float distance = fabsf(hue - 2 * (float) c);

    distance = MIN(distance, 6 - distance);
    pixel[c] = high - chroma * CLAMP(distance - 1, 0, 1);
  }
}

void
graft_jitter_colours(float *pixels, gsize count, GraftRandom rng)
{
  static const float strengths[N_CHANGES] = {0.3F, 0.4F, 0.5F, 0.08F};
  guint order[N_CHANGES] = {BRIGHTNESS, CONTRAST, SATURATION, HUE};

  graft_random_shuffle(rng, order, N_CHANGES);
  for (gsize i = 0; i < 3 * count; i++)
    pixels[i] = (pixels[i] + 1) / 2;
  for (int k = 0; k < N_CHANGES; k++) {
    float amount = strengths[order[k]] * (float) (2 * graft_random_uniform(rng, 8 + order[k]) - 1);

    if (order[k] != HUE)
      blend(pixels, count, order[k], 1 + amount);
    for (gsize i = 0; order[k] == HUE && i < count; i++)
      turn_hue(pixels + 3 * i, 6 * amount);
  }
  for (gsize i = 0; i < 3 * count; i++)
    pixels[i] = 2 * pixels[i] - 1;
}
