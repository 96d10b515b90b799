/* Errors. A message names the file or option at fault, and says what to do about it. */
#pragma once

#include <gio/gio.h>
#include <glib/gi18n.h>

#define GRAFT_ERROR (graft_error_quark())

typedef enum {
  GRAFT_ERROR_INPUT,   /* the user can fix it: a wrong call, option or file */
  GRAFT_ERROR_WRITING, /* a file could not be written, which may pass: a full disk, for one */
  GRAFT_ERROR_FAILED,  /* anything else: a lost connection, a bug */
} GraftError;

GQuark graft_error_quark(void);

/* Each sets @error and is FALSE, so that a function can end with `return graft_refuse(…)`. */
#define graft_refuse(error, ...) \
  (g_set_error(error, GRAFT_ERROR, GRAFT_ERROR_INPUT, __VA_ARGS__), FALSE)
#define graft_fail(error, ...) \
  (g_set_error(error, GRAFT_ERROR, GRAFT_ERROR_FAILED, __VA_ARGS__), FALSE)

/* The same for functions that return a pointer. */
#define graft_refuse_null(error, ...) ((void) graft_refuse(error, __VA_ARGS__), NULL)
#define graft_fail_null(error, ...) ((void) graft_fail(error, __VA_ARGS__), NULL)

/* The same for an error that is about the option with this @key, such as "hold-out". The window
 * shows it beside that option's row. */
#define graft_refuse_option(error, key, ...) \
  ((void) graft_refuse(error, __VA_ARGS__), (void) graft_error_set_option(error, key), FALSE)

/* Gives *@error the @key of its option, unless it has one. It is FALSE, like those above. */
gboolean graft_error_set_option(GError **error, const char *key);
const char *graft_error_get_option(const GError *error); /* interned, or NULL */

/* Moves the error in the variable @cause to @error, and is FALSE too. */
#define graft_propagate(error, cause) (g_propagate_error(error, g_steal_pointer(&(cause))), FALSE)

/* Adds a formatted sentence to @list, an array of warnings or notices that owns its strings. */
#define graft_add_message(list, ...) g_ptr_array_add(list, g_strdup_printf(__VA_ARGS__))

gboolean graft_error_is_cancelled(const GError *error);
