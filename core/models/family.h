/* A family of models is one folder that exports one GraftFamily. Nothing else tells them apart. */
#pragma once

#include "models/aliases.h"
#include "models/variant.h"
#include "networks/network.h"
#include "schedulers/scheduler.h"

#define GRAFT_MAX_NETWORKS 8

typedef struct GraftNativeCheckpoint GraftNativeCheckpoint;
typedef struct GraftPolicy GraftPolicy;

/* What an input of the denoiser is made from. */
typedef enum {
  GRAFT_SOURCE_TARGET = 1 << 0, /* the image or clip that is learned */
  GRAFT_SOURCE_CAPTION = 1 << 1,
  GRAFT_SOURCE_REFERENCES = 1 << 2,  /* the images that an edit starts from */
  GRAFT_SOURCE_FIRST_FRAME = 1 << 3, /* of the clip. A VAE encodes it followed by zeros. */
} GraftSource;

/* Batches, cache keys, the forecast and traces all follow from a family's list of these. */
typedef struct {
  const char *port; /* its name in graphs and traces */
  GraftNetworkRole encoder;
  /* All that the encoder reads. A VAE reads one source of pixels, an image encoder the first frame,
   * and a text encoder the caption with or without the references. */
  guint sources;
} GraftInput;

#define GRAFT_LATENTS_INPUT                           \
  {                                                   \
    "latents", GRAFT_NETWORK_VAE, GRAFT_SOURCE_TARGET \
  }
#define GRAFT_REFERENCES_INPUT                               \
  {                                                          \
    "references", GRAFT_NETWORK_VAE, GRAFT_SOURCE_REFERENCES \
  }
#define GRAFT_TEXT_WITH_REFERENCES_INPUT                                               \
  {                                                                                    \
    "text", GRAFT_NETWORK_TEXT_ENCODER, GRAFT_SOURCE_CAPTION | GRAFT_SOURCE_REFERENCES \
  }
#define GRAFT_TEXT_INPUT                                     \
  {                                                          \
    "text", GRAFT_NETWORK_TEXT_ENCODER, GRAFT_SOURCE_CAPTION \
  }

typedef enum {
  GRAFT_MODEL_GATED = 1 << 0,
  GRAFT_MODEL_EDITS = 1 << 1,
  GRAFT_MODEL_DISTILLED = 1 << 2,
  GRAFT_MODEL_MINOR = 1 << 3, /* few people want it, so it is listed apart */
  GRAFT_MODEL_VIDEO = 1 << 4, /* it makes clips */
  GRAFT_MODEL_ROBOT = 1 << 5, /* it learns from a robot's episodes */
} GraftModelFlags;

/* A published model that the window recommends. */
typedef struct {
  const char *id, *title;
  const char *summary; /* untranslated */
  const char *licence;
  guint flags;
  double download_gb;

  /* From plans, as docs/models.md describes; tests/model-files/test_catalogue.py checks them. */
  double ram_gib;        /* without a GPU */
  double vram_gib;       /* with all of the denoiser's weights on the GPU */
  double least_vram_gib; /* with everything offloaded */
} GraftCatalogueEntry;

/* A published LoRA with which a base model samples in few steps, at a strength of 1. */
typedef struct {
  const char *file; /* OWNER/NAME/FILE on the hub, or NULL; of two experts' files, either */
  int steps;
  double guidance;
} GraftFewStepLora;

/* What is offered with the entry of this id. Each is optional. */
typedef struct {
  const char *id;
  const char *training_adapter;  /* the published one, if it trains poorly without */
  const char *preview_model;     /* its distilled twin, which samples in few steps */
  GraftFewStepLora preview_lora; /* or else this */
} GraftCatalogueExtras;

/* What a diffusers folder says, and the shapes in a single file do not. */
typedef struct {
  const char *name;
  const char *constants; /* optional: of its config, for graft_constants() */
  const char *prefix;    /* optional: where a whole checkpoint has it */
} GraftNetworkConfig;

typedef struct {
  const char *repository;        /* on the hub: it has the networks that are not given */
  const char *tokenizers;        /* optional: one that is not gated, and has the same tokenizers */
  const char *index, *scheduler; /* optional: those two configs, for graft_constants() */
  GraftNetworkConfig networks[GRAFT_MAX_NETWORKS + 1];
} GraftPipelineConfig;

typedef struct {
  const char *name;                     /* of its built-in preset */
  const GraftCatalogueEntry *catalogue; /* ends with {0} */
  const GraftCatalogueExtras *extras;   /* optional: ends with {0} */
  const char *const *pipeline_classes;  /* how model_index.json names it; ends with NULL */
  const char *index_key; /* optional: must be set there too, where families share a pipeline */
  const GraftAliases *aliases; /* optional: its names in other trainers */

  /* In the order of their roles. A network's place shapes the released checkpoints' digests. */
  GraftNetwork networks[GRAFT_MAX_NETWORKS + 1];
  GraftInput inputs[GRAFT_MAX_NAMED_INPUTS + 1];
  const char *scheduler; /* optional: for graft_constants(), where a pipeline may have no folder */

  /* Whether the @denoiser in a single @file is this family's. If so, it fills @pipeline. */
  gboolean (*recognise)(GraftConfigInference denoiser, const GraftSafetensors *file,
                        GraftPipelineConfig *pipeline);
  const GraftNativeCheckpoint *native_checkpoint; /* or else, how its makers publish it */

  const char *task;          /* the name of its train/task.h; NULL for generating from prompts */
  const GraftPolicy *policy; /* for the task "robot" */

  /* Regular expressions for the paths of the layers that --layers offers. */
  struct {
    const char *attention, *linear;
    const char *attention_mlp; /* optional: if the linear ones include modulation or refiners */
    const char *for_edits;     /* optional: those that only reference images pass through */
    const char *all;           /* optional: if that is more than the linear ones */
    const char *whole;         /* optional: those that are always trained, and in full */
  } targets;

  /* How its LoRAs are exported. */
  struct {
    const char *architecture, *base_version; /* modelspec.architecture, ss_base_model_version */
    gboolean prefers_kohya;   /* by default, since ComfyUI does not know diffusers' keys for it */
    gboolean kohya_is_native; /* kohya's keys have the denoiser's native names, not diffusers' */
    gboolean all_are_native;  /* so have the keys of every layout, since ComfyUI knows no others */
    gboolean lists_tags;      /* the metadata also has the trigger word as kohya's only tag */
    gboolean lokr_in_diffusers; /* diffusers loads a LoKr for it, if that has its own keys */
    const char *native_only;    /* optional: matches the layers that ComfyUI knows only natively */
    const char *native_prefix;  /* optional: replaces all that; see lora-files/native-layout.h */
  } lora;

  /* How its LoRAs are recognised and renamed where there is no model; see models/outline.h. */
  struct {
    const char *stated; /* matches its name in a LoRA's metadata; the same where LoRAs carry over */
    const char *layers; /* of the denoiser */
    const char *config; /* optional: what its native names depend on, for graft_constants() */
    /* Optional: whether the layers that have shapes show the @outline to have that config. */
    gboolean (*is_evident)(const GraftModel *outline);
  } outline;

  const GraftVariant *variants; /* optional: models with the same shapes */
  const char *variants_of;      /* optional: the one pipeline class that has them */

  /* Fills in the rest of the model. The scheduler is flow matching, unless this sets one. */
  gboolean (*configure)(GraftModel *model, GError **error);
  /* Optional: the same, once the weights are mapped. */
  gboolean (*calibrate)(GraftModel *model, GError **error);

  /* Only for several text encoders. @scopes has one for each network. */
  GraftTokens (*tokenize)(const GraftModel *model, const char *text);
  GraftText (*encode_text)(const GraftModel *model, const GraftScope *scopes,
                           const GraftBatchShape *shape);

  /* Optional: adds the LoRA's metadata that differs between the family's models. */
  void (*describe_lora)(const GraftModel *model, GraftTensorWriter *file);
  /* Optional: adds to a trace those inputs of the denoiser that only this family has. */
  void (*describe_step)(const GraftModel *model, const GraftConditions *conditions,
                        GraftTensorWriter *file);
} GraftFamily;

/* Ends with NULL. models/meson.build lists them. */
extern const GraftFamily *const graft_families[];

static inline gboolean
graft_family_has_second_encoder(const GraftFamily *family)
{
  return family->networks[1].role == GRAFT_NETWORK_TEXT_ENCODER;
}
