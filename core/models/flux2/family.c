/* FLUX.2 dev, whose text encoder is Mistral, and FLUX.2 Klein, with Qwen3. Both also edit. */
#include "models/flux2/transformer.h"
#include "models/shared-encoders.h"
#include "networks/llm.h"
#include "networks/vae.h"

#include <math.h>

#define TEXT_ROWS 512

static const GraftPromptFormat klein_format = {
  "<|im_start|>user\n", "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n", "<think>",
  .keeps_padding = TRUE, .taps = {9, 18, 27}};

/* Left is the default of the class of Mistral's tokenizer, so its config need not say so. */
static const GraftPromptFormat dev_format = {
  "<s>[SYSTEM_PROMPT]You are an AI that reasons about image descriptions. You give structured "
  "responses focusing on object relationships, object\nattribution and actions without "
  "speculation.[/SYSTEM_PROMPT][INST]",
  "[/INST]",
  "[INST]",
  "[IMG]",
  .keeps_padding = TRUE,
  .pads_left = TRUE,
  .taps = {10, 20, 30}};

/* Black Forest Labs' fit: linear in the tokens at 10 and 200 steps, and linear between those. */
static double
sampling_shift(gint64 tokens, int steps)
{
  double many = 0.00016927 * (double) tokens + 0.45666666,
         few = 8.73809524e-5 * (double) tokens + 1.89833333;
  return exp(tokens > 4300 ? many : few + (many - few) * (steps - 10) / 190);
}

static gboolean
is_large(const GraftModel *model)
{
  const GraftFlux2Transformer *transformer = (GraftFlux2Transformer *) model->denoiser;
  return transformer->heads * transformer->head_size > 3072;
}

static gboolean
is_klein(const GraftModel *model)
{
  return graft_model_has_pipeline(model, "Flux2KleinPipeline");
}

/* The distilled models are published as plain "klein". */
static const GraftVariant variants[] = {
  {"klein-base", "FLUX.2 Klein base", "(\\b|klein)base\\b", .index = "{'is_distilled': false}"},
  {"klein-distilled", "FLUX.2 Klein distilled", "(?<!un|de|de )distill", "klein",
   .index = "{'is_distilled': true}", .is_distilled = TRUE},
  {0},
};

static gboolean
recognise(GraftConfigInference transformer, const GraftSafetensors *file,
          GraftPipelineConfig *pipeline)
{
  *pipeline = (GraftPipelineConfig){
    "black-forest-labs/FLUX.2-dev",
    .index = "{'_class_name': 'Flux2Pipeline'}",
    .scheduler = "{'use_dynamic_shifting': true}",
    .networks = {{"transformer", .constants = "{'axes_dims_rope': [32, 32, 32, 32]}"},
                 {"text_encoder", .constants = "{'num_hidden_layers': 40}"}},
  };
  if (graft_config_flag(transformer.config, "guidance_embeds", FALSE))
    return TRUE;

  pipeline->tokenizers = "black-forest-labs/FLUX.2-klein-base-4B";
  pipeline->repository = graft_infer_dim(transformer, 0, "x_embedder.weight") > 3072
                           ? "black-forest-labs/FLUX.2-klein-base-9B"
                           : pipeline->tokenizers;
  pipeline->index = "{'_class_name': 'Flux2KleinPipeline'}";
  pipeline->networks[1].constants = NULL;
  return TRUE;
}

static gboolean
configure(GraftModel *model, GError **error)
{
  gboolean klein = is_klein(model), large = is_large(model);

  model->name = klein ? "flux2-klein" : "flux2-dev";
  model->title = !klein ? "FLUX.2 dev" : large ? "FLUX.2 Klein 9B" : "FLUX.2 Klein 4B";
  model->defaults = (GraftModelDefaults){1024, .learning_rate = 1e-4, .sample_steps = 28,
                                         .guidance = 4, .shift = 2};
  model->overflows_fp16 = TRUE; /* diffusers and ComfyUI both clip its streams in fp16 */
  if (klein &&
      graft_model_is_distilled(model, graft_config_flag(model->index, "is_distilled", FALSE))) {
    model->distilled =
      large ? "black-forest-labs/FLUX.2-klein-base-9B" : "black-forest-labs/FLUX.2-klein-base-4B";
    model->title = large ? "FLUX.2 Klein 9B distilled" : "FLUX.2 Klein 4B distilled";
    model->guidance.ignored = TRUE;
    model->defaults.sample_steps = 4;
    model->defaults.guidance = 1;
  }
  model->guidance.embedded = ((GraftFlux2Transformer *) model->denoiser)->embeds_guidance;
  model->text = (GraftTextSpec){.step = TEXT_ROWS, .capacity = TEXT_ROWS, .max_tokens = TEXT_ROWS};
  graft_flux2_configure_latents(model);
  return graft_llm_set_format((GraftLlm *) model->text_encoder, klein ? klein_format : dev_format,
                              &model->text, error) &&
         graft_model_use_flow(model, sampling_shift, error);
}

static void
describe_lora(const GraftModel *model, GraftTensorWriter *file)
{
  const char *variant = !is_klein(model) ? "dev" : is_large(model) ? "klein-9b" : "klein-4b";
  g_autofree char *version = g_strdelimit(g_strdup(variant), "-", '_');

  graft_tensor_writer_set(file, "modelspec.architecture", "Flux.2-%s/lora", variant);
  graft_tensor_writer_set(file, "ss_base_model_version", "flux_2_%s", version);
}

static const GraftCatalogueEntry catalogue[] = {
  {"black-forest-labs/FLUX.2-klein-base-4B", "FLUX.2 Klein 4B base",
   N_("One of the lightest of today’s models, and it also edits. A good first choice."),
   "Apache 2.0", GRAFT_MODEL_EDITS, 16.0, 11.3, 9.3, 1.8},
  {"black-forest-labs/FLUX.2-klein-base-9B", "FLUX.2 Klein 9B base",
   N_("Finer than 4B and about twice as slow. It also edits."), "FLUX Non-Commercial",
   GRAFT_MODEL_EDITS | GRAFT_MODEL_GATED, 34.7, 23.1, 20.1, 2.4},
  {"black-forest-labs/FLUX.2-dev", "FLUX.2 dev",
   N_("The largest, and by far the slowest. It also edits."), "FLUX Non-Commercial",
   GRAFT_MODEL_EDITS | GRAFT_MODEL_GATED, 113, 72.4, 66.6, 4.4},
  {"black-forest-labs/FLUX.2-klein-4B", "FLUX.2 Klein 4B",
   N_("Distilled, so a poor base. Train on Klein 4B base: its LoRAs work here too."), "Apache 2.0",
   GRAFT_MODEL_EDITS | GRAFT_MODEL_DISTILLED, 16.0, 11.3, 9.3, 1.8},
  {"black-forest-labs/FLUX.2-klein-9B", "FLUX.2 Klein 9B",
   N_("Distilled, so a poor base. Train on Klein 9B base: its LoRAs work here too."),
   "FLUX Non-Commercial", GRAFT_MODEL_EDITS | GRAFT_MODEL_GATED | GRAFT_MODEL_DISTILLED, 34.7, 23.1,
   20.1, 2.4},
  {0},
};

static const GraftCatalogueExtras extras[] = {
  {"black-forest-labs/FLUX.2-klein-base-4B", .preview_model = "black-forest-labs/FLUX.2-klein-4B"},
  {"black-forest-labs/FLUX.2-klein-base-9B", .preview_model = "black-forest-labs/FLUX.2-klein-9B"},
  {0},
};

static const GraftFlavour flavours[] = {
  {NULL, "klein-9b", "black-forest-labs/FLUX.2-klein-base-9B", NULL},
  {NULL, "klein-4b", "black-forest-labs/FLUX.2-klein-base-4B", NULL},
  {NULL, "dev", "black-forest-labs/FLUX.2-dev", NULL},
  {0},
};

static const GraftAliases aliases = {
  .names[GRAFT_TRAINER_AI_TOOLKIT] = "flux2 flux2_klein_*",
  .names[GRAFT_TRAINER_CIVITAI] = "flux2*",
  .names[GRAFT_TRAINER_DIFFUSERS] = "*_flux2*",
  .names[GRAFT_TRAINER_DIFFUSION_PIPE] = "flux2",
  .names[GRAFT_TRAINER_ONETRAINER] = "FLUX_2",
  .names[GRAFT_TRAINER_SD_SCRIPTS] = "*flux_2*",
  .names[GRAFT_TRAINER_SIMPLETUNER] = "flux2",
  .layers[GRAFT_TRAINER_SIMPLETUNER] = "\\.(to_[qkv]|to_out\\.0|to_qkv_mlp_proj)$",
  .is_flow = TRUE,
  .embeds_guidance = TRUE,
  .has_bfl_layers = TRUE,
  .diffusers_script = {"*flux2* *flux.2*", "_flux2"},
  .musubi_versions = {{"klein*base*", "klein-base"}, {"klein*", "klein-distilled"}},
  .flavours = flavours,
};

const GraftFamily graft_family_flux2 = {
  .name = "flux2",
  .catalogue = catalogue,
  .extras = extras,
  .pipeline_classes = GRAFT_STRINGS("Flux2Pipeline", "Flux2KleinPipeline"),
  .networks =
    {
      {&graft_llm_class, "text_encoder", GRAFT_NETWORK_TEXT_ENCODER, GRAFT_BF16,
       .comfy_prefix = GRAFT_LLM_COMFY_PREFIX},
      {&graft_vae_class, "vae", GRAFT_NETWORK_VAE, GRAFT_F32, .class_name = "AutoencoderKLFlux2"},
      {&graft_flux2_transformer_class, "transformer", GRAFT_NETWORK_DENOISER, GRAFT_BF16,
       .kohya_prefix = "lora_unet"},
    },
  .inputs = {GRAFT_LATENTS_INPUT, GRAFT_TEXT_INPUT, GRAFT_REFERENCES_INPUT},
  .recognise = recognise,
  .targets = {"\\.attn\\.to_(q|k|v|out|qkv_mlp_proj)\\b", .linear = "transformer_blocks\\."},
  .outline = {"flux.?2",
              .layers =
                "transformer_blocks.#.{attn.{to_q to_k to_v to_out.0 add_q_proj add_k_proj "
                "add_v_proj to_add_out} {ff ff_context}.linear_{in out}} "
                "single_transformer_blocks.#.attn.{to_qkv_mlp_proj to_out} "
                "time_guidance_embed.{timestep guidance}_embedder.linear_{1 2} "
                "{double_stream_modulation_{img txt} single_stream_modulation norm_out}.linear "
                "x_embedder context_embedder proj_out"},
  .lora = {.kohya_is_native = TRUE,
           .lokr_in_diffusers = TRUE,
           .lists_tags = TRUE,
           .native_only = "\\.time_guidance_embed\\.|_stream_modulation"},
  .variants = variants,
  .variants_of = "Flux2KleinPipeline",
  .configure = configure,
  .calibrate = graft_flux2_calibrate,
  .describe_lora = describe_lora,
  .aliases = &aliases,
};
