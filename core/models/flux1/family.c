/* FLUX.1 dev, schnell and Krea, and Kontext, which edits. CLIP gives a pooled vector, and T5 the
 * rows. */
#include "models/flux1/transformer.h"
#include "networks/clip.h"
#include "networks/t5.h"

#define DEV "black-forest-labs/FLUX.1-dev"
#define SCHNELL "black-forest-labs/FLUX.1-schnell"
#define KONTEXT "black-forest-labs/FLUX.1-Kontext-dev"
#define KREA "black-forest-labs/FLUX.1-Krea-dev"

static const GraftVariant variants[] = {
  {"flux1-dev", "FLUX.1 dev", .index = "{'_class_name': 'FluxPipeline'}"},
  {"flux1-kontext", "FLUX.1 Kontext", "kontext", .index = "{'_class_name': 'FluxKontextPipeline'}",
   .repository = KONTEXT},
  {0},
};

/* HunyuanVideo and Stable Diffusion 3 have the same embedder for the pooled text. */
static gboolean
recognise(GraftConfigInference transformer, const GraftSafetensors *file,
          GraftPipelineConfig *pipeline)
{
  gboolean is_dev = graft_config_flag(transformer.config, "guidance_embeds", FALSE);

  *pipeline = (GraftPipelineConfig){
    is_dev ? DEV : SCHNELL,
    .index = is_dev ? "{'_class_name': 'FluxPipeline'}" : NULL,
    .scheduler = is_dev ? "{'use_dynamic_shifting': true, 'shift': 3}" : NULL,
    .networks = {{"vae", .constants = GRAFT_FLUX1_VAE_CONSTANTS}},
  };
  return graft_infer_has(transformer, "x_embedder.weight") &&
         graft_infer_has(transformer, "single_transformer_blocks.0.proj_mlp.");
}

static gboolean
configure(GraftModel *model, GError **error)
{
  const GraftFlux1Transformer *transformer = (GraftFlux1Transformer *) model->denoiser;
  const GraftClip *clip = (GraftClip *) model->networks[0];
  GraftT5 *t5 = (GraftT5 *) model->networks[1];
  gboolean schnell = !transformer->embeds_guidance && graft_model_is_distilled(model, TRUE);
  gboolean kontext = graft_model_takes(model, GRAFT_SOURCE_REFERENCES);
  int rows = schnell ? 256 : 512;

  model->name = kontext ? "flux1-kontext" : schnell ? "flux1-schnell" : "flux1-dev";
  model->title = kontext ? "FLUX.1 Kontext" : schnell ? "FLUX.1 schnell" : "FLUX.1 dev";
  model->distilled = schnell ? DEV : NULL;
  model->defaults =
    (GraftModelDefaults){1024, .learning_rate = 1e-4, .sample_steps = schnell ? 4 : 28,
                         .guidance = schnell   ? 1
                                     : kontext ? 2.5
                                               : 3.5,
                         .shift = 1};
  model->guidance.embedded = transformer->embeds_guidance;
  model->guidance.ignored = schnell;
  model->only_edits = kontext;
  model->overflows_fp16 = TRUE;
  model->text = (GraftTextSpec){t5->width, clip->layers.width, rows, rows, .max_tokens = rows};
  t5->sees_padding = TRUE;
  t5->kept_padding = rows;
  model->latents = ((GraftVae *) model->vae)->latents;
  model->latents.multiple *= 2;
  model->latents.sampled = TRUE;
  return graft_network_check_width(&clip->parent, clip->layers.width, transformer->pooled_width,
                                   error) &&
         graft_network_check_width(&t5->parent, t5->width, model->denoiser->text_width, error);
}

/* The ids are T5's, and then CLIP's. */
static GraftTokens
tokenize(const GraftModel *model, const char *text)
{
  const GraftClip *clip = (GraftClip *) model->networks[0];
  GraftTokens tokens = graft_t5_class.tokenize(model->networks[1], &model->text, text);
  g_autoptr(GArray) ids = graft_clip_tokenizer_encode(clip->tokenizer, text);

  graft_clip_add_chunks(clip, tokens.ids, ids, 1);
  return tokens;
}

static const gint32 *
clip_ids(const GraftConditions *conditions)
{
  return &g_array_index(conditions->tokens->ids, gint32, conditions->tokens->length);
}

static void
fill_ids(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  memcpy(values, clip_ids(conditions), count * sizeof(gint32));
}

static void
fill_end(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  graft_clip_mark_end(conditions->network, clip_ids(conditions), values, count);
}

static GraftText
encode_text(const GraftModel *model, const GraftScope *scopes, const GraftBatchShape *shape)
{
  GraftShape each = GRAFT_SHAPE(1, ((GraftClip *) model->networks[0])->positions);
  GraftTensor *states =
    graft_clip_encode(scopes[0], graft_derived(scopes[0], "ids", GRAFT_I32, each, fill_ids));
  GraftTensor *pooled =
    graft_clip_pool(scopes[0], states, graft_derived(scopes[0], "ends", GRAFT_I32, each, fill_end));

  return (GraftText){graft_t5_class.encode_text(scopes[1], shape).rows, pooled};
}

static void
describe_lora(const GraftModel *model, GraftTensorWriter *file)
{
  graft_tensor_writer_set(file, "modelspec.architecture", "flux-1-%s/lora",
                          model->name + strlen("flux1-"));
}

#define LICENCE "FLUX.1 Non-Commercial"

static const GraftCatalogueEntry catalogue[] = {
  {DEV, "FLUX.1 dev", N_("Older and large, with a great many community LoRAs and workflows."),
   LICENCE, GRAFT_MODEL_GATED, 33.7, 28.5, 25.6, 2.5},
  {KREA, "FLUX.1 Krea", N_("FLUX.1 dev, tuned for natural photographs."), LICENCE,
   GRAFT_MODEL_GATED | GRAFT_MODEL_MINOR, 33.7, 28.5, 25.6, 2.5},
  {SCHNELL, "FLUX.1 schnell",
   N_("Distilled, so a poor base without a training adapter. Train on FLUX.1 dev instead."),
   "Apache 2.0", GRAFT_MODEL_GATED | GRAFT_MODEL_DISTILLED, 33.7, 28.3, 25.4, 2.5},
  {0},
};

static const GraftCatalogueExtras extras[] = {
  {DEV, .preview_lora = {"alimama-creative/FLUX.1-Turbo-Alpha/diffusion_pytorch_model.safetensors",
                         8, 3.5}},
  {0},
};

static const GraftCatalogueEntry kontext_catalogue[] = {
  {KONTEXT, "FLUX.1 Kontext", N_("FLUX.1 dev, trained to edit images."), LICENCE,
   GRAFT_MODEL_GATED | GRAFT_MODEL_EDITS, 33.7, 28.5, 25.6, 2.5},
  {0},
};

static const GraftFlavour flavours[] = {
  {NULL, "krea", KREA, NULL},
  {NULL, "dev", DEV, NULL},
  {NULL, "kontext", KONTEXT, NULL},
  {NULL, "schnell", SCHNELL, "ostris/FLUX.1-schnell-training-adapter"},
  {0},
};

static const GraftAliases aliases = {
  .names[GRAFT_TRAINER_AI_TOOLKIT] = "flux flux_kontext",
  .names[GRAFT_TRAINER_CIVITAI] = "flux flux1* flux_dev flux_1*",
  .names[GRAFT_TRAINER_DIFFUSERS] = "*_flux.py *_flux_kontext.py",
  .names[GRAFT_TRAINER_DIFFUSION_PIPE] = "flux",
  .names[GRAFT_TRAINER_ONETRAINER] = "FLUX_DEV_1",
  .names[GRAFT_TRAINER_SD_SCRIPTS] =
    "flux_train_network* flux_kontext* *lora_flux flux-lora t5xxl+ae",
  .names[GRAFT_TRAINER_SIMPLETUNER] = "flux",
  .layers[GRAFT_TRAINER_DIFFUSERS] = "\\.(attn|ff|ff_context)\\.",
  .layers[GRAFT_TRAINER_SIMPLETUNER] = "\\.attn\\.",
  .is_flow = TRUE,
  .has_clip_and_t5 = TRUE,
  .sd_scripts_shift = 3,
  .onetrainer_filters = {[1] = "attn,ff\\.net,proj_mlp"},
  .embeds_guidance = TRUE,
  .diffusers_script = {"*flux*", "_flux"}, /* the later ones come first */
  .sd_scripts_relative = "chroma",
  .flavours = flavours,
};

#define SHARED_MEMBERS                                                                             \
  .name = "flux1",                                                                                 \
  .networks = {{&graft_clip_class, "text_encoder", GRAFT_NETWORK_TEXT_ENCODER, GRAFT_BF16,         \
                .comfy_prefix = "text_encoders.clip_l.transformer"},                               \
               {&graft_t5_class, "text_encoder_2", GRAFT_NETWORK_TEXT_ENCODER, GRAFT_BF16,         \
                .comfy_prefix = "text_encoders.t5xxl.transformer"},                                \
               GRAFT_FLUX1_VAE,                                                                    \
               {&graft_flux1_transformer_class, "transformer", GRAFT_NETWORK_DENOISER, GRAFT_BF16, \
                .kohya_prefix = "lora_unet"}},                                                     \
  .recognise = recognise, .targets = GRAFT_FLUX1_TARGETS,                                          \
  .outline = {"flux.?1",                                                                           \
              .layers =                                                                            \
                "transformer_blocks.#.{attn.{to_q to_k to_v to_out.0 add_q_proj add_k_proj "       \
                "add_v_proj to_add_out} {ff ff_context}.net.{0.proj 2} {norm1 "                    \
                "norm1_context}.linear} single_transformer_blocks.#.{attn.to_{q k v} proj_mlp "    \
                "proj_out norm.linear} x_embedder context_embedder proj_out norm_out.linear "      \
                "time_text_embed.{timestep guidance text}_embedder.linear_{1 2}"},                 \
  .lora = {.base_version = "flux1", .kohya_is_native = TRUE, .lists_tags = TRUE},                  \
  .variants = variants, .configure = configure, .tokenize = tokenize, .encode_text = encode_text,  \
  .describe_lora = describe_lora

const GraftFamily graft_family_flux1 = {
  SHARED_MEMBERS,
  .catalogue = catalogue,
  .extras = extras,
  .pipeline_classes = GRAFT_STRINGS("FluxPipeline"),
  .inputs = {GRAFT_LATENTS_INPUT, GRAFT_TEXT_INPUT},
  .variants_of = "FluxPipeline",
  .aliases = &aliases,
};

/* A single file comes here by its variant. */
const GraftFamily graft_family_flux1_kontext = {
  SHARED_MEMBERS,
  .catalogue = kontext_catalogue,
  .pipeline_classes = GRAFT_STRINGS("FluxKontextPipeline"),
  .inputs = {GRAFT_LATENTS_INPUT, GRAFT_TEXT_INPUT, GRAFT_REFERENCES_INPUT},
};
