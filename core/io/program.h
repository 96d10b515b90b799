/* Another program, whose output is read as it comes. No shell is involved. */
#pragma once

#include "base/error.h"

typedef struct GraftProgram GraftProgram;

/* The first of @arguments is its path. */
GraftProgram *graft_program_start(const char *const *arguments, GCancellable *cancellable,
                                  GError **error);
/* Ends it, if it still runs. */
void graft_program_free(GraftProgram *program);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GraftProgram, graft_program_free)

/* Gives fewer than @size bytes only at the end of the output, or when cancelled. */
gsize graft_program_read(GraftProgram *program, void *buffer, gsize size);
/* The rest of the output; NULL if that is more than @limit. */
char *graft_program_read_text(GraftProgram *program, gsize limit);

/* Waits for its end, and tells whether it succeeded. @messages (or NULL) gets the start of its
 * standard error either way. */
gboolean graft_program_finish(GraftProgram *program, char **messages);
