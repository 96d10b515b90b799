/* SimpleTuner's config in JSON or TOML, and the list of datasets that it names. */
#include "base/format.h"
#include "import/importer.h"

#include <math.h>

static void
carry_plain_settings(GraftSection root)
{
  graft_copy(root, "output_dir", "output", "simpletuner-results");
  graft_copy(root, "seed", "seed", NULL);
  graft_copy(root, "train_batch_size", "batch-size", "4");
  graft_copy(root, "gradient_accumulation_steps", "accumulate", "1");
  graft_copy(root, "learning_rate", "learning-rate", "4e-7");
  graft_copy(root, "lr_power", "power", "0.8");
  graft_copy(root, "lora_dropout", "dropout", "0.1");
  graft_copy(root, "init_lora", "init-lora", NULL);
  graft_copy(root, "caption_dropout_probability", "caption-dropout", "0.1");
  graft_copy(root, "snr_gamma", "min-snr", NULL);
  graft_copy(root, "flux_guidance_value", "embedded-guidance", "1");
  graft_copy(root, "train_text_encoder", "train-text-encoder", "off");
  graft_copy(root, "text_encoder_lr", "text-encoder-rate", NULL);
  graft_copy(root, "checkpoint_step_interval", "checkpoint-every", "500");
  graft_copy(root, "checkpoints_total_limit", "keep-checkpoints", "5");
  graft_copy(root, "validation_step_interval", "sample-every", "100");
  graft_copy(root, "validation_negative_prompt", "negative-prompt", "blurry, cropped, ugly");
  graft_copy(root, "validation_num_inference_steps", "sample-steps", "30");
  graft_copy(root, "validation_guidance", "guidance", "7.5");
}

/* Each is an optimizer of PyTorch's with other defaults. */
static const struct {
  const char *names, *plain, *beta2;
  double epsilon, decay;
} optimizers[] = {
  {"adamw_bf16 bnb-adamw bnb-adamw-paged", "adamw", "0.999", 1e-6, 0.01},
  {"bnb-adamw8bit*", "adamw8bit", "0.999", 1e-6, 0.01},
  {"torch-adamw", "adamw", "0.999", 1e-8, 0.01},
  {"optimi-adamw", "adamw", "0.99", 1e-6, 0},
  {"prodigy", "prodigy-plus-schedule-free", "0.99", 1e-8, 0},
  {"*", NULL, NULL, 1e-8, NAN},
};

static const char *const inherited[] = {
  "resolution",      "resolution_type",         "caption_strategy",
  "instance_prompt", "prepend_instance_prompt", NULL};

static const char usual[] =
  "context_parallel_size=1 loss_type=l2  lora_init_type=default peft_lora_mode=standard "
  "num_validation_images=1 "
  "validation_lycoris_strength=1 flux_guidance_mode=constant flux_lora_target=all num_machines=1 "
  "ema_update_interval=1 ema_decay=* noise_offset*=* lr_end=4e-07 lycoris_config=* "
  "validation_guidance_real=1 lora_rank=* lora_alpha=* text_encoder_?_precision=no_change";

static const char unneeded[] =
  "aspect_bucket_* *cache* gradient_checkpointing* *offload* ramtorch* *compile* dynamo_* sdnq_* "
  "tracker_* report_to logging_dir hub_model_id model_card_* disable_benchmark quantize_via "
  "disable_bucket_pruning resume_from_checkpoint validation_seed *_batch_size attention_mechanism "
  "base_model_default_dtype ema_device num_eval_images dataloader_* vae_enable_* "
  "fuse_qkv_projections strict_epoch_limit ignore_final_epochs";

/* Without a @name, the default. */
static const GraftFlavour *
find_flavour(const GraftFlavour *flavour, const char *family, const char *name)
{
  for (; flavour != NULL && flavour->name != NULL; flavour++)
    if ((flavour->model_family == NULL || graft_matches(family, flavour->model_family)) &&
        (name == NULL || g_str_equal(name, flavour->name)))
      return flavour;
  return NULL;
}

static void
carry_model(GraftSection root)
{
  GraftImporter *importer = root.importer;
  const char *family = graft_take_text(root, "model_family", NULL);
  const char *flavour = graft_take_text(root, "model_flavour", NULL);
  const char *model = graft_take_text(root, "pretrained_model_name_or_path", NULL);
  const char *vae = graft_take_text(root, "pretrained_vae_model_name_or_path", NULL);
  const char *type = graft_take_text(root, "base_model_precision", "no_change");

  if (family == NULL) {
    graft_importer_refuse(importer, _("The settings lack “%s”. Add it, and import them again."),
                          "model_family");
    return;
  }
  graft_detect_family(importer, GRAFT_TRAINER_SIMPLETUNER, family);

  gboolean is_release = graft_detect_release(importer, flavour);
  const GraftFlavour *known = find_flavour(importer->family->flavours, family, flavour);
  const char *adapter = known != NULL ? known->training_adapter : NULL;

  if (known != NULL && model == NULL)
    model = known->model;
  if (is_release && importer->release->has_experts)
    graft_note_expert(importer, flavour);
  if (known == NULL && !is_release && flavour != NULL) {
    if (graft_matches(flavour, "edit* *2.2* vace* flf2v* refiner*"))
      graft_note_untrainable(importer, flavour);
    else if (importer->family_name != NULL)
      graft_note_unsupported(root, "model_flavour", flavour);
  }
  graft_carry_denoiser(
    importer, graft_take_text(root, "pretrained_transformer_model_name_or_path", NULL), model);
  if (vae != NULL && (importer->family->has_two_clips ||
                      !graft_matches(vae, graft_trainer_defaults[GRAFT_TRAINER_SIMPLETUNER].vae)))
    graft_carry(importer, "vae", vae);
  adapter = graft_take_text(root, "assistant_lora_path", adapter);
  if (!graft_take_flag(root, "disable_assistant_lora", FALSE))
    graft_carry(importer, "training-adapter", adapter);
  if (!g_str_equal(type, "no_change"))
    graft_carry_quantisation(importer, type);
  graft_carry_precision(importer, graft_take_text(root, "mixed_precision", "bf16"));
}

static void
carry_lycoris(GraftSection root)
{
  GraftImporter *importer = root.importer;
  const char *path = graft_take_text(root, "lycoris_config", "config/lycoris_config.json");
  GraftSection file = {importer, graft_importer_read_tree(importer, path, TRUE), "lycoris_config."};
  GraftSection preset = graft_take_section(file, "apply_preset");
  const char *modules = graft_take_text(preset, "target_module", "");
  const char *kind = graft_take_text(file, "algo", "lora");

  if (g_str_equal(kind, "lokr"))
    graft_carry(importer, "adapter", "lokr");
  else if (!graft_matches(kind, "lora locon"))
    graft_note_replaced(importer, kind, "lora");
  graft_carry_number(importer, "lokr-factor", graft_take_lokr_factor(file, "factor"));
  if (json_number_value(json_object_get(file.object, "linear_dim")) > GRAFT_FULL_RANK) {
    graft_carry_full_rank(importer, "linear_dim");
    graft_discard(file, GRAFT_STRINGS("linear_dim", "linear_alpha"));
  } else {
    graft_copy(file, "linear_dim", "rank", "4");
    graft_copy(file, "linear_alpha", "alpha", "1");
  }
  if (g_str_equal(modules, "Attention"))
    graft_carry(importer, "layers", "\\.(attn[12]?|attention)\\.");
  else if (graft_matches(modules, "Attention,FeedForward FeedForward,Attention"))
    graft_carry(importer, "layers",
                "\\.(attn[12]?|attention|ffn?|ff_context|feed_forward|..._mlp)\\.");
  else
    graft_carry(importer, "layers", "all");
  if (!graft_matches(modules, "Attention Attention,FeedForward FeedForward,Attention") &&
      *modules != '\0')
    graft_note_replaced(importer, modules, "layers=all");
  graft_note_rest(preset, "", "");
  graft_note_rest(file, "multiplier=1", "bypass_mode");
}

static void
carry_network(GraftSection root)
{
  GraftImporter *importer = root.importer;

  if (!g_str_equal(graft_take_text(root, "model_type", "full"), "lora"))
    graft_refuse_fine_tuning(importer);
  graft_refuse_training(importer, graft_take_flag(root, "controlnet", FALSE)
                                    ? "controlnet"
                                    : graft_take_text(root, "distillation_method", NULL));
  if (g_ascii_strcasecmp(graft_take_text(root, "lora_type", "standard"), "lycoris") == 0) {
    carry_lycoris(root);
    return;
  }

  double rank = graft_take_number(root, "lora_rank", 16);

  graft_carry_number(importer, "rank", rank);
  graft_copy_number(root, "lora_alpha", "alpha", rank);
  graft_carry(importer, "layers",
              graft_default_layers(importer, GRAFT_TRAINER_SIMPLETUNER, "attention"));
  if (graft_take_flag(root, "use_dora", FALSE))
    graft_carry(importer, "adapter", "dora");
}

static void
carry_optimizer(GraftSection root)
{
  GraftImporter *importer = root.importer;
  GraftSection arguments = graft_take_keywords(root, "optimizer_config");
  const char *name = graft_take_text(root, "optimizer", "adamw_bf16");
  const char *limit = graft_take_text(root, "max_grad_norm", "2");
  gsize row = 0;

  while (row + 1 < G_N_ELEMENTS(optimizers) && !graft_matches(name, optimizers[row].names))
    row++;
  if (json_object_get(arguments.object, "weight_decay") == NULL)
    json_object_set_new(arguments.object, "weight_decay", json_real(optimizers[row].decay));
  graft_carry(importer, "beta2", optimizers[row].beta2);
  graft_carry_optimizer(arguments, optimizers[row].plain != NULL ? optimizers[row].plain : name,
                        optimizers[row].epsilon);
  if (graft_has_any(root.object, GRAFT_STRINGS("optimizer_beta1")) &&
      graft_has_any(root.object, GRAFT_STRINGS("optimizer_beta2"))) {
    graft_copy(root, "optimizer_beta1", "beta1", NULL);
    graft_copy(root, "optimizer_beta2", "beta2", NULL);
  }

  /* A limit for clipping by value would be far tighter as a limit for the norm. */
  gboolean by_norm = g_str_equal(graft_take_text(root, "grad_clip_method", "value"), "norm");
  graft_carry(importer, "clip-norm", by_norm ? limit : "0");
  if (!by_norm && g_ascii_strtod(limit, NULL) > 0)
    graft_note_unsupported(root, "grad_clip_method", "value");
  if (graft_take_flag(root, "use_ema", FALSE))
    graft_copy_number(root, "ema_decay", "ema", 0.995);
}

/* Its own cosines and sine oscillate for the whole run, with the warm-up's steps as their period.
 */
static void
carry_duration(GraftSection root)
{
  GraftImporter *importer = root.importer;
  double steps = graft_take_number(root, "max_train_steps", 0);
  double epochs = graft_take_number(root, "num_train_epochs", 1);
  double warmup = graft_take_number(root, "lr_warmup_steps", 0);
  const char *schedule = graft_take_text(root, "lr_scheduler", "constant_with_warmup");

  graft_carry_number(importer, steps > 0 ? "steps" : "epochs", steps > 0 ? steps : epochs);
  if (!graft_matches(schedule, "sine cosine*")) {
    graft_carry_schedule(importer, schedule, warmup);
    return;
  }

  double period = warmup * (g_str_equal(schedule, "cosine_with_restarts") ? 1 : 2);

  steps = steps > 0 ? steps : epochs * graft_importer_epoch_steps(importer);
  graft_carry(importer, "schedule", "cosine-restarts");
  graft_carry_number(importer, "cycles", period > 0 ? fmax(round(steps / period), 1) : 1);
  graft_note_replaced(importer, schedule, "schedule=cosine-restarts");
}

static void
carry_noise(GraftSection root)
{
  GraftImporter *importer = root.importer;
  double shift = graft_take_number(root, "flow_schedule_shift", 3);

  if (!importer->family->is_flow) {
    double probability = graft_take_number(root, "noise_offset_probability", 0.25);

    if (!graft_take_flag(root, "offset_noise", FALSE))
      return;
    graft_copy_number(root, "noise_offset", "noise-offset", 0.1);
    if (probability < 1)
      graft_note_unsupported(root, "noise_offset_probability",
                             graft_format_double(probability).text);
    return;
  }
  graft_carry(importer, "timesteps",
              graft_take_flag(root, "flow_use_uniform_schedule", FALSE) ? "uniform"
                                                                        : "logit-normal");
  graft_copy_number(root, "flow_sigmoid_scale", "logit-std", 1);
  if (graft_take_flag(root, "flow_schedule_auto_shift", FALSE))
    graft_carry_flag(importer, "dynamic-shift", TRUE);
  else
    graft_carry_shift(importer, shift > 0 ? shift : 1);
}

static void
carry_samples(GraftSection root)
{
  GraftImporter *importer = root.importer;
  const char *size = graft_take_text(root, "validation_resolution", "256");
  char *end = NULL;
  double width = g_ascii_strtod(size, &end);

  graft_importer_add_prompt(importer, graft_take_text(root, "validation_prompt", NULL), width,
                            *end == 'x' ? g_ascii_strtod(end + 1, NULL) : width);
  if (graft_take_flag(root, "validation_disable", FALSE))
    graft_carry(importer, "sample-every", "0");
  if (importer->family->has_true_cfg) {
    double real = graft_take_number(root, "validation_guidance_real", 1);

    graft_carry_number(importer, "guidance", real > 1 ? real : NAN);
  }
  graft_convert_guidance(importer, FALSE);
}

static void
take_resolution(GraftSection dataset, GraftResolutions *sides)
{
  const char *type = graft_take_text(dataset, "resolution_type", "pixel_area");
  double value = graft_take_number(dataset, "resolution", 1024);
  gboolean crops = graft_take_flag(dataset, "crop", FALSE);
  gboolean is_square = g_str_equal(graft_take_text(dataset, "crop_aspect", "square"), "square");
  const char *style = graft_take_text(dataset, "crop_style", "random");

  graft_add_resolutions(
    dataset.importer, sides,
    graft_format_double(g_str_equal(type, "area") ? round(1000 * sqrt(value)) : value).text);
  graft_carry_shared(dataset.importer, "crop",
                     crops && g_str_equal(style, "random") ? "random" : "center");
  if (crops && !graft_matches(style, "random center centre"))
    graft_note_unsupported(dataset, "crop_style", style);
  if (crops && is_square)
    graft_note_no_buckets(dataset.importer);
  else if (g_str_equal(type, "pixel"))
    graft_note_replaced(dataset.importer, "resolution_type=pixel", "pixel_area");
}

static void
take_captions(GraftSection dataset, GraftForeignFolder *folder)
{
  const char *strategy = graft_take_text(dataset, "caption_strategy", "filename");
  const char *prompt = graft_take_text(dataset, "instance_prompt", NULL);
  gboolean is_whole = graft_take_flag(dataset, "disable_multiline_split", FALSE);

  folder->ignores_captions = g_str_equal(strategy, "instanceprompt");
  folder->prompt = folder->ignores_captions ? prompt : NULL;
  if (graft_take_flag(dataset, "prepend_instance_prompt", FALSE) && !folder->ignores_captions)
    folder->trigger = prompt;
  if (g_str_equal(strategy, "textfile"))
    graft_carry_shared(dataset.importer, "caption-lines", is_whole ? "whole" : "variants");
  else if (!folder->ignores_captions)
    graft_note_unsupported(dataset, "caption_strategy", strategy);
}

/* Masks and the sources of an edit are datasets too, which are named by their ids. */
static void
take_conditioning(GraftSection dataset, const json_t *by_id, GraftForeignFolder *folder)
{
  json_t *ids = graft_take_list(dataset, "conditioning_data"), *id;
  gsize index;

  folder->references = graft_importer_keep(dataset.importer, json_array());
  json_array_foreach (ids, index, id) {
    const char *name = graft_importer_text(dataset.importer, id);
    const json_t *other = json_object_get(by_id, name);
    const char *type = graft_json_get_string(other, "conditioning_type");

    if (type != NULL && g_str_equal(type, "mask"))
      folder->masks = graft_json_get_string(other, "instance_data_dir");
    else if (type != NULL && g_str_has_prefix(type, "reference"))
      json_array_append(folder->references, json_object_get(other, "instance_data_dir"));
    else
      graft_note_unsupported(dataset, "conditioning_data", name);
  }
}

static void
carry_dataset(GraftSection dataset, const json_t *by_id)
{
  GraftImporter *importer = dataset.importer;
  const char *kind = graft_take_text(dataset, "dataset_type", "image");
  const char *place = graft_take_text(dataset, "type", "local");
  const char *id = graft_take_text(dataset, "id", "");
  GraftSection video = graft_take_section(dataset, "video");
  GraftForeignFolder folder = {
    .images = graft_take_text(dataset, "instance_data_dir", NULL),
    .repeats = graft_take_number(dataset, "repeats", 0) + 1, /* it counts only the extra repeats */
    .weight = 1,
  };

  if (graft_take_flag(dataset, "disabled", FALSE) || graft_take_flag(dataset, "disable", FALSE) ||
      graft_matches(kind, "*_embeds conditioning"))
    return;
  if (!graft_matches(kind, "image video") || !g_str_equal(place, "local")) {
    graft_note_dropped(
      importer, _("The dataset “%s” is not a local folder to train on, and is left out."), id);
    return;
  }
  take_captions(dataset, &folder);
  if (graft_take_flag(dataset, "is_regularisation_data",
                      graft_take_flag(dataset, "is_regularization_data", FALSE))) {
    graft_note_replaced(importer, "is_regularisation_data", "class-images");
    graft_importer_add_class_folder(importer, &folder);
    return;
  }
  take_resolution(dataset, &folder.resolutions);
  take_conditioning(dataset, by_id, &folder);
  graft_importer_add_folder(importer, &folder);
  graft_copy_shared(video, "num_frames", "frames", NULL);
  graft_note_rest(video, "", "");
  graft_note_rest(dataset, "probability=1 metadata_backend=discovery metadata_backend=json",
                  "*cache* skip_file_discovery hash_filenames crop_aspect_buckets");
}

static void
carry_datasets(GraftSection root)
{
  GraftImporter *importer = root.importer;
  json_t *given = graft_take(root, "data_backend_config"), *item;
  json_t *list = json_is_array(given)
                   ? given
                   : graft_importer_read_tree(importer, json_string_value(given), FALSE);
  g_autoptr(json_t) by_id = json_object();
  gsize index;

  json_array_foreach (list, index, item)
    json_object_set_new(by_id, graft_json_get_string(item, "id"), json_copy(item));
  for (gsize i = 0; i < json_array_size(list); i++) {
    GraftSection dataset = graft_section_at(root, list, i, "datasets.");

    graft_inherit(dataset.object, root.object, inherited);
    carry_dataset(dataset, by_id);
  }
  graft_carry_folders(importer);
  if (importer->concepts->len == 0 &&
      json_number_value(json_object_get(root.object, "resolution")) > 16)
    graft_carry_resolution(importer, graft_take_text(root, "resolution", NULL));
  graft_discard(root, inherited);
}

void
graft_import_simpletuner(GraftSection root)
{
  static const char *const old_names[][2] = {
    {"checkpointing_steps", "checkpoint_step_interval"},
    {"validation_steps", "validation_step_interval"},
    {"flux_schedule_shift", "flow_schedule_shift"},
    {"flux_schedule_auto_shift", "flow_schedule_auto_shift"},
  };
  GraftImporter *importer = root.importer;
  g_autoptr(json_t) given = json_copy(root.object);
  const char *key;
  json_t *value;

  importer->result->source = "SimpleTuner";
  json_object_foreach (given, key, value)
    graft_rename(root, key, key + strspn(key, "-"));
  for (gsize i = 0; i < G_N_ELEMENTS(old_names); i++)
    graft_rename(root, old_names[i][0], old_names[i][1]);
  carry_datasets(root);
  if (json_object_size(root.object) == 0)
    return;
  graft_carry(importer, "name", "pytorch_lora_weights");
  carry_model(root);
  carry_plain_settings(root);
  graft_carry_processes(root);
  carry_network(root);
  carry_optimizer(root);
  carry_duration(root);
  carry_noise(root);
  carry_samples(root);
  graft_note_rest(root, usual, unneeded);
}
