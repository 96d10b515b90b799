/* Fetches a block of a matrix into the second cache, a share at each step of the work before it is
 * needed. The CPU does not foresee short rows that lie far apart. */
#pragma once

#include "cpu/kernels/kernels.h"

#define LINE_BYTES (LINE * (gint64) sizeof(float))

typedef struct {
  Stored row;
  gint64 rows;      /* that are left; with none it does nothing */
  gint64 bytes, at; /* of a row */
  gint64 share;     /* lines for each step */
} Ahead;

INLINE Ahead
look_ahead(Stored matrix, gint64 rows, gint64 columns, gint64 steps)
{
  /* A row that starts within a line may reach into one more. */
  gint64 bytes = columns * stored_size(matrix) + (gint64) ((guintptr) matrix.data % LINE_BYTES);

  return (Ahead){matrix, rows, bytes, 0,
                 graft_divide_up(rows * graft_divide_up(bytes, LINE_BYTES), steps)};
}

INLINE void
fetch_ahead(Ahead *ahead)
{
  for (gint64 i = 0; i < ahead->share && ahead->rows > 0; i++) {
    __builtin_prefetch((const char *) ahead->row.data + ahead->at, 0, 2);
    ahead->at += LINE_BYTES;
    if (ahead->at >= ahead->bytes) {
      ahead->row = stored_at(ahead->row, 1, 0);
      ahead->rows--;
      ahead->at = 0;
    }
  }
}
