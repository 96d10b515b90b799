#include "train/checkpoint/checkpoint.h"

#include "base/format.h"
#include "cuda/autotune.h"
#include "lora-files/lora-file.h"
#include "options/preset.h"
#include "runs/run-folder.h"
#include "train/checkpoint/save-lora.h"
#include "train/checkpoint/state-dict.h"

#define STATE_VERSION 1

/* The checksum covers the values, and the seal the names of the tensors and these. */
static const char *const sealed[] = {
  "step",  "updates",    "scale_exponent", "calm_steps", "recipe",  "device",  "pictures",
  "model", "statistics", "ramp_step",      "ramp_share", "configs", "sources", "autotune"};

/* What shapes a run beside the model's weights: its networks' and scheduler's configs, and its
 * tokenizer, as far as a sentence shows that. */
static GraftDigest
digest_configs(const GraftModel *model)
{
  g_auto(GraftTokens) tokens =
    graft_model_tokenize(model, "A photo of sks, 42 quick foxes: Zoë’s 猫!");
  GraftDigest digest = graft_digest(tokens.ids->data, tokens.ids->len * sizeof(gint32));

  return graft_model_digest_configs(model, digest);
}

/* What the user has chosen as the model. Folders do not count, so that it may be moved. */
static GraftDigest
digest_sources(const GraftOptions *options)
{
  GraftDigest digest = graft_digest(&options->weights, sizeof options->weights);

  for (const GraftOption *option = graft_option_table; option->key != NULL; option++)
    if (option->type == GRAFT_OPTION_SOURCE && option->flags & GRAFT_SHAPES_RESULT) {
      g_autofree char *source = graft_options_get(options, option),
                      *name = g_path_get_basename(source);

      /* The first checkpoints' digests have no place for a second text encoder. */
      if (*source != '\0' || !g_str_equal(option->key, "text-encoder-2"))
        digest = graft_digest_add_text(digest, name);
    }
  return digest;
}

/* Continues @seal. */
static void
describe_state(GraftTensorWriter *file, const GraftSetup *setup, GraftTrainerState state,
               GraftDigest seal)
{
  gboolean is_scaled = setup->device->precision == GRAFT_F16;
  GraftRamp ramp = state.optimizer.ramp;
  const json_t *choices =
    setup->device->gpu >= 0 ? graft_autotune_choices(setup->device->backend) : NULL;
  char *values[G_N_ELEMENTS(sealed)] = {
    g_strdup_printf("%d", state.step),
    g_strdup_printf("%d", state.optimizer.updates),
    is_scaled ? g_strdup_printf("%d", state.optimizer.scale_exponent) : NULL,
    is_scaled ? g_strdup_printf("%d", state.optimizer.growth_tracker) : NULL,
    graft_preset_recipe(setup->options, 0),
    g_strdup(setup->device->identity),
    g_strdup(graft_digest_hex(graft_collection_digest(setup->data.main)).text),
    g_strdup(graft_digest_hex(setup->fingerprint).text),
    graft_setup_statistics(setup),
    ramp.step > 0 ? g_strdup_printf("%d", ramp.step) : NULL,
    ramp.step > 0 ? g_strdup(graft_format_double(ramp.share).text) : NULL,
    g_strdup(graft_digest_hex(digest_configs(setup->model)).text),
    g_strdup(graft_digest_hex(digest_sources(setup->options)).text),
    json_object_size(choices) > 0 ? json_dumps(choices, JSON_COMPACT | JSON_SORT_KEYS) : NULL,
  };

  graft_tensor_writer_set(file, "version", "%d", STATE_VERSION);
  for (gsize i = 0; i < G_N_ELEMENTS(sealed); i++) {
    if (values[i] == NULL)
      continue;
    graft_tensor_writer_set(file, sealed[i], "%s", values[i]);
    seal = graft_digest_add_text(seal, values[i]);
    g_free(values[i]);
  }
  graft_tensor_writer_set(file, "seal", "%s", graft_digest_hex(seal).text);
}

static gboolean
save_state(const GraftSetup *setup, GraftTrainerState trainer_state, GError **error)
{
  g_autoptr(GraftStateDict) state = graft_state_dict_new(setup->pipeline);
  g_autoptr(GraftTensorWriter) file = graft_tensor_writer_new();
  g_autofree char *path = graft_run_state_path(setup->options, trainer_state.step);
  GraftDigest checksum = {0}, seal = {0};

  if (!graft_state_dict_fetch(state, error) ||
      !graft_checkpoint_check_finite(setup->lora, state->slots[GRAFT_SLOT_MASTERS], path, error))
    return FALSE;
  GRAFT_FOR_ELEMENTS (const GraftStateEntry, entry, state->entries) {
    graft_tensor_writer_add(file, entry->shape, entry->words, "%s", entry->name);
    checksum =
      graft_digest_add(checksum, entry->words, graft_shape_elements(entry->shape) * sizeof(float));
    seal = graft_digest_add_text(seal, entry->name);
  }
  graft_tensor_writer_set(file, "checksum", "%s", graft_digest_hex(checksum).text);
  describe_state(file, setup, trainer_state, seal);
  return graft_tensor_writer_save(file, path, error);
}

gboolean
graft_checkpoint_save(const GraftSetup *setup, GraftTrainerState state, GError **error)
{
  g_autofree char *lora = graft_run_checkpoint_path(setup->options, state.step);

  return save_state(setup, state, error) &&
         graft_checkpoint_save_lora(setup, state.step, lora, error);
}

/* −1 if it is missing or no count. */
static int
read_count(const GraftSafetensors *file, const char *key)
{
  return graft_parse_count(graft_safetensors_metadata(file, key));
}

static gboolean
has_digest(const GraftSafetensors *file, const char *key, GraftDigest digest)
{
  return g_strcmp0(graft_safetensors_metadata(file, key), graft_digest_hex(digest).text) == 0;
}

/* The first states had no seal. */
static gboolean
is_valid(const GraftSafetensors *file, int step)
{
  GraftDigest checksum = {0}, seal = {0};

  GRAFT_FOR_EACH (const GraftStoredTensor, tensor, file->tensors) {
    checksum = graft_digest_add(checksum, tensor->data, tensor->size);
    seal = graft_digest_add_text(seal, tensor->name);
  }
  for (gsize i = 0; i < G_N_ELEMENTS(sealed); i++)
    if (graft_safetensors_metadata(file, sealed[i]) != NULL)
      seal = graft_digest_add_text(seal, graft_safetensors_metadata(file, sealed[i]));
  return (graft_safetensors_metadata(file, "seal") == NULL || has_digest(file, "seal", seal)) &&
         has_digest(file, "checksum", checksum) && read_count(file, "step") == step &&
         read_count(file, "updates") >= 0 && graft_safetensors_metadata(file, "recipe") != NULL;
}

/* The loss scale carries over only from fp16 to fp16. */
static GraftTrainerState
read_trainer_state(const GraftSafetensors *file, GraftDataType precision)
{
  GraftTrainerState state = {read_count(file, "step"), graft_optimizer_start(precision)};
  const char *share = graft_safetensors_metadata(file, "ramp_share");

  state.optimizer.updates = read_count(file, "updates");
  if (share != NULL && graft_parse_double(share, &state.optimizer.ramp.share))
    state.optimizer.ramp.step = read_count(file, "ramp_step");
  if (precision == GRAFT_F16 && read_count(file, "scale_exponent") >= 0) {
    state.optimizer.scale_exponent = read_count(file, "scale_exponent");
    state.optimizer.growth_tracker = CLAMP(read_count(file, "calm_steps"), 0, state.step);
  }
  return state;
}

/* Training further is what resuming is for, and needs no notice. */
static gboolean
is_run_length(const GraftOption *option)
{
  return option->offset == offsetof(GraftOptions, steps) ||
         option->offset == offsetof(GraftOptions, epochs);
}

static GraftOptions *
read_options(const GraftSetup *setup, const GraftSafetensors *file, GError **error)
{
  g_autoptr(GraftOptions) saved = graft_options_copy(setup->options);

  /* The first recipes had no choice of these. */
  saved->optimizer = GRAFT_OPTIMIZER_ADAMW;
  saved->adapter = GRAFT_ADAPTER_LORA;
  saved->replicas = 1;
  return graft_preset_parse(saved, graft_safetensors_metadata(file, "recipe"), NULL, file->path,
                            error)
           ? g_steal_pointer(&saved)
           : NULL;
}

static gboolean
compare_options(const GraftSetup *setup, const GraftOptions *saved, GPtrArray *notices,
                GError **error)
{
  for (const GraftOption *option = graft_option_table; option->key != NULL; option++) {
    g_autofree char *before = graft_options_get(saved, option),
                    *now = graft_options_get(setup->options, option);

    if (option->type == GRAFT_OPTION_SOURCE || is_run_length(option) || g_str_equal(before, now))
      continue;
    if (graft_option_is_fixed(option))
      return graft_refuse_option(
        error, option->key,
        _("The run in “%s” has --%s %s, which cannot change to %s. Restore it, "
          "or choose another --output."),
        setup->options->output, option->key, before, now);
    graft_add_message(notices, _("“%s” has changed from “%s” to “%s” since the checkpoint."),
                      option->key, before, now);
  }

  int batch = graft_options_global_batch(saved);
  if (saved->replicas != setup->options->replicas &&
      batch != graft_options_global_batch(setup->options))
    graft_add_message(notices,
                      _("That changes the effective batch size. To train as before, make "
                        "--batch-size times --replicas equal %d."),
                      batch);
  return TRUE;
}

/* Another model may be chosen, but must not take the old one's place unasked. */
static gboolean
check_is_not_replaced(const GraftSetup *setup, const GraftSafetensors *file, GError **error)
{
  return has_digest(file, "model", setup->fingerprint) ||
         !has_digest(file, "sources", digest_sources(setup->options)) ||
         graft_refuse_option(
           error, "model",
           _("“%s”, or a file that goes with it, has other weights than the run was "
             "trained with. Put the earlier file back. To go on with the new one, give "
             "it another name and choose that."),
           setup->options->model);
}

static void
compare_environment(const GraftSetup *setup, const GraftSafetensors *file, GPtrArray *notices)
{
  const char *device = graft_safetensors_metadata(file, "device"),
             *configs = graft_safetensors_metadata(file, "configs"),
             *statistics = graft_safetensors_metadata(file, "statistics");

  if (statistics != NULL && setup->task->restore_statistics != NULL)
    setup->task->restore_statistics(setup, statistics, notices);
  if (!has_digest(file, "model", setup->fingerprint) ||
      (configs != NULL && !has_digest(file, "configs", digest_configs(setup->model))))
    graft_add_message(notices,
                      _("The model’s files are not those that the checkpoint was trained with."));
  if (!has_digest(file, "pictures", graft_collection_digest(setup->data.main)))
    graft_add_message(notices,
                      _("The images or their captions have changed since the checkpoint."));
  if (device != NULL && !g_str_equal(device, setup->device->identity))
    graft_add_message(notices,
                      _("The checkpoint is from “%s”, and this is “%s”, so rounding may differ."),
                      device, setup->device->identity);
}

static gboolean
restore_from(const GraftSetup *setup, const GraftSafetensors *file,
             GraftTrainerState *trainer_state, GPtrArray *notices, GError **error)
{
  g_autoptr(GraftOptions) saved = read_options(setup, file, error);
  g_autoptr(GraftStateDict) state = graft_state_dict_new(setup->pipeline);

  compare_environment(setup, file, notices);
  if (saved == NULL || !compare_options(setup, saved, notices, error) ||
      !graft_state_dict_check_experts(state, file, error) ||
      !check_is_not_replaced(setup, file, error))
    return FALSE;
  *trainer_state = read_trainer_state(file, setup->device->precision);
  graft_lr_stretch(&trainer_state->optimizer.ramp, setup->options, saved->steps,
                   trainer_state->step);
  return graft_state_dict_load(state, file, error);
}

void
graft_checkpoint_follow_device(const GraftSetup *setup)
{
  g_autoptr(GArray) steps = graft_run_list_steps(setup->options, ".state");

  for (guint i = steps->len; setup->device->gpu >= 0 && i-- > 0;) {
    int step = g_array_index(steps, int, i);
    g_autofree char *path = graft_run_state_path(setup->options, step);
    g_autoptr(GraftSafetensors) file = graft_safetensors_open(path, NULL);

    if (file != NULL && is_valid(file, step)) {
      const char *choices = graft_safetensors_metadata(file, "autotune");

      if (choices != NULL)
        json_object_update_new(graft_autotune_choices(setup->device->backend),
                               json_loads(choices, 0, NULL));
      return;
    }
  }
}

gboolean
graft_checkpoint_restore(const GraftSetup *setup, GraftTrainerState *state, GPtrArray *notices,
                         GError **error)
{
  g_autoptr(GArray) steps = graft_run_list_steps(setup->options, ".state");
  g_autoptr(GArray) results = graft_run_list_steps(setup->options, ".safetensors");
  g_autofree char *lora = graft_run_lora_path(setup->options);
  int exported = graft_lora_file_read_steps(lora);

  if (steps->len > 0 && exported > g_array_index(steps, int, steps->len - 1))
    return graft_refuse_option(error, "output",
                               _("The run in “%s” reached step %d and kept no checkpoint there, so "
                                 "resuming would replace its LoRA. Choose another --output."),
                               setup->options->output, exported);

  for (guint i = steps->len; i-- > 0;) {
    int step = g_array_index(steps, int, i);
    g_autofree char *path = graft_run_state_path(setup->options, step);
    g_autoptr(GraftSafetensors) file = graft_safetensors_open(path, NULL);

    if (file != NULL && read_count(file, "version") > STATE_VERSION)
      return graft_refuse(error, _("“%s” is from a newer Graft. Update Graft to resume it."), path);
    if (file == NULL || !is_valid(file, step)) {
      graft_add_message(notices, _("“%s” is damaged, and is skipped."), path);
      continue;
    }
    if (step > setup->options->steps && setup->options->epochs > 0)
      return graft_refuse_option(
        error, "epochs",
        _("The run in “%s” is already at step %d, and with its current dataset "
          "the epochs come to %d. Raise --epochs to train further."),
        setup->options->output, step, setup->options->steps);
    if (step > setup->options->steps)
      return graft_refuse_option(
        error, "steps", _("The run in “%s” is already at step %d. Raise --steps to train further."),
        setup->options->output, step);
    return restore_from(setup, file, state, notices, error);
  }

  if (steps->len > 0 || results->len > 0 || g_file_test(lora, G_FILE_TEST_EXISTS))
    return graft_refuse_option(
      error, "output",
      _("The run in “%s” has no usable checkpoint, and starting over would "
        "replace its results. Choose another --output."),
      setup->options->output);
  graft_add_message(notices, _("The run ended before its first checkpoint, so it starts over."));
  return TRUE;
}
