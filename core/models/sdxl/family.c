/* Stable Diffusion XL: two CLIPs, the 2D VAE, and a UNet that also knows the image's size. */
#include "base/array.h"
#include "models/model.h"
#include "networks/clip.h"
#include "networks/unet.h"

#define MAX_CHUNKS 3 /* that a caption is cut into, each as long as CLIP takes */

static gboolean
recognise(GraftConfigInference unet, const GraftSafetensors *file, GraftPipelineConfig *pipeline)
{
  /* These two mark models of the same shape that are trained for another kind of diffusion. */
  if (!graft_infer_has(unet, "add_embedding.linear_1.") ||
      graft_safetensors_find(file, "edm_mean") != NULL ||
      graft_safetensors_find(file, "edm_vpred.sigma_max") != NULL)
    return FALSE;

  graft_infer_set_dim(unet, "projection_class_embeddings_input_dim", 1,
                      "add_embedding.linear_1.weight");
  graft_unet_assume_head_size(unet, 64);
  *pipeline = (GraftPipelineConfig){
    "stabilityai/stable-diffusion-xl-base-1.0",
    .scheduler = graft_unet_file_scheduler(file, graft_unet_file_predicts_velocity(file, FALSE)),
    .networks = {{"text_encoder", .prefix = "conditioner.embedders.0."},
                 {"text_encoder_2", "{'hidden_act': 'gelu'}", "conditioner.embedders.1."},
                 {"vae", "{'scaling_factor': 0.13025}", "first_stage_model."},
                 {"unet", .constants = "{'addition_embed_type': 'text_time', 'sample_size': 128,"
                                       " 'use_linear_projection': true}"}},
  };
  return TRUE;
}

static gboolean
configure(GraftModel *model, GError **error)
{
  GraftClip *first = (GraftClip *) model->networks[0], *second = (GraftClip *) model->networks[1];
  GraftUnet *unet = (GraftUnet *) model->denoiser;
  int positions = unet->unmasked_rows = first->positions, pooled = second->projected_width;
  int skip = model->overrides.clip_skip =
    model->overrides.clip_skip > 0 ? model->overrides.clip_skip : 2;

  graft_config_require(second->parent.config, "max_position_embeddings",
                       second->positions == positions);
  graft_config_require(unet->parent.config, "addition_embed_type", unet->added_width > 0);
  graft_config_require(unet->parent.config, "projection_class_embeddings_input_dim",
                       unet->added_width == pooled + GRAFT_N_TIME_IDS * unet->size_channels);
  if (!graft_clip_skip(first, skip, error) || !graft_clip_skip(second, skip, error) ||
      !graft_config_check(second->parent.config, error) ||
      !graft_config_check(unet->parent.config, error))
    return FALSE;

  model->name = "sdxl";
  model->title = "Stable Diffusion XL";
  model->takes_clip_skip = TRUE;
  model->text = (GraftTextSpec){first->layers.width + second->layers.width, pooled, positions,
                                MAX_CHUNKS * positions, .max_tokens = MAX_CHUNKS * (positions - 2)};
  model->guidance.zero_negative =
    graft_config_flag(model->index, "force_zeros_for_empty_prompt", TRUE);
  model->latents = ((GraftVae *) model->vae)->latents;
  model->latents.sampled = TRUE;
  model->defaults = (GraftModelDefaults){graft_unet_resolution(unet, &model->latents),
                                         .learning_rate = 1e-4, .sample_steps = 25, .guidance = 5};
  model->scheduler = graft_ddpm_new(model->scheduler_config, &model->overrides, error);
  return model->scheduler != NULL;
}

/* The ids are the first encoder's chunks, then the second's. */
static GraftTokens
tokenize(const GraftModel *model, const char *text)
{
  const GraftClip *first = (GraftClip *) model->networks[0],
                  *second = (GraftClip *) model->networks[1];
  g_autoptr(GArray) first_ids = graft_clip_tokenizer_encode(first->tokenizer, text);
  g_autoptr(GArray) second_ids = graft_clip_tokenizer_encode(second->tokenizer, text);
  int wanted = (int) MAX(first_ids->len, second_ids->len), positions = model->text.step;
  int chunks = (int) CLAMP(graft_divide_up(wanted, positions - 2), 1, MAX_CHUNKS);
  GraftTokens tokens = {g_array_new(FALSE, FALSE, sizeof(gint32)), .wanted = wanted,
                        .length = chunks * positions};

  graft_clip_add_chunks(first, tokens.ids, first_ids, chunks);
  graft_clip_add_chunks(second, tokens.ids, second_ids, chunks);
  return tokens;
}

/* Row @index of an input that has as many chunks for each text. A text with fewer repeats its last,
 * which the denoiser does not see. */
static void
fill_ids(const GraftConditions *conditions, int index, void *values, gint64 positions)
{
  gint64 chunks = conditions->shape.text_capacity / positions;
  const GraftTokens *tokens = &conditions->tokens[index / chunks];
  gint64 first = MIN(index % chunks * positions, tokens->length - positions);

  if (conditions->network != conditions->model->text_encoder)
    first += tokens->length;
  memcpy(values, &g_array_index(tokens->ids, gint32, first), positions * sizeof(gint32));
}

/* The pooled vector is the state at the first chunk's end token. */
static void
fill_end(const GraftConditions *conditions, int sample, void *values, gint64 count)
{
  const GraftTokens *tokens = &conditions->tokens[sample];

  graft_clip_mark_end(conditions->network, &g_array_index(tokens->ids, gint32, tokens->length),
                      values, count);
}

static GraftText
encode_text(const GraftModel *model, const GraftScope *scopes, const GraftBatchShape *shape)
{
  gint64 batch = shape->batch, capacity = shape->text_capacity;
  GraftShape chunks = GRAFT_SHAPE(batch * capacity / model->text.step, model->text.step);
  GraftTensor *ids = graft_derived(scopes[0], "ids", GRAFT_I32, chunks, fill_ids);
  GraftTensor *rows = graft_clip_encode(scopes[0], ids);

  ids = graft_derived(scopes[1], "second_ids", GRAFT_I32, chunks, fill_ids);

  GraftTensor *more = graft_clip_encode(scopes[1], ids);
  GraftTensor *ends =
    graft_derived(scopes[1], "ends", GRAFT_I32, GRAFT_SHAPE(batch, capacity), fill_end);
  GraftTensor *pooled =
    graft_linear_unbiased(graft_in(scopes[1], "text_projection"),
                          graft_clip_pool(scopes[1], more, ends), model->text.pooled_width);

  rows = graft_op_concat(rows, more);
  return (GraftText){graft_op_tokens(rows, 0, GRAFT_SHAPE(batch, capacity, model->text.width)),
                     pooled};
}

static void
describe_step(const GraftModel *model, const GraftConditions *conditions, GraftTensorWriter *file)
{
  float *ids = graft_tensor_writer_add_new(
    file, GRAFT_SHAPE(conditions->shape.batch, GRAFT_N_TIME_IDS), "time_ids");

  for (int i = 0; i < conditions->shape.batch * GRAFT_N_TIME_IDS; i++)
    graft_fill_time_ids(conditions, i, ids + i, 1);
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

static const GraftCatalogueEntry catalogue[] = {
  {"stabilityai/stable-diffusion-xl-base-1.0", "Stable Diffusion XL",
   N_("Older and lighter, with a great many community models that its LoRAs suit."),
   "CreativeML OpenRAIL++-M", 0, 13.9, 14.6, 6.7, 2.8},
  {0},
};

static const GraftFlavour flavours[] = {
  {NULL, "base-1.0", "stabilityai/stable-diffusion-xl-base-1.0", NULL},
  {0},
};

static const GraftAliases aliases = {
  .names[GRAFT_TRAINER_AI_TOOLKIT] = "sdxl xl ssd vega",
  .names[GRAFT_TRAINER_CIVITAI] = "sdxl pony illustrious",
  .names[GRAFT_TRAINER_DIFFUSERS] = "*_sdxl.py",
  .names[GRAFT_TRAINER_DIFFUSION_PIPE] = "sdxl",
  .names[GRAFT_TRAINER_ONETRAINER] = "STABLE_DIFFUSION_XL*",
  .names[GRAFT_TRAINER_SD_SCRIPTS] = "sdxl*",
  .names[GRAFT_TRAINER_SIMPLETUNER] = "sdxl",
  .has_two_clips = TRUE,
  .sd_scripts_flag = "sdxl",
  .diffusers_script = {"*xl*", "_sdxl"},
  .flavours = flavours,
};

/* Native names count the stages through the whole UNet, so they differ in one with other levels or
 * fewer layers in each. The widths show the levels, and the last layer of any level their number.
 */
static gboolean
has_published_blocks(const GraftModel *outline)
{
  gboolean needs_count = FALSE, shows_count = FALSE;

  GRAFT_FOR_EACH (const GraftLayer, layer, outline->layers) {
    g_auto(GStrv) parts = g_strsplit(layer->path, ".", 6); /* unet.up_blocks.0.attentions.2.… */
    gboolean rises = g_str_equal(parts[1], "up_blocks");

    if (layer->shape.rank == 0 || (!rises && !g_str_equal(parts[1], "down_blocks")))
      continue;

    int block = *parts[2] - '0', width = 320 << (rises ? 2 - block : block);
    if (layer->shape.dims[0] !=
        (g_str_has_suffix(layer->path, ".ff.net.0.proj") ? 8 * width : width))
      return FALSE;
    needs_count |= block > 0 || g_str_has_suffix(parts[3], "samplers");
    shows_count |= *parts[4] == (rises ? '2' : '1');
  }
  return shows_count || !needs_count;
}

const GraftFamily graft_family_sdxl = {
  .name = "sdxl",
  .catalogue = catalogue,
  .pipeline_classes = GRAFT_STRINGS("StableDiffusionXLPipeline"),
  .networks =
    {
      {&graft_clip_class, "text_encoder", GRAFT_NETWORK_TEXT_ENCODER, GRAFT_F32, "lora_te1",
       .comfy_prefix = "text_encoders.clip_l.transformer"},
      {&graft_clip_class, "text_encoder_2", GRAFT_NETWORK_TEXT_ENCODER, GRAFT_F32, "lora_te2",
       .comfy_prefix = "text_encoders.clip_g.transformer"},
      {&graft_vae_class, "vae", GRAFT_NETWORK_VAE, GRAFT_F32, .class_name = "AutoencoderKL"},
      {&graft_unet_class, "unet", GRAFT_NETWORK_DENOISER, GRAFT_F32, .kohya_prefix = "lora_unet"},
    },
  .inputs = {GRAFT_LATENTS_INPUT, GRAFT_TEXT_INPUT},
  .recognise = recognise,
  .targets = GRAFT_UNET_TARGETS,
  .outline = {"stable.diffusion.xl|sdxl",
              .layers = GRAFT_UNET_LAYERS(
                "{0 1 2}", "down_blocks.{1 2}.attentions.{0 1} up_blocks.{0 1}.attentions.{0 1 2}",
                "#") " add_embedding.linear_{1 2}",
              "{'block_out_channels': [320, 640, 1280]}", .is_evident = has_published_blocks},
  .lora = {.prefers_kohya = TRUE, .kohya_is_native = TRUE, .lists_tags = TRUE},
  .configure = configure,
  .tokenize = tokenize,
  .encode_text = encode_text,
  .describe_step = describe_step,
  .describe_lora = describe_lora,
  .aliases = &aliases,
};
