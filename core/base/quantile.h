#pragma once

#include <glib.h>

/* The value that a @share of @count values lie below. It sorts them. */
float graft_quantile(float *values, gsize count, double share);
