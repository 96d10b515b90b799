/* Every setting of a run. One table describes them, and drives presets, flags, the window's rows
 * and the reference page. */
#pragma once

#include "base/array.h"
#include "dataset/concept.h"
#include "graph/optimizers.h"
#include "schedulers/overrides.h"

/* A number that is left for the model, the images or the machine to decide. */
#define GRAFT_AUTO (-1)

typedef enum {
  GRAFT_LR_CONSTANT,
  GRAFT_LR_LINEAR,
  GRAFT_LR_COSINE,
  GRAFT_LR_COSINE_RESTARTS,
  GRAFT_LR_POLYNOMIAL,
} GraftLrSchedule;
typedef enum { GRAFT_ADAPTER_LORA, GRAFT_ADAPTER_DORA, GRAFT_ADAPTER_LOKR } GraftAdapterKind;
typedef enum {
  GRAFT_MASKING_AUTO,
  GRAFT_MASKING_ON,
  GRAFT_MASKING_OFF,
  GRAFT_MASKING_ALPHA,
} GraftMasking;
typedef enum { GRAFT_LINES_WHOLE, GRAFT_LINES_VARIANTS, GRAFT_LINES_FIRST } GraftCaptionLines;
typedef enum { GRAFT_LAYOUT_AUTO, GRAFT_LAYOUT_DIFFUSERS, GRAFT_LAYOUT_KOHYA } GraftLayout;
typedef enum {
  GRAFT_PROGRAM_AUTO,
  GRAFT_PROGRAM_COMFYUI,
  GRAFT_PROGRAM_DIFFUSERS,
  GRAFT_PROGRAM_WEBUI,
} GraftTargetProgram;
typedef enum { GRAFT_CROP_RANDOM, GRAFT_CROP_CENTER, GRAFT_CROP_SUBJECT } GraftCropMode;
typedef enum { GRAFT_WINDOW_RANDOM, GRAFT_WINDOW_START } GraftClipWindow;
typedef enum {
  GRAFT_AXIS_CHECKPOINT,
  GRAFT_AXIS_STRENGTH,
  GRAFT_AXIS_PROMPT,
  GRAFT_AXIS_SEED,
  GRAFT_AXIS_RUN,
  GRAFT_AXIS_NONE,
  GRAFT_N_AXES,
} GraftAxis;

typedef enum {
  GRAFT_DEVICE_AUTO,
  GRAFT_DEVICE_CPU,
  GRAFT_DEVICE_ALL_GPUS,
  GRAFT_DEVICE_CUDA,
  GRAFT_DEVICE_FIRST_GPU, /* cuda:0, and the others after it */
} GraftDeviceChoice;
typedef enum {
  GRAFT_PRECISION_AUTO,
  GRAFT_PRECISION_FP32,
  GRAFT_PRECISION_BF16,
  GRAFT_PRECISION_FP16,
} GraftPrecision;

/* A rank's place among the replicas that train together. All zeros for a single process. */
typedef struct {
  int index;
  int local_index, local_count; /* among those on its computer */
} GraftProcessRank;

/* Text that is not set is NULL. Paths are absolute. */
typedef struct {
  char *model, *text_encoder, *text_encoder_2, *vae, *image_encoder, *tokenizer, *variant;
  int weights; /* GraftStorage */

  GraftOverrides overrides;
  double embedded_guidance;

  char *images, *reference_images, *prompt, *trigger;
  char *text_encoding;
  gboolean subfolders;
  int repeats;
  GStrv concepts; /* never NULL; as graft_concept_format() writes them */
  int resolution;
  char *resolutions;
  int crop; /* GraftCropMode */
  gboolean flip;
  int variants;
  double caption_dropout;
  int caption_lines; /* GraftCaptionLines */
  gboolean shuffle_tags;
  int keep_tags;
  int masking; /* GraftMasking */
  char *masks;
  double unmasked_weight;

  int frames;
  char *frame_buckets;
  double frame_rate;
  gboolean retime;
  int clip_window; /* GraftClipWindow */

  char *cameras, *state_columns, *action_columns; /* names between commas */
  int relative_actions;                           /* GraftToggle */
  char *instruction_template;
  gboolean augment;

  char *class_images, *class_prompt;
  int class_count;
  double prior_weight;

  char *output, *name;
  int layout;         /* GraftLayout */
  int save_precision; /* GraftPrecision */
  int checkpoint_every, checkpoint_epochs, keep_checkpoints;

  char *init_lora, *training_adapter;
  int adapter; /* GraftAdapterKind */
  char *layers;
  int rank, conv_rank, lokr_factor;
  double alpha, conv_alpha, dropout;
  gboolean train_text_encoder;

  int steps, epochs, batch_size, accumulate;
  double learning_rate, text_encoder_rate;
  int schedule; /* GraftLrSchedule */
  int warmup, cycles;
  double power;
  int optimizer; /* GraftOptimizerKind */
  double beta1, beta2, epsilon, weight_decay, text_encoder_decay, clip_norm;
  struct {
    double beta3, coefficient;
    gboolean decouple, bias_correction, safeguard;
  } prodigy;
  double ema;
  double noise_offset;
  guint64 seed;

  int device;    /* GraftDeviceChoice */
  int precision; /* GraftPrecision */
  gboolean cpu_fallback, int8_matmul, int8_attention;
  int replicas, threads;
  double vram, ram;
  char *cuda_libraries;
  int cache_latents, cache_text, recompute;                   /* GraftToggle */
  int offload_encoders, offload_weights, offload_activations; /* GraftToggle */

  GStrv sample_prompts, references; /* never NULL */
  char *negative_prompt;
  char *preview_lora, *preview_model;
  int sample_every, rollouts, sample_steps;
  double guidance;
  int sample_epochs;
  int validate_every, validate_epochs, hold_out;
  int likeness; /* GraftToggle */

  int stop_after;
  gboolean resume, profile, install, benchmark, overwrite;
  char *trace, *lora;
  double lora_strength;
  int grid_columns, grid_rows; /* GraftAxis */
  char *grid_checkpoints, *grid_seeds;
  gboolean grid_base;
  char *captioner, *class_word, *instruction, *scorer;
  int goal; /* GraftCaptionGoal */
  double threshold;
  char *strengths, *blocks, *family;
  int program; /* GraftTargetProgram */
  char *title, *author, *licence, *description, *cover;
  gboolean model_card, strip_settings, dry_run;

  /* The device options and GRAFT_FOLLOWS ones that were auto before they were resolved, as
   * graft_option_bit()s. A resumed run resolves them again, since what they follow may have
   * changed. */
  guint64 automatic;

  gint64 epoch_batches;          /* not an option: 0 until the dataset has been counted */
  GraftProcessRank process_rank; /* not an option: whoever starts the ranks sets it */
  GStrv files;                   /* nor is this: the files that a command is given, or NULL */
} GraftOptions;

typedef enum {
  GRAFT_OPTION_INT,
  GRAFT_OPTION_REAL,
  GRAFT_OPTION_SEED,
  GRAFT_OPTION_SWITCH,
  GRAFT_OPTION_CHOICE,
  GRAFT_OPTION_TEXT,
  GRAFT_OPTION_LINES, /* several texts */
  GRAFT_OPTION_FOLDER,
  GRAFT_OPTION_SOURCE, /* a folder, a file or a Hugging Face id */
} GraftOptionType;

typedef enum {
  GRAFT_GROUP_MODEL,
  GRAFT_GROUP_IMAGES,
  GRAFT_GROUP_CLIPS,
  GRAFT_GROUP_ROBOT,
  GRAFT_GROUP_PRIOR,
  GRAFT_GROUP_OUTPUT,
  GRAFT_GROUP_ADAPTER,
  GRAFT_GROUP_TRAINING,
  GRAFT_GROUP_OPTIMIZER,
  GRAFT_GROUP_NOISE,
  GRAFT_GROUP_DEVICE,
  GRAFT_GROUP_VALIDATION,
  GRAFT_GROUP_CALL, /* about one command rather than the run: never saved */
  GRAFT_N_GROUPS,
} GraftOptionGroup;

typedef enum {
  GRAFT_FOR_TRAINING = 1 << 0,
  GRAFT_FOR_SAMPLING = 1 << 1,
  GRAFT_FOR_DOCTOR = 1 << 2,
  GRAFT_FOR_IMPORT = 1 << 3,
  GRAFT_FOR_EXPORT = 1 << 4,
  GRAFT_SHAPES_RESULT = 1 << 5, /* part of the LoRA's recipe */
  GRAFT_MAY_BE_AUTO = 1 << 6,
  GRAFT_ADVANCED = 1 << 7,
  GRAFT_NUMBERED = 1 << 8,  /* the last choice also comes as CHOICE:N, with higher values */
  GRAFT_PATHS = 1 << 9,     /* its lines are files */
  GRAFT_HUB_FILE = 1 << 10, /* it also takes OWNER/NAME/FILE */
  GRAFT_CONCEPTS = 1 << 11, /* its lines are concepts */
  GRAFT_FOLLOWS = 1 << 12,  /* on auto it follows another option */
  GRAFT_PRIVATE = 1 << 13,  /* a caption or prompt, which is left out of a LoRA's metadata */
  GRAFT_FOR_GRID = 1 << 17,
  GRAFT_FOR_CAPTIONING = 1 << 20,
  GRAFT_FOR_MASKING = 1 << 21,
  GRAFT_FOR_REVIEW = 1 << 22,
  GRAFT_FOR_SCORING = 1 << 19,
  GRAFT_FOR_LORA_INFO = 1 << 24,
  GRAFT_FOR_LORA_EDITS = 1 << 25,
  GRAFT_FOR_LORA_EXPORT = 1 << 29,
} GraftOptionFlags;

typedef struct {
  const char *key;
  GraftOptionType type;
  gsize offset;
  GraftOptionGroup group;
  guint flags;
  const char *fallback;     /* the default, as text */
  const char *label, *help; /* untranslated */
  const char *aliases;      /* other trainers' names for it, separated by spaces; or NULL */
  struct {
    double least, most;
  } range;
  int multiple;
  const char *const *choices;
  gboolean (*applies)(const GraftOptions *options); /* NULL: always */
} GraftOption;

/* Ends with an entry whose key is NULL. */
extern const GraftOption graft_option_table[];

/* 0 for an option that stays as it was first resolved. */
guint64 graft_option_bit(const GraftOption *option);

/* For an option that counts steps, the one that counts the same in epochs; or NULL. That one
 * decides unless it is 0, which it becomes whenever the steps are set. */
const GraftOption *graft_option_in_epochs(const GraftOption *option);

/* Whether a checkpoint's tensors depend on it, so that a run cannot resume with another value. */
gboolean graft_option_is_fixed(const GraftOption *option);

const char *graft_option_group_title(GraftOptionGroup group);

/* Takes _ for -, and capitals. The error names the option that another trainer calls @key, or else
 * the nearest key. */
const GraftOption *graft_option_find(const char *key, GError **error);

/* Whether a search for @query finds the option by its key, its aliases, or its label or help in
 * English or in translation. An empty query finds every option. */
gboolean graft_option_matches(const GraftOption *option, const char *query);

/* What the option takes, for help and errors: "1 to 1024", "auto, on or off". */
char *graft_option_describe_values(const GraftOption *option);

GraftOptions *graft_options_new(void);
GraftOptions *graft_options_copy(const GraftOptions *options);
void graft_options_free(GraftOptions *options);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftOptions, graft_options_free)

/* Validates and sets. Relative paths start at @base, or at the working folder if that is NULL.
 * Empty text restores the default. GRAFT_OPTION_LINES takes one text a line. On failure nothing
 * changes, and the error carries the option's key. */
gboolean graft_options_set(GraftOptions *options, const GraftOption *option, const char *text,
                           const char *base, GError **error);
gboolean graft_options_set_key(GraftOptions *options, const char *key, const char *text,
                               GError **error);

/* Text that graft_options_set() takes back. */
char *graft_options_get(const GraftOptions *options, const GraftOption *option);
/* Whether a line of `concept` that is on is, or is not, one of regularisation images. */
gboolean graft_options_have_concept(const GraftOptions *options, gboolean is_regularisation);
gboolean graft_options_have_regularisation(const GraftOptions *options);

gboolean graft_options_is_default(const GraftOptions *options, const GraftOption *option);

gboolean graft_options_differ(const GraftOptions *a, const GraftOptions *b,
                              const GraftOption *option);

/* The text of a GRAFT_OPTION_CHOICE for @value. */
char *graft_option_choice(const GraftOption *option, int value);

static inline int
graft_options_replicas(const GraftOptions *options)
{
  return MAX(options->replicas, 1);
}

/* The batch sampler makes batches of this size, and each replica takes its shard of every one. */
static inline int
graft_options_global_batch(const GraftOptions *options)
{
  return options->batch_size * graft_options_replicas(options);
}

static inline int
graft_options_last_step(const GraftOptions *options)
{
  return options->stop_after > 0 ? MIN(options->stop_after, options->steps) : options->steps;
}

int graft_options_threads(const GraftOptions *options);

/* Reads on, off, true, false, yes, no, 1 and 0. */
gboolean graft_parse_switch(const char *text, gboolean *value);
