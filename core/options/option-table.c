#include "options/options.h"

static const char *const toggle[] = {"auto", "on", "off", NULL};
static const char *const crops[] = {"random", "center", "subject", NULL};
static const char *const axes[] = {"checkpoint", "strength", "prompt", "seed", "run", "none", NULL};
static const char *const windows[] = {"random", "start", NULL};
static const char *const layouts[] = {"auto", "diffusers", "kohya", NULL};
static const char *const programs[] = {"auto", "comfyui", "diffusers", "webui", NULL};
static const char *const schedules[] = {"constant",        "linear",     "cosine",
                                        "cosine-restarts", "polynomial", NULL};
static const char *const adapters[] = {"lora", "dora", "lokr", NULL};
static const char *const maskings[] = {"auto", "on", "off", "alpha", NULL};
static const char *const caption_lines[] = {"whole", "variants", "first", NULL};
static const char *const devices[] = {"auto", "cpu", "all-cards", "cuda", NULL};
static const char *const precisions[] = {"auto", "fp32", "bf16", "fp16", NULL};
static const char *const storages[] = {"as-stored", "int8", "fp8", "nf4", NULL};
static const char *const goals[] = {"general", "character", "style", "product", "subject", NULL};

static const char *const predictions[] = {"auto", "noise", "velocity", NULL};
static const char *const timesteps[] = {"auto", "uniform", "logit-normal", "mode", NULL};
static const char *const weightings[] = {"none", "sigma-sqrt", "cosmap", NULL};

/* clang-format off */

/* When an option has any effect. */
#define CONDITION(name, test) static gboolean name(const GraftOptions *o) { return test; }

CONDITION(is_logit_normal, o->overrides.timesteps == GRAFT_TIMESTEPS_AUTO ||
                           o->overrides.timesteps == GRAFT_TIMESTEPS_LOGIT_NORMAL)
CONDITION(is_mode, o->overrides.timesteps == GRAFT_TIMESTEPS_MODE)
CONDITION(may_shift_statically, o->overrides.dynamic_shift != GRAFT_TOGGLE_ON)
CONDITION(may_use_gpu, o->device != GRAFT_DEVICE_CPU)
CONDITION(is_augmenting, o->flip || o->crop != GRAFT_CROP_CENTER || o->shuffle_tags)
CONDITION(shuffles_tags, o->shuffle_tags)
CONDITION(may_mask, o->masking != GRAFT_MASKING_OFF)
CONDITION(preserves_prior, graft_options_have_regularisation(o))
CONDITION(is_lokr, o->adapter == GRAFT_ADAPTER_LOKR)
CONDITION(counts_steps, o->epochs == 0)
CONDITION(saves_by_steps, o->checkpoint_epochs == 0)
CONDITION(validates_by_steps, o->validate_epochs == 0)
CONDITION(trains_text_encoder, o->train_text_encoder)
CONDITION(restarts, o->schedule == GRAFT_LR_COSINE_RESTARTS)
CONDITION(is_polynomial, o->schedule == GRAFT_LR_POLYNOMIAL)
CONDITION(is_like_adam, graft_optimizers[o->optimizer].decay_rate == 0)
CONDITION(is_prodigy, o->optimizer == GRAFT_OPTIMIZER_PRODIGY)
CONDITION(has_sample_prompts, o->sample_prompts[0] != NULL || o->rollouts > 0)
CONDITION(samples_by_steps, has_sample_prompts(o) && o->sample_epochs == 0)

#define OPTION(key, type, field, group) \
  key, GRAFT_OPTION_##type, offsetof(GraftOptions, field), GRAFT_GROUP_##group

enum {
  TRAIN = GRAFT_FOR_TRAINING,
  GRID = GRAFT_FOR_GRID,
  ONE_SAMPLE = GRAFT_FOR_SAMPLING,
  SAMPLE = ONE_SAMPLE | GRID,
  DOCTOR = GRAFT_FOR_DOCTOR,
  CAPTION = GRAFT_FOR_CAPTIONING,
  MASK = GRAFT_FOR_MASKING,
  SCORE = GRAFT_FOR_SCORING,
  EMBED = GRAFT_FOR_MASKING | GRAFT_FOR_REVIEW | SCORE,
  VISION = CAPTION | EMBED,
  CONVERT = GRAFT_FOR_IMPORT | GRAFT_FOR_EXPORT,
  EDIT = GRAFT_FOR_LORA_EDITS,
  PACKAGE = GRAFT_FOR_LORA_EXPORT,
  SAVE = EDIT | PACKAGE,
  TOOLS = GRAFT_FOR_LORA_INFO | SAVE,
  RECIPE = GRAFT_FOR_TRAINING | GRAFT_SHAPES_RESULT,
  AUTO = GRAFT_MAY_BE_AUTO,
  FOLLOWS = GRAFT_MAY_BE_AUTO | GRAFT_FOLLOWS,
  ADVANCED = GRAFT_ADVANCED,
  LORA = GRAFT_HUB_FILE,
  PRIVATE = GRAFT_PRIVATE,
};

const GraftOption graft_option_table[] = {
  {OPTION("model", SOURCE, model, MODEL), RECIPE | SAMPLE | TOOLS, "", N_("Base model"),
   N_("The base model is a diffusers folder, a .safetensors file, a Hugging Face id, or "
      "“practice” for the bundled model."),
   .aliases = "pretrained_model_name_or_path dit name_or_path base_model_name checkpoint_path "
              "diffusers_path"},
  {OPTION("text-encoder", SOURCE, text_encoder, MODEL), RECIPE | SAMPLE | ADVANCED, "",
   N_("Text encoder"),
   N_("A text encoder to use instead of the model’s own. Give a folder, a file or a Hugging Face "
      "id."), .aliases = "t5 te_name_or_path text_encoder_path llm_path"},
  {OPTION("text-encoder-2", SOURCE, text_encoder_2, MODEL), RECIPE | SAMPLE | ADVANCED, "",
   N_("Second text encoder"),
   N_("A second text encoder to use instead of the model’s own, such as a T5 beside a CLIP. Give a "
      "folder, a file or a Hugging Face id."), .aliases = "t5xxl t5_path"},
  {OPTION("vae", SOURCE, vae, MODEL), RECIPE | SAMPLE | ADVANCED, "", N_("VAE"),
   N_("A VAE to use instead of the model’s own. Give a folder, a file or a Hugging Face id."),
   .aliases = "vae_path pretrained_vae_model_name_or_path"},
  {OPTION("image-encoder", SOURCE, image_encoder, MODEL), RECIPE | SAMPLE | ADVANCED, "",
   N_("Image encoder"),
   N_("An image encoder (CLIP vision) to use instead of an image-to-video model’s own. Give a "
      "folder, a file or a Hugging Face id."), .aliases = "clip"},
  {OPTION("tokenizer", SOURCE, tokenizer, MODEL), RECIPE | SAMPLE | ADVANCED, "", N_("Tokenizer"),
   N_("The tokenizer’s folder or Hugging Face id. A single-file model has none, so without this "
      "Graft downloads its family’s from Hugging Face."), .aliases = "tokenizer_name"},
  {OPTION("variant", TEXT, variant, MODEL), RECIPE | SAMPLE | ADVANCED, "", N_("Model variant"),
   N_("The model variant, such as a base or a distilled one, where the file’s shapes cannot "
      "tell. Without it, Graft goes by the file’s metadata and name."),
   .aliases = "model_version model_flavour"},
  {OPTION("weights", CHOICE, weights, MODEL), RECIPE | SAMPLE | ADVANCED, "as-stored",
   N_("Quantisation"),
   N_("Quantisation stores the base model’s large weights in fewer bits, to save memory. int8 "
      "and fp8 take about half of bf16, and nf4 just over a quarter. The quantised copy is kept "
      "in the cache."), .choices = storages,
   .aliases = "fp8_base quantize qtype weight_dtype base_model_precision transformer_dtype"},
  {OPTION("clip-skip", INT, overrides.clip_skip, MODEL), RECIPE | SAMPLE | AUTO | ADVANCED, "auto",
   N_("Clip skip"),
   N_("Clip skip chooses the layer of CLIP that conditions the model: 1 is the last, and 2 the "
      "one before. Auto is the model’s own."), .range = {1, 12},
   .aliases = "text_encoder_layer_skip"},
  {OPTION("distilled", CHOICE, overrides.distilled, MODEL), RECIPE | SAMPLE | ADVANCED, "auto",
   N_("Distilled model"),
   N_("A distilled (turbo) model generates in few steps. Set this only if its family has both "
      "kinds and Graft guesses wrongly."), .choices = toggle},
  {OPTION("prediction", CHOICE, overrides.prediction, MODEL), RECIPE | SAMPLE | ADVANCED, "auto",
   N_("Prediction type"),
   N_("The prediction type of a diffusion model is noise (epsilon) or velocity (v-prediction). "
      "Set it only if the model’s files have it wrong."), .choices = predictions,
   .aliases = "v_parameterization prediction_type is_v_pred v_pred force_v_prediction"},
  {OPTION("zero-snr", CHOICE, overrides.zero_snr, MODEL), RECIPE | SAMPLE | ADVANCED, "auto",
   N_("Zero terminal SNR"),
   N_("Zero terminal SNR makes a diffusion model’s last timestep pure noise. Set it only if the "
      "model’s files do not say so."), .choices = toggle,
   .aliases = "zero_terminal_snr rescale_noise_scheduler_to_zero_terminal_snr"},

  {OPTION("images", FOLDER, images, IMAGES), TRAIN | VISION, "", N_("Dataset folder"),
   N_("The dataset folder has the training images. A .txt file with the same name as an image is "
      "its caption."),
   .aliases = "train_data_dir image_dir image_directory instance_data_dir folder_path "
              "dataset_path"},
  {OPTION("subfolders", SWITCH, subfolders, IMAGES), TRAIN | VISION | ADVANCED, "on",
   N_("Include subfolders"),
   N_("Subfolders of the dataset folder are trained on too. Each concept has this setting for "
      "itself."), .aliases = "include_subdirectories"},
  {OPTION("reference-images", FOLDER, reference_images, IMAGES), TRAIN, "", N_("Reference images"),
   N_("Reference (control) images are the inputs for training an edit. Each is in this folder, "
      "named like its target image. Name several for one target NAME_0, NAME_1 and so on."),
   .aliases = "control_path control_directory"},
  {OPTION("prompt", TEXT, prompt, IMAGES), RECIPE | SAMPLE | PRIVATE, "", N_("Default caption"),
   N_("The default caption is used for images that have no caption of their own."),
   .aliases = "instance_prompt class_tokens default_caption"},
  {OPTION("trigger", TEXT, trigger, IMAGES), RECIPE | PACKAGE, "", N_("Trigger word"),
   N_("The trigger word is put in front of captions that lack it. It also replaces [trigger] in "
      "captions and prompts."), .aliases = "trigger_word caption_prefix"},
  {OPTION("text-encoding", TEXT, text_encoding, IMAGES),
   RECIPE | GRAFT_FOR_IMPORT | CAPTION | ADVANCED, "",
   N_("Text file encoding"),
   .help = N_("The encoding of text files that are neither UTF-8 nor marked as UTF-16. Give the "
              "name that iconv uses, such as windows-1252.")},
  {OPTION("repeats", INT, repeats, IMAGES), RECIPE | ADVANCED, "1", N_("Repeats"),
   N_("Repeats are the number of times that each image is used in an epoch. A folder named like "
      "“10_name” multiplies the repeats of its images by 10."), .range = {1, GRAFT_MAX_REPEATS},
   .aliases = "num_repeats dataset_repeats balancing"},
  {OPTION("concept", LINES, concepts, IMAGES), TRAIN | GRAFT_CONCEPTS | ADVANCED, "",
   N_("Concepts"),
   N_("Concepts are further dataset folders with their own settings, such as “cats | repeats=3 | "
      "weight=0.5 | prompt=a cat”. They also take trigger, resolutions, subfolders, masks, "
      "captions and any number of reference-images. “enabled=off” leaves one out, and "
      "“type=regularisation” makes it one of regularisation images."),
   .aliases = "subsets concepts concept_file_name"},
  {OPTION("resolution", INT, resolution, IMAGES), RECIPE | SAMPLE | AUTO, "auto", N_("Resolution"),
   N_("The resolution of training and of samples. Images are scaled to aspect ratio buckets with "
      "the area of a square of this side. Auto is the model’s own."),
   .range = {GRAFT_MIN_RESOLUTION, GRAFT_MAX_RESOLUTION}, .multiple = 8,
   .aliases = "max_resolution"},
  {OPTION("resolutions", TEXT, resolutions, IMAGES), RECIPE | ADVANCED, "", N_("Multi-resolution"),
   .help = N_("Multi-resolution training uses every image at each of these resolutions, such as "
              "“512, 768”. The resolution option then applies only to samples, and auto there "
              "is the largest.")},
  {OPTION("crop", CHOICE, crop, IMAGES), RECIPE | ADVANCED, "subject", N_("Crop"),
   N_("The crop is random or central, for an image that does not quite have its bucket’s aspect "
      "ratio. “subject” is random, but keeps what the image’s mask covers."), .choices = crops, .aliases = "random_crop center_crop enable_crop_jitter"},
  {OPTION("flip", SWITCH, flip, IMAGES), RECIPE, "off", N_("Flip augmentation"),
   N_("Flip augmentation mirrors images half of the time. Leave it off for faces and lettering."),
   .aliases = "flip_aug flip_x random_flip enable_random_flip"},
  {OPTION("variants", INT, variants, IMAGES), RECIPE | ADVANCED, "4", N_("Augmentation variants"),
   N_("The number of augmented variants of each image. Each has its own crop, flip and order of "
      "tags."), .range = {1, 256}, .applies = is_augmenting,
   .aliases = "image_variations text_variations cache_shuffle_num"},
  {OPTION("caption-dropout", REAL, caption_dropout, IMAGES), RECIPE | ADVANCED, "0",
   N_("Caption dropout"),
   N_("Caption dropout is the probability that an image is trained with an empty caption. Values "
      "up to 0.1 are usual."), .range = {0, 1},
   .aliases = "caption_dropout_rate caption_dropout_probability"},
  {OPTION("caption-lines", CHOICE, caption_lines, IMAGES), RECIPE | ADVANCED, "whole",
   N_("Multi-line captions"),
   N_("A multi-line caption is used as one text (whole), as one random line each time "
      "(variants), or as its first line only (first)."), .choices = caption_lines,
   .aliases = "enable_wildcard disable_multiline_split"},
  {OPTION("shuffle-tags", SWITCH, shuffle_tags, IMAGES), RECIPE | ADVANCED, "off",
   N_("Shuffle caption"),
   N_("Shuffling puts the comma-separated tags of a caption in a random order."),
   .aliases = "shuffle_caption shuffle_tokens enable_tag_shuffling"},
  {OPTION("keep-tags", INT, keep_tags, IMAGES), RECIPE | ADVANCED, "0", N_("Keep tokens"),
   N_("This many tags stay at the front of a shuffled caption. So do the trigger word and "
      "everything before “|||”."), .range = {0, 1000}, .applies = shuffles_tags,
   .aliases = "keep_tokens keep_tags_count"},
  {OPTION("masked-loss", CHOICE, masking, IMAGES), RECIPE | ADVANCED, "auto", N_("Masked loss"),
   N_("Masked loss trains only where an image’s mask is white or, with alpha, where the image is "
      "opaque. Auto turns it on if there are masks."), .choices = maskings,
   .aliases = "alpha_mask masked_training"},
  {OPTION("masks", FOLDER, masks, IMAGES), TRAIN | SCORE | ADVANCED, "", N_("Mask folder"),
   N_("The mask folder has masks with the same names as the images. Masks named "
      "NAME-masklabel.png beside the images are found without it."), .applies = may_mask,
   .aliases = "conditioning_data_dir mask_path"},
  {OPTION("unmasked-weight", REAL, unmasked_weight, IMAGES), RECIPE | ADVANCED, "0",
   N_("Unmasked weight"),
   N_("The unmasked weight is how much the black parts of a mask still count in the loss."),
   .range = {0, 1}, .applies = may_mask, .aliases = "mask_min_value"},

  {OPTION("frames", INT, frames, CLIPS), RECIPE | SAMPLE | AUTO, "auto", N_("Frames"),
   N_("The number of frames in a video model’s clips and samples, such as 17, 33 or 81. Auto is "
      "the model’s own, and 1 gives still images."), .range = {1, GRAFT_MAX_FRAMES},
   .aliases = "num_frames target_frames"},
  {OPTION("frame-rate", REAL, frame_rate, CLIPS), RECIPE | SAMPLE | AUTO, "auto", N_("Frame rate"),
   N_("The frame rate of video clips and samples, in frames per second. Auto is the model’s own."),
   .range = {1, 240}, .aliases = "fps"},
  {OPTION("retime", SWITCH, retime, CLIPS), RECIPE | ADVANCED, "on", N_("Resample frame rate"),
   .help = N_("Resampling drops or repeats frames to reach the frame rate. When it is off, "
              "every frame is used, so videos with a higher rate play in slow motion.")},
  {OPTION("frame-buckets", TEXT, frame_buckets, CLIPS), RECIPE | ADVANCED, "", N_("Frame buckets"),
   .help = N_("Frame buckets are the clip lengths for videos that are too short, such as “9, "
              "17”. If you give none, Graft chooses them.")},
  {OPTION("clip-window", CHOICE, clip_window, CLIPS), RECIPE | ADVANCED, "random",
   N_("Frame extraction"),
   N_("Frame extraction takes each clip of a long video from a random position, or always from "
      "the start."), .choices = windows, .aliases = "frame_extraction video_clip_mode"},

  {OPTION("cameras", TEXT, cameras, ROBOT), RECIPE, "", N_("Cameras"),
   .help = N_("The cameras of a LeRobot dataset. Give up to three, separated by commas, for the "
              "top left, bottom left and top right view in that order. If you give none, Graft "
              "chooses by their names.")},
  {OPTION("state-columns", TEXT, state_columns, ROBOT), RECIPE, "", N_("State columns"),
   .help = N_("The state columns make up the robot’s state. Separate them with commas; each may "
              "have a range such as [0:6]. The default is observation.state.")},
  {OPTION("action-columns", TEXT, action_columns, ROBOT), RECIPE, "", N_("Action columns"),
   .help = N_("The action columns make up an action, and are written like the state columns. "
              "The default is action.")},
  {OPTION("relative-actions", CHOICE, relative_actions, ROBOT), RECIPE, "auto",
   N_("Relative actions"),
   N_("Relative actions are learned as offsets from the state at the start of their chunk. Auto "
      "does so for actions that follow a value of the state."), .choices = toggle},
  {OPTION("instruction-template", TEXT, instruction_template, ROBOT),
   RECIPE | PRIVATE | ADVANCED, "", N_("Instruction template"),
   .help = N_("The instruction template is the caption of an episode, with [task] in place of "
              "its instruction. The default describes the views as the model’s own captions do.")},
  {OPTION("augment", SWITCH, augment, ROBOT), RECIPE | ADVANCED, "on", N_("Camera augmentation"),
   .help = N_("Camera augmentation shifts each view a little and jitters its colours at every "
              "step.")},

  {OPTION("class-prompt", TEXT, class_prompt, PRIOR), RECIPE | PRIVATE | ADVANCED, "",
   N_("Class prompt"),
   N_("The class prompt names what the model should not forget, such as “a photo of a dog”. "
      "Graft generates regularisation images from it first, and trains on them alongside each "
      "batch (prior preservation)."), .aliases = "with_prior_preservation"},
  {OPTION("class-images", FOLDER, class_images, PRIOR), TRAIN | ADVANCED, "",
   N_("Regularisation images"),
   N_("A folder of regularisation images (class images) that you already have."),
   .aliases = "reg_data_dir class_data_dir is_reg is_regularisation_data"},
  {OPTION("class-count", INT, class_count, PRIOR), RECIPE | AUTO | ADVANCED, "auto",
   N_("Number of regularisation images"),
   N_("The number of regularisation images to use. Graft generates any that are missing. Auto is "
      "all in the folder, or else 100."), .range = {1, 100000}, .applies = preserves_prior,
   .aliases = "num_class_images"},
  {OPTION("prior-weight", REAL, prior_weight, PRIOR), RECIPE | ADVANCED, "1",
   N_("Prior loss weight"),
   N_("The prior loss weight multiplies the loss of the regularisation images."), .range = {0, 100},
   .applies = preserves_prior, .aliases = "prior_loss_weight reg_weight"},

  {OPTION("output", FOLDER, output, OUTPUT), TRAIN | SAMPLE | CONVERT | MASK | SAVE, "",
   N_("Output folder"),
   N_("The output folder (run folder) gets the LoRA, its checkpoints, the samples and the "
      "metrics."), .aliases = "output_dir training_folder workspace_dir"},
  {OPTION("name", TEXT, name, OUTPUT), TRAIN, "lora", N_("Output name"),
   N_("The output name is the LoRA’s file name, without .safetensors."),
   .aliases = "output_name output_model_destination"},
  {OPTION("layout", CHOICE, layout, OUTPUT), TRAIN | EDIT | ADVANCED, "auto",
   N_("LoRA key format"),
   N_("The key format decides how the LoRA file names its layers. Auto is the format that both "
      "ComfyUI and diffusers load."), .choices = layouts,
   .aliases = "output_model_format output_kohya_format"},
  {OPTION("save-precision", CHOICE, save_precision, OUTPUT), TRAIN | SAVE | ADVANCED, "auto",
   N_("Save precision"),
   N_("The save precision is the type of the numbers in the LoRA file. fp16 and bf16 halve its "
      "size. Auto is fp32 after training, and the input’s for the LoRA tools. Checkpoints are "
      "always in fp32."), .choices = precisions,
   .aliases = "save_dtype output_dtype"},
  {OPTION("checkpoint-every", INT, checkpoint_every, OUTPUT), TRAIN, "250",
   N_("Save every N steps"),
   N_("A checkpoint is saved every this many steps. With 0, one is saved only when the run is "
      "stopped."), .range = {0, 1e8}, .applies = saves_by_steps,
   .aliases = "save_every_n_steps save_every checkpointing_steps checkpoint_step_interval"},
  {OPTION("checkpoint-every-epochs", INT, checkpoint_epochs, OUTPUT), TRAIN, "0",
   N_("Save every N epochs"),
   N_("A checkpoint is saved every this many epochs. With 0, the interval is set in steps "
      "instead."), .range = {0, 1e6}, .aliases = "save_every_n_epochs"},
  {OPTION("keep-checkpoints", INT, keep_checkpoints, OUTPUT), TRAIN | ADVANCED, "0",
   N_("Checkpoints to keep"),
   N_("This many of the latest checkpoints are kept. Older ones are deleted, except the best. 0 "
      "keeps them all."), .range = {0, 1e6},
   .aliases = "checkpoints_total_limit max_step_saves_to_keep save_last_n_epochs"},

  {OPTION("init-lora", SOURCE, init_lora, ADAPTER), RECIPE | LORA | ADVANCED, "",
   N_("Network weights"),
   N_("Network weights are an existing LoRA to continue training: a file, a folder or a Hugging "
      "Face id. Every layer of it that the model runs is kept."),
   .aliases = "network_weights lora_network_weights lora_model_name pretrained_lora_path "
              "init_from_existing"},
  {OPTION("training-adapter", SOURCE, training_adapter, ADAPTER), RECIPE | LORA | ADVANCED, "",
   N_("Training adapter"),
   N_("A training adapter (assistant LoRA) is a frozen LoRA that applies during training, but "
      "not to samples or the result. Some distilled models have one."),
   .aliases = "assistant_lora_path base_weights merge_adapters"},
  {OPTION("adapter", CHOICE, adapter, ADAPTER), RECIPE | ADVANCED, "lora", N_("Network type"),
   N_("The network type is LoRA, DoRA or LoKr. DoRA also learns each output’s magnitude, and "
      "LoKr (LyCORIS) uses a Kronecker product for smaller files. Fewer programs load these two."),
   .choices = adapters,
   .aliases = "network_module LoRA_type peft_type algo use_dora lora_decompose"},
  {OPTION("layers", TEXT, layers, ADAPTER), RECIPE, "auto", N_("Target layers"),
   N_("The target layers get the LoRA: attention, attention-mlp, linear (the transformer blocks "
      "with their modulation), all (convolutions too), or a regular expression. Auto is attention, "
      "or the layers of the LoRA that you continue."), .aliases = "lora_layers layer_filter only_if_contains"},
  {OPTION("rank", INT, rank, ADAPTER), RECIPE | EDIT | AUTO, "auto", N_("Network dim (rank)"),
   N_("The network dim (rank) is the LoRA’s capacity, and its file size grows in proportion. 8 "
      "to 32 is usual. Auto is 16, or the rank of the LoRA that you continue."), .range = {1, 1024},
   .aliases = "network_dim lora_rank linear linear_dim"},
  {OPTION("alpha", REAL, alpha, ADAPTER), RECIPE | AUTO | ADVANCED, "auto", N_("Network alpha"),
   N_("The network alpha scales the LoRA by alpha ÷ rank. The rank or half of it is usual. Auto "
      "is the rank, or keeps the scale of the LoRA that you continue."), .range = {0.001, 100000},
   .aliases = "network_alpha lora_alpha linear_alpha"},
  {OPTION("conv-rank", INT, conv_rank, ADAPTER), RECIPE | AUTO | ADVANCED, "auto",
   N_("Conv dim (rank)"),
   N_("The conv dim is the rank for 3×3 convolutions (LoCon), if the target layers include them. "
      "Auto is the network dim."), .range = {1, 1024}, .aliases = "conv_dim conv"},
  {OPTION("conv-alpha", REAL, conv_alpha, ADAPTER), RECIPE | AUTO | ADVANCED, "auto",
   N_("Conv alpha"),
   N_("The conv alpha is the alpha for 3×3 convolutions. Auto gives them the same scale as the "
      "other layers."), .range = {0.001, 100000}},
  {OPTION("lokr-factor", INT, lokr_factor, ADAPTER), RECIPE | AUTO | ADVANCED, "auto",
   N_("LoKr factor"),
   N_("The LoKr factor is the side of the small matrix. A smaller factor gives more capacity. "
      "Auto gives the smallest file."), .range = {1, 1024}, .applies = is_lokr,
   .aliases = "factor lokr_decompose_factor decompose_factor"},
  {OPTION("dropout", REAL, dropout, ADAPTER), RECIPE | ADVANCED, "0", N_("Network dropout"),
   N_("Network dropout is the share of the LoRA’s inputs that are set to zero at each step."),
   .range = {0, 0.99}, .aliases = "network_dropout lora_dropout dropout_probability"},
  {OPTION("train-text-encoder", SWITCH, train_text_encoder, ADAPTER), RECIPE | ADVANCED, "off",
   N_("Train the text encoder"),
   N_("Training the text encoder puts the LoRA on CLIP too, in models that have it. Captions are "
      "then encoded at every step."), .aliases = "network_train_unet_only"},

  {OPTION("steps", INT, steps, TRAINING), RECIPE, "1000", N_("Steps"),
   N_("The number of training steps. Each step updates the LoRA once."), .range = {1, 1e8},
   .applies = counts_steps, .aliases = "max_train_steps max_steps"},
  {OPTION("epochs", INT, epochs, TRAINING), RECIPE, "0", N_("Epochs"),
   N_("The number of epochs, which are passes through the dataset. With 0, the run’s length is "
      "set in steps instead."), .range = {0, 1e6},
   .aliases = "max_train_epochs num_train_epochs epoch"},
  {OPTION("batch-size", INT, batch_size, TRAINING), RECIPE, "1", N_("Batch size"),
   N_("The batch size is the number of images that go through the model together."),
   .range = {1, 1024}, .aliases = "train_batch_size micro_batch_size_per_gpu"},
  {OPTION("accumulate", INT, accumulate, TRAINING), RECIPE | ADVANCED, "1",
   N_("Gradient accumulation"),
   N_("Gradient accumulation averages this many batches for each step. It gives a larger "
      "effective batch size, and costs time instead of memory."), .range = {1, 1024},
   .aliases = "gradient_accumulation_steps gradient_accumulation"},
  {OPTION("learning-rate", REAL, learning_rate, TRAINING), RECIPE | AUTO, "auto",
   N_("Learning rate"),
   N_("The learning rate (LR) sets the size of each update. About 1e-4 is usual with AdamW. Auto "
      "suits the model, and is 1 for Prodigy."), .range = {0, 10}, .aliases = "lr unet_lr"},
  {OPTION("text-encoder-rate", REAL, text_encoder_rate, TRAINING),
   RECIPE | FOLLOWS | ADVANCED, "auto", N_("Text encoder learning rate"),
   N_("The text encoder’s learning rate. Auto is the main learning rate."), .range = {0, 10},
   .applies = trains_text_encoder, .aliases = "text_encoder_lr"},
  {OPTION("schedule", CHOICE, schedule, TRAINING), RECIPE | ADVANCED, "constant",
   N_("LR scheduler"),
   N_("The LR scheduler decides how the learning rate falls after the warm-up."),
   .choices = schedules, .aliases = "lr_scheduler learning_rate_scheduler"},
  {OPTION("warmup", INT, warmup, TRAINING), RECIPE | ADVANCED, "0", N_("LR warm-up steps"),
   N_("The warm-up raises the learning rate from 0 over this many steps."), .range = {0, 1e8},
   .aliases = "lr_warmup_steps warmup_steps num_warmup_steps learning_rate_warmup_steps"},
  {OPTION("cycles", INT, cycles, TRAINING), RECIPE | ADVANCED, "1", N_("LR cycles"),
   N_("The number of cycles of cosine-restarts. In each, the learning rate falls from its full "
      "value."), .range = {1, 1e6}, .applies = restarts,
   .aliases = "lr_scheduler_num_cycles lr_num_cycles learning_rate_cycles"},
  {OPTION("power", REAL, power, TRAINING), RECIPE | ADVANCED, "1", N_("LR power"),
   N_("The power of the polynomial scheduler. Above 1, the learning rate falls sooner."),
   .range = {0, 100}, .applies = is_polynomial, .aliases = "lr_scheduler_power lr_power"},
  {OPTION("ema", REAL, ema, TRAINING), RECIPE | ADVANCED, "0", N_("EMA decay"),
   N_("EMA keeps a moving average of the LoRA with this decay, such as 0.99. The average is what "
      "Graft validates and saves. 0 turns it off."), .range = {0, 0.999999},
   .aliases = "ema_decay use_ema"},
  {OPTION("seed", SEED, seed, TRAINING), RECIPE | SAMPLE | ADVANCED, "0", N_("Seed"),
   N_("The seed decides every random choice. The same seed gives the same result."),
   .aliases = "training_seed"},

  {OPTION("optimizer", CHOICE, optimizer, OPTIMIZER), RECIPE | ADVANCED, "adamw", N_("Optimizer"),
   N_("The optimizer updates the LoRA from its gradients. AdamW is usual. 8-bit AdamW and "
      "Adafactor take less memory, and Prodigy finds its own learning rate."),
   .choices = graft_optimizer_names, .aliases = "optimizer_type use_8bit_adam"},
  {OPTION("beta1", REAL, beta1, OPTIMIZER), RECIPE | ADVANCED, "0.9", N_("Beta 1"),
   N_("Beta 1 is the decay of the optimizer’s moving average of gradients (momentum)."),
   .range = {0, 0.999999}, .applies = is_like_adam, .aliases = "adam_beta1 optimizer_beta1"},
  {OPTION("beta2", REAL, beta2, OPTIMIZER), RECIPE | ADVANCED, "0.999", N_("Beta 2"),
   N_("Beta 2 is the decay of the optimizer’s moving average of squared gradients."),
   .range = {0, 0.999999}, .applies = is_like_adam, .aliases = "adam_beta2 optimizer_beta2"},
  {OPTION("epsilon", REAL, epsilon, OPTIMIZER), RECIPE | ADVANCED, "1e-08", N_("Epsilon"),
   N_("Epsilon keeps the optimizer from dividing by zero."), .range = {1e-20, 1},
   .applies = is_like_adam, .aliases = "adam_epsilon eps"},
  {OPTION("weight-decay", REAL, weight_decay, OPTIMIZER), RECIPE | ADVANCED, "0.01",
   N_("Weight decay"),
   N_("Weight decay pulls the LoRA’s weights towards zero."), .range = {0, 1},
   .aliases = "adam_weight_decay"},
  {OPTION("text-encoder-decay", REAL, text_encoder_decay, OPTIMIZER),
   RECIPE | FOLLOWS | ADVANCED, "auto", N_("Text encoder weight decay"),
   N_("The text encoder’s weight decay. Auto is the main weight decay."), .range = {0, 1},
   .applies = trains_text_encoder, .aliases = "adam_weight_decay_text_encoder"},
  {OPTION("prodigy-coefficient", REAL, prodigy.coefficient, OPTIMIZER), RECIPE | ADVANCED, "1",
   N_("Prodigy d_coef"),
   N_("d_coef multiplies Prodigy’s estimate of the step size."), .range = {0.001, 1000},
   .applies = is_prodigy, .aliases = "d_coef"},
  {OPTION("prodigy-beta3", REAL, prodigy.beta3, OPTIMIZER), RECIPE | FOLLOWS | ADVANCED, "auto",
   N_("Prodigy beta 3"),
   N_("Beta 3 is the decay of the averages from which Prodigy estimates the step size. Auto is "
      "the square root of beta 2."), .range = {0, 0.9999999}, .applies = is_prodigy,
   .aliases = "beta3"},
  {OPTION("prodigy-decouple", SWITCH, prodigy.decouple, OPTIMIZER), RECIPE | ADVANCED, "on",
   N_("Decoupled weight decay"),
   N_("Decoupled weight decay is applied to the weights instead of the gradients, as in AdamW."),
   .applies = is_prodigy, .aliases = "decouple"},
  {OPTION("prodigy-bias-correction", SWITCH, prodigy.bias_correction, OPTIMIZER),
   RECIPE | ADVANCED, "on", N_("Bias correction"),
   N_("Bias correction compensates for the moving averages starting at zero, as in Adam."),
   .applies = is_prodigy, .aliases = "use_bias_correction prodigy_use_bias_correction"},
  {OPTION("prodigy-safeguard", SWITCH, prodigy.safeguard, OPTIMIZER), RECIPE | ADVANCED, "on",
   N_("Safeguard warm-up"),
   N_("The safeguard keeps a warm-up from inflating Prodigy’s step size."), .applies = is_prodigy,
   .aliases = "safeguard_warmup prodigy_safeguard_warmup"},
  {OPTION("clip-norm", REAL, clip_norm, OPTIMIZER), RECIPE | ADVANCED, "1", N_("Max grad norm"),
   N_("The max grad norm is the limit for gradient clipping: gradients with a larger norm are "
      "scaled down to it. 0 turns clipping off."), .range = {0, 1e6},
   .aliases = "max_grad_norm clip_grad_norm gradient_clipping"},

  {OPTION("min-timestep", INT, overrides.min_timestep, NOISE), RECIPE | ADVANCED, "0",
   N_("Min timestep"),
   N_("The min timestep is the least noise that is trained on, out of 1000."), .range = {0, 999},
   .aliases = "min_noising_strength min_t"},
  {OPTION("max-timestep", INT, overrides.max_timestep, NOISE), RECIPE | ADVANCED, "1000",
   N_("Max timestep"),
   N_("Training uses only timesteps below the max timestep. 1000 is pure noise."),
   .range = {1, 1000}, .aliases = "max_noising_strength max_t"},
  {OPTION("noise-offset", REAL, noise_offset, NOISE), RECIPE | ADVANCED, "0", N_("Noise offset"),
   N_("Noise offset shifts each channel’s noise as a whole, which helps to learn very dark and "
      "very bright images. Values up to 0.1 are usual."), .range = {0, 1},
   .aliases = "offset_noise offset_noise_weight"},
  {OPTION("min-snr", REAL, overrides.min_snr, NOISE), RECIPE | ADVANCED, "0", N_("Min-SNR gamma"),
   N_("Min-SNR gamma lowers a diffusion model’s loss at timesteps with little noise. 5 is usual, "
      "and 0 turns it off."), .range = {0, 1000}, .aliases = "min_snr_gamma snr_gamma"},
  {OPTION("timesteps", CHOICE, overrides.timesteps, NOISE), RECIPE | ADVANCED, "auto",
   N_("Timestep sampling"),
   N_("Timestep sampling is the distribution of a flow model’s noise levels in training. Auto is "
      "logit-normal, which other trainers also call sigmoid."), .choices = timesteps,
   .aliases = "timestep_sampling timestep_type timestep_distribution timestep_sample_method"},
  {OPTION("logit-mean", REAL, overrides.logit_mean, NOISE), RECIPE | ADVANCED, "0",
   N_("Logit mean"),
   N_("The logit mean moves logit-normal timestep sampling. Above 0 favours less noise, and "
      "below 0 more."), .range = {-10, 10}, .applies = is_logit_normal, .aliases = "noising_bias"},
  {OPTION("logit-std", REAL, overrides.logit_deviation, NOISE), RECIPE | ADVANCED, "1",
   N_("Logit std"),
   N_("The logit std is the standard deviation of logit-normal timestep sampling. A higher value "
      "spreads the noise levels more widely."), .range = {0.01, 10}, .applies = is_logit_normal,
   .aliases = "sigmoid_scale flow_sigmoid_scale"},
  {OPTION("mode-scale", REAL, overrides.mode_scale, NOISE), RECIPE | ADVANCED, "1.29",
   N_("Mode scale"),
   N_("The mode scale shapes mode timestep sampling. Above 0 favours medium noise, and below 0 "
      "the extremes."), .range = {-1, 1.75}, .applies = is_mode},
  {OPTION("dynamic-shift", CHOICE, overrides.dynamic_shift, NOISE), RECIPE | ADVANCED, "auto",
   N_("Dynamic timestep shift"),
   N_("Dynamic shift trains a flow model with more noise on larger images. Off without a flow "
      "shift takes the sampler’s fixed one, and auto leaves it to the flow shift."), .choices = toggle,
   .aliases = "dynamic_timestep_shifting flow_schedule_auto_shift flux_shift"},
  {OPTION("shift", REAL, overrides.shift, NOISE), RECIPE | AUTO | ADVANCED, "auto",
   N_("Flow shift"),
   N_("A flow shift above 1 trains a flow model with more noise. Auto is the family’s own for "
      "training, which keeps more steps at low noise than its sampler’s."),
   .range = {0.01, 100}, .applies = may_shift_statically,
   .aliases = "discrete_flow_shift timestep_shift flow_schedule_shift"},
  {OPTION("weighting", CHOICE, overrides.weighting, NOISE), RECIPE | ADVANCED, "none",
   N_("Loss weighting"),
   N_("Loss weighting scales a flow model’s loss by the noise level."), .choices = weightings,
   .aliases = "weighting_scheme"},
  {OPTION("embedded-guidance", REAL, embedded_guidance, NOISE), RECIPE | ADVANCED, "1",
   N_("Embedded guidance"),
   N_("Embedded (distilled) guidance is the value that is given during training to a model that "
      "takes guidance as an input."), .range = {0, 100}, .aliases = "flux_guidance_value"},

  {OPTION("device", CHOICE, device, DEVICE),
   TRAIN | SAMPLE | DOCTOR | VISION | GRAFT_NUMBERED, "auto", N_("Device"),
   N_("The device to run on. Auto uses an NVIDIA GPU if there is one, and all-cards uses every "
      "GPU."), .choices = devices, .aliases = "gpu_ids train_device"},
  {OPTION("cpu-fallback", SWITCH, cpu_fallback, DEVICE),
   TRAIN | SAMPLE | VISION | ADVANCED, "off",
   N_("Fall back to the CPU"),
   N_("With the device on auto, Graft falls back to the CPU instead of stopping if the GPU "
      "cannot be used. That suits the practice model; other models are far slower there."),
   .applies = may_use_gpu},
  {OPTION("replicas", INT, replicas, DEVICE), RECIPE | AUTO | ADVANCED, "auto",
   N_("Number of GPUs"),
   N_("The number of GPUs for data-parallel training. Each has a replica of the model and its "
      "own batch. Auto is one, or every GPU with all-cards, or one for each rank under mpirun or "
      "srun."), .range = {1, 1024}, .aliases = "num_processes multi_gpu"},
  {OPTION("precision", CHOICE, precision, DEVICE),
   TRAIN | SAMPLE | DOCTOR | VISION | ADVANCED, "auto", N_("Mixed precision"),
   N_("The precision of the computation, whatever type the weights are stored in. Auto is bf16 "
      "on a GPU and fp32 on the CPU. On an RTX 20 it is fp16, or fp32 for a model that would "
      "overflow."), .choices = precisions, .aliases = "mixed_precision train_dtype dtype"},
  {OPTION("int8-products", SWITCH, int8_matmul, DEVICE), TRAIN | SAMPLE | ADVANCED, "off",
   N_("Int8 matmul"),
   .help = N_("Int8 matmul runs the denoiser’s frozen linear layers in 8 bits (W8A8). It is "
              "less exact, and meant to be faster on an RTX GPU. On the CPU it is slower."),
   .aliases = "w8a8 convrot int8_w8a8"},
  {OPTION("int8-attention", SWITCH, int8_attention, DEVICE), TRAIN | SAMPLE | ADVANCED, "off",
   N_("8-bit attention"),
   .help = N_("8-bit attention takes the denoiser’s attention scores in int8 and its other sums "
              "in fp16. It is less exact, and meant to be faster on an RTX GPU."),
   .applies = may_use_gpu, .aliases = "sage_attn sageattention"},
  {OPTION("vram", REAL, vram, DEVICE),
   TRAIN | SAMPLE | VISION | AUTO | ADVANCED, "auto", N_("VRAM limit"),
   N_("The most VRAM to use, in GiB. Auto uses what is free."), .range = {1, 4096},
   .applies = may_use_gpu},
  {OPTION("ram", REAL, ram, DEVICE),
   TRAIN | SAMPLE | VISION | AUTO | ADVANCED, "auto", N_("RAM limit"),
   N_("The most RAM to use, in GiB. Auto uses what is free."), .range = {0.1, 65536}},
  {OPTION("cuda-libraries", FOLDER, cuda_libraries, DEVICE),
   TRAIN | SAMPLE | DOCTOR | VISION | ADVANCED, "", N_("cuBLAS folder"),
   N_("A folder with NVIDIA’s cuBLAS library, or a ComfyUI or Python environment that has it. "
      "Set it only if Graft does not find cuBLAS."), .applies = may_use_gpu},
  {OPTION("threads", INT, threads, DEVICE),
   TRAIN | SAMPLE | VISION | AUTO | ADVANCED, "auto",
   N_("CPU threads"),
   N_("The number of CPU threads. Auto uses them all. A different number may round differently."),
   .range = {1, 256}, .aliases = "num_cpu_threads_per_process"},
  {OPTION("cache-latents", CHOICE, cache_latents, DEVICE), TRAIN, "auto", N_("Cache latents"),
   N_("Caching latents encodes each image with the VAE once and keeps it on disk, which makes "
      "steps faster. The result is the same."), .choices = toggle,
   .aliases = "cache_latents_to_disk latent_caching"},
  {OPTION("cache-text", CHOICE, cache_text, DEVICE), TRAIN, "auto",
   N_("Cache text encoder outputs"),
   N_("Caching text encoder outputs encodes each caption once and keeps it on disk, which frees "
      "memory. The result is the same."), .choices = toggle,
   .aliases = "cache_text_encoder_outputs cache_text_embeddings pre_compute_text_embeddings"},
  {OPTION("offload-encoders", CHOICE, offload_encoders, DEVICE), TRAIN | SAMPLE, "auto",
   N_("Offload the encoders"),
   N_("Offloading keeps the text encoders and the VAE out of VRAM, except while they run."),
   .choices = toggle, .aliases = "offload unload_text_encoder"},
  {OPTION("offload-weights", CHOICE, offload_weights, DEVICE), TRAIN | SAMPLE, "auto",
   N_("Block swap"),
   N_("Block swap (weight offloading) sends the model’s weights to the GPU as each is needed, "
      "which saves VRAM. Auto keeps as many on the GPU as fit."), .choices = toggle,
   .aliases = "blocks_to_swap layer_offloading layer_offload_fraction"},
  {OPTION("offload-activations", CHOICE, offload_activations, DEVICE), TRAIN, "auto",
   N_("Offload activations"),
   N_("Activation offloading keeps what the backward pass needs in RAM instead of VRAM."),
   .choices = toggle, .aliases = "cpu_offload_checkpointing enable_activation_offloading"},
  {OPTION("recompute", CHOICE, recompute, DEVICE), TRAIN, "auto", N_("Gradient checkpointing"),
   N_("Gradient checkpointing recomputes activations in the backward pass instead of keeping "
      "them, which saves memory and costs time. Auto uses it for as few blocks as possible."),
   .choices = toggle, .aliases = "gradient_checkpointing activation_checkpointing"},

  {OPTION("sample-prompt", LINES, sample_prompts, VALIDATION), TRAIN | GRID, "",
   N_("Sample prompts"),
   N_("Sample prompts are used to generate samples during training. You can give several. Each "
      "may end in settings of its own, each before its value: “--w” and “--h” for the size, “--d” "
      "for the seed, “--s” for the steps, “--l” for the CFG scale and “--n” for the negative prompt."),
   .aliases = "sample_prompts validation_prompt prompts"},
  {OPTION("reference", LINES, references, VALIDATION), TRAIN | SAMPLE | GRAFT_PATHS | ADVANCED, "",
   N_("Sample references"),
   N_("Reference (control) images for samples are the files that each sample edits. If you give "
      "none, a run that trains an edit uses those of a training pair."),
   .applies = has_sample_prompts, .aliases = "ctrl_img validation_image"},
  {OPTION("rollouts", INT, rollouts, VALIDATION), TRAIN | AUTO | ADVANCED, "auto", N_("Rollouts"),
   N_("Rollouts take the place of sample prompts for a robot policy. On this many windows, the "
      "model predicts video and actions as it would on the robot. Auto is 1."), .range = {0, 8}},
  {OPTION("negative-prompt", TEXT, negative_prompt, VALIDATION), TRAIN | SAMPLE | ADVANCED, "",
   N_("Negative prompt"),
   N_("The negative prompt is what CFG steers samples away from."), .applies = has_sample_prompts,
   .aliases = "neg validation_negative_prompt"},
  {OPTION("sample-every", INT, sample_every, VALIDATION), TRAIN, "250", N_("Sample every N steps"),
   N_("Samples are generated every this many steps. 0 turns them off."), .range = {0, 1e8},
   .applies = samples_by_steps,
   .aliases = "sample_every_n_steps sample_after validation_steps validation_step_interval"},
  {OPTION("sample-every-epochs", INT, sample_epochs, VALIDATION), TRAIN, "0",
   N_("Sample every N epochs"),
   N_("Samples are generated every this many epochs. With 0, the interval is set in steps "
      "instead."), .range = {0, 1e6}, .applies = has_sample_prompts,
   .aliases = "sample_every_n_epochs validation_epochs"},
  {OPTION("sample-steps", INT, sample_steps, VALIDATION), TRAIN | SAMPLE | AUTO | ADVANCED, "auto",
   N_("Sampling steps"),
   N_("The number of sampling (denoising) steps for each sample. Auto suits the model."),
   .range = {0, 500}, .applies = has_sample_prompts,
   .aliases = "diffusion_steps validation_num_inference_steps"},
  {OPTION("guidance", REAL, guidance, VALIDATION), TRAIN | SAMPLE | AUTO | ADVANCED, "auto",
   N_("CFG scale"),
   N_("The CFG (guidance) scale sets how strictly samples follow the prompt. It counts as in the "
      "model’s own pipeline, and auto suits the model."), .range = {0, 100},
   .applies = has_sample_prompts, .aliases = "cfg cfg_scale guidance_scale validation_guidance"},
  {OPTION("preview-lora", SOURCE, preview_lora, VALIDATION), TRAIN | LORA | ADVANCED, "",
   N_("LoRA for samples"),
   N_("This LoRA applies only to samples, such as a lightning LoRA that generates in few steps."),
   .applies = has_sample_prompts, .aliases = "inference_lora_path"},
  {OPTION("preview-model", SOURCE, preview_model, VALIDATION), TRAIN | ADVANCED, "",
   N_("Model for samples"),
   N_("This model’s denoiser generates the samples, such as the distilled version of the base "
      "model. It must have the same shape, and it takes memory too."),
   .applies = has_sample_prompts},
  {OPTION("validate-every", INT, validate_every, VALIDATION), TRAIN, "100",
   N_("Validate every N steps"),
   N_("The validation loss is measured every this many steps, always with the same noise. 0 "
      "turns it off."), .range = {0, 1e8}, .applies = validates_by_steps,
   .aliases = "validate_every_n_steps validate_after eval_every_n_steps"},
  {OPTION("validate-every-epochs", INT, validate_epochs, VALIDATION), TRAIN | ADVANCED, "0",
   N_("Validate every N epochs"),
   N_("The validation loss is measured every this many epochs. With 0, the interval is set in "
      "steps instead."), .range = {0, 1e6}, .aliases = "validate_every_n_epochs"},
  {OPTION("hold-out", INT, hold_out, VALIDATION), RECIPE | AUTO | ADVANCED, "0",
   N_("Validation split"),
   N_("The validation split is the number of images that are held out of training, so that "
      "overfitting shows in the validation loss. Auto takes a tenth of 20 or more images, up to "
      "8, or one of 5 or more robot episodes."), .range = {0, 10000},
   .aliases = "validation_split"},
  {OPTION("likeness", CHOICE, likeness, VALIDATION), TRAIN, "auto", N_("Score likeness"),
   N_("Likeness compares each sample with the dataset, to recommend a checkpoint. Auto scores if "
      "DINOv2 Small (84 MiB, Apache 2.0) is on this computer, and on downloads it if it is not."),
   .choices = toggle, .applies = has_sample_prompts},
  {OPTION("scorer", TEXT, scorer, VALIDATION), TRAIN | EMBED | ADVANCED, "", N_("DINOv2 model"),
   .help = N_("A folder or Hugging Face id of DINOv2, which finds subjects and compares images. "
              "Without it, Graft takes DINOv2 Small. With none, “review” needs no model and finds "
              "less.")},

  {OPTION("stop-after", INT, stop_after, CALL), TRAIN, "0", N_("Stop after"),
   N_("The run saves a checkpoint and stops after this step. Its LR schedule stays that of the "
      "whole run."), .range = {0, 1e8}},
  {OPTION("resume", SWITCH, resume, CALL), TRAIN, "off", N_("Resume"),
   N_("Resuming continues the run in the output folder, with its own options unless you give "
      "others."), .aliases = "resume_from_checkpoint continue_last_backup"},
  {OPTION("trace", FOLDER, trace, CALL), TRAIN | ONE_SAMPLE, "", N_("Trace folder"),
   .help = N_("A trace writes tensors to this folder, so that another framework can replay the "
              "work.")},
  {OPTION("profile", SWITCH, profile, CALL), TRAIN | ONE_SAMPLE | CAPTION, "off", N_("Profile"),
   .help = N_("Profiling times each kind of operation, which slows a GPU down. With “plan”, it "
              "only counts them.")},
  {OPTION("install", SWITCH, install, CALL), DOCTOR, "off", N_("Install cuBLAS"),
   .help = N_("Graft downloads NVIDIA’s cuBLAS library for this user, unless it finds a copy.")},
  {OPTION("benchmark", SWITCH, benchmark, CALL), DOCTOR, "off", N_("Benchmark"),
   .help = N_("The benchmark times this computer for about a minute. It needs no model.")},
  {OPTION("overwrite", SWITCH, overwrite, CALL), GRID | CONVERT | CAPTION | MASK | SAVE, "off",
   N_("Overwrite"),
   .help = N_("Overwriting replaces the output if it already exists.")},
  {OPTION("lora", SOURCE, lora, CALL), ONE_SAMPLE | LORA, "", N_("LoRA"),
   N_("The LoRA to generate with: a file, a folder or a Hugging Face id."),
   .aliases = "lora_weight"},
  {OPTION("lora-strength", REAL, lora_strength, CALL), ONE_SAMPLE, "1", N_("LoRA strength"),
   N_("The LoRA strength scales the LoRA’s effect."), .range = {-10, 10},
   .aliases = "lora_multiplier network_multiplier"},
  {OPTION("columns", CHOICE, grid_columns, CALL), GRID, "checkpoint", N_("Columns"),
   N_("What differs between the columns of a grid."), .choices = axes},
  {OPTION("rows", CHOICE, grid_rows, CALL), GRID, "prompt", N_("Rows"),
   N_("What differs between the rows of a grid."), .choices = axes},
  {OPTION("checkpoints", TEXT, grid_checkpoints, CALL), GRID, "", N_("Checkpoints"),
   .help = N_("The steps of a grid’s checkpoints, with commas between. Without it, an axis has up "
              "to 8, and otherwise each run has its starred checkpoint, or its last.")},
  {OPTION("seeds", TEXT, grid_seeds, CALL), GRID, "", N_("Seeds"),
   .help = N_("The seeds of a grid, with commas between. Without it, an axis has 4, from the "
              "run’s own on.")},
  {OPTION("base-model-column", SWITCH, grid_base, CALL), GRID, "on", N_("Base model column"),
   .help = N_("A grid starts with the base model, for comparison. That is a row if only the rows "
              "differ in their LoRA.")},
  {OPTION("captioner", TEXT, captioner, CALL), CAPTION, "", N_("Captioner"),
   .help = N_("The model that writes captions: qwen3-vl-4b, qwen3-vl-2b, smolvlm, wd-tagger, or a "
              "folder or Hugging Face id of one of those kinds. Without it, Graft takes the "
              "largest that suits this computer.")},
  {OPTION("goal", CHOICE, goal, CALL), CAPTION, "general", N_("Caption goal"),
   N_("What the LoRA is to learn. Captions leave that out, so that the trigger word learns it."),
   .choices = goals},
  {OPTION("class-word", TEXT, class_word, CALL), CAPTION, "", N_("Class word"),
   .help = N_("What captions call the subject, such as “dog” or “woman”.")},
  {OPTION("instruction", TEXT, instruction, CALL), CAPTION, "", N_("Instruction"),
   .help = N_("Your own instruction to the captioner, in place of the goal’s.")},
  {OPTION("threshold", REAL, threshold, CALL), CAPTION, "0.35", N_("Tag threshold"),
   N_("A tagger keeps the tags that are at least this probable."), .range = {0.01, 1}},
  {OPTION("strengths", TEXT, strengths, CALL), EDIT | GRID, "", N_("Strengths"),
   .help = N_("The strength of each LoRA, with commas between, such as 1,0.5. Without it, each "
              "is 1.")},
  {OPTION("blocks", TEXT, blocks, CALL), EDIT, "", N_("Block strengths"),
   .help = N_("Scales blocks, or drops them with 0, as in single_*=0,transformer_blocks.0-5=0.5. "
              "“graft-cli lora info” lists a LoRA’s blocks.")},
  {OPTION("family", TEXT, family, CALL), TOOLS, "", N_("Model family"),
   .help = N_("The family that a LoRA is for, where its keys fit several and its metadata names "
              "none.")},
  {OPTION("program", CHOICE, program, CALL), PACKAGE, "auto", N_("Program"),
   N_("The program that is to load the LoRA, which decides its key format. webui is for kohya’s "
      "keys, which Forge and AUTOMATIC1111 read. Auto keeps the format."), .choices = programs},
  {OPTION("title", TEXT, title, CALL), PACKAGE, "", N_("Name"),
   N_("The LoRA’s name in its metadata and its model card."), .aliases = "metadata_title"},
  {OPTION("author", TEXT, author, CALL), PACKAGE, "", N_("Author"),
   N_("Who made the LoRA."), .aliases = "metadata_author"},
  {OPTION("licence", TEXT, licence, CALL), PACKAGE, "", N_("Licence"),
   N_("The LoRA’s licence, such as CC-BY-4.0. That of the base model may limit your choice."),
   .aliases = "license metadata_license"},
  {OPTION("description", TEXT, description, CALL), PACKAGE, "", N_("Description"),
   N_("What the LoRA does, and how to use it."), .aliases = "metadata_description"},
  {OPTION("cover", TEXT, cover, CALL), PACKAGE, "", N_("Cover image"),
   .help = N_("An image to save beside the LoRA as a PNG file, and in its metadata as a "
              "thumbnail.")},
  {OPTION("model-card", SWITCH, model_card, CALL), PACKAGE, "off", N_("Model card"),
   .help = N_("A model card is a Markdown file beside the LoRA, as Hugging Face shows it.")},
  {OPTION("strip-settings", SWITCH, strip_settings, CALL), PACKAGE, "off",
   N_("Leave out the training settings"),
   .help = N_("The metadata then has no recipe, and nothing else about the training.")},
  {OPTION("dry-run", SWITCH, dry_run, CALL), SAVE, "off", N_("Dry run"),
   .help = N_("A dry run shows the result and writes nothing.")},
  {0},
};
/* clang-format on */

static gboolean
is_resolved_again(const GraftOption *option)
{
  return option->flags & GRAFT_FOLLOWS ||
         (option->group == GRAFT_GROUP_DEVICE && g_str_equal(option->fallback, "auto"));
}

guint64
graft_option_bit(const GraftOption *option)
{
  guint64 bit = is_resolved_again(option) ? 1 : 0;

  for (const GraftOption *earlier = graft_option_table; earlier < option; earlier++)
    bit <<= is_resolved_again(earlier) ? 1 : 0;
  return bit;
}

const char *
graft_option_group_title(GraftOptionGroup group)
{
  static const char *const titles[GRAFT_N_GROUPS] = {
    N_("Model"),
    N_("Dataset"),
    N_("Video"),
    N_("Robot"),
    N_("Regularisation"),
    N_("Output"),
    N_("Network"),
    N_("Training"),
    N_("Optimizer"),
    N_("Noise and timesteps"),
    N_("GPU and memory"),
    N_("Samples and validation"),
    N_("This command only"),
  };
  return _(titles[group]);
}
