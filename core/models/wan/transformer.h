/* Wan's transformer (Wan Team, 2025): one stream of video tokens, which attends to itself, and then
 * to the text and the first frame. DreamZero is made of the same pieces. */
#pragma once

#include "models/model.h"
#include "nn/adaln.h"

typedef struct {
  GraftNetwork parent;
  int in_channels; /* of the latents, with any first frame */
  int width, heads, head_size, blocks, mlp_width;
  int image_width; /* 0 if it takes no first frame */
  int time_channels;
  float epsilon;
  GraftRotary rotary; /* frame, row, column */
} GraftWanTransformer;

typedef struct {
  GraftTensor *embedding; /* [n, width] */
  GraftTensor *vectors;   /* [n, 6 × width] */
} GraftWanTime;

typedef struct {
  GraftTensor *text, *image; /* [batch, rows, width]; the second may be NULL */
} GraftWanContext;

/* What all blocks of one pass share. */
typedef struct GraftWanPass {
  GraftWanTime time;
  GraftWanContext context;
  GraftTensor *angles;
  GraftAttentionMask mask; /* of self-attention */
  /* Optional: puts those of a KV cache before self-attention's keys, or before its values. */
  GraftTensor *(*extend)(const struct GraftWanPass *pass, GraftScope scope, GraftTensor *x);
} GraftWanPass;

extern const GraftNetworkClass graft_wan_transformer_class;
extern const GraftKeyMap graft_wan_key_map;

void graft_wan_configure(gpointer network, GraftConfig *config);

/* family.c: fills in what the networks take and give, and checks those for the first frame. */
gboolean graft_wan_configure_model(GraftModel *model, GError **error);

/* The channels between the latents and the first frame's: 1 in the frame that is given. */
GraftTensor *graft_wan_first_frame_mask(GraftScope scope, const GraftDenoiserInputs *in);

/* [batch, frames, rows, columns, in_channels] → [batch, frames × rows / 2, columns / 2, width] */
GraftTensor *graft_wan_embed_video(GraftScope scope, GraftTensor *latents);
GraftWanTime graft_wan_embed_time(GraftScope scope, GraftTensor *timesteps);
GraftWanContext graft_wan_embed_context(GraftScope scope, const GraftDenoiserInputs *in);
GraftTensor *graft_wan_blocks(GraftScope root, GraftTensor *x, const GraftWanPass *pass);

/* [n, 2 × width]: the shift and the scale before the last projection. */
GraftTensor *graft_wan_head_vectors(GraftScope scope, GraftWanTime time);
