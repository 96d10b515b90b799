/* Encodes one picture, mask or caption at a time. Cached or not, each goes through the same
 * routine, so a cache cannot change a bit. What these return is valid until the next of its kind.
 */
#pragma once

#include "runtime/pipeline.h"
#include "train/data/augmentation.h"

typedef struct GraftEncoder GraftEncoder;

/* Borrows all. @options are resolved, and no bucket has more pixels than @largest. */
GraftEncoder *graft_encoder_new(GraftPipeline *pipeline, const GraftOptions *options,
                                GraftSize largest, const GraftProgress *progress, GError **error);
void graft_encoder_free(GraftEncoder *encoder);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftEncoder, graft_encoder_free)

/* Puts what @picks need into the caches that are on. */
gboolean graft_encoder_prepare(GraftEncoder *encoder, const GArray *picks, GError **error);

/* While that is @on, preparing leaves to the other replicas their parts of the work. */
void graft_encoder_share_work(GraftEncoder *encoder, gboolean on);

/* Why caching was given up, once; otherwise NULL. Training goes on without. */
GError *graft_encoder_take_cache_error(GraftEncoder *encoder);

/* Without the latent cache, decodes and crops a picture that is about to be asked for. That needs
 * no device, so it can happen while the device is busy. A failure is left for the asking. */
void graft_encoder_decode_early(GraftEncoder *encoder, const GraftPicture *picture, GraftCrop crop);

/* [[frames], rows, columns, 2 × channels]: means, then deviations. */
const float *graft_encoder_picture(GraftEncoder *encoder, const GraftPicture *picture,
                                   GraftCrop crop, GError **error);

/* What graft_pipeline_encode_opening() gives for the first frame of @crop. */
const float *graft_encoder_opening(GraftEncoder *encoder, const GraftPicture *picture,
                                   GraftCrop crop, GError **error);

/* [rows, columns] of latents, for every frame alike: how much of each the picture's mask covers,
 * from 0 to 1. */
const float *graft_encoder_mask(GraftEncoder *encoder, const GraftPicture *picture, GraftCrop crop,
                                GError **error);

/* The pooled vector, then the rows. */
const float *graft_encoder_text(GraftEncoder *encoder, const GraftTokens *tokens, GError **error);
