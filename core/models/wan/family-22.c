/* Wan 2.2. A14B is two of 2.1's 14B transformers, as experts, without an image encoder. TI2V-5B is
 * one, with a VAE that compresses more, and makes clips with or without a first frame. */
#include "models/wan/family.h"

#include <math.h>

#define T2V_A14B "Wan-AI/Wan2.2-T2V-A14B-Diffusers"
#define I2V_A14B "Wan-AI/Wan2.2-I2V-A14B-Diffusers"
#define TI2V_5B "Wan-AI/Wan2.2-TI2V-5B-Diffusers"
#define LORAS "Comfy-Org/Wan_2.2_ComfyUI_Repackaged/split_files/loras/"

/* The shift is musubi-tuner's. */
static gboolean
configure(GraftModel *model, int resolution, double guidance, GError **error)
{
  model->defaults = (GraftModelDefaults){resolution, 1e-4, 20, guidance, .shift = 3};
  model->scheduler =
    graft_flow_unipc_new(model->scheduler_config, graft_model_default_shift(model), error);
  return model->scheduler != NULL && graft_wan_configure_model(model, error);
}

static gboolean
configure_a14b(GraftModel *model, GError **error)
{
  const GraftWanTransformer *high = (GraftWanTransformer *) model->denoiser,
                            *low = (GraftWanTransformer *) model->low_noise_denoiser;
  gboolean is_i2v = graft_model_takes(model, GRAFT_SOURCE_FIRST_FRAME);
  double ratio = graft_config_positive(model->index, "boundary_ratio", 1);
  GraftConfig *config = low->parent.config;

  model->name = is_i2v ? "wan-2.2-i2v" : "wan-2.2";
  model->title = is_i2v ? "Wan 2.2 I2V A14B" : "Wan 2.2 A14B";
  model->boundary = (int) ceil(MIN(ratio, 1) * GRAFT_N_TIMESTEPS);
  graft_config_require(model->index, "boundary_ratio", ratio < 1);
  graft_config_require(config, "in_channels", low->in_channels == high->in_channels);
  graft_config_require(config, "out_channels", low->parent.channels == high->parent.channels);
  graft_config_require(config, "text_dim", low->parent.text_width == high->parent.text_width);
  graft_config_require(config, "image_dim", low->image_width == high->image_width);
  return graft_config_check(model->index, error) && graft_config_check(config, error) &&
         configure(model, 640, is_i2v ? 3.5 : 4, error);
}

static gboolean
configure_5b(GraftModel *model, GError **error)
{
  gboolean is_i2v = graft_model_takes(model, GRAFT_SOURCE_FIRST_FRAME);

  model->name = is_i2v ? "wan-2.2-5b-i2v" : "wan-2.2-5b";
  model->title = is_i2v ? "Wan 2.2 TI2V 5B (I2V)" : "Wan 2.2 TI2V 5B";
  if (!configure(model, 960, 5, error)) /* about the area of 1280×704 */
    return FALSE;
  model->video.rate = 24;
  model->video.frames = 49;
  return TRUE;
}

static gboolean
recognise_i2v(GraftConfigInference transformer, const GraftSafetensors *file,
              GraftPipelineConfig *pipeline)
{
  *pipeline = (GraftPipelineConfig){
    I2V_A14B, .index = "{'_class_name': 'WanImageToVideoPipeline', 'boundary_ratio': 0.9}",
    .scheduler = "{'flow_shift': 5}",
    .networks = {{"vae", .constants = graft_causal_vae_constants}}};
  return !graft_infer_has(transformer, "condition_embedder.image_embedder.norm1.") &&
         graft_infer_dim(transformer, 1, "patch_embedding.weight") == 36;
}

static const char vae_constants[] =
  "{'latents_mean': [-0.2289, -0.0052, -0.1323, -0.2339, -0.2799, 0.0174, 0.1838, 0.1557,"
  " -0.1382, 0.0542, 0.2813, 0.0891, 0.157, -0.0098, 0.0375, -0.1825, -0.2246, -0.1207, -0.0698,"
  " 0.5109, 0.2665, -0.2108, -0.2158, 0.2502, -0.2055, -0.0322, 0.1109, 0.1567, -0.0729, 0.0899,"
  " -0.2799, -0.123, -0.0313, -0.1649, 0.0117, 0.0723, -0.2839, -0.2083, -0.052, 0.3748, 0.0152,"
  " 0.1957, 0.1433, -0.2944, 0.3573, -0.0548, -0.1681, -0.0667], 'latents_std': [0.4765, 1.0364,"
  " 0.4514, 1.1677, 0.5313, 0.499, 0.4818, 0.5013, 0.8158, 1.0344, 0.5894, 1.0901, 0.6885,"
  " 0.6165, 0.8454, 0.4978, 0.5759, 0.3523, 0.7135, 0.6804, 0.5833, 1.4146, 0.8986, 0.5659,"
  " 0.7069, 0.5338, 0.4889, 0.4917, 0.4069, 0.4999, 0.6866, 0.4093, 0.5709, 0.6065, 0.6415,"
  " 0.4944, 0.5726, 1.2042, 0.5458, 1.6887, 0.3971, 1.06, 0.3943, 0.5537, 0.5444, 0.4089,"
  " 0.7468, 0.7744]}";

static gboolean
recognise_5b(GraftConfigInference transformer, const GraftSafetensors *file,
             GraftPipelineConfig *pipeline)
{
  *pipeline = (GraftPipelineConfig){TI2V_5B, .index = "{'expand_timesteps': true}",
                                    .scheduler = "{'flow_shift': 5}",
                                    .networks = {{"vae", .constants = vae_constants}}};
  return graft_infer_dim(transformer, 0, "proj_out.weight") == 4 * 48;
}

/* The same weights serve both. */
static const GraftVariant variants_5b[] = {
  {"wan-2.2-5b", "Wan 2.2 TI2V 5B", .hint = "\\b5 b\\b", .index = "{'_class_name': 'WanPipeline'}"},
  {"wan-2.2-5b-i2v", "Wan 2.2 TI2V 5B (I2V)", .index = "{'_class_name': 'WanImageToVideoPipeline'}",
   .adds_reference = TRUE},
  {0},
};

static const GraftCatalogueEntry text_catalogue[] = {
  {T2V_A14B, "Wan 2.2 A14B",
   N_("Makes the best videos from a prompt. A run trains a LoRA for each of its two experts."),
   "Apache 2.0", GRAFT_MODEL_VIDEO, 126, 132.6, 40.4, 9.6},
  {0},
};

static const GraftCatalogueExtras text_extras[] = {
  {T2V_A14B,
   .preview_lora = {LORAS "wan2.2_t2v_lightx2v_4steps_lora_v1.1_high_noise.safetensors", 4, 1}},
  {0},
};

static const GraftCatalogueEntry image_catalogue[] = {
  {I2V_A14B, "Wan 2.2 I2V A14B",
   N_("Makes the best videos from an image. A run trains a LoRA for each of its two experts."),
   "Apache 2.0", GRAFT_MODEL_VIDEO, 126, 132.8, 40.5, 9.6},
  {0},
};

static const GraftCatalogueExtras image_extras[] = {
  {I2V_A14B,
   .preview_lora = {LORAS "wan2.2_i2v_lightx2v_4steps_lora_v1_high_noise.safetensors", 4, 1}},
  {0},
};

static const GraftCatalogueEntry ti2v_catalogue[] = {
  {TI2V_5B, "Wan 2.2 TI2V 5B", N_("Makes videos in 720p from a prompt, and is quick."),
   "Apache 2.0", GRAFT_MODEL_VIDEO, 34.2, 36.8, 14.5, 6.1},
  {0},
};

#define A14B_MEMBERS                                                                  \
  .name = "wan-2.2", .index_key = "boundary_ratio", GRAFT_WAN_MEMBERS("wan2.2/lora"), \
  .networks = {GRAFT_WAN_ENCODERS, GRAFT_WAN_DENOISER("transformer"),                 \
               GRAFT_WAN_DENOISER("transformer_2")},                                  \
  .configure = configure_a14b

#define TI2V_MEMBERS                                                                            \
  .name = "wan-2.2", .index_key = "expand_timesteps", GRAFT_WAN_MEMBERS("wan2.2/lora"),         \
  .networks = {GRAFT_WAN_ENCODERS, GRAFT_WAN_DENOISER("transformer")}, .variants = variants_5b, \
  .catalogue = ti2v_catalogue, .recognise = recognise_5b, .configure = configure_5b

/* Its single files have the shapes of 2.1's, so that family knows them, as a variant. */
static gboolean
recognise_none(GraftConfigInference transformer, const GraftSafetensors *file,
               GraftPipelineConfig *pipeline)
{
  return FALSE;
}

const GraftFamily graft_family_wan_a14b = {
  A14B_MEMBERS,
  .catalogue = text_catalogue,
  .extras = text_extras,
  .pipeline_classes = GRAFT_STRINGS("WanPipeline"),
  .inputs = {GRAFT_LATENTS_INPUT, GRAFT_TEXT_INPUT},
  .recognise = recognise_none,
};

const GraftFamily graft_family_wan_a14b_i2v = {
  A14B_MEMBERS,
  .catalogue = image_catalogue,
  .extras = image_extras,
  .pipeline_classes = GRAFT_STRINGS("WanImageToVideoPipeline"),
  .inputs = {GRAFT_LATENTS_INPUT, GRAFT_TEXT_INPUT, GRAFT_WAN_FIRST_FRAME_INPUT},
  .recognise = recognise_i2v,
};

const GraftFamily graft_family_wan_5b = {
  TI2V_MEMBERS,
  .pipeline_classes = GRAFT_STRINGS("WanPipeline"),
  .inputs = {GRAFT_LATENTS_INPUT, GRAFT_TEXT_INPUT},
};

const GraftFamily graft_family_wan_5b_i2v = {
  TI2V_MEMBERS,
  .pipeline_classes = GRAFT_STRINGS("WanImageToVideoPipeline"),
  .inputs = {GRAFT_LATENTS_INPUT, GRAFT_TEXT_INPUT, GRAFT_WAN_FIRST_FRAME_INPUT},
};
