/* MOSS-Image: Qwen3.5, FLUX.2's VAE, and a single-stream transformer. */
#include "models/shared-encoders.h"
#include "networks/llm.h"
#include "networks/vae.h"

#define MAX_TOKENS 512
#define BASE "OpenMOSS-Team/MOSS-Image-Base"

extern const GraftNetworkClass graft_moss_transformer_class;

static gboolean
recognise(GraftConfigInference transformer, const GraftSafetensors *file,
          GraftPipelineConfig *pipeline)
{
  *pipeline = (GraftPipelineConfig){
    BASE,
    .scheduler = "{'shift': 5}",
    .networks = {{"text_encoder", .constants = "{'rope_theta': 1e7}"}},
  };
  return TRUE;
}

/* With a shift of 1.3, four steps in ten fall below σ = 0.5, as in Fizgig. */
static gboolean
configure(GraftModel *model, GError **error)
{
  GraftLlm *llm = (GraftLlm *) model->text_encoder;
  GraftPromptFormat format = {"<|im_start|>user\n", "<|im_end|>\n<|im_start|>assistant\n<think>\n",
                              "<think>", .taps = {llm->layers}};

  model->name = "moss-image";
  model->title = "MOSS-Image";
  model->defaults = (GraftModelDefaults){1024, .learning_rate = 1e-4, .sample_steps = 50,
                                         .guidance = 3, .shift = 1.3};
  model->overflows_fp16 = TRUE;
  model->text = (GraftTextSpec){.step = 64, .capacity = MAX_TOKENS, .max_tokens = MAX_TOKENS};
  graft_flux2_configure_latents(model);
  if (!graft_model_use_flow(model, NULL, error))
    return FALSE;
  graft_flow_snap_to_timesteps(model->scheduler);
  return graft_llm_set_format(llm, format, &model->text, error);
}

static const GraftCatalogueEntry catalogue[] = {
  {BASE, "MOSS-Image base",
   N_("Mid-sized, recent and open. Its LoRAs also work with MOSS-Image SFT."), "Apache 2.0", 0,
   29.3, 19.7, 12.0, 2.7},
  {0},
};

static const GraftFlavour flavours[] = {
  {NULL, "sft", "OpenMOSS-Team/MOSS-Image-SFT", NULL},
  {NULL, "base", BASE, NULL},
  {0},
};

static const GraftAliases aliases = {
  .names[GRAFT_TRAINER_AI_TOOLKIT] = "moss_image",
  .names[GRAFT_TRAINER_ONETRAINER] = "MOSS*",
  .names[GRAFT_TRAINER_SD_SCRIPTS] = "moss_image_*",
  .sd_scripts_sampling = "sigmoid",
  .names[GRAFT_TRAINER_SIMPLETUNER] = "moss_image",
  .is_flow = TRUE,
  .flavours = flavours,
  .ai_toolkit_shift = 5,
};

const GraftFamily graft_family_moss = {
  .name = "moss-image",
  .catalogue = catalogue,
  .pipeline_classes = GRAFT_STRINGS("MOSSImagePipeline"),
  .networks =
    {
      {&graft_llm_class, "text_encoder", GRAFT_NETWORK_TEXT_ENCODER, GRAFT_BF16,
       .comfy_prefix = GRAFT_LLM_COMFY_PREFIX},
      {&graft_vae_class, "vae", GRAFT_NETWORK_VAE, GRAFT_F32, .class_name = "AutoencoderKLFlux2"},
      {&graft_moss_transformer_class, "transformer", GRAFT_NETWORK_DENOISER, GRAFT_BF16,
       .kohya_prefix = "lora_unet"},
    },
  .inputs = {GRAFT_LATENTS_INPUT, GRAFT_TEXT_INPUT},
  .recognise = recognise,
  .targets = {"\\.proj\\.[qkvo]$", .linear = "^transformer\\.(layers|text_embedder\\.blocks)\\.",
              .attention_mlp = "^transformer\\.layers\\."},
  .outline = {"moss.?image",
              .layers =
                "layers.#.proj.{q k v o ffn_up_gate ffn_down} text_embedder.{proj blocks.#.{qkv"
                " proj ffn_{gate up down}}} video_embedder time_embedding.{0 2} "
                "shared_block_modulation video_head_modulation final_linear_video"},
  .lora = {"MOSS-Image/lora", "moss_image", .kohya_is_native = TRUE, .all_are_native = TRUE,
           .lists_tags = TRUE},
  .configure = configure,
  .calibrate = graft_flux2_calibrate,
  .aliases = &aliases,
};
