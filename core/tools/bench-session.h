/* Serves requests for samples outside a run. The model stays loaded from one to the next, and so do
 * its plans, for as long as the LoRA and the size fit them. */
#pragma once

#include "train/requests.h"

typedef struct GraftBenchSession GraftBenchSession;

GraftBenchSession *graft_bench_session_new(void);
void graft_bench_session_free(GraftBenchSession *session);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftBenchSession, graft_bench_session_free)

typedef struct {
  int models, pipelines;      /* how often one was loaded, and planned */
  double loading;             /* seconds that those took */
  double denoising, decoding; /* seconds within the samples */
} GraftBenchCosts;

GraftBenchCosts graft_bench_session_costs(const GraftBenchSession *session);

/* The sample of request @index. */
GraftImage *graft_bench_session_serve(GraftBenchSession *session, GraftServing *serving,
                                      guint index, GError **error);

/* A job that serves GRAFT_COMMAND_REQUEST until it is stopped. It has no use for @options. */
GraftEvent *graft_serve(const GraftOptions *options, const GraftChannel *channel, GError **error);

/* sample.c: allocates for what has been planned, or refuses if that does not fit. */
gboolean graft_start_sampling(GraftPipeline *pipeline, const GraftOptions *options,
                              const GraftProgress *progress, GError **error);
