/* Shows a profile, the costliest operation first. */
#include "cli.h"

#include <stdio.h>

typedef struct {
  int kind;
  gboolean backward;
  GraftCost cost;
} Row;

/* By time, or without times by bytes. */
static int
compare_rows(const void *a, const void *b)
{
  const GraftCost *first = &((const Row *) a)->cost, *second = &((const Row *) b)->cost;
  double difference = first->seconds != second->seconds ? first->seconds - second->seconds
                                                        : first->bytes - second->bytes;
  return (difference < 0) - (difference > 0);
}

static GArray *
list_rows(const GraftProfile *profile)
{
  GArray *rows = g_array_new(FALSE, FALSE, sizeof(Row));

  for (int kind = 0; kind < GRAFT_PROFILE_KINDS; kind++)
    for (int backward = 0; backward < 2; backward++)
      if (profile->costs[kind][backward].calls > 0)
        g_array_append_vals(rows, &(Row){kind, backward, profile->costs[kind][backward]}, 1);
  g_array_sort(rows, compare_rows);
  return rows;
}

json_t *
profile_to_json(const GraftProfile *profile)
{
  g_autoptr(GArray) rows = list_rows(profile);
  json_t *list = json_array();

  GRAFT_FOR_ELEMENTS (const Row, row, rows)
    json_array_append_new(
      list, json_pack("{s:s, s:b, s:I, s:f, s:I, s:o}", "operation", graft_profile_name(row->kind),
                      "backward", row->backward, "calls", (json_int_t) row->cost.calls, "flops",
                      row->cost.flops, "bytes", (json_int_t) row->cost.bytes, "seconds",
                      row->cost.seconds > 0 ? json_real(row->cost.seconds) : json_null()));
  return list;
}

void
print_profile(const GraftProfile *profile)
{
  g_autoptr(GArray) rows = list_rows(profile);
  double total = 0;

  GRAFT_FOR_ELEMENTS (const Row, row, rows)
    total += row->cost.seconds;
  printf("\n%-28s%10s%10s%10s", _("Operation"), _("Calls"), "GFLOP", "GB");
  if (total > 0)
    printf("%10s%7s%10s%8s", "s", "%", "GFLOP/s", "GB/s");
  putchar('\n');

  GRAFT_FOR_ELEMENTS (const Row, row, rows) {
    GraftCost cost = row->cost;

    printf("%-18s%-10s%10" G_GUINT64_FORMAT "%10.1f%10.2f", graft_profile_name(row->kind),
           row->backward ? "backward" : "forward", cost.calls, cost.flops / 1e9, cost.bytes / 1e9);
    if (cost.seconds > 0)
      printf("%10.3f%7.1f%10.1f%8.1f", cost.seconds, 100 * cost.seconds / total,
             cost.flops / 1e9 / cost.seconds, cost.bytes / 1e9 / cost.seconds);
    putchar('\n');
  }
}
