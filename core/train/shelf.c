#include "train/shelf.h"

#include "train/checkpoint.h"
#include "train/run-folder.h"

#include <glib/gstdio.h>

/* A checkpoint after @newest is one that resuming passed over. */
static void
prune_kind(const GraftOptions *options, int newest, gboolean states, int most)
{
  g_autoptr(GArray) steps = graft_run_list_steps(options, states ? ".state" : ".safetensors");
  int kept = 0;

  for (guint i = steps->len; most > 0 && i-- > 0;) {
    int step = g_array_index(steps, int, i);
    g_autofree char *path =
      (states ? graft_run_state_path : graft_run_checkpoint_path)(options, step);

    if (step <= newest && ++kept > most)
      g_unlink(path);
  }
}

void
graft_shelf_prune(const GraftOptions *options, int newest)
{
  prune_kind(options, newest, TRUE, GRAFT_KEPT_STATES);
  prune_kind(options, newest, FALSE, options->keep_checkpoints);
}

int
graft_shelf_retract(const GraftOptions *options, int first, int last)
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
