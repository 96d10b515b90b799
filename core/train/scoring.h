/* Scoring a run's samples. It reads their files and the dataset's, with a model and a device of its
 * own, so it cannot change what is learned. */
#pragma once

#include "train/event.h"

typedef enum {
  GRAFT_SCORING_OFF,         /* or the run has no samples that can be scored */
  GRAFT_SCORING_LACKS_MODEL, /* which nobody has agreed to download */
  GRAFT_SCORING_ON,
} GraftScoring;

/* The samples of an edit follow their references, and DINOv2 sees no motion. */
gboolean graft_can_score(const GraftOptions *options, const GraftCollection *dataset);

/* @dataset may be NULL, if it is not known yet. It makes no connection. */
GraftScoring graft_scoring_find(const GraftOptions *options, const GraftCollection *dataset);

/* Those of @options, but for the CPU. A run leaves all VRAM to training. */
GraftEmbedder *graft_scoring_open_embedder(const GraftOptions *options,
                                           const GraftProgress *progress, GError **error);

/* Brings likeness.json up to date with the samples up to @last_step, and sends the scores. */
GraftScores *graft_score_samples(GraftEmbedder *embedder, const GraftOptions *options,
                                 const GraftCollection *dataset, int last_step,
                                 const GraftChannel *channel, GError **error);

/* Appends a sample that is called @file to @step. @embedding is as for graft_scorer_score(). */
gboolean graft_score_file(const GraftScorer *scorer, const char *path, const char *file,
                          GraftStepScore *step, float *embedding, GError **error);

/* Sends nothing if @scores is NULL, or has no step. */
void graft_send_recommendation(const GraftScores *scores, const GraftOptions *options,
                               const GraftChannel *channel);
