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
#define STRIP_ROWS 64

/* One pass of Cholesky QR is enough while Σ(1/λ − 1) over the Gram matrix's eigenvalues is below
 * this. Its error grows with 1/λ, and is then about 1e-5 at most. */
#define MAX_EXCESS 100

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

/* The QR decomposition of some rows, as L·Q. Q is inverse·x for the rows x as they are afterwards,
 * and is left for the caller to form, who may need only a few combinations of its rows. */
typedef struct {
  float *lower, *inverse; /* [count, count] */
} Triangles;

static void
triangles_clear(Triangles *triangles)
{
  g_clear_pointer(&triangles->lower, g_free);
  g_clear_pointer(&triangles->inverse, g_free);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Triangles, triangles_clear)

/* The lower half of x·xᵀ, in strips. */
static float *
make_gram(const float *x, gint64 count, gint64 length)
{
  float *gram = g_new0(float, count *count);

  for (gint64 first = 0; first < count; first += STRIP_ROWS) {
    gint64 end = MIN(first + STRIP_ROWS, count);

    graft_onednn_multiply(end - first, end, length, 1, x + first * length, length, FALSE, x, length,
                          TRUE, gram + first * count, count, FALSE);
  }
  return gram;
}

/* The shift keeps L invertible where the rows depend on each other. It grows until that works,
 * unless it is 0. */
static gboolean
cholesky(const float *gram, gint64 count, float shift, Triangles *result)
{
  lapack_int n = (lapack_int) count;
  gboolean is_factored = FALSE;

  replace(&result->lower, g_new0(float, count *count));
  for (int attempt = 0; attempt < (shift > 0 ? 8 : 1) && !is_factored; attempt++, shift *= 8) {
    for (gint64 i = 0; i < count; i++) {
      memcpy(result->lower + i * count, gram + i * count, (i + 1) * sizeof(float));
      result->lower[i * count + i] += shift;
    }
    is_factored = LAPACKE_spotrf(LAPACK_COL_MAJOR, 'U', n, result->lower, n) == 0;
  }
  replace(&result->inverse, g_memdup2(result->lower, count * count * sizeof(float)));
  return is_factored && LAPACKE_strtri(LAPACK_COL_MAJOR, 'U', 'N', n, result->inverse, n) == 0;
}

/* For rows of length 1. Cholesky QR leaves the long side to oneDNN's matmuls, where Householder's
 * method would take minutes with the reference BLAS. Rows that are far from orthogonal get two
 * shifted passes (Fukaya et al., 2020). */
static gboolean
decompose(float **x, gint64 count, gint64 length, Triangles *result)
{
  g_autofree float *gram = make_gram(*x, count, length);
  g_auto(Triangles) first = {0};

  if (cholesky(gram, count, 0, result) &&
      dot(result->inverse, result->inverse, count * count) <= (double) count + MAX_EXCESS)
    return TRUE;
  if (!cholesky(gram, count, 1e-5F, &first))
    return FALSE;
  replace(x, multiply(count, length, count, first.inverse, *x, PLAIN));
  replace(&gram, make_gram(*x, count, length));
  if (!cholesky(gram, count, 1e-6F, result))
    return FALSE;
  replace(&result->lower, multiply(count, count, count, first.lower, result->lower, PLAIN));
  return TRUE;
}

static gboolean
make_basis(float **x, gint64 count, gint64 length)
{
  g_auto(Triangles) triangles = {0};

  for (gint64 k = 0; k < count; k++)
    normalise(*x + k * length, length);
  if (!decompose(x, count, length, &triangles))
    return FALSE;
  replace(x, multiply(count, length, count, triangles.inverse, *x, PLAIN));
  return TRUE;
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

/* The @kept leading left singular vectors of @core [rank, rank], as rows. They are eigenvectors of
 * core·coreᵀ, which in fp64 has all the precision of a core in fp32. A whole SVD would take much
 * longer. Gives the squared norms of the @whole core and of the rest that is @lost. */
static float *
find_leading(const float *core, gint64 rank, gint64 kept, double *whole, double *lost)
{
  g_autofree double *gram = g_new0(double, rank *rank), *values = g_new(double, rank),
                    *vectors = g_new(double, kept *rank);
  g_autofree lapack_int *support = g_malloc_n(rank, 2 * sizeof(lapack_int));
  lapack_int n = (lapack_int) rank, found = 0;

  *whole = 0;
  for (gint64 i = 0; i < rank; i++) {
    for (gint64 k = i; k < rank; k++)
      gram[i * rank + k] = dot(core + i * rank, core + k * rank, rank);
    *whole += gram[i * rank + i];
  }
  if (LAPACKE_dsyevr(LAPACK_COL_MAJOR, 'V', 'I', 'L', n, gram, n, 0, 0, n - (lapack_int) kept + 1,
                     n, 0, &found, values, vectors, n, support) != 0 ||
      found != kept)
    return NULL;

  float *leading = g_new(float, kept *rank);
  *lost = *whole;
  for (gint64 k = 0; k < kept; k++) { /* LAPACK gives the largest last */
    *lost -= values[k];
    for (gint64 i = 0; i < rank; i++)
      leading[(kept - 1 - k) * rank + i] = (float) vectors[k * rank + i];
  }
  *lost = CLAMP(*lost, 0, *whole);
  return leading;
}

/* @x [rank, length] becomes @weights [kept, rank] times its Q. */
static void
combine(float **x, gint64 length, const Triangles *triangles, const float *weights, gint64 kept,
        gint64 rank)
{
  g_autofree float *of_rows = multiply(kept, rank, rank, weights, triangles->inverse, PLAIN);

  replace(x, multiply(kept, length, rank, of_rows, *x, PLAIN));
}

/* With both factors as L·Q, only the small matrix between the Qs needs an SVD. Each new factor
 * takes the root of the singular values. */
static gboolean
keep_leading(GraftChange *change, gint64 kept, double *whole, double *lost)
{
  gint64 rank = change->rank;
  g_autofree double *weights = g_new(double, rank);
  g_auto(Triangles) left = {0}, right = {0};
  double largest = G_MINDOUBLE;

  split_norms(change->up, change->rows, change->down, change->columns, rank, weights);
  if (!decompose(&change->up, rank, change->rows, &left) ||
      !decompose(&change->down, rank, change->columns, &right))
    return FALSE;
  for (gint64 k = 0; k < rank; k++)
    largest = MAX(largest, weights[k]);
  for (gint64 k = 0; k < rank; k++)
    scale_values(left.lower + k * rank, rank, weights[k] / largest);

  g_autofree float *core = multiply(rank, rank, rank, left.lower, right.lower, TRANSPOSE_A);
  g_autofree float *u = find_leading(core, rank, kept, whole, lost);
  if (u == NULL)
    return FALSE;

  g_autofree float *v = multiply(kept, rank, rank, u, core, PLAIN);
  for (gint64 k = 0; k < kept; k++) {
    double root = sqrt(normalise(v + k * rank, rank) * largest);

    scale_values(u + k * rank, rank, root);
    scale_values(v + k * rank, rank, root);
  }
  combine(&change->up, change->rows, &left, u, kept, rank);
  combine(&change->down, change->columns, &right, v, kept, rank);
  *whole *= largest * largest;
  *lost *= largest * largest;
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
