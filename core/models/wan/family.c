/* Wan 2.1: umT5, a causal VAE and a transformer over clips. To continue an image it also has
 * CLIP's image encoder, and so a descriptor of its own. */
#include "models/wan/wan.h"

static gboolean
check_first_frame(const GraftModel *model, GError **error)
{
  const GraftWanTransformer *transformer = &((const GraftWan *) model)->transformer;
  GraftConfig *config = model->parts[GRAFT_NETWORK_DENOISER].config;
  gboolean opens = graft_model_has_first_frame(model);

  graft_config_require(config, "image_dim", opens == (transformer->image_width > 0));
  graft_config_require(
    config, "in_channels",
    transformer->in_channels ==
      (opens ? 2 * transformer->channels + model->video.step : transformer->channels));
  return graft_config_check(config, error) &&
         (model->first_frame.width == transformer->image_width ||
          graft_refuse(error,
                       _("“%s” makes rows %d wide, but the denoiser takes %d. Use this model’s own "
                         "image encoder."),
                       model->parts[GRAFT_NETWORK_IMAGE_ENCODER].config->path,
                       model->first_frame.width, transformer->image_width));
}

gboolean
graft_wan_configure_parts(GraftModel *model, GError **error)
{
  GraftWan *self = (GraftWan *) model;
  const GraftPart *parts = model->parts;
  GraftConfig *vision = parts[GRAFT_NETWORK_IMAGE_ENCODER].config;

  if (!graft_t5_configure(&self->umt5, parts[GRAFT_NETWORK_TEXT_ENCODER].config, &model->text,
                          error) ||
      !graft_causal_vae_configure(&self->vae, parts[GRAFT_NETWORK_VAE].config, "AutoencoderKLWan",
                                  &model->latents, error) ||
      (vision != NULL && !graft_vit_configure(&self->vision, vision, &model->first_frame, error)) ||
      !graft_wan_configure(&self->transformer, parts[GRAFT_NETWORK_DENOISER].config, error))
    return FALSE;

  model->latents.multiple *= 2;
  model->video = (GraftVideoSpec){self->vae.frame_step, .frames = 33, .rate = 16};
  return graft_model_check_text_width(model, self->transformer.text_width, error) &&
         graft_model_check_latent_channels(model, self->transformer.channels, error) &&
         check_first_frame(model, error);
}

#define WAN_2_2 "wan-2.2", "Wan 2.2", "wan ?2 ?2\\b|\\ba 14 b\\b|(high|low) ?noise"

/* Wan 2.2's text-to-video experts have the very shapes of 2.1's 14B model. Many of their files say
 * only which of the two they are. */
static const GraftVariant *
list_text_variants(const json_t *index)
{
  static const GraftVariant variants[] = {
    {"wan-2.1", "Wan 2.1", .hint = "wan ?2 ?1\\b|\\b1 3 b\\b"},
    {WAN_2_2, "\\b(high|low)\\b(?! (vram|res|quality))", .is_unsupported = TRUE},
    {0},
  };

  return variants;
}

static const GraftVariant *
list_image_variants(const json_t *index)
{
  static const GraftVariant variants[] = {
    {"wan-2.1-480p", "Wan 2.1 I2V 480p", .hint = "\\b480 p", .scheduler = "{'flow_shift': 3}"},
    {"wan-2.1-720p", "Wan 2.1 I2V 720p", .hint = "\\b720 p", .scheduler = "{'flow_shift': 5}"},
    {WAN_2_2, .is_unsupported = TRUE},
    {0},
  };

  return variants;
}

/* Wan 2.2 has the same pipelines, with two denoisers or a timestep for each token. */
static gboolean
check_release(const GraftModel *model, GError **error)
{
  const json_t *index = model->index->root;

  return (!json_is_number(json_object_get(index, "boundary_ratio")) &&
          !json_is_true(json_object_get(index, "expand_timesteps"))) ||
         graft_refuse(error, _("“%s” is of Wan 2.2, which Graft cannot train. Choose Wan 2.1."),
                      model->index->path);
}

static gboolean
configure(GraftModel *model, GError **error)
{
  if (!check_release(model, error) || !graft_wan_configure_parts(model, error))
    return FALSE;

  gboolean opens = graft_model_has_first_frame(model);
  model->name = opens ? "wan-i2v" : "wan";
  model->title = opens ? "Wan 2.1 I2V" : "Wan 2.1";
  model->comfy_prefixes[GRAFT_NETWORK_TEXT_ENCODER] = "text_encoders.transformer";
  model->defaults = (GraftModelDefaults){640, 1e-4, 20, 5}; /* about the area of 832×480 */
  for (int part = 0; part < GRAFT_N_PARTS; part++)
    model->published[part] = GRAFT_F32;
  model->published[GRAFT_NETWORK_IMAGE_ENCODER] = GRAFT_F16;
  model->objective = graft_flow_unipc_new(model->scheduler, &model->overrides, error);
  return model->objective != NULL;
}

/* Published files have a norm from an older diffusers, which never used it. */
static gboolean
calibrate(GraftModel *model, GError **error)
{
  for (int i = 0; i < ((GraftWan *) model)->transformer.blocks; i++) {
    g_autofree char *name = g_strdup_printf("blocks.%d.attn2.norm_added_q.weight", i);
    graft_weights_skip(model->parts[GRAFT_NETWORK_DENOISER].weights, name);
  }
  return TRUE;
}

gboolean
graft_wan_load_tokenizer(GraftModel *model, GraftRepository *repository, GError **error)
{
  return graft_t5_load_tokenizer(&((GraftWan *) model)->umt5, repository, error);
}

void
graft_wan_clear(GraftModel *model)
{
  graft_t5_clear(&((GraftWan *) model)->umt5);
}

GraftTokens
graft_wan_tokenize(const GraftModel *model, const char *text)
{
  return graft_t5_tokenize(&((const GraftWan *) model)->umt5, &model->text, text);
}

GraftText
graft_wan_encode_text(const GraftModel *model, const GraftScope *scopes, int capacity)
{
  return (GraftText){.rows = graft_t5_encode(&((const GraftWan *) model)->umt5,
                                             scopes[GRAFT_NETWORK_TEXT_ENCODER], capacity)};
}

GraftTensor *
graft_wan_encode_image(const GraftModel *model, GraftScope scope, GraftTensor *pixels)
{
  return graft_causal_vae_encode(&((const GraftWan *) model)->vae, scope, pixels);
}

GraftTensor *
graft_wan_decode_image(const GraftModel *model, GraftScope scope, GraftTensor *latents)
{
  return graft_causal_vae_decode(&((const GraftWan *) model)->vae, scope, latents);
}

static void
view_first_frame(const GraftModel *model, const float *pixels, GraftSize size, float *view)
{
  graft_vit_view(&((const GraftWan *) model)->vision, pixels, size, TRUE, view);
}

GraftTensor *
graft_wan_encode_first_frame(const GraftModel *model, GraftScope scope, GraftTensor *view)
{
  return graft_vit_encode(&((const GraftWan *) model)->vision, scope, view);
}

static GraftTensor *
predict(const GraftModel *model, GraftScope scope, const GraftDenoiserInputs *in)
{
  return graft_wan_predict(&((const GraftWan *) model)->transformer, scope, in);
}

static void
describe_lora(const GraftModel *model, GraftTensorWriter *file)
{
  graft_tensor_writer_set(file, "modelspec.architecture", "wan2.1/lora");
  graft_tensor_writer_set(file, "ss_base_model_version", "wan");
}

static const GraftCatalogueEntry text_catalogue[] = {
  {"Wan-AI/Wan2.1-T2V-1.3B-Diffusers", "Wan 2.1 1.3B",
   N_("Makes short videos from a prompt. The quickest of the video models."), "Apache 2.0",
   GRAFT_MODEL_MOVES, 28.9, 28.3, 5.9, 3.3},
  {"Wan-AI/Wan2.1-T2V-14B-Diffusers", "Wan 2.1 14B",
   N_("Makes better videos from a prompt, and takes far longer."), "Apache 2.0", GRAFT_MODEL_MOVES,
   80.4, 75.4, 37.8, 6.9},
  {0},
};

static const GraftCatalogueEntry first_frame_catalogue[] = {
  {"Wan-AI/Wan2.1-I2V-14B-480P-Diffusers", "Wan 2.1 I2V 14B",
   N_("Sets a picture in motion. Large and slow."), "Apache 2.0", GRAFT_MODEL_MOVES, 90.1, 85.8,
   42.4, 7.6},
  {0},
};

#define SHARED_PARTS                                                                          \
  [GRAFT_NETWORK_TEXT_ENCODER] = {"text_encoder", "model", NULL, graft_t5_rename_keys, NULL}, \
  [GRAFT_NETWORK_VAE] = {"vae", "diffusion_pytorch_model", NULL, NULL, NULL},                 \
  [GRAFT_NETWORK_DENOISER] = {"transformer", "diffusion_pytorch_model", "lora_unet", NULL,    \
                              &graft_wan_key_map}

#define SHARED_MEMBERS                                                                            \
  .name = "wan", .model_size = sizeof(GraftWan),                                                  \
  .targets = {"\\.attn[12]\\.to_(q|k|v|out)\\b", "\\.blocks\\.", "\\.blocks\\.", NULL},           \
  .lora = {.kohya_is_native = TRUE, .all_are_native = TRUE, .lists_tags = TRUE},                  \
  .configure = configure, .calibrate = calibrate, .load_tokenizer = graft_wan_load_tokenizer,     \
  .clear = graft_wan_clear, .tokenize = graft_wan_tokenize, .encode_text = graft_wan_encode_text, \
  .encode_image = graft_wan_encode_image, .decode_image = graft_wan_decode_image,                 \
  .predict = predict, .describe_lora = describe_lora

const GraftFamily graft_family_wan = {
  SHARED_MEMBERS,
  .catalogue = text_catalogue,
  .pipeline_classes = GRAFT_STRINGS("WanPipeline"),
  .files = &graft_wan_files,
  .list_variants = list_text_variants,
  .parts = {SHARED_PARTS},
};

const GraftFamily graft_family_wan_i2v = {
  SHARED_MEMBERS,
  .catalogue = first_frame_catalogue,
  .pipeline_classes = GRAFT_STRINGS("WanImageToVideoPipeline"),
  .files = &graft_wan_i2v_files,
  .list_variants = list_image_variants,
  .parts =
    {
      SHARED_PARTS,
      [GRAFT_NETWORK_IMAGE_ENCODER] = {"image_encoder", "model", NULL, graft_vit_rename_keys, NULL},
    },
  .view_first_frame = view_first_frame,
  .encode_first_frame = graft_wan_encode_first_frame,
};
