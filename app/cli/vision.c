/* graft-cli caption, mask and review. Each shows its results as they come, or all as one JSON
 * object. */
#include "cli.h"

#include "vision/review.h"

#include <stdio.h>

typedef struct {
  gboolean is_json;
  const char *key; /* of a result's text */
  json_t *results, *kept, *skipped, *profile;
  GraftEvent *last;
} Report;

static void
report_clear(Report *report)
{
  json_decref(report->results);
  json_decref(report->kept);
  json_decref(report->skipped);
  json_decref(report->profile);
  graft_event_free(report->last);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Report, report_clear)

static json_t *
about_file(const GraftEvent *event, const char *key)
{
  return json_pack("{s:o, s:o}", "path", graft_json_string(event->path), key,
                   graft_json_string(event->text));
}

static void
show(const GraftEvent *event, gpointer data)
{
  Report *report = data;

  if (event->kind == GRAFT_EVENT_CAPTIONED || event->kind == GRAFT_EVENT_MASKED ||
      event->kind == GRAFT_EVENT_FLAGGED) {
    json_t *result = about_file(event, report->key);

    if (event->kind == GRAFT_EVENT_FLAGGED)
      json_object_set_new(result, "flag", json_string(graft_flag_name(event->index)));
    json_array_append_new(report->results, result);
    if (!report->is_json)
      printf("%s: %s\n", event->path, event->text);
  } else if (event->kind == GRAFT_EVENT_KEPT) {
    json_array_append_new(report->kept, graft_json_string(event->path));
  } else if (event->kind == GRAFT_EVENT_SKIPPED) {
    json_array_append_new(report->skipped, about_file(event, "reason"));
    fprintf(stderr, _("Skipped %s: %s\n"), event->path, event->text);
  } else if (event->kind == GRAFT_EVENT_PROFILE && report->is_json) {
    report->profile = profile_to_json(event->profile);
  } else if (event->kind == GRAFT_EVENT_PROFILE) {
    print_profile(event->profile);
  }
  fflush(stdout);
}

static Report
follow(GraftJobWork work, const Arguments *arguments, const char *key)
{
  Report report = {arguments->json, key, json_array(), json_array(), .skipped = json_array()};
  GraftEvent *last = follow_job_with(work, arguments, show, &report);

  report.last = last;
  return report;
}

static int
count(const json_t *list)
{
  return (int) json_array_size(list);
}

static gboolean
has_news(const Report *report)
{
  return report->last->kind == GRAFT_EVENT_FINISHED || count(report->results) > 0;
}

/* For the commands that write a file for each image. */
static gboolean
conclude(const Report *report, GError **error)
{
  if (has_news(report) && !report->is_json && count(report->kept) > 0)
    puts(_("With --overwrite, Graft replaces those that it kept."));
  if (report->last->kind == GRAFT_EVENT_STOPPED)
    return graft_fail(error, _("Interrupted. What was finished is saved."));
  return check_not_failed(report->last, error) &&
         (count(report->results) + count(report->kept) > 0 ||
          graft_refuse(error, _("Every file was skipped.")));
}

gboolean
write_captions(const Arguments *arguments, GError **error)
{
  g_auto(Report) report = follow(graft_caption, arguments, "caption");
  const char *captioner = report.last->kind == GRAFT_EVENT_FINISHED ? report.last->text : NULL;

  if (has_news(&report) && report.is_json)
    print_json(json_pack("{s:o, s:O, s:O, s:O, s:O*}", "captioner", graft_json_string(captioner),
                         "captions", report.results, "kept", report.kept, "skipped", report.skipped,
                         "profile", report.profile));
  else if (has_news(&report))
    printf(_("Captions written: %d. Kept as they were: %d. Files skipped: %d.\n"),
           count(report.results), count(report.kept), count(report.skipped));
  return conclude(&report, error);
}

gboolean
write_masks(const Arguments *arguments, GError **error)
{
  g_auto(Report) report = follow(graft_mask_images, arguments, "mask");

  if (has_news(&report) && report.is_json)
    print_json(json_pack("{s:O, s:O, s:O}", "masks", report.results, "kept", report.kept, "skipped",
                         report.skipped));
  else if (has_news(&report))
    printf(_("Masks written: %d. Kept as they were: %d. Files skipped: %d.\n"),
           count(report.results), count(report.kept), count(report.skipped));
  return conclude(&report, error);
}

gboolean
review_images(const Arguments *arguments, GError **error)
{
  g_auto(Report) report = follow(graft_review_dataset, arguments, "reason");

  if (report.last->kind == GRAFT_EVENT_STOPPED)
    return graft_fail(error, _("Interrupted."));
  if (!check_not_failed(report.last, error))
    return FALSE;
  if (report.is_json)
    print_json(json_pack("{s:i, s:O, s:O}", "images", report.last->images, "flagged",
                         report.results, "skipped", report.skipped));
  else
    printf(_("Images: %d. Flags: %d. Files skipped: %d.\n"), report.last->images,
           count(report.results), count(report.skipped));
  return TRUE;
}
