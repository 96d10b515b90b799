/* Qwen-Image 2.1: Qwen3-VL, a VAE with transparency, and a single-stream transformer that also
 * edits. */
#include "models/shared-encoders.h"

#define MAX_TOKENS 512
#define REPOSITORY "Qwen/Qwen-Image-2.1"
#define SYSTEM "<|im_start|>system\nComprehend and analyze the provided prompt.<|im_end|>\n"

extern const GraftNetworkClass graft_qwen21_transformer_class;

static const char vae_constants[] =
  "{'latents_mean': [0.5126, 0.7721, -0.0631, 1.3506, -0.7855, -2.1025, -0.3458, 1.3722,"
  " 1.8873, -1.7177, -0.651, 0.2732, 0.7562, -0.6163, -1.0277, 3.8363, 2.021, 0.0472, 0.932,"
  " 2.0087, 2.4954, -0.1391, -1.4249, 1.8464, -0.5236, 1.2826, 3.7046, -1.3035, 2.7286, -1.4518,"
  " -1.9036, -1.9955, -0.0342, -1.0265, -0.7636, 3.0555, 0.0746, -3.0751, -0.1076, 1.7376,"
  " -1.0914, -1.9435, -0.2784, -1.368, 0.4809, -0.4433, 0.3764, 0.5729, -2.0595, 1.096, -1.326,"
  " -2.0211, -5.0179, 0.5275, 4.0162, 1.8505, 0.3026, 1.9373, 1.4937, 0.2632, 0.5547, -1.7121,"
  " -0.1562, 0.0304], 'latents_std': [3.2001, 3.2936, 3.4321, 3.0091, 3.1061, 4.0379, 4.0705,"
  " 3.791, 3.0785, 3.65, 3.9308, 3.0904, 2.8778, 3.7675, 3.732, 5.0756, 3.2864, 4.0397, 3.1317,"
  " 4.0443, 2.9249, 3.9454, 3.0988, 4.2489, 3.4896, 3.8513, 3.9323, 3.4719, 3.7498, 4.283,"
  " 3.5694, 4.2467, 3.9037, 3.2947, 5.077, 3.5075, 3.27, 3.4767, 2.8063, 5.1125, 3.5327, 4.7833,"
  " 3.1286, 4.1819, 3.8527, 3.8312, 3.5605, 4.3875, 3.9624, 4.0168, 3.5643, 4.055, 5.5614,"
  " 4.2963, 4.408, 3.4959, 3.8747, 3.7608, 3.5735, 3.149, 3.7662, 3.6746, 3.4563, 3.8161]}";

static gboolean
recognise(GraftConfigInference transformer, const GraftSafetensors *file,
          GraftPipelineConfig *pipeline)
{
  *pipeline = (GraftPipelineConfig){
    REPOSITORY,
    .scheduler = GRAFT_QWEN_IMAGE_SCHEDULER,
    .networks = {{"text_encoder", .constants =
                                    "{'rope_theta': 5e6, 'rope_scaling':"
                                    " {'mrope_section': [24, 20, 20], 'mrope_interleaved': true,"
                                    " 'rope_type': 'default'}}"},
                 {"vae", .constants = vae_constants},
                 {"transformer", .constants = "{'axes_dims_rope': [16, 56, 56]}"}},
  };
  return TRUE;
}

static gboolean
configure(GraftModel *model, GError **error)
{
  GraftLlm *llm = (GraftLlm *) model->text_encoder;
  GraftVisionTower *tower = (GraftVisionTower *) model->networks[1];
  GraftPromptFormat format = {SYSTEM "<|im_start|>user\n",
                              graft_qwen_image_template.after,
                              "<|vision_start|>",
                              .dropped = 14,
                              .dropped_text = SYSTEM,
                              .empty = " ",
                              .taps = {llm->layers},
                              .skips_norm = TRUE,
                              .labels = {"<image#>", " <image#>"},
                              .drops_images = TRUE,
                              .keeps_ending = TRUE};

  model->name = "qwen-image-2.1";
  model->title = "Qwen-Image 2.1";
  model->defaults = (GraftModelDefaults){1024, .learning_rate = 1e-4, .sample_steps = 40,
                                         .guidance = 1, .shift = 2};
  model->text = (GraftTextSpec){.step = 64, .capacity = MAX_TOKENS, .max_tokens = MAX_TOKENS};
  model->scales_references = model->overflows_fp16 = TRUE;

  /* Each latent is a token, and the vision tower's tokens are twice as wide. */
  model->latents = ((GraftCausalVae *) model->vae)->latents;
  model->latents.patch = model->latents.stride;
  model->latents.multiple *= 2;
  model->latents.sampled = TRUE;
  tower->channels = graft_pixel_channels(model);
  return graft_llm_set_format(llm, format, &model->text, error) &&
         graft_llm_set_tower(llm, tower, error);
}

static const GraftCatalogueEntry catalogue[] = {
  {REPOSITORY, "Qwen-Image 2.1",
   N_("Mid-sized and recent. It also edits, and learns transparency."), "Qwen Research",
   GRAFT_MODEL_EDITS, 33.1, 19.2, 15.7, 2.5},
  {0},
};

static const GraftCatalogueExtras extras[] = {
  {REPOSITORY,
   .training_adapter = "ShootTheSound/Fizgig-Qwen-Image-2.1-Training-Adapter/"
                       "fizgig_qwen_image_2.1_training_adapter_v2.safetensors",
   .preview_lora = {"Comfy-Org/Qwen-Image-2.1/loras/"
                    "qwen_image_2.1_turbo_lora_avg_rank_178_bf16.safetensors",
                    8, 1}},
  {0},
};

static const GraftAliases aliases = {
  .names[GRAFT_TRAINER_AI_TOOLKIT] = "qwen_image_2 qwen_image_21",
  .names[GRAFT_TRAINER_DIFFUSERS] = "*_qwenimage21*",
  .names[GRAFT_TRAINER_SD_SCRIPTS] = "*qwen_image_21* *qwen_image21*",
  .is_flow = TRUE,
  .has_true_cfg = TRUE,
  .dynamic_shift = "qwen_shift",
  .diffusers_script = {"*qwen*2.1*", "_qwenimage21"},
};

const GraftFamily graft_family_qwen_image_21 = {
  .name = "qwen-image-2.1",
  .catalogue = catalogue,
  .extras = extras,
  .pipeline_classes = GRAFT_STRINGS("QwenImage21Pipeline"),
  .networks =
    {
      {&graft_llm_class, "text_encoder", GRAFT_NETWORK_TEXT_ENCODER, GRAFT_BF16,
       .comfy_prefix = GRAFT_LLM_COMFY_PREFIX, .tokenizer = "processor"},
      GRAFT_QWEN_VISION_TOWER,
      {&graft_causal_vae_class, "vae", GRAFT_NETWORK_VAE, GRAFT_BF16,
       .class_name = "AutoencoderKLQwenImage21"},
      {&graft_qwen21_transformer_class, "transformer", GRAFT_NETWORK_DENOISER, GRAFT_BF16,
       .kohya_prefix = "lora_unet"},
    },
  .inputs = {GRAFT_LATENTS_INPUT, GRAFT_TEXT_WITH_REFERENCES_INPUT, GRAFT_REFERENCES_INPUT},
  .recognise = recognise,
  .targets = {"\\.attn\\.", .linear = "\\.transformer_blocks\\."},
  .outline = {"qwen.?image.?2.1",
              .layers =
                "transformer_blocks.#.{attn.{to_q to_k to_v to_out.0} img_mlp.{gate_layer proj "
                "out}} time_text_embed.timestep_embedder.linear_{1 2} txt_in.{in out}_layer "
                "img_in modulation.1 norm_out.linear proj_out"},
  .lora = {"Qwen-Image-2.1/lora", "qwen_image_2_1", .kohya_is_native = TRUE, .lists_tags = TRUE},
  .configure = configure,
  .encode_text = graft_qwen_encode_with_images,
  .aliases = &aliases,
};
