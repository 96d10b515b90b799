/* Wan's transformer (Wan Team, 2025): one stream of video tokens, which attends to itself, and then
 * to the text and the first frame. Its pieces mark no blocks, so that other networks can be made of
 * them. */
#pragma once

#include "models/model.h"
#include "networks/mmdit.h"

typedef struct {
  GraftNetwork parent;
  int channels, in_channels; /* of the latents alone, and with a first frame */
  int width, heads, head_size, blocks, mlp_width;
  int text_width, image_width; /* the second is 0 if it takes no first frame */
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

extern const GraftNetworkClass graft_wan_transformer_class;
extern const GraftNetworkFile graft_wan_transformer_file;
extern const GraftKeyMap graft_wan_key_map;

void graft_wan_configure(gpointer network, GraftConfig *config);

/* These take the transformer's own scope. */

/* The channels between the latents and the first frame's: 1 in the frame that is given. */
GraftTensor *graft_wan_first_frame_mask(GraftScope scope, const GraftDenoiserInputs *in);

/* [batch, frames, rows, columns, in_channels] → [batch, frames × rows / 2, columns / 2, width] */
GraftTensor *graft_wan_embed_video(const GraftWanTransformer *self, GraftScope scope,
                                   GraftTensor *latents);
GraftWanTime graft_wan_embed_time(const GraftWanTransformer *self, GraftScope scope,
                                  GraftTensor *timesteps);
GraftWanContext graft_wan_embed_context(const GraftWanTransformer *self, GraftScope scope,
                                        GraftTensor *text, GraftTensor *image);
/* [n, 2 × width]: the shift and the scale before the last projection. */
GraftTensor *graft_wan_head_vectors(GraftScope scope, GraftWanTime time);

/* These take a block's scope. */

/* [n, 6 × width]: the shift, scale and gate of self-attention, and then of the feed-forward half.
 */
GraftTensor *graft_wan_block_vectors(GraftScope scope, GraftWanTime time);
/* Self-attention's queries, keys and values. The first two are normalised and turned. */
void graft_wan_project(const GraftWanTransformer *self, GraftScope scope, GraftTensor *x,
                       GraftTensor *angles, GraftTensor *qkv[3]);
/* @x, and what it gathers from the @context. */
GraftTensor *graft_wan_attend_context(const GraftWanTransformer *self, GraftScope scope,
                                      GraftTensor *x, GraftWanContext context);
GraftTensor *graft_wan_feed_forward(const GraftWanTransformer *self, GraftScope scope,
                                    GraftTensor *x);
