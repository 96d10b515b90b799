#include "base/error.h"

typedef struct {
  const char *option;
} GraftErrorPrivate;

static void
graft_error_private_init(GraftErrorPrivate *priv)
{
  priv->option = NULL;
}

static void
graft_error_private_copy(const GraftErrorPrivate *from, GraftErrorPrivate *to)
{
  *to = *from;
}

static void
graft_error_private_clear(GraftErrorPrivate *priv)
{
}

G_DEFINE_EXTENDED_ERROR(GraftError, graft_error)

gboolean
graft_error_set_option(GError **error, const char *key)
{
  if (error != NULL && *error != NULL && (*error)->domain == GRAFT_ERROR &&
      graft_error_get_option(*error) == NULL)
    graft_error_get_private(*error)->option = g_intern_string(key);
  return FALSE;
}

const char *
graft_error_get_option(const GError *error)
{
  return error->domain == GRAFT_ERROR ? graft_error_get_private(error)->option : NULL;
}

gboolean
graft_error_is_cancelled(const GError *error)
{
  return g_error_matches(error, G_IO_ERROR, G_IO_ERROR_CANCELLED);
}
