/* graft-cli score, and how training shows the same figures. */
#include "cli.h"

#include "base/file.h"
#include "runs/recommendation.h"
#include "runs/run-folder.h"

#include <math.h>
#include <stdio.h>

json_t *
scores_event_to_json(const GraftEvent *event)
{
  if (event->kind == GRAFT_EVENT_RECOMMENDED)
    return json_pack("{s:s, s:o, s:o, s:s}", "event", "recommendation", "step",
                     event->step > 0 ? json_integer(event->step) : json_null(), "path",
                     graft_json_string(event->path), "reason", event->text);

  json_t *object = json_pack("{s:s, s:o}", "event", "likeness", "dataset",
                             graft_dataset_score_to_json(&event->scores->dataset));
  json_object_update_new(
    object, graft_step_score_to_json(event->scores, graft_scores_latest(event->scores)));
  return object;
}

static void
print_step(const GraftScores *scores, const GraftStepScore *step)
{
  int copies = graft_step_count_copies(scores, step);

  printf(_("Step %d: likeness %.2f"), step->step, graft_step_likeness(step));
  if (!isnan(step->variety))
    printf(graft_step_lacks_variety(scores, step) ? _(", variety only %.2f") : _(", variety %.2f"),
           step->variety);
  if (copies > 0)
    printf(ngettext(", %d copy of a training image", ", %d copies of training images", copies),
           copies);
  putchar('\n');
}

void
print_scores_event(const GraftEvent *event)
{
  if (event->kind == GRAFT_EVENT_SCORED)
    print_step(event->scores, graft_scores_latest(event->scores));
  else if (event->step > 0)
    printf(_("Step %d is recommended: %s\n%s\n"), event->step, event->path, event->text);
  else
    puts(event->text);
}

static void
print_dataset(const GraftDatasetScore *dataset)
{
  printf(_("Images in the dataset: %d. With a mask: %d.\n"), dataset->images, dataset->masked);
  if (!isnan(dataset->low))
    printf(_("Among themselves they have a likeness of %.2f to %.2f, and a variety of %.2f.\n"),
           dataset->low, dataset->high, dataset->variety);
}

static void
print_images(const GraftScores *scores)
{
  const GraftStepScore *all = graft_scores_latest(scores);

  GRAFT_FOR_ELEMENTS (const GraftSampleScore, sample, all->samples) {
    g_autofree char *name = g_filename_display_basename(sample->nearest);

    printf(graft_sample_is_copy(scores, sample) ? _("%s: likeness %.2f, a copy of “%s” (%.2f)\n")
                                                : _("%s: likeness %.2f, nearest to “%s” (%.2f)\n"),
           sample->file, sample->likeness, name, sample->similarity);
  }
  if (all->samples->len > 1)
    printf(_("Together they have a likeness of %.2f, and a variety of %.2f.\n"),
           graft_step_likeness(all), all->variety);
}

typedef struct {
  json_t *skipped;
  GraftEvent *recommendation;
} Report;

static void
collect(const GraftEvent *event, gpointer data)
{
  Report *report = data;

  if (event->kind == GRAFT_EVENT_RECOMMENDED) {
    report->recommendation = graft_event_copy(event);
  } else if (event->kind == GRAFT_EVENT_SKIPPED) {
    json_array_append_new(
      report->skipped,
      json_pack("{s:o, s:s}", "path", graft_json_string(event->path), "reason", event->text));
    fprintf(stderr, _("Skipped %s: %s\n"), event->path, event->text);
  }
}

static json_t *
report_to_json(const Report *report, const GraftScores *scores)
{
  json_t *object = json_pack("{s:o}", "dataset", graft_dataset_score_to_json(&scores->dataset));

  if (report->recommendation == NULL) {
    json_object_update_new(object, graft_step_score_to_json(scores, graft_scores_latest(scores)));
    json_object_del(object, "step");
    json_object_del(object, "lacks_variety");
    json_object_set(object, "skipped", report->skipped);
    return object;
  }

  json_t *steps = json_array(), *recommendation = scores_event_to_json(report->recommendation);
  GRAFT_FOR_EACH (const GraftStepScore, step, scores->steps)
    json_array_append_new(steps, graft_step_score_to_json(scores, step));
  json_object_del(recommendation, "event");
  json_object_set_new(object, "steps", steps);
  json_object_set_new(object, "recommendation", recommendation);
  return object;
}

static void
print_report(const Report *report, const GraftScores *scores)
{
  print_dataset(&scores->dataset);
  if (report->recommendation == NULL) {
    print_images(scores);
    return;
  }

  g_autofree char *overfitting = graft_scores_describe_overfitting(scores);
  GRAFT_FOR_EACH (const GraftStepScore, step, scores->steps)
    print_step(scores, step);
  if (overfitting != NULL)
    puts(overfitting);
  print_scores_event(report->recommendation);
}

/* The run's own options go underneath those that were given. */
static gboolean
load_run(GraftOptions *options, const char *folder, GError **error)
{
  g_autoptr(GraftOptions) given = graft_options_copy(options);

  if (!graft_run_load(options, folder, error))
    return FALSE;
  for (const GraftOption *option = graft_option_table; option->key != NULL; option++) {
    g_autofree char *text = graft_options_get(given, option);

    if (!graft_options_is_default(given, option) &&
        !graft_options_set(options, option, text, NULL, error))
      return FALSE;
  }
  if (given->scorer == NULL && g_strcmp0(options->scorer, "none") == 0)
    g_clear_pointer(&options->scorer, g_free);
  return graft_options_set_key(options, "output", folder, error);
}

gboolean
report_scores(const Arguments *arguments, GError **error)
{
  GraftOptions *options = arguments->options;
  g_autofree char *first = g_strdup(options->files[0]);
  gboolean is_run =
    g_strv_length(options->files) == 1 && graft_path_exists(first, GRAFT_RUN_PRESET);

  if (first == NULL || (!is_run && options->images == NULL))
    return graft_refuse(error, _("Scoring needs a run folder, or images and a dataset: graft-cli "
                                 "score FILE… --images DIR"));
  if (is_run && !load_run(options, first, error))
    return FALSE;

  g_autoptr(json_t) skipped = json_array();
  Report report = {skipped, NULL};
  g_autoptr(GraftEvent) last =
    follow_job_with(is_run ? graft_score_run : graft_score_images, arguments, collect, &report);
  g_autoptr(GraftEvent) recommendation G_GNUC_UNUSED = report.recommendation;

  if (last->kind == GRAFT_EVENT_STOPPED)
    return graft_fail(error, _("Interrupted."));
  if (!check_not_failed(last, error))
    return FALSE;
  if (arguments->json)
    print_json(report_to_json(&report, last->scores));
  else
    print_report(&report, last->scores);
  return TRUE;
}
