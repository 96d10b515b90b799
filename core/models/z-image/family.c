/* Z-Image and Z-Image Turbo: Qwen3, the 2D VAE of FLUX.1, and a single-stream transformer. */
#include "models/family.h"

#include "models/z-image/transformer.h"
#include "networks/llm.h"
#include "networks/vae.h"

#define MAX_TOKENS 512

typedef struct {
  GraftModel parent;
  GraftLlm llm;
  GraftVae vae;
  GraftZTransformer transformer;
} ZImage;

/* Some versions of Turbo have had the distillation undone. */
static const GraftVariant *
list_variants(const json_t *index)
{
  static const GraftVariant variants[] = {
    {"z-image", "Z-Image", "(\\b|image)de ?(turbo|distill)", .scheduler = "{'shift': 6}"},
    {"z-image-turbo", "Z-Image Turbo", "turbo", .scheduler = "{'shift': 3}",
     .repository = "Tongyi-MAI/Z-Image-Turbo", .is_distilled = TRUE},
    {0},
  };

  return variants;
}

static gboolean
configure(GraftModel *model, GError **error)
{
  ZImage *self = (ZImage *) model;
  GraftConfig *llm = model->parts[GRAFT_NETWORK_TEXT_ENCODER].config;

  /* Only its scheduler tells the distilled model from its base, which shifts by 6. */
  gboolean turbo = graft_toggle_or(model->overrides.distilled,
                                   graft_config_positive(model->scheduler, "shift", 1) == 3);

  if (!graft_llm_configure(&self->llm, llm, error) ||
      !graft_vae_configure(&self->vae, model->parts[GRAFT_NETWORK_VAE].config, "AutoencoderKL",
                           error) ||
      !graft_z_configure(&self->transformer, model->parts[GRAFT_NETWORK_DENOISER].config, error))
    return FALSE;

  int width = graft_llm_tap(&self->llm, llm, (int[]){self->llm.layers - 1}, 1, error);
  model->name = turbo ? "z-image-turbo" : "z-image";
  model->title = turbo ? "Z-Image Turbo" : "Z-Image";
  model->distilled = turbo ? "Tongyi-MAI/Z-Image" : NULL;
  model->defaults = (GraftModelDefaults){1024, 1e-4, turbo ? 8 : 28, turbo ? 0 : 4};
  model->comfy_prefixes[GRAFT_NETWORK_TEXT_ENCODER] = GRAFT_LLM_COMFY_PREFIX;
  model->text = (GraftTextSpec){width, 0, 64, MAX_TOKENS, MAX_TOKENS, .is_padded = FALSE};
  model->guidance.offset = 1;
  model->overflows_fp16 = TRUE;
  model->published[GRAFT_NETWORK_TEXT_ENCODER] = model->published[GRAFT_NETWORK_VAE] = GRAFT_BF16;
  model->published[GRAFT_NETWORK_DENOISER] = turbo ? GRAFT_F32 : GRAFT_BF16;
  graft_vae_describe(&self->vae, &model->latents);
  model->latents.multiple *= 2;
  model->objective =
    width > 0 ? graft_flow_new(model->scheduler, &model->overrides, NULL, error) : NULL;
  return model->objective != NULL &&
         graft_model_check_text_width(model, self->transformer.text_width, error) &&
         graft_model_check_latent_channels(model, self->transformer.channels, error);
}

static gboolean
load_tokenizer(GraftModel *model, GraftRepository *repository, GError **error)
{
  return graft_llm_load_tokenizer(&((ZImage *) model)->llm, repository, "<|im_start|>", error);
}

static void
clear(GraftModel *model)
{
  graft_llm_clear(&((ZImage *) model)->llm);
}

static GraftTokens
tokenize(const GraftModel *model, const char *text)
{
  const GraftLlm *llm = &((const ZImage *) model)->llm;
  GraftTokens tokens = graft_llm_tokenize(llm, "<|im_start|>user\n", text,
                                          "<|im_end|>\n<|im_start|>assistant\n", MAX_TOKENS);

  graft_llm_pad(llm, &tokens, graft_text_capacity(&model->text, tokens.length), FALSE);
  return tokens;
}

static GraftText
encode_text(const GraftModel *model, const GraftScope *scopes, int capacity)
{
  return (GraftText){.rows = graft_llm_encode(&((const ZImage *) model)->llm,
                                              scopes[GRAFT_NETWORK_TEXT_ENCODER], capacity, NULL)};
}

static GraftTensor *
encode_image(const GraftModel *model, GraftScope scope, GraftTensor *pixels)
{
  return graft_vae_encode(&((const ZImage *) model)->vae, scope, pixels);
}

static GraftTensor *
decode_image(const GraftModel *model, GraftScope scope, GraftTensor *latents)
{
  return graft_vae_decode(&((const ZImage *) model)->vae, scope, latents);
}

static GraftTensor *
predict(const GraftModel *model, GraftScope scope, const GraftDenoiserInputs *in)
{
  return graft_z_predict(&((const ZImage *) model)->transformer, scope, in);
}

static void
describe_lora(const GraftModel *model, GraftTensorWriter *file)
{
  graft_tensor_writer_set(file, "modelspec.architecture", "Z-Image/lora");
  graft_tensor_writer_set(file, "ss_base_model_version", "z_image");
}

static const GraftCatalogueEntry catalogue[] = {
  {"Tongyi-MAI/Z-Image", "Z-Image", N_("Good at photographs of people. The base of Z-Image Turbo."),
   "Apache 2.0", 0, 20.5, 16.6, 14.2, 2.2},
  {"Tongyi-MAI/Z-Image-Turbo", "Z-Image Turbo",
   N_("Distilled, so a poor base without a training adapter. Train on Z-Image instead."),
   "Apache 2.0", GRAFT_MODEL_DISTILLED, 32.8, 28.1, 14.2, 2.2},
  {0},
};

const GraftFamily graft_family_z_image = {
  .name = "z-image",
  .catalogue = catalogue,
  .pipeline_classes = GRAFT_STRINGS("ZImagePipeline"),
  .files = &graft_z_image_files,
  .model_size = sizeof(ZImage),
  .parts =
    {
      [GRAFT_NETWORK_TEXT_ENCODER] = {"text_encoder", "model", NULL, graft_llm_rename_keys, NULL},
      [GRAFT_NETWORK_VAE] = {"vae", "diffusion_pytorch_model", NULL, graft_vae_rename_keys, NULL},
      [GRAFT_NETWORK_DENOISER] = {"transformer", "diffusion_pytorch_model", "lora_unet", NULL,
                                  &graft_z_native},
    },
  .targets =
    {
      .attention = "\\.attention\\.",
      .linear = "^transformer\\.(layers|noise_refiner|context_refiner)\\.",
      .all = "^transformer\\.(layers|noise_refiner|context_refiner)\\.",
    },
  .lora = {.kohya_is_native = TRUE, .lists_tags = TRUE},
  .list_variants = list_variants,
  .configure = configure,
  .load_tokenizer = load_tokenizer,
  .clear = clear,
  .tokenize = tokenize,
  .encode_text = encode_text,
  .encode_image = encode_image,
  .decode_image = decode_image,
  .predict = predict,
  .describe_lora = describe_lora,
};
