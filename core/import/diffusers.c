/* The flags of diffusers' DreamBooth LoRA scripts. docs/importing.md lists them all. */
#include "import/importer.h"

#include <math.h>

typedef enum { SD, SDXL, FLOW } Script;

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
  "config_file num_cpu_threads_per_process main_process_port gpu_ids dynamo_backend";

static Script
tell_script(GraftSection flags, const char *script)
{
  const char *model = graft_json_get_string(flags.object, "pretrained_model_name_or_path");
  g_autofree char *name = g_ascii_strdown(*script != '\0' || model == NULL ? script : model, -1);

  if (!graft_is_among(name, "*flux2* *flux.2* *qwen* *z?image*") &&
      graft_is_among(name, "*flux* *sd3* *sana* *hidream* *lumina*")) {
    graft_note_other_model(flags.importer, name);
    return FLOW;
  }
  if (*script != '\0' && strstr(name, "lora") == NULL)
    graft_note_replaced(flags.importer, script, "LoRA");
  if (graft_is_among(name, "*flux* *qwen* *z?image*"))
    return FLOW;
  return strstr(name, "xl") != NULL ? SDXL : SD;
}

static void
carry_pictures(GraftSection flags, Script script)
{
  static const GraftRule rules[] = {
    {"random_flip", "flip", "off"},
    {"caption_dropout", "caption-dropout", "0"},
    {0},
  };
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
  };

  if (dataset != NULL && folder.images == NULL &&
      (!graft_is_hub_id(dataset) || graft_path_exists(importer->base, dataset)))
    folder.images = dataset;
  else if (dataset != NULL)
    graft_note_dropped(importer,
                       _("Graft does not fetch the dataset “%s”. Save its pictures in a folder."),
                       dataset);
  graft_carry(importer, "prompt", folder.prompt);
  graft_carry_number(importer, "repeats", folder.repeats);
  graft_importer_add_folder(importer, &folder);
  graft_importer_settle_folders(importer);

  int side = graft_importer_side(
    importer, graft_take_text(flags, "resolution", script == SDXL ? "1024" : "512"));
  graft_carry_number(importer, "resolution", side > 0 ? (double) side : NAN);
  graft_carry(importer, "crop", graft_take_flag(flags, "center_crop", FALSE) ? "center" : "random");
  graft_carry_rules(flags, rules);
  if (!graft_take_flag(flags, "use_aspect_ratio_buckets", FALSE) &&
      json_object_get(flags.object, "aspect_ratio_buckets") == NULL)
    graft_note_no_buckets(importer);
}

static void
carry_prior(GraftSection flags)
{
  static const GraftRule rules[] = {
    {"class_data_dir", "class-images", NULL},
    {"class_prompt", "class-prompt", NULL},
    {"num_class_images", "class-count", "100"},
    {"prior_loss_weight", "prior-weight", "1"},
    {0},
  };

  if (graft_take_flag(flags, "with_prior_preservation", FALSE)) {
    graft_importer_add_class_folder(
      flags.importer, &(GraftForeignFolder){
                        .images = graft_take_text(flags, "class_data_dir", NULL), .is_flat = TRUE});
    graft_carry_rules(flags, rules);
    return;
  }
  for (const GraftRule *rule = rules; rule->theirs != NULL; rule++)
    if (graft_take(flags, rule->theirs) != NULL)
      graft_note_dropped(flags.importer, _("“%s” has no effect without “%s”."), rule->theirs,
                         "with_prior_preservation");
}

static void
carry_adapter(GraftSection flags, Script script)
{
  GraftImporter *importer = flags.importer;
  double rank = graft_take_number(flags, "rank", 4);
  const char *layers = graft_importer_any_of(importer, graft_take_list(flags, "lora_layers"));
  g_autofree char *endings = g_strdup_printf("\\.(%s)$", layers); /* as peft matches them */

  graft_carry_number(importer, "rank", rank);
  graft_carry_number(importer, "alpha",
                     graft_take_number(flags, "lora_alpha", script == FLOW ? 4 : rank));
  graft_carry_pattern(importer, *layers != '\0' ? endings : "attention");
  if (graft_take_flag(flags, "use_dora", FALSE))
    graft_carry(importer, "adapter", "dora");
  if (graft_take_flag(flags, "output_kohya_format", FALSE))
    graft_carry(importer, "layout", "kohya");
}

static void
carry_optimiser(GraftSection flags, Script script)
{
  static const GraftRule adam[] = {
    {"adam_beta1", "beta1", "0.9"},
    {"adam_beta2", "beta2", "0.999"},
    {"adam_epsilon", "epsilon", "1e-8"},
    {"max_grad_norm", "clip-norm", "1"},
    {"prodigy_beta3", "prodigy-beta3", NULL},
    {"prodigy_decouple", "prodigy-decouple", "on"},
    {"prodigy_use_bias_correction", "prodigy-bias-correction", "on"},
    {"prodigy_safeguard_warmup", "prodigy-safeguard", "on"},
    {0},
  };
  GraftImporter *importer = flags.importer;
  const GraftOptions *options = importer->result->options;
  const char *name = graft_take_text(flags, "optimizer", "adamw");
  gboolean is_prodigy = g_ascii_strcasecmp(name, "prodigy") == 0;
  gboolean is_small = graft_take_flag(flags, "use_8bit_adam", FALSE);
  double rate = graft_take_number(flags, "learning_rate", script == SD ? 5e-4 : 1e-4);

  if (!is_prodigy && g_ascii_strcasecmp(name, "adamw") != 0)
    graft_note_replaced(importer, name, "adamw");
  graft_carry(importer, "optimizer", is_prodigy ? "prodigy" : is_small ? "adamw-8bit" : "adamw");
  graft_carry_rules(flags, adam);
  graft_carry_number(importer, "weight-decay",
                     graft_take_number(flags, "adam_weight_decay", script == SD ? 1e-2 : 1e-4));
  if (graft_take_flag(flags, "scale_lr", FALSE))
    rate *= options->batch_size * options->accumulate;
  graft_carry_number(importer, "learning-rate", rate);

  /* The first script has one rate and decay for all, and with Prodigy every script has one rate. */
  gboolean trains_text = graft_take_flag(flags, "train_text_encoder", FALSE);
  double text_rate = graft_take_number(flags, "text_encoder_lr", script == SD ? NAN : 5e-6);
  double text_decay =
    graft_take_number(flags, "adam_weight_decay_text_encoder", script == SD ? NAN : 1e-3);

  graft_carry_flag(importer, "train-text-encoder", trains_text);
  graft_carry_number(importer, "text-encoder-rate", trains_text && !is_prodigy ? text_rate : NAN);
  graft_carry_number(importer, "text-encoder-decay", trains_text ? text_decay : NAN);
}

static void
carry_duration(GraftSection flags)
{
  GraftImporter *importer = flags.importer;
  double steps = graft_take_number(flags, "max_train_steps", 0);
  double epochs = graft_take_number(flags, "num_train_epochs", 1);
  const char *schedule = graft_take_text(flags, "lr_scheduler", "constant");

  graft_carry_number(importer, steps > 0 ? "steps" : "epochs", steps > 0 ? steps : epochs);
  graft_carry_schedule(
    importer, schedule,
    graft_take_number(flags, "lr_warmup_steps", g_str_equal(schedule, "constant") ? 0 : 500));
}

static void
carry_validation(GraftSection flags)
{
  GraftImporter *importer = flags.importer;
  const char *prompt = graft_take_text(flags, "validation_prompt", NULL);
  double epochs = graft_take_number(flags, "validation_epochs", 50);

  graft_importer_add_prompt(importer, prompt, 0, 0);
  graft_importer_add_prompt(importer, graft_take_text(flags, "final_validation_prompt", NULL), 0,
                            0);
  graft_carry(importer, "reference",
              graft_importer_path(importer, graft_take_text(flags, "validation_image", NULL)));
  if (importer->prompts->len > 0)
    graft_carry_epoch_interval(importer, "sample-every", epochs);
}

static void
carry_storage(GraftSection flags)
{
  GraftImporter *importer = flags.importer;

  graft_carry_precision(importer, graft_take_text(flags, "mixed_precision", NULL));
  if (graft_take_flag(flags, "do_fp8_training", FALSE)) {
    graft_carry(importer, "weights", "fp8");
    graft_note_replaced(importer, "do_fp8_training", "weights=fp8");
  }

  const char *path = graft_take_text(flags, "bnb_quantization_config_path", NULL);
  const char *text = path != NULL ? graft_importer_read(importer, path) : NULL;
  json_t *config = text != NULL ? graft_importer_parse_json(importer, text, path, NULL) : NULL;
  gboolean is_8bit = json_is_true(json_object_get(config, "load_in_8bit"));

  if (path != NULL) {
    graft_carry(importer, "weights", is_8bit ? "int8" : "nf4");
    graft_note_replaced(importer, "bitsandbytes", is_8bit ? "weights=int8" : "weights=nf4");
  }
}

void
graft_import_diffusers(GraftSection flags, const char *script_name)
{
  static const GraftRule rules[] = {
    {"pretrained_model_name_or_path", "model", NULL},
    {"pretrained_vae_model_name_or_path", "vae", NULL},
    {"tokenizer_name", "tokenizer", NULL},
    {"output_dir", "output", NULL},
    {"seed", "seed", NULL},
    {"train_batch_size", "batch-size", "4"},
    {"gradient_accumulation_steps", "accumulate", "1"},
    {"lora_dropout", "dropout", "0"},
    {"lr_num_cycles", "cycles", "1"},
    {"lr_power", "power", "1"},
    {"snr_gamma", "min-snr", NULL},
    {"noise_offset", "noise-offset", NULL},
    {"checkpointing_steps", "checkpoint-every", "500"},
    {"checkpoints_total_limit", "keep-checkpoints", NULL},
    {0},
  };
  GraftImporter *importer = flags.importer;
  Script script = tell_script(flags, script_name);

  importer->result->source = "diffusers";
  graft_carry(importer, "name", "pytorch_lora_weights");
  graft_carry_rules(flags, rules);
  carry_pictures(flags, script);
  carry_prior(flags);
  carry_adapter(flags, script);
  carry_optimiser(flags, script);
  carry_duration(flags);
  carry_validation(flags);
  carry_storage(flags);
  if (script == FLOW) {
    graft_carry_weighting_scheme(flags);
    graft_carry_shift(importer, NAN); /* they shift only by a scheduler's fixed number */
    graft_carry_number(importer, "embedded-guidance",
                       graft_take_number(flags, "guidance_scale", 3.5));
  }
  graft_note_rest(flags, usual, unneeded);
}
