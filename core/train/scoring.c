#include "train/scoring.h"

#include "runs/recommendation.h"
#include "runs/sample-list.h"
#include "train/setup/resolve.h"

#include <glib/gstdio.h>

gboolean
graft_can_score(const GraftOptions *options, const GraftCollection *dataset)
{
  if (options->frames > 1 || options->reference_images != NULL || options->references[0] != NULL)
    return FALSE;
  for (guint i = 0; dataset != NULL && i < dataset->items->len; i++)
    if (((const GraftItem *) dataset->items->pdata[i])->image->n_references > 0)
      return FALSE;
  return dataset == NULL || dataset->format == NULL;
}

GraftScoring
graft_scoring_find(const GraftOptions *options, const GraftCollection *dataset)
{
  if (options->likeness == GRAFT_TOGGLE_OFF || g_strcmp0(options->scorer, "none") == 0 ||
      options->sample_prompts[0] == NULL || !graft_options_can_sample(options) ||
      !graft_can_score(options, dataset))
    return GRAFT_SCORING_OFF;
  return options->likeness == GRAFT_TOGGLE_ON || options->scorer != NULL ||
             graft_offer_is_on_disk(&graft_embedder_offer)
           ? GRAFT_SCORING_ON
           : GRAFT_SCORING_LACKS_MODEL;
}

/* A run would seem to be loading its own model again. */
static void
report_download(gpointer data, GraftPhase phase, gint64 done, gint64 total, const char *detail)
{
  if (phase == GRAFT_PHASE_DOWNLOADING)
    graft_progress_report(data, phase, done, total, detail, NULL);
}

static void
notify(gpointer data, const char *text)
{
  graft_progress_notify(data, text);
}

GraftEmbedder *
graft_scoring_open_embedder(const GraftOptions *options, const GraftProgress *progress,
                            GError **error)
{
  g_autoptr(GraftOptions) on_cpu = graft_options_new();
  GraftProgress quiet = {progress->cancellable, report_download, (gpointer) progress, notify};

  on_cpu->device = GRAFT_DEVICE_CPU;
  on_cpu->precision = GRAFT_PRECISION_FP32;
  on_cpu->threads = options->threads;
  return graft_embedder_open(options->scorer, on_cpu, &quiet, error);
}

gboolean
graft_score_file(const GraftScorer *scorer, const char *path, const char *file,
                 GraftStepScore *step, float *embedding, GError **error)
{
  GraftImageScore score;

  if (!graft_scorer_score(scorer, path, &score, embedding, error))
    return FALSE;

  GraftSampleScore sample = {g_strdup(file), score.likeness, g_strdup(score.nearest->path),
                             score.similarity};
  g_array_append_val(step->samples, sample);
  return TRUE;
}

/* The samples of one step. */
typedef struct {
  const GraftListedSample *samples;
  guint count;
  GraftDigest prompts, stamp;
} Group;

static Group
read_group(const GArray *list, guint first)
{
  Group group = {&g_array_index(list, GraftListedSample, first), .count = 0};

  for (; first + group.count < list->len && group.samples[group.count].step == group.samples->step;
       group.count++) {
    GStatBuf status = {0};

    g_stat(group.samples[group.count].path, &status);
    group.prompts = graft_digest_add_text(group.prompts, group.samples[group.count].prompt);
    group.stamp = graft_digest_add(
      group.stamp, (gint64[]){status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec},
      3 * sizeof(gint64));
  }
  return group;
}

typedef struct {
  const GraftScorer *scorer;
  int width;
  const GraftChannel *channel;
  guint done, total;
} Work;

/* A file that cannot be read is left out, and so is a step that has no other. */
static gboolean
score_group(const Work *work, Group group, GraftScores *scores, GError **error)
{
  GraftStepScore *step = graft_scores_add_step(scores, group.samples->step);
  g_autofree float *embeddings = g_malloc_n(group.count, work->width * sizeof(float));
  g_autofree guint *prompts = g_new(guint, group.count);

  for (guint i = 0; i < group.count; i++) {
    const GraftListedSample *sample = &group.samples[i];
    gsize index = step->samples->len;
    g_autoptr(GError) cause = NULL;

    if (!graft_progress_report(&work->channel->progress, GRAFT_PHASE_SCORING, work->done + i,
                               work->total, NULL, error))
      return FALSE;
    prompts[index] = g_str_hash(sample->prompt);
    if (graft_score_file(work->scorer, sample->path, strrchr(sample->path, '/') + 1, step,
                         embeddings + index * work->width, &cause))
      continue;
    if (!g_error_matches(cause, GRAFT_ERROR, GRAFT_ERROR_INPUT))
      return graft_propagate(error, cause);
    graft_channel_notice(work->channel, _("“%s” is not scored: %s"), sample->path, cause->message);
  }
  step->variety = graft_measure_variety(embeddings, step->samples->len, work->width, prompts);
  step->prompts = group.prompts;
  step->stamp = group.stamp;
  if (step->samples->len == 0)
    g_ptr_array_set_size(scores->steps, (int) scores->steps->len - 1);
  return TRUE;
}

GraftScores *
graft_score_samples(GraftEmbedder *embedder, const GraftOptions *options,
                    const GraftCollection *dataset, int last_step, const GraftChannel *channel,
                    GError **error)
{
  g_autoptr(GraftScorer) scorer = graft_scorer_new(embedder, dataset, &channel->progress, error);

  if (scorer == NULL)
    return NULL;

  g_autoptr(GArray) list = graft_run_list_samples(options, last_step);
  g_autoptr(GraftScores) before = graft_scores_read(options->output, last_step);
  g_autoptr(GraftScores) scores =
    graft_scores_new(graft_scorer_digest(scorer), graft_scorer_dataset(scorer));
  gboolean is_comparable = before != NULL && graft_digest_equal(before->id, scores->id);

  for (Work work = {scorer, graft_embedder_width(embedder), channel, 0, list->len};
       work.done < work.total;) {
    Group group = read_group(list, work.done);
    const GraftStepScore *known =
      is_comparable ? graft_scores_find(before, group.samples->step) : NULL;

    if (known != NULL && graft_digest_equal(known->stamp, group.stamp) &&
        graft_digest_equal(known->prompts, group.prompts))
      graft_scores_share_step(scores, known);
    else if (!score_group(&work, group, scores, error))
      return NULL;
    work.done += group.count;
  }

  g_autoptr(GError) cause = NULL;
  if (!graft_scores_write(scores, options->output, &cause))
    graft_channel_notice(channel, "%s", cause->message);
  if (scores->steps->len > 0)
    graft_channel_send(channel,
                       (GraftEvent){GRAFT_EVENT_SCORED, .step = graft_scores_latest(scores)->step,
                                    .scores = scores});
  return g_steal_pointer(&scores);
}

void
graft_send_recommendation(const GraftScores *scores, const GraftOptions *options,
                          const GraftChannel *channel)
{
  g_autofree char *path = NULL;
  g_auto(GraftRecommendation) best = graft_recommend_in_folder(scores, options, &path);

  if (best.reason != NULL)
    graft_channel_send(channel, (GraftEvent){GRAFT_EVENT_RECOMMENDED, .step = best.step,
                                             .path = path, .text = best.reason});
}
