/* A sweep: runs that differ in the value of one option. */
#pragma once

#include "options/options.h"

#define GRAFT_MAX_SWEEP 32

gboolean graft_option_can_sweep(const GraftOption *option);

/* A GraftOptions for each of @values, which commas or spaces separate. Their names and output
 * folders end in the option and its value, as in "rex-rank-8". */
GPtrArray *graft_sweep_expand(const GraftOptions *options, const GraftOption *option,
                              const char *values, GError **error);
