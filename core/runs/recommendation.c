#include "runs/recommendation.h"

#include "lora-files/lora-file.h"
#include "runs/run-folder.h"

#include <math.h>

#define AS_GOOD 0.01F    /* likenesses that differ by less are not told apart */
#define LEAST_RISE 0.05F /* over the base model */

void
graft_recommendation_clear(GraftRecommendation *recommendation)
{
  g_clear_pointer(&recommendation->reason, g_free);
}

static gboolean
has_step(const GArray *steps, int wanted)
{
  GRAFT_FOR_ELEMENTS (const int, step, steps)
    if (*step == wanted)
      return TRUE;
  return FALSE;
}

static gboolean
has_copies(const GraftScores *scores, const GraftStepScore *step)
{
  return graft_step_count_copies(scores, step) > 0;
}

static gboolean
overfits(const GraftScores *scores, const GraftStepScore *step)
{
  return has_copies(scores, step) || graft_step_lacks_variety(scores, step);
}

/* The step since which @holds has been true without a break, or 0 if it is not true now. */
static int
find_onset(const GraftScores *scores,
           gboolean (*holds)(const GraftScores *scores, const GraftStepScore *step))
{
  int onset = 0;

  GRAFT_FOR_EACH (const GraftStepScore, step, scores->steps)
    onset = !holds(scores, step) ? 0 : onset > 0 ? onset : step->step;
  return onset;
}

static void G_GNUC_PRINTF(2, 3) add_sentence(GString *text, const char *format, ...)
{
  va_list arguments;

  if (text->len > 0)
    g_string_append_c(text, ' ');
  va_start(arguments, format);
  g_string_append_vprintf(text, format, arguments);
  va_end(arguments);
}

char *
graft_scores_describe_overfitting(const GraftScores *scores)
{
  if (scores == NULL)
    return NULL;

  GString *text = g_string_new(NULL);
  int copying = find_onset(scores, has_copies),
      alike = find_onset(scores, graft_step_lacks_variety);

  if (copying > 0) {
    g_autofree char *name =
      g_filename_display_basename(graft_step_most_similar(graft_scores_latest(scores))->nearest);

    add_sentence(text, _("Since step %d, samples copy training images, such as “%s”."), copying,
                 name);
  }
  if (alike > 0)
    add_sentence(text, _("Since step %d, different prompts give nearly the same image."), alike);
  return g_string_free(text, text->len == 0);
}

/* Being more like the dataset than its own images are is no merit. */
static float
merit(const GraftScores *scores, const GraftStepScore *step)
{
  return fminf(graft_step_likeness(step), scores->dataset.high);
}

/* The earliest that is as good as the best, since more steps only make a LoRA less flexible. */
static const GraftStepScore *
choose(const GraftScores *scores, const GPtrArray *candidates)
{
  float best = -1;

  GRAFT_FOR_EACH (const GraftStepScore, step, candidates)
    best = fmaxf(best, merit(scores, step));
  GRAFT_FOR_EACH (const GraftStepScore, step, candidates)
    if (merit(scores, step) > best - AS_GOOD)
      return step;
  return NULL;
}

static gboolean
has_learned(const GraftScores *scores, const GraftStepScore *step)
{
  const GraftStepScore *base = graft_scores_find(scores, 0);

  return base == NULL || !graft_digest_equal(base->prompts, step->prompts) ||
         graft_step_likeness(step) >= graft_step_likeness(base) + LEAST_RISE;
}

static char *
explain(const GraftScores *scores, const GraftStepScore *chosen, const GPtrArray *learned)
{
  const GraftDatasetScore *dataset = &scores->dataset;
  float likeness = graft_step_likeness(chosen);
  GString *text = g_string_new(NULL);
  gboolean is_beaten = FALSE, is_last = chosen == learned->pdata[learned->len - 1];

  GRAFT_FOR_EACH (const GraftStepScore, step, learned)
    is_beaten |= merit(scores, step) >= merit(scores, chosen) + AS_GOOD;
  if (isnan(dataset->low))
    add_sentence(text, _("Its samples have a likeness of %.2f."), likeness);
  else
    add_sentence(text,
                 _("Its samples have a likeness of %.2f, where the dataset’s own images have %.2f "
                   "to %.2f."),
                 likeness, dataset->low, dataset->high);

  if (overfits(scores, chosen))
    add_sentence(text, _("Every checkpoint that has learned the subject shows signs of "
                         "overfitting, and this is the earliest. Save more often, or lower the "
                         "learning rate."));
  else if (is_beaten)
    add_sentence(text, _("The checkpoints that score higher show signs of overfitting."));
  else if (!is_last)
    add_sentence(text, _("No later checkpoint is clearly better."));
  else if (likeness < dataset->low && chosen == graft_scores_latest(scores))
    add_sentence(text, _("That is the highest so far, and more steps may raise it."));
  else
    add_sentence(text, _("No other checkpoint scores as high."));
  return g_string_free(text, FALSE);
}

GraftRecommendation
graft_recommend(const GraftScores *scores, const GArray *saved)
{
  const GraftStepScore *latest = graft_scores_latest(scores);
  g_autoptr(GPtrArray) learned = g_ptr_array_new(), sound = g_ptr_array_new();
  guint candidates = 0;

  if (latest == NULL)
    return (GraftRecommendation){0};
  GRAFT_FOR_EACH (GraftStepScore, step, scores->steps) {
    if (step->step == 0 || !has_step(saved, step->step) ||
        !graft_digest_equal(step->prompts, latest->prompts))
      continue;
    candidates++;
    if (has_learned(scores, step))
      g_ptr_array_add(learned, step);
    if (has_learned(scores, step) && !overfits(scores, step))
      g_ptr_array_add(sound, step);
  }
  if (candidates == 0)
    return (GraftRecommendation){
      0, g_strdup(_("No checkpoint has samples of its own step to be judged by yet."))};
  if (learned->len == 0)
    return (GraftRecommendation){
      0, g_strdup(_("No checkpoint’s samples are clearly more like the dataset than the base "
                    "model’s. Train further, and check that the prompts ask for the subject."))};

  const GraftStepScore *chosen = sound->len > 0 ? choose(scores, sound) : learned->pdata[0];
  return (GraftRecommendation){chosen->step, explain(scores, chosen, learned)};
}

GraftRecommendation
graft_recommend_in_folder(const GraftScores *scores, const GraftOptions *options, char **path)
{
  g_autoptr(GArray) saved = graft_run_list_steps(options, ".safetensors");
  g_autofree char *last = graft_run_lora_path(options),
                  *best = g_build_filename(options->output, GRAFT_RUN_BEST, NULL);
  int others[] = {graft_lora_file_read_steps(last), graft_lora_file_read_steps(best)};
  g_autoptr(GArray) all = g_array_append_vals(g_array_copy(saved), others, 2);
  GraftRecommendation result = graft_recommend(scores, all);

  *path = result.step == 0               ? NULL
          : has_step(saved, result.step) ? graft_run_checkpoint_path(options, result.step)
                                         : g_strdup(result.step == others[0] ? last : best);
  return result;
}
