/* What one forward pass is conditioned on: the batch's shape, which decides the plan, and the facts
 * about each sample, which are data. */
#pragma once

#include "base/limits.h"
#include "io/image/image.h"
#include "nn/layers.h"

#define GRAFT_MAX_CHUNKS 16
#define GRAFT_MAX_LATENT_CHANNELS 256
#define GRAFT_MAX_NAMED_INPUTS 8

/* What one pass of a rollout does; see models/policy.h. */
typedef enum { GRAFT_ROLLOUT_NONE, GRAFT_ROLLOUT_OBSERVE, GRAFT_ROLLOUT_ACT } GraftRolloutPass;

/* Sizes are in pixels. */
typedef struct {
  int batch;
  GraftSize size;
  int text_capacity; /* rows */
  int n_references;
  GraftSize references[GRAFT_MAX_REFERENCES];
  GraftRolloutPass pass;
  int past;   /* frames of latents in the KV cache */
  int expert; /* which denoiser it is for; see models/experts.h */
} GraftBatchShape;

/* A text's embedding is a pooled vector, if any, and then rows. */
typedef struct {
  int width, pooled_width;
  int step, capacity; /* a plan has room for a multiple of @step rows, up to @capacity */
  int max_tokens;     /* what GraftTokens.wanted may be before the text is truncated */
  gboolean is_padded; /* the denoiser always takes @capacity rows, with zeros after the text */
} GraftTextSpec;

/* The rows that the encoder gives for a text of @length, and those that the denoiser takes. */
static inline int
graft_text_capacity(const GraftTextSpec *spec, int length)
{
  return (int) graft_round_up(length, spec->step);
}

static inline int
graft_text_rows(const GraftTextSpec *spec, int length)
{
  return spec->is_padded ? spec->capacity : graft_text_capacity(spec, length);
}

/* latents = (what the VAE gives − mean) · scale, which has about unit variance */
typedef struct {
  int channels;
  int stride;         /* pixels along one side of a latent */
  int multiple;       /* of an image's sides, in pixels */
  int patch;          /* pixels along one side of the denoiser's token, if not @multiple */
  gboolean has_alpha; /* images have a fourth channel */
  gboolean patched;   /* each four channels in a row are one of the VAE's, at 2×2 places */
  gboolean sampled;   /* from the posterior at each step, rather than its mean */
  float mean[GRAFT_MAX_LATENT_CHANNELS], scale[GRAFT_MAX_LATENT_CHANNELS];
} GraftLatentSpec;

/* An image encoder turns [side, side, 3] into [rows, width]. */
typedef struct {
  int side, rows, width;
} GraftImageEmbeddingSpec;

/* A tokenized text. */
typedef struct {
  GArray *ids; /* gint32: all that the encoders see, laid out as the family likes */
  int used;    /* of those, how many are not padding */
  int wanted;  /* tokens in the whole text, before any truncation */
  int length;  /* rows of the embedding that the denoiser is to see */
} GraftTokens;

static inline void
graft_tokens_clear(GraftTokens *tokens)
{
  g_clear_pointer(&tokens->ids, g_array_unref);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(GraftTokens, graft_tokens_clear)

typedef struct {
  GraftTensor *rows;   /* [batch, capacity, width] */
  GraftTensor *pooled; /* [batch, pooled width], or NULL */
} GraftText;

typedef struct {
  const GraftBatchShape *shape;
  GraftTensor *latents; /* noisy */
  GraftText text;
  GraftTensor *modulations; /* from embed_modulations(), or NULL */
  int n_named;              /* the further inputs that the family declares */
  struct {
    const char *name;
    GraftTensor *tensor;
  } named[GRAFT_MAX_NAMED_INPUTS];
} GraftDenoiserInputs;

/* Adds an fp32 port, and gives it to the denoiser in the graph's precision. */
void graft_denoiser_add_input(GraftDenoiserInputs *in, const char *port, GraftShape shape);
GraftTensor *graft_denoiser_input(const GraftDenoiserInputs *in, const char *port); /* or NULL */

typedef struct {
  float timestep;
  float step_size;      /* how far below that the sampler goes next; 0 in training */
  float sigma;          /* of a flow sampler's step, whose timestep may be rounded; 0 in training */
  gboolean is_negative; /* it has the negative prompt of a sample with CFG */
  int text_length;
  GraftSize original;                          /* of the image, before it was scaled */
  int top, left;                               /* of its crop */
  float chunk_timesteps[1 + GRAFT_MAX_CHUNKS]; /* where each chunk of a clip has its own */
} GraftSampleInfo;

/* How a batch's size in pixels maps to latents. */
typedef struct {
  int stride, patch; /* pixels along one side of a latent, and of the denoiser's token */
  int frames;        /* of latents */
} GraftLatentGrid;

typedef struct GraftModel GraftModel;
typedef struct GraftLlmSequence GraftLlmSequence;

typedef struct {
  GraftBatchShape shape;
  const GraftTokens *tokens;        /* for the text encoders, one for each text */
  const float *const *references;   /* their pixels, for a text encoder that reads them */
  const GraftSampleInfo *info;      /* for the denoiser, one for each sample */
  float guidance;                   /* where that is an input */
  GraftLatentGrid grid;             /* for the denoiser's positions */
  const GraftModel *model;          /* NULL for a network that runs alone */
  gconstpointer network;            /* within a fill: the network that has the input */
  const GraftLlmSequence *sequence; /* for a language model that is decoding */
} GraftConditions;

/* Fills one sample's share of an input: @count floats or integers. */
typedef void GraftFill(const GraftConditions *conditions, int sample, void *values, gint64 count);

/* An input that follows from the conditions, such as positions or a mask. The network says how, and
 * nothing else needs to know that it exists. */
GraftTensor *graft_derived(GraftScope scope, const char *port, GraftDataType type, GraftShape shape,
                           GraftFill *fill);
void graft_fill_derived(const GraftTensor *input, GraftConditions conditions, void *values);

/* Those that many networks have. */
GraftTensor *graft_derived_timesteps(GraftScope scope, const GraftBatchShape *shape);
/* [2 × batch]: for each sample 0, which its references take, and then its own. */
GraftTensor *graft_derived_clean_and_noisy_timesteps(GraftScope scope, gint64 batch);
GraftTensor *graft_derived_angles(GraftScope scope, const char *port, gint64 batch, gint64 tokens,
                                  GraftRotary rotary, GraftFill *fill_positions);
GraftTensor *graft_derived_zeros(GraftScope scope, const char *port, GraftShape shape);
GraftFill graft_fill_ids;       /* each text's ids */
GraftFill graft_fill_text_mask; /* 1 for each row of the text, and for all after its capacity */
GraftFill graft_fill_zeros;
GraftFill graft_fill_indices;   /* the floats 0, 1, 2 and so on */
GraftFill graft_fill_last_axis; /* (0, 0, 0, index) */

/* Where the tokens of an image are: at @origin, plus their row on axis 1 and their column on axis
 * 2, both times @spacing. */
typedef struct {
  int axes;
  float spacing;
  float origin[GRAFT_MAX_AXES];
  gboolean is_centred; /* the origin is the token in the middle, or just past it */
} GraftImagePositions;

/* Writes those of an image of @size pixels, and returns their end. */
float *graft_put_image_positions(float *to, const GraftConditions *conditions, GraftSize size,
                                 GraftImagePositions positions);
