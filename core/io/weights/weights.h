/* The frozen weights of one network, from one file or several shards, under one key map. */
#pragma once

#include "base/digest.h"
#include "base/mapping-guard.h"
#include "io/hub/repository.h"
#include "io/weights/key-map.h"
#include "io/weights/safetensors.h"

typedef struct GraftWeights GraftWeights;

/* Opens @stem.safetensors in @folder of @repository, or its shards, or their fp16 variants. With a
 * @prefix, it takes only the tensors whose names start with that. */
GraftWeights *graft_weights_open(GraftRepository *repository, const char *folder, const char *stem,
                                 const char *prefix, GError **error);

/* Opens the tensors whose names start with @prefix, and calls them by the rest. */
GraftWeights *graft_weights_open_within(const char *path, const char *prefix, GError **error);
void graft_weights_free(GraftWeights *weights);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftWeights, graft_weights_free)

/* FALSE if only the header of any of its files is here. */
gboolean graft_weights_have_values(const GraftWeights *weights);

/* Of its first file, or NULL. */
const char *graft_weights_metadata(const GraftWeights *weights, const char *key);

/* Replaces @old in every name that contains it. */
void graft_weights_rename(GraftWeights *weights, const char *old, const char *replacement);

/* Leaves only the tensors whose names have @part in them, and calls them by what follows it. */
void graft_weights_narrow(GraftWeights *weights, const char *part);

/* From now on, each requested name goes through @key_map, which may be NULL. Call it once. */
void graft_weights_map_keys(GraftWeights *weights, const GraftKeyMap *key_map, json_t *config);

/* Whether any tensor's name has this @start. */
gboolean graft_weights_has(const GraftWeights *weights, const char *start);

/* Of rank 0 after an error. */
GraftShape graft_weights_shape(const GraftWeights *weights, const char *name, GError **error);

/* Lets the file have tensors that nothing claims, if their names in it match @pattern. */
void graft_weights_skip(GraftWeights *weights, const char *pattern);

/* The tensor @name, which must have @shape. Sides of 1 at either end do not count. A causal 3D
 * convolution passes for the 2D one that it applies to the present frame, and as "NAME@2" for the
 * one that it applies to the frame that lies 2 back. A matrix may need repacking
 * (io/weights/repack.h). */
const GraftStoredTensor *graft_weights_claim(GraftWeights *weights, const char *name,
                                             GraftShape shape, GError **error);

/* The same with 1 added to each value, in fp32. */
const GraftStoredTensor *graft_weights_claim_plus_one(GraftWeights *weights, const char *name,
                                                      GraftShape shape, GError **error);

/* The vector @name, in fp32. */
gboolean graft_weights_read(GraftWeights *weights, const char *name, float *values, gint64 count,
                            GError **error);

/* Whether a checkpoint's tensor is one that training or merging has left in it: of an averaged
 * copy, a ControlNet or a LoRA. */
gboolean graft_is_leftover(const char *name);

/* Refuses a file with a tensor that nothing has claimed: it is a different network. */
gboolean graft_weights_check_all_claimed(const GraftWeights *weights, GError **error);

/* Covers every name and value, so it reads the whole network. */
gboolean graft_weights_digest(const GraftWeights *weights, GraftDigest *digest,
                              GCancellable *cancellable, GError **error);
/* Covers the start of every tensor. That is quick, and enough to tell two models apart. */
GraftDigest graft_weights_fingerprint(const GraftWeights *weights, GraftDigest before);

void graft_weights_evict(const GraftWeights *weights);
void graft_weights_guard(const GraftWeights *weights, GraftMappingGuard *guard);
