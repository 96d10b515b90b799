/* OneTrainer still opens the files of its earlier versions. This gives them today's keys. */
#include "import/importer.h"

static const char *const old_names[][2] = {
  {"save_after", "save_every"},
  {"save_after_unit", "save_every_unit"},
  {"lora_layers", "layer_filter"},
  {"lora_layer_preset", "layer_filter_preset"},
  {"lora_layers_regex", "layer_filter_regex"},
};

/* The first files had no objects. A row has what stood before and after a part's name. */
static const char *const flat_keys[][3] = {
  {"train_", "", "train"},
  {"train_", "_epochs", "stop_training_after"},
  {"", "_learning_rate", "learning_rate"},
  {"", "_weight_dtype", "weight_dtype"},
  {"", "_model_name", "model_name"},
};

static json_t *
enter(GraftSection root, const char *key)
{
  if (!json_is_object(json_object_get(root.object, key)))
    json_object_set_new(root.object, key, json_object());
  return json_object_get(root.object, key);
}

static void
gather_part(GraftSection root, const char *part)
{
  for (gsize i = 0; i < G_N_ELEMENTS(flat_keys); i++) {
    g_autofree char *key = g_strconcat(flat_keys[i][0], part, flat_keys[i][1], NULL);
    json_t *value = graft_take(root, key);

    if (value != NULL)
      json_object_set(enter(root, part), flat_keys[i][2], value);
    if (value != NULL && g_str_has_suffix(key, "_epochs"))
      json_object_set_new(enter(root, part), "stop_training_after_unit", json_string("EPOCH"));
  }
}

static void
gather_optimizer(GraftSection root)
{
  g_autoptr(json_t) flat = json_copy(root.object);
  const char *key;
  json_t *value;

  if (!json_is_string(json_object_get(flat, "optimizer")))
    return;
  json_object_foreach (flat, key, value) {
    if (g_str_equal(key, "optimizer")) {
      json_object_set(enter(root, "optimizer"), key, value);
    } else if (g_str_has_prefix(key, "optimizer_")) {
      json_object_set(enter(root, "optimizer"), key + strlen("optimizer_"), value);
      json_object_del(root.object, key);
    }
  }
}

void
graft_update_onetrainer(GraftSection root)
{
  double gamma = graft_take_number(root, "min_snr_gamma", 0);

  gather_optimizer(root);
  for (const char *const *part =
         GRAFT_STRINGS("unet", "prior", "text_encoder", "text_encoder_2", "vae", "effnet_encoder",
                       "decoder", "decoder_text_encoder", "decoder_vqgan");
       *part != NULL; part++)
    gather_part(root, *part);
  for (gsize i = 0; i < G_N_ELEMENTS(old_names); i++)
    graft_rename(root, old_names[i][0], old_names[i][1]);
  graft_discard(root, GRAFT_STRINGS("token_count", "initial_embedding_text"));
  if (gamma > 0) {
    json_object_set_new(root.object, "loss_weight_fn", json_string("MIN_SNR_GAMMA"));
    json_object_set_new(root.object, "loss_weight_strength", json_real(gamma));
  }
  /* Before there was a choice of distributions, any weight meant a sigmoid. */
  if (json_object_get(root.object, "timestep_distribution") == NULL) {
    graft_take(root, "noising_bias");
    if (graft_take_number(root, "noising_weight", 0) != 0)
      json_object_set_new(root.object, "timestep_distribution", json_string("SIGMOID"));
  }
}
