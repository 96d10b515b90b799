/* Encodes one input of one sample at a time, or finds it in the cache on disk. Cached or not, each
 * goes through the same routine, so a cache cannot change a bit. */
#pragma once

#include "runtime/encoders.h"
#include "train/data/augmentation.h"

typedef struct GraftEncodeCache GraftEncodeCache;

/* Borrows all. @options are resolved. */
GraftEncodeCache *graft_encode_cache_new(GraftPipeline *pipeline, const GraftOptions *options,
                                         const GraftProgress *progress, GError **error);
void graft_encode_cache_free(GraftEncodeCache *cache);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftEncodeCache, graft_encode_cache_free)

/* The shape of a batch of @count images like @item, with room for a text of @length. Without an
 * item, they have so many references of the bucket's size. */
GraftBatchShape graft_batch_shape_for_item(const GraftModel *model, const GraftItem *item,
                                           GraftSize bucket, int count, int length);
GraftBatchShape graft_batch_shape_for(const GraftModel *model, GraftSize bucket, int n_references,
                                      int count, int length);

/* Puts what these GraftAugmentedItem need into the caches that are on, or @only_shard of that which
 * falls to this replica. A cache that cannot be written is switched off, with a notice. */
gboolean graft_encode_cache_prepare(GraftEncodeCache *cache, const GArray *items,
                                    gboolean only_shard, GError **error);

/* Without the latent cache, decodes the images of an item that is about to be encoded. That needs
 * no device, so it can happen while the device is busy. A failure is left for the encoding. */
void graft_encode_cache_prefetch(GraftEncodeCache *cache, const GraftAugmentedItem *item);

/* It covers the encoder and all that the encoder reads. An image has one entry, whether it is a
 * target or a reference. */
GraftDigest graft_encode_cache_key(const GraftEncodeCache *cache, const GraftEncoding *encoding,
                                   const GraftAugmentedItem *item, const GraftTokens *tokens);

/* The result of @encoding for @item, whose caption has these @tokens. It is valid until the next
 * call. The item's pixels are kept for its other encodings until they are released. */
const float *graft_encode_cache_get(GraftEncodeCache *cache, const GraftEncoding *encoding,
                                    const GraftAugmentedItem *item, const GraftTokens *tokens,
                                    GError **error);
void graft_encode_cache_release(GraftEncodeCache *cache, const GraftAugmentedItem *item);

/* [rows, columns] of latents, for every frame alike: how much of each the item's mask covers, from
 * 0 to 1. It is valid as long. */
const float *graft_encode_cache_mask(GraftEncodeCache *cache, const GraftAugmentedItem *item,
                                     GError **error);
