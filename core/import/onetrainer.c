/* OneTrainer's settings. Its presets leave out what is at its default, so those are given here. */
#include "import/importer.h"

#include <math.h>

/* Besides defaults, this has the settings of other models and adapters, and of switches that are
 * reported by themselves. */
static const char usual[] =
  "__version=* debug_dir=* workspace_dir=* cache_dir=* tensorboard_port=* secrets=* cloud=* "
  "validate_after*=* *gradient_reduce*=* async_offloading=* enable_async_offloading=* "
  "enable_activation_offloading=* enable_autocast_cache=* temp_device=* fallback_train_dtype=* "
  "aspect_ratio_bucketing=* clear_cache_before_training=* frames=* attention_mechanism=sdp "
  "mse_strength=1 huber_delta=* vb_loss_strength=* ema_decay=* ema_update_step_interval=* "
  "prior=* unet=* transformer=* unconditional_transformer=* text_encoder_[234]=* effnet_encoder=* "
  "decoder*=* embedding*=* bundle_additional_embeddings=* text_encoder_sequence_length=512 "
  "text_encoder_2_sequence_length=* unmasked_*=* lora_decompose_norm_epsilon=* "
  "lora_weight_dtype=* oft_*=* lokr_dim=* lokr_decompose_factor=* lokr_dora_on_output=* "
  "lokr_vec_trick=* optimizer_defaults=* sample_*_format=* samples_to_tensorboard=* "
  "non_ema_sampling=* backup_before_save=* rolling_backup_count=* "
  "quantization=* weight_dtype=* timestep_distribution=uniform timestep_shift=1 "
  "align_prop_*=* loss_weight_strength=*  learning_rate_cycles=*";

static const char unneeded[] =
  "compile dataloader_threads latent_caching gradient_checkpointing layer_offload_fraction "
  "tensorboard* train_device attention_mechanism huggingface_cache_dir offline_mode debug_mode "
  "prevent_overwrites include_train_config";

static const char usual_part[] =
  "__version=* include=true train=* stop_training_after*=* learning_rate=* weight_dtype=* "
  "train_embedding=* guidance_scale=1 gradient_checkpointing=*";

static const char unneeded_in_part[] = "offload_fraction activation_offloading";

/* Inline, or in the file that is named. */
static json_t *
take_items(GraftSection root, const char *key, const char *file_key, const char *usual_file)
{
  GraftImporter *importer = root.importer;
  const char *named = graft_take_text(root, file_key, NULL);
  g_autofree char *above = g_build_filename("..", usual_file, NULL);

  if (json_is_array(json_object_get(root.object, key)))
    return graft_take(root, key);
  if (named == NULL && !graft_path_exists(importer->base, usual_file) &&
      !graft_path_exists(importer->base, above))
    return NULL;
  return graft_importer_read_tree(importer, named != NULL ? named : usual_file, FALSE);
}

static void
carry_captions(GraftSection text, GraftForeignFolder *folder)
{
  GraftImporter *importer = text.importer;
  const char *source = graft_take_text(text, "prompt_source", "sample");
  const char *path = graft_take_text(text, "prompt_path", NULL);

  if (g_str_equal(source, "concept") && path != NULL) {
    const char *lines = graft_importer_read(importer, path, FALSE);

    if (lines != NULL) {
      folder->prompt = graft_importer_keep_text(importer, g_strndup(lines, strcspn(lines, "\n")));
      folder->ignores_captions = TRUE;
      if (lines[strcspn(lines, "\n")] != '\0' && lines[strcspn(lines, "\n") + 1] != '\0')
        graft_note_changed(importer, _("Only the first line of “%s” is the prompt."), path);
    }
  } else if (!g_str_equal(source, "sample")) {
    graft_note_unsupported(text, "prompt_source", source);
  }
  graft_copy_shared(text, "enable_tag_shuffling", "shuffle-tags", "off");
  graft_copy_shared(text, "keep_tags_count", "keep-tags", "1");
  graft_note_rest(text,
                  "__version=* tag_delimiter=, tag_dropout_mode=* tag_dropout_probability=* "
                  "tag_dropout_special_*=* caps_randomize_mode=* caps_randomize_probability=*",
                  "");
}

static void
carry_concept(GraftSection item, GraftResolutions sides)
{
  GraftImporter *importer = item.importer;
  const char *type = graft_take_text(
    item, "type", graft_take_flag(item, "validation_concept", FALSE) ? "VALIDATION" : "STANDARD");
  GraftForeignFolder folder = {.images = graft_take_text(item, "path", NULL), .resolutions = sides};

  if (!graft_take_flag(item, "enabled", TRUE) || folder.images == NULL)
    return;
  folder.is_flat = !graft_take_flag(item, "include_subdirectories", FALSE);
  if (g_str_equal(type, "VALIDATION")) {
    graft_note_dropped(importer, _("Graft validates on images that it holds out, not on “%s”."),
                       folder.images);
    graft_carry(importer, "hold-out", "auto");
    return;
  }
  if (g_str_equal(type, "PRIOR_PREDICTION")) {
    graft_note_replaced(importer, type, "class-images");
    graft_importer_add_class_folder(importer, &folder);
    graft_copy_shared(item, "loss_weight", "prior-weight", "1");
    return;
  }

  GraftSection image = graft_take_section(item, "image");
  const char *own_sides = graft_take_text(image, "resolution_override", "512");

  folder.repeats = graft_take_number(item, "balancing", graft_take_number(item, "repeats", 1));
  folder.weight = graft_take_number(item, "loss_weight", 1);
  if (!g_str_equal(graft_take_text(item, "balancing_strategy", "REPEATS"), "REPEATS")) {
    graft_note_replaced(importer, "balancing_strategy=SAMPLES", "repeats=1");
    folder.repeats = 1;
  }
  if (graft_take_flag(image, "enable_resolution_override", FALSE)) {
    folder.resolutions.count = 0;
    graft_add_resolutions(importer, &folder.resolutions, own_sides);
  }
  if (folder.resolutions.count > 1)
    graft_note_changed(importer,
                       _("An epoch uses each image at every resolution, not at one of them."));
  graft_carry_shared(importer, "crop",
                     graft_take_flag(image, "enable_crop_jitter", TRUE) ? "random" : "center");
  graft_copy_shared(image, "enable_random_flip", "flip", "off");
  graft_note_rest(image, "__version=* random_*_max_*=*", "");
  carry_captions(graft_take_section(item, "text"), &folder);
  graft_importer_add_folder(importer, &folder);
  graft_note_rest(item, "__version=* name=* seed=* concept_stats=* *_variations=1", "*_variations");
}

static void
carry_images(GraftSection root)
{
  GraftImporter *importer = root.importer;
  json_t *concepts =
    take_items(root, "concepts", "concept_file_name", "training_concepts/concepts.json");
  GraftResolutions sides = {0};

  graft_add_resolutions(importer, &sides, graft_take_text(root, "resolution", "512"));

  g_autofree char *list = graft_resolutions_format(&sides);
  graft_carry(importer, sides.count > 1 ? "resolutions" : "resolution", list);
  for (gsize i = 0; i < json_array_size(concepts); i++)
    carry_concept(graft_section_at(root, concepts, i, "concepts."), sides);
  graft_carry_folders(importer);
  graft_carry(importer, "caption-lines", "variants");
  if (!graft_take_flag(root, "aspect_ratio_bucketing", TRUE))
    graft_note_no_buckets(importer);

  gboolean masks = graft_take_flag(root, "masked_training", FALSE);
  graft_carry(importer, "masked-loss", masks ? "auto" : "off");
  if (masks) {
    graft_copy_number(root, "unmasked_weight", "unmasked-weight", 0.1);

    const char *probability = graft_take_text(root, "unmasked_probability", "0.1");
    if (g_ascii_strtod(probability, NULL) > 0)
      graft_note_unsupported(root, "unmasked_probability", probability);
  }
}

/* Returns whether it does anything. */
static gboolean
carry_interval(GraftImporter *importer, const char *key, double count, const char *unit)
{
  if (count <= 0 || g_str_equal(unit, "NEVER"))
    return FALSE;
  if (g_str_equal(unit, "STEP") || g_str_equal(unit, "ALWAYS"))
    graft_carry_number(importer, key, g_str_equal(unit, "STEP") ? count : 1);
  else if (g_str_equal(unit, "EPOCH"))
    graft_carry_epoch_interval(importer, key, count);
  else
    graft_note_changed(importer, _("“%s” counts steps, not time, and keeps its default."), key);
  return TRUE;
}

static void
carry_saving(GraftSection root)
{
  GraftImporter *importer = root.importer;
  g_autofree char *file = g_strdelimit(
    g_strdup(graft_take_text(root, "output_model_destination", "models/model.safetensors")), "\\",
    '/');
  g_autofree char *name = g_path_get_basename(file);
  const char *format = graft_take_text(root, "output_model_format", "");
  double backups = graft_take_number(root, "backup_after", 30);
  const char *backup_unit = graft_take_text(root, "backup_after_unit", "MINUTE");

  graft_carry(importer, "name", name);
  graft_copy(root, "workspace_dir", "output", "workspace/run");
  if (graft_matches(format, "KOHYA_LORA DIFFUSERS_LORA"))
    graft_carry(importer, "layout", *format == 'K' ? "kohya" : "diffusers");
  if (!carry_interval(importer, "checkpoint-every", graft_take_number(root, "save_every", 0),
                      graft_take_text(root, "save_every_unit", "NEVER"))) {
    if (!carry_interval(importer, "checkpoint-every", backups, backup_unit))
      graft_carry(importer, "checkpoint-every", "0");
    if (json_is_true(json_object_get(root.object, "rolling_backup")))
      graft_copy_number(root, "rolling_backup_count", "keep-checkpoints", 3);
  }
  graft_take(root, "rolling_backup");
  if (graft_take_flag(root, "validation", FALSE))
    carry_interval(importer, "validate-every", graft_take_number(root, "validate_after", 1),
                   graft_take_text(root, "validate_after_unit", "EPOCH"));
}

static void
carry_samples(GraftSection root)
{
  GraftImporter *importer = root.importer;
  json_t *samples =
    take_items(root, "samples", "sample_definition_file_name", "training_samples/samples.json");
  double every = graft_take_number(root, "sample_after", 10);
  const char *unit = graft_take_text(root, "sample_after_unit", "MINUTE");

  for (gsize i = 0; i < json_array_size(samples); i++) {
    GraftSection sample = graft_section_at(root, samples, i, "samples.");

    if (!graft_take_flag(sample, "enabled", TRUE))
      continue;
    graft_importer_add_prompt(importer, graft_take_text(sample, "prompt", NULL),
                              graft_take_number(sample, "width", 0),
                              graft_take_number(sample, "height", 0));
    graft_copy_shared(sample, "negative_prompt", "negative-prompt", "");
    graft_copy_shared(sample, "diffusion_steps", "sample-steps", NULL);
    graft_copy_shared(sample, "cfg_scale", "guidance", NULL);
    graft_note_rest(sample, "__version=* frames=* length=*", "seed random_seed noise_scheduler");
  }
  if (importer->prompts->len > 0 && !carry_interval(importer, "sample-every", every, unit))
    graft_carry(importer, "sample-every", "0");
  graft_convert_guidance(importer, TRUE);
}

/* The window fills the filter from the preset's name, but a file may have the name alone. */
static const char *
filter_of_preset(const char *preset, const GraftAliases *family)
{
  const char *presets[] = {"attn-only", "attn-mlp", "blocks"};
  const char *filters[] = {"attn", family->is_flow ? "attn,img_mlp,txt_mlp" : "attentions",
                           "transformer_block"};

  for (gsize i = 0; i < G_N_ELEMENTS(presets); i++)
    if (g_str_equal(preset, presets[i]))
      return family->onetrainer_filters[i] != NULL ? family->onetrainer_filters[i] : filters[i];
  return NULL;
}

static void
carry_layers(GraftSection root)
{
  GraftImporter *importer = root.importer;
  const char *preset = graft_take_text(root, "layer_filter_preset", "full");
  const char *given = graft_take_text(root, "layer_filter", NULL);
  gboolean is_pattern = graft_take_flag(root, "layer_filter_regex", FALSE);
  const char *filter = given != NULL ? given : filter_of_preset(preset, importer->family);

  if (filter == NULL) {
    graft_carry(importer, "layers", "all");
    graft_note_changed(importer, _("The LoRA targets the model’s blocks, but not its embeddings."));
    return;
  }

  g_auto(GStrv) parts = g_strsplit(filter, ",", -1);
  g_autoptr(GString) pattern = g_string_new(NULL);

  for (char **part = parts; *part != NULL; part++) {
    g_strstrip(*part);

    g_autofree char *item =
      is_pattern || given == NULL ? g_strdup(*part) : g_regex_escape_string(*part, -1);
    /* Graft's names start with their component. */
    g_string_append_printf(pattern, "%s%s%s", part > parts ? "|" : "",
                           *item == '^' ? "^\\w+\\." : "", item + (*item == '^'));
  }
  graft_carry_pattern(importer, g_str_equal(filter, "transformer_block") ? "linear" : pattern->str);
}

static void
carry_network(GraftSection root)
{
  GraftImporter *importer = root.importer;
  const char *method = graft_take_text(root, "training_method", "LORA");
  const char *kind = graft_take_text(root, "peft_type", "LORA");
  gboolean decomposes = graft_take_flag(root, "lora_decompose", FALSE);

  if (!g_str_equal(method, "LORA"))
    graft_refuse_fine_tuning(importer);
  graft_copy_number(root, "lora_rank", "rank", 16);
  graft_copy(root, "lora_alpha", "alpha", "1");
  graft_copy(root, "dropout_probability", "dropout", "0");
  graft_copy(root, "lora_model_name", "init-lora", NULL);
  if (g_str_equal(kind, "LOKR")) {
    graft_carry(importer, "adapter", "lokr");
    graft_copy_number(root, "lokr_dim", "rank", 16);
    graft_carry_number(importer, "lokr-factor",
                       graft_take_lokr_factor(root, "lokr_decompose_factor"));
  } else if (!g_str_equal(kind, "LORA")) {
    graft_note_replaced(importer, kind, "lora");
  } else if (decomposes) {
    graft_carry(importer, "adapter", "dora");
    if (!graft_take_flag(root, "lora_decompose_output_axis", FALSE))
      graft_note_changed(importer, _("DoRA learns the magnitudes of outputs, not of inputs."));
  }
}

static void
carry_quantisation(GraftSection denoiser, const char *overall)
{
  const char *own = graft_take_text(denoiser, "weight_dtype", "NONE");
  const char *type = g_str_equal(own, "NONE") ? overall : own;
  const char *ours = graft_matches(type, "FLOAT_8 FLOAT_W8A8*") ? "fp8"
                     : graft_matches(type, "INT_*")             ? "int8"
                     : g_str_equal(type, "NFLOAT_4")            ? "nf4"
                                                                : NULL;

  graft_carry(denoiser.importer, "weights", ours);
  if (graft_matches(type, "INT_W8A8 GGUF_A8_INT"))
    graft_carry_flag(denoiser.importer, "int8-products", TRUE);
  else if (ours != NULL && strstr(type, "A8") != NULL)
    graft_note_replaced(denoiser.importer, type, ours);
}

/* Whether a part's training stops before the run does. */
static gboolean
take_early_stop(GraftSection part, double fallback, const char *usual_unit)
{
  double stop = graft_take_number(part, "stop_training_after", fallback);
  const char *unit = graft_take_text(part, "stop_training_after_unit", usual_unit);

  return !g_str_equal(unit, "NEVER") && stop > 0 &&
         !(g_str_equal(unit, "EPOCH") && stop >= part.importer->options->epochs);
}

/* Returns its learning rate, or NaN if it is not trained. */
static double
take_text_encoder(GraftSection encoder, gboolean can_train, double rate)
{
  GraftImporter *importer = encoder.importer;
  gboolean is_wanted = graft_take_flag(encoder, "train", TRUE), trains = is_wanted && can_train;

  if (is_wanted)
    graft_note_frozen_clip(importer);
  if (take_early_stop(encoder, 30, "EPOCH") && trains)
    graft_note_changed(importer, _("The text encoder is trained to the end of the run."));
  rate = graft_take_number(encoder, "learning_rate", rate);
  graft_copy_shared(encoder, "dropout_probability", "caption-dropout", "0");
  graft_note_rest(encoder, usual_part, unneeded_in_part);
  return trains ? rate : NAN;
}

static void
carry_parts(GraftSection root)
{
  GraftImporter *importer = root.importer;
  const char *key = !importer->family->is_flow                            ? "unet"
                    : json_object_get(root.object, "transformer") != NULL ? "transformer"
                                                                          : "prior";
  GraftSection denoiser = graft_take_section(root, key), vae = graft_take_section(root, "vae");
  const char *scaler = graft_take_text(root, "learning_rate_scaler", "NONE");
  double scale =
    sqrt((graft_matches(scaler, "*BATCH *BOTH") ? importer->options->batch_size : 1) *
         (graft_matches(scaler, "GRADIENT* *BOTH") ? importer->options->accumulate : 1));
  double rate = graft_take_number(root, "learning_rate", 3e-6);
  double first =
    take_text_encoder(graft_take_section(root, "text_encoder"), !importer->family->is_flow, rate);
  double second = importer->family->has_two_clips
                    ? take_text_encoder(graft_take_section(root, "text_encoder_2"), TRUE, rate)
                    : first;
  double skip = graft_take_number(root, "text_encoder_layer_skip", 0);

  graft_carry_number(importer, "learning-rate",
                     scale * graft_take_number(denoiser, "learning_rate", rate));
  graft_carry_text_encoder_lrs(importer, scale * first, scale * second);
  if (skip != 0)
    graft_carry_number(importer, "clip-skip", skip + (importer->family->has_two_clips ? 2 : 1));
  if (!graft_take_flag(denoiser, "train", TRUE))
    graft_refuse_frozen_denoiser(importer);
  if (take_early_stop(denoiser, 0, "NEVER"))
    graft_note_changed(importer, _("The denoiser is trained to the end of the run."));
  carry_quantisation(denoiser, graft_take_text(root, "weight_dtype", "NONE"));
  graft_carry_denoiser(importer, graft_take_text(denoiser, "model_name", NULL),
                       graft_take_text(root, "base_model_name",
                                       graft_trainer_defaults[GRAFT_TRAINER_ONETRAINER].model));
  graft_copy(denoiser, "guidance_scale", "embedded-guidance", "1");
  graft_copy(vae, "model_name", "vae", NULL);
  graft_note_rest(denoiser, usual_part, unneeded_in_part);
  graft_note_rest(vae, usual_part, unneeded_in_part);
}

static void
carry_optimizer(GraftSection root)
{
  /* It saves the arguments of all its optimizers, and these are on by default. */
  static const char *const of_others[] = {
    "weight_decay_by_lr", "split_groups", "split_groups_mean", "factored",         "factored_fp32",
    "use_stableadamw",    "d_limiter",    "rms_rescaling",     "use_schedulefree", NULL};
  GraftImporter *importer = root.importer;
  GraftSection arguments = graft_take_section(root, "optimizer");
  g_autofree char *schedule =
    g_ascii_strdown(graft_take_text(root, "learning_rate_scheduler", "CONSTANT"), -1);
  double warmup = graft_take_number(root, "learning_rate_warmup_steps", 200);

  graft_discard(arguments, of_others);
  graft_carry_optimizer(arguments, graft_take_text(arguments, "optimizer", "ADAMW"), 1e-8);
  if (json_is_null(json_object_get(root.object, "clip_grad_norm")))
    graft_carry(importer, "clip-norm", "0");
  graft_copy_number(root, "clip_grad_norm", "clip-norm", NAN);

  /* Its plain restarts rise as smoothly as they fall. */
  if (g_str_equal(schedule, "cosine_with_restarts"))
    graft_note_replaced(importer, "COSINE_WITH_RESTARTS", "COSINE_WITH_HARD_RESTARTS");
  graft_carry_schedule(
    importer, graft_matches(schedule, "cosine_with_*") ? "cosine_with_restarts" : schedule, 0);
  if (importer->options->schedule == GRAFT_LR_COSINE_RESTARTS)
    graft_copy_number(root, "learning_rate_cycles", "cycles", 1);
  if (warmup > 1)
    graft_carry_number(importer, "warmup", floor(warmup / importer->options->accumulate));
  else if (warmup > 0)
    graft_carry_warmup_ratio(importer, warmup);

  /* Graft averages at every step, so the decay is spread over the interval. */
  if (!g_str_equal(graft_take_text(root, "ema", "OFF"), "OFF")) {
    double interval = fmax(graft_take_number(root, "ema_update_step_interval", 5), 1);

    graft_carry_number(importer, "ema",
                       pow(graft_take_number(root, "ema_decay", 0.999), 1 / interval));
    if (interval > 1)
      graft_note_changed(importer,
                         _("EMA is updated at every step, with its decay adjusted to match."));
  }
}

static void
carry_flow_timesteps(GraftSection root)
{
  GraftImporter *importer = root.importer;
  const char *name = graft_take_text(root, "timestep_distribution", "UNIFORM");
  double weight = graft_take_number(root, "noising_weight", 0);
  double bias = graft_take_number(root, "noising_bias", 0);
  double shift = graft_take_number(root, "timestep_shift", 1);

  if (g_str_equal(name, "LOGIT_NORMAL")) {
    graft_carry(importer, "timesteps", "logit-normal");
    graft_carry_number(importer, "logit-mean", -bias); /* theirs rises with the noise */
    graft_carry_number(importer, "logit-std", weight + 1);
  } else if (g_str_equal(name, "HEAVY_TAIL")) {
    graft_carry(importer, "timesteps", "mode");
    graft_carry_number(importer, "mode-scale", weight);
  } else {
    graft_carry(importer, "timesteps", "uniform");
    if (g_str_equal(name, "COS_MAP"))
      graft_carry(importer, "weighting", "cosmap");
    if (!g_str_equal(name, "UNIFORM"))
      graft_note_replaced(importer, name,
                          g_str_equal(name, "COS_MAP") ? "weighting=cosmap" : "uniform");
  }
  if (graft_take_flag(root, "dynamic_timestep_shifting", FALSE))
    graft_carry_flag(importer, "dynamic-shift", TRUE);
  else
    graft_carry_shift(importer, shift);
}

static void
carry_noise(GraftSection root)
{
  GraftImporter *importer = root.importer;
  const char *weighting = graft_take_text(root, "loss_weight_fn", "CONSTANT");

  graft_carry_number(importer, "min-timestep",
                     round(1000 * graft_take_number(root, "min_noising_strength", 0)));
  graft_carry_number(importer, "max-timestep",
                     round(1000 * graft_take_number(root, "max_noising_strength", 1)));
  graft_copy_number(root, "offset_noise_weight", "noise-offset", 0);
  if (!importer->family->is_flow && g_str_equal(weighting, "MIN_SNR_GAMMA"))
    graft_copy_number(root, "loss_weight_strength", "min-snr", 5);
  else if (!g_str_equal(weighting, "CONSTANT"))
    graft_note_unsupported(root, "loss_weight_fn", weighting);
  if (importer->family->is_flow) {
    carry_flow_timesteps(root);
    return;
  }

  gboolean rescales = graft_take_flag(root, "rescale_noise_scheduler_to_zero_terminal_snr", FALSE);
  if (rescales)
    graft_carry_flag(importer, "zero-snr", TRUE);
  if (graft_take_flag(root, "force_epsilon_prediction", FALSE))
    graft_carry(importer, "prediction", "noise");
  if (graft_take_flag(root, "force_v_prediction", FALSE) || rescales)
    graft_carry(importer, "prediction", "velocity");
}

void
graft_import_onetrainer(GraftSection root)
{
  GraftImporter *importer = root.importer;
  const char *type =
    graft_take_text(root, "model_type", graft_trainer_defaults[GRAFT_TRAINER_ONETRAINER].name);

  importer->result->source = "OneTrainer";
  graft_update_onetrainer(root);
  graft_detect_family(importer, GRAFT_TRAINER_ONETRAINER, type);
  if (graft_matches(type, "*INPAINTING *DEPTH"))
    graft_note_untrainable(importer, type);
  if (json_is_true(json_object_get(json_object_get(root.object, "cloud"), "enabled")))
    graft_note_unsupported(root, "cloud.enabled", "true");
  graft_copy(root, "epochs", "epochs", "100");
  graft_copy(root, "batch_size", "batch-size", "1");
  graft_copy(root, "gradient_accumulation_steps", "accumulate", "1");
  graft_carry_precision(importer, graft_take_text(root, "train_dtype", "FLOAT_16"));
  graft_carry_save_precision(root, "output_dtype");
  carry_images(root);
  carry_parts(root);
  carry_network(root);
  carry_layers(root);
  graft_carry_whole_text_encoder(importer);
  carry_optimizer(root);
  carry_noise(root);
  carry_saving(root);
  carry_samples(root);
  graft_note_rest(root, usual, unneeded);
}
