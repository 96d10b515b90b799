#include "device/ranges.h"

#define RANGE(ranges, i) (((SimRange *) (void *) (ranges)->data)[i])

/* A kernel walks through a few buffers at once, so most additions extend a recent range. */
#define RECENT 4

GArray *
sim_ranges_new(void)
{
  return g_array_new(FALSE, FALSE, sizeof(SimRange));
}

void
sim_ranges_add(GArray *ranges, guint64 start, gsize size)
{
  SimRange added = {start, start + size};

  if (size == 0)
    return;
  for (guint back = 1; back <= MIN(ranges->len, RECENT); back++) {
    SimRange *range = &RANGE(ranges, ranges->len - back);

    if (added.start <= range->end && range->start <= added.end) {
      *range = (SimRange){MIN(range->start, added.start), MAX(range->end, added.end)};
      return;
    }
  }
  g_array_append_val(ranges, added);
}

static int
compare_starts(const void *a, const void *b)
{
  const SimRange *first = a, *second = b;

  return (first->start > second->start) - (first->start < second->start);
}

void
sim_ranges_tidy(GArray *ranges)
{
  guint kept = 0;

  g_array_sort(ranges, compare_starts);
  for (guint i = 0; i < ranges->len; i++) {
    if (kept > 0 && RANGE(ranges, i).start <= RANGE(ranges, kept - 1).end)
      RANGE(ranges, kept - 1).end = MAX(RANGE(ranges, kept - 1).end, RANGE(ranges, i).end);
    else
      RANGE(ranges, kept++) = RANGE(ranges, i);
  }
  g_array_set_size(ranges, kept);
}

guint64
sim_ranges_meet(const GArray *first, const GArray *second)
{
  for (guint i = 0, j = 0; i < first->len && j < second->len;) {
    if (RANGE(first, i).end <= RANGE(second, j).start)
      i++;
    else if (RANGE(second, j).end <= RANGE(first, i).start)
      j++;
    else
      return MAX(RANGE(first, i).start, RANGE(second, j).start);
  }
  return 0;
}
