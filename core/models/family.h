/* A family of models is one folder that exports one GraftFamily. Nothing else tells them apart. */
#pragma once

#include "models/variant.h"
#include "networks/conditions.h"
#include "nn/layers.h"
#include "schedulers/scheduler.h"

#define GRAFT_MAX_LATENT_CHANNELS 256

typedef struct GraftFamily GraftFamily;
typedef struct GraftFamilyFiles GraftFamilyFiles;
typedef struct GraftNativeCheckpoint GraftNativeCheckpoint;
typedef struct GraftPolicy GraftPolicy;

typedef enum {
  GRAFT_NETWORK_TEXT_ENCODER,
  GRAFT_NETWORK_SECOND_TEXT_ENCODER, /* few families have one */
  GRAFT_NETWORK_VAE,
  GRAFT_NETWORK_IMAGE_ENCODER, /* for the first frame of a clip */
  GRAFT_NETWORK_DENOISER,
  GRAFT_N_PARTS,
} GraftNetworkRole;

/* One of a model's networks. It is only ever a description and a mapped file: what is on a device,
 * and when, is for plans to say. */
typedef struct {
  GraftConfig *config;         /* NULL if the family has no such part */
  GraftWeights *weights;       /* NULL when only planning */
  GraftConversion *conversion; /* of the weights that do not stay as they are stored */
  gint64 parameters;           /* that are used; the first text encoder counts for both */
  guint64 bytes;               /* that those take as they are stored or converted */
} GraftPart;

void graft_part_clear(GraftPart *part);

/* What options that are set to "auto" become. */
typedef struct {
  int resolution;
  double learning_rate;
  int sample_steps;
  double guidance;
} GraftModelDefaults;

/* An encoded text is a pooled vector, if any, and then rows. */
typedef struct {
  int width, pooled_width;
  int step, capacity; /* a plan has room for a multiple of @step rows, up to @capacity */
  int max_tokens;     /* what GraftTokens.wanted may be before the text is cut */
  gboolean is_padded; /* the denoiser always takes @capacity rows, with zeros after the text */
} GraftTextSpec;

/* The rows that the encoder gives for a text of @length, and those that the denoiser takes. */
static inline int
graft_text_capacity(const GraftTextSpec *spec, int length)
{
  return (int) graft_round_up(length, spec->step);
}

static inline int
graft_text_room(const GraftTextSpec *spec, int length)
{
  return spec->is_padded ? spec->capacity : graft_text_capacity(spec, length);
}

/* latents = (what the VAE gives − mean) · scale, which has about unit variance */
typedef struct {
  int channels;
  int stride;       /* pixels along one side of a latent */
  int multiple;     /* of an image's sides, in pixels */
  gboolean patched; /* each four channels in a row are one of the VAE's, at 2×2 places */
  gboolean sampled; /* from the posterior at each step, rather than its mean */
  float mean[GRAFT_MAX_LATENT_CHANNELS], scale[GRAFT_MAX_LATENT_CHANNELS];
} GraftLatentSpec;

/* A model that continues an image is shown a clip's first frame, its first frame, in two ways: as
 * the latents of a clip that is all zeros after that frame, and as the image encoder's rows. */
typedef struct {
  int side; /* of the image encoder's view; 0 if the model takes no first frame */
  int rows, width;
} GraftFirstFrameSpec;

/* What the guidance of a sample means. Unless said otherwise here, the prediction is
 * negative + guidance · (positive − negative). */
typedef struct {
  gboolean embedded;      /* it is an input of the denoiser, and there is no negative */
  gboolean ignored;       /* the model was distilled with it */
  float offset;           /* is added to it */
  int rescaled_side;      /* each square of so many latents keeps the positive's length */
  gboolean zero_negative; /* an empty negative prompt is all zeros */
} GraftGuidanceSpec;

/* A family's own struct starts with this. */
struct GraftModel {
  const GraftFamily *family;
  GraftPart parts[GRAFT_N_PARTS];
  GraftConfig *index, *scheduler; /* model_index.json and scheduler_config.json */
  GraftOverrides overrides;
  const GraftVariant *variant; /* NULL unless it was chosen, or guessed for a single file */
  char *variant_reason;        /* why it was guessed, or NULL */
  gboolean borrows;            /* all parts but the denoiser */

  GPtrArray *layers;  /* GraftLayer: the text encoders', then the denoiser's */
  GPtrArray *tensors; /* GraftLayer: every tensor of those parts */

  /* The rest is for the family's configure() to fill. */
  const char *name;  /* for scripts */
  const char *title; /* for people */
  GraftScheduler *objective;
  GraftModelDefaults defaults;
  GraftTextSpec text;
  GraftLatentSpec latents;
  GraftVideoSpec video; /* zeros if it knows only stills */
  GraftFirstFrameSpec first_frame;
  GraftGuidanceSpec guidance;
  GraftDataType published[GRAFT_N_PARTS];    /* what plans assume of weights that are not on disk */
  const char *comfy_prefixes[GRAFT_N_PARTS]; /* what ComfyUI has before a text encoder's names */
  gint64 modulation_width;                   /* of what adapt_to_time() gives */
  gboolean skips_layers;                     /* it heeds tuning.clip_skip */
  gboolean edits;                            /* it takes reference images */
  gboolean overflows_fp16;                   /* its denoiser's activations may pass 65,504 */
  const char *distilled; /* if it draws in few steps: the hub id of a better base to train on */
};

/* A model of clips has an axis of frames in its pixels and latents, even for a still. */
static inline gboolean
graft_model_is_video(const GraftModel *model)
{
  return model->video.step > 0;
}

static inline gboolean
graft_model_has_first_frame(const GraftModel *model)
{
  return model->first_frame.side > 0;
}

/* It predicts a robot's actions too; see policy.h. */
static inline gboolean
graft_model_acts(const GraftModel *model)
{
  return model->video.chunk_actions > 0;
}

/* The first frame has a frame of latents to itself. */
static inline int
graft_latent_frames(const GraftModel *model, GraftSize size)
{
  return graft_model_is_video(model) ? 1 + (graft_size_frames(size) - 1) / model->video.step : 1;
}

/* [batch, [frames], rows, columns, channels] */
GraftShape graft_pixel_shape(const GraftModel *model, GraftSize size, int batch);
GraftShape graft_latent_shape(const GraftModel *model, GraftSize size, int batch);

typedef enum {
  GRAFT_MODEL_GATED = 1 << 0,
  GRAFT_MODEL_EDITS = 1 << 1,
  GRAFT_MODEL_DISTILLED = 1 << 2,
  GRAFT_MODEL_MINOR = 1 << 3, /* few people want it, so it is listed apart */
  GRAFT_MODEL_MOVES = 1 << 4, /* it makes clips */
  GRAFT_MODEL_ACTS = 1 << 5,  /* it learns from a robot's episodes */
} GraftModelFlags;

/* A published model that the window recommends. */
typedef struct {
  const char *id, *title;
  const char *summary; /* untranslated */
  const char *licence;
  guint flags;
  double download_gb;

  /* From plans, as docs/window.md describes; tests/model-files/test_catalogue.py checks them. */
  double ram_gib;        /* without a GPU */
  double vram_gib;       /* with all of the denoiser's weights on the GPU */
  double least_vram_gib; /* with everything offloaded */
} GraftCatalogueEntry;

typedef struct {
  GraftTensor *rows;   /* [batch, capacity, width] */
  GraftTensor *pooled; /* [batch, pooled width], or NULL */
} GraftText;

typedef struct {
  GraftTensor *latents; /* like those that are denoised */
  GraftTensor *rows;    /* [batch, rows, width] */
} GraftFirstFrame;

typedef struct {
  GraftTensor *clean;   /* the latents without noise */
  GraftTensor *actions; /* noisy */
  GraftTensor *states;  /* at the start of each chunk */
} GraftMotion;

typedef struct {
  const GraftBatchShape *shape;
  GraftTensor *latents;    /* of graft_latent_shape() */
  GraftTensor *references; /* [batch, all their latents in a row, channels], or NULL */
  GraftText text;
  GraftTensor *modulations;    /* from adapt_to_time(), or NULL */
  GraftFirstFrame first_frame; /* NULLs if the model takes none */
  GraftMotion motion;          /* NULLs unless the model acts */
} GraftDenoiserInputs;

struct GraftFamily {
  const char *name;                     /* starts the names of its built-in presets */
  const GraftCatalogueEntry *catalogue; /* ends with {0} */
  const char *const *pipeline_classes;  /* how model_index.json names it; ends with NULL */
  const GraftFamilyFiles *files;        /* how it is found in single files */
  const GraftNativeCheckpoint *native_checkpoint; /* or else as its makers publish it */
  const GraftPolicy *policy;                      /* if it acts; it then has no predict() */
  gsize model_size;

  struct {
    const char *folder;      /* also its name in a layer's path; NULL for a part that it lacks */
    const char *stem;        /* of its weight files */
    const char *lora_prefix; /* what kohya's keys have in place of the folder; NULL for none */
    void (*rename_keys)(GraftWeights *weights);
    const GraftKeyMap *native; /* NULL if its native names are those of diffusers */
  } parts[GRAFT_N_PARTS];

  /* Regular expressions for the paths of the layers that --layers offers. */
  struct {
    const char *attention, *linear, *all;
    const char *whole; /* optional: those that are always trained, and in full */
  } targets;

  /* How its LoRAs are exported. */
  struct {
    gboolean prefers_kohya;   /* by default, since ComfyUI does not know diffusers' keys for it */
    gboolean kohya_is_native; /* kohya's keys have the denoiser's native names, not diffusers' */
    gboolean all_are_native;  /* so have the keys of every layout, since ComfyUI knows no others */
    gboolean lists_tags;      /* the metadata also has the trigger word as kohya's only tag */
    const char *native_only;  /* optional: a pattern for the layers that ComfyUI knows only by their
                                 native names */
    const char
      *native_prefix; /* if not NULL, none of that applies: see lora-files/native-layout.h */
  } lora;

  /* Optional: the models that have the shapes of the one with this model_index.json, or NULL. */
  const GraftVariant *(*list_variants)(const json_t *index);

  /* From the configs and the tuning. */
  gboolean (*configure)(GraftModel *model, GError **error);
  /* Optional: from the weights, once they are mapped. */
  gboolean (*calibrate)(GraftModel *model, GError **error);
  gboolean (*load_tokenizer)(GraftModel *model, GraftRepository *repository, GError **error);
  void (*clear)(GraftModel *model);

  GraftTokens (*tokenize)(const GraftModel *model, const char *text);

  /* One text, in @capacity rows. @scopes has one for each part. */
  GraftText (*encode_text)(const GraftModel *model, const GraftScope *scopes, int capacity);
  /* Only where the text encoders can be trained: the texts of a whole batch, within its step. */
  GraftText (*encode_texts)(const GraftModel *model, const GraftScope *scopes,
                            const GraftBatchShape *shape);
  /* Gives the posterior's mean and log-variance, side by side in the channels. */
  GraftTensor *(*encode_image)(const GraftModel *model, GraftScope scope, GraftTensor *pixels);
  GraftTensor *(*decode_image)(const GraftModel *model, GraftScope scope, GraftTensor *latents);
  /* Only where there is a first frame. The first makes the image encoder's @view [side, side, 3] of
   * one frame, on the host, and the second encodes it. */
  void (*view_first_frame)(const GraftModel *model, const float *pixels, GraftSize size,
                           float *view);
  GraftTensor *(*encode_first_frame)(const GraftModel *model, GraftScope scope, GraftTensor *view);
  /* Optional: the part of the denoiser that depends on the timestep alone, where that is large. */
  GraftTensor *(*embed_modulations)(const GraftModel *model, GraftScope scope,
                                    const GraftBatchShape *shape);
  GraftTensor *(*predict)(const GraftModel *model, GraftScope scope, const GraftDenoiserInputs *in);

  /* Adds the metadata by which other programs tell what a LoRA is for. */
  void (*describe_lora)(const GraftModel *model, GraftTensorWriter *file);
  /* Optional: adds to a trace those inputs of the denoiser that only this family has. */
  void (*describe_step)(const GraftModel *model, const GraftConditions *conditions,
                        GraftTensorWriter *file);
};

extern const GraftFamily graft_family_dreamzero, graft_family_flux2, graft_family_qwen_image,
  graft_family_sd, graft_family_sdxl, graft_family_wan, graft_family_wan_i2v, graft_family_z_image;
extern const GraftFamilyFiles graft_flux2_files, graft_qwen_image_files, graft_sd_files,
  graft_sdxl_files, graft_wan_files, graft_wan_i2v_files, graft_z_image_files;

/* For configure(): each refuses a part that does not fit the denoiser, which takes @wanted. */
gboolean graft_model_check_text_width(const GraftModel *model, int wanted, GError **error);
gboolean graft_model_check_latent_channels(const GraftModel *model, int wanted, GError **error);
