#include "train/checkpoint.h"

#include "base/format.h"
#include "train/lora-file.h"
#include "train/preset.h"
#include "train/run-folder.h"

#include <glib/gstdio.h>
#include <math.h>

#define STATE_VERSION 1

/* Tensors are stored by layer, so the bank's layout is no part of the format. */
static const struct {
  GraftPlane plane;
  const char *prefix;
} planes[] = {
  {GRAFT_PLANE_MASTERS, "master"},
  {GRAFT_PLANE_FIRST_MOMENTS, "moment1"},
  {GRAFT_PLANE_SECOND_MOMENTS, "moment2"},
};

static void
remove_old_states(const GraftOptions *options, int newest)
{
  g_autoptr(GArray) steps = graft_run_list_steps(options, ".state");
  guint kept = 0;

  for (guint i = steps->len; i-- > 0;) {
    g_autofree char *path = graft_run_state_path(options, g_array_index(steps, int, i));

    if (g_array_index(steps, int, i) <= newest && ++kept > GRAFT_KEPT_STATES)
      g_unlink(path);
  }
}

/* Adds one factor of one plane, and continues the checksum of all tensors in the file's order. */
static void
add_factor(GraftTensorWriter *file, const float *plane, GraftFactor factor, const char *name,
           char letter, GraftDigest *checksum)
{
  graft_tensor_writer_add(file, factor.shape, plane + factor.offset, "%s.%c", name, letter);
  *checksum = graft_digest_add(*checksum, plane + factor.offset,
                               graft_shape_elements(factor.shape) * sizeof(float));
}

static gboolean
save_state(const GraftSetup *setup, GraftPosition position, GError **error)
{
  const GraftLora *lora = setup->lora;
  g_autoptr(GraftTensorWriter) file = graft_tensor_writer_new();
  g_autofree float *values = g_new(float, G_N_ELEMENTS(planes) * lora->elements);
  g_autofree char *path = graft_run_state_path(setup->options, position.step);
  g_autofree char *recipe = graft_preset_recipe(setup->options);
  GraftDigest checksum = {0};

  for (gsize p = 0; p < G_N_ELEMENTS(planes); p++) {
    float *plane = values + p * lora->elements;

    if (!graft_engine_read_plane(setup->pipeline->engine, planes[p].plane, plane, error))
      return FALSE;
    for (guint i = 0; i < lora->adapters->len; i++) {
      const GraftAdapter *adapter = lora->adapters->pdata[i];
      g_autofree char *name = g_strconcat(planes[p].prefix, ".", adapter->layer->path, NULL);

      add_factor(file, plane, adapter->a, name, 'A', &checksum);
      add_factor(file, plane, adapter->b, name, 'B', &checksum);
    }
  }
  for (gint64 i = 0; i < lora->elements; i++)
    if (!isfinite(values[i]))
      return graft_fail(
        error, _("The adapter has overflowed, so “%s” was not written. Lower --learning-rate."),
        path);
  graft_tensor_writer_set(file, "version", "%d", STATE_VERSION);
  graft_tensor_writer_set(file, "step", "%d", position.step);
  graft_tensor_writer_set(file, "updates", "%d", position.optimiser.updates);
  if (setup->device->precision == GRAFT_F16) {
    graft_tensor_writer_set(file, "scale_exponent", "%d", position.optimiser.scale_exponent);
    graft_tensor_writer_set(file, "calm_steps", "%d", position.optimiser.calm_steps);
  }
  graft_tensor_writer_set(file, "checksum", "%s", graft_digest_hex(checksum).text);
  graft_tensor_writer_set(file, "recipe", "%s", recipe);
  graft_tensor_writer_set(file, "device", "%s", setup->device->identity);
  graft_tensor_writer_set(file, "pictures", "%s",
                          graft_digest_hex(graft_dataset_digest(setup->dataset)).text);
  graft_tensor_writer_set(file, "model", "%s", graft_digest_hex(setup->fingerprint).text);
  return graft_tensor_writer_save(file, path, error);
}

gboolean
graft_checkpoint_save(const GraftSetup *setup, GraftPosition position, GError **error)
{
  g_autofree char *lora = graft_run_checkpoint_path(setup->options, position.step);

  if (!save_state(setup, position, error) ||
      !graft_lora_file_save(setup, position.step, lora, error))
    return FALSE;
  remove_old_states(setup->options, position.step);
  return TRUE;
}

/* −1 if it is missing or no count. */
static int
read_count(const GraftSafetensors *file, const char *key)
{
  const char *text = graft_safetensors_metadata(file, key);
  guint64 count = 0;

  return text != NULL && g_ascii_string_to_unsigned(text, 10, 0, G_MAXINT, &count, NULL)
           ? (int) count
           : -1;
}

static gboolean
is_sound(const GraftSafetensors *file, int step)
{
  GraftDigest checksum = {0};

  for (guint i = 0; i < file->tensors->len; i++) {
    const GraftStoredTensor *tensor = file->tensors->pdata[i];
    checksum = graft_digest_add(checksum, tensor->data, tensor->size);
  }
  return g_strcmp0(graft_digest_hex(checksum).text, graft_safetensors_metadata(file, "checksum")) ==
           0 &&
         read_count(file, "step") == step && read_count(file, "updates") >= 0 &&
         graft_safetensors_metadata(file, "recipe") != NULL;
}

/* The loss scale carries over only from fp16 to fp16. */
static GraftPosition
read_position(const GraftSafetensors *file, GraftDataType precision)
{
  GraftPosition position = {read_count(file, "step"), graft_optimiser_start(precision)};

  position.optimiser.updates = read_count(file, "updates");
  if (precision == GRAFT_F16 && read_count(file, "scale_exponent") >= 0) {
    position.optimiser.scale_exponent = read_count(file, "scale_exponent");
    position.optimiser.calm_steps = CLAMP(read_count(file, "calm_steps"), 0, position.step);
  }
  return position;
}

static gboolean
compare_options(const GraftSetup *setup, const GraftSafetensors *file, GPtrArray *notices,
                GError **error)
{
  g_autoptr(GraftOptions) saved = graft_options_copy(setup->options);

  if (!graft_preset_parse(saved, graft_safetensors_metadata(file, "recipe"), NULL, file->path,
                          error))
    return FALSE;
  for (const GraftOption *option = graft_option_table; option->key != NULL; option++) {
    g_autofree char *before = graft_options_get(saved, option),
                    *now = graft_options_get(setup->options, option);

    if (option->type == GRAFT_OPTION_SOURCE || g_str_equal(before, now))
      continue;
    if (option->group == GRAFT_GROUP_ADAPTER)
      return graft_refuse(error,
                          _("The run in “%s” has --%s %s, which cannot change to %s. Restore it, "
                            "or choose another --output."),
                          setup->options->output, option->key, before, now);
    g_ptr_array_add(notices,
                    g_strdup_printf(_("“%s” has changed from “%s” to “%s” since the checkpoint."),
                                    option->key, before, now));
  }
  return TRUE;
}

static gboolean
compare_circumstances(const GraftSetup *setup, const GraftSafetensors *file, GPtrArray *notices,
                      GError **error)
{
  const char *device = graft_safetensors_metadata(file, "device");

  if (g_strcmp0(graft_safetensors_metadata(file, "model"),
                graft_digest_hex(setup->fingerprint).text) != 0)
    g_ptr_array_add(
      notices,
      g_strdup(_("The model’s files are not those that the checkpoint was trained with.")));
  if (g_strcmp0(graft_safetensors_metadata(file, "pictures"),
                graft_digest_hex(graft_dataset_digest(setup->dataset)).text) != 0)
    g_ptr_array_add(
      notices, g_strdup(_("The pictures or their captions have changed since the checkpoint.")));
  if (device != NULL && !g_str_equal(device, setup->device->identity))
    g_ptr_array_add(
      notices,
      g_strdup_printf(_("The checkpoint is from “%s”, and this is “%s”, so rounding may differ."),
                      device, setup->device->identity));
  return compare_options(setup, file, notices, error);
}

static gboolean
read_factor(const GraftSafetensors *file, float *plane, GraftFactor factor, const char *prefix,
            const char *path, char letter)
{
  g_autofree char *name = g_strdup_printf("%s.%s.%c", prefix, path, letter);
  const GraftStoredTensor *tensor = graft_safetensors_find(file, name);

  if (tensor == NULL || !tensor->usable || !graft_shape_equal(tensor->shape, factor.shape))
    return FALSE;
  graft_type_widen(tensor->type, tensor->data, plane + factor.offset,
                   graft_shape_elements(factor.shape));
  return TRUE;
}

static gboolean
load_planes(const GraftSetup *setup, const GraftSafetensors *file, GError **error)
{
  g_autofree float *plane = g_new0(float, setup->lora->elements);

  if (file->tensors->len > 2 * G_N_ELEMENTS(planes) * setup->lora->adapters->len)
    return graft_refuse(error,
                        _("“%s” has layers that this run lacks. Resume with the run’s own --model "
                          "and --init-lora."),
                        file->path);
  for (gsize p = 0; p < G_N_ELEMENTS(planes); p++) {
    for (guint i = 0; i < setup->lora->adapters->len; i++) {
      const GraftAdapter *adapter = setup->lora->adapters->pdata[i];
      const char *path = adapter->layer->path;

      if (!read_factor(file, plane, adapter->a, planes[p].prefix, path, 'A') ||
          !read_factor(file, plane, adapter->b, planes[p].prefix, path, 'B'))
        return graft_refuse(
          error, _("“%s” does not fit this model at “%s”. Resume with the run’s own --model."),
          file->path, path);
    }
    graft_engine_write_plane(setup->pipeline->engine, planes[p].plane, plane);
  }
  return TRUE;
}

gboolean
graft_checkpoint_restore(const GraftSetup *setup, GraftPosition *position, GPtrArray *notices,
                         GError **error)
{
  g_autoptr(GArray) steps = graft_run_list_steps(setup->options, ".state");
  g_autoptr(GArray) results = graft_run_list_steps(setup->options, ".safetensors");
  g_autofree char *lora = graft_run_lora_path(setup->options);
  int exported = graft_lora_file_read_steps(lora);

  if (steps->len > 0 && exported > g_array_index(steps, int, steps->len - 1))
    return graft_refuse(error,
                        _("The run in “%s” reached step %d and kept no checkpoint there, so "
                          "resuming would replace its LoRA. Choose another --output."),
                        setup->options->output, exported);

  for (guint i = steps->len; i-- > 0;) {
    int step = g_array_index(steps, int, i);
    g_autofree char *path = graft_run_state_path(setup->options, step);
    g_autoptr(GraftSafetensors) file = graft_safetensors_open(path, NULL);

    if (file != NULL && read_count(file, "version") > STATE_VERSION)
      return graft_refuse(error, _("“%s” is from a newer Graft. Update Graft to resume it."), path);
    if (file == NULL || !is_sound(file, step)) {
      g_ptr_array_add(notices, g_strdup_printf(_("“%s” is damaged, and is passed over."), path));
      continue;
    }
    if (step > setup->options->steps)
      return graft_refuse(
        error, _("The run in “%s” is already at step %d. Raise --steps to train further."),
        setup->options->output, step);
    *position = read_position(file, setup->device->precision);
    return compare_circumstances(setup, file, notices, error) && load_planes(setup, file, error);
  }

  if (steps->len > 0 || results->len > 0 || g_file_test(lora, G_FILE_TEST_EXISTS))
    return graft_refuse(error,
                        _("The run in “%s” has no sound checkpoint, and starting over would "
                          "replace its results. Choose another --output."),
                        setup->options->output);
  g_ptr_array_add(notices,
                  g_strdup(_("The run ended before its first checkpoint, so it starts over.")));
  return TRUE;
}
