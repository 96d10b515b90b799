/* The parts of diffusion transformers, and above all the block in which text and image keep their
 * own weights and meet in attention (MM-DiT; Esser et al., 2024). */
#pragma once

#include "networks/network.h"
#include "nn/adaln.h"
#include "nn/mlp.h"

/* What every block of one pass shares. */
typedef struct {
  int heads, head_size;
  float epsilon;
  gboolean biased;
  GraftAttentionMask attention_mask;
  gboolean rotates_halves;  /* of a head, and not adjacent pairs */
  const char *const *norms; /* optional: what stands for "norm_q" and "norm_k" */
} GraftMmditSpec;

typedef struct {
  GraftTensor *x, *angles;
  GraftAdaLn attention, mlp;
  const char *mlp_name;
} GraftMmditStream;

typedef GraftTensor *GraftMlp(GraftScope scope, GraftTensor *x);
GraftMlp graft_mmdit_gelu_mlp; /* four times as wide within */

/* Updates both streams. */
void graft_mmdit_block(const GraftMmditSpec *spec, GraftScope scope, GraftMmditStream *text,
                       GraftMmditStream *image, GraftMlp *mlp);

/* One sequence of both. The last join is before the @predicted tokens, so that they can be taken
 * without a copy. */
GraftTensor *graft_mmdit_merge(GraftTensor *text, GraftTensor *image, gint64 predicted);

/* Attention within one stream, with "norm_q" and "norm_k" on each head and then any rotary
 * @angles. The second also has "to_q", "to_k" and "to_v". Neither has the output projection. */
GraftTensor *graft_mmdit_attend(const GraftMmditSpec *spec, GraftScope scope, GraftTensor *qkv[3],
                                GraftTensor *angles);
GraftTensor *graft_mmdit_self_attention(const GraftMmditSpec *spec, GraftScope scope,
                                        GraftTensor *x, GraftTensor *angles);

/* "timestep_embedder" on a sinusoid of so many @channels, plus any "guidance_embedder". */
GraftTensor *graft_mmdit_embed_time(GraftScope scope, const GraftBatchShape *shape, int channels,
                                    gint64 width, gboolean biased, gboolean with_guidance);

/* The 2×2 patches of any references, and then those of the noisy latents. */
GraftTensor *graft_mmdit_patches(const GraftDenoiserInputs *in);

/* The last norm and projection. @vectors are what "norm_out.linear" makes of the time. */
GraftTensor *graft_mmdit_head(const GraftMmditSpec *spec, GraftScope scope, GraftTensor *x,
                              GraftTensor *vectors, gint64 channels);

/* The config's "in_channels", which its key @twin must repeat if it has that. */
int graft_mmdit_channels(GraftConfig *config, const char *twin, int absent);

/* @width times the config's "mlp_ratio". */
int graft_mmdit_mlp_width(GraftConfig *config, int width, double absent);

/* Tells the heads of a transformer of @width from the "norm_q" of one @attention layer. */
void graft_mmdit_infer_heads(GraftConfigInference inference, const char *attention, int width);

/* Reads a list of @axes even numbers that add up to @head_size. */
void graft_rotary_configure(GraftRotary *rotary, GraftConfig *config, const char *key, int axes,
                            int head_size);
