/* Shows a job's events: as JSON lines, as a progress bar on a terminal, or as a plain log. */
#include "cli.h"

#include "base/format.h"
#include "lora-files/expert-files.h"
#include "tools/install-cublas.h"
#include "train/distributed/mpi.h"

#include <math.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define BAR_WIDTH 20
#define LOG_INTERVAL (10 * G_TIME_SPAN_SECOND)

typedef struct {
  gboolean terminal, bar_shown;
  GraftPhase phase;
  gint64 shown_at;
  double step_seconds, loss; /* smoothed */
  int steps_seen;
  json_t *profile; /* kept for the one JSON object of a command that has no events */
} Display;

void
print_json(json_t *value)
{
  g_autofree char *text = graft_json_to_text(value);

  puts(text);
  fflush(stdout);
  json_decref(value);
}

json_t *
texts_to_json(const GPtrArray *texts)
{
  json_t *list = json_array();

  GRAFT_FOR_EACH (const char, text, texts)
    json_array_append_new(list, graft_json_string(text));
  return list;
}

/* The files for other programs, where those are not the run's own @lora. */
static json_t *
list_experts(const char *lora)
{
  g_auto(GStrv) paths = graft_lora_list_published(lora, lora);
  json_t *list = !g_str_equal(paths[0], lora) ? json_array() : NULL;

  for (char **path = paths; list != NULL && *path != NULL; path++)
    json_array_append_new(list, graft_json_string(*path));
  return list;
}

void
print_saved(const char *from, const char *to)
{
  g_auto(GStrv) paths = graft_lora_list_published(from, to);

  for (char **path = paths; *path != NULL; path++)
    printf(_("Saved %s\n"), *path);
}

static json_t *
event_to_json(const GraftEvent *event)
{
  const GraftMetric *metric = &event->metric;
  json_t *object = NULL;

  switch (event->kind) {
  case GRAFT_EVENT_PROGRESS:
    return json_pack("{s:s, s:s, s:I, s:I, s:s?}", "event", "progress", "phase",
                     graft_phase_name(event->phase), "done", (json_int_t) event->done, "total",
                     (json_int_t) event->total, "detail", event->text);
  case GRAFT_EVENT_STARTED:
    object =
      json_pack("{s:s, s:i, s:I, s:i, s:i}", "event", "started", "step", event->step, "steps",
                (json_int_t) event->total, "images", event->images, "held_out", event->held_out);
    json_object_update_new(object, forecast_to_json(&event->forecast));
    return object;
  case GRAFT_EVENT_STEP:
    return json_pack("{s:s, s:i, s:I, s:o, s:o, s:o, s:o}", "event", "step", "step", event->step,
                     "steps", (json_int_t) event->total, "loss", graft_json_number(metric->loss),
                     "learning_rate", graft_json_number(metric->learning_rate), "gradient_norm",
                     graft_json_number(metric->gradient_norm), "seconds",
                     graft_json_number(metric->seconds));
  case GRAFT_EVENT_VALIDATION:
    object = json_pack("{s:s, s:i, s:o}", "event", "validation", "step", event->step,
                       "validation_loss", graft_json_number(metric->validation_loss));
    if (!isnan(metric->action_validation_loss))
      json_object_update_new(object, json_pack("{s:o, s:o}", "video_validation_loss",
                                               graft_json_number(metric->video_validation_loss),
                                               "action_validation_loss",
                                               graft_json_number(metric->action_validation_loss)));
    return object;
  case GRAFT_EVENT_SAMPLE:
    return json_pack("{s:s, s:i, s:s, s:o}", "event", "sample", "step", event->step, "prompt",
                     event->text, "path", graft_json_string(event->path));
  case GRAFT_EVENT_SCORED:
  case GRAFT_EVENT_RECOMMENDED:
    return scores_event_to_json(event);
  case GRAFT_EVENT_PROFILE:
    return json_pack("{s:s, s:o}", "event", "profile", "profile", profile_to_json(event->profile));
  case GRAFT_EVENT_BEST:
    return json_pack("{s:s, s:i, s:i, s:o, s:o}", "event", "best", "step", event->step, "held_out",
                     event->held_out, "validation_loss", graft_json_number(metric->validation_loss),
                     "path", graft_json_string(event->path));
  case GRAFT_EVENT_CHECKPOINT:
  case GRAFT_EVENT_IMAGE_LOSSES:
  case GRAFT_EVENT_MOVED:
  case GRAFT_EVENT_FINISHED:
  case GRAFT_EVENT_STOPPED: {
    const char *names[] = {[GRAFT_EVENT_CHECKPOINT] = "checkpoint",
                           [GRAFT_EVENT_IMAGE_LOSSES] = "ranking",
                           [GRAFT_EVENT_MOVED] = "moved",
                           [GRAFT_EVENT_FINISHED] = "finished",
                           [GRAFT_EVENT_STOPPED] = "stopped"};
    return json_pack("{s:s, s:i, s:o, s:o*, s:o*}", "event", names[event->kind], "step",
                     event->step, "path", graft_json_string(event->path), "policy",
                     event->text != NULL ? graft_json_string(event->text) : NULL, "experts",
                     event->kind == GRAFT_EVENT_FINISHED ? list_experts(event->path) : NULL);
  }
  default:
    return json_pack("{s:s, s:s}", "event", event->kind == GRAFT_EVENT_FAILED ? "failed" : "notice",
                     "message", event->text);
  }
}

static void
clear_bar(Display *display)
{
  if (display->bar_shown)
    fputs("\r\033[K", stderr);
  display->bar_shown = FALSE;
}

static char *
describe_progress(const Display *display, const GraftEvent *event)
{
  if (event->phase == GRAFT_PHASE_DOWNLOADING)
    return graft_describe_download(event->done, event->total, event->text);
  if (event->phase == GRAFT_PHASE_TRAINING && display->steps_seen > 0) {
    g_autofree char *left =
      graft_format_duration((double) (event->total - event->done) * display->step_seconds);
    return g_strdup_printf(_("%d/%d, loss %.4f, %.3g s/step, about %s left"), (int) event->done,
                           (int) event->total, display->loss, display->step_seconds, left);
  }
  return event->total > 0 ? g_strdup_printf("%d/%d", (int) event->done, (int) event->total)
                          : g_strdup("");
}

static void
show_progress(Display *display, const GraftEvent *event)
{
  g_autofree char *detail = describe_progress(display, event);
  g_autoptr(GString) line = g_string_new(graft_phase_title(event->phase));
  struct winsize window = {.ws_col = 80};
  gint64 now = g_get_monotonic_time();

  if (!display->terminal) { /* a log gets each early phase, and then a line now and then */
    if (event->phase > display->phase && event->phase < GRAFT_PHASE_TRAINING)
      display->shown_at = 0;
    display->phase = MAX(display->phase, event->phase);
    if (display->shown_at == 0 || now >= display->shown_at + LOG_INTERVAL) {
      fprintf(stderr, "%s%s%s\n", line->str, *detail != '\0' ? ": " : "", detail);
      display->shown_at = now;
    }
    return;
  }

  g_string_append_c(line, ' ');
  for (gint64 i = 0; event->total > 0 && i < BAR_WIDTH; i++)
    g_string_append(line, i < event->done * BAR_WIDTH / event->total ? "█" : "░");
  g_string_append_printf(line, " %s", detail);
  ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
  if (window.ws_col > 1 && g_utf8_strlen(line->str, -1) >= window.ws_col)
    g_string_truncate(line, g_utf8_offset_to_pointer(line->str, window.ws_col - 1) - line->str);
  fprintf(stderr, "\r%s\033[K", line->str);
  display->bar_shown = TRUE;
}

static void
update_averages(Display *display, const GraftMetric *metric)
{
  display->steps_seen++;

  double weight = 1.0 / MIN(display->steps_seen, 20);
  display->step_seconds += weight * (metric->seconds - display->step_seconds);
  if (metric->loss >= 0)
    display->loss += weight * (metric->loss - display->loss);
}

static void
print_start(const GraftEvent *event)
{
  const GraftForecast *forecast = &event->forecast;
  GraftNumberText ram = graft_format_bytes(forecast->ram.total),
                  disk = graft_format_bytes(forecast->disk);
  g_autofree char *duration =
    graft_format_duration(graft_forecast_seconds(forecast, event->step, (int) event->total));

  printf(_("%s, from step %d to %d. "), event->text, event->step, (int) event->total);
  if (forecast->vram.total > 0)
    printf(_("It needs %s of VRAM, about %s of RAM and %s of disk space.\n"),
           graft_format_bytes(forecast->vram.total).text, ram.text, disk.text);
  else
    printf(_("It needs about %s of RAM and %s of disk space.\n"), ram.text, disk.text);
  print_replicas(forecast);
  printf(_("Images to train on: %d. Held out for validation: %d.\n"), event->images,
         event->held_out);
  printf(_("Estimated time: %s.\n"), duration);
  if (forecast->lacks_scorer) {
    g_autofree char *model = graft_offer_describe(&graft_embedder_offer);

    printf(_("The samples are not scored, because %s is not on this computer. With --likeness on, "
             "Graft downloads it.\n"),
           model);
  }
}

static void
print_event(const GraftEvent *event)
{
  const GraftMetric *metric = &event->metric;

  if (event->kind == GRAFT_EVENT_STARTED)
    print_start(event);
  else if (event->kind == GRAFT_EVENT_VALIDATION && !isnan(metric->action_validation_loss))
    printf(_("Step %d: validation loss %.4f, of which video %.4f and actions %.4f\n"), event->step,
           metric->validation_loss, metric->video_validation_loss, metric->action_validation_loss);
  else if (event->kind == GRAFT_EVENT_VALIDATION)
    printf(_("Step %d: validation loss %.4f\n"), event->step, metric->validation_loss);
  else if (event->kind == GRAFT_EVENT_SAMPLE || event->kind == GRAFT_EVENT_CHECKPOINT)
    printf(_("Step %d: %s\n"), event->step, event->path);
  else if (event->kind == GRAFT_EVENT_BEST && event->held_out > 0)
    printf(_("Step %d is the best so far: %s\n"), event->step, event->path);
  else if (event->kind == GRAFT_EVENT_BEST)
    printf(_("Step %d fits the training images most closely so far: %s\n"), event->step,
           event->path);
  else if (event->kind == GRAFT_EVENT_SCORED || event->kind == GRAFT_EVENT_RECOMMENDED)
    print_scores_event(event);
  else if (event->kind == GRAFT_EVENT_MOVED)
    printf(_("Step %d: the run folder is now %s\n"), event->step, event->path);
  else if (event->kind == GRAFT_EVENT_FINISHED)
    print_saved(event->path, event->path);
  if (event->kind == GRAFT_EVENT_FINISHED && event->text != NULL)
    printf(_("The folder for the robot’s policy server is %s\n"), event->text);
  fflush(stdout);
}

static void
show_event(Display *display, const GraftEvent *event, gboolean json, gboolean training)
{
  if (json && training) {
    print_json(event_to_json(event));
  } else if (event->kind == GRAFT_EVENT_PROGRESS) {
    if (!json)
      show_progress(display, event);
  } else if (event->kind == GRAFT_EVENT_STEP) {
    update_averages(display, &event->metric);
  } else {
    clear_bar(display);
    if (event->kind == GRAFT_EVENT_NOTICE)
      fprintf(stderr, "%s\n", event->text);
    else if (json && event->kind == GRAFT_EVENT_PROFILE)
      display->profile = profile_to_json(event->profile);
    else if (event->kind == GRAFT_EVENT_PROFILE)
      print_profile(event->profile);
    else if (json && event->kind == GRAFT_EVENT_FINISHED)
      print_json(json_pack("{s:o, s:o*}", "path", graft_json_string(event->path), "profile",
                           g_steal_pointer(&display->profile)));
    else if (!json && (training || event->kind == GRAFT_EVENT_FINISHED))
      print_event(event);
  }
}

gboolean
check_not_failed(const GraftEvent *last, GError **error)
{
  if (last->kind != GRAFT_EVENT_FAILED)
    return TRUE;
  return last->bad_input ? graft_refuse(error, "%s", last->text)
                         : graft_fail(error, "%s", last->text);
}

static gboolean
finish_command(const GraftEvent *last, const Arguments *arguments, GError **error)
{
  if (!check_not_failed(last, error))
    return FALSE;
  if (last->kind == GRAFT_EVENT_FINISHED)
    return TRUE;
  if (last->path == NULL)
    return graft_fail(error,
                      _("Interrupted before anything was written. Run the same command again."));

  int ranks = graft_launch_find().size;
  g_autofree char *parent = g_path_get_dirname(last->path), *folder = g_shell_quote(parent);
  g_autofree char *message =
    ranks > 1 ? g_strdup_printf(_("Stopped after step %d. Continue with %d ranks of: graft-cli "
                                  "train --resume --output %s"),
                                last->step, ranks, folder)
              : g_strdup_printf(
                  _("Stopped after step %d. Continue with: graft-cli train --resume --output %s"),
                  last->step, folder);
  if (was_interrupted())
    return graft_fail(error, "%s", message);
  if (!arguments->json)
    puts(message);
  return TRUE;
}

GraftEvent *
follow_job_with(GraftJobWork work, const Arguments *arguments, ShowEvent *show, gpointer data)
{
  Display display = {.terminal = isatty(STDERR_FILENO)};
  GraftEvent *event = NULL;
  gboolean is_main_rank = graft_launch_find().rank == 0;
  gboolean training = work == graft_train || work == graft_train_launched;

  catch_signals(is_main_rank && training && arguments->json);

  g_autoptr(GraftJob) job = graft_job_start(work, arguments->options, FALSE);
  while (event == NULL || !graft_event_is_last(event)) {
    g_clear_pointer(&event, graft_event_free);
    event = graft_job_next_event(job, 50 * G_TIME_SPAN_MILLISECOND);
    if (event != NULL && work == graft_install_cublas && graft_event_is_last(event)) {
      clear_bar(&display); /* a report follows */
    } else if (event != NULL && show != NULL && event->kind > GRAFT_EVENT_NOTICE) {
      clear_bar(&display);
      show(event, data);
    } else if (event != NULL && is_main_rank) {
      show_event(&display, event, arguments->json, training);
    }
    if (was_interrupted())
      graft_job_stop(job);
  }
  release_signals();
  return event;
}

gboolean
follow_job(GraftJobWork work, const Arguments *arguments, GError **error)
{
  g_autoptr(GraftEvent) last = follow_job_with(work, arguments, NULL, NULL);
  return finish_command(last, arguments, error);
}
