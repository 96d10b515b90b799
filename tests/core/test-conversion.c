/* Converting matrices that are too large to be taken at once. */
#include "support.h"

#include "base/file.h"
#include "graph/int8-rows.h"
#include "io/weights/conversion.h"

#define ROWS 2051
#define COLUMNS 2112
#define COUNT ((gint64) ROWS * COLUMNS)

/* Its last row has the largest values. */
static GraftSafetensors *
open_matrix(void)
{
  g_autoptr(GraftTensorWriter) writer = graft_tensor_writer_new();
  g_autofree char *path = test_path("matrix.safetensors");
  float *values = graft_tensor_writer_add_new(writer, GRAFT_SHAPE(ROWS, COLUMNS), "matrix");

  test_fill(values, COUNT - COLUMNS, 0, 0.02);
  test_fill(values + COUNT - COLUMNS, COLUMNS, 0, 0.2);
  g_assert_true(graft_tensor_writer_save(writer, path, NULL));
  return graft_safetensors_open(path, NULL);
}

TEST(every_row_is_close)
{
  /* About 1.5 times what each format loses of normal values. */
  static const double bounds[] = {
    [GRAFT_STORAGE_INT8] = 0.008, [GRAFT_STORAGE_FP8] = 0.04, [GRAFT_STORAGE_NF4] = 0.14};
  g_autoptr(GraftSafetensors) file = open_matrix();
  const GraftStoredTensor *source = graft_safetensors_find(file, "matrix");

  for (GraftStorage storage = GRAFT_STORAGE_INT8; storage <= GRAFT_STORAGE_NF4; storage++) {
    GraftConversion *conversion = graft_conversion_new(storage);
    const GraftStoredTensor *result = graft_conversion_replace(conversion, "layers.0", source);

    g_assert_null(graft_conversion_replace(conversion, "proj_out", source));
    g_assert_cmpuint(graft_conversion_disk_need(conversion), ==, 64 + 4 + result->size);
    g_assert_true(graft_conversion_run(conversion, NULL, NULL));
    for (gint64 first = 0; first < COUNT; first += COLUMNS) {
      float found[COLUMNS];
      double expected[COLUMNS];

      for (int i = 0; i < COLUMNS; i++)
        expected[i] = ((const float *) source->data)[first + i];
      graft_type_expand(result->type, result->scale, result->data, first, COLUMNS, found);
      g_assert_cmpfloat(test_relative_error(found, expected, COLUMNS), <, bounds[storage]);
    }
    graft_conversion_free(conversion);

    conversion = graft_conversion_new(storage);
    graft_conversion_replace(conversion, "layers.0", source);
    g_assert_cmpuint(graft_conversion_disk_need(conversion), ==, 0);
    graft_conversion_free(conversion);
  }
}

TEST(small_columns_keep_their_values_in_int8_rows)
{
  enum { SIDE = 512, SMALL = 77 };
  g_autoptr(GraftTensorWriter) writer = graft_tensor_writer_new();
  g_autofree char *path = test_path("small.safetensors");
  float *values = graft_tensor_writer_add_new(writer, GRAFT_SHAPE(SIDE, SIDE), "matrix");
  double squares[2] = {0};

  test_fill(values, (gint64) SIDE * SIDE, 0, 0.02);
  for (int row = 0; row < SIDE; row++)
    values[row * SIDE + SMALL] /= 20;
  g_assert_true(graft_tensor_writer_save(writer, path, NULL));

  g_autoptr(GraftSafetensors) file = graft_safetensors_open(path, NULL);
  GraftConversion *conversion = graft_conversion_new(GRAFT_STORAGE_FOR_INT8_MATMUL);
  const GraftStoredTensor *result =
    graft_conversion_replace(conversion, "layers.0", graft_safetensors_find(file, "matrix"));

  g_assert_true(graft_conversion_run(conversion, NULL, NULL));
  for (int row = 0; row < SIDE; row++) {
    float found[SIDE];

    graft_int8_decode_row((const guint8 *) result->data + row * graft_int8_pitch(SIDE), SIDE,
                          found);
    for (int i = 0; i < 2; i++)
      squares[i] += pow(found[SMALL + i] - values[row * SIDE + SMALL + i], 2);
  }
  g_assert_cmpfloat(squares[0], <, squares[1] / 16);
  graft_conversion_free(conversion);
}

static void
cancel_halfway(gpointer data, GraftPhase phase, gint64 done, gint64 total, const char *detail)
{
  if (2 * done == total)
    g_cancellable_cancel(data);
}

TEST(cancelling_leaves_nothing)
{
  g_autoptr(GraftSafetensors) file = open_matrix();
  g_autoptr(GCancellable) cancellable = g_cancellable_new();
  g_autoptr(GError) error = NULL;
  g_autofree char *folder = graft_conversion_folder();
  GraftConversion *conversion = graft_conversion_new(GRAFT_STORAGE_INT8);
  GraftProgress progress = {cancellable, cancel_halfway, .data = cancellable};

  graft_conversion_replace(conversion, "layers.0", graft_safetensors_find(file, "matrix"));
  graft_conversion_replace(conversion, "layers.1", graft_safetensors_find(file, "matrix"));
  g_assert_false(graft_conversion_run(conversion, &progress, &error));
  g_assert_true(graft_error_is_cancelled(error));
  g_assert_cmpuint(graft_conversion_disk_need(conversion), >, 2 * COUNT);
  g_assert_false(graft_path_exists(folder, ".graft-partial"));
  graft_conversion_free(conversion);
}
