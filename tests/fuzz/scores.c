/* likeness.json. Whatever is read can be explained. */
#include "fuzz.h"
#include "runs/recommendation.h"

gboolean
fuzz_scores(const char *data, gsize size)
{
  g_autofree char *text = g_strndup(data, size);
  g_autoptr(json_t) root = graft_json_parse(text != NULL ? text : "", GRAFT_RUN_SCORES, NULL);
  g_autoptr(GraftScores) scores = graft_scores_from_json(root, G_MAXINT);
  g_autoptr(GArray) saved = g_array_new(FALSE, FALSE, sizeof(int));

  if (scores == NULL)
    return FALSE;
  GRAFT_FOR_EACH (const GraftStepScore, step, scores->steps)
    g_array_append_val(saved, step->step);

  g_auto(GraftRecommendation) best = graft_recommend(scores, saved);
  g_free(graft_scores_describe_overfitting(scores));
  g_assert_true(best.step == 0 || graft_scores_find(scores, best.step) != NULL);
  g_assert_true((best.reason != NULL) == (saved->len > 0));
  return TRUE;
}
