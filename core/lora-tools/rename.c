#include "lora-tools/rename.h"

#include "lora-files/export.h"
#include "lora-files/native-layout.h"
#include "nn/dora-norms.h"

static gboolean
have_same_names(const GraftLoraFile *first, const GraftLoraFile *second)
{
  GRAFT_FOR_EACH (const GraftLoraModule, module, first->modules)
    if (graft_lora_file_module(second, module->name) == NULL)
      return FALSE;
  return first->modules->len == second->modules->len;
}

static gboolean
has_diffusers_paths(const GraftLoraInput *input)
{
  GRAFT_FOR_EACH (const GraftLoraModule, module, input->file->modules) {
    const GArray *targets =
      input->names != NULL ? graft_lora_module_targets(input->names, module) : NULL;

    if (targets == NULL || targets->len != 1 ||
        !g_str_equal(g_array_index(targets, GraftLoraTarget, 0).layer->path, module->name))
      return FALSE;
  }
  return TRUE;
}

gboolean
graft_lora_inputs_need_renaming(const GraftLoraInputs *inputs, GraftLayout layout)
{
  const GraftLoraInput *first = inputs->each->pdata[0];
  gboolean are_same = TRUE, are_paths = TRUE;

  GRAFT_FOR_EACH (const GraftLoraInput, input, inputs->each) {
    are_same = are_same && have_same_names(input->file, first->file);
    are_paths = are_paths && has_diffusers_paths(input);
  }
  return layout != GRAFT_LAYOUT_AUTO || (!are_same && !are_paths);
}

static int
compare_names(gconstpointer first, gconstpointer second)
{
  return strcmp(*(char *const *) first, *(char *const *) second);
}

/* What @format calls the layers that have been given a shape. */
static char *
list_names(const GraftModel *outline, GraftLoraFormat format)
{
  g_autoptr(GPtrArray) names = g_ptr_array_new_null_terminated(0, g_free, TRUE);
  GraftLoraTarget target;

  GRAFT_FOR_EACH (const GraftLayer, layer, outline->layers)
    if (layer->shape.rank > 0)
      g_ptr_array_add(names, graft_layer_network(outline, layer)->kohya_prefix == NULL ||
                                 format.native_names
                               ? graft_lora_comfy_name(outline, layer, &target)
                             : format.kohya ? graft_lora_kohya_name(outline, layer, &target)
                                            : graft_lora_diffusers_name(outline, layer, &target));
  g_ptr_array_sort(names, compare_names);
  return g_strjoinv(" ", (char **) names->pdata);
}

/* A file that fits several families can still be renamed if they agree on the names. */
static gboolean
has_certain_names(const GraftLoraInput *input, GraftLoraFormat format)
{
  if (input->model == NULL || graft_has_native_layout(input->model))
    return FALSE;
  if (input->model != input->outline)
    return TRUE;
  if (input->model->family->outline.is_evident != NULL &&
      (format.kohya || format.native_names || input->style != GRAFT_KEYS_DIFFUSERS) &&
      !input->model->family->outline.is_evident(input->outline))
    return FALSE;

  g_autofree char *names = list_names(input->outline, format);
  for (guint i = 1; i < input->families->len; i++) {
    g_autoptr(GraftModel) other = graft_lora_outline(input->file, input->families->pdata[i]);
    g_autofree char *others = other != NULL ? list_names(other, format) : NULL;

    if (others != NULL && !g_str_equal(names, others))
      return FALSE;
  }
  return TRUE;
}

static gboolean
refuse_uncertain(const GraftLoraInput *input, GError **error)
{
  g_autofree char *names = graft_lora_input_name_families(input);

  if (input->families->len == 1 &&
      ((const GraftFamily *) input->families->pdata[0])->lora.native_prefix != NULL)
    return graft_refuse_option(error, "layout",
                               _("LoRAs for %s have only one layout. Leave out --layout."), names);
  if (input->families->len > 1)
    return graft_refuse_option(error, "family",
                               _("“%s” could be a LoRA for any of %s, whose layers have different "
                                 "names. Set --family to one of them."),
                               input->file->path, names);
  return graft_refuse_option(error, "model",
                             _("Graft does not know all the layers of “%s”, so it cannot rename "
                               "them. Set --model to the one that it was trained on."),
                             input->file->path);
}

/* Binding undoes a fused layer, and exporting stacks its parts at a multiple of the rank. So a
 * module that has the right keys already is better left as it was. */
static gboolean
have_same_keys(const GraftLoraInput *input, const GraftLoraFile *exported)
{
  GRAFT_FOR_EACH (const GraftStoredTensor, tensor, exported->tensors)
    if (graft_lora_file_tensor(input->file, tensor->name) == NULL)
      return FALSE;
  return exported->tensors->len + input->loose->len == input->file->tensors->len &&
         input->file->peft_config == NULL;
}

/* Tensors outside modules have ComfyUI's names in every layout, so they pass by. */
static GraftLora *
bind_modules(const GraftLoraInput *input, guint *skipped, GError **error)
{
  g_autoptr(GPtrArray) tensors = g_ptr_array_new();
  GraftLoraFile modules = *input->file;

  GRAFT_FOR_EACH (const GraftLoraModule, module, modules.modules)
    for (GraftLoraRole role = 0; role < GRAFT_N_LORA_ROLES; role++)
      if (module->tensors[role] != NULL)
        g_ptr_array_add(tensors, (gpointer) module->tensors[role]);
  modules.tensors = tensors;
  return graft_lora_bind(&modules, input->model, 1, skipped, error);
}

static gboolean
rename_input(GraftLoraInput *input, GraftLoraFormat format, const GraftProgress *progress,
             GError **error)
{
  guint skipped = 0;
  g_autoptr(GraftLora) lora =
    graft_lora_input_check_base(input, error) ? bind_modules(input, &skipped, error) : NULL;

  if (lora == NULL)
    return FALSE;
  format.is_plain = !input->has_dora && !input->has_lokr;
  graft_lora_set_dora_norm(lora, format.kohya ? GRAFT_DORA_BASE : GRAFT_DORA_ADAPTED);

  g_autoptr(GraftLoraFile) file = graft_lora_export(input->model, lora, lora->values, NULL, format);
  if (have_same_keys(input, file))
    return TRUE;
  if (skipped > 0) {
    g_autofree char *text =
      g_strdup_printf(_("Layers of “%s” that the model never runs, and that are left out: %u."),
                      input->file->path, skipped);
    graft_progress_notify(progress, text);
  }
  GRAFT_FOR_EACH (const GraftStoredTensor, tensor, input->loose)
    if (!graft_lora_file_add_scaled(file, tensor, 1))
      return graft_refuse_damaged_lora(error, input->file, tensor->name);
  json_object_update(file->metadata, input->file->metadata);
  json_object_del(file->metadata, GRAFT_MAGNITUDES_KEY);
  if (format.kohya && lora->has_magnitudes)
    graft_lora_file_set(file, GRAFT_MAGNITUDES_KEY, GRAFT_MAGNITUDES_OVER_BASE);
  graft_lora_input_replace(input, g_steal_pointer(&file));
  return TRUE;
}

/* Whether the files start their names alike, and the family is known of all or of none. */
static gboolean
are_spelled_alike(const GraftLoraInputs *inputs)
{
  const GraftLoraInput *first = inputs->each->pdata[0];
  const char *name = ((const GraftLoraModule *) first->file->modules->pdata[0])->name;
  gsize length = strcspn(name, first->style == GRAFT_KEYS_KOHYA ? "_" : ".");

  GRAFT_FOR_EACH (const GraftLoraInput, input, inputs->each)
    if (input->style != first->style ||
        (input->families->len == 0) != (first->families->len == 0) ||
        strncmp(((const GraftLoraModule *) input->file->modules->pdata[0])->name, name, length) !=
          0)
      return FALSE;
  return TRUE;
}

gboolean
graft_lora_inputs_rename(GraftLoraInputs *inputs, GraftLayout layout, const GraftProgress *progress,
                         GError **error)
{
  const GraftLoraInput *first = inputs->each->pdata[0];
  GraftKeyStyle style = layout == GRAFT_LAYOUT_AUTO    ? first->style
                        : layout == GRAFT_LAYOUT_KOHYA ? GRAFT_KEYS_KOHYA
                                                       : GRAFT_KEYS_DIFFUSERS;
  GraftLoraFormat format = {style == GRAFT_KEYS_KOHYA, .native_names = style == GRAFT_KEYS_NATIVE};

  GRAFT_FOR_EACH (const GraftLoraInput, input, inputs->each)
    if (!has_certain_names(input, format))
      return (style == first->style && are_spelled_alike(inputs)) || refuse_uncertain(input, error);
  GRAFT_FOR_EACH (GraftLoraInput, input, inputs->each)
    if (!graft_progress_report(progress, GRAFT_PHASE_COMPUTING_LAYERS, 0, 0, input->file->path,
                               error) ||
        !rename_input(input, format, progress, error))
      return FALSE;
  return TRUE;
}
