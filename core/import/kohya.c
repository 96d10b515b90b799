/* kohya_ss is a GUI for sd-scripts, and saves every field in it. Those that apply are turned
 * into the arguments that it would pass. */
#include "import/importer.h"

/* The fields that count for only some models or network types. */
static const char unused[] =
  "model_list model_type ae clip_l clip_g* *t5* "
  "discrete_flow_shift model_prediction_type timestep_sampling guidance_scale train_blocks "
  "train_*_block_indices logit_* mode_scale weighting_scheme ggpo_* unit train_on_input constrain "
  "conv_dim conv_alpha factor dora_wd LyCORIS_preset show_timesteps_resolution";

static void
put(GraftSection root, const char *key, json_t *value)
{
  json_object_set_new(root.object, key, value);
}

static void
move(GraftSection root, const char *from, const char *to)
{
  json_object_set(root.object, to, graft_take(root, from));
}

/* Fields that are 0 are not passed on. */
static double
drop_zero(GraftSection root, const char *key)
{
  json_t *value = json_object_get(root.object, key);
  double number = graft_take_number(root, key, 0);

  if (number != 0)
    json_object_set(root.object, key, value);
  return number;
}

static const GraftKohyaScript *
choose_script(GraftSection root)
{
  const GraftKohyaScript *script = graft_kohya_scripts;

  while (script->checkbox != NULL && !graft_take_flag(root, script->checkbox, FALSE))
    script++;
  return script;
}

static void
add_keyword(GraftSection root, json_t *keywords, const char *field, const char *name)
{
  const char *value = graft_take_text(root, field, NULL);

  if (value != NULL)
    json_array_append_new(keywords, json_sprintf("%s=%s", name, value));
}

static void
choose_network(GraftSection root)
{
  const char *type = graft_take_text(root, "LoRA_type", NULL);
  g_autofree char *plain = g_ascii_strdown(type != NULL ? type : "standard", -1);
  gboolean is_lycoris = graft_matches(plain, "lycoris/* locon");
  const char *kind = graft_matches(plain, graft_kohya_lora_types) ? "lora"
                     : graft_matches(plain, "*lokr")              ? "lokr"
                                                                  : plain;
  json_t *keywords = json_pack("[o]", json_sprintf("algo=%s", kind));

  if (type == NULL && json_object_get(root.object, "network_dim") == NULL &&
      json_object_get(root.object, "learning_rate") != NULL)
    graft_refuse_fine_tuning(root.importer);
  if (is_lycoris || graft_matches(plain, "kohya*")) {
    add_keyword(root, keywords, "conv_dim", "conv_dim");
    add_keyword(root, keywords, "conv_alpha", "conv_alpha");
    add_keyword(root, keywords, "factor", "factor");
  }
  if (is_lycoris) {
    add_keyword(root, keywords, "LyCORIS_preset", "preset");
    if (graft_take_flag(root, "dora_wd", FALSE))
      json_array_append_new(keywords, json_string("dora_wd=true"));
  }
  put(root, "network_module", json_string(is_lycoris ? "lycoris.kohya" : "networks.lora"));
  put(root, "network_args", keywords);
  move(root, "lora_network_weights", "network_weights");
}

static void
choose_duration(GraftSection root)
{
  double epochs = graft_take_number(root, "epoch", 1),
         percent = graft_take_number(root, "lr_warmup", 0);
  double most_epochs = drop_zero(root, "max_train_epochs");
  const char *datasets = graft_json_get_string(root.object, "dataset_config");

  /* It counts the epochs' steps only for its own folders. */
  if (drop_zero(root, "max_train_steps") == 0 && most_epochs == 0 &&
      (datasets == NULL || *datasets == '\0'))
    put(root, "max_train_epochs", json_real(epochs));
  if (drop_zero(root, "lr_warmup_steps") == 0 && percent > 0)
    put(root, "lr_warmup_steps", json_real(MIN(percent / 100, 0.999)));
  drop_zero(root, "lr_scheduler_num_cycles");
}

static void
choose_learning_rates(GraftSection root)
{
  double text_rate = drop_zero(root, "text_encoder_lr"), unet_rate = drop_zero(root, "unet_lr");

  move(root, "optimizer", "optimizer_type");
  if (graft_take_flag(root, "sdxl_cache_text_encoder_outputs", FALSE) ||
      (text_rate == 0 && unet_rate != 0))
    put(root, "network_train_unet_only", json_true());
  else if (text_rate != 0 && unet_rate == 0)
    put(root, "network_train_text_encoder_only", json_true());
}

static json_t *
take_own_fields(GraftSection root, const GraftKohyaScript *script)
{
  json_t *own = graft_importer_keep(root.importer, json_object()), *value;
  const char *key;

  json_object_foreach (root.object, key, value) {
    if (graft_matches(key, script->own_fields))
      json_object_set(own, key, value);
    else if (script->prefix != NULL && g_str_has_prefix(key, script->prefix))
      json_object_set(own, key + strlen(script->prefix), value);
  }
  return own;
}

void
graft_import_kohya_ss(GraftSection root)
{
  GraftImporter *importer = root.importer;
  const GraftKohyaScript *script = choose_script(root);
  const char *key;
  json_t *value;

  if (script->model != NULL) {
    const char *model = graft_take_text(root, "pretrained_model_name_or_path", NULL);

    put(root, "pretrained_model_name_or_path", json_string(model != NULL ? model : script->model));
    if (model == NULL)
      graft_note_changed(importer, _("The settings name no model, so it is “%s”."), script->model);
  }
  choose_network(root);
  choose_duration(root);
  choose_learning_rates(root);
  move(root, "max_resolution", "resolution");
  drop_zero(root, "max_timestep");
  drop_zero(root, "seed");
  drop_zero(root, "lr_scheduler_power");

  const char *noise = graft_take_text(root, "noise_offset_type", NULL); /* one or the other */
  if (noise != NULL)
    graft_take(root, g_str_equal(noise, "Original") ? "multires_noise_iterations" : "noise_offset");
  graft_import_prompt_lines(importer, graft_take_text(root, "sample_prompts", ""));

  json_t *own = take_own_fields(root, script);
  g_autoptr(json_t) fields = json_copy(root.object);
  json_object_foreach (fields, key, value)
    if (graft_matches(key, unused) || graft_matches(key, graft_kohya_model_fields))
      json_object_del(root.object, key);
  json_object_update(root.object, own);

  GraftSection more = {
    importer,
    graft_importer_parse_flags(importer, graft_take_text(root, "additional_parameters", ""),
                               "additional_parameters"),
    ""};

  graft_complete_flags(more, graft_sd_scripts_flags);
  json_object_update(root.object, more.object);
  graft_import_sd_scripts(root, script->script);
  importer->result->source = "kohya_ss";
}
