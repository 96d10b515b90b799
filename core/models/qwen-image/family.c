/* Qwen-Image: the language model of Qwen2.5-VL, Wan's VAE, and a double-stream transformer. */
#include "models/family.h"

#include "models/qwen-image/transformer.h"
#include "networks/causal-vae.h"
#include "networks/llm.h"

#define PREAMBLE 34 /* tokens of the template, which the denoiser does not see */
#define MAX_ROWS 512

typedef struct {
  GraftModel parent;
  GraftLlm llm;
  GraftCausalVae vae;
  GraftQwenTransformer transformer;
} QwenImage;

static const GraftVariant *
list_variants(const json_t *index)
{
  static const GraftVariant variants[] = {
    {"qwen-image", .title = "Qwen-Image"},
    {"qwen-image-edit", "Qwen-Image-Edit", "(\\b|image|qwen)edit\\b",
     .marker = "__index_timestep_zero__", .is_unsupported = TRUE},
    {0},
  };

  return variants;
}

static gboolean
configure(GraftModel *model, GError **error)
{
  QwenImage *self = (QwenImage *) model;
  GraftConfig *llm = model->parts[GRAFT_NETWORK_TEXT_ENCODER].config;

  if (!graft_llm_configure(&self->llm, llm, error) ||
      !graft_causal_vae_configure(&self->vae, model->parts[GRAFT_NETWORK_VAE].config,
                                  "AutoencoderKLQwenImage", &model->latents, error) ||
      !graft_qwen_configure(&self->transformer, model->parts[GRAFT_NETWORK_DENOISER].config, error))
    return FALSE;

  int width = graft_llm_tap(&self->llm, llm, &self->llm.layers, 1, error);
  model->name = "qwen-image";
  model->title = "Qwen-Image";
  model->defaults = (GraftModelDefaults){1024, 1e-4, 28, 4};
  model->comfy_prefixes[GRAFT_NETWORK_TEXT_ENCODER] = GRAFT_LLM_COMFY_PREFIX;
  model->text = (GraftTextSpec){width, 0, 64, MAX_ROWS, MAX_ROWS, .is_padded = FALSE};
  model->guidance.rescaled_side = 2;
  model->overflows_fp16 = TRUE;
  for (int part = 0; part < GRAFT_N_PARTS; part++)
    model->published[part] = GRAFT_BF16;
  model->latents.multiple *= 2;
  model->latents.sampled = TRUE;
  model->objective =
    width > 0 ? graft_flow_new(model->scheduler, &model->overrides, NULL, error) : NULL;
  return model->objective != NULL &&
         graft_model_check_text_width(model, self->transformer.text_width, error) &&
         graft_model_check_latent_channels(model, self->transformer.channels, error);
}

static gboolean
load_tokenizer(GraftModel *model, GraftRepository *repository, GError **error)
{
  return graft_llm_load_tokenizer(&((QwenImage *) model)->llm, repository, "<|im_start|>", error);
}

static void
clear(GraftModel *model)
{
  graft_llm_clear(&((QwenImage *) model)->llm);
}

static GraftTokens
tokenize(const GraftModel *model, const char *text)
{
  const GraftLlm *llm = &((const QwenImage *) model)->llm;
  GraftTokens tokens = graft_llm_tokenize(
    llm,
    "<|im_start|>system\nDescribe the image by detailing the color, shape, size, texture, "
    "quantity, "
    "text, spatial relationships of the objects and background:<|im_end|>\n<|im_start|>user\n",
    text, "<|im_end|>\n<|im_start|>assistant\n", PREAMBLE + MAX_ROWS);

  tokens.wanted -= PREAMBLE;
  tokens.length = MAX(tokens.used - PREAMBLE, 1);
  graft_llm_pad(llm, &tokens, PREAMBLE + graft_text_capacity(&model->text, tokens.length), FALSE);
  return tokens;
}

static GraftText
encode_text(const GraftModel *model, const GraftScope *scopes, int capacity)
{
  GraftTensor *states =
    graft_llm_encode(&((const QwenImage *) model)->llm, scopes[GRAFT_NETWORK_TEXT_ENCODER],
                     PREAMBLE + capacity, NULL);
  return (GraftText){
    .rows = graft_op_tokens(states, PREAMBLE, GRAFT_SHAPE(1, capacity, model->text.width))};
}

static GraftTensor *
encode_image(const GraftModel *model, GraftScope scope, GraftTensor *pixels)
{
  return graft_causal_vae_encode(&((const QwenImage *) model)->vae, scope, pixels);
}

static GraftTensor *
decode_image(const GraftModel *model, GraftScope scope, GraftTensor *latents)
{
  return graft_causal_vae_decode(&((const QwenImage *) model)->vae, scope, latents);
}

static GraftTensor *
embed_modulations(const GraftModel *model, GraftScope scope, const GraftBatchShape *shape)
{
  return graft_qwen_embed_modulations(&((const QwenImage *) model)->transformer, scope, shape);
}

static GraftTensor *
predict(const GraftModel *model, GraftScope scope, const GraftDenoiserInputs *in)
{
  return graft_qwen_predict(&((const QwenImage *) model)->transformer, scope, in);
}

static void
describe_lora(const GraftModel *model, GraftTensorWriter *file)
{
  graft_tensor_writer_set(file, "modelspec.architecture", "Qwen-Image/lora");
  graft_tensor_writer_set(file, "ss_base_model_version", "qwen_image");
}

static const GraftCatalogueEntry catalogue[] = {
  {"Qwen/Qwen-Image", "Qwen-Image", N_("Large and slow. Good at lettering and at long prompts."),
   "Apache 2.0", 0, 57.7, 46.4, 42.8, 3.6},
  {"Qwen/Qwen-Image-2512", "Qwen-Image 2512",
   N_("A later release of Qwen-Image, of the same size."), "Apache 2.0", GRAFT_MODEL_MINOR, 57.7,
   46.4, 42.8, 3.6},
  {0},
};

const GraftFamily graft_family_qwen_image = {
  .name = "qwen-image",
  .catalogue = catalogue,
  .pipeline_classes = GRAFT_STRINGS("QwenImagePipeline"),
  .files = &graft_qwen_image_files,
  .model_size = sizeof(QwenImage),
  .parts =
    {
      [GRAFT_NETWORK_TEXT_ENCODER] = {"text_encoder", "model", NULL, graft_llm_rename_keys, NULL},
      [GRAFT_NETWORK_VAE] = {"vae", "diffusion_pytorch_model", NULL, NULL, NULL},
      [GRAFT_NETWORK_DENOISER] = {"transformer", "diffusion_pytorch_model", "lora_unet", NULL,
                                  NULL},
    },
  .targets =
    {
      .attention = "\\.attn\\.to_(q|k|v|out)\\b",
      .linear = "\\.transformer_blocks\\.",
      .all = "\\.transformer_blocks\\.",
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
  .embed_modulations = embed_modulations,
  .predict = predict,
  .describe_lora = describe_lora,
};
