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
 * seven times as long, and the weight's 0.75% with it. With x's own share, the definition gives 6
 * to 6.6% in exact arithmetic. Without the rotation they would cost 23%. */
static const Case cases[] = {
  {"/int8/whole-groups", 512, 256, 1, 0, 0.011},
  {"/int8/ragged", 328, 104, 1, 0, 0.011},
  {"/int8/outliers", 768, 512, 100, 0, 0.07},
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

  g_autofree float *y =
    run_matmul(cpu, (Matmul){ROWS, test->in, test->out, backward, GRAFT_F32, weight}, x);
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
