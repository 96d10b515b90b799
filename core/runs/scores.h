/* likeness.json: how a run's samples compare with its dataset. A figure that cannot be measured is
 * NaN. Scores never change once they are shared, and are safe to pass between threads. */
#pragma once

#include "base/array.h"
#include "base/digest.h"
#include "io/json.h"
#include "vision/scorer.h"

#define GRAFT_RUN_SCORES "likeness.json"

typedef struct {
  char *file; /* its name among a run's samples, or else its path */
  float likeness;
  char *nearest; /* a path; this and the figures are as in GraftImageScore */
  float similarity;
} GraftSampleScore;

typedef struct {
  int step;
  GArray *samples;     /* GraftSampleScore; at least one */
  float variety;       /* between the samples of different prompts */
  GraftDigest prompts; /* steps can only be compared if these are the same */
  GraftDigest stamp;   /* of the files that were scored */
} GraftStepScore;

typedef struct {
  GraftDigest id; /* of the dataset and the model that scores */
  GraftDatasetScore dataset;
  GPtrArray *steps; /* GraftStepScore, rising */
} GraftScores;

GraftScores *graft_scores_new(GraftDigest id, GraftDatasetScore dataset);
GraftScores *graft_scores_ref(GraftScores *scores);
void graft_scores_unref(GraftScores *scores);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftScores, graft_scores_unref)

/* Each appends a step: an empty one, or one that other scores have. */
GraftStepScore *graft_scores_add_step(GraftScores *scores, int step);
void graft_scores_share_step(GraftScores *scores, const GraftStepScore *step);

/* Each is NULL if there is none, or if @scores is NULL. */
const GraftStepScore *graft_scores_find(const GraftScores *scores, int step);
const GraftStepScore *graft_scores_latest(const GraftScores *scores);

float graft_step_likeness(const GraftStepScore *step);                       /* the mean */
const GraftSampleScore *graft_step_most_similar(const GraftStepScore *step); /* to one image */
gboolean graft_sample_is_copy(const GraftScores *scores, const GraftSampleScore *sample);
int graft_step_count_copies(const GraftScores *scores, const GraftStepScore *step);

/* Below this variety, the samples of @step have stopped differing between prompts. */
float graft_step_least_variety(const GraftScores *scores, const GraftStepScore *step);

static inline gboolean
graft_step_lacks_variety(const GraftScores *scores, const GraftStepScore *step)
{
  return step->variety < graft_step_least_variety(scores, step);
}

/* The steps up to @last_step. NULL if the file is missing, damaged or of a newer version: the
 * samples can be scored again. */
GraftScores *graft_scores_read(const char *folder, int last_step);
GraftScores *graft_scores_from_json(const json_t *root, int last_step);
gboolean graft_scores_write(const GraftScores *scores, const char *folder, GError **error);

json_t *graft_dataset_score_to_json(const GraftDatasetScore *dataset);
json_t *graft_step_score_to_json(const GraftScores *scores, const GraftStepScore *step);
