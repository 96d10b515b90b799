/* The frozen weights of one network, from one file or several shards, under one spelling. */
#pragma once

#include "base/digest.h"
#include "io/repository.h"
#include "io/safetensors.h"

typedef struct GraftWeights GraftWeights;

/* Opens @stem.safetensors in @folder of @repository, or its shards, or their fp16 variants. */
GraftWeights *graft_weights_open(GraftRepository *repository, const char *folder, const char *stem,
                                 GError **error);
void graft_weights_free(GraftWeights *weights);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftWeights, graft_weights_free)

/* Respells every name that contains @old. */
void graft_weights_rename(GraftWeights *weights, const char *old, const char *replacement);

/* The tensor @name, which must have @shape. Sides of 1 at the end do not count, and a causal 3D
 * convolution passes for the 2D one that it is on a first frame. */
const GraftStoredTensor *graft_weights_claim(GraftWeights *weights, const char *name,
                                             GraftShape shape, GError **error);

/* The vector @name, in fp32. */
gboolean graft_weights_read(GraftWeights *weights, const char *name, float *values, gint64 count,
                            GError **error);

/* Refuses a file with a tensor that nothing has claimed: it is a different network. */
gboolean graft_weights_check_all_claimed(const GraftWeights *weights, GError **error);

/* Covers every name and value, so it reads all the files. */
gboolean graft_weights_digest(const GraftWeights *weights, GraftDigest *digest,
                              GCancellable *cancellable, GError **error);
/* Covers the start of every tensor. That is quick, and enough to tell two models apart. */
GraftDigest graft_weights_fingerprint(const GraftWeights *weights, GraftDigest before);

void graft_weights_evict(const GraftWeights *weights);
