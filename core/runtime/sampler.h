/* Drawing pictures from prompts, with guidance. It only reads the adapter. */
#pragma once

#include "runtime/pipeline.h"
#include "runtime/sample-spec.h"

/* Turns latents into a rough, small picture at no cost, by a linear map that is fitted to the VAE.
 */
typedef struct GraftSketcher GraftSketcher;

GraftSketcher *graft_sketcher_new(GraftPipeline *pipeline, GCancellable *cancellable,
                                  GError **error);
void graft_sketcher_free(GraftSketcher *sketcher);
GraftWork graft_sketcher_work(const GraftModel *model);
GraftImage *graft_sketcher_sketch(const GraftSketcher *sketcher, const float *latents,
                                  GraftShape shape);

/* What one picture leaves for the next. It starts as zeros. */
typedef struct {
  GraftSketcher *sketcher;
  GHashTable *encodings; /* by prompt, so that the text encoder need not come back */
} GraftEasel;

void graft_easel_clear(GraftEasel *easel);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(GraftEasel, graft_easel_clear)

typedef struct {
  GraftEasel *easel;
  const GraftOptions *options; /* resolved */
  const GraftCanvas *canvas;
  const char *prompt;
  int index; /* tells apart the noises of one seed */
  const GraftProgress *progress;

  /* If not NULL, is shown the estimate of the clean latents after each step. */
  void (*watch)(gpointer data, const float *latents, GraftShape shape);
  gpointer data;
  const char *trace; /* a folder, or NULL */
} GraftDrawing;

gboolean graft_sampler_plan(GraftPipeline *pipeline, const GraftOptions *options,
                            const GraftCanvas *canvas, GError **error);
/* Makes @easel hold the encodings for drawing @prompts, and no others. */
gboolean graft_sampler_read(GraftPipeline *pipeline, GraftEasel *easel, const GraftOptions *options,
                            const char *const *prompts, GCancellable *cancellable, GError **error);

/* Of a prompt that has been read. */
GraftImage *graft_sampler_draw(GraftPipeline *pipeline, const GraftDrawing *drawing,
                               GError **error);
