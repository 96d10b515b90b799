/* A diffusion model: a family's networks, and what they take and give together. */
#pragma once

#include "models/family.h"

/* What makes a folder a whole model in diffusers: a pipeline, or a modular one. */
#define GRAFT_MODEL_INDEX_FILES "model_index.json", "modular_model_index.json"

gboolean graft_is_model_folder(const char *folder);

/* What options that are set to "auto" become. */
typedef struct {
  int resolution;
  double learning_rate;
  int sample_steps;
  double guidance;
  double shift; /* of the timesteps in training; 0 for that of sampling */
} GraftModelDefaults;

/* What the CFG scale means. Unless said otherwise here, the prediction is
 * negative + guidance · (positive − negative). */
typedef struct {
  gboolean embedded;      /* it is an input of the denoiser, and there is no negative */
  gboolean ignored;       /* the model was distilled with it */
  float offset;           /* is added to it */
  int rescaled_side;      /* each square of so many latents keeps the positive's length */
  gboolean zero_negative; /* an empty negative prompt is all zeros */
} GraftGuidanceSpec;

struct GraftModel {
  const GraftFamily *family;
  GraftNetwork *networks[GRAFT_MAX_NETWORKS + 1]; /* as the family lists them; ends with NULL */
  GraftNetwork *text_encoder, *vae, *image_encoder, *denoiser; /* the first of each role, or NULL */
  GraftNetwork *low_noise_denoiser;                            /* or NULL; see experts.h */
  GraftNetwork
    *stand_in; /* or NULL: an expert without a file, which has the other's weights and never runs */
  char *stand_in_reason;                 /* a sentence that names the missing file */
  gboolean borrows;                      /* all networks but the denoisers */
  GraftConfig *index, *scheduler_config; /* model_index.json and scheduler_config.json */
  GraftOverrides overrides;
  GraftStorage storage;        /* as it was asked for */
  const GraftVariant *variant; /* NULL unless it was chosen, or guessed for a single file */
  char *variant_reason;        /* why it was guessed, or NULL */

  /* The family's configure() fills in these. */
  const char *name;  /* for scripts */
  const char *title; /* for people */
  GraftScheduler *scheduler;
  GraftModelDefaults defaults;
  GraftTextSpec text;
  GraftLatentSpec latents;
  GraftVideoSpec video; /* zeros for a model of images */
  GraftImageEmbeddingSpec image_embedding;
  GraftGuidanceSpec guidance;
  int boundary;               /* the timestep below which the low-noise denoiser serves, or 0 */
  gboolean has_default_shift; /* the overrides have left it to defaults.shift */
  gboolean takes_clip_skip;
  gboolean only_edits;        /* it was never meant to generate without references */
  gboolean scales_references; /* to the resolution of samples, and not only if they are large */
  gboolean overflows_fp16;    /* its denoiser's activations may pass 65,504 */
  const char *distilled; /* if it samples in few steps: the hub id of a better base to train on */

  /* graft_model_list_layers() fills in these. */
  GPtrArray *layers;       /* GraftLayer: the text encoders', then the denoiser's */
  GPtrArray *tensors;      /* GraftLayer: every tensor of those networks */
  gint64 modulation_width; /* of what embed_modulations() gives */
  struct {
    gint64 parameters; /* that are used */
    guint64 bytes;     /* that those take as they are stored or converted */
  } sizes[GRAFT_N_NETWORK_ROLES];
};

#define GRAFT_FOR_NETWORKS(network, model)                                \
  for (GraftNetwork *const *network##_at = (model)->networks, *(network); \
       ((network) = *network##_at) != NULL; network##_at++)

#define GRAFT_FOR_INPUTS(input, model) \
  for (const GraftInput *(input) = (model)->family->inputs; (input)->port != NULL; (input)++)

/* Takes @index. Its networks have no configs yet. If there is a @lender of the same family, all but
 * the denoisers are the lender's. */
GraftModel *graft_model_new(const GraftFamily *family, GraftConfig *index,
                            const GraftModel *lender);
/* The same in another @family, with the denoiser, the configs and the variant of @model. */
GraftModel *graft_model_move(GraftModel *model, const GraftFamily *family,
                             const GraftModel *lender);
void graft_model_free(GraftModel *model);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftModel, graft_model_free)

static inline gboolean
graft_model_owns(const GraftModel *model, const GraftNetwork *network)
{
  return !model->borrows || network->role == GRAFT_NETWORK_DENOISER;
}

/* The network that @layer is in. */
const GraftNetwork *graft_layer_network(const GraftModel *model, const GraftLayer *layer);

/* Whether any of its inputs is made from one of these GraftSource. */
gboolean graft_model_takes(const GraftModel *model, guint sources);

static inline gboolean
graft_model_can_train_text(const GraftModel *model)
{
  return model->text_encoder->kohya_prefix != NULL;
}

/* A video model has an axis of frames in its pixels and latents, even for a still image. */
static inline gboolean
graft_model_is_video(const GraftModel *model)
{
  return model->video.step > 0;
}

/* The first frame has a frame of latents to itself. */
static inline int
graft_latent_frames(const GraftModel *model, GraftSize size)
{
  return graft_model_is_video(model) ? 1 + (graft_size_frames(size) - 1) / model->video.step : 1;
}

static inline int
graft_pixel_channels(const GraftModel *model)
{
  return model->latents.has_alpha ? 4 : 3;
}

static inline int
graft_patch_side(const GraftModel *model)
{
  return model->latents.patch > 0 ? model->latents.patch : model->latents.multiple;
}

/* The rows that the references in @shape add to a text, where the text encoder reads them. */
int graft_model_reference_rows(const GraftModel *model, const GraftBatchShape *shape);

/* The rows that the denoiser takes with those references, for a caption of @length. */
static inline int
graft_model_text_rows(const GraftModel *model, const GraftBatchShape *shape, int length)
{
  return graft_text_rows(&model->text, length + graft_model_reference_rows(model, shape));
}

/* [batch, [frames], rows, columns, channels] */
GraftShape graft_pixel_shape(const GraftModel *model, GraftSize size, int batch);
GraftShape graft_latent_shape(const GraftModel *model, GraftSize size, int batch);

/* For one image or clip: the floats of its latents, and the denoiser's tokens. */
gsize graft_latent_count(const GraftModel *model, GraftSize size);
gint64 graft_patch_count(const GraftModel *model, GraftSize size);

/* In floats, where the latents of reference @index start among those of one sample. */
gsize graft_reference_offset(const GraftModel *model, const GraftBatchShape *shape, int index);

/* As the denoiser takes it. For references it has no elements if the batch has none. */
GraftShape graft_input_shape(const GraftModel *model, const GraftInput *input,
                             const GraftBatchShape *shape);

/* Gives @in the inputs besides the latents and the text. */
void graft_model_add_inputs(const GraftModel *model, GraftDenoiserInputs *in);

/* For a family's configure(): the overrides for its scheduler, with the default shift. */
GraftOverrides *graft_model_default_shift(GraftModel *model);

/* For the same: flow matching with that shift, and Euler's method. */
gboolean graft_model_use_flow(GraftModel *model, GraftSamplingShift *sampling_shift,
                              GError **error);

/* For the same: whether the model is distilled, by --distilled or else by what its files say. */
static inline gboolean
graft_model_is_distilled(const GraftModel *model, gboolean by_its_files)
{
  return graft_toggle_or(model->overrides.distilled, by_its_files);
}

static inline gboolean
graft_model_has_pipeline(const GraftModel *model, const char *class)
{
  return g_strcmp0(graft_json_get_string(model->index->root, "_class_name"), class) == 0;
}

GraftTokens graft_model_tokenize(const GraftModel *model, const char *text);

/* Each records a forward pass. @scopes has one for each network. */
GraftText graft_model_encode_text(const GraftModel *model, const GraftScope *scopes,
                                  const GraftBatchShape *shape);
GraftTensor *graft_model_encode_image(const GraftModel *model, GraftScope vae, GraftTensor *pixels);
GraftTensor *graft_model_decode_image(const GraftModel *model, GraftScope vae,
                                      GraftTensor *latents);

/* The last step of loading: records every network once into @graph, which checks each tensor, and
 * lists the layers. */
gboolean graft_model_list_layers(GraftModel *model, GraftGraph *graph, GError **error);

gboolean graft_model_has_weights(const GraftModel *model);

/* Whether it has its weights in the storage that was asked for. Only GRAFT_LOAD_ALL converts. */
gboolean graft_model_can_run(const GraftModel *model);

/* The bytes that converting its weights would yet add to graft_conversion_folder(). */
guint64 graft_model_conversion_bytes(const GraftModel *model);

/* Quick, and enough to tell models apart. @left_out may be NULL. */
GraftDigest graft_model_fingerprint(const GraftModel *model, const GraftNetwork *left_out);

/* Continues @digest with the configs of the networks and the scheduler. */
GraftDigest graft_model_digest_configs(const GraftModel *model, GraftDigest digest);

/* Adds the metadata by which other programs tell what a LoRA is for. */
void graft_model_describe_lora(const GraftModel *model, GraftTensorWriter *file);
