/* Qwen-Image: the language model of Qwen2.5-VL, Wan's VAE, and a double-stream transformer. */
#include "models/qwen-image/qwen-image.h"

#define MAX_TOKENS 512

extern const GraftNetworkClass graft_qwen_transformer_class;

static const GraftVariant variants[] = {
  {"qwen-image", .title = "Qwen-Image"},
  {"qwen-image-edit", "Qwen-Image-Edit", "(\\b|image|qwen)edit\\b",
   .marker = "__index_timestep_zero__", .is_unsupported = TRUE},
  {0},
};

static gboolean
recognise(GraftConfigInference transformer, const GraftSafetensors *file,
          GraftPipelineConfig *pipeline)
{
  if (!graft_infer_has(transformer, "transformer_blocks.0.img_mod.1."))
    return FALSE;
  *pipeline = (GraftPipelineConfig){
    "Qwen/Qwen-Image",
    .scheduler = "{'use_dynamic_shifting': true, 'max_shift': 0.9,"
                 " 'max_image_seq_len': 8192, 'shift_terminal': 0.02}",
    .networks = {{"vae", .constants = graft_causal_vae_constants},
                 {"transformer", .constants = "{'axes_dims_rope': [16, 56, 56]}"}},
  };
  return TRUE;
}

const GraftPromptFormat graft_qwen_image_template = {
  "<|im_start|>system\nDescribe the image by detailing the color, shape, size, texture, "
  "quantity, text, spatial relationships of the objects and background:<|im_end|>\n"
  "<|im_start|>user\n",
  "<|im_end|>\n<|im_start|>assistant\n", "<|im_start|>", .dropped = 34};

void
graft_qwen_image_configure_latents(GraftModel *model)
{
  model->latents = ((GraftCausalVae *) model->vae)->latents;
  model->latents.multiple *= 2;
  model->latents.sampled = TRUE;
}

static gboolean
configure(GraftModel *model, GError **error)
{
  GraftLlm *llm = (GraftLlm *) model->text_encoder;
  GraftPromptFormat format = graft_qwen_image_template;

  format.taps[0] = llm->layers;
  model->name = "qwen-image";
  model->title = "Qwen-Image";
  model->defaults =
    (GraftModelDefaults){1024, .learning_rate = 1e-4, .sample_steps = 28, .guidance = 4};
  model->text = (GraftTextSpec){.step = 64, .capacity = MAX_TOKENS, .max_tokens = MAX_TOKENS};
  model->guidance.rescaled_side = 2;
  model->overflows_fp16 = TRUE;
  graft_qwen_image_configure_latents(model);
  return graft_llm_set_format(llm, format, &model->text, error);
}

static const GraftCatalogueEntry catalogue[] = {
  {"Qwen/Qwen-Image", "Qwen-Image", N_("Large and slow. Good at lettering and at long prompts."),
   "Apache 2.0", 0, 57.7, 46.4, 42.8, 3.6},
  {"Qwen/Qwen-Image-2512", "Qwen-Image 2512",
   N_("A later release of Qwen-Image, of the same size."), "Apache 2.0", GRAFT_MODEL_MINOR, 57.7,
   46.4, 42.8, 3.6},
  {0},
};

static const GraftFlavour flavours[] = {
  {NULL, "v2.0", "Qwen/Qwen-Image-2512", NULL},
  {NULL, "v1.0", "Qwen/Qwen-Image", NULL},
  {0},
};

static const GraftAliases aliases = {
  .names[GRAFT_TRAINER_AI_TOOLKIT] = "qwen_image",
  .names[GRAFT_TRAINER_CIVITAI] = "qwen qwen_image",
  .names[GRAFT_TRAINER_DIFFUSERS] = "*_qwen_image.py",
  .names[GRAFT_TRAINER_DIFFUSION_PIPE] = "qwen_image",
  .names[GRAFT_TRAINER_ONETRAINER] = "QWEN",
  .names[GRAFT_TRAINER_SD_SCRIPTS] = "*qwen_image*",
  .names[GRAFT_TRAINER_SIMPLETUNER] = "qwen_image",
  .is_flow = TRUE,
  .has_true_cfg = TRUE,
  .dynamic_shift = "qwen_shift",
  .diffusers_script = {"*qwen*", "_qwen_image"},
  .flavours = flavours,
};

const GraftFamily graft_family_qwen_image = {
  .name = "qwen-image",
  .catalogue = catalogue,
  .pipeline_classes = GRAFT_STRINGS("QwenImagePipeline"),
  .networks =
    {
      {&graft_llm_class, "text_encoder", GRAFT_NETWORK_TEXT_ENCODER, GRAFT_BF16,
       .comfy_prefix = GRAFT_LLM_COMFY_PREFIX},
      GRAFT_QWEN_IMAGE_VAE,
      {&graft_qwen_transformer_class, "transformer", GRAFT_NETWORK_DENOISER, GRAFT_BF16,
       .kohya_prefix = "lora_unet"},
    },
  .inputs = {GRAFT_LATENTS_INPUT, GRAFT_TEXT_INPUT},
  .recognise = recognise,
  .targets = {"\\.attn\\.to_(q|k|v|out)\\b", .linear = "\\.transformer_blocks\\.",
              .attention_mlp = "\\.(attn|img_mlp|txt_mlp)\\."},
  .lora = {"Qwen-Image/lora", "qwen_image", .kohya_is_native = TRUE, .lists_tags = TRUE},
  .variants = variants,
  .configure = configure,
  .aliases = &aliases,
};
