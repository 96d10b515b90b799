/* The training arguments of sd-scripts and musubi-tuner, from a command line or a TOML file. */
#include "base/format.h"
#include "import/importer.h"

#include <math.h>

/* Besides defaults, this has the settings of switches that are reported by themselves. */
static const char usual[] =
  "save_model_as=safetensors save_precision=float max_token_length=75 loss_type=l2 huber_*=* "
  "multires_noise_discount=* noise_offset_type=* num_processes=1 num_machines=1 epoch=* "
  "dynamo_mode=* model_prediction_type=raw v2=* sigmoid_scale=1 wandb_run_name=* "
  "stop_text_encoder_training=0 stop_text_encoder_training=100";

static const char unneeded[] =
  "*cache* gradient_checkpointing* xformers sdpa flash* sage_attn split_attn mem_eff_* *vram "
  "lowram *blocks_to_swap cpu_offload_checkpointing *_data_loader_* num_cpu_threads_per_process "
  "gpu_ids main_process_port dynamo_* *compile* vae_batch_size *no_half_vae full_[fb][pf]16 log* "
  "wandb_* save_state* sample_sampler sample_at_first *_bucket_reso bucket_reso_steps fp8_llm "
  "fp8_t5 fp8_vl fp8_text_encoder fp8_scaled model_version use_pinned_memory_for_block_swap";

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

static json_t *
read_named(GraftImporter *importer, const char *path)
{
  const char *text = path != NULL ? graft_importer_read(importer, path) : NULL;
  g_autoptr(GError) error = NULL;

  if (text == NULL)
    return NULL;

  json_t *file = g_str_has_suffix(path, ".json")
                   ? graft_importer_parse_json(importer, text, path, &error)
                   : graft_importer_keep(importer, graft_toml_parse(text, path, &error));
  if (error != NULL)
    graft_note_dropped(importer, "%s", error->message);
  return json_is_object(file) ? file : NULL;
}

/* Arguments such as ["a=1", "b=2"] or "a=1 b=2". */
static GraftSection
take_keywords(GraftSection arguments, const char *key)
{
  GraftImporter *importer = arguments.importer;
  json_t *items = graft_take_list(arguments, key), *item;
  json_t *keywords = graft_importer_keep(importer, json_object());
  gsize index;

  json_array_foreach (items, index, item) {
    g_auto(GStrv) words = g_regex_split_simple("\\s++(?=[\"']?\\w++=)",
                                               graft_importer_text(importer, item), G_REGEX_RAW, 0);

    for (char **word = words; *word != NULL; word++) {
      char *value = g_strdelimit(*word, "\"'", ' '), *name = strsep(&value, "=");

      json_object_set_new(keywords, g_strstrip(name),
                          value != NULL ? json_string(g_strstrip(value)) : json_true());
    }
  }
  return (GraftSection){importer, keywords,
                        graft_importer_keep_text(importer, g_strconcat(key, ".", NULL))};
}

/* LyCORIS calls its choices of layers presets. */
static const char *
choose_layers(GraftSection network, gboolean is_flow, gboolean is_lycoris, double conv)
{
  const char *preset = graft_take_text(network, "preset", is_lycoris ? "full" : "");

  if (*preset != '\0' &&
      !graft_is_among(preset, "full full-lin attn-mlp attn-only unet-transformer-only unet-only"))
    graft_note_lacking(network, "preset", preset);
  if (g_str_equal(preset, "attn-only"))
    return "attention";
  if (is_flow)
    return "linear";
  return conv > 0 && !graft_is_among(preset, "attn-mlp full-lin unet-transformer-only")
           ? "all"
           : "attentions";
}

static void
carry_network(GraftSection arguments, gboolean is_flow)
{
  GraftImporter *importer = arguments.importer;
  GraftSection network = take_keywords(arguments, "network_args");
  const char *module = graft_take_text(arguments, "network_module", "networks.lora");
  const char *last = strrchr(module, '.') != NULL ? strrchr(module, '.') + 1 : module;
  gboolean is_lycoris = strstr(module, "lycoris") != NULL;
  const char *kind = graft_take_text(network, "algo", is_lycoris ? "lora" : last);
  double rank = graft_take_number(arguments, "network_dim", 4);
  double alpha = graft_take_number(arguments, "network_alpha", 1);
  double conv = graft_take_number(network, "conv_dim", is_lycoris ? rank : 0);
  double conv_alpha = graft_take_number(network, "conv_alpha", is_lycoris ? alpha : 1);
  double factor = graft_take_number(network, "factor", -1);
  const char *layers = choose_layers(network, is_flow, is_lycoris, conv);

  if (g_str_equal(kind, "lokr")) {
    graft_carry(importer, "adapter", "lokr");
    graft_carry_number(importer, "lokr-factor", factor > 0 ? factor : NAN);
    if (rank > 1024) { /* the usual way to ask for full matrices */
      graft_note_replaced(importer, "network_dim > 1024", "rank=1024");
      rank = alpha = 1024;
      conv = 0;
    }
  } else if (graft_take_flag(network, "dora_wd", FALSE)) {
    graft_carry(importer, "adapter", "dora");
  }
  if (!graft_is_among(kind, "lora lora_* locon lokr") || g_str_equal(kind, "lora_fa"))
    graft_note_replaced(importer, kind, "lora");
  if (!graft_take_flag(arguments, "dim_from_weights", FALSE)) {
    graft_carry_number(importer, "rank", rank);
    graft_carry_number(importer, "alpha", alpha > 0 ? alpha : rank);
    graft_carry(importer, "layers", layers);
  }
  if (conv > 0 && g_str_equal(layers, "all")) {
    graft_carry_number(importer, "conv-rank", conv);
    graft_carry_number(importer, "conv-alpha", conv_alpha > 0 ? conv_alpha : conv);
  }
  graft_carry_number(
    importer, "dropout",
    graft_take_number(arguments, "network_dropout", graft_take_number(network, "dropout", 0)));
  graft_note_rest(network, "", "bypass_mode");
}

static void
carry_rates(GraftSection arguments, gboolean is_flow)
{
  GraftImporter *importer = arguments.importer;
  const GraftOptions *options = importer->result->options;
  GraftSection keywords = take_keywords(arguments, "optimizer_args");
  const char *name =
    graft_take_text(arguments, "optimizer_type",
                    graft_take_flag(arguments, "use_8bit_adam", FALSE) ? "AdamW8bit" : "AdamW");
  gboolean is_relative =
    g_ascii_strcasecmp(name, "adafactor") == 0 && graft_take_flag(keywords, "relative_step", TRUE);
  double rate = graft_take_number(arguments, "learning_rate", 2e-6);
  json_t *text_rates = graft_take_list(arguments, "text_encoder_lr");
  gboolean skips_text = graft_take_flag(arguments, "network_train_unet_only", FALSE);

  graft_carry_optimiser(keywords, name, 1e-8);
  graft_carry_number(importer, "learning-rate", graft_take_number(arguments, "unet_lr", rate));
  if (is_flow || skips_text)
    json_array_clear(text_rates);
  if (json_array_size(text_rates) == 0)
    graft_carry_number(importer, "text-encoder-rate", is_flow || skips_text ? NAN : rate);
  for (gsize i = 0; i < json_array_size(text_rates); i++)
    graft_carry_shared(importer, "text-encoder-rate",
                       graft_importer_text(importer, json_array_get(text_rates, i)));
  graft_carry_flag(importer, "train-text-encoder", options->text_encoder_rate > 0);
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

  graft_carry_number(importer, epochs > 0 ? "epochs" : "steps",
                     epochs > 0  ? epochs
                     : steps > 0 ? steps
                                 : 1600);
  graft_carry_schedule(importer, graft_take_text(arguments, "lr_scheduler", "constant"),
                       graft_take_number(arguments, "lr_warmup_steps", 0));
  if (save_steps > 0) {
    graft_carry_number(importer, "checkpoint-every", save_steps);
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

  if (graft_is_among(name, "w h"))
    graft_parse_double(value, &size[*name == 'h']);
  else if (graft_is_among(name, "n s l"))
    graft_carry_shared(importer,
                       *name == 'n'   ? "negative-prompt"
                       : *name == 's' ? "sample-steps"
                                      : "guidance",
                       value);
  else if (graft_is_among(name, "ci i"))
    g_string_append_printf(references, "%s\n", graft_importer_path(importer, value));
  else
    graft_note_lacking((GraftSection){importer, NULL, "sample_prompts --"}, name, value);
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

  if (path != NULL && graft_is_among(path, "*.toml *.json"))
    graft_note_lacking(arguments, "sample_prompts", path);
  else if (path != NULL)
    lines = graft_importer_read(importer, path);
  if (lines != NULL)
    graft_import_prompt_lines(importer, lines);
  if (epochs > 0)
    graft_carry_epoch_interval(importer, "sample-every", epochs);
  else if (steps > 0 || importer->prompts->len > 0)
    graft_carry_number(importer, "sample-every", steps);
}

static void
carry_flow_timesteps(GraftSection arguments)
{
  GraftImporter *importer = arguments.importer;
  const char *name = graft_take_text(arguments, "timestep_sampling", "sigma");
  double shift = graft_take_number(arguments, "discrete_flow_shift", 1);

  graft_carry_weighting_scheme(arguments);
  graft_carry_number(importer, "embedded-guidance",
                     graft_take_number(arguments, "guidance_scale", 1));
  if (graft_is_among(name, "*_shift"))
    graft_carry_flag(importer, "dynamic-shift", TRUE);
  else
    graft_carry_shift(importer, graft_is_among(name, "sigma shift") ? shift : 1);
  if (g_str_equal(name, "uniform")) {
    graft_carry(importer, "timesteps", "uniform");
  } else if (!g_str_equal(name, "sigma")) {
    graft_carry(importer, "timesteps", "logit-normal");
    graft_carry(importer, "logit-mean", "0");
    graft_carry_number(importer, "logit-std", graft_take_number(arguments, "sigmoid_scale", 1));
    if (!graft_is_among(name, "sigmoid *shift"))
      graft_note_replaced(importer, name, "logit-normal");
  }
}

static void
carry_diffusion(GraftSection arguments, gboolean is_xl)
{
  GraftImporter *importer = arguments.importer;
  double skip = graft_take_number(arguments, "clip_skip", 1);

  if (skip > 1 && !is_xl) /* which it ignores for SDXL */
    graft_carry_number(importer, "clip-skip", skip);
  graft_carry_number(importer, "min-snr", graft_take_number(arguments, "min_snr_gamma", 0));
  if (graft_take_flag(arguments, "v_parameterization", FALSE))
    graft_carry(importer, "prediction", "velocity");
  if (graft_take_flag(arguments, "zero_terminal_snr", FALSE))
    graft_carry_flag(importer, "zero-snr", TRUE);
}

/* Returns whether it is a flow model. */
static gboolean
tell_model(GraftSection arguments, const char *script)
{
  const char *module = graft_json_get_string(arguments.object, "network_module");
  g_autofree char *names = g_strconcat(script, " ", module, NULL);
  gboolean is_known =
    graft_is_among(names, "*flux_2* *zimage* *qwen_image*") ||
    (graft_is_among(names, "*wan*") &&
     graft_is_among(graft_take_text(arguments, "task", "t2v-14B"), "t2v-1.3B t2[vi]-14B i2v-14B"));
  gboolean is_other =
    !is_known &&
    graft_is_among(names, "*flux* *sd3* *lumina* *hunyuan* *anima* *wan* hv_* *framepack* fpack*");
  gboolean has_dit = json_object_get(arguments.object, "dit") != NULL;

  if (is_other)
    graft_note_other_model(arguments.importer, *script != '\0' ? script : module);
  if (has_dit)
    arguments.importer->result->source = "musubi-tuner";
  return is_known || is_other || has_dit;
}

static void
carry_training(GraftSection arguments, const char *script)
{
  static const GraftRule rules[] = {
    {"pretrained_model_name_or_path", "model", NULL},
    {"dit", "model", NULL},
    {"vae", "vae", NULL},
    {"text_encoder", "text-encoder", NULL},
    {"t5", "text-encoder", NULL},
    {"clip", "image-encoder", NULL},
    {"network_weights", "init-lora", NULL},
    {"base_weights", "training-adapter", NULL},
    {"output_dir", "output", NULL},
    {"output_name", "name", NULL},
    {"seed", "seed", NULL},
    {"gradient_accumulation_steps", "accumulate", "1"},
    {"max_grad_norm", "clip-norm", "1"},
    {"lr_scheduler_num_cycles", "cycles", "1"},
    {"lr_scheduler_power", "power", "1"},
    {"prior_loss_weight", "prior-weight", "1"},
    {"noise_offset", "noise-offset", "0"},
    {"min_timestep", "min-timestep", "0"},
    {"max_timestep", "max-timestep", "1000"},
    {0},
  };
  GraftImporter *importer = arguments.importer;
  gboolean is_flow = tell_model(arguments, script);
  gboolean is_small = graft_take_flag(arguments, "fp8_base_unet", FALSE);

  graft_carry_rules(arguments, rules);
  graft_carry_precision(importer, graft_take_text(arguments, "mixed_precision", NULL));
  if (graft_take_flag(arguments, "fp8_base", FALSE) || is_small)
    graft_carry(importer, "weights", "fp8");
  graft_take(arguments, "masked_loss"); /* Graft uses the masks that there are */
  carry_network(arguments, is_flow);
  carry_rates(arguments, is_flow);
  graft_carry_whole_text_encoder(importer);
  carry_duration(arguments);
  carry_samples(arguments);
  if (is_flow)
    carry_flow_timesteps(arguments);
  else
    carry_diffusion(arguments, strstr(script, "sdxl") != NULL);
}

void
graft_import_sd_scripts(GraftSection arguments, const char *script)
{
  GraftImporter *importer = arguments.importer;
  json_t *file = read_named(importer, graft_take_text(arguments, "config_file", NULL));
  g_autofree char *all_usual = g_strconcat(usual, " ", graft_usual_dataset_settings, NULL);

  importer->result->source = "sd-scripts";
  json_object_update_missing(arguments.object, file);
  flatten_tables(importer, arguments.object);

  GraftSection datasets = arguments;
  const char *path = graft_take_text(arguments, "dataset_config", NULL);
  gboolean is_only_data = json_object_size(arguments.object) ==
                            (gsize) (json_object_get(arguments.object, "general") != NULL) + 1 &&
                          json_object_get(arguments.object, "datasets") != NULL;

  if (path != NULL)
    datasets.object = read_named(importer, path);
  graft_carry(importer, "batch-size", graft_take_text(arguments, "train_batch_size", NULL));
  if (path != NULL && datasets.object == NULL) /* then nothing is known about its buckets */
    json_object_set_new(arguments.object, "enable_bucket", json_true());
  graft_import_datasets(datasets, arguments);
  if (!is_only_data)
    carry_training(arguments, script);
  graft_note_rest(arguments, all_usual, unneeded);
}
