#include "train/checkpoint/save-lora.h"

#include "base/format.h"
#include "build-config.h"
#include "lora-files/export.h"
#include "lora-files/precision.h"
#include "options/preset.h"
#include "runtime/dora-magnitudes.h"

#include <math.h>

/* The tools that look for trigger words read kohya's count of the tags in each folder. */
static void
list_trigger(GraftTensorWriter *file, const GraftSetup *setup)
{
  g_autoptr(json_t) counts = json_pack("{s:{s:I}}", "pictures", setup->options->trigger,
                                       (json_int_t) setup->data.main->items->len);
  g_autofree char *text = graft_json_to_text(counts);

  graft_tensor_writer_set(file, "ss_tag_frequency", "%s", text);
}

static void
add_metadata(GraftTensorWriter *file, const GraftSetup *setup, double alpha, int step)
{
  const GraftOptions *options = setup->options;
  g_autofree char *recipe = graft_preset_recipe(options, GRAFT_PRIVATE);
  g_autofree char *base = g_path_get_basename(options->model);

  graft_model_describe_lora(setup->model, file);
  graft_tensor_writer_set(file, "format", "pt");
  graft_tensor_writer_set(file, "modelspec.sai_model_spec", "1.0.0");
  graft_tensor_writer_set(file, "modelspec.implementation", "diffusers");
  graft_tensor_writer_set(file, "modelspec.title", "%s", options->name);
  graft_tensor_writer_set(file, "modelspec.resolution", "%dx%d", options->resolution,
                          options->resolution);
  if (options->trigger != NULL)
    graft_tensor_writer_set(file, "modelspec.trigger_phrase", "%s", options->trigger);
  if (options->trigger != NULL && setup->model->family->lora.lists_tags)
    list_trigger(file, setup);
  graft_tensor_writer_set(file, "ss_output_name", "%s", options->name);
  graft_tensor_writer_set(file, "ss_sd_model_name", "%s", base);
  graft_tensor_writer_set(file, "ss_network_module", "%s",
                          options->adapter == GRAFT_ADAPTER_LORA ? "networks.lora"
                                                                 : "lycoris.kohya");
  graft_tensor_writer_set(file, "ss_network_dim", "%d", options->rank);
  graft_tensor_writer_set(file, "ss_network_alpha", "%s", graft_format_double(alpha).text);
  graft_tensor_writer_set(file, "ss_steps", "%d", step);
  graft_tensor_writer_set(file, "graft.version", "%s", GRAFT_VERSION);
  graft_tensor_writer_set(file, "graft.recipe", "%s", recipe);
  if (setup->task->describe_lora != NULL)
    setup->task->describe_lora(setup, file);
}

gboolean
graft_checkpoint_check_finite(const GraftLora *lora, const float *values, const char *path,
                              GError **error)
{
  for (gint64 i = 0; i < lora->elements; i++)
    if (!isfinite(values[i]))
      return graft_fail(
               error, _("The LoRA has overflowed, so “%s” was not written. Lower --learning-rate."),
               path) ||
             graft_error_set_option(error, "learning-rate");
  return TRUE;
}

static gboolean
save(const GraftSetup *setup, int step, GraftDataType type, const char *path,
     const GraftProgress *progress, GError **error)
{
  const GraftOptions *options = setup->options;
  const GraftLora *lora = setup->lora, *carried = setup->extras.carried;
  gboolean kohya = graft_lora_has_kohya_layout(options, setup->model);
  gboolean rebases = kohya && lora->has_magnitudes;
  gboolean native_names = !kohya && options->layout == GRAFT_LAYOUT_AUTO &&
                          graft_lora_find_native_only(setup->model, carried) != NULL;
  GraftLoraFormat format = {kohya, native_names, options->adapter == GRAFT_ADAPTER_LORA,
                            options->rank, options->alpha};
  g_autofree float *values = g_new(float, lora->elements);

  if (!graft_engine_read_slot(setup->pipeline->engine, graft_lora_result_slot(lora), values,
                              error) ||
      (rebases && !graft_magnitudes_rebase(setup->pipeline, values, error)) ||
      !graft_checkpoint_check_finite(lora, values, path, error))
    return FALSE;

  g_autoptr(GraftLoraFile) file = graft_lora_export(setup->model, lora, values, carried, format);
  g_autoptr(GraftTensorWriter) writer = graft_tensor_writer_new();
  g_autoptr(GError) cause = NULL;

  if (!graft_lora_file_set_precision(file, type, &cause)) { /* no reason to lose a whole run */
    g_autofree char *text =
      g_strdup_printf(_("“%s” is saved in fp32 instead. %s"), path, cause->message);
    graft_progress_notify(progress, text);
  }
  if (lora->has_gains && setup->device->gpu >= 0) /* that read weights which only the GPU needs */
    graft_model_evict_denoisers(setup->model);
  if (!graft_lora_file_fill_writer(file, writer, error))
    return FALSE;
  add_metadata(writer, setup, kohya ? options->alpha : options->rank, step);
  if (rebases || (kohya && carried != NULL && carried->has_magnitudes))
    graft_tensor_writer_set(writer, GRAFT_MAGNITUDES_KEY, "%s", GRAFT_MAGNITUDES_OVER_BASE);
  return graft_tensor_writer_save(writer, path, error);
}

gboolean
graft_checkpoint_save_lora(const GraftSetup *setup, int step, const char *path, GError **error)
{
  return save(setup, step, GRAFT_F32, path, NULL, error);
}

gboolean
graft_checkpoint_save_result(const GraftSetup *setup, int step, const char *path,
                             const GraftProgress *progress, GError **error)
{
  return save(setup, step, graft_save_precision_type(setup->options->save_precision, GRAFT_F32),
              path, progress, error);
}
