/* Reading and writing files: text, JSON, safetensors and images, whole and damaged. */
#include "support.h"

#include "base/file.h"
#include "io/image/image.h"
#include "io/weights/safetensors.h"

#include <math.h>

TEST(text_in_any_encoding)
{
#define BYTES(bytes) bytes, sizeof(bytes) - 1
  static const struct {
    const char *bytes;
    gssize size;
    const char *encoding; /* that it cannot be read without */
  } samples[] = {
    {BYTES("a\xc3\xa9\nb"), NULL},
    {BYTES("\xef\xbb\xbf"
           "a\xc3\xa9\r\nb"),
     NULL},
    {BYTES("\xff\xfe"
           "a\0\xe9\0\r\0\n\0b\0"),
     NULL},
    {BYTES("\xfe\xff\0a\0\xe9\0\n\0b"), NULL},
    {BYTES("a\xe9\rb"), "WINDOWS-1252"},
    {BYTES("a\0\xe9\0\n\0b\0"), "UTF-16LE"},
  };

  for (gsize i = 0; i < G_N_ELEMENTS(samples); i++) {
    const char *encoding = samples[i].encoding;
    g_autofree char *path = test_write("text", samples[i].bytes, samples[i].size);
    g_autofree char *unaided = graft_file_read_text(path, 100, NULL);
    g_autofree char *text =
      graft_file_read_text_as(path, 100, encoding != NULL ? encoding : "GBK", NULL);

    g_assert_cmpstr(unaided, ==, encoding != NULL ? NULL : "aé\nb");
    g_assert_cmpstr(text, ==, "aé\nb");
    g_assert_null(graft_file_read_text(path, 3, NULL));
  }

  g_autofree char *binary = test_write("binary", "ab\0\1\2", 5);
  g_assert_null(graft_file_read_text(binary, 100, NULL));
  g_assert_null(graft_file_read_text("/dev/zero", 100, NULL));
}

TEST(json_from_python)
{
  g_autofree char *path =
    test_write("c.json", "{\"a\": -Infinity, \"b\": [NaN], \"c\": \"\\\" NaN\"}", -1);
  g_autoptr(json_t) root = graft_json_read(path, NULL);
  g_autofree char *text = graft_json_to_text(root);

  g_assert_cmpstr(text, ==, "{\"a\":null,\"b\":[null],\"c\":\"\\\" NaN\"}");
}

static GBytes *
small_safetensors(void)
{
  static const float values[] = {1, 2, 3, 4, 5, 6};
  g_autoptr(GraftTensorWriter) writer = graft_tensor_writer_new();
  g_autofree char *path = test_path("whole.safetensors");

  graft_tensor_writer_add(writer, (GraftShape){0}, values + 5, "scalar");
  graft_tensor_writer_add_planar(writer, GRAFT_SHAPE(1, 1, 2, 3), values, "image");
  graft_tensor_writer_set(writer, "note", "%s", "\"quoted\"");
  g_assert_true(graft_tensor_writer_save(writer, path, NULL));
  return graft_file_read(path, GRAFT_MIB, NULL);
}

TEST(safetensors_round_trip)
{
  static const float planar[] = {1, 4, 2, 5, 3, 6};
  g_autoptr(GBytes) bytes = small_safetensors();
  g_autofree char *path = test_path("whole.safetensors");
  g_autoptr(GraftSafetensors) file = graft_safetensors_open(path, NULL);
  const GraftStoredTensor *image = graft_safetensors_find(file, "image");

  g_assert_true(graft_shape_equal(image->shape, GRAFT_SHAPE(1, 3, 1, 2)));
  g_assert_cmpmem(image->data, image->size, planar, sizeof planar);
  g_assert_cmpuint((guintptr) graft_safetensors_find(file, "scalar")->data % 8, ==, 0);
  g_assert_cmpstr(graft_safetensors_metadata(file, "note"), ==, "\"quoted\"");
  g_assert_cmpuint(g_bytes_get_size(bytes), ==, g_mapped_file_get_length(file->mapping));
}

TEST(damaged_safetensors)
{
  g_autoptr(GBytes) bytes = small_safetensors();
  gsize size = g_bytes_get_size(bytes);

  for (gsize length = 0; length < size; length++) {
    g_autofree char *path =
      test_write("cut.safetensors", g_bytes_get_data(bytes, NULL), (gssize) length);
    g_autoptr(GError) error = NULL;

    g_assert_null(graft_safetensors_open(path, &error));
    g_assert_error(error, GRAFT_ERROR, GRAFT_ERROR_INPUT);
    g_assert_nonnull(strstr(error->message, path));
  }

  for (int round = 0; round < 2000; round++) {
    static const char likely[] = "0123456789-,[]{}\"";
    g_autofree char *changed = g_memdup2(g_bytes_get_data(bytes, NULL), size);

    changed[g_test_rand_int_range(0, (gint32) size)] =
      likely[g_test_rand_int_range(0, sizeof likely)];

    g_autofree char *path = test_write("changed.safetensors", changed, (gssize) size);
    g_autoptr(GraftSafetensors) file = graft_safetensors_open(path, NULL);
    for (guint i = 0; file != NULL && i < file->tensors->len; i++) {
      const GraftStoredTensor *tensor = file->tensors->pdata[i];

      g_assert_true((const char *) tensor->data + tensor->size <=
                    g_mapped_file_get_contents(file->mapping) + size);
      g_assert_true(!tensor->usable || tensor->size == graft_shape_elements(tensor->shape) *
                                                         graft_type_size(tensor->type));
    }
  }
}

TEST(failed_write_leaves_nothing)
{
  g_autofree char *path = test_write("folder/kept", "old", -1);
  g_autofree char *folder = g_path_get_dirname(path);
  GOutputVector parts[] = {{"new", 3}, {NULL, 100}}; /* the second write fails */

  g_assert_false(graft_file_write_parts(path, parts, 2, GRAFT_WRITE_DURABLE, NULL));

  g_autofree char *text = graft_file_read_text(path, 100, NULL);
  g_autoptr(GPtrArray) names = graft_folder_list(folder, NULL);
  g_assert_cmpstr(text, ==, "old");
  g_assert_cmpuint(names->len, ==, 1);
}

TEST(cropping)
{
  g_autoptr(GraftImage) image = graft_image_new((GraftSize){9, 5, 0});
  float values[3 * 4 * 3];

  for (int i = 0; i < 9 * 5 * 3; i++)
    image->pixels[i] = i;

  /* Unscaled, a crop copies pixels: this one starts at column 5 of row 1, and goes left. */
  graft_image_crop(image, (GraftCrop){image->size, {4, 3, 0}, 2, 1, TRUE, .start = 0}, values);
  for (int i = 0; i < 3 * 4 * 3; i++)
    g_assert_cmpint(lrintf((values[i] + 1) * 127.5F), ==,
                    ((1 + i / 12) * 9 + 5 - i / 3 % 4) * 3 + i % 3);

  memset(image->pixels, 51, 9UL * 5 * 3);
  for (int scale = 1; scale < 40; scale++) {
    graft_image_crop(
      image,
      (GraftCrop){{4 * scale, 3 * scale, 0}, {4, 3, 0}, 4 * (scale - 1), 0, FALSE, .start = 0},
      values);
    for (gsize i = 0; i < G_N_ELEMENTS(values); i++)
      g_assert_cmpfloat_with_epsilon(values[i], -0.6, 1e-5);
  }
}
