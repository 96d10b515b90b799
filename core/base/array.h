/* Typed loops over GLib's arrays. `break` and `continue` work as in any other loop. */
#pragma once

#include <glib.h>

/* Declares `Type *name` for each pointer in a GPtrArray. */
#define GRAFT_FOR_EACH(Type, name, array) \
  GRAFT_LOOP(Type, name, array, (array)->pdata[name##_index])

/* The same for each element of a GArray, which @name points to. */
#define GRAFT_FOR_ELEMENTS(Type, name, array) \
  GRAFT_LOOP(Type, name, array, &g_array_index(array, Type, name##_index))

/* The inner loop runs once. Only a `break` leaves it with the flag set, which ends the outer. */
// NOLINTBEGIN(*-macro-parentheses)
#define GRAFT_LOOP(Type, name, array, value)                                                 \
  for (guint name##_index = 0, name##_left = 0; !name##_left && name##_index < (array)->len; \
       name##_index++)                                                                       \
    for (Type *name = (name##_left = 1, value); name##_left; name##_left = 0)
// NOLINTEND(*-macro-parentheses)
