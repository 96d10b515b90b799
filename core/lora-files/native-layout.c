#include "lora-files/native-layout.h"

#include "models/native-checkpoint.h"

#include <math.h>

#define BASE_KEY "graft.base"

/* One tensor of a layer, as the file has it. */
typedef struct {
  char *name;
  gboolean transposed;
  GraftShape shape;
} Stored;

static void
stored_clear(Stored *stored)
{
  g_free(stored->name);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Stored, stored_clear)

/* A whole layer's tensors are stacks with one for each robot, of which there is only ever one. */
static Stored
describe(const GraftModel *model, const GraftLayer *layer, const char *ending, GraftShape shape)
{
  g_autofree char *own = g_strconcat(strchr(layer->path, '.') + 1, ".", ending, NULL);
  g_auto(GraftNativeName) native =
    graft_key_map_apply(model->denoiser->class->lora_keys, NULL, own);

  if (layer->is_whole)
    shape = (GraftShape){
      shape.rank + 1, .dims = {1, shape.dims[native.transposed], shape.dims[!native.transposed]}};
  return (Stored){g_strconcat(model->family->lora.native_prefix, native.name, NULL),
                  native.transposed, shape};
}

/* Where the file has element @i of @factor. */
static gint64
place_of(const Stored *stored, GraftFactor factor, gint64 i)
{
  const gint64 *dims = factor.shape.dims;
  return stored->transposed ? i % dims[1] * dims[0] + i / dims[1] : i;
}

/* Training a model changes these biases, and saving it in other shards or in bf16 does not. FALSE
 * when only planning. */
static gboolean
digest_base(const GraftModel *model, GraftDigest *digest)
{
  GRAFT_FOR_EACH (const GraftLayer, layer, model->layers) {
    gint64 count = layer->shape.dims[0];

    if (!layer->is_whole)
      continue;
    if (layer->bias == NULL)
      return FALSE;

    g_autofree float *values = g_new(float, count);
    graft_type_expand(layer->bias->type, layer->bias->scale, layer->bias->data, 0, count, values);
    graft_type_round(GRAFT_BF16, values, count);
    *digest = graft_digest_add(*digest, values, count * sizeof(float));
  }
  return TRUE;
}

static void
export_factor(GraftLoraFile *file, const GraftModel *model, const GraftLayer *layer,
              const char *ending, GraftFactor factor, const float *values, float scale)
{
  g_auto(Stored) stored = describe(model, layer, ending, factor.shape);
  float *to = graft_lora_file_add(file, stored.name, "", stored.shape);

  for (gint64 i = 0, count = graft_factor_count(factor); i < count; i++)
    to[place_of(&stored, factor, i)] = scale * values[factor.offset + i];
}

void
graft_native_layout_export(GraftLoraFile *file, const GraftModel *model, const GraftLora *lora,
                           const float *values)
{
  GraftDigest digest = {0};

  GRAFT_FOR_EACH (const GraftAdapter, adapter, lora->adapters) {
    const GraftLayer *layer = adapter->layer;

    if (graft_is_whole(adapter)) {
      export_factor(file, model, layer, "weight", adapter->a, values, 1);
      export_factor(file, model, layer, "bias", adapter->bias, values, 1);
    } else {
      export_factor(file, model, layer, "lora_A.default.weight", adapter->a, values, 1);
      export_factor(file, model, layer, "lora_B.default.weight", adapter->b, values,
                    adapter->scale);
    }
  }
  if (digest_base(model, &digest))
    graft_lora_file_set(file, BASE_KEY, graft_digest_hex(digest).text);
}

static gboolean
is_in_native_layout(const GraftLoraFile *file, const GraftModel *model)
{
  GRAFT_FOR_EACH (const GraftStoredTensor, tensor, file->tensors)
    if (graft_has_native_layout(model) &&
        g_str_has_prefix(tensor->name, model->family->lora.native_prefix))
      return TRUE;
  return FALSE;
}

static gboolean
bind_factor(const GraftLoraFile *file, const Stored *stored, GraftFactor factor, float *parameters,
            GHashTable *taken, GError **error)
{
  const GraftStoredTensor *tensor = graft_lora_file_tensor(file, stored->name);

  if (tensor == NULL)
    return graft_refuse(error, _("“%s” lacks the tensor “%s”. Export the LoRA again."), file->path,
                        stored->name);

  g_autofree float *values = graft_lora_tensor_values(tensor);
  if (values == NULL || !graft_shape_equal(tensor->shape, stored->shape))
    return graft_refuse_damaged_lora(error, file, stored->name);
  for (gint64 i = 0, count = graft_factor_count(factor); i < count; i++)
    parameters[factor.offset + i] = values[place_of(stored, factor, i)];
  g_hash_table_add(taken, (gpointer) tensor);
  return TRUE;
}

static gboolean
read_scale(const GraftLoraFile *file, const GraftModel *model, double *scale, GError **error)
{
  g_autofree char *folder = g_path_get_dirname(file->path);
  g_autofree char *path = g_build_filename(folder, "config.json", NULL);

  if (*file->path == '\0' || graft_lora_file_get(file, "graft.version") != NULL ||
      !g_file_test(path, G_FILE_TEST_EXISTS))
    return TRUE;

  g_autoptr(json_t) config = graft_json_read(path, error);
  if (config != NULL && !isnan(model->family->native_checkpoint->read_scale(config)))
    *scale = model->family->native_checkpoint->read_scale(config);
  return config != NULL;
}

gboolean
graft_native_layout_bind(const GraftLoraFile *file, const GraftModel *model,
                         GraftLoraBuilder *builder, GHashTable *taken, double *scale,
                         GError **error)
{
  const char *base = graft_lora_file_get(file, BASE_KEY);
  GraftDigest digest = {0};

  if (!is_in_native_layout(file, model))
    return TRUE;
  if (base != NULL && digest_base(model, &digest) &&
      !g_str_equal(base, graft_digest_hex(digest).text))
    return graft_refuse(error,
                        _("“%s” was trained on another checkpoint of %s, and means nothing on this "
                          "one. Set --model to the one that it was trained on."),
                        file->path, model->title);
  GRAFT_FOR_EACH (const GraftLayer, layer, model->layers) {
    if (!layer->is_whole)
      continue;

    const GraftAdapter *adapter = graft_lora_add(builder->lora, layer, (GraftAdapterSpec){0});
    float *parameters = graft_lora_builder_values(builder);
    g_auto(Stored) weight = describe(model, layer, "weight", adapter->a.shape);
    g_auto(Stored) bias = describe(model, layer, "bias", adapter->bias.shape);

    if (!bind_factor(file, &weight, adapter->a, parameters, taken, error) ||
        !bind_factor(file, &bias, adapter->bias, parameters, taken, error))
      return FALSE;
  }
  return read_scale(file, model, scale, error);
}
