#include "train/lora-file.h"

#include "base/format.h"
#include "build-config.h"
#include "train/preset.h"
#include "train/run-folder.h"

#include <math.h>

/* "unet.mid_block.resnets.0.conv1" → "lora_unet_mid_block_resnets_0_conv1" */
static char *
key_of(const GraftModel *model, const GraftLayer *layer)
{
  const char *rest = strchr(layer->path, '.');
  g_autofree char *component = g_strndup(layer->path, rest - layer->path);
  int part = 0;

  while (g_strcmp0(component, model->family->parts[part].folder) != 0)
    part++;
  return g_strdelimit(g_strconcat(model->family->parts[part].lora_prefix, rest, NULL), ".", '_');
}

static void
describe(GraftTensorWriter *file, const GraftModel *model, const GraftOptions *options, int step)
{
  g_autofree char *recipe = graft_preset_recipe(options);
  g_autofree char *base = g_path_get_basename(options->model);

  model->family->describe_lora(model, file);
  graft_tensor_writer_set(file, "format", "pt");
  graft_tensor_writer_set(file, "modelspec.sai_model_spec", "1.0.0");
  graft_tensor_writer_set(file, "modelspec.implementation", "diffusers");
  graft_tensor_writer_set(file, "modelspec.title", "%s", options->name);
  graft_tensor_writer_set(file, "modelspec.resolution", "%dx%d", options->resolution,
                          options->resolution);
  if (options->trigger != NULL)
    graft_tensor_writer_set(file, "modelspec.trigger_phrase", "%s", options->trigger);
  graft_tensor_writer_set(file, "ss_output_name", "%s", options->name);
  graft_tensor_writer_set(file, "ss_sd_model_name", "%s", base);
  graft_tensor_writer_set(file, "ss_network_module", "networks.lora");
  graft_tensor_writer_set(file, "ss_network_dim", "%d", options->rank);
  graft_tensor_writer_set(file, "ss_network_alpha", "%s", graft_format_double(options->alpha).text);
  graft_tensor_writer_set(file, "ss_steps", "%d", step);
  graft_tensor_writer_set(file, "graft.version", "%s", GRAFT_VERSION);
  graft_tensor_writer_set(file, "graft.recipe", "%s", recipe);
}

gboolean
graft_lora_file_save(GraftPipeline *pipeline, const GraftOptions *options, int step,
                     const char *path, GError **error)
{
  const GraftLora *lora = pipeline->lora;
  g_autoptr(GraftTensorWriter) file = graft_tensor_writer_new();
  g_autofree float *values = g_new(float, lora->elements);
  float alpha = (float) options->alpha;

  if (!graft_engine_read_plane(pipeline->engine, GRAFT_PLANE_MASTERS, values, error))
    return FALSE;
  for (gint64 i = 0; i < lora->elements; i++)
    if (!isfinite(values[i]))
      return graft_fail(
        error, _("The adapter has overflowed, so “%s” was not written. Lower --learning-rate."),
        path);

  for (guint i = 0; i < lora->adapters->len; i++) {
    const GraftAdapter *adapter = lora->adapters->pdata[i];
    g_autofree char *key = key_of(pipeline->model, adapter->layer);

    graft_tensor_writer_add(file, adapter->a.shape, values + adapter->a.offset,
                            "%s.lora_down.weight", key);
    graft_tensor_writer_add(file, adapter->b.shape, values + adapter->b.offset, "%s.lora_up.weight",
                            key);
    graft_tensor_writer_add(file, (GraftShape){0}, &alpha, "%s.alpha", key);
  }
  describe(file, pipeline->model, options, step);
  return graft_tensor_writer_save(file, path, error);
}

int
graft_lora_file_read_steps(const char *path)
{
  g_autoptr(GraftSafetensors) file = graft_safetensors_open(path, NULL);
  const char *steps = file != NULL ? graft_safetensors_metadata(file, "ss_steps") : NULL;
  guint64 count = 0;

  return steps != NULL && g_ascii_string_to_unsigned(steps, 10, 0, G_MAXINT, &count, NULL)
           ? (int) count
           : -1;
}

gboolean
graft_lora_file_read_recipe(GraftOptions *options, const char *path, GError **error)
{
  g_autoptr(GraftSafetensors) file = graft_safetensors_open(path, error);
  g_autofree char *parent = g_path_get_dirname(path);
  g_autofree char *folder =
    g_str_has_suffix(parent, "/checkpoints") ? g_path_get_dirname(parent) : g_strdup(parent);

  if (file == NULL)
    return FALSE;

  const char *recipe = graft_safetensors_metadata(file, "graft.recipe"),
             *name = graft_safetensors_metadata(file, "ss_output_name");
  if (recipe == NULL)
    return graft_refuse(
      error, _("“%s” was not made by Graft, so it holds no recipe. Open a preset instead."), path);
  graft_run_load(options, folder, NULL);
  graft_options_set_key(options, "name", name != NULL ? name : "", NULL);
  return graft_preset_parse(options, recipe, folder, path, error);
}

/* Finds a tensor, and strikes it off the list of those that nothing has used. */
static const GraftStoredTensor *
take(GHashTable *unused, const char *key, const char *ending)
{
  g_autofree char *name = g_strconcat(key, ending, NULL);
  const GraftStoredTensor *tensor = g_hash_table_lookup(unused, name);

  g_hash_table_remove(unused, name);
  return tensor;
}

static gboolean
read_factor(const GraftStoredTensor *stored, GraftFactor factor, GArray *values)
{
  gint64 count = graft_shape_elements(factor.shape);

  if (stored == NULL || !stored->usable || stored->shape.dims[0] != factor.shape.dims[0] ||
      graft_shape_elements(stored->shape) != count)
    return FALSE;
  g_array_set_size(values, factor.offset + count);
  graft_type_widen(stored->type, stored->data, &g_array_index(values, float, factor.offset), count);
  return TRUE;
}

static gboolean
read_alpha(const GraftStoredTensor *stored, float *alpha)
{
  gint64 whole = 0;

  if (stored == NULL)
    return TRUE;
  if (stored->usable && graft_shape_elements(stored->shape) == 1) {
    graft_type_widen(stored->type, stored->data, alpha, 1);
    return TRUE;
  }
  if (stored->dtype[0] != 'I' || stored->size > sizeof whole)
    return FALSE;
  memcpy(&whole, stored->data, stored->size);
  *alpha = (float) whole;
  return TRUE;
}

static gboolean
read_adapter(GHashTable *unused, const char *key, const GraftLayer *layer, double strength,
             GraftLora *lora, GArray *values)
{
  const GraftStoredTensor *down = take(unused, key, ".lora_down.weight");

  if (down == NULL)
    return TRUE;

  gint64 rank = down->shape.dims[0];
  float alpha = (float) rank;
  if (rank < 1 || rank > 65536 || !read_alpha(take(unused, key, ".alpha"), &alpha))
    return FALSE;

  const GraftAdapter *adapter =
    graft_lora_add(lora, layer, rank, (float) (strength * alpha / (double) rank));
  return read_factor(down, adapter->a, values) &&
         read_factor(take(unused, key, ".lora_up.weight"), adapter->b, values);
}

GraftLora *
graft_lora_file_load(const char *path, const GraftModel *model, double strength, float **values,
                     GError **error)
{
  g_autoptr(GraftSafetensors) file = graft_safetensors_open(path, error);
  g_autoptr(GraftLora) lora = graft_lora_new();
  g_autoptr(GArray) bank = g_array_new(FALSE, TRUE, sizeof(float));

  if (file == NULL)
    return NULL;

  GHashTable *unused = file->by_name;
  for (guint i = 0; i < model->layers->len; i++) {
    g_autofree char *key = key_of(model, model->layers->pdata[i]);

    if (!read_adapter(unused, key, model->layers->pdata[i], strength, lora, bank))
      return graft_refuse_null(
        error,
        _("In “%s”, “%s” does not fit this model. Use the model that the LoRA was trained on."),
        path, key);
  }
  for (guint i = 0; i < file->tensors->len; i++) {
    const char *name = ((const GraftStoredTensor *) file->tensors->pdata[i])->name;

    if (g_hash_table_contains(unused, name))
      return graft_refuse_null(error,
                               _("In “%s”, “%s” matches no layer of this model. Use a LoRA with "
                                 "kohya’s key names that was trained on it."),
                               path, name);
  }
  if (lora->elements == 0)
    return graft_refuse_null(error, _("“%s” holds no tensors. Choose a LoRA."), path);

  g_array_set_size(bank, lora->elements);
  *values = g_array_steal(bank, NULL);
  return g_steal_pointer(&lora);
}
