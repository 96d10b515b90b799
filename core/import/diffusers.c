/* The flags of diffusers' LoRA scripts. docs/importing.md lists those of DreamBooth. */
#include "import/importer.h"
#include "models/model.h"

#include <math.h>

/* Those that are read. */
static const char known_flags[] =
  "pretrained_model_name_or_path pretrained_vae_model_name_or_path tokenizer_name output_dir seed "
  "train_batch_size gradient_accumulation_steps lora_dropout lr_num_cycles lr_power snr_gamma "
  "noise_offset checkpointing_steps checkpoints_total_limit dataset_name instance_data_dir "
  "train_data_dir instance_prompt repeats resolution center_crop random_flip caption_dropout "
  "class_data_dir class_prompt num_class_images prior_loss_weight with_prior_preservation rank "
  "lora_layers lora_alpha use_dora optimizer use_8bit_adam adam_beta1 adam_beta2 adam_epsilon "
  "adam_weight_decay adam_weight_decay_text_encoder max_grad_norm learning_rate scale_lr "
  "train_text_encoder text_encoder_lr max_train_steps num_train_epochs lr_scheduler "
  "lr_warmup_steps validation_prompt validation_epochs mixed_precision weighting_scheme "
  "logit_mean logit_std mode_scale guidance_scale";

static const char usual[] =
  "revision=main image_column=image caption_column=text caption_column=caption "
  "caption_column=prompt image_interpolation_mode=lanczos max_sequence_length=512 "
  "tokenizer_max_length=77 text_encoder_out_layers=10,20,30 text_encoder_out_layers=9,18,27 "
  "num_validation_images=1 local_rank=-1 num_processes=1 num_machines=1";

static const char unneeded[] =
  "variant cache_dir dataloader_num_workers aspect_ratio_buckets sample_batch_size "
  "prior_generation_precision pre_compute_text_embeddings remote_text_encoder allow_tf32 "
  "gradient_checkpointing cache_latents offload enable_* fsdp_text_encoder local_rank "
  "skip_final_inference upcast_before_saving logging_dir report_to pretrained_*_4_name_or_path "
  "launch_config_file multi_gpu num_cpu_threads_per_process main_process_port gpu_ids "
  "dynamo_backend";

/* Flags without a script are taken for those of DreamBooth, for the model that they name. */
static const char *
guess_script(GraftSection flags)
{
  const char *model = graft_json_get_string(flags.object, "pretrained_model_name_or_path");
  g_autofree char *name = g_ascii_strdown(model != NULL ? model : "", -1);
  const GraftFamily *const *family = graft_families;

  while (*family != NULL && ((*family)->aliases == NULL ||
                             !graft_matches(name, (*family)->aliases->diffusers_script[0])))
    family++;

  /* Flow models come first, even those that Graft cannot train: their names may have "xl" too. */
  const char *ending = *family != NULL ? (*family)->aliases->diffusers_script[1] : "";
  if ((*family == NULL || !(*family)->aliases->is_flow) &&
      graft_matches(name, "*sd3* *diffusion-3*"))
    ending = "_sd3";

  const char *script = graft_importer_printf(flags.importer, "train_dreambooth_lora%s.py", ending);
  graft_note_changed(flags.importer,
                     _("The command names no script, so it has the defaults of “%s”."), script);
  return script;
}

static const GraftDiffusersScript *
find_script(GraftImporter *importer, const char *name)
{
  for (const GraftDiffusersScript *script = graft_diffusers_scripts;
       !strstr(name, "advanced") && script->names != NULL; script++)
    if (graft_matches(name, script->names))
      return script;
  if (graft_matches(name, graft_fine_tuning_scripts) && strstr(name, "lora") == NULL)
    graft_refuse_fine_tuning(importer);
  else
    graft_importer_refuse(
      importer,
      _("Graft does not know what “%s” does with its flags. If it is a copy of a script of "
        "diffusers or sd-scripts, put that script’s name in the command."),
      graft_importer_excerpt(importer, name));
  return NULL;
}

static void
carry_images(GraftSection flags, const GraftDiffusersScript *script)
{
  GraftImporter *importer = flags.importer;
  const char *dataset = graft_take_text(flags, "dataset_name", NULL);
  const char *instances = graft_take_text(flags, "instance_data_dir", NULL);
  const char *plain = graft_take_text(flags, "train_data_dir", NULL);
  GraftForeignFolder folder = {
    .images = instances != NULL ? instances : plain,
    .prompt = graft_take_text(flags, "instance_prompt", NULL),
    .repeats = graft_take_number(flags, "repeats", 1),
    .weight = 1,
    .is_flat = instances != NULL, /* a dataset's loader searches its subfolders */
    .ignores_captions = instances != NULL,
  };

  if (dataset != NULL && folder.images == NULL &&
      (!graft_is_hub_id(dataset) || graft_importer_exists(importer, dataset)))
    folder.images = dataset;
  else if (dataset != NULL)
    graft_note_dropped(
      importer, _("Graft does not fetch the dataset “%s”. Save its images in a folder."), dataset);
  graft_carry(importer, "prompt", folder.prompt);
  graft_carry_number(importer, "repeats", folder.repeats);
  graft_importer_add_folder(importer, &folder);
  graft_carry_folders(importer);

  graft_carry_resolution(importer, graft_take_text(flags, "resolution", script->resolution));
  graft_carry(importer, "crop", graft_take_flag(flags, "center_crop", FALSE) ? "center" : "random");
  graft_copy(flags, "random_flip", "flip", "off");
  graft_copy(flags, "caption_dropout", "caption-dropout", "0");
  if (!graft_take_flag(flags, "use_aspect_ratio_buckets", FALSE) &&
      json_object_get(flags.object, "aspect_ratio_buckets") == NULL)
    graft_note_no_buckets(importer);
}

static void
carry_prior(GraftSection flags)
{
  if (graft_take_flag(flags, "with_prior_preservation", FALSE)) {
    graft_importer_add_class_folder(
      flags.importer, &(GraftForeignFolder){
                        .images = graft_take_text(flags, "class_data_dir", NULL), .is_flat = TRUE});
    graft_copy(flags, "class_data_dir", "class-images", NULL);
    graft_copy(flags, "class_prompt", "class-prompt", NULL);
    graft_copy(flags, "num_class_images", "class-count", "100");
    graft_copy(flags, "prior_loss_weight", "prior-weight", "1");
    return;
  }
  for (const char *const *key =
         GRAFT_STRINGS("class_data_dir", "class_prompt", "num_class_images", "prior_loss_weight");
       *key != NULL; key++)
    if (graft_take(flags, *key) != NULL)
      graft_note_dropped(flags.importer, _("“%s” has no effect without “%s”."), *key,
                         "with_prior_preservation");
}

static void
carry_network(GraftSection flags)
{
  GraftImporter *importer = flags.importer;
  double rank = graft_take_number(flags, "rank", 4);
  const char *layers = graft_importer_any_of(importer, graft_take_list(flags, "lora_layers"));
  g_autofree char *endings = g_strdup_printf("\\.(%s)$", layers); /* as peft matches them */

  graft_carry_number(importer, "rank", rank);
  graft_copy_number(flags, "lora_alpha", "alpha", importer->family->is_flow ? 4 : rank);
  graft_carry_pattern(importer,
                      *layers != '\0'
                        ? endings
                        : graft_default_layers(importer, GRAFT_TRAINER_DIFFUSERS, "attention"));
  if (graft_take_flag(flags, "use_dora", FALSE))
    graft_carry(importer, "adapter", "dora");
  if (graft_take_flag(flags, "output_kohya_format", FALSE))
    graft_carry(importer, "layout", "kohya");
}

static void
carry_optimizer(GraftSection flags, const GraftDiffusersScript *script)
{
  GraftImporter *importer = flags.importer;
  const char *name = graft_take_text(flags, "optimizer", "adamw");
  gboolean is_prodigy = g_ascii_strcasecmp(name, "prodigy") == 0;
  gboolean uses_8bit = graft_take_flag(flags, "use_8bit_adam", FALSE);
  double rate = graft_take_number(flags, "learning_rate", script->rate);

  if (!is_prodigy && g_ascii_strcasecmp(name, "adamw") != 0)
    graft_note_replaced(importer, name, "adamw");
  graft_carry(importer, "optimizer", is_prodigy ? "prodigy" : uses_8bit ? "adamw-8bit" : "adamw");
  graft_copy(flags, "adam_beta1", "beta1", "0.9");
  graft_copy(flags, "adam_beta2", "beta2", "0.999");
  graft_copy(flags, "adam_epsilon", "epsilon", "1e-8");
  graft_copy(flags, "max_grad_norm", "clip-norm", "1");
  graft_copy(flags, "prodigy_beta3", "prodigy-beta3", NULL);
  graft_copy(flags, "prodigy_decouple", "prodigy-decouple", "on");
  graft_copy(flags, "prodigy_use_bias_correction", "prodigy-bias-correction", "on");
  graft_copy(flags, "prodigy_safeguard_warmup", "prodigy-safeguard", "on");
  graft_copy_number(flags, "adam_weight_decay", "weight-decay", script->decay);
  if (graft_take_flag(flags, "scale_lr", FALSE))
    rate *= importer->options->batch_size * importer->options->accumulate;
  graft_carry_number(importer, "learning-rate", rate);

  /* With Prodigy every script has one learning rate. */
  gboolean trains_text = graft_take_flag(flags, "train_text_encoder", FALSE);
  double text_rate = graft_take_number(flags, "text_encoder_lr", script->text_rate);
  double text_decay =
    graft_take_number(flags, "adam_weight_decay_text_encoder", script->text_decay);

  graft_carry_flag(importer, "train-text-encoder", trains_text);
  graft_carry_number(importer, "text-encoder-rate", trains_text && !is_prodigy ? text_rate : NAN);
  graft_carry_number(importer, "text-encoder-decay", trains_text ? text_decay : NAN);
}

static void
carry_duration(GraftSection flags, const GraftDiffusersScript *script)
{
  GraftImporter *importer = flags.importer;
  double steps = graft_take_number(flags, "max_train_steps", 0);
  double epochs = graft_take_number(flags, "num_train_epochs", script->epochs);
  const char *schedule = graft_take_text(flags, "lr_scheduler", "constant");

  graft_carry_number(importer, steps > 0 ? "steps" : "epochs", steps > 0 ? steps : epochs);
  graft_carry_schedule(
    importer, schedule,
    graft_take_number(flags, "lr_warmup_steps", g_str_equal(schedule, "constant") ? 0 : 500));
}

static void
carry_validation(GraftSection flags, const GraftDiffusersScript *script)
{
  GraftImporter *importer = flags.importer;
  const char *prompt = graft_take_text(flags, "validation_prompt", NULL);
  double epochs = graft_take_number(flags, "validation_epochs", script->validation_epochs);

  graft_importer_add_prompt(importer, prompt, 0, 0);
  graft_importer_add_prompt(importer, graft_take_text(flags, "final_validation_prompt", NULL), 0,
                            0);
  graft_carry(importer, "reference",
              graft_importer_path(importer, graft_take_text(flags, "validation_image", NULL)));
  if (importer->prompts->len > 0)
    graft_carry_epoch_interval(importer, "sample-every", epochs);
}

static void
carry_quantisation(GraftSection flags)
{
  GraftImporter *importer = flags.importer;

  graft_carry_precision(importer, graft_take_text(flags, "mixed_precision", NULL));
  if (graft_take_flag(flags, "do_fp8_training", FALSE)) {
    graft_carry(importer, "weights", "fp8");
    graft_note_replaced(importer, "do_fp8_training", "weights=fp8");
  }

  const char *path = graft_take_text(flags, "bnb_quantization_config_path", NULL);
  json_t *config = graft_importer_read_tree(importer, path, FALSE);
  gboolean is_8bit = json_is_true(json_object_get(config, "load_in_8bit"));

  if (path != NULL) {
    graft_carry(importer, "weights", is_8bit ? "int8" : "nf4");
    graft_note_replaced(importer, "bitsandbytes", is_8bit ? "weights=int8" : "weights=nf4");
  }
}

void
graft_import_diffusers(GraftSection flags, const char *script_name)
{
  GraftImporter *importer = flags.importer;
  const char *name = *script_name != '\0' ? script_name : guess_script(flags);
  const GraftDiffusersScript *script = find_script(importer, name);

  if (script == NULL)
    return;
  graft_detect_family(importer, GRAFT_TRAINER_DIFFUSERS, name);
  graft_complete_flags(flags, known_flags);

  importer->result->source = "diffusers";
  graft_carry(importer, "name", "pytorch_lora_weights");
  graft_copy(flags, "pretrained_model_name_or_path", "model", NULL);
  graft_copy(flags, "pretrained_vae_model_name_or_path", "vae", NULL);
  graft_copy(flags, "tokenizer_name", "tokenizer", NULL);
  graft_copy(flags, "output_dir", "output", NULL);
  graft_copy(flags, "seed", "seed", NULL);
  graft_copy(flags, "gradient_accumulation_steps", "accumulate", "1");
  graft_copy(flags, "lora_dropout", "dropout", "0");
  graft_copy(flags, "lr_num_cycles", "cycles", "1");
  graft_copy(flags, "lr_power", "power", "1");
  graft_copy(flags, "snr_gamma", "min-snr", NULL);
  graft_copy(flags, "noise_offset", "noise-offset", NULL);
  graft_copy(flags, "checkpointing_steps", "checkpoint-every", "500");
  graft_copy(flags, "checkpoints_total_limit", "keep-checkpoints", NULL);
  graft_copy(flags, "train_batch_size", "batch-size", script->batch_size);
  graft_carry_processes(flags);
  carry_images(flags, script);
  carry_prior(flags);
  carry_network(flags);
  carry_optimizer(flags, script);
  carry_duration(flags, script);
  carry_validation(flags, script);
  carry_quantisation(flags);
  if (importer->family->is_flow) {
    graft_carry_weighting_scheme(flags);
    graft_carry_shift(importer, NAN); /* they shift only by a scheduler's fixed number */
    graft_copy_number(flags, "guidance_scale", "embedded-guidance", 3.5);
  }
  graft_note_rest(flags, usual, unneeded);
}
