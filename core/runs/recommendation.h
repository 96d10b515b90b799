/* Which checkpoint to take, going by the scores of its samples. docs/likeness.md has the rule. */
#pragma once

#include "options/options.h"
#include "runs/scores.h"

typedef struct {
  int step;     /* 0 if no checkpoint can be recommended */
  char *reason; /* for that step, or for there being none; NULL if nothing is scored */
} GraftRecommendation;

void graft_recommendation_clear(GraftRecommendation *recommendation);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(GraftRecommendation, graft_recommendation_clear)

/* Among the steps that are @saved, in any order. @scores may be NULL. */
GraftRecommendation graft_recommend(const GraftScores *scores, const GArray *saved);

/* Among the LoRAs in the run's folder. @path gets the file, or NULL. */
GraftRecommendation graft_recommend_in_folder(const GraftScores *scores,
                                              const GraftOptions *options, char **path);

/* Sentences on samples that copy an image or that have stopped differing, and since when. NULL if
 * the latest do neither. */
char *graft_scores_describe_overfitting(const GraftScores *scores);
