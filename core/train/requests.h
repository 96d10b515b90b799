/* Samples that are asked for while a model is loaded, by a run or for that alone.
 *
 * A request is a set of options, as `graft-cli sample` takes them: the model, a LoRA or none, its
 * strength, a prompt that may have settings of its own, references, and any output file. */
#pragma once

#include "train/validator.h"

/* Covers which networks generate a request's sample. */
GraftDigest graft_request_model(const GraftOptions *request);

/* Covers what its GraftSampleSpec is made from, apart from references. */
GraftDigest graft_request_shape(const GraftOptions *request);

/* These cover its LoRA at its strength, and its references, as those files are now. */
GraftDigest graft_request_lora(const GraftOptions *request);
GraftDigest graft_request_sources(const GraftOptions *request);

/* Its prompt, with every setting that the prompt or the options give. */
GraftPrompt *graft_request_prompt(const GraftOptions *request, GError **error);

/* The references that the samples of @run start from, if any. */
GStrv graft_request_references(const GraftOptions *run);

/* What serves the requests of one command. */
typedef struct {
  const GraftCommand *command;
  GraftChannel channel; /* the job's, but cancelling the command cancels it too */
  GCancellable *job;
  gulong handlers[2];
  GraftLora *lora; /* the one that was loaded last */
  char *lora_path;
  double lora_strength; /* that it was loaded with */
} GraftServing;

GraftServing graft_serving_start(const GraftCommand *command, const GraftChannel *channel);
void graft_serving_clear(GraftServing *serving);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(GraftServing, graft_serving_clear)

/* Makes serving->lora that of @request, or NULL. @strength gets what is left to apply to it. */
gboolean graft_serving_load(GraftServing *serving, const GraftOptions *request,
                            const GraftModel *model, double *strength, GError **error);

/* Gives the pipeline's LoRA these values, and forgets the embeddings that depend on them. */
void graft_serving_upload(GraftSampler *sampler, const float *values);

/* Encodes the prompts from request @first on that have its LoRA, since the encoder may have to come
 * from disk. Generating does this too. */
gboolean graft_serving_encode(const GraftServing *serving, guint first, GraftSampler *sampler,
                              GError **error);

/* Generates the sample of request @index, and saves it if that has an output. */
GraftImage *graft_serving_generate(GraftServing *serving, guint index, GraftSampler *sampler,
                                   GError **error);

/* Sends GRAFT_EVENT_CELL with @image or else @error, unless that is a cancellation. */
void graft_serving_answer(const GraftServing *serving, guint index, GraftImage *image,
                          const GError *error);

/* Between two steps of a run: serves those requests that its plans can, and declines the others.
 * The run's LoRA is as it was afterwards. It fails only if the device does. */
gboolean graft_serve_in_training(GraftValidator *validator, const GraftCommand *command,
                                 GError **error);
