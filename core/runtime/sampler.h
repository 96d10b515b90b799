/* Generates samples from prompts, with classifier-free guidance. It only reads the LoRA. */
#pragma once

#include "options/prompt.h"
#include "runtime/latent-preview.h"
#include "runtime/sample-spec.h"

/* The caller sets the first three, which it lends, and the rest starts as zeros. */
typedef struct {
  GraftPipeline *pipeline;
  const GraftOptions *options; /* resolved */
  const GraftSampleSpec *spec;
  GHashTable *embeddings; /* by prompt, with that spec's references */
  GraftLatentPreviewer *previewer;
  double denoising_seconds, decoding_seconds; /* so far */
} GraftSampler;

void graft_sampler_clear(GraftSampler *sampler);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(GraftSampler, graft_sampler_clear)

gboolean graft_sampler_plan(const GraftSampler *sampler, GError **error);

/* The same for the size and the CFG scale of @prompt, and whether that has been done. */
gboolean graft_sampler_plan_prompt(const GraftSampler *sampler, const GraftPrompt *prompt,
                                   GError **error);
gboolean graft_sampler_has_planned(const GraftSampler *sampler, const GraftPrompt *prompt);

/* Keeps the embeddings of @prompts and no others, so that the text encoder need not come back. */
gboolean graft_sampler_encode_prompts(GraftSampler *sampler, const char *const *prompts,
                                      GCancellable *cancellable, GError **error);

/* Encodes each GraftPrompt with its negative prompt, and keeps a few earlier ones as well. */
gboolean graft_sampler_add_prompts(GraftSampler *sampler, const GPtrArray *prompts,
                                   GCancellable *cancellable, GError **error);

typedef struct {
  const char *prompt; /* that has been encoded */
  int index;          /* tells apart the noises of one seed */
  const GraftProgress *progress;
  const char *trace; /* a folder, or NULL */

  /* If not NULL, is shown a preview of the clean latents after each step. */
  void (*show_preview)(gpointer data, GraftImage *preview);
  gpointer data;

  const GraftPrompt *settings; /* in place of those in the options, or NULL */
} GraftSampleRequest;

GraftImage *graft_sampler_generate(GraftSampler *sampler, const GraftSampleRequest *request,
                                   GError **error);
