#include "base/background.h"
#include "lora/parts.h"

static void
note_progress(gpointer data, GraftPhase phase, gint64 done, gint64 total, const char *detail)
{
  GraftLoraJob *job = data;

  g_atomic_int_set(&job->phase, phase);
  g_atomic_int_set(&job->permille, total > 0 ? (int) (1000 * done / total) : -1);
}

static void
note_notice(gpointer data, const char *text)
{
  GString *notices = ((GraftLoraJob *) data)->notices;
  g_string_append_printf(notices, "%s%s", notices->len > 0 ? "\n" : "", text);
}

GraftLoraJob *
graft_lora_job_new(void)
{
  GraftLoraJob *job = g_new0(GraftLoraJob, 1);

  job->notices = g_string_new(NULL);
  job->progress = (GraftProgress){g_cancellable_new(), note_progress, job, note_notice};
  job->phase = GRAFT_PHASE_COMPUTING_LAYERS;
  job->kept = g_ptr_array_new_with_free_func(g_free);
  return job;
}

gpointer
graft_lora_job_keep(GraftLoraJob *job, gpointer memory)
{
  g_ptr_array_add(job->kept, memory);
  return memory;
}

static void
make_package(GraftLoraJob *job)
{
  GraftLoraPackage package = job->package;

  job->report = graft_lora_package(&package, &job->progress, &job->error);
  if (job->report != NULL || job->spare_model == NULL ||
      g_strcmp0(graft_error_get_option(job->error), "model") != 0)
    return;
  g_clear_error(&job->error);
  package.hints.model = job->spare_model;
  job->report = graft_lora_package(&package, &job->progress, &job->error);
}

static void
work_in_thread(gpointer data, GCancellable *cancellable)
{
  GraftLoraJob *job = data;

  if (job->package.input != NULL)
    make_package(job);
  else if (job->edit.inputs != NULL)
    job->report = graft_lora_edit(&job->edit, &job->progress, &job->error);
  else
    job->report = graft_lora_inspect(job->inspected, job->edit.hints, &job->progress, &job->error);
}

static void
on_owner_gone(gpointer data, GObject *owner)
{
  GraftLoraJob *job = data;

  job->owner = NULL;
  graft_lora_job_abandon(job);
}

static gpointer
take_owner(GraftLoraJob *job)
{
  if (job->owner != NULL)
    g_object_weak_unref(job->owner, on_owner_gone, job);
  return g_steal_pointer(&job->owner);
}

void
graft_lora_job_abandon(GraftLoraJob *job)
{
  take_owner(job);
  g_cancellable_cancel(job->progress.cancellable);
}

static void
finish(gpointer application, gpointer data)
{
  GraftLoraJob *job = data;
  gpointer owner = take_owner(job);

  if (owner != NULL)
    job->done(owner, job);
  g_application_release(application);
  g_object_unref(application);
}

static void
job_free(gpointer data)
{
  GraftLoraJob *job = data;

  g_clear_pointer(&job->report, graft_lora_report_free);
  g_clear_error(&job->error);
  g_string_free(job->notices, TRUE);
  g_object_unref(job->progress.cancellable);
  g_ptr_array_unref(job->kept);
  g_free(job);
}

/* The application outlasts it, so that quitting cuts no file short. */
void
graft_lora_job_start(GraftLoraJob *job, gpointer owner, GraftLoraJobDone done)
{
  static const GraftBackground kind = {work_in_thread, finish, .free = job_free};
  GApplication *application = g_object_ref(g_application_get_default());

  job->owner = owner;
  job->done = done;
  g_object_weak_ref(owner, on_owner_gone, job);
  g_application_hold(application);
  graft_background_start(application, &job->pending, &kind, job);
}

char *
graft_lora_job_describe_saved(const GraftLoraJob *job)
{
  g_auto(GStrv) paths = job->package.input != NULL
                          ? graft_lora_package_list(&job->package)
                          : g_strdupv((char *[]){(char *) job->edit.output, NULL});
  g_autofree char *first = graft_short_path(paths[0]);
  g_autoptr(GString) others = g_string_new(NULL);

  for (char **path = paths + 1; *path != NULL; path++) {
    g_autofree char *name = g_filename_display_basename(*path);
    g_string_append_printf(others, "%s%s", others->len > 0 ? ", " : "", name);
  }
  return others->len > 0 ? g_strdup_printf(_("Saved %s and %s"), first, others->str)
                         : g_strdup_printf(_("Saved %s"), first);
}
