/* Converting, merging and resizing are one operation: the inputs get the same keys, and are summed.
 */
#include "lora-tools/edit.h"

#include "base/file.h"
#include "base/format.h"
#include "lora-files/precision.h"
#include "lora-tools/details.h"
#include "lora-tools/inspect.h"
#include "lora-tools/rename.h"
#include "lora-tools/sum.h"

static gboolean
check_is_no_input(const char *input, const char *path, GError **error)
{
  return input == NULL || !graft_path_is_same(input, path) ||
         graft_refuse_option(error, "output",
                             _("“%s” is the input “%s”. Choose another name for the result."), path,
                             input);
}

gboolean
graft_lora_edit_check_output(const GraftLoraEdit *edit, const char *path, GError **error)
{
  for (const char *const *input = edit->inputs; *input != NULL; input++)
    if (!check_is_no_input(*input, path, error))
      return FALSE;
  if (!check_is_no_input(edit->hints.model, path, error))
    return FALSE;
  if (g_file_test(path, G_FILE_TEST_IS_DIR))
    return graft_refuse_option(error, "output", _("“%s” is not a regular file. Choose a file."),
                               path);
  if (!edit->overwrite &&
      (g_file_test(path, G_FILE_TEST_EXISTS) || g_file_test(path, G_FILE_TEST_IS_SYMLINK)))
    return graft_refuse_option(
      error, "output", _("“%s” exists. Choose another --output, or add --overwrite."), path);
  return TRUE;
}

/* DoRAs and LoKrs have keys of their own, so those that end as plain LoRAs become such first. */
static gboolean
flatten(GraftLoraInput *input, const GraftProgress *progress, GError **error)
{
  g_autoptr(GraftLoraFile) plain = graft_lora_file_new();
  g_autoptr(GArray) blocks =
    graft_lora_sum(&(GraftLoraSum){&input, 1, .flattens = TRUE}, plain, progress, error);

  if (blocks == NULL)
    return FALSE;
  json_object_update(plain->metadata, input->file->metadata);
  graft_lora_input_replace(input, g_steal_pointer(&plain));
  return TRUE;
}

static gboolean
align_keys(const GraftLoraEdit *edit, GraftLoraInputs *inputs, const GraftProgress *progress,
           GError **error)
{
  const GraftLoraInput *first = inputs->each->pdata[0];
  gboolean ends_plain = edit->rank > 0 || inputs->each->len > 1 ||
                        (first->has_dora && (edit->strengths != NULL || edit->blocks != NULL));

  if (!graft_lora_inputs_need_renaming(inputs, edit->layout))
    return TRUE;
  GRAFT_FOR_EACH (GraftLoraInput, input, inputs->each)
    if (ends_plain && (input->has_dora || input->has_lokr) && !flatten(input, progress, error))
      return FALSE;
  return graft_lora_inputs_rename(inputs, edit->layout, progress, error);
}

static void
join_triggers(const GraftLoraInputs *inputs, GraftLoraFile *result)
{
  g_autoptr(GPtrArray) triggers = g_ptr_array_new_null_terminated(0, NULL, TRUE);

  GRAFT_FOR_EACH (const GraftLoraInput, input, inputs->each) {
    const char *trigger = graft_lora_file_get(input->file, GRAFT_TRIGGER_KEY);

    if (trigger != NULL && !g_ptr_array_find_with_equal_func(triggers, trigger, g_str_equal, NULL))
      g_ptr_array_add(triggers, (gpointer) trigger);
  }
  if (triggers->len > 0) {
    g_autofree char *text = g_strjoinv(", ", (char **) triggers->pdata);
    graft_lora_file_set(result, GRAFT_TRIGGER_KEY, text);
  }
}

/* What the first input says of itself, without what is no longer true. */
static void
inherit_metadata(const GraftLoraInputs *inputs, GraftLoraFile *result)
{
  const GraftLoraInput *first = inputs->each->pdata[0];

  json_object_update(result->metadata, first->file->metadata);
  for (const char *const *key = GRAFT_STRINGS(GRAFT_PEFT_CONFIG_KEY, "modelspec.hash_sha256",
                                              "sshs_model_hash", "sshs_legacy_hash");
       *key != NULL; key++)
    json_object_del(result->metadata, *key);
  if (inputs->each->len > 1)
    json_object_del(result->metadata, "graft.recipe");
  join_triggers(inputs, result);
}

static void
restate(GraftLoraFile *file, const char *key, const char *text)
{
  if (graft_lora_file_get(file, key) != NULL)
    graft_lora_file_set(file, key, text);
}

/* Outside kohya's layout, and wherever the factors are new, the alpha is the rank. */
static void
restate_rank(const GraftLoraInput *result, const GraftLoraReport *report, gboolean is_new)
{
  GraftLoraFile *file = result->file;

  if (!result->has_dora)
    json_object_del(file->metadata, GRAFT_MAGNITUDES_KEY);
  if (result->has_dora || result->has_lokr)
    return;
  if (is_new) {
    restate(file, "ss_network_module", "networks.lora");
    restate(file, "ss_network_dim", graft_format_double((double) report->rank).text);
    restate(file, "ss_network_alpha", graft_format_double((double) report->rank).text);
  } else if (result->style != GRAFT_KEYS_KOHYA &&
             graft_lora_file_get(file, "ss_network_dim") != NULL) {
    restate(file, "ss_network_alpha", graft_lora_file_get(file, "ss_network_dim"));
  }
}

GraftLoraReport *
graft_lora_edit_apply(const GraftLoraEdit *edit, GraftLoraInputs *inputs,
                      const GraftProgress *progress, GError **error)
{
  GraftLoraInput **each = (GraftLoraInput **) inputs->each->pdata, *first = each[0];
  GraftLoraSum sum = {each, inputs->each->len, edit->blocks, .rank = edit->rank};
  GraftDataType type =
    graft_save_precision_type(edit->precision, graft_lora_file_stored_precision(first->file));
  gboolean was_plain = !first->has_dora && !first->has_lokr;

  if (!align_keys(edit, inputs, progress, error))
    return NULL;
  for (guint i = 0; edit->strengths != NULL && i < sum.count; i++)
    each[i]->strength = edit->strengths[i];

  g_autoptr(GraftLoraFile) result = graft_lora_file_new();
  GArray *blocks = graft_lora_sum(&sum, result, progress, error);
  if (blocks == NULL)
    return NULL;
  inherit_metadata(inputs, result);
  graft_lora_input_replace(first, g_steal_pointer(&result));

  g_autoptr(GraftLoraReport) report = graft_lora_report_new(first, type, blocks);

  restate_rank(first, report, edit->rank > 0 || sum.count > 1 || !was_plain);
  return graft_lora_file_set_precision(first->file, type, error) ? g_steal_pointer(&report) : NULL;
}

gboolean
graft_lora_edit_begin_saving(const GraftLoraEdit *edit, const GraftProgress *progress,
                             GError **error)
{
  g_autofree char *folder = g_path_get_dirname(edit->output);

  return graft_progress_report(progress, GRAFT_PHASE_SAVING, 0, 0, NULL, error) &&
         graft_folder_make(folder, error);
}

GraftLoraReport *
graft_lora_edit(const GraftLoraEdit *edit, const GraftProgress *progress, GError **error)
{
  g_auto(GraftLoraInputs) inputs = {0};

  if ((edit->output != NULL && !graft_lora_edit_check_output(edit, edit->output, error)) ||
      !graft_lora_inputs_open(&inputs, edit->inputs, edit->hints, progress, error))
    return NULL;

  const GraftLoraInput *result = inputs.each->pdata[0];
  g_autoptr(GraftLoraReport) report = graft_lora_edit_apply(edit, &inputs, progress, error);

  return report != NULL &&
             (edit->output == NULL || (graft_lora_edit_begin_saving(edit, progress, error) &&
                                       graft_lora_file_write(result->file, edit->output, error)))
           ? g_steal_pointer(&report)
           : NULL;
}
