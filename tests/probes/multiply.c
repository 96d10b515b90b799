/* Computes matmuls in 8 bits for a test in Python. A request is rows, in, out and whether it is the
 * backward one in int64, then the operand and the weight in fp32. The answer is the result. */
#include "../core/matmul.h"

#include "cpu/cpu.h"

#include <stdio.h>

static float *
read_floats(gsize count)
{
  float *values = g_new(float, count);

  g_assert_cmpuint(fread(values, sizeof(float), count, stdin), ==, count);
  return values;
}

int
main(void)
{
  g_autoptr(GraftBackend) cpu = graft_cpu_backend_new(1);
  gint64 sizes[4];

  while (fread(sizes, sizeof sizes, 1, stdin) == 1) {
    gint64 rows = sizes[0], in = sizes[1], out = sizes[2];
    gboolean backward = sizes[3] != 0;
    g_autofree float *x = read_floats(rows * (backward ? out : in));
    g_autofree float *weight = read_floats(out * in);
    g_autofree guint8 *stored = store_rows(weight, out, in);
    g_autofree float *y =
      run_matmul(cpu, (Matmul){rows, in, out, backward, GRAFT_INT8_ROWS, stored}, x);

    if (fwrite(y, rows * (backward ? in : out) * sizeof(float), 1, stdout) != 1 ||
        fflush(stdout) != 0)
      return 1;
  }
  return 0;
}
