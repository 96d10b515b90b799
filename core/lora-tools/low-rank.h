/* The change of one weight, as a sum of terms, and the nearest change of a lower rank. */
#pragma once

#include <glib.h>

/* It is upᵀ·down + dense. */
typedef struct {
  gint64 rows, columns, rank;
  float *up, *down; /* [rank, rows] and [rank, columns] */
  float *dense;     /* [rows, columns], or NULL */
} GraftChange;

void graft_change_clear(GraftChange *change);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(GraftChange, graft_change_clear)

/* Adds scale·up·down, for @up [rows, rank] and @down [rank, columns]. */
void graft_change_add(GraftChange *change, double scale, const float *up, const float *down,
                      gint64 rank);

/* For the caller to add to. */
float *graft_change_dense_row(GraftChange *change, gint64 row);

/* The squared Frobenius norm. */
double graft_change_measure(GraftChange *change);

/* Leaves only factors, of at most @rank unless that is 0. Gives the squared norms of the @whole
 * change and of what is @lost. FALSE if the values overflow. */
gboolean graft_change_reduce(GraftChange *change, gint64 rank, double *whole, double *lost);

/* Fills @up [rows, rank]. */
void graft_change_copy_up(const GraftChange *change, float *up);
