#include "train/checkpoint/retention.h"

#include "base/file.h"
#include "runs/run-folder.h"
#include "runs/stars.h"
#include "train/checkpoint/checkpoint.h"

#include <glib/gstdio.h>

/* A checkpoint after @newest is one that resuming skipped. LoRAs come with the run's @stars, and
 * states with NULL. */
static void
prune_kind(const GraftOptions *options, int newest, const GraftStars *stars, int most)
{
  gboolean states = stars == NULL;
  g_autoptr(GArray) steps = graft_run_list_steps(options, states ? ".state" : ".safetensors");
  int kept = 0;

  for (guint i = steps->len; most > 0 && i-- > 0;) {
    int step = g_array_index(steps, int, i);
    g_autofree char *path =
      (states ? graft_run_state_path : graft_run_checkpoint_path)(options, step);

    if (step <= newest && ++kept > most && (states || !graft_stars_have_step(stars, step)))
      g_unlink(path);
  }
}

void
graft_retention_prune(const GraftOptions *options, int newest)
{
  g_autoptr(GraftStars) stars = graft_stars_read(options->output, NULL);

  prune_kind(options, newest, NULL, GRAFT_KEPT_STATES);
  if (stars != NULL) /* otherwise any of them may be starred */
    prune_kind(options, newest, stars, options->keep_checkpoints);
}

static gboolean
are_equal(const char *a, const char *b)
{
  g_autoptr(GMappedFile) first = graft_file_map(a, NULL), second = graft_file_map(b, NULL);

  if (first == NULL || second == NULL)
    return FALSE;

  g_autoptr(GBytes) one = g_mapped_file_get_bytes(first), other = g_mapped_file_get_bytes(second);
  return g_bytes_equal(one, other);
}

/* The first name for @step that is free, or that already holds a copy of @best. */
static char *
name_aside(const char *best, int step)
{
  int stem = (int) (strrchr(best, '.') - best);
  char *path = g_strdup_printf("%.*s-step-%06d.safetensors", stem, best, step);

  for (int number = 2; g_file_test(path, G_FILE_TEST_EXISTS) && !are_equal(path, best); number++) {
    g_free(path);
    path = g_strdup_printf("%.*s-step-%06d-%d.safetensors", stem, best, step, number);
  }
  return path;
}

gboolean
graft_retention_set_best_aside(const GraftOptions *options, int step, GError **error)
{
  g_autofree char *best = g_build_filename(options->output, GRAFT_RUN_BEST, NULL),
                  *aside = name_aside(best, step);
  return g_rename(best, aside) == 0 || graft_fail_writing(aside, error);
}

void
graft_retention_drop_copy_of_best(const GraftOptions *options, int step)
{
  g_autofree char *best = g_build_filename(options->output, GRAFT_RUN_BEST, NULL),
                  *aside = name_aside(best, step);

  if (g_file_test(aside, G_FILE_TEST_EXISTS))
    g_unlink(aside);
}

int
graft_retention_roll_back(const GraftOptions *options, int first, int last)
{
  g_autoptr(GArray) steps = graft_run_list_steps(options, ".state");
  int newest = -1;

  for (guint i = 0; i < steps->len && g_array_index(steps, int, i) <= last; i++) {
    int saved = g_array_index(steps, int, i);
    g_autofree char *state = graft_run_state_path(options, saved),
                    *lora = graft_run_checkpoint_path(options, saved);

    if (saved < first) {
      newest = saved;
    } else {
      g_unlink(lora);
      g_unlink(state);
    }
  }
  return newest;
}
