#include "runs/run-folder.h"

#include "base/file.h"
#include "base/size.h"
#include "lora-files/lora-file.h"
#include "options/preset.h"

#include <errno.h>
#include <fcntl.h>
#include <glib/gstdio.h>
#include <sys/file.h>
#include <unistd.h>

struct GraftRunLock {
  int fd;
  char *made; /* the folder, if it is new */
};

static gboolean
has_files(const char *folder, const char *name)
{
  g_autofree char *path = g_build_filename(folder, name, NULL);
  g_autoptr(GPtrArray) names = graft_folder_list(path, NULL);

  return names != NULL ? names->len > 0 : g_file_test(path, G_FILE_TEST_EXISTS);
}

gboolean
graft_run_exists(const GraftOptions *options)
{
  g_autofree char *lora = graft_run_lora_path(options);
  static const char *const names[] = {GRAFT_RUN_PRESET, "metrics.csv", "picture-losses.csv",
                                      "pictures.json",  "checkpoints", "samples",
                                      GRAFT_RUN_POLICY};

  for (gsize i = 0; i < G_N_ELEMENTS(names); i++)
    if (has_files(options->output, names[i]))
      return TRUE;
  return g_file_test(lora, G_FILE_TEST_EXISTS);
}

/* FALSE if another run has the folder. Not every file system has locks. */
static gboolean
take_lock(GraftRunLock *lock, const char *folder)
{
  if (lock->fd >= 0)
    close(lock->fd);
  lock->fd = g_open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC, 0);
  return flock(lock->fd, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
}

/* A resumed run may be given another name, but not that of a file which it did not write. */
static gboolean
check_name(const GraftOptions *options, GError **error)
{
  g_autoptr(GraftOptions) saved = graft_options_new();
  g_autofree char *lora = graft_run_lora_path(options);

  return !g_file_test(lora, G_FILE_TEST_EXISTS) || !graft_run_load(saved, options->output, NULL) ||
         g_str_equal(saved->name, options->name) ||
         graft_refuse_option(error, "name",
                             _("“%s” exists, and the run would replace it. Choose another --name."),
                             lora);
}

static gboolean
open_folder(GraftRunLock *lock, const GraftOptions *options, GError **error)
{
  const char *folder = options->output;

  if (folder == NULL)
    return graft_refuse(error, _("No run folder is chosen. Set --output to a new folder."));
  if (options->resume && !graft_path_exists(folder, GRAFT_RUN_PRESET))
    return graft_refuse(
      error, _("“%s” holds no run to resume. Check --output, or leave out --resume."), folder);

  gboolean existed = g_file_test(folder, G_FILE_TEST_EXISTS);
  if (!graft_folder_make(folder, error))
    return FALSE;
  if (!take_lock(lock, folder))
    return graft_refuse(error, _("Another run is using “%s” right now. Choose another --output."),
                        folder);
  if (!graft_path_exists(folder, GRAFT_RUN_PRESET) && graft_run_exists(options))
    return graft_refuse(
      error,
      _("“%s” holds samples, checkpoints, logs or a LoRA that Graft did not write. Set "
        "--output to a new folder, such as one within it."),
      folder);
  if (!options->resume && graft_run_exists(options))
    return graft_refuse(
      error, _("“%s” already holds a run. Continue it with --resume, or choose another --output."),
      folder);
  lock->made = existed ? NULL : g_strdup(folder);
  return check_name(options, error);
}

GraftRunLock *
graft_run_lock_new(const GraftOptions *options, GError **error)
{
  g_autoptr(GraftRunLock) lock = g_memdup2(&(GraftRunLock){.fd = -1}, sizeof *lock);

  return open_folder(lock, options, error) || graft_error_set_option(error, "output")
           ? g_steal_pointer(&lock)
           : NULL;
}

static gboolean
is_locked(const GraftRunLock *lock, const char *folder)
{
  struct stat held, named;

  return fstat(lock->fd, &held) == 0 && stat(folder, &named) == 0 && held.st_dev == named.st_dev &&
         held.st_ino == named.st_ino;
}

static gboolean
is_in_trash(const char *path)
{
  return g_regex_match_simple("/\\.?Trash(-\\d+|/\\d+)?/files/", path, G_REGEX_RAW, 0);
}

static char *
make_again(GraftRunLock *lock, const GraftOptions *options)
{
  GraftOptions place = *options;

  for (int number = 1;; number++) {
    g_autofree char *folder =
      number == 1 ? g_strdup(options->output) : g_strdup_printf("%s-%d", options->output, number);

    place.output = folder;
    if (graft_run_exists(&place))
      continue;
    if (!graft_folder_make(folder, NULL))
      return NULL; /* whatever is written next will say why */
    if (take_lock(lock, folder))
      return number > 1 ? g_steal_pointer(&folder) : NULL;
  }
}

char *
graft_run_lock_follow(GraftRunLock *lock, const GraftOptions *options)
{
  if (lock->fd < 0 || is_locked(lock, options->output))
    return NULL;

  g_autofree char *link = g_strdup_printf("/proc/self/fd/%d", lock->fd);
  g_autofree char *path = g_file_read_link(link, NULL);

  return path != NULL && is_locked(lock, path) && !is_in_trash(path) ? g_steal_pointer(&path)
                                                                     : make_again(lock, options);
}

void
graft_run_lock_free(GraftRunLock *lock)
{
  if (lock->made != NULL)
    g_rmdir(lock->made);
  if (lock->fd >= 0)
    close(lock->fd);
  g_free(lock->made);
  g_free(lock);
}

gboolean
graft_run_load(GraftOptions *options, const char *folder, GError **error)
{
  g_autofree char *preset = g_build_filename(folder, GRAFT_RUN_PRESET, NULL);
  options->automatic = 0;
  if (!graft_preset_load(options, preset, error))
    return FALSE;
  for (const GraftOption *option = graft_option_table; option->key != NULL; option++)
    if (options->automatic & graft_option_bit(option))
      graft_options_set(options, option, "auto", NULL, NULL);
  options->automatic = 0;
  return TRUE;
}

gboolean
graft_run_load_from_lora(GraftOptions *options, const char *path, GError **error)
{
  g_autoptr(GraftLoraFile) file = graft_lora_file_read(path, error);
  g_autofree char *parent = g_path_get_dirname(path);
  g_autofree char *folder =
    g_str_has_suffix(parent, "/checkpoints") ? g_path_get_dirname(parent) : g_strdup(parent);

  if (file == NULL)
    return FALSE;

  const char *recipe = graft_lora_file_get(file, "graft.recipe"),
             *name = graft_lora_file_get(file, "ss_output_name");
  if (recipe == NULL)
    return graft_refuse(
      error,
      _("“%s” was not made by Graft, so it holds no training settings. Open a preset instead."),
      path);
  graft_run_load(options, folder, NULL);
  graft_options_set_key(options, "name", name != NULL ? name : "", NULL);
  return graft_preset_parse(options, recipe, folder, path, error);
}

/* What a kill left of files that were being written. Only the lock's holder writes here. */
static void
remove_partial_files(const char *folder)
{
  g_autoptr(GPtrArray) names = graft_folder_list(folder, NULL);

  for (guint i = 0; names != NULL && i < names->len; i++) {
    g_autofree char *path = g_build_filename(folder, names->pdata[i], NULL);

    if (g_pattern_match_simple(".graft-??????", names->pdata[i]))
      g_unlink(path);
  }
}

gboolean
graft_run_begin(const GraftOptions *options, GError **error)
{
  g_autofree char *regularisation = g_build_filename(options->output, GRAFT_RUN_CLASS_IMAGES, NULL);
  g_autofree char *preset = g_build_filename(options->output, GRAFT_RUN_PRESET, NULL);
  g_autofree char *samples = g_build_filename(options->output, "samples", NULL);
  g_autofree char *checkpoints = g_build_filename(options->output, "checkpoints", NULL);

  remove_partial_files(options->output);
  remove_partial_files(samples);
  remove_partial_files(checkpoints);
  remove_partial_files(regularisation);
  return graft_preset_save(options, preset, error) && graft_folder_make(samples, error) &&
         graft_folder_make(checkpoints, error);
}

gboolean
graft_run_is_intact(const GraftOptions *options)
{
  return graft_path_exists(options->output, GRAFT_RUN_PRESET) &&
         graft_path_exists(options->output, "samples") &&
         graft_path_exists(options->output, "checkpoints");
}

char *
graft_run_lora_path(const GraftOptions *options)
{
  return g_strdup_printf("%s/%s.safetensors", options->output, options->name);
}

char *
graft_run_checkpoint_path(const GraftOptions *options, int step)
{
  return g_strdup_printf("%s/checkpoints/step-%06d.safetensors", options->output, step);
}

char *
graft_run_state_path(const GraftOptions *options, int step)
{
  return g_strdup_printf("%s/checkpoints/step-%06d.state", options->output, step);
}

char *
graft_run_source_path(const GraftOptions *options, int index)
{
  return g_strdup_printf("%s/samples/source-%d.png", options->output, index + 1);
}

GStrv
graft_run_list_sources(const GraftOptions *options)
{
  g_autoptr(GStrvBuilder) paths = g_strv_builder_new();

  for (int i = 0;; i++) {
    g_autofree char *path = graft_run_source_path(options, i);

    if (!g_file_test(path, G_FILE_TEST_EXISTS))
      return g_strv_builder_end(paths);
    g_strv_builder_add(paths, path);
  }
}

char *
graft_run_sample_path(const GraftOptions *options, int step, int index)
{
  return g_strdup_printf("%s/samples/step-%06d-%d.%s", options->output, step, index + 1,
                         options->frames > 1 ? "webp" : "png");
}

GArray *
graft_run_list_steps(const GraftOptions *options, const char *suffix)
{
  g_autofree char *folder = g_build_filename(options->output, "checkpoints", NULL);
  g_autoptr(GPtrArray) names = graft_folder_list(folder, NULL);
  GArray *steps = g_array_new(FALSE, FALSE, sizeof(int));

  for (guint i = 0; names != NULL && i < names->len; i++) {
    const char *name = names->pdata[i];
    char *rest = NULL;
    guint64 step = g_str_has_prefix(name, "step-") ? g_ascii_strtoull(name + 5, &rest, 10) : 0;

    if (g_strcmp0(rest, suffix) == 0 && step <= G_MAXINT)
      g_array_append_vals(steps, &(int){(int) step}, 1);
  }
  g_array_sort(steps, graft_compare_ints);
  return steps;
}

gboolean
graft_run_note_sample(const GraftOptions *options, int step, int index, const char *prompt,
                      GError **error)
{
  g_autofree char *list = g_build_filename(options->output, GRAFT_RUN_PROMPTS, NULL);
  g_autofree char *image = graft_run_sample_path(options, step, index);
  g_autoptr(json_t) note = json_pack("{s:s, s:i, s:i, s:s}", "file", strrchr(image, '/') + 1,
                                     "step", step, "index", index, "prompt", prompt);
  g_autofree char *text = graft_json_to_text(note);
  g_autofree char *line = g_strconcat(text, "\n", NULL);

  return graft_file_append(list, line, error);
}
