/* The CPU's matmuls in 8 bits, against plain loops in double precision. */
#include "matmul.h"
#include "support.h"

#include "base/random.h"

#define ROWS 100

typedef struct {
  const char *path;
  gint64 in, out;
  float outlier; /* one channel in 200 is this much larger, and its weights this much smaller */
  float mean;
  double bound;
} Case;

/* Rounding a normal operand to 8 bits costs 0.75%, so two cost just over 1%. The outliers make x
 * seven times as long, and its own rounding with it. Without the rotation they would cost 23%. */
static const Case cases[] = {
  {"/int8/whole-groups", 512, 256, 1, 0, 0.011},
  {"/int8/ragged", 328, 104, 1, 0, 0.011},
  {"/int8/outliers", 768, 512, 100, 0, 0.06},
  {"/int8/common-mean", 512, 320, 1, 5, 0.011},
};

static float *
normals(gint64 count, guint index)
{
  float *values = g_new(float, count);

  graft_random_normals(graft_random(1, GRAFT_RANDOM_OP_CHECK, 0, index), values, count);
  return values;
}

static double
error_of(const Case *test, gboolean backward)
{
  gint64 n = backward ? test->in : test->out, k = backward ? test->out : test->in;
  gint64 across = backward ? 1 : k, along = backward ? n : 1;
  g_autoptr(GraftBackend) cpu = graft_cpu_backend_new(2);
  g_autofree float *x = normals(ROWS * k, 0), *weight = normals(n * k, 1);
  double difference = 0, norm = 0;

  for (gint64 i = 0; i < ROWS * k; i++)
    x[i] = test->mean + x[i] * (i % k % 200 == 7 ? test->outlier : 1);
  for (gint64 i = 7; i < k; i += 200)
    for (gint64 column = 0; column < n; column++)
      weight[column * across + i * along] /= test->outlier;

  g_autofree guint8 *stored = store_rows(weight, test->out, test->in);
  g_autofree float *y =
    run_matmul(cpu, (Matmul){ROWS, test->in, test->out, backward, GRAFT_INT8_ROWS, stored}, x);
  for (gint64 at = 0; at < ROWS * n; at++) {
    double sum = 0;

    for (gint64 i = 0; i < k; i++)
      sum += (double) x[at / n * k + i] * weight[at % n * across + i * along];
    difference += pow(y[at] - sum, 2);
    norm += pow(sum, 2);
  }
  return sqrt(difference / norm);
}

static void
test_case(const void *data)
{
  const Case *test = data;

  for (gboolean backward = FALSE; backward <= TRUE; backward++) {
    double error = error_of(test, backward);

    g_test_message("%s: %.2e", backward ? "backward" : "forward", error);
    g_assert_cmpfloat(error, <, test->bound);
    g_assert_cmpfloat(error, >, 0.002); /* or it was not taken in 8 bits */
  }
}

/* Whatever share of the columns is small, those gain, and the others lose little. */
TEST(small_columns)
{
  enum { OUT = 64, IN = 512 };

  for (int every = 3; every < IN; every *= 4) {
    g_autofree float *weight = normals((gint64) OUT * IN, every);
    double squares[2][2] = {0}; /* [is protected][is small] */

    for (int i = 0; i < OUT * IN; i++)
      weight[i] /= i % IN % every == 0 ? 10 : 1;

    g_autofree float *penalties = graft_int8_penalties(weight, OUT, IN);
    for (int i = 0; i < 2 * OUT; i++) {
      const float *row = weight + (gsize) i / 2 * IN;
      guint8 stored[IN + GRAFT_INT8_TRAILER];
      float values[IN];

      graft_int8_encode_row(memcpy(values, row, sizeof values), IN, i % 2 ? penalties : NULL,
                            stored);
      graft_int8_decode_row(stored, IN, values);
      for (int j = 0; j < IN; j++)
        squares[i % 2][j % every == 0] += pow(values[j] - row[j], 2);
    }
    g_test_message("one in %d: %.2f and %.2f", every, sqrt(squares[1][1] / squares[0][1]),
                   sqrt(squares[1][0] / squares[0][0]));
    g_assert_cmpfloat(sqrt(squares[1][1] / squares[0][1]), <, 0.9);
    g_assert_cmpfloat(sqrt(squares[1][0] / squares[0][0]), <, 1.15);
  }
}

/* The loss scale relies on it. Rows of zeros and of next to nothing must stay numbers. */
TEST(overflow)
{
  enum { WIDTH = 64 };
  static const float x[5][WIDTH] = {{1, INFINITY}, {1, NAN}, {0}, {1e-40F}, {1e30F}};
  g_autoptr(GraftBackend) cpu = graft_cpu_backend_new(1);
  g_autofree float *weight = normals((gint64) WIDTH * WIDTH, 1);
  g_autofree float *y =
    run_matmul(cpu, (Matmul){5, WIDTH, WIDTH, FALSE, GRAFT_F32, weight}, (const float *) x);

  for (int i = 0; i < 5 * WIDTH; i++)
    g_assert_cmpint(isfinite(y[i]) != 0, ==, i >= 2 * WIDTH);
}

int
main(int argc, char **argv)
{
  test_init(&argc, &argv);
  for (gsize i = 0; i < G_N_ELEMENTS(cases); i++)
    g_test_add_data_func(cases[i].path, &cases[i], test_case);
  return g_test_run();
}
