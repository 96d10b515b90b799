/* Similar vectors lie on the same side of the mean in most of their channels. So after sorting by
 * those sides, for a random choice of channels, they are likely to be neighbours (Charikar, 2002).
 * Several choices make that nearly certain, and dense clusters cost no more than sparse ones. */
#include "vision/similar.h"

#include "vision/vectors.h"

#define SORTINGS 32
#define NEIGHBOURS 16
#define CHANNELS 32

typedef struct {
  guint32 sides;
  guint index;
} Signature;

guint
graft_group_of(guint *groups, guint index)
{
  while (groups[index] != index)
    index = groups[index] = groups[groups[index]];
  return index;
}

static int
compare_signatures(const void *a, const void *b)
{
  const Signature *first = a, *second = b;

  if (first->sides != second->sides)
    return first->sides < second->sides ? -1 : 1;
  return first->index < second->index ? -1 : 1;
}

static void
sort_by_sides(Signature *order, const float *vectors, guint count, int width, const float *mean,
              GRand *random)
{
  int channels[CHANNELS];

  for (int i = 0; i < CHANNELS; i++)
    channels[i] = g_rand_int_range(random, 0, width);
  for (guint v = 0; v < count; v++) {
    order[v] = (Signature){0, v};
    for (int i = 0; i < CHANNELS; i++)
      order[v].sides =
        order[v].sides << 1 | (vectors[(gsize) v * width + channels[i]] > mean[channels[i]]);
  }
  qsort(order, count, sizeof *order, compare_signatures);
}

void
graft_join_similar(const float *vectors, guint count, int width, float threshold, guint *groups)
{
  g_autofree float *mean = g_new0(float, width);
  g_autofree Signature *order = g_new(Signature, count);
  g_autoptr(GRand) random = g_rand_new_with_seed(0);

  for (guint v = 0; v < count; v++)
    graft_accumulate(mean, vectors + (gsize) v * width, 1 / (float) count, width);
  for (int sorting = 0; count > 1 && sorting < SORTINGS; sorting++) {
    sort_by_sides(order, vectors, count, width, mean, random);
    for (guint i = 0; i < count; i++) {
      for (guint j = i + 1; j < MIN(count, i + 1 + NEIGHBOURS); j++) {
        gsize a = order[i].index, b = order[j].index;
        guint first = graft_group_of(groups, a), second = graft_group_of(groups, b);

        if (first != second &&
            graft_dot(vectors + a * width, vectors + b * width, width) >= threshold)
          groups[MAX(first, second)] = MIN(first, second);
      }
    }
  }
}
