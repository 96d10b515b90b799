/* Sets of bytes. */
#pragma once

#include <glib.h>

typedef struct {
  guint64 start, end;
} SimRange;

GArray *sim_ranges_new(void);
void sim_ranges_add(GArray *ranges, guint64 start, gsize size);

/* Sorts, and joins what touches. */
void sim_ranges_tidy(GArray *ranges);

/* The first address in both tidy sets, or zero. */
guint64 sim_ranges_meet(const GArray *first, const GArray *second);
