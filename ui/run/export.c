/* Taking a run's checkpoint to where it will be used. */
#include "base/background.h"
#include "lora/parts.h"
#include "run/views.h"
#include "runs/stars.h"

/* Dialogs outlast the call that opens them, so what is being exported waits on their parent. */
typedef struct {
  char *lora, *name, *model;
  gboolean (*write)(const char *lora, const char *path, GError **error);
  GError *error;
  GCancellable *pending;
} Copy;

static void
copy_free(gpointer data)
{
  Copy *copy = data;

  g_free(copy->lora);
  g_free(copy->name);
  g_free(copy->model);
  g_clear_error(&copy->error);
  g_free(copy);
}

static char *
ending_of(const GraftRun *run, int step)
{
  return step == run->options->steps ? g_strdup("") : g_strdup_printf("-%d", step);
}

static Copy *
remember(GtkWidget *parent, const GraftRun *run, int step, const char *lora)
{
  g_autofree char *ending = ending_of(run, step);
  Copy *copy = g_memdup2(&(Copy){g_strdup(lora), g_strconcat(run->options->name, ending, NULL),
                                 .model = g_strdup(run->options->model)},
                         sizeof(Copy));

  g_object_set_data_full(G_OBJECT(parent), "export", copy, copy_free);
  return copy;
}

static void
write_in_thread(gpointer data, GCancellable *cancellable)
{
  Copy *copy = data;
  copy->write(copy->lora, copy->name, &copy->error);
}

static void
on_folder_written(gpointer parent, gpointer data)
{
  const Copy *copy = data;
  g_autofree char *path = graft_short_path(copy->name);

  if (copy->error != NULL)
    graft_show_error(parent, _("The LoRA Was Not Copied"), copy->error);
  else
    graft_toast(parent, _("Saved %s"), path);
  g_object_unref(parent);
  g_application_release(g_application_get_default());
}

static void
write_folder(gpointer parent, const char *path)
{
  static const GraftBackground kind = {write_in_thread, on_folder_written, .free = copy_free};
  Copy *copy = g_object_steal_data(parent, "export");

  g_free(copy->name);
  copy->name = g_strdup(path);
  g_application_hold(g_application_get_default());
  graft_background_start(g_object_ref(parent), &copy->pending, &kind, copy);
}

static void
choice_clear(gpointer data)
{
  GraftExportChoice *choice = data;

  g_free((char *) choice->title);
  g_free((char *) choice->path);
  g_free((char *) choice->ending);
}

static const char *
find_cover(const GraftRun *run, int step)
{
  const GraftSample *sample = graft_history_sample_at(run->history, step);

  return sample != NULL && sample->step == step && g_str_has_suffix(sample->path, ".png") &&
             g_file_test(sample->path, G_FILE_TEST_EXISTS)
           ? sample->path
           : NULL;
}

/* The @selected step, which at first is the starred one; the other stars; and all from the newest
 * back. */
static GArray *
order_steps(const GraftRun *run, const GraftStars *stars, int selected)
{
  g_autoptr(GArray) all = graft_run_list_lora_steps(run->options);
  GArray *steps = g_array_new(FALSE, FALSE, sizeof(int));

  g_array_append_val(steps, selected);
  for (guint i = stars->steps->len; i-- > 0;)
    g_array_append_val(steps, g_array_index(stars->steps, int, i));
  for (guint i = all->len; i-- > 0;)
    g_array_append_val(steps, g_array_index(all, int, i));
  return steps;
}

static GArray *
list_choices(const GraftRun *run, int selected, const char *lora)
{
  g_autoptr(GraftStars) stars = graft_stars_read(run->options->output, NULL);
  g_autoptr(GHashTable) listed = g_hash_table_new(g_int_hash, g_int_equal);
  GArray *choices = g_array_new(FALSE, FALSE, sizeof(GraftExportChoice));

  if (stars == NULL) /* a damaged list must not stand in the way */
    stars = graft_stars_new();
  g_array_set_clear_func(choices, choice_clear);

  g_autoptr(GArray) steps = order_steps(run, stars, selected);
  GRAFT_FOR_ELEMENTS (int, step, steps) {
    g_autofree char *title = graft_step_title(*step);
    g_autofree char *path =
      *step == selected ? g_strdup(lora) : graft_run_find_lora(run->options, *step);

    if (path == NULL || !g_hash_table_add(listed, step))
      continue;

    GraftExportChoice choice = {
      g_strconcat(graft_stars_have_step(stars, *step) ? "★ " : "", title, NULL),
      g_steal_pointer(&path), ending_of(run, *step), find_cover(run, *step)};
    g_array_append_val(choices, choice);
  }
  return choices;
}

static void
show_dialog(GtkWidget *parent, const GraftRun *run, int step, const char *lora)
{
  g_autoptr(GArray) choices = list_choices(run, step, lora);
  g_autofree char *author = g_settings_get_string(graft_settings(), "export-author"),
                  *licence = g_settings_get_string(graft_settings(), "export-licence");

  graft_show_export_dialog(
    parent, &g_array_index(choices, GraftExportChoice, 0), choices->len,
    (GraftLoraDetails){run->options->name, author, licence, .trigger = run->options->trigger},
    run->options->model);
}

void
graft_export(GtkWidget *parent, const GraftRun *run, int step, const char *lora)
{
  const GraftModalityPages *pages = graft_modality_pages(run->modality);

  if (pages->export == NULL) {
    show_dialog(parent, run, step, lora);
    return;
  }

  Copy *copy = remember(parent, run, step, lora);
  g_autofree char *name = g_strconcat(copy->name, pages->export_suffix, NULL);

  copy->write = pages->export;
  graft_choose(parent, GRAFT_CHOOSE_NEW_FILE, _(pages->export_title), name, write_folder);
}

static void
on_copied(gpointer parent, GraftLoraJob *job)
{
  g_autofree char *saved = job->report != NULL ? graft_lora_job_describe_saved(job) : NULL;

  if (saved != NULL)
    graft_toast(parent, "%s", saved);
  else
    graft_show_error(parent, _("The LoRA Was Not Copied"), job->error);
}

static void
copy_into_comfyui(gpointer parent, const char *loras)
{
  const Copy *copy = g_object_get_data(parent, "export");
  GraftLoraJob *job = graft_lora_job_new();

  job->spare_model = graft_lora_job_text(job, copy->model);
  job->package = (GraftLoraPackage){
    graft_lora_job_text(job, copy->lora), .program = GRAFT_PROGRAM_COMFYUI,
    .precision = graft_export_precision(),
    .details.strips_settings = g_settings_get_boolean(graft_settings(), "export-strips-settings")};
  graft_lora_job_name_output(job, loras, copy->name);
  graft_lora_job_start(job, parent, on_copied);
}

void
graft_export_to_comfyui(GtkWidget *parent, const GraftRun *run, int step, const char *lora)
{
  remember(parent, run, step, lora);
  graft_find_comfyui_loras(parent, copy_into_comfyui);
}
