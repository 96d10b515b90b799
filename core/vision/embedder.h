/* DINOv2 on a device. Its class token says what an image shows, and its patch tokens where. One
 * thread at a time may use an embedder. */
#pragma once

#include "base/digest.h"
#include "io/image/image.h"
#include "options/options.h"
#include "vision/offer.h"

typedef struct GraftEmbedder GraftEmbedder;

extern const GraftOffer graft_embedder_offer;

/* @source is a folder or a hub id, or NULL for the offered model. @options choose the device. */
GraftEmbedder *graft_embedder_open(const char *source, const GraftOptions *options,
                                   const GraftProgress *progress, GError **error);
void graft_embedder_free(GraftEmbedder *embedder);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftEmbedder, graft_embedder_free)

int graft_embedder_width(const GraftEmbedder *embedder);

/* Covers all that shapes its results, for a cache's keys. */
GraftDigest graft_embedder_digest(const GraftEmbedder *embedder);

/* The class token [width] of @image, which is prepared as the model's processor does it. */
gboolean graft_embedder_embed(GraftEmbedder *embedder, const GraftImage *image, float *embedding,
                              GError **error);

#define GRAFT_PATCH_GRID 32
#define GRAFT_N_PATCHES (GRAFT_PATCH_GRID * GRAFT_PATCH_GRID)

/* The tokens of a whole image, which is squeezed into a square. Each has length 1. */
typedef struct {
  int width;
  float *patches;      /* [GRAFT_N_PATCHES, width], by rows */
  float class_token[]; /* [width] */
} GraftPatches;

GraftPatches *graft_embedder_patches(GraftEmbedder *embedder, GraftImage *image, GError **error);
void graft_patches_free(GraftPatches *patches);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftPatches, graft_patches_free)
