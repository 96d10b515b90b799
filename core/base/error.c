#include "base/error.h"

G_DEFINE_QUARK(graft - error - quark, graft_error)

gboolean
graft_error_is_cancelled(const GError *error)
{
  return g_error_matches(error, G_IO_ERROR, G_IO_ERROR_CANCELLED);
}
