/* Krea 2: the language model of Qwen3-VL, Qwen-Image's VAE, and a single-stream transformer. */
#include "models/shared-encoders.h"

#include <math.h>

#define MAX_TOKENS 512
#define RAW "krea/Krea-2-Raw"
#define TURBO "krea/Krea-2-Turbo"
#define LAYERS_KEY "text_encoder_select_layers"

extern const GraftNetworkClass graft_krea2_transformer_class;

static const GraftVariant variants[] = {
  {"krea2-raw", "Krea 2 Raw", "\\b(raw|base)\\b", .index = "{'is_distilled': false}"},
  {"krea2-turbo", "Krea 2 Turbo", "turbo", .index = "{'is_distilled': true}", .is_distilled = TRUE},
  {0},
};

static gboolean
recognise(GraftConfigInference transformer, const GraftSafetensors *file,
          GraftPipelineConfig *pipeline)
{
  *pipeline = (GraftPipelineConfig){
    RAW,
    .scheduler = "{'use_dynamic_shifting': true, 'max_image_seq_len': 6400}",
    .networks = {{"text_encoder", .constants = "{'rope_theta': 5e6, 'num_hidden_layers': 36}"},
                 {"vae", .constants = graft_causal_vae_constants},
                 {"transformer", .constants = "{'axes_dims_rope': [32, 48, 48]}"}},
  };
  return TRUE;
}

static double
turbo_shift(gint64 tokens, int steps)
{
  return exp(1.15);
}

/* The index names the hidden states that the transformer takes, or else they are every third. */
static gboolean
choose_taps(GraftConfig *index, int *taps, GError **error)
{
  gboolean are_named = json_is_array(json_object_get(index->root, LAYERS_KEY));
  int count = are_named ? graft_config_length(index, LAYERS_KEY, GRAFT_MAX_TAPS) : 12;

  for (int i = 0; i < count; i++) {
    taps[i] = graft_config_int_at(index, LAYERS_KEY, i, 2 + 3 * i, 256);
    graft_config_require(index, LAYERS_KEY, i == 0 || taps[i] > taps[i - 1]);
  }
  return graft_config_check(index, error);
}

static gboolean
configure(GraftModel *model, GError **error)
{
  GraftPromptFormat format = graft_qwen_image_template;
  gboolean turbo =
    graft_model_is_distilled(model, graft_config_flag(model->index, "is_distilled", FALSE));

  model->name = turbo ? "krea2-turbo" : "krea2";
  model->title = turbo ? "Krea 2 Turbo" : "Krea 2 Raw";
  model->distilled = turbo ? RAW : NULL;
  model->defaults =
    (GraftModelDefaults){1024, .learning_rate = 1e-4, .sample_steps = turbo ? 8 : 28,
                         .guidance = turbo ? 0 : 4.5, .shift = 2.5};
  model->text = (GraftTextSpec){.step = 64, .capacity = MAX_TOKENS, .max_tokens = MAX_TOKENS};
  model->guidance.offset = 1;
  model->overflows_fp16 = TRUE;
  graft_qwen_image_configure_latents(model);
  format.keeps_ending = TRUE;
  return choose_taps(model->index, format.taps, error) &&
         graft_llm_set_format((GraftLlm *) model->text_encoder, format, &model->text, error) &&
         graft_model_use_flow(model, turbo ? turbo_shift : NULL, error);
}

static const GraftCatalogueEntry catalogue[] = {
  {RAW, "Krea 2 Raw", N_("Large, with a wide range of styles. The base of Krea 2 Turbo."),
   "Krea 2 Community", GRAFT_MODEL_GATED, 34.8, 30.8, 27.0, 2.5},
  {TURBO, "Krea 2 Turbo",
   N_("Distilled, so a poor base. Train on Krea 2 Raw: its LoRAs work here too."),
   "Krea 2 Community", GRAFT_MODEL_GATED | GRAFT_MODEL_DISTILLED, 34.8, 30.8, 27.0, 2.5},
  {0},
};

static const GraftCatalogueExtras extras[] = {
  {RAW, .preview_model = TURBO},
  {0},
};

static const GraftFlavour flavours[] = {
  {NULL, "raw", RAW, NULL},
  {NULL, "turbo", TURBO, NULL},
  {0},
};

static const GraftAliases aliases = {
  .names[GRAFT_TRAINER_AI_TOOLKIT] = "krea2",
  .names[GRAFT_TRAINER_CIVITAI] = "krea2* krea_2*",
  .names[GRAFT_TRAINER_DIFFUSERS] = "*_krea2.py",
  .names[GRAFT_TRAINER_DIFFUSION_PIPE] = "krea2",
  .names[GRAFT_TRAINER_ONETRAINER] = "KREA_2",
  .names[GRAFT_TRAINER_SD_SCRIPTS] = "*krea2*",
  .names[GRAFT_TRAINER_SIMPLETUNER] = "krea2",
  .is_flow = TRUE,
  .cfg_is_off_at_0 = TRUE,
  .onetrainer_filters = {[1] = "attn,ff"},
  .dynamic_shift = "krea2_shift",
  .diffusers_script = {"*krea?2* *krea2*", "_krea2"},
  .flavours = flavours,
};

const GraftFamily graft_family_krea2 = {
  .name = "krea2",
  .catalogue = catalogue,
  .extras = extras,
  .pipeline_classes = GRAFT_STRINGS("Krea2Pipeline"),
  .networks =
    {
      {&graft_llm_class, "text_encoder", GRAFT_NETWORK_TEXT_ENCODER, GRAFT_BF16,
       .comfy_prefix = GRAFT_LLM_COMFY_PREFIX},
      GRAFT_QWEN_IMAGE_VAE,
      {&graft_krea2_transformer_class, "transformer", GRAFT_NETWORK_DENOISER, GRAFT_BF16,
       .kohya_prefix = "lora_unet"},
    },
  .inputs = {GRAFT_LATENTS_INPUT, GRAFT_TEXT_INPUT},
  .recognise = recognise,
  .targets = {"\\.transformer_blocks\\.\\d+\\.attn\\.to_(q|k|v|out)\\b", .linear = "_blocks\\.",
              .attention_mlp = "\\.transformer_blocks\\."},
  .outline = {"krea.?2",
              .layers =
                "{transformer text_fusion.{layerwise refiner}}_blocks.#.{attn.{to_q to_k to_v "
                "to_out.0 to_gate} ff.{gate up down}} img_in {time_embed txt_in}.linear_{1 2} "
                "time_mod_proj text_fusion.projector final_layer.linear"},
  .lora = {"Krea-2/lora", "krea2", .kohya_is_native = TRUE, .all_are_native = TRUE,
           .lists_tags = TRUE},
  .variants = variants,
  .configure = configure,
  .aliases = &aliases,
};
