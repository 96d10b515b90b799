/* Stable Diffusion XL: two CLIPs, the 2D VAE, and a UNet that also knows the image's size. */
#include "models/family.h"

#include "networks/clip.h"
#include "networks/unet.h"
#include "text/clip-tokenizer.h"

#define MAX_PIECES 3 /* that a caption is cut into, each as long as CLIP takes */
#define N_SIZES 6

typedef struct {
  GraftModel parent;
  GraftClipTokenizer *tokenizers[2];
  GraftClip video[2];
  GraftVae vae;
  GraftUnet unet;
} Sdxl;

static gboolean
configure(GraftModel *model, GError **error)
{
  Sdxl *self = (Sdxl *) model;
  GraftConfig *second = model->parts[GRAFT_NETWORK_SECOND_TEXT_ENCODER].config;
  GraftConfig *unet = model->parts[GRAFT_NETWORK_DENOISER].config;

  model->overrides.clip_skip = model->overrides.clip_skip > 0 ? model->overrides.clip_skip : 2;
  for (int i = 0; i < 2; i++)
    if (!graft_clip_configure(&self->video[i], model->parts[GRAFT_NETWORK_TEXT_ENCODER + i].config,
                              model->overrides.clip_skip, error))
      return FALSE;
  if (!graft_vae_configure(&self->vae, model->parts[GRAFT_NETWORK_VAE].config, "AutoencoderKL",
                           error) ||
      !graft_unet_configure(&self->unet, unet, TRUE, error))
    return FALSE;

  int positions = self->video[0].positions, pooled = self->video[1].projected_width;
  graft_config_require(second, "max_position_embeddings", self->video[1].positions == positions);
  graft_config_require(unet, "projection_class_embeddings_input_dim",
                       self->unet.added_width == pooled + N_SIZES * self->unet.size_channels);

  model->name = "sdxl";
  model->skips_layers = TRUE;
  model->title = "Stable Diffusion XL";
  model->comfy_prefixes[GRAFT_NETWORK_TEXT_ENCODER] = "text_encoders.clip_l.transformer";
  model->comfy_prefixes[GRAFT_NETWORK_SECOND_TEXT_ENCODER] = "text_encoders.clip_g.transformer";
  model->text = (GraftTextSpec){self->video[0].width + self->video[1].width,
                                pooled,
                                positions,
                                MAX_PIECES * positions,
                                MAX_PIECES * (positions - 2),
                                .is_padded = FALSE};
  model->guidance.zero_negative =
    graft_config_flag(model->index, "force_zeros_for_empty_prompt", TRUE);
  graft_vae_describe(&self->vae, &model->latents);
  model->latents.sampled = TRUE;
  model->defaults =
    (GraftModelDefaults){graft_unet_resolution(&self->unet, &model->latents), 1e-4, 25, 5};
  if (!graft_config_check(second, error) || !graft_config_check(unet, error))
    return FALSE;
  model->objective = graft_ddpm_new(model->scheduler, &model->overrides, error);
  return model->objective != NULL &&
         graft_model_check_text_width(model, self->unet.text_width, error) &&
         graft_model_check_latent_channels(model, self->unet.channels, error);
}

static gboolean
load_tokenizer(GraftModel *model, GraftRepository *repository, GError **error)
{
  Sdxl *self = (Sdxl *) model;

  for (int i = 0; i < 2; i++) {
    self->tokenizers[i] = graft_clip_tokenizer_open(
      repository, i == 0 ? "tokenizer" : "tokenizer_2", self->video[i].vocabulary, error);
    if (self->tokenizers[i] == NULL)
      return FALSE;
  }
  return TRUE;
}

static void
clear(GraftModel *model)
{
  for (int i = 0; i < 2; i++)
    g_clear_pointer(&((Sdxl *) model)->tokenizers[i], graft_clip_tokenizer_free);
}

/* The ids are the first encoder's pieces, then the second's. */
static GraftTokens
tokenize(const GraftModel *model, const char *text)
{
  const Sdxl *self = (const Sdxl *) model;
  g_autoptr(GArray) first = graft_clip_tokenizer_encode(self->tokenizers[0], text);
  g_autoptr(GArray) second = graft_clip_tokenizer_encode(self->tokenizers[1], text);
  int wanted = (int) MAX(first->len, second->len), positions = model->text.step;
  int pieces = (int) CLAMP(graft_divide_up(wanted, positions - 2), 1, MAX_PIECES);
  GraftTokens tokens = {g_array_new(FALSE, FALSE, sizeof(gint32)), .wanted = wanted,
                        .length = pieces * positions};

  graft_clip_lay_out(tokens.ids, first, graft_clip_tokenizer_special_ids(self->tokenizers[0]),
                     pieces, positions);
  graft_clip_lay_out(tokens.ids, second, graft_clip_tokenizer_special_ids(self->tokenizers[1]),
                     pieces, positions);
  return tokens;
}

/* Row @index of an input that has as many pieces for each text. A text with fewer repeats its last,
 * which the denoiser does not see. */
static const gint32 *
find_piece(const GraftConditions *conditions, int encoder, int index, gint64 positions)
{
  gint64 pieces = conditions->shape.text_capacity / positions;
  const GraftTokens *tokens = &conditions->tokens[index / pieces];

  return &g_array_index(tokens->ids, gint32,
                        (gint64) encoder * tokens->length +
                          MIN(index % pieces * positions, tokens->length - positions));
}

static void
fill_first_ids(const GraftModel *model, const GraftConditions *conditions, int index, void *values,
               gint64 count)
{
  memcpy(values, find_piece(conditions, 0, index, count), count * sizeof(gint32));
}

static void
fill_second_ids(const GraftModel *model, const GraftConditions *conditions, int index, void *values,
                gint64 count)
{
  memcpy(values, find_piece(conditions, 1, index, count), count * sizeof(gint32));
}

/* The pooled vector is the state at the first piece's end mark. */
static void
fill_end(const GraftModel *model, const GraftConditions *conditions, int sample, void *values,
         gint64 count)
{
  const GraftTokens *tokens = &conditions->tokens[sample];
  const gint32 *ids = &g_array_index(tokens->ids, gint32, tokens->length);
  gint32 end = graft_clip_tokenizer_special_ids(((const Sdxl *) model)->tokenizers[1]).end, at = 0;

  while (ids[at] != end)
    at++;
  for (gint64 i = 0; i < count; i++)
    ((gint32 *) values)[i] = i == at;
}

static GraftText
encode_texts(const GraftModel *model, const GraftScope *scopes, const GraftBatchShape *shape)
{
  const Sdxl *self = (const Sdxl *) model;
  GraftScope second = scopes[GRAFT_NETWORK_SECOND_TEXT_ENCODER];
  gint64 batch = shape->batch, capacity = shape->text_capacity;
  GraftShape pieces = GRAFT_SHAPE(batch * capacity / model->text.step, model->text.step);
  GraftTensor *ids = graft_derived(second.graph, "ids", GRAFT_I32, pieces, fill_first_ids);
  GraftTensor *rows = graft_clip_encode(&self->video[0], scopes[GRAFT_NETWORK_TEXT_ENCODER], ids);

  ids = graft_derived(second.graph, "second_ids", GRAFT_I32, pieces, fill_second_ids);

  GraftTensor *more = graft_clip_encode(&self->video[1], second, ids);
  GraftTensor *ends =
    graft_derived(second.graph, "ends", GRAFT_I32, GRAFT_SHAPE(batch, capacity), fill_end);
  GraftTensor *pooled = graft_clip_pool(&self->video[1], second, more, ends);

  rows = graft_op_concat(rows, more);
  return (GraftText){graft_op_tokens(rows, 0, GRAFT_SHAPE(batch, capacity, model->text.width)),
                     pooled};
}

static GraftText
encode_text(const GraftModel *model, const GraftScope *scopes, int capacity)
{
  return encode_texts(model, scopes, &(GraftBatchShape){1, .text_capacity = capacity});
}

static GraftTensor *
encode_image(const GraftModel *model, GraftScope scope, GraftTensor *pixels)
{
  return graft_vae_encode(&((const Sdxl *) model)->vae, scope, pixels);
}

static GraftTensor *
decode_image(const GraftModel *model, GraftScope scope, GraftTensor *latents)
{
  return graft_vae_decode(&((const Sdxl *) model)->vae, scope, latents);
}

/* The input is [batch × N_SIZES], so each of those counts as a sample here. */
static void
fill_size(const GraftModel *model, const GraftConditions *conditions, int index, void *values,
          gint64 count)
{
  const GraftSampleInfo *info = &conditions->info[index / N_SIZES];
  int sizes[N_SIZES] = {
    info->original.height,         info->original.width,        info->top, info->left,
    conditions->shape.size.height, conditions->shape.size.width};

  *(float *) values = (float) sizes[index % N_SIZES];
}

static GraftTensor *
predict(const GraftModel *model, GraftScope scope, const GraftDenoiserInputs *in)
{
  const GraftUnet *unet = &((const Sdxl *) model)->unet;
  const GraftBatchShape *shape = in->shape;
  GraftTensor *sizes = graft_derived(scope.graph, "sizes", GRAFT_F32,
                                     GRAFT_SHAPE((gint64) shape->batch * N_SIZES), fill_size);
  GraftTensor *added =
    graft_op_concat(in->text.pooled, graft_op_sinusoid(sizes, unet->size_channels));
  GraftTensor *mask = NULL;

  if (shape->batch > 1 && shape->text_capacity > model->text.step)
    mask = graft_derived(scope.graph, "text_mask", GRAFT_I32,
                         GRAFT_SHAPE(shape->batch, shape->text_capacity), graft_fill_text_mask);
  return graft_unet_predict(unet, scope, in, mask, added);
}

static void
describe_lora(const GraftModel *model, GraftTensorWriter *file)
{
  gboolean velocity = model->overrides.prediction == GRAFT_PREDICTS_VELOCITY;

  graft_tensor_writer_set(file, "modelspec.architecture", "stable-diffusion-xl-v1-base/lora");
  graft_tensor_writer_set(file, "modelspec.prediction_type", "%s", velocity ? "v" : "epsilon");
  graft_tensor_writer_set(file, "ss_base_model_version", "sdxl_base_v1-0");
  graft_tensor_writer_set(file, "ss_v_parameterization", "%s", velocity ? "True" : "False");
  graft_tensor_writer_set(file, "ss_clip_skip", "%d", model->overrides.clip_skip);
}

static void
describe_step(const GraftModel *model, const GraftConditions *conditions, GraftTensorWriter *file)
{
  float *sizes =
    graft_tensor_writer_add_new(file, GRAFT_SHAPE(conditions->shape.batch, N_SIZES), "time_ids");

  for (int i = 0; i < conditions->shape.batch * N_SIZES; i++)
    fill_size(model, conditions, i, sizes + i, 1);
}

static const GraftCatalogueEntry catalogue[] = {
  {"stabilityai/stable-diffusion-xl-base-1.0", "Stable Diffusion XL",
   N_("Older and lighter, with a great many community models that its LoRAs suit."),
   "CreativeML OpenRAIL++-M", 0, 13.9, 14.6, 6.7, 2.8},
  {0},
};

const GraftFamily graft_family_sdxl = {
  .name = "sdxl",
  .catalogue = catalogue,
  .pipeline_classes = GRAFT_STRINGS("StableDiffusionXLPipeline"),
  .files = &graft_sdxl_files,
  .model_size = sizeof(Sdxl),
  .parts =
    {
      [GRAFT_NETWORK_TEXT_ENCODER] = {"text_encoder", "model", "lora_te1", graft_clip_rename_keys,
                                      &graft_clip_native},
      [GRAFT_NETWORK_SECOND_TEXT_ENCODER] = {"text_encoder_2", "model", "lora_te2",
                                             graft_clip_rename_keys, &graft_clip_native},
      [GRAFT_NETWORK_VAE] = {"vae", "diffusion_pytorch_model", NULL, graft_vae_rename_keys, NULL},
      [GRAFT_NETWORK_DENOISER] = {"unet", "diffusion_pytorch_model", "lora_unet", NULL,
                                  &graft_unet_native},
    },
  .targets = GRAFT_UNET_TARGETS,
  .lora = {.prefers_kohya = TRUE, .kohya_is_native = TRUE, .lists_tags = TRUE},
  .configure = configure,
  .load_tokenizer = load_tokenizer,
  .clear = clear,
  .tokenize = tokenize,
  .encode_text = encode_text,
  .encode_texts = encode_texts,
  .encode_image = encode_image,
  .decode_image = decode_image,
  .predict = predict,
  .describe_lora = describe_lora,
  .describe_step = describe_step,
};
