#include "job/run-scoring.h"

#include "train/scoring.h"

GraftRecommendation
graft_run_recommend(const GraftRun *run)
{
  g_autoptr(GArray) saved = g_array_copy(run->history->checkpoints);

  g_array_append_val(saved, run->history->best_step);
  if (run->state == GRAFT_RUN_FINISHED)
    g_array_append_val(saved, run->step);
  return graft_recommend(run->history->scores, saved);
}

gboolean
graft_run_can_be_scored(const GraftRun *run)
{
  const GraftSample *sample = graft_history_sample_at(run->history, G_MAXINT);
  g_auto(GStrv) references = graft_run_list_references(run);

  return sample != NULL && g_str_has_suffix(sample->path, ".png") && references[0] == NULL &&
         !run->modality->has_rollouts && graft_can_score(run->options, NULL);
}

void
graft_run_note_scores(GraftRun *run, const GraftEvent *event)
{
  graft_history_note(run->history, event);
  g_signal_emit_by_name(run, "changed");
}
