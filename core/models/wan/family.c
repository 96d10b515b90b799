/* Wan 2.1: umT5, a causal VAE and a video transformer. For image-to-video it also has
 * CLIP's image encoder, and so a descriptor of its own. */
#include "models/wan/family.h"

#include "networks/vit.h"

#define MAX_TOKENS 512

static gboolean
check_first_frame(const GraftModel *model, GError **error)
{
  const GraftWanTransformer *transformer = (GraftWanTransformer *) model->denoiser;
  GraftConfig *config = model->denoiser->config;
  int channels = model->denoiser->channels;
  gboolean embeds = model->image_encoder != NULL;
  gboolean concatenates = graft_model_takes(model, GRAFT_SOURCE_FIRST_FRAME) &&
                          !json_is_true(json_object_get(model->index->root, "expand_timesteps"));

  graft_config_require(config, "image_dim", embeds == (transformer->image_width > 0));
  graft_config_require(config, "in_channels",
                       transformer->in_channels ==
                         (concatenates ? 2 * channels + model->video.step : channels));
  return graft_config_check(config, error) &&
         (!embeds || model->image_embedding.width == transformer->image_width ||
          graft_refuse_option(
            error, "image-encoder",
            _("“%s” makes embeddings %d wide, but the denoiser takes %d. Use this model’s own "
              "image encoder."),
            model->image_encoder->config->path, model->image_embedding.width,
            transformer->image_width));
}

gboolean
graft_wan_configure_model(GraftModel *model, GError **error)
{
  const GraftCausalVae *vae = (GraftCausalVae *) model->vae;
  GraftT5 *t5 = (GraftT5 *) model->text_encoder;

  t5->tidies = TRUE;
  model->text = (GraftTextSpec){t5->width, 0, 64, MAX_TOKENS, MAX_TOKENS, .is_padded = TRUE};
  model->latents = vae->latents;
  model->latents.multiple *= 2;
  model->video = (GraftVideoSpec){vae->frame_step, .frames = 33, .rate = 16};
  if (model->image_encoder != NULL)
    model->image_embedding = ((GraftVit *) model->image_encoder)->embedding;
  return check_first_frame(model, error);
}

/* Wan 2.2's text-to-video experts have the very shapes of 2.1's 14B model. Many of their files say
 * only which of the two they are. */
static const GraftVariant text_variants[] = {
  {"wan-2.1", "Wan 2.1", .hint = "wan ?2 ?1\\b|\\b1 3 b\\b"},
  {"wan-2.2", "Wan 2.2", "wan ?2 ?2\\b|\\ba 14 b\\b|(high|low) ?noise",
   "\\b(high|low)\\b(?! (vram|res|quality))",
   .index = "{'_class_name': 'WanPipeline', 'boundary_ratio': 0.875}",
   .repository = "Wan-AI/Wan2.2-T2V-A14B-Diffusers"},
  {0},
};

static const GraftVariant image_variants[] = {
  {"wan-2.1-480p", "Wan 2.1 I2V 480p", .hint = "\\b480 p", .scheduler = "{'flow_shift': 3}"},
  {"wan-2.1-720p", "Wan 2.1 I2V 720p", .hint = "\\b720 p", .scheduler = "{'flow_shift': 5}"},
  {0},
};

static gboolean
configure(GraftModel *model, GError **error)
{
  gboolean is_i2v = model->image_encoder != NULL;

  model->name = is_i2v ? "wan-i2v" : "wan";
  model->title = is_i2v ? "Wan 2.1 I2V" : "Wan 2.1";
  /* 640 px is about the area of 832×480. */
  model->defaults =
    (GraftModelDefaults){640, .learning_rate = 1e-4, .sample_steps = 20, .guidance = 5, .shift = 3};
  model->scheduler =
    graft_flow_unipc_new(model->scheduler_config, graft_model_default_shift(model), error);
  return model->scheduler != NULL && graft_wan_configure_model(model, error);
}

/* Published files have a norm from an older diffusers, which never used it. */
gboolean
graft_wan_calibrate(GraftModel *model, GError **error)
{
  GRAFT_FOR_NETWORKS (network, model)
    if (network->role == GRAFT_NETWORK_DENOISER)
      graft_weights_skip(network->weights, "\\.attn2\\.norm_added_q\\.weight$");
  return TRUE;
}

/* It is asked only about the files that text-to-video has passed over. */
static gboolean
recognise_i2v(GraftConfigInference transformer, const GraftSafetensors *file,
              GraftPipelineConfig *pipeline)
{
  *pipeline =
    (GraftPipelineConfig){"Wan-AI/Wan2.1-I2V-14B-480P-Diffusers", .scheduler = "{'flow_shift': 3}",
                          .networks = {{"vae", .constants = graft_causal_vae_constants}}};
  return TRUE;
}

static gboolean
recognise(GraftConfigInference transformer, const GraftSafetensors *file,
          GraftPipelineConfig *pipeline)
{
  recognise_i2v(transformer, file, pipeline);
  pipeline->repository = "Wan-AI/Wan2.1-T2V-1.3B-Diffusers";
  return !graft_infer_has(transformer, "condition_embedder.image_embedder.norm1.");
}

static const GraftCatalogueEntry text_catalogue[] = {
  {"Wan-AI/Wan2.1-T2V-1.3B-Diffusers", "Wan 2.1 1.3B",
   N_("Makes short videos from a prompt. The quickest of the video models."), "Apache 2.0",
   GRAFT_MODEL_VIDEO, 28.9, 28.3, 5.9, 3.3},
  {"Wan-AI/Wan2.1-T2V-14B-Diffusers", "Wan 2.1 14B",
   N_("Makes better videos from a prompt, and takes far longer."), "Apache 2.0", GRAFT_MODEL_VIDEO,
   80.4, 75.4, 37.9, 7.1},
  {0},
};

static const GraftCatalogueExtras text_extras[] = {
  {"Wan-AI/Wan2.1-T2V-14B-Diffusers",
   .preview_lora = {"lightx2v/Wan2.1-T2V-14B-StepDistill-CfgDistill-Lightx2v/loras/"
                    "Wan21_T2V_14B_lightx2v_cfg_step_distill_lora_rank64.safetensors",
                    4, 1}},
  {0},
};

static const GraftCatalogueEntry image_catalogue[] = {
  {"Wan-AI/Wan2.1-I2V-14B-480P-Diffusers", "Wan 2.1 I2V 14B",
   N_("Makes a video from an image. Large and slow."), "Apache 2.0", GRAFT_MODEL_VIDEO, 90.1, 85.8,
   42.5, 7.8},
  {0},
};

static const GraftCatalogueExtras image_extras[] = {
  {"Wan-AI/Wan2.1-I2V-14B-480P-Diffusers",
   .preview_lora = {"lightx2v/Wan2.1-I2V-14B-480P-StepDistill-CfgDistill-Lightx2v/loras/"
                    "Wan21_I2V_14B_lightx2v_cfg_step_distill_lora_rank64.safetensors",
                    4, 1}},
  {0},
};

#define SHARED_MEMBERS .name = "wan", GRAFT_WAN_MEMBERS("wan2.1/lora"), .configure = configure

static const GraftFlavour flavours[] = {
  {NULL, "t2v-480p-1.3b-2.1", "Wan-AI/Wan2.1-T2V-1.3B-Diffusers", NULL},
  {NULL, "t2v-480p-14b-2.1", "Wan-AI/Wan2.1-T2V-14B-Diffusers", NULL},
  {NULL, "i2v-14b-2.1", "Wan-AI/Wan2.1-I2V-14B-480P-Diffusers", NULL},
  {NULL, "i2v-14b-2.1-720p", "Wan-AI/Wan2.1-I2V-14B-720P-Diffusers", NULL},
  {0},
};

static const GraftAliases aliases = {
  .names[GRAFT_TRAINER_AI_TOOLKIT] = "wan21 wan21_i2v",
  .names[GRAFT_TRAINER_CIVITAI] = "wan wan_2_1*",
  .names[GRAFT_TRAINER_DIFFUSION_PIPE] = "wan",
  .names[GRAFT_TRAINER_SD_SCRIPTS] = "wan_* *_wan",
  .names[GRAFT_TRAINER_SIMPLETUNER] = "wan",
  .is_flow = TRUE,
  .is_video = TRUE,
  .ai_toolkit_shift = 3,
  .pickles = "Wan2.[12]_VAE.pth models_t5_umt5-xxl-enc-bf16.pth "
             "models_clip_open-clip-xlm-roberta-large-vit-huge-14.pth",
  .flavours = flavours,
};

const GraftFamily graft_family_wan = {
  SHARED_MEMBERS,
  .catalogue = text_catalogue,
  .extras = text_extras,
  .pipeline_classes = GRAFT_STRINGS("WanPipeline"),
  .networks = {GRAFT_WAN_ENCODERS, GRAFT_WAN_DENOISER("transformer")},
  .inputs = {GRAFT_LATENTS_INPUT, GRAFT_TEXT_INPUT},
  .recognise = recognise,
  .variants = text_variants,
  .aliases = &aliases,
};

const GraftFamily graft_family_wan_i2v = {
  SHARED_MEMBERS,
  .catalogue = image_catalogue,
  .extras = image_extras,
  .pipeline_classes = GRAFT_STRINGS("WanImageToVideoPipeline"),
  .networks = {GRAFT_WAN_ENCODERS,
               {&graft_vit_class, "image_encoder", GRAFT_NETWORK_IMAGE_ENCODER,
                .published = GRAFT_F16},
               GRAFT_WAN_DENOISER("transformer")},
  .inputs = {GRAFT_LATENTS_INPUT,
             GRAFT_TEXT_INPUT,
             GRAFT_WAN_FIRST_FRAME_INPUT,
             {"opening_rows", GRAFT_NETWORK_IMAGE_ENCODER, GRAFT_SOURCE_FIRST_FRAME}},
  .recognise = recognise_i2v,
  .variants = image_variants,
};
