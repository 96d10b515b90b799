/* What other trainers call a family, and what else core/import must know to read their settings
 * before any model is loaded. All of it is optional. Patterns are globs, separated by spaces, and
 * the first family that matches counts. */
#pragma once

#include <glib.h>

typedef enum {
  GRAFT_TRAINER_AI_TOOLKIT,     /* matched with its arch */
  GRAFT_TRAINER_CIVITAI,        /* baseModel or ecosystem */
  GRAFT_TRAINER_DIFFUSERS,      /* the script's name */
  GRAFT_TRAINER_DIFFUSION_PIPE, /* model.type */
  GRAFT_TRAINER_ONETRAINER,     /* model_type */
  GRAFT_TRAINER_SD_SCRIPTS,     /* the script's name or network_module; also musubi-tuner */
  GRAFT_TRAINER_SIMPLETUNER,    /* model_family */
  GRAFT_N_TRAINERS,
} GraftTrainer;

/* A value of SimpleTuner's model_flavour. */
typedef struct {
  const char *model_family; /* patterns, or NULL for all of the family's names */
  const char *name, *model, *training_adapter;
} GraftFlavour;

typedef struct {
  const char *names[GRAFT_N_TRAINERS];  /* patterns */
  const char *layers[GRAFT_N_TRAINERS]; /* --layers, if the trainer's default is unusual */
  gboolean is_flow, is_video;
  gboolean has_two_clips;            /* as SDXL has; most trainers then ignore clip skip */
  gboolean has_clip_and_t5;          /* as its first and its second text encoder */
  gboolean cfg_is_off_at_0;          /* in Graft, whereas other trainers have it off at 1 */
  gboolean embeds_guidance;          /* musubi-tuner's sample prompts have --g, not --l */
  gboolean has_true_cfg;             /* SimpleTuner's CFG scale is validation_guidance_real */
  gboolean has_bfl_layers;           /* ai-toolkit has Black Forest Labs' names for the layers */
  double ai_toolkit_shift;           /* what it uses, whatever the model's scheduler says */
  double sd_scripts_shift;           /* its script's default, if that is not 1 */
  const char *sd_scripts_sampling;   /* and that of timestep_sampling, if it is not sigma */
  const char *dynamic_shift;         /* musubi-tuner's name for it, if that is not flux_shift */
  const char *diffusers_script[2];   /* patterns for model ids, and the end of its script's name */
  const char *onetrainer_filters[3]; /* its layers: attn-only, attn-mlp and blocks, if unusual */
  const char *musubi_versions[4][2]; /* model_version's patterns and --variant; ends with NULLs */
  const char *sd_scripts_flag;     /* a switch among the arguments that chooses it, and its name */
  const char *sd_scripts_relative; /* the model_type with which its script trains another family */
  const char *diffusion_pipe_edit; /* the untrainable model that control images turn it into */
  const char *pickles;             /* patterns for its makers' files that the hub has a copy of */
  const GraftFlavour *flavours;    /* the default first; ends with {0} */
} GraftAliases;

/* One of the models that a trainer offers under one family's name or script. */
typedef struct {
  const char *family;  /* the name of the one whose aliases apply */
  const char *names;   /* patterns for the settings that choose it, in any trainer */
  const char *variant; /* optional: of a single file */
  const char *model;   /* optional: its diffusers version on the hub */
  const char
    *copies; /* optional: patterns for folders and ids in a layout that Graft cannot read */
  const char *musubi_key; /* in one of the family's: the setting that chooses among them */
  gboolean has_experts;   /* the others may name one expert, where Graft takes the whole model */
  gboolean is_untrainable;
} GraftRelease;

/* releases.c: the first that matches counts, and it ends with {0}. */
extern const GraftRelease graft_releases[];

/* Whether Graft cannot train the model whose file or repository has this name, in lower case and
 * with only its letters and digits. */
gboolean graft_is_untrainable_name(const char *name);

/* scripts.c has the rest: where a trainer chooses among several families, or assumes one. */

/* What a trainer takes where its settings say nothing. */
typedef struct {
  const char *name, *model;
  const char *vae; /* patterns */
} GraftTrainerDefaults;

extern const GraftTrainerDefaults graft_trainer_defaults[GRAFT_N_TRAINERS];

/* The switches that ai-toolkit had before arch, each "is_" and a name. It ends with NULL. */
extern const char *const graft_ai_toolkit_switches[];

/* A script of sd-scripts, as kohya_ss offers it. */
typedef struct {
  const char *checkbox, *script;
  const char *model;      /* optional: for settings that name none */
  const char *prefix;     /* optional: of the fields that it is passed, without that */
  const char *own_fields; /* optional: patterns for those that it is passed as they are */
} GraftKohyaScript;

/* The first whose box is checked counts, and the last has none. */
extern const GraftKohyaScript graft_kohya_scripts[];

/* Patterns for the fields that count for only some of those, and for their types of plain LoRA. */
extern const char graft_kohya_model_fields[], graft_kohya_lora_types[];

/* The defaults of one of diffusers' LoRA scripts. */
typedef struct {
  const char *names; /* patterns */
  const char *resolution, *batch_size;
  double epochs, validation_epochs, rate, decay;
  double text_rate, text_decay; /* NaN where they are those of the rest */
} GraftDiffusersScript;

/* The first that matches counts, and it ends with {0}. */
extern const GraftDiffusersScript graft_diffusers_scripts[];

/* Patterns for the scripts that train a whole model, unless their name has "lora". */
extern const char graft_fine_tuning_scripts[];
