#include "train/advice.h"

#include "base/host.h"
#include "models/model.h"
#include "train/preset.h"

#include <math.h>

/* The built-in presets are written for this many pictures. */
#define USUAL_PICTURES 20.0

GraftOptions *
graft_advise(const char *goal, const char *family, guint pictures, GError **error)
{
  g_autoptr(GraftOptions) options = graft_options_new();
  g_autofree char *folder = graft_host_data_path("presets");
  gboolean practice = g_strcmp0(family, GRAFT_PRACTICE_MODEL) == 0;
  g_autofree char *path =
    practice ? g_strdup_printf("%s/%s.graft", folder, family)
             : g_strdup_printf("%s/%s-%s.graft", folder,
                               family != NULL ? family : graft_families[0]->name, goal);

  if (!graft_preset_load(options, path, error))
    return NULL;

  /* More pictures want more steps, but fewer for each. */
  double factor = pictures > 0 ? CLAMP(sqrt(pictures / USUAL_PICTURES), 0.5, 5) : 1;
  options->steps = 100 * (int) MAX(round(options->steps * factor / 100), 1);
  return g_steal_pointer(&options);
}
