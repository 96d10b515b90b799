/* Anima: a small Qwen3 and a conditioner for the text, Qwen-Image's VAE, and the transformer of
 * Cosmos-Predict2. */
#include "models/anima/conditioner.h"
#include "models/shared-encoders.h"

#define MAX_TOKENS 512
#define BASE "circlestone-labs/Anima-Base-v1.0-Diffusers"

extern const GraftNetworkClass graft_anima_transformer_class;

/* Cosmos-Predict2 itself has no conditioner. */
static gboolean
recognise(GraftConfigInference transformer, const GraftSafetensors *file,
          GraftPipelineConfig *pipeline)
{
  *pipeline = (GraftPipelineConfig){
    BASE,
    .scheduler = "{'shift': 3}",
    .networks = {{"vae", .constants = graft_causal_vae_constants},
                 {"transformer", .constants = "{'rope_scale': [1, 4, 4]}"}},
  };
  return graft_infer_has(transformer, "llm_adapter.");
}

static gboolean
configure(GraftModel *model, GError **error)
{
  const GraftLlm *llm = (GraftLlm *) model->networks[0];
  const GraftAnimaConditioner *conditioner = (GraftAnimaConditioner *) model->networks[1];

  model->name = "anima";
  model->title = "Anima";
  model->defaults = (GraftModelDefaults){1024, .learning_rate = 1e-4, .sample_steps = 30,
                                         .guidance = 4, .shift = 1};
  model->overflows_fp16 = TRUE;
  model->text =
    (GraftTextSpec){conditioner->width, 0, 64, MAX_TOKENS, MAX_TOKENS, .is_padded = TRUE};
  graft_qwen_image_configure_latents(model);
  return graft_network_check_width(&llm->parent, llm->width, conditioner->source_width, error);
}

static GraftTokens
tokenize(const GraftModel *model, const char *text)
{
  GraftTokens tokens = graft_llm_class.tokenize(model->networks[0], &model->text, text);

  graft_anima_add_tokens((GraftAnimaConditioner *) model->networks[1], &model->text, text, &tokens);
  return tokens;
}

static GraftText
encode_text(const GraftModel *model, const GraftScope *scopes, const GraftBatchShape *shape)
{
  GraftTensor *states = graft_llm_class.encode_text(scopes[0], shape).rows;
  return (GraftText){.rows = graft_anima_condition(scopes[1], states)};
}

static const GraftCatalogueEntry catalogue[] = {
  {BASE, "Anima", N_("Small and quick. Made for anime and illustration, and it knows tags."),
   "CircleStone Non-Commercial", 0, 5.6, 6.2, 4.6, 1.1},
  {0},
};

static const GraftFlavour flavours[] = {
  {NULL, "preview-3", "CalamitousFelicitousness/Anima-Preview-3-sdnext-diffusers", NULL},
  {NULL, "release", BASE, NULL},
  {NULL, "base-v1.0", BASE, NULL},
  {0},
};

static const GraftAliases aliases = {
  .names[GRAFT_TRAINER_AI_TOOLKIT] = "anima",
  .names[GRAFT_TRAINER_CIVITAI] = "anima",
  .names[GRAFT_TRAINER_DIFFUSION_PIPE] = "anima",
  .names[GRAFT_TRAINER_ONETRAINER] = "ANIMA",
  .names[GRAFT_TRAINER_SD_SCRIPTS] = "anima_* *_anima anima-lora",
  .names[GRAFT_TRAINER_SIMPLETUNER] = "anima",
  .layers[GRAFT_TRAINER_SD_SCRIPTS] = "attention-mlp",
  .is_flow = TRUE,
  .sd_scripts_sampling = "sigmoid",
  .onetrainer_filters = {[1] = "attn1,attn2,ff"},
  .ai_toolkit_shift = 3,
  .flavours = flavours,
};

const GraftFamily graft_family_anima = {
  .name = "anima",
  .catalogue = catalogue,
  .pipeline_classes = GRAFT_STRINGS("AnimaModularPipeline"),
  .networks =
    {
      {&graft_llm_class, "text_encoder", GRAFT_NETWORK_TEXT_ENCODER, GRAFT_BF16,
       .comfy_prefix = GRAFT_LLM_COMFY_PREFIX},
      {&graft_anima_conditioner_class, "text_conditioner", GRAFT_NETWORK_TEXT_ENCODER, GRAFT_BF16,
       .comfy_prefix = "diffusion_model.llm_adapter", .tokenizer = "t5_tokenizer"},
      GRAFT_QWEN_IMAGE_VAE,
      {&graft_anima_transformer_class, "transformer", GRAFT_NETWORK_DENOISER, GRAFT_BF16,
       .kohya_prefix = "lora_unet"},
    },
  .inputs = {GRAFT_LATENTS_INPUT, GRAFT_TEXT_INPUT},
  .recognise = recognise,
  .targets = {"\\.attn[12]\\.", .linear = "\\.transformer_blocks\\.",
              .attention_mlp = "\\.(attn[12]|ff)\\."},
  .outline = {"^anima\\b",
              .layers =
                "transformer_blocks.#.{attn{1 2}.{to_q to_k to_v to_out.0} ff.net.{0.proj 2} "
                "norm{1 2 3}.linear_{1 2}} patch_embed.proj {time_embed.t_embedder "
                "norm_out}.linear_{1 2} proj_out"},
  .lora = {"anima/lora", "anima", .kohya_is_native = TRUE, .all_are_native = TRUE,
           .lists_tags = TRUE},
  .configure = configure,
  .tokenize = tokenize,
  .encode_text = encode_text,
  .aliases = &aliases,
};
