/* One row times a matrix. Memory bounds it, so the matrix is read once, where and as it is stored,
 * and widened in registers. */
#include "cpu/kernels/kernels.h"

#define ROWS 4L           /* of b that are read side by side */
#define TASK (64L * 1024) /* elements of b that a thread takes at a time */

/* @count is ROWS or 1, and it and @type are constants once this is inlined. */
INLINE void
multiply_rows(const Matmul *p, GraftDataType type, gint64 first, int count)
{
  Stored b = stored_at((Stored){p->b.data, type, p->b.stride}, first, 0);
  gint64 whole = p->k / LANES * LANES;
  Vec sums[ROWS] = {0};

  for (gint64 i = 0; i < whole; i += LANES) {
#pragma GCC unroll 4
    for (int row = 0; row < count; row++) {
      __builtin_prefetch(stored_at(b, row + 2 * ROWS, i).data);
      sums[row] += load(p->a + i) * load_stored(stored_at(b, row, i), LANES);
    }
  }
  for (int row = 0; row < count; row++) {
    if (whole < p->k)
      sums[row] +=
        load_n(p->a + whole, p->k - whole) * load_stored(stored_at(b, row, whole), p->k - whole);
    p->c[first + row] =
      p->scale * total(sums[row]) + ((p->addend.first != NULL ? p->addend.first[first + row] : 0) +
                                     (p->bias != NULL ? p->bias[first + row] : 0));
  }
}

INLINE void
multiply_range(const Matmul *p, GraftDataType type, gint64 row, gint64 end)
{
  for (; row + ROWS <= end; row += ROWS)
    multiply_rows(p, type, row, ROWS);
  for (; row < end; row++)
    multiply_rows(p, type, row, 1);
}

static void
run_task(const void *data, gint64 begin, gint64 end, int thread)
{
  const Matmul *p = data;

  if (p->b.type == GRAFT_BF16)
    multiply_range(p, GRAFT_BF16, begin, end);
  else if (p->b.type == GRAFT_F16)
    multiply_range(p, GRAFT_F16, begin, end);
  else
    multiply_range(p, GRAFT_F32, begin, end);
}

void
multiply_vector(const Matmul *p, GraftThreadPool *pool)
{
  graft_thread_pool_run(pool, p->n, graft_round_up(graft_divide_up(TASK, p->k), LINE), run_task, p);
}
