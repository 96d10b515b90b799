/* Qwen-Image: the language model of Qwen2.5-VL, Wan's VAE, and a double-stream transformer. */
#include "models/qwen-image/transformer.h"

#define MAX_TOKENS 512

#define EDIT_2509 "Qwen/Qwen-Image-Edit-2509"
#define EDIT_2511 "Qwen/Qwen-Image-Edit-2511"
#define EDIT_INDEX "{'_class_name': 'QwenImageEditPlusPipeline'}"

/* The first release of Edit has another template. */
static const GraftVariant variants[] = {
  {"qwen-image", "Qwen-Image", .index = "{'_class_name': 'QwenImagePipeline'}"},
  {"qwen-image-edit-2511", "Qwen-Image-Edit 2511", "\\b2511\\b", .marker = GRAFT_QWEN_2511_MARKER,
   .index = EDIT_INDEX, .denoiser = "{'zero_cond_t': true}", .repository = EDIT_2511},
  {"qwen-image-edit-2509", "Qwen-Image-Edit 2509", "\\b2509\\b|edit ?plus", .index = EDIT_INDEX,
   .repository = EDIT_2509},
  {"qwen-image-layered", "Qwen-Image-Layered", "layered\\b", .is_unsupported = TRUE},
  {"qwen-image-edit", "Qwen-Image-Edit", "(\\b|image|qwen)edit\\b", .is_unsupported = TRUE},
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
    .scheduler = GRAFT_QWEN_IMAGE_SCHEDULER,
    .networks = {{"vae", .constants = graft_causal_vae_constants},
                 {"transformer", .constants = "{'axes_dims_rope': [16, 56, 56]}"}},
  };
  return TRUE;
}

static gboolean
configure(GraftModel *model, GError **error)
{
  GraftLlm *llm = (GraftLlm *) model->text_encoder;
  GraftPromptFormat format = graft_qwen_image_template;

  format.taps[0] = llm->layers;
  model->name = "qwen-image";
  model->title = "Qwen-Image";
  model->defaults = (GraftModelDefaults){1024, .learning_rate = 1e-4, .sample_steps = 28,
                                         .guidance = 4, .shift = 2.2};
  model->text = (GraftTextSpec){.step = 64, .capacity = MAX_TOKENS, .max_tokens = MAX_TOKENS};
  model->guidance.rescaled_side = 2;
  model->overflows_fp16 = TRUE;
  graft_qwen_image_configure_latents(model);
  return graft_llm_set_format(llm, format, &model->text, error);
}

static gboolean
configure_edit(GraftModel *model, GError **error)
{
  GraftLlm *llm = (GraftLlm *) model->text_encoder;
  GraftVisionTower *tower = (GraftVisionTower *) model->networks[1];
  GraftPromptFormat format = {
    "<|im_start|>system\nDescribe the key features of the input image (color, shape, size, "
    "texture, "
    "objects, background), then explain how the user's text instruction should alter or modify the "
    "image. Generate a new image that meets the user's requirements while maintaining consistency "
    "with the original input where appropriate.<|im_end|>\n<|im_start|>user\n",
    graft_qwen_image_template.after,
    "<|vision_start|>",
    .dropped = 64,
    .taps = {llm->layers},
    .labels = {"Picture #: ", "Picture #: "},
    .keeps_ending = TRUE};

  if (!configure(model, error))
    return FALSE;
  model->name = "qwen-image-edit";
  model->title = graft_config_flag(model->denoiser->config, "zero_cond_t", FALSE)
                   ? "Qwen-Image-Edit 2511"
                   : "Qwen-Image-Edit 2509";
  model->only_edits = model->scales_references = TRUE;
  tower->area = 384 * 384;
  if (llm->sections[0] == 0) /* a single file does not say */
    memcpy(llm->sections, (int[]){16, 24, 24}, sizeof llm->sections);
  return graft_llm_set_format(llm, format, &model->text, error) &&
         graft_llm_set_tower(llm, tower, error);
}

static const GraftCatalogueEntry edit_catalogue[] = {
  {EDIT_2511, "Qwen-Image-Edit 2511",
   N_("Large and slow. It edits, and can combine several images."), "Apache 2.0", GRAFT_MODEL_EDITS,
   57.7, 45.6, 29.3, 3.0},
  {EDIT_2509, "Qwen-Image-Edit 2509",
   N_("An earlier release of Qwen-Image-Edit, of the same size."), "Apache 2.0",
   GRAFT_MODEL_EDITS | GRAFT_MODEL_MINOR, 57.7, 45.6, 29.3, 3.0},
  {0},
};

static const GraftCatalogueExtras edit_extras[] = {
  {EDIT_2511, .preview_lora = {"lightx2v/Qwen-Image-Edit-2511-Lightning/"
                               "Qwen-Image-Edit-2511-Lightning-8steps-V1.0-bf16.safetensors",
                               8, 1}},
  {EDIT_2509, .preview_lora = {"lightx2v/Qwen-Image-Lightning/Qwen-Image-Edit-2509/"
                               "Qwen-Image-Edit-2509-Lightning-8steps-V1.0-bf16.safetensors",
                               8, 1}},
  {0},
};

static const GraftCatalogueEntry catalogue[] = {
  {"Qwen/Qwen-Image", "Qwen-Image", N_("Large and slow. Good at lettering and at long prompts."),
   "Apache 2.0", 0, 57.7, 45.5, 30.9, 3.0},
  {"Qwen/Qwen-Image-2512", "Qwen-Image 2512",
   N_("A later release of Qwen-Image, of the same size."), "Apache 2.0", GRAFT_MODEL_MINOR, 57.7,
   45.5, 30.9, 3.0},
  {0},
};

static const GraftCatalogueExtras extras[] = {
  {"Qwen/Qwen-Image",
   .preview_lora =
     {"lightx2v/Qwen-Image-Lightning/Qwen-Image-Lightning-8steps-V2.0-bf16.safetensors", 8, 1}},
  {"Qwen/Qwen-Image-2512",
   .preview_lora = {"lightx2v/Qwen-Image-2512-Lightning/"
                    "Qwen-Image-2512-Lightning-8steps-V1.0-bf16.safetensors",
                    8, 1}},
  {0},
};

static const GraftFlavour flavours[] = {
  {NULL, "v2.0", "Qwen/Qwen-Image-2512", NULL}, {NULL, "v1.0", "Qwen/Qwen-Image", NULL},
  {NULL, "edit-v2", EDIT_2509, NULL},           {NULL, "edit-v2+", EDIT_2509, NULL},
  {NULL, "edit-v3", EDIT_2511, NULL},           {0},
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
  .diffusion_pipe_edit = "Qwen-Image-Edit",
  .dynamic_shift = "qwen_shift",
  .diffusers_script = {"*qwen*", "_qwen_image"},
  .flavours = flavours,
};

#define TRANSFORMER                                                                   \
  {                                                                                   \
    &graft_qwen_transformer_class, "transformer", GRAFT_NETWORK_DENOISER, GRAFT_BF16, \
      .kohya_prefix = "lora_unet"                                                     \
  }

#define SHARED_MEMBERS                                                                          \
  .name = "qwen-image", .recognise = recognise,                                                 \
  .targets = {"\\.attn\\.to_(q|k|v|out)\\b", .linear = "\\.transformer_blocks\\.",              \
              .attention_mlp = "\\.(attn|img_mlp|txt_mlp)\\."},                                 \
  .outline = {"qwen.?image(?!.?2.1)",                                                           \
              .layers =                                                                         \
                "transformer_blocks.#.{attn.{to_q to_k to_v to_out.0 add_q_proj add_k_proj "    \
                "add_v_proj to_add_out} {img txt}_{mod.1 mlp.net.{0.proj 2}}} "                 \
                "time_text_embed.timestep_embedder.linear_{1 2} img_in txt_in norm_out.linear " \
                "proj_out"},                                                                    \
  .lora = {"Qwen-Image/lora", "qwen_image", .kohya_is_native = TRUE, .lists_tags = TRUE},       \
  .variants = variants

const GraftFamily graft_family_qwen_image = {
  SHARED_MEMBERS,
  .catalogue = catalogue,
  .extras = extras,
  .pipeline_classes = GRAFT_STRINGS("QwenImagePipeline"),
  .networks = {{&graft_llm_class, "text_encoder", GRAFT_NETWORK_TEXT_ENCODER, GRAFT_BF16,
                .comfy_prefix = GRAFT_LLM_COMFY_PREFIX},
               GRAFT_QWEN_IMAGE_VAE,
               TRANSFORMER},
  .inputs = {GRAFT_LATENTS_INPUT, GRAFT_TEXT_INPUT},
  .configure = configure,
  .aliases = &aliases,
};

/* A single file comes here by its variant. */
const GraftFamily graft_family_qwen_image_edit = {
  SHARED_MEMBERS,
  .catalogue = edit_catalogue,
  .extras = edit_extras,
  .pipeline_classes = GRAFT_STRINGS("QwenImageEditPlusPipeline"),
  .networks = {{&graft_llm_class, "text_encoder", GRAFT_NETWORK_TEXT_ENCODER, GRAFT_BF16,
                .comfy_prefix = GRAFT_LLM_COMFY_PREFIX},
               GRAFT_QWEN_VISION_TOWER,
               GRAFT_QWEN_IMAGE_VAE,
               TRANSFORMER},
  .inputs = {GRAFT_LATENTS_INPUT, GRAFT_TEXT_WITH_REFERENCES_INPUT, GRAFT_REFERENCES_INPUT},
  .configure = configure_edit,
  .encode_text = graft_qwen_encode_with_images,
};
