/* graft-cli grid */
#include "cli.h"

#include "tools/grid.h"

#include <stdio.h>

static void
show(const GraftEvent *event, gpointer is_json)
{
  if (event->kind == GRAFT_EVENT_CELL && !*(const gboolean *) is_json)
    printf(_("Cell %d of %d\n"), (int) event->done, (int) event->total);
  fflush(stdout);
}

gboolean
write_grid(const Arguments *arguments, GError **error)
{
  gboolean is_json = arguments->json;
  g_autoptr(GraftEvent) last = follow_job_with(graft_write_grid, arguments, show, &is_json);

  if (!check_not_failed(last, error))
    return FALSE;
  if (last->kind != GRAFT_EVENT_FINISHED)
    return graft_fail(error,
                      _("Interrupted before anything was written. Run the same command again."));
  if (is_json)
    puts(last->text);
  else
    printf(_("Saved %s\n"), last->path);
  return TRUE;
}
