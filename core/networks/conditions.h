/* What one pass through a network depends on besides its large inputs: a frame, which decides the
 * plan, and facts about each sample, which are data. */
#pragma once

#include "base/limits.h"
#include "graph/graph.h"
#include "io/image/image.h"

#define GRAFT_MAX_CHUNKS 16

/* What a model that acts does in one pass of a rollout; see policy.h. */
typedef enum { GRAFT_ROLLOUT_NONE, GRAFT_ROLLOUT_OBSERVE, GRAFT_ROLLOUT_ACT } GraftRolloutPass;

/* Sizes are in pixels. */
typedef struct {
  int batch;
  GraftSize size;
  int text_capacity; /* rows */
  int n_references;
  GraftSize references[GRAFT_MAX_REFERENCES];
  GraftRolloutPass pass;
  int past; /* frames of latents that earlier turns have observed */
} GraftBatchShape;

/* A text on its way into the encoders. */
typedef struct {
  GArray *ids; /* gint32: all that the encoders see, laid out as the family likes */
  int used;    /* of those, how many are not padding */
  int wanted;  /* tokens in the whole text, which the model may have cut */
  int length;  /* rows of the encoded text that the denoiser is to see */
} GraftTokens;

static inline void
graft_tokens_clear(GraftTokens *tokens)
{
  g_clear_pointer(&tokens->ids, g_array_unref);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(GraftTokens, graft_tokens_clear)

typedef struct {
  float timestep;
  int text_length;
  GraftSize original; /* of the image, before it was scaled */
  int top, left;      /* of its crop */
  float
    chunk_timesteps[1 + GRAFT_MAX_CHUNKS]; /* if the model acts; the first frame's comes first */
} GraftSampleInfo;

typedef struct {
  GraftBatchShape shape;
  const GraftTokens *tokens;   /* for the text encoders, one for each text */
  const GraftSampleInfo *info; /* for the denoiser, one for each sample */
  float guidance;              /* where that is an input */
} GraftConditions;

typedef struct GraftModel GraftModel;

/* Fills one sample's share of an input: @count floats or integers. */
typedef void GraftFill(const GraftModel *model, const GraftConditions *conditions, int sample,
                       void *values, gint64 count);

/* An input that follows from the conditions, such as positions or a mask. The family says how, and
 * nothing else needs to know that it exists. */
GraftTensor *graft_derived(GraftGraph *graph, const char *port, GraftDataType type,
                           GraftShape shape, GraftFill *fill);
void graft_fill_derived(const GraftTensor *input, const GraftModel *model,
                        const GraftConditions *conditions, void *values);

/* Those that many families have. */
GraftTensor *graft_derived_timesteps(GraftGraph *graph, const GraftBatchShape *shape);
GraftTensor *graft_derived_angles(GraftGraph *graph, const char *port, gint64 batch, gint64 tokens,
                                  GraftRotary rotary, GraftFill *fill_positions);
GraftFill graft_fill_ids;       /* each text's ids */
GraftFill graft_fill_text_mask; /* 1 for each row of the text, and for all after its capacity */
