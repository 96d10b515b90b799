#include "options/options.h"

static const char *const toggle[] = {"auto", "on", "off", NULL};
static const char *const crops[] = {"random", "center", NULL};
static const char *const windows[] = {"random", "start", NULL};
static const char *const layouts[] = {"auto", "diffusers", "kohya", NULL};
static const char *const schedules[] = {"constant",        "linear",     "cosine",
                                        "cosine-restarts", "polynomial", NULL};
static const char *const optimizers[] = {"adamw", "adamw-8bit", "adafactor", "prodigy", NULL};
static const char *const adapters[] = {"lora", "dora", "lokr", NULL};
static const char *const maskings[] = {"auto", "on", "off", "alpha", NULL};
static const char *const caption_lines[] = {"whole", "variants", "first", NULL};
static const char *const devices[] = {"auto", "cpu", "all-cards", "cuda", NULL};
static const char *const precisions[] = {"auto", "fp32", "bf16", "fp16", NULL};
static const char *const storages[] = {"as-stored", "int8", "fp8", "nf4", NULL};

static const char *const predictions[] = {"auto", "noise", "velocity", NULL};
static const char *const timesteps[] = {"auto", "uniform", "logit-normal", "mode", NULL};
static const char *const weightings[] = {"none", "sigma-sqrt", "cosmap", NULL};

static gboolean
is_logit_normal(const GraftOptions *options)
{
  return options->overrides.timesteps == GRAFT_TIMESTEPS_AUTO ||
         options->overrides.timesteps == GRAFT_TIMESTEPS_LOGIT_NORMAL;
}

static gboolean
is_mode(const GraftOptions *options)
{
  return options->overrides.timesteps == GRAFT_TIMESTEPS_MODE;
}

static gboolean
may_shift_statically(const GraftOptions *options)
{
  return options->overrides.dynamic_shift != GRAFT_TOGGLE_ON;
}

static gboolean
may_use_gpu(const GraftOptions *options)
{
  return options->device != GRAFT_DEVICE_CPU;
}

static gboolean
is_augmenting(const GraftOptions *options)
{
  return options->flip || options->crop == GRAFT_CROP_RANDOM || options->shuffle_tags;
}

static gboolean
shuffles_tags(const GraftOptions *options)
{
  return options->shuffle_tags;
}

static gboolean
may_mask(const GraftOptions *options)
{
  return options->masking != GRAFT_MASKING_OFF;
}

static gboolean
preserves_prior(const GraftOptions *options)
{
  return options->class_images != NULL || options->class_prompt != NULL;
}

static gboolean
is_lokr(const GraftOptions *options)
{
  return options->adapter == GRAFT_ADAPTER_LOKR;
}

static gboolean
counts_steps(const GraftOptions *options)
{
  return options->epochs == 0;
}

static gboolean
trains_text_encoder(const GraftOptions *options)
{
  return options->train_text_encoder;
}

static gboolean
restarts(const GraftOptions *options)
{
  return options->schedule == GRAFT_LR_COSINE_RESTARTS;
}

static gboolean
is_polynomial(const GraftOptions *options)
{
  return options->schedule == GRAFT_LR_POLYNOMIAL;
}

static gboolean
is_like_adam(const GraftOptions *options)
{
  return options->optimizer != GRAFT_OPTIMIZER_ADAFACTOR;
}

static gboolean
is_prodigy(const GraftOptions *options)
{
  return options->optimizer == GRAFT_OPTIMIZER_PRODIGY;
}

static gboolean
has_sample_prompts(const GraftOptions *options)
{
  return options->sample_prompts[0] != NULL || options->rollouts > 0;
}

#define OPTION(key, type, field, group) \
  key, GRAFT_OPTION_##type, offsetof(GraftOptions, field), GRAFT_GROUP_##group

enum {
  TRAIN = GRAFT_FOR_TRAINING,
  SAMPLE = GRAFT_FOR_SAMPLING,
  RECIPE = GRAFT_FOR_TRAINING | GRAFT_SHAPES_RESULT,
  AUTO = GRAFT_MAY_BE_AUTO,
  FOLLOWS = GRAFT_MAY_BE_AUTO | GRAFT_FOLLOWS,
  ADVANCED = GRAFT_ADVANCED,
  LORA = GRAFT_HUB_FILE,
  PRIVATE = GRAFT_PRIVATE,
};

/* clang-format off */
const GraftOption graft_option_table[] = {
  {OPTION("model", SOURCE, model, MODEL), RECIPE | SAMPLE, "", N_("Model"),
   .help = N_("A diffusers folder, a .safetensors file, a Hugging Face id, or “practice” for the "
              "bundled model.")},
  {OPTION("text-encoder", SOURCE, text_encoder, MODEL), RECIPE | SAMPLE | ADVANCED, "",
   N_("Text encoder"),
   .help = N_("A folder, file or Hugging Face id to use instead of the model’s own text encoder.")},
  {OPTION("vae", SOURCE, vae, MODEL), RECIPE | SAMPLE | ADVANCED, "", N_("VAE"),
   .help = N_("A folder, file or Hugging Face id to use instead of the model’s own VAE.")},
  {OPTION("image-encoder", SOURCE, image_encoder, MODEL), RECIPE | SAMPLE | ADVANCED, "",
   N_("Image encoder"),
   .help = N_("For image-to-video: a folder, file or Hugging Face id to use instead of the model’s "
              "own image encoder.")},
  {OPTION("tokenizer", SOURCE, tokenizer, MODEL), RECIPE | SAMPLE | ADVANCED, "", N_("Tokenizer"),
   .help = N_("A folder or Hugging Face id with the tokenizer. A model in a single file has none, "
              "and otherwise gets its family’s from Hugging Face.")},
  {OPTION("variant", TEXT, variant, MODEL), RECIPE | SAMPLE | ADVANCED, "", N_("Variant"),
   .help = N_("Which model a file is, where its shapes cannot tell, such as klein-base or "
              "z-image-turbo. Otherwise Graft goes by its metadata and name.")},
  {OPTION("weights", CHOICE, weights, MODEL), RECIPE | SAMPLE | ADVANCED, "as-stored",
   N_("Frozen weights"),
   N_("Rounds the model’s large matrices, to save memory: int8 and fp8 take about half of bf16, "
      "nf4 just over a quarter. The converted copy is kept in the cache."), .choices = storages},
  {OPTION("clip-skip", INT, overrides.clip_skip, MODEL), RECIPE | SAMPLE | AUTO | ADVANCED, "auto",
   N_("Clip skip"),
   N_("For models with CLIP: 1 takes its last layer, 2 the one before. Auto is the model’s own."),
   .range = {1, 12}},
  {OPTION("distilled", CHOICE, overrides.distilled, MODEL), RECIPE | SAMPLE | ADVANCED, "auto",
   N_("Distilled"),
   N_("Whether the model draws in few steps, if its family has both kinds and Graft guesses "
      "wrongly."), .choices = toggle},
  {OPTION("prediction", CHOICE, overrides.prediction, MODEL), RECIPE | SAMPLE | ADVANCED, "auto",
   N_("Prediction"), N_("What a diffusion model predicts, if its files do not say so correctly."),
   .choices = predictions},
  {OPTION("zero-snr", CHOICE, overrides.zero_snr, MODEL), RECIPE | SAMPLE | ADVANCED, "auto",
   N_("Zero terminal SNR"),
   N_("Whether a diffusion model’s last timestep is pure noise, if its files do not say so."),
   .choices = toggle},

  {OPTION("images", FOLDER, images, IMAGES), TRAIN, "", N_("Pictures"),
   .help = N_("The folder of pictures. A .txt file with a picture’s name is its caption.")},
  {OPTION("subfolders", SWITCH, subfolders, IMAGES), TRAIN | ADVANCED, "on",
   N_("Include subfolders"),
   .help = N_("Also trains on the folders within the folder of pictures. Each concept has this "
              "setting for itself.")},
  {OPTION("reference-images", FOLDER, reference_images, IMAGES), TRAIN, "", N_("Source pictures"),
   .help = N_("For edits: the folder of pictures that those with the same names are made from. "
              "Several for one picture are NAME_0, NAME_1 and so on.")},
  {OPTION("prompt", TEXT, prompt, IMAGES), RECIPE | SAMPLE | PRIVATE, "", N_("Default caption"),
   .help = N_("The caption of pictures that have none.")},
  {OPTION("trigger", TEXT, trigger, IMAGES), RECIPE, "", N_("Trigger word"),
   .help = N_("Goes in front of captions that lack it, and replaces [trigger] in captions and "
              "prompts.")},
  {OPTION("text-encoding", TEXT, text_encoding, IMAGES), RECIPE | ADVANCED, "",
   N_("Text encoding"),
   .help = N_("The encoding of text files that are neither UTF-8 nor marked UTF-16, as iconv names "
              "it.")},
  {OPTION("repeats", INT, repeats, IMAGES), RECIPE | ADVANCED, "1", N_("Repeats"),
   N_("How often an epoch shows each of these pictures. A folder named like “10_name” repeats its "
      "own 10 times more."), .range = {1, GRAFT_MAX_REPEATS}},
  {OPTION("concept", LINES, concepts, IMAGES), TRAIN | GRAFT_CONCEPTS | ADVANCED, "",
   N_("More concepts"),
   .help = N_("Further folders with settings of their own, such as “cats | repeats=3 | weight=0.5 "
              "| prompt=a cat”. They also take trigger, resolutions, subfolders, masks, "
              "captions, and reference-images, which can be repeated.")},
  {OPTION("resolution", INT, resolution, IMAGES), RECIPE | SAMPLE | AUTO, "auto",
   N_("Resolution"),
   N_("The side of a square with the area that pictures are scaled to. Auto is the model’s own."),
   .range = {GRAFT_MIN_RESOLUTION, GRAFT_MAX_RESOLUTION}, .multiple = 8},
  {OPTION("resolutions", TEXT, resolutions, IMAGES), RECIPE | ADVANCED, "",
   N_("Several resolutions"),
   .help = N_("Trains every picture at each of these, such as “512, 768”. The resolution is then "
              "only that of validation pictures, and auto is the largest.")},
  {OPTION("crop", CHOICE, crop, IMAGES), RECIPE | ADVANCED, "random", N_("Crop"),
   N_("Where to cut a picture that does not quite have its bucket’s shape."), .choices = crops},
  {OPTION("flip", SWITCH, flip, IMAGES), RECIPE, "off", N_("Mirror pictures"),
   .help = N_("Shows pictures mirrored half of the time. Leave it off for faces and lettering.")},
  {OPTION("variants", INT, variants, IMAGES), RECIPE | ADVANCED, "4", N_("Variants"),
   N_("How many crops, mirrorings and orders of tags each picture has."), .range = {1, 256}, .applies = is_augmenting},
  {OPTION("caption-dropout", REAL, caption_dropout, IMAGES), RECIPE | ADVANCED, "0",
   N_("Caption dropout"), N_("The share of pictures that are shown with an empty caption."), .range = {0, 1}},
  {OPTION("caption-lines", CHOICE, caption_lines, IMAGES), RECIPE | ADVANCED, "whole",
   N_("Captions of several lines"),
   N_("Whether such a caption is one text, each line is a variant that is drawn by lot, or only its "
      "first line counts."), .choices = caption_lines},
  {OPTION("shuffle-tags", SWITCH, shuffle_tags, IMAGES), RECIPE | ADVANCED, "off",
   N_("Shuffle tags"), .help = N_("Changes the order of a caption’s parts between commas.")},
  {OPTION("keep-tags", INT, keep_tags, IMAGES), RECIPE | ADVANCED, "0", N_("Kept tags"),
   N_("How many tags stay at the front. So do the trigger word and all before “|||”."),
   .range = {0, 1000}, .applies = shuffles_tags},
  {OPTION("masked-loss", CHOICE, masking, IMAGES), RECIPE | ADVANCED, "auto", N_("Masked loss"),
   N_("Learns only where a picture’s mask is white, or with alpha, where it is opaque. Auto does "
      "so if there are masks."), .choices = maskings},
  {OPTION("masks", FOLDER, masks, IMAGES), TRAIN | ADVANCED, "", N_("Masks"),
   N_("A folder of masks with the pictures’ names. NAME-masklabel.png beside a picture needs "
      "none."), .applies = may_mask},
  {OPTION("unmasked-weight", REAL, unmasked_weight, IMAGES), RECIPE | ADVANCED, "0",
   N_("Weight outside masks"), N_("How much the black parts of a mask still count."),
   .range = {0, 1}, .applies = may_mask},

  {OPTION("frames", INT, frames, CLIPS), RECIPE | SAMPLE | AUTO, "auto", N_("Frames"),
   N_("For video models: the length of clips and samples, such as 17, 33 or 81. Auto is the "
      "model’s own, and 1 gives stills."), .range = {1, GRAFT_MAX_FRAMES}},
  {OPTION("frame-rate", REAL, frame_rate, CLIPS), RECIPE | SAMPLE | AUTO, "auto", N_("Frame rate"),
   N_("Frames a second, of clips and samples. Auto is the model’s own."), .range = {1, 240}},
  {OPTION("retime", SWITCH, retime, CLIPS), RECIPE | ADVANCED, "on", N_("Keep the speed of motion"),
   .help = N_("Drops or repeats frames to reach the frame rate. Off takes every frame of a video, "
              "which slows down those of a higher rate.")},
  {OPTION("frame-buckets", TEXT, frame_buckets, CLIPS), RECIPE | ADVANCED, "", N_("Shorter clips"),
   .help = N_("The lengths for videos that are too short, such as “9, 17”. Without any, Graft "
              "chooses them.")},
  {OPTION("clip-window", CHOICE, clip_window, CLIPS), RECIPE | ADVANCED, "random",
   N_("Part of a long video"),
   N_("Whether each variant of a video starts somewhere else, or all start at its beginning."),
   .choices = windows},

  {OPTION("cameras", TEXT, cameras, ROBOT), RECIPE, "", N_("Cameras"),
   .help = N_("For a LeRobot dataset: up to three, between commas, for the top left, bottom left "
              "and top right view, which fill in that order. Without any, Graft chooses by their names.")},
  {OPTION("state-columns", TEXT, state_columns, ROBOT), RECIPE, "", N_("State"),
   .help = N_("The columns that make up the robot’s state, between commas, each perhaps with a "
              "range such as [0:6]. Without any, it is observation.state.")},
  {OPTION("action-columns", TEXT, action_columns, ROBOT), RECIPE, "", N_("Actions"),
   .help = N_("The columns that make up an action, written in the same way. Without any, it is "
              "action.")},
  {OPTION("relative-actions", CHOICE, relative_actions, ROBOT), RECIPE, "auto",
   N_("Relative actions"),
   N_("Learns actions as offsets from the state at the start of their chunk. Auto does so for "
      "those that follow a value of the state."), .choices = toggle},
  {OPTION("instruction-template", TEXT, instruction_template, ROBOT),
   RECIPE | PRIVATE | ADVANCED, "", N_("Instruction template"),
   .help = N_("The caption of an episode, with [task] for its instruction. Without one, it "
              "describes the views as DreamZero’s captions do.")},
  {OPTION("augment", SWITCH, augment, ROBOT), RECIPE | ADVANCED, "on", N_("Vary the views"),
   .help = N_("Shifts each camera’s view a little, and changes its colours, at every step.")},

  {OPTION("class-prompt", TEXT, class_prompt, PRIOR), RECIPE | PRIVATE | ADVANCED, "",
   N_("Class prompt"),
   .help = N_("What the model should not forget, such as “a photo of a dog”. Each batch is joined "
              "by one of such pictures, which the model draws beforehand.")},
  {OPTION("class-images", FOLDER, class_images, PRIOR), TRAIN | ADVANCED, "", N_("Class pictures"),
   .help = N_("A folder of such pictures that you already have.")},
  {OPTION("class-count", INT, class_count, PRIOR), RECIPE | AUTO | ADVANCED, "auto",
   N_("Number of class pictures"),
   N_("Those that are lacking are drawn. Auto is all in the folder, or else 100."),
   .range = {1, 100000}, .applies = preserves_prior},
  {OPTION("prior-weight", REAL, prior_weight, PRIOR), RECIPE | ADVANCED, "1", N_("Prior weight"),
   N_("How much the class pictures’ loss counts."), .range = {0, 100}, .applies = preserves_prior},

  {OPTION("output", FOLDER, output, OUTPUT), TRAIN | SAMPLE, "", N_("Run folder"),
   .help = N_("Where the LoRA, its checkpoints, pictures and metrics go.")},
  {OPTION("name", TEXT, name, OUTPUT), TRAIN, "lora", N_("Name"),
   .help = N_("The LoRA’s file name, without .safetensors.")},
  {OPTION("layout", CHOICE, layout, OUTPUT), TRAIN | ADVANCED, "auto", N_("Key names"),
   N_("How the LoRA’s file names its layers. Auto is what both ComfyUI and diffusers load."),
   .choices = layouts},
  {OPTION("checkpoint-every", INT, checkpoint_every, OUTPUT), TRAIN, "250", N_("Checkpoint every"),
   N_("Steps between checkpoints. With 0, one is saved only when the run is stopped."), .range = {0, 1e8}},
  {OPTION("keep-checkpoints", INT, keep_checkpoints, OUTPUT), TRAIN | ADVANCED, "0",
   N_("Checkpoints to keep"), N_("Older ones are deleted, except the best. 0 keeps all."),
   .range = {0, 1e6}},

  {OPTION("init-lora", SOURCE, init_lora, ADAPTER), RECIPE | LORA | ADVANCED, "", N_("Start from"),
   .help = N_("A LoRA to train further: a file, a folder or a Hugging Face id. Every layer that "
              "the model runs is kept.")},
  {OPTION("training-adapter", SOURCE, training_adapter, ADAPTER), RECIPE | LORA | ADVANCED, "",
   N_("Training adapter"),
   .help = N_("A frozen LoRA that applies while training, but not to pictures or the result. Some "
              "distilled models have one.")},
  {OPTION("adapter", CHOICE, adapter, ADAPTER), RECIPE | ADVANCED, "lora", N_("Kind"),
   N_("DoRA also learns each output’s magnitude. LoKr is a Kronecker product, with smaller files. "
      "Fewer programs load these two."), .choices = adapters},
  {OPTION("layers", TEXT, layers, ADAPTER), RECIPE, "auto", N_("Layers"),
   .help = N_("Where the adapter goes: attention, linear (the transformer blocks), all "
              "(convolutions too), or a regular expression. Auto is attention, or the layers of "
              "the LoRA to start from.")},
  {OPTION("rank", INT, rank, ADAPTER), RECIPE | AUTO, "auto", N_("Rank"),
   N_("The adapter’s capacity. Its file grows in proportion. Auto is 16, or the rank of the LoRA "
      "to start from."), .range = {1, 1024}},
  {OPTION("alpha", REAL, alpha, ADAPTER), RECIPE | AUTO | ADVANCED, "auto", N_("Alpha"),
   N_("The adapter is scaled by alpha ÷ rank. Auto is the rank, or keeps the scale of the LoRA to "
      "start from."), .range = {0.001, 100000}},
  {OPTION("conv-rank", INT, conv_rank, ADAPTER), RECIPE | AUTO | ADVANCED, "auto",
   N_("Rank of convolutions"), N_("For 3×3 convolutions, if the layers include them. Auto is the rank."),
   .range = {1, 1024}},
  {OPTION("conv-alpha", REAL, conv_alpha, ADAPTER), RECIPE | AUTO | ADVANCED, "auto",
   N_("Alpha of convolutions"), N_("Auto gives them the scale of the other layers."),
   .range = {0.001, 100000}},
  {OPTION("lokr-factor", INT, lokr_factor, ADAPTER), RECIPE | AUTO | ADVANCED, "auto",
   N_("LoKr factor"),
   N_("The side of the small matrix. Smaller factors give more capacity. Auto gives the smallest "
      "file."), .range = {1, 1024}, .applies = is_lokr},
  {OPTION("dropout", REAL, dropout, ADAPTER), RECIPE | ADVANCED, "0", N_("Dropout"),
   N_("The share of the adapter’s inputs that each step leaves out."), .range = {0, 0.99}},
  {OPTION("train-text-encoder", SWITCH, train_text_encoder, ADAPTER), RECIPE | ADVANCED, "off",
   N_("Train the text encoder"),
   .help = N_("Adapts CLIP too, in models that have it. Captions are then encoded at every step.")},

  {OPTION("steps", INT, steps, TRAINING), RECIPE, "1000", N_("Steps"),
   N_("How many times the adapter is updated."), .range = {1, 1e8}, .applies = counts_steps},
  {OPTION("epochs", INT, epochs, TRAINING), RECIPE, "0", N_("Epochs"),
   N_("Sets the steps to so many passes through the pictures. With 0, the steps count."),
   .range = {0, 1e6}},
  {OPTION("batch-size", INT, batch_size, TRAINING), RECIPE, "1", N_("Batch size"),
   N_("Pictures that go through the model together."), .range = {1, 1024}},
  {OPTION("accumulate", INT, accumulate, TRAINING), RECIPE | ADVANCED, "1", N_("Accumulation"),
   N_("Batches that are averaged for one step. It takes time instead of memory."), .range = {1, 1024}},
  {OPTION("learning-rate", REAL, learning_rate, TRAINING), RECIPE | AUTO, "auto",
   N_("Learning rate"), N_("The size of each update. Auto suits the model, and is 1 for Prodigy."), .range = {0, 10}},
  {OPTION("text-encoder-rate", REAL, text_encoder_rate, TRAINING), RECIPE | FOLLOWS | ADVANCED, "auto",
   N_("Text encoder’s rate"), N_("Its learning rate. Auto is that of the rest."), .range = {0, 10},
   .applies = trains_text_encoder},
  {OPTION("schedule", CHOICE, schedule, TRAINING), RECIPE | ADVANCED, "constant", N_("Schedule"),
   N_("How the learning rate falls after the warm-up."), .choices = schedules},
  {OPTION("warmup", INT, warmup, TRAINING), RECIPE | ADVANCED, "0", N_("Warm-up"),
   N_("Steps over which the learning rate rises from 0."), .range = {0, 1e8}},
  {OPTION("cycles", INT, cycles, TRAINING), RECIPE | ADVANCED, "1", N_("Cycles"),
   N_("How often the learning rate falls from the top."), .range = {1, 1e6}, .applies = restarts},
  {OPTION("power", REAL, power, TRAINING), RECIPE | ADVANCED, "1", N_("Power"),
   N_("Above 1, the learning rate falls sooner."), .range = {0, 100}, .applies = is_polynomial},
  {OPTION("ema", REAL, ema, TRAINING), RECIPE | ADVANCED, "0", N_("Moving average"),
   N_("Validates and saves an average over the steps (EMA) with this decay, such as 0.99. 0 turns "
      "it off."), .range = {0, 0.999999}},
  {OPTION("seed", SEED, seed, TRAINING), RECIPE | SAMPLE | ADVANCED, "0", N_("Seed"),
   .help = N_("Decides every random draw. The same seed gives the same result.")},

  {OPTION("optimizer", CHOICE, optimizer, OPTIMIZER), RECIPE | ADVANCED, "adamw", N_("Optimiser"),
   N_("8-bit AdamW and Adafactor take less memory. Prodigy finds its own learning rate."),
   .choices = optimizers},
  {OPTION("beta1", REAL, beta1, OPTIMIZER), RECIPE | ADVANCED, "0.9", N_("Beta 1"),
   N_("The optimiser’s memory for gradients."), .range = {0, 0.999999}, .applies = is_like_adam},
  {OPTION("beta2", REAL, beta2, OPTIMIZER), RECIPE | ADVANCED, "0.999", N_("Beta 2"),
   N_("The optimiser’s memory for squared gradients."), .range = {0, 0.999999}, .applies = is_like_adam},
  {OPTION("epsilon", REAL, epsilon, OPTIMIZER), RECIPE | ADVANCED, "1e-08", N_("Epsilon"),
   N_("Keeps the optimiser from dividing by zero."), .range = {1e-20, 1}, .applies = is_like_adam},
  {OPTION("weight-decay", REAL, weight_decay, OPTIMIZER), RECIPE | ADVANCED, "0.01",
   N_("Weight decay"), N_("Pulls the adapter towards zero."), .range = {0, 1}},
  {OPTION("text-encoder-decay", REAL, text_encoder_decay, OPTIMIZER), RECIPE | FOLLOWS | ADVANCED,
   "auto", N_("Text encoder’s decay"), N_("Its weight decay. Auto is that of the rest."),
   .range = {0, 1}, .applies = trains_text_encoder},
  {OPTION("prodigy-coefficient", REAL, prodigy.coefficient, OPTIMIZER), RECIPE | ADVANCED, "1",
   N_("Prodigy’s coefficient"), N_("Multiplies its estimate of the step size (d_coef)."),
   .range = {0.001, 1000}, .applies = is_prodigy},
  {OPTION("prodigy-beta3", REAL, prodigy.beta3, OPTIMIZER), RECIPE | FOLLOWS | ADVANCED, "auto",
   N_("Beta 3"), N_("Prodigy’s memory for that estimate. Auto is the root of beta 2."),
   .range = {0, 0.9999999}, .applies = is_prodigy},
  {OPTION("prodigy-decouple", SWITCH, prodigy.decouple, OPTIMIZER), RECIPE | ADVANCED, "on",
   N_("Decoupled decay"), N_("Keeps the weight decay out of the gradients, as AdamW does."),
   .applies = is_prodigy},
  {OPTION("prodigy-bias-correction", SWITCH, prodigy.bias_correction, OPTIMIZER), RECIPE | ADVANCED,
   "on", N_("Bias correction"), N_("Corrects the first steps, as Adam does."), .applies = is_prodigy},
  {OPTION("prodigy-safeguard", SWITCH, prodigy.safeguard, OPTIMIZER), RECIPE | ADVANCED, "on",
   N_("Safeguard the warm-up"), N_("Keeps a warm-up from inflating the step size."),
   .applies = is_prodigy},
  {OPTION("clip-norm", REAL, clip_norm, OPTIMIZER), RECIPE | ADVANCED, "1", N_("Gradient clipping"),
   N_("Gradients with a larger norm are scaled down to this. 0 turns it off."), .range = {0, 1e6}},

  {OPTION("min-timestep", INT, overrides.min_timestep, NOISE), RECIPE | ADVANCED, "0",
   N_("Lowest timestep"), N_("Trains on no less noise than this, of 1000."), .range = {0, 999}},
  {OPTION("max-timestep", INT, overrides.max_timestep, NOISE), RECIPE | ADVANCED, "1000",
   N_("Highest timestep"), N_("Trains only on less noise than this, of 1000."), .range = {1, 1000}},
  {OPTION("noise-offset", REAL, noise_offset, NOISE), RECIPE | ADVANCED, "0", N_("Noise offset"),
   N_("Shifts each channel’s noise as a whole, which teaches very dark and very bright pictures."),
   .range = {0, 1}},
  {OPTION("min-snr", REAL, overrides.min_snr, NOISE), RECIPE | ADVANCED, "0", N_("Min-SNR gamma"),
   N_("Lowers a diffusion model’s loss where there is little noise. 5 is usual, and 0 turns it off."),
   .range = {0, 1000}},
  {OPTION("timesteps", CHOICE, overrides.timesteps, NOISE), RECIPE | ADVANCED, "auto",
   N_("Timesteps"), N_("How a flow model’s noise levels are drawn. Auto is logit-normal."),
   .choices = timesteps},
  {OPTION("logit-mean", REAL, overrides.logit_mean, NOISE), RECIPE | ADVANCED, "0",
   N_("Logit mean"), N_("Above 0 favours less noise, and below 0 more."), .range = {-10, 10},
   .applies = is_logit_normal},
  {OPTION("logit-std", REAL, overrides.logit_deviation, NOISE), RECIPE | ADVANCED, "1",
   N_("Logit deviation"), N_("How widely the noise levels spread."), .range = {0.01, 10},
   .applies = is_logit_normal},
  {OPTION("mode-scale", REAL, overrides.mode_scale, NOISE), RECIPE | ADVANCED, "1.29",
   N_("Mode scale"), N_("Above 0 favours middling noise, and below 0 the extremes."),
   .range = {-1, 1.75}, .applies = is_mode},
  {OPTION("dynamic-shift", CHOICE, overrides.dynamic_shift, NOISE), RECIPE | ADVANCED, "auto",
   N_("Shift by size"),
   N_("Trains a flow model with more noise on larger pictures. Auto does so if the model draws "
      "that way and no shift is set."), .choices = toggle},
  {OPTION("shift", REAL, overrides.shift, NOISE), RECIPE | AUTO | ADVANCED, "auto", N_("Shift"),
   N_("Above 1 trains a flow model with more noise. Auto is the model’s own."),
   .range = {0.01, 100}, .applies = may_shift_statically},
  {OPTION("weighting", CHOICE, overrides.weighting, NOISE), RECIPE | ADVANCED, "none",
   N_("Loss weighting"), N_("How a flow model’s loss is weighted by noise level."),
   .choices = weightings},
  {OPTION("embedded-guidance", REAL, embedded_guidance, NOISE), RECIPE | ADVANCED, "1",
   N_("Embedded guidance"), N_("What a model that takes guidance as an input is told in training."),
   .range = {0, 100}},

  {OPTION("device", CHOICE, device, DEVICE), TRAIN | SAMPLE | GRAFT_FOR_DOCTOR | GRAFT_NUMBERED, "auto",
   N_("Device"),
   N_("What does the arithmetic. Auto takes an NVIDIA graphics card if there is one."),
   .choices = devices},
  {OPTION("cpu-fallback", SWITCH, cpu_fallback, DEVICE), TRAIN | SAMPLE | ADVANCED, "off",
   N_("Fall back to the CPU"),
   N_("With the device on auto, uses the CPU if the GPU cannot be used, instead of stopping. "
      "That suits the practice model; others are far slower there."), .applies = may_use_gpu},
  {OPTION("replicas", INT, replicas, DEVICE), RECIPE | AUTO | ADVANCED, "auto", N_("Replicas"),
   N_("Copies of the model that train together, each on its own card with its own batch. Auto is "
      "one, or one for each card with all-cards, or for each rank under mpirun or srun."),
   .range = {1, 1024}},
  {OPTION("precision", CHOICE, precision, DEVICE), TRAIN | SAMPLE | GRAFT_FOR_DOCTOR | ADVANCED,
   "auto", N_("Precision"),
   N_("The type of the arithmetic, whatever type the weights are stored in. Auto is bf16 on a "
      "graphics card and fp32 on the processor. On an RTX 20 it is fp16, or fp32 for a model that "
      "would overflow."), .choices = precisions},
  {OPTION("int8-products", SWITCH, int8_matmul, DEVICE), TRAIN | SAMPLE | ADVANCED, "off",
   N_("8-bit products"),
   .help = N_("Multiplies by the denoiser’s frozen linear layers in 8 bits. That is less exact, "
              "and meant to be faster on an RTX card. On the processor it is slower.")},
  {OPTION("vram", REAL, vram, DEVICE), TRAIN | SAMPLE | AUTO | ADVANCED, "auto",
   N_("Graphics memory"), N_("The most to use, in GiB. Auto uses what is free."),
   .range = {1, 4096}, .applies = may_use_gpu},
  {OPTION("ram", REAL, ram, DEVICE), TRAIN | SAMPLE | AUTO | ADVANCED, "auto", N_("Memory"),
   N_("The most RAM to use, in GiB. Auto uses what is free."), .range = {0.1, 65536}},
  {OPTION("cuda-libraries", FOLDER, cuda_libraries, DEVICE),
   TRAIN | SAMPLE | GRAFT_FOR_DOCTOR | ADVANCED, "", N_("Folder with cuBLAS"),
   N_("A folder with NVIDIA’s cuBLAS library, or a ComfyUI or Python environment that has it. "
      "Needed only if Graft does not find it."),
   .applies = may_use_gpu},
  {OPTION("threads", INT, threads, DEVICE), TRAIN | SAMPLE | AUTO | ADVANCED, "auto", N_("Threads"),
   N_("Processor threads. Auto uses all. Another count may round differently."), .range = {1, 256}},
  {OPTION("cache-latents", CHOICE, cache_latents, DEVICE), TRAIN, "auto", N_("Encode pictures once"),
   N_("Keeps encoded pictures on disk, which makes steps faster. The result is the same."),
   .choices = toggle},
  {OPTION("cache-text", CHOICE, cache_text, DEVICE), TRAIN, "auto", N_("Encode captions once"),
   N_("Keeps encoded captions on disk, which frees memory. The result is the same."),
   .choices = toggle},
  {OPTION("offload-encoders", CHOICE, offload_encoders, DEVICE), TRAIN | SAMPLE, "auto",
   N_("Offload the encoders"),
   N_("Brings the text encoders and the VAE to the card only while they work."), .choices = toggle},
  {OPTION("offload-weights", CHOICE, offload_weights, DEVICE), TRAIN | SAMPLE, "auto",
   N_("Offload the model"),
   N_("Sends the model’s weights to the card as each is needed. Auto keeps there as many as fit."),
   .choices = toggle},
  {OPTION("offload-activations", CHOICE, offload_activations, DEVICE), TRAIN, "auto",
   N_("Offload activations"),
   N_("Keeps in RAM what the backward pass will need."), .choices = toggle},
  {OPTION("recompute", CHOICE, recompute, DEVICE), TRAIN, "auto", N_("Trade time for memory"),
   N_("Computes activations twice instead of keeping them. Auto does so for as few blocks as it "
      "must."), .choices = toggle},

  {OPTION("sample-prompt", LINES, sample_prompts, VALIDATION), TRAIN, "", N_("Prompts"),
   .help = N_("What to draw during training. There can be several.")},
  {OPTION("reference", LINES, references, VALIDATION), TRAIN | SAMPLE | GRAFT_PATHS | ADVANCED, "",
   N_("Pictures to edit"),
   N_("Files that each drawing starts from. Without any, a run that learns an edit uses a pair’s."),
   .applies = has_sample_prompts},
  {OPTION("rollouts", INT, rollouts, VALIDATION), TRAIN | AUTO | ADVANCED, "auto", N_("Rollouts"),
   N_("For a model of actions, in place of prompts: windows on which it predicts video and actions "
      "as on a robot. Auto is 1."), .range = {0, 8}},
  {OPTION("negative-prompt", TEXT, negative_prompt, VALIDATION), TRAIN | SAMPLE | ADVANCED, "",
   N_("Negative prompt"), N_("What guidance steers away from."), .applies = has_sample_prompts},
  {OPTION("sample-every", INT, sample_every, VALIDATION), TRAIN, "250", N_("Draw every"),
   N_("Steps between validation pictures. 0 turns them off."), .range = {0, 1e8},
   .applies = has_sample_prompts},
  {OPTION("sample-steps", INT, sample_steps, VALIDATION), TRAIN | SAMPLE | AUTO | ADVANCED, "auto",
   N_("Denoising steps"), N_("Steps for one picture. Auto suits the model."), .range = {0, 500},
   .applies = has_sample_prompts},
  {OPTION("guidance", REAL, guidance, VALIDATION), TRAIN | SAMPLE | AUTO | ADVANCED, "auto",
   N_("Guidance"), N_("How strictly pictures follow the prompt, as in the model’s own pipeline."), .range = {0, 100},
   .applies = has_sample_prompts},
  {OPTION("preview-lora", SOURCE, preview_lora, VALIDATION), TRAIN | LORA | ADVANCED, "",
   N_("LoRA for pictures"),
   N_("A LoRA that applies only to validation pictures, such as one that draws in few steps."),
   .applies = has_sample_prompts},
  {OPTION("preview-model", SOURCE, preview_model, VALIDATION), TRAIN | ADVANCED, "",
   N_("Model for pictures"),
   N_("A model of the same shape whose denoiser draws the validation pictures, such as the "
      "distilled twin. It takes memory too."), .applies = has_sample_prompts},
  {OPTION("validate-every", INT, validate_every, VALIDATION), TRAIN, "100", N_("Measure every"),
   N_("Steps between measurements of the loss at fixed noise. 0 turns them off."), .range = {0, 1e8}},
  {OPTION("hold-out", INT, hold_out, VALIDATION), RECIPE | AUTO | ADVANCED, "0", N_("Hold out"),
   N_("Images that are measured but not trained on, so that overtraining shows. Auto takes a tenth "
      "of 20 or more, up to 8, and of a robot’s episodes one from 5 on."),
   .range = {0, 10000}},

  {OPTION("stop-after", INT, stop_after, CALL), TRAIN, "0", N_("Stop after"),
   N_("Saves a checkpoint and stops after this step of the schedule."), .range = {0, 1e8}},
  {OPTION("resume", SWITCH, resume, CALL), TRAIN, "off", N_("Resume"),
   .help = N_("Continues the run in the run folder, with its options unless others are given.")},
  {OPTION("trace", FOLDER, trace, CALL), TRAIN | SAMPLE, "", N_("Trace"),
   .help = N_("Writes tensors to this folder, so that another framework can replay the work.")},
  {OPTION("profile", SWITCH, profile, CALL), TRAIN | SAMPLE, "off", N_("Profile"),
   .help = N_("Times each kind of operation, which slows a graphics card. “plan” counts them.")},
  {OPTION("install", SWITCH, install, CALL), GRAFT_FOR_DOCTOR, "off", N_("Install cuBLAS"),
   .help = N_("Downloads NVIDIA’s cuBLAS library for this user, unless a copy is found.")},
  {OPTION("benchmark", SWITCH, benchmark, CALL), GRAFT_FOR_DOCTOR, "off", N_("Benchmark"),
   .help = N_("Times this computer for about a minute, with no model.")},
  {OPTION("lora", SOURCE, lora, CALL), SAMPLE | LORA, "", N_("LoRA"),
   .help = N_("A LoRA to draw with: a file, a folder or a Hugging Face id.")},
  {OPTION("lora-strength", REAL, lora_strength, CALL), SAMPLE, "1", N_("Strength"),
   N_("Scales the LoRA’s effect."), .range = {-10, 10}},
  {0},
};
/* clang-format on */

static gboolean
is_decided_afresh(const GraftOption *option)
{
  return option->flags & GRAFT_FOLLOWS ||
         (option->group == GRAFT_GROUP_DEVICE && g_str_equal(option->fallback, "auto"));
}

guint64
graft_option_bit(const GraftOption *option)
{
  guint64 bit = is_decided_afresh(option) ? 1 : 0;

  for (const GraftOption *earlier = graft_option_table; earlier < option; earlier++)
    bit <<= is_decided_afresh(earlier) ? 1 : 0;
  return bit;
}

const char *
graft_option_group_title(GraftOptionGroup group)
{
  static const char *const titles[GRAFT_N_GROUPS] = {
    N_("Model"),          N_("Pictures"),           N_("Clips"),
    N_("Robot"),          N_("Prior preservation"), N_("Output"),
    N_("Adapter"),        N_("Training"),           N_("Optimiser"),
    N_("Noise"),          N_("Device and memory"),  N_("Validation"),
    N_("This call only"),
  };
  return _(titles[group]);
}
