/* ai-toolkit's jobs, in YAML or JSON. */
#include "base/format.h"
#include "import/importer.h"

#include <math.h>

#define MAX_NAMES_IN_TEXT 8

static const char usual_training[] =
  "noise_scheduler=* content_or_style=balanced loss_type=mse loss_target=noise "
  "*_multiplier=1 diff_output_preservation_class=* differential_guidance_scale=* "
  "guidance_loss_target=* switch_boundary_every=* num_train_timesteps=1000 timestep_type=* "
  "bypass_guidance_embedding=* text_encoder_lr=*";

static const char usual_dataset[] = "type=image buckets=true scale=1 network_weight=1 "
                                    "shrink_video_to_frames=* fps=* do_i2v=* "
                                    "keep_tokens=* mask_min_value=* full_size_control_images=true";

static void
carry_model(GraftSection model)
{
  const char *kind = graft_trainer_defaults[GRAFT_TRAINER_AI_TOOLKIT].name;

  for (const char *const *key = graft_ai_toolkit_switches; *key != NULL; key++)
    if (graft_take_flag(model, *key, FALSE))
      kind = *key + strlen("is_");
  kind = graft_take_text(model, "arch", kind);

  g_autofree char *untagged = g_strndup(kind, strcspn(kind, ":"));
  const char *type = graft_take_text(model, "qtype", "qfloat8");

  graft_detect_family(model.importer, GRAFT_TRAINER_AI_TOOLKIT, untagged);
  graft_detect_release(model.importer, kind);
  if (graft_take_flag(model, "is_v_pred", FALSE))
    graft_carry(model.importer, "prediction", "velocity");
  graft_copy(model, "name_or_path", "model", NULL);
  graft_copy(model, "vae_path", "vae", NULL);
  graft_copy(model, "te_name_or_path", "text-encoder", NULL);
  graft_copy(model, "assistant_lora_path", "training-adapter", NULL);
  graft_copy(model, "inference_lora_path", "preview-lora", NULL);
  if (model.importer->release != NULL && model.importer->release->has_experts)
    graft_note_rest(graft_take_section(model, "model_kwargs"),
                    "train_high_noise=true train_low_noise=true", "");
  if (graft_take_flag(model, "quantize", FALSE))
    graft_carry_quantisation(model.importer, type);
  graft_note_rest(model, "layer_offloading_*_percent=* qtype_te=*",
                  "quantize_te low_vram layer_offloading auto_memory *compile* *dtype *_device");
}

/* Of Black Forest Labs' layer names, only those of the blocks have counterparts in Graft. */
static const char *
take_layer_names(GraftSection arguments, const char *key)
{
  GraftImporter *importer = arguments.importer;
  g_autoptr(GString) names =
    g_string_new(graft_importer_any_of(importer, graft_take_list(arguments, key)));

  if (importer->family->has_bfl_layers) {
    if (graft_matches(names->str, "*img_* *txt_* *linear* *qkv* *proj* *mlp* *attn*"))
      graft_importer_refuse(importer,
                            _("“%s” names layers that Graft divides differently. Remove it, and "
                              "set “layers” after importing."),
                            key);
    g_string_replace(names, "double_blocks", "\\btransformer_blocks", 0);
    g_string_replace(names, "single_blocks", "single_transformer_blocks", 0);
  }
  return graft_importer_keep_text(importer, g_strdup(names->str));
}

/* The two lists narrow down the layers that match @usual. */
static void
carry_layers(GraftSection arguments, const char *usual)
{
  const char *only = take_layer_names(arguments, "only_if_contains");
  const char *never = take_layer_names(arguments, "ignore_if_contains");
  g_autoptr(GString) pattern = g_string_new("^");

  if (!graft_matches(usual, "linear all"))
    g_string_append_printf(pattern, "(?=.*%s)", usual);
  if (*only != '\0')
    g_string_append_printf(pattern, "(?=.*(%s))", only);
  if (*never != '\0')
    g_string_append_printf(pattern, "(?!.*(%s))", never);
  graft_carry_pattern(arguments.importer, *only != '\0' || *never != '\0' ? pattern->str : usual);
  graft_note_rest(arguments, "", "");
}

static void
carry_network(GraftSection network, gboolean is_flow)
{
  GraftImporter *importer = network.importer;
  g_autofree char *kind = g_ascii_strdown(graft_take_text(network, "type", "lora"), -1);
  double rank = graft_take_number(network, "rank", graft_take_number(network, "linear", 4));
  double alpha =
    graft_take_number(network, "linear_alpha", graft_take_number(network, "alpha", NAN));
  double conv = graft_take_number(network, "conv", 0);
  double conv_alpha = graft_take_number(network, "conv_alpha", conv);

  if (graft_matches(kind, "dora lokr"))
    graft_carry(importer, "adapter", kind);
  else if (!graft_matches(kind, "lora locon"))
    graft_note_replaced(importer, kind, "lora");
  if (graft_take_flag(network, "lokr_full_rank", TRUE) && g_str_equal(kind, "lokr")) {
    graft_carry_full_rank(importer, "lokr_full_rank");
    conv = conv_alpha = GRAFT_FULL_RANK;
  } else {
    if (is_flow && !isnan(alpha) && alpha != rank)
      graft_note_changed(importer,
                         _("Network alpha is set to the rank, as ai-toolkit does for this model."));
    graft_carry_number(importer, "rank", rank);
    graft_carry_number(importer, "alpha", is_flow ? rank : isnan(alpha) ? 1 : alpha);
  }
  graft_carry_number(importer, "lokr-factor", graft_take_lokr_factor(network, "lokr_factor"));
  if (conv > 0 && !is_flow) {
    graft_carry_number(importer, "conv-rank", conv);
    graft_carry_number(importer, "conv-alpha", conv_alpha);
  }
  carry_layers(graft_take_section(network, "network_kwargs"),
               graft_default_layers(importer, GRAFT_TRAINER_AI_TOOLKIT,
                                    is_flow    ? "linear"
                                    : conv > 0 ? "all"
                                               : "attentions"));
  graft_copy(network, "dropout", "dropout", NULL);
  graft_copy(network, "pretrained_lora_path", "init-lora", NULL);
  graft_note_rest(network, "transformer_only=true split_multistage_loras=*", "layer_offloading");
}

static json_t *
take_references(GraftSection dataset)
{
  json_t *folders = graft_take_list(dataset, "control_path");

  for (const char *const *key = GRAFT_STRINGS("control_path_1", "control_path_2", "control_path_3");
       *key != NULL; key++)
    json_array_append(folders, graft_take(dataset, *key));
  return folders;
}

/* Unless told otherwise, ai-toolkit spreads so many frames over the whole of a video. */
static void
carry_frames(GraftSection dataset)
{
  GraftImporter *importer = dataset.importer;
  double frames = graft_take_number(dataset, "num_frames", 1);

  if (frames <= 1)
    return;
  graft_carry_shared(importer, "frames", graft_format_double(frames).text);
  if (graft_take_flag(dataset, "shrink_video_to_frames", TRUE))
    graft_note_replaced(importer, "shrink_video_to_frames", "clip-window=random");
  else
    graft_copy_shared(dataset, "fps", "frame-rate", NULL);
}

static void
carry_dataset(GraftSection dataset, const char *trigger)
{
  GraftImporter *importer = dataset.importer;
  GraftForeignFolder folder = {
    .images =
      graft_take_text(dataset, "folder_path", graft_take_text(dataset, "dataset_path", NULL)),
    .prompt = graft_take_text(dataset, "default_caption", NULL),
  };

  graft_note_caption_extension(dataset, "caption_ext",
                               graft_take_text(dataset, "caption_ext", NULL));
  if (graft_take_flag(dataset, "is_reg", FALSE)) {
    graft_importer_add_class_folder(importer, &folder);
    graft_note_changed(importer, _("The regularisation images use the run’s other settings."));
    return;
  }
  folder.masks = graft_take_text(dataset, "mask_path", NULL);
  folder.references = take_references(dataset);
  folder.trigger = graft_take_text(dataset, "trigger_word", trigger);
  folder.repeats = graft_take_number(dataset, "num_repeats", 1);
  folder.weight = graft_take_number(dataset, "loss_multiplier", 1);
  graft_add_resolutions(importer, &folder.resolutions,
                        graft_take_text(dataset, "resolution", "512"));
  graft_importer_add_folder(importer, &folder);

  carry_frames(dataset);

  gboolean by_alpha = graft_take_flag(dataset, "alpha_mask", FALSE);
  if (by_alpha || folder.masks != NULL) {
    graft_carry_shared(importer, "masked-loss", by_alpha ? "alpha" : "auto");
    graft_copy_shared(dataset, "mask_min_value", "unmasked-weight", "0");
  }
  graft_carry_shared(importer, "crop",
                     graft_take_flag(dataset, "random_crop", FALSE) ? "random" : "center");
  graft_copy_shared(dataset, "caption_dropout_rate", "caption-dropout", "0");
  graft_copy_shared(dataset, "shuffle_tokens", "shuffle-tags", "off");
  graft_copy_shared(dataset, "flip_x", "flip", "off");
  graft_note_rest(dataset, usual_dataset, "cache_* num_workers prefetch_factor bucket_tolerance");
}

static void
carry_timesteps(GraftSection train)
{
  GraftImporter *importer = train.importer;
  const char *type = graft_take_text(train, "timestep_type", "sigmoid");
  const char *ours = graft_matches(type, "sigmoid lognorm_blend") ? "logit-normal" : "uniform";

  graft_carry(importer, "timesteps", ours);
  if (!graft_matches(type, "*shift"))
    graft_carry_shift(importer, 1);
  else if (importer->family->ai_toolkit_shift > 0)
    graft_carry_shift(importer, importer->family->ai_toolkit_shift);
  else
    graft_carry_flag(importer, "dynamic-shift", TRUE);
  if (!graft_matches(type, "sigmoid linear *shift"))
    graft_note_replaced(importer, graft_importer_printf(importer, "timestep_type=%s", type), ours);
}

static void
carry_schedule(GraftSection train)
{
  const char *name = graft_take_text(train, "lr_scheduler", "constant");
  GraftSection arguments = graft_take_section(train, "lr_scheduler_params");

  /* Its "linear" is PyTorch's, which rises. */
  graft_carry_schedule(train.importer, g_str_equal(name, "linear") ? "LinearLR" : name,
                       graft_take_number(arguments, "num_warmup_steps",
                                         g_str_equal(name, "constant_with_warmup") ? 1000 : 0));
  graft_copy(arguments, "power", "power", NULL);
  graft_note_rest(arguments, "factor=1", "");
}

static void
carry_training(GraftSection train, gboolean is_flow)
{
  GraftImporter *importer = train.importer;
  const GraftOptions *options = importer->options;
  double rate = graft_take_number(train, "unet_lr", graft_take_number(train, "lr", 1e-6));
  double steps = graft_take_number(train, "steps", 1000);
  double per_update = graft_take_number(train, "gradient_accumulation_steps", 1);
  GraftSection average = graft_take_section(train, "ema_config");

  graft_copy(train, "batch_size", "batch-size", "1");
  graft_copy(train, "max_grad_norm", "clip-norm", "1");
  graft_copy(train, "noise_offset", "noise-offset", "0");
  graft_copy(train, "min_snr_gamma", "min-snr", NULL);
  graft_copy(train, "reg_weight", "prior-weight", "1");
  graft_copy(train, "train_text_encoder", "train-text-encoder", "off");
  graft_carry_number(importer, "accumulate",
                     graft_take_number(train, "gradient_accumulation", 1) * per_update);
  if (!graft_take_flag(train, "train_unet", TRUE))
    graft_refuse_frozen_denoiser(importer);
  importer->step_scale = 1 / MAX(per_update, 1);
  graft_adjust_for_class_images(importer, FALSE);
  graft_carry_steps(importer, "steps", steps);
  if (per_update > 1)
    graft_note_changed(importer, _("“steps” counts updates, not batches, and becomes %d."),
                       options->steps);
  graft_carry_optimizer(graft_take_section(train, "optimizer_params"),
                        graft_take_text(train, "optimizer", "adamw"), 1e-6);
  graft_carry_number(importer, "learning-rate",
                     graft_optimizers[options->optimizer].finds_rate && rate < 0.1 ? 1 : rate);
  if (options->train_text_encoder)
    graft_copy_number(train, "text_encoder_lr", "text-encoder-rate", NAN);
  carry_schedule(train);
  if (graft_take_flag(average, "use_ema", FALSE))
    graft_copy_number(average, "ema_decay", "ema", 0.999);
  graft_note_rest(average, "ema_decay=* param_multiplier=1", "");

  /* These count from the noisy end. */
  graft_carry_number(importer, "max-timestep",
                     1000 - graft_take_number(train, "min_denoising_steps", 0));
  graft_carry_number(importer, "min-timestep",
                     fmax(999 - graft_take_number(train, "max_denoising_steps", 999), 0));
  if (is_flow)
    carry_timesteps(train);
  graft_carry_precision(importer, graft_take_text(train, "dtype", "fp32"));

  graft_note_rest(train, usual_training,
                  "gradient_checkpointing cache_text_embeddings unload_text_encoder xformers sdp "
                  "attention_backend skip_first_sample force_first_sample");
}

static void
carry_sample(GraftSection sample, const json_t *common)
{
  GraftImporter *importer = sample.importer;
  g_autoptr(GString) references = g_string_new(NULL);

  graft_inherit(sample.object, common,
                GRAFT_STRINGS("neg", "guidance_scale", "sample_steps", "width", "height"));
  graft_importer_add_prompt(importer, graft_take_text(sample, "prompt", NULL),
                            graft_take_number(sample, "width", 512),
                            graft_take_number(sample, "height", 512));
  graft_copy_shared(sample, "neg", "negative-prompt", "");
  graft_copy_shared(sample, "guidance_scale", "guidance", "7");
  graft_copy_shared(sample, "sample_steps", "sample-steps", "20");
  for (const char *const *key = GRAFT_STRINGS("ctrl_img", "ctrl_img_1", "ctrl_img_2", "ctrl_img_3");
       *key != NULL; key++) {
    const char *path = graft_importer_path(importer, graft_take_text(sample, *key, NULL));

    if (path != NULL)
      g_string_append_printf(references, "%s\n", path);
  }
  graft_carry_shared(importer, "reference", references->str);
  graft_note_rest(sample, "network_multiplier=1 num_frames=1 fps=*", "seed");
}

static void
carry_samples(GraftSection section)
{
  json_t *prompts = graft_take_list(section, "prompts"),
         *samples = graft_take_list(section, "samples");

  for (gsize i = 0; json_array_size(samples) == i && i < json_array_size(prompts); i++)
    json_array_append_new(samples, json_pack("{s:O}", "prompt", json_array_get(prompts, i)));
  for (gsize i = 0; i < json_array_size(samples); i++)
    carry_sample(graft_section_at(section, samples, i, "sample."), section.object);
  graft_carry_steps(section.importer, "sample-every",
                    graft_take_number(section, "sample_every", 100));
  graft_convert_guidance(section.importer, TRUE);
  graft_note_rest(section,
                  "neg=* guidance_scale=* sample_steps=* width=* height=* network_multiplier=1 "
                  "num_frames=1 fps=*",
                  "sampler seed walk_seed format");
}

/* ai-toolkit fills in "[name]" from the job, and "${NAME}" from the environment. */
static void
fill_in(GraftImporter *importer, json_t *value, const char *name)
{
  const char *key;
  json_t *item;
  gsize index;

  json_array_foreach (value, index, item)
    fill_in(importer, item, name);
  json_object_foreach (value, key, item)
    fill_in(importer, item, name);
  if (!json_is_string(value) || importer->work >= GRAFT_MAX_IMPORT_WORK)
    return;

  g_auto(GStrv) parts = g_strsplit(json_string_value(value), "[name]", MAX_NAMES_IN_TEXT + 1);
  g_autofree char *text = g_strjoinv(name, parts);
  const char *variable = strstr(text, "${");

  if (variable != NULL)
    graft_importer_refuse(importer,
                          _("“%s” comes from the environment. Write its value into the settings."),
                          graft_importer_excerpt(importer, variable));
  importer->work += strlen(text);
  json_string_set(value, text);
}

void
graft_import_ai_toolkit(GraftSection root)
{
  GraftImporter *importer = root.importer;
  GraftSection config = graft_take_section(root, "config");
  const char *job = graft_json_get_string(config.object, "name");

  fill_in(importer, config.object,
          graft_importer_keep_text(importer, g_strdup(job != NULL ? job : "lora")));

  json_t *processes = graft_take_list(config, "process");
  GraftSection process = graft_section_at(config, processes, 0, "");
  GraftSection save = graft_take_section(process, "save");
  const char *name = graft_take_text(config, "name", "lora");
  const char *trigger = graft_take_text(process, "trigger_word", NULL);
  json_t *datasets = graft_take_list(process, "datasets");
  GraftSection network = graft_take_section(process, "network"),
               train = graft_take_section(process, "train");
  gboolean has_samples = !graft_take_flag(train, "disable_sampling", FALSE);
  const char *type = graft_take_text(process, "type", "sd_trainer");

  importer->result->source = "ai-toolkit";
  if (!graft_matches(type, "sd_trainer diffusion_trainer ui_trainer"))
    graft_refuse_training(importer, type);
  if (network.object == NULL && train.object != NULL)
    graft_refuse_fine_tuning(importer);
  carry_model(graft_take_section(process, "model"));
  if (json_array_size(processes) > 1)
    graft_note_dropped(importer, _("Only the first of several runs is imported."));
  graft_carry(importer, "name", name);
  graft_copy(process, "training_folder", "output", "output");
  graft_carry(importer, "trigger", trigger);
  graft_copy(process, "training_seed", "seed", NULL);
  carry_network(network, importer->family->is_flow);
  for (gsize i = 0; i < json_array_size(datasets); i++)
    carry_dataset(graft_section_at(process, datasets, i, "datasets."), trigger);
  graft_carry_folders(importer);
  carry_training(train, importer->family->is_flow);
  carry_samples(graft_take_section(process, "sample"));
  if (!has_samples)
    graft_carry(importer, "sample-every", "0");
  graft_carry_whole_text_encoder(importer);
  graft_carry_steps(importer, "checkpoint-every", graft_take_number(save, "save_every", 1000));
  graft_copy(save, "max_step_saves_to_keep", "keep-checkpoints", "5");
  graft_carry_save_precision(save, "dtype");
  graft_note_rest(save, "save_format=*", "");
  graft_note_rest(process, "", "device performance_log_every logging log_dir sqlite_db_path");
  graft_note_rest(config, "", "");
  graft_note_rest(root, "job=* meta=*", "");
}
