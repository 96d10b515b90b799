/* graft-cli caption: shows each caption as it is written, or gives all as one JSON object. */
#include "cli.h"

#include <stdio.h>

typedef struct {
  gboolean is_json;
  json_t *captions, *kept, *skipped, *profile;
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

  if (event->kind == GRAFT_EVENT_CAPTIONED) {
    json_array_append_new(report->captions, about_file(event, "caption"));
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

static void
print_summary(const Report *report, const GraftEvent *last)
{
  if (report->is_json) {
    print_json(json_pack("{s:o, s:O, s:O, s:O, s:o*}", "captioner",
                         graft_json_string(last->kind == GRAFT_EVENT_FINISHED ? last->text : NULL),
                         "captions", report->captions, "kept", report->kept, "skipped",
                         report->skipped, "profile", report->profile));
    return;
  }
  printf(_("Captions written: %d. Kept as they were: %d. Files skipped: %d.\n"),
         (int) json_array_size(report->captions), (int) json_array_size(report->kept),
         (int) json_array_size(report->skipped));
  if (json_array_size(report->kept) > 0)
    puts(_("With --overwrite, Graft replaces those that it kept."));
}

gboolean
write_captions(const Arguments *arguments, GError **error)
{
  g_autoptr(json_t) captions = json_array(), kept = json_array(), skipped = json_array();
  Report report = {arguments->json, captions, kept, skipped, NULL};
  g_autoptr(GraftEvent) last = follow_job_with(graft_caption, arguments, show, &report);

  if (last->kind == GRAFT_EVENT_FINISHED || json_array_size(captions) > 0)
    print_summary(&report, last);
  if (last->kind == GRAFT_EVENT_STOPPED)
    return graft_fail(error, _("Interrupted. The captions that were finished are saved."));
  return check_not_failed(last, error) && (json_array_size(captions) + json_array_size(kept) > 0 ||
                                           graft_refuse(error, _("No file could be captioned.")));
}
