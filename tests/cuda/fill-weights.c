/* Gives random bf16 values to safetensors files that hollow_model.py wrote. */
#include "graph/tensor.h"

#include <jansson.h>
#include <math.h>
#include <stdio.h>

#define PERIOD 1000003 /* of the values: a prime, so that no two rows are alike */

/* As in a fresh network: matmuls keep the variance, gains and variances are near 1, and the rest is
 * near 0. */
static gboolean
fill_tensor(FILE *file, long start, const char *name, const json_t *tensor, GRand *random)
{
  const json_t *shape = json_object_get(tensor, "shape");
  const json_t *offsets = json_object_get(tensor, "data_offsets");
  gint64 first = json_integer_value(json_array_get(offsets, 0));
  gint64 count = (json_integer_value(json_array_get(offsets, 1)) - first) / 2;
  gint64 rows = json_integer_value(json_array_get(shape, 0)), period = MIN(count, PERIOD);
  gboolean matrix = json_array_size(shape) > 1;
  double mean = !matrix && g_regex_match_simple("(weight|gamma|_var)$", name, 0, 0) ? 1 : 0;
  double reach = matrix ? sqrt(3.0 * (double) rows / (double) count) : 0.1;
  g_autofree float *values = g_new(float, period);
  g_autofree guint16 *stored = g_new(guint16, period);
  gboolean ok = fseek(file, start + first, SEEK_SET) == 0;

  for (gint64 i = 0; i < period; i++)
    values[i] = (float) (mean + reach * (g_rand_int(random) * 0x1p-31 - 1));
  graft_type_narrow(GRAFT_BF16, values, stored, period);
  for (gint64 done = 0; ok && done < count; done += period)
    ok = fwrite(stored, 2 * MIN(period, count - done), 1, file) == 1;
  return ok;
}

static gboolean
fill_file(FILE *file, GRand *random)
{
  guint64 length = 0;
  gboolean ok = fread(&length, sizeof length, 1, file) == 1;
  json_t *header = ok ? json_loadf(file, JSON_DISABLE_EOF_CHECK, NULL) : NULL, *tensor;
  const char *name;

  ok = header != NULL;
  json_object_foreach (header, name, tensor)
    ok = ok && fill_tensor(file, (long) (sizeof length + length), name, tensor, random);
  json_decref(header);
  return ok;
}

int
main(int argc, char **argv)
{
  g_autoptr(GRand) random = g_rand_new_with_seed(0);

  for (int i = 1; i < argc; i++) {
    FILE *file = fopen(argv[i], "r+b");
    gboolean filled = file != NULL && fill_file(file, random);

    if (file == NULL || fclose(file) != 0 || !filled) {
      fprintf(stderr, "fill-weights: “%s” is no hollow model’s file, or its disk is full.\n",
              argv[i]);
      return 1;
    }
  }
  return 0;
}
