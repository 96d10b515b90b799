/* Groups of vectors that are nearly the same, found without comparing every pair. */
#pragma once

#include <glib.h>

/* A union-find forest: @groups[i] leads toward the first member of i's group. */
guint graft_group_of(guint *groups, guint index);

/* Joins the @groups of those of @vectors [count, width], each of length 1 or 0, whose cosine is at
 * least @threshold. It takes O(count · log count). Up to 17 vectors, it tries every pair. */
void graft_join_similar(const float *vectors, guint count, int width, float threshold,
                        guint *groups);
