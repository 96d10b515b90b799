/* Numbers and durations as text. Files use the first three, which ignore the locale. */
#pragma once

#include <glib.h>

typedef struct {
  char text[G_ASCII_DTOSTR_BUF_SIZE];
} GraftNumberText;

/* The shortest text that reads back as the same value. */
GraftNumberText graft_format_double(double value);
GraftNumberText graft_format_float(float value);

/* Takes the whole of @text as one finite number. */
gboolean graft_parse_double(const char *text, double *value);

/* For people: "45 s", "12 min", "3 h 05 min". */
char *graft_format_duration(double seconds);

/* "1 GB of 5 GB, DETAIL", or only the @detail if the @total is not known. */
char *graft_describe_download(gint64 done, gint64 total, const char *detail);
