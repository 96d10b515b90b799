/* FLUX.3 Klein, base and distilled: the language model of Qwen3-VL, FLUX.2's VAE, and a transformer
 * that also edits. */
#include "models/shared-encoders.h"
#include "networks/llm.h"
#include "networks/vae.h"

#define TEXT_STEP 80 /* every text is padded to a multiple of this, and the denoiser sees that */
#define MAX_TOKENS (7 * TEXT_STEP)
#define BASE "black-forest-labs/flux-3-image-klein-base"
#define DISTILLED "black-forest-labs/flux-3-image-klein"
#define ADAPTER "SimpleTuner/flux-3-klein-image-training-assistant"
#define SCHEDULER "{'shift': 6.93}"

extern const GraftNetworkClass graft_flux3_transformer_class;

static gboolean
recognise(GraftConfigInference transformer, const GraftSafetensors *file,
          GraftPipelineConfig *pipeline)
{
  *pipeline = (GraftPipelineConfig){
    BASE,
    .scheduler = SCHEDULER,
    .networks = {{"text_encoder", .constants = "{'rope_theta': 5e6, 'num_hidden_layers': 36}"},
                 {"transformer", .constants = "{'axes_dims_rope': [32, 32, 32, 32]}"}},
  };
  return TRUE;
}

static gboolean
configure(GraftModel *model, GError **error)
{
  GraftPromptFormat format = {"<|im_start|>user\n", "<|im_end|>\n<|im_start|>assistant\n",
                              "<|im_start|>",       .keeps_padding = TRUE,
                              .pads_at_one = TRUE,  .taps = {4, 8, 12, 16, 20, 24, 28, 32}};
  gboolean distilled =
    graft_model_is_distilled(model, graft_config_flag(model->denoiser->config, "flow_map", FALSE));

  model->name = "flux3-klein";
  model->title = distilled ? "FLUX.3 Klein distilled" : "FLUX.3 Klein base";
  model->distilled = distilled ? BASE : NULL;
  model->defaults =
    (GraftModelDefaults){1024, .learning_rate = 1e-4, .sample_steps = distilled ? 16 : 50,
                         .guidance = distilled ? 1 : 3.5, .shift = 2};
  model->guidance.ignored = distilled;
  model->overflows_fp16 = TRUE;
  model->text =
    (GraftTextSpec){.step = TEXT_STEP, .capacity = MAX_TOKENS, .max_tokens = MAX_TOKENS};
  graft_flux2_configure_latents(model);
  return graft_llm_set_format((GraftLlm *) model->text_encoder, format, &model->text, error);
}

#define FLAGS (GRAFT_MODEL_EDITS | GRAFT_MODEL_GATED)

static const GraftCatalogueEntry catalogue[] = {
  {BASE, "FLUX.3 Klein base", N_("Light and recent. It also edits."), "FLUX Kommunity", FLAGS, 20.3,
   14.4, 11.1, 2.0},
  {DISTILLED, "FLUX.3 Klein",
   N_("Distilled, so a poor base. Train on FLUX.3 Klein base: its LoRAs work here too."),
   "FLUX Kommunity", FLAGS | GRAFT_MODEL_DISTILLED, 20.3, 14.4, 11.1, 2.0},
  {0},
};

static const GraftCatalogueExtras extras[] = {
  {BASE, .preview_model = DISTILLED},
  {DISTILLED, .training_adapter = ADAPTER},
  {0},
};

static const GraftFlavour flavours[] = {
  {NULL, "klein-base", BASE, NULL},
  {NULL, "klein", DISTILLED, ADAPTER},
  {0},
};

static const GraftAliases aliases = {
  .names[GRAFT_TRAINER_AI_TOOLKIT] = "flux3*",
  .names[GRAFT_TRAINER_CIVITAI] = "flux3*",
  .names[GRAFT_TRAINER_DIFFUSERS] = "*_flux3*",
  .names[GRAFT_TRAINER_SIMPLETUNER] = "flux3_image",
  .is_flow = TRUE,
  .ai_toolkit_shift = 6.93,
  .diffusers_script = {"*flux3* *flux?3*", "_flux3_klein"},
  .flavours = flavours,
};

const GraftFamily graft_family_flux3 = {
  .name = "flux3",
  .catalogue = catalogue,
  .extras = extras,
  .pipeline_classes = GRAFT_STRINGS("Flux3ModularPipeline", "Flux3DistilledModularPipeline"),
  .networks =
    {
      {&graft_llm_class, "text_encoder", GRAFT_NETWORK_TEXT_ENCODER, GRAFT_BF16,
       .comfy_prefix = GRAFT_LLM_COMFY_PREFIX},
      {&graft_vae_class, "vae", GRAFT_NETWORK_VAE, GRAFT_F32, .class_name = "AutoencoderKLFlux2"},
      {&graft_flux3_transformer_class, "transformer", GRAFT_NETWORK_DENOISER, GRAFT_BF16,
       .kohya_prefix = "lora_unet"},
    },
  .inputs = {GRAFT_LATENTS_INPUT, GRAFT_TEXT_INPUT, GRAFT_REFERENCES_INPUT},
  .scheduler = SCHEDULER,
  .recognise = recognise,
  .targets = {"\\.attn\\.", .linear = "_blocks\\.", .for_edits = "\\.image_cond\\."},
  .outline = {"flux.?3",
              .layers =
                "{mode_blocks.{image image_cond} txt_mode_blocks "
                "single_transformer_blocks}.#.{attn.{to_q to_k to_v to_out.0} ff.linear_{in "
                "out}} {early single}_stream_modulations.{image image_cond txt}.linear "
                "{timestep target_timestep}_embedder.linear_{1 2} x_embedders.{image "
                "image_cond} context_embedder norm_out.linear proj_out"},
  .lora = {"Flux.3-klein/lora", "flux_3_klein", .kohya_is_native = TRUE, .all_are_native = TRUE,
           .lists_tags = TRUE},
  .configure = configure,
  .calibrate = graft_flux2_calibrate,
  .aliases = &aliases,
};
