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
  const GraftFlavour *flavours;      /* the default first; ends with {0} */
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
