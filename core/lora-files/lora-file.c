#include "lora-files/lora-file.h"

#include "base/format.h"

#include <math.h>

static const struct {
  const char *text;
  GraftLoraRole role;
} endings[] = {
  {".lora_down.weight", GRAFT_LORA_DOWN},
  {".lora_up.weight", GRAFT_LORA_UP},
  {".lora_A.weight", GRAFT_LORA_DOWN},
  {".lora_B.weight", GRAFT_LORA_UP},
  {".lora_A.default.weight", GRAFT_LORA_DOWN},
  {".lora_B.default.weight", GRAFT_LORA_UP},
  {".lora_A", GRAFT_LORA_DOWN},
  {".lora_B", GRAFT_LORA_UP},
  {".lora.down.weight", GRAFT_LORA_DOWN},
  {".lora.up.weight", GRAFT_LORA_UP},
  {"_lora.down.weight", GRAFT_LORA_DOWN},
  {"_lora.up.weight", GRAFT_LORA_UP},
  {".lora_linear_layer.down.weight", GRAFT_LORA_DOWN},
  {".lora_linear_layer.up.weight", GRAFT_LORA_UP},
  {".alpha", GRAFT_LORA_ALPHA},
  {".dora_scale", GRAFT_LORA_MAGNITUDES},
  {".lora_magnitude_vector", GRAFT_LORA_MAGNITUDES},
  {".lora_magnitude_vector.weight", GRAFT_LORA_MAGNITUDES},
  {".lora_magnitude_vector.default.weight", GRAFT_LORA_MAGNITUDES},
  {".lokr_w1", GRAFT_LORA_W1},
  {".lokr_w1_a", GRAFT_LORA_W1_UP},
  {".lokr_w1_b", GRAFT_LORA_W1_DOWN},
  {".lokr_w2", GRAFT_LORA_W2},
  {".lokr_w2_a", GRAFT_LORA_UP},
  {".lokr_w2_b", GRAFT_LORA_DOWN},
};

typedef struct {
  GraftStoredTensor stored;
  float *values; /* NULL while its data is the mapped file's */
  char key[];
} Tensor;

static void
tensor_free(gpointer tensor)
{
  g_free(((Tensor *) tensor)->values);
  g_free(tensor);
}

GraftLoraFile *
graft_lora_file_new(void)
{
  GraftLoraFile file = {g_strdup(""),
                        g_ptr_array_new_with_free_func(tensor_free),
                        g_ptr_array_new_with_free_func(g_free),
                        json_object(),
                        .by_key = g_hash_table_new(g_str_hash, g_str_equal),
                        .by_name = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL)};
  return g_memdup2(&file, sizeof file);
}

void
graft_lora_file_free(GraftLoraFile *file)
{
  g_hash_table_unref(file->by_key);
  g_hash_table_unref(file->by_name);
  g_ptr_array_unref(file->tensors);
  g_ptr_array_unref(file->modules);
  json_decref(file->metadata);
  json_decref(file->peft_config);
  g_clear_pointer(&file->mapped, graft_safetensors_free);
  g_free(file->path);
  g_free(file);
}

gboolean
graft_lora_key_is_ignored(const char *key)
{
  return g_str_has_prefix(key, "bundle_emb.") || g_str_has_suffix(key, ".diff_m");
}

/* The place of @key in its module, which may be new. NULL if it belongs to none. */
static const GraftStoredTensor **
find_place(GraftLoraFile *file, const char *key)
{
  gsize k = 0;

  while (k < G_N_ELEMENTS(endings) && !g_str_has_suffix(key, endings[k].text))
    k++;
  if (k == G_N_ELEMENTS(endings) || graft_lora_key_is_ignored(key))
    return NULL;

  g_autofree char *name = g_strndup(key, strlen(key) - strlen(endings[k].text));
  GraftLoraModule *module = g_hash_table_lookup(file->by_name, name);
  if (module == NULL) {
    module = g_new0(GraftLoraModule, 1);
    module->name = g_steal_pointer(&name);
    g_ptr_array_add(file->modules, module);
    g_hash_table_insert(file->by_name, module->name, module);
  }
  return &module->tensors[endings[k].role];
}

/* The tensor that has @key or its role, or else a new one that is all zeros but for its key. */
static Tensor *
find_or_insert(GraftLoraFile *file, const char *key)
{
  const GraftStoredTensor **place = find_place(file, key);
  Tensor *tensor = place != NULL ? (Tensor *) *place : graft_lora_file_tensor(file, key);

  if (tensor != NULL)
    return tensor;
  tensor = g_malloc0(sizeof *tensor + strlen(key) + 1);
  memcpy(tensor->key, key, strlen(key) + 1);
  g_ptr_array_add(file->tensors, tensor);
  g_hash_table_insert(file->by_key, tensor->key, tensor);
  if (place != NULL)
    *place = &tensor->stored;
  return tensor;
}

float *
graft_lora_file_add(GraftLoraFile *file, const char *name, const char *ending, GraftShape shape)
{
  g_autofree char *key = g_strconcat(name, ending, NULL);
  Tensor *tensor = find_or_insert(file, key);
  gsize size = graft_shape_elements(shape) * sizeof(float);

  g_free(tensor->values);
  tensor->values = g_malloc0(size);
  tensor->stored = (GraftStoredTensor){tensor->key, "F32", TRUE,           GRAFT_F32,
                                       1,           shape, tensor->values, .size = size};
  return tensor->values;
}

/* diffusers keeps peft's config in the metadata, and peft itself in a file of its own. */
static gboolean
read_peft_config(GraftLoraFile *file, GError **error)
{
  const char *text = graft_lora_file_get(file, GRAFT_PEFT_CONFIG_KEY);
  g_autofree char *folder = g_path_get_dirname(file->path);
  g_autofree char *config = g_build_filename(folder, GRAFT_PEFT_CONFIG, NULL);

  if (text != NULL) {
    file->peft_config = json_loads(text, 0, NULL);
    return json_is_object(file->peft_config) ||
           graft_refuse_damaged_lora(error, file, GRAFT_PEFT_CONFIG_KEY);
  }
  return !g_str_has_suffix(file->path, "/" GRAFT_PEFT_WEIGHTS) ||
         !g_file_test(config, G_FILE_TEST_EXISTS) ||
         (file->peft_config = graft_json_read(config, error)) != NULL;
}

GraftLoraFile *
graft_lora_file_read(const char *path, GError **error)
{
  g_autoptr(GraftLoraFile) file = graft_lora_file_new();

  g_free(file->path);
  file->path = g_strdup(path);
  file->mapped = graft_safetensors_open(path, error);
  if (file->mapped == NULL)
    return NULL;
  json_object_update(file->metadata, json_object_get(file->mapped->header, GRAFT_METADATA_KEY));
  GRAFT_FOR_EACH (const GraftStoredTensor, stored, file->mapped->tensors) {
    Tensor *tensor = find_or_insert(file, stored->name);

    if (tensor->stored.name != NULL) {
      (void) graft_refuse_repeated_layer(error, file, stored->name);
      return NULL;
    }
    tensor->stored = *stored;
  }
  return read_peft_config(file, error) ? g_steal_pointer(&file) : NULL;
}

/* NaN unless @tensor is one number. Some trainers store an alpha as an integer. */
static double
read_scalar(const GraftStoredTensor *tensor)
{
  gint64 integer = 0;
  float value = NAN;

  if (tensor == NULL || graft_shape_elements(tensor->shape) != 1)
    return NAN;
  if (tensor->usable)
    graft_type_widen(tensor->type, tensor->data, &value, 1);
  if (tensor->usable || tensor->dtype[0] != 'I' || tensor->size > sizeof integer)
    return value;
  memcpy(&integer, tensor->data, tensor->size);
  return (double) integer;
}

gboolean
graft_lora_file_add_scaled(GraftLoraFile *file, const GraftStoredTensor *tensor, double scale)
{
  gint64 count = graft_shape_elements(tensor->shape);
  gboolean is_finite = tensor->usable || count == 1;
  float *values = is_finite ? graft_lora_file_add(file, tensor->name, "", tensor->shape) : NULL;

  if (tensor->usable)
    graft_type_widen(tensor->type, tensor->data, values, count);
  else if (is_finite)
    *values = (float) read_scalar(tensor);
  for (gint64 i = 0; is_finite && i < count; i++) {
    values[i] = (float) (values[i] * scale);
    is_finite = isfinite(values[i]);
  }
  return is_finite;
}

GraftDataType
graft_lora_file_stored_precision(const GraftLoraFile *file)
{
  gint64 counts[GRAFT_BF16 + 1] = {0};

  GRAFT_FOR_EACH (const GraftStoredTensor, tensor, file->tensors)
    counts[tensor->usable && tensor->type <= GRAFT_BF16 ? tensor->type : GRAFT_F32] +=
      graft_shape_elements(tensor->shape);

  GraftDataType half = counts[GRAFT_BF16] > counts[GRAFT_F16] ? GRAFT_BF16 : GRAFT_F16;
  return counts[half] > counts[GRAFT_F32] ? half : GRAFT_F32;
}

static GraftDataType
type_to_write(const GraftLoraFile *file, const char *key, const float *values, gint64 count)
{
  float rounded = count == 1 ? *values : 0;

  for (gsize k = 0; k < G_N_ELEMENTS(endings); k++)
    if (endings[k].role == GRAFT_LORA_MAGNITUDES && g_str_has_suffix(key, endings[k].text))
      return GRAFT_F32;
  graft_type_round(file->precision, &rounded, 1);
  return count == 1 && rounded != *values ? GRAFT_F32 : file->precision;
}

static gboolean
write_tensor(const GraftLoraFile *file, const GraftStoredTensor *tensor, GraftTensorWriter *writer)
{
  gint64 count = graft_shape_elements(tensor->shape);

  if (!tensor->usable && isnan(read_scalar(tensor)))
    return FALSE;
  if (tensor->usable && tensor->type == GRAFT_F32 && file->precision == GRAFT_F32) {
    graft_tensor_writer_add(writer, tensor->shape, tensor->data, "%s", tensor->name);
    return TRUE;
  }

  g_autofree float *values = g_new(float, MAX(count, 1));
  if (tensor->usable)
    graft_type_widen(tensor->type, tensor->data, values, count);
  else
    *values = (float) read_scalar(tensor);
  graft_tensor_writer_add_as(writer, type_to_write(file, tensor->name, values, count),
                             tensor->shape, values, tensor->name);
  return TRUE;
}

gboolean
graft_lora_file_fill_writer(const GraftLoraFile *file, GraftTensorWriter *writer, GError **error)
{
  const char *key;
  json_t *value;

  GRAFT_FOR_EACH (const GraftStoredTensor, tensor, file->tensors)
    if (!write_tensor(file, tensor, writer))
      return graft_refuse_damaged_lora(error, file, tensor->name);
  json_object_foreach (file->metadata, key, value)
    if (json_is_string(value))
      graft_tensor_writer_set(writer, key, "%s", json_string_value(value));
  if (file->peft_config != NULL && graft_lora_file_get(file, GRAFT_PEFT_CONFIG_KEY) == NULL) {
    g_autofree char *text = graft_json_to_text(file->peft_config);
    graft_tensor_writer_set(writer, GRAFT_PEFT_CONFIG_KEY, "%s", text);
  }
  return TRUE;
}

gboolean
graft_lora_file_write(const GraftLoraFile *file, const char *path, GError **error)
{
  g_autoptr(GraftTensorWriter) writer = graft_tensor_writer_new();
  return graft_lora_file_fill_writer(file, writer, error) &&
         graft_tensor_writer_save(writer, path, error);
}

float *
graft_lora_tensor_values(const GraftStoredTensor *tensor)
{
  if (!tensor->usable)
    return NULL;

  gint64 count = graft_shape_elements(tensor->shape);
  g_autofree float *values = g_new(float, count);

  graft_type_widen(tensor->type, tensor->data, values, count);
  for (gint64 i = 0; i < count; i++)
    if (!isfinite(values[i]))
      return NULL;
  return g_steal_pointer(&values);
}

double
graft_lora_module_alpha(const GraftLoraModule *module)
{
  return read_scalar(module->tensors[GRAFT_LORA_ALPHA]);
}

gint64
graft_lora_module_rank(const GraftLoraModule *module)
{
  const GraftStoredTensor *down = module->tensors[GRAFT_LORA_DOWN] != NULL
                                    ? module->tensors[GRAFT_LORA_DOWN]
                                    : module->tensors[GRAFT_LORA_W1_DOWN];
  return down != NULL ? down->shape.dims[0] : 0;
}

int
graft_lora_file_read_steps(const char *path)
{
  g_autoptr(GraftSafetensors) file = graft_safetensors_open(path, NULL);
  return file != NULL ? graft_parse_count(graft_safetensors_metadata(file, "ss_steps")) : -1;
}
