/* The training arguments of sd-scripts and musubi-tuner, from a command line or a TOML file. */
#include "base/format.h"
#include "import/importer.h"
#include "models/family.h"

#include <math.h>

/* Besides defaults, this has the settings of switches that are reported by themselves. */
static const char usual[] =
  "save_model_as=safetensors loss_type=l2 huber_*=* "
  "multires_noise_discount=* noise_offset_type=* num_processes=1 num_machines=1 epoch=* "
  "dynamo_mode=* model_prediction_type=raw v2=* sigmoid_scale=1 wandb_run_name=* "
  "*_max_token_length=512 "
  " stop_text_encoder_training=0 stop_text_encoder_training=100";

static const char unneeded[] =
  "*cache* gradient_checkpointing* xformers sdpa flash* sage_attn split_attn mem_eff_* *vram "
  "lowram *blocks_to_swap cpu_offload_checkpointing *_data_loader_* num_cpu_threads_per_process "
  "gpu_ids main_process_port dynamo_* *compile* vae_batch_size *no_half_vae full_[fb][pf]16 log* "
  "wandb_* save_state* sample_sampler sample_at_first *_bucket_reso bucket_reso_steps fp8_llm "
  "fp8_t5 fp8_vl fp8_text_encoder fp8_scaled *block_swap* "
  "training_comment launch_config_file multi_gpu cuda_* disable_*map* img_in_txt_in_offloading "
  "vae_dtype ddp_* attn_mode vae_chunk_size offload_inactive_dit t5xxl_d* split_mode";

/* Those that are read, and those that would pass for the start of one. */
const char graft_sd_scripts_flags[] =
  "pretrained_model_name_or_path dit vae text_encoder t5 clip ae clip_l t5xxl qwen3 text_encoder1 "
  "text_encoder2 dit_high_noise model_type edit network_weights base_weights "
  "output_dir output_name seed gradient_accumulation_steps max_grad_norm lr_scheduler "
  "lr_scheduler_num_cycles lr_scheduler_power lr_scheduler_type lr_warmup_steps prior_loss_weight "
  "noise_offset save_precision "
  "min_timestep max_timestep mixed_precision fp8_base fp8_base_unet network_module network_dim "
  "network_alpha network_dropout network_args network_train_unet_only dim_from_weights "
  "network_train_text_encoder_only optimizer_type optimizer_args use_8bit_adam use_lion_optimizer "
  "learning_rate unet_lr text_encoder_lr max_train_epochs max_train_steps save_every_n_steps "
  "save_every_n_epochs save_last_n_steps save_last_n_epochs sample_prompts sample_every_n_steps "
  "sample_every_n_epochs timestep_sampling discrete_flow_shift sigmoid_scale weighting_scheme "
  "logit_mean logit_std mode_scale guidance_scale clip_skip min_snr_gamma v_parameterization "
  "zero_terminal_snr max_token_length task model_version config_file dataset_config "
  "train_batch_size train_data_dir reg_data_dir in_json dataset_repeats resolution enable_bucket "
  "flip_aug random_crop shuffle_caption keep_tokens caption_prefix caption_dropout_rate "
  "caption_extension caption_extention enable_wildcard alpha_mask masked_loss "
  "conditioning_data_dir validation_split";

/* As these trainers do, except for the tables of a dataset. */
static void
flatten_tables(GraftImporter *importer, json_t *file)
{
  json_t *tables = graft_importer_keep(importer, json_copy(file)), *table;
  const char *key;

  json_object_foreach (tables, key, table) {
    if (json_is_object(table) && !g_str_equal(key, "general")) {
      json_object_del(file, key);
      json_object_update_missing(file, table);
    }
  }
}

/* LyCORIS calls its choices of layers presets. */
static const char *
choose_layers(GraftSection network, gboolean is_flow, gboolean is_lycoris, double conv)
{
  const char *preset = graft_take_text(network, "preset", is_lycoris ? "full" : "");

  if (*preset != '\0' &&
      !graft_matches(preset, "full full-lin attn-mlp attn-only unet-transformer-only unet-only"))
    graft_note_unsupported(network, "preset", preset);
  if (g_str_equal(preset, "attn-only"))
    return "attention";
  if (is_flow)
    return is_lycoris ? "linear"
                      : graft_default_layers(network.importer, GRAFT_TRAINER_SD_SCRIPTS, "linear");
  return conv > 0 && !graft_matches(preset, "attn-mlp full-lin unet-transformer-only")
           ? "all"
           : "attentions";
}

static void
carry_network(GraftSection arguments, gboolean is_flow)
{
  GraftImporter *importer = arguments.importer;
  GraftSection network = graft_take_keywords(arguments, "network_args");
  const char *module = graft_take_text(arguments, "network_module", "networks.lora");
  const char *last = strrchr(module, '.') != NULL ? strrchr(module, '.') + 1 : module;
  gboolean is_lycoris = strstr(module, "lycoris") != NULL;
  const char *kind = graft_take_text(network, "algo", is_lycoris ? "lora" : last);
  double rank = graft_take_number(arguments, "network_dim", 4);
  double alpha = graft_take_number(arguments, "network_alpha", 1);
  double conv = graft_take_number(network, "conv_dim", is_lycoris ? rank : 0);
  double conv_alpha = graft_take_number(network, "conv_alpha", is_lycoris ? alpha : 1);
  double factor = graft_take_lokr_factor(network, "factor");
  const char *layers = choose_layers(network, is_flow, is_lycoris, conv);

  if (g_str_equal(kind, "lokr")) {
    graft_carry(importer, "adapter", "lokr");
    graft_carry_number(importer, "lokr-factor", factor);
  } else if (graft_take_flag(network, "dora_wd", FALSE)) {
    graft_carry(importer, "adapter", "dora");
  }
  if (!graft_matches(kind, "lora lora_* locon lokr") || g_str_equal(kind, "lora_fa"))
    graft_note_replaced(importer, kind, "lora");
  if (g_str_equal(kind, "lokr") && rank > GRAFT_FULL_RANK) { /* the usual way to ask for that */
    graft_carry_full_rank(importer, "network_dim > 1024");
    graft_carry(importer, "layers", layers);
    conv = 0;
  } else if (!graft_take_flag(arguments, "dim_from_weights", FALSE)) {
    graft_carry_number(importer, "rank", rank);
    graft_carry_number(importer, "alpha", alpha > 0 ? alpha : rank);
    graft_carry(importer, "layers", layers);
  }
  if (conv > 0 && g_str_equal(layers, "all")) {
    graft_carry_number(importer, "conv-rank", conv);
    graft_carry_number(importer, "conv-alpha", conv_alpha > 0 ? conv_alpha : conv);
  }
  graft_copy_number(arguments, "network_dropout", "dropout",
                    graft_take_number(network, "dropout", 0));
  graft_note_rest(network, "", "bypass_mode");
}

static void
carry_learning_rates(GraftSection arguments, gboolean is_flow)
{
  GraftImporter *importer = arguments.importer;
  GraftSection keywords = graft_take_keywords(arguments, "optimizer_args");
  gboolean is_8bit = graft_take_flag(arguments, "use_8bit_adam", FALSE);
  gboolean is_lion = graft_take_flag(arguments, "use_lion_optimizer", FALSE);
  const char *name = graft_take_text(arguments, "optimizer_type",
                                     is_8bit   ? "AdamW8bit"
                                     : is_lion ? "Lion"
                                               : "AdamW");
  gboolean is_adafactor = g_ascii_strcasecmp(name, "adafactor") == 0;
  gboolean is_relative = is_adafactor && graft_take_flag(keywords, "relative_step", TRUE);
  double rate = graft_take_number(arguments, "learning_rate", 2e-6);
  json_t *text_rates = graft_take_list(arguments, "text_encoder_lr");
  gboolean skips_text = graft_take_flag(arguments, "network_train_unet_only", FALSE);

  if (graft_take_flag(arguments, "network_train_text_encoder_only", FALSE))
    graft_refuse_frozen_denoiser(importer);
  if (is_adafactor && graft_take_flag(keywords, "scale_parameter", TRUE) && !is_relative)
    graft_note_unsupported(keywords, "scale_parameter", "True");
  graft_carry_optimizer(keywords, name, 1e-8);
  graft_copy_number(arguments, "unet_lr", "learning-rate", rate);
  if (!skips_text && g_str_equal(importer->result->source, "sd-scripts"))
    graft_note_frozen_clip(importer);
  if (is_flow || skips_text)
    json_array_clear(text_rates);
  if (json_array_size(text_rates) == 0)
    graft_carry_number(importer, "text-encoder-rate", is_flow || skips_text ? NAN : rate);
  for (gsize i = 0; i < json_array_size(text_rates); i++)
    graft_carry_shared(importer, "text-encoder-rate",
                       graft_importer_text(importer, json_array_get(text_rates, i)));
  graft_carry_flag(importer, "train-text-encoder", importer->options->text_encoder_rate > 0);
  if (is_relative) {
    graft_carry(importer, "learning-rate", "auto");
    graft_carry(importer, "text-encoder-rate", "auto");
    graft_note_replaced(importer, "relative_step", "learning-rate=auto");
  }
}

static void
carry_duration(GraftSection arguments)
{
  GraftImporter *importer = arguments.importer;
  double epochs = graft_take_number(arguments, "max_train_epochs", 0);
  double steps = graft_take_number(arguments, "max_train_steps", 0);
  double save_steps = graft_take_number(arguments, "save_every_n_steps", 0);
  double save_epochs = graft_take_number(arguments, "save_every_n_epochs", 0);
  double last_steps = graft_take_number(arguments, "save_last_n_steps", 0);
  double last_epochs = graft_take_number(arguments, "save_last_n_epochs", 0);
  const char *schedule = graft_take_text(arguments, "lr_scheduler", "constant");

  if (epochs > 0)
    graft_carry_number(importer, "epochs", epochs);
  else
    graft_carry_steps(importer, "steps", steps > 0 ? steps : 1600);
  graft_carry_schedule(importer, graft_take_text(arguments, "lr_scheduler_type", schedule),
                       graft_take_number(arguments, "lr_warmup_steps", 0));
  if (save_steps > 0) {
    graft_carry_steps(importer, "checkpoint-every", save_steps);
    graft_carry_number(importer, "keep-checkpoints",
                       last_steps > 0 ? floor(last_steps / save_steps) + 1 : 0);
  } else if (save_epochs > 0) {
    graft_carry_epoch_interval(importer, "checkpoint-every", save_epochs);
    graft_carry_number(importer, "keep-checkpoints", last_epochs);
  }
}

static void
carry_prompt_flag(GraftImporter *importer, const char *flag, double size[2], GString *references)
{
  g_autofree char *name = g_strndup(flag, strcspn(flag, " "));
  g_autofree char *value = g_strstrip(g_strdup(flag + strlen(name)));

  if (graft_matches(name, "w h"))
    graft_parse_double(value, &size[*name == 'h']);
  else if (graft_matches(name, importer->family->embeds_guidance ? "n s g" : "n s l"))
    graft_carry_shared(importer,
                       *name == 'n'   ? "negative-prompt"
                       : *name == 's' ? "sample-steps"
                                      : "guidance",
                       value);
  else if (graft_matches(name, "ci i"))
    g_string_append_printf(references, "%s\n", graft_importer_path(importer, value));
  else
    graft_note_unsupported((GraftSection){importer, NULL, "sample_prompts --"}, name, value);
}

void
graft_import_prompt_lines(GraftImporter *importer, const char *lines)
{
  g_auto(GStrv) list = g_strsplit(lines, "\n", -1);

  for (char **line = list; *line != NULL; line++) {
    if (*g_strstrip(*line) == '\0' || **line == '#')
      continue;

    g_auto(GStrv) parts = g_strsplit(*line, " --", 32);
    g_autoptr(GString) references = g_string_new(NULL);
    double size[2] = {0};

    for (char **flag = parts + 1; *flag != NULL; flag++)
      carry_prompt_flag(importer, *flag, size, references);
    graft_carry_shared(importer, "reference", references->str);
    graft_importer_add_prompt(importer, parts[0], size[0], size[1]);
  }
}

static void
carry_samples(GraftSection arguments)
{
  GraftImporter *importer = arguments.importer;
  const char *path = graft_take_text(arguments, "sample_prompts", NULL), *lines = NULL;
  double steps = graft_take_number(arguments, "sample_every_n_steps", 0);
  double epochs = graft_take_number(arguments, "sample_every_n_epochs", 0);

  if (path != NULL && graft_matches(path, "*.toml *.json"))
    graft_note_unsupported(arguments, "sample_prompts", path);
  else if (path != NULL)
    lines = graft_importer_read(importer, path, FALSE);
  if (lines != NULL)
    graft_import_prompt_lines(importer, lines);
  if (epochs > 0)
    graft_carry_epoch_interval(importer, "sample-every", epochs);
  else if (steps > 0 || importer->prompts->len > 0)
    graft_carry_steps(importer, "sample-every", steps);
  graft_convert_guidance(importer, FALSE);
}

static void
carry_flow_timesteps(GraftSection arguments)
{
  GraftImporter *importer = arguments.importer;
  const GraftAliases *family = importer->family;
  gboolean is_musubi = g_str_equal(importer->result->source, "musubi-tuner");
  const char *name =
    graft_take_text(arguments, "timestep_sampling",
                    family->sd_scripts_sampling != NULL ? family->sd_scripts_sampling : "sigma");
  double shift = graft_take_number(arguments, "discrete_flow_shift",
                                   is_musubi ? 1 : MAX(family->sd_scripts_shift, 1));
  double guidance = graft_take_number(arguments, "guidance_scale", 3.5);

  graft_carry_weighting_scheme(arguments);
  if (family->embeds_guidance && !is_musubi) /* which always trains with 1 */
    graft_carry_number(importer, "embedded-guidance", guidance);
  if (g_str_equal(name, "flux_shift"))
    graft_carry_flux_shift(importer);
  else if (graft_matches(name, "*_shift"))
    graft_carry_flag(importer, "dynamic-shift", TRUE);
  else
    graft_carry_shift(importer, graft_matches(name, "sigma shift") ? shift : 1);
  if (g_str_equal(name, "uniform")) {
    graft_carry(importer, "timesteps", "uniform");
  } else if (g_str_equal(name, "sigma")) { /* whose range counts from the noisy end */
    int least = importer->options->overrides.min_timestep;

    graft_carry_number(importer, "min-timestep", 1000 - importer->options->overrides.max_timestep);
    graft_carry_number(importer, "max-timestep", 1000 - least);
  } else {
    graft_carry(importer, "timesteps", "logit-normal");
    graft_carry(importer, "logit-mean", "0");
    graft_copy_number(arguments, "sigmoid_scale", "logit-std", 1);
    if (!graft_matches(name, "sigmoid *shift"))
      graft_note_replaced(importer, name, "logit-normal");
  }
}

static void
carry_diffusion(GraftSection arguments)
{
  GraftImporter *importer = arguments.importer;
  gboolean is_xl = importer->family->has_two_clips;
  int limit = is_xl ? 225 : 75;
  double tokens = graft_take_number(arguments, "max_token_length", 75);
  double skip = graft_take_number(arguments, "clip_skip", 1);

  if (tokens != limit)
    graft_note_changed(
      importer, _("Captions are cut at %d tokens for this model, whatever max_token_length says."),
      limit);
  if (skip > 1 && !is_xl) /* which it ignores with two CLIPs */
    graft_carry_number(importer, "clip-skip", skip);
  graft_copy_number(arguments, "min_snr_gamma", "min-snr", 0);
  if (graft_take_flag(arguments, "v_parameterization", FALSE))
    graft_carry(importer, "prediction", "velocity");
  if (graft_take_flag(arguments, "zero_terminal_snr", FALSE))
    graft_carry_flag(importer, "zero-snr", TRUE);
}

static const char *
take_family_flag(GraftSection arguments)
{
  for (const GraftFamily *const *family = graft_families; *family != NULL; family++) {
    const char *flag = (*family)->aliases != NULL ? (*family)->aliases->sd_scripts_flag : NULL;

    if (flag != NULL && graft_take_flag(arguments, flag, FALSE))
      return flag;
  }
  return NULL;
}

/* A file of arguments may not say which script it is for. */
static void
detect_family(GraftSection arguments, const char *script)
{
  GraftImporter *importer = arguments.importer;
  const char *module = graft_json_get_string(arguments.object, "network_module");
  const char *kind = take_family_flag(arguments);
  gboolean has_dit = json_object_get(arguments.object, "dit") != NULL;
  gboolean has_t5 = json_object_get(arguments.object, "t5xxl") != NULL;
  gboolean has_ae = json_object_get(arguments.object, "ae") != NULL;

  if (module != NULL && graft_matches(module, "*.lora_*") && !g_str_has_suffix(module, "_fa"))
    kind = module;
  kind = graft_take_text(arguments, "model_train_type", kind); /* as lora-scripts saves it */
  if (strstr(script, "train_network") != NULL)
    kind = script;
  else if (*script != '\0' && module == NULL)
    graft_refuse_fine_tuning(importer);
  if (kind != NULL)
    graft_detect_family(importer, GRAFT_TRAINER_SD_SCRIPTS, kind);
  else if (has_dit || has_t5 || has_ae)
    graft_detect_family(importer, GRAFT_TRAINER_SD_SCRIPTS,
                        has_dit            ? "dit"
                        : has_t5 && has_ae ? "t5xxl+ae"
                        : has_t5           ? "t5xxl"
                                           : "ae");

  const char *relative = importer->family->sd_scripts_relative;
  if (relative != NULL && g_str_equal(graft_take_text(arguments, "model_type", ""), relative))
    graft_detect_family(importer, GRAFT_TRAINER_SD_SCRIPTS, relative);
  if (has_dit)
    importer->result->source = "musubi-tuner";
}

/* One script trains all of a family's releases, whose files may have the same shapes. */
static void
carry_release(GraftSection arguments)
{
  GraftImporter *importer = arguments.importer;
  const char *const(*versions)[2] = importer->family->musubi_versions;
  const GraftRelease *usual_release = graft_releases;
  const char *name = graft_take_flag(arguments, "edit", FALSE) ? "edit" : NULL;

  name = graft_take_flag(arguments, "edit_plus", FALSE) ? "edit-2509" : name;
  while (usual_release->family != NULL &&
         (usual_release->musubi_key == NULL ||
          g_strcmp0(usual_release->family, importer->family_name) != 0))
    usual_release++;
  if (usual_release->family != NULL) {
    name = graft_take_text(arguments, usual_release->musubi_key, name);
    if (name != NULL && !graft_detect_release(importer, name))
      graft_note_untrainable(importer,
                             graft_importer_printf(importer, "%s-%s", importer->family_name, name));
  } else if ((*versions)[0] != NULL) {
    const char *version = graft_take_text(arguments, "model_version", "");

    while ((*versions)[0] != NULL && !graft_matches(version, (*versions)[0]))
      versions++;
    graft_carry_variant(importer, (*versions)[1]);
  }
  if (importer->release != NULL && importer->release->has_experts)
    graft_take(arguments, "dit_high_noise");
}

static void
carry_encoders(GraftSection arguments)
{
  gboolean has_two = arguments.importer->family->has_clip_and_t5;

  graft_copy(arguments, "vae", "vae", NULL);
  graft_copy(arguments, "ae", "vae", NULL);
  graft_copy(arguments, "text_encoder", "text-encoder", NULL);
  graft_copy(arguments, "t5", "text-encoder", NULL);
  graft_copy(arguments, "qwen3", "text-encoder", NULL);
  graft_copy(arguments, "t5xxl", has_two ? "text-encoder-2" : "text-encoder", NULL);
  graft_copy(arguments, "clip", "image-encoder", NULL);
  if (has_two) { /* musubi-tuner numbers them the other way round */
    graft_copy(arguments, "clip_l", "text-encoder", NULL);
    graft_copy(arguments, "text_encoder1", "text-encoder-2", NULL);
    graft_copy(arguments, "text_encoder2", "text-encoder", NULL);
  }
}

static void
carry_training(GraftSection arguments)
{
  GraftImporter *importer = arguments.importer;
  gboolean is_flow = importer->family->is_flow;
  gboolean is_fp8 = graft_take_flag(arguments, "fp8_base_unet", FALSE);

  graft_copy(arguments, "pretrained_model_name_or_path", "model", NULL);
  graft_copy(arguments, "dit", "model", NULL);
  carry_encoders(arguments);
  graft_copy(arguments, "network_weights", "init-lora", NULL);
  graft_copy(arguments, "base_weights", "training-adapter", NULL);
  graft_copy(arguments, "output_dir", "output", NULL);
  graft_copy(arguments, "output_name", "name", NULL);
  graft_copy(arguments, "seed", "seed", NULL);
  graft_copy(arguments, "gradient_accumulation_steps", "accumulate", "1");
  graft_copy(arguments, "max_grad_norm", "clip-norm", "1");
  graft_copy(arguments, "lr_scheduler_num_cycles", "cycles", "1");
  graft_copy(arguments, "lr_scheduler_power", "power", "1");
  graft_copy(arguments, "prior_loss_weight", "prior-weight", "1");
  graft_copy(arguments, "noise_offset", "noise-offset", "0");
  graft_copy(arguments, "min_timestep", "min-timestep", "0");
  graft_copy(arguments, "max_timestep", "max-timestep", "1000");
  carry_release(arguments);
  graft_carry_processes(arguments);
  graft_adjust_for_class_images(importer, TRUE);
  graft_carry_precision(importer, graft_take_text(arguments, "mixed_precision", NULL));
  graft_carry_save_precision(arguments, "save_precision");
  if (graft_take_flag(arguments, "fp8_base", FALSE) || is_fp8)
    graft_carry(importer, "weights", "fp8");
  graft_take(arguments, "masked_loss"); /* Graft uses the masks that there are */
  carry_network(arguments, is_flow);
  carry_learning_rates(arguments, is_flow);
  graft_carry_whole_text_encoder(importer);
  carry_duration(arguments);
  carry_samples(arguments);
  if (is_flow)
    carry_flow_timesteps(arguments);
  else
    carry_diffusion(arguments);
}

void
graft_import_sd_scripts(GraftSection arguments, const char *script)
{
  GraftImporter *importer = arguments.importer;
  const char *named = graft_take_text(arguments, "config_file", NULL);
  g_autofree char *config =
    g_strconcat(named, named != NULL && graft_matches(named, "*.toml *.json") ? "" : ".toml", NULL);
  json_t *file = graft_importer_read_tree(importer, config, TRUE);
  g_autofree char *all_usual = g_strconcat(usual, " ", graft_usual_dataset_settings, NULL);

  importer->result->source = "sd-scripts";
  json_object_update_missing(arguments.object, file);
  flatten_tables(importer, arguments.object);
  detect_family(arguments, script);

  GraftSection datasets = arguments;
  const char *path = graft_take_text(arguments, "dataset_config", NULL);
  gboolean is_only_data = json_object_size(arguments.object) ==
                            (gsize) (json_object_get(arguments.object, "general") != NULL) + 1 &&
                          json_object_get(arguments.object, "datasets") != NULL;

  if (path != NULL)
    datasets.object = graft_importer_read_tree(importer, path, FALSE);
  graft_copy(arguments, "train_batch_size", "batch-size", NULL);
  if (path != NULL && datasets.object == NULL) /* then nothing is known about its buckets */
    json_object_set_new(arguments.object, "enable_bucket", json_true());
  graft_import_datasets(datasets, arguments);
  if (!is_only_data)
    carry_training(arguments);
  graft_note_rest(arguments, all_usual, unneeded);
}
