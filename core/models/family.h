/* A family of models is one folder that exports one GraftFamily. Nothing else tells them apart. */
#pragma once

#include "models/objective.h"
#include "nn/layers.h"

typedef struct GraftFamily GraftFamily;

typedef enum {
  GRAFT_PART_TEXT_ENCODER,
  GRAFT_PART_VAE,
  GRAFT_PART_DENOISER,
  GRAFT_N_PARTS,
} GraftPartKind;

/* One of a model's networks. It is only ever a description and a mapped file: what is on a device,
 * and when, is for plans to say. */
typedef struct {
  GraftConfig *config;
  GraftWeights *weights; /* NULL when only planning */
} GraftPart;

/* What options that are set to "auto" become. */
typedef struct {
  int resolution;
  double learning_rate;
  int sample_steps;
  double guidance;
} GraftModelDefaults;

/* A family's own struct starts with this. */
typedef struct {
  const GraftFamily *family;
  GraftPart parts[GRAFT_N_PARTS];

  GPtrArray *layers; /* GraftLayer: the text encoder's, then the denoiser's */

  /* The rest is for the family's configure() to fill. */
  const char *name;  /* for scripts */
  const char *title; /* for people */
  GraftObjective *objective;
  GraftModelDefaults defaults;
  int text_tokens, text_width;
  int latent_channels;
  int latent_stride;  /* pixels along one side of a latent */
  float latent_scale; /* brings the VAE's latents to about unit variance */
} GraftModel;

/* A published model that the window recommends. */
typedef struct {
  const char *id, *title;
  const char *summary; /* untranslated */
  const char *licence;
  guint64 download_bytes;
  guint64 memory_bytes; /* with recomputation, at the default options */
} GraftOffer;

struct GraftFamily {
  const char *name;           /* starts the names of its built-in presets */
  const GraftOffer *offers;   /* ends with {0} */
  const char *pipeline_class; /* how model_index.json names it */
  gsize model_size;

  struct {
    const char *folder;      /* also its name in a layer's path */
    const char *stem;        /* of its weight files */
    const char *lora_prefix; /* what an exported key has in place of the folder; NULL for none */
    void (*respell)(GraftWeights *weights);
  } parts[GRAFT_N_PARTS];

  /* Regular expressions for the paths of the layers that --layers offers. */
  struct {
    const char *attention, *linear, *all;
  } targets;

  gboolean (*configure)(GraftModel *model, GraftRepository *repository, GError **error);
  gboolean (*load_tokenizer)(GraftModel *model, GraftRepository *repository, GError **error);
  void (*clear)(GraftModel *model);

  /* Fills text_tokens ids, and returns how many the whole text would take. */
  int (*tokenize)(const GraftModel *model, const char *text, gint32 *ids);

  GraftTensor *(*encode_text)(const GraftModel *model, GraftScope scope, GraftTensor *ids);
  /* Gives the posterior's mean and log-variance, side by side in the channels. */
  GraftTensor *(*encode_image)(const GraftModel *model, GraftScope scope, GraftTensor *pixels);
  GraftTensor *(*decode_image)(const GraftModel *model, GraftScope scope, GraftTensor *latents);
  GraftTensor *(*predict)(const GraftModel *model, GraftScope scope, GraftTensor *latents,
                          GraftTensor *timesteps, GraftTensor *text);

  /* Adds the metadata by which other programs tell what a LoRA is for. */
  void (*describe_lora)(const GraftModel *model, GraftTensorWriter *file);
};

extern const GraftFamily graft_family_sd;
