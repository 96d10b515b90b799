#include "job/run.h"

#include "base/background.h"
#include "base/file.h"
#include "lora-files/lora-file.h"
#include "options/dataset-folders.h"
#include "options/preset.h"
#include "options/prompt.h"
#include "options/relocation.h"
#include "runs/manifest.h"
#include "runs/run-folder.h"
#include "train/setup/resolve.h"

#include <glib/gstdio.h>

G_DEFINE_FINAL_TYPE(GraftRun, graft_run, G_TYPE_OBJECT)

static guint changed_signal, cell_signal;

static const struct {
  const char *name, *title;
} states[GRAFT_N_RUN_STATES] = {
  [GRAFT_RUN_QUEUED] = {"queued", N_("Waiting")},
  [GRAFT_RUN_RUNNING] = {"running", N_("Training")},
  [GRAFT_RUN_PAUSED] = {"paused", N_("Paused")},
  [GRAFT_RUN_STOPPED] = {"stopped", N_("Stopped")},
  [GRAFT_RUN_INTERRUPTED] = {"interrupted", N_("Interrupted")},
  [GRAFT_RUN_FINISHED] = {"finished", N_("Finished")},
  [GRAFT_RUN_FAILED] = {"failed", N_("Failed")},
};

const char *
graft_run_state_title(GraftRunState state)
{
  return _(states[state].title);
}

char *
graft_run_title(const GraftRun *run)
{
  g_autofree char *folder = g_filename_display_basename(run->options->output);

  if (run->title != NULL)
    return g_strdup(run->title);
  if (g_str_has_prefix(folder, run->options->name))
    return g_steal_pointer(&folder);
  return g_strdup_printf("%s (%s)", run->options->name, folder);
}

GStrv
graft_run_list_references(const GraftRun *run)
{
  return graft_run_list_sources(run->options);
}

static void
set_text(char **field, const char *text)
{
  g_free(*field);
  *field = g_strdup(text);
}

static void
set_state(GraftRun *run, GraftRunState state)
{
  run->state = state;
  run->date = g_get_real_time() / G_USEC_PER_SEC;
  run->estimate = 0;
  g_signal_emit(run, changed_signal, 0);
}

gboolean
graft_run_can_sample(const GraftRun *run)
{
  GraftOptions options = graft_modality_resolve(run->modality, run->options);
  return graft_options_can_sample(&options);
}

GraftRun *
graft_run_new(const GraftOptions *options)
{
  GraftRun *run = g_object_new(GRAFT_TYPE_RUN, NULL);

  run->options = graft_options_copy(options);
  run->options->stop_after = 0;
  run->date = g_get_real_time() / G_USEC_PER_SEC;
  run->modality = graft_modality_of_run(options);
  run->history = graft_history_new(options);
  return run;
}

/* Where the files say that the run stands. They know better than any list does. */
static void
read_position(GraftRun *run)
{
  g_autofree char *path = graft_run_lora_path(run->options);
  g_autoptr(GArray) saved = graft_run_list_steps(run->options, ".state");

  run->step = saved->len > 0 ? g_array_index(saved, int, saved->len - 1) : 0;
  if (graft_lora_file_read_steps(path) >= run->options->steps) {
    run->step = run->options->steps;
    run->state = GRAFT_RUN_FINISHED;
  } else if (run->state == GRAFT_RUN_FINISHED) {
    run->state = GRAFT_RUN_STOPPED;
  }
}

static gint64
read_date(const GraftRun *run)
{
  g_autofree char *path = g_build_filename(run->options->output, GRAFT_RUN_MANIFEST, NULL);
  GStatBuf status;

  return g_stat(path, &status) == 0 ? status.st_mtime : 0;
}

GraftRun *
graft_run_open(const char *folder, GError **error)
{
  g_autoptr(GraftOptions) options = graft_options_new();

  if (!graft_run_load(options, folder, error) ||
      !graft_options_set_key(options, "output", folder, error))
    return NULL;

  GraftRun *run = graft_run_new(options);
  run->begun = TRUE;
  run->state = GRAFT_RUN_STOPPED;
  run->date = read_date(run);
  read_position(run);
  return run;
}

json_t *
graft_run_to_json(const GraftRun *run)
{
  g_autofree char *preset = graft_preset_to_text(run->options, NULL, NULL);

  return json_pack("{s:o, s:s, s:b, s:o, s:o, s:o, s:I, s:b}", "preset", graft_json_string(preset),
                   "state", states[run->state].name, "begun", run->begun, "error",
                   graft_json_string(run->error), "thumbnail", graft_json_string(run->thumbnail),
                   "title", graft_json_string(run->title), "date", (json_int_t) run->date, "edited",
                   run->edited);
}

GraftRun *
graft_run_from_json(const json_t *record)
{
  g_autoptr(GraftOptions) options = graft_options_new();
  const char *preset = graft_json_get_string(record, "preset");

  if (preset == NULL || !graft_preset_parse(options, preset, NULL, "", NULL) ||
      options->output == NULL)
    return NULL;

  GraftRun *run = graft_run_new(options);
  run->state = GRAFT_RUN_INTERRUPTED;
  for (GraftRunState state = 0; state < GRAFT_N_RUN_STATES; state++)
    if (state != GRAFT_RUN_RUNNING &&
        g_strcmp0(graft_json_get_string(record, "state"), states[state].name) == 0)
      run->state = state;
  run->begun = json_is_true(json_object_get(record, "begun"));
  run->error = g_strdup(graft_json_get_string(record, "error"));
  run->thumbnail = g_strdup(graft_json_get_string(record, "thumbnail"));
  run->title = g_strdup(graft_json_get_string(record, "title"));
  run->edited = json_is_true(json_object_get(record, "edited"));
  run->date = json_integer_value(json_object_get(record, "date"));
  if (run->date == 0)
    run->date = read_date(run);

  /* The command line may have taken it further meanwhile. */
  if (run->begun && !run->edited && run->state != GRAFT_RUN_QUEUED)
    graft_run_load(run->options, options->output, NULL);
  if (run->begun)
    read_position(run);
  return run;
}

typedef struct {
  GraftOptions *options;
  int last_step;
  GraftHistory *history;
} Reading;

static void
read_in_thread(gpointer data, GCancellable *cancellable)
{
  Reading *reading = data;
  reading->history = graft_history_read(reading->options, reading->last_step);
}

static void
adopt_history(gpointer owner, gpointer data)
{
  GraftRun *run = owner;
  Reading *reading = data;
  const GraftSample *newest = graft_history_sample_at(reading->history, G_MAXINT);

  graft_history_free(run->history);
  run->history = g_steal_pointer(&reading->history);
  run->history_serial++;
  set_text(&run->thumbnail, newest != NULL ? newest->path : NULL);
  g_signal_emit(run, changed_signal, 0);
}

static void
reading_free(gpointer data)
{
  Reading *reading = data;

  graft_options_free(reading->options);
  g_clear_pointer(&reading->history, graft_history_free);
  g_free(reading);
}

static void
read_history(GraftRun *run, int last_step)
{
  static const GraftBackground kind = {read_in_thread, adopt_history, .free = reading_free};
  Reading reading = {graft_options_copy(run->options), last_step, NULL};

  graft_background_start(run, &run->reading, &kind, g_memdup2(&reading, sizeof reading));
}

void
graft_run_read_history(GraftRun *run)
{
  if (run->begun && run->history_serial == 0 && run->reading == NULL)
    read_history(run, G_MAXINT);
}

char *
graft_run_find_missing(const GraftRun *run)
{
  GraftOptions needed = *run->options;

  if (run->begun && !graft_path_exists(needed.output, GRAFT_RUN_PRESET))
    return g_strdup(needed.output);
  if (!run->begun && needed.class_prompt != NULL) /* they are yet to be generated */
    needed.class_images = NULL;
  return graft_options_find_missing(&needed);
}

/* Whether the run had images in @missing, and @found has none of their names. */
static gboolean
lacks_the_images(const GraftRun *run, const char *missing, const char *found)
{
  g_autoptr(GPtrArray) entries = graft_manifest_read_losses(run->options->output);
  g_autofree char *prefix = g_strconcat(missing, "/", NULL);
  gboolean had_any = FALSE;

  for (guint i = 0; run->modality->has_files && i < entries->len; i++) {
    const char *path = ((const GraftManifestEntry *) entries->pdata[i])->path;

    if (!g_str_has_prefix(path, prefix))
      continue;
    if (graft_path_exists(found, path + strlen(prefix)))
      return FALSE;
    had_any = TRUE;
  }
  return had_any;
}

static void
move_folder(GraftRun *run, const char *folder)
{
  graft_options_relocate(run->options, run->options->output, folder);
  set_text(&run->options->output, folder);
}

gboolean
graft_run_locate(GraftRun *run, const char *missing, const char *found, GError **error)
{
  g_return_val_if_fail(run->state != GRAFT_RUN_RUNNING, FALSE);

  if (lacks_the_images(run, missing, found))
    return graft_refuse(error, _("“%s” has none of the images that this run was trained on."),
                        found);
  if (!g_str_equal(missing, run->options->output))
    graft_options_relocate(run->options, missing, found);
  else if (graft_path_exists(found, GRAFT_RUN_PRESET))
    move_folder(run, found);
  else
    return graft_refuse(error, _("“%s” holds no run. Choose the folder that has “%s”."), found,
                        GRAFT_RUN_PRESET);
  if (run->begun) {
    read_position(run);
    read_history(run, G_MAXINT);
  }
  g_signal_emit(run, changed_signal, 0);
  return TRUE;
}

static void
note_end(GraftRun *run, const GraftEvent *event)
{
  g_clear_pointer(&run->watch, graft_watch_free);
  g_clear_pointer(&run->progress, graft_event_free);
  if (event->kind == GRAFT_EVENT_FAILED)
    set_text(&run->error, event->text);

  if (event->kind == GRAFT_EVENT_STOPPED)
    set_state(run, run->ending == GRAFT_RUN_PAUSED ? GRAFT_RUN_PAUSED : GRAFT_RUN_STOPPED);
  else
    set_state(run, event->kind == GRAFT_EVENT_FAILED ? GRAFT_RUN_FAILED : GRAFT_RUN_FINISHED);
}

static void
note_notice(GraftRun *run, const char *text)
{
  guint earlier = 0;

  if (run->saving) {
    set_text(&run->save_error, text);
    run->saving = FALSE;
  } else {
    if (g_ptr_array_find_with_equal_func(run->notices, text, g_str_equal, &earlier))
      g_ptr_array_remove_index(run->notices, earlier);
    g_ptr_array_add(run->notices, g_strdup(text));
  }
}

static gboolean
on_event(gpointer owner, const GraftEvent *event)
{
  GraftRun *run = owner;

  if (event == NULL) {
    g_signal_emit(run, changed_signal, 0);
    return run->reading == NULL;
  }

  graft_history_note(run->history, event);
  if (event->kind == GRAFT_EVENT_PROGRESS) {
    g_clear_pointer(&run->progress, graft_event_free);
    run->progress = graft_event_copy(event);
    run->saving = event->phase == GRAFT_PHASE_SAVING;
  } else if (event->kind == GRAFT_EVENT_NOTICE) {
    if (!event->is_of_overtraining) /* the history's trend says that for as long as it is true */
      note_notice(run, event->text);
  } else if (event->kind == GRAFT_EVENT_CHECKPOINT) {
    run->saving = FALSE;
    g_clear_pointer(&run->save_error, g_free);
  } else if (graft_event_is_of_cell(event)) {
    g_signal_emit(run, cell_signal, 0, event);
  } else if (event->kind == GRAFT_EVENT_IMAGE_LOSSES) {
    run->loss_updates++;
  } else if (event->kind == GRAFT_EVENT_STARTED) {
    run->begun = TRUE;
    run->edited = FALSE;
    run->step = event->step;
    run->options->steps = (int) event->total; /* which epochs have come to */
    if (run->options->hold_out == GRAFT_AUTO && event->held_out == 0) /* there are too few */
      run->options->hold_out = 0;
    run->forecast = event->forecast;
    read_history(run, event->step); /* later events wait for it */
  } else if (event->kind == GRAFT_EVENT_MOVED) {
    move_folder(run, event->path);
    read_history(run, run->step);
  } else if (event->kind == GRAFT_EVENT_STEP) {
    run->step = event->step;
  } else if (event->kind == GRAFT_EVENT_SAMPLE && event->index == 0) {
    set_text(&run->thumbnail, event->path);
  } else if (graft_event_is_last(event)) {
    note_end(run, event);
  }
  return run->reading == NULL;
}

void
graft_run_start(GraftRun *run)
{
  run->options->resume = run->begun; /* so one whose folder has gone does not start over */
  run->watch = graft_watch_start(graft_train, run->options, on_event, run);
  run->ending = GRAFT_RUN_RUNNING;
  run->forecast = (GraftForecast){0};
  run->saving = run->hides_overtraining = FALSE;
  g_clear_pointer(&run->save_error, g_free);
  g_ptr_array_set_size(run->notices, 0);
  set_state(run, GRAFT_RUN_RUNNING);
}

void
graft_run_requeue(GraftRun *run, int more_steps)
{
  g_return_if_fail(run->state != GRAFT_RUN_RUNNING);
  run->options->steps = MIN(run->options->steps + more_steps, 100000000);
  if (more_steps > 0)
    run->options->epochs = 0; /* or they would decide the steps again */
  g_clear_pointer(&run->error, g_free);
  set_state(run, GRAFT_RUN_QUEUED);
}

void
graft_run_halt(GraftRun *run, GraftRunState ending)
{
  run->ending = ending;
  if (run->watch != NULL)
    graft_job_stop(graft_watch_job(run->watch));
  set_state(run, run->watch != NULL ? GRAFT_RUN_RUNNING : ending);
}

void
graft_run_command(GraftRun *run, GraftCommandKind kind)
{
  g_autofree char *prompts = g_strjoinv("\n", run->options->sample_prompts);

  if (run->watch != NULL)
    graft_job_command(graft_watch_job(run->watch), kind, prompts);
}

gboolean
graft_run_set_prompts(GraftRun *run, const char *prompts, GError **error)
{
  g_auto(GStrv) lines = g_strsplit(prompts, "\n", -1);

  for (char **line = lines; *line != NULL; line++) {
    g_autoptr(GraftPrompt) prompt = graft_prompt_parse(*line, error);

    if (prompt == NULL)
      return FALSE;
  }
  if (!graft_options_set_key(run->options, "sample-prompt", prompts, error))
    return FALSE;
  run->edited |= run->state != GRAFT_RUN_RUNNING;
  run->revision++;
  graft_run_command(run, GRAFT_COMMAND_SET_PROMPTS);
  g_signal_emit(run, changed_signal, 0);
  return TRUE;
}

GraftOptions *
graft_run_read_settings(const GraftRun *run)
{
  g_autoptr(GraftOptions) saved = graft_options_new();
  g_autofree char *preset = g_build_filename(run->options->output, GRAFT_RUN_PRESET, NULL);

  return run->begun && !run->edited && run->state != GRAFT_RUN_QUEUED &&
             graft_preset_load(saved, preset, NULL)
           ? g_steal_pointer(&saved)
           : graft_options_copy(run->options);
}

gboolean
graft_run_can_edit(const GraftRun *run)
{
  return run->state != GRAFT_RUN_RUNNING && run->state != GRAFT_RUN_FINISHED;
}

gboolean
graft_run_can_change(const GraftRun *run, const GraftOption *option)
{
  return !run->begun || !(graft_option_is_fixed(option) || g_str_equal(option->key, "output") ||
                          g_str_equal(option->key, "name"));
}

void
graft_run_edit(GraftRun *run, const GraftOptions *options)
{
  g_return_if_fail(graft_run_can_edit(run));
  graft_options_free(run->options);
  run->options = graft_options_copy(options);
  run->modality = graft_modality_of_run(options);
  run->edited = TRUE;
  run->revision++;
  run->estimate = 0;
  if (!run->begun) { /* a run that has begun reads its history again when it resumes */
    graft_history_free(run->history);
    run->history = graft_history_new(options);
  }
  g_signal_emit(run, changed_signal, 0);
}

void
graft_run_rename(GraftRun *run, const char *title)
{
  g_autofree char *trimmed = g_strstrip(g_strdup(title));

  set_text(&run->title, *trimmed != '\0' ? trimmed : NULL);
  run->revision++;
  g_signal_emit(run, changed_signal, 0);
}

void
graft_run_dismiss_notices(GraftRun *run)
{
  g_ptr_array_set_size(run->notices, 0);
  g_signal_emit(run, changed_signal, 0);
}

void
graft_run_dismiss_overtraining(GraftRun *run)
{
  run->hides_overtraining = TRUE;
  g_signal_emit(run, changed_signal, 0);
}

static gboolean
adopt_stars(GraftRun *run, GraftStars *stars)
{
  if (stars == NULL)
    return FALSE;
  graft_stars_free(run->history->stars);
  run->history->stars = stars;
  run->history->saves++;
  g_signal_emit(run, changed_signal, 0);
  return TRUE;
}

gboolean
graft_run_star_checkpoint(GraftRun *run, int step, gboolean on, GError **error)
{
  return adopt_stars(run, graft_star_checkpoint(run->options, step, on, error));
}

gboolean
graft_run_star_image(GraftRun *run, const char *path, gboolean on, GError **error)
{
  return adopt_stars(run, graft_star_image(run->options, path, on, error));
}

static void
graft_run_finalize(GObject *object)
{
  GraftRun *run = GRAFT_RUN(object);

  graft_background_cancel(&run->reading);
  g_clear_pointer(&run->watch, graft_watch_free);
  g_clear_pointer(&run->progress, graft_event_free);
  graft_history_free(run->history);
  graft_options_free(run->options);
  g_ptr_array_unref(run->notices);
  g_free(run->title);
  g_free(run->error);
  g_free(run->save_error);
  g_free(run->thumbnail);
  G_OBJECT_CLASS(graft_run_parent_class)->finalize(object);
}

static void
graft_run_class_init(GraftRunClass *class)
{
  G_OBJECT_CLASS(class)->finalize = graft_run_finalize;
  changed_signal =
    g_signal_new("changed", GRAFT_TYPE_RUN, G_SIGNAL_RUN_LAST, 0, NULL, NULL, NULL, G_TYPE_NONE, 0);
  cell_signal = g_signal_new("cell", GRAFT_TYPE_RUN, G_SIGNAL_RUN_LAST, 0, NULL, NULL, NULL,
                             G_TYPE_NONE, 1, G_TYPE_POINTER);
}

static void
graft_run_init(GraftRun *run)
{
  run->notices = g_ptr_array_new_with_free_func(g_free);
}
