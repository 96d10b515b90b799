/* Captions the items of a dataset store. */
#include "job/dataset-work.h"

static char *
summarise(guint count)
{
  if (count == 0)
    return g_strdup(_("No caption was written. Images that have one are left out."));
  return g_strdup_printf(ngettext("%u caption was written.", "%u captions were written.", count),
                         count);
}

/* What the user has typed meanwhile stays. */
static gboolean
apply(GraftDatasetWork *work, guint index, gpointer caption)
{
  GraftDatasetItem *item = work->items->pdata[index];
  const GraftImageFile *file = work->files->pdata[index];

  return g_strcmp0(item->caption.text, file->own_caption) == 0 &&
         graft_dataset_store_set_caption(work->dataset, work->edit, item, caption);
}

/* Of images with one caption file, the first is captioned and the others are named. */
static void
start(GraftDatasetStore *dataset, const GraftDatasetWorkKind *kind, const GPtrArray *items,
      gboolean overwrites, const GraftOptions *options, gpointer data)
{
  g_autoptr(GPtrArray) wanted = g_ptr_array_new(), sharing = g_ptr_array_new();
  g_autoptr(GHashTable) owners = g_hash_table_new(g_str_hash, g_str_equal);

  GRAFT_FOR_EACH (GraftDatasetItem, item, items) {
    if (!graft_dataset_item_is_included(item) || item->caption.text == NULL ||
        (!overwrites && *item->caption.text != '\0'))
      continue;
    if (g_hash_table_contains(owners, item->caption.file)) {
      g_ptr_array_add(sharing, item);
    } else {
      g_hash_table_insert(owners, item->caption.file, item->path);
      g_ptr_array_add(wanted, item);
    }
  }
  graft_dataset_work_start(dataset, kind, wanted, options, data);
  graft_caption_warn_of_folder_name(dataset->work->files, &dataset->work->progress);
  GRAFT_FOR_EACH (const GraftDatasetItem, item, sharing) {
    g_autofree char *reason =
      graft_caption_describe_sharing(g_hash_table_lookup(owners, item->caption.file));

    graft_dataset_work_skip(dataset->work, item->path, reason);
  }
}

static gpointer
caption_by_model(GraftDatasetWork *work, guint index, gpointer captioner, GError **error)
{
  return graft_captioner_caption(captioner, work->files->pdata[index], work->progress.cancellable,
                                 error);
}

static gboolean
run_model(GraftDatasetWork *work, GError **error)
{
  if (work->files->len == 0)
    return TRUE;

  g_autoptr(GraftCaptioner) captioner =
    graft_captioner_open(work->data, work->options, &work->progress, error);
  return captioner != NULL && graft_dataset_work_for_each(work, GRAFT_PHASE_CAPTIONING,
                                                          caption_by_model, captioner, error);
}

static void
settings_free(gpointer data)
{
  GraftCaptionSettings *settings = data;

  g_free((char *) settings->model);
  g_free((char *) settings->class_word);
  g_free((char *) settings->instruction);
  g_free(settings);
}

void
graft_dataset_caption(GraftDatasetStore *dataset, const GPtrArray *items, gboolean overwrites,
                      const GraftCaptionSettings *settings, const GraftOptions *options)
{
  static const GraftDatasetWorkKind kind = {summarise, run_model,     apply,
                                            g_free,    settings_free, .computes = TRUE};
  GraftCaptionSettings *copy = g_memdup2(settings, sizeof *settings);

  copy->model = g_strdup(settings->model);
  copy->class_word = g_strdup(settings->class_word);
  copy->instruction = g_strdup(settings->instruction);
  start(dataset, &kind, items, overwrites, options, copy);
}

/* The path is one whole argument and no shell sees it, whatever is in the file's name. */
static GSubprocess *
spawn(GStrv command, const char *path, GError **error)
{
  g_autoptr(GPtrArray) words = g_ptr_array_new();

  for (char **word = command; *word != NULL; word++)
    g_ptr_array_add(words, g_str_equal(*word, "{}") ? (char *) path : *word);
  if (!g_strv_contains((const char *const *) command, "{}"))
    g_ptr_array_add(words, (char *) path);
  g_ptr_array_add(words, NULL);
  return g_subprocess_newv((const char *const *) words->pdata,
                           G_SUBPROCESS_FLAGS_STDOUT_PIPE | G_SUBPROCESS_FLAGS_STDERR_PIPE, error);
}

static gpointer
caption_by_command(GraftDatasetWork *work, guint index, gpointer command, GError **error)
{
  const GraftImageFile *file = work->files->pdata[index];
  g_autoptr(GSubprocess) process = spawn(command, file->path, error);
  g_autofree char *caption = NULL, *complaint = NULL;

  if (process == NULL)
    return NULL;
  if (!g_subprocess_communicate_utf8(process, NULL, work->progress.cancellable, &caption,
                                     &complaint, error)) {
    g_subprocess_force_exit(process);
    return NULL;
  }
  if (!g_subprocess_get_successful(process))
    return graft_fail_null(error, _("The command failed on “%s”.\n%.600s"), file->path, complaint);
  if (*g_strstrip(caption) == '\0')
    return graft_fail_null(error, _("The command printed no caption for “%s”."), file->path);
  return g_steal_pointer(&caption);
}

static gboolean
run_command(GraftDatasetWork *work, GError **error)
{
  return graft_dataset_work_for_each(work, GRAFT_PHASE_CAPTIONING, caption_by_command, work->data,
                                     error);
}

void
graft_dataset_caption_with_command(GraftDatasetStore *dataset, const GPtrArray *items,
                                   gboolean overwrites, GStrv command)
{
  static const GraftDatasetWorkKind kind = {summarise, run_command, apply, g_free,
                                            .free_data = (GDestroyNotify) g_strfreev};

  start(dataset, &kind, items, overwrites, dataset->options, g_strdupv(command));
}
