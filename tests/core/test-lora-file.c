/* LoRA files as values. Nothing here has a model or a device. */
#include "lora-files/lora-file.h"
#include "support.h"

/* Writes @file, and checks that what is read back is the same. */
static GraftLoraFile *
round_trip(const GraftLoraFile *file)
{
  g_autofree char *path = test_path("copy.safetensors");

  g_assert_true(graft_lora_file_write(file, path, NULL));

  GraftLoraFile *copy = graft_lora_file_read(path, NULL);
  g_assert_cmpuint(copy->modules->len, ==, file->modules->len);
  g_assert_cmpuint(copy->tensors->len, ==, file->tensors->len);
  for (guint i = 0; i < file->tensors->len; i++) {
    const GraftStoredTensor *before = file->tensors->pdata[i], *after = copy->tensors->pdata[i];
    g_autofree float *values = graft_lora_tensor_values(before);

    g_assert_cmpstr(after->name, ==, before->name);
    g_assert_true(graft_shape_equal(after->shape, before->shape));
    if (before->usable)
      g_assert_cmpmem(after->data, after->size, values,
                      graft_shape_elements(before->shape) * sizeof(float));
  }
  g_assert_true(file->peft_config != NULL ? json_equal(copy->peft_config, file->peft_config)
                                          : json_equal(copy->metadata, file->metadata));
  return copy;
}

static void
test_build_and_change(void)
{
  g_autoptr(GraftLoraFile) file = graft_lora_file_new();

  test_fill(graft_lora_file_add(file, "q", ".lora_A.weight", GRAFT_SHAPE(2, 5)), 10, 0, 1);
  test_fill(graft_lora_file_add(file, "q", ".lora_B.weight", GRAFT_SHAPE(3, 2)), 6, 0, 1);
  test_fill(graft_lora_file_add(file, "norm", ".diff", GRAFT_SHAPE(3)), 3, 0, 1);
  *graft_lora_file_add(file, "q", ".alpha", (GraftShape){0}) = 1.5F;
  graft_lora_file_set(file, "ss_output_name", "Zoë");

  g_autoptr(GraftLoraFile) copy = round_trip(file);
  const GraftLoraModule *module = copy->modules->pdata[0];
  g_assert_cmpstr(module->name, ==, "q");
  g_assert_cmpint(graft_lora_module_rank(module), ==, 2);
  g_assert_cmpfloat(graft_lora_module_alpha(module), ==, 1.5);

  /* A new tensor takes the place of the one in its role, and the file may replace its source. */
  test_fill(graft_lora_file_add(copy, "q", ".lora_down.weight", GRAFT_SHAPE(1, 5)), 5, 0, 1);
  g_autoptr(GraftLoraFile) resized = round_trip(copy);
  g_assert_cmpint(graft_lora_module_rank(resized->modules->pdata[0]), ==, 1);
  g_assert_nonnull(graft_lora_file_tensor(resized, "q.lora_A.weight"));
}

/* Other trainers store halves and integers, and peft has its config in a file of its own. */
static void
test_rewrite_foreign(void)
{
  struct {
    guint64 length;
    char header[320];
    guint16 data[8];
  } bytes = {sizeof bytes.header,
             "{\"__metadata__\":{\"ss_steps\":\"7\"},"
             "\"q.lora_down.weight\":{\"dtype\":\"F16\",\"shape\":[1,2],\"data_offsets\":[0,4]},"
             "\"q.lora_up.weight\":{\"dtype\":\"BF16\",\"shape\":[2,1],\"data_offsets\":[4,8]},"
             "\"q.alpha\":{\"dtype\":\"I64\",\"shape\":[],\"data_offsets\":[8,16]}}",
             {0x3c00, 0xc000, 0x3f80, 0x4040, 4}};

  for (gsize i = strlen(bytes.header); i < sizeof bytes.header; i++)
    bytes.header[i] = ' ';
  g_free(test_write(GRAFT_PEFT_CONFIG, "{\"lora_alpha\": 8}", -1));
  for (int is_peft = 0; is_peft < 2; is_peft++) {
    g_autofree char *path =
      test_write(is_peft ? GRAFT_PEFT_WEIGHTS : "a.safetensors", &bytes, sizeof bytes);
    g_autoptr(GraftLoraFile) file = graft_lora_file_read(path, NULL), copy = round_trip(file);
    const GraftLoraModule *module = copy->modules->pdata[0];

    g_assert_cmpmem(module->tensors[GRAFT_LORA_DOWN]->data, 8, ((float[]){1, -2}), 8);
    g_assert_cmpfloat(graft_lora_module_alpha(module), ==, 4);
    g_assert_cmpstr(graft_lora_file_get(copy, "ss_steps"), ==, "7");
    g_assert_cmpint(copy->peft_config != NULL, ==, is_peft);
  }
}

int
main(int argc, char **argv)
{
  test_init(&argc, &argv);
  g_test_add_func("/lora-file/build-and-change", test_build_and_change);
  g_test_add_func("/lora-file/rewrite-foreign", test_rewrite_foreign);
  return g_test_run();
}
