/* FLUX.2 dev, which reads with Mistral, and FLUX.2 Klein, which reads with Qwen3. Both also edit.
 */
#include "models/family.h"

#include "models/flux2/transformer.h"
#include "networks/llm.h"
#include "networks/vae.h"

#include <math.h>

#define TEXT_ROWS 512 /* the denoiser sees them all, padding included */

typedef struct {
  GraftModel parent;
  GraftLlm llm;
  GraftVae vae;
  GraftFlux2Transformer transformer;
  gboolean klein, pads_left;
} Flux2;

/* Black Forest Labs' fit: lines in the tokens for 10 and for 200 steps, and a line between those.
 */
static double
sampling_shift(gint64 tokens, int steps)
{
  double many = 0.00016927 * (double) tokens + 0.45666666,
         few = 8.73809524e-5 * (double) tokens + 1.89833333;
  return exp(tokens > 4300 ? many : few + (many - few) * (steps - 10) / 190);
}

static gboolean
is_large(const Flux2 *self)
{
  return self->transformer.heads * self->transformer.head_size > 3072;
}

static void
describe(Flux2 *self)
{
  GraftModel *model = &self->parent;
  gboolean large = is_large(self);

  model->name = self->klein ? "flux2-klein" : "flux2-dev";
  model->title = !self->klein ? "FLUX.2 dev" : large ? "FLUX.2 Klein 9B" : "FLUX.2 Klein 4B";
  model->defaults = (GraftModelDefaults){1024, 1e-4, 28, 4};
  model->guidance.embedded = self->transformer.embeds_guidance;
  model->edits = TRUE;
  model->overflows_fp16 = TRUE; /* diffusers and ComfyUI both clip its streams in fp16 */
  model->published[GRAFT_NETWORK_TEXT_ENCODER] = model->published[GRAFT_NETWORK_DENOISER] =
    GRAFT_BF16;
  if (self->klein && graft_toggle_or(model->overrides.distilled,
                                     graft_config_flag(model->index, "is_distilled", FALSE))) {
    model->distilled =
      large ? "black-forest-labs/FLUX.2-klein-base-9B" : "black-forest-labs/FLUX.2-klein-base-4B";
    model->title = large ? "FLUX.2 Klein 9B distilled" : "FLUX.2 Klein 4B distilled";
    model->guidance.ignored = TRUE;
    model->defaults.sample_steps = 4;
    model->defaults.guidance = 1;
  }
}

static gboolean
is_klein(const json_t *index)
{
  return g_strcmp0(graft_json_get_string(index, "_class_name"), "Flux2KleinPipeline") == 0;
}

/* The distilled models are published as plain "klein". */
static const GraftVariant *
list_variants(const json_t *index)
{
  static const GraftVariant variants[] = {
    {"klein-base", "FLUX.2 Klein base", "(\\b|klein)base\\b", .index = "{'is_distilled': false}"},
    {"klein-distilled", "FLUX.2 Klein distilled", "(?<!un|de|de )distill", "klein",
     .index = "{'is_distilled': true}", .is_distilled = TRUE},
    {0},
  };

  return is_klein(index) ? variants : NULL;
}

static gboolean
configure(GraftModel *model, GError **error)
{
  Flux2 *self = (Flux2 *) model;
  GraftConfig *llm = model->parts[GRAFT_NETWORK_TEXT_ENCODER].config;

  self->klein = is_klein(model->index->root);
  if (!graft_llm_configure(&self->llm, llm, error) ||
      !graft_vae_configure(&self->vae, model->parts[GRAFT_NETWORK_VAE].config, "AutoencoderKLFlux2",
                           error) ||
      !graft_flux2_configure(&self->transformer, model->parts[GRAFT_NETWORK_DENOISER].config,
                             error))
    return FALSE;

  int width = graft_llm_tap(&self->llm, llm, self->klein ? (int[]){9, 18, 27} : (int[]){10, 20, 30},
                            3, error);
  model->comfy_prefixes[GRAFT_NETWORK_TEXT_ENCODER] = GRAFT_LLM_COMFY_PREFIX;
  model->text = (GraftTextSpec){width, 0, TEXT_ROWS, TEXT_ROWS, TEXT_ROWS, .is_padded = FALSE};

  /* The latents are patched first, and normalised after. */
  graft_vae_describe(&self->vae, &model->latents);
  model->latents.channels *= 4;
  model->latents.patched = TRUE;
  model->latents.multiple = model->latents.stride *= 2;
  model->objective =
    width > 0 ? graft_flow_new(model->scheduler, &model->overrides, sampling_shift, error) : NULL;
  describe(self);
  return model->objective != NULL &&
         graft_model_check_text_width(model, self->transformer.text_width, error) &&
         graft_model_check_latent_channels(model, self->transformer.channels, error);
}

static gboolean
calibrate(GraftModel *model, GError **error)
{
  GraftPart *vae = &model->parts[GRAFT_NETWORK_VAE];
  GraftLatentSpec *latents = &model->latents;
  float epsilon = (float) graft_config_positive(vae->config, "batch_norm_eps", 1e-4);

  if (!graft_weights_read(vae->weights, "bn.running_mean", latents->mean, latents->channels,
                          error) ||
      !graft_weights_read(vae->weights, "bn.running_var", latents->scale, latents->channels, error))
    return FALSE;
  for (int c = 0; c < latents->channels; c++)
    latents->scale[c] = 1 / sqrtf(latents->scale[c] + epsilon);
  return TRUE;
}

static gboolean
load_tokenizer(GraftModel *model, GraftRepository *repository, GError **error)
{
  Flux2 *self = (Flux2 *) model;
  g_autoptr(GraftConfig) config =
    graft_repository_config(repository, "tokenizer", "tokenizer_config.json", NULL);
  const char *side = config != NULL ? graft_json_get_string(config->root, "padding_side") : NULL;

  /* Left is the default of the class of Mistral's tokenizer, so its config need not say so. */
  self->pads_left = side != NULL ? g_str_equal(side, "left") : !self->klein;
  return graft_llm_load_tokenizer(&self->llm, repository, self->klein ? "<think>" : "[INST]",
                                  error);
}

static void
clear(GraftModel *model)
{
  graft_llm_clear(&((Flux2 *) model)->llm);
}

static GraftTokens
tokenize(const GraftModel *model, const char *text)
{
  const Flux2 *self = (const Flux2 *) model;
  g_autoptr(GString) plain = g_string_new(text);
  GraftTokens tokens;

  if (self->klein) {
    tokens =
      graft_llm_tokenize(&self->llm, "<|im_start|>user\n", text,
                         "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n", TEXT_ROWS);
  } else {
    g_string_replace(plain, "[IMG]", "", 0);
    tokens = graft_llm_tokenize(
      &self->llm,
      "<s>[SYSTEM_PROMPT]You are an AI that reasons about image descriptions. You give structured "
      "responses focusing on object relationships, object\nattribution and actions without "
      "speculation.[/SYSTEM_PROMPT][INST]",
      plain->str, "[/INST]", TEXT_ROWS);
  }
  graft_llm_pad(&self->llm, &tokens, TEXT_ROWS, self->pads_left);
  tokens.length = TEXT_ROWS;
  return tokens;
}

static void
fill_mask(const GraftModel *model, const GraftConditions *conditions, int sample, void *values,
          gint64 count)
{
  for (gint64 i = 0; i < count; i++)
    ((gint32 *) values)[((const Flux2 *) model)->pads_left ? count - 1 - i : i] =
      i < conditions->tokens->used;
}

static GraftText
encode_text(const GraftModel *model, const GraftScope *scopes, int capacity)
{
  return (GraftText){.rows =
                       graft_llm_encode(&((const Flux2 *) model)->llm,
                                        scopes[GRAFT_NETWORK_TEXT_ENCODER], capacity, fill_mask)};
}

/* With the channels first in a patch, the means still come before the log-variances. */
static GraftTensor *
encode_image(const GraftModel *model, GraftScope scope, GraftTensor *pixels)
{
  return graft_op_patch(graft_vae_encode(&((const Flux2 *) model)->vae, scope, pixels), FALSE);
}

static GraftTensor *
decode_image(const GraftModel *model, GraftScope scope, GraftTensor *latents)
{
  return graft_vae_decode(&((const Flux2 *) model)->vae, scope, graft_op_unpatch(latents, FALSE));
}

static GraftTensor *
predict(const GraftModel *model, GraftScope scope, const GraftDenoiserInputs *in)
{
  return graft_flux2_predict(&((const Flux2 *) model)->transformer, scope, in);
}

static void
describe_lora(const GraftModel *model, GraftTensorWriter *file)
{
  const Flux2 *self = (const Flux2 *) model;
  const char *variant = !self->klein ? "dev" : is_large(self) ? "klein-9b" : "klein-4b";
  g_autofree char *version = g_strdelimit(g_strdup(variant), "-", '_');

  graft_tensor_writer_set(file, "modelspec.architecture", "Flux.2-%s/lora", variant);
  graft_tensor_writer_set(file, "ss_base_model_version", "flux_2_%s", version);
}

static const GraftCatalogueEntry catalogue[] = {
  {"black-forest-labs/FLUX.2-klein-base-4B", "FLUX.2 Klein 4B base",
   N_("The lightest of today’s models, and it also edits. A good first choice."), "Apache 2.0",
   GRAFT_MODEL_EDITS, 16.0, 11.3, 9.3, 1.8},
  {"black-forest-labs/FLUX.2-klein-base-9B", "FLUX.2 Klein 9B base",
   N_("Finer than 4B and about twice as slow. It also edits."), "FLUX Non-Commercial",
   GRAFT_MODEL_EDITS | GRAFT_MODEL_GATED, 34.7, 23.1, 20.1, 2.4},
  {"black-forest-labs/FLUX.2-dev", "FLUX.2 dev",
   N_("The largest, and by far the slowest. It also edits."), "FLUX Non-Commercial",
   GRAFT_MODEL_EDITS | GRAFT_MODEL_GATED, 113, 72.6, 66.6, 4.2},
  {"black-forest-labs/FLUX.2-klein-4B", "FLUX.2 Klein 4B",
   N_("Distilled, so a poor base. Train on Klein 4B base: its LoRAs work here too."), "Apache 2.0",
   GRAFT_MODEL_EDITS | GRAFT_MODEL_DISTILLED, 16.0, 11.3, 9.3, 1.8},
  {"black-forest-labs/FLUX.2-klein-9B", "FLUX.2 Klein 9B",
   N_("Distilled, so a poor base. Train on Klein 9B base: its LoRAs work here too."),
   "FLUX Non-Commercial", GRAFT_MODEL_EDITS | GRAFT_MODEL_GATED | GRAFT_MODEL_DISTILLED, 34.7, 23.1,
   20.1, 2.4},
  {0},
};

const GraftFamily graft_family_flux2 = {
  .name = "flux2",
  .catalogue = catalogue,
  .pipeline_classes = GRAFT_STRINGS("Flux2Pipeline", "Flux2KleinPipeline"),
  .files = &graft_flux2_files,
  .model_size = sizeof(Flux2),
  .parts =
    {
      [GRAFT_NETWORK_TEXT_ENCODER] = {"text_encoder", "model", NULL, graft_llm_rename_keys, NULL},
      [GRAFT_NETWORK_VAE] = {"vae", "diffusion_pytorch_model", NULL, graft_vae_rename_keys, NULL},
      [GRAFT_NETWORK_DENOISER] = {"transformer", "diffusion_pytorch_model", "lora_unet", NULL,
                                  &graft_flux2_native},
    },
  .targets =
    {
      .attention = "\\.attn\\.to_(q|k|v|out|qkv_mlp_proj)\\b",
      .linear = "transformer_blocks\\.",
      .all = "transformer_blocks\\.",
    },
  .lora = {.kohya_is_native = TRUE,
           .lists_tags = TRUE,
           .native_only = "\\.time_guidance_embed\\.|_stream_modulation"},
  .list_variants = list_variants,
  .configure = configure,
  .calibrate = calibrate,
  .load_tokenizer = load_tokenizer,
  .clear = clear,
  .tokenize = tokenize,
  .encode_text = encode_text,
  .encode_image = encode_image,
  .decode_image = decode_image,
  .predict = predict,
  .describe_lora = describe_lora,
};
