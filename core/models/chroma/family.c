/* Chroma: FLUX.1 schnell without CLIP or its modulation layers, trained further with true CFG. */
#include "models/flux1/transformer.h"
#include "networks/t5.h"

#define MAX_TOKENS 512
#define HD "lodestones/Chroma1-HD"
#define BASE "lodestones/Chroma1-Base"

extern const GraftNetworkClass graft_chroma_transformer_class;

/* Chroma Radiance works on pixels, and has no such last layer. */
static gboolean
recognise(GraftConfigInference transformer, const GraftSafetensors *file,
          GraftPipelineConfig *pipeline)
{
  *pipeline = (GraftPipelineConfig){HD, .scheduler = "{'shift': 3}",
                                    .networks = {{"vae", .constants = GRAFT_FLUX1_VAE_CONSTANTS}}};
  return !graft_infer_has(transformer, "nerf_blocks.");
}

static gboolean
configure(GraftModel *model, GError **error)
{
  GraftT5 *t5 = (GraftT5 *) model->text_encoder;

  model->name = "chroma";
  model->title = "Chroma";
  model->defaults = (GraftModelDefaults){1024, .learning_rate = 1e-4, .sample_steps = 35,
                                         .guidance = 5, .shift = 1};
  model->overflows_fp16 = TRUE;
  model->text = (GraftTextSpec){t5->width, 0, 64, MAX_TOKENS, .max_tokens = MAX_TOKENS};
  t5->kept_padding = 1;
  model->latents = ((GraftVae *) model->vae)->latents;
  model->latents.multiple *= 2;
  model->latents.sampled = TRUE;
  return TRUE;
}

static const GraftCatalogueEntry catalogue[] = {
  {HD, "Chroma1-HD", N_("A smaller relative of FLUX.1 with a free licence, made to be tuned."),
   "Apache 2.0", 0, 27.5, 23.1, 19.4, 2.5},
  {0},
};

static const GraftFlavour flavours[] = {
  {NULL, "base", BASE, NULL},
  {NULL, "hd", HD, NULL},
  {0},
};

static const GraftAliases aliases = {
  .names[GRAFT_TRAINER_AI_TOOLKIT] = "chroma",
  .names[GRAFT_TRAINER_CIVITAI] = "chroma",
  .names[GRAFT_TRAINER_DIFFUSION_PIPE] = "chroma",
  .names[GRAFT_TRAINER_ONETRAINER] = "CHROMA_1",
  .names[GRAFT_TRAINER_SD_SCRIPTS] = "chroma",
  .names[GRAFT_TRAINER_SIMPLETUNER] = "chroma",
  .is_flow = TRUE,
  .has_bfl_layers = TRUE,
  .sd_scripts_shift = 3,
  .onetrainer_filters = {[1] = "attn,ff\\.net,proj_mlp"},
  .ai_toolkit_shift = 3,
  .flavours = flavours,
};

const GraftFamily graft_family_chroma = {
  .name = "chroma",
  .catalogue = catalogue,
  .pipeline_classes = GRAFT_STRINGS("ChromaPipeline"),
  .networks =
    {
      {&graft_t5_class, "text_encoder", GRAFT_NETWORK_TEXT_ENCODER, GRAFT_BF16,
       .comfy_prefix = "text_encoders.t5xxl.transformer"},
      GRAFT_FLUX1_VAE,
      {&graft_chroma_transformer_class, "transformer", GRAFT_NETWORK_DENOISER, GRAFT_BF16,
       .kohya_prefix = "lora_unet"},
    },
  .inputs = {GRAFT_LATENTS_INPUT, GRAFT_TEXT_INPUT},
  .recognise = recognise,
  .targets = GRAFT_FLUX1_TARGETS,
  .outline = {"chroma",
              .layers =
                "transformer_blocks.#.{attn.{to_q to_k to_v to_out.0 add_q_proj add_k_proj "
                "add_v_proj to_add_out} {ff ff_context}.net.{0.proj 2}} "
                "single_transformer_blocks.#.{attn.to_{q k v} proj_mlp proj_out} x_embedder "
                "context_embedder proj_out distilled_guidance_layer.{in_proj out_proj "
                "layers.#.linear_{1 2}}"},
  .lora = {"chroma/lora", "chroma", .kohya_is_native = TRUE, .lists_tags = TRUE,
           .native_only = "\\.distilled_guidance_layer\\."},
  .configure = configure,
  .aliases = &aliases,
};
