#include "lora-tools/low-rank.h"

#include "base/random.h"
#include "cpu/onednn.h"

#include <lapacke.h>
#include <math.h>

/* A dense change with more rows and columns than this is first projected on its leading singular
 * vectors, which subspace iteration finds (Halko, Martinsson and Tropp, 2011). */
#define MAX_EXACT_SIDE 512
#define EXTRA_VECTORS 32
#define ITERATIONS 6

void
graft_change_clear(GraftChange *change)
{
  g_clear_pointer(&change->up, g_free);
  g_clear_pointer(&change->down, g_free);
  g_clear_pointer(&change->dense, g_free);
  change->rank = 0;
}

typedef enum { PLAIN, TRANSPOSE_A, TRANSPOSE_B } Form;

/* [m, n] from [m, k] and [k, n], one of which may be stored transposed. */
static float *
multiply(gint64 m, gint64 n, gint64 k, const float *a, const float *b, Form form)
{
  float *c = g_new(float, m *n);

  graft_onednn_multiply(m, n, k, 1, a, form == TRANSPOSE_A ? m : k, form == TRANSPOSE_A, b,
                        form == TRANSPOSE_B ? k : n, form == TRANSPOSE_B, c, n, FALSE);
  return c;
}

static void
replace(float **values, float *others)
{
  g_free(*values);
  *values = others;
}

/* In strips, so that both sides stay in the cache. */
static void
transpose(const float *from, gint64 rows, gint64 columns, double scale, float *to)
{
  for (gint64 first = 0; first < rows; first += 16)
    for (gint64 column = 0; column < columns; column++)
      for (gint64 row = first; row < MIN(first + 16, rows); row++)
        to[column * rows + row] = (float) (scale * from[row * columns + column]);
}

static double
dot(const float *a, const float *b, gint64 count)
{
  double sum = 0;

#pragma omp simd reduction(+ : sum)
  for (gint64 i = 0; i < count; i++)
    sum += (double) a[i] * b[i];
  return sum;
}

static void
scale_values(float *values, gint64 count, double scale)
{
  for (gint64 i = 0; i < count; i++)
    values[i] = (float) (values[i] * scale);
}

/* Returns the length that it had. */
static double
normalise(float *vector, gint64 length)
{
  double norm = sqrt(dot(vector, vector, length));

  scale_values(vector, length, norm > 0 ? 1 / norm : 0);
  return norm;
}

/* Moves the size of each rank into @weights, so that no product overflows or vanishes in fp32. */
static void
split_norms(float *up, gint64 rows, float *down, gint64 columns, gint64 rank, double *weights)
{
  for (gint64 k = 0; k < rank; k++)
    weights[k] = normalise(up + k * rows, rows) * normalise(down + k * columns, columns);
}

void
graft_change_add(GraftChange *change, double scale, const float *up, const float *down, gint64 rank)
{
  gint64 before = change->rank;

  change->rank += rank;
  change->up = g_renew(float, change->up, change->rank * change->rows);
  change->down = g_renew(float, change->down, change->rank * change->columns);
  transpose(up, change->rows, rank, scale, change->up + before * change->rows);
  memcpy(change->down + before * change->columns, down, rank * change->columns * sizeof(float));
}

float *
graft_change_dense_row(GraftChange *change, gint64 row)
{
  if (change->dense == NULL)
    change->dense = g_new0(float, change->rows * change->columns);
  return change->dense + row * change->columns;
}

void
graft_change_copy_up(const GraftChange *change, float *up)
{
  transpose(change->up, change->rank, change->rows, 1, up);
}

static void
make_dense(GraftChange *change)
{
  if (change->rank > 0)
    graft_onednn_multiply(change->rows, change->columns, change->rank, 1, change->up, change->rows,
                          TRUE, change->down, change->columns, FALSE,
                          graft_change_dense_row(change, 0), change->columns, TRUE);
  change->rank = 0;
}

double
graft_change_measure(GraftChange *change)
{
  gint64 rank = change->rank;

  if (change->dense != NULL || rank > MIN(change->rows, change->columns)) {
    make_dense(change);
    return dot(change->dense, change->dense, change->rows * change->columns);
  }

  g_autofree float *up = g_memdup2(change->up, rank * change->rows * sizeof(float));
  g_autofree float *down = g_memdup2(change->down, rank * change->columns * sizeof(float));
  g_autofree double *weights = g_new(double, rank);
  double sum = 0;

  split_norms(up, change->rows, down, change->columns, rank, weights);

  g_autofree float *left = multiply(rank, rank, change->rows, up, up, TRANSPOSE_B);
  g_autofree float *right = multiply(rank, rank, change->columns, down, down, TRANSPOSE_B);
  for (gint64 i = 0; i < rank; i++)
    for (gint64 k = 0; k < rank; k++)
      sum += weights[i] * weights[k] * left[i * rank + k] * right[i * rank + k];
  return sum < 0 ? 0 : sum;
}

/* One pass of Cholesky QR: @x [count, length] becomes L⁻¹·x, and L is returned. The shift keeps
 * L invertible where the rows depend on each other. */
static float *
whiten(float **x, gint64 count, gint64 length, float shift)
{
  g_autofree float *gram = multiply(count, count, length, *x, *x, TRANSPOSE_B);
  g_autofree float *lower = g_new0(float, count *count);
  lapack_int n = (lapack_int) count;
  gboolean is_factored = FALSE;

  for (int attempt = 0; attempt < 8 && !is_factored; attempt++, shift *= 8) {
    for (gint64 i = 0; i < count; i++) {
      memcpy(lower + i * count, gram + i * count, (i + 1) * sizeof(float));
      lower[i * count + i] += shift;
    }
    is_factored = LAPACKE_spotrf(LAPACK_COL_MAJOR, 'U', n, lower, n) == 0;
  }
  memcpy(gram, lower, count * count * sizeof(float));
  if (!is_factored || LAPACKE_strtri(LAPACK_COL_MAJOR, 'U', 'N', n, gram, n) != 0)
    return NULL;
  replace(x, multiply(count, length, count, gram, *x, PLAIN));
  return g_steal_pointer(&lower);
}

/* The QR decomposition of rows of length 1, as x = L·Q. Q replaces @x. Two passes of shifted
 * Cholesky QR (Fukaya et al., 2020) leave the long side to oneDNN's matmuls, where Householder's
 * method would take minutes with the reference BLAS. */
static float *
orthonormalise(float **x, gint64 count, gint64 length)
{
  g_autofree float *first = whiten(x, count, length, 1e-5F);
  g_autofree float *second = first != NULL ? whiten(x, count, length, 1e-6F) : NULL;

  return second != NULL ? multiply(count, count, count, first, second, PLAIN) : NULL;
}

static gboolean
make_basis(float **x, gint64 count, gint64 length)
{
  for (gint64 k = 0; k < count; k++)
    normalise(*x + k * length, length);

  g_autofree float *lower = orthonormalise(x, count, length);
  return lower != NULL;
}

/* Replaces a dense change with its projection on @count vectors. */
static gboolean
project(GraftChange *change, gint64 count)
{
  gint64 rows = change->rows, columns = change->columns;
  GraftRandom rng = graft_random(0, GRAFT_RANDOM_ADAPTER, 0, 0);

  replace(&change->down, g_new(float, count *columns));
  for (gint64 i = 0; i < count * columns; i++)
    change->down[i] = (float) (graft_random_uniform(rng, i) - 0.5);
  for (int i = 0; i < ITERATIONS; i++) {
    if (!make_basis(&change->down, count, columns))
      return FALSE;
    replace(&change->up, multiply(count, rows, columns, change->down, change->dense, TRANSPOSE_B));
    if (!make_basis(&change->up, count, rows))
      return FALSE;
    replace(&change->down, multiply(count, columns, rows, change->up, change->dense, PLAIN));
  }
  change->rank = count;
  return TRUE;
}

/* The same change as two factors, of which the smaller is the identity. */
static void
factorise(GraftChange *change)
{
  gint64 rank = MIN(change->rows, change->columns);
  float *identity = g_new0(float, rank *rank);

  for (gint64 k = 0; k < rank; k++)
    identity[k * rank + k] = 1;
  if (rank == change->rows) {
    replace(&change->up, identity);
    replace(&change->down, g_steal_pointer(&change->dense));
  } else {
    replace(&change->up, g_new(float, rank * change->rows));
    transpose(graft_change_dense_row(change, 0), change->rows, rank, 1, change->up);
    replace(&change->down, identity);
  }
  change->rank = rank;
}

/* With both factors as L·Q, only the small matrix between the Qs needs an SVD. Each new factor
 * takes the root of the singular values. */
static gboolean
keep_leading(GraftChange *change, gint64 kept, double *whole, double *lost)
{
  gint64 rank = change->rank;
  lapack_int n = (lapack_int) rank;
  g_autofree double *weights = g_new(double, rank);
  double largest = G_MINDOUBLE;

  split_norms(change->up, change->rows, change->down, change->columns, rank, weights);

  g_autofree float *left = orthonormalise(&change->up, rank, change->rows);
  g_autofree float *right = orthonormalise(&change->down, rank, change->columns);
  if (left == NULL || right == NULL)
    return FALSE;
  for (gint64 k = 0; k < rank; k++)
    largest = MAX(largest, weights[k]);
  for (gint64 k = 0; k < rank; k++)
    scale_values(left + k * rank, rank, weights[k] / largest);

  g_autofree float *core = multiply(rank, rank, rank, left, right, TRANSPOSE_A);
  g_autofree float *values = g_new(float, rank), *u = g_new(float, rank *kept);
  if (LAPACKE_sgesdd(LAPACK_ROW_MAJOR, 'S', n, n, core, n, values, left, n, right, n) != 0)
    return FALSE;
  *whole = *lost = 0;
  for (gint64 k = 0; k < rank; k++) {
    double value = values[k] * largest;

    *whole += value * value;
    *lost += k >= kept ? value * value : 0;
    if (k >= kept)
      continue;
    for (gint64 i = 0; i < rank; i++)
      u[k * rank + i] = (float) (left[i * rank + k] * sqrt(value));
    scale_values(right + k * rank, rank, sqrt(value));
  }
  replace(&change->up, multiply(kept, change->rows, rank, u, change->up, PLAIN));
  replace(&change->down, multiply(kept, change->columns, rank, right, change->down, PLAIN));
  change->rank = kept;
  return TRUE;
}

gboolean
graft_change_reduce(GraftChange *change, gint64 rank, double *whole, double *lost)
{
  gint64 side = MIN(change->rows, change->columns), vectors = 2 * rank + EXTRA_VECTORS;
  gboolean is_dense = change->dense != NULL || change->rank > side,
           projects = is_dense && rank > 0 && side > MAX(MAX_EXACT_SIDE, vectors),
           truncates = rank > 0 && rank < (is_dense ? side : change->rank);
  double before = is_dense || !truncates ? graft_change_measure(change) : 0;

  *whole = before;
  *lost = 0;
  if (!isfinite(before) || (projects && !project(change, vectors)))
    return FALSE;
  if (is_dense && !projects)
    factorise(change);
  g_clear_pointer(&change->dense, g_free);
  if (truncates && !keep_leading(change, rank, whole, lost))
    return FALSE;
  if (projects && before > *whole) {
    *lost += before - *whole;
    *whole = before;
  }
  return isfinite(*whole);
}
