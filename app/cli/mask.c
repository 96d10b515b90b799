/* graft-cli mask and review: each shows its results as they come, or all as one JSON object. */
#include "cli.h"

#include "vision/review.h"

#include <stdio.h>

typedef struct {
  gboolean is_json;
  json_t *results, *kept, *skipped;
} Report;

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

  if (event->kind == GRAFT_EVENT_MASKED || event->kind == GRAFT_EVENT_FLAGGED) {
    json_t *result = about_file(event, event->kind == GRAFT_EVENT_MASKED ? "mask" : "reason");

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
  }
  fflush(stdout);
}

gboolean
write_masks(const Arguments *arguments, GError **error)
{
  g_autoptr(json_t) masks = json_array(), kept = json_array(), skipped = json_array();
  Report report = {arguments->json, masks, kept, skipped};
  g_autoptr(GraftEvent) last = follow_job_with(graft_mask_images, arguments, show, &report);

  if (last->kind != GRAFT_EVENT_FINISHED && json_array_size(masks) == 0) {
    /* there is nothing to report */
  } else if (arguments->json) {
    print_json(json_pack("{s:O, s:O, s:O}", "masks", masks, "kept", kept, "skipped", skipped));
  } else {
    printf(_("Masks written: %d. Kept as they were: %d. Files skipped: %d.\n"),
           (int) json_array_size(masks), (int) json_array_size(kept),
           (int) json_array_size(skipped));
    if (json_array_size(kept) > 0)
      puts(_("With --overwrite, Graft replaces those that it kept."));
  }
  if (last->kind == GRAFT_EVENT_STOPPED)
    return graft_fail(error, _("Interrupted. The masks that were finished are saved."));
  return check_not_failed(last, error);
}

gboolean
review_images(const Arguments *arguments, GError **error)
{
  g_autoptr(json_t) flagged = json_array(), skipped = json_array();
  Report report = {arguments->json, flagged, NULL, skipped};
  g_autoptr(GraftEvent) last = follow_job_with(graft_review_dataset, arguments, show, &report);

  if (last->kind == GRAFT_EVENT_STOPPED)
    return graft_fail(error, _("Interrupted."));
  if (!check_not_failed(last, error))
    return FALSE;
  if (arguments->json)
    print_json(
      json_pack("{s:i, s:O, s:O}", "images", last->images, "flagged", flagged, "skipped", skipped));
  else
    printf(_("Images: %d. Flags: %d. Files skipped: %d.\n"), last->images,
           (int) json_array_size(flagged), (int) json_array_size(skipped));
  return TRUE;
}
