/* Scoring images, or the samples of a run, outside training. */
#include "train/trainer.h"

#include "runs/sample-list.h"
#include "train/data/training-data.h"
#include "train/scoring.h"

static gboolean
scan(GraftTrainingData *data, const GraftOptions *options, const GraftProgress *progress,
     GError **error)
{
  g_autoptr(GraftOptions) own = graft_options_copy(options);

  if (g_strcmp0(options->scorer, "none") == 0)
    return graft_refuse_option(error, "scorer",
                               _("Scoring needs DINOv2. Leave out --scorer none."));
  g_clear_pointer(&own->class_images, g_free); /* they do not count, and may be gone */
  g_clear_pointer(&own->class_prompt, g_free);
  return graft_training_data_scan(data, own, progress, error) &&
         graft_collection_check(data->main, error) &&
         (graft_can_score(options, data->main) ||
          graft_refuse(error, _("Likeness cannot judge edits, videos or a robot’s episodes.")));
}

/* A folder stands for the images in it. */
static GPtrArray *
list_files(char **files, const GraftProgress *progress, GError **error)
{
  g_autoptr(GPtrArray) paths = g_ptr_array_new_with_free_func(g_free);

  for (char **file = files; *file != NULL; file++) {
    if (!g_file_test(*file, G_FILE_TEST_EXISTS))
      return graft_refuse_null(error, _("There is no file “%s”. Check its name and folder."),
                               *file);
    if (!g_file_test(*file, G_FILE_TEST_IS_DIR)) {
      g_ptr_array_add(paths, g_strdup(*file));
      continue;
    }

    g_autoptr(GraftDataset) folder =
      graft_dataset_preview((GraftFolders){*file, .ignores_masks = TRUE}, progress, error);
    if (folder == NULL)
      return NULL;
    if (folder->images->len == 0)
      return graft_refuse_null(error, _("“%s” has no images to score."), *file);
    GRAFT_FOR_EACH (const GraftImageFile, image, folder->images)
      g_ptr_array_add(paths, g_strdup(image->path));
  }
  return g_steal_pointer(&paths);
}

static gboolean
score_files(const GraftScorer *scorer, int width, const GPtrArray *paths, GraftStepScore *step,
            const GraftChannel *channel, GError **error)
{
  g_autofree float *embeddings = g_malloc_n(paths->len, width * sizeof(float));

  for (guint i = 0; i < paths->len; i++) {
    g_autoptr(GError) cause = NULL;

    if (!graft_progress_report(&channel->progress, GRAFT_PHASE_SCORING, i, paths->len, NULL, error))
      return FALSE;
    if (graft_score_file(scorer, paths->pdata[i], paths->pdata[i], step,
                         embeddings + (gsize) step->samples->len * width, &cause))
      continue;
    if (!g_error_matches(cause, GRAFT_ERROR, GRAFT_ERROR_INPUT))
      return graft_propagate(error, cause);
    graft_channel_send(
      channel, (GraftEvent){GRAFT_EVENT_SKIPPED, .path = paths->pdata[i], .text = cause->message});
  }
  step->variety = graft_measure_variety(embeddings, step->samples->len, width, NULL);
  return step->samples->len > 0 || graft_refuse(error, _("Every file was skipped."));
}

GraftEvent *
graft_score_images(const GraftOptions *options, const GraftChannel *channel, GError **error)
{
  const GraftProgress *progress = &channel->progress;
  g_autoptr(GPtrArray) paths = list_files(options->files, progress, error);
  g_auto(GraftTrainingData) data = {0};

  if (paths == NULL || !scan(&data, options, progress, error))
    return NULL;

  g_autoptr(GraftEmbedder) embedder =
    graft_embedder_open(options->scorer, options, progress, error);
  g_autoptr(GraftScorer) scorer =
    embedder != NULL ? graft_scorer_new(embedder, data.main, progress, error) : NULL;
  if (scorer == NULL)
    return NULL;

  g_autoptr(GraftScores) scores =
    graft_scores_new(graft_scorer_digest(scorer), graft_scorer_dataset(scorer));
  if (!score_files(scorer, graft_embedder_width(embedder), paths, graft_scores_add_step(scores, 0),
                   channel, error))
    return NULL;
  return graft_event_copy(&(GraftEvent){GRAFT_EVENT_FINISHED, .scores = scores});
}

/* On the CPU, as in training, so that the run can go on from these scores. */
GraftEvent *
graft_score_run(const GraftOptions *options, const GraftChannel *channel, GError **error)
{
  g_autoptr(GArray) samples = graft_run_list_samples(options, G_MAXINT);
  g_auto(GraftTrainingData) data = {0};

  if (samples->len == 0)
    return graft_refuse_null(error, _("The run in “%s” has no samples to score."), options->output);
  if (!scan(&data, options, &channel->progress, error))
    return NULL;

  g_autoptr(GraftEmbedder) embedder =
    graft_scoring_open_embedder(options, &channel->progress, error);
  g_autoptr(GraftScores) scores =
    embedder != NULL ? graft_score_samples(embedder, options, data.main, G_MAXINT, channel, error)
                     : NULL;
  if (scores == NULL)
    return NULL;
  if (scores->steps->len == 0)
    return graft_refuse_null(error, _("Every file was skipped."));
  graft_send_recommendation(scores, options, channel);
  return graft_event_copy(&(GraftEvent){GRAFT_EVENT_FINISHED, .scores = scores});
}
