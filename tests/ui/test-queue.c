/* Sweeps, the order of the queue, and seeing and changing a run's settings. */
#include "journey.h"

static GraftRun *
pending(guint position)
{
  g_autoptr(GPtrArray) runs = graft_queue_list_pending(queue());

  g_assert_cmpuint(position, <, runs->len);
  return runs->pdata[position];
}

/* @position is that of the option in the menu. */
static void
begin_sweep(const char *changes, guint position, const char *values)
{
  drop(write_preset(changes));
  settled_draft();
  act("wizard", "wizard.sweep");
  choose("sweep-option", position);
  type("sweep-values", values);
}

JOURNEY(a_sweep_trains_each_value)
{
  begin_sweep("name=rex\nalpha=1\nsteps=4\nresolution=32\nsample-prompt=a;b", 1, "2, many");
  g_assert_true(screen_says("not “many”"));
  g_assert_false(gtk_widget_is_sensitive(see("_Queue the Runs")));
  type("sweep-values", "2, 4, 8");
  g_assert_true(screen_says("3. rex-rank-8"));
  look("sweep", see("sweep"));
  press("_Queue the Runs");

  GraftRun *runs[] = {pending(0), pending(1), pending(2)};
  for (int i = 0; i < 3; i++) {
    await_state(runs[i], GRAFT_RUN_FINISHED);
    g_assert_cmpint(runs[i]->options->rank, ==, 2 << i);
    g_assert_cmpfloat(runs[i]->options->alpha, ==, 1 << i); /* the scale stays */
  }
}
