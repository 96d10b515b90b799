/* Z-Image and Z-Image Turbo: Qwen3, the 2D VAE of FLUX.1, and a single-stream transformer. */
#include "models/shared-encoders.h"
#include "networks/llm.h"

#define MAX_TOKENS 512

extern const GraftNetworkClass graft_z_transformer_class;

/* Some versions of Turbo have had the distillation undone. */
static const GraftVariant variants[] = {
  {"z-image", "Z-Image", "(\\b|image)de ?(turbo|distill)", .scheduler = "{'shift': 6}"},
  {"z-image-turbo", "Z-Image Turbo", "turbo", .scheduler = "{'shift': 3}",
   .repository = "Tongyi-MAI/Z-Image-Turbo", .is_distilled = TRUE},
  {0},
};

static gboolean
recognise(GraftConfigInference transformer, const GraftSafetensors *file,
          GraftPipelineConfig *pipeline)
{
  if (!graft_infer_has(transformer, "cap_pad_token") &&
      !graft_infer_has(transformer, "x_pad_token"))
    return FALSE;
  *pipeline = (GraftPipelineConfig){
    "Tongyi-MAI/Z-Image",
    .networks = {{"text_encoder", .constants = "{'num_hidden_layers': 36}"},
                 {"vae", .constants = GRAFT_FLUX1_VAE_CONSTANTS},
                 {"transformer", .constants = "{'axes_dims': [32, 48, 48]}"}},
  };
  return TRUE;
}

static gboolean
configure(GraftModel *model, GError **error)
{
  GraftLlm *llm = (GraftLlm *) model->text_encoder;
  GraftPromptFormat format = {"<|im_start|>user\n", "<|im_end|>\n<|im_start|>assistant\n",
                              "<|im_start|>", .taps = {llm->layers - 1}};

  /* Only its scheduler tells the distilled model from its base, which shifts by 6. */
  gboolean turbo = graft_model_is_distilled(
    model, graft_config_positive(model->scheduler_config, "shift", 1) == 3);

  model->name = turbo ? "z-image-turbo" : "z-image";
  model->title = turbo ? "Z-Image Turbo" : "Z-Image";
  model->distilled = turbo ? "Tongyi-MAI/Z-Image" : NULL;
  model->defaults =
    (GraftModelDefaults){1024, .learning_rate = 1e-4, .sample_steps = turbo ? 8 : 28,
                         .guidance = turbo ? 0 : 4, .shift = 2};
  model->text = (GraftTextSpec){.step = 64, .capacity = MAX_TOKENS, .max_tokens = MAX_TOKENS};
  model->guidance.offset = 1;
  model->overflows_fp16 = TRUE;
  model->denoiser->published = turbo ? GRAFT_F32 : GRAFT_BF16;
  model->latents = ((GraftVae *) model->vae)->latents;
  model->latents.multiple *= 2;
  return graft_llm_set_format(llm, format, &model->text, error);
}

static const GraftCatalogueEntry catalogue[] = {
  {"Tongyi-MAI/Z-Image", "Z-Image", N_("Good at photographs of people. The base of Z-Image Turbo."),
   "Apache 2.0", 0, 20.5, 16.0, 14.2, 2.0},
  {"Tongyi-MAI/Z-Image-Turbo", "Z-Image Turbo",
   N_("Distilled to sample in few steps, so it is trained with a training adapter."), "Apache 2.0",
   GRAFT_MODEL_DISTILLED, 32.8, 27.5, 14.2, 2.0},
  {0},
};

#define MAIN_BLOCKS "^transformer\\.layers\\." /* without the refiners */
#define TURBO_ADAPTER "ostris/zimage_turbo_training_adapter/zimage_turbo_training_adapter_"

static const GraftCatalogueExtras extras[] = {
  {"Tongyi-MAI/Z-Image", .preview_model = "Tongyi-MAI/Z-Image-Turbo"},
  {"Tongyi-MAI/Z-Image-Turbo", .training_adapter = TURBO_ADAPTER "v2.safetensors"},
  {0},
};

static const GraftFlavour flavours[] = {
  {NULL, "turbo-ostris-v2", "Tongyi-MAI/Z-Image-Turbo", TURBO_ADAPTER "v2.safetensors"},
  {NULL, "turbo", "Tongyi-MAI/Z-Image-Turbo", TURBO_ADAPTER "v1.safetensors"},
  {NULL, "base", "Tongyi-MAI/Z-Image", NULL},
  {0},
};

static const GraftAliases aliases = {
  .names[GRAFT_TRAINER_AI_TOOLKIT] = "zimage",
  .names[GRAFT_TRAINER_CIVITAI] = "zimage*",
  .names[GRAFT_TRAINER_DIFFUSERS] = "*_z_image.py",
  .names[GRAFT_TRAINER_DIFFUSION_PIPE] = "z_image",
  .names[GRAFT_TRAINER_ONETRAINER] = "Z_IMAGE",
  .names[GRAFT_TRAINER_SD_SCRIPTS] = "*zimage*",
  .names[GRAFT_TRAINER_SIMPLETUNER] = "z_image z-image",
  .layers[GRAFT_TRAINER_AI_TOOLKIT] = MAIN_BLOCKS,
  .layers[GRAFT_TRAINER_CIVITAI] = MAIN_BLOCKS,
  .layers[GRAFT_TRAINER_SD_SCRIPTS] = (MAIN_BLOCKS "\\d+\\.(attention|feed_forward)\\."),
  .is_flow = TRUE,
  .cfg_is_off_at_0 = TRUE,
  .ai_toolkit_shift = 3,
  .diffusers_script = {"*z?image*", "_z_image"},
  .onetrainer_filters = {"layers.*attention", "layers.*(attention|feed_forward)", "layers"},
  .flavours = flavours,
};

const GraftFamily graft_family_z_image = {
  .name = "z-image",
  .catalogue = catalogue,
  .extras = extras,
  .pipeline_classes = GRAFT_STRINGS("ZImagePipeline"),
  .networks =
    {
      {&graft_llm_class, "text_encoder", GRAFT_NETWORK_TEXT_ENCODER, GRAFT_BF16,
       .comfy_prefix = GRAFT_LLM_COMFY_PREFIX},
      GRAFT_FLUX1_VAE,
      {&graft_z_transformer_class, "transformer", GRAFT_NETWORK_DENOISER, GRAFT_BF16,
       .kohya_prefix = "lora_unet"},
    },
  .inputs = {GRAFT_LATENTS_INPUT, GRAFT_TEXT_INPUT},
  .recognise = recognise,
  .targets = {"\\.attention\\.",
              .linear = "^transformer\\.(layers|noise_refiner|context_refiner)\\.",
              .attention_mlp = MAIN_BLOCKS "\\d+\\.(attention|feed_forward)\\."},
  .outline = {"z.?image",
              .layers =
                "{layers noise_refiner context_refiner}.#.{attention.{to_q to_k to_v to_out.0} "
                "feed_forward.w{1 2 3} adaLN_modulation.0} all_x_embedder.2-1 "
                "all_final_layer.2-1.{linear adaLN_modulation.1} t_embedder.mlp.{0 2} "
                "cap_embedder.1"},
  .lora = {"Z-Image/lora", "z_image", .kohya_is_native = TRUE, .lists_tags = TRUE,
           .lokr_in_diffusers = TRUE},
  .variants = variants,
  .configure = configure,
  .aliases = &aliases,
};
