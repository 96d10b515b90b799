/* Turns latents into a rough, small image at no cost, by a linear map that is fitted to the VAE. */
#pragma once

#include "runtime/encoders.h"

typedef struct GraftLatentPreviewer GraftLatentPreviewer;

/* It runs graft_latent_previewer_work() once. Free it with g_free(). */
GraftLatentPreviewer *graft_latent_previewer_new(GraftPipeline *pipeline, GCancellable *cancellable,
                                                 GError **error);
GraftWork graft_latent_previewer_work(const GraftModel *model);
GraftImage *graft_latent_previewer_decode(const GraftLatentPreviewer *previewer,
                                          const float *latents, GraftShape shape);
