#include "job/history.h"

#include "lora-files/lora-file.h"
#include "runs/manifest.h"
#include "runs/run-folder.h"
#include "runs/sample-list.h"

#include <math.h>

static void
sample_free(gpointer data)
{
  GraftSample *sample = data;

  g_free(sample->prompt);
  g_free(sample->path);
  g_clear_pointer(&sample->image, graft_image_unref);
  g_free(sample);
}

GraftHistory *
graft_history_new(const GraftOptions *options)
{
  GraftHistory *history = g_new0(GraftHistory, 1);

  graft_series_init(&history->loss);
  graft_series_init(&history->smoothed);
  graft_series_init(&history->validation);
  graft_series_init(&history->rate);
  graft_series_init(&history->video);
  graft_series_init(&history->action);
  graft_series_init(&history->likeness);
  graft_series_init(&history->similarity);
  graft_series_init(&history->variety);
  history->checkpoints = g_array_new(FALSE, FALSE, sizeof(int));
  history->samples = g_ptr_array_new_with_free_func(sample_free);
  history->trend.no_hold_out = options->hold_out == 0;
  history->stars = graft_stars_new();
  history->kept = options->keep_checkpoints;
  history->window = MAX(options->steps / 25.0, 5);
  return history;
}

void
graft_history_free(GraftHistory *history)
{
  graft_series_clear(&history->loss);
  graft_series_clear(&history->smoothed);
  graft_series_clear(&history->validation);
  graft_series_clear(&history->rate);
  graft_series_clear(&history->video);
  graft_series_clear(&history->action);
  graft_series_clear(&history->likeness);
  graft_series_clear(&history->similarity);
  graft_series_clear(&history->variety);
  g_array_unref(history->checkpoints);
  graft_stars_free(history->stars);
  g_ptr_array_unref(history->samples);
  g_clear_pointer(&history->scores, graft_scores_unref);
  g_free(history);
}

/* A measurement may come twice: from the metrics, and as an event. */
static void
note_validation(GraftHistory *history, int step, const GraftMetric *row)
{
  guint before = history->validation.points->len;

  graft_series_append(&history->validation, step, row->validation_loss);
  graft_series_append(&history->video, step, row->video_validation_loss);
  graft_series_append(&history->action, step, row->action_validation_loss);
  if (history->validation.points->len > before)
    graft_trend_note(&history->trend, step, row->validation_loss);
}

/* Both averages are plain means at first, so that they do not lean towards the first step. */
static void
note_metric(GraftHistory *history, const GraftMetric *row)
{
  double count = history->loss.points->len + 1;

  graft_trend_note_training(&history->trend, row->loss);
  note_validation(history, row->step, row);
  graft_series_append(&history->rate, row->step, row->learning_rate);
  if (isfinite(row->seconds)) {
    history->seconds += row->seconds;
    history->step_seconds += (row->seconds - history->step_seconds) / MIN(count, 20);
  }
  if (isfinite(row->loss)) {
    history->mean += (row->loss - history->mean) / MIN(count, history->window);
    graft_series_append(&history->loss, row->step, row->loss);
    graft_series_append(&history->smoothed, row->step, (float) history->mean);
  }
}

static void
note_sample(GraftHistory *history, const GraftEvent *event)
{
  GraftSample *sample = NULL;

  for (guint i = history->samples->len; i-- > 0 && sample == NULL;) {
    GraftSample *other = history->samples->pdata[i];

    if (other->step == event->step && other->index == event->index)
      sample = other;
  }
  if (sample == NULL) {
    sample = g_memdup2(&(GraftSample){.step = event->step, .index = event->index}, sizeof *sample);
    g_ptr_array_add(history->samples, sample);
  }

  g_free(sample->prompt);
  g_free(sample->path);
  g_clear_pointer(&sample->image, graft_image_unref);
  sample->prompt = g_strdup(event->text);
  sample->path = g_strdup(event->path);
  sample->image = event->kind == GRAFT_EVENT_LATENT_PREVIEW ? graft_image_ref(event->image) : NULL;
  sample->revision++;
}

static void
note_checkpoint(GraftHistory *history, int step)
{
  GArray *steps = history->checkpoints;

  if (steps->len == 0 || g_array_index(steps, int, steps->len - 1) < step)
    g_array_append_val(steps, step);
  if (history->kept > 0 && steps->len > (guint) history->kept)
    g_array_remove_range(steps, 0, steps->len - history->kept);
}

/* The trainer knows better than the curve does, if it has begun to measure otherwise. */
static void
note_best(GraftHistory *history, const GraftEvent *event)
{
  history->best_step = event->step;
  if (history->trend.best_step != event->step) {
    history->trend = (GraftLossTrend){.since = event->step, .no_hold_out = event->held_out == 0};
    graft_trend_note(&history->trend, event->step, event->metric.validation_loss);
  }
}

static void
note_scores(GraftHistory *history, GraftScores *scores)
{
  GraftSeries *curves[] = {&history->likeness, &history->similarity, &history->variety};

  for (gsize i = 0; i < G_N_ELEMENTS(curves); i++) {
    graft_series_clear(curves[i]);
    graft_series_init(curves[i]);
  }
  GRAFT_FOR_EACH (const GraftStepScore, step, scores->steps) {
    graft_series_append(&history->likeness, step->step, graft_step_likeness(step));
    graft_series_append(&history->similarity, step->step,
                        graft_step_most_similar(step)->similarity);
    graft_series_append(&history->variety, step->step, step->variety);
  }
  g_clear_pointer(&history->scores, graft_scores_unref);
  history->scores = graft_scores_ref(scores);
  history->saves++;
}

void
graft_history_note(GraftHistory *history, const GraftEvent *event)
{
  if (event->kind == GRAFT_EVENT_STEP)
    note_metric(history, &event->metric);
  else if (event->kind == GRAFT_EVENT_VALIDATION)
    note_validation(history, event->step, &event->metric);
  else if (event->kind == GRAFT_EVENT_LATENT_PREVIEW || event->kind == GRAFT_EVENT_SAMPLE)
    note_sample(history, event);
  else if (event->kind == GRAFT_EVENT_CHECKPOINT)
    note_checkpoint(history, event->step);
  else if (event->kind == GRAFT_EVENT_BEST)
    note_best(history, event);
  else if (event->kind == GRAFT_EVENT_SCORED)
    note_scores(history, event->scores);
  history->saves += event->kind == GRAFT_EVENT_CHECKPOINT || event->kind == GRAFT_EVENT_BEST;
}

static void
read_samples(GraftHistory *history, const GraftOptions *options, int last_step)
{
  g_autoptr(GArray) samples = graft_run_list_samples(options, last_step);

  GRAFT_FOR_ELEMENTS (const GraftListedSample, sample, samples)
    note_sample(history,
                &(GraftEvent){GRAFT_EVENT_SAMPLE, .step = sample->step, .index = sample->index,
                              .text = sample->prompt, .path = sample->path});
}

GraftHistory *
graft_history_read(const GraftOptions *options, int last_step)
{
  GraftHistory *history = graft_history_new(options);
  g_autoptr(GArray) rows = graft_metrics_read(options->output, last_step);
  g_autoptr(GArray) saved = graft_run_list_steps(options, ".safetensors");
  g_autofree char *best = g_build_filename(options->output, GRAFT_RUN_BEST, NULL);
  int best_step = graft_lora_file_read_steps(best);
  g_autoptr(GraftScores) scores = graft_scores_read(options->output, last_step);
  GraftStars *stars = graft_stars_read(options->output, NULL);

  if (stars != NULL) {
    graft_stars_free(history->stars);
    history->stars = stars;
  }
  history->best_step = MAX(best_step, 0);
  history->trend.since = graft_manifest_read_validation(options->output).since;
  for (guint i = 0; i < rows->len; i++)
    note_metric(history, &g_array_index(rows, GraftMetric, i));
  for (guint i = 0; i < saved->len && g_array_index(saved, int, i) <= last_step; i++)
    g_array_append_val(history->checkpoints, g_array_index(saved, int, i));
  read_samples(history, options, last_step);
  if (scores != NULL)
    note_scores(history, scores);
  return history;
}

const GraftSample *
graft_history_sample_at(const GraftHistory *history, int step)
{
  const GraftSample *best = NULL;

  for (guint i = 0; i < history->samples->len; i++) {
    const GraftSample *sample = history->samples->pdata[i];

    if (sample->path != NULL && sample->index == 0 && sample->step <= step &&
        (best == NULL || sample->step > best->step))
      best = sample;
  }
  return best;
}

const GraftSample *
graft_history_sample_near(const GraftHistory *history, int step)
{
  const GraftSample *best = NULL;

  for (guint i = 0; i < history->samples->len; i++) {
    const GraftSample *sample = history->samples->pdata[i];

    if (sample->path != NULL && sample->index == 0 && sample->step > 0 &&
        (best == NULL || ABS(sample->step - step) <= ABS(best->step - step)))
      best = sample;
  }
  return best;
}
