#include "lora-tools/input.h"

#include "lora-files/expert-files.h"
#include "lora-files/native-layout.h"
#include "lora-tools/blocks.h"
#include "models/loader.h"
#include "nn/dora-norms.h"

#include <math.h>

#define MAX_MODULES 100000
#define MAX_WEIGHT ((gint64) 1 << 31) /* the elements of a layer */

static void
forget_file(GraftLoraInput *input)
{
  g_clear_pointer(&input->names, graft_lora_names_free);
  g_clear_pointer(&input->outline, graft_model_free);
  g_clear_pointer(&input->loose, g_ptr_array_unref);
  g_clear_pointer(&input->file, graft_lora_file_free);
}

static void
input_free(gpointer data)
{
  GraftLoraInput *input = data;

  forget_file(input);
  g_clear_pointer(&input->families, g_ptr_array_unref);
  g_free(input);
}

void
graft_lora_inputs_clear(GraftLoraInputs *inputs)
{
  g_clear_pointer(&inputs->each, g_ptr_array_unref);
  g_clear_pointer(&inputs->base, graft_model_free);
}

double
graft_lora_input_scale(const GraftLoraInput *input, const GraftLoraModule *module)
{
  const GArray *targets =
    input->names != NULL ? graft_lora_module_targets(input->names, module) : NULL;
  const char *path = g_str_has_prefix(module->name, "unet.") ? "unet." : "transformer.";

  if (targets != NULL && targets->len > 0)
    path = g_array_index(targets, GraftLoraTarget, 0).layer->path;
  return graft_lora_module_scale(input->file, module, path, 1);
}

char *
graft_lora_input_block(const GraftLoraInput *input, const GraftLoraModule *module)
{
  const GArray *targets =
    input->names != NULL ? graft_lora_module_targets(input->names, module) : NULL;
  int expert = 0;

  return graft_block_of(targets != NULL && targets->len > 0
                          ? g_array_index(targets, GraftLoraTarget, 0).layer->path
                          : graft_lora_key_take_expert(module->name, &expert));
}

static gboolean
check_module(const GraftLoraFile *file, const GraftLoraModule *module, GError **error)
{
  GraftLayer layer = {.shape = graft_module_weight_shape(module)};
  gint64 count = graft_shape_elements(layer.shape);

  if (count == 0 || count > MAX_WEIGHT)
    layer.shape = GRAFT_SHAPE(1, 1);

  GraftModuleFault fault =
    graft_module_check(module, &(GraftLoraTarget){&layer, .shares = 1, .span = 1});
  if (fault == GRAFT_MODULE_VALID && count != graft_shape_elements(layer.shape))
    fault = GRAFT_MODULE_DAMAGED;
  return fault == GRAFT_MODULE_VALID || graft_lora_refuse_module(file, module->name, fault, error);
}

static gboolean
check_file(const GraftLoraFile *file, GError **error)
{
  if (!graft_lora_check_supported(file, error))
    return FALSE;
  if (file->modules->len == 0 || file->modules->len > MAX_MODULES)
    return graft_refuse(error, _("“%s” is not a LoRA. Choose a LoRA."), file->path);
  GRAFT_FOR_EACH (const GraftLoraModule, module, file->modules)
    if (!check_module(file, module, error))
      return FALSE;
  return TRUE;
}

static void
survey(GraftLoraInput *input)
{
  g_autoptr(GHashTable) taken = g_hash_table_new(NULL, NULL);

  input->style = GRAFT_KEYS_DIFFUSERS;
  input->has_dora = input->has_lokr = FALSE;
  GRAFT_FOR_EACH (const GraftLoraModule, module, input->file->modules) {
    int expert = 0;
    const char *name = graft_lora_key_take_expert(module->name, &expert);

    if (g_str_has_prefix(name, "lora_") || g_str_has_prefix(name, "lycoris_"))
      input->style = GRAFT_KEYS_KOHYA;
    else if (g_str_has_prefix(name, "diffusion_model.") && input->style != GRAFT_KEYS_KOHYA)
      input->style = GRAFT_KEYS_NATIVE;
    input->has_dora |= module->tensors[GRAFT_LORA_MAGNITUDES] != NULL;
    input->has_lokr |= graft_module_is_lokr(module);
    for (GraftLoraRole role = 0; role < GRAFT_N_LORA_ROLES; role++)
      g_hash_table_add(taken, (gpointer) module->tensors[role]);
  }
  input->loose = g_ptr_array_new();
  GRAFT_FOR_EACH (GraftStoredTensor, tensor, input->file->tensors)
    if (!g_hash_table_contains(taken, tensor))
      g_ptr_array_add(input->loose, tensor);
}

/* A model with two experts would take a file for one as being for both. */
static void
choose_model(GraftLoraInput *input)
{
  gboolean is_base = input->base != NULL && (graft_model_count_experts(input->base) > 1) ==
                                              graft_lora_file_names_experts(input->file);

  for (guint i = 0; !is_base && input->outline == NULL && i < input->families->len; i++)
    input->outline = graft_lora_outline(input->file, input->families->pdata[i]);
  input->model = is_base ? input->base : input->outline;
  input->names = input->model != NULL ? graft_lora_names_new(input->model) : NULL;
}

void
graft_lora_input_replace(GraftLoraInput *input, GraftLoraFile *file)
{
  g_free(file->path);
  file->path = g_strdup(input->file->path);
  forget_file(input);
  input->file = file;
  survey(input);
  choose_model(input);
}

char *
graft_lora_input_name_families(const GraftLoraInput *input)
{
  GString *names = g_string_new(NULL);

  GRAFT_FOR_EACH (const GraftFamily, family, input->families)
    g_string_append_printf(names, "%s%s", names->len > 0 ? "/" : "", family->name);
  return g_string_free(names, FALSE);
}

static gboolean
is_relative(gconstpointer first, gconstpointer second)
{
  return graft_families_share_loras(first, second);
}

/* Leaves @input only the families that @other could be for too. A file of no known family goes
 * with any. */
static gboolean
narrow_families(GraftLoraInput *input, const GraftLoraInput *other, GError **error)
{
  g_autofree char *own = graft_lora_input_name_families(input),
                  *others = graft_lora_input_name_families(other);

  if (input->families->len == 0 || other->families->len == 0)
    return TRUE;
  for (guint i = input->families->len; i-- > 0;)
    if (!g_ptr_array_find_with_equal_func(other->families, input->families->pdata[i], is_relative,
                                          NULL))
      g_ptr_array_remove_index(input->families, i);
  return input->families->len > 0 ||
         graft_refuse(
           error, _("“%s” is a LoRA for %s, and “%s” is one for %s. Choose LoRAs of one family."),
           input->file->path, own, other->file->path, others);
}

static gboolean
open_base(GraftLoraInputs *inputs, const char *source, const GraftProgress *progress,
          GError **error)
{
  gboolean has_dora = FALSE;

  GRAFT_FOR_EACH (const GraftLoraInput, input, inputs->each)
    has_dora |= input->has_dora;
  inputs->base =
    graft_model_open((GraftModelSource){.model = source}, GRAFT_LOAD_SHAPES, progress, error);
  if (inputs->base != NULL && has_dora && inputs->base->denoiser->weights == NULL) {
    graft_model_free(inputs->base);
    inputs->base =
      graft_model_open((GraftModelSource){.model = source}, GRAFT_LOAD_ALL, progress, error);
  }
  return inputs->base != NULL || graft_error_set_option(error, "model");
}

/* The base model's own layers decide, since an outline knows only those of published models. */
static gboolean
recognise(GraftLoraInput *input, const GraftFamily *only, GError **error)
{
  input->families = graft_lora_recognise(input->file, only);
  if (only == NULL || g_ptr_array_find_with_equal_func(input->families, only, is_relative, NULL))
    return TRUE;

  g_autofree char *names = graft_lora_input_name_families(input);
  if (input->base == NULL && input->families->len > 0)
    return graft_refuse_option(error, "family",
                               _("“%s” is a LoRA for %s, not for %s. Leave out --family."),
                               input->file->path, names, only->name);
  g_ptr_array_set_size(input->families, 0);
  g_ptr_array_add(input->families, (gpointer) only);
  return TRUE;
}

static gboolean
check_fits_base(const GraftLoraInput *input, GError **error)
{
  if (input->base == NULL || input->model != input->base || graft_has_native_layout(input->base))
    return TRUE;
  GRAFT_FOR_EACH (const GraftLoraModule, module, input->file->modules) {
    const GArray *targets = graft_lora_module_targets(input->names, module);

    if (targets == NULL ||
        (targets->len > 0 && graft_module_check(module, &g_array_index(targets, GraftLoraTarget,
                                                                       0)) != GRAFT_MODULE_VALID))
      return graft_refuse_option(
        error, "model",
        _("In “%s”, “%s” fits no layer of %s. Use the model that the LoRA was trained on."),
        input->file->path, module->name, input->base->title);
  }
  return TRUE;
}

gboolean
graft_lora_inputs_open(GraftLoraInputs *inputs, const char *const *paths, GraftLoraHints hints,
                       const GraftProgress *progress, GError **error)
{
  const GraftFamily *only = NULL;

  inputs->each = g_ptr_array_new_with_free_func(input_free);
  if (hints.family != NULL && (only = graft_lora_find_family(hints.family, error)) == NULL)
    return FALSE;
  for (; *paths != NULL; paths++) {
    GraftLoraInput *input = g_new0(GraftLoraInput, 1);

    g_ptr_array_add(inputs->each, input);
    input->strength = 1;
    input->file = graft_lora_file_read(*paths, error);
    if (input->file == NULL || !check_file(input->file, error))
      return FALSE;
    survey(input);
  }
  if (hints.model != NULL && !open_base(inputs, hints.model, progress, error))
    return FALSE;
  GRAFT_FOR_EACH (GraftLoraInput, input, inputs->each) {
    input->base = inputs->base;
    if (!recognise(input, input->base != NULL ? input->base->family : only, error))
      return FALSE;
  }
  GRAFT_FOR_EACH (GraftLoraInput, input, inputs->each) {
    GRAFT_FOR_EACH (const GraftLoraInput, other, inputs->each)
      if (!narrow_families(input, other, error))
        return FALSE;
    choose_model(input);
    if (!check_fits_base(input, error))
      return FALSE;
    GRAFT_FOR_EACH (const GraftLoraModule, module, input->file->modules)
      if (!isfinite(graft_lora_input_scale(input, module)))
        return graft_refuse_damaged_lora(error, input->file, module->name);
  }
  return TRUE;
}

gboolean
graft_lora_input_check_base(const GraftLoraInput *input, GError **error)
{
  gboolean has_weights = input->base != NULL && input->model == input->base;

  GRAFT_FOR_EACH (const GraftLoraModule, module, input->file->modules) {
    if (module->tensors[GRAFT_LORA_MAGNITUDES] == NULL)
      continue;

    const GArray *targets = has_weights ? graft_lora_module_targets(input->names, module) : NULL;
    if (targets == NULL ||
        (targets->len > 0 && g_array_index(targets, GraftLoraTarget, 0).layer->weight == NULL))
      return graft_refuse_option(error, "model",
                                 _("“%s” is a DoRA, whose change depends on the base model’s "
                                   "weights. Set --model to the one that it was trained on."),
                                 input->file->path);
  }
  return TRUE;
}

/* A LoKr or a DoRA, as the adapters that binding makes of it. */
static gboolean
add_dense(const GraftLoraInput *input, const GraftLoraModule *module, const GArray *targets,
          double strength, GraftChange *change)
{
  const char *norm = graft_lora_file_get(input->file, GRAFT_MAGNITUDES_KEY);
  g_autoptr(GArray) parameters = g_array_new(FALSE, TRUE, sizeof(float));
  GraftLoraBuilder builder = {
    graft_lora_new(), parameters, 1,
    g_strcmp0(norm, GRAFT_MAGNITUDES_OVER_BASE) == 0 ? GRAFT_DORA_BASE : GRAFT_DORA_ADAPTED};
  gboolean is_finite =
    targets->len == 0 ||
    graft_module_add(module, targets, graft_lora_input_scale(input, module), &builder);
  g_autoptr(GraftLora) lora = graft_lora_builder_finish(&builder);
  g_autofree float *values = g_new(float, change->columns);

  graft_change_dense_row(change, 0);
  for (guint i = 0; is_finite && i < targets->len; i++) {
    const GraftLoraTarget *target = &g_array_index(targets, GraftLoraTarget, i);
    const GraftAdapter *adapter = graft_lora_find(lora, target->layer->path);

    for (gint64 row = 0; row < target->layer->shape.dims[0]; row++) {
      gint64 in_file = graft_lora_target_row(target, row);
      float *to = graft_change_dense_row(change, in_file);

      graft_adapter_expand_row(adapter, lora->values, target->layer, row,
                               adapter->fused.count > 0 ? in_file : row, values);
      for (gint64 k = 0; k < change->columns; k++)
        to[k] += (float) (strength * values[k]);
    }
  }
  return is_finite;
}

static gboolean
add_module(const GraftLoraInput *input, const GraftLoraModule *module, double strength,
           GraftChange *change)
{
  if (module->tensors[GRAFT_LORA_MAGNITUDES] != NULL)
    return add_dense(input, module, graft_lora_module_targets(input->names, module), strength,
                     change);
  if (graft_module_is_lokr(module)) {
    GraftLayer layer = {module->name, .shape = graft_module_weight_shape(module)};
    GraftLoraTarget target = {&layer, .shares = 1, .span = 1};
    g_autoptr(GArray) targets = g_array_new(FALSE, FALSE, sizeof target);

    return add_dense(input, module, g_array_append_val(targets, target), strength, change);
  }

  g_autofree float *up = graft_lora_tensor_values(module->tensors[GRAFT_LORA_UP]);
  g_autofree float *down = graft_lora_tensor_values(module->tensors[GRAFT_LORA_DOWN]);
  if (up != NULL && down != NULL)
    graft_change_add(change, strength * graft_lora_input_scale(input, module), up, down,
                     graft_lora_module_rank(module));
  return up != NULL && down != NULL;
}

gboolean
graft_lora_input_add(const GraftLoraInput *input, const GraftLoraModule *module, double strength,
                     GraftChange *change, GError **error)
{
  GraftShape shape = graft_module_weight_shape(module);

  change->rows = shape.dims[0];
  change->columns = graft_shape_elements(shape) / shape.dims[0];
  return add_module(input, module, strength, change) ||
         graft_refuse_damaged_lora(error, input->file, module->name);
}
