/* Encodes one image, mask or caption at a time. Cached or not, each goes through the same
 * routine, so a cache cannot change a bit. What these return is valid until the next of its kind.
 */
#pragma once

#include "runtime/pipeline.h"
#include "train/data/augmentation.h"

typedef struct GraftEncodeCache GraftEncodeCache;

/* Borrows all. @options are resolved, and no bucket has more pixels than @largest. */
GraftEncodeCache *graft_encode_cache_new(GraftPipeline *pipeline, const GraftOptions *options,
                                         GraftSize largest, const GraftProgress *progress,
                                         GError **error);
void graft_encode_cache_free(GraftEncodeCache *encoder);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftEncodeCache, graft_encode_cache_free)

/* Puts what @picks need into the caches that are on. */
gboolean graft_encode_cache_prepare(GraftEncodeCache *encoder, const GArray *picks, GError **error);

/* While that is @on, preparing leaves to the other replicas their parts of the work. */
void graft_encode_cache_share_work(GraftEncodeCache *encoder, gboolean on);

/* Why caching was given up, once; otherwise NULL. Training goes on without. */
GError *graft_encode_cache_take_cache_error(GraftEncodeCache *encoder);

/* Without the latent cache, decodes and crops an image that is about to be asked for. That needs
 * no device, so it can happen while the device is busy. A failure is left for the asking. */
void graft_encode_cache_decode_early(GraftEncodeCache *encoder, const GraftImageFile *image,
                                     GraftCrop crop);

/* [[frames], rows, columns, 2 × channels]: means, then deviations. */
const float *graft_encode_cache_image(GraftEncodeCache *encoder, const GraftImageFile *image,
                                      GraftCrop crop, GError **error);

/* What graft_pipeline_encode_first_frame() gives for the first frame of @crop. */
const float *graft_encode_cache_first_frame(GraftEncodeCache *encoder, const GraftImageFile *image,
                                            GraftCrop crop, GError **error);

/* [rows, columns] of latents, for every frame alike: how much of each the image's mask covers,
 * from 0 to 1. */
const float *graft_encode_cache_mask(GraftEncodeCache *encoder, const GraftImageFile *image,
                                     GraftCrop crop, GError **error);

/* The pooled vector, then the rows. */
const float *graft_encode_cache_text(GraftEncodeCache *encoder, const GraftTokens *tokens,
                                     GError **error);
