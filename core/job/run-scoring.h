/* A run's likeness as the window needs it. Its scores are run->history->scores. */
#pragma once

#include "job/run.h"
#include "runs/recommendation.h"

/* Among the checkpoints that the run has now. */
GraftRecommendation graft_run_recommend(const GraftRun *run);

/* Whether it has samples of a kind that likeness can judge. */
gboolean graft_run_can_be_scored(const GraftRun *run);

/* Takes an event of graft_score_run(). */
void graft_run_note_scores(GraftRun *run, const GraftEvent *event);
