/* Drawing images from prompts, with guidance. It only reads the adapter. */
#pragma once

#include "runtime/pipeline.h"
#include "runtime/sample-spec.h"

/* Turns latents into a rough, small image at no cost, by a linear map that is fitted to the VAE.
 */
typedef struct GraftLatentPreviewer GraftLatentPreviewer;

GraftLatentPreviewer *graft_latent_previewer_new(GraftPipeline *pipeline, GCancellable *cancellable,
                                                 GError **error);
void graft_latent_previewer_free(GraftLatentPreviewer *previewer);
GraftWork graft_latent_previewer_work(const GraftModel *model);
GraftImage *graft_latent_previewer_decode(const GraftLatentPreviewer *previewer,
                                          const float *latents, GraftShape shape);

/* What one image leaves for the next. It starts as zeros. */
typedef struct {
  GraftLatentPreviewer *previewer;
  GHashTable *encodings; /* by prompt, so that the text encoder need not come back */
} GraftSamplerCache;

void graft_sampler_cache_clear(GraftSamplerCache *cache);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(GraftSamplerCache, graft_sampler_cache_clear)

typedef struct {
  GraftSamplerCache *cache;
  const GraftOptions *options; /* resolved */
  const GraftSampleSpec *sample_spec;
  const char *prompt;
  int index; /* tells apart the noises of one seed */
  const GraftProgress *progress;

  /* If not NULL, is shown the estimate of the clean latents after each step. */
  void (*watch)(gpointer data, const float *latents, GraftShape shape);
  gpointer data;
  const char *trace; /* a folder, or NULL */
} GraftSampleRequest;

gboolean graft_sampler_plan(GraftPipeline *pipeline, const GraftOptions *options,
                            const GraftSampleSpec *sample_spec, GError **error);
/* Makes @cache hold the encodings for drawing @prompts, and no others. */
gboolean graft_sampler_encode_prompts(GraftPipeline *pipeline, GraftSamplerCache *cache,
                                      const GraftOptions *options, const char *const *prompts,
                                      GCancellable *cancellable, GError **error);

/* Of a prompt that has been read. */
GraftImage *graft_sampler_generate(GraftPipeline *pipeline, const GraftSampleRequest *request,
                                   GError **error);
