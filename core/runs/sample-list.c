#include "runs/sample-list.h"

#include "base/file.h"
#include "base/size.h"
#include "io/json.h"
#include "runs/run-folder.h"

static void
clear_sample(gpointer data)
{
  GraftListedSample *sample = data;

  g_free(sample->prompt);
  g_free(sample->path);
}

static int
compare_samples(const void *a, const void *b)
{
  const GraftListedSample *first = a, *second = b;

  return first->step != second->step ? graft_compare_ints(&first->step, &second->step)
                                     : graft_compare_ints(&first->index, &second->index);
}

/* Options that are still on auto do not tell whether the model generates images or clips. */
static char *
find_sample(const GraftOptions *options, int step, int index)
{
  GraftOptions either = *options;

  for (either.frames = 1; either.frames <= 2; either.frames++) {
    g_autofree char *path = graft_run_sample_path(&either, step, index);

    if (g_file_test(path, G_FILE_TEST_EXISTS))
      return g_steal_pointer(&path);
  }
  return NULL;
}

GArray *
graft_run_list_samples(const GraftOptions *options, int last_step)
{
  g_autofree char *list = g_build_filename(options->output, GRAFT_RUN_PROMPTS, NULL);
  g_autofree char *text = graft_file_read_text(list, 256 * GRAFT_MIB, NULL);
  GArray *samples = g_array_new(FALSE, FALSE, sizeof(GraftListedSample));

  g_array_set_clear_func(samples, clear_sample);
  for (char *line, *rest = text; (line = strsep(&rest, "\n")) != NULL;) {
    g_autoptr(json_t) note = json_loads(line, 0, NULL);
    GraftListedSample sample = {0};
    const char *prompt = NULL;

    if (json_unpack(note, "{s:i, s:i, s:s}", "step", &sample.step, "index", &sample.index, "prompt",
                    &prompt) != 0 ||
        sample.step < 0 || sample.step > last_step || sample.index == G_MAXINT)
      continue;
    sample.path = find_sample(options, sample.step, sample.index);
    if (sample.path != NULL) {
      sample.prompt = g_strdup(prompt);
      g_array_append_val(samples, sample);
    }
  }

  /* The sort is stable, and the last line for a file counts. */
  g_array_sort(samples, compare_samples);
  for (guint i = samples->len; i-- > 1;)
    if (compare_samples(&g_array_index(samples, GraftListedSample, i - 1),
                        &g_array_index(samples, GraftListedSample, i)) == 0)
      g_array_remove_index(samples, i - 1);
  return samples;
}
