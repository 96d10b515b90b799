/* DreamZero's checkpoints: the names in them, and their config.json. */
#include "models/dreamzero/dreamzero.h"
#include "networks/causal-vae.h"

#include <math.h>

static void
map_as_wan(const json_t *config, GString *name)
{
  g_auto(GraftNativeName) native = graft_key_map_apply(&graft_wan_key_map, config, name->str);
  g_string_assign(name, native.name);
}

static const GraftKeyRule head_rules[] = {
  {".weight", .to = ".W", .transposed = TRUE, .within = "coder."},
  {".bias", .to = ".b", .within = "coder."},
  {0},
};

const GraftKeyMap graft_dreamzero_key_map = {head_rules, map_as_wan};

/* The settings of the policy itself. NULL if there are none. */
static json_t *
find_settings(const json_t *config)
{
  json_t *head = json_object_get(config, "action_head_cfg"),
         *inner = json_object_get(head, "config");

  return json_is_object(inner) ? inner : json_is_object(head) ? head : NULL;
}

static void
describe_transformer(json_t *settings, GraftConfigInference m)
{
  GraftConfig *config = m.config;

  json_object_update(config->root, json_object_get(settings, "diffusion_model_cfg"));
  graft_config_require(config, "diffusion_model_cfg", json_object_size(config->root) > 0);
  graft_config_expect(config, "{\"model_type\": \"i2v\", \"text_len\": 512, \"qk_norm\": true,"
                              " \"num_state_per_block\": 1, \"concat_first_frame_latent\": true}");
  json_object_del(config->root, "qk_norm");

  int width = graft_config_int(config, "dim", 2048, 6, 1 << 15);
  int heads = graft_config_int(config, "num_heads", 16, 1, 256);

  graft_config_require(config, "num_heads", width % heads == 0);
  graft_infer_set_int(m, "num_attention_heads", heads);
  graft_infer_set_int(m, "attention_head_dim", width / heads);
  graft_infer_set_int(m, "added_kv_proj_dim", width);
  graft_infer_set_int(m, "in_channels", graft_config_int(config, "in_dim", 16, 1, 1024));
  graft_infer_set_int(m, "out_channels", graft_config_int(config, "out_dim", 16, 1, 256));
  graft_infer_set_int(m, "image_dim",
                      m.weights != NULL
                        ? graft_infer_dim(m, 0, "condition_embedder.image_embedder.norm1.weight")
                        : 1280);
  graft_infer_assume(m, graft_constants("{'ffn_dim': 8192, 'num_layers': 32}"));
  for (const char *const *key = GRAFT_STRINGS("target_video_width", "target_video_height");
       *key != NULL; key++)
    json_object_set(config->root, *key, json_object_get(settings, *key));
}

/* The encoders' sizes are in no config. Their depths are not measured, so that one that lacks its
 * last layers is refused. */
static void
describe(const GraftConfig *whole, const GraftNetwork *network, GraftConfigInference m)
{
  json_t *settings = find_settings(whole->root);
  json_t *layers = json_object_get(json_object_get(settings, "text_encoder_cfg"), "num_layers");
  const char *published[GRAFT_N_NETWORK_ROLES] = {
    [GRAFT_NETWORK_TEXT_ENCODER] =
      "{'vocab_size': 256384, 'd_model': 4096, 'd_ff': 10240, 'num_heads': 64, 'd_kv': 64}",
    [GRAFT_NETWORK_VAE] = graft_causal_vae_constants,
    [GRAFT_NETWORK_IMAGE_ENCODER] =
      "{'hidden_size': 1280, 'intermediate_size': 5120, 'num_hidden_layers': 32, 'patch_size': 14,"
      " 'image_size': 224, 'num_attention_heads': 16, 'hidden_act': 'gelu'}",
  };

  if (network->role == GRAFT_NETWORK_DENOISER) {
    describe_transformer(settings, m);
    return;
  }
  graft_infer_assume(m, graft_constants(published[network->role]));
  if (m.weights != NULL)
    network->class->file->infer_config(m);
  else if (network->role == GRAFT_NETWORK_VAE)
    graft_infer_assume(m, graft_constants("{'dim_mult': [1, 2, 4, 4],"
                                          " 'temperal_downsample': [false, true, true]}"));
  if (network->role == GRAFT_NETWORK_TEXT_ENCODER)
    graft_infer_set(m, "num_layers", layers != NULL ? json_incref(layers) : json_integer(24));
}

static double
read_scale(const json_t *config)
{
  json_t *alpha = json_object_get(find_settings(config), "lora_alpha"),
         *rank = json_object_get(find_settings(config), "lora_rank");

  return json_is_number(alpha) && json_number_value(rank) > 0
           ? json_number_value(alpha) / json_number_value(rank)
           : NAN;
}

const GraftNativeCheckpoint graft_dreamzero_native_checkpoint = {
  "vla",
  "Wan-AI/Wan2.1-I2V-14B-480P-Diffusers",
  {"action_head.text_encoder.", "action_head.vae.model.", "action_head.image_encoder.model.visual.",
   "action_head.model."},
  describe,
  read_scale,
};

/* peft matches the ends of names. The adapters go on only once the base is loaded. */
json_t *
graft_dreamzero_describe_adapter(const GraftModel *model, const GraftLora *lora, const char *base)
{
  json_t *config = json_deep_copy(model->index->root);
  g_autoptr(GString) targets = g_string_new(NULL);
  json_int_t rank = 0;

  for (guint i = 0; i < lora->adapters->len; i++) {
    const GraftAdapter *adapter = lora->adapters->pdata[i];
    g_auto(GraftNativeName) native =
      graft_network_native_name(model->denoiser, strchr(adapter->layer->path, '.') + 1);

    if (!graft_is_whole(adapter))
      g_string_append_printf(targets, "%s%s", targets->len > 0 ? "," : "", native.name);
    rank = MAX(rank, graft_adapter_rank(adapter));
  }
  json_object_update_new(find_settings(config),
                         json_pack("{s:s, s:I, s:I, s:s, s:b, s:b}", "train_architecture", "lora",
                                   "lora_rank", rank, "lora_alpha", rank, "lora_target_modules",
                                   targets->str, "defer_lora_injection", TRUE,
                                   "skip_component_loading", TRUE));
  json_object_set_new(config, "base_model_name_or_path", graft_json_string(base));
  return config;
}
