#include "base/random.h"

#include <math.h>

/* Element @index of the SplitMix64 sequence that starts at @key. */
static guint64
mix(guint64 key, guint64 index)
{
  guint64 bits = key + (index + 1) * G_GUINT64_CONSTANT(0x9e3779b97f4a7c15);
  bits = (bits ^ (bits >> 30)) * G_GUINT64_CONSTANT(0xbf58476d1ce4e5b9);
  bits = (bits ^ (bits >> 27)) * G_GUINT64_CONSTANT(0x94d049bb133111eb);
  return bits ^ (bits >> 31);
}

GraftRandom
graft_random(guint64 seed, GraftPurpose purpose, guint64 when, guint64 which)
{
  return (GraftRandom){mix(mix(mix(mix(seed, 0), purpose), when), which)};
}

double
graft_random_uniform(GraftRandom rng, guint64 index)
{
  return (double) (mix(rng.key, index) >> 11) * 0x1p-53;
}

guint
graft_random_below(GraftRandom rng, guint64 index, guint limit)
{
  return (guint) (graft_random_uniform(rng, index) * limit);
}

/* Box and Muller's transform: two uniform values give two normal ones. */
void
graft_random_normals(GraftRandom rng, float *values, gsize count)
{
  for (gsize i = 0; i < count; i += 2) {
    double radius = sqrt(-2 * log(1 - graft_random_uniform(rng, i)));
    double angle = 2 * G_PI * graft_random_uniform(rng, i + 1);

    values[i] = (float) (radius * cos(angle));
    if (i + 1 < count)
      values[i + 1] = (float) (radius * sin(angle));
  }
}

void
graft_random_shuffle(GraftRandom rng, guint *items, guint count)
{
  for (guint i = 1; i < count; i++) {
    guint other = graft_random_below(rng, i, i + 1);
    guint item = items[i];

    items[i] = items[other];
    items[other] = item;
  }
}
