#include "models/dreamzero/dreamzero.h"
#include "networks/causal-vae.h"
#include "networks/t5.h"
#include "networks/vit.h"

#include <math.h>

#define SHIFT 5
#define SAMPLE_STEPS 16

static GraftSamplerStep
sampler_step(const GraftScheduler *scheduler, int index, int count, gint64 tokens)
{
  return graft_unipc_step(index, count, SHIFT, (float) (1 - 1.0 / GRAFT_N_TIMESTEPS), 0);
}

/* With its usual number of steps, a robot saves half of them. */
static gboolean
runs_step(int index, int count)
{
  return count != SAMPLE_STEPS || "+++---+---+--+++"[index] == '+';
}

static double
bell(double sigma)
{
  return exp(-2 * pow(sigma - 0.5, 2)) - exp(-0.5);
}

/* Its mean over the levels that training meets is 1. */
static float
weigh(float timestep)
{
  double sum = 0;

  for (int level = 1; level <= GRAFT_N_TIMESTEPS; level++)
    sum += bell((double) SHIFT * level / (GRAFT_N_TIMESTEPS + (SHIFT - 1) * level));
  return (float) (MAX(bell((double) timestep / GRAFT_N_TIMESTEPS), 0) * GRAFT_N_TIMESTEPS / sum);
}

/* The denoiser's config also has the makers' own keys. */
static gboolean
configure_chunks(GraftModel *model, GError **error)
{
  GraftConfig *config = model->denoiser->config;
  GraftVideoSpec *video = &model->video;
  int chunks = graft_config_int(config, "max_chunk_size", -1, 1, GRAFT_MAX_CHUNKS);
  int multiple = model->latents.multiple;

  graft_config_require(config, "max_chunk_size", chunks > 0);
  video->chunk_frames = video->step * graft_config_int(config, "num_frame_per_block", 1, 1, 8);
  video->chunk_actions = graft_config_int(config, "num_action_per_block", 32, 1, 1024);
  video->frames = 1 + chunks * video->chunk_frames;
  video->action_width = graft_config_int(config, "action_dim", 32, 1, 1024);
  video->state_width = graft_config_int(config, "max_state_dim", 64, 1, 1024);
  video->canvas_width = graft_config_int(config, "target_video_width", 640, 16, 2048);
  video->canvas_height = graft_config_int(config, "target_video_height", 352, 16, 2048);
  ((GraftDreamZero *) model->denoiser)->hidden_width =
    graft_config_int(config, "hidden_size", 1024, 1, 16384);

  graft_config_require(config, "num_action_per_block",
                       video->chunk_actions % video->chunk_frames == 0);
  graft_config_require(config, "target_video_width", video->canvas_width % multiple == 0);
  graft_config_require(config, "target_video_height", video->canvas_height % multiple == 0);
  graft_config_require(config, "frame_seqlen",
                       graft_config_int(config, "frame_seqlen", 220, 1, 1 << 20) ==
                         (video->canvas_width / multiple) * (video->canvas_height / multiple));
  return graft_config_check(config, error);
}

static gboolean
configure(GraftModel *model, GError **error)
{
  if (!graft_wan_configure_model(model, error) || !configure_chunks(model, error))
    return FALSE;

  model->name = "dreamzero";
  model->title = "DreamZero";
  model->defaults = (GraftModelDefaults){model->video.canvas_width, .learning_rate = 1e-5,
                                         .sample_steps = SAMPLE_STEPS, .guidance = 5};
  ((GraftDreamZero *) model->denoiser)->model = model;
  ((GraftVit *) model->image_encoder)->antialias = FALSE;
  if (model->overrides.timesteps == GRAFT_TIMESTEPS_AUTO)
    model->overrides.timesteps = GRAFT_TIMESTEPS_UNIFORM;
  if (model->overrides.shift <= 0 && model->overrides.dynamic_shift != GRAFT_TOGGLE_ON)
    model->overrides.shift = SHIFT;
  model->scheduler = graft_flow_unipc_new(model->scheduler_config, &model->overrides, error);
  if (model->scheduler != NULL)
    model->scheduler->sampler_step = sampler_step;
  return model->scheduler != NULL;
}

static const GraftPolicy policy = {
  .predict = graft_dreamzero_predict,
  .weigh = weigh,
  .runs_step = runs_step,
  .negative_prompt =
    "Vibrant colors, overexposed, static, blurry details, text, subtitles, style, artwork, "
    "painting, image, still, grayscale, dull, worst quality, low quality, JPEG artifacts, ugly, "
    "mutilated, extra fingers, bad hands, bad face, deformed, disfigured, mutated limbs, fused "
    "fingers, stagnant image, cluttered background, three legs, many people in the background, "
    "walking backwards.",
  .describe = graft_dreamzero_describe,
};

static const GraftCatalogueEntry robot_catalogue[] = {
  {"GEAR-Dreams/DreamZero-AgiBot", "DreamZero AgiBot",
   N_("Drives a robot. It learns from recorded episodes, for weeks on one GPU."), "See its page",
   GRAFT_MODEL_VIDEO | GRAFT_MODEL_ROBOT | GRAFT_MODEL_MINOR, 45.8, 73.3, 42.5, 8.1},
  {0},
};

#define ATTENTION "\\.attn[12]\\.to_(q|k|v|out)\\b"

const GraftFamily graft_family_dreamzero = {
  .name = "dreamzero",
  .catalogue = robot_catalogue,
  .native_checkpoint = &graft_dreamzero_native_checkpoint,
  .policy = &policy,
  .task = "robot",
  .networks =
    {
      {&graft_umt5_class, "text_encoder", GRAFT_NETWORK_TEXT_ENCODER, .published = GRAFT_BF16},
      {&graft_causal_vae_class, "vae", GRAFT_NETWORK_VAE, GRAFT_BF16,
       .class_name = "AutoencoderKLWan"},
      {&graft_vit_class, "image_encoder", GRAFT_NETWORK_IMAGE_ENCODER, .published = GRAFT_BF16},
      {&graft_dreamzero_class, "transformer", GRAFT_NETWORK_DENOISER, GRAFT_BF16,
       .kohya_prefix = "lora_unet"},
    },
  .inputs = {GRAFT_LATENTS_INPUT,
             GRAFT_TEXT_INPUT,
             {"opening_latents", GRAFT_NETWORK_VAE, GRAFT_SOURCE_FIRST_FRAME},
             {"opening_rows", GRAFT_NETWORK_IMAGE_ENCODER, GRAFT_SOURCE_FIRST_FRAME}},
  .targets = {ATTENTION, .linear = ATTENTION "|\\.ffn\\.", .all = "\\.blocks\\.",
              .whole = "\\.(action_encoder|state_encoder|action_decoder)\\."},
  .outline = {.stated = "dreamzero"},
  .lora = {"dreamzero/lora", .native_prefix = "action_head.model.base_model.model."},
  .configure = configure,
};
